"""Check the arguments of `evaluate`, and resolve its models and output directories."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from uavbench import files, recipes
from uavbench.errors import UsageError
from uavbench.evaluation.failures import Failure, call_isolated, report_failure
from uavbench.evaluation.planning import get_default_directory
from uavbench.evaluation.result import MAX_SEEDS, Setup
from uavbench.files import PathLike, safe_name
from uavbench.models.own.code import entry_points
from uavbench.models.recipe import load_budget, load_model


def validate_arguments(
    protocols: list[PathLike], models: list[Any], name: str | None, num_seeds: int, threads: int | None
) -> None:
    """Raise `UsageError` for an argument of `evaluate` that is out of range or would be ignored."""
    if not protocols:
        raise UsageError("Give at least one --protocol.")
    if name is not None and (not name.strip() or len(dict.fromkeys(models)) > 1):
        raise UsageError("--name takes a single model, and must not be empty.")
    if not isinstance(num_seeds, int) or not 1 <= num_seeds <= MAX_SEEDS:
        raise UsageError(f"num_seeds must be an integer from 1 to {MAX_SEEDS}, not {num_seeds!r}.")
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise UsageError(f"threads must be a positive integer, not {threads!r}.")


def make_directory_allocator(out: PathLike | None, is_nested: bool) -> Callable[[Setup], Path]:
    """Return a function that gives the parent of a result's directory. Homonymous stores or protocols get a suffix."""
    owners: dict[str, str] = {}

    def get_directory(setup: Setup) -> Path:
        if not out:
            directory = get_default_directory(files.home(), setup)
        else:
            components = (setup.store.name, setup.protocol.name) if is_nested else ()
            directory = Path(out).expanduser().joinpath(*map(safe_name, components))
        digest = recipes.digest(setup.identity()["store"], setup.protocol.identity())
        is_owner = owners.setdefault(str(directory).casefold(), digest) == digest
        return directory if is_owner else directory.with_name(f"{directory.name}-{digest[:8]}")

    return get_directory


def select_loadable(models: list[Any], budget: PathLike, failures: dict[str, Failure]) -> list[Any]:
    """Return the models that load, and add the others to `failures`. An unknown built-in name is raised at once."""
    limits, loadable = load_budget(budget), []
    for model in dict.fromkeys(models):
        is_path = isinstance(model, str | os.PathLike)
        title = os.fspath(model) if is_path else getattr(model, "__name__", type(model).__name__)
        if not isinstance(outcome := call_isolated(load_model, model, limits), Failure):
            loadable.append(model)
        elif is_path and not ({".", ":"} & {*title}) and title.partition("+")[0] not in entry_points():
            raise outcome.error_type(outcome.message)
        else:
            report_failure(failures, title, outcome, is_announced=len(models) > 1)
    return loadable
