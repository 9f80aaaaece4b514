"""The MCMC workflow's settings, and the checked density that they describe."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    field_validator,
    model_validator,
)
from torch import Tensor

from ...envs import TARGETS, InputError
from ...envs.arguments import NOT_SAVED, saveable
from ...envs.code import load_code, name_code, names_code
from ...envs.density import Density, offers_blocks
from ...envs.density_check import inspect_target, missing_gradient
from ...envs.params import Layout, Param
from ...envs.points import read_init
from ...envs.settings import suggest
from ...learners.metric import MAX_DENSE
from ...models.chains import KERNELS
from ..workflow import Workflow

MAX_DIM = 1_000_000


def _parse_target(given: Any) -> Any:
    settings = dict(given) if isinstance(given, dict) else {"type": given}
    kind = settings.pop("type", "")
    if isinstance(kind, str) and not names_code(kind):
        if (name := kind.lower().replace("-", "").replace("_", "")) not in TARGETS:
            raise InputError(
                f"there is no type {kind!r}. {suggest(kind, [*TARGETS, 'file.py:name'])}"
            )
        return TARGETS[name](**settings)
    if not callable(target := load_code(kind)) or isinstance(target, type) or settings:
        raise InputError(f"expected a function or a built module, not {given!r:.80}")
    return target


def _describe_target(target: Any) -> Any:
    for name, kind in TARGETS.items():
        if type(target) is kind:
            return {"type": name, **target.model_dump(mode="json")}
    return name_code(target)


def _parse_params(given: Any) -> dict[str, Param]:
    if not isinstance(given, Mapping) or not given or not all(isinstance(k, str) for k in given):
        raise InputError("expected a dict such as {'mu': (), 'sigma': 'positive', 'beta': 3}")
    return {k: p if isinstance(p, Param) else Param.parse(k, p) for k, p in given.items()}


def _describe_init(init: Any) -> Any:
    if isinstance(init, Mapping):
        values = {name: _describe_init(value) for name, value in init.items()}
        return NOT_SAVED if NOT_SAVED in values.values() else values
    if isinstance(init, list | tuple):
        return saveable([_describe_init(value) for value in init])
    return saveable(init.tolist() if hasattr(init, "tolist") else init)


TargetSetting = Annotated[
    Callable[..., Any], PlainValidator(_parse_target), PlainSerializer(_describe_target)
]
ParamsSetting = Annotated[
    Mapping[str, Any],
    PlainValidator(_parse_params),
    PlainSerializer(lambda params: {name: param.describe() for name, param in params.items()}),
]
DtypeSetting = Annotated[
    Literal["float32", "float64"],
    BeforeValidator(lambda given: getattr(given, "__name__", str(given)).removeprefix("torch.")),
]


class MCMC(Workflow):
    """Draw from an unnormalised log-density, and estimate its log Z."""

    fixed = (
        *("target", "dim", "params", "binary", "kernel", "chains", "temperatures"),
        *("mass", "step_size", "leapfrogs", "dtype"),
    )

    target: TargetSetting
    """A function or module from `[n, dim]` to `[n]`; or, with `params`, from one dict of tensors
    to a number. In YAML: `file.py:name`, or settings under `type: mixture`, `funnel`, `manywell`
    or `ising`."""
    dim: int | None = Field(default=None, ge=1, le=MAX_DIM)
    """The length of a vector. By default the target's attribute `dim`."""
    params: ParamsSetting | None = None
    """In place of `dim`: for each name its sizes, a PyTorch constraint, or both."""
    binary: bool | None = None
    """Whether vectors hold 0 and 1. By default the target's attribute `binary`, or false."""
    kernel: str | None = None
    """`hmc`, `mala`, `rwmh` (needs no gradient) or `ula` (biased); for binary vectors `gibbs`,
    `block_gibbs` or `gwg`. By default `hmc`; for binary vectors `block_gibbs` where the target
    offers blocks, else `gibbs`."""
    chains: int | None = Field(default=None, ge=1, le=2**20)
    """Over all actors. By default up to 1,024 for each, and fewer if the target is large or slow,
    or mixes slowly."""
    init: Annotated[Any, PlainSerializer(_describe_init)] = None
    """Where warm-up starts: a vector or a dict of parameters, or several along a first axis. By
    default, at random on scales from 0.3 to 100."""
    temperatures: int | None = Field(default=None, ge=1, le=256)
    """Rungs of parallel tempering; 1 turns it off. By default 1, or 4 to 64 if chains disagree."""
    mass: Literal["auto", "dense", "diagonal", "identity"] | None = None
    """The mass matrix. `auto` is dense where coordinates are correlated. By default that, or
    `identity` if `step_size` is set."""
    step_size: float | None = Field(default=None, gt=0)
    """A fixed step: the leapfrog's, a random walk's deviation, or Langevin's ε. By default it
    is learned."""
    leapfrogs: int | None = Field(default=None, ge=1, le=10_000)
    """A fixed number for each HMC trajectory. By default learned, and jittered."""
    dtype: DtypeSetting | None = None
    """`float32` or `float64`. By default float32 only if warm-up finds it precise enough."""
    compile: bool | None = None
    """Whether to compile the kernel with the target. By default, for 5 s of work or more."""
    log_z: bool = True
    """Whether to estimate log Z at the end."""
    max_mb: float = Field(default=100.0, gt=0)
    """Draws are evenly thinned to fit in this many megabytes."""

    @field_validator("kernel")
    @classmethod
    def _known_kernel(cls, given: str | None) -> str | None:
        if given is not None and given.lower() not in KERNELS:
            raise InputError(f"there is no kernel {given!r}. {suggest(given, KERNELS)}")
        return given and given.lower()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        own = self._own("dim", int)
        if (self.params is None) == (self.dim is None and own is None):
            raise InputError("MCMC needs either dim, for a function of vectors, or params.")
        if own and self.dim not in (None, own):
            raise InputError(f"dim is {self.dim}, but the target's is {own}. Set the target's.")
        if self.params and self.is_binary:
            raise InputError("A binary target takes vectors: give it dim, not params.")
        if self.kernel and KERNELS[self.kernel].binary != self.is_binary:
            fit = (name for name, traits in KERNELS.items() if traits.binary == self.is_binary)
            kind = "a binary target" if self.is_binary else "real vectors (or set binary=True)"
            raise InputError(f"For {kind}, kernel is one of {', '.join(fit)}; not {self.kernel}.")
        if self.kernel == "block_gibbs" and not offers_blocks(self.target):
            raise InputError("block_gibbs needs a target with `blocks` and `log_odds`. Use gibbs.")
        unused = ["leapfrogs"] * (self.kernel_name != "hmc") + [
            "step_size",
            "mass",
        ] * self.is_binary
        for name in unused:
            if getattr(self, name):
                raise InputError(f"The kernel {self.kernel_name} has no use for {name}.")
        if self.layout.dim > (limit := 4 * MAX_DENSE if self.mass == "dense" else MAX_DIM):
            raise InputError(f"{self.layout.dim:,} coordinates are over the limit of {limit:,}.")
        return self

    @property
    def is_binary(self) -> bool:
        return bool(self._own("binary", bool) if self.binary is None else self.binary)

    @property
    def kernel_name(self) -> str:
        for_binary = "block_gibbs" if offers_blocks(self.target) else "gibbs"
        return self.kernel or (for_binary if self.is_binary else "hmc")

    @property
    def layout(self) -> Layout:
        return Layout(self.params or {"x": Param((self.dim or self._own("dim", int),))})

    def inspect(self, device: str) -> tuple[Density, Tensor, Tensor | None]:
        """The density as the kernel needs it, some points where it is finite, and any `init`."""
        density = Density(self.target, self.layout, bool(self.params), self.is_binary).on(device)
        unset = self.init is None or (isinstance(self.init, str) and self.init == NOT_SAVED)
        init = None if unset else read_init(density, self.init)
        with torch.random.fork_rng(devices=[]):
            density, points = inspect_target(density, init)
        gradient = KERNELS[self.kernel_name].gradient
        if gradient and (cause := missing_gradient(density, points)):
            raise InputError(
                f"The kernel {self.kernel_name} needs the target's gradient, but {cause}. Write it "
                f"with PyTorch operations, or set kernel='{'gibbs' if density.binary else 'rwmh'}'."
            )
        return replace(density, gradient=gradient), points, init

    def _own(self, name: str, kind: type) -> Any:
        value = None if self.params else getattr(self.target, name, None)
        return value if isinstance(value, kind) else None
