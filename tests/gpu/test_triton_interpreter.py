import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from uavbench.models.rsp import teacher

pytest.importorskip("triton")


def test_the_gpu_teacher_matches_its_reference_in_the_interpreter():
    """Triton reads the variable as it is imported, so this needs a process of its own."""
    command = [sys.executable, "-m", "tests.gpu.kernel_checks", "cpu"]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    process = subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_the_teacher_falls_back_to_the_cpu_where_its_kernel_fails(capsys):
    """Outside the interpreter, Triton cannot take a CPU tensor."""
    assert not teacher._verify_gpu_kernel(torch.device("cpu"))
    assert "The RSP teacher runs on the CPU" in capsys.readouterr().err
