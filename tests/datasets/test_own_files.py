"""Users' own recordings in every format."""

import json
import tarfile
import wave
from contextlib import suppress

import numpy as np
import pytest
import sigmf as reference
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import io
from scipy.io import wavfile

import uavbench
from tests import replicas
from tests.conftest import RATE
from uavbench.dsp.views import Pick
from uavbench.errors import DamagedError, UavbenchError
from uavbench.formats import sigmf
from uavbench.formats.adjusted import Adjusted
from uavbench.formats.arrays import MatFile, NpyFile, WavFile
from uavbench.formats.raw import FORMATS, RawFile, component_type

PAIRS = np.random.default_rng(0).integers(-9000, 9000, (3 * 4096, 2), np.int16)
FLOATS = PAIRS.astype(np.float32) / 32768
X = FLOATS.view(np.complex64).ravel()


def whole(source):
    with source.open() as signal:
        runs = signal.runs.tolist()
        return np.hstack([signal.read([Pick(np.array([start]), stop - start)])[0][0] for start, stop in runs])


def sigmf_archive(stem):
    replicas.sigmf(stem.parents[2] / "staging" / "x", X, rate=RATE)
    with tarfile.open(f"{stem}.sigmf", "w", format=tarfile.PAX_FORMAT) as file:
        file.add(stem.parents[2] / "staging", "x")


def with_header_and_trailer(stem):
    replicas.sigmf(stem, X, rate=RATE, dataset="x.dat", trailing_bytes=5)
    replicas.update_sigmf(
        stem,
        captures=[
            {"core:sample_start": 0, "core:header_bytes": 3},
            {"core:sample_start": 4096, "core:header_bytes": 7},
        ],
    )
    stem.with_suffix(sigmf.DATA).unlink()
    stem.with_suffix(".dat").write_bytes(b"abc" + X[:4096].tobytes() + b"1234567" + X[4096:].tobytes() + b"end..")


def wav24(stem):
    with wave.open(f"{stem}.wav", "wb") as file:
        file.setparams((2, 3, RATE, 0, "NONE", ""))
        file.writeframes((PAIRS.astype("<i4") << 8).view("u1").reshape(-1, 4)[:, :3].tobytes())


WRITERS = {
    "sigmf ci16_be": lambda stem: replicas.sigmf(stem, PAIRS.astype(">i2"), "ci16_be", RATE),
    "sigmf archive": sigmf_archive,
    "sigmf with headers": with_header_and_trailer,
    "wav 16": lambda stem: wavfile.write(f"{stem}.WAV", RATE, PAIRS),
    "wav 24": wav24,
    "wav float": lambda stem: wavfile.write(f"{stem}.wav", RATE, FLOATS),
    "npy complex": lambda stem: np.save(stem, X.astype(complex)),
    "npy columns": lambda stem: np.save(stem, PAIRS),
    "npy rows": lambda stem: np.save(stem, FLOATS.T.astype(">f8")),
    "v5 row": lambda stem: io.savemat(f"{stem}.mat", {"x": X, "t": np.arange(X.size), "note": "hello"}),
    "v5 column": lambda stem: io.savemat(f"{stem}.mat", {"x": X[:, None]}, do_compression=True),
    "v5 pair": lambda stem: io.savemat(f"{stem}.mat", {"Q": PAIRS[:, 1], "I": PAIRS[:, 0], "Fs": RATE}),
    "v5 struct": lambda stem: io.savemat(f"{stem}.mat", {"capture": {"iq": X, "fs": RATE}}),
    "v7.3 row": lambda stem: replicas.mat73(stem.with_suffix(".mat"), x=X, note="ab" * 10),
    "v7.3 column": lambda stem: replicas.mat73(stem.with_suffix(".mat"), None, x=X[:, None].astype(complex)),
    "v7.3 pair": lambda stem: replicas.mat73(stem.with_suffix(".mat"), sig_re=PAIRS[:, :1], sig_im=PAIRS[:, 1]),
    "v7.3 matrix": lambda stem: replicas.mat73(stem.with_suffix(".mat"), iq=FLOATS.T, sample_rate=RATE),
}


@pytest.mark.parametrize("name", WRITERS)
def test_the_same_samples_give_the_same_store(tmp_path, prepare, name):
    replicas.raw(tmp_path / "plain" / "a" / "x.iq", X)
    (tmp_path / "source" / "a").mkdir(parents=True)
    WRITERS[name](tmp_path / "source" / "a" / "x")
    for points in (4096, 512):  # every sample, and every eighth
        options = {"set": {"points": points}}
        store = prepare(out=tmp_path / f"store{points}", format=None, **options)
        plain = prepare(source=tmp_path / "plain", out=tmp_path / f"plain{points}", **options)
        np.testing.assert_array_equal(store.read(slice(None)), plain.read(slice(None)))
        columns = ["label", "start", "power_0", "active_0"]
        assert store.index[columns].equals(plain.index[columns])
        assert not store.manifest.excluded


