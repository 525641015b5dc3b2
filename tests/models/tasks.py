"""Models and data for tests that go beneath `evaluate`."""

import numpy as np

from uavbench import recipes
from uavbench.models.base import Task, build
from uavbench.models.recipe import Budget, ModelRecipe, load_budget, load_model
from uavbench.models.segments import Feed, Segments


def make(name, budget="cpu", classes=4, channels=2, points=4096, device="cpu", seed=0, **changes):
    usual = load_budget(budget)
    table = recipes.change({"budget": usual.table(), "model": load_model(name, usual, points).table()}, changes)
    recipe = ModelRecipe.parse(table["model"], name)
    task = Task(
        recipe=recipe,
        budget=Budget.parse(table["budget"], budget),
        classes=["background", *(f"class{number}" for number in range(1, classes))],
        channels=channels,
        points=min(points, recipe.crop_points or points),
        block_length=None,
        seed=seed,
    )
    return build(task, device)


def session(store, number, classes=range(4)):
    """One session of each of these classes of a `replicas.tones` store."""
    labels = store.index["label"].str[-1].astype(int).to_numpy()
    rows = np.flatnonzero(store.index["session"].str.endswith(f"{number}.iq") & np.isin(labels, classes))
    return Segments(Feed(store, "signal"), rows, labels[rows])
