"""What a store's samples, fingerprint and checks must be."""

import json
import shutil

import numpy as np
import pytest
import zarr
from scipy import signal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import uavbench
from tests import replicas
from uavbench.dsp.levels import to_complex
from uavbench.errors import UavbenchError
from uavbench.store import parts, work

RATE = 409_600
SLICES = {"view": "slices", "set": {"points": 8192}}


@pytest.mark.parametrize("options", [{}, SLICES, {"common_rate": RATE / 2}], ids=["resampled", "slices", "common"])
def test_the_fingerprint_covers_every_sample_but_not_the_batching(prepare, tmp_path, monkeypatch, options):
    samples = replicas.noise(16_384)
    replicas.raw(tmp_path / "source/a/0.iq", samples)
    fingerprint = prepare(**options).manifest.fingerprint
    monkeypatch.setattr(parts, "MAX_BYTES", 1)
    monkeypatch.setattr(work, "BATCH_SAMPLES", 1)
    assert prepare(out=tmp_path / "small", **options).manifest.fingerprint == fingerprint
    samples[9000] += 1e-3
    replicas.raw(tmp_path / "source/a/0.iq", samples)
    assert prepare(out=tmp_path / "changed", **options).manifest.fingerprint != fingerprint


def test_an_index_of_another_revision_is_refused(prepare, tmp_path):
    replicas.tones(tmp_path / "source", classes=2, samples=8192)
    index_path = prepare().path / "segments.parquet"
    old_index = index_path.read_bytes()
    (tmp_path / "source/labels.csv").write_text("path,label\nclass0/0.iq,renamed\n")
    prepare()
    index_path.write_bytes(old_index)
    with pytest.raises(UavbenchError, match="disagree"):
        uavbench.open_store(tmp_path / "store").require_complete()


def test_a_damaged_or_missing_part_is_refused(prepare, tmp_path):
    replicas.tones(tmp_path / "source", classes=2, samples=8192)
    store = prepare()
    part = store.index["part"][0]
    chunk = store.path / "iq.zarr" / part / "c.0.0.0"
    chunk.write_bytes(chunk.read_bytes()[:-4] + bytes(4))
    assert store.read([-1]).any()
    with pytest.raises(UavbenchError, match=f"different from their checksums: {part}"):
        store.read([0])
    chunk.unlink()
    assert store.list_missing_parts() == [part]
    with pytest.raises(UavbenchError, match=f"missing or cut short: {part}"):
        store.require_complete()


