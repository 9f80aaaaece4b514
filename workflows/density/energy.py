"""The driver's side of a `ContrastiveDivergence` run: chains, and log Z."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from ...actors.actor import Actor
from ...actors.orders import Badge
from ...actors.pace import Pace
from ...actors.peer import LocalPeer, Peer
from ...learners.bridge import importance_estimate
from ...models.energies import exact_log_z
from ...models.feed import some_rows
from ...models.weights import load_weights
from ..crew import Crew
from ..options import Options
from ..workflow import Display, Setup
from . import pictures
from .roles import ContrastiveRoles
from .sampling import ChainEnds
from .settings import FromData
from .supervisor import DataSupervisor

COMPILE_SECONDS, COMPILE_STEPS = 20.0, 3000
"""Budgets from which the chains are compiled."""
ANNEALING_SHARE, FREE_CHAIN_STEPS = 0.2, 400_000
"""Of the chain steps that training took. The free ones are at most twice those."""
PATHS, LEVELS, LEVELS_PER_VARIABLE = (128, 2048), (16, 20_000), 200


class EnergySupervisor(DataSupervisor):
    display = Display(
        line=("step", "train_seconds", "samples", "validation_contrast", "rollbacks"),
        others=("loss", "acceptance", "step_size", "dropped"),
    )
    roles_type = ContrastiveRoles
    advice = (
        "Its chains may not have kept up: raise k or the budget, lower lr or max_lag, or use "
        "Likelihood."
    )

    def __init__(self, workflow: FromData, options: Options) -> None:
        super().__init__(workflow, options)
        self.problem["moves"] = {"kernel": self.roles.moves.kernel, "jumps": self.roles.moves.jumps}

    def begin(self, crew: Crew, saved: dict[str, Any] | None, summary: dict[str, Any]) -> Setup:
        kernel, setup = self.roles.moves.kernel, super().begin(crew, saved, summary)
        pace = setup.pace
        chains = pace.block(pace.delivery(2**30, 0.0), 0)  # a network is faster on all at once
        if kernel == "block_gibbs":  # but these gain more by moving often
            chains = min(chains, pace.batch_size)
        shares = [saved and _saved_chains(saved, chains, i) for i in range(max(crew.size, 1))]
        crew.prepare_actors(lambda i: ("prepare", chains, shares[i]))
        self._obstacle = crew.actors[0].submit("ask", "obstacle")()
        setup.chosen.update(kernel=kernel, k=self.roles.k, chains=chains * max(crew.size, 1))
        return setup

    def during(self, preview: dict[str, Any], step: int) -> dict[str, Any]:
        load_weights(self._model.network, preview["weights"])
        negatives = torch.tensor(preview["negatives"])
        return self._glance(lambda n: self._model.scaling.inverse(negatives[-n:]).numpy())

    def standing(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        learner, standing = checkpoint["trainer"]["learner"], super().standing(checkpoint)
        return standing | {
            "not_compiled": self._obstacle or standing["not_compiled"],
            "dropped": checkpoint["store"]["counts"]["dropped"],
            "rollbacks": learner["rollbacks"],
        }

    def final(
        self, crew: Crew, checkpoint: dict[str, Any], summary: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        learner, roles = checkpoint["trainer"]["learner"], self.roles
        schema, network = roles.data.schema, self._model.network
        load_weights(network, learner["kept"]["weights"])
        if schema.kind == "binary" and (exact := exact_log_z(network, schema.shape)) is not None:
            summary |= {"log_z": exact, "log_z_se": 0.0, "log_z_exact": exact}
        else:
            summary |= self._anneal(crew, learner, summary["samples"] * roles.k)
        summary = self._tested(summary, summary["log_z"], summary["log_z_se"])
        if summary.keys() >= {"log_z_reverse", "test_log_likelihood"}:
            gap = summary["log_z_reverse"] - summary["log_z"]
            summary["test_log_likelihood_reverse"] = summary["test_log_likelihood"] - gap
        samples = partial(ChainEnds.of(checkpoint).walk, self._model, seed=0)
        return summary, pictures.final(self._model, schema, self._rows, samples)

    def _compiles(self, asked: bool | None) -> bool | None:
        seconds, steps = self._budget.seconds or math.inf, self._budget.steps or math.inf
        return seconds >= COMPILE_SECONDS and steps >= COMPILE_STEPS if asked is None else asked

    def _pace(self, crew: Crew) -> Pace:
        roles = self.roles
        return Pace(roles.batch_size, roles.workflow.max_lag, 0, crew.size, timed=False, tight=True)

    def _anneal(self, crew: Crew, learner: dict[str, Any], trained: int) -> dict[str, Any]:
        """AIS (Neal 2001), and its reverse from held-out rows (Burda et al. 2015)."""
        roles, data = self.roles, self.roles.data
        work = max(ANNEALING_SHARE * trained, min(FREE_CHAIN_STEPS, 2 * trained)) / 2
        levels = int(min(np.clip(work / PATHS[0], *LEVELS), LEVELS_PER_VARIABLE * data.schema.dim))
        paths = int(np.clip(work / levels, *PATHS))
        held_out = next(rows for rows in (data.test, data.validation, data.train) if len(rows))
        starts = np.resize(some_rows(held_out, paths), (paths, data.schema.dim))
        peers: list[Peer] = crew.actors
        if self._options.actors != 0:  # this process would only wait
            seed = np.random.SeedSequence(self._options.seed, spawn_key=(3,))
            peers = [LocalPeer(Actor(roles.sampler(seed, "cpu"), Badge(0))), *peers]
        given = learner["kept"]["weights"], learner["ends"]["step_size"]
        shares = np.array_split(roles.held(starts)[0].flatten(1).numpy(), len(peers))
        calls = [
            peer.submit("ask", "anneal", *given, rows, roles.log_odds, levels)
            for peer, rows in zip(peers, shares, strict=True)
            if len(rows)
        ]
        up, down = np.concatenate([call() for call in calls], axis=1)
        log_z, error = importance_estimate(up)
        return {
            "log_z": log_z,
            "log_z_se": error,
            "log_z_reverse": float(down.mean()),
            "log_z_paths": paths,
            "log_z_levels": levels,
        }


def _saved_chains(checkpoint: dict[str, Any], chains: int, actor: int) -> dict[str, Any]:
    """The newest negatives are where the chains stood. Any further chains start at earlier ones."""
    learner = checkpoint["trainer"]["learner"]
    ends, own = learner["ends"], np.arange(-(actor + 1) * chains, -actor * chains)
    return {
        "x": ends["negatives"].take(own, axis=0, mode="wrap"),
        "step_size": ends["step_size"],
        "restarts": len(learner["rollbacks"]),
    }
