"""Trains gfnx, with the network, step sizes and exploration of its published baselines.

A stretch of updates is one compiled `lax.scan`, with no metrics and one network pass for each loss.
"""

import itertools

import gfnx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from gfnx.reward.hypergrid import GeneralHypergridRewardModule
from gfnx.reward.tfbind import TFBind8RewardModule
from protocol import folder, job, serve, states

dtype = jnp.bfloat16 if job["precision"] == "mixed" else jnp.float32
states = jnp.asarray(states, dtype=jnp.int32)


class TableReward(TFBind8RewardModule):
    """gfnx's TFBind8 reward, filled from our table instead of a pickle that it does not ship."""

    def init(self, rng_key, dummy_state):
        return {"rewards": jnp.asarray(np.load(folder / "rewards.npy"), dtype=jnp.float32)}


if job["task"] == "grid":
    env = gfnx.HypergridEnvironment(GeneralHypergridRewardModule(R0=1e-3), dim=4, side=20)
    probe = env.get_init_state(len(states)).replace(state=states)

    def encode(obs):
        return obs
else:
    env = gfnx.TFBind8Environment(TableReward())
    tokens = jnp.where(states == env.nchar, env.pad_token, states)
    probe = env.get_init_state(len(states)).replace(tokens=tokens)

    def encode(obs):
        codes = jnp.minimum(obs[..., 1:], env.nchar)
        return jax.nn.one_hot(codes, env.nchar + 1).reshape(*obs.shape[:-1], -1)


env_params = env.init(jax.random.PRNGKey(0))
probe_features = encode(env.get_obs(probe, env_params))
n_forward, n_backward = env.action_space.n, env.backward_action_space.n


def initial_parameters(key):
    sizes = [probe_features.shape[1], 256, 256, n_forward + n_backward + 1]
    layers = []
    for fan_in, fan_out in itertools.pairwise(sizes):
        key, for_weight, for_bias = jax.random.split(key, 3)
        bounds = {"minval": -(fan_in**-0.5), "maxval": fan_in**-0.5}
        weight = jax.random.uniform(for_weight, (fan_in, fan_out), **bounds)
        layers.append((weight, jax.random.uniform(for_bias, (fan_out,), **bounds)))
    return {"layers": layers, "log_z": jnp.zeros(())}


def network(params, x):
    for weight, bias in params["layers"][:-1]:
        x = jax.nn.relu(x.astype(dtype) @ weight.astype(dtype) + bias.astype(dtype))
    weight, bias = params["layers"][-1]
    out = x.astype(jnp.float32) @ weight + bias
    return out[..., :n_forward], out[..., n_forward:-1], out[..., -1]


def flat(tree):
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), tree)


def log_prob(logits, invalid, action):
    log_p = jax.nn.log_softmax(gfnx.utils.mask_logits(flat(logits), invalid))
    return jnp.take_along_axis(log_p, action[:, None], axis=1).reshape(logits.shape[:2])


def loss(params, paths):
    forward, backward, log_flow = network(params, encode(paths.obs))
    before = flat(jax.tree.map(lambda x: x[:, :-1], paths.state))
    after = flat(jax.tree.map(lambda x: x[:, 1:], paths.state))
    action, live = flat(paths.action[:, :-1]), ~paths.pad[:, :-1]
    undo = env.get_backward_action(before, action, after, env_params)
    log_pf = log_prob(forward[:, :-1], env.get_invalid_mask(before, env_params), action)
    log_pb = log_prob(backward[:, 1:], env.get_invalid_backward_mask(after, env_params), undo)
    ratio = jnp.where(live, log_pf - log_pb, 0.0)
    log_reward = jnp.where(live, paths.log_gfn_reward[:, :-1], 0.0)
    if job["objective"] == "tb":
        return jnp.mean((params["log_z"] + ratio.sum(1) - log_reward.sum(1)) ** 2)
    next_flow = jnp.where(paths.done[:, :-1], log_reward, log_flow[:, 1:])
    error = jnp.where(live, log_flow[:, :-1] + ratio - next_flow, 0.0)
    if job["objective"] == "db":
        return (error**2).sum() / live.sum()
    total = jnp.pad(jnp.cumsum(error, axis=1), ((0, 0), (1, 0)))
    index = jnp.arange(total.shape[1])
    span = index[None, :] - index[:, None]
    weight = (
        (span > 0) * job["subtb_lambda"] ** jnp.abs(span) * (index <= live.sum(1)[:, None, None])
    )
    squares = (total[:, None, :] - total[:, :, None]) ** 2
    return jnp.mean((weight * squares).sum((1, 2)) / weight.sum((1, 2)))


optimizer = optax.multi_transform(
    {"layers": optax.adam(1e-3), "log_z": optax.adam(0.1)}, {"layers": "layers", "log_z": "log_z"}
)


def update(carry, _):
    params, state, key, step = carry
    key, for_rollout = jax.random.split(key)

    def policy(key, obs, params):
        logits = network(params, encode(obs))[0]
        if job["explore_steps"]:
            epsilon = jnp.maximum(0.0, 1 - step / job["explore_steps"])
            logits = jnp.where(jax.random.bernoulli(key, epsilon, (len(obs), 1)), 0.0, logits)
        return logits, {}

    paths, info = gfnx.utils.forward_rollout(for_rollout, 16, policy, params, env, env_params)
    change, state = optimizer.update(jax.grad(loss)(params, paths), state, params)
    carry = (optax.apply_updates(params, change), state, key, step + 1)
    return carry, info["trajectory_length"].sum()


for_params, for_training = jax.random.split(jax.random.PRNGKey(job["seed"]))
params = initial_parameters(for_params)
carry = (params, optimizer.init(params), for_training, jnp.zeros((), jnp.int32))
stretch = jax.jit(lambda c: jax.lax.scan(update, c, length=job["stretch"])).lower(carry).compile()


def train():
    global carry
    carry, transitions = jax.block_until_ready(stretch(carry))
    return int(transitions.sum())


serve(train, lambda: network(carry[0], probe_features)[0], ["gfnx", "jax"])
