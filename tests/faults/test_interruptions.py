"""Whatever stops `prepare`, `evaluate` or `publish`, running it again gives the uninterrupted result."""

import os
import random
import resource
import shutil
import signal
import subprocess
import sys
from functools import partial

import pytest

from tests.commands import Command, alive, contents, until

KILLS = int(os.environ.get("UAVBENCH_KILL_COUNT", "20"))
INTERRUPTS = 5


def interrupted(case, tmp_path, count, send):
    """Yield `count` commands, each stopped by `send` at a random moment of its work."""
    moments = random.Random(0)
    for attempt in range(5 * count):
        command = case.start(tmp_path / str(attempt))
        until(lambda command=command: os.path.exists(f"{command.folder}.log"))  # noqa: PTH110
        if command.wait(moments.uniform(0.01, case.seconds)) is None:
            try:
                send(command.process.pid)
            except ProcessLookupError:
                continue
            if command.wait(5) != 0:
                until(lambda command=command: not alive(command.process.pid), seconds=5)
                yield command
                count -= 1
        shutil.rmtree(command.folder)
        if not count:
            return
    pytest.fail("the command kept finishing first")


def test_kill_9(case, tmp_path):
    states = set()
    for command in interrupted(case, tmp_path, KILLS, lambda pid: os.kill(pid, signal.SIGKILL)):
        states.add(sum(1 for _ in command.folder.rglob("*")))
        case.assert_finishes(command.folder)
    assert len(states) > 3, "the kills all fell at one stage"


def test_ctrl_c(case, tmp_path):
    for command in interrupted(case, tmp_path, INTERRUPTS, lambda pid: os.killpg(pid, signal.SIGINT)):
        assert "Traceback" not in command.log
        case.assert_finishes(command.folder)


STUCK = """
import os, time

class Stuck:
    def fit(self, train, val):
        open(f"started-{os.getpid()}", "w").close()
        time.sleep(600)

    def predict(self, data): ...
"""


@pytest.mark.parametrize("send", [lambda pid: os.killpg(pid, signal.SIGINT), lambda pid: os.kill(pid, signal.SIGKILL)])
def test_workers_stop_with_their_command_and_open_no_port(tones, tmp_path, send):
    import psutil

    (tmp_path / "stuck.py").write_text(STUCK)
    words = ["--protocol=closed-622", "--store", tones.path, "--model", f"{tmp_path}/stuck.py:Stuck", "--workers=2"]
    command = Command(tmp_path / "here", "evaluate", *words)
    until(lambda: len(list(command.folder.glob("started-*"))) == 2)
    assert [psutil.Process(pid).net_connections("inet") for pid in alive(command.process.pid)] == [[]] * 3
    send(command.process.pid)
    until(lambda: not alive(command.process.pid), seconds=5)
    assert "Traceback" not in command.log


def test_two_at_once(case, tmp_path):
    for attempt in range(3):
        for command in [case.start(tmp_path / str(attempt)) for _ in range(2)]:
            command.succeed()
        assert contents(command.folder / case.output) == case.expected


@pytest.mark.parametrize("most_bytes", [1500, 5000])
def test_a_file_that_cannot_grow(case, tmp_path, most_bytes):
    command = case.start(tmp_path / "here", before=partial(resource.setrlimit, resource.RLIMIT_FSIZE, [most_bytes] * 2))
    assert command.wait() == 1
    assert "Free some space" in command.log
    assert "Traceback" not in command.log
    case.assert_finishes(command.folder)


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 400 MB that only a helper process has mounted, reached through that process."""
    script = f"mount -t tmpfs -o size=400m tmpfs {tmp_path} && echo mounted && cat"
    if sys.platform != "linux" or not shutil.which("unshare"):
        pytest.skip("needs unshare")
    with subprocess.Popen(
        ["unshare", "-rm", "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as helper:
        if not helper.stdout.readline():
            pytest.skip("may not mount a file system")
        yield type(tmp_path)(f"/proc/{helper.pid}/root{tmp_path}")


@pytest.mark.parametrize("share", [0.2, 0.6, 0.95])
def test_a_full_disk(case, tmp_path, small_disk, share):
    words = [str(word).replace(f"={case.output}", f"={small_disk}/out") for word in case.words]
    Command(tmp_path / "sized", *words).succeed()
    room = int(share * shutil.disk_usage(small_disk).used)
    shutil.rmtree(small_disk / "out")
    with (small_disk / "ballast").open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(small_disk).free - room)
    command = Command(tmp_path / "here", *words)
    assert command.wait() == 1
    assert "Free some" in command.log
    assert "Traceback" not in command.log
    (small_disk / "ballast").unlink()
    Command(command.folder, *words).succeed()
    assert contents(small_disk / "out") == case.expected
