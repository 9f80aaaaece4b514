"""Three models of posteriordb, written as a user would write them."""

import json
from pathlib import Path

import numpy as np
import torch
from torch.distributions import HalfCauchy, Normal

from headrace.workflows import MCMC


def eight_schools(data, **settings):
    y, sigma = torch.tensor(data["y"]).float(), torch.tensor(data["sigma"]).float()

    def log_density(p):
        prior = Normal(0, 5).log_prob(p["mu"]) + HalfCauchy(5).log_prob(p["tau"])
        effects = Normal(0, 1).log_prob(p["z"]).sum()
        return prior + effects + Normal(p["mu"] + p["tau"] * p["z"], sigma).log_prob(y).sum()

    return MCMC(target=log_density, params={"mu": (), "tau": "positive", "z": len(y)}, **settings)


def kidiq(data, **settings):
    score, iq = torch.tensor(data["kid_score"]).float(), torch.tensor(data["mom_iq"]).float()

    def log_density(p):
        fit = Normal(p["beta"][0] + p["beta"][1] * iq, p["sigma"]).log_prob(score).sum()
        return HalfCauchy(2.5).log_prob(p["sigma"]) + fit

    return MCMC(target=log_density, params={"beta": 2, "sigma": "positive"}, **settings)


def ark(data, **settings):
    y, order = torch.tensor(data["y"]), data["K"]
    past = torch.stack([y[order - k : len(y) - k] for k in range(1, order + 1)], dim=1)

    def log_density(p):
        prior = Normal(0, 10).log_prob(p["alpha"]) + Normal(0, 10).log_prob(p["beta"]).sum()
        fit = Normal(p["alpha"] + past @ p["beta"], p["sigma"]).log_prob(y[order:]).sum()
        return prior + HalfCauchy(2.5).log_prob(p["sigma"]) + fit

    params = {"alpha": (), "beta": order, "sigma": "positive"}
    return MCMC(target=log_density, params=params, **settings)


MODELS = {"eight_schools": eight_schools, "kidiq": kidiq, "arK": ark}


def posterior(path: Path, **settings):
    """The workflow for one of posteriordb's files."""
    return MODELS[path.stem](json.loads(path.read_text())["data"], **settings)


def errors(path: Path, result):
    """The worst error of a mean, in reference deviations, and the worst relative error of one."""
    values = {name: array.astype(float) for name, array in result.posterior.items()}
    if "z" in values:
        values["theta"] = values["mu"][..., None] + values["tau"][..., None] * values["z"]
    found = []
    for label, known in json.loads(path.read_text())["reference"].items():
        name, _, index = label.rstrip("]").partition("[")
        draws = values[name][..., int(index) - 1] if index else values[name]
        found.append([(draws.mean() - known["mean"]) / known["sd"], draws.std() / known["sd"] - 1])
    return np.abs(found).max(axis=0)
