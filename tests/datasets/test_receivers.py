"""A recording's receiver, where its name and its measured activity disagree."""

import numpy as np
import pytest

import uavbench
from tests import archives, replicas
from uavbench.datasets import receivers
from uavbench.errors import UavbenchError

POINTS, SEGMENT_COUNT = 4096, 20
EMPTY, DRONE, WIFI, BUSY_WIFI, FAINT_DRONE = (0, 0), (1, 3), (0.4, 1), (1, 1), (1, 1.1)  # active share, amplitude


def generate_samples(band, seed):
    share, amplitude = band
    envelope = np.repeat(np.arange(SEGMENT_COUNT) < share * SEGMENT_COUNT, POINTS) * np.float32(amplitude)
    return replicas.noise(envelope.size, seed) + 2 * envelope * replicas.tone(envelope.size, 0.2)


def write_dronerfa(directory, recordings):
    for seed, (stem, bands) in enumerate(recordings.items()):
        signals = [generate_samples(band, 2 * seed + index) for index, band in enumerate(bands)]
        vectors = [part for signal in signals for part in (signal.real, signal.imag)]
        replicas.mat73(directory / f"{stem}.mat", None, **dict(zip(replicas.DRONERFA_VARIABLES, vectors)))
    return directory


def prepare_dronerfa(source, **options):
    return uavbench.prepare("dronerfa", source, view="slices", workers=1, set={"points": POINTS}, **options)


def get_receivers(store):
    return store.index.groupby("session")["receiver"].first().to_dict()


CASES = {
    "the class never switches band": {
        "T0000_D00_S0000": (WIFI, EMPTY, 0),
        "T0010_D00_S0000": (DRONE, EMPTY, 0),
        "T0010_D00_S1000": (DRONE, EMPTY, 0),
        "T0101_D00_S1000": (WIFI, DRONE, 1),
    },
    "one file alone": {"T0011_D00_S1000": (DRONE, EMPTY, 0)},
    "the switch comes earlier than stated": {"T1011_S0101": (DRONE, EMPTY, 0), "T1011_S0110": (EMPTY, DRONE, 1)},
    "a distant drone is not moved to Wi-Fi": {
        "T0000_D00_S0000": (WIFI, EMPTY, 0),
        "T0101_D00_S0000": (DRONE, EMPTY, 0),
        "T0101_D00_S1000": (WIFI, DRONE, 1),
        "T0101_D10_S1000": (WIFI, EMPTY, 1),
    },
    "the same without background": {"T0101_D00_S1000": (BUSY_WIFI, DRONE, 1), "T0101_D10_S1000": (BUSY_WIFI, EMPTY, 1)},
    "Wi-Fi is always on, and as strong as the drone": {
        "T0000_D00_S0000": (BUSY_WIFI, EMPTY, 0),
        "T0010_D00_S0000": (FAINT_DRONE, EMPTY, 0),
        "T0010_D00_S1000": (FAINT_DRONE, EMPTY, 0),
        "T0010_D10_S1000": (FAINT_DRONE, EMPTY, 0),
    },
    "the stated receiver has only Wi-Fi": {"T0000_D00_S0000": (WIFI, WIFI, 0), "T0010_D00_S1000": (DRONE, WIFI, 0)},
    "background is not moved": {"T0000_D00_S0000": (EMPTY, BUSY_WIFI, 0)},
    "both or neither are active": {"T0010_D00_S1000": (DRONE, FAINT_DRONE, 1), "T0011_D00_S1000": (EMPTY, EMPTY, 1)},
}


@pytest.mark.parametrize("recordings", CASES.values(), ids=CASES)
def test_the_receiver_is_the_one_with_the_drone(tmp_path, recordings):
    store = prepare_dronerfa(write_dronerfa(tmp_path / "raw", {stem: case[:2] for stem, case in recordings.items()}))
    assert get_receivers(store) == {stem: case[2] for stem, case in recordings.items()}
    assert "follow from" in uavbench.verify(store.path, sources=True, workers=1)


def test_a_correction_is_reported_and_survives_reruns_archives_and_a_deleted_file(tmp_path, capsys):
    raw = write_dronerfa(tmp_path / "raw", {"T0010_D00_S0000": (DRONE, EMPTY), "T0010_D00_S1000": (DRONE, EMPTY)})
    manifest = prepare_dronerfa(raw).manifest
    assert "T0010_D00_S1000.mat (receiver 0)" in capsys.readouterr().err
    assert prepare_dronerfa(raw).manifest == manifest
    packed = prepare_dronerfa(archives.pack(raw, tmp_path / "packed", "rar"), out=tmp_path / "from_archive")
    assert packed.manifest.fingerprint == manifest.fingerprint
    (raw / "T0010_D00_S1000.mat").unlink()
    assert prepare_dronerfa(raw).manifest == manifest


@pytest.mark.parametrize("bands", [(WIFI, DRONE), (DRONE, EMPTY)], ids=["agrees", "disagrees"])
def test_a_store_that_trusted_the_names_changes_only_if_they_were_wrong(tmp_path, monkeypatch, capsys, bands):
    raw = write_dronerfa(tmp_path / "raw", {"T0010_D00_S1000": bands})
    with monkeypatch.context() as patch:
        patch.setattr(receivers, "assign_receivers", lambda *_: receivers.Assignment({}, []))
        old = prepare_dronerfa(raw)
    if bands[1] == EMPTY:
        with pytest.raises(UavbenchError, match="its labels have changed"):
            uavbench.verify(old.path, sources=True, workers=1)
    assert (prepare_dronerfa(raw).manifest.fingerprint == old.manifest.fingerprint) == (bands[1] != EMPTY)
    assert "0 parts made" in capsys.readouterr().err


def test_a_capture_whose_first_channel_is_empty_uses_its_second(tmp_path):
    (tmp_path / "raw" / "drone").mkdir(parents=True)
    np.save(tmp_path / "raw/drone/a.npy", np.array([generate_samples(EMPTY, 0), generate_samples(DRONE, 1)]))
    store = uavbench.prepare("captures", tmp_path / "raw", sample_rate=409_600, workers=1)
    assert set(store.index["receiver"]) == {1}
