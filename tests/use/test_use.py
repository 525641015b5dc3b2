import json
import shutil
import tempfile

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import sigmf
from scipy import signal
from scipy.io import wavfile

import uavbench
from tests import replicas
from tests.conftest import RATE
from tests.windows import impose_mapping_rules
from uavbench.errors import UavbenchError
from uavbench.models.segments import InMemory
from uavbench.models.weights import read_card
from uavbench.use import training
from uavbench.use.prediction import PartialPredictionsError
from uavbench.use.timeline import IDLE, UNKNOWN, stretches
from uavbench.use.trained import open_model

SEGMENT = 4096
SHORT = {"steps": 60, "rounds": 1, "batch_size": 16}


def emission(name, segments, seed):
    """In noise: a steady carrier, a pulsed wide band, a neighbour's narrow band, or a chirp that no model knows."""
    count = segments * SEGMENT

    def band(width, centre):
        return signal.lfilter(signal.firwin(63, width), 1, replicas.noise(count, seed + 99)) * replicas.tone(
            count, centre
        )

    sent = {
        "carrier": replicas.tone(count, 0.1),
        "=pulses": 4 * band(0.3, -0.2) * (np.arange(count) // 512 % 2),
        "background": 6 * band(0.08, 0.35),
        "chirp": 2 * np.exp(1j * np.pi * (np.arange(count) % SEGMENT) ** 2 / SEGMENT),
        "noise": 0,
    }[name]
    return (sent + 0.5 * replicas.noise(count, seed)).astype(np.complex64)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The store, and burstnet's file."""
    folder = tmp_path_factory.mktemp("use")
    for seed, (name, session) in enumerate(
        (name, n) for name in ("carrier", "=pulses", "background") for n in range(5)
    ):
        replicas.raw(folder / "source" / name / f"{session}.iq", emission(name, 20, seed))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UAVBENCH_HOME", str(folder))
        store = uavbench.prepare("captures", folder / "source", format="cf32", sample_rate=RATE, workers=1)
        return store, uavbench.train(store, out=folder / "model", budget="cpu", set=SHORT)


SCENE = {"noise": IDLE, "carrier": "carrier", "background": IDLE, "=pulses": "=pulses", "chirp": UNKNOWN}


@pytest.fixture
def scene(tmp_path):
    samples = np.concatenate([emission(name, 20, 50 + number) for number, name in enumerate(SCENE)])
    return replicas.sigmf(tmp_path / "scene", samples, rate=RATE).with_suffix(".sigmf-meta"), samples


def agreement(table):
    return (table["decision"] == np.repeat(list(SCENE.values()), 20)).groupby(np.arange(100) // 20).mean().min()


def test_a_timeline_in_every_output(trained, scene, tmp_path, cli):
    outs = [word for name in ("t.csv", "t.sigmf-meta", "t.png") for word in ("--out", tmp_path / name)]
    assert "| carrier" in cli("predict", trained[1], scene[0], *outs).stdout
    table = uavbench.predict(trained[1], scene[0])
    assert agreement(table) >= 0.75
    assert table["start_s"].tolist() == pytest.approx(np.arange(100) / 100)
    saved = pd.read_csv(tmp_path / "t.csv")
    assert saved["decision"].tolist() == table["decision"].replace("=pulses", "'=pulses").tolist()
    annotated = sigmf.fromfile(str(tmp_path / "t.sigmf-meta"))
    annotated.validate()
    np.testing.assert_array_equal(annotated.read_samples(), scene[1])
    by_segment = np.full(100, IDLE, object)
    for each in annotated.get_annotations():
        by_segment[each["core:sample_start"] // SEGMENT :][: each["core:sample_count"] // SEGMENT] = each["core:label"]
    assert by_segment.tolist() == table["decision"].tolist()
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")
    assert "never overwritten" in cli("predict", trained[1], scene[0], "--out", scene[0], code=1).stderr


def test_an_empty_room_is_not_a_drone(trained, tmp_path):
    np.save(tmp_path / "noise", replicas.noise(500 * SEGMENT, 7))
    np.save(tmp_path / "zeros", np.zeros(SEGMENT, np.complex64))
    table = uavbench.predict(trained[1], [tmp_path / "noise.npy", tmp_path / "zeros.npy"], sample_rate=RATE)
    assert stretches(table)["decision"].tolist() == [IDLE, IDLE]


def test_a_higher_rate_is_converted_and_a_lower_one_refused(trained, scene, tmp_path):
    faster = signal.resample(scene[1], 5 * scene[1].size // 2).astype(np.complex64)
    wavfile.write(tmp_path / "fast.wav", 5 * RATE // 2, faster.view(np.float32).reshape(-1, 2))
    converted, native = (uavbench.predict(trained[1], each) for each in (tmp_path / "fast.wav", scene[0]))
    assert converted[["start_s", "nearest"]][:80].equals(native[["start_s", "nearest"]][:80])
    np.testing.assert_allclose(converted["score"], native["score"], atol=0.4)  # the filter dulls the band's edges
    replicas.raw(tmp_path / "slow.iq", scene[1])
    with pytest.raises(UavbenchError, match="Part of the band is missing"):
        uavbench.predict(trained[1], tmp_path / "slow.iq", format="cf32", sample_rate=RATE / 2)
    with pytest.raises(UavbenchError, match="never guessed"):
        uavbench.predict(trained[1], tmp_path / "slow.iq")


def test_each_receiver_is_judged(trained, tmp_path):
    np.save(tmp_path / "two", [emission("noise", 8, 1), emission("carrier", 8, 2)])
    table = uavbench.predict(trained[1], tmp_path / "two.npy", sample_rate=RATE, out=tmp_path / "two.pdf")
    assert table.groupby("receiver")["decision"].agg(lambda each: each.mode()[0]).to_dict() == {0: IDLE, 1: "carrier"}


@pytest.mark.parametrize(("model", "changes"), [("psd-linear", {}), ("rf-uavnet", {"crop_points": 1000})])
def test_a_run_of_a_result_scores_a_file_as_it_scored_its_segments(trained, model, changes):
    store = trained[0]
    result = uavbench.evaluate(
        "closed-622@5dB", store, model, budget="smoke", set=changes | {"max_fitted_per_class": None}
    )
    tested = result.predictions.merge(store.index[["segment", "recording", "start"]]).sort_values("start")
    table = uavbench.predict(result.path, store.manifest.source, run=0, format="cf32", sample_rate=RATE)
    for name, part in tested.groupby("recording"):
        np.testing.assert_allclose(
            table["score"][table["capture"].str.endswith(name)], part["score"], rtol=1e-4, atol=1e-5
        )


def test_train_holds_out_whole_sessions_and_never_overwrites(trained, tmp_path, cli):
    words = "train", "--store", trained[0].path, "--model", "psd-linear", "--out", tmp_path / "model"
    assert "=pulses, background, carrier" in cli(*words).stderr
    table = uavbench.predict(tmp_path / "model", trained[0].manifest.source, format="cf32", sample_rate=RATE)
    threshold = uavbench.use.trained.open_model(tmp_path / "model", None, "cpu")[1].threshold
    (setter,) = set(table["capture"][np.isclose(table["score"], threshold, rtol=1e-9)])
    held_out = (
        uavbench.splits(uavbench.use.training.PROTOCOL, trained[0])
        .query("role == 'val'")
        .merge(trained[0].index, on="segment")
    )
    assert any(setter.endswith(name) for name in held_out["recording"])
    assert held_out["recording"].value_counts().tolist() == [20] * 3
    assert "never overwritten" in cli(*words, code=1).stderr


def test_an_emitter_that_is_like_the_background_raises_no_alarm_on_held_out_background(tmp_path, prepare):
    for seed, (name, session) in enumerate((name, n) for name in ("twin", "background") for n in range(5)):
        replicas.raw(tmp_path / "source" / name / f"{session}.iq", emission("background", 20, seed))
    model = uavbench.train(prepare(), "psd-linear", out=tmp_path / "model")
    table = uavbench.predict(model, tmp_path / "source" / "background", format="cf32", sample_rate=RATE)
    assert (table["decision"] != IDLE).groupby(table["capture"]).sum().max() <= 1


@pytest.mark.parametrize("model", ["burstnet", "ge-osr"])
def test_onnxruntime_gives_the_same_decisions(trained, scene, tmp_path, cli, model):
    path = (
        trained[1]
        if model == "burstnet"
        else uavbench.train(trained[0], model, out=tmp_path / "m", budget="cpu", set=SHORT)
    )
    cli("export", path, "--out", tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx", providers=["CPUExecutionProvider"])
    about = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
    expected = uavbench.predict(path, scene[0]).dropna()
    x = uavbench.prepare("captures", scene[0]).read(expected.index)
    predicted, score, rejected = session.run(None, {"x": x})
    assert [about["classes"][each] for each in predicted] == expected["nearest"].tolist()
    np.testing.assert_allclose(score, expected["score"], atol=2e-3)
    assert rejected.tolist() == (expected["score"] < about["threshold"]).tolist()
    assert session.run(None, {"x": x[:1]})[1] == pytest.approx(score[:1], abs=1e-4)
    model, card = open_model(path, None, "cpu")
    x = np.stack([np.zeros_like(x[0]), np.ones_like(x[0]), np.sign(x[0]), x[0].clip(-0.5, 0.5)])
    _, score, rejected = session.run(None, {"x": x})
    assert np.isfinite(score).all()
    expected_scores = model.predict(InMemory(x, card.task.points, card.view.normalise)).score
    np.testing.assert_allclose(score, expected_scores, atol=2e-3)
    assert rejected.tolist() == [True, True, *(expected_scores[2:] < card.threshold)]
    assert session.run(None, {"x": np.full_like(x, np.nan)})[2].all()
    assert b"site-packages" not in (tmp_path / "m.onnx").read_bytes()


def test_an_extracted_capture_is_unmapped_and_deleted(trained, tmp_path, monkeypatch):
    for name in ("captures", "temporary"):
        (tmp_path / name).mkdir()
    np.save(tmp_path / "captures/capture.npy", emission("carrier", 4, seed=50))
    archive = shutil.make_archive(tmp_path / "captures", "zip", tmp_path / "captures")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    impose_mapping_rules(monkeypatch)
    assert len(uavbench.predict(trained[1], archive, sample_rate=RATE)) == 4
    assert not list((tmp_path / "temporary").rglob("0"))


def test_a_long_class_does_not_set_the_threshold_for_the_short_ones(tmp_path, prepare):
    """The short classes' tones are close together, so their scores are below all those of the long class."""
    classes = {"long": (1000, -0.3), "short1": (20, 0.1), "short2": (20, 0.101)}
    for seed, (label, session) in enumerate((label, session) for label in classes for session in range(3)):
        segment_count, frequency = classes[label]
        samples = replicas.tone(256 * segment_count, frequency) + 0.3 * replicas.noise(256 * segment_count, seed)
        replicas.raw(tmp_path / "source" / label / f"{session}.iq", samples.astype(np.complex64))
    store = prepare(set={"points": 256, "duration_s": 256 / RATE})
    model_path = uavbench.train(store, "psd-linear", out=tmp_path / "model")
    table = uavbench.predict(model_path, tmp_path / "source", format="cf32", sample_rate=RATE)
    held_out = uavbench.splits(training.PROTOCOL, store).query("role == 'val'").merge(store.index, on="segment")
    acceptance_rates = [
        table["decision"][table["capture"] == str(tmp_path / "source" / name)].isin(classes).mean()
        for name in held_out["recording"].unique()
    ]
    assert len(acceptance_rates) == 3
    assert min(acceptance_rates) == 0.95


def test_train_reserves_its_output_before_training(tones, tmp_path, monkeypatch, home):
    (tmp_path / "file").touch()
    with pytest.raises(UavbenchError, match="cannot be written"):
        uavbench.train(tones, "chance", out=tmp_path / "file/model")
    assert not home.exists()

    def train_concurrently(*arguments, **options):
        with pytest.raises(UavbenchError, match="Another uavbench command is writing"):
            uavbench.train(tones, "psd-linear", out=tmp_path / "model")
        (tmp_path / "model").write_text("from another program")

    monkeypatch.setattr(training, "rehearse", train_concurrently)
    with pytest.raises(UavbenchError, match="never overwritten"):
        uavbench.train(tones, "chance", out=tmp_path / "model")
    assert (tmp_path / "model").read_text() == "from another program"


def test_bad_captures_do_not_stop_the_others(trained, tmp_path, cli):
    (directory := tmp_path / "captures").mkdir()
    samples = emission("carrier", 2, seed=1)
    for name in ("b", "y"):
        np.save(directory / name, samples)
    np.save(directory / "a-short", samples[:99])
    np.save(directory / "nan", np.where(np.arange(samples.size) == 7, np.nan, samples))
    (directory / "raw.bin").write_bytes(bytes(64))
    (directory / "z.wav").write_bytes(b"RIFF")
    (directory / "z.sigmf-meta").write_text("{")
    paths = [tmp_path / "missing.npy", directory]
    outcome = cli("predict", trained[1], *paths, "--sample-rate", RATE, "--out", tmp_path / "out.csv", code=1)
    assert all(
        name in outcome.stderr
        for name in ("6 of 8", "raw.bin", "missing.npy", "a-short", "nan.npy", "z.wav", "z.sigmf")
    )
    assert "y.npy" in outcome.stdout
    expected = uavbench.predict(trained[1], [directory / "b.npy", directory / "y.npy"], sample_rate=RATE)
    assert pd.read_csv(tmp_path / "out.csv")["capture"].tolist() == expected["capture"].tolist()
    with pytest.raises(PartialPredictionsError) as raised:
        uavbench.predict(trained[1], paths, sample_rate=RATE)
    pd.testing.assert_frame_equal(raised.value.table, expected)


@pytest.mark.parametrize("view", ["resampled", "blocks"])
def test_a_nan_between_the_points_of_the_view_is_refused(tmp_path, prepare, view):
    for seed, (label, session) in enumerate((label, session) for label in ("carrier", "=pulses") for session in "abc"):
        replicas.raw(tmp_path / "source" / label / f"{session}.iq", emission(label, 4, seed))
    model_path = uavbench.train(prepare(view=view, set={"points": 1024}), "chance", out=tmp_path / "model")
    samples = emission("carrier", 2, seed=9)
    samples[1] = np.nan
    np.save(tmp_path / "capture", samples)
    with pytest.raises(UavbenchError, match="non-finite"):
        uavbench.predict(model_path, tmp_path / "capture.npy", sample_rate=RATE)


def test_captures_get_the_filter_and_noise_of_a_common_rate_store(tmp_path, prepare):
    for seed, (label, session) in enumerate((label, session) for label in ("carrier", "=pulses") for session in "abc"):
        (tmp_path / "source" / label).mkdir(parents=True, exist_ok=True)
        rate_hz = {"a": RATE // 2, "b": RATE, "c": 2 * RATE}[session]
        samples = emission(label, 4, seed).view(np.float32).reshape(-1, 2)
        wavfile.write(tmp_path / "source" / label / f"{session}.wav", rate_hz, samples)
    store = prepare(format=None, sample_rate=None, common_rate=RATE, snr=20)
    model_path = uavbench.train(store, "psd-linear", out=tmp_path / "model", set={"active_only": False})
    model, card = open_model(model_path, None, "cpu")
    table = uavbench.predict(model_path, tmp_path / "source")
    rows = store.index.sort_values(["recording", "start"]).index
    expected = model.predict(InMemory(store.read(rows), store.points, card.view.normalise)).score
    is_active = store.index["active_0"][rows].to_numpy()
    assert is_active.any()
    np.testing.assert_allclose(table["score"], np.where(is_active, expected, np.nan), rtol=1e-3, atol=1e-3)


def test_train_does_not_crop_a_model_for_the_budget(tmp_path, prepare):
    replicas.tones(tmp_path / "source", classes=2, files=3, samples=2 * 20_480)
    store = prepare(view="slices", set={"points": 20_480})
    path = uavbench.train(store, "psd-linear", out=tmp_path / "model.safetensors", budget="smoke")
    assert read_card(path).task.points == 20_480
