"""Split zips, and archives inside archives."""

import gzip
import itertools
import pickle
import tracemalloc
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import uavbench
from tests import archives, replicas
from tests.sources.checks import assert_same_store, flip_bit, generate_files, read_files, run_program
from uavbench.errors import DamagedError, UavbenchError
from uavbench.sources import blobs, listing, members, rar_format, streams, tree

FILES = generate_files()


def wrap(path, kind):
    """An archive of `kind` that holds the file or the files of the directory at `path`."""
    if path.is_file():
        (directory := path.with_name(f"with_{path.stem}".replace(".", "_"))).mkdir()
        path = path.rename(directory / path.name).parent
    return archives.pack(path, path.with_name(f"{path.name}_{kind}"), kind)


@pytest.mark.parametrize(
    "command",
    [
        ("zip", "-qr", "-s", "150k", "x.zip"),
        ("zip", "-qr0", "-fz", "-s", "150k", "x.zip"),
        ("7zz 7z", "a", "-mx1", "-v150k", "x.zip"),
    ],
    ids=["z01", "ZIP64 z01", "001"],
)
def test_a_split_zip_from_a_real_tool(source, tmp_path, prepare, command):
    run_program(*command, "source", cwd=tmp_path)
    volumes = sorted(tmp_path.glob("x.z*"))
    assert len(volumes) > 10
    assert read_files(volumes[-1]) == read_files(volumes[0])
    assert_same_store(prepare(source=volumes[0]), prepare(out=tmp_path / "plain"))


def test_an_independent_reader_accepts_the_test_split_zip(tmp_path):
    archives.split_zip(archives.write_zip(tmp_path / "x.zip", FILES.items()), 65_536)
    run_program("7zz 7z", "x", "-oout", "x.zip", cwd=tmp_path)
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == FILES


def test_a_zip_split_at_any_size_gives_its_files(tmp_path):
    files, directories = generate_files(size=100), (tmp_path / str(index) for index in itertools.count())

    @given(st.sampled_from([archives.split_zip, archives.split_file]), st.integers(200, 8000))
    def check(split, size):
        (directory := next(directories)).mkdir()
        assert read_files(split(archives.write_zip(directory / "x.zip", files.items()), size)[-1]) == files

    check()


@pytest.mark.parametrize(
    ("split", "index", "message"),
    [
        (archives.split_zip, 0, "volume 1 of this archive is missing"),
        (archives.split_zip, -2, "in 5 volumes, but 4 are there"),
        (archives.split_zip, -1, r".zip file is missing"),
        (archives.split_file, 1, "volume 2 of this archive is missing"),
        (archives.split_file, -1, "cut short"),
    ],
)
def test_a_missing_zip_volume_is_named(tmp_path, split, index, message):
    split(archives.write_zip(tmp_path / "x.zip", FILES.items()), 65_536)[index].unlink()
    listed = tree.survey(tmp_path)
    assert not listed.files
    assert [message in fault for fault in listed.faults.values()] == [True]


@pytest.mark.parametrize("outer", ["zip", "gztar", "solid"])
@pytest.mark.parametrize("inner", ["zip", "tar", "gztar", "solid", "rar4"])
def test_any_archive_inside_any_other(tmp_path, backend, inner, outer):
    source = replicas.tones(tmp_path / "source", classes=2, files=2, samples=9000)
    expected = {name.partition("/")[2]: data for name, data in archives.read_members(source)}
    assert read_files(wrap(wrap(source, inner), outer)) == expected


def test_a_pickled_member_of_a_solid_archive_continues_the_same_decoder(tmp_path, backend, monkeypatch):
    listed = tree.survey(archives.write_rar(tmp_path / "x.rar", FILES.items(), archives.Rar5(solid=True))[0]).files
    decode_members, calls = rar_format.decode_members, []
    monkeypatch.setattr(rar_format, "decode_members", lambda blob: calls.append(blob) or decode_members(blob))
    for name, member in listed.items():
        assert b"".join(members.read_verified(pickle.loads(pickle.dumps(member)))) == FILES[name]
    assert len(calls) == 1


def test_a_compressed_zip_is_read(tmp_path):
    data = archives.write_zip(tmp_path / "x.zip", FILES.items()).read_bytes()
    (tmp_path / "y.zip.gz").write_bytes(gzip.compress(data, 1))
    assert read_files(tmp_path / "y.zip.gz") == FILES


def test_three_levels_are_prepared_resumed_and_verified(source, tmp_path, prepare, capsys):
    archive = wrap(wrap(wrap(source, "rar5"), "zip"), "gztar")
    assert "6 recordings (2.0 MB) that are still packed" in prepare(source=archive, dry_run=True).summary()
    assert not (tmp_path / "store").exists()
    prepare(source=archive, per_class=1)
    store = prepare(source=archive, workers=2)
    assert "4 parts made" in capsys.readouterr().err
    assert "follow from their 6 recordings" in uavbench.verify(store.path, sources=True, workers=1)
    assert_same_store(store, prepare(out=tmp_path / "plain"))


