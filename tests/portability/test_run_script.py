"""How `scripts/run.py` gets its Python. Stand-ins for the interpreters and uv record their arguments."""

import runpy
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are shell scripts")


@pytest.fixture
def script(tmp_path, monkeypatch):
    """The script's globals, for a project in `tmp_path` that needs a Python which no machine has."""
    namespace = runpy.run_path(Path(__file__).parents[2] / "scripts/run.py")["main"].__globals__
    namespace |= {"ROOT": tmp_path, "VENV": tmp_path / ".venv", "VERSION": "3.99"}
    monkeypatch.setenv("PATH", f"{tmp_path}/shims:{tmp_path}/bin")
    for name in ("pyproject.toml", "constraints.txt"):
        (tmp_path / name).touch()
    write_program(tmp_path / "shims/python3.99", "exit 127")
    return namespace


def write_program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def write_python(path, version, log_path):
    write_program(path, f'if [ "$1" = -c ]; then echo {version}; else echo "$@" >> "{log_path}"; fi')


def test_a_failing_shim_is_skipped(script, tmp_path):
    write_python(tmp_path / "bin/python3.99", "3.99", tmp_path / "log")
    script["create_venv"]()
    assert (tmp_path / "log").read_text() == f"-m venv --clear {tmp_path}/.venv\n"


def test_uv_provides_a_missing_python(script, tmp_path):
    write_program(tmp_path / "bin/uv", f'echo "$@" > "{tmp_path}/log"')
    script["create_venv"]()
    assert (tmp_path / "log").read_text() == f"venv --quiet --seed --python=3.99 {tmp_path}/.venv\n"


def test_a_venv_of_another_python_is_replaced(script, tmp_path):
    write_python(tmp_path / ".venv/bin/python", "3.11", tmp_path / "log")
    write_python(tmp_path / "bin/python3.99", "3.99", tmp_path / "log")
    script["update_venv"]()
    assert (tmp_path / "log").read_text().startswith("-m venv --clear")


def test_only_wheels_are_installed_and_only_after_a_change(script, tmp_path):
    write_python(tmp_path / ".venv/bin/python", "3.99", tmp_path / "log")
    for constraints in ("numpy==1", "numpy==1", "numpy==2"):
        (tmp_path / "constraints.txt").write_text(constraints)
        script["update_venv"]()
    assert ["--only-binary=:all:" in line for line in (tmp_path / "log").read_text().splitlines()] == [True, True]
