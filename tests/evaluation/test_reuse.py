"""When a result or a training is reused, and whose name a result gets."""

import json
import shutil

import pytest
from threadpoolctl import threadpool_limits

import uavbench
from uavbench import recipes
from uavbench.errors import UavbenchError, UsageError
from uavbench.evaluation.names import get_default_points
from uavbench.evaluation.planning import plan
from uavbench.models.recipe import ModelRecipe, load_model
from uavbench.models.versions import MODEL_VERSIONS, SCORER_VERSIONS

THREAD_COUNTING_MODEL = """
import numpy as np
from threadpoolctl import threadpool_info

def count_threads():
    (count,) = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
    return count

class Counting:
    def __init__(self, classes):
        self.class_count = classes

    def fit(self, train, val):
        self.fit_count = count_threads()

    def predict(self, data):
        return np.zeros((len(data), self.class_count)), np.full(len(data), 10.0 * self.fit_count + count_threads())
"""


@pytest.fixture
def counting_model(tmp_path):
    (tmp_path / "counting.py").write_text(THREAD_COUNTING_MODEL)
    return f"{tmp_path / 'counting.py'}:Counting"


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("[!.]*") if path.is_file()}


def test_a_result_is_made_with_the_thread_count_that_its_commands_state(tones, tmp_path, counting_model):
    def evaluate(output_name, ambient_count, **options):
        with threadpool_limits(ambient_count):
            result = uavbench.evaluate(
                "closed-622", tones, counting_model, tmp_path / output_name, budget="smoke", **options
            )
        assert result.commands[-1].endswith(f"--threads {result.threads}")
        assert set(result.predictions["score"]) == {11 * result.threads}
        return result.threads

    assert [evaluate("a", 1), evaluate("b", 2), evaluate("c", 1, threads=2), evaluate("a", 2)] == [1, 2, 2, 1]
    (tmp_path / "a/Counting/result.json").unlink()
    assert evaluate("a", 2) == 1
    with pytest.raises(UavbenchError, match="threads was 1, now 2"):
        evaluate("a", 1, threads=2)
    (tmp_path / "a/Counting/result.json").unlink()
    assert evaluate("a", 1, threads=2) == 2


def test_a_network_gives_the_same_predictions_whatever_the_ambient_thread_count(tones, home):
    import torch

    original_count, results = torch.get_num_threads(), []
    try:
        for ambient_count, threads in ((2, None), (1, 2), (1, None)):
            shutil.rmtree(home / ("results" if threads is None else ""), ignore_errors=True)
            torch.set_num_threads(ambient_count)
            result = uavbench.evaluate("closed-622", tones, "resnet1d", budget="smoke", threads=threads, device="cpu")
            results.append((result.runs[0].training, result.predictions))
            assert torch.get_num_threads() == ambient_count
    finally:
        torch.set_num_threads(original_count)
    assert results[0][1].equals(results[1][1])
    assert results[0][0] == results[1][0] != results[2][0]
    assert result.commands[-1].endswith("--threads 1 --device cpu")


@pytest.mark.parametrize("is_scorer", [False, True])
def test_a_new_version_supersedes_a_result_and_keeps_it(tones, tmp_path, monkeypatch, is_scorer):
    old = uavbench.evaluate("openset-4k1u", tones, "chance+energy")
    uavbench.publish(old, tmp_path / "boards")
    old_files = read_files(old.path)
    monkeypatch.setitem(*((SCORER_VERSIONS, "energy") if is_scorer else (MODEL_VERSIONS, old.model.implementation)), 99)
    for source in (old.path, tmp_path / "boards"):
        (table,) = json.loads(uavbench.leaderboard(source, "json"))
        assert table["rows"][0]["Rank"] is None
    with pytest.raises(UavbenchError, match="differ from those of the same name"):
        uavbench.publish(old, tmp_path / "other")
    assert "1 boards" in uavbench.verify(tmp_path / "boards")
    assert "is not ranked" in uavbench.publish(to=tmp_path / "boards")[0].read_text("utf-8")

    new = uavbench.evaluate("openset-4k1u", tones, "chance+energy")
    assert (new.path, new.is_outdated) == (old.path, False)
    assert (new.runs[0].training == old.runs[0].training) == is_scorer
    (kept,) = (new.path / "superseded").iterdir()
    assert read_files(kept) == old_files
    assert [row["Rank"] for row in json.loads(uavbench.leaderboard(format="json"))[0]["rows"]] == [1]
    uavbench.publish(new.path, tmp_path / "other")


