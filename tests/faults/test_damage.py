"""Stores and results that were damaged, moved or changed between or during commands."""

import json
import os
import pickle
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest
import zarr

import uavbench
from tests import archives, replicas
from tests.commands import contents
from uavbench.errors import UavbenchError
from uavbench.store import work

FLIPS = 60


@pytest.fixture
def source(tmp_path):
    return replicas.tones(tmp_path / "source", classes=2, samples=10_000)


def flip(path, place, bit=0):
    data = bytearray(path.read_bytes())
    data[place] ^= 1 << bit
    path.write_bytes(data)


def meaning(path):
    store, group = uavbench.open_store(path), zarr.open_group(path / "iq.zarr", mode="r")
    parts = {name: (array[:].tobytes(), array.attrs["uavbench"]["start"]) for name, array in group.arrays()}
    return store.manifest, store.index.to_csv(), store.read(slice(None)).tobytes(), parts


@pytest.mark.parametrize("kind", ["iq.zarr/*/c.0.0.0", "iq.zarr/**/zarr.json", "segments.parquet", "manifest.json"])
def test_a_flipped_bit_is_found_and_mended_or_changes_nothing(source, prepare, kind):
    path, dice, found = prepare().path, random.Random(0), 0
    sound, expected = {each: each.read_bytes() for each in sorted(path.glob(kind))}, meaning(path)
    for _ in range(FLIPS):
        file = dice.choice(list(sound))
        flip(file, dice.randrange(len(sound[file])), dice.randrange(8))
        try:
            uavbench.verify(path, workers=1)
        except UavbenchError as error:
            found += 1
            assert file.parent.name in str(error)
            prepare()
            assert file.read_bytes() == sound[file]
        else:
            assert "c.0" not in kind
            assert meaning(path) == expected
            file.write_bytes(sound[file])
    assert found > FLIPS / 4
    assert meaning(path) == expected


def test_verify_names_the_recording_and_prepare_makes_only_its_part(source, prepare, cli, capsys):
    store = prepare()
    part = store.index.set_index("recording")["part"]["class1/2.iq"].iloc[0]
    flip(store.path / "iq.zarr" / part / "c.0.0.0", 77)
    assert "class1/2.iq" in cli("verify", store.path, code=1).stderr
    prepare()
    assert "1 parts made" in capsys.readouterr().err
    assert "12 segments in 6 parts" in cli("verify", store.path).stdout


def test_a_packed_source_mends_too(source, prepare, tmp_path):
    archive = archives.pack(source, tmp_path / "packed", "zip")
    path = prepare(source=archive).path
    expected = contents(path)
    flip(next(path.glob("iq.zarr/*/c.0.0.0")), 5)
    assert contents(prepare(source=archive).path) == expected
    assert "follow from their 6 recordings" in uavbench.verify(path, sources=True)


def test_damage_without_its_source_removes_nothing_unasked(source, prepare):
    store = prepare()
    flip(store.path / "iq.zarr" / store.index["part"][0] / "c.0.0.0", 5)
    (source / store.index["recording"][0]).unlink()
    before = contents(store.path)
    with pytest.raises(UavbenchError, match="Put the file back"):
        prepare()
    assert contents(store.path) == before
    assert len(prepare(skip_damaged=True)) == 10


