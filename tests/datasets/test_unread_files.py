"""Every file under a source is read, under its own class, or listed with the reason."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from tests import replicas
from tests.datasets.discovery import discover_captures, get_labels, write_captures
from uavbench.datasets.base import each_file
from uavbench.sources import tree

needs_symlinks = pytest.mark.skipif(sys.platform == "win32", reason="creating links needs a privilege")


@pytest.mark.parametrize("is_archive", [False, True])
def test_every_file_is_read_or_listed(tmp_path, is_archive):
    recordings = ["a/licensed_band.iq", "a/Readme_flight.iq", "a/license_plate", "b/1.iq"]
    source = write_captures(tmp_path / "source", [*recordings, "a/.hidden.iq", ".git/x", "a/photo.png", "README"])
    (source / "LICENSE-MIT").write_text("Permission is hereby granted, free of charge.\n")
    if is_archive:
        source = Path(shutil.make_archive(tmp_path / "x", "zip", source))
    actual, reasons = discover_captures(source)
    assert set(actual) == set(recordings)
    assert set(reasons) == {"a/.hidden.iq", ".git/", "a/photo.png", "README", "LICENSE-MIT"}


def test_a_public_dataset_lists_files_of_other_types(tmp_path):
    write_captures(tmp_path, ["x.mat.part", "list.txt", ".y.mat"])
    skipped = each_file(tree.survey(tmp_path), ".mat", lambda path, stem: None, ["list.txt"])
    assert {(item.name, item.damaged) for item in skipped} == {("x.mat.part", False), (".y.mat", False)}


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems normalize names")
def test_names_that_differ_only_in_normalization_are_both_read(tmp_path):
    assert len(get_labels(write_captures(tmp_path, ["a/é.iq", "a/e\u0301.iq", "a/1.iq", "a/1.iq ", " a/1.iq"]))) == 5


@pytest.mark.parametrize("archive_format", ["zip", "tar"])
def test_a_member_with_the_name_and_size_of_a_file_is_read_unless_it_is_equal(tmp_path, prepare, archive_format):
    source = write_captures(tmp_path / "source", ["a/same.iq", "a/other.iq"])
    shutil.move(shutil.make_archive(tmp_path / "card", archive_format, source), source)
    samples = replicas.noise(4096, seed=1)
    samples[2000] += 1
    replicas.raw(source / "a" / "other.iq", samples)
    store, archive = prepare(), f"card.{archive_format}"
    assert dict(store.index[["recording", "label"]].to_numpy()) == dict.fromkeys(
        ["a/same.iq", "a/other.iq", f"{archive}/a/other.iq"], "a"
    )
    assert len(np.unique(store.read(slice(None)), axis=0)) == 3
    assert [item.name for item in store.manifest.excluded] == [f"{archive}/a/same.iq"]


def test_a_sigmf_member_keeps_its_metadata_when_only_its_samples_differ(tmp_path):
    source = tmp_path / "source"
    for name in ("x", "y"):
        replicas.sigmf(source / "a" / name, replicas.noise(100))
    shutil.move(shutil.make_archive(tmp_path / "card", "zip", source), source)
    replicas.sigmf(source / "a" / "x", replicas.noise(100, seed=1))
    replicas.sigmf(source / "a" / "y", replicas.noise(100), author="edited after unpacking")
    assert get_labels(source) == dict.fromkeys(["a/x.sigmf-data", "card.zip/a/x.sigmf-data", "a/y.sigmf-data"], "a")
    assert set(discover_captures(source)[1]) == {"card.zip/a/y.sigmf-data", "card.zip/a/y.sigmf-meta"}


@needs_symlinks
@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize(
    ("link", "target"),
    [("latest", "mavic"), ("zzz", "mavic"), ("latest", "mavic/f1"), ("latest.iq", "mavic/f1/1.iq"), ("up", "..")],
)
def test_a_link_renames_no_class(tmp_path, link, target, is_external):
    source = tmp_path / "source"
    write_captures(tmp_path / "disk" if is_external else source, ["mavic/f1/1.iq"])
    if is_external:
        source.mkdir()
        (source / "mavic").symlink_to(tmp_path / "disk" / "mavic")
    (source / link).symlink_to(target)
    assert get_labels(source) == {"mavic/f1/1.iq": "mavic"}
    assert [name.rstrip("/") for name in discover_captures(source)[1]] == [link]


@needs_symlinks
def test_a_table_may_be_a_link_and_name_files_through_links(tmp_path):
    write_captures(tmp_path, ["mavic/1.iq"])
    (tmp_path / "latest").symlink_to("mavic")
    (tmp_path / "v2.csv").write_text("path,label\nlatest/1.iq,x")
    (tmp_path / "labels.csv").symlink_to("v2.csv")
    assert get_labels(tmp_path) == {"mavic/1.iq": "x"}


@needs_symlinks
def test_two_equal_links_to_an_external_directory_are_a_fault(tmp_path):
    write_captures(tmp_path, ["disk/1.iq", "source/c/1.iq"])
    for name in "ab":
        (tmp_path / "source" / name).symlink_to(tmp_path / "disk")
    assert "ambiguous" in tree.survey(tmp_path / "source").faults["b/"]
