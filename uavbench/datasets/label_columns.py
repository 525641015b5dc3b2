"""Map the header of `labels.csv` to its fields. A column that may affect a split or a label is never ignored."""

import difflib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_ID = "(?:id|name|no|nr|num|number|index|idx|label|key|code|tag)?"
_UNIT = "(?P<unit>[kmg]?(?:hz|sps|ss))?"
_SCALES = {"k": 1e3, "m": 1e6, "g": 1e9}
_NOTE = re.compile(r"(?:^|_)(?:notes?|comments?|remarks?|description)(?:_|$)")


class _Field(NamedTuple):
    spellings: str  # matches a column name, without its underscores, that certainly means the field
    keywords: str  # matches a word of a column name that may mean it


_FIELDS = {
    "session": _Field(
        f"(?:recording|capture)?(?:flight|sortie|session|flightsession)s?{_ID}",
        rf"\w*(?:sess|flight|sortie)\w*|(?:run|take|trial|recording|rec|group|experiment|mission|batch|flt){_ID}",
    ),
    "distance_m": _Field("(?:distance|dist|range)(?:in)?(?:m|meters|metres)", r"dist|distance\w*|range"),
    "format": _Field("(?:sample|data|iq)?format|datatype|dtype", "fmt"),
    "sample_rate": _Field(f"(?:(?:sample|sampling|samp)(?:rate|frequency|freq)|fs){_UNIT}", "rate|sr"),
    "day": _Field(f"(?:recording|capture|flight|session)?(?:day|date){_ID}", "days?|dates?|datetime|timestamp"),
    "receiver": _Field(f"(?:signal)?(?:receiver|rx){_ID}", "receivers?|rx|channel|chan|ch|antenna"),
    "center_frequency_hz": _Field(
        f"(?:(?:center|centre|carrier)?(?:frequency|freq)|fc){_UNIT}", r"freq\w*|center|centre"
    ),
    "snr_db": _Field("(?:source)?snr(?:db)?", "snr"),
}
_UNSUPPORTED = {
    "(?:data)?(?:split|set|subset|fold|partition|role)|traintest|is(?:train|test)": "protocols make their own splits",
    "(?:sample)?(?:start|end|stop|offset)(?:s|ms|sec|sample|index)?": (
        "a row labels its whole file, and only SigMF annotations label parts of one"
    ),
}


class Column(NamedTuple):
    """The column that holds a field."""

    name: str
    scale: float | None = None  # from the unit in its name to Hz; None if it names no unit


def map_columns(header: Sequence[str], records: Sequence[Mapping[str, str]]) -> dict[str, Column]:
    """Return the column of each optional field that the table has.

    Args:
        header: The normalized column names.
        records: The cells of each row, by column name.

    Raises:
        ValueError: A column is ambiguous, or states something that would not be applied.
    """
    matches: dict[str, list[Column]] = defaultdict(list)
    unknown_names = []
    filled_names = {name for record in records for name, cell in record.items() if cell}
    for name in header:
        if name in ("path", "label") or name not in filled_names or _NOTE.search(name):
            continue
        for field, (spellings, _) in _FIELDS.items():
            if match := re.fullmatch(spellings, name.replace("_", "")):
                unit = match.groupdict().get("unit")
                matches[field].append(Column(name, _SCALES.get(unit[0], 1) if unit else None))
                break
        else:
            unknown_names.append(name)
    columns = {field: _select_column(field, candidates) for field, candidates in matches.items()}
    for name in unknown_names:
        _check_unknown_column(name, [field for field in _FIELDS if field not in columns], records)
    return columns


def _select_column(field: str, candidates: list[Column]) -> Column:
    """A column with the field's own name takes precedence over its other spellings."""
    first, *others = [column for column in candidates if column.name == field] or candidates
    if others and others[0].name == first.name:
        raise ValueError(f"the column {first.name!r} appears twice.")
    if others:
        raise ValueError(f"the columns {first.name!r} and {others[0].name!r} both mean {field!r}. Name one {field!r}.")
    return first


def _check_unknown_column(name: str, missing_fields: list[str], records: Sequence[Mapping[str, str]]) -> None:
    remedy = f"name it {f'note_{name}'!r} if it is only a note."
    for pattern, reason in _UNSUPPORTED.items():
        if re.fullmatch(pattern, name.replace("_", "")):
            raise ValueError(f"the column {name!r} cannot be applied: {reason}. Remove it, or {remedy}")
    fields = difflib.get_close_matches(name, missing_fields, n=1, cutoff=0.8) or [
        field
        for field in missing_fields
        if any(re.fullmatch(_FIELDS[field].keywords, word) for word in name.split("_"))
    ]
    if fields:
        raise ValueError(f"the column {name!r} looks like {fields[0]!r}. Name it {fields[0]!r} if it is, or {remedy}")
    if "session" in missing_fields and _has_groups(name, records):
        raise ValueError(
            f"the column {name!r} groups the files of a class, and there is no column 'session'. Name it 'session' if "
            f"each group was recorded together, or {remedy}"
        )


def _has_groups(name: str, records: Sequence[Mapping[str, str]]) -> bool:
    """Return whether the column `name` divides some class into several groups, not all of a single file."""
    cells: dict[str, list[str]] = defaultdict(list)
    for record in records:
        cells[record.get("label", "")].append(record.get(name, ""))
    return any(1 < len(set(values) - {""}) < len(values) for values in cells.values())
