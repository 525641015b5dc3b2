import numpy as np
import pytest
import torch
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

import uavbench
from uavbench.errors import UavbenchError, UsageError

ALWAYS = """
import numpy as np
class Always:
    def __init__(self, classes):
        self.classes = classes
    def fit(self, train, val):
        pass
    def predict(self, data):
        return np.tile(np.eye(self.classes)[{answer}], (len(data), 1))
"""


def evaluate(store, model, **options):
    return uavbench.evaluate("openset-4k1u", store, model, budget="smoke", **options)


def answers(result):
    return [result.runs[0].known.index(name) for name in result.predictions["predicted"].unique()]


def test_a_model_is_given_nothing_about_the_test_segments_but_their_samples(tones):
    seen = []

    class Spy:
        def fit(self, train, val):
            seen.append(set(train.labels))

        def predict(self, data):
            seen.append([name for name in dir(data) if not name.startswith("_") and hasattr(data, name)])
            return np.zeros((len(data), 4))

    labels = evaluate(tones, Spy).predictions["label"]
    assert seen[0] == {0, 1, 2, 3}
    assert {tuple(each) for each in seen[1:]} == {("batches", "read", "shape")}
    assert (labels != labels.shift()).sum() > len(labels) / 2  # nor does their order give the labels away


def test_an_edit_to_the_model_or_to_what_it_imports_is_never_served_an_old_training(tones, tmp_path):
    stateful = "    def state(self): return {}\n    def load_state(self, state): pass\n"
    path = tmp_path / "always.py"
    path.write_text(ALWAYS.format(answer=1) + stateful)
    first = evaluate(tones, f"{path}:Always")
    path.write_text(ALWAYS.format(answer=2) + stateful + "def later():\n    import always_helper\n")
    with pytest.raises(UavbenchError, match="never overwritten"):
        evaluate(tones, f"{path}:Always")
    second = evaluate(tones, f"{path}:Always", name="second")
    (tmp_path / "always_helper.py").write_text("x = 1")
    third = evaluate(tones, f"{path}:Always", name="third")
    assert (answers(first), answers(second)) == ([1], [2])
    assert len({each.runs[0].training for each in (first, second, third)}) == 3


def test_a_module_and_an_entry_point_name_a_model(tones, tmp_path, monkeypatch):
    (tmp_path / "lab_models.py").write_text(ALWAYS.format(answer=3))
    (about := tmp_path / "lab-1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Name: lab\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[uavbench.models]\nalways = lab_models:Always\n")
    monkeypatch.syspath_prepend(tmp_path)
    by_module, by_entry = evaluate(tones, "lab_models:Always", out=tmp_path / "out"), evaluate(tones, "always")
    assert (by_module.model.name, by_entry.model.name) == ("Always", "always")
    assert answers(by_module) == answers(by_entry) == [3]


def test_a_file_reaches_worker_processes(tones, tmp_path):
    (tmp_path / "always.py").write_text(ALWAYS.format(answer=2))
    result = uavbench.evaluate("closed-622", tones, f"{tmp_path}/always.py:Always", workers=2)
    assert set(result.predictions["predicted"]) == {"class2"}


@pytest.mark.parametrize("estimator", [KNeighborsClassifier(1), LinearSVC(random_state=0)])
def test_an_estimator_predicts_as_it_does_on_the_exported_arrays(tones, tmp_path, estimator):
    result = uavbench.evaluate("openset-4k1u", tones, estimator, set={"max_runs": 1})
    uavbench.splits("openset-4k1u", tones, arrays=tmp_path / "arrays")
    x, y, test = (np.load(tmp_path / f"arrays/run-0/{name}.npy") for name in ("train_x", "train_y", "test_x"))
    expected = estimator.fit(x.reshape(len(x), -1), y).predict(test.reshape(len(test), -1))
    assert result.predictions["predicted"].tolist() == [result.runs[0].known[each] for each in expected]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1\n1 / 0", "at line 2: ZeroDivisionError"),
        ("x = 1", "has no attribute 'Always'"),
        ("Always = 3", "is not a model"),
        ("import torch\nAlways = torch.nn.Linear(2, 2)", "not an instance"),
        (ALWAYS.format(answer=0).replace("classes):", "classes, depth):"), "missing a required argument: 'depth'"),
        (ALWAYS.format(answer=0).replace("(len(data), 1)", "1"), "must return logits"),
        (ALWAYS.format(answer=0).replace("return ", "return np.nan * "), "non-finite"),
    ],
)
def test_a_faulty_model_is_told_why(tones, tmp_path, text, message):
    (tmp_path / "always.py").write_text(text)
    with pytest.raises(UavbenchError, match=message):
        evaluate(tones, f"{tmp_path}/always.py:Always")


def test_a_module_with_the_wrong_output_is_refused_before_training(tones):
    with pytest.raises(UavbenchError, match=r"must return logits \(2, 4\)"):
        evaluate(tones, torch.nn.Flatten)


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_a_data_loader_yields_the_exported_arrays(tones, tmp_path, method):
    uavbench.splits("openset-4k2u", tones, arrays=tmp_path / "arrays")
    dataset = uavbench.torch_dataset("openset-4k2u", tones, run=3)
    dataset[0]  # so that the workers inherit open maps
    loader = torch.utils.data.DataLoader(dataset, batch_size=7, num_workers=2, multiprocessing_context=method)
    for name, found in zip("xy", zip(*loader)):
        np.testing.assert_array_equal(torch.cat(found), np.load(tmp_path / f"arrays/run-3/train_{name}.npy"))


def test_the_test_role_has_ids_in_place_of_labels(tones):
    table = uavbench.splits("openset-4k2u", tones).query("run == 0 and role == 'test'")
    assert [each for _, each in uavbench.torch_dataset("openset-4k2u", tones, role="test")] == list(table["segment"])
    with pytest.raises(UsageError, match="runs 0 to 4"):
        uavbench.torch_dataset("openset-4k2u", tones, run=5)
