"""`labels.csv`: what the user says about each recording."""

import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date, datetime
from itertools import pairwise

from uavbench.datasets.label_columns import Column, map_columns
from uavbench.formats.raw import component_type
from uavbench.sources import members
from uavbench.sources.members import Content
from uavbench.spreadsheets import Columns, blaming, clean_name

COLUMNS = Columns(required=("path", "label"))
PREDICTION_COLUMNS = Columns(required=("capture", "start_s", "end_s", "decision"))
MAX_MIB = 64
MISSING_VALUES = {"", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown"}  # in columns that are not text
DITTO_MARKS = {'"', "''", "\u3003", "\u201d", "^", "ditto", "same"}
SPREADSHEET_EPOCH = date(1899, 12, 30).toordinal()
SERIAL_NUMBERS = range(32_874, 54_789)  # a spreadsheet's dates from 1990 to 2049
MIN_UNITLESS_FREQUENCY_HZ = 1e5

Cells = dict[str, str]


@dataclass(frozen=True)
class Row:
    """The values that the table gives for one file."""

    path: str
    label: str
    session: str | None = None
    distance_m: float | None = None
    format: str | None = None
    sample_rate: float | None = None
    day: int | None = None
    receiver: int = 0
    center_frequency_hz: float | None = None
    snr_db: float | None = None


def read(content: Content) -> list[Row]:
    """Return the rows of the file `content`. Raise `UavbenchError` if it is malformed or ambiguous."""
    with blaming(content):
        return parse(members.read_text(content, MAX_MIB))


def is_prediction_table(content: Content) -> bool:
    """Return whether `uavbench predict` wrote the file `content`."""
    with suppress(ValueError, OSError), members.open_content(content) as file:
        return bool(PREDICTION_COLUMNS.read_header(file.readline(1000).decode("utf-8-sig")))
    return False


def parse(text: str) -> list[Row]:
    """Return the rows of the table `text`. Raise `ValueError`, with the line, if it is malformed or ambiguous."""
    records = dict(COLUMNS.records(text))
    columns = map_columns(COLUMNS.read_header(text), list(records.values()))
    table = {}
    for line, record in records.items():
        cells = {field: clean_name(record.get(column.name, "")) for field, column in columns.items()}
        cells = {field: "" if cell.lower() in DITTO_MARKS else cell for field, cell in cells.items()}
        table[line] = cells | {"path": record.get("path", ""), "label": clean_name(record.get("label", ""))}
        for field in COLUMNS.required:
            if not table[line][field]:
                raise ValueError(f"line {line}: the {field} is empty.")
    if "session" in columns:
        _fill_merged_sessions(table)
    for field in ("day", "distance_m", "receiver"):
        if field in columns:
            _check_merged_cells(table, field)
    rows: dict[str, Row] = {}
    for line, cells in table.items():
        with _report_line(line):
            row = _parse_row(cells, columns)
            if rows.setdefault(row.path, row) != row:
                raise ValueError(f"{row.path} is listed twice, with different values")
    _check_day_kinds(table)
    return list(rows.values())


@contextmanager
def _report_line(line: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"line {line}: {error}.") from error


def _has_repeated_cells(table: Mapping[int, Cells], field: str) -> bool:
    """Return whether adjacent rows of one label state the same `field`, which merged cells never do."""
    return any(
        above[field] and (above[field], above["label"]) == (below[field], below["label"])
        for above, below in pairwise(table.values())
    )


def _fill_merged_sessions(table: Mapping[int, Cells]) -> None:
    """Copy a session that only its first row states, as merged cells do, and that row's other values, downwards."""
    is_merged = not _has_repeated_cells(table, "session")
    stated_labels = {cells["label"] for cells in table.values() if cells["session"]}
    first_lines: dict[int, int | None] = {}  # for each empty cell, the nearest line above that states a session
    first_lines_by_label: dict[str, list[int | None]] = defaultdict(list)
    first_line = None
    for line, cells in table.items():
        if cells["session"]:
            first_line = line
        else:
            first_lines[line] = first_line
            first_lines_by_label[cells["label"]].append(first_line)
    interleaved_labels = {label for label, lines in first_lines_by_label.items() if len(set(lines)) > 1}
    for line, first_line in first_lines.items():
        cells, label = table[line], table[line]["label"]
        if label not in stated_labels and not (is_merged and first_line and first_lines_by_label[label][1:2]):
            continue  # the table gives no session for this class
        if not (is_merged and first_line and (label in stated_labels or label in interleaved_labels)):
            raise ValueError(
                f"line {line}: the session is empty, so the file may or may not belong to an adjacent row's session. "
                "Fill in the session on every row."
            )
        first_row = table[first_line]
        for field in cells if first_row["label"] == label else cells.keys() & {"session", "day"}:
            cells[field] = cells[field] or first_row[field]


def _check_merged_cells(table: Mapping[int, Cells], field: str) -> None:
    """Refuse an empty `field` that may continue the cell above, since protocols would not use its file as meant."""
    for (_, above), (line, below) in pairwise(table.items()):
        if above[field] and not below[field] and above["label"] == below["label"]:
            raise ValueError(
                f"line {line}: the {field} is empty below {above[field]!r}, as in merged cells. Fill it in on every "
                "row, with n/a where it is not known."
            )


def _check_day_kinds(table: Mapping[int, Cells]) -> None:
    """Refuse a mixture of day numbers and dates, which have no common order."""
    lines = {
        _parse_day_number(cells["day"]) is None: line
        for line, cells in table.items()
        if cells.get("day", "").lower() not in MISSING_VALUES
    }
    if len(lines) > 1:
        date_line, number_line = lines[True], lines[False]
        raise ValueError(
            f"line {number_line}: day {table[number_line]['day']!r} is a day number, but {table[date_line]['day']!r} "
            f"on line {date_line} is a date. Write every day like 2025-01-31."
        )


def _parse_row(cells: Cells, columns: Mapping[str, Column]) -> Row:
    values = {field: cell for field, cell in cells.items() if cell.lower() not in MISSING_VALUES}

    def parse_field(field: str) -> float | None:
        return _parse_number(field, values[field]) * (columns[field].scale or 1) if field in values else None

    if sample_format := values.get("format"):
        component_type(sample_format)
    if not re.fullmatch(r"[0-9]{1,2}(?:\.0)?", receiver := values.get("receiver", "0")):
        raise ValueError(
            f"receiver {receiver!r} is not the index, from 0, of the file's channel that holds the signal; if the "
            "column names devices, call it 'note_receiver'"
        )
    frequency_hz, rate_hz = parse_field("center_frequency_hz"), parse_field("sample_rate")
    if frequency_hz and frequency_hz < MIN_UNITLESS_FREQUENCY_HZ and not columns["center_frequency_hz"].scale:
        raise ValueError(
            f"the frequency {values['center_frequency_hz']!r} has no unit; name its column 'center_frequency_hz' or "
            "'center_frequency_mhz'"
        )
    return Row(
        path=posixpath.normpath(cells["path"].replace("\\", "/")),
        label=cells["label"],
        session=cells.get("session") or None,
        distance_m=parse_field("distance_m"),
        format=sample_format,
        sample_rate=round(rate_hz, 6) if rate_hz and columns["sample_rate"].scale else rate_hz,
        day=_parse_day(values["day"]) if "day" in values else None,
        receiver=int(float(receiver)),
        center_frequency_hz=round(frequency_hz, 3) if frequency_hz else None,
        snr_db=parse_field("snr_db"),
    )


def _parse_day_number(cell: str) -> int | None:
    """Return the value of a `cell` that counts days, or None if it may be a date."""
    match = re.fullmatch(r"([0-9]{1,6})(?:[.,]0+)?", cell)
    return int(match[1]) if match and int(match[1]) not in SERIAL_NUMBERS else None


def _parse_day(cell: str) -> int:
    """Return a day number as it is, and a date in any unambiguous notation as its Gregorian ordinal."""
    if (number := _parse_day_number(cell)) is not None:
        return number
    if (match := re.fullmatch(r"([0-9]{5})(?:[.,][0-9]+)?", cell)) and int(match[1]) in SERIAL_NUMBERS:
        return SPREADSHEET_EPOCH + int(match[1])
    with suppress(ValueError):
        if match := re.fullmatch(r"([0-9]{4})([-/._])([0-9]{1,2})\2([0-9]{1,2})(?:[ T][0-9]{1,2}:.*)?", cell):
            return date(int(match[1]), int(match[3]), int(match[4])).toordinal()
        if re.match(r"(?:19|20)[0-9]{2}", cell):
            return datetime.fromisoformat(cell.removesuffix(".0")).toordinal()
    for pattern in ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"):
        with suppress(ValueError):
            return datetime.strptime(re.sub(r"[-,. ]+", " ", cell), pattern).toordinal()
    raise ValueError(f"day {cell!r} is neither a whole number nor a date like 2025-01-31")


def _parse_number(field: str, cell: str) -> float:
    if re.fullmatch(r"[1-9]\d{0,2}[,.]\d{3}", cell):
        raise ValueError(f"{field} {cell!r} could hold thousands or decimals; write it like 250000, 1.5 or 2.4120")
    if re.fullmatch(r"[1-9]\d{0,2}([,.' ])\d{3}(\1\d{3})*", cell):
        return float(re.sub(r"\D", "", cell))
    try:
        value = float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        value = math.nan
    is_signed = field == "snr_db"
    if not math.isfinite(value) or (value < 0 and not is_signed) or (field == "sample_rate" and not value):
        kind = "a number" if is_signed else "a positive number"
        raise ValueError(f"{field} {cell!r} is not {kind}; write it without a unit, like 250000 or 1.5")
    return value
