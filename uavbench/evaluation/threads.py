"""The number of CPU threads of a run. It sets the order of floating-point sums, and so changes a training's outcome."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module

from threadpoolctl import threadpool_info, threadpool_limits

from uavbench import jobs
from uavbench.models.recipe import ModelRecipe

_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def is_multithreaded(model: ModelRecipe) -> bool:
    """Return whether `model` is a network or a user's code. Every other model runs on one thread."""
    return bool(model.training or model.code)


def get_default_thread_count(model: ModelRecipe) -> int:
    """Return the thread count that torch, for a network, or else BLAS has in this process."""
    if model.training:
        return import_module("torch").get_num_threads()
    counts = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    return max(counts, default=jobs.cores())


@contextmanager
def use_thread_count(model: ModelRecipe, thread_count: int) -> Iterator[None]:
    """Run the block with `thread_count` threads in torch, BLAS and OpenMP, whatever the environment says."""
    # Only a loaded library can be limited.
    import_module("torch" if model.training else "scipy.linalg")
    with ExitStack() as stack:
        if model.code:
            model.code.load()
            stack.enter_context(_set_variables(thread_count))
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(thread_count)
        stack.enter_context(threadpool_limits(thread_count))
        yield


@contextmanager
def _set_variables(thread_count: int) -> Iterator[None]:
    """Limit the libraries that a user's model imports inside `fit`, and the processes that it starts."""
    previous = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    os.environ.update(dict.fromkeys(_VARIABLES, str(thread_count)))
    try:
        yield
    finally:
        for name in _VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(previous)
