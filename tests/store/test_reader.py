import pickle
import subprocess
import sys

import numpy as np
import pytest

from tests import replicas
from uavbench.errors import UavbenchError


@pytest.fixture
def two_receivers(tmp_path):
    replicas.sigmf(tmp_path / "source" / "a" / "x", replicas.noise(2 * 40_960), rate=409_600, num_channels=2)


def test_rows_are_taken_as_numpy_would(tones):
    everything = tones.read(slice(None))
    assert (everything.dtype, everything.shape) == (np.float32, (180, 2, 256))
    for rows in ([170, 3, 3, -1], [], np.arange(180) % 7 == 0, slice(5, 50, 9), range(4)):
        np.testing.assert_array_equal(tones.read(rows), everything[rows])
    for rows in ([180], [0.5]):
        with pytest.raises(IndexError):
            tones.read(rows)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(tones)).read([9]), everything[[9]])


def test_noise_depends_on_seed_segment_and_snr_alone(two_receivers, prepare):
    store = prepare()
    noisy = store.read(slice(None), snr_db=-20)
    np.testing.assert_array_equal(store.read([7, 2], snr_db=-20.0), noisy[[7, 2]])
    np.testing.assert_array_equal(store.read([7, 2], snr_db=-20, receiver=[1, 0]), [noisy[7, 2:], noisy[2, :2]])
    rows = np.vstack([noisy[:, 0], noisy[:, 2], store.read(slice(None), snr_db=-20, seed=1)[:, 0]])
    assert np.abs(np.corrcoef(rows) - np.eye(30)).max() < 0.1


@pytest.mark.parametrize("view", ["resampled", "slices"])
def test_noise_is_never_added_twice(two_receivers, prepare, tmp_path, view):
    options = {"view": view, "set": {"points": 4096}}
    clean, noisy = prepare(**options), prepare(snr=5, out=tmp_path / "noisy", **options)
    np.testing.assert_array_equal(noisy.read([1, 4]), clean.read([1, 4], snr_db=5))
    np.testing.assert_array_equal(noisy.read([1, 4]), noisy.read([1, 4], snr_db=5))
    assert (noisy.index["added_snr_db"] == 5).all()
    with pytest.raises(UavbenchError, match="already has noise"):
        noisy.read([0], snr_db=0)


@pytest.mark.skipif(sys.platform == "win32", reason="sets a POSIX resource limit")
def test_more_parts_than_open_files(tmp_path, prepare):
    replicas.tones(tmp_path / "source", classes=1, files=150, samples=4096)
    code = f"""
import resource, uavbench
resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
print(len(uavbench.open_store({str(prepare().path)!r}).read(range(150))))"""
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"150"
