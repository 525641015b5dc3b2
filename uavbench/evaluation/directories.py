"""Decide whether a result's directory is free, reusable or outdated, and keep what a new result supersedes."""

from uavbench import console, files, recipes
from uavbench.errors import UavbenchError, some
from uavbench.evaluation import result
from uavbench.evaluation.planning import Evaluation
from uavbench.evaluation.result import OUTDATED_REASON, RUNS, SETUP, SUPERSEDED, Result, read_setup

# `result.json` is last: while it remains, an interrupted move is repeated.
_RESULT_NAMES = (RUNS, result.PREDICTIONS, result.SPLITS, result.FILE)


def has_result_files(evaluation: Evaluation) -> bool:
    """Return whether the evaluation's directory holds every file of a finished result."""
    return all((evaluation.folder / name).exists() for name in _RESULT_NAMES[1:])


def check_directory(evaluation: Evaluation) -> str | None:
    """Return why the contents of the evaluation's directory must be superseded, or None if they can be reused.

    Raises:
        UavbenchError: If the directory holds a result of other data or settings, or files that are not a result's.
    """
    directory, new = evaluation.folder, evaluation.setup
    if (old := read_setup(directory)) is None:
        _require_empty(evaluation)
        return None
    if not isinstance(old, Result) and not any((directory / RUNS).glob("[0-9]*.json")):
        return None
    if directory.parent.parent.joinpath("board.json").exists():
        raise UavbenchError(f"{directory} is an entry of a board, which only `publish` writes. Choose another --out.")
    old_identity, new_identity, reason = old.identity(), new.identity(), None
    if ignored_parts := old.list_outdated_parts():
        reason = OUTDATED_REASON
    elif not new.model.is_reusable and old.model.code:
        reason = "the model cannot be identified, so it may have changed"
    is_complete = has_result_files(evaluation) and all(job.finished for job in evaluation.jobs)
    if reason:
        for part in {"model", *ignored_parts}:
            del old_identity[part], new_identity[part]
    elif is_complete and isinstance(old, Result):
        old_identity |= _get_execution_options(evaluation, old.threads, old.hardware.get("device", ""))
        new_identity |= _get_execution_options(evaluation, new.threads, new.device or "")
    elif (old.threads, old.device) != (new.threads, new.device):
        reason = "its runs were made with another --threads or --device"
    if differences := recipes.differences(old_identity, new_identity):
        raise UavbenchError(
            f"{directory} holds a result made with other data or settings ({some(differences, 4)}), which is never "
            "overwritten. Choose another --out, or delete it."
        )
    return reason


def _get_execution_options(evaluation: Evaluation, threads: int | None, device: str) -> recipes.Table:
    """Return those of `threads` and `device` that the user set. A finished result must agree with them."""
    options: recipes.Table = {"threads": threads} if evaluation.has_explicit_threads else {}
    return options | ({"device": device.partition(":")[0]} if evaluation.setup.device else {})


def _require_empty(evaluation: Evaluation) -> None:
    directory = evaluation.folder
    if directory.exists() and not directory.is_dir():
        raise UavbenchError(f"{directory} is a file. Choose another --out.")
    if files.list_names(directory) - {files.LOCK_NAME, RUNS, SUPERSEDED} or (directory / RUNS).is_file():
        raise UavbenchError(f"{directory} exists and is not a result. Choose another --out.")
    if any(not name.startswith(".") for name in files.list_names(directory / RUNS)):
        raise UavbenchError(f"{directory} holds runs of unknown settings. Choose another --out, or delete it.")


def claim_directory(evaluation: Evaluation) -> None:
    """Move aside what cannot be reused, and write the evaluation's setup. The caller holds the directory's lock."""
    directory = evaluation.folder
    if reason := check_directory(evaluation):
        records = [directory / result.FILE] if (directory / result.FILE).exists() else (directory / RUNS).glob("*.json")
        name = recipes.digest([path.read_text(encoding="utf-8") for path in sorted(records)])[:12]
        destination = directory / SUPERSEDED / name
        destination.mkdir(parents=True, exist_ok=True)
        for path in (directory / name for name in _RESULT_NAMES if (directory / name).exists()):
            files.rename(path, destination / path.name)
        console.say(f"{directory} is made again: {reason}. Its earlier files are now in {destination}")
    if not any(job.finished for job in evaluation.jobs):
        evaluation.setup.write(directory / SETUP)