def overwrite(path, sample, value):
    """Without a trace in its size or time."""
    before, samples = path.stat(), np.fromfile(path, np.complex64)
    samples[sample] = value
    samples.tofile(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_sources_are_read_whole(source, prepare, cli, tmp_path):
    path = prepare().path
    moved = source.rename(tmp_path / "moved")
    assert "does not exist" in cli("verify", path, "--sources", code=1).stderr
    cli("verify", path, "--source", moved)
    overwrite(moved / "class0" / "0.iq", 9000, np.nan)  # in no segment
    overwrite(moved / "class0" / "1.iq", 500, 9)  # in a segment, but at no probed position
    (moved / "class1" / "0.iq").unlink()
    cli("verify", path)
    message = cli("verify", path, "--source", moved, code=1).stderr
    assert "3 times" in message
    assert "class0/0.iq: a non-finite value at sample 9,000" in message
    assert "class0/1.iq: it is not the recording that was prepared, although" in message
    assert "class1/0.iq: it is not in the source" in message


def test_a_source_replaced_between_runs_is_read_again(source, prepare, tmp_path, monkeypatch):
    """Also where the first run had made its part, and was then stopped."""
    with monkeypatch.context() as patch:
        patch.setattr("uavbench.store.index.write", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            prepare()
    for seed in (7, 8):
        replicas.raw(source / "class0" / "0.iq", replicas.noise(10_000, seed))
        assert contents(prepare(prune=seed == 8).path) == contents(prepare(out=tmp_path / str(seed)).path)


def test_a_source_replaced_during_a_run_is_named(source, prepare, monkeypatch):
    make_part = work.make_part

    def replacing(job):
        replicas.raw(source / "class1" / "0.iq", replicas.noise(12_000))
        return make_part(job)

    with monkeypatch.context() as patch:
        patch.setattr(work, "make_part", replacing)
        with pytest.raises(UavbenchError, match=r"class1/0.iq \(it changed while"):
            prepare()
    assert len(prepare()) == 12


def test_an_open_store_never_mixes_old_and_new(source, prepare):
    old = prepare()
    sent, expected = pickle.dumps(old), uavbench.open_store(old.path).read(slice(2, None))
    replicas.raw(source / "class0" / "0.iq", replicas.noise(10_000))
    replicas.raw(source / "a-new-class" / "0.iq", replicas.noise(10_000, 1))
    prepare(prune=True)
    assert len(old.index) == 12
    np.testing.assert_array_equal(old.read(slice(2, None)), expected)
    for attempt in (lambda: old.read([0]), lambda: pickle.loads(sent)):
        with pytest.raises(UavbenchError, match="changed by `uavbench prepare`"):
            attempt()


def test_a_moved_read_only_store_serves_every_command(tones, tmp_path):
    expected = uavbench.evaluate("closed-622", tones, "chance").predictions
    moved = shutil.copytree(tones.path, tmp_path / "moved")
    subprocess.run(["chmod", "-R", "a-w", moved], check=True)
    as_user = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.geteuid() == 0)

    def run(*words):
        return subprocess.run([*as_user, sys.executable, "-m", "uavbench", *words], capture_output=True, text=True)

    for words in (["verify", moved, "--sources"], ["inspect", moved]):
        assert run(*words).returncode == 0
    run("evaluate", "--protocol=closed-622", "--store", moved, "--model=chance", "--out", tmp_path / "out")
    assert uavbench.open_result(tmp_path / "out" / "chance").predictions.equals(expected)
    words = ["--format=cf32", "--sample-rate=409600", "--set=points=256", f"--set=duration_s={256 / 409600}"]
    refused = run("prepare", "captures", "--source", tones.manifest.source, "--out", moved, *words)
    assert (refused.returncode, "Permission denied" in refused.stderr) == (1, True)
    subprocess.run(["chmod", "-R", "u+w", moved], check=True)


def test_a_moved_store_is_kept_by_prepare(source, prepare, tmp_path, capsys):
    moved = prepare().path.rename(tmp_path / "moved")
    prepare(out=moved)
    assert "0 parts made" in capsys.readouterr().err


def test_a_newer_format_is_refused_and_left_alone(source, prepare, tmp_path):
    store = prepare()
    result = uavbench.evaluate("closed-622", store, "chance", tmp_path / "out").path
    attempts = {
        result / "result.json": [
            lambda: uavbench.evaluate("closed-622", store, "chance", tmp_path / "out"),
            *(lambda each=each: each(result) for each in (uavbench.open_result, uavbench.verify, uavbench.leaderboard)),
            lambda: uavbench.publish(result, tmp_path / "boards"),
        ],
        store.path / "manifest.json": [
            prepare,
            lambda: uavbench.open_store(store.path),
            lambda: uavbench.verify(store),
        ],
    }
    for path, each in attempts.items():
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99, "new_field": 1}))
        before = contents(tmp_path)
        for attempt in each:
            with pytest.raises(UavbenchError, match=r"format version 99.*Upgrade"):
                attempt()
        assert contents(tmp_path) == before