@pytest.mark.parametrize(
    "name", [each + order for each in FORMATS for order in ([""] if "8" in each else ["_le", "_be"])]
)
def test_every_sigmf_datatype_reads_as_the_reference_library_reads_it(tmp_path, name):
    dtype, random = component_type(name), np.random.default_rng(0)
    values = (
        random.normal(size=200) if dtype.kind == "f" else random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, 200)
    )
    meta = replicas.sigmf(tmp_path / "x", values.astype(dtype), name).with_suffix(sigmf.META)
    half_step = 2.0 ** (-8 * dtype.itemsize) * (dtype.kind == "u")  # we put zero between the two middle codes
    found = whole(sigmf.read(meta).source(meta.with_suffix(sigmf.DATA), None))[0]
    np.testing.assert_allclose(found, reference.fromfile(str(meta)).read_samples(), atol=1.5 * half_step + 1e-6)


def test_the_real_wav_and_matlabs_own_files_are_read_whole(captures):
    (path,) = (captures / "wav").glob("*.wav")
    rate, expected = wavfile.read(path)
    np.testing.assert_array_equal(whole(WavFile(path))[0], expected.view(np.complex64).ravel())
    store = uavbench.prepare("captures", path)
    assert (store.manifest.sample_rate_hz, 2500 * len(store) + store.manifest.tail_samples) == (rate, len(expected))
    expected = io.loadmat(captures / "mat/v6/complex.mat")["imaginary"]
    for version in ("v6", "v7", "v7.3"):
        np.testing.assert_array_equal(whole(MatFile(captures / "mat" / version / "complex.mat", (), 1)), expected)
        for name in ("partial.mat", "string.mat"):
            with pytest.raises(DamagedError, match="holds no complex vector"):
                whole(MatFile(captures / "mat" / version / name, (), 1))


def test_real_annotations_give_labels(captures):
    meta = captures / "sigmf" / "V16-beacon-NB-IoT-uplink.sigmf-meta"
    store = uavbench.prepare("captures", meta, labels="annotations", view="slices", set={"points": 512})
    notes = json.loads(meta.read_text())["annotations"]
    for row in store.index.itertuples():
        covering = [each for each in notes if 0 <= row.start - each["core:sample_start"] < each["core:sample_count"]]
        assert {each["core:comment"].replace("\n", " ") for each in covering} == {row.label}
    assert (store.index["label"].nunique() > 1, store.index["session"].nunique()) == (True, 1)


def test_sdrangels_metadata_without_sample_starts(captures, tmp_path):
    meta = json.loads(next((captures / "sigmf").glob("30720*")).read_text())
    meta["captures"] = [meta["captures"][0] | {"core:length": 100}] * 2
    (path := tmp_path / "x.sigmf-meta").write_text(json.dumps(meta))
    with sigmf.read(path).source(replicas.raw(tmp_path / "x", np.ones(400, "i4")), None).open() as signal:
        assert (signal.runs.tolist(), signal.sample_rate_hz) == ([[0, 100], [100, 200]], 30.72e6)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 30), st.integers(0, 12)), max_size=6))
def test_a_sample_goes_to_a_label_only_if_no_other_label_has_it(notes):
    listed = [
        {"core:label": label, "core:sample_start": start, "core:sample_count": count} for label, start, count in notes
    ]
    spans = sigmf.Meta.model_validate({"global": {"core:datatype": "cf32"}, "annotations": listed}).labelled_spans()
    for sample in range(45):
        labels = {label for label, start, count in notes if start <= sample < start + count}
        owners = [label for label, each in spans.items() for start, stop in each if start <= sample < stop]
        assert owners == list(labels) * (len(labels) == 1)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.sampled_from([1, 8, "ri8"]),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=3,
)
KEYS = "datatype sample_rate num_channels offset trailing_bytes dataset sample_start sample_count"
KEYS += " header_bytes length label"
FIELDS = st.dictionaries(st.sampled_from([f"core:{key}" for key in KEYS.split()]), JSON, max_size=2)


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(FIELDS, st.lists(FIELDS, max_size=2), st.lists(FIELDS, max_size=2))
def test_any_sigmf_metadata_gives_samples_or_is_called_damaged(tmp_path, about, captures, annotations):
    meta = {"global": {"core:datatype": "ci8"} | about, "captures": captures, "annotations": annotations}
    (tmp_path / "x.sigmf-meta").write_text(json.dumps(meta))
    with suppress(DamagedError):
        found = sigmf.read(tmp_path / "x.sigmf-meta")
        found.labelled_spans()
        assert found.data_name("a/x.sigmf-meta").count("/") <= 1
        assert (whole(found.source(replicas.raw(tmp_path / "x", np.full(64, 64, "i1")), 1)).real == 0.5).all()


def cut(path, count):
    path.write_bytes(path.read_bytes()[:-count])


