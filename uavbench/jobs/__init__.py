"""Run independent jobs: in this process, in others on this machine, or on a Dask cluster."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

type Scheduler = Any  # an address, a scheduler file, or a Dask client or cluster


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@dataclass(frozen=True)
class Batch:
    call: Callable[[], list[Any]]  # it can be pickled
    needs: Iterable[Path]


def _each_of[Job, Outcome](function: Callable[[Job], Outcome], jobs: Sequence[Job]) -> list[Outcome]:
    return list(map(function, jobs))


@cache
def _get_threadpool_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _map_with_one_blas_thread[Job, Outcome](function: Callable[[Job], Outcome], jobs: Sequence[Job]) -> list[Outcome]:
    """The last digits of a sum may depend on the thread count, and must not depend on the process that runs a job."""
    with _get_threadpool_controller().limit(limits=1, user_api="blas"):
        return _each_of(function, jobs)


class Pool(ABC):
    place: str  # for estimates of time

    @property
    @abstractmethod
    def most_batches(self) -> int:
        """Enough to keep every worker busy to the end, and so few that handing them out costs little."""

    def batched[Job](self, jobs: Sequence[Job]) -> list[Sequence[Job]]:
        size = 1 + len(jobs) // self.most_batches
        return [jobs[first : first + size] for first in range(0, len(jobs), size)]

    def run[Job, Outcome](
        self,
        function: Callable[[Job], Outcome],
        batches: Sequence[Sequence[Job]],
        *,
        needs: Callable[[Job], Iterable[Path]] = lambda job: (),
        lightweight: bool = False,
        gpu: bool = False,
    ) -> Iterator[tuple[Job, Outcome]]:
        """Yield each job with its outcome as its batch finishes. An error or Ctrl-C stops every job at once.

        A batch may be run twice, so a job must skip what it has finished. `needs` gives the paths that a worker must
        see. `lightweight` marks jobs that use neither torch nor a user's code: they get one BLAS thread, and
        this process runs them too while its workers start. With `gpu`, a batch sees one of its machine's GPUs.
        """
        map_jobs = _map_with_one_blas_thread if lightweight else _each_of
        todo = [Batch(partial(map_jobs, function, each), chain.from_iterable(map(needs, each))) for each in batches]
        for number, outcomes in self._finishing(todo, lightweight, gpu):
            yield from zip(batches[number], outcomes)

    @abstractmethod
    def _finishing(self, batches: list[Batch], lightweight: bool, gpu: bool) -> Iterator[tuple[int, list[Any]]]:
        """Each batch's position and outcomes."""


def pool(workers: int | None, scheduler: Scheduler = None) -> AbstractContextManager[Pool]:
    """Without `workers`, there is one, or one a GPU for jobs that use them."""
    if scheduler is None:
        from uavbench.jobs.local import Local

        return nullcontext(Local(workers))
    from uavbench.jobs.cluster import connected

    return connected(scheduler)
