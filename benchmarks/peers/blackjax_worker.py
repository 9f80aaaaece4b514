"""Samples with blackjax, in the fastest arrangement found for it on a CPU.

Each core is an XLA device with a thread and a share of the chains. A stretch of steps is one
compiled `lax.scan`, in float32. The job is a JSON argument, and the report is a JSON line.
"""

# ruff: noqa: E402 (importing blackjax starts XLA, so its flags come first)

import json
import math
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

job = json.loads(sys.argv[1])
cores = math.gcd(len(os.sched_getaffinity(0)), job["chains"])
chains = job["chains"] // cores  # on each core

flags = [
    f"--xla_force_host_platform_device_count={cores}",
    "--xla_cpu_prefer_vector_width=512",
    "--xla_cpu_enable_fast_math=true",
    "--xla_cpu_fast_math_honor_nans=true",
    "--xla_cpu_fast_math_honor_infs=true",
]
# One function for a whole loop, in place of a call for each operation, makes NUTS 5× as fast.
# Only a batch of chains over hundreds of rows does better with XLA's library kernels.
if job["task"] != "chees" or job["model"] == "eight_schools":
    flags += [
        f"--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold={2**40}",
        "--xla_cpu_experimental_ynn_fusion_type=",
    ]
os.environ["XLA_FLAGS"] = " ".join(flags)

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from blackjax.adaptation.base import get_filter_adapt_info_fn
from blackjax.mcmc.dynamic_hmc import halton_sequence
from blackjax.mcmc.metrics import default_metric
from jax.scipy.stats import cauchy, norm

MAX_BYTES = 10**9
NO_INFO = get_filter_adapt_info_fn()
NUTS_ACCEPTANCE = {"eight_schools": 0.75, "kidiq": 0.65, "arK": 0.55}  # the most ESS per second

# Philox is the faster generator for one chain at a time, and Threefry for a batch.
generator = "philox2x32" if job["task"] == "nuts" else "threefry2x32"
seed = jax.random.key(job["seed"], impl=generator)
start_keys, run_keys = (list(row) for row in jax.random.split(seed, (2, cores)))


def posterior():
    """The log-density of the unconstrained vector, its size, and where it holds a log scale."""
    data = json.loads(Path(job["data"]).read_text())["data"]
    arrays = {name: np.asarray(value, np.float32) for name, value in data.items()}

    def scale_prior(log_scale, width):
        return cauchy.logpdf(jnp.exp(log_scale), 0, width) + log_scale

    def eight_schools(v):
        prior = norm.logpdf(v[0], 0, 5) + scale_prior(v[1], 5) + norm.logpdf(v[2:]).sum()
        theta = v[0] + jnp.exp(v[1]) * v[2:]
        return prior + norm.logpdf(arrays["y"], theta, arrays["sigma"]).sum()

    def kidiq(v):
        mean = v[0] + v[1] * arrays["mom_iq"]
        return scale_prior(v[2], 2.5) + norm.logpdf(arrays["kid_score"], mean, jnp.exp(v[2])).sum()

    def ark(v):
        y, order = arrays["y"], data["K"]
        lags = np.stack([y[order - k : -k] for k in range(1, order + 1)])
        prior = norm.logpdf(v[:-1], 0, 10).sum() + scale_prior(v[-1], 2.5)
        return prior + norm.logpdf(y[order:], v[0] + v[1:-1] @ lags, jnp.exp(v[-1])).sum()

    models = {"eight_schools": (eight_schools, 10, 1), "kidiq": (kidiq, 3, 2), "arK": (ark, 7, 6)}
    model, size, scale = models[job["model"]]

    def log_density(v):
        # Without a floor, warm-up with a dense mass can accept a wild step and strand the chain.
        value = model(v)
        return jnp.where(value > -1e12, value, -jnp.inf)

    return log_density, size, scale


def many_well(v):
    x, y = v[:16], v[16:]
    return jnp.sum(-(x**4) + 6 * x**2 + x / 2 - y**2 / 2)


def window(key, log_density, size, diagonal, acceptance):
    """One chain's window adaptation: its last state and its settings."""
    for_start, key = jax.random.split(key)
    adaptation = blackjax.window_adaptation(
        blackjax.nuts,
        log_density,
        is_mass_matrix_diagonal=diagonal,
        target_acceptance_rate=acceptance,
        adaptation_info_fn=NO_INFO,
    )
    return adaptation.run(key, jax.random.uniform(for_start, (size,), minval=-2, maxval=2), 2000)[0]


def nuts(log_density, size, length):
    """Chains take turns, since a batch would wait for its deepest tree."""
    options = job["mass"] == "diagonal", job.get("acceptance", NUTS_ACCEPTANCE[job["model"]])

    def warm_up(key):
        keys = jax.random.split(key, chains)
        states, tuned = jax.lax.map(lambda key: window(key, log_density, size, *options), keys)
        return states, (tuned["step_size"].mean(), tuned["inverse_mass_matrix"].mean(0))

    def advance(key, states, _, step_size, covariance):
        kernel = blackjax.nuts(log_density, step_size, default_metric(covariance))

        def step(state, key):
            state, _ = kernel.step(key, state)
            return state, state.position

        keys = jax.random.split(key, (chains, length))
        return jax.lax.map(lambda chain: jax.lax.scan(step, *chain), (states, keys))

    return warm_up, advance


