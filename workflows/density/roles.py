"""The learner and the samplers of a run on data, with the defaults that they get."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from ...actors.negatives import NegativeSampler
from ...actors.walker import Moves, Walker
from ...envs import InputError
from ...envs.data import Dataset
from ...envs.env import Array
from ...learners.adam import FlatAdamW
from ...learners.backprop import Backprop
from ...learners.centred import CentredSGD
from ...learners.contrastive import ContrastiveLearner, contrastive_divergence
from ...learners.fitting import StepSize, in_chunks, judging
from ...learners.gradient import Descent
from ...learners.guard import Guard, contrast
from ...learners.likelihood import LikelihoodLearner, negative_log_likelihood
from ...learners.watch import Watch
from ...models.chains import KERNELS
from ...models.energies import RBM
from ...models.feed import Feed, some_rows
from ...models.scaling import Scaling
from ..workflow import Needs
from .design import Design
from .settings import ContrastiveDivergence, FromData

FADE_EPOCHS, RBM_FADE_EPOCHS = 128, 32
"""The default weight decay would shrink an unused weight by e in this many epochs. An RBM's chains
stop mixing once its weights are large."""
LOOK_COST = 3
"""Between looks, the learner trains on this many rows for each that a look scores."""
WIDE_LAYER, MOST_THREADS = 2**24, 8
"""With this many products in a layer's pass, more threads than one pay."""
HEALTH_ROWS, JUMP_COLUMNS = 512, 32


