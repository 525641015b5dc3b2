"""From drone RF recordings to leak-free, comparable benchmark tables."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Resolved on first use, so that importing the package loads neither NumPy nor torch.
_HOMES = {
    "prepare": "store.preparation",
    "open_store": "store.reader",
    "splits": "evaluation.splits",
    "torch_dataset": "evaluation.torch_data",
    "audit": "evaluation.audit.findings",
    "evaluate": "evaluation.evaluate",
    "open_result": "evaluation.result",
    "leaderboard": "reports.leaderboard",
    "compare": "reports.comparison",
    "publish": "reports.boards.publishing",
    "verify": "reports.verify",
    "reproduce": "reports.papers.reproduce",
    "train": "use.training",
    "predict": "use.prediction",
    "export": "use.export",
    "check_environment": "environment.report",
    "UavbenchError": "errors",
}
__all__ = ["metrics", *_HOMES]  # noqa: PLE0604, RUF100


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return import_module(f"{__name__}.metrics")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