@pytest.mark.parametrize(
    ("entries", "is_legal"),
    [
        ({"storage_transformers": []}, True),
        ({"dimension_names": None}, True),
        ({"dimension_names": ["a", "b", "c"]}, True),
        ({"extension": {"must_understand": False}}, True),
        ({"fill_value": 0}, True),
        ({"storage_transformers": [{"name": "other"}]}, False),
        ({"codecs": [{"name": "bytes", "configuration": {"endian": "big"}}]}, False),
    ],
)
def test_equivalent_zarr_metadata_is_not_damage(prepare, tmp_path, entries, is_legal):
    replicas.raw(tmp_path / "source/a/0.iq", replicas.noise(4096))
    store = prepare()
    (path,) = store.path.glob("iq.zarr/*/zarr.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))
    assert (parts.checked(store.path, path.parent.name) is not None) == is_legal


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_metadata_that_zarr_has_rewritten_verifies(prepare, tmp_path):
    replicas.raw(tmp_path / "source/a/0.iq", replicas.noise(4096))
    store = prepare()
    zarr.open_group(store.path / "iq.zarr")[store.index["part"][0]].attrs["note"] = "checked"
    zarr.consolidate_metadata(store.path / "iq.zarr")
    assert "1 segments" in uavbench.verify(store.path, workers=1)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_a_non_finite_value_between_the_kept_points_is_refused(prepare, tmp_path, value):
    samples = replicas.tone(4096, 0.1)
    samples[1] = value
    replicas.raw(tmp_path / "source/a/0.iq", samples)
    replicas.raw(tmp_path / "source/a/1.iq", replicas.noise(4096))
    with pytest.raises(UavbenchError, match=r"a/0\.iq \(non-finite"):
        prepare(set={"points": 1024})


@pytest.mark.parametrize(("common_rate", "is_packed"), [(2.048e6, False), (2.4e6, True)])
def test_a_common_rate_hides_the_original_rate(prepare, tmp_path, common_rate, is_packed):
    """Both classes are one white process, sampled behind an ideal anti-alias filter."""
    for rate, seed in np.ndindex(2, 6):
        rate_hz = (2.048e6, 2.4e6)[rate]
        samples = replicas.noise(int(rate_hz / 100), 10 * rate + seed)
        replicas.sigmf(tmp_path / f"source/rate{rate}/{seed}", samples, rate=rate_hz)
    source = tmp_path / "source"
    if is_packed:
        source = shutil.make_archive(source, "zip", source)
    store = prepare(source=source, sample_rate=None, common_rate=common_rate, view="slices", set={"points": 1024})
    assert store.manifest.passband_hz == 0.85 * 2.048e6
    x = to_complex(store.read(slice(None)))[:, 0]
    features = np.log(signal.welch(x, window="blackmanharris", nperseg=128, detrend=False, return_onesided=False)[1])
    model = make_pipeline(StandardScaler(), LogisticRegression())
    accuracies = cross_val_score(
        model, features, store.index["label"], groups=store.index["session"].str[-13:], cv=GroupKFold(3)
    )
    assert accuracies.mean() < 0.6


def test_a_narrower_passband_is_not_mixed_into_a_store(prepare, tmp_path):
    replicas.sigmf(tmp_path / "source/a/0", replicas.noise(8192), rate=RATE)
    expected = prepare(sample_rate=None, common_rate=RATE).manifest
    replicas.sigmf(tmp_path / "source/a/1", replicas.noise(8192, 1), rate=RATE / 2)
    with pytest.raises(UavbenchError, match="passband"):
        prepare(sample_rate=None, common_rate=RATE)
    assert uavbench.open_store(tmp_path / "store").manifest == expected


@pytest.mark.parametrize(
    ("offset", "options", "band_fraction", "noise_version"),
    [
        (0, SLICES, 1, 1),
        (3, {}, 1, 1),
        (1.8, SLICES, 1, 2),
        (2 - 1j, SLICES, 1, 2),
        (0, {"sample_rate": 250_000}, 2500 / 4096, 2),
        (0, {"common_rate": 2 * RATE, **SLICES}, 0.425, 2),
    ],
)
def test_added_noise_has_its_snr_in_the_band(prepare, tmp_path, offset, options, band_fraction, noise_version):
    replicas.raw(tmp_path / "source/a/0.iq", replicas.noise(40_960) + np.complex64(offset))
    store = prepare(**options)
    clean, noisy = (store.read(slice(None), snr_db) for snr_db in (None, 3))
    np.testing.assert_array_equal(prepare(out=tmp_path / "stored", snr=3, **options).read(slice(None)), noisy)
    frequencies = np.fft.fftfreq(store.points)
    is_in_band = (frequencies != 0) & (abs(frequencies) < 0.48 * band_fraction)
    clean, noisy = (np.fft.fft(x)[..., is_in_band] for x in (clean, noisy))
    coherence = abs(np.vecdot(clean, noisy)) ** 2 / (np.vecdot(clean, clean) * np.vecdot(noisy, noisy)).real
    np.testing.assert_allclose(10 * np.log10(coherence / (1 - coherence)).mean(axis=0), 3, atol=0.3)
    assert (store.get_noise_version(None), store.get_noise_version(3)) == (1, noise_version)


def test_noise_stays_idle_behind_the_common_filter(prepare, tmp_path):
    replicas.raw(tmp_path / "source/a/0.iq", replicas.noise(81_920))
    assert not prepare(common_rate=2 * RATE).index["active_0"].any()


def test_several_sources_and_views_are_all_used(prepare, tmp_path):
    sources = [tmp_path / "first/card", tmp_path / "second/card"]
    for seed, source in enumerate(sources):
        replicas.raw(source / "a/0.iq", replicas.noise(8192, seed))
    prepare(source=sources[0], out=tmp_path / "store/blocks", view="blocks")
    stores = prepare(source=sources, view=["resampled", "blocks"])
    assert [store.path for store in stores] == [tmp_path / "store/resampled", tmp_path / "store/blocks"]
    for store in stores:
        assert (len(store), store.index["session"].nunique(), set(store.index["label"])) == (4, 2, {"a"})
        assert "follow from their 2 recordings" in uavbench.verify(store.path, sources=True, workers=1)
        assert store.manifest.command().count("--source") == 2
    with pytest.raises(UavbenchError, match="is a file or a store"):
        prepare(source=sources, out=stores[0].path, view=["resampled", "blocks"])


def test_a_public_dataset_may_be_divided_among_sources(tmp_path):
    for seed in (0, 1):
        replicas.dronerfa(tmp_path / f"raw/disk{seed}/T0000_S000{seed}.mat", 1_000_000, seed, 3)
    whole, divided = (
        uavbench.prepare("dronerfa", source, tmp_path / name, view="blocks", workers=1)
        for name, source in {"whole": tmp_path / "raw", "divided": list(tmp_path.glob("raw/*"))}.items()
    )
    assert (len(divided), divided.manifest.fingerprint) == (2, whole.manifest.fingerprint)
