import numpy as np
import pytest
from scipy import signal
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import uavbench
from uavbench.datasets import radio, simulated
from uavbench.dsp.levels import to_complex
from uavbench.dsp.views import Pick
from uavbench.store.recipe import resolve_recipe


@pytest.fixture(scope="module", params=["simulated", "simulated-units"])
def store(request, tmp_path_factory):
    return uavbench.prepare(request.param, out=tmp_path_factory.mktemp("store"), view="blocks", set={"session_s": 0.06})


def test_layout(store):
    emitters = store.index[store.index["label"] != "background"]
    assert store.simulated
    assert (emitters["label"].nunique(), emitters["distance"].nunique()) == (10, 3)
    assert store.index.groupby("label")["session"].nunique().min() >= 10


def test_power_alone_is_near_chance(store):
    index = store.index
    power = np.log(index.filter(like="power_"))
    scores = cross_val_score(KNeighborsClassifier(15), power, index["label"], groups=index["session"], cv=GroupKFold(5))
    assert scores.mean() < 0.17


def test_signals_fade_with_distance(store):
    index = store.index
    x = to_complex(store.read(slice(None), receiver=index["receiver"]))[:, 0]
    spectra = signal.welch(x, nperseg=256, noverlap=0, return_onesided=False)[1]
    contrast = index.assign(db=10 * np.log10(spectra.max(axis=1) / np.median(spectra, axis=1))).groupby("distance")[
        "db"
    ]
    assert (np.diff(contrast.median()) < -2).all()


def test_a_sample_is_the_same_however_it_is_asked_for():
    options = resolve_recipe("simulated", None, None, None).options()
    with list(simulated.discover(None, options))[40].source.open() as scene:
        (whole,) = scene.read([Pick(np.array([5_000_000]), 1_000_000)])
        (sparse,) = scene.read([Pick(np.array([5_000_007]), 4096, 244)])
    np.testing.assert_allclose(sparse, whole[..., 7::244][..., :4096], rtol=1e-4, atol=1e-8)


def test_a_link_has_its_stated_level_width_frequency_and_duty():
    dice = radio.Dice("test")
    link = radio.Link(dice, radio.ofdm(dice, 100e6, 18e6, 15e3), 6, [-20e6], period_s=2e-3, burst_s=0.5e-3)
    out = np.zeros(1_000_000, np.complex64)
    link.add_to(out, np.arange(out.size), 100e6)
    assert np.mean(out != 0) == pytest.approx(0.25, abs=0.001)
    assert 10 * np.log10(np.mean(abs(out[out != 0]) ** 2)) == pytest.approx(6, abs=0.1)
    frequencies, density = signal.welch(out, 100e6, nperseg=1024, return_onesided=False)
    occupied = frequencies[density > density.max() / 4]
    assert (occupied.min(), occupied.max()) == pytest.approx((-29e6, -11e6), abs=0.2e6)
