"""`manifest.json`: what a store was made from, what it holds and what it leaves out."""

import shlex
from typing import ClassVar, Literal

from uavbench import recipes
from uavbench.datasets.base import Labels
from uavbench.schema import Document, Schema
from uavbench.store.recipe import StoreRecipe, resolve_recipe

FILE = "manifest.json"


class Survey(Schema):
    """What opening a recording revealed."""

    stamp: str  # of the file's size and modification time, and of how it is read
    probe: str  # of its length and its samples at fixed positions
    file_id: str | None = None  # of the files' inodes and change times, which tell apart those of equal stamps
    samples: int
    sample_rate_hz: float
    receivers: int
    segments: int
    tail_samples: int  # left over at the ends of its continuous stretches
    max_passband_hz: float | None = None  # with --common-rate, the widest that its own rate allows


class Entry(Schema):
    labels: Labels
    survey: Survey
    parts: dict[str, int]  # name -> CRC-32 of its chunk
    digest: str | None = None  # of all the source samples that were read; None if simulated or of format version 1


class Exclusion(Schema):
    name: str
    reason: str
    damaged: bool
    skipped: bool = False  # --skip-damaged accepted its absence

    @property
    def blocks(self) -> bool:
        return self.damaged and not self.skipped

    def message(self) -> str:
        status = "Damaged" if self.blocks else "Skipped as damaged" if self.damaged else "Left out"
        return f"{status}: {self.name}: {self.reason}"


class Manifest(Document):
    FORMAT: ClassVar[str] = "uavbench store"
    VERSION: ClassVar[int] = 2
    MAX_MIB: ClassVar[int] = 4096

    recipe: StoreRecipe
    source: str | None
    other_sources: list[str] = []  # noqa: RUF012
    content_version: Literal[1, 2] = 2  # 1 while it has the samples, labels and fingerprint that format version 1 gave
    is_repaired: bool = False  # parts were made again that version 1 may have trained on while they were damaged
    passband_hz: float | None = None  # the two-sided width of the filter of --common-rate
    state: Literal["preparing", "ready"] = "preparing"
    complete: bool = False
    fingerprint: str = ""
    sample_rate_hz: float = 0
    channels: int = 0
    block_length: int | None = None  # of the unbroken native-rate stretches in a segment
    segments: int = 0
    tail_samples: int = 0
    excluded: list[Exclusion] = []  # noqa: RUF012
    recordings: dict[str, Entry] = {}  # noqa: RUF012

    @classmethod
    def migrate(cls, table: recipes.Table, version: int) -> recipes.Table:
        """Mark a manifest of format version 1, whose fingerprint is computed without digests."""
        return table | {"content_version": 1}

    @property
    def sources(self) -> list[str]:
        """Every path or URL that the last `prepare` read."""
        return [self.source, *self.other_sources] if self.source else []

    @property
    def skipped_names(self) -> set[str]:
        """The damaged files whose exclusion `--skip-damaged` has accepted."""
        return {exclusion.name for exclusion in self.excluded if exclusion.skipped}

    def compute_fingerprint(self) -> str:
        """Hash the recipe and each recording's name, labels and source samples."""
        recordings = {}
        for name, entry in self.recordings.items():
            labels, survey = entry.labels.identity(), entry.survey
            labels.pop("center_frequency_hz", None)  # it affects no split and no model input
            digest = [entry.digest] if entry.digest and self.content_version > 1 else []
            recordings[name] = labels, survey.samples, survey.sample_rate_hz, survey.probe, *digest
        return recipes.digest(self.recipe.identity(), recordings, *[self.passband_hz] if self.passband_hz else [])

    def command(self, view: str | None = None) -> str:
        """The command that prepares the same data in another view or, with no local path in it, this very store."""
        dataset, own_view = self.recipe.dataset, self.recipe.view.name
        built_in = dataset.name in recipes.names("datasets") and own_view in recipes.names("views")
        options = dataset.options if dataset.own_folder else {}
        stated = {
            "--format": options.get("format"),
            "--sample-rate": options.get("sample_rate_hz"),
            "--common-rate": options.get("common_rate_hz"),
            "--labels": "annotations" if options.get("labels") == "annotations" else None,
            "--set": f"variables={','.join(options['variables'])}" if options.get("variables") else None,
            "--view": view or recipes.spelling("views", own_view),
            "--snr": None if view else self.recipe.snr_db,
        }
        placeholders = ["SOURCE", *(f"SOURCE{index + 2}" for index in range(len(self.other_sources)))]
        sources = [("--source", path if view else name) for path, name in zip(self.sources, placeholders)]
        words = [str(word) for pair in (*sources, *stated.items()) if pair[1] is not None for word in pair]
        if built_in:
            usual, own = map(_spell_out, (resolve_recipe(dataset.name, own_view, None, None), self.recipe))
            for part in ["dataset"] * (not dataset.own_folder) + ["view"] * (not view):
                words += recipes.set_options({part: usual[part]}, {part: own[part]})
        return shlex.join(["uavbench", "prepare", recipes.spelling("datasets", dataset.name), *words])


def _spell_out(recipe: StoreRecipe) -> recipes.Table:
    """Return the dataset's and the view's fields that affect the store, including those at their defaults."""
    dataset, view = (part.model_dump(mode="json", exclude=part.DESCRIPTIVE) for part in (recipe.dataset, recipe.view))
    return {"dataset": dataset | {"options": recipe.options().table()}, "view": view}
