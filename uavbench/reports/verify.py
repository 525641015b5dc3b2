"""`verify`: a store or a folder of stores, and results and boards at any depth."""

from pathlib import Path
from typing import Any

from uavbench.errors import UsageError
from uavbench.files import PathLike, find
from uavbench.store.reader import find_store, stores_in


def verify(
    path: PathLike | Any = "leaderboards",
    *,
    sources: bool = False,
    source: PathLike | None = None,
    workers: int | None = None,
) -> str:
    """Returns a summary, or raises `UavbenchError` with the faults. `path` may also be a store or a result itself."""
    given = Path(getattr(path, "path", path)).expanduser()
    store = find_store(given)
    stores = [store] if store and (store == given or not given.exists()) else stores_in(given)
    if stores:
        from uavbench.store.verification import verify_store

        summaries = [verify_store(each, sources, source, workers) for each in stores]
        return "\n".join(summaries + ([_results(given)] if find(given, "result.json") else []))
    if sources or source:
        raise UsageError(f"--sources is for a store, and {given} is none.")
    return _results(given)


def _results(folder: Path) -> str:
    from uavbench.reports.boards.verification import verify_results

    return verify_results(folder)
