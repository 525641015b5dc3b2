"""Users' torch modules: their random numbers, their state, and their DataLoader workers."""

import random

import numpy as np
import pytest
import torch
from torch import nn

import uavbench
from tests.models.custom_models import RandomModule
from tests.models.tasks import make, session
from uavbench.errors import UavbenchError
from uavbench.models.base import Workspace, build
from uavbench.models.state import decode_state, encode_state
from uavbench.models.training import Trainer
from uavbench.models.weights import read_arrays, write_arrays


class StatefulModule(RandomModule):
    def __init__(self, channels, classes):
        super().__init__(channels, classes)
        self.gain = nn.Parameter(torch.ones((), dtype=torch.bfloat16))
        self.level = nn.Buffer(torch.zeros(3, dtype=torch.bfloat16))
        self.taps = nn.Buffer(torch.zeros(2, 2, dtype=torch.complex128))
        self.history = []

    def get_extra_state(self):
        return {"history": self.history, 1: (None, np.arange(2))}

    def set_extra_state(self, state):
        self.history = state["history"]

    def forward(self, x):
        if self.training:
            self.level += x.std()
            self.taps += 1j * x.mean()
            self.history.append(x.mean().item())
        return super().forward(x) * self.gain + self.level[0] + self.taps.imag.sum().float() + len(self.history)


def train(store, directory):
    model = make(StatefulModule, points=store.points, steps=6, rounds=3)
    model.fit(session(store, 0), session(store, 1), Workspace(directory, directory))
    return model


def test_a_module_is_repeatable_and_resumes_and_reloads_exactly(tones, tmp_path, monkeypatch):
    expected = train(tones, tmp_path / "whole").predict(session(tones, 2))
    random.seed(1)
    np.random.seed(1)
    step, calls = Trainer.step, []

    def interrupt_fourth_step(self, *arguments):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return step(self, *arguments)

    monkeypatch.setattr(Trainer, "step", interrupt_fourth_step)
    with pytest.raises(KeyboardInterrupt):
        train(tones, tmp_path / "resumed")
    resumed = train(tones, tmp_path / "resumed")
    assert len(calls) == 4 + 4
    write_arrays(tmp_path / "weights", resumed.state())
    loaded = build(resumed.task, "cpu")
    loaded.load_state(read_arrays(tmp_path / "weights")[0])
    for model in (resumed, loaded):
        np.testing.assert_equal(tuple(model.predict(session(tones, 2))), tuple(expected))
    assert (random.random(), np.random.rand()) == (random.Random(1).random(), np.random.RandomState(1).rand())


@pytest.mark.parametrize("as_tensors", [False, True])
def test_state_survives_a_file(tmp_path, as_tensors):
    dtypes = torch.bfloat16, torch.complex128, torch.float8_e4m3fn, torch.float32, torch.bool
    shapes = (), (0,), (2, 3)
    tensors = {f"{dtype}{shape}": torch.randn(shape).to(dtype).t() for dtype in dtypes for shape in shapes}
    arrays = {"complex": np.array([[1 + 2j, 3]]).T, "text": np.array(["a", "bc"]), "plain": np.arange(3.0)}
    values = {"nested": {1: (None, [2.5, "x", b"y"], {3}), "z": 1j}, "item": np.float32(2), "a#0": float("inf")}
    write_arrays(tmp_path / "state", encode_state(tensors | arrays | values, as_tensors))
    state = decode_state(read_arrays(tmp_path / "state")[0], as_tensors)
    torch.testing.assert_close({name: state.pop(name) for name in tensors}, tensors, rtol=0, atol=0)
    for name, array in arrays.items():
        np.testing.assert_array_equal(state.pop(name), array, strict=True)
    assert state == values


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"get_extra_state": lambda self: {"a": object()}}, "_extra_state' holds a object that cannot be saved"),
        ({"get_extra_state": lambda self: 1}, "needs `set_extra_state`"),
    ],
)
def test_state_that_cannot_be_saved_is_refused_before_training(methods, message):
    with pytest.raises(UavbenchError, match=message):
        make(type("Unsavable", (RandomModule,), methods))


WITH_DATA_LOADER = """
import warnings
import numpy as np, torch
from loader_neighbour import OFFSET
class Rows(torch.utils.data.Dataset):
    def __init__(self, data):
        self.data = data
    def __len__(self):
        return 2
    def __getitem__(self, index):
        return self.data.read([index]).ndim - OFFSET
class Model:
    def fit(self, train, val):
        with warnings.catch_warnings(action="ignore"):
            self.answer = max(torch.utils.data.DataLoader(Rows(train), num_workers=1, multiprocessing_context="spawn"))
    def predict(self, data):
        return np.eye(4)[[int(self.answer)] * len(data)]
"""


def test_a_dataset_class_in_a_models_file_reaches_data_loader_workers(tones, tmp_path):
    """spawn, like forkserver, gives a worker only the name of the class's module."""
    (tmp_path / "loader_neighbour.py").write_text("OFFSET = 1")
    (tmp_path / "my model.v2.py").write_text(WITH_DATA_LOADER)
    result = uavbench.evaluate("openset-4k1u", tones, f"{tmp_path}/my model.v2.py:Model", budget="smoke")
    assert set(result.predictions["predicted"]) == {result.runs[0].known[2]}
