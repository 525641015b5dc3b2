"""How the user's files are assigned to sessions."""

import json
import shutil
from pathlib import Path, PurePosixPath

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

import uavbench
from tests import replicas
from tests.datasets.discovery import discover_captures, get_labels, group_by_session, write_captures
from uavbench.datasets.grouping import File, Rule, Session, assign_sessions
from uavbench.errors import UavbenchError


def test_no_split_separates_the_files_of_a_flight(tmp_path, prepare, capsys):
    names = [f"{label}/flight{flight}/{part}.iq" for label in "ab" for flight in range(3) for part in range(3)]
    write_captures(tmp_path / "source", names)
    store = prepare()
    assert "6 from 18 file(s), one for each directory below a class, such as a/flight0" in capsys.readouterr().err
    table = uavbench.splits("closed-622", store).merge(store.index[["segment", "recording"]])
    flights = table["recording"].str.rpartition("/")[0]
    assert set(table.groupby(["run", flights])["role"].nunique()) == {1}


@pytest.mark.parametrize(
    "groups",
    [
        ["f1/a.iq f1/deep/b.iq", "f2/a.iq", "0.iq"],
        ["part1.iq part2.iq part10.iq"],
        ["x_part1.iq x_part2.iq", "y_part1.iq y_Part02.iq"],
        ["xChunk1.iq xChunk2.iq", "y.seg-1.iq y.seg-2.iq"],
        ["counterpart1.iq", "counterpart2.iq"],
        ["x.iq.001 x.iq.002", "y.iq.1 y.iq.2", "z.000 z.001", "w.iq.aa w.iq.ab", "xaa xab"],
        ["x_1of2.iq x_2of2.iq", "pack1_0-1s.iq pack1_1-2s.iq", "pack2_0-1s.iq"],
        ["flight1_001.iq flight1_002.iq", "flight2_001.iq", "run1_1.iq run1_2.iq", "run2_1.iq"],
        ["part1_flight1.iq part2_flight1.iq", "part1_flight2.iq", "part1_flight3_a.iq part2_flight3_b.iq"],
        ["x_20250106_120000_1.iq x_20250106_120000_2.iq", "x_20250106_130000_1.iq"],
        ["x_ch0_1.iq x_ch1_1.iq", "x_ch0_2.iq x_ch1_2.iq", "y_rx0_part1.iq y_rx1_part2.iq"],
        ["0.iq", "1.iq", "gfile001.data", "gfile002.data", "flight1.iq", "flight2.iq", "capture_1.iq", "capture_2.iq"],
        ["g001_433.92M_250k.cu8", "g002_433.92M_250k.cu8", "20250106_120000.iq", "20250106_120100.iq"],
    ],
)
def test_names_and_directories_give_sessions(tmp_path, groups):
    expected = sorted(sorted(f"{label}/{name}" for name in group.split()) for group in groups for label in "ab")
    assert group_by_session(write_captures(tmp_path, [name for group in expected for name in group])) == expected


def test_a_session_keeps_its_name_when_its_other_files_are_deleted(tmp_path):
    write_captures(tmp_path, ["a/f/1.iq", "a/f/2.iq", "a/x_part1.iq", "a/x_part2.iq"])
    before = get_labels(tmp_path, "session")
    for name in ("a/f/1.iq", "a/x_part1.iq"):
        (tmp_path / name).unlink()
        del before[name]
    assert get_labels(tmp_path, "session") == before


@pytest.mark.parametrize(
    "groups",
    [
        ["m/f1/1.iq,mavic m/f1/2.iq,mavic", "p/1.iq,phantom", "p/2.iq,phantom"],
        ["data/1.iq,mavic", "data/2.iq,mavic", "data/3.iq,phantom"],
        ["data/mavic/1.iq,mavic", "data/mavic/2.iq,mavic"],
        ["f1/1.iq,mavic f1/2.iq,mavic f1/3.iq,background", "f2/1.iq,mavic f2/2.iq,background"],
        ["m/f1/1.iq,mavic,s1", "m/f1/2.iq,mavic,s2 m/f2/1.iq,mavic,s2"],
    ],
)
def test_a_table_overrides_directories_only_where_it_states_sessions(tmp_path, groups):
    expected = sorted(sorted(row.partition(",")[0] for row in group.split()) for group in groups)
    write_captures(tmp_path, [name for group in expected for name in group])
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,session", *" ".join(groups).split()]))
    assert group_by_session(tmp_path) == expected


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 5)), max_size=12))
def test_sessions_are_the_connected_components_of_the_relations(edges):
    files = {str(index): File(PurePosixPath(f"a/{index}.iq"), ["a"]) for index in range(8)}
    relations = [(str(index), Session(Rule.COLLECTION, f"c{group}")) for index, group in edges]
    sessions = assign_sessions(files, relations, has_class_directories=True)
    assert sessions == assign_sessions(files, relations[::-1], has_class_directories=True)
    adjacency = [[(row, column - 8) in edges for column in range(14)] for row in range(14)]
    components = connected_components(np.array(adjacency), directed=False)[1][:8]
    assert len(set(sessions.values())) == len(set(components)) == len(set(zip(sessions.values(), components)))


@pytest.mark.parametrize("notation", ["objects", "tuples", "field", "archive"])
def test_the_streams_of_a_sigmf_collection_share_a_session(tmp_path, notation):
    directory = tmp_path / "source" / "a"
    for seed, name in enumerate(["left", "right", "other"]):
        fields = {"collection": "array"} if notation == "field" and name != "other" else {}
        replicas.sigmf(directory / name, replicas.noise(100, seed), **fields)
    streams = [[name, "0"] if notation == "tuples" else {"name": name, "hash": "0"} for name in ("left", "right")]
    if notation != "field":
        (directory / "array.sigmf-collection").write_text(json.dumps({"collection": {"core:streams": streams}}))
    source = tmp_path / "source"
    if notation == "archive":
        source = Path(shutil.make_archive(tmp_path / "x", "tar", source))
    assert group_by_session(source) == [["a/left.sigmf-data", "a/right.sigmf-data"], ["a/other.sigmf-data"]]
    assert not discover_captures(source)[1]


def test_a_malformed_collection_leaves_the_store_incomplete(tmp_path, prepare):
    write_captures(tmp_path / "source", ["a/1.iq"])
    (tmp_path / "source" / "a" / "x.sigmf-collection").write_text("{")
    with pytest.raises(UavbenchError, match=r"x\.sigmf-collection"):
        prepare()


@pytest.mark.parametrize("field", ["offset", "datetime"])
def test_sigmf_files_that_continue_each_other_share_a_session(tmp_path, field):
    for index, start_s in zip((8, 9, 10, 11), (0, 1, 2, 30)):
        fields = {"offset": 100 * start_s} if field == "offset" else {}
        path = replicas.sigmf(tmp_path / "a" / str(index), replicas.noise(100, index), rate=100, **fields)
        if field == "datetime":
            replicas.update_sigmf(path, captures=[{"core:datetime": f"2025-01-06T12:00:{start_s:02d}Z"}])
    assert group_by_session(tmp_path) == [[f"a/{index}.sigmf-data" for index in group] for group in ((10, 8, 9), (11,))]
