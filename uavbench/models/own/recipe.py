"""The recipe of a model that is given as code."""

import os
import sys
from pathlib import Path
from typing import Any

from uavbench import recipes
from uavbench.errors import UsageError
from uavbench.models.own import code
from uavbench.recipes import Table


def model_table(model: Any) -> Table:
    """The recipe for a name, a recipe file, `file.py:Name`, `module:Name`, an entry point, a class or an estimator."""
    if not isinstance(model, str | os.PathLike):
        return _own(code.from_object(model), getattr(model, "__name__", type(model).__name__))
    text = os.fspath(model)
    if recipes.is_file(text):
        table = recipes.load("models", text)
        if "code" not in table:
            return table
        return recipes.merge(_own(code.from_reference(str(table.pop("code")), Path(text).parent), ""), table)
    if ":" in text or text.endswith(".py"):
        return _own(code.from_reference(text), text.rpartition(":")[2])
    if text.lower() not in recipes.names("models") and (reference := code.entry_points().get(text)):
        return _own(code.from_reference(reference), text)
    return recipes.load("models", text)


def _own(found: code.Code, name: str) -> Table:
    model, torch = found.load(), sys.modules.get("torch")
    is_class = isinstance(model, type)
    if hasattr(model, "fit") and hasattr(model, "predict") and (is_class or hasattr(model, "get_params")):
        base = "_own.toml"
    elif torch and is_class and issubclass(model, torch.nn.Module):
        base = "_own_module.toml"
    else:
        raise UsageError(
            f"{found.reference or name} is not a model. Give a class with `fit` and `predict`, a subclass of "
            "torch.nn.Module (not an instance: each run needs fresh weights), or a scikit-learn classifier."
        )
    return recipes.load("models", recipes.ROOT / "models" / base) | {"name": name, "code": found.table()}
