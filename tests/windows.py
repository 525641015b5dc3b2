"""Impose the file rules of Windows on another system."""

import errno
import os
import sys
from pathlib import Path

import pytest


def raise_windows_error(code):
    error = PermissionError(errno.EACCES, "Access is denied")
    error.winerror = code
    raise error


def impose_mapping_rules(monkeypatch):
    """Refuse to delete a file that this process has mapped, and to rename its directory."""
    if sys.platform == "win32":
        return
    if sys.platform != "linux":
        pytest.skip("reads /proc/self/maps")
    unlink, replace = os.unlink, os.replace

    def get_mapped_inodes():
        return {int(line.split()[4]) for line in Path("/proc/self/maps").read_text().splitlines() if "/" in line}

    def checked_unlink(path, *, dir_fd=None):
        if os.stat(path, dir_fd=dir_fd).st_ino in get_mapped_inodes():
            raise_windows_error(5)
        unlink(path, dir_fd=dir_fd)

    def checked_replace(source, destination):
        if {path.stat().st_ino for path in Path(source).glob("*")} & get_mapped_inodes():
            raise_windows_error(5)
        replace(source, destination)

    monkeypatch.setattr(os, "unlink", checked_unlink)
    monkeypatch.setattr(os, "replace", checked_replace)
    monkeypatch.setattr(os, "rename", checked_replace)
