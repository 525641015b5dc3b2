"""Trained models, splits and identities that `write_golden_files` wrote with each release. They are never rewritten."""

import json
import lzma
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import uavbench
from tests.released.write_golden_files import PROTOCOLS, compute_identities, generate_inputs
from uavbench.models.weights import load_trained

RELEASED = Path(__file__).parent
MODEL_PATHS = sorted(RELEASED.glob("*/models/*.safetensors.xz"))


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: f"{path.parents[1].name}-{path.name.split('.')[0]}")
def test_a_trained_model_gives_its_outputs(path, tmp_path):
    (tmp_path / path.stem).write_bytes(lzma.decompress(path.read_bytes()))
    outputs = load_trained(tmp_path / path.stem).predict(generate_inputs())
    (tmp_path / path.stem).unlink()  # up to 110 MB
    golden = load_file(path.with_name("outputs.safetensors"))
    for field, actual in outputs._asdict().items():
        expected = golden[f"{path.name.split('.')[0]}/{field}"]
        np.testing.assert_allclose(actual, expected, atol=2e-3 * np.abs(expected).max(), err_msg=field)


@pytest.fixture(scope="module", params=sorted(RELEASED.glob("*/protocols.tar.xz")), ids=lambda path: path.parent.name)
def directory(request, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("protocols")
    with tarfile.open(request.param) as archive:
        archive.extractall(output_directory, filter="data")
    return output_directory


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_each_protocol_family_gives_its_splits(directory, protocol):
    expected = pd.read_parquet(directory / f"{protocol}.parquet")
    pd.testing.assert_frame_equal(uavbench.splits(protocol, directory / "store"), expected)


def test_results_and_trainings_keep_their_identities(directory):
    expected = json.loads((directory / "identities.json").read_bytes())
    assert {case: compute_identities(directory / "store", *case.split()) for case in expected} == expected
