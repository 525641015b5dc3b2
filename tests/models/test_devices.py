"""The parts of training on an accelerator that a CPU can run too."""

import pickle
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import uavbench
from tests.models.tasks import make
from uavbench import memory
from uavbench.errors import UavbenchError, UsageError
from uavbench.models import activations, ct_trunk, devices, loading, segments
from uavbench.models.kernels.common import use_stock_operators
from uavbench.models.network import Batch
from uavbench.models.segments import Feed, Segments

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("mr-spherical", {"points": 2176, "fft_divisor": 32}),
        ("conv-transformer", {"points": 2176, "fft_divisor": 32}),
        ("resnet18", {"points": 1088, "fft_divisor": 32}),
        ("iqformer", {"points": 64}),
    ],
)
def test_recomputation_keeps_the_weights_and_batch_statistics(name, overrides):
    states, saved_bytes = [], []
    for is_recomputed in (False, True):
        model = make(name, **overrides)
        for module in model.network.get_recomputable_modules() if is_recomputed else ():
            activations.enable_recomputation(module)
        with devices.seed_generators(0, CPU), use_stock_operators():
            batch = Batch(torch.randn(8, 2, overrides["points"]), torch.arange(8) % 4, torch.arange(8), 1)
            for _ in range(2):
                model.step(batch, 1e-3)
            states.append(model.state())
            saved_bytes.append(activations.count_saved_bytes(lambda: model.network.loss(batch)))  # noqa: B023
    np.testing.assert_equal(*states)
    assert saved_bytes[1] < 0.6 * saved_bytes[0]


def test_saved_bytes_count_each_storage_once():
    x = torch.ones(1000, requires_grad=True)
    assert activations.count_saved_bytes(lambda: (x * x[:]).exp().sum()) == 2 * 4000


@pytest.mark.parametrize(("steps", "length"), [(256, 512), (7, 13)])
def test_the_interpolation_matrix_equals_linear_interpolation(steps, length):
    x = torch.randn(2, steps, 3)
    expected = torch.nn.functional.interpolate(x.mT, length, mode="linear").mT
    torch.testing.assert_close(ct_trunk.multiply_by_interpolation_matrix(x, length), expected)


MODULES = """
import numpy as np
import torch
from torch import nn

class Linear(nn.Module):
    def __init__(self, points, classes):
        super().__init__()
        self.head = nn.Linear(points, classes)

    def forward(self, x):
        return self.head(x[:, 0])

class Putting(Linear):
    def forward(self, x):
        return super().forward(x.clone().put_(torch.tensor([0]), torch.ones(1)))

class Oversized(Linear):
    def forward(self, x):
        if self.training:
            ALLOCATION
        return super().forward(x)
"""


def evaluate_module(store, directory, name, allocation="pass"):
    (directory / "modules.py").write_text(MODULES.replace("ALLOCATION", allocation))
    return uavbench.evaluate("closed-622", store, f"{directory}/modules.py:{name}", budget="smoke", device="cpu")


def test_a_result_records_whether_a_module_was_deterministic(tones, tmp_path, monkeypatch):
    """torch refuses `put_` in deterministic mode on a CPU too."""
    monkeypatch.setattr(devices, "DETERMINISM_DEVICES", ("cpu",))
    assert evaluate_module(tones, tmp_path, "Linear").runs[0].notes["deterministic"] is True
    notes = evaluate_module(tones, tmp_path, "Putting").runs[0].notes
    assert notes["deterministic"] is False
    assert notes["nondeterminism"] == "put_ does not have a deterministic implementation"
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize(
    ("allocation", "kind"),
    [
        ("torch.empty(2**58)", "main"),
        ("np.empty(2**58)", "main"),
        ("raise torch.OutOfMemoryError('CUDA out of memory. Tried to allocate 2 GiB')", "GPU"),
        ("raise RuntimeError('MPS backend out of memory')", "GPU"),
        ("raise RuntimeError('CUDA error: CUBLAS_STATUS_ALLOC_FAILED')", "GPU"),
    ],
)
def test_running_out_of_memory_gives_the_remedy(tones, tmp_path, allocation, kind):
    with pytest.raises(UavbenchError, match=f"ran out of {kind} memory.*--set batch_size=4 in place of 8"):
        evaluate_module(tones, tmp_path, "Oversized", allocation)


