"""Run a module in `.venv`, from the project root: `python scripts/run.py uavbench demo`.

The environment is created or updated first, with the Python of `.python-version` and the wheels of `constraints.txt`.
This script itself runs on whichever Python the machine has, from 3.9 on, and uses only the standard library.
"""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import venv
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
VERSION = (ROOT / ".python-version").read_text(encoding="utf-8").strip()


def get_interpreter(venv_directory: Path) -> str:
    """Return the path of the Python executable in the virtual environment `venv_directory`."""
    return str(venv_directory / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python"))


def is_usable(interpreter: list[str], module: str) -> bool:
    """Return whether the command `interpreter` starts Python `VERSION`, and that Python can import `module`."""
    program = f"import sys, {module}; print(*sys.version_info[:2], sep='.')"
    try:
        return subprocess.run([*interpreter, "-c", program], capture_output=True).stdout.split() == [VERSION.encode()]
    except OSError:
        return False


def iterate_interpreters() -> Iterator[list[str]]:
    """Yield every command that may start Python `VERSION`. A pyenv shim that fails may precede one that works."""
    yield [sys.executable]
    for directory in os.get_exec_path():
        if path := shutil.which(f"python{VERSION}", path=directory):
            yield [path]
    if sys.platform == "win32":
        yield ["py", f"-{VERSION}"]


def create_venv() -> None:
    """Replace `.venv` with one that holds only pip. uv downloads Python `VERSION` if the machine has none."""
    if interpreter := next((command for command in iterate_interpreters() if is_usable(command, "ensurepip")), None):
        subprocess.run([*interpreter, "-m", "venv", "--clear", VENV], check=True)
        return
    print(f"python{VERSION} is not on the path. Getting it through uv.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as directory:
        uv_command = ["uv"]
        if subprocess.run("uv --version", shell=True, capture_output=True).returncode:
            venv.create(directory, symlinks=sys.platform != "win32", with_pip=True)
            install_wheels(Path(directory), "uv")
            uv_command = [get_interpreter(Path(directory)), "-m", "uv"]
        if VENV.exists():
            shutil.rmtree(VENV)
        subprocess.run([*uv_command, "venv", "--quiet", "--seed", f"--python={VERSION}", VENV], check=True)


def install_wheels(venv_directory: Path, *arguments: str) -> None:
    """Run `pip install` with `arguments` in `venv_directory`. Source distributions are refused, so nothing compiles."""
    options = ["--quiet", "--disable-pip-version-check", "--only-binary=:all:"]
    subprocess.run([get_interpreter(venv_directory), "-m", "pip", "install", *options, *arguments], check=True)


def update_venv() -> None:
    """Install the project into `.venv`, unless it was installed there from the same requirements and directory."""
    if not is_usable([get_interpreter(VENV)], "pip"):
        create_venv()
    requirements = [(ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt")]
    digest = hashlib.sha256(b"".join([os.fsencode(ROOT), *requirements])).hexdigest().encode()
    stamp_path = VENV / "installed"
    if not stamp_path.exists() or stamp_path.read_bytes() != digest:
        print("Installing uavbench and its libraries into .venv. This takes a few minutes.", file=sys.stderr)
        install_wheels(VENV, "--constraint=constraints.txt", "--editable=.[dev]")
        stamp_path.write_bytes(digest)


def main() -> None:
    """Update `.venv`, run the module that the command line names, and exit with its exit code."""
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    os.chdir(ROOT)
    try:
        update_venv()
    except subprocess.CalledProcessError:
        sys.exit(f"Creating .venv failed, as shown above. It needs Python {VERSION} or uv, and a package index.")
    with subprocess.Popen([get_interpreter(VENV), "-m", *sys.argv[1:]]) as process:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the module receives Ctrl-C too, and reports it
    sys.exit(process.returncode)


if __name__ == "__main__":
    main()
