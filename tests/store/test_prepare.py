import errno
import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
import zarr

import uavbench
from tests import replicas
from uavbench.errors import UavbenchError
from uavbench.store import parts


@pytest.fixture
def source(tmp_path):
    return replicas.tones(tmp_path / "source", classes=2)


def written(store):
    return {path: path.stat().st_mtime_ns for path in store.glob("iq.zarr/*/c.0.0.0")}


def assert_same(a, b):
    pd.testing.assert_frame_equal(a.index, b.index)
    np.testing.assert_array_equal(a.read(slice(None)), b.read(slice(None)))
    assert a.manifest.fingerprint == b.manifest.fingerprint


def test_a_store_opens_without_uavbench(source, prepare, monkeypatch):
    monkeypatch.setattr(parts, "MAX_BYTES", 100_000)
    store = prepare()
    group, index = zarr.open_group(store.path / "iq.zarr", mode="r"), pd.read_parquet(store.path / "segments.parquet")
    assert set(group.array_keys()) == set(index["part"])
    assert index["part"].nunique() == 24
    assert index["segment"].is_unique
    np.testing.assert_array_equal(
        store.read(index.index), [group[part][row] for part, row in zip(index["part"], index["row"])]
    )
    assert json.loads((store.path / "manifest.json").read_text())["format_version"] == 2


def test_workers_and_location_change_nothing(source, prepare, tmp_path):
    copy = shutil.copytree(source, tmp_path / "elsewhere", copy_function=shutil.copyfile)
    assert_same(prepare(snr=3), prepare(snr=3, source=copy, out=tmp_path / "other", workers=3))


def test_only_new_and_replaced_files_are_read(source, prepare, tmp_path):
    first = prepare()
    before = written(first.path)
    assert prepare().manifest == first.manifest
    replicas.raw(source / "class0" / "new.iq", replicas.noise(8192))
    replicas.raw(source / "class1" / "0.iq", replicas.noise(40_960, seed=5))
    second = prepare(prune=True)
    assert len(written(second.path).items() - before.items()) == 2
    assert second.manifest.fingerprint != first.manifest.fingerprint
    assert_same(second, prepare(out=tmp_path / "fresh"))


def test_segments_outlive_their_source_but_not_a_rename(source, prepare):
    prepare()
    (source / "class0" / "0.iq").unlink()
    (source / "class0" / "1.iq").rename(source / "class1" / "moved.iq")
    assert prepare().index["label"].value_counts().to_dict() == {"class0": 20, "class1": 40}
    pruned = prepare(prune=True)
    assert (len(pruned), len(written(pruned.path))) == (50, 5)


def test_nothing_foreign_is_overwritten_or_deleted(source, prepare, tmp_path):
    store = prepare()
    (store.path / "iq.zarr" / "mine").mkdir()
    with pytest.raises(UavbenchError, match=r"another recipe \(view\.method was 'resampled'"):
        prepare(view="blocks")
    with pytest.raises(UavbenchError, match="not a store"):
        prepare(out=source)
    with pytest.raises(UavbenchError, match="another folder"):
        prepare(source=replicas.tones(tmp_path / "other", classes=2, samples=8192))
    assert_same(store, prepare(prune=True))
    assert (store.path / "iq.zarr" / "mine").exists()


def test_a_dry_run_counts_and_writes_nothing(source, prepare, tmp_path):
    plan = prepare(dry_run=True)
    assert not (tmp_path / "store").exists()
    assert (len(plan.recordings), plan.segments) == (6, 60)
    assert plan.bytes_needed == sum(path.stat().st_size for path in written(prepare().path))
    assert prepare(dry_run=True).bytes_needed == 0


def test_short_and_silent_recordings(source, prepare, capsys):
    replicas.raw(source / "class0" / "short.iq", replicas.noise(4095))
    replicas.raw(source / "silent" / "0.iq", np.zeros(4096, np.complex64))
    store = prepare(snr=0)
    assert "short.iq: shorter than one segment" in capsys.readouterr().err
    assert not store.read([-1]).any()
    assert not store.index["active_0"].iloc[-1]


def test_a_wrong_format_can_be_corrected(tmp_path, prepare):
    replicas.raw(tmp_path / "source" / "a" / "x.iq", np.random.default_rng(0).integers(-9, 9, 40_000, "i2"))
    with pytest.raises(UavbenchError, match="No recording gives"):
        prepare()
    assert len(prepare(format="ci16")) == 4


def test_a_lost_or_cut_part_is_mended(source, prepare):
    expected = prepare().read(slice(None))
    cut, lost, *_ = written(prepare().path)
    os.truncate(cut, 100)
    lost.unlink()
    with pytest.raises(UavbenchError, match="prepare` again"):
        uavbench.open_store(cut.parents[2]).read(slice(None))
    np.testing.assert_array_equal(prepare().read(slice(None)), expected)


def test_a_full_disk_blames_no_recording_and_is_resumed(source, prepare, tmp_path, monkeypatch):
    write = parts.write

    def until_full(store, *arguments):
        if len(written(store)) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(store, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(parts, "write", until_full)
        with pytest.raises(OSError, match="No space"):
            prepare(skip_damaged=True)
    before = written(tmp_path / "store")
    with pytest.raises(UavbenchError, match="unfinished"):
        uavbench.open_store(tmp_path / "store")
    assert_same(prepare(), prepare(out=tmp_path / "fresh"))
    assert before.items() < written(tmp_path / "store").items()
