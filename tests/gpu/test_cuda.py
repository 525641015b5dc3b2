"""These need a CUDA device, and skip without one."""

import gc
import json
import subprocess
import sys

import numpy as np
import pytest
import torch

import uavbench
from tests.models.test_rsp import KINDS
from uavbench.environment.report import DEFAULT_MODELS, VISION_MODELS
from uavbench.environment.steps import build_task, generate_segments
from uavbench.errors import UavbenchError
from uavbench.models import training
from uavbench.models.base import Workspace, build
from uavbench.models.segments import Feed, Segments
from uavbench.models.training import Trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")

NETWORKS = [name for name in (*DEFAULT_MODELS, *VISION_MODELS) if name != "psd-linear"]


@pytest.fixture
def limit_memory():
    def set_limit(byte_count):
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(min(byte_count / torch.cuda.mem_get_info()[1], 1.0))

    yield set_limit
    set_limit(np.inf)


def fit_model(name, directory, budget="cpu", segment_count=22, **training_overrides):
    task = build_task(name, budget, **training_overrides)
    task = task.model_copy(update={"budget": task.budget.model_copy(update={"steps": None})})
    model, segments, workspace = (
        build(task, "cuda"),
        generate_segments(task, segment_count),
        Workspace(directory, directory),
    )
    # The teacher's cache needs a store.
    model.network.before_training = lambda train, workspace: model.network.before_training_seconds(train)
    model.fit(segments, segments, workspace)
    assert workspace.notes["deterministic"]
    assert np.isfinite(model.predict(segments).score).all()
    return model


@pytest.mark.parametrize("name", NETWORKS)
def test_recomputation_keeps_the_weights(name, tmp_path, monkeypatch):
    states = []
    for share in (1, 0):
        monkeypatch.setattr(training, "MAX_SHARE_WITHOUT_RECOMPUTATION", share)
        states.append(fit_model(name, tmp_path / str(share), epochs=3, batch_size=8).state())
    np.testing.assert_equal(*states)


@pytest.mark.parametrize("name", [*NETWORKS, "mrs-net-transformer", "mrs-net-rf-uavnet"])
def test_the_paper_budget_trains_in_float32_on_a_small_card(name, tmp_path, limit_memory):
    """A gigabyte of each card is left for CUDA's context."""
    limit_memory(15e9 if name == "mrs-net" else 7e9)
    batch_size = build_task(name, "paper").recipe.training.batch_size
    model = fit_model(name, tmp_path, "paper", batch_size, epochs=2, precision="float32")
    assert model.settings.batch_size == batch_size


def test_running_out_of_memory_gives_the_remedy(tmp_path, limit_memory):
    limit_memory(1e9)
    with pytest.raises(UavbenchError, match=r"mrs-net ran out of GPU memory.*--set batch_size=8"):
        fit_model("mrs-net", tmp_path, "paper", 16, epochs=1)


def test_streamed_and_resident_segments_give_the_same_weights(tones, tmp_path, monkeypatch):
    rows = np.arange(len(tones))
    segments, states = Segments(Feed(tones, "signal", snr_db=0), rows, rows % 4), []
    task = build_task("ge-osr", "smoke").model_copy(update={"points": tones.points})
    task = task.model_copy(update={"budget": task.budget.model_copy(update={"steps": 40})})
    plan_memory = Trainer.plan_memory
    for factor in (1, 0):
        monkeypatch.setattr(Trainer, "plan_memory", lambda *arguments, factor=factor: factor * plan_memory(*arguments))
        model = build(task, "cuda")
        model.fit(segments, segments, Workspace(tmp_path / str(factor), tmp_path))
        states.append(model.state())
    np.testing.assert_equal(*states)


@pytest.mark.parametrize("channels", [2, 4])
def test_the_teacher_kernel(channels):
    pytest.importorskip("tests.gpu.kernel_checks").check_teacher("cuda", KINDS, channels, (32, 64, 100), 2048)


MODULE = """
from torch import nn

class Stretching(nn.Sequential):
    def __init__(self, classes):
        super().__init__(nn.Conv1d(2, 4, 8, 8), nn.Upsample(50, mode="linear"), nn.Flatten(), nn.Linear(200, classes))
"""


def test_a_nondeterministic_module_trains_and_its_result_says_so(tones, tmp_path):
    (tmp_path / "stretching.py").write_text(MODULE)
    result = uavbench.evaluate("closed-622", tones, f"{tmp_path}/stretching.py:Stretching", budget="smoke")
    assert result.runs[0].notes["deterministic"] is False
    assert "upsample_linear1d_backward" in result.runs[0].notes["nondeterminism"]


SCRIPT = """
import json, sys, torch, uavbench
result = uavbench.evaluate("openset-4k2u", sys.argv[1], "ge-osr", workers=2, set={"epochs": 2, "max_runs": 2})
print(json.dumps([torch._C._cuda_hasPrimaryContext(0), result.hardware["device"]]))
"""


def test_the_runtime_estimate_leaves_the_gpu_to_the_workers(tones):
    process = subprocess.run([sys.executable, "-c", SCRIPT, tones.path], capture_output=True, text=True)
    assert "They will take about" in process.stderr
    assert json.loads(process.stdout) == [False, "cuda"], process.stderr
