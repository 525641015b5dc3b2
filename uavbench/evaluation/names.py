"""Reserve the names of built-in models, protocols and budgets for the recipes that they stand for."""

from contextlib import suppress

from uavbench import recipes
from uavbench.errors import UsageError
from uavbench.models.recipe import Budget, ModelRecipe, load_budget, load_model
from uavbench.protocols.recipe import Protocol, load_protocol

CUSTOM_PREFIX = "custom-"


def _is_built_in(kind: str, name: str) -> bool:
    return name.strip().lower() in recipes.names(kind)


def is_misnamed(recipe: Protocol | Budget) -> bool:
    """Return whether `recipe` has the name of a built-in recipe, in any case, but other settings."""
    if isinstance(recipe, Budget):
        return _is_built_in("budgets", recipe.name) and load_budget(recipe.name).identity() != recipe.identity()
    if _is_built_in("protocols", recipe.name.partition("@")[0]) and ".toml" not in recipe.name.lower():
        with suppress(UsageError):  # the suffix is not an SNR
            return load_protocol(recipe.name).identity() != recipe.identity()
    return False


def is_model_misnamed(model: ModelRecipe, budget: Budget, points: int | None) -> bool:
    """Return whether `model` has a built-in name, in any case, but is not that model under `budget` and `points`."""
    base_name, _, scorer_name = model.name.partition("+")
    if not _is_built_in("models", base_name):
        return False
    name = model.name
    if scorer_name and not _is_built_in("scorers", scorer_name):
        if model.scorer is None:
            return False
        name, model = base_name, model.model_copy(update={"scorer": None})
    return load_model(name.strip(), budget, points).identity() != model.identity()


def get_default_points(dataset: str, view: str) -> int | None:
    """Return the points of a segment that the built-in recipes give, for a result that does not record its store's."""
    view_table = recipes.load("views", view) if _is_built_in("views", view) else {}
    dataset_table = recipes.load("datasets", dataset) if _is_built_in("datasets", dataset) else {}
    return (view_table | dataset_table.get("views", {}).get(view, {})).get("points")


def rename_if_misnamed[Named: (Protocol, Budget)](recipe: Named) -> Named:
    """Return `recipe`, with `CUSTOM_PREFIX` before its name if that belongs to a built-in recipe."""
    return recipe.model_copy(update={"name": CUSTOM_PREFIX + recipe.name}) if is_misnamed(recipe) else recipe


def name_model(model: ModelRecipe, budget: Budget, points: int | None, name: str | None) -> ModelRecipe:
    """Return `model` under `name` or, by default, under its own name, with `CUSTOM_PREFIX` if that is reserved.

    Raises:
        UsageError: If `name` belongs to another, built-in model.
    """
    named = model.model_copy(update={"name": name or model.name})
    if not is_model_misnamed(named, budget, points):
        return named
    if name:
        raise UsageError(f"--name {name} is reserved for the built-in model. Choose another, such as my-{name}.")
    return model.model_copy(update={"name": CUSTOM_PREFIX + model.name})
