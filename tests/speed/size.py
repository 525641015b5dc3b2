"""Time and peak memory at one and ten times the size, on Linux: `python -m tests.speed.size [CASE]...`.

It needs 20 GB of disk. The memory is the anonymous memory of a command's largest process, since the system takes back
the pages of mapped files as it needs them. Every command runs under `ulimit -n 256`.
"""

import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np

from tests import replicas
from tests.speed.timing import compile_package

RAW = "prepare captures --source source --format cf32 --out store"
ON = "--store store --protocol"


def anonymous_mb(pid):
    with suppress(OSError, TypeError):
        own = int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1e3
        return max([own, *map(anonymous_mb, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())])
    return 0


def measure(line):
    os.sync()
    began, peak = time.perf_counter(), 0
    with (
        Path("log").open("w") as log,
        subprocess.Popen([sys.executable, "-m", "uavbench", *line.split()], stdout=log, stderr=log) as process,
    ):
        while process.poll() is None:
            peak = max(peak, anonymous_mb(process.pid))
            time.sleep(0.01)
    assert process.returncode == 0, Path("log").read_text()
    return f"{time.perf_counter() - began:.1f} | {peak:.0f}"


def _short(recordings, each):
    """Recordings of `each` 64-point segments in ten classes, and every command on them."""
    for number in range(recordings):
        signal = 3 * replicas.tone(64 * each, 0.03 + 0.04 * (number % 10)) + replicas.noise(64 * each, number)
        replicas.raw(Path("source", f"class{number % 10}", f"{number}.iq"), signal)
    prepare = f"{RAW} --sample-rate 1e6 --view slices --set points=64"
    return {
        "`prepare`": prepare,
        "`prepare` again": prepare,
        "`verify` the store": "verify store",
        "`inspect --plot`": "inspect store --plot plot.png",
        "`splits`, `cv5`": f"splits {ON} cv5 --out splits.parquet",
        "`splits`, `cv5-paper`": f"splits {ON} cv5-paper --out splits.parquet",
        "`splits`, `openset-4k6u`": f"splits {ON} openset-4k6u --out splits.parquet",
        "`audit`, `cv5`": f"audit {ON} cv5",
        "`evaluate chance`, `cv5`": f"evaluate {ON} cv5 --model chance --out results",
        "`publish`": "publish results --to boards",
    }


def segments(scale):
    return "100,000 and 1,000,000 segments", _short(100 * scale, 1000)


def recordings(scale):
    commands = _short(2000 * scale, 4)
    return "2,000 and 20,000 recordings", {name: line for name, line in commands.items() if "cv5-" not in line}


def sparse(scale):
    """Holes, with a burst of noise every 100 MB."""
    path = replicas.raw(Path("source/a/long.iq"), np.empty(0))
    with path.open("r+b") as file:
        for place in range(0, scale * 2 * 10**9, 10**8):
            file.seek(place)
            replicas.noise(100_000, place).tofile(file)
        file.truncate(scale * 2 * 10**9)
    views = {view: f"{RAW}-{view} --sample-rate 20e6 --view {view}" for view in ("resampled", "blocks")}
    commands = {f"`prepare`, `{view}`": line for view, line in views.items()}
    return "One recording of 2 and 20 GB", commands | {"`verify --sources`": "verify store-blocks --sources"}


def slices(scale):
    short = "--budget cpu --set steps=30 --set rounds=1 --set max_runs=1"
    return "1 and 10 GB of simulated slices", {
        "`prepare`": f"prepare simulated --view slices --set per_recording={3 * scale} --out store",
        "`verify`": "verify store",
        "`evaluate sr-cnn`, 30 steps": f"evaluate {ON} cv5 --model sr-cnn {short}",
    }


def dronerfa(scale):
    replicas.dronerfa(Path("source/T0001_D00_S0000.mat"), 16_000_000 * scale)
    lines = {view: f"prepare dronerfa --source source --view {view}" for view in ("resampled", "slices")}
    return "A DroneRFa replica, a tenth and full size", {f"`prepare`, `{view}`": line for view, line in lines.items()}


def torch_file(scale):
    import torch

    count = 4600 * scale
    labels = {"y": torch.arange(count) % 7, "snr": torch.zeros(count)}
    torch.save({"x_iq": torch.randn(2, 16_384).repeat(count, 1, 1)} | labels, "dataset.pt")
    return "A torch file of 0.6 and 6 GB", {"`prepare`": "prepare noisy-drone-rf --source dataset.pt"}


if __name__ == "__main__":
    compile_package()
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    os.environ["UAVBENCH_HOME"] = "home"
    print("| Input | Command | 1x s | 1x MB | 10x s | 10x MB |\n|---|---|--:|--:|--:|--:|")
    for case in (segments, recordings, sparse, slices, dronerfa, torch_file):
        if case.__name__ in sys.argv[1:] or not sys.argv[1:]:
            columns = []
            for scale in (1, 10):
                with tempfile.TemporaryDirectory() as folder, chdir(folder):
                    title, commands = case(scale)
                    columns.append([measure(line) for line in commands.values()])
            for number, row in enumerate(zip(commands, *columns)):
                print(f"| {'' if number else title} | {' | '.join(row)} |", flush=True)
