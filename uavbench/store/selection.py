"""`--classes` and `--per-class`: a part of a dataset, chosen by name before any file is read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from uavbench.datasets.base import Dataset, Recording
from uavbench.errors import UsageError, suggestion


@dataclass(frozen=True)
class Selection:
    classes: Sequence[str] = ()  # each may list several, with commas; "paper" stands for the dataset's own list
    per_class: int | None = None

    def names(self, recordings: Sequence[Recording], dataset: Dataset) -> set[str]:
        """A class's recordings come from different sessions and distances first, and a larger number only adds more."""
        if self.per_class is not None and self.per_class < 1:
            raise UsageError(f"per_class must be at least 1, not {self.per_class}.")
        wanted = self._labels({each.labels.label for each in recordings}, dataset)
        counts: Counter[tuple[object, ...]] = Counter()

        def turn(*group: object) -> int:
            counts[group] += 1
            return counts[group]

        ranked = []
        for each in sorted((each for each in recordings if each.labels.label in wanted), key=lambda each: each.name):
            labels = each.labels
            repeat = turn("session", labels.label, labels.session or each.name)
            place = turn("place", labels.label, repeat, labels.distance, labels.day, labels.source_snr_db)
            ranked.append((repeat, place, each.name, labels.label))
        return {name for *_, name, label in sorted(ranked) if turn(label) <= (self.per_class or len(ranked))}

    def _labels(self, present: set[str], dataset: Dataset) -> set[str]:
        folded, wanted = {label.casefold(): label for label in present}, set()
        for name in (
            part.strip() for text in self.classes for part in ([text] if text in present else text.split(","))
        ):
            if name == "paper" and dataset.paper_classes:
                wanted |= set(dataset.paper_classes)
            elif name.casefold() in folded:
                wanted.add(folded[name.casefold()])
            else:
                raise UsageError(f"The source has no class {name!r}. {suggestion(name, present)}")
        return wanted or present
