import os
import subprocess
import sys

SCRIPT = """
import hashlib, torch
from uavbench.models.kernels.attention import self_attention

torch.manual_seed(0)
qkv = torch.randn(2, 64, 3, 4, 8, requires_grad=True)
out = self_attention(qkv)
(gradient,) = torch.autograd.grad(out, qkv, torch.randn_like(out))
print(hashlib.sha256(out.detach().numpy().tobytes() + gradient.numpy().tobytes()).hexdigest())
"""


def test_the_process_that_compiles_a_kernel_rounds_like_those_that_load_it(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    compiling, loading = (subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment) for _ in range(2))
    assert list(tmp_path.rglob("*.nbc"))
    assert compiling == loading
