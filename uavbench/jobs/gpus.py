"""Give a process one of its machine's GPUs, or one MIG slice."""

import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path

from uavbench.files import acquire_lock

CUDA_VARIABLE, HIP_VARIABLE = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"

Environment = dict[str, str]


@functools.cache
def list_visible() -> dict[str, Environment]:
    """Map a unique id of each GPU or MIG slice that this process may use to the variables that select only it."""
    import torch

    if not torch.cuda.is_available():
        return {}
    # ROCm obeys both variables, the first one before the second.
    variables = [HIP_VARIABLE, CUDA_VARIABLE] if torch.version.hip else [CUDA_VARIABLE]
    indices = range(torch.cuda.device_count())
    selection = next((os.environ[variable] for variable in variables if os.environ.get(variable)), None)
    names = [name.strip() for name in selection.split(",")] if selection else list(map(str, indices))
    # CUDA shows a process only one of its MIG slices, so torch cannot count them.
    slices = {} if torch.version.hip else _list_mig_slices()
    if any(name.startswith("MIG-") for name in names):
        names_by_id = {name: name for name in names}
    elif any(slices.values()):
        selected = [gpu for gpu in slices if not selection or any(n == gpu[0] or gpu[1].startswith(n) for n in names)]
        names_by_id = {uuid: uuid for gpu in selected for uuid in slices[gpu] or [gpu[1]]}
    else:
        properties = map(torch.cuda.get_device_properties, indices)  # some AMD cards all report the same UUID
        names_by_id = {f"{gpu.uuid}-{gpu.pci_bus_id}-{gpu.pci_device_id}": name for gpu, name in zip(properties, names)}
    return {gpu_id: dict.fromkeys(variables, name) for gpu_id, name in names_by_id.items()}


def _list_mig_slices() -> dict[tuple[str, str], list[str]]:
    """Map each NVIDIA GPU's index and UUID to the UUIDs of its MIG slices, of which most have none."""
    program = shutil.which("nvidia-smi")
    listing = subprocess.run([program, "-L"], capture_output=True).stdout.decode(errors="replace") if program else ""
    gpus = re.findall(r"^GPU (\d+):.*\(UUID: (GPU-[^)]+)\)((?:\s+MIG .*)*)", listing, re.MULTILINE)
    return {(index, uuid): re.findall(r"\(UUID: (MIG-[^)]+)\)", lines) for index, uuid, lines in gpus}


@contextmanager
def reserve_gpu(candidates: dict[str, Environment], is_cancelled: Callable[[], bool]) -> Iterator[Environment]:
    """Wait for one of `candidates` that no other job on this machine holds, and yield the variables that select it.

    Raises:
        CancelledError: If `is_cancelled` returns True while all are held.
    """
    user = "user" if sys.platform == "win32" else os.getuid()  # on Windows each user has a temporary directory
    while candidates:
        for gpu_id, environment in candidates.items():
            lock_path = Path(tempfile.gettempdir(), f"uavbench-{user}-gpu-{gpu_id.replace('/', '-')}.lock")
            try:
                lock = acquire_lock(lock_path, timeout_s=0)
            except TimeoutError:
                continue
            with lock:
                yield environment
            return
        if is_cancelled():
            raise CancelledError
        time.sleep(0.5)
    yield {}
