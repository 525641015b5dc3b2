"""`make speed`: every benchmark beside its baseline. Run it on an idle machine."""

import sys
import tempfile
from importlib import import_module
from pathlib import Path

from tests.speed.timing import compile_package
from uavbench.evaluation.machine import hardware

compile_package()
print(f"{hardware()}\n")
print("| Work | Baseline | Baseline s | uavbench s | Ratio | Target |\n|---|---|--:|--:|--:|--:|")
for name in sys.argv[1:] or ["prepare", "datasets", "read", "ge_osr", "mrs_net", "models", "burstnet", "boards"]:
    with tempfile.TemporaryDirectory() as folder:
        for row in import_module(f"tests.speed.{name}").compare(Path(folder)):
            ratio = row.baseline_s / row.ours_s
            target = f"{row.target:g}x{', missed' * (ratio < row.target)}" if row.target else ""
            print(
                f"| {row.work} | {row.baseline} | {row.baseline_s:.3g} | {row.ours_s:.3g} | {ratio:.1f}x | {target} |",
                flush=True,
            )
