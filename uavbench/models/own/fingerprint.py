"""Hash a user's model as it is in memory: its attributes, and the bytecode and variables of its functions."""

import functools
import hashlib
import os
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

_LIBRARY_DIRECTORIES = Path(__file__).parents[2], Path(sysconfig.get_path("stdlib"))
_IMMUTABLE_TYPE_FLAG = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, which the built-in types have
_DESCRIPTORS = staticmethod, classmethod, property


type Variable = tuple[ModuleType | type, str, Any]  # its owner, name and value


class Fingerprint(NamedTuple):
    digest: str | None  # None if the model holds something that cannot be hashed, such as a lock or an open file
    modules: set[str]  # the names of those that define its classes and functions
    variables: list[Variable]  # the module and class variables that it reads, which pickle would leave out


def compute_fingerprint(model: Any) -> Fingerprint:
    """Return a hash of `model` that is equal in every process, and the modules that it uses. Nothing is unpickled."""
    hasher = _Hasher()
    try:
        return Fingerprint(hasher.compute_digest(model), hasher.modules, hasher.variables)
    except Exception:  # a user's `__reduce__` or `__getstate__` may raise any type
        return Fingerprint(None, hasher.modules, [])


def restore_variables(variables: list[Variable]) -> None:
    """Set those of another process's `variables` that have a different value in this one."""
    for owner, name, value in variables:
        if compute_fingerprint(getattr(owner, name, None)).digest != compute_fingerprint(value).digest:
            setattr(owner, name, value)


@functools.cache
def is_library_file(path: Path) -> bool:
    """Return whether `path` belongs to Python, uavbench or an installed package, and so not to a user's project."""
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or any(map(path.is_relative_to, _LIBRARY_DIRECTORIES))


def _is_library_module(module: ModuleType | None) -> bool:
    attributes = getattr(module, "__dict__", {})
    if attributes.get("__name__", "__main__") == "__main__":
        return False
    if file := attributes.get("__file__"):
        return is_library_file(Path(file))
    if "__path__" in attributes:  # a namespace package
        return all(is_library_file(Path(directory)) for directory in attributes["__path__"])
    return True


def _is_importable(definition: type | FunctionType) -> bool:
    """Return whether the name of `definition` determines it, as it does not for what a factory returns."""
    if isinstance(definition, type) and definition.__flags__ & _IMMUTABLE_TYPE_FLAG:
        return True
    owner: Any = sys.modules.get(definition.__module__)
    for name in definition.__qualname__.split("."):
        owner = getattr(owner, name, None)
    return getattr(owner, "__func__", owner) is definition


def _iterate_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code(constant)


class _Hasher:
    """Pickles into a hash, replacing what pickle would refuse, store by name only, or order by address."""

    def __init__(self) -> None:
        self.modules: set[str] = set()
        self.variables: list[Variable] = []
        self.definitions: dict[Any, int] = {}  # the classes and functions visited, in order

    def compute_digest(self, value: Any) -> str:
        digest, describe = hashlib.sha256(), self.describe

        class Pickler(pickle.Pickler):
            def persistent_id(self, obj: Any) -> Any:
                return describe(obj)

        pickler = Pickler(SimpleNamespace(write=digest.update), protocol=4)
        pickler.fast = True  # without its memo, equal objects give equal bytes
        pickler.dump(value)
        return digest.hexdigest()

    def describe(self, value: Any) -> Any:
        """Return what to hash in place of `value`, or None for pickle's own representation."""
        if isinstance(value, type | FunctionType):
            return self.describe_definition(value)
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_varnames
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return value.__name__.rpartition(".")[2] if _is_library_module(value) else "module"
        if isinstance(value, set | frozenset):
            return sorted(map(self.compute_isolated_digest, value))
        if isinstance(value, MappingProxyType):
            return dict(value)
        if isinstance(value, _DESCRIPTORS):
            return [getattr(value, name, None) for name in ("__func__", "fget", "fset")]
        if isinstance(value, functools._lru_cache_wrapper):
            return [value.__wrapped__]
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            content = value.detach().cpu().to_dense().resolve_conj().contiguous().flatten().view(torch.uint8).numpy()
            return str(value.dtype), tuple(value.shape), value.requires_grad, hashlib.sha256(content).digest()
        return None

    def compute_isolated_digest(self, value: Any) -> str:
        """Hash one member of a set, so that the order of the members affects nothing."""
        definitions = dict(self.definitions)
        digest, self.definitions = self.compute_digest(value), definitions
        return digest

    def describe_definition(self, definition: type | FunctionType) -> Any:
        self.modules.update(base.__module__ for base in getattr(definition, "__mro__", [definition]))
        name = definition.__qualname__
        if _is_library_module(sys.modules.get(definition.__module__)) and _is_importable(definition):
            return definition.__module__, name
        if definition in self.definitions:
            return name, self.definitions[definition]
        self.definitions[definition] = len(self.definitions)
        if isinstance(definition, type):
            attributes = _get_class_attributes(definition)
            if definition.__module__ != "__main__" and _is_importable(definition):
                self.variables += [
                    (definition, *item) for item in attributes.items() if not hasattr(item[1], "__get__")
                ]
            return name, definition.__bases__, attributes
        return name, self.describe_function(definition)

    def describe_function(self, function: FunctionType) -> list[Any]:
        """Return the bytecode, defaults and closure and, for a user's function, the variables that it names."""
        code = function.__code__
        closure = [cell.cell_contents for cell in function.__closure__ or () if cell != CellType()]
        description = [code, function.__defaults__, function.__kwdefaults__, closure]
        if is_library_file(Path(code.co_filename)) or code.co_filename.startswith("<frozen"):
            return description
        names = {name for nested in _iterate_code(code) for name in nested.co_names if not name.startswith("__")}
        # `config.WIDTH` is a global `config` and an attribute `WIDTH`, and `names` has both.
        namespaces, variables = [function.__globals__], []
        for namespace in namespaces:
            items = [(name, namespace[name]) for name in sorted(names & namespace.keys())]
            items = [(name, value) for name, value in items if value is not os.environ]
            variables += items
            if namespace.get("__name__") in sys.modules.keys() - {"__main__"}:
                self.variables += [(sys.modules[namespace["__name__"]], *item) for item in items]
            for value in closure + [value for _, value in items]:
                is_users_module = isinstance(value, ModuleType) and not _is_library_module(value)
                if is_users_module and all(vars(value) is not visited for visited in namespaces):
                    namespaces.append(vars(value))
        if not names.isdisjoint({"environ", "getenv"}):
            keys = [constant for nested in _iterate_code(code) for constant in nested.co_consts]
            keys += [value for _, value in variables]
            variables += [(key, os.environ[key]) for key in keys if type(key) is str and key in os.environ]
        return [*description, variables]


def _get_class_attributes(cls: type) -> dict[str, Any]:
    """Return the methods and class variables, without the entries that Python adds, some of them on first use."""
    return {
        name: value
        for name, value in vars(cls).items()
        if not name.startswith(("_abc_", "__annotate"))
        and (isinstance(value, (FunctionType, *_DESCRIPTORS)) or not (name.startswith("__") and name.endswith("__")))
    }
