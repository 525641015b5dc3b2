import shutil
import tarfile
import zipfile
import zlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import uavbench
from tests import archives, replicas
from tests.sources.checks import assert_same_store, flip_bit, generate_files, read_files, run_program
from uavbench.errors import DamagedError, UavbenchError
from uavbench.sources import libarchive_backend, members, tree
from uavbench.store import work

KINDS = ("rar", "solid", "zip", "tar", "gztar")


@pytest.fixture
def unpacks(monkeypatch, tmp_path):
    """For each recording that is opened in this process, how many files are in the scratch folder."""
    survey, counts = work.survey, []

    def counting(*job):
        counts.append(sum(path.is_file() for path in (tmp_path / "store" / ".scratch").rglob("*")))
        return survey(*job)

    monkeypatch.setattr(work, "survey", counting)
    return counts


@pytest.mark.parametrize("kind", KINDS)
def test_an_archive_gives_the_store_of_its_folder_a_member_at_a_time(source, tmp_path, prepare, unpacks, kind):
    (source / "labels.csv").write_text(
        "path,label\n" + "".join(f"class{n % 2}/{n // 2}.iq,é{n % 2}\n" for n in range(6))
    )
    archive = archives.pack(source, tmp_path / "packed", kind)
    assert "6 recordings (2.0 MB) that are still packed" in prepare(source=archive, dry_run=True).summary()
    store = prepare(source=archive)
    prepare(source=archive)
    assert unpacks == [1] * 6
    assert {path.name for path in store.path.iterdir()} - {".lock"} == {"iq.zarr", "manifest.json", "segments.parquet"}
    assert_same_store(store, prepare(out=tmp_path / "plain"))
    assert_same_store(store, prepare(source=archive, out=tmp_path / "parallel", workers=2))


def test_a_folder_of_archives_reads_as_if_they_were_unpacked_there(source, tmp_path, prepare):
    archives.pack(source / "class0", tmp_path / "packed" / "first", "rar")
    shutil.make_archive(tmp_path / "packed" / "class1", "zip", source / "class1")
    shutil.copytree(source / "class0", tmp_path / "packed" / "class0", ignore=lambda *_: ["1.iq"])
    assert_same_store(prepare(source=tmp_path / "packed"), prepare(out=tmp_path / "plain"))


@pytest.mark.parametrize("kind", ["rar", "zip"])
def test_a_failed_crc_names_the_member_and_the_rest_are_finished(source, tmp_path, prepare, kind):
    archive = archives.pack(source, tmp_path / "packed", "rar")
    if kind == "zip":
        with zipfile.ZipFile(archive := tmp_path / "packed.zip", "w") as file:
            for path in source.rglob("*.iq"):
                file.write(path, path.relative_to(source))
    flip_bit(archive, (source / "class1/0.iq").read_bytes())
    with pytest.raises(UavbenchError, match=r"class1/0\.iq.*CRC"):
        prepare(source=archive)
    assert len(uavbench.open_store(tmp_path / "store").manifest.recordings) == 5


def test_a_spoilt_gzip_gives_no_store(source, tmp_path, prepare):
    archive = archives.pack(source, tmp_path / "packed", "gztar")
    flip_bit(archive, archive.read_bytes())
    with pytest.raises(UavbenchError, match=r"corrupt|Damaged"):
        prepare(source=archive)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("share", [0.001, 0.5, 0.51])
def test_an_archive_that_is_cut_short_is_never_complete(source, tmp_path, prepare, kind, share):
    archive = archives.pack(source, tmp_path / "packed", kind)
    archive.write_bytes(archive.read_bytes()[: int(share * archive.stat().st_size)])
    with pytest.raises(UavbenchError, match=r"cut short|No recording"):
        prepare(source=archive)


def test_names_and_links_cannot_lead_out_of_the_scratch_folder(source, tmp_path, prepare):
    with tarfile.open(tmp_path / "odd.tar", "w") as file:
        for name, path in zip(["../../a/up.iq", f"{tmp_path}/b/absolute.iq"], source.rglob("*.iq")):
            info = file.gettarinfo(path)
            info.name = name
            with path.open("rb") as data:
                file.addfile(info, data)
        link = tarfile.TarInfo("a/link.iq")
        link.type, link.linkname = tarfile.SYMTYPE, str(source / "class0/0.iq")
        file.addfile(link)
    before = set(tmp_path.rglob("*"))
    store = prepare(source=tmp_path / "odd.tar")
    assert all(path.is_relative_to(store.path) for path in set(tmp_path.rglob("*")) - before)
    assert (len(store.manifest.recordings), [each.name for each in store.manifest.excluded]) == (2, ["a/link.iq"])


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["rar", "rar5", "rar4", "solid", "zip", "tar", "gztar"]),
    st.floats(0, 1, exclude_max=True),
    st.binary(min_size=1, max_size=4),
)
def test_a_spoilt_archive_gives_the_right_bytes_or_a_clear_error(tmp_path, kind, where, junk):
    for name in "ab":
        replicas.raw(tmp_path / "small" / f"{name}.iq", np.full(40, 7, "u1"))
    archive = archives.pack(tmp_path / "small", tmp_path / "packed", kind)
    data = bytearray(archive.read_bytes())
    first = int(where * min(len(data), 3000))
    data[first : first + len(junk)] = junk
    archive.write_bytes(data)
    try:
        texts = [members.read_text(each, 1) for each in tree.survey(archive).files.values()]
    except UavbenchError, ValueError:
        return
    assert kind == "tar" or set(texts) <= {"\x07" * 40, ""}  # a plain tar has no checksum of its data


