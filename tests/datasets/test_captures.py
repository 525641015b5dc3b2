import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import uavbench
from tests import replicas
from uavbench.datasets import labels_csv
from uavbench.errors import UavbenchError, UsageError

CLEAN = "path,label,session,distance_m,format,sample_rate\na/1.iq,NA,001,1.5,cf32,409600\nb/é.iq,1e3,,20,cf32,409600\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace("1.5", "1,5"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("a/1", "./a/1").replace("é", "e\u0301"),
        CLEAN.replace("path,label", "Path,LABEL").replace("sample_rate", "Sample Rate").replace("409600", "4.096e5"),
        "My captures\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    ],
)
def test_labels_as_people_save_them(text):
    expected = [("a/1.iq", "NA", "001", 1.5, "cf32", 409600), ("b/é.iq", "1e3", None, 20, "cf32", 409600)]
    assert labels_csv.parse(text) == [labels_csv.Row(*row) for row in expected]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("session", "sesion"), "looks like 'session'"),
        (CLEAN.replace("path", "file"), "no header"),
        (CLEAN.replace("409600", "250.000"), "line 2: .*thousands or decimals"),
        (CLEAN.replace("409600", "fast"), "line 2: .*not a positive number"),
        (CLEAN.replace("1e3", ""), "line 3: the label is empty"),
        (CLEAN.replace("cf32", "float"), "line 2: .*sample format"),
        (CLEAN.replace("b/é", "a/1"), "listed twice"),
        (CLEAN.replace("1.5", "1,5"), "more cells"),
    ],
)
def test_ambiguous_labels_name_the_cause(text, message):
    with pytest.raises(ValueError, match=message):
        labels_csv.parse(text)


@given(st.lists(st.text("ab ,;\"'|=é1\n", min_size=1).map(str.strip).filter(bool), min_size=1), st.sampled_from(",;\t"))
def test_any_label_survives(labels, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("path", "label"), *enumerate(labels)])
    assert [row.label for row in labels_csv.parse(text.getvalue())] == [" ".join(each.split()) for each in labels]


def test_folders_give_labels_and_clutter_is_passed_over(tmp_path, prepare):
    for seed, name in enumerate(["Drone/deep/1.iq", "Background/1.iq", "Drone/.DS_Store", "__MACOSX/1.iq", "README"]):
        replicas.raw(tmp_path / "source" / name, replicas.noise(5000, seed))
    store = prepare()
    assert store.index[["label", "session"]].to_numpy().tolist() == [
        ["background", "Background/1.iq"],
        ["Drone", "Drone/deep"],
    ]
    assert [item.name for item in store.manifest.excluded] == ["Drone/.DS_Store", "README", "__MACOSX/"]
    assert store.manifest.tail_samples == 2 * (5000 - 4096)


def test_labels_csv_overrides_folders(tmp_path, prepare):
    for seed, name in enumerate(["a/1.iq", "b/é.iq", "c/unlisted.iq"]):
        replicas.raw(tmp_path / "source" / name, replicas.noise(4096, seed))
    (tmp_path / "source" / "Labels.CSV").write_text(CLEAN.replace("a/1.iq", "A/1.IQ"), "utf-8-sig", newline="\r\n")
    store = prepare(format=None, sample_rate=None)
    assert store.index[["label", "session", "distance"]].to_numpy().tolist() == [
        ["NA", "001", "1.5 m"],
        ["1e3", "b/é.iq", "20 m"],
    ]
    assert [each.name for each in store.manifest.excluded] == ["c/unlisted.iq"]
    (tmp_path / "source" / "Labels.CSV").write_text(CLEAN + "gone.iq,x\n", "utf-8")
    with pytest.raises(UavbenchError, match=r"gone\.iq .*no such file"):
        prepare(format=None, sample_rate=None)


def test_sessions_in_a_deeper_labels_csv_are_not_ignored(tmp_path, prepare):
    replicas.tones(tmp_path / "source" / "inner", classes=1)
    (tmp_path / "source" / "inner" / "labels.csv").write_text(CLEAN)
    with pytest.raises(UsageError, match="not at the top"):
        prepare()


def test_raw_files_are_never_guessed(tmp_path, prepare):
    replicas.raw(tmp_path / "source" / "a" / "433M_250k.cu8", np.zeros(9000, "u1"))
    with pytest.raises(UsageError, match=r"--format .* --sample-rate"):
        prepare(format=None)
    assert not (tmp_path / "store").exists()


def test_mixed_rates_are_refused(tmp_path, prepare):
    for name, rate in (("a", 1e6), ("b", 2e6)):
        replicas.sigmf(tmp_path / "source" / name / "x", replicas.noise(30_000), rate=rate)
    with pytest.raises(UavbenchError, match="one sample rate"):
        prepare()


def test_odd_spaces_make_no_second_class_or_session():
    rows = labels_csv.parse("path,label,session\na,Mini 2,day 1\nb,Mini\xa02,day  1")
    assert {(row.label, row.session) for row in rows} == {("Mini 2", "day 1")}


def test_no_segment_crosses_a_sigmf_capture(tmp_path, prepare):
    replicas.sigmf(tmp_path / "source" / "a" / "x", replicas.noise(45_000), starts=(0, 15_000, 20_000))
    assert prepare().index["start"].tolist() == [0, 20_000, 30_000]


def test_every_real_ism_class_keeps_its_signal(captures, tmp_path):
    index = uavbench.prepare("captures", captures / "ism", tmp_path / "store", workers=1).index
    assert (index["label"].nunique(), index["recording"].nunique(), index["session"].nunique()) == (10, 114, 113)
    loud = index["power_0"] > 10 * index.groupby("recording")["power_0"].transform("first")
    assert index["active_0"][loud].groupby(index["label"]).mean().min() > 0.95
    assert index.groupby("label")["active_0"].sum().min() >= 30


def test_real_drone_captures(captures, tmp_path, cli):
    drones = captures / "drones"
    fpv = uavbench.prepare("captures", next(drones.glob("ntsc*")), format="cf32", sample_rate=10e6)
    assert fpv.index["active_0"].tolist() == [True] * 5
    assert "--view slices" in cli("prepare", "captures", "--source", drones / "mavic_air_2.sigmf-meta", code=1).stderr
    described = uavbench.prepare("captures", drones / "mavic_air_2.sigmf-meta", view="slices")
    bare = uavbench.prepare("captures", drones / "mavic_air_2", view="slices", format="cf32", sample_rate=50e6)
    np.testing.assert_array_equal(described.read([0]), bare.read([0]))
    assert described.index["active_0"].all()


def test_the_noise_before_real_transmissions_is_idle(captures):
    index = uavbench.prepare("captures", captures / "ism").index
    lead_ins = index[index["start"].between(1, 20_000)].groupby("label")["active_0"].mean()
    assert lead_ins.median() < 0.1
