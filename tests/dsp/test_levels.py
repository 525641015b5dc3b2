import numpy as np
import pytest
from scipy import signal, stats

from tests import replicas
from uavbench.dsp import activity, hashing, levels


def test_splitmix64_reference_values():
    assert hashing.bits(1234567, [1, 2]).tolist() == [6457827717110365317, 3203168211198807973]


def test_noise_is_white_circular_and_gaussian():
    z = hashing.gaussian(7, np.arange(200_000))
    assert stats.kstest(np.concatenate([z.real, z.imag]) * 2**0.5, "norm").pvalue > 0.01
    assert abs(np.mean(z * z)) < 0.01
    assert np.ptp(signal.welch(z, nperseg=64, detrend=False, return_onesided=False)[1]) < 0.15


@pytest.mark.parametrize("scale", [1e-9, 1, 1e6])
def test_normalisation(scale):
    z = (replicas.noise(6000).reshape(3, 2, 1000) + np.complex64(2 - 1j)) * np.float32(scale)
    x, y = levels.to_channels(z), levels.to_channels(z)
    centred = z - z.mean(axis=-1, keepdims=True)
    np.testing.assert_allclose(levels.normalise(x, "receiver"), z.var(axis=-1), rtol=1e-4)
    np.testing.assert_allclose(levels.to_complex(x), centred / z.std(axis=-1, keepdims=True), atol=1e-5)
    levels.normalise(y, "channel")
    np.testing.assert_allclose(
        y[:, 3], z.imag[:, 1] / np.sqrt(np.mean(z.imag[:, 1] ** 2, axis=-1, keepdims=True)), atol=1e-5
    )


@pytest.mark.parametrize("value", [0, 0.3])
def test_a_constant_segment_stays_zero_even_with_noise(value):
    x = np.full((1, 2, 4096), value, np.float32)
    levels.normalise(x, "receiver")
    levels.add_noise(x, np.array([1]), np.array([[0]]), 0, 0, "receiver")
    assert not x.any()


@pytest.mark.parametrize("snr_db", [-10, 0, 20])
def test_added_noise_has_the_stated_snr(snr_db):
    clean = replicas.tone(100_000, 0.1)
    x = levels.to_channels(3 * clean[None, None])
    levels.add_noise(x, np.array([1]), np.array([[0]]), snr_db, 0, "receiver")
    noisy = levels.to_complex(x).ravel()
    share = abs(np.vdot(clean, noisy) / clean.size) ** 2
    assert np.mean(abs(noisy) ** 2) == pytest.approx(1, abs=1e-4)
    assert 10 * np.log10(share / (1 - share)) == pytest.approx(snr_db, abs=0.2)


@pytest.mark.parametrize("span", [16, 256, 2500, 10**6])
def test_white_noise_is_idle(span):
    count, length = activity.layout(span)
    assert activity.is_active(replicas.noise(2000 * count * length).reshape(2000, count, length)).mean() < 0.005


def test_noise_with_a_receivers_roll_off_and_offset_is_idle():
    shaped = signal.lfilter(signal.firwin(31, 0.85), 1, replicas.noise(1000 * 4096)) + 5
    assert activity.is_active(shaped.astype(np.complex64).reshape(1000, 16, 256)).mean() < 0.02


def test_steady_and_bursty_signals_are_active():
    floor = replicas.noise(4096)
    wide = signal.lfilter(signal.firwin(63, 0.6), 1, replicas.noise(4096, seed=1)).astype(np.complex64)
    burst = 3 * replicas.noise(4096, seed=2) * (np.arange(4096) // 256 == 5)
    for emission in (replicas.tone(4096, 0.2), 4 * wide, burst):
        assert activity.is_active((floor + emission).reshape(16, 256))


@pytest.mark.parametrize("span", [1000, 2500, 6400])
def test_a_carrier_is_active_at_any_frequency(span):
    count, length = activity.layout(span)
    carriers = np.array([3 * replicas.tone(count * length, each) for each in np.linspace(0.013, 0.987, 200)])
    assert activity.is_active((carriers + replicas.noise(count * length)).reshape(200, count, length)).all()


def test_a_weak_spur_leaves_a_channel_idle():
    spur = 0.3 * replicas.tone(200 * 4096, 0.2)  # 12 dB above the floor in its bin
    assert activity.is_active((replicas.noise(spur.size) + spur).reshape(200, 16, 256)).mean() < 0.01


@pytest.mark.parametrize("length", [144, 256])
def test_a_constant_is_idle(length):
    assert not activity.is_active(np.full((16, length), 0.3 - 0.99j, np.complex64))
