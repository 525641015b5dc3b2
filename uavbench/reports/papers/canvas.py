"""The look that all figures share: the width of a two-column page, small type, and fonts that publishers accept."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from uavbench.reports.images import save_figure

WIDTH_IN = 7.0
STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "pdf.fonttype": 42,
    "text.parse_math": False,
}


@contextmanager
def drawing(stem: Path, title: str, conditions: str) -> Iterator[Figure]:
    """Yield a figure, then save it as PDF and PNG."""
    with mpl.rc_context(STYLE):
        figure = Figure(figsize=(WIDTH_IN, 3.4), layout="constrained")
        figure.suptitle("\n".join([*textwrap.wrap(title, 115), *textwrap.wrap(conditions, 115)]), fontsize=8)
        yield figure
        for suffix in (".pdf", ".png"):
            save_figure(figure, stem.with_name(stem.name + suffix), dpi=250)


def class_colours(names: list[str]) -> dict[str, Any]:
    return {name: mpl.colormaps["tab10" if len(names) <= 10 else "tab20"](n % 20) for n, name in enumerate(names)}


def panels(figure: Figure, count: int, columns: int = 3, aspect: float = 1) -> list[Axes]:
    """`count` panels in a grid that fills the width, each `aspect` times as high as wide."""
    columns = min(count, columns)
    lines = -(-count // columns)
    figure.set_figheight(0.7 + lines * aspect * WIDTH_IN / max(columns, 2))
    return [figure.add_subplot(lines, columns, number + 1) for number in range(count)]
