"""A table of text in several formats. Whatever a cell holds stays text."""

import csv
import html
import io
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from uavbench.console import printable
from uavbench.errors import UsageError, suggestion


@dataclass(frozen=True)
class Figure:
    """A mean, with its deviation if it has one. By default a fraction, shown in per cent."""

    mean: float
    std: float | None = None
    scale: float = 100
    digits: int = 2

    def __str__(self) -> str:
        return " ± ".join(f"{self.scale * each:.{self.digits}f}" for each in (self.mean, self.std) if each is not None)


@dataclass(frozen=True)
class Interval:
    """Of a fraction, shown in per cent."""

    low: float
    high: float

    def __str__(self) -> str:
        return f"{100 * self.low:.1f} to {100 * self.high:.1f}"


Cell = str | int | float | Figure | Interval | None


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: list[list[Cell]]
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of_frame(cls, title: str, frame: Any) -> Table:
        return cls(title, list(frame.columns), frame.astype(object).where(frame.notna(), None).to_numpy().tolist())

    def lines(self) -> list[Sequence[Cell]]:
        return [self.columns, *self.rows]

    def is_text(self, column: int) -> bool:
        return any(isinstance(row[column], str) for row in self.rows)


def text(cell: Cell) -> str:
    if isinstance(cell, int | float):
        return f"{cell:,}" if isinstance(cell, int) else f"{cell:g}"
    return "" if cell is None else printable(str(cell)).replace("\n", " ")


def order(cell: Cell) -> str | float:
    """What a cell is sorted by."""
    if isinstance(cell, Figure):
        return cell.mean
    if isinstance(cell, Interval):
        return cell.low
    return "" if cell is None else cell


def _markdown_text(cell: Cell) -> str:
    # An underscore between letters is not markup.
    marked = re.sub(r"[\\`*|\[\]~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text(cell))
    return html.escape(marked, quote=False)


def _markdown(table: Table) -> str:
    lines = [[_markdown_text(cell) for cell in row] for row in table.lines()]
    widths = [max(3, *map(len, column)) for column in zip(*lines)]
    left = [table.is_text(column) for column in range(len(widths))]
    lines.insert(1, ["-" * (width - 1) + ("-" if text else ":") for width, text in zip(widths, left)])
    padded = ([c.ljust(w) if text else c.rjust(w) for c, w, text in zip(line, widths, left)] for line in lines)
    body = "\n".join(f"| {' | '.join(line)} |" for line in padded)
    return "\n\n".join([f"## {_markdown_text(table.title)}", body, *map(_markdown_text, table.notes)]) + "\n"


_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
}


def _latex(table: Table) -> str:
    def escape(cell: Cell) -> str:
        escaped = text(cell).translate(str.maketrans(_LATEX))
        return escaped if isinstance(cell, str) else escaped.replace("-", "$-$")

    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in table.lines())
    alignment = "".join("l" if table.is_text(column) else "r" for column in range(len(table.columns)))
    caption = escape(" ".join([f"{table.title}.", *table.notes]))
    body = [
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    # The box shrinks a table that is wider than the text.
    fitted = [
        r"\sbox0{%",
        *body[:-1],
        body[-1] + "}",
        r"\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi",
    ]
    start = [r"% Needs \usepackage{booktabs,graphicx}", r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
    return "\n".join([*start, *fitted, "\\end{table}\n"])


def _records(table: Table) -> list[dict[str, str | float | None]]:
    """Rows for programs: figures are fractions, with the deviation in a column of its own."""
    records = []
    for row in table.rows:
        record: dict[str, str | float | None] = {}
        for column, cell in zip(table.columns, row):
            if isinstance(cell, Figure):
                record |= {column: cell.mean, f"{column} std": cell.std}
            elif isinstance(cell, Interval):
                record |= {f"{column} low": cell.low, f"{column} high": cell.high}
            else:
                record[column] = cell
        records.append(record)
    return records


def _csv(tables: Sequence[Table]) -> str:
    def inert(value: str | float | None) -> str | float | None:
        """A spreadsheet would run text that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]", value) else value

    records = [
        ({"Table": table.title} if table.title else {}) | record for table in tables for record in _records(table)
    ]
    columns = list(dict.fromkeys(column for record in records for column in record))
    written = io.StringIO()
    rows: list[Sequence[str | float | None]] = [
        columns,
        *([record.get(column) for column in columns] for record in records),
    ]
    csv.writer(written, lineterminator="\n").writerows(map(inert, row) for row in rows)
    return written.getvalue()


def _json(tables: Sequence[Table]) -> str:
    return (
        json.dumps([{"title": each.title, "notes": each.notes, "rows": _records(each)} for each in tables], indent=1)
        + "\n"
    )


def render(tables: Sequence[Table], format: str = "markdown") -> str:
    writers = {
        "markdown": lambda: "\n".join(map(_markdown, tables)),
        "latex": lambda: "\n".join(map(_latex, tables)),
        "csv": lambda: _csv(tables),
        "json": lambda: _json(tables),
    }
    if format not in writers:
        raise UsageError(f"There is no format {format!r}. {suggestion(format, writers)}")
    return writers[format]()
