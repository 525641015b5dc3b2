"""Save a Matplotlib figure whose labels may be in any script."""

from pathlib import Path
from typing import Any

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from uavbench import console, files
from uavbench.errors import some

PLACEHOLDER_FAMILY = "Last Resort High-Efficiency"  # Matplotlib's font that has a box for every character
MAX_BYTES = 64 << 20

_METADATA_SUFFIXES = (".png", ".pdf", ".svg", ".ps", ".eps")
_SIGNATURES = (b"\x89PNG", b"%PDF-1.4\n%\xac\xdc \xab\xba", b'<?xml version="1.0" encoding="utf-8"', b"%!PS")


def is_created_by(creator: str, path: Path) -> bool:
    """Return whether `save_figure` wrote `path` with `creator`. A document that embeds such a figure does not count."""
    with path.open("rb") as file:
        data = file.read(MAX_BYTES)
    return data.startswith(_SIGNATURES) and creator.encode() in data


def save_figure(figure: Figure, path: Path, dpi: int, creator: str | None = None) -> None:
    """Write `figure` to `path` atomically, at `dpi` dots an inch, in the format that the suffix names.

    `creator` is recorded in the formats that have metadata.

    Characters that the default font lacks, as in a Chinese class name, are drawn with an installed font that has them.
    """
    texts = figure.findobj(Text)
    characters = {character for text in texts for character in text.get_text()} - {"\n"}
    if missing := characters - _find_supported(font_manager.findfont(font_manager.FontProperties()), characters):
        fallback_families = _find_families(missing)
        for text in texts:
            text.set_fontfamily([*text.get_fontfamily(), *fallback_families])
    options: dict[str, Any] = {}
    if creator and path.suffix.lower() in _METADATA_SUFFIXES:
        options["metadata"] = {"Creator": creator}
    with files.atomic(path) as draft:
        figure.savefig(draft, dpi=dpi, **options)


def _find_supported(font_path: str, characters: set[str]) -> set[str]:
    font = font_manager.get_font(font_path)
    return {character for character in characters if font.get_char_index(ord(character))}


def _find_families(characters: set[str]) -> list[str]:
    """Return font families that together have `characters`. Those that no font has are reported."""
    families, missing = [], set(characters)
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name):
        is_regular = (
            font.style == "normal" and font.weight == 400 and "lastresort" not in font.name.replace(" ", "").lower()
        )
        if is_regular and Path(font.fname).is_file() and (supported := _find_supported(font.fname, missing)):
            families.append(font.name)
            missing -= supported
            if not missing:
                return families
    console.say(f"No installed font has {some(sorted(missing))}, so the figure shows boxes in their place.")
    return [*families, PLACEHOLDER_FAMILY]
