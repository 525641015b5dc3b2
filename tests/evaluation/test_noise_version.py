"""Results and trainings that were made with the noise of format version 1 are reused only where it was right."""

import pytest

import uavbench
from tests import replicas
from uavbench.store.reader import Store


@pytest.mark.parametrize(("sample_rate", "is_reused"), [(25_600, True), (16_000, False)])
def test_only_unaffected_results_are_reused(prepare, tmp_path, monkeypatch, capsys, sample_rate, is_reused):
    replicas.tones(tmp_path / "source", classes=2, samples=2560)
    store = prepare(sample_rate=sample_rate, set={"points": 256})
    arguments = "closed-622@0dB", store, "chance", tmp_path / "results"
    with monkeypatch.context() as patch:
        patch.setattr(Store, "get_noise_version", lambda *_: 1)
        old = uavbench.evaluate(*arguments)
    capsys.readouterr()
    new = uavbench.evaluate(*arguments)
    assert ("missed the SNR" not in capsys.readouterr().err) == is_reused
    assert (new.runs[0].training == old.runs[0].training) == is_reused
