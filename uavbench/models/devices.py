"""Choose the device and the precision, copy to the device, and make torch deterministic on it."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
import torch.utils.deterministic

from uavbench import console
from uavbench.errors import UsageError
from uavbench.models.seeding import seed_host_generators

DETERMINISM_DEVICES = ("cuda",)  # where determinism has to be requested


def list_devices() -> list[str]:
    """Return the name of each device that torch can use, the CPU first."""
    cuda_names = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    return ["cpu", *cuda_names, *["mps"] * torch.backends.mps.is_available()]


def choose_device(name: str) -> torch.device:
    """Return the device called `name`, where "auto" is an accelerator if there is one.

    Raises:
        UsageError: If this machine has no such device.
    """
    if name == "cpu":
        return torch.device(name)
    names = list_devices()
    if name == "auto":
        name = names[:2][-1].partition(":")[0]
    if name.removesuffix(":0") not in [available.removesuffix(":0") for available in names]:
        raise UsageError(f"The device {name!r} is not available. This machine has: {', '.join(names)}.")
    return torch.device(name)


def has_native_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def get_available_memory(device: torch.device) -> int:
    """Return the bytes that tensors can still take on an accelerator, including what torch has cached."""
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    free_bytes, total_bytes = torch.cuda.mem_get_info(device)
    limit = total_bytes * torch.cuda.get_per_process_memory_fraction(device.index)
    return int(min(free_bytes + torch.cuda.memory_reserved(device), limit)) - torch.cuda.memory_allocated(device)


def move_module(module: torch.nn.Module, device: torch.device) -> None:
    """Move `module` to `device`.

    Raises:
        UsageError: If `device` is MPS and the module holds a tensor in double precision, which MPS lacks.
    """
    for name, tensor in (*module.named_parameters(), *module.named_buffers()) if device.type == "mps" else ():
        if tensor.dtype in (torch.float64, torch.complex128):
            raise UsageError(f"{name} is {tensor.dtype}, which MPS lacks. Use single precision, or --device cpu.")
    module.to(device)


def copy_to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Return `array` as a tensor on `device`.

    Only a copy from pinned memory is non-blocking, since CUDA's allocator keeps that alive until the copy ends. On
    MPS a non-blocking copy could read the array after it is freed.
    """
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


@contextmanager
def seed_generators(seed: int, device: torch.device) -> Iterator[None]:
    """Seed Python's, NumPy's and torch's generators for the CPU and `device`, and restore their states afterwards."""
    is_cuda, is_mps = device.type == "cuda", device.type == "mps"
    with torch.random.fork_rng([device] if is_cuda or is_mps else [], device_type="mps" if is_mps else "cuda"):
        torch.default_generator.manual_seed(seed)
        if is_cuda:
            torch.cuda.manual_seed(seed)
        if is_mps:
            torch.mps.manual_seed(seed)
        with seed_host_generators(seed):
            yield


def select_device(device: torch.device) -> AbstractContextManager[object]:
    """Make `device` the current one within the block. Triton uses the current device."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


class Determinism:
    """Runs functions with deterministic algorithms, until one of them needs an operator that has none."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.failure = "torch does not enforce determinism on MPS" if device.type == "mps" else None

    def run[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Return `function(*arguments)`. If torch refuses an operator, record it in `failure` and call it again."""
        if self.device.type not in DETERMINISM_DEVICES:
            return function(*arguments)
        if self.failure is None:
            try:
                with _set_determinism(True):
                    return function(*arguments)
            except RuntimeError as error:
                if "determinis" not in str(error).lower():
                    raise
                self.failure = re.split(r", but |\. ", str(error), maxsplit=1)[0]
                console.say(f"This model is not deterministic here, and its result says so: {self.failure}.")
        with _set_determinism(False):
            return function(*arguments)


@contextmanager
def _set_determinism(is_enabled: bool) -> Iterator[None]:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    cudnn: Any = torch.backends.cudnn
    options: Any = torch.utils.deterministic
    previous = torch.get_deterministic_debug_mode(), cudnn.benchmark, options.fill_uninitialized_memory
    torch.set_deterministic_debug_mode("error" if is_enabled else "default")
    # Benchmarking may choose another algorithm in each process, and filling costs a pass over every new tensor.
    cudnn.benchmark = options.fill_uninitialized_memory = False
    try:
        yield
    finally:
        mode, cudnn.benchmark, options.fill_uninitialized_memory = previous
        torch.set_deterministic_debug_mode(mode)
