"""What each item in a directory of `reproduce` was made from, so that it is replaced only by a remake of itself."""

from pathlib import Path
from typing import ClassVar

from uavbench.files import safe_name
from uavbench.schema import Document

OUTPUT_SUFFIXES = (".md", ".csv", ".tex", ".pdf", ".png", "-plotted.csv")


class Provenance(Document):
    """The inputs of one item. It is written before the item's files, as a hidden file beside them."""

    FORMAT: ClassVar[str] = "uavbench paper item"
    VERSION: ClassVar[int] = 1

    paper: str  # the name of the directory of the item's recipe
    item: str
    store: str | None  # a hash of its fingerprint and recipe
    settings: str  # a hash of the budget and the overrides

    def get_path(self, directory: Path) -> Path:
        """Return the path of this record in `directory`."""
        return directory / f".{safe_name(self.item)}.json"

    def list_conflicts(self, directory: Path) -> list[Path]:
        """Return the files in `directory` that have one of the item's names, and were not made from these inputs."""
        if self.get_path(directory).exists() and self.read(self.get_path(directory)) == self:
            return []
        paths = (directory / f"{safe_name(self.item)}{suffix}" for suffix in OUTPUT_SUFFIXES)
        return [path for path in paths if path.exists()]
