"""A field that is added with a default must not change the hashes of stored files."""

import pytest
from pydantic import create_model

import uavbench
from uavbench import datasets, recipes
from uavbench.datasets import simulated_units
from uavbench.datasets.base import Labels
from uavbench.models.recipe import ModelRecipe, Training, load_budget, load_model
from uavbench.protocols.recipe import load_protocol
from uavbench.schema import Schema
from uavbench.store.recipe import resolve_recipe


def add_field(schema):
    return create_model(schema.__name__, __base__=schema, added=(int, 0))


def iterate_schemas(value):
    if isinstance(value, Schema):
        yield value
        value = dict(value)
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from iterate_schemas(item)


def list_hashed_schemas():
    budget = load_budget("cpu")
    roots = [budget, load_protocol("cv5"), load_model("ge-osr+knn", budget), Labels(label="a", session=None)]
    for name in recipes.names("datasets"):
        recipe = resolve_recipe(name, None, None, None)
        roots += [recipe.dataset.model_copy(update={"download": None}), recipe.view, recipe.options()]
    return list({type(value): value for value in iterate_schemas(roots)}.values())


@pytest.mark.parametrize("original", list_hashed_schemas(), ids=lambda value: type(value).__qualname__)
def test_an_added_field_counts_only_when_it_is_set(original):
    extended = add_field(type(original))
    assert extended(**dict(original)).identity() == original.identity()
    assert extended(**dict(original), added=1).identity() == original.identity() | {"added": 1}


def test_a_field_added_to_a_nested_table_is_omitted_too():
    original = load_model("ge-osr", load_budget("cpu"))
    extended = create_model("Extended", __base__=ModelRecipe, training=(add_field(Training), None))
    assert extended.parse(original.table(), "").identity() == original.identity()


def test_a_store_is_kept_when_its_dataset_gains_an_option(tmp_path, monkeypatch, capsys):
    overrides = {"units": 2, "sessions_per_distance": 1, "session_s": 0.02, "points": 64}
    before = uavbench.prepare("simulated-units", out=tmp_path / "store", set=overrides, workers=1).manifest
    monkeypatch.setattr(simulated_units, "Options", add_field(datasets.reader("simulated_units").Options))
    assert uavbench.prepare("simulated-units", out=tmp_path / "store", set=overrides, workers=1).manifest == before
    assert "0 parts made" in capsys.readouterr().err
    changed = uavbench.prepare(
        "simulated-units", out=tmp_path / "changed", set=overrides | {"added": 1}, workers=1
    ).manifest
    assert changed.fingerprint != before.fingerprint
    assert "dataset.options.added=1" in changed.command()
