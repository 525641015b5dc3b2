"""Which of a file's arrays hold the samples, and how they make receivers."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from uavbench.errors import DamagedError, some
from uavbench.formats.base import scaled

MAX_RECEIVERS = 4  # a wider matrix is more likely a stack of examples
RATES = ("fs", "samplerate", "sampleratehz", "samplingrate", "samprate")
PAIRS = (("i", "q"), ("re", "im"), ("real", "imag"))


class Variable(NamedTuple):
    shape: tuple[int, ...]
    kind: str  # NumPy's letter

    @property
    def length(self) -> int:
        return max(self.shape, default=1)

    @property
    def parts(self) -> int:
        """How many real columns it has, if it could hold samples along its long side; otherwise 0."""
        if self.kind not in "cfiu" or self.length < 2 or sum(size > 1 for size in self.shape) > 2:
            return 0
        columns = math.prod(self.shape) // self.length
        return 2 * columns * (columns <= MAX_RECEIVERS) if self.kind == "c" else columns * (columns <= 2)


def choose(variables: Mapping[str, Variable], wanted: Sequence[str]) -> Sequence[str]:
    """Those that are wanted, or else the one complex array, matrix of I and Q, or pair named as I and Q."""
    held = some(f"{name} {each.shape}" for name, each in variables.items()) or "nothing"
    if missing := [name for name in wanted if name not in variables]:
        raise DamagedError(f"it lacks {some(missing)}; it holds {held}")
    if wanted:
        return wanted
    vectors = {name.lower(): name for name, each in variables.items() if each.parts == 1}
    found = [(name,) for name, each in variables.items() if each.parts > 1]
    for folded, name in vectors.items():
        twins = (re.sub(end, q, folded) for i, q in PAIRS for end in (f"^{i}", f"{i}$") if re.search(end, folded))
        found += [(name, vectors[twin]) for twin in dict.fromkeys(twins) if twin in vectors]  # type: ignore[misc]
    if len(found) > 1:
        options = some((f"--set variables={','.join(each)}" for each in found), 4)
        raise DamagedError(f"it holds several signals; choose one with {options}")
    if not found:
        raise DamagedError(
            f"it holds no complex vector, matrix of I and Q, or pair of vectors named as I and Q, only {held}"
        )
    return found[0]


def measure(chosen: Mapping[str, Variable]) -> tuple[int, int]:
    """The number of samples and of receivers."""
    for name, each in chosen.items():
        if not each.parts:
            raise DamagedError(f"{name} is not a vector of numbers (its shape is {each.shape})")
    lengths, parts = {each.length for each in chosen.values()}, sum(each.parts for each in chosen.values())
    if len(lengths) > 1:
        raise DamagedError(f"its variables differ in length: {sorted(lengths)}")
    if parts % 2:
        raise DamagedError(f"{some(chosen)} is real, and has no Q to go with it")
    return lengths.pop(), parts // 2


def sample_rate(variables: Mapping[str, Variable], read: Callable[[str], Any], stated: float | None) -> float:
    """The file's own rate, or else the stated one."""
    scalars = (name for name, each in variables.items() if math.prod(each.shape) == 1 and each.kind in "fiu")
    own = {
        np.ravel(read(name))[0].item() for name in scalars if name.lower().rpartition(".")[2].replace("_", "") in RATES
    }
    if len(own) > 1 or not all(0 < each < math.inf for each in own):
        raise DamagedError(f"its sample rate is not one positive number, but {sorted(own)}")
    if not (own or stated):
        raise DamagedError("it states no sample rate; give --sample-rate")
    return float(own.pop() if own else stated or 0)


def fill(out: np.ndarray, arrays: Iterable[np.ndarray]) -> None:
    """Lay arrays (samples, columns) into complex (receivers, samples). Real columns are I and Q in turn."""
    for number, part in enumerate(part for array in arrays for column in array.T for part in _parts(column)):
        (out.imag if number % 2 else out.real)[number // 2] = part if part.dtype.kind == "f" else scaled(part)


def _parts(column: np.ndarray) -> Iterator[np.ndarray]:
    if column.dtype.names:
        yield from (column[name] for name in column.dtype.names)
    else:
        yield from (column.real, column.imag) if column.dtype.kind == "c" else (column,)
