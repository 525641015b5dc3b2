"""The other public datasets, on replicas with the quirks that their users report."""

import shutil
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import uavbench
from tests import archives, replicas
from tests.docs.test_examples import all_examples
from uavbench.datasets import drff_r2, dronedetect, dronerfa, dronerfb_dir, rfuav
from uavbench.errors import DamagedError, UavbenchError
from uavbench.store.recipe import resolve_recipe

POINTS = 4096
XML = """<?xml version="1.0" encoding="UTF-8"?><SignalHoundIQFile Version="1.0"><Drone>Wrong</Drone>
<DataType>Complex Float</DataType><SampleRate>100000000</SampleRate><SampleCount>100000000</SampleCount>
</SignalHoundIQFile>"""


@pytest.fixture
def raw(tmp_path):
    return tmp_path / "raw"


def prepared(name, source, **changes):
    return uavbench.prepare(name, source, view="slices", workers=1, skip_damaged=True, set={"points": POINTS} | changes)


def described(store, *columns):
    return store.index.groupby("recording")[["label", "session", *columns]].first().apply(tuple, axis=1).to_dict()


def excluded(store):
    return {each.name: each.reason for each in store.manifest.excluded}


def assert_samples(store, recording, *channels):
    expected = np.array([each[:POINTS] for each in channels], float)
    found = store.read(np.flatnonzero(store.index["recording"] == recording)[:1])[0]
    rms = np.sqrt(np.mean(expected**2, axis=1, keepdims=True))
    np.testing.assert_allclose(found, expected / np.where(rms, rms, 1), atol=1e-5)


def drff(path, seed, **fields):
    x = replicas.noise(2 * POINTS, seed)[:, None]
    replicas.mat73(path, RF0_I=x.real, RF0_Q=x.imag, **{"Fs": 100e6, "CenterFrequence": 2.44e9} | fields)


def test_drff_r2(raw):
    files = {
        "dataset1-single_drone_states/mavic3C_1_Ascend_c17_u1_d2": {"TD": "mavic3C_1", "State": "Ascend"},
        "dataset1-single_drone_states/mavic3C_1_Ascend_c17_u2_d2": {"CenterFreq": 5.8e9},
        "dataset1-single_drone_states/mavic3_1_Hover_c1_u1_d1": {"TD": "mavicAir2_1"},
        "dataset2-drone_mixed/two/mavic3_1&mini3pro_1_c1": {},
        "dataset3-single_drone_hover/mavic3C_1_Ascend_c17_u1_d2": {},
        "dataset5-single_drone_inside_absorbent_cotton/dataset7-environment/indoor_environment": {},
        "dataset6-wifi_mixed/mavic3S_1_c4": {},
        "dataset7-environment/indoor_environment": {},
        "dataset7-environment/outdoor_environment": {"TD": "mavicAir2_1"},
    }
    for seed, (name, fields) in enumerate(files.items()):
        drff(raw / f"{name}.mat", seed, **fields)
    store = prepared("drff-r2", raw)
    assert {name: each[:2] for name, each in described(store, "day").items()} == {
        "dataset1/mavic3C_1_Ascend_c17_u1_d2.mat": ("mavic3C", "dataset1/mavic3C_1_Ascend_c17_d2"),
        "dataset1/mavic3C_1_Ascend_c17_u2_d2.mat": ("mavic3C", "dataset1/mavic3C_1_Ascend_c17_d2"),
        "dataset3/mavic3C_1_Ascend_c17_u1_d2.mat": ("mavic3C", "dataset3/mavic3C_1_Ascend_c17_d2"),
        "dataset6/mavic3S_1_c4.mat": ("mavic3S", "dataset6/mavic3S_1_c4"),
        "indoor_environment.mat": ("background", "indoor_environment"),
        "outdoor_environment.mat": ("background", "outdoor_environment"),
    }
    reasons = " ".join(excluded(store).values())
    assert all(each in reasons for each in ("its field TD says 'mavicAir2_1'", "several drones", "a second copy"))
    assert_samples(store, "dataset6/mavic3S_1_c4.mat", *replicas.noise(2 * POINTS, 6).view("f4").reshape(-1, 2).T)
    assert set(prepared("drff-r2-units", raw).index["label"]) == {"mavic3C_1", "mavic3S_1", "background"}


def test_cross_day_trains_on_the_first_day_and_tests_on_the_others(raw):
    names = [f"mini4PRO_{unit}_Hover_c{c}_u1_d{day}" for unit in (1, 2) for c in (1, 2) for day in (1, 2, 10)]
    for seed, name in enumerate([*names, "mini4PRO_1_c4", "indoor_environment"]):
        drff(raw / f"{name}.mat", seed)
    store = prepared("drff-r2-units", raw)
    table = uavbench.splits("cross-day", store).merge(store.index, on="segment")
    assert table.groupby("role")["day"].agg(frozenset).to_dict() == {"train": {1}, "val": {1}, "test": {2, 10}}
    assert table.groupby(["run", "session"])["role"].nunique().max() == 1
    assert table["recording"].nunique() == len(names)


