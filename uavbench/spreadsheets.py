"""CSV as people and spreadsheets write it: any usual separator, titles above the header, headers in any case."""

import csv
import difflib
import io
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice

from uavbench.errors import DamagedError, UavbenchError

MAX_TITLE_LINES = 1000
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00\xad\u200b\u200e\u200f\u2060\ufeff]")  # with terminal colour codes


def clean(text: str) -> str:
    """One spelling for text that looks the same: macOS and Windows compose accents differently."""
    return unicodedata.normalize("NFC", text).strip()


def clean_name(text: str) -> str:
    """Normalize whitespace and remove invisible characters, which must not make a second class or session."""
    return " ".join(clean(_INVISIBLE.sub("", text)).split())


@contextmanager
def blaming(file: object) -> Iterator[None]:
    """Name the file in a `ValueError` or its like."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise UavbenchError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except (ValueError, csv.Error, DamagedError) as error:
        raise UavbenchError(f"{file}: {error}") from error


@dataclass(frozen=True)
class Columns:
    required: Sequence[str]
    optional: Sequence[str] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)

    def name(self, cell: str) -> str:
        name = re.sub(r"[\W_]+", "_", cell.lower()).strip("_")
        return self.aliases.get(name, name)

    def check(self, header: Sequence[str]) -> None:
        ours = {*self.required, *self.optional}
        for name in header:
            if name in ours and header.count(name) > 1:
                raise ValueError(f"the column {name!r} appears twice.")
            # An ignored `sesion` column would silently split a session between training and test.
            if near := difflib.get_close_matches(name, ours - set(header), n=1, cutoff=0.8):
                raise ValueError(f"the column {name!r} looks like {near[0]!r}. Rename it.")

    def read_header(self, text: str) -> list[str]:
        """Return the normalized column names of the table `text`."""
        return self._find_header(io.StringIO(text))[0]

    def records(self, text: str) -> Iterator[tuple[int, dict[str, str]]]:
        """The line number and the cells, by column, of each row that holds anything."""
        lines = io.StringIO(text)
        header, skipped, separator = self._find_header(lines)
        self.check(header)
        reader, key = csv.reader(lines, delimiter=separator, skipinitialspace=True), self.required[0]
        for cells in reader:
            cells = [clean(cell) for cell in cells]
            record, number = dict(zip(header, cells)), skipped + reader.line_num
            if any(cells[len(header) :]):
                raise ValueError(
                    f"line {number}: it has more cells than the header; put quotes around a value with {separator!r}."
                )
            if any(cells) and not (record.get(key, "").lower() == key and list(map(self.name, cells)) == header):
                yield number, record

    def _find_header(self, lines: io.StringIO) -> tuple[list[str], int, str]:
        """The first line that names the required columns, under whichever separator makes it do so."""
        for number, line in enumerate(islice(iter(lines.readline, ""), MAX_TITLE_LINES), start=1):
            for separator in ",;\t|":
                header = list(map(self.name, next(csv.reader([line], delimiter=separator, skipinitialspace=True))))
                if set(self.required) <= set(header):
                    return header, number, separator
        *first, last = (f"`{name}`" for name in self.required)
        raise ValueError(f"no header line names the columns {', '.join(first)} and {last}.")
