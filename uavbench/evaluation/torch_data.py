"""`torch_dataset`: one role of one run, for users with a training loop of their own."""

from collections.abc import Sequence

import numpy as np
import torch

from uavbench.errors import UsageError
from uavbench.evaluation.splits import applied_protocol
from uavbench.files import PathLike
from uavbench.models.segments import Feed, Segments
from uavbench.protocols.split import ROLES
from uavbench.recipes import Changes
from uavbench.store.reader import Store

Item = tuple[torch.Tensor, int | str]


class SplitDataset(torch.utils.data.Dataset[Item]):
    """Items are (float32 samples, position in `classes`), or for the test role (samples, segment id).

    It holds no open file and its noise depends on no worker, so any DataLoader yields the same values.
    """

    def __init__(self, feed: Feed, rows: np.ndarray, targets: np.ndarray, classes: list[str], seed: int) -> None:
        self._segments = Segments(feed, rows, targets if targets.dtype.kind == "i" else None)
        self._targets = targets
        self.classes, self.seed, self.shape = classes, seed, feed.shape

    def __len__(self) -> int:
        return len(self._segments)

    def __getitem__(self, index: int) -> Item:
        return self.__getitems__([index])[0]

    def __getitems__(self, positions: Sequence[int]) -> list[Item]:
        indices = np.asarray(positions, int)
        # A DataLoader's workers would each keep a copy of the cache, and lose it at the end of the epoch.
        x = self._segments.read(indices, fill_cache=torch.utils.data.get_worker_info() is None)
        return list(zip(torch.from_numpy(x), self._targets[indices].tolist()))


def torch_dataset(
    protocol: PathLike, store: PathLike | Store | None = None, run: int = 0, role: str = "train", *, set: Changes = None
) -> SplitDataset:
    """The exact inputs that our own models get in this run and role."""
    applied = applied_protocol(protocol, store, set)
    if role not in ROLES or run not in range(len(applied.runs)):
        raise UsageError(f"The roles are {', '.join(ROLES)}, and the runs 0 to {len(applied.runs) - 1}.")
    chosen = applied.runs[run]
    rows = chosen.roles()[role]
    store = applied.store
    targets = (
        store.index["segment"].iloc[rows].to_numpy(str) if role == "test" else store.class_numbers(rows, chosen.known)
    )
    return SplitDataset(applied.feed(), rows, targets, chosen.known, chosen.seed)
