"""Several protocols, stores and seeds in one request, and models that fail."""

import shutil

import pytest

import uavbench
from uavbench.errors import UavbenchError, UsageError
from uavbench.evaluation.evaluate import PartialResults, carry_out
from uavbench.evaluation.planning import plan
from uavbench.models.psd_linear import PsdLinear

FAILING_MODEL = """
import numpy as np

def fail_in(stage):
    if stage == {stage!r}:
        raise {error}("user error")

fail_in("import")

class Failing:
    def __init__(self, classes):
        fail_in("construction")

    def fit(self, train, val):
        fail_in("fit")

    def predict(self, data):
        fail_in("predict")
"""


def test_every_protocol_and_store_gets_its_own_directory(tones, tmp_path):
    stores = [tones, shutil.copytree(tones.path, tmp_path / "copy")]
    results = uavbench.evaluate(["closed-622", "openset-4k1u"], stores, "chance", tmp_path / "out", budget="smoke")
    assert [entry.path.relative_to(tmp_path / "out").parts for entry in results] == [
        (store, protocol, "chance") for protocol in ("closed-622", "openset-4k1u") for store in ("tones", "copy")
    ]
    assert all(entry.path.parts[-3:-1] == (entry.store.name, entry.protocol.name) for entry in results)


@pytest.mark.parametrize("output_name", [None, "out"])
def test_protocols_of_one_name_do_not_collide_and_a_repeated_one_runs_once(tones, tmp_path, output_name):
    paths = [tmp_path / str(seed) / "mine.toml" for seed in (1, 2)]
    for path in paths:
        path.parent.mkdir()
        path.write_text(f'extends = "closed-622"\nseed = {path.parent.name}')
    out = output_name and tmp_path / output_name
    results = uavbench.evaluate([*paths, paths[0]], tones, "chance", out, budget="smoke")
    assert [uavbench.open_result(entry.path).protocol.seed for entry in results] == [1, 2]


@pytest.mark.parametrize("option", [{"device": "cpu"}, {"workers": 2}, {"threads": 2}, {"scheduler": "file.json"}])
def test_an_option_that_predictions_cannot_use_is_refused(tones, option):
    with pytest.raises(UsageError, match="runs no model"):
        uavbench.evaluate("closed-622", tones, predictions="unread.csv", name="mine", **option)


@pytest.mark.parametrize("option", [{"num_seeds": 0}, {"threads": 0}, {"name": ""}, {"workers": 2, "scheduler": "a"}])
def test_an_invalid_option_is_refused(tones, option):
    with pytest.raises(UsageError, match=next(iter(option))):
        uavbench.evaluate("closed-622", tones, "chance", **option)


def test_more_seeds_train_each_split_again_and_join_the_same_board(tones, tmp_path):
    single = uavbench.evaluate("openset-4k1u", tones, "chance", name="one-seed")
    triple = uavbench.evaluate("openset-4k1u", tones, "chance", num_seeds=3)
    assert len({run.seed for run in triple.runs}) == len({run.training for run in triple.runs}) == 15
    assert triple.predictions.query("run < 5").equals(single.predictions)
    first, repeated = (triple.predictions.query(f"run == {run}").reset_index() for run in (1, 11))
    assert first["segment"].equals(repeated["segment"])
    assert not first["score"].equals(repeated["score"])
    assert "--num-seeds 3" in triple.commands[-1]
    submitted = uavbench.evaluate("openset-4k1u", tones, predictions=triple.predictions, name="mine", num_seeds=3)
    assert submitted.metrics["oscr"] == triple.metrics["oscr"]
    gap = uavbench.compare(triple, single).differences["oscr"].mean
    assert gap == pytest.approx(triple.metrics["oscr"].mean - single.metrics["oscr"].mean)
    uavbench.publish([single, triple, submitted], tmp_path / "boards")
    assert "3 results and 1 boards" in uavbench.verify(tmp_path / "boards")


@pytest.mark.parametrize(
    ("stage", "error"),
    [("import", "KeyError"), ("construction", "TypeError"), ("fit", "SystemExit"), ("predict", "FileNotFoundError")],
)
def test_a_failing_model_stops_no_other(tones, tmp_path, cli, home, stage, error):
    (tmp_path / "failing.py").write_text(FAILING_MODEL.format(stage=stage, error=error))
    models = ["--model", f"{tmp_path / 'failing.py'}:Failing", "--model", "chance"]
    outcome = cli("evaluate", "--protocol", "closed-622", "--store", tones.path, *models, code=1)
    assert [path.parent.name for path in home.rglob("result.json")] == ["chance"]
    assert "chance" in outcome.stdout
    assert outcome.stderr.count(f'fail_in("{stage}")') == 1
    summary = outcome.stderr.rpartition("These models have no result:")[2]
    assert all(text in summary for text in ("Failing", error, "user error"))


def test_a_failure_in_the_runtime_estimate_stops_no_other(tones, monkeypatch):
    monkeypatch.setattr(PsdLinear, "estimate_seconds", lambda *arguments: 1 / 0)
    with pytest.raises(PartialResults, match=r"psd-linear.*ZeroDivisionError") as caught:
        carry_out(plan("closed-622", tones, ["psd-linear", "chance"], None, "smoke", "cpu"), forecast=True)
    assert [entry.model.name for entry in caught.value.results] == ["chance"]


def test_a_misspelt_model_is_refused_before_any_training(tones, home):
    with pytest.raises(UavbenchError, match="Did you mean 'psd-linear'"):
        uavbench.evaluate("closed-622", tones, ["chance", "psd-liner"])
    assert not home.exists()
