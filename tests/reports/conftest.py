import shutil

import pytest

import uavbench


@pytest.fixture(scope="session")
def published(tones, tmp_path_factory):
    """Boards at two SNRs. That at 0 dB has entries with awkward names."""
    folder = tmp_path_factory.mktemp("published")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UAVBENCH_HOME", str(folder / "home"))
        for protocol in ("openset-4k2u@-12dB", "openset-4k2u"):
            _, chance = uavbench.evaluate(protocol, tones, ["psd-linear", "chance"])
        for name in ("<script>", "=cmd()", "a|b", "50%_x", "../up"):
            uavbench.evaluate("openset-4k2u", tones, predictions=chance.predictions, name=name)
    uavbench.publish(folder / "home" / "results", folder / "boards")
    return folder / "boards"


@pytest.fixture
def board(published, tmp_path):
    """One board of a copy under tmp_path/boards."""
    return shutil.copytree(published, tmp_path / "boards") / "tones" / "openset-4k2u" / "paper"
