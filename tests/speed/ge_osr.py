"""One whole training step: forward, losses, backward and AdamW."""

import torch

from tests.models.plain_ge_osr import PlainGeOsr
from tests.models.tasks import make
from tests.speed.timing import Comparison, best, isolated
from uavbench.models import ge_osr
from uavbench.models.devices import choose_device
from uavbench.models.network import Batch

DEVICE = choose_device("auto")


def _inputs(size):
    return torch.randn(size, 2, 4096, device=DEVICE), torch.arange(size, device=DEVICE) % 4


def plain(size):
    network, (x, labels) = PlainGeOsr(4, dropout=0.1).to(DEVICE), _inputs(size)
    optimiser = torch.optim.AdamW(network.parameters(), 1e-3)

    def step():
        similarity = network(x)
        loss = 0.3 * ge_osr.dual_constraint_loss(similarity, labels, 32, 0.1)
        loss = loss + ge_osr.alignment_loss(ge_osr.free_energy(similarity, 10), -0.1)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        loss.item()

    return best(step, rounds=8)[0]


def ours(size):
    model, batch = make("ge-osr", "paper", device=str(DEVICE)), Batch(*_inputs(size), torch.arange(size), 1)
    return best(lambda: model.step(batch, 1e-3).item(), rounds=8)[0]


def compare(folder):
    for size in (32, 128):
        times = isolated(__name__, f"plain({size})", f"ours({size})", rounds=2)
        yield Comparison(
            f"GE-OSR training step, batch {size}, {DEVICE}", "float32 eager, no attention dropout", *times, 2
        )
