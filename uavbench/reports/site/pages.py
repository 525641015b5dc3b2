"""Write the site: an index, a page for each board with its downloads, and a page for each entry."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from uavbench import files, recipes
from uavbench.errors import UavbenchError
from uavbench.evaluation.result import Result
from uavbench.reports import ranking, tables
from uavbench.reports.ranking import Ranking
from uavbench.reports.site import charts
from uavbench.reports.tables import Table, render

MARK = '<meta name="generator" content="uavbench">'
LISTING = "written.json"
MAX_CONFUSION_CLASSES = 40

_PAGE_NAME = re.compile(r"site\.css|sort\.js|([a-z0-9]+-)*[0-9a-f]{8}\.(html|csv|tex)")
_TEMPLATES = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_TEMPLATES.globals |= {"canvas": charts, "ranking": ranking, "mark": MARK}
_TEMPLATES.filters |= {"text": tables.text, "order": tables.order}


def write_site(rankings: Sequence[Ranking], reported: Sequence[Table], out: Path) -> Path:
    """`out` is a folder, or the first page itself if it ends in .html. Only what an earlier call wrote is replaced."""
    index = out if out.suffix.lower() == ".html" else out / "index.html"
    folder = index.with_name(f"{index.stem}_pages")
    listing = folder / LISTING
    if index.exists() and not (index.is_file() and MARK.encode() in index.read_bytes()):
        raise UavbenchError(f"{index} exists and was not written by uavbench. Choose another --out.")
    old = _read_listing(listing)
    home = f"../{quote(index.name)}"
    pages = {name: _TEMPLATES.get_template(name).render() for name in ("site.css", "sort.js")}
    boards = []
    for each in rankings:
        first = each.first
        name = _slug(
            each.title, first.store.fingerprint, first.splits, first.protocol.identity(), first.budget.identity()
        )
        links = [_slug(entry.model.name, name, entry.identity()) + ".html" for entry in each.results]
        drawn = charts.of_results(each.results) + charts.against_added_noise(each, rankings)
        pages |= _board_pages(name, each.tables(), home, links=links, charts=drawn)
        pages |= {link: _entry_page(entry, f"{name}.html", home) for link, entry in zip(links, each.results)}
        boards.append((name, each.table))
    for table in reported:
        name = _slug(table.title, render([table], "csv"))
        pages |= _board_pages(name, [table], home, links=[], charts=[])
        boards.append((name, table))

    for name in sorted(files.list_names(folder) & pages.keys() - old):
        raise UavbenchError(f"{folder / name} exists and was not written by uavbench. Choose another --out.")
    files.write_text(listing, json.dumps(sorted(old | pages.keys())))
    for name, text in pages.items():
        files.write_text(folder / name, text)
    files.write_text(index, _page("index.html", boards=boards, folder=f"{quote(folder.name)}/", home=quote(index.name)))
    for stale in (path for path in folder.iterdir() if path.name in old - pages.keys()):
        stale.unlink()
    files.write_text(listing, json.dumps(sorted(pages)))
    return index


def _read_listing(path: Path) -> set[str]:
    """Return the names of the pages that an earlier call wrote beside `path`."""
    if not path.exists() and not any(not name.startswith(".") for name in files.list_names(path.parent)):
        return set()
    with suppress(FileNotFoundError, ValueError, TypeError):
        names = json.loads(path.read_bytes())
        if isinstance(names, list) and all(map(_PAGE_NAME.fullmatch, names)):
            return set(names)
    raise UavbenchError(f"{path.parent} holds other files. Choose another --out.")


def _slug(text: str, *identity: Any) -> str:
    """A name that stays the same from one build to the next, and that any web server will serve."""
    return "-".join([*re.findall(r"[a-z0-9]+", text.lower()[:60]), recipes.digest(text, identity)[:8]])


def _page(template: str, folder: str = "", **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(folder=folder, **values)


def _board_pages(name: str, shown: list[Table], home: str, **values: Any) -> dict[str, str]:
    return {
        f"{name}.html": _page("board.html", name=name, tables=shown, home=home, **values),
        f"{name}.csv": render(shown, "csv"),
        f"{name}.tex": render(shown, "latex"),
    }


def _entry_page(entry: Result, board: str, home: str) -> str:
    rows: list[list[tables.Cell]] = [
        [heading, ranking.figure(statistic), ranking.interval(statistic)]
        for name, heading in ranking.HEADINGS.items()
        if (statistic := entry.metrics.get(name)) and (name not in ranking.OWN_THRESHOLD or entry.has_own_threshold)
    ]
    notes = [f"Per cent, over {len(entry.runs)} runs. {ranking.resampling(entry)}"]
    return _page(
        "entry.html",
        entry=entry,
        figures=Table("Figures", ["Metric", "Mean ± deviation", "95 % interval"], rows, notes),
        charts=charts.of_results([entry]),
        confusion=entry.confusion if len(entry.confusion.classes) <= MAX_CONFUSION_CLASSES else None,
        recipe=json.dumps(entry.model.table(), indent=1, ensure_ascii=False),
        board=board,
        home=home,
    )
