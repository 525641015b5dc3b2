import itertools
import subprocess
import sys
import time
from email.utils import formatdate

import pytest

import uavbench
from tests import archives, replicas
from tests.commands import until
from tests.conftest import RATE
from tests.sources.checks import assert_same_store, generate_files, read_files
from uavbench.errors import UavbenchError
from uavbench.sources import members, tree

FILE_BYTES = 8 * 40_960


@pytest.fixture
def server(tmp_path):
    """It serves a RAR of `generate_files`."""
    archives.write_rar(tmp_path / "x.rar", generate_files().items(), archives.Rar5())
    with archives.serve_file(tmp_path / "x.rar") as server:
        yield server


@pytest.mark.parametrize("kind", ["rar", "rar5", "zip", "tar"])
def test_over_http_only_what_is_needed_is_fetched_despite_dropped_connections(source, tmp_path, prepare, kind):
    with archives.serve_file(archives.pack(source, tmp_path / "packed", kind)) as server:
        server.drop_after = 100_000
        assert set(prepare(source=server.url, classes="CLASS1", per_class=2).manifest.recordings) == {
            "class1/0.iq",
            "class1/1.iq",
        }
        assert server.sent < 2.3 * FILE_BYTES
        store = prepare(source=server.url, workers=2)
        assert server.sent < 6.5 * FILE_BYTES
    assert_same_store(store, prepare(out=tmp_path / "plain"))


def test_a_rerun_after_the_server_fails_fetches_only_what_is_missing(source, tmp_path, prepare):
    with archives.serve_file(archives.pack(source, tmp_path / "packed", "rar")) as server:
        server.fail_after = 3.5 * FILE_BYTES
        with pytest.raises(UavbenchError, match=r"cannot be read.*finished work is kept"):
            prepare(source=server.url)
        server.fail_after, server.sent = None, 0
        store = prepare(source=server.url)
        assert server.sent < 2.2 * FILE_BYTES
    assert_same_store(store, prepare(out=tmp_path / "plain"))


@pytest.mark.parametrize(("mode", "message"), [("whole", "ignores range"), ("login", "web page"), ("forbidden", "403")])
def test_a_server_that_will_not_do_is_explained(source, tmp_path, cli, mode, message):
    with archives.serve_file(archives.pack(source, tmp_path / "packed", "zip")) as server:
        server.mode = mode
        assert message in cli("prepare", "dronerfa", "--source", server.url, code=1).stderr


def test_a_download_needs_asking_and_states_its_size_and_licence(tmp_path, cli):
    for seed, name in enumerate(
        ["T0000_D00_S0000", "T0001_D00_S0000", "T0001_D00_S0001", "T0001_D01_S0000", "T1010_S0000"]
    ):
        replicas.dronerfa(tmp_path / "DroneRFa" / f"{name}.mat", 1_000_000, seed)
    with archives.serve_file(archives.pack(tmp_path / "DroneRFa", tmp_path / "DroneRFa", "rar")) as server:
        (recipe := tmp_path / "mirror.toml").write_text(f'extends = "dronerfa"\ndownload.url = "{server.url}"')
        assert "--download" in cli("prepare", recipe, code=1).stderr
        assert server.sent == 0
        said = cli("prepare", recipe, "--download", "--classes", "paper", "--per-class", 2).stderr
    assert said.index("616 GB in all, under CC BY-NC-SA 4.0") < said.index("Unpacking")
    names = list(uavbench.open_store("mirror-resampled").manifest.recordings)
    assert names == ["T0000_D00_S0000.mat", "T0001_D00_S0000.mat", "T0001_D01_S0000.mat"]
    assert "no direct address" in cli("prepare", "dronerf", "--download", code=2).stderr


@pytest.mark.parametrize("kind", ["solid", "gztar", "nested"])
def test_a_sequential_archive_is_read_over_http(source, tmp_path, prepare, kind):
    archive = archives.pack(source, tmp_path / "packed", "rar5" if kind == "nested" else kind)
    if kind == "nested":
        archive = archives.write_zip(tmp_path / "outer.zip", [(archive.name, archive.read_bytes())])
    with archives.serve_file(archive) as server:
        assert_same_store(prepare(source=server.url), prepare(out=tmp_path / "plain"))
        assert server.sent < 2.1 * len(server.data)


@pytest.mark.parametrize(("status", "is_date"), [(429, False), (503, True)])
def test_retry_after_is_obeyed(server, status, is_date):
    retry_time = int(time.time()) + 2 if is_date else time.time() + 1
    server.refusals = [(status, formatdate(retry_time, usegmt=True) if is_date else "1")]
    assert read_files(server.url) == generate_files()
    assert server.requests[0][0] < retry_time <= server.requests[1][0] + 0.02 < retry_time + 5


