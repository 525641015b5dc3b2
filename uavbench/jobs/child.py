"""A fresh Python process that runs the calls sent to it, and dies with whoever started it.

Unlike multiprocessing's, it does not import the caller's script again, and a Dask worker may start it.
"""

import atexit
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from uavbench import console

_START = f"import {__name__} as child; child.serve()"
EXIT_TIMEOUT_S = 2.0


class Died(Exception):
    """The process was killed, or crashed."""


@contextmanager
def _shield_from_ctrl_c() -> Iterator[int]:
    """Yield `Popen`'s `creationflags`. A process started in the block never receives Ctrl-C: its parent stops it.

    A handler in the process would be too late for Python's start-up, and on Windows a library may install its own.
    """
    if sys.platform == "win32":
        yield subprocess.CREATE_NEW_PROCESS_GROUP
    else:
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})  # the process inherits the mask
        try:
            yield 0
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


class Child:
    def __init__(self, environment: Mapping[str, str], path: Iterable[str], folder: str | None = None) -> None:
        # Threads that spin while they wait would starve the other processes.
        environment = {"OMP_WAIT_POLICY": "passive", **environment, "PYTHONPATH": os.pathsep.join(path)}
        with _shield_from_ctrl_c() as creation_flags:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
                cwd=folder,
                creationflags=creation_flags,
            )

    def call(self, call: bytes) -> bytes:
        """Run a pickled function of no arguments. `answer` opens what this returns."""
        assert self.process.stdin and self.process.stdout
        try:
            pickle.dump(call, self.process.stdin)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError) as error:
            raise Died from error

    def close(self) -> None:
        """Stop the process, busy or not."""
        close_children([self])


def close_children(children: Sequence[Child]) -> None:
    """Tell `children` to exit, by closing their input, and kill those that have not after `EXIT_TIMEOUT_S`."""
    for child in children:
        assert child.process.stdin
        with suppress(OSError):
            child.process.stdin.close()
    deadline = time.monotonic() + EXIT_TIMEOUT_S
    for child in children:
        with suppress(subprocess.TimeoutExpired):
            child.process.wait(deadline - time.monotonic())
        with suppress(OSError), child.process:
            child.process.kill()


def answer(reply: bytes) -> Any:
    """What the call returned. What it raised is raised."""
    succeeded, value = pickle.loads(reply)
    if not succeeded:
        raise value
    return value


def _reply(call: bytes) -> bytes:
    try:
        return pickle.dumps((True, pickle.loads(call)()))
    except Exception as error:
        trace = f"In the worker:\n{traceback.format_exc()}"
        # A class from a user's file may not exist where the reply is opened.
        known = type(error).__module__.partition(".")[0] in ("builtins", "uavbench")
        sent = error if known else RuntimeError(f"{type(error).__name__}: {error}")
        sent.add_note(trace)
        return pickle.dumps((False, sent))


def _exit_after_handlers() -> None:
    """Exit without waiting for the job in the main thread.

    The exit handlers free the named semaphores of libraries such as Numba, which would be reported as leaked.
    """
    handlers = threading.Thread(target=atexit._run_exitfuncs, daemon=True)
    try:
        handlers.start()
        handlers.join(EXIT_TIMEOUT_S)
    finally:
        os._exit(1)


def serve() -> None:
    """Answer the calls on standard input, and exit as soon as it is closed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what a job prints must not mix with the replies
    console.configure_streams()

    def listen() -> None:
        try:
            while True:
                calls.put(pickle.load(requests))
        finally:
            _exit_after_handlers()

    threading.Thread(target=listen, daemon=True).start()
    while True:
        reply = _reply(calls.get())
        sys.stdout.flush()
        with suppress(OSError):  # the parent is gone, and `listen` is exiting
            pickle.dump(reply, replies)
            replies.flush()
