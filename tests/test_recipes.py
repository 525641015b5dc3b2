import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from uavbench import recipes
from uavbench.errors import UsageError
from uavbench.models.recipe import load_budget, load_model
from uavbench.protocols.recipe import load_protocol
from uavbench.store.recipe import resolve_recipe


def test_every_built_in_recipe_is_valid():
    for name in recipes.names("protocols"):
        protocol = load_protocol(name)
        assert protocol.leaky == name.endswith("-paper")
        assert protocol.reference_model in recipes.names("models")
    for view in recipes.names("views"):
        assert all(resolve_recipe(name, view, None, None).view.method == view for name in recipes.names("datasets"))
    for budget in map(load_budget, recipes.names("budgets")):
        assert all(load_model(name, budget).description for name in recipes.names("models"))


def test_changes_take_any_unambiguous_ending():
    table = {"a": {"seed": 0, "rate": 1}, "b": {"seed": 0, "cap": 5}}
    changed = recipes.change(table, ["rate=1e-3", "b.seed = 2", "cap=none"])
    assert changed == {"a": {"seed": 0, "rate": 0.001}, "b": {"seed": 2, "cap": None}}
    assert table["a"]["rate"] == 1
    for change, message in [("seed=1", r"a\.seed or b\.seed"), ("rat=1", "mean 'rate'"), ("rate", "KEY=VALUE")]:
        with pytest.raises(UsageError, match=message):
            recipes.change(table, [change])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "mine.toml"', "circle"),
        ('extends = "openset-4k6"', "mean 'openset-4k6u'"),
        ('extends = "cv5"\nsead = 1', "mean 'seed'"),
        ('extends = "cv5"\nruns = 0', "runs"),
        ("runs = ", "TOML"),
        ("a = " + "[" * 5000, "TOML"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_recipe_is_explained(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        load_protocol(tmp_path / "mine.toml")


def test_an_snr_suffix():
    assert load_protocol("openset-4k6u@-10dB").snr_db == -10
    assert load_protocol("OpenSet-4k6u@+2.50db").name == "openset-4k6u@2.5dB"
    assert load_protocol("openset-4k6u@0dB") == load_protocol("openset-4k6u")


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("Receivers = 'all'", "receivers"),
        ("training.learning_rat = 1", "learning_rate"),
        ("settings.alhpa = 1", "alpha"),
    ],
)
def test_a_misspelt_key_at_any_depth_gets_the_nearest_one(tmp_path, tones, cli, line, meant):
    (tmp_path / "mine.toml").write_text(f"extends = 'ge-osr'\n{line}")
    words = "--protocol", "openset-4k1u", "--store", tones.path, "--model", tmp_path / "mine.toml"
    assert f"Did you mean {meant!r}?" in cli("evaluate", *words, code=2).stderr


OVERSIZED = {
    "one key": "a." * 40_000 + "a = 1",
    "many keys": "".join(f"k{index}{'.a' * 900} = 1\n" for index in range(44)),
    "quoted": " . ".join(['"a"', "'#'"] * 400) + " = 1",
    "header": f"[{'a.' * 900}a]",
    "after a string": f'text = """ \\""" # """"\n{"a." * 900}a = 1',
    "inline": "a = " + "{a = " * 200 + "1" + "}" * 200,
    "shallow keys": "".join(f"k{index}{'.a' * 14} = 1\n" for index in range(5000)),
}


@pytest.mark.parametrize("text", OVERSIZED.values(), ids=OVERSIZED)
def test_an_oversized_recipe_or_override_is_refused_before_parsing(tmp_path, text):
    (tmp_path / "mine.toml").write_text(text)
    tracemalloc.start()
    try:
        with pytest.raises(UsageError, match="the limit"):
            recipes.load("protocols", tmp_path / "mine.toml")
        with pytest.raises(UsageError, match="the limit"):
            recipes.parse_changes(f"seed=1\n{text}")
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


@given(st.lists(st.sampled_from(["a." * 20, "[" * 20, '"', "'", "#", "\\", "\n", "'" * 3, '"' * 3])).map("".join))
def test_the_limits_ignore_strings_and_comments(text):
    assert recipes.parse_changes(f"key={json.dumps(text)} # {'a.' * 20}") == {"key": text}


@pytest.mark.parametrize("overrides", [["rate=1", "rate=2"], ["rate=1", "a.rate=2"]])
def test_two_values_for_one_field_are_refused(overrides):
    with pytest.raises(UsageError, match="two values, 1 and 2"):
        recipes.change({"a": {"rate": 0}}, overrides)
    assert recipes.change({"a": {"rate": 0}}, ["rate=1", "rate=1", "a.rate=1"]) == {"a": {"rate": 1}}
