import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as oracle

import uavbench
from tests import replicas
from uavbench.errors import UavbenchError, UsageError
from uavbench.evaluation import run
from uavbench.models.psd_linear import PsdLinear
from uavbench.models.segments import InMemory
from uavbench.models.weights import load_trained, read_card

SHORT = {"steps": 6, "rounds": 2, "max_runs": 2}


@pytest.fixture
def fits(monkeypatch):
    """One item for each training of psd-linear."""
    fit, calls = PsdLinear.fit, []
    monkeypatch.setattr(PsdLinear, "fit", lambda *arguments: calls.append(fit(*arguments)))
    return calls


def test_a_result_agrees_with_its_predictions(tones, home):
    result = uavbench.evaluate("openset-4k2u@-12dB", tones, "psd-linear")
    assert result.path == home / "results" / "tones" / "openset-4k2u@-12dB" / "paper" / "psd-linear"
    saved, expected = json.loads((result.path / "result.json").read_text()), []
    for number, table in pd.read_parquet(result.path / "predictions.parquet").groupby("run"):
        known = table[table["is_known"]]
        correct = known["label"] == known["predicted"]
        fair = table[~table["is_known"] | (table["label"] == table["predicted"])]
        expected.append(
            {
                "accuracy": correct.mean(),
                "macro_f1": oracle.f1_score(known["label"], known["predicted"], average="macro"),
                "auroc": oracle.roc_auc_score(table["is_known"], table["score"]),
                "oscr": correct.mean() * oracle.roc_auc_score(fair["is_known"], fair["score"]),
                "known_accuracy": (correct & ~known["rejected"]).mean(),
                "unknown_rejection": table["rejected"][~table["is_known"]].mean(),
            }
        )
        assert table["rejected"].equals(table["score"] < saved["runs"][number]["threshold"])
    for name, values in pd.DataFrame(expected).items():
        assert (saved["metrics"][name]["mean"], saved["metrics"][name]["std"]) == pytest.approx(
            (values.mean(), values.std())
        )
    assert len(expected) == 5
    assert saved["store"]["fingerprint"] == tones.manifest.fingerprint


def test_exported_arrays_and_saved_weights_reproduce_the_predictions(tones, tmp_path):
    result = uavbench.evaluate("openset-4k2u", tones, "ge-osr", budget="cpu", set=SHORT)
    table = uavbench.splits("openset-4k2u", tones, tmp_path / "splits.parquet", arrays=tmp_path / "arrays")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "splits.parquet"), table)
    folder, predictions = tmp_path / "arrays" / "run-1", result.predictions.query("run == 1")
    assert not (folder / "test_y.npy").exists()
    assert np.load(folder / "test_segment.npy").tolist() == predictions["segment"].tolist()
    assert table.query("run == 1 and role == 'test'")["is_known"].tolist() == predictions["is_known"].tolist()
    classes = json.loads((folder / "classes.json").read_text())
    labels = tones.index.set_index("segment")["label"][np.load(folder / "train_segment.npy")]
    assert [classes[y] for y in np.load(folder / "train_y.npy")] == labels.tolist()

    exported = InMemory(np.load(folder / "test_x.npy"), tones.points, tones.manifest.recipe.view.normalise)
    weights = result.path / "runs" / "1.safetensors"
    assert read_card(weights).task.classes == classes
    np.testing.assert_allclose(load_trained(weights).predict(exported).score, predictions["score"], atol=1e-5)


def test_the_same_command_gives_the_same_predictions(tones, home):
    first = uavbench.evaluate("openset-4k1u", tones, "ge-osr", budget="cpu", set=SHORT).predictions
    shutil.rmtree(home)
    second = uavbench.evaluate("openset-4k1u", tones, "ge-osr", budget="cpu", set=SHORT).predictions
    pd.testing.assert_frame_equal(first, second, check_exact=True)


def test_workers_give_the_same_predictions(tones, home):
    first = uavbench.evaluate("closed-622", tones, "chance").predictions
    shutil.rmtree(home)
    pd.testing.assert_frame_equal(first, uavbench.evaluate("closed-622", tones, "chance", workers=2).predictions)


def test_protocols_that_differ_in_unknowns_share_a_training(tones, fits):
    for protocol in ("openset-4k1u", "openset-4k2u", "openset-4k2u"):
        uavbench.evaluate(protocol, tones, "psd-linear")
    assert len(fits) == 5
    uavbench.evaluate("openset-4k1u@5dB", tones, "psd-linear")
    assert len(fits) == 10


