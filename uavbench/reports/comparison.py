"""`compare`: the paired difference between two results."""

from dataclasses import dataclass

from uavbench.errors import UavbenchError
from uavbench.evaluation import frozen
from uavbench.evaluation.result import OUTDATED_REASON, Result, open_result
from uavbench.files import PathLike
from uavbench.reports.ranking import HEADINGS, OWN_THRESHOLD, conditions, resampling
from uavbench.reports.tables import Cell, Figure, Interval, Table, render


@dataclass(frozen=True)
class Difference:
    mean: float  # the first result minus the second
    interval: tuple[float, float]
    significant: bool


@dataclass(frozen=True)
class Comparison:
    first: Result
    second: Result
    differences: dict[str, Difference]

    def __str__(self) -> str:
        pair = self.first, self.second
        rows: list[list[Cell]] = [
            [
                HEADINGS[name],
                *(Figure(each.metrics[name].mean) for each in pair),
                Figure(difference.mean),
                Interval(*difference.interval),
                "yes" if difference.significant else "no",
            ]
            for name, difference in self.differences.items()
            if name not in OWN_THRESHOLD or self.first.has_own_threshold
        ]
        notes = [f"{letter}: {each.model.name} on {conditions(each)}." for letter, each in zip("AB", pair)]
        notes.append(
            f"Per cent, paired over the same test segments. {resampling(min(pair, key=lambda entry: len(entry.runs)))}"
        )
        notes += [f"{letter} is outdated: {OUTDATED_REASON}." for letter, entry in zip("AB", pair) if entry.is_outdated]
        title = f"{self.first.model.name} against {self.second.model.name}"
        return render([Table(title, ["Metric", "A", "B", "A - B", "95 % interval", "Told apart"], rows, notes)])


def _digest_test_segments(result: Result) -> str:
    table = result.predictions
    return frozen.digest(table.loc[table["run"] < len(result.runs) // result.num_seeds, frozen.KEY + frozen.FACTS])


def compare(first: PathLike | Result, second: PathLike | Result) -> Comparison:
    """Return each metric's paired difference, with an interval that covers test sessions and training seeds.

    The results may differ in view, SNR, budget or number of seeds.

    Raises:
        UavbenchError: If they did not test the same segments in the same splits.
    """
    a, b = (each if isinstance(each, Result) else open_result(each) for each in (first, second))
    if _digest_test_segments(a) != _digest_test_segments(b):
        raise UavbenchError(
            f"{a.path} ({conditions(a)}) and {b.path} ({conditions(b)}) were not tested on the same segments, so no "
            "paired difference exists. Evaluate both on one protocol and store."
        )
    names = a.estimates.keys() & b.estimates
    if a.has_own_threshold != b.has_own_threshold:
        names -= set(OWN_THRESHOLD)
    gaps = {name: a.estimates[name] - b.estimates[name] for name in HEADINGS if name in names}
    return Comparison(
        a, b, {name: Difference(gap.value, gap.of_difference(), gap.differs_from_zero()) for name, gap in gaps.items()}
    )
