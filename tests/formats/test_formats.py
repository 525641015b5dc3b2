import h5py
import numpy as np
import pytest
import sigmf as reference
from hypothesis import given
from hypothesis import strategies as st

from tests import replicas
from uavbench.dsp.views import Pick
from uavbench.errors import DamagedError
from uavbench.formats import sigmf
from uavbench.formats.hdf5 import Hdf5File
from uavbench.formats.raw import RawFile


def read(source, *picks):
    with source.open() as signal:
        return signal.read(picks)


@pytest.mark.parametrize(
    ("name", "dtype", "zero", "scale"),
    [
        ("cf32", "<f4", 0, 1),
        ("ci16", "<i2", 0, 32768),
        ("CI16_BE", ">i2", 0, 32768),
        ("ci8", "i1", 0, 128),
        ("cu8", "u1", 127.5, 128),
    ],
)
def test_raw_formats(tmp_path, name, dtype, zero, scale):
    values = np.random.default_rng(0).integers(0, 120, 2_000_000).astype(dtype)
    expected = ((values.astype(float) - zero) / scale).view(complex)
    picks = [Pick(np.array([5, 15]), 10), Pick(np.array([0, 700]), 9), Pick(np.array([3]), 4096, 244)]
    for pick, found in zip(picks, read(RawFile(replicas.raw(tmp_path / "x", values), name, 1e6), *picks)):
        np.testing.assert_array_equal(found[:, 0], expected[pick.positions()])


def test_real_sigmf_matches_the_reference_library(captures):
    meta = captures / "sigmf" / "V16-beacon-NB-IoT-uplink.sigmf-meta"
    expected = reference.fromfile(str(meta)).read_samples()
    source = sigmf.read(meta).source(meta.with_suffix(sigmf.DATA), None)
    assert source.sample_rate_hz == 640e3
    np.testing.assert_array_equal(read(source, Pick(np.array([0]), expected.size))[0].ravel(), expected)


def test_sigmf_channels_and_captures(tmp_path):
    samples = replicas.noise(200).reshape(100, 2)
    stem = replicas.sigmf(tmp_path / "x", samples, starts=(0, 30), num_channels=2)
    source = sigmf.read(stem.with_suffix(sigmf.META)).source(stem.with_suffix(sigmf.DATA), None)
    with source.open() as signal:
        assert signal.runs.tolist() == [[0, 30], [30, 100]]
        np.testing.assert_array_equal(signal.read([Pick(np.array([30]), 70)])[0][0], samples[30:].T)


@pytest.mark.parametrize(
    "layout",
    [
        {"chunks": (1, 8191), "compression": 3},
        {"chunks": (1, 1000), "compression": 3, "shuffle": True},
        {"chunks": (1, 1000), "compression": 3, "fletcher32": True},
        {"chunks": (1, 1000), "compression": "lzf"},
        {"chunks": (999, 1), "compression": 1, "dtype": ">f4"},
        {},
    ],
)
def test_any_hdf5_layout_reads_as_h5py_does(tmp_path, layout):
    shape = (90_000, 1) if layout.get("chunks") == (999, 1) else (1, 90_000)
    with h5py.File(tmp_path / "x.mat", "w", userblock_size=512) as file:
        for seed, name in enumerate("IQ"):
            vector = file.create_dataset(name, shape, **{"dtype": "<f8"} | layout)
            values = replicas.noise(90_000, seed).real.reshape(shape)
            for written in (np.s_[:30_000], np.s_[60_000:]):  # the middle has no chunks
                where = np.s_[:, written] if shape[0] == 1 else written
                vector[where] = values[where]
        expected = (file["I"][()] + 1j * file["Q"][()]).ravel()

    @given(st.lists(st.integers(0, 80_000), min_size=1, max_size=4), st.integers(1, 100), st.integers(1, 100))
    def check(starts, count, step):
        picks = [Pick(np.array(starts), count, step), Pick(np.array([89_990]), 10)]
        for pick, found in zip(picks, read(Hdf5File(tmp_path / "x.mat", ("I", "Q"), 1e6, 10**7), *picks)):
            np.testing.assert_array_equal(found[:, 0], expected[pick.positions()])

    check()


def test_files_from_matlab_that_are_not_recordings_are_explained(captures):
    for name, message in [("v7.3/partial.mat", "lacks I, Q; it holds"), ("v7/partial.mat", r"not a MAT v7\.3")]:
        with pytest.raises(DamagedError, match=message):
            read(Hdf5File(captures / "mat" / name, ("I", "Q"), 1e6, 10**7))