def unclosed_wav(stem):
    wavfile.write(f"{stem}.wav", RATE, PAIRS[:100])
    with stem.with_suffix(".wav").open("ab") as file:
        file.write(PAIRS.tobytes())


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda stem: (WRITERS["wav float"](stem), cut(stem.with_suffix(".wav"), 800)), "shorter than its header"),
        (unclosed_wav, "longer than its header"),
        (lambda stem: wavfile.write(f"{stem}.wav", RATE, PAIRS[:, 0].copy()), "I/Q needs pairs"),
        (lambda stem: stem.with_suffix(".wav").write_bytes(X.tobytes()), "not a WAV"),
        (lambda stem: (np.save(stem, X), cut(stem.with_suffix(".npy"), 800)), "truncated"),
        (lambda stem: np.save(stem, np.array([{}], object)), "not a .npy file of numbers"),
        (lambda stem: np.save(stem, FLOATS.ravel()), "holds no complex vector"),
        (lambda stem: np.save(stem, X.reshape(12, -1)), r"only an array \(12, 1024\)"),
        (lambda stem: (WRITERS["v5 column"](stem), cut(stem.with_suffix(".mat"), 800)), "truncated|cannot be read"),
        (lambda stem: io.savemat(f"{stem}.mat", {"a": X, "b": X}), "several signals; .*variables=a, .*variables=b"),
        (lambda stem: io.savemat(f"{stem}.mat", {"I": X.real, "Q": X.imag[1:]}), "differ in length"),
        (lambda stem: np.savez(stem, X), ".npz files are not read"),
        (lambda stem: replicas.raw(stem.with_suffix(sigmf.DATA), X), "x.sigmf-meta is missing"),
        (lambda stem: replicas.sigmf(stem, X).with_suffix(sigmf.DATA).unlink(), "x.sigmf-data is missing"),
    ],
)
def test_no_file_is_read_in_part_or_skipped_in_silence(tmp_path, prepare, write, message):
    replicas.raw(tmp_path / "source" / "a" / "sound.iq", X)
    write(tmp_path / "source" / "a" / "x")
    with pytest.raises(UavbenchError, match=message):
        prepare()


def test_several_receivers_and_named_variables(tmp_path):
    both = np.array([X, 2 * X])
    np.save(tmp_path / "x", both.T)
    io.savemat(tmp_path / "x.mat", {"b": both[1], "a": both[0]})
    wavfile.write(tmp_path / "x.wav", RATE, np.hstack([FLOATS, 2 * FLOATS]))
    for source in (
        NpyFile(tmp_path / "x.npy", 1),
        MatFile(tmp_path / "x.mat", ("a", "b"), 1),
        WavFile(tmp_path / "x.wav"),
    ):
        np.testing.assert_array_equal(whole(source), both)


@pytest.mark.parametrize("rate", [250e3, 1e6, 2.048e6, 2.4e6])
def test_a_common_rate_keeps_a_tone_and_removes_what_would_alias(tmp_path, rate):
    beyond = replicas.tone(60_000, 400e3 / rate) * (rate > 500e3)
    path = replicas.raw(tmp_path / "x", replicas.tone(60_000, 50e3 / rate) + beyond)
    source = Adjusted(RawFile(path, "cf32", rate, boundaries=(20_001,)), common_rate_hz=500e3)
    with source.open() as signal:
        first, last = signal.runs[1] + [100, -100]
        pick = Pick(np.array([first, first + 1001]), (last - first - 1001) // 3, 3)
        np.testing.assert_allclose(signal.read([pick])[0][:, 0], np.exp(0.2j * np.pi * pick.positions()), atol=2e-3)
    assert abs(whole(source).size - 60_000 * 500e3 / rate) < 1


def test_mixed_rates_need_a_common_one(tmp_path, cli):
    for name, rate in (("a", 1e6), ("b", 2.4e6)):
        replicas.sigmf(tmp_path / "source" / name / "x", replicas.noise(int(rate / 20)), rate=rate)
    words = "prepare", "captures", "--source", tmp_path / "source", "--out", tmp_path / "store"
    assert "--common-rate" in cli(*words, code=1).stderr
    cli(*words, "--common-rate", "1e6")
    store = uavbench.open_store(tmp_path / "store")
    assert (store.manifest.sample_rate_hz, store.index["label"].value_counts().tolist()) == (1e6, [5, 5])
    assert "--common-rate 1000000.0" in store.manifest.command()


def test_labels_csv_may_name_an_archive_and_give_days(tmp_path, prepare):
    (tmp_path / "source" / "a").mkdir(parents=True)
    sigmf_archive(tmp_path / "source" / "a" / "x")
    (tmp_path / "source" / "labels.csv").write_text("path;label;day\na/x.sigmf;001;0001-01-09")
    assert set(prepare().index[["label", "day"]].itertuples(index=False, name=None)) == {("001", 9)}
    (tmp_path / "source" / "labels.csv").write_text("path;label;day\na/x.sigmf;001;01/02/2025")
    with pytest.raises(UavbenchError, match="line 2: day '01/02/2025' is neither"):
        prepare()
