"""What a board's folder holds."""

from pathlib import Path
from typing import ClassVar, Literal

from uavbench.evaluation.result import Result, upgrade_intervals
from uavbench.files import find, list_names, safe_name
from uavbench.models.recipe import Budget
from uavbench.protocols.recipe import Protocol
from uavbench.recipes import Table
from uavbench.reports import reported
from uavbench.reports.ranking import CLOSED_SET, HEADINGS, Ranking, figure
from uavbench.reports.tables import Cell, render
from uavbench.schema import Document

FILE = "board.json"
TABLE = "README.md"
ENTRIES = "entries"
TABLE_MARK = "<!-- Written by `uavbench publish` and checked by `uavbench verify`. -->"


class Board(Document):
    """What every entry must share. `splits.parquet` lies beside it."""

    FORMAT: ClassVar[str] = "uavbench board"
    VERSION: ClassVar[int] = 2

    store: str
    dataset: str
    view: str
    simulated: bool
    fingerprint: str
    protocol: Protocol
    budget: Budget
    splits: str
    # These describe the table as it was last written.
    table_version: Literal[1, 2] = 2
    outdated: list[str] = []  # noqa: RUF012  # the names of the entries that were outdated

    @classmethod
    def migrate(cls, table: Table, version: int) -> Table:
        return table | {"table_version": 1} if version == 1 else table

    @classmethod
    def of(cls, result: Result) -> Board:
        store = result.store.model_dump(exclude={"name", "checksum"})
        return cls(
            store=result.store.name, **store, protocol=result.protocol, budget=result.budget, splits=result.splits
        )

    def identity(self) -> Table:
        named = {part: each.identity() | {"name": each.name} for part, each in self if part in ("protocol", "budget")}
        return self.model_dump(mode="json", exclude={"table_version", "outdated"}) | named

    @property
    def names(self) -> tuple[str, str, str]:
        """The names of its store, protocol and budget, which give its directory."""
        return self.store, self.protocol.name, self.budget.name

    def place(self) -> Path:
        return Path(*map(safe_name, self.names))


def entries(folder: Path) -> list[Path]:
    return [folder / ENTRIES / name for name in sorted(list_names(folder / ENTRIES)) if not name.startswith(".")]


class _Version1Ranking(Ranking):
    """The table that a board of format version 1 holds, which is rendered only to verify it."""

    def _get_metric_columns(self) -> dict[str, list[Cell]]:
        headings = {name: HEADINGS[name] for name in CLOSED_SET[1:]}
        if self.first.protocol.known:
            headings = {name: HEADINGS[name] for name in ("auroc", "fpr95", "accuracy")}
            headings |= {"known_accuracy": "Known acc.", "unknown_rejection": "Unknown rej."}
        return {text: [figure(entry.metrics.get(name)) for entry in self.results] for name, text in headings.items()}

    def _get_method_notes(self) -> tuple[str, list[str]]:
        if self.first.predictions["session"].isna().any():
            return "Intervals resample segments, since the data names no sessions, so they are too narrow.", []
        return "Intervals resample the test sessions.", []


def table_text(folder: Path, results: list[Result], board: Board | None) -> str:
    """Return the table of `board`, whose stored entries are `results`, or without one that of the reported figures."""
    if board is None:
        tables = [reported.table(folder / reported.FILE)]
    elif not results:
        tables = []
    elif board.table_version == 1:
        tables = _Version1Ranking(results, ()).tables()
    else:
        tables = Ranking(list(map(upgrade_intervals, results)), board.outdated).tables()
    return f"{TABLE_MARK}\n\n{render(tables)}"


def read_board(directory: Path) -> Board | None:
    """Return the board in `directory`, or None if that holds reported figures."""
    return None if (directory / reported.FILE).exists() else Board.read(directory / FILE)


def find_boards(root: Path) -> list[Path]:
    """Return the directories under `root` that hold a board or reported figures."""
    return sorted({path.parent for name in (FILE, reported.FILE) for path in find(root, name)})
