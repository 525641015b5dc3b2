"""Each public dataset from a replica of its download, packaging included, against its unpacked directory."""

import zipfile

import numpy as np
import pytest
import torch

import uavbench
from tests import archives, replicas
from tests.datasets.test_public import POINTS, XML, drff
from tests.sources.checks import assert_same_store


def read_files(directory):
    """(name, bytes) pairs, without the name of `directory`."""
    return [(name.partition("/")[2], data) for name, data in archives.read_members(directory)]


def build_dronerfa(raw, download):
    """One RAR5, with a PDF beside the recordings."""
    for seed, name in enumerate(["T0000_D00_S0000", "T0010_D00_S1000", "T1010_S0000"]):
        replicas.dronerfa(raw / "DroneRFa" / f"{name}.mat", 2 * POINTS, seed)
    (raw / "DroneRFa" / "description.pdf").write_bytes(b"%PDF")
    return archives.pack(raw / "DroneRFa", download / "DroneRFa", "rar5")


def write_noisy_tables(raw):
    raw.mkdir(exist_ok=True)
    (raw / "class_stats.csv").write_text(",class,class_int,count\n0,DJI,0,2194\n1,Noise,4,52552\n")
    (raw / "SNR_stats.csv").write_text(",SNR,count\n0,-20,3792\n")


def build_noisy_v1(raw, download):
    """Kaggle's deflated zip, around the zip that torch writes."""
    write_noisy_tables(raw)
    indexes, generator = torch.arange(28), torch.Generator().manual_seed(0)
    samples = {"x_iq": torch.randn(28, 2, POINTS, generator=generator), "x_spec": torch.zeros(28, 2, 128, 128)}
    labels = {"y": indexes % 7, "snr": (indexes % 2 * 22 - 20).int(), "duty_cycle": torch.ones(28)}
    torch.save(samples | labels, raw / "dataset.pt")
    return archives.write_zip(download / "archive.zip", read_files(raw))


def build_noisy_v2(raw, download):
    write_noisy_tables(raw)
    (raw / "drone_RF_data").mkdir()
    for index, snr_db in enumerate([-14, 0, 30]):
        example = {"x_iq": torch.randn(2, POINTS, generator=torch.Generator().manual_seed(index)), "y": index}
        torch.save(example, raw / "drone_RF_data" / f"IQdata_sample{index}_target{index}_snr{snr_db}.pt")
    return archives.write_zip(download / "archive.zip", read_files(raw))


def build_drff_r2(raw, download):
    """ScienceDB's zip of the subsets' directories."""
    names = ["dataset1-single_drone_states/mavic3C_1_Ascend_c17_u1_d2", "dataset7-environment/indoor_environment"]
    for seed, name in enumerate([*names, "dataset3-single_drone_hover/mavic3C_1_Ascend_c17_u1_d2"]):
        drff(raw / "DRFF-R2" / f"{name}.mat", seed)
    return archives.write_zip(download / "V1.zip", read_files(raw))


def write_dronerfb_dir(raw, path):
    for seed, name in enumerate(["train/A1_IN_S0_slice_1", "train/background_slice_1", "test/0", "test/1"]):
        samples = replicas.noise(2 * POINTS, seed)
        replicas.mat73(raw / "twin_droneRF" / f"{name}.mat", I=samples.real, Q=samples.imag)
    (raw / "twin_droneRF/test_labels.txt").write_text("D3_IN_S2_slice_47.mat 1\nA1_IN_S0_slice_2.mat 0\n")
    return archives.write_zip(path, read_files(raw))


