"""Which GPUs jobs are spread over, with stand-ins for torch's view of them and for nvidia-smi."""

import subprocess
from types import SimpleNamespace

import pytest
import torch

from uavbench.jobs import gpus

CUDA, HIP = gpus.CUDA_VARIABLE, gpus.HIP_VARIABLE
WITHOUT_MIG = "GPU 0: NVIDIA L4 (UUID: GPU-aa)\nGPU 1: NVIDIA L4 (UUID: GPU-bb)\n"
WITH_MIG = """GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-aa)
  MIG 3g.20gb     Device  0: (UUID: MIG-a0)
  MIG 1g.5gb      Device  1: (UUID: MIG-a1)
GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-bb)
"""


@pytest.fixture
def list_environments(monkeypatch):
    def list_for(variables, device_count, listing="", hip_version=None):
        properties = [SimpleNamespace(uuid="same", pci_bus_id=index, pci_device_id=0) for index in range(device_count)]
        monkeypatch.setattr(torch.cuda, "is_available", lambda: device_count > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: device_count)
        monkeypatch.setattr(torch.cuda, "get_device_properties", properties.__getitem__)
        monkeypatch.setattr(torch.version, "hip", hip_version)
        monkeypatch.setattr(gpus.shutil, "which", lambda name: listing and name)
        monkeypatch.setattr(subprocess, "run", lambda *arguments, **options: SimpleNamespace(stdout=listing.encode()))
        for variable in (CUDA, HIP):
            monkeypatch.delenv(variable, raising=False)
        for variable, value in variables.items():
            monkeypatch.setenv(variable, value)
        return list(gpus.list_visible.__wrapped__().values())

    return list_for


@pytest.mark.parametrize(
    ("selection", "device_count", "listing", "expected"),
    [
        (None, 2, WITHOUT_MIG, ["0", "1"]),
        ("3, GPU-ab", 2, "", ["3", "GPU-ab"]),
        ("7,4,-1", 2, WITHOUT_MIG, ["7", "4"]),
        ("", 0, WITH_MIG, []),
        (None, 1, WITH_MIG, ["MIG-a0", "MIG-a1", "GPU-bb"]),
        ("0", 1, WITH_MIG, ["MIG-a0", "MIG-a1"]),
        ("GPU-b", 1, WITH_MIG, ["GPU-bb"]),
        ("MIG-a1,MIG-c0", 1, WITH_MIG, ["MIG-a1", "MIG-c0"]),
        ("MIG-a1,MIG-c0", 1, "", ["MIG-a1", "MIG-c0"]),
    ],
)
def test_nvidia_gpus_and_mig_slices(list_environments, selection, device_count, listing, expected):
    variables = {} if selection is None else {CUDA: selection}
    assert list_environments(variables, device_count, listing) == [{CUDA: name} for name in expected]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [({}, "01"), ({HIP: "2,5"}, "25"), ({CUDA: "3,4"}, "34"), ({HIP: "2,5", CUDA: "0,1"}, "25")],
)
def test_rocm_obeys_its_own_variable_first(list_environments, variables, expected):
    assert list_environments(variables, 2, hip_version="7.0") == [{HIP: name, CUDA: name} for name in expected]


def test_each_gpu_is_reserved_by_one_job():
    candidates = {"test-a": {CUDA: "0"}, "MIG-GPU-test/1/0": {CUDA: "1"}}
    with gpus.reserve_gpu(candidates, bool) as first, gpus.reserve_gpu(candidates, bool) as second:
        assert [first, second] == list(candidates.values())
    with gpus.reserve_gpu(candidates, bool) as again:
        assert again == first