def test_double_precision_is_refused_by_name_on_mps():
    with pytest.raises(UsageError, match=r"weight is torch\.float64"):
        devices.move_module(torch.nn.Linear(2, 2).double(), torch.device("mps"))


@pytest.mark.parametrize(
    ("available", "name", "expected"),
    [(["cpu"], "auto", "cpu"), (["cpu", "mps"], "auto", "mps"), (["cpu", "cuda:0", "cuda:1"], "auto", "cuda")],
)
def test_auto_prefers_an_accelerator(monkeypatch, available, name, expected):
    monkeypatch.setattr(devices, "list_devices", lambda: available)
    assert devices.choose_device(name) == torch.device(expected)


@pytest.fixture
def noisy(tones, monkeypatch):
    """Labelled segments that count as large, and the number of rows in each read of the store."""
    monkeypatch.setattr(segments, "SMALL_BYTES", 0)
    monkeypatch.setattr(memory, "get_spare_bytes", lambda: 1 << 30)
    read, row_counts = Feed.read, []
    monkeypatch.setattr(Feed, "read", lambda feed, rows: row_counts.append(len(rows)) or read(feed, rows))
    rows = np.arange(len(tones))[::-1]
    return Segments(Feed(tones, "signal", snr_db=0), rows, rows % 4), row_counts


def test_noise_is_computed_once_for_each_row(noisy, tones):
    data, row_counts = noisy
    for positions in ([3, 1, 3], [1, 2], [2, 3, 1]):
        x = data.read(np.array(positions))
        np.testing.assert_array_equal(x, tones.read(data.rows[positions], snr_db=0))
        x[:] = 0  # which must not reach the cache
    assert row_counts == [2, 1]
    assert len(pickle.dumps(data)) < len(data) * data.row_bytes / 10


def test_the_cache_stops_growing_when_memory_is_short(noisy, tones, monkeypatch):
    data, row_counts = noisy
    data.read(slice(2))
    monkeypatch.setattr(memory, "get_spare_bytes", lambda: 0)
    for positions in (slice(4), slice(4), slice(2)):
        np.testing.assert_array_equal(data.read(positions), tones.read(data.rows[positions], snr_db=0))
    assert row_counts == [2, 4, 4]


def test_resident_segments_equal_those_of_the_store(noisy, tones):
    data, row_counts = noisy
    loader, batches = loading.Loader(data, CPU), [np.array([5, 0, 5]), np.array([179])]
    loader.make_resident()
    for batch, (x, labels, positions) in zip(batches, loader.iterate_batches(batches), strict=True):
        np.testing.assert_array_equal(x, tones.read(data.rows[batch], snr_db=0))
        assert (labels.tolist(), positions.tolist()) == (data.labels[batch].tolist(), batch.tolist())
    np.testing.assert_array_equal(torch.cat(list(loader.iterate_samples(7))), tones.read(data.rows, snr_db=0))
    assert sum(row_counts) == len(data)


def test_prefetching_reads_ahead_and_keeps_the_order():
    second_is_read = threading.Event()

    def read(batch):
        if batch == 1:
            second_is_read.set()
        return batch

    batches = loading.prefetch_batches(read, range(50))
    assert next(batches) == 0
    assert second_is_read.wait(30)
    assert list(batches) == list(range(1, 50))


@pytest.mark.parametrize(
    ("membership", "directory", "limit_file", "usage_key"),
    [
        ("0::/job/step", "job", "memory.max", "anon"),
        ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_spare_memory_respects_a_cgroup_limit(tmp_path, monkeypatch, membership, directory, limit_file, usage_key):
    (tmp_path / directory / "step").mkdir(parents=True)
    (tmp_path / directory / "step" / limit_file).write_text("max\n")
    (tmp_path / directory / limit_file).write_text("1000000\n")
    (tmp_path / directory / "memory.stat").write_text(f"file 900000\n{usage_key} 50000\n")
    (tmp_path / "cgroup").write_text(f"2:cpu,cpuacct:/other\n{membership}\n")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=10**9, available=10**9))
    assert memory.get_spare_bytes() == pytest.approx(1_000_000 * (1 - memory.RESERVED_SHARE) - 50_000, abs=1)