def test_dronerfb_dir(raw):
    names = [
        "train/A1_IN_S0_slice_1",
        "train/A1_OUT_slice_10",
        "train/background_slice_1",
        "test/0",
        "test/1",
        "test/2",
    ]
    for seed, name in enumerate(names):
        x = replicas.noise(POINTS, seed)
        replicas.mat73(raw / "twin_droneRF" / f"{name}.mat", I=x.real, Q=x.imag)
    (raw / "twin_droneRF/test_labels.txt").write_text("D3_IN_S2_slice_47.mat 1\r\nA1_IN_S0_slice_2.mat 0\r\n\r\n")
    (raw / "twin_droneRF/train_labels.txt").write_text("A1_IN_S0_slice_1.mat 0\n")
    store = prepared("dronerfb-dir", archives.pack(raw / "twin_droneRF", raw / "twin", "zip"))
    assert described(store) == {
        "test/0.mat": ("Mavic 3 Pro (A1)", "A1_IN_S0"),
        "test/1.mat": ("Mini 4 Pro (D3)", "D3_IN_S2"),
        "train/A1_IN_S0_slice_1.mat": ("Mavic 3 Pro (A1)", "A1_IN_S0"),
        "train/A1_OUT_slice_10.mat": ("Mavic 3 Pro (A1)", "A1_OUT"),
        "train/background_slice_1.mat": ("background", "background"),
    }
    assert "does not name it" in excluded(store)["test/2.mat"]
    assert store.manifest.sample_rate_hz == 80e6
    assert_samples(store, "test/1.mat", replicas.noise(POINTS, 4).real, replicas.noise(POINTS, 4).imag)
    assert set(prepared("dronerfb-dir-models", raw).index["label"]) == {"Mavic 3 Pro", "Mini 4 Pro", "background"}


def test_rfuav(raw, tmp_path):
    names = [
        "DJI MINI3/DJI MINI3/VTSBW=10/pack1_0-1s",
        "DJI MINI3/DJI MINI3/VTSBW=10/pack1_2-3s",
        "DJI MINI3/DJI MINI3/VTSBW=20/pack1_0-1s",
        "FRSKY X9D/pack2_0-1s",
    ]
    for seed, name in enumerate(names):
        path = replicas.raw(raw / f"{name}.iq", replicas.noise((1 + seed) * POINTS, seed))
        path.with_name("pack1.xml").write_text(XML)
    for folder in raw.iterdir():
        archives.pack(folder, tmp_path / "rars" / folder.name, "rar")
    store = prepared("rfuav", tmp_path / "rars")
    assert list(described(store).values()) == [
        *[("DJI MINI3", "DJI MINI3/VTSBW=10/pack1")] * 2,
        ("DJI MINI3", "DJI MINI3/VTSBW=20/pack1"),
        ("FRSKY X9D", "FRSKY X9D/pack2"),
    ]
    assert prepared("rfuav", raw / "FRSKY X9D").manifest.fingerprint == store.manifest.fingerprint
    with pytest.raises(UavbenchError, match=r"at least 3 sessions .* FRSKY X9D has 1.*-paper"):
        uavbench.splits("closed-622", store)
    (raw / "FRSKY X9D/pack1.xml").write_text(XML.replace("Float", "Short"))
    assert "FRSKY X9D/pack2_0-1s.iq" in described(prepared("rfuav", raw))  # the store keeps its segments
    shutil.rmtree(store.path)
    assert "not float" in excluded(prepared("rfuav", raw))["FRSKY X9D/pack2_0-1s.iq"]
    assert rfuav.parse_xml(XML.replace("<DataType>", "<CenterFrequency>5.8e9</CenterFrequency><DataType>")) == (
        1e8,
        5.8e9,
    )


def test_dronedetect(raw):
    names = [
        "CLEAN/MP1_ON/MA1_0000_00",
        "CLEAN/MP1_ON/MA1_0000_01",
        "BOTH/MP2_FY/MAV_1110_03",
        "WIFI/AIR_HO/PHA_1001_00",
    ]
    for seed, name in enumerate(names):
        replicas.raw(raw / f"{name}.dat", replicas.noise((1 + seed) * POINTS, seed))
    (raw / "BLUE/DIS_HO").mkdir(parents=True)
    store = prepared("dronedetect", raw)
    assert list(described(store).values()) == [*[("DJI Mavic MP1", "MP1_0000")] * 2, ("DJI Mavic MP2", "MP2_1110")]
    assert list(excluded(store).values()) == ["its name says PHA, but its folder AIR"]
    assert_samples(store, "MA1_0000_00.dat", replicas.noise(POINTS).real, replicas.noise(POINTS).imag)


