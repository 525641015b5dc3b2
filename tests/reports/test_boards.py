import getpass
import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import uavbench
from tests import replicas
from tests.conftest import RATE
from tests.models.test_own import ALWAYS
from uavbench.errors import UavbenchError
from uavbench.evaluation import frozen, scoring

REPORTED = 'title = "Some data"\nmetric = "OSCR"\nentries = [{ model = "X", value = "99.9 ± 0.1", source = "Table 1" }]'


def in_result(change):
    def edit(board):
        path = board / "entries/chance/result.json"
        change(table := json.loads(path.read_text("utf-8")))
        path.write_text(json.dumps(table))

    return edit


def in_table(change, name="entries/chance/predictions.parquet"):
    return lambda board: change(pd.read_parquet(board / name)).to_parquet(board / name)


def forged(change):
    """Edit the predictions, and make the result's figures and checksum agree with them."""

    def edit(board):
        result = uavbench.open_result(board / "entries/chance")
        table = change(result.predictions)
        result.model_copy(update=scoring.summarise(table)).save(result.path, table)

    return edit


def from_other_board(board):
    shutil.rmtree(board / "entries/chance")
    shutil.copytree(board.parents[1] / "openset-4k2u@-12dB/paper/entries/chance", board / "entries/chance")


def relabelled(table):
    return table.assign(label=table["label"].mask(table["is_known"], table["predicted"]))


EDITS = {
    "a mean": (in_result(lambda r: r["metrics"]["oscr"].update(mean=0.99)), "metrics.oscr.mean is 0.99"),
    "an interval": (in_result(lambda r: r["metrics"]["oscr"].update(interval=[0.1, 0.2])), "oscr.interval"),
    "a dropped metric": (in_result(lambda r: r["metrics"].pop("fpr95")), "fpr95"),
    "a confusion": (in_result(lambda r: r["confusion"]["counts"][0].reverse()), "confusion.counts"),
    "a cost": (in_result(lambda r: r.update(parameters=7)), "checksum"),
    "another store": (in_result(lambda r: r["store"].update(fingerprint="0")), "fingerprint"),
    "another split": (in_result(lambda r: r.update(splits="0")), "splits was"),
    "another protocol": (from_other_board, "snr_db"),
    "a prediction": (in_table(lambda t: t.assign(predicted=t.groupby("run")["predicted"].transform("first"))), "give"),
    "labels, with figures to match": (forged(relabelled), "`label` of its predictions differs"),
    "a dropped row, with figures to match": (forged(lambda t: t[1:]), "1 segments are missing"),
    "a dropped run, with figures to match": (forged(lambda t: t[t["run"] != 2]), r"missing: .*\(run 2\)"),
    "sessions, to narrow the interval": (forged(lambda t: t.assign(session=t["segment"])), "`session`"),
    "the frozen labels": (in_table(lambda t: t.assign(label=t["label"][::-1].array), "splits.parquet"), "frozen"),
    "the table": (
        lambda b: (b / "README.md").write_bytes((b / "README.md").read_bytes().replace(b"5", b"6")),
        "stale",
    ),
    "a removed entry": (lambda b: shutil.rmtree(b / "entries/chance"), "stale"),
    "no table": (lambda b: (b / "README.md").unlink(), "stale"),
    "no predictions": (lambda b: (b / "entries/chance/predictions.parquet").unlink(), "No such file"),
    "no board file": (lambda b: (b / "board.json").unlink(), "missing"),
    "a cut file": (lambda b: (b / "entries/chance/predictions.parquet").write_text("PAR1"), "as Parquet"),
    "a copied entry": (lambda b: shutil.copytree(b / "entries/chance", b / "entries/twin"), "its model's name"),
    "another budget's folder": (lambda b: b.rename(b.with_name("cpu")), "belongs in"),
    "reported among measured": (lambda b: (b / "reported.toml").write_text(REPORTED), "may not share"),
}


@pytest.mark.parametrize("name", EDITS)
def test_verify_fails_on(board, name):
    edit, message = EDITS[name]
    edit(board)
    with pytest.raises(UavbenchError, match=message):
        uavbench.verify(board.parents[1])


def test_verify_needs_no_data_and_no_torch(board, tmp_path):
    code = "import sys, uavbench; print(uavbench.verify('boards'), 'torch' in sys.modules)"
    said = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert said.startswith("Verified 9 results and 2 boards")
    assert said.endswith("False\n")


def test_the_hash_of_splits_does_not_depend_on_how_they_are_stored(board):
    table = pd.read_parquet(board / "splits.parquet")
    assert frozen.digest(table.astype({"label": object, "run": "int8"}).iloc[:, ::-1]) == frozen.digest(table)
    assert frozen.digest(table[::-1]) != frozen.digest(table)


