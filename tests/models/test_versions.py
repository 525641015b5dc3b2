"""A method's version is part of its identity, and changes whenever its outputs do."""

import json

import numpy as np
import pytest

import uavbench
from tests.models import record_outputs
from tests.models.tasks import make
from uavbench.errors import NewerFormatError, UavbenchError, UsageError
from uavbench.models.recipe import load_budget, load_model
from uavbench.models.versions import MODEL_VERSIONS, SCORER_VERSIONS

RECORD_COMMAND = "python -m tests.models.record_outputs"
CASES = record_outputs.list_cases()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return record_outputs.prepare_store(tmp_path_factory.mktemp("versions"))


@pytest.mark.parametrize("case", CASES)
def test_outputs_change_only_with_the_version(case, store, tmp_path):
    record = json.loads(record_outputs.PATH.read_bytes()).get(case, {})
    model, identity = record_outputs.build_case(*CASES[case])
    assert record.get("identity") == identity, f"{case} has a new identity. Run `{RECORD_COMMAND}`."
    outputs = record_outputs.compute_outputs(model, store, tmp_path)
    assert outputs.keys() == record["outputs"].keys()
    for key, expected in record["outputs"].items():
        message = f"{key} changed. Increment the version in uavbench/models/versions.py, and run `{RECORD_COMMAND}`."
        np.testing.assert_allclose(outputs[key], expected, atol=2e-3 * np.abs(expected).max() + 1e-7, err_msg=message)


@pytest.mark.parametrize(
    "text", ['extends = "chance"', 'implementation = "chance:Chance"\nviews = ["resampled"]'], ids=["extends", "names"]
)
def test_a_new_version_reuses_nothing_of_a_users_recipe(tones, tmp_path, monkeypatch, text):
    (path := tmp_path / "mine.toml").write_text(text)
    before = uavbench.evaluate("closed-622", tones, path, budget="smoke", out=tmp_path / "before")
    monkeypatch.setitem(MODEL_VERSIONS, "chance:Chance", 2)
    after = uavbench.evaluate("closed-622", tones, path, budget="smoke", out=tmp_path / "after")
    assert (before.model.version, after.model.version, after.changes) == (1, 2, [])
    assert before.identity() != after.identity()
    assert before.runs[0].training != after.runs[0].training


def test_a_scorers_version_is_part_of_the_identity(monkeypatch):
    before = load_model("chance+knn", load_budget("cpu")).identity()
    monkeypatch.setitem(SCORER_VERSIONS, "knn", 2)
    assert load_model("chance+knn", load_budget("cpu")).identity() != before


def test_no_other_version_can_be_trained(tones, tmp_path, monkeypatch):
    (tmp_path / "mine.toml").write_text('extends = "psd-linear"\nversion = 1')
    with pytest.raises(UsageError, match="sets `version`"):
        load_model(tmp_path / "mine.toml", load_budget("cpu"))
    with pytest.raises(NewerFormatError, match="Upgrade"):
        make("psd-linear", version=99)
    monkeypatch.setitem(MODEL_VERSIONS, "psd_linear:PsdLinear", 2)
    with pytest.raises(UavbenchError, match="trains version 2"):
        uavbench.evaluate("closed-622", tones, "psd-linear", budget="smoke", set={"model.version": 1})