def test_dronerf(raw, tmp_path):
    low, high = np.random.default_rng(0).integers(-3000, 3000, (2, POINTS))
    folders = {"00000": "Background RF activites/FR Data", "10011": "Bepop drone/RF Data", "10100": "AR drone/RF Data"}
    for bui, folder in folders.items():
        for number in range(3):
            replicas.real_row(raw / f"{folder}_{bui}_L/{bui}L_{number}.csv", np.roll(low, number))
            replicas.real_row(raw / f"{folder}_{bui}_H2/{bui}H_{number}.csv", np.roll(high, int(bui)))
    (raw / "AR drone/RF Data_10100_H2/10100H_1.csv").unlink()
    replicas.real_row(raw / "AR drone/RF Data_10100_L/10100L_2.csv", low[:100])
    store = prepared("dronerf", raw, length=POINTS)
    assert set(described(store).values()) == {
        ("background", "00000"),
        ("Parrot Bebop", "10011"),
        ("Parrot AR", "10100"),
    }
    assert sorted(excluded(store).values()) == [
        "the other half of its band, 10100H_1.csv, is missing",
        "truncated or altered: 10100L_2.csv has 100 values, not 4,096",
    ]
    assert_samples(store, "00000_0", low, 0 * low, high, 0 * high)
    with pytest.raises(UavbenchError, match="background has 1"):
        uavbench.splits("cv5", store)
    shutil.rmtree(store.path)
    packed = prepared("dronerf", archives.pack(raw, tmp_path / "packed", "gztar"), length=POINTS)
    assert packed.manifest.fingerprint == store.manifest.fingerprint


def test_dronerf_with_its_real_values(raw, captures):
    (_, low), (_, high), *_ = np.load(captures / "dronerf" / "multiclass_samples.npz").items()
    for half, values in zip("LH", (low, high)):
        replicas.real_row(raw / f"11000{half}_0.csv", values)
    store = prepared("dronerf", raw, length=low.size, per_recording="all")
    assert_samples(store, "11000_0", low, 0 * low, high, 0 * high)


def test_a_third_party_adds_a_dataset(raw, tmp_path, monkeypatch, cli):
    (tmp_path / "rooftop.py").write_text(all_examples()["rooftop.py"])
    (about := tmp_path / "rooftop-1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Name: rooftop\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[uavbench.datasets]\nrooftop = rooftop\n")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("mavic_monday_1", "mavic_monday_2", "odd"):
        replicas.raw(raw / f"{name}.bin", np.random.default_rng(len(name)).integers(-99, 99, 2 * POINTS, np.int16))
    store = prepared("rooftop", archives.pack(raw, tmp_path / "packed", "zip"))
    assert (set(described(store).values()), len(excluded(store))) == ({("mavic", "mavic_monday")}, 1)
    assert "rooftop" in cli("list", "datasets").stdout


OPTIONS = {
    name: resolve_recipe(name, None, None, None).options()
    for name in ("dronerfa", "drff-r2", "dronerfb-dir", "dronedetect")
}
WORDS = [
    "T0001",
    "D01",
    "S1000",
    "S0",
    "mavic3",
    "1",
    "٣",
    "u1",
    "d2",
    "A1",
    "B",
    "IN",
    "slice",
    "MA1",
    "0110",
    "",
    "\n",
]


@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=3), max_size=6).map("_".join))
def test_any_name_gives_labels_or_is_called_damaged(stem):
    for parse in (
        lambda: dronerfa.parse_name(stem, OPTIONS["dronerfa"]),
        lambda: drff_r2.parse_name(stem, "dataset1", OPTIONS["drff-r2"])[0],
        lambda: dronerfb_dir.parse_name(stem, OPTIONS["dronerfb-dir"]),
        lambda: dronedetect.parse_name(stem, stem, OPTIONS["dronedetect"]),
    ):
        with suppress(DamagedError):
            assert parse().label and parse().session


@given(st.integers(0, len(XML)), st.integers(0, 12), st.text(max_size=5))
def test_any_edit_of_the_metadata_gives_a_value_or_a_cause(first, count, text):
    with suppress(ValueError):
        assert 0 < rfuav.parse_xml(XML[:first] + text + XML[first + count :])[0] < np.inf
    listed = "A1_IN_S0_slice_1.mat 0\nA1_IN_S0_slice_2.mat 1"
    with suppress(ValueError):
        assert all(
            map(str.isdecimal, dronerfb_dir.original_names(listed[: first % 45] + text + listed[first % 45 + count :]))
        )