def test_nothing_private_is_published(tones, tmp_path, cli):
    (tmp_path / "always.py").write_text(ALWAYS.format(answer=0).replace("classes):", "classes, weights):"))
    (tmp_path / "mine.toml").write_text(f'code = "always.py:Always"\nsettings.weights = "{tmp_path}/w.npy"')
    result = uavbench.evaluate("closed-622", tones, tmp_path / "mine.toml")
    cli("publish", result.path, "--to", tmp_path / "boards")
    written = [path for path in (tmp_path / "boards").rglob("[!.]*") if path.is_file()]
    names = ["README.md", "board.json", "predictions.parquet", "result.json", "splits.parquet"]
    assert sorted(path.name for path in written) == names
    for path in written:
        text = pd.read_parquet(path).to_csv() if path.suffix == ".parquet" else path.read_text("utf-8")
        assert not any(word in text for word in (str(tmp_path.parent), f"of-{getpass.getuser()}"))
    assert "Verified 1 " in cli("verify", tmp_path / "boards").stdout


def test_an_entrys_commands_make_it_again(board, tones, tmp_path, cli, monkeypatch):
    entry = uavbench.open_result(board / "entries/psd-linear")
    monkeypatch.chdir(tmp_path)
    for command in entry.commands:
        cli(*command.replace("SOURCE", tones.manifest.source).split()[1:])
    assert "already on" in cli("publish", tmp_path / "home/results", "--to", "boards").stderr


def test_publish_refuses_what_does_not_belong(board, tones, tmp_path):
    def refused(message, store=tones, model="chance", **options):
        result = uavbench.evaluate("openset-4k2u", store, model, tmp_path / message, **options)
        with pytest.raises(UavbenchError, match=message):
            uavbench.publish(result, tmp_path / "boards")

    refused("never ranked", budget="smoke")
    refused("changed with --set", set={"noise_seed": 1})
    refused("holds another result", name="a|b")
    source, changes = replicas.tones(tmp_path / "other", samples=2816), {"points": 256, "duration_s": 256 / RATE}
    other = uavbench.prepare("captures", source, tmp_path / "tones", format="cf32", sample_rate=RATE, set=changes)
    refused("fingerprint", other, name="new")
    assert uavbench.verify(tmp_path / "boards").startswith("Verified 9 ")


def test_reported_figures_stand_apart_and_unranked(board, tmp_path):
    (folder := tmp_path / "boards/some/openset-4k2u/reported").mkdir(parents=True)
    (folder / "reported.toml").write_text(REPORTED)
    shutil.rmtree(board / "entries/chance")
    uavbench.publish(to=tmp_path / "boards")
    assert "3 boards" in uavbench.verify(tmp_path / "boards")
    *measured, reported = json.loads(uavbench.leaderboard(tmp_path / "boards", "json"))
    assert reported["rows"] == [
        {"Model": "X", "OSCR": 0.999, "OSCR std": 0.001, "Origin": "reported", "Source": "Table 1"}
    ]
    assert {row["Origin"] for table in measured for row in table["rows"]} == {"run", "submitted"}


@pytest.mark.parametrize("relative_path", ["", "entries/chance"])
def test_a_symlinked_board_or_entry_is_verified_and_ranked(board, tmp_path, relative_path):
    target = (board / relative_path).rename(tmp_path / "moved")
    (board / relative_path).symlink_to(target, target_is_directory=True)
    assert uavbench.verify(tmp_path / "boards").startswith("Verified 9 results and 2 boards")
    assert len(uavbench.publish(to=tmp_path / "boards")) == 2
    assert sum(len(table["rows"]) for table in json.loads(uavbench.leaderboard(tmp_path / "boards", "json"))) == 9
    in_result(lambda table: table.update(parameters=7))(board)
    with pytest.raises(UavbenchError, match="checksum"):
        uavbench.verify(tmp_path / "boards")


def test_publish_replaces_no_file_of_the_users(board, tmp_path):
    (board / "README.md").write_text("mine")
    with pytest.raises(UavbenchError, match="not written by"):
        uavbench.publish(to=tmp_path / "boards")
    assert (board / "README.md").read_text() == "mine"
    (splits_path := tmp_path / "other/tones/openset-4k2u/paper/splits.parquet").parent.mkdir(parents=True)
    pd.DataFrame({"mine": [1]}).to_parquet(splits_path)
    with pytest.raises(UavbenchError, match="holds another splits"):
        uavbench.publish(board / "entries/chance", tmp_path / "other")
    assert list(pd.read_parquet(splits_path)) == ["mine"]


def test_evaluate_does_not_write_into_a_board(board, tones):
    with pytest.raises(UavbenchError, match="entry of a board"):
        uavbench.evaluate("openset-4k2u", tones, "chance", board / "entries")
