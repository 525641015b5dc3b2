"""Recipes of models and of training budgets."""

import os
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from uavbench import recipes
from uavbench.errors import UsageError
from uavbench.files import PathLike
from uavbench.models.own.code import REFERENCE, Code
from uavbench.models.own.recipe import model_table
from uavbench.models.versions import MODEL_VERSIONS, SCORER_VERSIONS
from uavbench.recipes import Table
from uavbench.schema import Recipe, Schema

SHORT_BUDGET_POINTS = 16_384


class Budget(Recipe):
    VERSION_1_FIELDS = "steps rounds max_batch_size max_fitted_per_class max_snrs max_runs ranked"

    steps: PositiveInt | None = None  # in place of the model's epochs
    rounds: PositiveInt = 1  # the steps are cut into this many, each ending in a validation and a checkpoint
    max_batch_size: int | None = Field(None, ge=2)
    max_fitted_per_class: PositiveInt | None = None  # thins training and validation; if not ranked, the test too
    max_snrs: int | None = Field(None, ge=3)  # in a paper's sweeps
    max_runs: PositiveInt | None = None
    ranked: bool = True


class Training(Schema):
    VERSION_1_FIELDS = (
        "optimiser learning_rate weight_decay momentum batch_size epochs schedule patience factor min_learning_rate "
        "stop_after clip_norm balanced precision"
    )

    optimiser: Literal["adam", "adamw", "sgd"]
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat = 0
    momentum: NonNegativeFloat = 0  # SGD's
    batch_size: int = Field(ge=2)
    epochs: PositiveInt
    schedule: Literal["constant", "plateau", "step", "cosine"] = "constant"
    patience: PositiveInt = 5  # epochs: without a gain for "plateau", between cuts for "step"
    factor: float = Field(0.5, gt=0, lt=1)  # of each cut
    min_learning_rate: NonNegativeFloat = 0
    stop_after: PositiveInt | None = None  # epochs without a gain; not under a budget of steps
    monitor: Literal["accuracy", "loss"] = "accuracy"  # the validation metric that "plateau" and `stop_after` watch
    min_epoch_steps: PositiveInt = 1  # for those two, consecutive epochs count as one until they have this many steps
    clip_norm: PositiveFloat | None = None
    balanced: bool = False  # draw classes equally often, with replacement
    precision: Literal["auto", "float32", "bfloat16"] = "auto"


class Scorer(Recipe):
    VERSION_1_FIELDS = "name description method neighbours"

    method: Literal["max-softmax", "max-logit", "energy", "knn", "mahalanobis"]
    neighbours: PositiveInt | None = None
    version: PositiveInt = 1  # of the method's code; `load_model` sets it


class ModelRecipe(Recipe):
    VERSION_1_FIELDS = "implementation views receivers seed scorer crop_points settings training code"

    implementation: str  # `module:Class` in this package
    views: list[str] = Field(min_length=1)  # those it accepts, its own first
    receivers: Literal["signal", "first", "all"] = "signal"  # where the protocol offers them all
    seed: NonNegativeInt = 0  # another one trains afresh on the same splits
    scorer: Scorer | None = None  # replaces the model's own score
    crop_points: PositiveInt | None = None
    settings: dict[str, Any] = {}  # noqa: RUF012
    training: Training | None = None
    code: Code | None = None  # a user's own
    version: PositiveInt = 1  # of the implementation's code; `load_model` sets it

    @property
    def current_version(self) -> int:
        """The version of the implementation in this release. A stored recipe's `version` may differ."""
        return MODEL_VERSIONS.get(self.implementation, 1)

    @property
    def is_reusable(self) -> bool:
        """Whether `identity` determines the model, so that its stored trainings and results may be reused."""
        return self.code is None or self.code.is_identified

    def identity(self) -> Table:
        """Return the fields that affect the outputs. A user's code counts by its digest, whatever its path."""
        table = super().identity()
        del table["code"]
        return table | {"code": self.code.digest} if self.code else table


def load_budget(name: PathLike) -> Budget:
    return Budget.parse(recipes.load("budgets", name), f"The budget {name}")


def _set_current_versions(recipe: ModelRecipe) -> ModelRecipe:
    """Return `recipe` with the versions of this release's code, which no recipe file may override."""
    scorer = recipe.scorer
    if any("version" in part.model_fields_set for part in (recipe, scorer) if part):
        raise UsageError(f"The model {recipe.name} sets `version`, which uavbench assigns. Remove it from the recipe.")
    if scorer:
        scorer = scorer.model_copy(update={"version": SCORER_VERSIONS.get(scorer.method, 1)})
    return recipe.model_copy(update={"version": recipe.current_version, "scorer": scorer})


def load_model(name: Any, budget: Budget, points: int | None = None) -> ModelRecipe:
    """A model by name, file or code, with the tables under `[when]` that apply laid over it.

    `[when.points-N]` applies on a store with N points a segment, and then `[when.short]` under a budget of steps.
    Under such a budget, every model's input is cropped to at most `SHORT_BUDGET_POINTS`.
    `MODEL+SCORER` is the model with a post-hoc scorer.
    """
    base, plus, scorer = os.fspath(name).rpartition("+") if isinstance(name, str | os.PathLike) else ("", "", "")
    scored = bool(plus) and not REFERENCE.fullmatch(scorer) and not (recipes.is_file(name) and Path(name).exists())
    table = model_table(base if scored else name)
    if scored:
        table["scorer"] = recipes.load("scorers", scorer)
        table["name"] += f"+{table['scorer']['name']}"
    when = table.pop("when", {})
    if not isinstance(when, dict) or not all(isinstance(each, dict) for each in when.values()):
        raise UsageError(f"In the model {name}, `when` must hold tables such as [when.short].")
    for condition in (f"points-{points}", "short" if budget.steps else ""):
        table = recipes.merge(table, when.get(condition, {}))
    recipe = _set_current_versions(ModelRecipe.parse(table, f"The model {name}"))
    if budget.steps and points and min(points, recipe.crop_points or points) > SHORT_BUDGET_POINTS:
        recipe = recipe.model_copy(update={"crop_points": SHORT_BUDGET_POINTS})
    if recipe.training is None:
        return recipe
    # A budget of steps has no plateaus and no early stopping, so their settings are no part of the identity.
    limits: dict[str, Any] = {"schedule": "cosine", "monitor": "accuracy", "min_epoch_steps": 1} if budget.steps else {}
    limits["batch_size"] = min(recipe.training.batch_size, budget.max_batch_size or recipe.training.batch_size)
    return recipe.model_copy(update={"training": recipe.training.model_copy(update=limits)})
