"""Import a user's `file.py` under a module name that any process can import.

pickle stores a class or function as its module's name. DataLoader's and joblib's workers are new interpreters that
import that name. So the name is a submodule of this module and encodes the file's path, and importing this module
installs the finder that decodes it.
"""

import hashlib
import os
import re
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

__path__: list[str] = []  # makes this module a package


def import_file(path: Path) -> ModuleType:
    """Return the module at the absolute `path`. Its name includes a hash of its source, so an edit is imported anew."""
    stem, source_hash = re.sub(r"\W", "_", path.stem), hashlib.sha256(path.read_bytes()).hexdigest()[:8]
    return import_module(f"{__name__}.{stem}_{source_hash}_{os.fsencode(path).hex()}")


def add_import_directory(directory: Path) -> None:
    """Make the modules in `directory` importable, without shadowing any installed one."""
    if str(directory) not in sys.path:
        sys.path.append(str(directory))


class _UncachedLoader(SourceFileLoader):
    """Ignores cached bytecode, which misses an edit that keeps the file's size and its time in seconds."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(Path(self.path).read_bytes(), self.path, "exec")


class _Finder:
    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        if fullname.rpartition(".")[0] != __name__:
            return None
        file = os.fsdecode(bytes.fromhex(fullname.rpartition("_")[2]))
        add_import_directory(Path(file).parent)
        return spec_from_file_location(fullname, file, loader=_UncachedLoader(fullname, file))


sys.meta_path.append(_Finder())