def chees(log_density, size, length):
    """A pilot chain supplies the starts, as ChEES fails on kidiq from far ones.

    ChEES learns only a diagonal mass. For a dense one, it learns in the pilot's whitened basis.
    """
    dense = job["mass"] == "dense"

    def warm_up(key):
        for_pilot, for_starts, key = jax.random.split(key, 3)
        pilot, tuned = window(for_pilot, log_density, size, False, 0.8)
        root = jnp.linalg.cholesky(tuned["inverse_mass_matrix"])
        starts = pilot.position + jax.random.normal(for_starts, (chains, size)) @ root.T
        basis = root if dense else jnp.eye(size)
        adaptation = blackjax.chees_adaptation(
            lambda u: log_density(basis @ u),
            chains,
            adaptation_info_fn=NO_INFO,
            mass_matrix_estimation="diagonal",
            mass_matrix_window_fraction=0.0,
        )
        optimizer = optax.adam(0.025, b1=0, b2=0.95)
        starts = jnp.linalg.solve(basis, starts.T).T
        (states, tuned), _ = adaptation.run(key, starts, 0.1, optimizer, 1000)
        states = jax.vmap(lambda u: blackjax.hmc.init(basis @ u, log_density))(states.position)
        variances = tuned["inverse_mass_matrix"]
        covariance = (basis * variances) @ basis.T if dense else variances
        return states, (tuned["step_size"], covariance, *tuned["integration_steps_params"])

    def advance(key, states, done, step_size, covariance, most_leapfrogs):
        metric = default_metric(covariance)

        def step(states, t):
            # As `blackjax.dhmc`, but with one count for all chains, which spares the masking.
            leapfrogs = jnp.ceil(halton_sequence(done + t, 24) * most_leapfrogs).astype(int)
            kernel = blackjax.hmc(log_density, step_size, metric, leapfrogs)
            keys = jax.random.split(jax.random.fold_in(key, t), chains)
            states, _ = jax.vmap(kernel.step)(keys, states)
            return states, states.position

        states, positions = jax.lax.scan(step, states, jnp.arange(length))
        return states, positions.swapaxes(0, 1)

    return warm_up, advance


def compiled(function, *example):
    """`function` compiled for each core, as a callable that takes the core first."""
    homes = [jax.sharding.SingleDeviceSharding(device) for device in jax.devices()]
    programs = [jax.jit(function, in_shardings=home).lower(*example).compile() for home in homes]
    return lambda core, *arguments: programs[core](*jax.device_put(arguments, homes[core]))


def on_cores(function):
    with ThreadPoolExecutor(cores) as pool:
        return list(pool.map(lambda core: jax.block_until_ready(function(core)), range(cores)))


def repeat(stretch, states, deadline, *settings):
    """Each core's outputs, from at least one stretch and then until the deadline."""

    def run(core):
        state, outputs = states[core], []
        while not outputs or time.perf_counter() < deadline:
            state, output = stretch(core, run_keys[core], len(outputs), state, *settings)
            outputs.append(np.asarray(output))
        return outputs

    return on_cores(run)


def draw(sampler):
    log_density, size, scale = posterior()
    length = max(1, 20_000 // chains)
    warm_up, advance = sampler(log_density, size, length)

    def stretch(key, number, states, tuned):
        states, x = advance(jax.random.fold_in(key, number), states, number * length, *tuned)
        return states, x.at[..., scale].set(jnp.exp(x[..., scale]))

    began = time.perf_counter()
    stretch = compiled(stretch, seed, 0, *jax.eval_shape(warm_up, seed))
    warm_up = compiled(warm_up, seed)
    compile_seconds, began = time.perf_counter() - began, time.perf_counter()

    states, tuned = zip(*on_cores(lambda core: warm_up(core, start_keys[core])), strict=True)
    # With the same settings the cores keep pace, so little is lost in cutting to equal lengths.
    tuned = jax.tree.map(lambda *each: np.mean(each, axis=0), *tuned)
    kept = repeat(stretch, states, began + job["seconds"], tuned)
    seconds = time.perf_counter() - began

    draws = np.concatenate([np.concatenate(each) for each in zip(*kept, strict=False)], axis=1)
    thin = math.ceil(draws.nbytes / MAX_BYTES)
    np.save(job["out"], np.ascontiguousarray(draws[:, ::thin]))
    return {"seconds": seconds, "compile_seconds": compile_seconds, "thin": thin}


def race(kernel, length=100):
    def step(states, key):
        states, info = jax.vmap(kernel.step)(jax.random.split(key, chains), states)
        return states, info.acceptance_rate.mean()

    def stretch(key, number, states):
        return jax.lax.scan(step, states, jax.random.split(jax.random.fold_in(key, number), length))

    states = [jax.vmap(kernel.init)(jax.random.normal(key, (chains, 32))) for key in start_keys]
    stretch = compiled(stretch, seed, 0, states[0])
    began = time.perf_counter()
    outputs = repeat(stretch, states, began + job["seconds"])
    seconds = time.perf_counter() - began
    rates = np.concatenate(outputs)
    return {"steps_per_second": rates.size * chains / seconds, "acceptance": float(rates.mean())}


tasks = {
    "nuts": lambda: draw(nuts),
    "chees": lambda: draw(chees),
    "mala": lambda: race(blackjax.mala(many_well, 0.015)),
    "hmc": lambda: race(blackjax.hmc(many_well, 0.15, jnp.ones(32), 10)),
}
versions = {name: version(name) for name in ("blackjax", "jax")}
print(json.dumps(tasks[job["task"]]() | {"versions": versions}))
