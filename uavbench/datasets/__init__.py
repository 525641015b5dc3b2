"""Datasets: names and folders in, recordings out.

A dataset is a recipe and a module with an `Options` schema and `discover(tree, options)`, which yields a `Recording`
or a `Skipped` for each file. The module is one of this package, or an entry point in the group `uavbench.datasets`.
"""

from importlib import metadata
from types import ModuleType

from uavbench import recipes
from uavbench.errors import UsageError
from uavbench.files import PathLike
from uavbench.recipes import Table
from uavbench.schema import resolve

ENTRY_POINTS = "uavbench.datasets"


def _installed(name: str) -> ModuleType | None:
    for each in metadata.entry_points(group=ENTRY_POINTS, name=name):
        try:
            return each.load()
        except Exception as error:
            raise UsageError(f"The installed dataset {name} cannot be loaded from {each.value}: {error}") from error
    return None


def reader(name: str) -> ModuleType:
    try:
        return resolve(name, __name__)
    except UsageError:
        if module := _installed(name):
            return module
        raise


def load_recipe(name: PathLike) -> Table:
    """An installed dataset's recipe is its module's `RECIPE`."""
    if isinstance(name, str) and name.lower() not in recipes.names("datasets") and (module := _installed(name)):
        return {"name": name, "reader": name} | getattr(module, "RECIPE", {})
    return recipes.load("datasets", name)
