"""The teacher's kernel against a float64 reference. Without a GPU, run it with TRITON_INTERPRET=1 and `cpu`."""

import sys
from unittest import mock

import numpy as np
import torch

from tests.models import plain_mrs_net as plain
from tests.models.test_rsp import KINDS, signal
from uavbench.models.rsp import teacher


def check_teacher(device, kinds, channels, sizes, points):
    x = np.stack([signal(kind, channels)[:, :points] for kind in kinds])
    noise = 2 * signal("noise", channels)[:, ::-1][:, :points]
    references = [plain.logarithms(torch.from_numpy(noise).double(), size).mean(dim=(0, 1)) for size in sizes]
    expected = [plain.teacher(row, sizes, references) for row in torch.from_numpy(x).double()]
    on_device = teacher.Teacher(sizes, device=torch.device(device))
    assert teacher._verify_gpu_kernel(on_device.device)
    with mock.patch.object(teacher, "supports_gpu_kernel", lambda device: True):
        actual = on_device.compute_vectors(x, on_device.compute_mean_logarithms(noise[None]))
    np.testing.assert_allclose(actual[:, 0], np.stack(expected), rtol=1e-3, atol=5e-4)


if __name__ == "__main__":
    for channels in (2, 4):
        check_teacher(sys.argv[1], [KINDS[1], KINDS[-1]], channels, (8, 10, 12), 48)
