"""A later `prepare` loses no segment without `--prune`, and keeps no stale label."""

import os
import shutil

import numpy as np
import pytest

import uavbench
from tests import replicas
from uavbench.errors import UavbenchError
from uavbench.store import parts

RATE = 409_600
LENGTH = 3 * 4096


@pytest.fixture(params=["directories", "labels.csv", "sigmf", "zip"])
def write_capture(request, tmp_path):
    """Return a function that writes a recording of the source, and returns the file that holds its samples."""
    source = tmp_path / "source"

    def write(label, samples):
        if request.param == "sigmf":
            return replicas.sigmf(source / label / "0", samples, rate=RATE).with_suffix(".sigmf-data")
        if request.param == "zip":
            replicas.raw(tmp_path / "unpacked" / label / "0.iq", samples)
            shutil.make_archive(source / label, "zip", tmp_path / "unpacked", label)
            return source / f"{label}.zip"
        return replicas.raw(source / label / "0.iq", samples)

    for seed, label in enumerate("ab"):
        write(label, replicas.noise(LENGTH, seed))
    if request.param == "labels.csv":
        (source / "labels.csv").write_text("path,label\na/0.iq,a\nb/0.iq,b\n")
    return write


def read_store(path):
    store = uavbench.open_store(path)
    return store.index["label"].tolist(), store.read(slice(None)).tobytes()


def write_squelched(path, seed):
    """Zeros, but for a burst that lies between the probed positions."""
    samples = np.zeros(LENGTH, np.complex64)
    samples[200:1500] = replicas.noise(1300, seed)
    return replicas.raw(path, samples)


def test_a_missing_file_keeps_its_segments(write_capture, prepare):
    store = prepare()
    expected = read_store(store.path)
    write_capture("a", replicas.noise(LENGTH)).unlink()
    assert prepare().manifest.fingerprint == store.manifest.fingerprint
    assert read_store(store.path) == expected
    assert prepare(prune=True, skip_damaged=True).index["label"].tolist() == ["b"] * 3


@pytest.mark.parametrize("prune", [False, True])
def test_a_truncated_file_keeps_its_segments(write_capture, prepare, prune):
    path = prepare().path
    expected = read_store(path)
    os.truncate(write_capture("a", replicas.noise(LENGTH)), 40_001)
    with pytest.raises(UavbenchError, match=r"truncated|cut short"):
        prepare(prune=prune)
    assert read_store(path) == expected


@pytest.mark.parametrize("samples", [replicas.noise(LENGTH, 9), replicas.noise(LENGTH)[:5000]], ids=["new", "cut"])
def test_other_samples_replace_segments_only_with_prune(write_capture, prepare, tmp_path, samples):
    path = prepare().path
    expected = read_store(path)
    write_capture("a", samples)
    for _ in range(2):
        with pytest.raises(UavbenchError, match=r"a/0\..*other samples.*--prune"):
            prepare()
        assert read_store(path) == expected
    uavbench.verify(path, workers=1)
    assert read_store(prepare(prune=True).path) == read_store(prepare(out=tmp_path / "fresh").path) != expected


def test_a_replacement_must_be_complete(write_capture, prepare, monkeypatch):
    monkeypatch.setattr(parts, "MAX_BYTES", 1)
    path = prepare().path
    expected, samples = read_store(path), replicas.noise(LENGTH, 9)
    samples[-1] = np.nan
    write_capture("a", samples)
    with pytest.raises(UavbenchError, match="non-finite"):
        prepare(prune=True)
    assert read_store(path) == expected
    uavbench.verify(path, workers=1)


def test_a_file_that_has_grown_needs_no_prune(write_capture, prepare):
    prepare()
    write_capture("a", replicas.noise(2 * LENGTH))
    assert prepare().index["label"].tolist() == ["a"] * 6 + ["b"] * 3


def test_an_interrupted_replacement_is_finished(write_capture, prepare, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "MAX_BYTES", 1)
    prepare()
    write_capture("a", replicas.noise(LENGTH, 9))
    move = parts.move

    def move_and_stop(*arguments):
        move(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(parts, "move", move_and_stop)
        prepare(prune=True)
    assert prepare(prune=True).manifest == prepare(out=tmp_path / "fresh").manifest


@pytest.mark.parametrize("is_packed", [False, True])
def test_swapped_directories_swap_the_labels(prepare, tmp_path, is_packed):
    directory = tmp_path / "source"

    def get_source():
        return shutil.make_archive(tmp_path / "packed", "tar", directory) if is_packed else directory

    for seed, label in enumerate("ab"):
        os.utime(write_squelched(directory / label / "0.iq", seed), (1e9, 1e9))
    before = prepare(source=get_source()).read(slice(None))
    for old_name, new_name in ("ac", "ba", "cb"):
        (directory / old_name).rename(directory / new_name)
    np.testing.assert_array_equal(prepare(source=get_source()).read(slice(None)), np.roll(before, 3, axis=0))


def test_a_squelched_recording_is_not_taken_for_a_renamed_one(prepare, tmp_path):
    path = write_squelched(tmp_path / "source/a/0.iq", 0)
    prepare()
    path.unlink()
    write_squelched(tmp_path / "source/a/1.iq", 1)
    assert list(prepare().manifest.recordings) == ["a/0.iq", "a/1.iq"]


def test_a_move_onto_a_stored_name_loses_neither_recording(prepare, tmp_path):
    first, second = (replicas.raw(tmp_path / f"source/a/{seed}.iq", replicas.noise(LENGTH, seed)) for seed in (0, 1))
    expected = read_store(prepare().path)
    first.replace(second)
    with pytest.raises(UavbenchError, match="other samples"):
        prepare()
    assert read_store(tmp_path / "store") == expected


def test_a_renamed_new_recording_is_stored_beside_the_old(prepare, tmp_path):
    path = replicas.raw(tmp_path / "source/a/0.iq", replicas.noise(LENGTH))
    prepare()
    replicas.raw(path, replicas.noise(LENGTH, 1)).rename(path.with_name("1.iq"))
    assert len(prepare()) == 6


def test_a_missing_dronerfa_file_keeps_its_segments(tmp_path):
    paths = [replicas.dronerfa(tmp_path / f"raw/T0000_S000{seed}.mat", 1_000_000, seed, 3) for seed in (0, 1)]
    options = {"source": tmp_path / "raw", "out": tmp_path / "store", "view": "blocks", "workers": 1}
    expected = read_store(uavbench.prepare("dronerfa", **options).path)
    paths[0].unlink()
    os.truncate(paths[1], 100_000)
    with pytest.raises(UavbenchError, match="T0000_S0001"):
        uavbench.prepare("dronerfa", **options)
    assert read_store(tmp_path / "store") == expected
    uavbench.open_store(tmp_path / "store").require_complete()
