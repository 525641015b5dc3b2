"""Each training slice's statistics, computed once for all folds, and the loss that aligns an embedding with them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from uavbench import console, files, recipes
from uavbench.dsp import hashing
from uavbench.models.base import Workspace
from uavbench.models.kernels.common import can_replace_operators
from uavbench.models.layers import cosines
from uavbench.models.loading import prefetch_batches
from uavbench.models.rsp import statistics, statistics_gpu
from uavbench.models.rsp.field import log_field
from uavbench.models.segments import Segments
from uavbench.models.stft import stft
from uavbench.models.weights import cached_array

SLICES_PER_FILE = 256  # the most that a crash loses
GPU_BATCH_POINTS = 1 << 20


def supports_gpu_kernel(device: torch.device) -> bool:
    """Return whether the teacher's Triton kernel runs on `device`."""
    return device.type == "cuda" and can_replace_operators() and _verify_gpu_kernel(device)


@functools.cache
def _verify_gpu_kernel(device: torch.device) -> bool:
    """Triton is absent on Windows, needs a C compiler and supports only recent GPUs. It must also match the CPU."""
    spectrogram = hashing.uniform(0, np.arange(4 * 16 * 16)).astype(np.float32).reshape(4, 16, 16)
    try:
        from uavbench.models.rsp.field_gpu import compute_log_fields

        for channels in (2, 4):
            fields = compute_log_fields(torch.from_numpy(spectrogram[None, :channels]).to(device))
            if not np.allclose(fields[0].permute(2, 0, 1).cpu().numpy(), log_field(spectrogram[:channels]), atol=1e-4):
                raise ArithmeticError("its values differ from the CPU's")
    except Exception as error:  # its compilers raise many unrelated types
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        console.say(f"The RSP teacher runs on the CPU, because its Triton kernel fails on this GPU: {cause}")
        return False
    return True


@dataclass(frozen=True)
class Teacher:
    """Computes RSP's statistics on `device` if Triton runs there, and otherwise on the CPU."""

    fft_sizes: Sequence[int]
    divide_by_size: bool = False
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def get_batch_size(self, points: int) -> int:
        """Return how many slices of `points` to pass to the other methods at once."""
        return max(GPU_BATCH_POINTS // points, 1) if supports_gpu_kernel(self.device) else 1

    def compute_mean_logarithms(self, x: np.ndarray) -> np.ndarray:
        """Map slices (n, channels, points) to (n, scales, 10).

        Their mean over background slices is the Log-Euclidean mean of the noise.
        """
        if supports_gpu_kernel(self.device):
            means = [fields.mean(dim=(2, 3), dtype=torch.float64) for fields in self._compute_gpu_fields(x)]
            return torch.stack(means, dim=1).cpu().numpy()
        return np.array(
            [
                [logarithms.mean(axis=2).mean(axis=0, dtype=np.float64) for logarithms in self.compute_cpu_fields(row)]
                for row in x
            ]
        )

    def compute_vectors(self, x: np.ndarray, references: np.ndarray) -> np.ndarray:
        """Map slices (n, channels, points) and noise references (r, scales, 10) to statistics (n, r, 51)."""
        if supports_gpu_kernel(self.device):
            by_scale = torch.from_numpy(references).float().to(self.device).unbind(dim=1)
            columns = list(map(statistics_gpu.compute_scale_statistics, self._compute_gpu_fields(x), by_scale))
            return np.array([statistics.append_ratios(z) for z in torch.stack(columns, dim=2).cpu().numpy()])
        return np.array([statistics.vectors(self.compute_cpu_fields(row), references) for row in x])

    def compute_cpu_fields(self, x: np.ndarray) -> list[np.ndarray]:
        """Return the logarithm field at each scale of one slice (channels, points)."""
        return [
            log_field(stft(torch.from_numpy(x)[None], size, self.divide_by_size)[0].numpy()) for size in self.fft_sizes
        ]

    def _compute_gpu_fields(self, x: np.ndarray) -> Iterator[Tensor]:
        from uavbench.models.rsp.field_gpu import compute_log_fields

        slices = torch.from_numpy(x).to(self.device)
        return (compute_log_fields(stft(slices, size, self.divide_by_size)) for size in self.fft_sizes)

    def compute_targets(self, train: Segments, background: int, workspace: Workspace) -> np.ndarray:
        """Return the statistics of each row of `train`, against the noise of its rows labelled `background`.

        The fields are the costly part and depend on no fold, so the first fold computes the targets of all
        `workspace.folds`. They are cached under `workspace.shared`.
        """
        folds, feed = workspace.folds or [train], train.feed
        noise_rows = [fold.rows[fold.labels == background] for fold in folds]
        fold_rows = [[fold.rows.tolist(), rows.tolist()] for fold, rows in zip(folds, noise_rows)]
        # The last digits depend on the device, and a training must not depend on which device filled the cache.
        method = self.fft_sizes, self.divide_by_size, supports_gpu_kernel(self.device)
        cache_directory = workspace.shared / f"rsp-{recipes.digest(feed.identity(), method, fold_rows)}"

        def map_rows(name: str, rows: np.ndarray, compute: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
            with console.progress(f"{workspace.title}, RSP {name}", rows.size) as advance:

                def iterate_results(part: np.ndarray) -> Iterator[np.ndarray]:
                    for x in prefetch_batches(feed.read, _split_rows(part, self.get_batch_size(feed.shape[1]))):
                        yield from compute(x)
                        advance(len(x))

                return np.concatenate(
                    [
                        cached_array(cache_directory / f"{name}-{index}.safetensors", iterate_results(part))
                        for index, part in enumerate(_split_rows(rows, SLICES_PER_FILE))
                    ]
                )

        with files.locked(cache_directory):
            all_noise_rows = np.unique(np.concatenate(noise_rows))
            all_rows = np.unique(np.concatenate([fold.rows for fold in folds]))
            means = map_rows("noise", all_noise_rows, self.compute_mean_logarithms)
            references = np.array([means[np.searchsorted(all_noise_rows, rows)].mean(axis=0) for rows in noise_rows])
            table = map_rows("teacher", all_rows, lambda x: self.compute_vectors(x, references))
        fold_index = next(index for index, fold in enumerate(folds) if np.array_equal(fold.rows, train.rows))
        return table[np.searchsorted(all_rows, train.rows), fold_index]


def _split_rows(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(rows, range(size, rows.size, size))


def compute_structure_kernel(vectors: Tensor) -> Tensor:
    """Return Eq. 14, whose bandwidth is the median distance between different members of the batch."""
    count = len(vectors)
    distances = (vectors[:, None] - vectors).norm(dim=2)
    # The `count` zeros of the diagonal sort first. Every other distance occurs twice, which keeps their median.
    middle = (count * count + count) // 2
    sigma = distances.flatten().sort().values[middle - 1 : middle + 1].mean().clamp(min=1e-8)
    return (-distances.square() / (2 * sigma.square())).exp()


def alignment_loss(embeddings: Tensor, vectors: Tensor) -> Tensor:
    """Return Eqs. 21-22 for a batch's `embeddings` and its statistics `vectors`."""
    expected = compute_structure_kernel(vectors).float().softmax(dim=1)
    return (expected - cosines(embeddings, embeddings.float()).softmax(dim=1)).square().mean()
