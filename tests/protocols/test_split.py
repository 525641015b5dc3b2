import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uavbench import recipes
from uavbench.dsp import hashing
from uavbench.errors import UavbenchError
from uavbench.protocols.classes import Listed
from uavbench.protocols.recipe import load_protocol
from uavbench.protocols.split import make_runs

DISTANCES = {"D00": 30.0, "D01": 60.0, "D10": 115.0}


def make_index(sessions, segments=6, shared=False):
    """`sessions` gives each class's count. With `shared`, session k of every class is the same one."""
    rows = [
        {
            "segment": f"{label}/{session}/{number}",
            "label": label,
            "session": f"day {session}" if shared else f"{label}/{session}",
            "distance": None if label == "background" else list(DISTANCES)[session % 3],
        }
        for label, count in sessions.items()
        for session in range(count)
        for number in range(segments)
    ]
    index = pd.DataFrame(rows)
    index["day"] = index["distance"].map({"D00": 1, "D01": 2, "D10": 3})
    return index.assign(distance_m=index["distance"].map(DISTANCES), source_snr_db=np.nan, receiver=0, active_0=True)


def classes(count, sessions):
    return {f"c{number}": sessions for number in range(count)}


def split(name, index, listed=None, **changes):
    """For each run, the segments with their role."""
    protocol = load_protocol(name).model_copy(update=changes)
    runs = make_runs(protocol, index, hashing.keys(index["segment"]), listed or Listed())
    tables = [pd.concat([index.iloc[rows].assign(role=role) for role, rows in run.roles().items()]) for run in runs]
    return list(zip(runs, tables))


def roles(table):
    return dict(zip(table["segment"], table["role"]))


@given(st.lists(st.integers(3, 9), min_size=10, max_size=12), st.booleans(), st.integers(1, 6))
def test_open_set_splits_never_leak(counts, shared, unknown):
    index = make_index({f"c{n}": count for n, count in enumerate(counts)} | {"background": 1}, 2, shared)
    for run, table in split(f"openset-4k{unknown}u", index):
        assert (len(set(run.known)), len(set(run.unknown) - set(run.known))) == (4, unknown)
        assert "background" not in run.known + run.unknown
        assert table["segment"].is_unique
        assert table.groupby("session")["role"].nunique().max() == 1
        held = table.groupby("role")["label"].agg(set)
        assert held["train"] == held["val"] == set(run.known)
        assert held["test"] == set(run.known + run.unknown)


@pytest.mark.parametrize("name", [name for name in recipes.names("protocols") if "4k" not in name or "6u" in name])
def test_splits_do_not_depend_on_the_order_of_rows(name):
    index = make_index(classes(10, 9))
    shuffled = index.sample(frac=1, random_state=0).reset_index(drop=True)
    for (_, a), (_, b) in zip(split(name, index), split(name, shuffled), strict=True):
        assert list(roles(a).items()) == list(roles(b).items())


def test_splits_are_pinned():
    """Published results rest on these. If this fails, the splits have moved: do not just update it."""
    index = make_index(classes(10, 9) | {"background": 9})
    found = {
        name: recipes.digest([roles(table) for _, table in split(name, index)])[:8]
        for name in ("openset-4k6u", "openset-4k6u-paper", "closed-622", "cv5", "cv5-paper", "cross-distance")
    }
    assert found == {
        "openset-4k6u": "bd7e321b",
        "openset-4k6u-paper": "fda30c59",
        "closed-622": "a6a1af64",
        "cv5": "0f555e03",
        "cv5-paper": "f296c19b",
        "cross-distance": "a3480444",
    }


def test_unknowns_move_no_known_and_are_nested():
    index = make_index(classes(11, 4), shared=True)
    few, many = split("openset-4k1u", index), split("openset-4k6u", index)
    assert len({tuple(run.known) for run, _ in many}) == 5
    assert all(roles(a).items() < roles(b).items() for (_, a), (_, b) in zip(few, many))


