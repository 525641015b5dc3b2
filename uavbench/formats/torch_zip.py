"""Tensors in a file written by `torch.save`, read a row at a time, without torch and without unpickling.

The file is a zip of raw storages and one pickle that describes them. That pickle is only disassembled: the functions
that it names stay strings, and none is imported or called.
"""

import io
import pickletools
import struct
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from uavbench.dsp.views import Pick
from uavbench.errors import DamagedError, some
from uavbench.formats.base import FileSource, Signal
from uavbench.formats.raw import read_into
from uavbench.sources import members
from uavbench.sources.members import Content

MAX_PICKLE_BYTES = 1 << 20
MAX_READ_BYTES = 256 << 20
STORAGES = {
    "Float": "<f4",
    "Double": "<f8",
    "Half": "<f2",
    "Long": "<i8",
    "Int": "<i4",
    "Short": "<i2",
    "Char": "i1",
    "Byte": "u1",
}


class _Step(NamedTuple):
    """What an instruction of the pickle would have made, left unmade."""

    instruction: str
    inputs: list[Any]


def _disassemble(data: bytes) -> Any:
    """The pickle's value, in which dicts, tuples, numbers and text are real, and all else is a `_Step`."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    for code, argument, _ in pickletools.genops(data):
        name, takes = code.name, code.stack_before
        marked = pickletools.markobject in takes
        first = marks.pop() - takes.index(pickletools.markobject) if marked else len(stack) - len(takes)
        inputs, stack[first:] = stack[first:], []
        if name == "STOP":
            return inputs[0]
        if name == "MARK":
            marks.append(len(stack))
        elif name == "MEMOIZE" or name.endswith("PUT"):
            stack += inputs
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name.endswith("GET"):
            stack.append(memo[argument])
        elif "TUPLE" in name:
            stack.append(tuple(inputs))
        elif name == "STACK_GLOBAL":
            stack.append(f"{inputs[0]:s} {inputs[1]:s}")
        elif name == "EMPTY_DICT" or (name == "REDUCE" and inputs[0] == "collections OrderedDict"):
            stack.append({})
        elif name.startswith("SETITEM"):
            inputs[0].update((key, value) for key, value in zip(inputs[1::2], inputs[2::2]) if isinstance(key, str))
            stack.append(inputs[0])
        elif code.stack_after:
            stack.append(_Step(name, inputs) if argument is None else argument)
    raise ValueError("it has no end")


@dataclass(frozen=True)
class Tensor:
    file: io.BufferedIOBase
    first_byte: int
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in values

    @property
    def extent(self) -> int:
        """How many stored values lie between its first and its last."""
        return 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides))

    def row(self, number: int) -> Tensor:
        first_byte = self.first_byte + number * self.strides[0] * self.dtype.itemsize
        return Tensor(self.file, first_byte, self.dtype, self.shape[1:], self.strides[1:])

    def read(self) -> np.ndarray:
        if max(self.extent, np.prod(self.shape, dtype=float)) * self.dtype.itemsize > MAX_READ_BYTES:
            raise DamagedError(f"a tensor of shape {self.shape} spreads over more than 256 MiB; save it contiguous")
        flat = np.empty(self.extent, self.dtype)
        read_into(self.file, self.first_byte, flat)
        return np.ndarray(self.shape, self.dtype, flat, strides=[each * self.dtype.itemsize for each in self.strides])


class Archive:
    """A saved dict of tensors."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self.file = file
        try:
            with zipfile.ZipFile(file) as archive:
                self.members = {each.filename.partition("/")[2]: each for each in archive.infolist()}
                if self.members["data.pkl"].file_size > MAX_PICKLE_BYTES:
                    raise ValueError("its description is larger than 1 MiB")
                if "byteorder" in self.members and archive.open(self.members["byteorder"]).read(8) != b"little":
                    raise ValueError("it is big-endian")
                self.entries = _disassemble(archive.read(self.members["data.pkl"]))
        except (zipfile.BadZipFile, ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
            raise DamagedError(f"truncated, corrupt or not written by torch.save: {error}") from error
        if not isinstance(self.entries, dict):
            raise DamagedError("it does not hold a dict of tensors")

    def tensor(self, key: str) -> Tensor:
        match self.entries.get(key):
            case _Step(
                "REDUCE",
                [
                    "torch._utils _rebuild_tensor_v2",
                    (
                        _Step("BINPERSID", [(_, str(kind), str(storage), *_)]),
                        int(offset),
                        tuple(shape),
                        tuple(strides),
                        *_,
                    ),
                ],
            ) if len(shape) == len(strides) and all(isinstance(n, int) and n >= 0 for n in (offset, *shape, *strides)):
                dtype = STORAGES.get(kind.removeprefix("torch ").removesuffix("Storage"))
                member = self.members.get(f"data/{storage}")
            case _:
                raise DamagedError(f"it has no tensor {key!r}; it holds {some(self.entries) or 'nothing'}")
        if dtype is None or member is None or member.compress_type != zipfile.ZIP_STORED or 0 in shape:
            raise DamagedError(f"{key} is empty, compressed, missing its values, or of a type not read ({kind})")
        header = np.empty(30, np.uint8)
        read_into(self.file, member.header_offset, header)
        first_byte = member.header_offset + 30 + sum(struct.unpack("<26xHH", header.data))
        tensor = Tensor(self.file, first_byte + offset * np.dtype(dtype).itemsize, np.dtype(dtype), shape, strides)
        if (offset + tensor.extent) * tensor.dtype.itemsize > member.file_size:
            raise DamagedError(f"truncated: {key} has fewer values than its shape {shape} needs")
        return tensor


@contextmanager
def open_archive(content: Content) -> Iterator[Archive]:
    with members.open_content(content) as file:
        yield Archive(file)


@dataclass(frozen=True)
class TorchVectors(FileSource):
    """Some rows of a tensor (vectors, 2, points), or all of one (2, points). Row r starts at sample r * points."""

    key: str
    sample_rate_hz: float
    rows: tuple[int, ...] | None = None

    @contextmanager
    def open(self) -> Iterator[Signal]:
        with open_archive(self.content) as archive:
            yield _VectorSignal(self, archive.tensor(self.key))


class _VectorSignal(Signal):
    receivers = 1

    def __init__(self, source: TorchVectors, tensor: Tensor) -> None:
        self.single = source.rows is None
        if len(tensor.shape) != 3 - self.single or tensor.shape[-2] != 2:
            raise DamagedError(
                f"{source.key} has the shape {tensor.shape}, not ({'' if self.single else 'N, '}2, points)"
            )
        self.tensor, self.sample_rate_hz, self.points = tensor, source.sample_rate_hz, tensor.shape[-1]
        self.runs = (np.array(source.rows or [0], np.int64)[:, None] + [0, 1]) * self.points
        self.held: tuple[int, np.ndarray] | None = None

    def read(self, picks: Sequence[Pick]) -> list[np.ndarray]:
        found = [np.empty((pick.starts.size, 1, pick.count), np.complex64) for pick in picks]
        for pick, samples in zip(picks, found):
            for out, start in zip(samples[:, 0], pick.starts.tolist()):
                row, first = divmod(start, self.points)
                if self.held is None or self.held[0] != row:
                    self.held = row, (self.tensor if self.single else self.tensor.row(row)).read()
                out.real, out.imag = self.held[1][:, first :: pick.step][:, : pick.count]
        return found
