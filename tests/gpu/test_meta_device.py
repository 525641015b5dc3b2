"""What a GPU would refuse or lack the memory for, found on torch's `meta` device, which computes only shapes."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from uavbench import recipes
from uavbench.environment.modes import PeakMemory
from uavbench.environment.steps import build_task
from uavbench.models import devices
from uavbench.models.base import build
from uavbench.models.network import Batch
from uavbench.models.segments import InMemory

META = torch.device("meta")
# From the documentation of `torch.use_deterministic_algorithms`, as prefixes of ATen's names.
NONDETERMINISTIC_OPERATORS = (
    *("upsample_linear1d_backward", "upsample_bicubic2d_backward", "upsample_trilinear3d_backward"),
    *("avg_pool3d_backward", "_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward"),
    *("adaptive_max_pool2d_backward", "fractional_max_pool", "max_unpool", "grid_sampler_2d_backward"),
    *("reflection_pad1d_backward", "reflection_pad2d_backward", "reflection_pad3d_backward", "nll_loss2d_forward"),
    *("_ctc_loss_backward", "put", "histc", "bincount", "kthvalue", "median", "scatter_reduce"),
)
# CUDA's context and cuDNN's workspaces take about a tenth of a card.
USABLE_BYTES = {8: 7.2e9, 16: 14.4e9}


class AcceleratorRules(TorchDispatchMode):
    """Fails on what CUDA or MPS refuses, and records in `host_dependencies` where a step waits for the host."""

    def __init__(self):
        super().__init__()
        self.host_dependencies = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        inputs = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
        is_on_device = any(tensor.is_meta for tensor in inputs)
        assert not (is_on_device and name.startswith(NONDETERMINISTIC_OPERATORS)), f"{name} is not deterministic"
        if is_on_device and name == "_local_scalar_dense":
            self.host_dependencies.add(name)
            return True  # which ends a recurrent network's backward pass after one stretch
        if is_on_device and name != "copy_":
            assert all(tensor.is_meta or not tensor.ndim for tensor in inputs), f"{name} mixes devices"
        result = func(*args, **kwargs or {})
        outputs = [value for value in tree_leaves(result) if isinstance(value, torch.Tensor)]
        for tensor in outputs:
            assert not (tensor.is_meta and tensor.dtype in (torch.float64, torch.complex128)), f"{name} gives float64"
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        if any(not tensor.is_meta and (tensor.ndim or is_random) for tensor in inputs + outputs):
            self.host_dependencies.add(name)
        return result


@contextmanager
def use_meta_device(available_bytes=80e9):
    """Autocast knows no meta device, so everything is float32, as on a card without bfloat16."""
    autocast = torch.autocast

    def run_fused_recurrence(module, x, state=None):
        """One operator, as in cuDNN. torch's fallback would dispatch each time step."""
        directions = 1 + module.bidirectional
        weight = sum(parameter.sum() for parameter in module.parameters())
        gates = (x[..., :1] * weight).expand(-1, -1, 6 * module.num_layers * directions * module.hidden_size).tanh()
        output = gates[..., : directions * module.hidden_size].contiguous()
        last = output[-1:].expand(module.num_layers, -1, -1) + (0 if state is None else sum(tree_leaves(state)))
        return output, (last, last) if isinstance(module, torch.nn.LSTM) else last

    def run_fused_attention(query, key, value):
        """CUDA's kernels save their inputs and output, and never the square matrix of weights."""
        return query * key + query * value

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "choose_device", lambda name: META)
        patch.setattr(devices, "get_available_memory", lambda device: available_bytes)
        patch.setattr(torch, "autocast", lambda *arguments, **options: autocast("cpu", enabled=False))
        patch.setattr(torch, "get_autocast_dtype", lambda device_type: torch.bfloat16)
        patch.setattr(torch, "is_autocast_enabled", lambda device_type: False)
        patch.setattr(torch.nn.LSTM, "forward", run_fused_recurrence)
        patch.setattr(torch.nn.GRU, "forward", run_fused_recurrence)
        patch.setattr(F, "scaled_dot_product_attention", run_fused_attention)
        yield


def list_distinct_networks():
    """Variants that differ only in their receivers, seed or FFT sizes run the same operators on less data."""
    names_by_structure = {}
    for name in sorted(recipes.names("models"), key=len):
        recipe = build_task(name, "paper").recipe
        settings = recipe.settings | {"fft_sizes": None}
        if recipe.training:
            names_by_structure.setdefault(recipes.digest(recipe.implementation, settings), name)
    return sorted(names_by_structure.values())


def build_on_meta_device(name):
    task = build_task(name, "paper")
    model, size = build(task, "meta"), task.recipe.training.batch_size
    if hasattr(model.network, "set_teacher_targets"):
        model.network.set_teacher_targets(np.zeros((size, 51)))
    labels = torch.zeros(size, dtype=torch.long, device=META)
    return model, Batch(torch.zeros(size, task.channels, task.points, device=META), labels, labels, 1000)


def measure_step(name, card_gb):
    with use_meta_device(USABLE_BYTES[card_gb]):
        model, batch = build_on_meta_device(name)
        x = np.zeros((4, *batch.x.shape[1:]), np.float32)
        model.plan_memory(InMemory(x, x.shape[2], "channel", np.zeros(4, int)), len(batch.x))
        with PeakMemory() as memory, AcceleratorRules() as rules:
            model.step(batch, 1e-3)
            model._forward(batch.x)
    return model, memory.peak_bytes, rules.host_dependencies


@pytest.mark.parametrize("name", list_distinct_networks())
def test_a_step_at_the_paper_budget_is_valid_on_an_8_gb_accelerator(name):
    model, peak_bytes, host_dependencies = measure_step(name, 8)
    assert peak_bytes + 3 * 4 * model.parameters < USABLE_BYTES[8]  # two moments and the best epoch's weights
    # A recurrent network reads its gradient, to stop once that has vanished.
    assert host_dependencies == ({"_local_scalar_dense"} if name in ("gru", "mcldnn") else set())


def test_mrs_net_would_not_fit_without_recomputation():
    with use_meta_device():
        model, batch = build_on_meta_device("mrs-net")
        with PeakMemory() as memory:
            model.step(batch, 1e-3)
    assert memory.peak_bytes > USABLE_BYTES[16]
    assert measure_step("mrs-net", 16)[0].recomputes_activations


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda x: F.interpolate(x, 8, mode="linear").sum().backward(), "not deterministic"),
        (lambda x: x + torch.ones(4), "mixes devices"),
        (lambda x: x.double(), "float64"),
    ],
)
def test_the_rules_catch_each_kind_of_fault(operation, message):
    with pytest.raises(AssertionError, match=message), AcceleratorRules():
        operation(torch.zeros(1, 1, 4, device=META, requires_grad=True))


@pytest.mark.parametrize("operation", [lambda x: x.sum().item(), lambda x: x * torch.rand(())])
def test_the_rules_record_host_dependencies(operation):
    with AcceleratorRules() as rules:
        operation(torch.zeros(4, device=META))
    assert rules.host_dependencies
