"""Validation of recipes and of the JSON files that uavbench writes."""

import json
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from uavbench.errors import NewerFormatError, UavbenchError, UsageError, some, suggestion
from uavbench.files import write_text
from uavbench.recipes import Table

BACKGROUND = "background"  # the label that means that no emitter is present
UNKNOWN = "(unknown)"  # shown in place of a class that was rejected, or never trained on
SnrDb = Annotated[float, Field(ge=-100, le=100)]


def explain(error: ValidationError) -> str:
    found = ((".".join(map(str, each["loc"])), each["msg"].removeprefix("Value error, ")) for each in error.errors())
    return some((": ".join(filter(None, each)) for each in found), limit=4)


class Schema(BaseModel):
    """Frozen, and strict about keys: a misspelt one must not be ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    # The space-separated fields that format version 1 hashed. Never extend it: see `identity`. With None, all count.
    VERSION_1_FIELDS: ClassVar[str | None] = None

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        for key in table.keys() - cls.model_fields.keys() if isinstance(table, dict) else ():
            raise ValueError(f"it has an unknown key {key!r}. {suggestion(str(key), cls.model_fields)}")
        return table

    @classmethod
    def parse(cls, table: Table, where: str) -> Self:
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            raise UsageError(f"{where} is not valid: {explain(error)}") from error

    def table(self) -> Table:
        return self.model_dump(mode="json")

    def identity(self) -> Table:
        """Return the fields that stored hashes are computed from.

        A field that was added after format version 1 is omitted, at any depth, while it has its default. So adding
        one changes no hash, provided that its default keeps the earlier behaviour and is never changed.
        """
        return _omit_later_defaults(self, self.table())


def _omit_later_defaults(value: Any, dumped: Any) -> Any:
    if isinstance(value, Schema):
        fields = type(value).model_fields
        hashed_names = fields if value.VERSION_1_FIELDS is None else value.VERSION_1_FIELDS.split()
        value = {
            name: item
            for name, item in value
            if name in hashed_names or item != fields[name].get_default(call_default_factory=True)
        }
        return {name: _omit_later_defaults(value[name], item) for name, item in dumped.items() if name in value}
    if isinstance(value, dict):
        return dict(zip(dumped, map(_omit_later_defaults, value.values(), dumped.values())))
    return list(map(_omit_later_defaults, value, dumped)) if isinstance(value, list | tuple) else dumped


class Recipe(Schema):
    DESCRIPTIVE: ClassVar[set[str]] = {"name", "description"}

    name: str
    description: str = ""

    def identity(self) -> Table:
        """The fields that affect what is computed."""
        return {name: value for name, value in super().identity().items() if name not in self.DESCRIPTIVE}


class Document(Schema):
    """A JSON file that carries the version of its format."""

    FORMAT: ClassVar[str]
    VERSION: ClassVar[int]
    MAX_MIB: ClassVar[int] = 64

    @classmethod
    def read(cls, path: Path) -> Self:
        if path.stat().st_size > cls.MAX_MIB << 20:
            raise UavbenchError(f"{path} is larger than {cls.MAX_MIB} MiB, the limit for a {cls.FORMAT} file.")
        return cls.loads(path.read_bytes(), path)

    @classmethod
    def loads(cls, text: str | bytes, origin: Path) -> Self:
        try:
            table = json.loads(text)
            if not isinstance(table, dict) or table.pop("format", None) != cls.FORMAT:
                raise ValueError(f"it is not a {cls.FORMAT} file")
            version = table.pop("format_version", None)
            if isinstance(version, int) and version > cls.VERSION:
                raise NewerFormatError(
                    f"{origin} has format version {version}, and this release reads {cls.VERSION}. Upgrade uavbench."
                )
            if version not in range(1, cls.VERSION + 1):
                raise ValueError(f"it has format version {version}, which no release has written")
            for old_version in range(int(version), cls.VERSION):
                table = cls.migrate(table, old_version)
            return cls.model_validate(table)
        except (ValueError, RecursionError) as error:
            cause = explain(error) if isinstance(error, ValidationError) else error
            raise UavbenchError(f"uavbench cannot read {origin}: {cause}") from error

    @classmethod
    def migrate(cls, table: Table, version: int) -> Table:
        """Return `table`, which has the format `version`, in the next version. New optional fields need no code."""
        return table

    def dumps(self) -> str:
        return json.dumps({"format": self.FORMAT, "format_version": self.VERSION, **self.table()}, indent=1) + "\n"

    def write(self, path: Path) -> None:
        write_text(path, self.dumps())


def resolve(reference: str, package: str) -> Any:
    """The module, or `module:attribute`, that a recipe names inside `package`."""
    module, _, attribute = reference.partition(":")
    try:
        found = import_module(f"{package}.{module}")
        return getattr(found, attribute) if attribute else found
    except (ModuleNotFoundError, AttributeError) as error:
        raise UsageError(f"A recipe names {reference!r}, which {package} cannot provide: {error}") from error
