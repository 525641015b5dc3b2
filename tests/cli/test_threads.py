import shlex

from threadpoolctl import threadpool_limits

import uavbench
from tests.evaluation.test_reuse import THREAD_COUNTING_MODEL


def test_a_results_command_gives_its_predictions_under_another_thread_count(tones, tmp_path, cli, monkeypatch):
    (tmp_path / "counting.py").write_text(THREAD_COUNTING_MODEL)
    monkeypatch.chdir(tmp_path)
    with threadpool_limits(2):
        expected = uavbench.evaluate("closed-622", tones, "counting.py:Counting", budget="smoke")
    monkeypatch.setenv("UAVBENCH_HOME", str(tmp_path / "other"))
    words = [tones.path if word == tones.name else word for word in shlex.split(expected.commands[-1])[1:]]
    with threadpool_limits(1):
        cli(*words, "--out", "again")
    assert uavbench.open_result("again/Counting").predictions.equals(expected.predictions)
