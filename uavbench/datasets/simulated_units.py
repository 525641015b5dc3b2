"""GE-OSR's setting, simulated: units of one model that differ only in the faults of their transmitters."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from uavbench.datasets import radio
from uavbench.datasets.base import Labels, Recording
from uavbench.datasets.sessions import Schedule, Simulated
from uavbench.datasets.simulated import Video
from uavbench.schema import Schema

Range = tuple[float, float]


class Faults(Schema):
    """Each unit draws one value from each range."""

    VERSION_1_FIELDS = "carrier_offset_hz gain_imbalance_db phase_imbalance_deg amplifier_back_off_db phase_noise_rad"

    carrier_offset_hz: Range
    gain_imbalance_db: Range
    phase_imbalance_deg: Range
    amplifier_back_off_db: Range
    phase_noise_rad: Range


class Options(Schedule):
    VERSION_1_FIELDS = (
        "version seed sample_rate_hz sessions_per_distance session_s distances_m level_at_30_m_db shadowing_db units "
        "video pilots carrier_drift_hz faults"
    )

    units: PositiveInt
    video: Video
    pilots: NonNegativeInt
    carrier_drift_hz: NonNegativeFloat  # between sessions of one unit
    faults: Faults


def discover(tree: None, options: Options) -> Iterator[Recording]:
    for unit in range(1, options.units + 1):
        for _, labels in options.sessions(f"unit-{unit:02d}"):
            yield Recording(str(labels.session), labels, Simulated(partial(_scene, options, labels)))


def _scene(options: Options, labels: Labels) -> radio.Scene:
    dice, rate_hz, video = options.dice(str(labels.session)), options.sample_rate_hz, options.video
    fault = {name: options.dice(labels.label).between(name, *limits) for name, limits in options.faults}
    ideal = radio.ofdm(dice, rate_hz, video.width_mhz * 1e6, video.spacing_khz * 1e3, options.pilots)
    skew = radio.amplitude(fault["gain_imbalance_db"]) * np.exp(1j * np.radians(fault["phase_imbalance_deg"]))
    skewed = radio.unit_power(ideal.real + 1j * skew * ideal.imag)
    drive = np.abs(skewed) / radio.amplitude(fault["amplifier_back_off_db"])
    sent = skewed / (1 + drive**4) ** 0.25  # Rapp's amplifier, smoothness 2
    assert labels.distance_m is not None
    link = radio.Link(
        dice / "video",
        radio.multipath(sent, dice, rate_hz),
        level_db=options.level_db(dice, labels.distance_m),
        frequencies_hz=[fault["carrier_offset_hz"] + dice.between("drift", -1, 1) * options.carrier_drift_hz],
        period_s=video.period_ms / 1e3,
        burst_s=video.duty * video.period_ms / 1e3,
        fading_db=1,
        phase_noise_rad=fault["phase_noise_rad"],
    )
    return options.scene(dice, [[link]])
