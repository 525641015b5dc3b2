"""Workers on this machine. They open no port, and are never forked: NumPy and Arrow start threads on import."""

import os
import pickle
import queue
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from functools import partial
from itertools import cycle, islice
from typing import Any

from uavbench.errors import UavbenchError, UsageError
from uavbench.jobs import Batch, Pool, gpus
from uavbench.jobs.child import Child, Died, answer, close_children

START_DELAY_S = 0.1  # lightweight jobs that finish sooner start no process
IN_PROCESS_S = 2.0  # how long the calling process acts as one of the workers of lightweight jobs
POLL_INTERVAL_S = 0.1  # on Windows, Ctrl-C does not interrupt a wait on a lock

Completed = tuple[int, list[Any]]  # a batch's index and outcomes


class Local(Pool):
    place = "here, one at a time"

    def __init__(self, workers: int | None, is_isolated: bool = False) -> None:
        """A single worker is the calling process, unless `is_isolated`."""
        if workers is not None and workers < 1:
            raise UsageError(f"workers must be at least 1, not {workers}.")
        self.workers, self.is_isolated = workers, is_isolated

    @property
    def most_batches(self) -> int:
        return 512 * (self.workers or 1)

    def count_workers(self, batch_count: int, gpu: bool) -> int:
        """Return how many of `batch_count` batches run at once. By default each GPU takes one, if `gpu`."""
        return min(self.workers or (gpu and len(gpus.list_visible())) or 1, batch_count)

    def _finishing(self, batches: list[Batch], lightweight: bool, gpu: bool) -> Iterator[tuple[int, list[Any]]]:
        workers = self.count_workers(len(batches), gpu)
        if workers <= 1 and not self.is_isolated:
            yield from enumerate(batch.call() for batch in batches)
            return
        environments = list(islice(cycle((gpu and gpus.list_visible().values()) or [{}]), workers))
        try:
            with closing(_Workers(batches)) as running:
                yield from running.execute_lightweight(environments) if lightweight else running.execute(environments)
        except Died as error:
            raise UavbenchError(
                "A worker process died, perhaps for lack of memory. Finished work is kept: run the command again, "
                "with fewer --workers."
            ) from error


class _Workers:
    """Processes that take batches from one queue. A thread of this process starts and feeds each."""

    def __init__(self, batches: list[Batch]) -> None:
        self._batches, self._unreported_count = batches, len(batches)
        self._pending: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._completed: queue.SimpleQueue[Completed | BaseException] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._children: list[Child] = []
        self._closed, self._children_lock = threading.Event(), threading.Lock()
        for index in range(len(batches)):
            self._pending.put(index)

    def execute(self, environments: list[dict[str, str]]) -> Iterator[Completed]:
        """Start a process for each of `environments`, and yield every unreported batch as it completes."""
        for environment in environments:
            self._start_worker(environment, delay_s=0)
        while self._unreported_count:
            with suppress(queue.Empty):
                yield self._get_completed()

    def execute_lightweight(self, environments: list[dict[str, str]]) -> Iterator[Completed]:
        """Like `execute`, but this process is the first worker for `IN_PROCESS_S`, so short jobs await no import.

        A process then replaces it, because nothing is yielded while it runs a batch.
        """
        # Otherwise each of N workers starts N BLAS threads as it imports NumPy.
        first, *others = ({"OPENBLAS_NUM_THREADS": "1"} | environment for environment in environments)
        for environment in others:
            self._start_worker(environment, START_DELAY_S)
        deadline = time.monotonic() + IN_PROCESS_S
        while time.monotonic() < deadline and (index := self._take_pending()) is not None:
            self._completed.put((index, self._batches[index].call()))
            while not self._completed.empty():
                yield self._get_completed()
        yield from self.execute([first])

    def close(self) -> None:
        """Stop every process, busy or not, and wait for the threads."""
        with self._children_lock:
            self._closed.set()
        close_children(self._children)
        for thread in self._threads:
            thread.join()

    def _take_pending(self) -> int | None:
        try:
            return self._pending.get_nowait()
        except queue.Empty:
            return None

    def _get_completed(self) -> Completed:
        completed = self._completed.get(timeout=POLL_INTERVAL_S)
        if isinstance(completed, BaseException):
            raise completed
        self._unreported_count -= 1
        return completed

    def _start_worker(self, environment: Mapping[str, str], delay_s: float) -> None:
        thread = threading.Thread(target=self._feed_worker, args=(environment, delay_s), daemon=True)
        thread.start()
        self._threads.append(thread)

    def _feed_worker(self, environment: Mapping[str, str], delay_s: float) -> None:
        try:
            self._closed.wait(delay_s)
            with self._children_lock:
                if self._closed.is_set() or self._pending.empty():
                    return
                child = Child(os.environ | environment, sys.path)
                self._children.append(child)
            if delay_s:  # it must not hold a batch, while it imports, that this process could have run
                answer(child.call(pickle.dumps(partial(_import_modules, pickle.dumps(self._batches[-1].call)))))
            while (index := self._take_pending()) is not None:
                self._completed.put((index, answer(child.call(pickle.dumps(self._batches[index].call)))))
        except BaseException as error:
            self._completed.put(error)


def _import_modules(pickled_call: bytes) -> None:
    """Unpickling a call imports the modules that define it."""
    pickle.loads(pickled_call)
