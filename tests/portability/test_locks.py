import errno

import pytest

from uavbench import files
from uavbench.errors import UavbenchError


@pytest.mark.parametrize("error_code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_flock_is_refused_despite_a_stale_lock_file(tmp_path, monkeypatch, error_code):
    def fail_flock(descriptor, operation):
        raise OSError(error_code, "no locks")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", fail_flock)
    (tmp_path / files.LOCK_NAME).write_text("12345\nanother-host\n")
    with pytest.raises(UavbenchError, match="without working locks"), files.locked(tmp_path):
        pytest.fail("the lock was acquired")


def test_a_reserved_name_is_exclusive_and_leaves_no_file(tmp_path):
    path = tmp_path / "model"
    for _ in range(2):
        with files.reserve_new(path), pytest.raises(UavbenchError, match="Another uavbench"), files.reserve_new(path):
            pytest.fail("the name was reserved twice")
    assert not list(tmp_path.iterdir())
