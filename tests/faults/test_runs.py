"""Runs that must never be reused, or never be ranked."""

import pytest

import uavbench
from tests import replicas
from uavbench.errors import UavbenchError

MODEL = """
import numpy as np
from {helper} import CHOICE

class Fixed:
    def fit(self, train, val):
        with open(__file__ + ".fits", "a") as file:
            file.write("x")

    def predict(self, data):
        return np.tile(np.eye(2)[CHOICE], (len(data), 1))

    def state(self):
        return {{}}

    def load_state(self, state): ...
"""


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


CHANGES = {
    "model": lambda folder: edit(folder / "fixed.py", "[CHOICE]", "[1 - CHOICE]"),
    "imported": lambda folder: edit(next(folder.glob("helper_*.py")), "0", "0 + 1"),
    "recipe": lambda folder: edit(folder / "mine.toml", "seed = 0", "seed = 1"),
    "protocol": lambda folder: edit(folder / "once.toml", "snr_db = 3", "snr_db = 4"),
    "store": lambda folder: replicas.raw(folder / "source" / "class0" / "0.iq", replicas.noise(8192)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_never_reuses_a_run(tmp_path, prepare, change):
    replicas.tones(tmp_path / "source", classes=2, samples=8192)
    (tmp_path / "fixed.py").write_text(MODEL.format(helper=f"helper_{change}"))
    (tmp_path / f"helper_{change}.py").write_text("CHOICE = 0\n")
    (tmp_path / "mine.toml").write_text('code = "fixed.py:Fixed"\nseed = 0\n')
    (tmp_path / "once.toml").write_text('extends = "closed-622"\nruns = 1\nsnr_db = 3\n')

    def evaluate(out):
        result = uavbench.evaluate(tmp_path / "once.toml", prepare(prune=True), tmp_path / "mine.toml", tmp_path / out)
        return set(result.predictions["predicted"]), len((tmp_path / "fixed.py.fits").read_text())

    assert evaluate("first") == evaluate("unfinished") == ({"class0"}, 1)
    (tmp_path / "unfinished" / "mine" / "result.json").unlink()
    CHANGES[change](tmp_path)
    for out in ("first", "unfinished"):
        with pytest.raises(UavbenchError, match="other data or settings"):
            evaluate(out)
    assert evaluate("second") == ({"class1" if change in ("model", "imported") else "class0"}, 2)


DIVERGING = """
from torch import nn

class Diverging(nn.Linear):
    def __init__(self, points, classes, seed):
        super().__init__(points, classes)
        self.scale = float("nan") if seed == 1 else 1.0

    def forward(self, x):
        return super().forward(x[:, 0]) * (self.scale if self.training else 1)
"""


def test_a_nan_fails_its_run_by_name_and_reaches_no_board(tones, tmp_path, cli):
    (tmp_path / "nan.py").write_text(DIVERGING)
    (tmp_path / "short.toml").write_text("steps = 2\nmax_runs = 3\n")
    words = ["--model", f"{tmp_path}/nan.py:Diverging", "--model=chance", "--budget", tmp_path / "short.toml"]
    for _ in range(2):
        outcome = cli(
            "evaluate", "--protocol=closed-622", "--store", tones.path, *words, "--out", tmp_path / "r", code=1
        )
        assert "no result:\n  Diverging on tones, closed-622, run 1 failed" in outcome.stderr
        assert "Diverging, run 1 failed: the loss became nan" in outcome.stderr
        assert "Diverging" not in outcome.stdout
    assert (
        "not a finished result" in cli("publish", tmp_path / "r" / "Diverging", "--to", tmp_path / "b", code=1).stderr
    )
    (table,) = uavbench.publish(tmp_path / "r", tmp_path / "b")
    assert ("chance" in table.read_text(), "Diverging" in table.read_text()) == (True, False)