def test_a_later_command_obeys_retry_after(server, monkeypatch):
    server.refusals = [(429, "1")]
    with monkeypatch.context() as patch, pytest.raises(UavbenchError, match="429"):
        patch.setattr("uavbench.sources.remote.RETRY_DELAYS_S", ())
        tree.survey(server.url)
    tree.survey(server.url)
    assert server.requests[1][0] - server.requests[0][0] >= 0.98


@pytest.mark.parametrize("value", ["soon", "-5", "", "Thu, 01 Jan 1970 00:00:00 GMT"])
def test_an_invalid_or_past_retry_after_falls_back_to_the_usual_delays(server, value):
    server.refusals = [(503, value)]
    assert read_files(server.url) == generate_files()


def test_six_workers_open_four_connections(tmp_path, prepare):
    source = replicas.tones(tmp_path / "source", classes=4)
    with archives.serve_file(archives.pack(source, tmp_path / "packed", "rar")) as server:
        server.delay_s = 1
        assert len(prepare(source=server.url, workers=6).manifest.recordings) == 12
    assert 1 < server.peak_connection_count <= 4


@pytest.mark.parametrize("etag", [None, lambda: '"constant"', map(str, itertools.count()).__next__])
def test_the_listing_is_kept_between_runs(server, etag):
    server.etag = etag
    first = tree.survey(server.url)
    assert len(server.requests) > 5
    server.requests.clear()
    assert tree.survey(server.url).files == first.files
    assert len(server.requests) == 2  # the file's first and last bytes


@pytest.mark.parametrize("change", ["size", "etag", "first bytes"])
def test_a_changed_remote_file_is_listed_again(server, tmp_path, home, change):
    server.etag = (lambda: '"old"') if change == "etag" else None
    tree.survey(server.url)
    files = generate_files()
    name = "0.iq" if change == "first bytes" else "2.iq"
    files[name] = files[name][::-1] + b"+" * (change == "size")
    server.data = archives.write_rar(tmp_path / "x.rar", files.items(), archives.Rar5())[0].read_bytes()
    server.etag = (lambda: '"new"') if change == "etag" else None
    assert read_files(server.url) == files
    assert len([path for path in home.glob("downloads/*/*") if path.is_dir()]) == 1


def test_a_change_that_the_server_hides_fails_a_crc_and_discards_the_listing(server, tmp_path):
    tree.survey(server.url)
    files = generate_files() | {"2.iq": generate_files()["2.iq"][::-1]}
    server.data = archives.write_rar(tmp_path / "x.rar", files.items(), archives.Rar5())[0].read_bytes()
    with pytest.raises(UavbenchError, match="CRC"), members.unpacked([tree.survey(server.url).files["2.iq"]], tmp_path):
        pass
    assert read_files(server.url) == files


def test_a_change_during_a_run_stops_it(server):
    server.etag = lambda: '"old"'
    member = tree.survey(server.url).files["1.iq"]
    server.etag = lambda: '"new"'
    with pytest.raises(UavbenchError, match="changed while it was being read"):
        members.verify_checksum(member)


@pytest.mark.parametrize("kind", ["rar", "zip"])
def test_a_killed_command_resumes_inside_a_member(tmp_path, prepare, kind):
    source = replicas.tones(tmp_path / "source", classes=1, files=1, samples=409_600)
    with archives.serve_file(archives.pack(source, tmp_path / "packed", kind)) as server:
        server.stall_after = 2_000_000
        options = ["--source", server.url, "--out", tmp_path / "store", "--format", "cf32", "--sample-rate", str(RATE)]
        command = [sys.executable, "-m", "uavbench", "prepare", "captures", *options, "--workers", "1"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                until(lambda: any(path.stat().st_size > 1_950_000 for path in tmp_path.glob("store/*/downloads/*")))
            finally:
                process.kill()
        server.stall_after, server.sent = None, 0
        store = prepare(source=server.url)
        assert server.sent < len(server.data) - 1_900_000
    assert not list(tmp_path.glob("store/*/downloads"))
    assert_same_store(store, prepare(out=tmp_path / "plain"))


def test_the_proxy_in_the_environment_is_used(server, monkeypatch):
    """The server acts as its own proxy, which receives whole URLs."""
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "")
    monkeypatch.setenv("http_proxy", origin := f"http://127.0.0.1:{server.server_port}")
    assert read_files(server.url) == generate_files()
    assert {path for _, path, *_ in server.requests} == {f"{origin}/file"}
