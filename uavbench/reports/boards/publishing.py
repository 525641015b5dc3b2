"""`publish`: put results on their boards, without weights, user names or local paths."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from uavbench import console, files, recipes
from uavbench.errors import UavbenchError, require_none, some
from uavbench.evaluation import frozen, names, result
from uavbench.evaluation.parquet import read_parquet, write_parquet
from uavbench.evaluation.result import Result, open_result
from uavbench.files import PathLike, safe_name
from uavbench.reports.boards import layout, verification
from uavbench.reports.boards.layout import Board

# The folders of an absolute path, wherever it stands in a text.
_FOLDERS = re.compile(r"""(?<![\w/\\:.+-])(?:~\w*|[A-Za-z]:)?[/\\](?:[^/\\\n"']*[/\\])+""")


def publish(results: PathLike | Result | Iterable[PathLike | Result] = (), to: PathLike = "leaderboards") -> list[Path]:
    """Add the results, or all those under these folders, and write the tables of their boards, which are returned.

    Without results, every table is written again, as is needed after an entry is removed or reported figures change.
    """
    root = Path(to)
    given = files.several(results, Result)
    entries = [entry for each in given for entry in _opened(each)]
    for entry in entries:
        _require_publishable(entry)
    boards = sorted({root / Board.of(entry).place() for entry in entries}) if given else layout.find_boards(root)
    if not boards:
        raise UavbenchError(f"There is no board in {root}. Name a result to publish.")
    for folder in boards:
        _require_own_table(folder / layout.TABLE)
    for folder in boards:
        with files.locked(folder):
            try:
                for entry in (each for each in entries if root / Board.of(each).place() == folder):
                    _add(entry, folder)
            finally:
                problems: list[str] = []
                sound = verification.check_board(folder, problems)
                if not problems:
                    _write_table(folder, sound)
            require_none(problems)
    return [folder / layout.TABLE for folder in boards]


def _require_own_table(path: Path) -> None:
    if path.exists() and not (path.is_file() and layout.TABLE_MARK.encode() in path.read_bytes()):
        raise UavbenchError(f"{path} was not written by `uavbench publish`, so it is not replaced. Move it away.")


def _write_table(directory: Path, entries: list[Result]) -> None:
    if board := layout.read_board(directory):
        outdated = [entry.model.name for entry in entries if entry.is_outdated]
        board = board.model_copy(update={"table_version": 2, "outdated": outdated})
        board.write(directory / layout.FILE)
    files.write_text(directory / layout.TABLE, layout.table_text(directory, entries, board))


def _opened(source: PathLike | Result) -> list[Result]:
    """Return the results at or under `source`, except those that they replaced."""
    if isinstance(source, Result):
        return [source]
    results = list(map(open_result, files.find(Path(source), result.FILE) or [Path(source)]))
    return [entry for entry in results if not entry.successor_path] or results


def _require_publishable(entry: Result) -> None:
    if not entry.ranked:
        why = f"it was changed with --set ({some(entry.changes, 3)})" if entry.changes else "its budget is never ranked"
        raise UavbenchError(
            f"{entry.path} cannot be published: {why}. Put your settings in a recipe file with a name of its own, and "
            "evaluate that with a budget other than smoke."
        )
    if entry.successor_path:
        raise UavbenchError(f"{entry.path} cannot be published: {entry.successor_path} has replaced it.")
    if entry.is_outdated:
        raise UavbenchError(f"{entry.path} cannot be published: {result.OUTDATED_REASON}. Evaluate it again.")
    if entry.origin == "submitted" and names.is_model_misnamed(entry.model, entry.budget, None):
        raise UavbenchError(f"{entry.path} cannot be published under a built-in model's name. Choose another --name.")
    verification.verify_results(entry.path)


def _add(entry: Result, folder: Path) -> None:
    public = Result.model_validate(_without_folders(entry.table()))
    target = folder / layout.ENTRIES / safe_name(entry.model.name)
    if (folder / layout.FILE).exists():
        try:
            verification.require_fit(Board.read(folder / layout.FILE), public)
        except UavbenchError as error:
            raise UavbenchError(f"{entry.path} cannot join {folder}: {error}. Choose another --to.") from error
    else:
        ours = (files.LOCK_NAME, result.SPLITS)
        if others := sorted(name for name in files.list_names(folder) if name not in ours and ".pending" not in name):
            raise UavbenchError(f"{folder} is not a board, yet holds {some(others, 3)}. Choose another --to.")
        if (folder / result.SPLITS).exists() and frozen.digest(read_parquet(folder / result.SPLITS)) != entry.splits:
            raise UavbenchError(f"{folder} is not a board, yet holds another {result.SPLITS}. Choose another --to.")
        write_parquet(folder / result.SPLITS, read_parquet(entry.splits_path))
        Board.of(public).write(folder / layout.FILE)
    for old in (each for each in layout.entries(folder) if each.name.casefold() == target.name.casefold()):
        published = open_result(old)
        if published.is_outdated:
            raise UavbenchError(f"{old} holds an outdated result, which is never overwritten. Delete it first.")
        same = not recipes.differences(published.identity(), public.identity())
        if not (same and published.predictions.equals(entry.predictions)):
            raise UavbenchError(f"{old} holds another result, which is never overwritten. Use --name, or delete it.")
        return console.say(f"{entry.model.name} is already on {folder}")
    draft = files.pending(target)
    shutil.rmtree(draft, ignore_errors=True)
    public.save(draft, entry.predictions)
    files.rename(draft, target)
    console.say(f"Published {entry.model.name} as {target}")


def _without_folders(value: Any) -> Any:
    if isinstance(value, dict):
        # Class and model names are data, however they look.
        return {key: each if key in _NAMES else _without_folders(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_without_folders, value))
    return _FOLDERS.sub("", value) if isinstance(value, str) else value


_NAMES = ("name", "label", "known", "unknown", "classes", "exclude")
