"""Apply a protocol to a store, and find the store when none is named."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from uavbench import console, files
from uavbench.errors import UavbenchError, UsageError
from uavbench.files import PathLike
from uavbench.models.recipe import ModelRecipe
from uavbench.models.segments import Feed
from uavbench.protocols.classes import Listed
from uavbench.protocols.recipe import Protocol
from uavbench.protocols.split import Run, idle_shares, make_runs
from uavbench.recipes import Table
from uavbench.store.reader import Store, default_stores, open_store


class NoStoreFits(UavbenchError):
    """Its message gives each store's reason."""


@dataclass(frozen=True)
class Applied:
    store: Store
    protocol: Protocol
    runs: list[Run]

    def feed(self) -> Feed:
        """The inputs as the protocol offers them."""
        return Feed(self.store, self.protocol.receiver, self.protocol.snr_db, self.protocol.noise_seed)

    def idle_dropped(self) -> list[Table]:
        if not self.protocol.active_only:
            return []
        shares = idle_shares(self.protocol, self.store.index)
        shares = shares[shares["label"].isin({name for run in self.runs for name in run.known + run.unknown})]
        return shares.astype(object).where(shares.notna(), None).to_dict("records")

    def announce(self) -> None:
        if self.protocol.leaky:
            console.say(f"{self.protocol.name} is leaky: segments of one session are in both training and test.")
        by_class: dict[str, list[str]] = {}
        for row in self.idle_dropped():
            by_class.setdefault(row["label"], []).append(f"{row['distance'] or ''} {row['dropped']:.0%}".strip())
        if by_class:
            console.say("Dropped as idle: " + "; ".join(f"{name} {', '.join(each)}" for name, each in by_class.items()))


def require_view(store: Store, models: Sequence[ModelRecipe]) -> None:
    for model in models:
        if store.view not in model.views:
            raise UavbenchError(
                f"{model.name} needs the view {' or '.join(model.views)}, and {store.path} is {store.view}. "
                f"Make that store with: {store.manifest.command(model.views[0])}"
            )


def apply(protocol: Protocol, store: Store, models: Sequence[ModelRecipe] = ()) -> Applied:
    store.require_complete()
    store.noise_to_add(protocol.snr_db)
    dataset = store.manifest.recipe.dataset
    listed = Listed(dataset.paper_classes, [draw.table() for draw in dataset.draws], dataset.ungrouped_classes)
    runs = make_runs(protocol, store.index, store.keys, listed)
    require_view(store, models)
    return Applied(store, protocol, runs)


def choose(protocol: Protocol, store: PathLike | Store | None, models: Sequence[ModelRecipe], own_view: str) -> Applied:
    """Without a store, take the one default store that fits, preferring real data and then `own_view`."""
    if store is not None:
        return apply(protocol, open_store(store), models)
    return best_store(
        default_stores(),
        protocol.name,
        lambda each: apply(protocol, each, models),
        lambda each: (each.simulated, each.view != own_view),
    )


def best_store[Fit](
    stores: Sequence[PathLike | Store],
    purpose: str,
    fit: Callable[[Store], Fit],
    rank: Callable[[Store], Sequence[bool]],
) -> Fit:
    """What `fit` makes of the lowest-ranking store that it does not refuse. A tie is the user's to break."""
    fitting, reasons = [], []
    for each in stores:
        try:
            store = open_store(each)
            fitting.append((tuple(rank(store)), store, fit(store)))
        except UavbenchError as error:
            reasons.append(f"  {each.name if isinstance(each, Store) else Path(each).name}: {error}")
    if not fitting:
        remedy = f"{files.home() / 'stores'} has none. Make one with `uavbench prepare`, or name one with --store."
        raise NoStoreFits("\n".join([f"No store fits {purpose}.", *(reasons or [remedy])]))
    lowest = min(order for order, _, _ in fitting)
    (store, outcome), *tied = [(store, outcome) for order, store, outcome in fitting if order == lowest]
    if tied:
        choices = "".join(f"\n  --store {each.path}" for each in (store, *(other for other, _ in tied)))
        raise UsageError(f"Several stores fit {purpose}. Choose one:{choices}")
    console.say(f"Using the store {store.path}{' (simulated data)' * store.simulated} for {purpose}")
    return outcome
