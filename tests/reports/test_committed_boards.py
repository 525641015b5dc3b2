from pathlib import Path

import uavbench


def test_a_new_result_still_fits_a_committed_board(tmp_path):
    """A change to the simulator, the fingerprint or the splits would shut everyone out of it."""
    entry = uavbench.open_result(
        Path(__file__).parents[2] / "leaderboards/simulated-units-resampled/openset-4k6u/cpu/entries/chance"
    )
    result = uavbench.evaluate("openset-4k6u", uavbench.prepare("simulated-units"), "chance", budget="cpu")
    assert (result.store.fingerprint, result.splits) == (entry.store.fingerprint, entry.splits)
    assert result.commands == entry.commands
