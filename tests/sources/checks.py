"""What the tests of sources share."""

import shutil
import subprocess

import numpy as np
import pytest

from uavbench.sources import members, tree


def assert_same_store(store, expected):
    assert store.manifest.fingerprint == expected.manifest.fingerprint
    assert store.index.equals(expected.index)
    np.testing.assert_array_equal(store.read(slice(None)), expected.read(slice(None)))


def flip_bit(path, data):
    """Flip a bit in the middle of where the file at `path` holds `data`."""
    content = bytearray(path.read_bytes())
    content[content.index(data[:64]) + len(data) // 2] ^= 1
    path.write_bytes(content)


def generate_files(count=4, size=70_000):
    """Random files of different sizes, by name."""
    random = np.random.default_rng(0)
    return {f"{index}.iq": random.bytes(size + 1001 * index) for index in range(count)}


def read_files(source):
    """The data of each member of `source`, which must have no fault."""
    listed = tree.survey(source)
    assert not listed.faults
    in_order = sorted(listed.files.items(), key=lambda item: members.order(item[1]))
    return {name: b"".join(members.read_verified(member)) for name, member in in_order}


def run_program(names, *arguments, cwd=None):
    """Run the first installed of the programs `names`, or skip the test."""
    if not (program := next(filter(None, map(shutil.which, names.split())), None)):
        pytest.skip(f"needs {names}")
    subprocess.run([program, *arguments], cwd=cwd, check=True, capture_output=True)
