"""The model that the settings and the data call for."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from ...envs import InputError
from ...envs.errors import own_traceback
from ...envs.schema import Schema
from ...models.energies import RBM, conv_energy, mlp_energy
from ...models.lazy import Lazy
from ...models.made import MADE
from ...models.realnvp import multiscale, realnvp
from .settings import FromData, Likelihood

MANY_ROWS = 100_000
MAX_MADE_VARIABLES = 16_384


@dataclass(frozen=True)
class Design:
    """A checkpoint keeps it, so a run opens whatever the defaults have become."""

    model: str
    """A built-in model's name, or `own`."""
    hidden: Sequence[int]
    normalised: bool
    seed: int
    """Every copy is built with it, so that they agree on anything random that is not a weight."""
    couplings: int = 0
    elementwise: bool = False

    @classmethod
    def choose(cls, workflow: FromData, schema: Schema, rows: int, seed: int) -> "Design":
        images, binary = len(schema.shape) == 3, schema.kind == "binary"
        if isinstance(workflow, Likelihood):
            usual = "made" if binary else "realnvp"
        else:
            usual = "rbm" if binary else "conv" if images else "mlp"
        model = "own" if callable(workflow.model) else workflow.model or usual
        hidden = list(workflow.hidden or _usual_widths(model, schema, rows))
        if model == "rbm" and len(hidden) > 1:
            raise InputError(f"An RBM has one hidden layer, but hidden is {hidden}.")
        if model == "conv" and not images:
            raise InputError("model=conv needs images: a folder, or an array [n, height, width].")
        if model == "made" and schema.dim > MAX_MADE_VARIABLES:
            raise InputError(f"MADE takes {MAX_MADE_VARIABLES:,} variables, not {schema.dim:,}.")
        if isinstance(workflow, Likelihood):
            flow = model in ("realnvp", "nice") and not images
            bends = model == "realnvp" and workflow.elementwise
            return cls(model, hidden, True, seed, workflow.couplings * flow, bends)
        return cls(model, hidden, False, seed)

    def gains_by_compiling(self, schema: Schema) -> bool:
        """Small layers do. Convolutions and large products already spend their time in oneDNN."""
        return self.model == "mlp" or (self.model in ("realnvp", "nice") and len(schema.shape) == 1)

    def build(self, schema: Schema, own: Any) -> nn.Module:
        """A new network on the CPU. The caller's random state is left alone."""
        shape, hidden, binary = schema.shape, self.hidden, schema.kind == "binary"
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            match self.model:
                case "realnvp" | "nice" if len(shape) == 3:
                    return multiscale(shape, hidden, self.model == "nice", self.elementwise)
                case "realnvp" | "nice":
                    additive = self.model == "nice"
                    return realnvp(shape[0], self.couplings, hidden, additive, self.elementwise)
                case "made":
                    return MADE(shape, hidden)
                case "rbm":
                    return RBM(schema.dim, hidden[0])
                case "mlp":
                    return mlp_energy(shape, hidden, binary)
                case "conv":
                    return conv_energy(shape, hidden, binary)
            return self._own(own, shape)

    def _own(self, own: Any, shape: Sequence[int]) -> nn.Module:
        try:
            module = deepcopy(own) if isinstance(own, nn.Module) else own(*shape)
        except Exception as error:
            call = f"model({', '.join(map(str, shape))})"
            raise InputError(f"{call} raised:\n\n{own_traceback(error)}") from error
        if not isinstance(module, nn.Module) or not any(
            p.requires_grad for p in module.parameters()
        ):
            raise InputError(
                f"model must give a torch.nn.Module with parameters, not {module!r:.80}."
            )
        module.float().cpu()
        return Lazy(module) if self.normalised and not hasattr(module, "log_prob") else module


def check_own(network: Any, rows: torch.Tensor, normalised: bool) -> None:
    """Explain what a user's module lacks, given some scaled rows."""
    n, shape = len(rows), tuple(rows.shape)
    calls: dict[str, Any] = {"model(x)": (lambda: network(rows), (n,))}
    if normalised:
        calls = {
            "log_prob(x)": (lambda: network.log_prob(rows), (n,)),
            "sample(n)": (lambda: network.sample(n), shape),
        }
    for name, (call, expected) in calls.items():
        try:
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                found = getattr(call(), "shape", None)
        except Exception as error:
            raise InputError(
                f"The model's {name} raised, for x of shape {shape} and n = {n}:\n\n"
                + own_traceback(error)
            ) from error
        if found != expected:
            raise InputError(
                f"For x of shape {shape} and n = {n}, the model's {name} must be a tensor of shape "
                f"{expected}, not {found and tuple(found)}."
            )


def _usual_widths(model: str, schema: Schema, rows: int) -> list[int]:
    def width(per_column: int, least: int, most: int) -> int:
        return min(max(2 ** math.ceil(math.log2(per_column * schema.dim)), least), most)

    match model:
        case "realnvp" | "nice" if len(schema.shape) == 3:
            return [16 if schema.shape[0] == 1 else 32] * 3
        case "realnvp" | "nice":
            return [width(4, 128 if rows > MANY_ROWS else 64, 512)] * 2
        case "made":
            return [width(8, 128, 2048)]
        case "rbm":
            return [width(2, 16, 512)]
        case "mlp":
            return [width(4, 128, 512)] * 2
        case "conv":
            return [16, 32, 64]
    return []
