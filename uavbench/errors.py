"""Errors meant for users: each message names the thing, the cause and the remedy."""

import difflib
from collections.abc import Iterable


class UavbenchError(Exception):
    """A failure that the command line reports without a traceback."""

    exit_code = 1


class UsageError(UavbenchError):
    """The request itself is wrong: an unknown name, option or value."""

    exit_code = 2


class NewerFormatError(UavbenchError):
    """A later release wrote the file."""


class DamagedError(UavbenchError):
    """One recording cannot be used. The message is the cause; the caller adds the name."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or all of them when none is near."""
    folded = {choice.lower(): choice for choice in sorted(choices)}
    near = difflib.get_close_matches(word.lower(), folded, n=1)
    return f"Did you mean {folded[near[0]]!r}?" if near else f"Choose from: {', '.join(folded.values())}."


def some(names: Iterable[str], limit: int = 12) -> str:
    """A comma-separated list that stays short."""
    names = list(names)
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def require_none(problems: list[str], remedy: str = "", limit: int = 30) -> None:
    if problems:
        heading = f"Verification failed, {len(problems)} times. {remedy}".strip()
        raise UavbenchError("\n  ".join([heading, *problems[:limit]]))