def test_a_fourth_level_is_refused_without_being_opened(tmp_path):
    data = b"not an archive"
    for level in (4, 3, 2):
        data = archives.write_zip(tmp_path / "1.zip", [(f"{level}.zip", data)]).read_bytes()
    assert tree.survey(tmp_path / "1.zip").faults == {"3/4.zip": tree.TOO_DEEP}


def test_the_member_limit_counts_nested_members(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "MAX_MEMBERS", 50)
    inner = archives.write_zip(tmp_path / "x.zip", [(f"{index}.iq", b"") for index in range(20)]).read_bytes()
    listed = tree.survey(archives.write_zip(tmp_path / "x.zip", [(f"{index}.zip", inner) for index in range(20)]))
    assert len(listed.files) == 30
    assert all("more than 50 members" in fault for fault in listed.faults.values())


@pytest.mark.parametrize("inner", ["zip", "tar", "rar"])
def test_corruption_inside_a_nested_archive_is_caught(source, tmp_path, prepare, inner):
    packed = archives.pack(source, tmp_path / "inner", inner)
    data = packed.read_bytes()
    flip_bit(
        archive := archives.write_zip(tmp_path / "x.zip", [(packed.name, data)], zipfile.ZIP_STORED), data[:700_000]
    )
    with pytest.raises(UavbenchError, match=r"CRC|corrupt|No recording"):
        prepare(source=archive)


def test_labels_may_name_a_nested_archive(source, tmp_path, prepare):
    files = [(f"{name}.zip", archives.pack(source / name, tmp_path / name, "zip")) for name in ("class0", "class1")]
    table = "labels.csv", b"path,label\nclass0.zip,a\nclass1.zip,b\n"
    archive = archives.write_zip(tmp_path / "x.zip", [table, *((name, path.read_bytes()) for name, path in files)])
    assert prepare(source=archive).index.groupby("label")["recording"].nunique().to_dict() == {"a": 3, "b": 3}


@pytest.mark.parametrize(("inner", "outer"), [("zip", "zip"), ("rar", "zip"), ("zip", "solid"), ("solid", "gztar")])
def test_a_nested_archive_is_read_once_to_list_it_and_once_for_all_members(
    tmp_path, prepare, monkeypatch, inner, outer
):
    source = replicas.tones(tmp_path / "source", classes=4, files=5, samples=20_480)
    archive, read_chunks, byte_counts = wrap(wrap(source, inner), outer), blobs.LocalFile.read_chunks, []

    def count_bytes(*arguments):
        for data in read_chunks(*arguments):
            byte_counts.append(len(data))
            yield data

    monkeypatch.setattr(blobs.LocalFile, "read_chunks", count_bytes)
    monkeypatch.setattr(streams, "HISTORY_SIZE", 100_000)
    assert len(prepare(source=archive).manifest.recordings) == 20
    pass_count = 3 if outer == "gztar" else 2  # listing the tar takes one more
    assert sum(byte_counts) < (pass_count + 0.5) * archive.stat().st_size


def test_memory_does_not_grow_with_a_nested_archive(tmp_path):
    inner = archives.write_zip(tmp_path / "y.zip", ((f"{n}.iq", bytes(8 << 20)) for n in range(10)), zipfile.ZIP_STORED)
    archive = archives.write_zip(tmp_path / "x.zip", [(inner.name, inner.read_bytes())])
    tracemalloc.start()
    try:
        listed = tree.survey(archive).files
        for member in listed.values():
            members.verify_checksum(member)
        peak_size = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(listed) == 10 and peak_size < 2 * streams.HISTORY_SIZE


@settings(max_examples=200)
@given(
    st.lists(st.binary(max_size=30), max_size=12),
    st.lists(st.tuples(st.integers(0, 300), st.integers(0, 300)), max_size=12),
)
def test_range_reads_of_blobs_equal_slices(chunks, ranges):
    def decode(source):
        yield from chunks

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "HISTORY_SIZE", 20)
        patch.setattr(streams, "MAX_CURSORS", 2)
        stream = streams.DecodedStream(blobs.InMemory(b""), decode)
        for blob in (stream, blobs.Concatenation(*map(blobs.InMemory, chunks))):
            for start, stop in ranges:
                assert blob.read_bytes(start, stop) == blob.read_header(start, stop) == b"".join(chunks)[start:stop]


def test_a_corrupt_stream_is_decoded_once_for_all_later_members():
    calls = []

    def decode(source):
        calls.append(source)
        yield b"sound"
        raise DamagedError("corrupt")

    stream = streams.DecodedStream(blobs.InMemory(b""), decode)
    for start in (3, 10, 20):
        with pytest.raises(DamagedError, match="corrupt"):
            stream.read_bytes(start, start + 5)
    assert (len(calls), stream.read_bytes(0, 5)) == (1, b"sound")
