"""SigMF metadata. Only what is needed to read the samples is required, since real writers omit much."""

import json
import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from datetime import UTC, datetime
from functools import cached_property
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from uavbench.errors import DamagedError
from uavbench.formats.raw import RawFile, component_type
from uavbench.schema import explain
from uavbench.sources import members
from uavbench.sources.members import Content
from uavbench.spreadsheets import clean_name

META, DATA, COLLECTION = ".sigmf-meta", ".sigmf-data", ".sigmf-collection"
MAX_META_MIB = 64
END = 2**62

Count = Annotated[int, Field(ge=0, lt=END // 2)]
Spans = tuple[tuple[int, int], ...]


class _Global(BaseModel):
    datatype: str = Field(alias="core:datatype")
    sample_rate: float | None = Field(None, alias="core:sample_rate", gt=0, allow_inf_nan=False)
    num_channels: int = Field(1, alias="core:num_channels", ge=1, le=64)
    offset: Count = Field(0, alias="core:offset")
    trailing_bytes: Count = Field(0, alias="core:trailing_bytes")
    dataset: str | None = Field(None, alias="core:dataset")
    metadata_only: object = Field(None, alias="core:metadata_only")
    collection: object = Field(None, alias="core:collection")


class _Capture(BaseModel):
    sample_start: Count | None = Field(None, alias="core:sample_start")
    length: Count = Field(0, alias="core:length")  # SDRangel's, which may stand in place of the starts
    header_bytes: Count = Field(0, alias="core:header_bytes")
    frequency: object = Field(None, alias="core:frequency")
    datetime: object = Field(None, alias="core:datetime")

    @property
    def frequency_hz(self) -> float | None:
        try:
            value = float(str(self.frequency))
        except ValueError:
            return None
        return value if 0 < value < math.inf else None


class _Annotation(BaseModel):
    sample_start: Count | None = Field(None, alias="core:sample_start")
    sample_count: Count | None = Field(None, alias="core:sample_count")
    label: str | int | None = Field(None, alias="core:label")
    description: object = Field(None, alias="core:description")
    comment: object = Field(None, alias="core:comment")
    generator: object = Field(None, alias="core:generator")

    @property
    def is_prediction(self) -> bool:
        return str(self.generator).lower().startswith("uavbench")


class _Stream(BaseModel):
    name: str


class _Collection(BaseModel):
    streams: list[_Stream | tuple[str, object] | tuple[str] | str] = Field([], alias="core:streams")


class _CollectionFile(BaseModel):
    collection: _Collection


class Meta(BaseModel):
    """A metadata file. Its methods count samples from the start of the data file, not from `core:offset`."""

    global_: _Global = Field(alias="global")
    captures: list[_Capture] | None = None
    annotations: list[_Annotation] | None = None

    def data_name(self, own_name: str) -> str:
        """The data file's path, from that of this file. It always lies in the same folder."""
        own, stated = PurePosixPath(own_name), (self.global_.dataset or "").replace("\\", "/").rpartition("/")[2]
        return (own.parent / stated if stated else own.with_suffix(DATA)).as_posix()

    @cached_property
    def _unclipped_starts(self) -> list[int]:
        """The first sample of each capture, which is negative if it lies in an earlier file of a split recording."""
        starts, end = [], 0
        for capture in self.captures or ():
            starts.append(end if capture.sample_start is None else capture.sample_start - self.global_.offset)
            end = min(starts[-1] + capture.length, END)
        return starts

    @cached_property
    def _frequencies_hz(self) -> dict[int, float | None]:
        """Each capture's center frequency, by its first sample in ascending order, starting with 0."""
        captures = sorted(zip(self._unclipped_starts, self.captures or ()), key=lambda pair: pair[0])
        frequencies: dict[int, float | None] = {0: None}
        return frequencies | {max(start, 0): capture.frequency_hz for start, capture in captures}

    @cached_property
    def _boundaries(self) -> list[int]:
        return [*self._frequencies_hz, END]

    @cached_property
    def _true_annotations(self) -> list[tuple[int, _Annotation]]:
        """The annotations that `predict` did not write, each with its first sample, which may be negative."""
        return [
            (0 if annotation.sample_start is None else annotation.sample_start - self.global_.offset, annotation)
            for annotation in self.annotations or ()
            if not annotation.is_prediction
        ]

    def source(self, data: Content, sample_rate_hz: float | None) -> RawFile:
        """Return the reader of the file `data`. `sample_rate_hz` applies if the metadata states no rate."""
        fields, starts = self.global_, tuple(max(start, 0) for start in self._unclipped_starts)
        rate = fields.sample_rate or sample_rate_hz
        if rate is None:
            raise DamagedError("its metadata states no core:sample_rate; give --sample-rate")
        min_samples = max([*starts, *(start for start, _ in self._true_annotations), 0])
        headers = tuple(
            (start, capture.header_bytes) for start, capture in zip(starts, self.captures or ()) if capture.header_bytes
        )
        return RawFile(
            data, fields.datatype, rate, fields.num_channels, starts, min_samples, headers, fields.trailing_bytes
        )

    def count_samples(self, data: Content) -> int:
        """Return the number of samples that each channel has in the file `data`."""
        fields = self.global_
        size = members.size(data) - fields.trailing_bytes - sum(capture.header_bytes for capture in self.captures or ())
        component_count = fields.num_channels * (1 if fields.datatype.strip().lower().startswith("r") else 2)
        return size // (component_count * component_type(fields.datatype).itemsize)

    def get_start_time(self) -> datetime | None:
        """Return the `core:datetime` of the first capture, or None if it is absent or malformed."""
        try:
            time = datetime.fromisoformat(str(self.captures[0].datetime if self.captures else None))
        except ValueError:
            return None
        return time if time.tzinfo else time.replace(tzinfo=UTC)

    def get_center_frequency_hz(self, spans: Spans = ((0, END),)) -> float | None:
        """Return the `core:frequency` of the captures that overlap `spans`, or None unless they state exactly one."""
        frequencies = {
            self._frequencies_hz[self._boundaries[bisect_right(self._boundaries, start) - 1]]
            for start, _ in self.split_at_captures(spans)
        } - {None}
        return frequencies.pop() if len(frequencies) == 1 else None

    def split_at_captures(self, spans: Spans) -> Spans:
        """Return `spans`, divided wherever a capture starts."""
        pieces: list[tuple[int, int]] = []
        for start, stop in spans:
            inner = self._boundaries[bisect_right(self._boundaries, start) : bisect_left(self._boundaries, stop)]
            pieces += pairwise([start, *inner, stop])
        return tuple(pieces)

    def labelled_spans(self) -> dict[str, Spans]:
        """Return the samples under each label's annotations, except those that another label covers too."""
        ends = [*sorted(self._unclipped_starts), END]
        changes: dict[int, list[tuple[str, int]]] = defaultdict(list)
        spans: dict[str, list[tuple[int, int]]] = {}
        for start, annotation in self._true_annotations:
            texts = (annotation.label, annotation.description, annotation.comment)
            label = next(filter(None, (clean_name(str(text)) for text in texts if text is not None)), "")
            count = annotation.sample_count
            stop = ends[bisect_right(ends, start)] if count is None else start + count
            if label and stop > max(start, 0):
                changes[max(start, 0)].append((label, 1))
                changes[stop].append((label, -1))
                spans.setdefault(label, [])
        active: Counter[str] = Counter()
        label_indexes = {label: index for index, label in enumerate(spans)}
        span_lists, index_sum = list(spans.values()), 0  # the sum identifies a sole active label in constant time
        for start, stop in pairwise(sorted(changes)):
            for label, change in changes[start]:
                active[label] += change
                index_sum += change * label_indexes[label]
                if not active[label]:
                    del active[label]
            if len(active) == 1:
                label_spans = span_lists[index_sum // active.total()]
                is_adjacent = label_spans and label_spans[-1][1] == start
                label_spans.append((label_spans.pop()[0] if is_adjacent else start, stop))
        return {label: tuple(label_spans) for label, label_spans in spans.items()}


class PredictionFileError(DamagedError):
    """The file is the output of `uavbench predict`, so it describes no recording of its own."""


def read(content: Content) -> Meta:
    """Parse the metadata file `content`.

    Raises:
        PredictionFileError: `uavbench predict` wrote it.
        DamagedError: It is malformed.
    """
    try:
        meta = Meta.model_validate_json(text := members.read_text(content, MAX_META_MIB))
        component_type(meta.global_.datatype)
    except (ValueError, OSError) as error:
        raise _build_parse_error(error) from error
    if _is_prediction_file(meta, text):
        raise PredictionFileError("it holds the output of `uavbench predict`, which is not ground truth")
    return meta


def read_stream_names(content: Content) -> list[str]:
    """Return the base names of the recordings in the collection `content`. Raise `DamagedError` if it is malformed."""
    try:
        streams = _CollectionFile.model_validate_json(members.read_text(content, MAX_META_MIB)).collection.streams
    except (ValueError, OSError) as error:
        raise _build_parse_error(error) from error
    names = (item.name if isinstance(item, _Stream) else item if isinstance(item, str) else item[0] for item in streams)
    return [name.replace("\\", "/").removesuffix(META).removesuffix(DATA) for name in names]


def _build_parse_error(error: Exception) -> DamagedError:
    cause = explain(error) if isinstance(error, ValidationError) else error
    return DamagedError(f"its metadata is not usable: {cause}")


def _is_prediction_file(meta: Meta, text: str) -> bool:
    fields = meta.global_
    if not (fields.dataset or fields.metadata_only):
        return False
    if meta.annotations:
        return all(annotation.is_prediction for annotation in meta.annotations)
    # `predict` marks only annotations, so its output for an idle capture is recognized by its exact text.
    expected = {"core:datatype": fields.datatype, "core:sample_rate": fields.sample_rate, "core:version": "1.2.0"}
    if fields.dataset:
        expected |= {"core:num_channels": fields.num_channels, "core:dataset": fields.dataset}
    else:
        expected["core:metadata_only"] = True
    document = {"global": expected, "captures": [{"core:sample_start": 0}], "annotations": []}
    return text == json.dumps(document, indent=1) + "\n"
