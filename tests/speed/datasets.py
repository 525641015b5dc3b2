"""The other datasets and archives: whole commands on replicas of full-size files in the page cache."""

import os
import shutil
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np

import uavbench
from tests import archives, replicas
from tests.speed.timing import Comparison, best, python
from uavbench import jobs

CHUNK = 16_384
WITHIN = round(1 / 1.3, 2)


def _mat(path, names, shape, seed):
    """Gzipped float32, as MATLAB saves by default, from a few distinct chunks."""
    random, axis = np.random.default_rng(seed), np.argmax(shape)
    pool = [zlib.compress((np.round(random.normal(0, 25, CHUNK)) / 32768).astype("f4").tobytes(), 3) for _ in range(40)]
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w", userblock_size=512) as file:
        for name in names:
            vector = file.create_dataset(name, shape, "f4", chunks=tuple(np.minimum(shape, CHUNK)), compression=3)
            for first in range(0, max(shape), CHUNK):
                vector.id.write_direct_chunk((0, first) if axis else (first, 0), pool[random.integers(40)])


def _raw(path, samples, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.writelines([replicas.noise(1_000_000, seed).tobytes()] * (samples // 1_000_000))


def _csv(source, number):
    values = np.random.default_rng(number).integers(-30, 30, 100_000)
    for half in "LH":
        path = replicas.real_row(source / f"10000{half}_{number}.csv", values)
        path.write_text(",".join([path.read_text().strip()] * 100))


WRITERS = {
    "drff-r2": (6, lambda to, n: _mat(to / f"mavic3_1_Hover_c{n}_u1_d1.mat", ("RF0_I", "RF0_Q"), (140_000_000, 1), n)),
    "dronerfb-dir": (200, lambda to, n: _mat(to / f"A1_IN_S0_slice_{n}.mat", "IQ", (1, 4_000_000), n)),
    "rfuav": (12, lambda to, n: _raw(to / "DJI MINI3" / f"pack1_{n}-{n + 1}s.iq", 100_000_000, n)),
    "dronedetect": (10, lambda to, n: _raw(to / f"AIR_0000_{n:02}.dat", 120_000_000, n)),
    "dronerf": (8, _csv),
}


def _read(path):
    with path.open("rb", buffering=0) as file:
        buffer = bytearray(1 << 19)
        while file.readinto(buffer):
            pass


def compare(folder):
    source, out, workers = folder / "source", folder / "out", jobs.cores()

    def clear():
        shutil.rmtree(out, ignore_errors=True)
        shutil.rmtree(folder / "unpacked", ignore_errors=True)
        os.sync()

    def forget():
        clear()
        for path in (path for path in source.rglob("*") if path.is_file() and hasattr(os, "posix_fadvise")):
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def ours(name, where):
        python("-m", "uavbench", "prepare", name, "--source", where, "--out", out, "--workers", workers)

    def only_read():
        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(_read, (path for path in source.rglob("*") if path.is_file())))

    for name, (count, write) in WRITERS.items():
        for number in range(count):
            write(source, number)
        script, time, called, reading = best(
            lambda name=name: python(Path(__file__).with_name("dataset_scripts.py"), name, source, out, workers),
            lambda name=name: ours(name, source),
            lambda name=name: uavbench.prepare(name, source, out, workers=workers),
            only_read,
            before=clear,
            rounds=2,
        )
        yield Comparison(
            f"prepare {count} `{name}` replicas, {workers} workers", "a NumPy or h5py script", script, time, 2
        )
        if name in ("rfuav", "dronedetect"):
            yield Comparison("the same, called from Python", "only reading the files", reading, called, WITHIN)
            cold = best(lambda name=name: ours(name, source), only_read, before=forget, rounds=3)
            yield Comparison("the command, from a cold page cache", "only reading the files", *cold[::-1], WITHIN)
        shutil.rmtree(source)
    yield from compare_archives(folder, ours, clear)


def compare_archives(folder, ours, clear):
    source = folder / "source"
    for number in range(4):
        replicas.dronerfa(source / f"T0001_D00_S{number:04b}.mat", 120_000_000, number, distinct_chunks=500)
    for kind, unpack in (("rar", "bsdtar -xf {} -C"), ("zip", "unzip -q {} -d"), ("tar", "tar -xf {} -C")):
        if not shutil.which(unpack.split()[0]):
            continue
        if kind == "zip":
            subprocess.run(["zip", "-q0r", archive := folder / "packed.zip", "source"], cwd=folder, check=True)
        else:
            archive = archives.pack(source, folder / "packed", kind)

        def two_steps(words=unpack, archive=archive):
            (folder / "unpacked").mkdir()
            subprocess.run([*(each.format(archive) for each in words.split()), folder / "unpacked"], check=True)
            ours("dronerfa", folder / "unpacked")

        times = best(two_steps, lambda archive=archive: ours("dronerfa", archive), before=clear, rounds=2)
        yield Comparison(
            f"prepare 4 DroneRFa replicas from a stored {kind}", f"`{unpack.split()[0]}`, then prepare", *times, 1
        )
        archive.unlink()

    inner = folder / "packed.zip"
    subprocess.run(["zip", "-q0r", "-s", "100m", inner, "source"], cwd=folder, check=True)
    shutil.rmtree(source)
    subprocess.run(["zip", "-q0jm", outer := folder / "outer.zip", *folder.glob("packed.z*")], check=True)

    def unpack_twice():
        subprocess.run(["unzip", "-q", outer, "-d", folder / "unpacked"], check=True)
        subprocess.run([seven_zip, "x", "-bso0", "-bsp0", inner.name], cwd=folder / "unpacked", check=True)
        ours("dronerfa", folder / "unpacked" / "source")

    if seven_zip := shutil.which("7zz") or shutil.which("7z"):
        times = best(unpack_twice, lambda: ours("dronerfa", outer), before=clear, rounds=2)
        yield Comparison("the same from a split zip inside a zip", "`unzip` and `7z`, then prepare", *times, 1)
