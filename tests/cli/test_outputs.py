"""No command replaces a file of another kind, skips a result or drops an option."""

import shutil

import click
import pandas as pd
import pytest
from matplotlib.figure import Figure

import uavbench
from uavbench.cli import main
from uavbench.errors import UavbenchError

PROTOCOL = "openset-4k2u"


@pytest.fixture(scope="module")
def result(tones, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UAVBENCH_HOME", str(tmp_path_factory.mktemp("home")))
        return uavbench.evaluate(PROTOCOL, tones, "chance", budget="smoke")


def assert_preserved(cli, path, *arguments):
    expected = path.read_bytes()
    assert "is not replaced" in cli(*arguments, path, code=1).stderr
    assert path.read_bytes() == expected


def test_splits_and_leaderboard_preserve_other_files(cli, tones, result, tmp_path):
    shutil.copytree(result.path, tmp_path / "files")
    shutil.copy(tones.path / "segments.parquet", tmp_path / "files")
    texts = {
        "capture.iq": "\x00\x01" * 99,
        "labels.csv": "path,label\na.iq,a\n",
        "table4.csv": "Table,Model,Source,OSCR\nTable 4,ours,measured,0.9\n",
        "notes.md": f"{uavbench.leaderboard(result)}\n## Discussion\n\nWritten by the user.\n",
        "paper.tex": f"\\documentclass{{article}}\n{uavbench.leaderboard(result, 'latex')}",
    }
    for name, text in texts.items():
        (tmp_path / "files" / name).write_text(text, encoding="utf-8")
    for path in (tmp_path / "files").glob("[!.]*.*"):
        assert_preserved(cli, path, "splits", "--protocol", PROTOCOL, "--store", tones.path, "--out")
        assert_preserved(cli, path, "leaderboard", result.path, "--out")


def test_splits_replaces_its_own_file(tones, tmp_path):
    (path := tmp_path / "splits.parquet").touch()
    for protocol in (PROTOCOL, "closed-622"):
        expected = uavbench.splits(protocol, tones, path)
    pd.testing.assert_frame_equal(pd.read_parquet(path), expected)
    with pytest.raises(UavbenchError, match="holds other files"):
        uavbench.splits(PROTOCOL, tones, path, arrays=tmp_path)
    pd.testing.assert_frame_equal(pd.read_parquet(path), expected)


def test_the_splits_file_may_be_in_the_array_directory(tones, tmp_path):
    uavbench.splits("closed-622", tones, tmp_path / "arrays/splits.parquet", arrays=tmp_path / "arrays")
    assert {"splits.parquet", "run-0"} <= {path.name for path in (tmp_path / "arrays").iterdir()}


def test_a_leaderboard_replaces_one_of_any_format(result, tmp_path):
    (tmp_path / "reported.toml").write_text(
        'title = "T"\nmetric = "OSCR"\nentries = [{ model = "m", value = "90", source = "Table 1" }]'
    )
    for sources in ([result], [tmp_path / "reported.toml"], [result, tmp_path / "reported.toml"]):
        for format in ("markdown", "csv", "latex", "json", "markdown"):
            text = uavbench.leaderboard(sources, format, tmp_path / "table")
            assert (tmp_path / "table").read_text(encoding="utf-8") == text


@pytest.mark.parametrize("suffix", [".png", ".pdf", ".svg"])
def test_inspect_replaces_only_its_own_plot(cli, tones, tmp_path, suffix, monkeypatch):
    monkeypatch.setattr("uavbench.reports.inspection.MAX_PANELS", 1)
    Figure().savefig(path := tmp_path / f"plot{suffix}")
    assert_preserved(cli, path, "inspect", tones.path, "--plot")
    path.unlink()
    for _ in range(2):
        cli("inspect", tones.path, "--plot", path)


def test_linked_results_are_found_once(cli, result, tmp_path):
    (directory := tmp_path / "results").mkdir()
    shutil.copytree(result.path, tmp_path / "elsewhere")
    try:
        for name, target in {"linked": tmp_path / "elsewhere", "latest": "linked", "loop": ".", "up": ".."}.items():
            (directory / name).symlink_to(target, target_is_directory=True)
    except OSError:
        pytest.skip("this account cannot create symbolic links")
    assert uavbench.leaderboard(directory) == uavbench.leaderboard(result)
    assert "Verified 1 results" in uavbench.verify(directory)
    (tmp_path / "elsewhere/predictions.parquet").write_bytes(b"damaged")
    assert "predictions.parquet" in cli("verify", directory, code=1).stderr


def test_inspect_reports_missing_parts(cli, tones, tmp_path):
    shutil.copytree(tones.path, tmp_path / "copy")
    assert "Complete" in cli("inspect", tmp_path / "copy").stdout
    for path in sorted((tmp_path / "copy").glob("iq.zarr/*/c.0.0.0"))[:3]:
        path.unlink()
    output = cli("inspect", tmp_path / "copy").stdout
    assert "INCOMPLETE" in output
    assert "3 parts are missing" in output


@pytest.mark.parametrize("name", main.commands)
def test_a_repeated_option_is_used_in_full_or_refused(name):
    command = main.commands[name]
    for option in command.params:
        if not isinstance(option, click.Option) or option.is_flag:
            continue
        values = list(getattr(option.type, "choices", "12"))[:2]
        required = [parameter for parameter in command.params if parameter.required and parameter is not option]
        arguments = [f"{other.opts[0]}=1" if isinstance(other, click.Option) else "1" for other in required]
        arguments += [f"{option.opts[0]}={value}" for value in values]
        try:
            outcome = list(map(str, command.make_context(name, arguments).params[option.name]))
        except click.UsageError as error:
            outcome = error.message
        assert outcome == values or outcome.startswith(f"{option.opts[0]} takes one value")


def test_an_option_repeated_with_one_value_is_accepted():
    context = main.commands["evaluate"].make_context("evaluate", ["--protocol=p", "--device=cpu", "--device=cpu"])
    assert [context.params[name] for name in ("device", "budget", "name", "num_seeds")] == ["cpu", "paper", None, 1]


def test_every_source_view_protocol_and_store_is_used(cli, tones, tmp_path, home):
    source_directory = shutil.copytree(tones.manifest.source, tmp_path / "first")
    (tmp_path / "second").mkdir()
    (source_directory / "class5").rename(tmp_path / "second/class5")
    arguments = ["--source", source_directory, "--source", tmp_path / "second", "--view=resampled", "--view=slices"]
    arguments += ["--format=cf32", "--sample-rate=25600", "--set=points=256", "--workers=1", "--out", tmp_path / "out"]
    assert len(cli("prepare", "captures", *arguments, "--dry-run").stdout.splitlines()) == 2
    cli("prepare", "captures", *arguments)
    stores = [uavbench.open_store(tmp_path / "out" / view) for view in ("resampled", "slices")]
    assert [store.index["label"].nunique() for store in stores] == [6, 6]
    arguments = [f"--protocol={PROTOCOL}", "--protocol=openset-4k1u", *(f"--store={store.path}" for store in stores)]
    cli("evaluate", *arguments, "--model=chance", "--budget=smoke", "--num-seeds=2")
    results = [uavbench.open_result(path) for path in home.rglob("result.json")]
    assert len({(result.store.view, result.protocol.name) for result in results}) == 4
