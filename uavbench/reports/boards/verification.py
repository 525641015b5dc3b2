"""Recompute every figure of results and boards from their predictions. It needs no data and no GPU."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from uavbench import console, files, recipes
from uavbench.errors import UavbenchError, require_none, some
from uavbench.evaluation import frozen, result, scoring
from uavbench.evaluation.parquet import read_parquet
from uavbench.evaluation.result import Result, read_result
from uavbench.files import safe_name
from uavbench.reports import reported
from uavbench.reports.boards import layout
from uavbench.reports.boards.layout import Board


def verify_results(root: Path) -> str:
    """Check every board and result at or under `root`. Returns a summary, or raises `UavbenchError` with the faults."""
    directories = [path.parent for path in files.find(root, result.FILE)]
    # A board that has lost its board.json is still checked as one.
    parents = {path.parent.parent for path in directories if path.relative_to(root).parent.name == layout.ENTRIES}
    boards = sorted({*layout.find_boards(root), *(path for path in parents if (path / result.SPLITS).exists())})
    loose = [path for path in directories if path.parent.parent not in boards]
    if not (boards or loose):
        raise UavbenchError(f"There is no store, board or finished result in {root}.")
    problems: list[str] = []
    count = len(loose)
    for folder in boards:
        before, entries = len(problems), check_board(folder, problems)
        count += len(entries)
        with _noting(folder / layout.TABLE, problems):
            if len(problems) == before and not _has_current_table(folder, entries):
                raise UavbenchError("the table is stale or edited; `uavbench publish` writes it again")
    for folder in loose:
        with _noting(folder, problems):
            entry = read_result(folder)
            check_result(entry, read_parquet(entry.splits_path))
    require_none(problems)
    return f"Verified {count} results and {len(boards)} boards: every figure follows from its predictions."


def _has_current_table(directory: Path, entries: list[Result]) -> bool:
    path = directory / layout.TABLE
    expected = layout.table_text(directory, entries, layout.read_board(directory))
    return path.exists() and path.read_text(encoding="utf-8") == expected


@contextmanager
def _noting(path: Path, problems: list[str]) -> Iterator[None]:
    """A file from anyone may be wrong in any way; each fault is named, and the other files are still checked."""
    try:
        yield
    except UavbenchError as error:
        problems.append(f"{path}: {error}")
    except (OSError, LookupError, ValueError, TypeError, AttributeError) as error:
        problems.append(f"{path}: a file is missing or malformed ({type(error).__name__}: {error})")


def check_board(folder: Path, problems: list[str]) -> list[Result]:
    """The board's sound entries, as stored. All but its table is checked, and faults are added to `problems`."""
    sound: list[Result] = []
    with _noting(folder, problems):
        if (folder / reported.FILE).exists():
            if (folder / layout.FILE).exists() or layout.entries(folder):
                raise UavbenchError("reported figures may not share a folder with measured ones")
            return []
        board, splits = Board.read(folder / layout.FILE), read_parquet(folder / result.SPLITS)
        if not any(_is_named_after(path, *board.names) for path in (folder.absolute(), folder.resolve())):
            raise UavbenchError(f"the board belongs in a folder {board.place()}")
        digest = _check_splits(splits, board.splits, board.protocol.leaky)
        entries = layout.entries(folder)
        with console.progress(f"Verifying {folder}", len(entries)) as advance:
            for path in entries:
                with _noting(path, problems):
                    entry = read_result(path)
                    require_fit(board, entry)
                    if not entry.ranked or not _is_named_after(path, entry.model.name):
                        raise UavbenchError("it is unranked, or not in the folder of its model's name")
                    check_result(entry, splits, digest)
                    sound.append(entry)
                advance(1)
    return sound


def _is_named_after(path: Path, *names: str) -> bool:
    """Whether the last components of `path` are `names`, each verbatim or as `safe_name` spells it."""
    components = path.parts[-len(names) :]
    return len(components) == len(names) and all(
        component in (name, safe_name(name)) for component, name in zip(components, names)
    )


def require_fit(board: Board, entry: Result) -> None:
    if differences := recipes.differences(board.identity(), Board.of(entry).identity()):
        raise UavbenchError(f"its store, splits, protocol or budget are not the board's ({some(differences, 3)})")


def _check_splits(splits: pd.DataFrame, claimed: str, leaky: bool) -> str:
    if frozen.digest(splits) != claimed:
        raise UavbenchError(f"{result.SPLITS} does not hold the frozen splits and labels")
    if shared := frozen.shared_between_roles(splits, "segment" if leaky else "session"):
        raise UavbenchError(f"{some(shared, 3)} are in two roles of one run")
    if not splits["is_known"][splits["role"] != "test"].all():
        raise UavbenchError("an unknown class is in training or validation")
    return claimed


def check_result(entry: Result, splits: pd.DataFrame, checked_digest: str | None = None) -> None:
    if checked_digest != entry.splits:
        _check_splits(splits, entry.splits, entry.protocol.leaky)
    splits = frozen.repeat_for_seeds(splits, entry.num_seeds)
    given, columns = entry.predictions, frozen.KEY + frozen.FACTS
    aligned, test = frozen.align(given, splits), splits[splits["role"] == "test"]
    for name in (name for name in columns if frozen.digest(aligned[[name]]) != frozen.digest(test[[name]])):
        raise UavbenchError(f"the column `{name}` of its predictions differs from the frozen one")
    if {each.run: each.known for each in entry.runs} != frozen.known_classes(splits) or (
        entry.leaky != entry.protocol.leaky
    ):
        raise UavbenchError("its runs or its label of leakiness differ from the frozen ones")
    if entry.origin == "run":
        thresholds = given["run"].map({each.run: each.threshold for each in entry.runs})
        if (given["rejected"] != (given["score"] < thresholds)).any():
            raise UavbenchError("its rejections do not follow from its scores and thresholds")
    computed = entry.model_copy(update=scoring.summarise(given, entry.num_seeds, entry.intervals_cover_trainings))
    stated, found = (dict(recipes.paths(each.model_dump())) for each in (entry, computed))
    for path in (path for path in stated | found if not _close(stated.get(path), found.get(path))):
        raise UavbenchError(f"{'.'.join(path)} is {stated.get(path)}, but the predictions give {found.get(path)}")
    if frozen.checksum(json.loads((entry.path / result.FILE).read_bytes()), given) != entry.checksum:
        raise UavbenchError(f"{result.FILE} or the predictions were edited: the checksum differs")


def _close(a: object, b: object) -> bool:
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, abs_tol=1e-7)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_close, a, b))
    return a == b
