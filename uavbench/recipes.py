"""Find, merge, change and hash recipes. Standard library only, so that listing them is instant."""

import copy
import functools
import hashlib
import itertools
import json
import operator
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from uavbench.errors import UsageError, suggestion
from uavbench.files import PathLike

Table = dict[str, Any]
type Changes = Mapping[str, Any] | Iterable[str] | None

KINDS = ("datasets", "views", "protocols", "models", "scorers", "budgets", "papers")
MAX_BYTES = 1 << 20
MAX_ANCESTORS = 16
MAX_DEPTH = 16  # of keys, tables and arrays
MAX_ELEMENTS = 50_000  # key parts, tables, arrays and decimal numbers

# A closing quote is optional, so that a match never fails late and the scan stays linear.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:\\.|[^"\\]|"(?!""))*+"{0,5}'
    r"|'''(?:[^']|'(?!''))*+'{0,5}"
    r'|"(?:\\.|[^"\\\n])*+"?'
    r"|'[^'\n]*+'?|#[^\n]*+",
    re.DOTALL,
)
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+[\w-]++[ \t]*+){{{MAX_DEPTH}}}")

# A wheel carries the recipes inside the package; a checkout keeps them beside it.
_PACKAGED = Path(__file__).with_name("built_in_recipes")
ROOT = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parent.with_name("recipes")


@functools.cache
def names(kind: str) -> list[str]:
    return sorted(
        (path.relative_to(ROOT / kind).with_suffix("").as_posix() for path in (ROOT / kind).rglob("[!_.]*.toml")),
        key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(6), name),
    )


def spelling(kind: str, name: str) -> str:
    """How a command names the recipe called `name`: a built-in one as it is, any other as a file."""
    return name if name.partition("@")[0] in names(kind) else f"{name}.toml"


def is_file(name: PathLike) -> bool:
    return os.fspath(name).lower().endswith(".toml")


def load(kind: str, name: PathLike) -> Table:
    """The built-in recipe `name`, or the TOML file at that path, merged over all that it `extends`."""
    path = _find(kind, name, Path())
    table = _read(path) | {"name": path.stem}
    for _ in range(MAX_ANCESTORS):
        if "extends" not in table:
            return table
        path = _find(kind, str(table.pop("extends")), path.parent)
        table = merge(_read(path), table)
    raise UsageError(f"{name}: `extends` goes in a circle or deeper than {MAX_ANCESTORS} recipes.")


def _find(kind: str, name: PathLike, beside: Path) -> Path:
    if is_file(name):
        return beside / name
    known = {each.lower(): each for each in names(kind)}
    wanted = os.fspath(name).strip().lower()
    if wanted not in known:
        raise UsageError(f"There is no {kind[:-1]} named {os.fspath(name)!r}. {suggestion(wanted, known)}")
    return ROOT / kind / f"{known[wanted]}.toml"


def _read(path: Path) -> Table:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError("it is larger than 1 MiB")
        return _parse_toml(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} cannot be read as a recipe (TOML, saved as UTF-8): {error}") from error


def _parse_toml(text: str) -> Table:
    """Parse `text`, or raise `ValueError` if it exceeds a limit: tomllib's memory is quadratic in a key's depth."""
    syntax = _STRING_OR_COMMENT.sub("_", text)
    if sum(map(syntax.count, ".=[{")) > MAX_ELEMENTS:
        raise ValueError(f"it has more than {MAX_ELEMENTS:,} keys, tables and decimal numbers, which is the limit")
    depths = itertools.accumulate(1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", syntax))
    if _DEEP_KEY.search(syntax) or max(depths, default=0) > MAX_DEPTH:
        raise ValueError(f"its keys or brackets are nested more than {MAX_DEPTH} deep, which is the limit")
    return tomllib.loads(text)


def merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> Table:
    """`over` laid on `base`, table by table."""
    merged = dict(base)
    for key, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both_tables else value
    return merged


def parse_changes(changes: Changes) -> Table:
    """`KEY=VALUE` strings as a mapping. A value is TOML, `none`, or else plain text."""
    if changes is None or isinstance(changes, Mapping):
        return dict(changes or {})
    parsed: Table = {}
    for change in [changes] if isinstance(changes, str) else changes:
        key, equals, text = (part.strip() for part in change.partition("="))
        if not (key and equals):
            raise UsageError(f"--set takes KEY=VALUE, not {change!r}.")
        value = _parse_value(key, text)
        if parsed.setdefault(key, value) is not value and parsed[key] != value:
            raise UsageError(f"--set gives {key} two values, {parsed[key]!r} and {value!r}. Give one.")
    return parsed


def _parse_value(key: str, text: str) -> Any:
    if key.count(".") >= MAX_DEPTH:
        raise UsageError(f"--set {key[:40]}...: the key is nested more than {MAX_DEPTH} deep, which is the limit.")
    try:
        table = _parse_toml(f"value = {text}")
    except tomllib.TOMLDecodeError:
        return None if text.lower() == "none" else text
    except ValueError as error:
        raise UsageError(f"--set {key}: {error}.") from error
    return table["value"] if len(table) == 1 else text


def paths(table: Mapping[str, Any], prefix: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Every field that is not itself a table, with the keys that lead to it."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from paths(value, (*prefix, key))
        else:
            yield (*prefix, key), value


def change(table: Table, changes: Changes) -> Table:
    return change_all([table], changes)[0]


def change_all(tables: list[Table], changes: Changes, strict: bool = True) -> list[Table]:
    """Copies with each change made in every table that has the field.

    A key is a field's dotted path, or any ending of it that is unambiguous. With `strict`, it must be in some table.
    """
    tables = [copy.deepcopy(table) for table in tables]
    fields = [{".".join(path): path for path, _ in paths(table)} for table in tables]
    known = {name: path for each in fields for name, path in each.items()}
    assigned: Table = {}
    for key, value in parse_changes(changes).items():
        found = [key] if key in known else [name for name in known if name.endswith(f".{key}")]
        if not (found or strict):
            continue
        if not found:
            hint = suggestion(key.rpartition(".")[2], {path[-1] for path in known.values()})
            raise UsageError(f"The recipes have no field {key!r} to set. {hint}")
        if len(found) > 1:
            raise UsageError(f"The field {key!r} could be {' or '.join(found)}. Write it in full.")
        if assigned.setdefault(found[0], value) is not value and assigned[found[0]] != value:
            raise UsageError(f"The options give {found[0]} two values, {assigned[found[0]]!r} and {value!r}. Give one.")
        *parents, leaf = known[found[0]]
        for table, own in zip(tables, fields):
            if found[0] in own:
                functools.reduce(operator.getitem, parents, table)[leaf] = value
    return tables


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """One phrase for each field that differs."""
    before, after = dict(paths(old)), dict(paths(new))
    return [
        f"{'.'.join(path)} was {before.get(path)!r}, now {after.get(path)!r}"
        for path in before | after
        if before.get(path) != after.get(path)
    ]


def set_options(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """The words of a command line that change `old` into `new`."""
    before = dict(paths(old))
    changed = {".".join(path): value for path, value in paths(new) if before.get(path, value) != value}
    return [
        word
        for key, value in changed.items()
        for word in ("--set", f"{key}={'none' if value is None else json.dumps(value, ensure_ascii=False)}")
    ]


def digest(*values: Any) -> str:
    """A hash of JSON values that is the same on every machine and in any key order."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]
