"""How kernels are compiled and launched, and where they replace torch's stock operators."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np
import torch

inline = numba.njit(inline="always", fastmath=True, error_model="numpy")
# A function that is not inlined is optimized once alone and once in each caller. The process that compiles it would
# run another copy than those that load the cache, and round differently.
serial = numba.njit(cache=True, forceinline=True, fastmath=True, error_model="numpy")
parallel = numba.njit(cache=True, fastmath=True, error_model="numpy", parallel=True)

_use_stock_operators = False


@contextmanager
def use_stock_operators() -> Iterator[None]:
    """Turn uavbench's kernels off within the block, which gives a reference to compare them with."""
    global _use_stock_operators
    previous, _use_stock_operators = _use_stock_operators, True
    try:
        yield
    finally:
        _use_stock_operators = previous


def can_replace_operators() -> bool:
    """Return False while a network is traced or compiled, and within `use_stock_operators`."""
    return not (_use_stock_operators or torch.jit.is_tracing() or torch.compiler.is_compiling())


def supports_cpu_kernel(x: torch.Tensor) -> bool:
    """Return whether a numba kernel can take `x`: float32 on a CPU, outside autocast."""
    is_cpu_float32 = x.device.type == "cpu" and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return is_cpu_float32 and can_replace_operators()


def launch(kernel: Any, *arguments: Any) -> None:
    """Run a numba kernel on tensors, with as many threads as torch uses."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    # Starting numba's pool resets the OpenMP setting that it shares with torch.
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    kernel(*(each.detach().numpy() if isinstance(each, torch.Tensor) else each for each in arguments))


Array = np.ndarray
