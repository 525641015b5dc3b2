import os
import zlib

import pytest
import rarfile
from hypothesis import given
from hypothesis import strategies as st

from tests.archives import Rar4, Rar5, write_rar
from tests.sources.checks import flip_bit, generate_files, read_files, run_program
from uavbench.errors import DamagedError, UavbenchError
from uavbench.sources import members, tree
from uavbench.sources.checksums import Blake2sp

FILES = generate_files()
WRITERS = {
    "RAR5 stored": Rar5(),
    "RAR5": Rar5(compressed=True),
    "RAR5 solid": Rar5(solid=True),
    "RAR5 BLAKE2": Rar5(compressed=True, blake2=True),
    "RAR4 stored": Rar4(),
    "RAR4": Rar4(compressed=True),
    "RAR4 .r00": Rar4(compressed=True, old_names=True),
}
each_writer = pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)


@each_writer
def test_volumes_are_read_from_any_of_them_or_their_directory(tmp_path, backend, writer):
    volumes = write_rar(tmp_path / "x.rar", FILES.items(), writer, volume_size=25_000)
    assert len(volumes) > 10
    assert read_files(volumes[0]) == read_files(volumes[-1]) == FILES
    assert read_files(tmp_path) == {f"x/{name}": data for name, data in FILES.items()}


@pytest.mark.parametrize("name", [*WRITERS, "empty last block"])
def test_an_independent_reader_accepts_the_test_archives(tmp_path, name):
    writer = WRITERS.get(name, Rar5(solid=True, empty_last_block=True))
    volumes = write_rar(tmp_path / "x.rar", FILES.items(), writer, volume_size=50_000)
    run_program("unar", "-D", "-o", tmp_path / "out", volumes[0])
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == FILES


@each_writer
@pytest.mark.parametrize("index", [0, 2, -1])
def test_a_missing_volume_is_named(tmp_path, writer, index):
    volumes = write_rar(tmp_path / "x.rar", FILES.items(), writer, volume_size=50_000)
    volumes[index].unlink()
    (fault,) = tree.survey(tmp_path).faults.values()
    assert fault.startswith(f"volume {index % len(volumes) + 1} of this")


def test_files_that_are_only_named_like_volumes_are_independent(tmp_path):
    for index in (1, 2):
        write_rar(tmp_path / f"x.part{index}.rar", [("a.iq", bytes([index]))], Rar5())
    assert read_files(tmp_path) == {"x.part1/a.iq": b"\1", "x.part2/a.iq": b"\2"}
    (tmp_path / "samples.r16").write_bytes(bytes(100))
    assert "samples.r16" in tree.survey(tmp_path).files


@pytest.mark.parametrize("name", ["rar5-crc.rar", "rar5-solid.rar", "rar5-subdirs.rar"])
def test_archives_from_rar_itself_match_their_checksums_in_any_order(captures, tmp_path, backend, name):
    listed = list(tree.survey(captures / "rar" / name).files.values())
    assert len(listed) >= 2
    for member in listed[::-1] + listed:
        with members.unpacked([member], tmp_path):
            data = members.local(member).read_bytes()
        assert (len(data), zlib.crc32(data)) == (member.size, member.version[0])
    assert not list(tmp_path.iterdir())
    if name != "rar5-subdirs.rar":
        assert sum(member.size for member in listed) > (captures / "rar" / name).stat().st_size  # so it is compressed


@pytest.mark.parametrize("solid", [False, True])
@pytest.mark.parametrize("blake2", [False, True])
def test_a_member_whose_last_block_is_empty_is_read_and_still_checked(tmp_path, backend, solid, blake2):
    """libarchive's issue 3352: `archive_read_data` fails after the last byte of such a member."""
    writer = Rar5(solid=solid, blake2=blake2, empty_last_block=True)
    (archive,) = write_rar(tmp_path / "x.rar", FILES.items(), writer)
    assert read_files(archive) == FILES
    flip_bit(archive, FILES["1.iq"])
    listed = tree.survey(archive).files
    with pytest.raises(DamagedError, match=f"{'BLAKE2 hash' if blake2 else 'CRC'} is wrong"):
        members.verify_checksum(listed["1.iq"])
    assert b"".join(members.read_verified(listed["2.iq"])) == FILES["2.iq"]


def test_a_solid_member_may_end_exactly_at_the_end_of_the_window(tmp_path, backend):
    files = {f"{index}.iq": bytes([index + 1]) * (1 << 19) for index in range(5)}  # the writer's window has 1 MiB
    assert read_files(write_rar(tmp_path / "x.rar", files.items(), Rar5(solid=True))[0]) == files


def test_a_stored_member_is_checked_against_its_blake2_hash(tmp_path):
    (archive,) = write_rar(tmp_path / "x.rar", FILES.items(), Rar5(blake2=True))
    assert read_files(archive) == FILES
    flip_bit(archive, FILES["3.iq"])
    with pytest.raises(DamagedError, match="BLAKE2 hash is wrong"):
        read_files(archive)


def test_an_undecodable_member_gives_the_cause_from_libarchive(tmp_path, backend):
    writer = Rar5(compressed=True)
    writer.compress = lambda data: b"\xff" * 100
    with pytest.raises(DamagedError, match=r"cannot be unpacked: .*block header"):
        read_files(write_rar(tmp_path / "x.rar", FILES.items(), writer)[0])


@given(st.lists(st.integers(0, 1500).map(lambda size: bytes(range(251)).ljust(size, b"x")[:size]), max_size=5))
def test_blake2sp_equals_that_of_rarfile_for_any_chunking(chunks):
    checksum = Blake2sp()
    for data in chunks:
        checksum.update(data)
    assert checksum.digest() == rarfile.Blake2SP(b"".join(chunks)).digest()


@each_writer
def test_any_truncated_volume_gives_a_fault_and_only_sound_members(tmp_path, writer):
    files = generate_files(size=300)

    @given(st.integers(0, 100), st.floats(0, 1))
    def check(index, share):
        volumes = write_rar(tmp_path / "x.rar", files.items(), writer, volume_size=2000)
        volume = volumes[index % len(volumes)]
        os.truncate(volume, int(share * (volume.stat().st_size - 8)))
        try:
            listed = tree.survey(volumes[0])
        except UavbenchError:
            return
        assert listed.faults or listed.files == {volumes[0].name: volumes[0]}
        assert all(b"".join(members.read_verified(member)) == files[name] for name, member in listed.files.items())

    check()
