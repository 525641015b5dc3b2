"""`leaderboard`: the rankings of some results, and any figures that papers report."""

import re
from collections.abc import Iterable
from pathlib import Path

from uavbench import files
from uavbench.errors import UavbenchError
from uavbench.evaluation import result
from uavbench.evaluation.result import Result, open_result
from uavbench.files import PathLike
from uavbench.reports import reported
from uavbench.reports.ranking import rankings
from uavbench.reports.tables import render

SUFFIXES = {".csv": "csv", ".tex": "latex", ".json": "json", ".html": "html"}
MAX_BYTES = 64 << 20

# Each format's whole text, with the first table's column names as group 1.
_LAYOUTS = (
    r"(?=## .*\n\n(\|.*))(?:## .*\n\n(?:\|.*\n)++(?:[^#|\n].*\n|\n)*+)++",
    r"(?s)% Needs .usepackage.booktabs,graphicx.\n.begin.table.(?>.*?\\toprule\n)([^\n]*+).*\\end.table.\n",
    r"(Table,.*)(?s:.*)",
    r'(?s)\[\n \{\n  "title": (?>.*?\n  "rows": \[\n)(.*?\n   \}).*',
)


def leaderboard(
    results: PathLike | Result | Iterable[PathLike | Result] = (),
    format: str | None = None,
    out: PathLike | None = None,
) -> str:
    """The tables of these results, or of all under these folders; by default, of all in the default folder.

    The format "html" writes a site to `out`, by default `site/` in the default folder, and returns its first page.
    Any other format may replace `out` only if that is a leaderboard too.
    """
    given = files.several(results, Result)
    paths = {path.resolve(): path for each in given or [files.home() / "results"] for path in _find(each)}.values()
    ranked = rankings([open_result(path) for path in paths if path.name != reported.FILE])
    quoted = [reported.table(path) for path in paths if path.name == reported.FILE]
    format = format or SUFFIXES.get(Path(out or "").suffix.lower(), "markdown")
    if format == "html":
        from uavbench.reports.site.pages import write_site

        return str(write_site(ranked, quoted, Path(out or files.home() / "site").expanduser()))
    text = render([*(table for each in ranked for table in each.tables()), *quoted], format)
    if out is not None:
        output_path = Path(out).expanduser()
        files.require_replaceable(output_path, "a leaderboard", _is_leaderboard)
        files.write_text(output_path, text)
    return text


def _is_leaderboard(path: Path) -> bool:
    if path.stat().st_size > MAX_BYTES:
        return False
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    matches = filter(None, (re.fullmatch(layout, text) for layout in _LAYOUTS))
    return any(re.search(r"(?s)\bModel\b.*(ms/segment.*\bOrigin|Origin.*\bSource)\b", match[1]) for match in matches)


def _find(source: PathLike | Result) -> list[Path]:
    if isinstance(source, Result):
        return [source.path / result.FILE]
    path = Path(source).expanduser()
    found = [path] if path.is_file() else sorted(files.find(path, result.FILE) + files.find(path, reported.FILE))
    if not found:
        raise UavbenchError(f"There is no finished result in {source}. Make one with `uavbench evaluate`.")
    return found