def test_finished_runs_survive_a_crash(tones, home, fits, monkeypatch):
    train = run._train
    with monkeypatch.context() as patch:
        patch.setattr(run, "_train", lambda job, folder: train(job, folder) if job.run.number < 3 else 1 / 0)
        with pytest.raises(UavbenchError, match="run 3 failed: ZeroDivisionError"):
            uavbench.evaluate("openset-4k1u", tones, "psd-linear")
    assert not list(home.rglob("result.json"))
    shutil.rmtree(home / "trainings")
    assert len(uavbench.evaluate("openset-4k1u", tones, "psd-linear").runs) == len(fits) == 5


def test_a_result_with_other_settings_is_never_overwritten(tones, tmp_path):
    result = uavbench.evaluate("openset-4k1u", tones, "psd-linear", tmp_path / "out")
    with pytest.raises(UavbenchError, match="bins was 256, now 64"):
        uavbench.evaluate("openset-4k1u", tones, "psd-linear", tmp_path / "out", set=["bins=64"])
    assert uavbench.open_result(result.path).table() == result.table()
    changed = uavbench.evaluate("openset-4k1u", tones, "psd-linear", set=["bins=64"])
    assert (result.ranked, changed.ranked) == (True, False)


def test_smoke_tests_a_few_segments_of_each_class_and_distance():
    store = uavbench.prepare("simulated", view="blocks", set={"session_s": 0.2, "points": 256})
    table = uavbench.evaluate("closed-622", store, "chance", budget="smoke").predictions
    assert set(table.groupby(["label", "distance"], dropna=False).size()) == {16}


def test_the_paper_budget_first_says_how_long(tones, capsys):
    uavbench.evaluate("openset-4k1u", tones, set={"epochs": 1, "max_runs": 1})
    assert capsys.readouterr().err.split("[1/1]")[0].count("will take about") == 1


def test_the_default_store_is_real_and_in_the_models_view(tmp_path, prepare, capsys):
    def chosen():
        return uavbench.evaluate("openset-4k1u", model="chance", budget="smoke").store.name

    with pytest.raises(UavbenchError, match="uavbench prepare"):
        chosen()
    uavbench.prepare("simulated-units", set={"sessions_per_distance": 2, "session_s": 0.02, "units": 5})
    assert chosen() == "simulated-units-resampled"
    replicas.tones(tmp_path / "source", samples=8192)
    prepare(out=None, view="blocks")
    assert chosen() == "captures-source-blocks"
    prepare(out=None)
    assert chosen() == "captures-source-resampled"
    assert "Using the store" in capsys.readouterr().err
    prepare(out=None, snr=0)
    with pytest.raises(UsageError, match=r"(?s)Several stores.*resampled@0dB"):
        chosen()


def test_the_wrong_view_names_the_command_for_the_right_one(tmp_path, prepare):
    source = replicas.tones(tmp_path / "source", samples=8192)
    with pytest.raises(UavbenchError) as caught:
        uavbench.evaluate("closed-622", prepare(view="slices", set={"points": 4096}), "ge-osr")
    assert f"uavbench prepare captures --source {source} --format cf32 --sample-rate 409600.0 --view resampled" in str(
        caught.value
    )


def test_ge_osr_on_real_captures(captures):
    store = uavbench.prepare("captures", captures / "ism")
    result = uavbench.evaluate("openset-4k6u", budget="cpu", set={"max_runs": 1})
    assert result.store.fingerprint == store.manifest.fingerprint
    assert result.metrics["oscr"].mean > 0.75
    assert len(result.idle_dropped) == 10


def test_scorers_need_no_retraining_and_take_their_threshold_from_validation(tones, home, fits):
    own = uavbench.evaluate("openset-4k2u", tones, "psd-linear")
    knn, softmax = uavbench.evaluate("openset-4k2u", tones, ["psd-linear+knn", "psd-linear+max-softmax"])
    assert len(fits) == 5
    assert knn.path.name == "psd-linear+knn"
    assert knn.predictions["predicted"].equals(own.predictions["predicted"])
    assert not np.allclose(knn.predictions["score"], own.predictions["score"])
    pd.testing.assert_frame_equal(softmax.predictions, own.predictions)
    fewer_unknowns = uavbench.evaluate("openset-4k1u", tones, "psd-linear+knn")
    assert [each.threshold for each in fewer_unknowns.runs] == [each.threshold for each in knn.runs]
