"""Workers of a Dask cluster that share a file system with this machine.

Each batch runs in a process of its own. Jobs use global random state, so they cannot share a worker's threads; Dask
would count a mapped store against the worker's memory; and a thread could not be stopped by Ctrl-C.
"""

import importlib.util
import logging
import os
import pickle
import socket
import sys
import uuid
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import uavbench
from uavbench import console
from uavbench.errors import UavbenchError, UsageError
from uavbench.jobs import Batch, Pool, Scheduler, gpus
from uavbench.jobs.child import Child, Died, answer

try:
    import distributed
except ImportError as error:
    raise UavbenchError("--scheduler needs dask.distributed: install uavbench's `cluster` extra.") from error

# Dask sets these to 1. A training's last digits depend on them, so it gets the command's own.
THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
CONNECT_S = 10
AGAIN = "Finished work is kept: run the command again."


@contextmanager
def connected(scheduler: Scheduler) -> Iterator[Pool]:
    """A client that the caller gave stays open."""
    if isinstance(scheduler, distributed.Client):
        yield Cluster(scheduler)
        return
    where = {"address": scheduler}
    if not isinstance(scheduler, distributed.deploy.Cluster):
        text = os.fspath(scheduler).strip()
        where = {"scheduler_file" if text.endswith(".json") else "address": text}
        if not text or ("scheduler_file" in where and not Path(text).is_file()):
            raise UsageError(
                f"--scheduler takes an address such as tcp://node:8786, or an existing file, not {text!r}."
            )
    try:
        client = distributed.Client(**where, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise UavbenchError(
            f"No Dask scheduler answers at {scheduler}: {error}. Give the address that `dask scheduler` prints."
        ) from error
    log = logging.getLogger("distributed.client")
    log.addFilter(quiet := lambda record: not record.exc_info)  # a lost connection is reported once, below
    try:
        with client:
            yield Cluster(client)
    finally:
        log.removeFilter(quiet)


@dataclass
class Cluster(Pool):
    client: distributed.Client
    place = "on one worker"

    @property
    def most_batches(self) -> int:
        return 8 * max(sum(self.client.nthreads().values()), 16)  # more workers may be on their way

    def _finishing(self, batches: list[Batch], lightweight: bool, gpu: bool) -> Iterator[tuple[int, list[Any]]]:
        if batches and not self.client.nthreads():
            console.say("The cluster has no workers yet. Waiting for one.")
        futures, lost, start, origin = {}, 0, _starter(uavbench.__version__), _Origin.here()
        try:
            for number, batch in enumerate(batches):
                task = _Task(pickle.dumps(batch.call), list({path.absolute() for path in batch.needs}), gpu, origin)
                with warnings.catch_warnings():
                    # Advice to scatter large arguments, which cannot help: each task is sent once.
                    warnings.filterwarnings("ignore", "Sending large graph", UserWarning)
                    futures[self.client.submit(start, pickle.dumps(task), key=f"uavbench-{uuid.uuid4().hex}")] = number
            for future in distributed.as_completed(futures, loop=self.client.loop):
                try:
                    yield futures[future], answer(future.result())
                except ImportError as error:
                    raise UavbenchError(str(error)) from error
                except Died, distributed.KilledWorker:
                    lost += 1
                del futures[future]
        except Exception as error:
            if self.client.status == "running" and not isinstance(error, CancelledError):
                raise
            raise UavbenchError(f"The Dask scheduler went away, or cancelled the jobs. {AGAIN}") from error
        finally:
            for future in futures:
                future.release()
        if lost:
            raise UavbenchError(f"{lost} jobs died on the cluster, perhaps for lack of memory or time. {AGAIN}")


def _starter(version: str) -> Callable[[bytes], bytes]:
    """A nested function is sent whole. A worker that could not import a task would crash, and be given it again."""

    def start(task: bytes) -> bytes:
        found = importlib.util.find_spec("uavbench") and importlib.import_module("uavbench").__version__
        if found != version:
            raise ImportError(
                f"A worker on {socket.gethostname()} needs uavbench {version}, and has {found or 'none'}."
            )
        return pickle.loads(task)()

    return start


@dataclass(frozen=True)
class _Origin:
    """What a job's process takes over from the command."""

    folder: str
    path: list[str]  # where the user's own modules are
    threads: dict[str, str]

    @classmethod
    def here(cls) -> _Origin:
        folders = (Path(each).absolute() for each in sys.path)
        own = [str(each) for each in folders if not any(map(each.is_relative_to, (sys.prefix, sys.base_prefix)))]
        threads = {name: os.environ[name] for name in THREADS if name in os.environ}
        return cls(str(Path.cwd()), own, threads)


@dataclass(frozen=True)
class _Task:
    call: bytes  # opened only in the job's process
    needs: list[Path]
    gpu: bool
    origin: _Origin

    def __call__(self) -> bytes:
        worker, origin = distributed.get_worker(), self.origin
        for path in (path for path in self.needs if not os.access(path, os.R_OK)):
            raise UavbenchError(
                f"The worker {worker.address} on {socket.gethostname()} cannot see {path}. Sources, stores and results "
                f"must be on a file system that every worker has at the same path. {AGAIN}"
            )
        state = worker.state.tasks[worker.get_current_task()]

        def cancelled() -> bool:
            return state.state == "cancelled" or worker.status.name in ("closing", "closed")

        environment = {name: value for name, value in os.environ.items() if name not in THREADS} | origin.threads
        folder = origin.folder if os.access(origin.folder, os.X_OK) else None
        with (
            gpus.reserve_gpu(gpus.list_visible() if self.gpu else {}, cancelled) as gpu,
            ThreadPoolExecutor(1) as thread,
            closing(Child(environment | gpu, [*filter(None, sys.path), *origin.path], folder)) as child,
        ):
            reply = thread.submit(child.call, self.call)
            while not wait([reply], timeout=0.2).done:
                if cancelled():
                    raise distributed.Reschedule  # elsewhere, if it is still wanted
            return reply.result()
