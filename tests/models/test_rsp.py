import numpy as np
import pytest
import torch
from pyriemann.geometry.base import logm
from pyriemann.geometry.distance import distance_logeuclid
from pyriemann.geometry.mean import mean_logeuclid

from tests import replicas
from tests.models import plain_mrs_net as plain
from tests.models.tasks import session
from uavbench.dsp.levels import to_channels
from uavbench.models.base import Workspace
from uavbench.models.rsp import statistics
from uavbench.models.rsp.field import PAIRS, log_field
from uavbench.models.rsp.teacher import Teacher, compute_structure_kernel

SIZES, POINTS = (32, 64, 100), 2048


def signal(kind, channels):
    z = replicas.noise(2 * POINTS, seed=1).reshape(2, -1)
    burst = replicas.tone(POINTS, 0.11) * (np.arange(POINTS) % 700 < 300)
    z = {
        "noise": z,
        "silence": 0 * z,
        "one silent receiver": z * [[1], [0]],
        "gaps": z * (np.arange(POINTS) > 900),
        "the same on both receivers": z[[0, 0]],
        "60 dB burst on one receiver": 1e-3 * z + burst * [[1], [0]],
        "60 dB burst on both receivers": 1e-3 * z + burst * [[1], [0.6 + 0.8j]],
    }[kind]
    return to_channels(z[None, : channels // 2].astype(np.complex64))[0]


def as_matrices(entries, channels):
    """From (..., 10) to (..., channels, channels)."""
    matrices = np.zeros((*entries.shape[:-1], 4, 4))
    for entry, (p, q) in enumerate(PAIRS):
        matrices[..., p, q] = matrices[..., q, p] = entries[..., entry]
    return matrices[..., :channels, :channels]


def covariances(s):
    """Eq. 3 to the letter."""
    padded = np.pad(s.astype(float), ((0, 0), (3, 3), (3, 3)), "reflect")
    cells = [
        np.cov(padded[:, f : f + 7, t : t + 7].reshape(len(s), -1))
        for t in range(s.shape[2])
        for f in range(s.shape[1])
    ]
    return np.array(cells) + (1e-6 if len(s) == 2 else 1e-5) * np.eye(len(s))


KINDS = ["noise", "silence", "one silent receiver", "gaps", "the same on both receivers"]
KINDS += ["60 dB burst on one receiver", "60 dB burst on both receivers"]


@pytest.mark.parametrize("channels", [2, 4])
@pytest.mark.parametrize("kind", KINDS)
def test_the_teacher_equals_a_float64_transcription(kind, channels):
    teacher, x, noise = Teacher(SIZES), signal(kind, channels), 2 * signal("noise", channels)[:, ::-1].copy()
    references = [plain.logarithms(torch.from_numpy(noise).double(), size).mean(dim=(0, 1)) for size in SIZES]
    expected = plain.teacher(torch.from_numpy(x).double(), SIZES, references)
    ((found,),) = teacher.compute_vectors(x[None], teacher.compute_mean_logarithms(noise[None]))
    assert found.shape == (51,)
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=5e-4)


@pytest.mark.parametrize("channels", [2, 4])
@pytest.mark.parametrize("kind", KINDS)
def test_logarithms_mean_and_distance_match_pyriemann(kind, channels):
    s = plain.spectrogram(torch.from_numpy(signal(kind, channels))[None, :, :1000], 72)[0].numpy()
    field, matrices = log_field(s), covariances(s)
    np.testing.assert_allclose(as_matrices(field.swapaxes(1, 2).reshape(-1, 10), channels), logm(matrices), atol=2e-5)
    reference, mean = field.mean(axis=(0, 2), dtype=float), mean_logeuclid(matrices)
    np.testing.assert_allclose(as_matrices(reference, channels), logm(mean), atol=2e-5)
    distances = [distance_logeuclid(each, mean) for each in matrices[::17]]
    np.testing.assert_allclose(np.expm1(statistics.distance_map(field, reference).ravel()[::17]), distances, atol=1e-4)
    np.testing.assert_allclose(statistics.log_determinant_map(field).ravel(), np.linalg.slogdet(matrices)[1], atol=1e-4)


def test_equal_eigenvalues():
    """Orthogonal waves of period 7 make every inner window's covariance a multiple of the identity."""
    f, t = np.meshgrid(*[2 * np.pi * np.arange(21) / 7] * 2, indexing="ij")
    field = log_field(np.array([np.cos(f), np.sin(f), np.cos(t), np.sin(t)], np.float32))[3:-3, :, 3:-3]
    np.testing.assert_allclose(field[:, :4], np.log(49 / 96 + 1e-5), atol=1e-6)
    np.testing.assert_allclose(field[:, 4:], 0, atol=1e-6)


def test_the_kernel_survives_repeated_samples():
    np.testing.assert_array_equal(compute_structure_kernel(torch.ones(4, 51)), 1)


def test_each_fold_has_its_own_reference_and_the_fields_are_computed_once(tones, tmp_path, monkeypatch):
    teacher, folds, calls = Teacher((16, 32, 64)), [session(tones, 0), session(tones, 1)], []
    fields = Teacher.compute_cpu_fields
    monkeypatch.setattr(Teacher, "compute_cpu_fields", lambda *arguments: calls.append(1) or fields(*arguments))
    found = [teacher.compute_targets(fold, 0, Workspace(tmp_path, tmp_path, folds=folds)) for fold in folds]
    assert len(calls) == 80 + 20  # each slice, and the background once more for the references
    for fold, table in zip(folds, found):
        x = fold.read()
        reference = teacher.compute_mean_logarithms(x[fold.labels == 0]).mean(axis=0)
        np.testing.assert_array_equal(table, teacher.compute_vectors(x, reference[None])[:, 0])
