"""Each fault is planted in otherwise sound captures: tones in noise, each file ending in idle segments."""

import json
import shutil

import numpy as np
import pytest

import uavbench
from tests import replicas
from tests.conftest import RATE
from uavbench.store import copies

HALF = 6 * 4096
SESSIONS, SAMPLES, COPIES = (
    "Sessions shared between roles",
    "Source samples shared between roles",
    "Duplicate recordings",
)
POWER, RECEIVER, IDLE = "Class from raw power", "Class from the receiver", "Class from idle segments"
GAIN = "Gain from a leaky split"


def usual_tone(label, number):
    return 0.05 + 0.1 * label


def write(folder, tone=usual_tone, after=lambda samples, label: samples):
    for label, number in np.ndindex(4, 5):
        samples = 0.3 * replicas.noise(2 * HALF, seed=10 * label + number)
        samples[:HALF] += replicas.tone(HALF, tone(label, number))
        gain = np.float32(1.5**number)
        replicas.raw(folder / f"class{label}" / f"{number}.iq", after(gain * samples, label).astype(np.complex64))


def statuses(store, protocol="cv5", **options):
    return {each.check: each.status for each in uavbench.audit(protocol, store, **options).findings}


def flagged(store, protocol="cv5"):
    return {check: status for check, status in statuses(store, protocol).items() if status in ("warning", "FAILED")}


def test_sound_captures_pass_and_what_was_not_checked_is_said(tmp_path, prepare):
    write(tmp_path / "source")
    passed = dict.fromkeys([SESSIONS, SAMPLES, COPIES, POWER, IDLE, GAIN], "passed")
    assert statuses(store := prepare()) == passed | {RECEIVER: "not checked"}
    shutil.rmtree(tmp_path / "source")
    assert statuses(store)[SAMPLES] == "not checked"


def test_a_split_by_segment_fails(tmp_path, prepare, cli):
    write(tmp_path / "source")
    outcome = cli("audit", "--protocol", "cv5-paper", "--store", prepare().path, code=1)
    assert f"FAILED       {SESSIONS}. 20 of 20" in outcome.stdout


@pytest.mark.parametrize(
    "copy", [lambda x: x, lambda x: 2 * x, lambda x: x[1234:]], ids=["renamed", "rescaled", "shifted"]
)
def test_a_copy_in_another_session_fails(tmp_path, prepare, copy):
    write(tmp_path / "source")
    copy(np.fromfile(tmp_path / "source/class1/0.iq", np.complex64)).tofile(tmp_path / "source/class1/copy.iq")
    store = prepare()
    assert flagged(store) == {COPIES: "warning"}
    # `prepare` has merged the two sessions. Separate them, as they are in a store of format version 1.
    store.index.loc[store.index["recording"] == "class1/copy.iq", "session"] = "copy"
    assert flagged(store) == {SAMPLES: "FAILED", COPIES: "warning"}
    assert "class1/0.iq and class1/copy.iq" in str(uavbench.audit("cv5", store))


def test_a_gain_for_each_class_is_a_shortcut(tmp_path, prepare):
    write(tmp_path / "source", after=lambda samples, label: samples * 100**label)
    assert flagged(prepare()) == {POWER: "warning"}


def test_a_noise_colour_for_each_class_is_a_shortcut(tmp_path, prepare):
    write(tmp_path / "source", after=lambda samples, label: samples + 0.1 * np.roll(samples, 1 + label))
    assert flagged(prepare()) == {IDLE: "warning"}


def test_a_frequency_for_each_session_rewards_a_leaky_split(tmp_path, prepare):
    write(tmp_path / "source", tone=lambda label, number: 0.02 + 0.045 * (5 * label + number))
    assert flagged(prepare()) == {GAIN: "warning"}


def test_a_receiver_for_each_class_is_a_shortcut(tmp_path):
    for seed, (code, number) in enumerate((code, number) for code in ("T1010", "T10001") for number in range(3)):
        replicas.dronerfa(tmp_path / "raw" / f"{code}_S{number:04b}.mat", 1_000_000, seed)
    store = uavbench.prepare("dronerfa", tmp_path / "raw", view="blocks", workers=1)
    assert statuses(store, "closed-622-all")[RECEIVER] == "warning"


def test_data_without_sessions_is_not_passed():
    store = uavbench.prepare("simulated-noisy", set={"snrs_db": [10], "background_vectors": 8}, workers=1)
    found = statuses(store, "cv5-paper")
    assert found[SESSIONS] == found[GAIN] == "not checked"


def test_the_two_real_captures_that_overlap_are_found(captures):
    found = {
        each.check: each
        for each in uavbench.audit("closed-622", uavbench.prepare("captures", captures / "ism")).findings
    }
    assert (found[SAMPLES].status, found[COPIES].value) == ("passed", 1)  # they share a session
    assert found[COPIES].detail.count("upm/") == 2


def test_short_segments_of_a_strong_tone_are_not_taken_for_copies(tmp_path, prepare):
    for number in range(40):
        replicas.raw(
            tmp_path / "source" / "a" / f"{number}.iq", 30 * replicas.tone(256, 0.03) + replicas.noise(256, number)
        )
    replicas.raw(
        tmp_path / "source" / "a" / "louder.iq", 3 * np.fromfile(tmp_path / "source/a/7.iq", np.complex64)[64:]
    )
    assert copies.sharing_segments(prepare(view="slices", set={"points": 64})) == {("a/7.iq", "a/louder.iq")}


@pytest.mark.parametrize(
    ("get_frequency_hz", "expected"),
    [
        (lambda label, session: 2.44e9 + label, "passed"),
        (lambda label, session: 2.44e9 + 1e6 * session, "passed"),
        (lambda label, session: 2.44e9 + 1e6 * (label % 2), "warning"),
        (lambda label, session: 5.8e9 if label == 5 else 2.44e9, "warning"),
        (lambda label, session: 2.44e9 if label else None, "not checked"),
    ],
    ids=["rounding", "by session", "two bands", "one class", "unstated"],
)
def test_a_center_frequency_for_each_class_is_a_shortcut(tmp_path, prepare, get_frequency_hz, expected):
    for label, session in np.ndindex(6, 3):
        (directory := tmp_path / "source" / f"class{label}").mkdir(parents=True, exist_ok=True)
        replicas.raw(directory / f"{session}.sigmf-data", replicas.noise(512, seed=10 * label + session))
        frequency_hz = get_frequency_hz(label, session)
        capture = {"core:sample_start": 0} | ({"core:frequency": frequency_hz} if frequency_hz else {})
        metadata = {"global": {"core:datatype": "cf32_le", "core:sample_rate": RATE}, "captures": [capture]}
        (directory / f"{session}.sigmf-meta").write_text(json.dumps(metadata))
    store = prepare(view="slices", set={"points": 256})
    assert statuses(store, "closed-622-all", set={"runs": 1})["Class from the centre frequency"] == expected
