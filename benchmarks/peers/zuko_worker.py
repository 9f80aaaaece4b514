"""Trains zuko's RealNVP on a table of 10 columns."""

import torch
import zuko
from timed import fit_table, report

# Each coupling turns its mask into indices on every call, and this lets the compiler trace that.
torch._dynamo.config.capture_dynamic_output_shape_ops = True

flow = zuko.flows.RealNVP(10, transforms=10, hidden_features=(128, 128))
report(fit_table(flow, lambda x: -flow().log_prob(x).mean()), "zuko")