@pytest.mark.parametrize("name", ["openset-4k1u", "openset-4k1u-paper"])
def test_six_two_two_of_at_most_500_active_segments(name):
    index = make_index(classes(5, 10), segments=200)
    index["receiver"], index["active_1"] = 1, index.index % 2 == 0
    for run, table in split(name, index):
        assert table["active_1"].all()
        counts = table.groupby(["label", "role"]).size()
        assert counts[run.known[0]].to_dict() == {"train": 300, "val": 100, "test": 100}
        assert counts[run.unknown[0]].to_dict() == {"test": 100}
        assert table.groupby("session")["role"].nunique().max() == (3 if name.endswith("paper") else 1)


@given(st.lists(st.integers(5, 16), min_size=2, max_size=5), st.booleans(), st.sampled_from(["cv5", "cv5-paper"]))
def test_folds_test_every_segment_once(counts, shared, name):
    index = make_index({f"c{n}": count for n, count in enumerate(counts)}, 2, shared)
    tables = [table for _, table in split(name, index)]
    assert sorted(pd.concat(tables).query("role == 'test'")["segment"]) == sorted(index["segment"])
    for table in tables:
        assert sorted(table["segment"]) == sorted(index["segment"])
        assert (table.groupby("label")["role"].nunique() == 3).all()
        assert name == "cv5-paper" or table.groupby("session")["role"].nunique().max() == 1


def test_folds_are_stratified_by_class_and_distance():
    for _, table in split("cv5", make_index(classes(9, 48))):
        sessions = table[table["role"] == "test"].groupby(["label", "distance"])["session"].nunique()
        assert (len(sessions), sessions.min(), sessions.max()) == (27, 3, 4)


def test_cross_distance_trains_near_and_tests_far():
    index = make_index(classes(3, 9) | {"background": 5})
    index.loc[index["session"] == "c0/1", "session"] = "c0/0"  # one flight at two distances
    for _, table in split("cross-distance", index):
        held = table.dropna(subset="distance").groupby("role")["distance"].agg(set)
        assert held.to_dict() == {"train": {"D00"}, "val": {"D00"}, "test": {"D01", "D10"}}
        assert (table.groupby("label")["role"].nunique() == 3).all()
        assert table.groupby("session")["role"].nunique().max() == 1


def test_a_dataset_may_list_classes_and_draws():
    index = make_index(classes(7, 3))
    listed = Listed(["c0", "c1"], [{"known": ["c0", "c1", "c2", "c3"], "unknown": ["c6", "c9"]}] * 5)
    assert split("closed-622", index, listed)[0][0].known == ["c0", "c1"]
    assert len(split("closed-622-all", index, listed)[0][0].known) == 7
    assert split("openset-4k1u", index, listed)[0][0].unknown == ["c6"]
    with pytest.raises(UavbenchError, match=r"lacks: c9\. .*draws=hashed"):
        split("openset-4k2u", index, listed)
    assert len(split("openset-4k2u", index, listed, draws="hashed")) == 5


@pytest.mark.parametrize(
    ("name", "index", "message"),
    [
        ("openset-4k6u", make_index(classes(9, 3) | {"background": 3}), "needs 10 classes .* has 9"),
        ("openset-4k1u", make_index(classes(4, 3) | {"rare": 2}), "at least 3 sessions .* rare has 2"),
        ("openset-4k1u", make_index(classes(5, 3)).assign(active_0=False), "with activity .* c0 has 0"),
        ("cv5", make_index(classes(2, 4)), "at least 5 sessions"),
        ("cv5", make_index(classes(2, 5)).assign(session=None), "Use cv5-paper"),
        ("cross-distance", make_index(classes(2, 5)).assign(distance_m=np.nan), "2 or more distances"),
        ("cross-distance", make_index(classes(2, 3)), "c0 has 1 and 2"),
    ],
)
def test_too_little_data_is_an_error_and_never_a_leak(name, index, message):
    with pytest.raises(UavbenchError, match=message):
        split(name, index)
