import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import uavbench
from uavbench.errors import UavbenchError
from uavbench.evaluation import statistics
from uavbench.models.psd_linear import PsdLinear

RELEASED = Path(__file__).parents[1] / "released" / "1"


def test_a_column_has_one_threshold_rule(tones, monkeypatch):
    usual = uavbench.evaluate("openset-4k2u", tones, "psd-linear")
    monkeypatch.setattr(PsdLinear, "threshold", 1e9)
    strict = uavbench.evaluate("openset-4k2u@1dB", tones, "psd-linear")
    chance = uavbench.evaluate("openset-4k2u@1dB", tones, "chance")
    table = strict.predictions.query("is_known")
    expected = ((table["label"] == table["predicted"]) & ~table["rejected_val95"]).groupby(table["run"]).mean().mean()
    first, second = json.loads(uavbench.leaderboard([strict, chance], "json"))[0]["rows"]
    assert first["Known acc."] == pytest.approx(expected)
    assert expected > 0.5
    assert (first["Known acc., own threshold"], second["Known acc., own threshold"]) == (0, None)
    assert "own threshold" not in uavbench.leaderboard(usual) + str(uavbench.compare(strict, usual))
    assert "known_accuracy" not in uavbench.compare(strict, usual).differences


def test_a_version_1_board_is_ranked_with_the_current_intervals(tmp_path):
    root = shutil.copytree(RELEASED / "boards", tmp_path / "boards")
    board = root / "tiny/two-known/paper"
    entry = uavbench.open_result(board / "entries/psd-linear")
    stored = json.loads((entry.path / "result.json").read_bytes())["metrics"]["auroc"]["interval"]
    assert entry.metrics["auroc"].interval == statistics.estimates(entry.predictions)["auroc"].of_fraction()
    assert np.ptp(entry.metrics["auroc"].interval) > np.ptp(stored)
    text = (board / "README.md").read_text("utf-8")
    (board / "README.md").write_text(text.replace("50.00", "60.00"), "utf-8")
    with pytest.raises(UavbenchError, match="stale or edited"):
        uavbench.verify(root)
    assert "training seeds" in uavbench.publish(to=root)[0].read_text("utf-8")
    assert "1 results and 1 boards" in uavbench.verify(root)
    (board / "README.md").write_text(text, "utf-8")
    with pytest.raises(UavbenchError, match="stale or edited"):
        uavbench.verify(root)


def test_a_version_1_result_is_published_in_the_current_format(tmp_path):
    uavbench.publish(RELEASED / "result", tmp_path / "boards")
    assert "1 results and 1 boards" in uavbench.verify(tmp_path / "boards")
