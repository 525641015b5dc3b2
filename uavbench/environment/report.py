"""Describe the machine, check each model on it, and put both into a report."""

import os
import platform
import re
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
import torch

import uavbench
from uavbench import console
from uavbench.environment.steps import ModelCheck, check_model
from uavbench.errors import UavbenchError
from uavbench.evaluation import machine
from uavbench.models import devices
from uavbench.models.recipe import load_budget, load_model
from uavbench.sources.libarchive_backend import INSTALL_INSTRUCTIONS, describe_support

# One model for each network, backbone and loss. The other built-in ones are variants of these.
DEFAULT_MODELS = (
    *("psd-linear", "burstnet", "ge-osr", "openmax", "arpl", "proser", "cssr", "s3r", "resnet1d", "gru", "mcldnn"),
    *("iqformer", "mrs-net", "sr-cnn", "rf-uavnet", "conv-transformer"),
)
VISION_MODELS = ("resnet18", "swin")
LIBRARIES = (
    *("torch", "triton", "torchvision", "numpy", "scipy", "numba", "scikit-learn", "pandas", "pyarrow", "h5py", "zarr"),
    *("distributed", "onnx"),
)
VARIABLE_PATTERN = r"(CUDA|HIP|ROCR)_VISIBLE_DEVICES|(OMP|MKL|OPENBLAS|NUMBA)_NUM_THREADS|PYTORCH_\w+|CUBLAS_\w+"
ROW_FORMAT = "{:18} {:15} {:9} {:>10} {:>11} {:>10}  {}"


@dataclass
class EnvironmentReport:
    """What `check_environment` found. `str` gives the text for a bug report."""

    lines: list[str] = field(default_factory=list)
    checks: dict[str, ModelCheck] = field(default_factory=dict)  # of the models that passed, by name
    failures: dict[str, str] = field(default_factory=dict)  # the cause, by the name of what failed

    @property
    def failed(self) -> bool:
        """Whether the device or any model failed."""
        return bool(self.failures)

    def __str__(self) -> str:
        return "\n".join(self.lines)


def check_environment(
    device: str = "auto", model: Any = (), *, show: Callable[[str], None] = lambda line: None
) -> EnvironmentReport:
    """Describe this machine, and train each model for a few steps on `device` to compare them with the CPU's.

    Args:
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        model: One model or several, in any form that `evaluate` takes. Default: one of each built-in kind.
        show: Called with each line of the report as soon as it is known.

    Returns:
        The report. A missing device and a failing model are in its `failures`, and are not raised.

    Raises:
        UsageError: If a model is unknown.
    """
    models = list(model) if isinstance(model, list | tuple) else [model]
    models = models or [*DEFAULT_MODELS, *VISION_MODELS * (_get_version("torchvision") is not None)]
    models_by_name = {load_model(entry, load_budget("cpu")).name: entry for entry in models}
    report = EnvironmentReport()

    def add_line(line: str) -> None:
        report.lines.append(console.printable(line).rstrip())
        show(report.lines[-1])

    for label, text in _describe_machine():
        add_line(f"{label:10} {text}")
    try:
        target = devices.choose_device(device)
    except UavbenchError as error:
        report.failures[device] = str(error)
        add_line(f"FAILED: {error}")
        return report
    add_line(f"\nSteps on {target}, compared with torch's stock float32 operators on the CPU. The input is simulated.")
    add_line(ROW_FORMAT.format("Model", "Input", "Precision", "Step", "Peak memory", "Difference", ""))
    for name, entry in models_by_name.items():
        try:
            report.checks[name] = check_model(entry, target)
            add_line(_format_row(name, report.checks[name]))
        except Exception as error:  # finding these is the command's purpose
            report.failures[name] = _describe_error(error)
            add_line(f"{name:18} FAILED: {report.failures[name]}")
    add_line(f"{len(report.checks)} of {len(models_by_name)} models passed.")
    return report


def _get_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _describe_machine() -> Iterator[tuple[str, str]]:
    yield "uavbench", uavbench.__version__
    yield "Python", f"{platform.python_version()} on {platform.platform()}"
    yield "Libraries", ", ".join(f"{name} {_get_version(name) or 'absent'}" for name in LIBRARIES)
    runtime = f"ROCm {torch.version.hip}" if torch.version.hip else torch.version.cuda and f"CUDA {torch.version.cuda}"
    yield "torch", f"built for {runtime or 'neither CUDA nor ROCm'}, {torch.get_num_threads()} threads"
    hardware = machine.hardware()
    yield "cpu", f"{hardware['cpu']}, {hardware['cores']} cores, {console.size(psutil.virtual_memory().total)}"
    for name in devices.list_devices()[1:]:
        if name == "mps":
            yield name, console.size(torch.mps.recommended_max_memory())
        else:
            gpu = torch.cuda.get_device_properties(name)
            yield name, f"{gpu.name}, {console.size(gpu.total_memory)}, capability {gpu.major}.{gpu.minor}"
    decoders = describe_support()
    yield "Archives", "; ".join(f"{kind}: {Path(name or 'not readable').name}" for kind, name in decoders.items())
    if not all(decoders.values()):
        yield "", INSTALL_INSTRUCTIONS
    variables = [f"{name}={value}" for name, value in os.environ.items() if re.fullmatch(VARIABLE_PATTERN, name)]
    yield "Variables", " ".join(sorted(variables)) or "none set"


def _format_row(name: str, check: ModelCheck) -> str:
    return ROW_FORMAT.format(
        name,
        "x".join(map(str, check.input_shape)),
        check.precision,
        f"{1e3 * check.step_seconds:.1f} ms",
        "" if check.peak_bytes is None else console.size(check.peak_bytes),
        "" if check.difference is None else f"{check.difference:.0e}",
        ", ".join(check.remarks),
    )


def _describe_error(error: Exception) -> str:
    """An unexpected error is given with its innermost frame, without the user's directories."""
    if isinstance(error, UavbenchError):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {str(error).strip()} ({Path(frame.filename).name}, line {frame.lineno})"
