"""Simulated remote controls in the shape of Noisy Drone RF: short vectors with SNR labels and no sessions."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from uavbench.datasets import radio
from uavbench.datasets.base import Labels, Recording
from uavbench.datasets.sessions import Simulated, Simulation
from uavbench.dsp import hashing
from uavbench.schema import BACKGROUND, Schema


class Controller(Schema):
    VERSION_1_FIELDS = "modulation width_mhz step_mhz"

    modulation: Literal["gfsk", "ofdm"]
    width_mhz: PositiveFloat
    step_mhz: PositiveFloat


class Options(Simulation):
    VERSION_1_FIELDS = "version seed sample_rate_hz vector_length vectors background_vectors snrs_db controllers"

    vector_length: PositiveInt
    vectors: PositiveInt  # of each controller at each SNR, both with and without interference
    background_vectors: PositiveInt
    snrs_db: list[float]
    controllers: dict[str, Controller]


def discover(tree: None, options: Options) -> Iterator[Recording]:
    for label, snr_db, busy in product((BACKGROUND, *options.controllers), options.snrs_db, (False, True)):
        name = f"{label}@{snr_db:g}dB{'+interference' * busy}"
        labels = Labels(label=label, session=None, source_snr_db=snr_db)
        yield Recording(name, labels, Simulated(partial(_scene, options, name, label, snr_db, busy)))


def _scene(options: Options, name: str, label: str, snr_db: float, busy: bool) -> radio.Scene:
    """Every recording is another stretch of time in one room, so its interference cannot give its class away."""
    room, rate_hz, length = options.dice("room"), options.sample_rate_hz, options.vector_length
    links = radio.interference(room, rate_hz) if busy else []
    count = options.background_vectors
    if controller := options.controllers.get(label):
        dice, count, period_s = options.dice(name), options.vectors, length / rate_hz
        pool = radio.narrowband(dice, rate_hz, controller.modulation, controller.width_mhz * 1e6)
        channels = radio.hops(rate_hz, controller.step_mhz * 1e6)
        links.append(radio.Link(dice, pool, snr_db, channels, period_s, period_s, contends=True, free_running=False))
    first = hashing.key(name) % 2**28
    return radio.Scene(room, rate_hz, (np.arange(first, first + count)[:, None] + [0, 1]) * length, [links])
