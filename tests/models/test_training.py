import numpy as np
import pytest
import torch
from scipy.special import log_softmax

from tests.models.tasks import make, session
from uavbench.errors import UsageError
from uavbench.models.base import Workspace
from uavbench.models.schedule import Schedule
from uavbench.models.training import Trainer

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")),
    pytest.param("mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no MPS device")),
]


def fitted(store, folder, name="ge-osr", **changes):
    model, workspace = make(name, points=store.points, **changes), Workspace(folder, folder)
    model.fit(session(store, 0), session(store, 1), workspace)
    return model, workspace.notes


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("changes", [{"steps": 12, "rounds": 4}, {"budget": "paper", "epochs": 4, "batch_size": 13}])
def test_an_interrupted_training_resumes_to_the_same_weights(tones, tmp_path, monkeypatch, device, changes):
    monkeypatch.setattr("uavbench.models.training.ACCELERATOR_CHECKPOINT_INTERVAL_S", 0)
    expected, _ = fitted(tones, tmp_path / "whole", device=device, **changes)
    step, calls = Trainer.step, []

    def interrupted(self, *arguments):
        calls.append(1)
        if len(calls) == 8:
            raise KeyboardInterrupt
        return step(self, *arguments)

    monkeypatch.setattr(Trainer, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fitted(tones, tmp_path / "cut", device=device, **changes)
    resumed, _ = fitted(tones, tmp_path / "cut", device=device, **changes)
    assert len(calls) == 8 + 6
    np.testing.assert_equal(resumed.state(), expected.state())


def test_the_best_epoch_is_kept_and_prediction_changes_nothing(tones, tmp_path):
    model, notes = fitted(tones, tmp_path, steps=16, rounds=8, learning_rate=0.2, schedule="constant")
    before, val = model.state(), session(tones, 1)
    accuracy = np.mean(model.predict(val).logits.argmax(axis=1) == val.labels)
    assert accuracy == pytest.approx(max(epoch["val_balanced_accuracy"] for epoch in notes["history"]))
    np.testing.assert_equal(model.state(), before)


def test_the_plateau_schedule_matches_torchs():
    model = make("ge-osr", schedule="plateau", patience=2, learning_rate=1.0)
    plan = Schedule(model.settings, model.task.budget, 100)
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    oracle = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, "max", factor=0.5, patience=2)
    history = []
    for accuracy in np.random.default_rng(0).integers(0, 20, 30) / 20:
        oracle.step(accuracy)
        history.append(accuracy)
        assert plan.learning_rate(0, history) == optimiser.param_groups[0]["lr"]


def test_balanced_sampling_draws_classes_equally():
    labels = np.repeat([0, 1, 2], [1000, 100, 10])
    model = make("ge-osr", balanced=True, steps=3000, rounds=1)
    drawn = np.concatenate(Schedule(model.settings, model.task.budget, labels.size).draw(labels, 0, seed=1))
    np.testing.assert_allclose(np.bincount(labels[drawn]) / drawn.size, 1 / 3, atol=0.02)


def test_training_leaves_the_callers_random_state_alone(tones, tmp_path):
    before = torch.get_rng_state()
    fitted(tones, tmp_path, steps=2)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_missing_device_is_named():
    with pytest.raises(UsageError, match="This machine has: cpu"):
        make("ge-osr", device="cuda:99")


def test_an_epoch_visits_every_segment_once_and_training_stops_when_stale():
    model = make("gru", "paper", batch_size=8, stop_after=2, min_epoch_steps=1)
    plan = Schedule(model.settings, model.task.budget, 21)
    assert sorted(np.concatenate(plan.draw(np.zeros(21, int), 0, seed=0))) == list(range(21))
    assert [plan.nominal_epoch(step) for step in range(7)] == [1, 1, 1, 2, 2, 2, 3]
    assert [plan.finished([0.5, 0.7, 0.7, 0.6][:count]) for count in range(5)] == [False] * 4 + [True]


@pytest.mark.parametrize(("name", "source_epoch_steps"), [("gru", 330), ("mcldnn", 330), ("iqformer", 516)])
def test_three_step_epochs_count_as_many_steps_as_the_sources(name, source_epoch_steps):
    model = make(name, "paper", epochs=10_000)
    settings, group_size = model.settings, source_epoch_steps // 3
    plan = Schedule(settings, model.task.budget, 3 * settings.batch_size)
    cut_epoch, last_epoch = (settings.patience + 2) * group_size, (settings.stop_after + 1) * group_size
    rates = [plan.learning_rate(0, [-2.0] * count) for count in (cut_epoch - 1, cut_epoch)]
    assert rates == [settings.learning_rate, settings.learning_rate * settings.factor]
    assert [plan.finished([-2.0] * count) for count in (last_epoch - 1, last_epoch)] == [False, True]


def test_training_continues_while_the_validation_loss_falls_at_a_constant_accuracy(tones, tmp_path):
    data, workspace = session(tones, 0, classes=[0]), Workspace(tmp_path, tmp_path)
    model = make("gru", "paper", points=tones.points, epochs=5, stop_after=1, min_epoch_steps=1, learning_rate=1e-6)
    model.fit(data, data, workspace)
    history = workspace.notes["history"]
    assert (len(history), len({epoch["val_balanced_accuracy"] for epoch in history})) == (5, 1)
    expected = -log_softmax(model.predict(data).logits, axis=1)[:, 0].mean()
    assert history[-1]["val_loss"] == pytest.approx(expected, rel=1e-5)
