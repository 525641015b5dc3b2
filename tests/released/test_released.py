"""What each released format version wrote, from simulated data. These files are never made again or edited."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import uavbench
from uavbench.evaluation.result import Result
from uavbench.evaluation.splits import Header
from uavbench.models.segments import Feed, Segments
from uavbench.models.weights import Card, load_trained
from uavbench.reports.boards.layout import Board
from uavbench.store.manifest import Manifest

HERE = Path(__file__).parent
VERSIONS = range(1, max(each.VERSION for each in (Manifest, Result, Header, Card, Board)) + 1)
RECIPE = {"units": 3, "sessions_per_distance": 1, "session_s": 0.02, "points": 64, "block_length": 32}


@pytest.fixture(params=VERSIONS)
def released(request, tmp_path):
    return shutil.copytree(HERE / str(request.param), tmp_path / "released")


def test_a_store_opens_whole(released):
    store, index = uavbench.open_store(released / "tiny"), pd.read_parquet(released / "tiny" / "segments.parquet")
    group = zarr.open_group(released / "tiny" / "iq.zarr", mode="r")
    pd.testing.assert_frame_equal(store.index[index.columns], index)
    assert store.index["center_frequency_hz"].isna().all()
    np.testing.assert_array_equal(
        store.read(slice(None)), [group[p][row] for p, row in zip(index["part"], index["row"])]
    )
    assert "18 segments" in uavbench.verify(store.path, sources=True)


def test_prepare_keeps_a_store(released, capsys):
    before = uavbench.open_store(released / "tiny").manifest
    assert uavbench.prepare("simulated-units", out=released / "tiny", view="blocks", set=RECIPE).manifest == before
    assert "0 parts made" in capsys.readouterr().err


def test_repairing_a_version_1_store_invalidates_its_trainings(tmp_path):
    """Format version 1 trained on damaged parts without noticing."""
    path = shutil.copytree(HERE / "1" / "tiny", tmp_path / "tiny")
    identity = Feed(uavbench.open_store(path), "all").identity()
    chunk = next(path.glob("iq.zarr/*/c.0.0.0"))
    chunk.write_bytes(bytes(chunk.stat().st_size))
    for _ in range(2):
        store = uavbench.prepare("simulated-units", out=path, view="blocks", set=RECIPE, workers=1)
        assert Feed(store, "all").identity() != identity
        assert store.manifest.fingerprint == identity[0]


def test_splits_are_the_same(released):
    table = uavbench.splits(released / "two-known.toml", released / "tiny")
    pd.testing.assert_frame_equal(table, pd.read_parquet(released / "splits.parquet"))


def test_a_result_and_its_board_verify(released):
    assert uavbench.open_result(released / "result").metrics["oscr"].mean == 0.5
    assert all(text in uavbench.verify(released) for text in ("18 segments", "2 results and 1 boards"))
    assert "psd-linear" in uavbench.leaderboard(released / "boards")


def test_weights_give_their_predictions(released):
    store, table = uavbench.open_store(released / "tiny"), uavbench.open_result(released / "result").predictions
    table = table[table["run"] == 1]
    data = Segments(Feed(store, "all"), pd.Index(store.index["segment"]).get_indexer(table["segment"]))
    scores = load_trained(released / "result" / "runs" / "1.safetensors").predict(data).score
    np.testing.assert_allclose(scores, table["score"], rtol=1e-3)


def test_an_unfinished_result_is_finished(released):
    expected = uavbench.open_result(released / "result").predictions
    folder = (released / "result").rename(released / "psd-linear")
    for name in ("result.json", "predictions.parquet", "runs/1.json"):
        (folder / name).unlink()
    found = uavbench.evaluate(released / "two-known.toml", released / "tiny", "psd-linear", released).predictions
    pd.testing.assert_frame_equal(found, expected, rtol=1e-3)
