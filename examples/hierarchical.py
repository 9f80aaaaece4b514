"""Partial pooling: twelve clinics' recovery rates, some from very few patients."""

import arviz
import torch
from torch.distributions import Binomial, HalfNormal, Normal, constraints

from headrace.workflows import MCMC, run

patients = torch.tensor([8.0, 15, 22, 31, 47, 60, 74, 98, 130, 175, 240, 410])  # made-up figures
recovered = torch.tensor([8.0, 7, 17, 19, 38, 37, 58, 61, 99, 108, 187, 283])


def log_odds(p):
    return p["mean"] + p["spread"] * p["offset"]


def log_density(p):
    """Written for one point. Headrace batches it, and adds the Jacobian that `positive` needs."""
    prior = Normal(0, 1.5).log_prob(p["mean"]) + HalfNormal(1).log_prob(p["spread"])
    clinics = Normal(0, 1).log_prob(p["offset"]).sum()
    return prior + clinics + Binomial(patients, logits=log_odds(p)).log_prob(recovered).sum()


params = {"mean": (), "spread": constraints.positive, "offset": len(patients)}

if __name__ == "__main__":
    result = run(MCMC(target=log_density, params=params))
    print(arviz.summary(result.to_arviz(), var_names=["mean", "spread"]))

    rates, errors = result.expectation(lambda p: log_odds(p).sigmoid())
    print(f"The clinic where all 8 recovered has a rate of {rates[0]:.3f} ± {errors[0]:.4f}.")
    print(f"log evidence {result.summary['log_z']:.3f} ± {result.summary['log_z_se']:.3f}")
    result.export(result.path / "draws.nc")  # for arviz.from_netcdf
