"""Every command, and its Python function, on small and large input: `python -m tests.speed.commands`.

The input is ten classes of cu8 captures at 2.4 MS/s, as an RTL-SDR writes them. No benchmark uses that format or rate.
A function is timed in a process that has already called it once, on other output, so without imports.
"""

import io
import os
import shutil
import tempfile
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np

import uavbench
from tests import replicas
from tests.speed.timing import compile_package, python, seconds
from uavbench.cli import main

SIZES = {"small": (5, 0.1), "large": (20, 3.0)}  # files a class, and their seconds: 24 MB and 2.9 GB
RAW = "--format cu8 --sample-rate 2.4e6"
OPEN = "--protocol openset-4k6u"
RESULTS = "home/results/captures-source-blocks/openset-4k6u"
COMMANDS = {
    "`list`": "list",
    "`prepare`, `resampled`": f"prepare captures --source source {RAW} --out other",
    "`prepare`, `blocks`": f"prepare captures --source source {RAW} --view blocks",
    "`verify` a store": "verify captures-source-blocks",
    "`verify --sources`": "verify captures-source-blocks --sources",
    "`inspect --plot`": "inspect captures-source-blocks --plot plot.png",
    "`splits`": f"splits {OPEN} --out splits.parquet",
    "`splits --arrays`": f"splits {OPEN} --out splits.parquet --arrays arrays",
    "`audit`": f"audit {OPEN}",
    "`evaluate psd-linear`": f"evaluate {OPEN} --model psd-linear --budget cpu",
    "`evaluate --predictions`": f"evaluate {OPEN} --predictions mine.csv --name mine --budget cpu",
    "`evaluate ge-osr`, `smoke`": f"evaluate {OPEN} --budget smoke",
    "`compare`": f"compare {RESULTS}/cpu/psd-linear {RESULTS}/cpu/mine",
    "`publish`": f"publish {RESULTS}/cpu --to boards",
    "`verify` boards": "verify boards",
    "`leaderboard`": "leaderboard",
    "`leaderboard`, html": "leaderboard --format html",
    "`reproduce ge-osr/figure12`, `smoke`": "reproduce ge-osr/figure12 --budget smoke",
    "`train`, `cpu`": "train --store captures-source-blocks --budget cpu --out model.safetensors",
    "`predict`, a class's files": f"predict model.safetensors source/class0 {RAW}",
    "`export`": "export model.safetensors --out model.onnx",
}


def write_captures(files, duration_s):
    count = round(2.4e6 * duration_s)
    for label in range(10):
        tone = replicas.tone(count, 0.03 + 0.04 * label)
        for number in range(files):
            signal = 20 * (tone + replicas.noise(count, 100 * label + number)).view(np.float32) + 127.5
            replicas.raw(Path("source", f"class{label}", f"{number}.cu8"), signal.clip(0, 255).astype(np.uint8))


def in_this_process(*words):
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as messages:
        assert not main(words, standalone_mode=False), messages.getvalue()


def column(run):
    for path in (path for path in Path().iterdir() if path.name != "source"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    times = []
    for line in COMMANDS.values():
        if "mine.csv" in line:
            uavbench.open_result(f"{RESULTS}/cpu/psd-linear").predictions.to_csv("mine.csv")
        os.sync()
        times.append(f"{seconds(lambda line=line: run(*line.split())):.2f}")
    store = uavbench.open_store("captures-source-blocks")
    calls = {
        "`open_store`, `index`": lambda: uavbench.open_store(store.path).index,
        "`store.read`, all, at 0 dB": lambda: [store.read(slice(n, n + 256), 0) for n in range(0, len(store), 256)],
        "`torch_dataset`, one pass": lambda: list(uavbench.torch_dataset("openset-4k6u")),
    }
    return dict(zip(COMMANDS, times)) | {
        name: f"{seconds(call):.2f}" if run is in_this_process else "" for name, call in calls.items()
    }


if __name__ == "__main__":
    compile_package()
    os.environ["UAVBENCH_HOME"] = "home"
    columns = []
    for size, shape in SIZES.items():
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            write_captures(*shape)
            if size == "small":
                column(in_this_process)
            columns += [column(lambda *words: python("-m", "uavbench", *words)), column(in_this_process)]
    print("| Work | Small, CLI | Small, Python | Large, CLI | Large, Python |\n|---|--:|--:|--:|--:|")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(each[name] for each in columns)} |")
