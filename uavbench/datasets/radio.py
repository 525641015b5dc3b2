"""The simulator's physics. A sample is a pure function of its position, so only those asked for are computed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uavbench.dsp import hashing
from uavbench.dsp.views import Pick
from uavbench.formats.base import Signal, gather

POOL_SAMPLES = 1 << 16
POOL_ROWS = 16
PHASE_NOISE_KNOT_S = 100e-6


class Dice:
    """Named random values, so that adding one never shifts another."""

    def __init__(self, *name: str | int) -> None:
        self.name = name

    def __truediv__(self, part: str | int) -> Dice:
        return Dice(*self.name, part)

    def key(self, what: str) -> int:
        return hashing.key(*self.name, what)

    def between(self, what: str, low: float, high: float) -> float:
        return low + (high - low) * self.key(what) / 2**64

    def normal(self, what: str, count: int) -> np.ndarray:
        return hashing.gaussian(self.key(what), np.arange(count))


def amplitude(level_db: float) -> float:
    return 10 ** (level_db / 20)


def unit_power(pool: np.ndarray) -> np.ndarray:
    return (pool / np.sqrt(np.mean(np.abs(pool) ** 2))).astype(np.complex64)


def ofdm(dice: Dice, rate_hz: float, width_hz: float, spacing_hz: float, pilots: int = 0) -> np.ndarray:
    """A pool of QPSK OFDM symbols, one a row, with a cyclic prefix of 1/8. Continual pilots are 3 dB stronger."""
    size = 8 * round(rate_hz / spacing_hz / 8)
    half = max(1, int(width_hz / spacing_hz / 2))
    rows = max(POOL_ROWS, POOL_SAMPLES // size)
    carriers = np.r_[-half:0, 1 : half + 1]
    quadrants = hashing.bits(dice.key("data"), np.arange(rows * carriers.size)) % 4
    grid = np.zeros((rows, size), np.complex64)
    grid[:, carriers] = np.array([1, 1j, -1, -1j])[quadrants].reshape(rows, -1)
    # On every eighth carrier a constant symbol is an unbroken tone, prefix included.
    grid[:, 8 * np.round(np.linspace(-0.8, 0.8, pilots) * half / 8).astype(int)] = np.sqrt(2)
    symbols = np.fft.ifft(grid, norm="forward")
    return unit_power(np.hstack([symbols[:, -size // 8 :], symbols]))


def gfsk(dice: Dice, rate_hz: float, width_hz: float) -> np.ndarray:
    """A pool of 32-bit GFSK words of index 0.5. Each has as many ones as zeros, so any two join in phase."""
    per_bit = round(rate_hz / width_hz)
    order = hashing.bits(dice.key("data"), np.arange(POOL_ROWS * 32)).reshape(POOL_ROWS, 32).argsort(axis=1)
    steps = np.repeat(np.where(order % 2, 1.0, -1.0), per_bit, axis=1) * np.pi / 2 / per_bit
    smooth = np.exp(-2 * (np.pi * 0.265 * per_bit * np.fft.rfftfreq(steps.shape[1])) ** 2)  # BT = 0.5
    return unit_power(np.exp(1j * np.fft.irfft(np.fft.rfft(steps) * smooth).cumsum(axis=1)))


def narrowband(dice: Dice, rate_hz: float, modulation: str, width_hz: float) -> np.ndarray:
    return gfsk(dice, rate_hz, width_hz) if modulation == "gfsk" else ofdm(dice, rate_hz, width_hz, 15e3)


def multipath(pool: np.ndarray, dice: Dice, rate_hz: float) -> np.ndarray:
    """A direct path and three Rayleigh echoes within 0.5 us, together 5 dB weaker."""
    echoes = (
        gain * np.float32(amplitude(-10)) * np.roll(pool, round(dice.between(f"delay {tap}", 3e-8, 5e-7) * rate_hz), 1)
        for tap, gain in enumerate(dice.normal("echoes", 3))
    )
    return unit_power(sum(echoes, pool))


@dataclass(frozen=True)
class Link:
    """One burst in each period, made of rows drawn from a pool, on one of several frequencies."""

    dice: Dice
    pool: np.ndarray
    level_db: float  # a burst's power over that of the receiver's noise in the whole band
    frequencies_hz: Sequence[float]
    period_s: float
    burst_s: float
    occupancy: float = 1.0  # the share of periods with a burst
    contends: bool = False  # bursts vary in length and start, as on a shared channel
    fading_db: float = 0.0  # each burst's level varies by up to this much
    phase_noise_rad: float = 0.0
    free_running: bool = True  # otherwise its periods start at sample 0

    def add_to(self, out: np.ndarray, positions: np.ndarray, rate_hz: float) -> None:
        period = round(self.period_s * rate_hz)
        clock = positions + self.dice.key("clock") % period * self.free_running
        slots = np.arange(clock[0] // period, clock[-1] // period + 1)
        dice = hashing.uniform(self.dice.key("bursts"), slots[:, None] * 6 + np.arange(6))
        present, share, delay, channel, fade, phase = dice.T
        lengths = self.burst_s * rate_hz * (0.1 + 0.9 * share if self.contends else 1)
        starts = slots * period + (delay * (period - lengths) * self.contends).astype(np.int64)
        firsts, stops = np.searchsorted(clock, [starts, starts + np.round(lengths).astype(np.int64)])
        width = self.pool.shape[1]
        for burst in np.flatnonzero((stops > firsts) & (present < self.occupancy)):
            where = slice(firsts[burst], stops[burst])
            elapsed = clock[where] - starts[burst]
            symbol = elapsed // width
            rows = hashing.bits(self.dice.key(f"rows {slots[burst]}"), np.arange(symbol[-1] + 1)) % len(self.pool)
            frequency_hz = self.frequencies_hz[int(channel[burst] * len(self.frequencies_hz))]
            turns = elapsed * round(frequency_hz / rate_hz * 2**32) + int(phase[burst] * 2**32)
            if self.phase_noise_rad:
                turns += self._phase_noise(clock[where] / (PHASE_NOISE_KNOT_S * rate_hz))
            samples = self.pool.ravel()[elapsed + (rows.astype(np.int64)[symbol] - symbol) * width]
            samples *= hashing.phasor(turns.astype(np.uint32))
            samples *= np.float32(amplitude(self.level_db + self.fading_db * (2 * fade[burst] - 1)))
            out[where] += samples

    def _phase_noise(self, time: np.ndarray) -> np.ndarray:
        knots = np.arange(int(time[0]), int(time[-1]) + 2)
        radians = hashing.gaussian(self.dice.key("phase noise"), knots).real * np.sqrt(2) * self.phase_noise_rad
        return (np.interp(time, knots, radians) / (2 * np.pi) * 2**32).astype(np.int64)


def interference(dice: Dice, rate_hz: float, bluetooth: bool = True) -> list[Link]:
    """One Wi-Fi network and, at 2.4 GHz, one Bluetooth link, each of random strength and load."""
    reach_hz = max(0.4 * rate_hz - 10e6, 0.25 * rate_hz)
    wifi = dice / "wifi"
    links = [
        Link(
            wifi,
            multipath(ofdm(wifi, rate_hz, min(16.25e6, 0.4 * rate_hz), 312.5e3), wifi, rate_hz),
            level_db=wifi.between("level", -10, 5),
            frequencies_hz=[wifi.between("frequency", -reach_hz, reach_hz)],
            period_s=2e-3,
            burst_s=1.2e-3,
            occupancy=wifi.between("load", 0.05, 0.5),
            contends=True,
            fading_db=3,
        )
    ]
    if bluetooth:
        link = dice / "bluetooth"
        level_db, load = link.between("level", -15, 0), link.between("load", 0.02, 0.3)
        links.append(Link(link, gfsk(link, rate_hz, 1e6), level_db, hops(rate_hz, 1e6), 625e-6, 366e-6, load))
    return links


def hops(rate_hz: float, step_hz: float) -> list[float]:
    """Channels across the usable 80 % of the band."""
    return np.arange(-0.4 * rate_hz + step_hz / 2, 0.4 * rate_hz, step_hz).tolist()


class Scene(Signal):
    """Links over white noise, for each receiver, behind a gain that says nothing about the class."""

    def __init__(self, dice: Dice, rate_hz: float, runs: np.ndarray, links: Sequence[Sequence[Link]]) -> None:
        self.dice, self.sample_rate_hz, self.runs, self.links = dice, rate_hz, runs, links
        self.receivers = len(links)

    def probe(self) -> str:
        """Nothing: the recipe defines the samples, whose last bits differ between processors."""
        return ""

    def read(self, picks: Sequence[Pick]) -> list[np.ndarray]:
        return gather(picks, self._at)

    def _at(self, positions: np.ndarray) -> np.ndarray:
        out = np.empty((self.receivers, positions.size), np.complex64)
        for receiver, (samples, links) in enumerate(zip(out, self.links)):
            dice = self.dice / receiver
            samples[:] = hashing.gaussian(dice.key("noise"), positions)
            for link in links:
                link.add_to(samples, positions, self.sample_rate_hz)
            samples *= np.float32(amplitude(dice.between("gain", -60, -30)))
        return out
