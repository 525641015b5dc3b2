"""Models that differ never share an identity, and equal ones share it in every process."""

import functools
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import uavbench
from uavbench.models.recipe import load_budget, load_model


def load(model):
    return load_model(model, load_budget("cpu"))


def wrap(function):
    return make_pipeline(FunctionTransformer(function), DummyClassifier())


def create_class(answer):
    class Constant:
        def fit(self, train, val):
            pass

        def predict(self, data):
            return np.eye(4)[[answer] * len(data)]

    return Constant


def create_module(width):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()

        @torch.no_grad()
        def forward(self, x):
            return x * width

    return Net


def create_from_source(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return wrap(namespace["transform"])


FACTORIES = {
    "class closure": create_class,
    "decorated method": create_module,
    "function closure": lambda value: wrap(lambda x: x * value),
    "default": lambda value: wrap(lambda x, scale=value: x * scale),
    "keyword default": lambda value: wrap(lambda x, *, scale=value: x * scale),
    "two lambdas": lambda value: wrap([lambda x: x + 1, lambda x: x - 1][value]),
    "partial": lambda value: wrap(functools.partial(np.roll, shift=value)),
    "cached function": lambda value: wrap(functools.cache(lambda x: x * value)),
    "class variable": lambda value: type("Subclass", (create_class(0),), {"width": value}),
    "property": lambda value: type("Subclass", (create_class(0),), {"width": property(lambda self: value)}),
    "array": lambda value: create_class(np.arange(5000) == 2500 + value),
    "tensor": lambda value: create_module(torch.full((3,), value, dtype=torch.bfloat16)),
    "network": lambda value: create_module(torch.nn.BatchNorm1d(1 + value)),
    "notebook global": lambda value: create_from_source(f"SCALE = {value}\ndef transform(x): return x * SCALE"),
    "notebook edit": lambda value: create_from_source(f"def transform(x): return [row * {value} for row in x]"),
}


@pytest.mark.parametrize("factory", FACTORIES.values(), ids=FACTORIES)
def test_a_factorys_argument_is_part_of_the_identity(factory):
    first, again, second = (load(factory(value)) for value in (0, 0, 1))
    assert first.is_reusable
    assert first.identity() == again.identity() != second.identity()


def test_each_model_of_a_factory_gets_its_own_predictions(tones):
    for answer in (1, 2):
        result = uavbench.evaluate("openset-4k1u", tones, create_class(answer), budget="smoke", name=f"m{answer}")
        assert set(result.predictions["predicted"]) == {result.runs[0].known[answer]}


def test_a_model_whose_state_cannot_be_hashed_is_not_reusable():
    first, second = (create_class(threading.Lock()) for _ in range(2))
    assert not load(first).is_reusable
    assert load(first).identity() == load(first).identity() != load(second).identity()
    assert load("ge-osr").is_reusable


CONFIGURED = """
import dataclasses, enum, logging, os, torch
import identity_config
logger = logging.getLogger("lab")
class Mode(enum.Enum):
    FAST = 1
@dataclasses.dataclass
class Options:
    mode: Mode = Mode.FAST
NAMES, WINDOW = {"a", "b", "c", "d"}, torch.hann_window(8)
class Net(torch.nn.Module):
    def forward(self, x: torch.Tensor):
        logger.info(Options(), NAMES, WINDOW, identity_config.WIDTH, os.environ.get("LAB_DEPTH"))
"""


def test_an_identity_is_equal_in_another_process_and_follows_the_configuration(tmp_path, monkeypatch):
    (tmp_path / "identity_config.py").write_text("WIDTH = 1")
    (tmp_path / "net.py").write_text(CONFIGURED)
    reference = f"{tmp_path / 'net.py'}:Net"
    codes = [load(reference).code]
    script = "import sys, uavbench.models.own.code as code; print(code.from_reference(sys.argv[1]).digest)"
    output = subprocess.check_output(
        [sys.executable, "-c", script, reference], env=os.environ | {"PYTHONHASHSEED": "1"}
    )
    assert codes[0].is_identified
    assert output.decode().strip() == codes[0].digest
    monkeypatch.setattr(sys.modules["identity_config"], "WIDTH", 2)
    codes.append(load(reference).code)
    monkeypatch.setenv("LAB_DEPTH", "3")
    assert len({code.digest for code in [*codes, load(reference).code]}) == 3


READS_VARIABLES = """
import numpy as np
import worker_config
class Model:
    offset = 0
    def fit(self, train, val):
        pass
    def predict(self, data):
        return np.eye(6)[[worker_config.ANSWER + self.offset] * len(data)]
"""


def test_a_worker_sees_the_variables_that_the_identity_was_computed_from(tones, tmp_path, monkeypatch):
    (tmp_path / "worker_config.py").write_text("ANSWER = 0")
    (tmp_path / "model.py").write_text(READS_VARIABLES)
    reference = f"{tmp_path / 'model.py'}:Model"
    monkeypatch.setattr(load(reference).code.load(), "offset", 1)
    monkeypatch.setattr(sys.modules["worker_config"], "ANSWER", 2)
    result = uavbench.evaluate("closed-622", tones, reference, workers=2)
    assert set(result.predictions["predicted"]) == {"class3"}
