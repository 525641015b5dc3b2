import os
import pickle
import signal
import subprocess
import sys
import time
from functools import partial
from operator import call

import psutil
import pytest

from uavbench.errors import UavbenchError
from uavbench.jobs import local
from uavbench.jobs.child import Child, answer
from uavbench.jobs.local import Local


def call_all(calls, **options):
    """Return the result of each picklable call, in order, from two workers."""
    outcomes = {id(job): outcome for job, outcome in Local(2).run(call, [[job] for job in calls], **options)}
    return [outcomes[id(job)] for job in calls]


def test_short_lightweight_jobs_start_no_process(monkeypatch):
    monkeypatch.setattr(local, "START_DELAY_S", 60)
    assert call_all([partial(os.getpid) for _ in range(4)], lightweight=True) == [os.getpid()] * 4


def test_a_worker_replaces_the_calling_process_in_long_jobs(monkeypatch, tmp_path):
    monkeypatch.setattr(local, "IN_PROCESS_S", 0)
    # Each job waits until both have started, so no worker can run the two.
    program = f"""
import os, time
open(os.path.join({str(tmp_path)!r}, str(os.getpid())), "wb").close()
while len(os.listdir({str(tmp_path)!r})) < 2:
    time.sleep(0.01)
"""
    call_all([partial(exec, program, {}) for _ in range(2)], lightweight=True)
    worker_pids = {int(path.name) for path in tmp_path.iterdir()}
    assert len(worker_pids - {os.getpid()}) == 2
    assert not any(map(psutil.pid_exists, worker_pids)) or sys.platform == "win32"  # whose launcher exits first


def test_an_error_stops_the_other_workers_at_once():
    start_time = time.monotonic()
    with pytest.raises(ValueError, match="not a number"):
        call_all([partial(time.sleep, 600), partial(int, "not a number")])
    assert time.monotonic() - start_time < 60


def test_a_dead_worker_is_reported():
    with pytest.raises(UavbenchError, match="A worker process died"):
        call_all([partial(os._exit, 1), partial(time.sleep, 600)])


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_does_not_reach_a_worker_even_while_it_starts(capfd):
    child = Child(os.environ, sys.path)
    try:
        for _ in range(100):
            child.process.send_signal(signal.SIGINT)
            time.sleep(0.001)
        assert answer(child.call(pickle.dumps(os.getpid))) == child.process.pid
    finally:
        child.close()
    assert not capfd.readouterr().err


def test_ctrl_c_is_noticed_without_interrupting_a_wait():
    """As on Windows, `interrupt_main` only sets a flag, which a thread that is blocked on a lock never checks."""
    program = """
import _thread, signal, threading, time
from uavbench.jobs.local import Local
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.3, _thread.interrupt_main).start()
try:
    list(Local(2).run(time.sleep, [[600], [600]]))
except KeyboardInterrupt:
    print("interrupted")
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (process.stdout, process.stderr) == ("interrupted\n", "")


def test_a_script_without_a_guard_runs_once_and_never_forks(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import os, time
from uavbench.jobs.local import Local
os.fork = None
print(len(list(Local(2).run(time.sleep, [[0.05]] * 10, lightweight=True))))
""")
    assert subprocess.check_output([sys.executable, script], stderr=subprocess.STDOUT, text=True) == "10\n"


def test_workers_leak_no_semaphore():
    program = """
from uavbench.jobs.local import Local
job = "import multiprocessing as mp; mp.kept_lock = mp.get_context('spawn').RLock()"
list(Local(2).run(exec, [[job], [job]]))
"""
    assert subprocess.check_output([sys.executable, "-c", program], stderr=subprocess.STDOUT) == b""
