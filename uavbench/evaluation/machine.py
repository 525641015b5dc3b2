"""What a result records about where it was made."""

import platform
import re
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import uavbench
from uavbench import jobs


@cache
def get_library_versions() -> dict[str, str]:
    return {name: version(name) for name in ("numpy", "torch", "numba", "scikit-learn")}


def versions() -> dict[str, str]:
    return {"uavbench": uavbench.__version__, "python": platform.python_version(), **get_library_versions()}


def hardware(device: str = "cpu") -> dict[str, Any]:
    processor = platform.processor() or platform.machine()
    if sys.platform == "linux" and (named := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())):
        processor = named[1]
    found = {"device": device, "cpu": processor, "cores": jobs.cores(), "system": platform.system()}
    if device.startswith("cuda"):
        import torch

        found["gpu"] = torch.cuda.get_device_name(device)
    return found
