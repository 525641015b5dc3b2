import shutil
import sys

import pytest

from tests import replicas
from uavbench.sources import members, remote


@pytest.fixture
def source(tmp_path):
    return replicas.tones(tmp_path / "source", classes=2)


@pytest.fixture(autouse=True)
def isolate_sources(monkeypatch):
    monkeypatch.setattr(remote, "RETRY_DELAYS_S", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield
    members.close_archives()


@pytest.fixture
def without_library(monkeypatch, tmp_path):
    """Neither this process nor a worker can load libarchive."""
    monkeypatch.setitem(sys.modules, "libarchive", None)
    monkeypatch.setenv("LIBARCHIVE", str(tmp_path / "absent"))


@pytest.fixture
def without_backend(without_library, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(shutil, "which", lambda name: None)


@pytest.fixture(params=["library", "bsdtar"])
def backend(request):
    from uavbench.sources import libarchive_backend

    is_program = request.param == "bsdtar"
    if is_program:
        request.getfixturevalue("without_library")
    if not (libarchive_backend.find_program(needs_lzma=True) if is_program else libarchive_backend.load_library()):
        pytest.skip(f"needs libarchive's {request.param}")
