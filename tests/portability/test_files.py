"""What Windows and macOS do differently with files. Where this system does not, the tests impose it."""

import ntpath
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import soundfile

import uavbench
from tests import replicas
from tests.conftest import RATE
from tests.windows import impose_mapping_rules, raise_windows_error
from uavbench import files
from uavbench.errors import UavbenchError, UsageError
from uavbench.evaluation.planning import plan
from uavbench.reports.papers.item import load_items
from uavbench.store import parts


def test_prepare_replaces_and_prunes_parts_that_are_mapped(prepare, tmp_path, monkeypatch):
    impose_mapping_rules(monkeypatch)
    source = replicas.tones(tmp_path / "source", classes=2, files=2)
    old_store = prepare()
    old_samples = old_store.read(slice(None))
    replicas.raw(source / "class0" / "0.iq", replicas.noise(10_000, seed=9))
    (source / "class1" / "1.iq").unlink()
    new_store = prepare(prune=True)
    np.testing.assert_array_equal(new_store.read(slice(None)), prepare(out=tmp_path / "fresh").read(slice(None)))
    np.testing.assert_array_equal(old_store.read(slice(None)), old_samples)
    uavbench.verify(new_store.path, workers=1)
    del old_store
    assert not (prepare().path / parts.SCRATCH).exists()


WRITERS = {
    "npy": np.save,
    "iq": replicas.raw,
    "mat": lambda path, samples: scipy.io.savemat(path, {"iq": samples}),
    "v73.mat": lambda path, samples: replicas.mat73(path, iq=samples),
    "wav": lambda path, samples: soundfile.write(path, samples.view("f4").reshape(-1, 2), RATE, "FLOAT"),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_an_extracted_file_is_unmapped_before_it_is_deleted(prepare, tmp_path, monkeypatch, suffix):
    impose_mapping_rules(monkeypatch)
    (tmp_path / "source/class0").mkdir(parents=True)
    WRITERS[suffix](tmp_path / f"source/class0/0.{suffix}", replicas.noise(40_960).astype(np.complex64))
    store = prepare(source=shutil.make_archive(tmp_path / "captures", "zip", tmp_path / "source"))
    assert len(store) == 10
    assert not (store.path / parts.SCRATCH).exists()


def test_a_file_that_is_briefly_open_is_replaced(tmp_path, monkeypatch):
    replace, error_codes = os.replace, [5, 32]
    monkeypatch.setattr(
        os, "replace", lambda *paths: raise_windows_error(error_codes.pop()) if error_codes else replace(*paths)
    )
    files.write_text(tmp_path / "table.csv", "± 1\n")
    assert (tmp_path / "table.csv").read_bytes() == b"\xc2\xb1 1\n"


def test_a_file_that_stays_open_is_named_and_kept(tmp_path, monkeypatch):
    path = tmp_path / "table.csv"
    path.write_text("old")
    monkeypatch.setattr(files, "RENAME_TIMEOUT_S", 0.1)
    if sys.platform != "win32":
        monkeypatch.setattr(os, "replace", lambda *_: raise_windows_error(5))
    with path.open("rb"), pytest.raises(UavbenchError, match=r"table\.csv is open in another program"):
        files.write_text(path, "new")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize(
    "text", ["aux", "NUL", "con.v2", "Com1", "lpt²", "ab:c", "a?", "dot.", "space ", "a" * 59 + ".b"]
)
def test_safe_names_are_valid_on_windows(text):
    assert ntpath.isreserved(text) or len(text) > 60
    assert not ntpath.isreserved(files.safe_name(text))


@pytest.mark.parametrize("text", ["auxiliary", "conv-transformer", "com10", "openset-4k6u@-10dB", "ge-osr+knn"])
def test_valid_names_are_unchanged(text):
    assert files.safe_name(text) == text


def test_a_board_with_a_device_name_verifies_under_either_spelling(tones, tmp_path):
    result = uavbench.evaluate("closed-622", tones, "chance", name="aux")
    (table_path,) = uavbench.publish(result, tmp_path / "boards")
    (entry_directory,) = (table_path.parent / "entries").iterdir()
    assert not ntpath.isreserved(entry_directory.name)
    if sys.platform != "win32":
        entry_directory.rename(entry_directory.with_name("aux"))
    assert uavbench.verify(tmp_path / "boards").startswith("Verified 1 results")


def test_model_names_may_not_differ_only_in_case(tones, tmp_path):
    recipe_paths = [tmp_path / "first/mine.toml", tmp_path / "second/Mine.toml"]
    for path in recipe_paths:
        path.parent.mkdir()
        path.write_text('extends = "chance"')
    with pytest.raises(UsageError, match="mine and Mine differ only in case"):
        uavbench.evaluate("closed-622", tones, recipe_paths)


def test_files_of_finder_and_explorer_are_ignored(tones, tmp_path):
    board_directory = tmp_path / "boards/tones/closed-622/paper"
    for directory in (tmp_path / "arrays", tmp_path / "results/chance", board_directory):
        directory.mkdir(parents=True)
        for name in (".DS_Store", "._result.json", "desktop.ini"):
            (directory / name).write_bytes(b"\0")
    uavbench.splits("closed-622", tones, arrays=tmp_path / "arrays")
    uavbench.publish(uavbench.evaluate("closed-622", tones, "chance", tmp_path / "results"), tmp_path / "boards")
    (board_directory / "entries/Thumbs.db").write_bytes(b"\0")
    assert uavbench.verify(tmp_path / "boards").startswith("Verified 1 results")


def test_an_appledouble_file_is_not_a_recipe(tmp_path):
    paper_directory = shutil.copytree(uavbench.recipes.ROOT / "papers/ge-osr", tmp_path / "paper")
    item_count = len(load_items(paper_directory)[1])
    (paper_directory / "._table4.toml").write_bytes(b"\0\5\26\7")
    assert len(load_items(paper_directory)[1]) == item_count


def test_a_model_and_its_scorer_may_have_drive_letters(tones, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directory = tmp_path / "a+b" if sys.platform == "win32" else Path("C:/a+b")  # elsewhere, a relative path
    directory.mkdir(parents=True)
    (directory / "mine.py").write_text(
        "class Mine:\n    def fit(self, train, val): ...\n    def predict(self, data): ...\n"
    )
    (directory.parent / "near.toml").write_text('extends = "knn"')
    models = [f"{directory / 'mine.py'}:Mine", f"psd-linear+{directory.parent / 'near.toml'}"]
    setups = [evaluation.setup for evaluation in plan("closed-622", tones, models, None, "cpu", "cpu")]
    assert [setup.model.name for setup in setups] == ["Mine", "psd-linear+near"]
    assert [setup.commands[1].partition("--model ")[2].split()[0] for setup in setups] == [
        "mine.py:Mine",
        "psd-linear+near.toml",
    ]