def test_a_member_that_outgrows_its_stated_size_is_stopped(source, tmp_path):
    member = next(iter(tree.survey(archives.pack(source, tmp_path / "packed", "zip")).files.values()))
    chunks = []
    with pytest.raises(DamagedError, match="CRC is wrong"):
        chunks += members.read_verified(replace(member, size=10))
    assert sum(map(len, chunks)) == 10


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar", "rar"])
def test_zip_tar_and_stored_rar_need_no_libarchive(tmp_path, without_backend, kind):
    files = generate_files(size=5000) | {"é 无人机.iq": b"1", "empty.iq": b""}
    for name, data in files.items():
        replicas.raw(tmp_path / "files" / name, np.frombuffer(data, "u1"))
    expected = {f"files/{name}": data for name, data in files.items()}
    assert read_files(archives.pack(tmp_path / "files", tmp_path / "packed", kind)) == expected


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_zip_methods_need_no_libarchive_and_detect_corruption(tmp_path, without_backend, method):
    files = {"zeros.iq": bytes(3_000_000)} | generate_files(count=1)
    archive = archives.write_zip(tmp_path / "x.zip", files.items(), method)
    assert read_files(archive) == files
    flip_bit(archive, archive.read_bytes()[-50_000:])
    with pytest.raises(DamagedError, match="corrupt"):
        read_files(archive)


@pytest.mark.parametrize("method", ["PPMd", "xz"])
def test_rare_zip_methods_use_libarchive(tmp_path, backend, method):
    (tmp_path / "a.txt").write_bytes(data := b"0.25,-0.5," * 9000)
    run_program("7zz 7z", "a", f"-mm={method}", "x.zip", "a.txt", cwd=tmp_path)
    assert read_files(tmp_path / "x.zip") == {"a.txt": data}


def test_a_sparse_tar_member_has_its_holes(tmp_path):
    with (tmp_path / "a.iq").open("wb") as file:
        for offset in (100_000, 400_000):
            file.seek(offset)
            file.write(b"samples")
        file.truncate(700_000)
    run_program("bsdtar", "-cf", "x.tar", "--format", "pax", "a.iq", cwd=tmp_path)
    assert read_files(tmp_path / "x.tar") == {"a.iq": (tmp_path / "a.iq").read_bytes()}


@pytest.mark.parametrize("options", [[], ["-ms=off"], ["-v50k"]])
def test_7z_gives_the_store_of_its_directory(tmp_path, prepare, backend, options):
    source = replicas.tones(tmp_path / "source", classes=2, files=2, samples=4096)
    (source / "class1").rename(source / "é 无人机")
    run_program("7zz 7z", "a", "-mx1", *options, "x.7z", "source", cwd=tmp_path)
    store = prepare(source=min(tmp_path.glob("x.7z*")))
    assert_same_store(store, prepare(out=tmp_path / "plain"))


@pytest.mark.parametrize("method", ["Copy", "LZMA2"])
def test_a_corrupt_7z_is_refused(source, tmp_path, backend, method):
    run_program("7zz 7z", "a", f"-m0={method}", "x.7z", "source", cwd=tmp_path)
    flip_bit(archive := tmp_path / "x.7z", archive.read_bytes())
    with pytest.raises(UavbenchError, match=r"cannot be unpacked|corrupt"):
        tree.survey(archive)


def test_a_7z_whose_writer_did_not_finish_is_not_taken_for_empty(tmp_path, backend):
    start_header = bytes(20)
    header = b"7z\xbc\xaf\x27\x1c\0\4" + zlib.crc32(start_header).to_bytes(4, "little") + start_header
    (tmp_path / "x.7z").write_bytes(header + bytes(range(200)))
    assert list(tree.survey(tmp_path).faults) == ["x.7z"]


def test_zip_entries_lost_to_a_corrupt_length_are_noticed(tmp_path):
    data = bytearray((archive := archives.write_zip(tmp_path / "x.zip", generate_files(size=9).items())).read_bytes())
    data[data.index(b"PK\x01\x02") + 32] = 255  # the first entry's comment length
    archive.write_bytes(data)
    with pytest.raises(UavbenchError, match="lists 1 of its 4 entries"):
        tree.survey(archive)


def test_without_a_backend_the_error_says_what_to_install(source, tmp_path, prepare, without_backend):
    (tmp_path / "x.7z").write_bytes(b"7z\xbc\xaf\x27\x1c" + bytes(100))
    for archive in (archives.pack(source, tmp_path / "packed", "rar5"), tmp_path / "x.7z"):
        with pytest.raises(
            UavbenchError, match=r"Windows 11.*conda install.*brew install.*apt install libarchive-tools"
        ):
            prepare(source=archive)
    assert [kind for kind, decoder in libarchive_backend.describe_support().items() if decoder] == ["zip", "tar"]


@pytest.mark.parametrize(
    ("version", "reads_rar", "reads_7z"),
    [
        ("bsdtar 3.7.7 - libarchive 3.7.7 zlib/1.2.13 liblzma/5.4.3 bz2lib/1.0.8", True, True),
        ("bsdtar 3.5.2 - libarchive 3.5.2 zlib/1.2.5.f-ipp", True, False),
        ("bsdtar 3.3.2 - libarchive 3.3.2 zlib/1.2.11 liblzma/5.0.5", False, False),
        ("tar (GNU tar) 1.34", False, False),
    ],
)
def test_only_a_recent_bsdtar_is_used(without_library, monkeypatch, version, reads_rar, reads_7z):
    monkeypatch.setattr(shutil, "which", lambda name: name if name == "tar" else None)
    monkeypatch.setattr(libarchive_backend, "_read_version", lambda program: version)
    support = libarchive_backend.describe_support()
    assert (support["RAR"] == "tar", support["7z"] == "tar") == (reads_rar, reads_7z)
