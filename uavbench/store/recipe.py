"""A store's resolved recipe: a dataset, a view, and any added noise."""

from collections.abc import Callable, Sequence
from pathlib import Path

from uavbench import datasets, recipes
from uavbench.datasets.base import Dataset
from uavbench.dsp.views import View
from uavbench.errors import UsageError
from uavbench.files import PathLike, safe_name
from uavbench.recipes import Changes, Table
from uavbench.schema import Schema, SnrDb
from uavbench.sources import tree

NOISE_SEED = 0


class StoreRecipe(Schema):
    dataset: Dataset
    view: View
    snr_db: SnrDb | None = None

    def identity(self) -> Table:
        return {"dataset": self.dataset.identity(), "view": self.view.identity(), "snr_db": self.snr_db}

    @property
    def common_rate_hz(self) -> float | None:
        """The rate that every recording is resampled to, if the dataset has that option."""
        return self.dataset.options.get("common_rate_hz")

    def options(self) -> Schema:
        schema = datasets.reader(self.dataset.reader).Options
        return schema.parse(self.dataset.options, f"[options] of the dataset {self.dataset.name}")

    def default_name(self, sources: Sequence[Path | str]) -> str:
        folder = "+".join(map(tree.stem, sources)) if self.dataset.own_folder else ""
        parts = [self.dataset.name, folder if folder != self.dataset.name else "", self.view.name]
        return safe_name("-".join(filter(None, parts)) + ("" if self.snr_db is None else f"@{self.snr_db:g}dB"))


def resolve_recipe(dataset: PathLike, view: PathLike | None, snr_db: float | None, changes: Changes) -> StoreRecipe:
    """A dataset's recipe may name its usual `view`, and adjust any view under `[views.<method>]`."""
    table = datasets.load_recipe(dataset)
    usual, adjustments = table.pop("view", "resampled"), table.pop("views", {})
    view_table = recipes.load("views", view or str(usual))
    if not isinstance(adjustments, dict) or not all(isinstance(each, dict) for each in adjustments.values()):
        raise UsageError(f"In the dataset {table['name']}, `views` must hold a table for each view.")
    view_table |= adjustments.get(str(view_table.get("method")), {})
    parts = {
        "dataset": Dataset.parse(table, f"The dataset {table['name']}").table(),
        "view": View.parse(view_table, f"The view {view_table['name']}").table(),
        "snr_db": snr_db,
    }
    complete = _replace_options(parts, Schema.table).table()  # so that `changes` can name every option
    return _replace_options(recipes.change(complete, changes), Schema.identity)


def _replace_options(table: Table, dump: Callable[[Schema], Table]) -> StoreRecipe:
    """Return the recipe with its dataset's options validated, and written as `dump` writes them."""
    options = dump(StoreRecipe.parse(table, "The recipe").options())
    return StoreRecipe.parse(table | {"dataset": table["dataset"] | {"options": options}}, "The recipe")
