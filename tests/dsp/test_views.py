import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from tests import replicas
from uavbench import recipes
from uavbench.dsp.views import View, interpolate

RATES = [0.25e6, 0.64e6, 2.4e6, 10e6, 100e6]


def view(name, **changes):
    return View.parse(recipes.load("views", name) | changes, name)


def fetch(name, samples):
    def read(picks):
        return [samples[pick.positions()][:, None] for pick in picks]

    return view(name).fetch(read, np.array([0]), samples.size)


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("cycles", [0.0137, -0.3111, 0.4521])
def test_resampling_keeps_a_tone_anywhere_in_the_band(rate, cycles):
    x = fetch("resampled", replicas.tone(round(rate / 100), cycles))[0].ravel()
    assert np.mean(np.abs(x) ** 2) == pytest.approx(1, abs=0.01)
    spectrum = np.abs(np.fft.fft(x * np.hanning(x.size))) ** 2
    assert np.roll(spectrum, 3 - spectrum.argmax())[:7].sum() > 0.999 * spectrum.sum()


@pytest.mark.parametrize("rate", RATES)
def test_resampling_keeps_wideband_power_and_burst_timing(rate):
    span = round(rate / 100)
    samples = replicas.noise(span) * (np.abs(np.arange(span) / span - 0.7) < 0.1)
    power = np.abs(fetch("resampled", samples)[0].ravel()) ** 2
    assert power.mean() == pytest.approx(0.2, rel=0.15)
    assert power[int(0.59 * 4096) : int(0.82 * 4096)].sum() > 0.99 * power.sum()


def test_a_stride_is_used_where_it_spans_98_per_cent():
    assert [view("resampled").stride(round(rate / 100)) for rate in RATES] == [None, None, None, 24, 244]


def test_interpolation_matches_scipy():
    samples = replicas.noise(625)
    np.testing.assert_allclose(interpolate(samples, 1024), signal.resample(samples, 1024), atol=1e-5)
    np.testing.assert_allclose(interpolate(samples, 256), signal.resample(samples, 1024)[::4], atol=1e-5)


@pytest.mark.parametrize("rate", RATES)
def test_blocks(rate):
    samples = replicas.noise(round(rate / 100))
    (blocks, judged), (resampled, judged_too) = fetch("blocks", samples), fetch("resampled", samples)
    np.testing.assert_array_equal(judged, judged_too)
    if samples.size <= 4096:
        np.testing.assert_array_equal(blocks, resampled)
    else:
        starts = np.floor(np.linspace(0, samples.size - 256, 16) + 1e-9).astype(int)
        np.testing.assert_array_equal(blocks.ravel(), np.concatenate([samples[s : s + 256] for s in starts]))


@given(st.lists(st.integers(1, 500), min_size=1, max_size=6), st.integers(16, 99), st.integers(1, 30) | st.just("all"))
def test_segments_neither_overlap_nor_cross_a_break(lengths, span, wanted):
    ends = np.cumsum(lengths)
    starts, tail = view("slices", per_recording=wanted).place(np.column_stack([ends - lengths, ends]), span)
    whole = sum(length // span for length in lengths)
    assert starts.size == (whole if wanted == "all" else min(whole, wanted))
    assert tail == ends[-1] - whole * span
    assert (np.diff(starts) >= span).all()
    assert (np.searchsorted(ends, starts, "right") == np.searchsorted(ends, starts + span - 1, "right")).all()