@dataclass(frozen=True)
class DataRoles:
    """What both workflows' roles are built from."""

    workflow: FromData
    """Without its data."""
    data: Dataset
    scaling: Scaling
    design: Design
    compile: bool | None

    @property
    def batch_size(self) -> int:
        schema, rows = self.data.schema, len(self.data.train)
        images = len(schema.shape) == 3 and self.design.model not in ("made", "rbm")
        narrow = self.design.couplings and schema.dim <= 64
        most = 32 if images else 512 if narrow else 128 if self.design.model == "rbm" else 256
        share = rows / (24 if self.design.normalised else 4)  # chains are as many as rows
        return self.workflow.batch_size or min(most, max(32, 2 ** int(math.log2(share))))

    @property
    def mixed(self) -> bool:
        return self.design.model != "own" and self.workflow.precision == "mixed"

    @cached_property
    def log_odds(self) -> Array:
        """Of each binary variable by itself."""
        ones = self.data.train.sum(axis=0, dtype=float) if self.data.schema.kind == "binary" else 0
        return np.asarray(np.log((ones + 0.5) / (len(self.data.train) - ones + 0.5)))

    def network(self) -> nn.Module:
        network: Any = self.design.build(self.data.schema, self.workflow.model)
        if self.data.schema.kind == "binary" and self.design.model != "own":
            network.start_at(torch.from_numpy(self.log_odds))
        module: nn.Module = network
        return module

    def feed(self, seed: Any, device: str = "cpu") -> Feed:
        rng = np.random.Generator(np.random.SFC64(seed))
        return Feed(self.data.schema, self.data.train, self.scaling, rng, device)

    def held(self, rows: Array, device: str = "cpu") -> tuple[Tensor, Tensor]:
        """Scaled with the same noise whatever the run's seed, and the log-determinants."""
        return self.feed(0, device).prepare(rows)

    def _descent(self, network: nn.Module, lr: float, device: str) -> tuple[Descent, StepSize]:
        workflow, step_size = self.workflow, StepSize(constant=self.workflow.lr is not None)
        lr, decay = workflow.lr or lr, workflow.weight_decay
        if decay is None:
            epochs = RBM_FADE_EPOCHS if isinstance(network, RBM) else FADE_EPOCHS
            decay = min(self.batch_size / len(self.data.train), 1) / epochs / lr
        optimizer: torch.optim.Optimizer
        if isinstance(network, RBM):
            rows = self.held(some_rows(self.data.train, 256), device)[0]
            optimizer = CentredSGD(network, rows, lr, decay)
        else:
            optimizer = FlatAdamW(network, lr, decay)
        return Descent(network, optimizer, step_size), step_size

    def _watch(self, judge: Any, rows_scored: int, tolerance: float = 0.0) -> Watch:
        choosing = self.workflow.early_stopping and len(self.data.validation) > 0
        spacing = max(10, LOOK_COST * rows_scored // self.batch_size)
        return Watch(judge, spacing, choosing, tolerance)


class LikelihoodRoles(DataRoles):
    @property
    def needs(self) -> Needs:
        schema, widest = self.data.schema, max(self.design.hidden, default=0)
        wide = self.batch_size * widest * max(widest, schema.dim) >= WIDE_LAYER
        return Needs(lone_learner=MOST_THREADS if wide or len(schema.shape) == 3 else 1)

    def sampler(self, seed: np.random.SeedSequence, device: str) -> NoReturn:
        raise NotImplementedError("A lone learner has no actors.")

    def learner(self, seed: int, device: str) -> LikelihoodLearner:
        network, twin = (self.network().to(device) for _ in range(2))
        rows, log_det = self.held(self.data.validation, device)

        def score(model: Any) -> Tensor:
            return in_chunks(model.log_prob, rows).cpu() + log_det

        return LikelihoodLearner(
            self.feed(seed),
            self.batch_size,
            Backprop(network, partial(negative_log_likelihood, network), self.mixed),
            *self._descent(network, self._lr(), device),
            self._watch(judging(twin, score), len(rows)),
            self.compile,
        )

    def _lr(self) -> float:
        """Wide layers take smaller steps, and so does a user's module, whose widths are unknown."""
        widest = max(self.design.hidden, default=0)
        if self.design.model == "made":
            return 1e-2 * math.sqrt(min(1.0, 128 / widest))
        return 1e-2 * math.pow(min(1.0, 64 / widest), 0.75) if widest else 3e-3


class ContrastiveRoles(DataRoles):
    workflow: ContrastiveDivergence
    needs = Needs(chains=True)

    @property
    def moves(self) -> Moves:
        workflow, binary = self.workflow, self.data.schema.kind == "binary"
        rbm = self.design.model == "rbm"
        kernel = workflow.kernel or ("block_gibbs" if rbm else "gwg" if binary else "mala")
        if KERNELS[kernel].binary != binary or (kernel == "block_gibbs") != rbm:
            raise InputError(
                f"kernel={kernel} does not suit this model. An RBM takes block_gibbs; other models "
                "of binary data gwg or gibbs; and the rest mala, ula, hmc or rwmh."
            )
        if binary and (workflow.step_size or (workflow.jumps and not rbm)):
            raise InputError("Chains over binary data take no step_size, and only an RBM's jump.")
        usual = 1 if rbm else 4 * (not binary and self.data.schema.dim <= JUMP_COLUMNS)
        jumps = usual if workflow.jumps is None else workflow.jumps
        return Moves(kernel, jumps, workflow.step_size, self.mixed, bool(self.compile))

    @property
    def k(self) -> int:
        return self.workflow.k or (4 if self.design.model == "rbm" else 10)

    def sampler(self, seed: np.random.SeedSequence, device: str) -> NegativeSampler:
        for_chains, for_rows = seed.spawn(2)
        walker = Walker(self.network(), self.data.schema.shape, self.moves, for_chains, device)
        return NegativeSampler(
            walker, self.feed(for_rows, device), self.k, self.workflow.persistent
        )

    def learner(self, seed: int, device: str) -> ContrastiveLearner:
        network, twin = (self.network().to(device) for _ in range(2))
        binary = self.data.schema.kind == "binary"
        held, own = (
            self.held(some_rows(rows, most), device)[0]
            for rows, most in ((self.data.validation, 2048), (self.data.train, HEALTH_ROWS))
        )
        validation, health = (judging(twin, contrast(rows, binary)) for rows in (held, own))
        loss = partial(contrastive_divergence, network)
        return ContrastiveLearner(
            self.feed(seed),
            self.batch_size,
            Backprop(network, loss, self.mixed),
            *self._descent(network, self._lr(), device),
            self._watch(validation, 4096, tolerance=3.0),
            self.compile,
            Guard(own, health),
            lagging=self.workflow.max_lag > 0,
        )

    def _lr(self) -> float:
        if self.design.model == "rbm":  # the data's largest variance bounds a stable step
            rows = some_rows(self.data.train, 256).astype(np.float32)
            largest = np.linalg.norm(rows - rows.mean(axis=0), 2) ** 2 / len(rows)
            return 2 / max(float(largest), 2)
        return 2e-3 * math.sqrt(min(1.0, JUMP_COLUMNS / self.data.schema.dim))
