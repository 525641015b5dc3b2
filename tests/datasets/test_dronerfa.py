import os

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import uavbench
from tests import replicas
from uavbench.datasets.dronerfa import parse_name
from uavbench.errors import DamagedError
from uavbench.store.recipe import resolve_recipe

RECIPE = resolve_recipe("dronerfa", None, None, None)
OPTIONS = RECIPE.options()


@pytest.mark.parametrize(
    ("stem", "label", "distance", "receiver"),
    [
        ("T0000_D00_S11000", "background", None, 0),
        ("T0001_D10_S1111", "DJI Phantom 3", "D10", 0),
        ("T0101_D01_S0111", "DJI Air 2S", "D01", 0),
        ("T0101_D01_S1000", "DJI Air 2S", "D01", 1),
        ("T1000_D00_S1000", "DJI Mavic Pro", "D00", 0),
        ("T10000_S1000", "DJI Matrice 600 Pro", "indoor", 0),
        ("T1010_S0000", "DJI Mavic 3", "indoor", 1),
        ("T1011_S0110", "DJI Matrice 300", "indoor", 0),
        ("T1011_S0111", "DJI Matrice 300", "indoor", 1),
        ("T1101_S0101", "DJI Matrice 30T", "indoor", 1),
        ("T1101_S0110", "DJI Matrice 30T", "indoor", 0),
        ("T10010_S0000", "FrSky X20", "indoor", 1),
    ],
)
def test_names(stem, label, distance, receiver):
    found = parse_name(stem, OPTIONS)
    assert (found.label, found.session, found.distance, found.receiver) == (label, stem, distance, receiver)


@given(st.from_regex(r"T[012]{3,6}(_D[01]{2})?_S[01]{3,6}", fullmatch=True) | st.text())
def test_any_name_is_parsed_or_explained(stem):
    try:
        found = parse_name(stem, OPTIONS)
    except DamagedError as error:
        assert "name" in str(error) or "code" in str(error)
    else:
        assert found.label == OPTIONS.classes[stem.split("_")[0]].label


def test_draws_balance_indoors_and_outdoors():
    indoor = {model.label: model.indoor for model in OPTIONS.classes.values() if model.label != "background"}
    assert len({frozenset(draw.known) for draw in RECIPE.dataset.draws}) == 5
    for draw in RECIPE.dataset.draws:
        assert len(set(draw.known + draw.unknown)) == 10
        assert sum(indoor[name] for name in draw.known) == 2
        assert [sum(indoor[name] for name in draw.unknown[:count]) for count in (2, 4, 6)] == [1, 2, 3]


@pytest.mark.parametrize(
    ("view", "offsets"),
    [
        ("resampled", np.arange(4096) * 244),
        ("blocks", (np.arange(16)[:, None] * 999_744 // 15 + np.arange(256)).ravel()),
        ("slices", np.arange(131_072)),
    ],
)
def test_a_store_equals_the_plain_h5py_computation(tmp_path, view, offsets):
    path = replicas.dronerfa(tmp_path / "raw" / "any" / "folder" / "T0110_D01_S1001.mat", samples=20_000_000)
    store = uavbench.prepare("dronerfa", tmp_path / "raw", tmp_path / "store", view=view, workers=1)
    starts = store.index["start"].to_numpy()
    assert len(starts) == 20
    assert (starts // replicas.BLOCK == (starts + offsets[-1]) // replicas.BLOCK).all()
    assert store.manifest.tail_samples == (2 * (replicas.BLOCK % 131_072) if view == "slices" else 0)
    assert store.index.loc[0, ["label", "distance", "receiver"]].tolist() == ["DJI Mini 3 Pro", "D01", 1]
    with h5py.File(path) as file:
        for row in (0, 10, 19):
            x = np.array(
                [file[name][0, starts[row] : starts[row] + 10**6][offsets] for name in replicas.DRONERFA_VARIABLES]
            )
            if view == "slices":
                expected = x / np.sqrt(np.mean(x**2, axis=1, keepdims=True))
            else:
                power = x.var(axis=1).reshape(2, 2).sum(axis=1)
                expected = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(power).repeat(2)[:, None]
                assert store.index["power_1"][row] == pytest.approx(power[1], rel=1e-4)
            np.testing.assert_allclose(store.read([row])[0], expected, atol=1e-4)


def test_damaged_files_are_named_and_the_rest_finished(tmp_path, cli):
    raw, out = tmp_path / "raw", tmp_path / "store"
    paths = [replicas.dronerfa(raw / f"T0001_D00_S{number:04b}.mat", seed=number) for number in range(4)]
    replicas.dronerfa(raw / "T11111_S0000.mat")
    os.truncate(paths[1], paths[1].stat().st_size // 2)
    with h5py.File(paths[2]) as file:
        hole = file["RF1_Q"].id.get_chunk_info(160).byte_offset
    with paths[2].open("r+b") as file:
        file.seek(hole + 100)
        file.write(bytes(4096))
    with h5py.File(paths[3], "r+") as file:
        file["RF0_I"][0, 1_000_000 + 244 * 50] = np.nan
    command = ("prepare", "dronerfa", "--source", raw, "--out", out, "--workers", 1)

    lines = cli(*command, code=1).stderr.splitlines()
    causes = {"S0001": "truncated", "S0010": "hole", "S0011": "non-finite", "T11111": "unknown class code"}
    assert all(any(name in line and cause in line for line in lines) for name, cause in causes.items())
    store = uavbench.open_store(out)
    assert (len(store), store.manifest.complete) == (2, False)
    assert (
        "incomplete"
        in cli("splits", "--protocol", "cv5", "--store", out, "--out", tmp_path / "s.parquet", code=1).stderr
    )

    replicas.dronerfa(paths[1], seed=1)
    cli(*command, "--skip-damaged")
    cli(*command)
    manifest = uavbench.open_store(out).manifest
    assert (manifest.segments, manifest.complete, len(manifest.excluded)) == (4, True, 3)


def test_a_second_copy_is_not_a_second_session(tmp_path):
    for folder in "ab":
        replicas.dronerfa(tmp_path / "raw" / folder / "T0001_D00_S0000.mat")
    store = uavbench.prepare("dronerfa", tmp_path / "raw", tmp_path / "store", view="blocks")
    assert (len(store), [each.name for each in store.manifest.excluded]) == (2, ["b/T0001_D00_S0000.mat"])


def test_without_a_source_it_says_where_to_get_and_put_the_data(cli, home):
    message = cli("prepare", "dronerfa", code=1).stderr
    assert "10.57760/sciencedb.18475" in message
    assert str(home / "raw" / "dronerfa") in message
    assert not home.exists()
