import numpy as np
import pytest
import torch
from scipy import signal
from scipy.spatial.distance import cdist

from tests.models.tasks import make
from uavbench.models.burstnet.augment import Augmentation, Augmenter, squared
from uavbench.models.burstnet.judge import SHRINKAGE, Judge, spectrogram
from uavbench.models.network import Forward

OFF = {"shift": False, "noise_db": -200, "interferers": 0, "background": False, "stretch": 1}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_it_is_small():
    assert make("burstnet", classes=25, channels=4, points=131_072).parameters < 300_000


def test_the_spectrogram_is_scipys():
    x = torch.randn(3, 4, 40_000)
    options = {"window": "hann", "nperseg": 256, "noverlap": 128, "detrend": False, "return_onesided": False}
    expected = signal.spectrogram((x[:, 0::2] + 1j * x[:, 1::2]).numpy(), scaling="spectrum", **options)[2] * 128**2
    expected = expected[..., :310].reshape(3, 2, 256, -1, 10).mean(axis=4).swapaxes(2, 3)
    np.testing.assert_allclose(spectrogram(x, 256, 128, looks=10), expected, rtol=1e-3)


@pytest.mark.parametrize("looks", [1, 16])
def test_noise_added_to_mean_powers_has_the_moments_of_real_noise(looks, monkeypatch):
    monkeypatch.setattr("uavbench.models.burstnet.augment.NOISE_RANGE_DB", 0)
    augmenter = Augmenter(Augmentation(**OFF | {"noise_db": 3}), 2, None, looks)
    cells, rest, _ = augmenter(torch.full((40, 1, 16, 256), 2 + 0j), torch.zeros(40).long())
    real = squared(2 + 10**0.15 * torch.randn(100_000, looks, dtype=torch.complex64)).mean(dim=1)
    found = squared(cells) + rest
    np.testing.assert_allclose(torch.std_mean(found), torch.std_mean(real), rtol=0.1)


def test_a_decoy_has_another_width_and_label_and_background_has_none():
    cells, labels = torch.zeros(90, 1, 4, 256, dtype=torch.complex64), torch.arange(90) % 3
    cells[..., 100:160] = 100
    changed, _, found = Augmenter(Augmentation(**OFF | {"stretch": 1.5, "shift": True}), 3, background=2)(cells, labels)
    widths = (squared(changed[:, 0, 0]) > 1000).sum(dim=1)
    assert (widths - torch.tensor([60, 40, 90])[found // 3]).abs().max() <= 1
    assert (found % 3).equal(labels)
    assert set(found.tolist()) == {0, 1, 2, 3, 4, 6, 7}


def outputs(labels, shape_tells, place_tells):
    features, spectra = (
        torch.randn(len(labels), size) + 20 * tells * torch.eye(size)[labels]
        for size, tells in ((8, shape_tells), (1024, place_tells))
    )
    return Forward(features, features + 3, torch.nn.functional.normalize(spectra))


def test_the_distance_is_mahalanobis():
    labels, judge = torch.arange(200) % 4, Judge(make("burstnet").task, 8, share=0)
    out = outputs(labels, True, False)
    judge.fit(lambda: iter([(out, labels)]))
    x = torch.nn.functional.normalize(out.features).double().numpy()
    means = np.array([x[labels == each].mean(axis=0) for each in range(4)])
    covariance = np.cov((x - means[labels]).T, bias=True)
    covariance = (1 - SHRINKAGE) * covariance + SHRINKAGE * np.trace(covariance) / 8 * np.eye(8)
    np.testing.assert_allclose(
        (-judge.decide(out)[0]).exp(), cdist(x, means, "mahalanobis", VI=np.linalg.inv(covariance)), rtol=1e-3
    )


@pytest.mark.parametrize("in_validation", [(True, False), (False, True)])
def test_validation_trusts_the_cue_that_holds_in_new_sessions(in_validation):
    labels, judge = torch.arange(400) % 4, Judge(make("burstnet").task, 8, share=None)
    judge.fit(lambda: iter([(outputs(labels, True, True), labels)]))
    right, misleading = outputs(labels, True, True), outputs(labels.roll(1), True, True)
    shape, place = (right if holds else misleading for holds in in_validation)
    held_out = Forward(shape.logits, shape.features, place.extra)
    judge.calibrate(lambda: iter([(held_out, labels)]))
    assert (judge.share > 0.5) == in_validation[1]
    assert judge.decide(held_out)[0].argmax(dim=1).equal(labels)
