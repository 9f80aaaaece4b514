"""Trains normflows' RealNVP on a table of 10 columns, or its multi-scale Glow on grey digits."""

import math

import normflows as nf
import torch
from timed import compiled, fit_table, job, load, report, train

GLOW = {
    "blocks": 12,  # at each scale
    "hidden": 96,
    "batch": 32,
    "learning_rate": 1e-2,
    "bfloat16": torch.cpu.get_capabilities().get("avx512_bf16", False),
}


def with_relu(net):
    """The nets come with a leaky ReLU of slope 0, which is the same function but compiles badly."""
    for index, layer in enumerate(net.net):
        if isinstance(layer, torch.nn.LeakyReLU):
            net.net[index] = torch.nn.ReLU(inplace=True)
    return net


def realnvp():
    """The halves take turns by the mode of the split, which spares a permutation."""
    couplings = [
        nf.flows.AffineCouplingBlock(
            with_relu(nf.nets.MLP([5, 128, 128, 10], init_zeros=True)), split_mode=mode
        )
        for mode in ("channel", "channel_inv") * 5
    ]
    model = nf.NormalizingFlow(nf.distributions.DiagGaussian(10, trainable=False), couplings)
    return fit_table(model, model.forward_kld)


def glow(blocks, hidden):
    """Two scales, listed from the coarser: 28 can be halved only twice."""
    scales = [
        [*(nf.flows.GlowBlock(channels, hidden) for _ in range(blocks)), nf.flows.Squeeze()]
        for channels in (8, 4)
    ]
    bases = [nf.distributions.DiagGaussian(shape) for shape in ((8, 7, 7), (2, 14, 14))]
    logit = nf.transforms.Logit(alpha=1e-6)
    model = nf.MultiscaleFlow(bases, scales, [nf.flows.Merge()], logit, class_cond=False)
    for net in model.modules():
        if isinstance(net, nf.nets.ConvNet2d):
            with_relu(net).to(memory_format=torch.channels_last)
    return model


def in_bfloat16(forward):
    """For the couplings' nets alone, and only in training, so that the density stays exact."""

    def lowered(x):
        with torch.autocast("cpu", torch.bfloat16, enabled=torch.is_grad_enabled()):
            return forward(x).float()

    return lowered


def multiscale():
    options = GLOW | job
    model = glow(options["blocks"], options["hidden"])
    for net in model.modules():
        if options["bfloat16"] and isinstance(net, nf.nets.ConvNet2d):
            net.forward = in_bfloat16(net.forward)

    def dequantised(images):
        return (images[:, None] + torch.rand(len(images), 1, 28, 28)) / 256

    def bits_per_dim(x):
        """The model's density is on the unit cube, and stretching that to 256 adds 8 bits."""
        return model.forward_kld(x) / (28 * 28 * math.log(2)) + 8

    def rate(spent):
        return options["learning_rate"] * min(spent / 0.03, (1 - spent) / 0.97)

    images = load("train")
    with torch.no_grad():
        bits_per_dim(dequantised(images[:512]))  # the first call sets each ActNorm from its data
    for norm in model.modules():
        if isinstance(norm, nf.flows.ActNorm):
            # As a tensor, this flag would split the compiled graph at every block.
            del norm.data_dep_init_done
            norm.data_dep_init_done = True

    loss = compiled(bits_per_dim)
    figures = train(model, lambda x: loss(dequantised(x)), images, options["batch"], rate, clip=1.0)
    test = dequantised(load("test"))
    with torch.no_grad():
        total = sum(bits_per_dim(x).item() * len(x) for x in test.split(100))
    return figures | {"bits_per_dim": total / len(test), "bfloat16": options["bfloat16"]}


report({"realnvp": realnvp, "multiscale": multiscale}[job["task"]](), "normflows")
