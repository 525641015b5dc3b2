"""Isolate the failure of one model, so that the others finish."""

import errno
import sysconfig
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uavbench import console
from uavbench.errors import UavbenchError, UsageError

_STORAGE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # these would fail every other model too
_LIBRARY_ROOTS = (Path(__file__).parents[1], *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")))


@dataclass(frozen=True)
class Failure:
    """An exception as text, since the class of a user's exception may not exist outside its worker."""

    message: str
    traceback: str = ""  # empty where uavbench itself diagnosed the cause
    error_type: type[UavbenchError] = UavbenchError


def call_isolated[Value](function: Callable[..., Value], *arguments: Any) -> Value | Failure:
    """Return `function(*arguments)`, or the exception that it raised. Ctrl-C and a full disk propagate."""
    try:
        return function(*arguments)
    except UavbenchError as error:
        cause = error.__cause__
        trace = "".join(traceback.format_exception(cause)) if cause and _has_user_frame(cause) else ""
        return Failure(str(error), trace, UsageError if isinstance(error, UsageError) else UavbenchError)
    except (Exception, SystemExit) as error:
        if isinstance(error, OSError) and error.errno in _STORAGE_ERRORS:
            raise
        return Failure(f"{type(error).__name__}: {error}", traceback.format_exc())


def _has_user_frame(error: BaseException) -> bool:
    paths = (Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__))
    return any(path.is_absolute() and not any(map(path.is_relative_to, _LIBRARY_ROOTS)) for path in paths)


def report_failure(failures: dict[str, Failure], title: str, failure: Failure, is_announced: bool = True) -> None:
    """Record `failure`, and print it at once. A traceback that was already printed is not repeated."""
    if failure.traceback and all(failure.traceback != earlier.traceback for earlier in failures.values()):
        console.say(failure.traceback.rstrip())
    if is_announced:
        console.say(f"{title} failed: {failure.message}")
    failures[title] = failure


def combine_failures(failures: dict[str, Failure]) -> UavbenchError:
    """Return the error for a request of which no model can run."""
    error_types = {failure.error_type for failure in failures.values()}
    error_type = error_types.pop() if len(error_types) == 1 else UavbenchError
    return error_type("\n".join(f"{title} failed: {failure.message}" for title, failure in failures.items()))
