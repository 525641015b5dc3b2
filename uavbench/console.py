"""Messages and progress bars, all on standard error."""

import io
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def configure_streams() -> None:
    """Make redirected standard output and error UTF-8 with LF line endings, like every text file that uavbench writes.

    Windows would encode them in a code page such as cp1252, which lacks most characters. A terminal keeps its encoding.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            if not stream.isatty():
                stream.reconfigure(encoding="utf-8", newline="\n")
            stream.reconfigure(errors="backslashreplace")


def printable(text: str) -> str:
    """Replace the control characters that a file name or label could use to drive a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s"


def size(count: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count / 1e3:.0f} kB"


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield `advance(n)`. A terminal gets a bar; a log gets a line every 30 s. Both show the time left."""
    began = shown = time.monotonic()
    first = done
    bar = None
    if sys.stderr.isatty():
        from rich import progress as rich
        from rich.console import Console

        text = rich.TextColumn("{task.description}", markup=False)
        bar = rich.Progress(rich.BarColumn(), text, console=Console(stderr=True), auto_refresh=False, transient=True)
        task = bar.add_task(printable(title), total=total, completed=done)
        bar.start()

    def advance(count: int) -> None:
        nonlocal done, shown
        done += count
        now = time.monotonic()
        if now - shown < (0.1 if bar else 30):
            return
        shown = now
        left = (now - began) / max(done - first, 1) * (total - done)
        line = f"{title}: {done:,} of {total:,}, {duration(left)} left"
        if bar:
            bar.update(task, completed=done, description=printable(line), refresh=True)
        else:
            say(line)

    try:
        yield advance
    finally:
        if bar:
            bar.stop()
