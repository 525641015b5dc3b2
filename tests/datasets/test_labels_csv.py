"""No column or cell of `labels.csv` is misread or dropped in silence."""

from datetime import date

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import replicas
from tests.conftest import RATE
from tests.datasets.discovery import get_labels, write_captures
from uavbench.datasets.labels_csv import parse
from uavbench.errors import UavbenchError


def parse_column(header, cells, labels=None):
    lines = [f"{index}.iq;{label};{cell}" for index, (label, cell) in enumerate(zip(labels or "a" * 99, cells))]
    return parse("\n".join([f"path;label;{header}", *lines]))


@pytest.mark.parametrize(
    "header", ["Session name", "Flight ID", "flight", "FlightNo", "Flight #", "session_id", "Sortie"]
)
def test_other_spellings_of_session_are_understood(header):
    assert [row.session for row in parse_column(header, "112")] == ["1", "1", "2"]


@pytest.mark.parametrize(
    ("header", "cell", "field", "expected"),
    [
        ("Date", "2025-01-06", "day", 739_257),
        ("Range (m)", "30", "distance_m", 30),
        ("Sampling rate (MS/s)", "2.4", "sample_rate", 2_400_000),
        ("datatype", "cu8", "format", "cu8"),
        ("Receiver", "1", "receiver", 1),
        ("SNR (dB)", "-7,5", "snr_db", -7.5),
        ("center_frequency_hz", "2.44e9", "center_frequency_hz", 2_440_000_000),
        ("Centre frequency (MHz)", "433.92", "center_frequency_hz", 433_920_000),
        ("frequency", "n/a", "center_frequency_hz", None),
    ],
)
def test_other_columns_are_understood(header, cell, field, expected):
    assert getattr(parse_column(header, [cell])[0], field) == expected


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("Run", "123", "looks like 'session'"),
        ("Flug", "1122", "groups the files of a class"),
        ("flight;sortie", ["1;2"], "both mean 'session'"),
        ("session;Session", ["1;2"], "appears twice"),
        ("distance (ft)", "1", "looks like 'distance_m'"),
        ("Channel", "1", "looks like 'receiver'"),
        ("receiver", ["hackrf"], "line 2: receiver 'hackrf' is not the index"),
        ("split", ["test"], "protocols make their own splits"),
        ("start_s", "1", "labels its whole file"),
        ("frequency", ["2440"], "has no unit"),
        ("session", ["", "1"], "line 2: the session is empty"),
        ("session", ["1", "1", "2", ""], "line 5: the session is empty"),
        ("day", ["1", ""], "line 3: the day is empty"),
        ("day", ["1", "2025-01-06"], "is a day number, but"),
        ("day", ["06012025"], "neither a whole number nor a date"),
    ],
)
def test_ambiguous_columns_are_refused(header, cells, message):
    with pytest.raises(ValueError, match=message):
        parse_column(header, cells)


def test_notes_are_ignored_and_the_column_called_session_takes_precedence():
    rows = parse_column("flight;session;note_receiver;weather;Comments", ["1;x;hackrf;rain;", "2;x;usrp;sun;ok"])
    assert [(row.session, row.receiver) for row in rows] == [("x", 0)] * 2


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(1, 4)), min_size=1, max_size=6), st.sampled_from(["", "''"])
)
def test_merged_cells_equal_filled_cells(flights, empty_cell):
    labels, filled, merged = [], [], []
    for index, (label, file_count) in enumerate(flights):
        labels += [label] * file_count
        filled += [f"f{index};{index};{10 * index}"] * file_count
        merged += [filled[-1], *[";".join([empty_cell] * 3)] * (file_count - 1)]
    header = "session;day;distance_m"
    assert parse_column(header, merged, labels) == parse_column(header, filled, labels)


def test_invisible_characters_make_no_second_class():
    assert {row.label for row in parse_column("note", "123", ["a", "a\0", "\x1b[32ma\x1b[0m"])} == {"a"}


def test_a_merged_session_may_span_classes():
    assert [row.session for row in parse_column("session", ["1", "", "2", ""], "abab")] == ["1", "1", "2", "2"]
    with pytest.raises(ValueError, match="line 4: the session is empty"):
        parse_column("session", ["1", "2", "", ""], "aabb")


@given(st.dates(date(1990, 1, 1), date(2049, 12, 31)))
def test_every_notation_of_a_date_is_one_day(day):
    serial_number = 45_663 + (day - date(2025, 1, 6)).days  # Excel shows 45663 for 2025-01-06
    patterns = ["%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%Y-%m-%d 13:05:00", "%Y%m%dT130500", "%d-%b-%Y", "%B %d, %Y"]
    cells = [*map(day.strftime, patterns), serial_number, f"{serial_number}.0", f"{serial_number},75"]
    assert {row.day for row in parse_column("day", cells)} == {day.toordinal()}


def test_the_stated_receiver_reaches_the_index_if_the_file_has_it(tmp_path, prepare):
    replicas.sigmf(tmp_path / "source" / "x", replicas.noise(2 * 4096), rate=RATE, num_channels=2)
    table = tmp_path / "source" / "labels.csv"
    table.write_text("path,label,receiver\nx,a,1")
    np.testing.assert_array_equal(prepare().index["receiver"], [1])
    replicas.sigmf(tmp_path / "source" / "y", replicas.noise(2 * 4096, seed=1), rate=RATE, num_channels=2)
    table.write_text("path,label,receiver\nx,a,2\ny,a,1")
    with pytest.raises(UavbenchError, match="receiver 2, but the file has 2 channel"):
        prepare(out=tmp_path / "other")


@pytest.mark.parametrize("origin", ["directory", "table", "annotation"])
def test_class_names_are_normalized_and_reserved_names_refused(tmp_path, origin):
    def read_labels(directory, *labels):
        options = {"labels": "annotations"} if origin == "annotation" else {}
        if origin == "directory":
            write_captures(directory, [f"{label}/{index}.iq" for index, label in enumerate(labels)])
        for index, label in enumerate(labels if origin != "directory" else ()):
            stem = replicas.sigmf(directory / str(index), replicas.noise(10))
            replicas.update_sigmf(stem, annotations=[{"core:label": label}])
        if origin == "table":
            rows = (f'\n{index},"{label}"' for index, label in enumerate(labels))
            (directory / "labels.csv").write_text("path,label" + "".join(rows), "utf-8")
        return list(get_labels(directory, **options).values())

    assert read_labels(tmp_path / "spaces", "mavic", "mavic ", " mavic", "mavic\xa0", "\u200bmavic") == ["mavic"] * 5
    for index, label in enumerate(["(idle)", "(Unknown) "]):
        with pytest.raises(UavbenchError, match="is reserved"):
            read_labels(tmp_path / str(index), label)
    with pytest.raises(UavbenchError, match="differ only in letter case or separators"):
        read_labels(tmp_path / "twins", "Mini 2", "mini_2")
