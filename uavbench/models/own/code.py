"""Find a user's model, and hash its code and state, so that a changed model never reuses a training."""

import ast
import hashlib
import pickle
import re
import sys
import traceback
from functools import reduce
from importlib import import_module, metadata
from pathlib import Path
from typing import Any, SupportsIndex

from uavbench import recipes
from uavbench.errors import UsageError
from uavbench.models.own.files import add_import_directory, import_file
from uavbench.models.own.fingerprint import Variable, compute_fingerprint, is_library_file, restore_variables
from uavbench.models.seeding import seed_host_generators
from uavbench.schema import Schema

ENTRY_POINTS = "uavbench.models"
REFERENCE = re.compile(r"(.+):([^\W\d][\w.]*)")

_OBJECTS: dict[str, Any] = {}  # by digest
_VARIABLES: dict[str, list[Variable]] = {}  # by digest
_PAYLOADS: dict[str, bytes] = {}  # in a worker, the pickled object and variables, by digest
_IMPORTED: dict[Path, str] = {}  # the hash of each file of a user's project that this process has run
_UNIDENTIFIED: dict[str, list[Any]] = {}  # the models whose state cannot be hashed, by source digest


class Code(Schema):
    reference: str | None  # `file.py:Name` or `module:Name`; none for an object handed to the Python API
    digest: str  # of the source files and the object's state
    source_digest: str | None = None  # of the source files alone
    is_identified: bool = True  # False if the model has state that cannot be hashed

    def load(self) -> Any:
        """Return the model, importing `reference` if this process has not yet.

        Raises:
            UsageError: If its source files have changed since `digest` was computed.
        """
        if self.reference and self.digest not in _OBJECTS:
            code = from_reference(self.reference)
            if code.source_digest != self.source_digest:
                raise UsageError(f"{self.reference} has changed since this evaluation began. Run it again.")
            _OBJECTS[self.digest] = _OBJECTS[code.digest]
        if self.digest in _PAYLOADS:
            model, variables = pickle.loads(_PAYLOADS[self.digest])
            _OBJECTS.setdefault(self.digest, model)
            restore_variables(variables)
        return _OBJECTS[self.digest]

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """An object goes to a worker along with its job, and a reference is imported there.

        So do the variables that it reads, which this process may have changed since it imported them.
        """
        if self.digest in _PAYLOADS:
            return _restore_code, (self.table(), _PAYLOADS[self.digest])
        if self.digest not in _OBJECTS:
            return super().__reduce_ex__(protocol)
        import cloudpickle

        payload = None if self.reference else self.load(), _VARIABLES.get(self.digest, [])
        return _restore_code, (self.table(), cloudpickle.dumps(payload))


def _restore_code(table: recipes.Table, payload: bytes) -> Code:
    _PAYLOADS[table["digest"]] = payload
    return Code(**table)


def entry_points() -> dict[str, str]:
    return {each.name: each.value for each in metadata.entry_points(group=ENTRY_POINTS)}


def from_reference(reference: str, beside: Path = Path()) -> Code:
    match = REFERENCE.fullmatch(reference)
    if not match:
        raise UsageError(f"{reference} does not say which model to take. Write it as `file.py:Name` or `module:Name`.")
    where, name = match.groups()
    _forget_edited()
    try:
        with seed_host_generators(0):  # for constants that are drawn at import
            if where.endswith(".py"):
                where = str((beside / Path(where).expanduser()).resolve())
                module = import_file(Path(where))
            else:
                add_import_directory(beside.resolve())
                module = import_module(where)
        found = reduce(getattr, name.split("."), module)
    except Exception as error:
        lines = [each for each in traceback.extract_tb(error.__traceback__) if each.filename == where]
        at = f" at line {lines[-1].lineno}" if lines else ""
        raise UsageError(f"The model {reference} cannot be loaded{at}: {type(error).__name__}: {error}") from error
    return _register(found, f"{where}:{name}", name, {module.__name__})


def from_object(model: Any) -> Code:
    return _register(model, None, "", set())


def _hash(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


def _forget_edited() -> None:
    """Python imports a module once. After an edit, its old code would run under the hash of the new."""
    if any(_hash(path) != old for path, old in _IMPORTED.items()):
        for name, module in list(sys.modules.items()):
            if name != "__main__" and Path(getattr(module, "__dict__", {}).get("__file__") or "") in _IMPORTED:
                del sys.modules[name]
        _IMPORTED.clear()


def _register(model: Any, reference: str | None, name: str, modules: set[str]) -> Code:
    """Return the `Code` of `model`, which `Code.load` can then look up. `modules` count as its source too."""
    fingerprint = compute_fingerprint(model)
    sources: dict[Path, str] = {}
    for module_name in modules | fingerprint.modules:
        file = getattr(sys.modules.get(module_name), "__file__", None) or ""
        if file.endswith(".py"):
            _add_source(Path(file), sources, module_name.partition(".")[0])
    source_digest = recipes.digest(name, sorted(sources.values()))
    state: str | int | None = fingerprint.digest
    if state is None:  # an index keeps such models apart within this process
        models = _UNIDENTIFIED.setdefault(source_digest, [])
        models += [model] * all(other is not model for other in models)
        state = [other is model for other in models].index(True)
    digest = recipes.digest(source_digest, state)
    _OBJECTS[digest], _VARIABLES[digest] = model, fingerprint.variables
    return Code(reference=reference, digest=digest, source_digest=source_digest, is_identified=bool(fingerprint.digest))


def _add_source(path: Path, sources: dict[Path, str], package: str) -> None:
    """Hash a file and, unless it is an installed library's, the files of its project that it imports."""
    if path in sources or not (found := _hash(path)):
        return
    sources[path] = found
    if is_library_file(path):
        return
    _IMPORTED.setdefault(path, found)
    roots = [path.parent, *(folder.parent for folder in path.parents if folder.name == package)]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            within = getattr(node, "module", None) or ""
            folders = [path.parents[level - 1]] if (level := getattr(node, "level", 0)) else roots
            for name in (within, *(f"{within}.{each.name}" for each in node.names)):
                for stem in (folder.joinpath(*name.split(".")) for folder in folders):
                    for file in (Path(f"{stem}.py"), stem / "__init__.py"):
                        _add_source(file, sources, package)