def test_a_model_that_cannot_be_identified_is_trained_every_time(tones, home, counting_model, monkeypatch):
    monkeypatch.setattr(ModelRecipe, "is_reusable", False)
    first, second = (uavbench.evaluate("closed-622", tones, counting_model, budget="smoke") for _ in range(2))
    assert first.runs[0].training != second.runs[0].training
    assert [uavbench.open_result(path).runs for path in (second.path / "superseded").iterdir()] == [first.runs]
    assert not list((home / "trainings").iterdir())


@pytest.mark.parametrize("relative_path", ["chance", "chance/notes.txt", "chance/runs/0.safetensors", "chance/runs"])
def test_out_replaces_no_file_of_the_users(tones, tmp_path, relative_path):
    (path := tmp_path / "out" / relative_path).parent.mkdir(parents=True)
    path.write_text("mine")
    with pytest.raises(UavbenchError, match="Choose another --out"):
        uavbench.evaluate("closed-622", tones, "chance", tmp_path / "out")
    assert list(read_files(tmp_path / "out").values()) == [b"mine"]


def test_a_recipe_file_does_not_get_a_built_in_name(tones, tmp_path):
    for name, text in {
        "PSD-linear": 'extends = "psd-linear"\nsettings.bins = 16',
        "knn": 'extends = "knn"\nneighbours = 2',
        "closed-622": 'extends = "closed-622"\nruns = 1',
        "cpu": 'extends = "cpu"\nsteps = 3000',
    }.items():
        (tmp_path / f"{name}.toml").write_text(text)
    models = [tmp_path / "PSD-linear.toml", f"psd-linear+{tmp_path / 'knn.toml'}", "psd-linear"]
    results = uavbench.evaluate(f"{tmp_path / 'closed-622.toml'}@5dB", tones, models, budget=tmp_path / "cpu.toml")
    (table,) = uavbench.publish(results, tmp_path / "boards")
    assert table.parent == tmp_path / "boards/tones/custom-closed-622@5dB/custom-cpu"
    assert [entry.model.name for entry in results] == ["custom-PSD-linear", "custom-psd-linear+knn", "psd-linear"]
    assert "closed-622.toml@5dB --store tones --budget cpu.toml --model PSD-linear.toml" in results[0].commands[-1]


def test_an_unchanged_copy_keeps_its_name_and_a_class_does_not_get_one(tones, tmp_path):
    copy = shutil.copy(recipes.ROOT / "models/chance.toml", tmp_path)
    (tmp_path / "mine.py").write_text(THREAD_COUNTING_MODEL.replace("Counting", "GRU"))
    results = uavbench.evaluate("closed-622", tones, [copy, f"{tmp_path / 'mine.py'}:GRU"], budget="smoke")
    assert [entry.model.name for entry in results] == ["chance", "custom-GRU"]
    for options in ({"model": "chance"}, {"predictions": results[0].predictions}):
        with pytest.raises(UsageError, match="reserved for the built-in model"):
            uavbench.evaluate("closed-622", tones, name="GE-OSR+knn", **options)


def test_a_stored_result_under_a_built_in_name_is_neither_ranked_nor_published(tones, tmp_path):
    result = uavbench.evaluate("closed-622", tones, "chance")
    renamed = result.model_copy(update={"model": result.model.model_copy(update={"name": "psd-linear"})})
    renamed.save(result.path, result.predictions)
    assert json.loads(uavbench.leaderboard(result.path, "json"))[0]["rows"][0]["Rank"] is None
    with pytest.raises(UavbenchError, match="differ from those of the same name"):
        uavbench.publish(result.path, tmp_path / "boards")


@pytest.mark.parametrize("points", [4096, 16_384, 131_072])
@pytest.mark.parametrize("budget_name", ["paper", "cpu"])
def test_no_built_in_model_is_outdated_at_any_segment_length(tones, points, budget_name):
    setup = plan("closed-622", tones, ["chance"], None, budget_name, "cpu")[0].setup
    for name in recipes.names("models"):
        model = load_model(name, setup.budget, points)
        assert not setup.model_copy(update={"model": model, "points": points}).is_outdated
    assert get_default_points("simulated-noisy", "slices") == 16_384
    assert get_default_points("simulated", "slices") == 131_072
