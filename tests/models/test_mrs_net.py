import numpy as np
import pytest
import torch
from scipy import signal
from torch import nn

import uavbench
from tests import replicas
from tests.models import plain_mrs_net as plain
from tests.models.tasks import make
from uavbench.errors import UavbenchError
from uavbench.models.network import Batch
from uavbench.models.rsp.teacher import Teacher
from uavbench.models.stft import stft
from uavbench.models.vgg import Layer
from uavbench.models.weights import read_card


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "channels", "count"),
    [("sr-cnn", 2, 9_359_306), ("sr-cnn", 4, 9_360_458), ("mr-spherical", 2, 28_072_256), ("mrs-net", 4, 28_075_712)],
)
def test_parameter_counts_of_table_9(name, channels, count):
    assert make(name, "paper", classes=10, channels=channels, points=131_072).parameters == count


def test_table_3_follows_the_slice_length():
    long, short = (make("mr-spherical", "paper", points=points, width=0.01) for points in (131_072, 16_384))
    assert (long.network.sizes, long.settings.learning_rate, long.settings.batch_size) == ([1024, 2048, 4096], 2e-4, 16)
    assert (short.network.sizes, short.settings.learning_rate, short.settings.batch_size) == ([128, 256, 512], 5e-3, 8)
    assert make("mr-spherical-a5", "paper", points=16_384, width=0.01).network.sizes == [256, 512]


def test_the_stft_matches_scipy():
    x = torch.randn(1, 4, 3000)
    _, _, expected = signal.stft(
        (x[0, 2] + 1j * x[0, 3]).numpy(), nperseg=128, boundary=None, padded=False, return_onesided=False
    )
    found = stft(x, 128)[0]
    np.testing.assert_allclose(found[2] + 1j * found[3], expected * 64, atol=1e-4)


@pytest.mark.parametrize(
    ("inputs", "outputs", "height", "width", "pool"),
    [(4, 8, 9, 7, True), (64, 24, 70, 63, True), (72, 64, 5, 14, False), (64, 3, 2, 3, True)],
)
def test_a_fused_layer_equals_stock_layers(inputs, outputs, height, width, pool):
    ours = Layer(inputs, outputs, pool)
    stock = nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(1 + pool)
    )
    with torch.no_grad():
        for mine, theirs in zip(ours.parameters(), stock.double().parameters()):
            theirs.copy_(mine.normal_())
    x = torch.randn(2, inputs, height, width, requires_grad=True)
    found, expected = ours(x), stock(x.double())
    torch.testing.assert_close(found, expected.float(), atol=1e-4, rtol=1e-4)
    weights = torch.randn_like(found)
    mine = torch.autograd.grad(found, [x, ours.conv.weight, *ours.norm.parameters()], weights)
    theirs = torch.autograd.grad(expected, [x, stock[0].weight, *stock[1].parameters()], weights.double())
    for a, b in zip(mine, theirs):
        assert (a - b).norm() < 1e-4 * b.norm()
    with torch.no_grad():
        for _ in range(2):  # the second time with new weights, which must not meet a stale transform
            torch.testing.assert_close(ours.eval()(x), stock.eval()(x.double()).float(), atol=2e-3, rtol=1e-4)
            ours.conv.weight.neg_(), stock[0].weight.neg_()


@pytest.mark.parametrize(("epoch", "weight"), [(1, 10), (5, 50), (30, 100)])
def test_the_objective_equals_the_papers(epoch, weight):
    ours = make("mrs-net", channels=4, points=2200, fft_divisor=32, dropout=0, rsp_weight=100).network
    stock = plain.PlainMrsNet(4, 4, ours.sizes, width=0.125, dropout=0)
    with torch.no_grad():
        for mine, theirs in zip(ours.parameters(), stock.parameters(), strict=True):
            theirs.copy_(mine)
    x, labels, positions = torch.randn(6, 4, 2200), torch.arange(6) % 4, torch.tensor([7, 1, 2, 2, 0, 5])
    ours.set_teacher_targets(np.random.default_rng(0).random((8, 51)))
    cosines, embeddings = stock(x)
    terms = [
        plain.objective(cosines, embeddings, labels, ours.teacher_targets[positions].float(), w) for w in (0, weight)
    ]
    loss = ours.loss(Batch(x, labels, positions, epoch))
    assert loss.item() == pytest.approx(terms[1].item(), abs=1e-4)
    assert terms[1] - terms[0] > 0.002
    loss.backward()
    classification, total = (torch.autograd.grad(term, embeddings, retain_graph=True)[0] for term in terms)
    rsp_norm = (total - classification).norm()
    expected_share = (rsp_norm / (rsp_norm + classification.norm())).item()
    assert ours.epoch_notes()["rsp_gradient_share"] == pytest.approx(expected_share, rel=1e-2)


@pytest.fixture
def slices(tmp_path, prepare):
    replicas.tones(tmp_path / "source", classes=3, files=5, samples=4400)
    (tmp_path / "source" / "class0").rename(tmp_path / "source" / "background")
    return prepare(view="slices", set={"points": 2200})


def test_cv5_with_the_teacher_in_training_only(slices, monkeypatch):
    result = uavbench.evaluate("cv5", slices, budget="cpu", set={"fft_divisor": 32, "steps": 30, "rounds": 2})
    assert sorted(result.predictions["segment"]) == sorted(slices.index["segment"])
    assert result.metrics["balanced_accuracy"].mean > 0.7
    assert np.sum(result.confusion.counts) == len(slices)
    assert all(0 < epoch["rsp_gradient_share"] < 0.1 for epoch in result.runs[0].notes["history"])
    monkeypatch.delattr(Teacher, "compute_vectors")
    assert make("mrs-net", points=16_384).infer(torch.randn(1, 2, 16_384)).logits.shape == (1, 4)


def test_unfit_tasks_are_refused_before_any_training(slices, home):
    with pytest.raises(UavbenchError, match="2,200 points are too short for mrs-net"):
        uavbench.evaluate("cv5", slices, ["chance", "mrs-net"])
    with pytest.raises(UavbenchError, match="labelled 'background'"):
        uavbench.evaluate("cv5", slices, ["chance", "mrs-net"], set={"fft_divisor": 32, "exclude": ["background"]})
    trainings = list((home / "trainings").iterdir())  # an unfit model stops no other
    assert {read_card(path / "weights.safetensors").task.recipe.name for path in trainings} == {"chance"}
