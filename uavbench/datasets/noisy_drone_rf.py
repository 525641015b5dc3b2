"""Noisy Drone RF (Glüge et al.): vectors with a class and an SNR, but no word of which were recorded together."""

import csv
import re
from collections.abc import Iterator
from typing import Literal

import numpy as np
from pydantic import PositiveFloat

from uavbench import console
from uavbench.datasets.base import Labels, Recording, Skipped, each_file, list_unread_files
from uavbench.errors import DamagedError, UavbenchError, some
from uavbench.formats.torch_zip import TorchVectors, open_archive
from uavbench.schema import BACKGROUND, Schema
from uavbench.sources import members
from uavbench.sources.members import Content
from uavbench.sources.tree import Tree
from uavbench.spreadsheets import blaming

SAMPLES = "x_iq"
V2_NAME = re.compile(r"IQdata_sample(\d+)_target(\d+)_snr(-?\d+)", re.IGNORECASE)


class Options(Schema):
    VERSION_1_FIELDS = "version sample_rate_hz classes"

    version: Literal[1, 2]
    sample_rate_hz: PositiveFloat
    classes: list[str]  # by their number; the dataset's "Noise" is background


def discover(tree: Tree, options: Options) -> Iterator[Recording | Skipped]:
    tables = {path: content for path, content in tree.files.items() if f"/{path}".endswith("/class_stats.csv")}
    for content in tables.values():
        with blaming(content):
            _check_classes(members.read_text(content, 1), options)
    if options.version == 2:
        yield from each_file(tree, ".pt", lambda path, stem: _example(tree.files[path], stem, options), tables)
        return
    paths = [path for path in tree.files if path.lower().endswith(".pt")]
    paths = [path for path in paths if f"/{path}".endswith("/dataset.pt")] or paths
    if len(paths) > 1:
        raise UavbenchError(
            f"Version 1 is one file, dataset.pt, but {tree.source} holds {some(paths, 3)}. "
            "Give one file as --source, or use noisy-drone-rf-v2."
        )
    yield from list_unread_files(tree, {*paths, *tables}, "version 1 is one file, dataset.pt")
    for path in paths:
        try:
            yield from _groups(tree.files[path], options)
        except (DamagedError, OSError) as error:
            yield Skipped(path, str(error))


def _labels(number: float, snr_db: float, options: Options) -> Labels:
    if number not in range(len(options.classes)) or not np.isfinite(snr_db):
        raise DamagedError(
            f"unknown class code {number:g} or SNR {snr_db:g}; classes are 0 to {len(options.classes) - 1}"
        )
    return Labels(label=options.classes[int(number)], session=None, source_snr_db=snr_db)


def _groups(content: Content, options: Options) -> list[Recording]:
    """The vectors of one class at one SNR count as one recording."""
    if isinstance(content, members.Member):
        console.say(f"Reading the labels at the end of {content}")
    with open_archive(content) as archive:
        shape, numbers, snrs = archive.tensor(SAMPLES).shape, archive.tensor("y").read(), archive.tensor("snr").read()
    if len(shape) != 3 or not shape[0] == numbers.size == snrs.size:
        raise DamagedError(f"{SAMPLES}, y and snr have the shapes {shape}, {numbers.shape} and {snrs.shape}")
    pairs, group = np.unique(np.column_stack([numbers.ravel(), snrs.ravel()]), axis=0, return_inverse=True)
    recordings = []
    for code, (number, snr_db) in enumerate(pairs.tolist()):
        labels, rows = _labels(number, snr_db, options), np.flatnonzero(group == code).tolist()
        vectors = TorchVectors(content, SAMPLES, options.sample_rate_hz, tuple(rows))
        recordings.append(Recording(f"dataset.pt/{labels.label}@{snr_db:g}dB", labels, vectors))
    return recordings


def _example(content: Content, stem: str, options: Options) -> Recording:
    match = V2_NAME.fullmatch(stem)
    if not match:
        raise DamagedError("its name is not IQdata_sample<n>_target<class>_snr<dB>.pt; give it back its original name")
    labels = _labels(int(match[2]), int(match[3]), options)
    return Recording(f"{stem}.pt", labels, TorchVectors(content, SAMPLES, options.sample_rate_hz))


def _check_classes(text: str, options: Options) -> None:
    for row in csv.DictReader(text.splitlines()):
        name, number = (row.get("class") or "").strip(), (row.get("class_int") or "").strip()
        expected = options.classes[int(number) :][:1] if number.isdecimal() else None
        if name and expected not in (None, [BACKGROUND if name == "Noise" else name]):
            raise ValueError(
                f"it calls class {number} {name!r}, which differs from the recipe's {options.classes}. "
                "Give the right order with --set classes=[...]."
            )
