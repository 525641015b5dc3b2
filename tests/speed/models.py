"""A training step of each baseline at the `cpu` budget, beside the same network on stock float32 operators."""

from contextlib import nullcontext

import torch

from tests.models.tasks import make
from tests.speed.timing import Comparison, isolated, seconds
from uavbench.models.kernels import common
from uavbench.models.network import Batch

ON_SEGMENTS = ("openmax", "arpl", "proser", "cssr", "s3r", "resnet1d", "gru", "mcldnn", "iqformer")
ON_SLICES = ("rf-uavnet", "resnet18", "swin", "conv-transformer", "sr-cnn", "mr-spherical")


def step(name, stock):
    shape = {"channels": 4, "points": 131_072} if name in ON_SLICES else {}
    model = make(name, **shape, precision="float32" if stock else "auto")
    batch = Batch(torch.randn(32, model.task.channels, model.task.points), torch.arange(32) % 4, torch.arange(32), 100)
    times = []
    with common.use_stock_operators() if stock else nullcontext():
        while len(times) < 2 or sum(times[1:]) < 1:
            times.append(seconds(lambda: model.step(batch, 1e-3)))
    return min(times)


def compare(folder):
    for name in ON_SEGMENTS + ON_SLICES:
        times = isolated(__name__, f"step({name!r}, True)", f"step({name!r}, False)")
        yield Comparison(f"`{name}` training step, batch 32", "stock float32 operators", *times, None)
