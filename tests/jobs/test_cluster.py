import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import uavbench
from tests import archives, replicas
from tests.commands import Command, alive, contents, until
from tests.docs.test_examples import all_examples
from uavbench.errors import UavbenchError

THREE = {"runs": 3}


def evaluating(tones, spy, dask):
    return [
        "evaluate",
        "--protocol=closed-622",
        "--store",
        tones.path,
        "--model",
        spy.model,
        "--scheduler",
        dask.address,
    ]


@pytest.mark.parametrize("kind", [None, "tar"])
def test_prepare_gives_the_local_store(dask, prepare, tmp_path, kind):
    source = replicas.tones(tmp_path / "source", classes=2, files=2)
    source = archives.pack(source, tmp_path / "packed", kind) if kind else source
    local = prepare(source=source, snr=3)
    done = dask.client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert contents(prepare(source=source, snr=3, out=tmp_path / "far", scheduler=dask.file).path) == contents(
        local.path
    )
    after = dask.client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(after.values()) - sum(done.values()) == 4


def test_evaluate_and_reproduce_give_the_local_results(dask, tones, tmp_path, monkeypatch, cli):
    """With relative paths, a network, and a model from the user's file."""
    monkeypatch.chdir(tmp_path)
    Path("nearest.py").write_text(all_examples()["nearest.py"])
    rows = ", ".join(f'{{ label = "{each}", model = "{each}" }}' for each in ("ge-osr", "nearest:Nearest"))
    Path("t.toml").write_text(
        f'description = "A"\nmetric = "oscr"\nrows = [{rows}]\ncolumns = [{{ label = "B", protocol = "openset-4k2u" }}]'
    )
    for home, more in (("here", []), ("far", ["--scheduler", dask.address])):
        monkeypatch.setenv("UAVBENCH_HOME", home)
        shared = ["--store", tones.path, "--budget=smoke", *more]
        cli("reproduce", "t.toml", *shared)
        cli("evaluate", "--protocol=closed-622", "--model=nearest.py:Nearest", *shared)
    assert contents(Path("far")) == contents(Path("here"))


def test_a_client_stays_open_and_takes_an_object(dask, tones, tmp_path):
    from sklearn.naive_bayes import GaussianNB

    local, far = (
        uavbench.evaluate("closed-622", tones, GaussianNB(), tmp_path / out, budget="smoke", scheduler=scheduler)
        for out, scheduler in (("here", None), ("far", dask.client))
    )
    assert far.predictions.equals(local.predictions)
    assert dask.client.status == "running"


def test_a_killed_worker_loses_only_its_job(dask, tones, tmp_path, spy):
    command = Command(tmp_path / "far", *evaluating(tones, spy, dask), "--out=out")
    (seed, pid, _), _ = until(lambda: len(spy.fits()) == 2 and spy.fits())
    session = os.getsid(int(pid))
    for each in reversed(psutil.Process(int(pid)).parents()[:2]):  # the worker, and the nanny that would restart it
        each.kill()
    until(lambda: not alive(session), seconds=5)
    spy.go()
    command.succeed()
    assert [each for each, _, _ in spy.fits()] == sorted([*"01234", seed])
    local = uavbench.evaluate("closed-622", tones, spy.model)
    assert uavbench.open_result(command.folder / "out" / "Spy").predictions.equals(local.predictions)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_jobs_stop_with_their_command(dask, tones, tmp_path, spy, how):
    command = Command(tmp_path / "far", *evaluating(tones, spy, dask))
    until(lambda: len(spy.fits()) == 2)
    os.kill(command.process.pid, how)
    assert command.wait(5)
    until(lambda: not any(dask.client.processing().values()), seconds=5)
    until(lambda: not any(psutil.pid_exists(int(pid)) for _, pid, _ in spy.fits()), seconds=5)
    assert len(spy.fits()) == 2
    assert "Traceback" not in command.log


