import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from tests.models.plain_ge_osr import PlainGeOsr
from tests.models.tasks import make
from uavbench.models import ge_osr
from uavbench.models.ct_trunk import Tffm
from uavbench.models.kernels.attention import self_attention
from uavbench.models.layers import Dropout
from uavbench.models.network import Batch

SIMILARITY = torch.tensor([[0.3, -0.1, 0.05], [0.0, 0.2, -0.3], [0.15, 0.1, 0.1], [-1, 1, 1]])
LABELS = torch.tensor([0, 1, 0, 0])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def dcel(similarity, labels, alpha=32, delta=0.1):
    rows = list(zip(similarity.tolist(), labels.tolist()))
    present, classes = set(labels.tolist()), range(similarity.shape[1])
    intra = [math.log(1 + sum(math.exp(-alpha * (s[k] - delta)) for s, y in rows if y == k)) for k in present]
    inter = [math.log(1 + sum(math.exp(alpha * (s[k] + delta)) for s, y in rows if y != k)) for k in classes]
    return np.mean(intra) + np.mean(inter)


def energies(similarity, temperature=10):
    return np.array(
        [-math.log(sum(math.exp(-temperature * (1 - s)) for s in row)) / temperature for row in similarity.tolist()]
    )


def test_the_papers_parameter_count():
    assert make("ge-osr", classes=10).parameters == 62_005


@pytest.mark.parametrize("count", [1, 3, 4])
def test_dcel_follows_equations_4_to_6(count):
    similarity = SIMILARITY[:count].clone().requires_grad_()
    loss = ge_osr.dual_constraint_loss(similarity, LABELS[:count], 32, 0.1)
    loss.backward()
    assert loss.item() == pytest.approx(dcel(similarity, LABELS[:count]), rel=1e-5)
    assert similarity.grad.isfinite().all()


def test_energy_and_feal_follow_equations_7_to_10():
    energy = ge_osr.free_energy(SIMILARITY, 10)
    np.testing.assert_allclose(energy, energies(SIMILARITY), atol=1e-6)
    assert ge_osr.alignment_loss(energy, -0.1).item() == pytest.approx(np.mean((energies(SIMILARITY) + 0.1) ** 2))


def test_the_threshold_follows_equations_12_to_14():
    threshold, batches = ge_osr.EnergyThreshold(eta=0.05, beta=0.2), np.random.default_rng(0).random((9, 8), np.float32)
    mean, deviation = batches[0].mean(), batches[0].std()
    for batch in batches:
        threshold.update(torch.from_numpy(batch))
        mean, deviation = 0.95 * mean + 0.05 * batch.mean(), math.sqrt(0.95 * deviation**2 + 0.05 * batch.var())
    assert threshold.tau() == pytest.approx(mean + 0.2 * deviation, rel=1e-5)


@pytest.mark.parametrize("name", ["ge-osr", "ge-osr-tffm-dcel", "ge-osr-tffm", "ge-osr-base"])
def test_the_objective_of_each_ablation(name):
    network, x = make(name, classes=3).network.eval(), torch.randn(4, 2, 256)
    similarity = network(x).logits.detach()
    expected = (
        0.3 * dcel(similarity, LABELS)
        if name in ("ge-osr", "ge-osr-tffm-dcel")
        else F.cross_entropy(32 * similarity, LABELS)
    )
    expected += np.mean((energies(similarity) + 0.1) ** 2) if name == "ge-osr" else 0
    assert network.loss(Batch(x, LABELS, torch.arange(4), 1)).item() == pytest.approx(float(expected), rel=1e-4)
    assert isinstance(network.trunk.front, Tffm) == (name != "ge-osr-base")
    np.testing.assert_allclose(network.decide(network(x))[1].detach(), -energies(similarity), atol=1e-6)


@pytest.mark.parametrize("points", [4096, 1000])
def test_outputs_and_gradients_equal_those_of_stock_layers(points):
    ours, plain = make("ge-osr", dropout=0).network, PlainGeOsr(4, dropout=0).double()
    pairs = list(zip(ours.parameters(), plain.parameters(), strict=True))
    with torch.no_grad():
        for mine, theirs in pairs:
            theirs.copy_(mine.add_(0.1 * torch.randn_like(mine)).view_as(theirs))
    x, weights = torch.randn(3, 2, points), torch.randn(3, 4)
    found, expected = ours(x).logits, plain(x.double())
    torch.testing.assert_close(found, expected.float(), atol=1e-5, rtol=1e-4)
    ((found + expected) * weights).sum().backward()
    for mine, theirs in pairs:
        torch.testing.assert_close(mine.grad, theirs.grad.float().view_as(mine), atol=2e-5, rtol=1e-3)


def test_attention_with_sharp_scores():
    qkv = (12 * torch.randn(2, 64, 3, 4, 8)).requires_grad_()
    found, expected = self_attention(qkv), self_attention(qkv.double())
    torch.testing.assert_close(found, expected.float(), atol=2e-3, rtol=1e-3)
    gradients = [torch.autograd.grad(each.sum(), qkv)[0] for each in (found, expected)]
    torch.testing.assert_close(*gradients, atol=2e-2, rtol=1e-2)


def test_dropout_drops_its_share_and_keeps_the_mean():
    out = Dropout(0.1)(torch.ones(1001, 999))
    assert all((out[:, first::4] == 0).float().mean() == pytest.approx(0.1, abs=0.003) for first in range(4))
    assert out.mean() == pytest.approx(1, abs=0.002)
