"""Simulated drone models, laid out like DroneRFa: two bands, three distances, video and a hopping control link."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

from pydantic import Field, PositiveFloat

from uavbench.datasets import radio
from uavbench.datasets.base import Labels, Recording
from uavbench.datasets.sessions import Schedule, Simulated
from uavbench.schema import BACKGROUND, Schema


class Video(Schema):
    VERSION_1_FIELDS = "width_mhz spacing_khz period_ms duty"

    width_mhz: PositiveFloat
    spacing_khz: PositiveFloat
    period_ms: PositiveFloat
    duty: float = Field(gt=0, le=1)


class Control(Schema):
    VERSION_1_FIELDS = "modulation width_mhz hop_ms period_ms"

    modulation: Literal["gfsk", "ofdm"]
    width_mhz: PositiveFloat
    hop_ms: PositiveFloat
    period_ms: PositiveFloat


class Model(Schema):
    VERSION_1_FIELDS = "video control dual_band"

    video: Video
    control: Control
    dual_band: bool


class Options(Schedule):
    VERSION_1_FIELDS = (
        "version seed sample_rate_hz sessions_per_distance session_s distances_m level_at_30_m_db shadowing_db models"
    )

    models: dict[str, Model]


def discover(tree: None, options: Options) -> Iterator[Recording]:
    for label in (BACKGROUND, *options.models):
        for number, labels in options.sessions(label):
            if label == BACKGROUND:
                labels = Labels(label=label, session=labels.session)
            elif options.models[label].dual_band:
                labels = labels.model_copy(update={"receiver": number % 2})
            yield Recording(str(labels.session), labels, Simulated(partial(_scene, options, labels)))


def _scene(options: Options, labels: Labels) -> radio.Scene:
    dice, rate_hz = options.dice(str(labels.session)), options.sample_rate_hz
    links = [radio.interference(dice / receiver, rate_hz, bluetooth=receiver == 0) for receiver in range(2)]
    if labels.distance_m is not None:
        model, level_db = options.models[labels.label], options.level_db(dice, labels.distance_m)
        links[labels.receiver] += [
            _video(dice / "video", model.video, level_db, rate_hz),
            _control(dice / "control", model.control, level_db, rate_hz),
        ]
    return options.scene(dice, links)


def _video(dice: radio.Dice, video: Video, level_db: float, rate_hz: float) -> radio.Link:
    pool = radio.ofdm(dice, rate_hz, video.width_mhz * 1e6, video.spacing_khz * 1e3)
    reach_hz = 0.4 * rate_hz - video.width_mhz * 1e6 / 2
    frequency_hz, period_s = dice.between("frequency", -reach_hz, reach_hz), video.period_ms / 1e3
    pool = radio.multipath(pool, dice, rate_hz)
    return radio.Link(dice, pool, level_db, [frequency_hz], period_s, video.duty * period_s, fading_db=1)


def _control(dice: radio.Dice, control: Control, level_db: float, rate_hz: float) -> radio.Link:
    pool = radio.narrowband(dice, rate_hz, control.modulation, control.width_mhz * 1e6)
    level_db += dice.between("level", -6, 0)
    channels = radio.hops(rate_hz, 2e6)
    return radio.Link(dice, pool, level_db, channels, control.period_ms / 1e3, control.hop_ms / 1e3, fading_db=4)