def test_a_job_that_dies_spares_the_others(dask, tones, tmp_path, spy):
    command = Command(tmp_path / "far", *evaluating(tones, spy, dask), "--set=runs=3", "--out=out")
    os.kill(int(until(spy.fits)[0][1]), signal.SIGKILL)
    spy.go()
    assert command.wait() == 1
    assert "1 jobs died" in command.log
    assert len(list(command.folder.glob("out/Spy/runs/?.json"))) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_worker_that_cannot_see_the_files_says_so(dask, tones, tmp_path, monkeypatch, prepare):
    """A path through /proc/self/cwd leads elsewhere in each process, as one on a node's own disk does."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tones.path, "tones")
    with pytest.raises(UavbenchError, match=r"worker tcp://127.0.0.1:\d+ on .* cannot see /proc/self/cwd/tones"):
        uavbench.evaluate("closed-622", "/proc/self/cwd/tones", "chance", scheduler=dask.client)
    archives.pack(replicas.tones(tmp_path / "source", classes=1), tmp_path / "packed", "tar").rename("a.tar")
    for hidden in ({"out": "/proc/self/cwd/out"}, {"source": "/proc/self/cwd/a.tar", "skip_damaged": True}):
        with pytest.raises(UavbenchError, match="cannot see /proc/self/cwd/"):
            prepare(scheduler=dask.client, **hidden)


def test_a_gpu_has_one_training_at_a_time(dask, tones, spy):
    """With one stand-in for a GPU, the second worker waits."""

    def pretend(names):
        from uavbench.jobs import gpus

        gpus.real = getattr(gpus, "real", gpus.list_visible)
        stand_ins = {f"test-{name}": {gpus.CUDA_VARIABLE: name} for name in names}
        gpus.list_visible = (lambda: stand_ins) if names else gpus.real

    try:
        with ThreadPoolExecutor() as threads:
            dask.client.run(pretend, "3")
            running = threads.submit(
                uavbench.evaluate, "closed-622", tones, spy.model, scheduler=dask.client, set=THREE
            )
            until(spy.fits)
            with pytest.raises(AssertionError):
                until(lambda: len(spy.fits()) > 1, seconds=4)
            spy.go()
            running.result()
        assert [gpu for _, _, gpu in spy.fits()] == ["3"] * 3
    finally:
        spy.go()
        dask.client.run(pretend, "")


def test_a_worker_with_another_release_says_so(dask, tones, monkeypatch):
    monkeypatch.setattr(uavbench, "__version__", "0.0.1")
    with pytest.raises(UavbenchError, match=r"needs uavbench 0\.0\.1, and has"):
        uavbench.evaluate("closed-622", tones, "chance", scheduler=dask.client)


def test_no_scheduler_is_a_clear_error(cli, tones, monkeypatch):
    monkeypatch.setattr("uavbench.jobs.cluster.CONNECT_S", 0.3)
    words = ["evaluate", "--protocol=closed-622", "--store", tones.path, "--model=chance", "--scheduler"]
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert "No Dask scheduler" in cli(*words, f"127.0.0.1:{unused.getsockname()[1]}", code=1).stderr
    assert "existing file" in cli(*words, "missing.json", code=2).stderr


def test_the_slurm_example_runs_on_a_stand_in_for_slurm(tmp_path, home):
    """`sbatch` and `scancel` are two-line scripts, and the example's work is cut down to a smoke run."""
    scripts = {
        "sbatch": 'cp "$1" "$0.job"; setsid bash "$0.job" >>"$0.log" 2>&1 </dev/null & echo "Submitted batch job $!"',
        "scancel": 'kill -9 -- "-$1"',
    }
    for name, line in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{line}\n")
        (tmp_path / name).chmod(0o755)
    text = all_examples()["slurm.py"]
    for old, new in {
        '"dronerfa", "DroneRFa.rar", view="slices"': '"simulated", set={"session_s": 0.02, "sessions_per_distance": 1}',
        'reproduce("mrs-net/table4", store': 'evaluate("closed-622", store, "chance", budget="smoke"',
        "jobs=16": "jobs=1",
        '"--nthreads=1"': '"--nthreads=1", "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"',
    }.items():
        assert old in text
        text = text.replace(old, new)
    loopback = "{'host': '127.0.0.1', 'dashboard_address': '127.0.0.1:0'}"
    environment = {
        "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
        "DASK_JOBQUEUE__SLURM__SCHEDULER_OPTIONS": loopback,
    }
    subprocess.run([sys.executable, "-c", text], cwd=tmp_path, env=os.environ | environment, check=True, timeout=200)
    assert "--gres=gpu:1" in (tmp_path / "sbatch.job").read_text()
    assert len(list(home.rglob("result.json"))) == 1