def split_into_32(split, path):
    volumes = split(path, path.stat().st_size * 2 // 63)
    assert len(volumes) == 32
    return volumes


def build_dronerfb_dir_volumes(raw, download):
    """ScienceDB's 32 files, downloaded one by one."""
    split_into_32(archives.split_zip, write_dronerfb_dir(raw, download / "twin_droneRF.zip"))
    return download


def build_dronerfb_dir_volumes_in_zip(raw, download):
    """The same, downloaded as one zip."""
    volumes = sorted(build_dronerfb_dir_volumes(raw, download).iterdir())
    return archives.write_zip(download / "V1.zip", [(f"twin_droneRFa/{p.name}", p.read_bytes()) for p in volumes])


def build_dronerfb_dir_zip_in_volumes(raw, download):
    inner = write_dronerfb_dir(raw, download.parent / "twin_droneRF.zip")
    outer = archives.write_zip(download / "twin_droneRFa.zip", [(inner.name, inner.read_bytes())])
    return split_into_32(archives.split_file, outer)[0]


def build_rfuav(raw, download):
    """A RAR for each class."""
    for seed, name in enumerate(["DJI MINI3/DJI MINI3/VTSBW=10/pack1_0-1s", "FRSKY X9D/pack2_0-1s"]):
        replicas.raw(raw / f"{name}.iq", replicas.noise(POINTS, seed)).with_name("pack1.xml").write_text(XML)
    for directory in raw.iterdir():
        archives.pack(directory, download / directory.name, "rar5")
    return download


def build_dronedetect(raw, download):
    for seed, name in enumerate(["CLEAN/MP1_ON/MA1_0000_00", "BOTH/MP2_FY/MAV_1110_03"]):
        replicas.raw(raw / "DroneDetect_V2" / f"{name}.dat", replicas.noise(POINTS, seed))
    (raw / "DroneDetect_V2/BLUE/DIS_HO").mkdir(parents=True)
    return archives.pack(raw / "DroneDetect_V2", download / "DroneDetect_V2", "zip")


def build_dronerf(raw, download):
    """Mendeley's zip, with a RAR for each half of each BUI's band."""
    random, rars = np.random.default_rng(0), []
    for bui, parent in {"00000": "Background RF activites", "10011": "Bepop drone", "10100": "AR drone"}.items():
        for half, kind in (("L", "rar4"), ("H", "rar5")):
            directory = raw / "DroneRF" / parent / f"RF Data_{bui}_{half}"
            for index in range(3):
                replicas.real_row(directory / f"{bui}{half}_{index}.csv", random.integers(-3000, 3000, POINTS))
            rar = archives.pack(directory, download / directory.name, kind)
            rars.append((f"DroneRF/{parent}/{rar.name}", rar.read_bytes()))
    return archives.write_zip(download / "f4c2b4n755-1.zip", rars, zipfile.ZIP_DEFLATED)


@pytest.mark.parametrize(
    ("dataset", "build_download", "recording_count"),
    [
        ("dronerfa", build_dronerfa, 3),
        ("noisy-drone-rf", build_noisy_v1, 14),
        ("noisy-drone-rf-v2", build_noisy_v2, 3),
        ("drff-r2", build_drff_r2, 3),
        ("dronerfb-dir", build_dronerfb_dir_volumes, 4),
        ("dronerfb-dir", build_dronerfb_dir_volumes_in_zip, 4),
        ("dronerfb-dir", build_dronerfb_dir_zip_in_volumes, 4),
        ("rfuav", build_rfuav, 2),
        ("dronedetect", build_dronedetect, 2),
        ("dronerf", build_dronerf, 9),
    ],
)
def test_a_download_gives_the_store_of_its_unpacked_files(tmp_path, capsys, dataset, build_download, recording_count):
    (tmp_path / "download").mkdir()
    source = build_download(tmp_path / "raw", tmp_path / "download")

    def prepare(source=source, out="store", workers=1, **options):
        overrides = {"points": POINTS} | ({"length": POINTS} if dataset == "dronerf" else {})
        return uavbench.prepare(
            dataset, source, tmp_path / out, view="slices", workers=workers, set=overrides, **options
        )

    assert prepare(dry_run=True).summary().startswith(f"{recording_count} recordings")
    first_count = len(prepare(per_class=1).manifest.recordings)
    store = prepare(workers=2)
    assert f"{recording_count - first_count} parts made" in capsys.readouterr().err.splitlines()[-1]
    assert f"follow from their {recording_count} recordings" in uavbench.verify(store.path, sources=True, workers=1)
    assert_same_store(store, prepare(tmp_path / "raw", "unpacked"))
