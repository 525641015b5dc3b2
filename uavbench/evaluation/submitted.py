"""Score predictions that were made elsewhere."""

import math
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from uavbench import spreadsheets
from uavbench.errors import UavbenchError
from uavbench.evaluation import frozen
from uavbench.evaluation.parquet import MAX_MIB, MAX_ROWS, read_parquet
from uavbench.sources import members

COLUMNS = spreadsheets.Columns(("run", "segment", "predicted"), ("score", "rejected"))
FLAGS = {"true": True, "1": True, "1.0": True, "yes": True, "false": False, "0": False, "0.0": False, "no": False}


def read(source: Path | pd.DataFrame, splits: pd.DataFrame) -> pd.DataFrame:
    """The predictions beside the true labels. Any labels in the file itself are ignored."""
    try:
        table = _typed(_load(source), splits)
        aligned = frozen.align(table, splits)
    except (UavbenchError, ValueError) as error:
        where = source if isinstance(source, Path) else "The predictions"
        raise UavbenchError(f"{where}: {str(error).removeprefix(f'{where}: ')}") from error
    test = splits[splits["role"] == "test"].reset_index(drop=True)
    return test[frozen.KEY + frozen.FACTS].join(aligned.drop(columns=frozen.KEY))


def _load(source: Path | pd.DataFrame) -> pd.DataFrame:
    if isinstance(source, Path) and source.suffix.lower() not in (".parquet", ".pq"):
        with spreadsheets.blaming(source):
            return pd.DataFrame(_records(members.read_text(source, MAX_MIB)), dtype=str)
    table = read_parquet(source) if isinstance(source, Path) else source.reset_index(drop=source.index.names == [None])
    table = table.rename(columns=lambda name: COLUMNS.name(str(name)))
    COLUMNS.check(list(table))
    return table


def _records(text: str) -> Iterator[dict[str, str]]:
    if text.count("\n") > MAX_ROWS:
        raise ValueError(f"it has more than {MAX_ROWS:,} lines, the limit for a table.")
    return (record for _, record in COLUMNS.records(text))


def _typed(table: pd.DataFrame, splits: pd.DataFrame) -> pd.DataFrame:
    if table.empty:
        raise ValueError("it has no rows.")
    open_set = not splits["is_known"].all()
    for name in (name for name in (*COLUMNS.required, *["score"] * open_set) if name not in table):
        why = " An open-set protocol needs one, higher for more likely known." * (name == "score")
        raise ValueError(f"it has no column `{name}`.{why}")

    def text(name: str) -> pd.Series:
        return table[name].astype(str).fillna("").str.strip()

    def mapped(name: str, meanings: dict[str, int] | dict[str, bool], hint: str) -> pd.Series:
        values = text(name).str.lower().map(meanings)
        if values.isna().any():
            raise ValueError(f"the column `{name}` holds {text(name)[values.isna()].iloc[0]!r}; {hint}.")
        return values

    runs = {f"{run}{ending}": run for run in range(splits["run"].max() + 1) for ending in ("", ".0")}
    classes = sorted({name for names in frozen.known_classes(splits).values() for name in names})
    spelling = {name.casefold(): name for name in classes}
    predicted = text("predicted")
    names = {name: spelling.get(spreadsheets.clean_name(name).casefold(), name) for name in predicted.unique()}
    typed = {
        "run": mapped("run", runs, f"the runs are 0 to {splits['run'].max()}").astype("int64"),
        "segment": text("segment").str.lower(),
        "predicted": predicted.map(names | {name: name for name in classes}),
        "score": _scores(table["score"]) if "score" in table else 0.0,
    }
    if "rejected" in table:
        typed["rejected"] = mapped("rejected", FLAGS, "it must be true or false").astype(bool)
    return pd.DataFrame(typed)


def _scores(column: pd.Series) -> pd.Series:
    """A comma is a decimal mark, unless other scores use a point."""
    if column.dtype.kind in "biuf":
        return column.astype(float)
    text = column.astype(str).fillna("").str.replace("\N{MINUS SIGN}", "-")
    commas = text.str.contains(",", regex=False)
    if commas.any() and text.str.contains(".", regex=False).any():
        raise ValueError(f"the scores mix commas and points, as in {text[commas].iloc[0]!r}; write them like 1234.5.")

    def number(cell: str) -> float:
        try:
            return float(cell.replace(",", "."))
        except ValueError:
            return math.nan

    return text.map(number)
