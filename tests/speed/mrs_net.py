"""MRS-Net at the paper's sizes with 4 channels. The baseline is the paper as written, in float32 eager torch."""

import numpy as np
import torch

from tests.models import plain_mrs_net as plain
from tests.models.tasks import make
from tests.speed.timing import Comparison, best, isolated
from uavbench.models.devices import choose_device, has_native_bfloat16
from uavbench.models.network import Batch

DEVICE = choose_device("auto")
SIZES, EPOCHS = (1024, 2048, 4096), 60
TRAINING_BATCH = 4 if DEVICE.type == "cpu" else 16  # the baseline needs over 1.3 GB a sample


def _slices(count):
    return torch.randn(count, 4, 131_072, generator=torch.Generator().manual_seed(0)).to(DEVICE)


def _model():
    return make("mrs-net", "paper", classes=10, channels=4, points=131_072, device=str(DEVICE))


def _references():
    return 6 * torch.eye(4, device=DEVICE).expand(3, 4, 4)


def plain_teacher():
    x = _slices(1)[0]
    return best(lambda: plain.teacher(x, SIZES, _references()).cpu(), rounds=2)[0]


def our_teacher():
    teacher, x = _model().network.teacher, _slices(1).cpu().numpy()
    reference = teacher.compute_mean_logarithms(x)
    return best(lambda: teacher.compute_vectors(x, reference), rounds=5)[0]


def plain_training():
    network, x, labels = plain.PlainMrsNet().to(DEVICE), _slices(TRAINING_BATCH), torch.arange(TRAINING_BATCH) % 10
    optimiser = torch.optim.Adam(network.parameters(), 2e-4, weight_decay=5e-5)

    def step():
        vectors = torch.stack([plain.teacher(each, SIZES, _references()) for each in x])
        loss = plain.objective(*network(x), labels.to(DEVICE), vectors, 0.1)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 5)
        optimiser.step()
        loss.item()

    return best(step, rounds=2)[0] / TRAINING_BATCH


def our_training():
    model, labels = _model(), torch.arange(TRAINING_BATCH, device=DEVICE) % 10
    model.network.set_teacher_targets(np.random.default_rng(0).random((TRAINING_BATCH, 51)))
    batch = Batch(_slices(TRAINING_BATCH), labels, torch.arange(TRAINING_BATCH), 10)
    return best(lambda: model.step(batch, 2e-4).item(), rounds=3)[0] / TRAINING_BATCH + our_teacher() / EPOCHS


@torch.no_grad()
def plain_inference(count):
    network, x = plain.PlainMrsNet().to(DEVICE).eval(), _slices(count)
    network(x[:1])
    return best(lambda: network(x)[0].cpu(), rounds=max(4 // count, 1))[0] / count


def our_inference(count):
    model, x = _model(), _slices(count)
    model.infer(x[:1])
    return best(lambda: model.infer(x), rounds=max(4 // count, 1))[0] / count


def compare(folder):
    times = isolated(__name__, "plain_teacher()", "our_teacher()")
    yield Comparison("MRS-Net teacher, one slice, uncached", "`torch.linalg.eigh`", *times, 5)
    native = has_native_bfloat16(DEVICE)
    work = f"MRS-Net training, a sample, batch {TRAINING_BATCH}, {DEVICE} with{'' if native else 'out'} bfloat16"
    target = 2.5 if DEVICE.type == "cuda" else 5 if native else None
    times = isolated(__name__, "plain_training()", "our_training()")
    yield Comparison(work, "float32 eager, teacher at each step", *times, target)
    for count in (1, 16):
        times = isolated(__name__, f"plain_inference({count})", f"our_inference({count})")
        yield Comparison(f"MRS-Net inference, a sample, batch {count}, {DEVICE}", "float32 eager", *times, 2)
