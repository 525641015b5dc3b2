"""Open a store and read its segments in any order."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import deflate
import numpy as np
from numpy.typing import ArrayLike

from uavbench import files, recipes
from uavbench.dsp import levels
from uavbench.errors import UavbenchError, UsageError, some
from uavbench.files import PathLike
from uavbench.store import index, integrity, manifest, parts
from uavbench.store.manifest import Manifest

if TYPE_CHECKING:
    import pandas as pd

MAX_MAPS = 30_000  # Linux allows a process 65,530


class Store:
    """A prepared dataset, as it was when opened. It holds no open file, and may be forked or pickled."""

    def __init__(self, path: Path, checksum: str | None = None) -> None:
        self.path = path.absolute()
        self._stamp = self._current_stamp()
        self.manifest = Manifest.read(path / manifest.FILE)
        if self.manifest.state != "ready":
            raise UavbenchError(f"{path} is unfinished. Run the same `uavbench prepare` again to finish it.")
        self._index = (path / index.FILE).read_bytes() if (path / index.FILE).exists() else b""
        if self._stamp != self._current_stamp() or (checksum and checksum != self.checksum):
            raise self._changed()
        self._maps: dict[int, np.ndarray] = {}
        self._verified_parts: set[int] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.path, self.checksum)

    def _current_stamp(self) -> tuple[int, int]:
        """`prepare` replaces the manifest before it touches anything that the manifest describes."""
        status = (self.path / manifest.FILE).stat()
        return status.st_ino, status.st_mtime_ns

    def _changed(self) -> UavbenchError:
        return UavbenchError(f"{self.path} was changed by `uavbench prepare` while in use. Start again.")

    @cached_property
    def checksum(self) -> str:
        """A hash of every stored value. Unlike the fingerprint, it may differ between processors."""
        crc32s = [entry.parts for entry in self.manifest.recordings.values()]
        return recipes.digest(crc32s, "repaired") if self.manifest.is_repaired else recipes.digest(crc32s)

    @cached_property
    def _crc32s(self) -> dict[str, int]:
        return {part: crc32 for entry in self.manifest.recordings.values() for part, crc32 in entry.parts.items()}

    def __len__(self) -> int:
        return self.manifest.segments

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r}, {len(self)} segments of {self.channels} x {self.points})"

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @property
    def channels(self) -> int:
        return self.manifest.channels

    @property
    def points(self) -> int:
        return self.manifest.recipe.view.points

    @property
    def view(self) -> str:
        return self.manifest.recipe.view.method

    @property
    def simulated(self) -> bool:
        return self.manifest.recipe.dataset.simulated

    @cached_property
    def index(self) -> pd.DataFrame:
        """The table of `segments.parquet`. Changing it does not affect `read`."""
        return self._table()

    def _table(self, columns: list[str] | None = None) -> pd.DataFrame:
        try:
            return index.read(self._index, columns).combine_chunks().to_pandas()
        except ValueError as error:
            remedy = "Run `uavbench prepare` again to mend it."
            raise UavbenchError(f"{self.path / index.FILE} cannot be read: {error}. {remedy}") from error

    @cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray, list[str], list[int]]:
        """Each segment's part and row in it, then each part's name and length."""
        table = self._table(["part", "row"])
        numbers, names = table["part"].factorize()
        return numbers, table["row"].to_numpy(), list(names), np.bincount(numbers).tolist()

    @cached_property
    def _labels(self) -> tuple[np.ndarray, pd.Index]:
        return self._table(["label"])["label"].factorize()

    def class_numbers(self, rows: np.ndarray, classes: list[str]) -> np.ndarray:
        """The position in `classes` of each row's label."""
        codes, names = self._labels
        return np.array([classes.index(name) if name in classes else -1 for name in names], np.int64)[codes[rows]]

    @cached_property
    def keys(self) -> np.ndarray:
        """Each segment's id as a number."""
        digits = self._table(["segment"])["segment"].str.cat().replace("s", "")
        return np.frombuffer(bytes.fromhex(digits), ">u8").astype(np.uint64)

    def list_missing_parts(self) -> list[str]:
        """Return the names of the parts whose samples are absent or have the wrong size. No sample is read."""
        _, _, names, lengths = self._places
        segment_bytes = self.channels * self.points * parts.DTYPE.itemsize
        paths = (self.path / parts.GROUP / name / parts.CHUNK for name in names)
        sizes = (path.stat().st_size if path.is_file() else None for path in paths)
        return [name for name, length, size in zip(names, lengths, sizes) if size != length * segment_bytes]

    def require_complete(self) -> None:
        """Raise `UavbenchError` unless the store may be evaluated: nothing is missing, and nothing is outdated."""
        self.require_all_recordings()
        if integrity.read_manifest(self.path).faults and self._stamp == self._current_stamp():
            raise UavbenchError(
                f"{self.path} is damaged, since {manifest.FILE} and {index.FILE} disagree. Copy the store again, or "
                "run `uavbench prepare` again to repair it."
            )
        if missing_parts := self.list_missing_parts():
            raise self._build_damage_error(missing_parts, "missing or cut short")
        self.require_current_processing()

    def require_current_processing(self) -> None:
        """Raise `UavbenchError` if format version 1 stored samples that are filtered or noised wrongly."""
        recipe = self.manifest.recipe
        if self.manifest.content_version > 1:
            return
        if recipe.common_rate_hz:
            cause = "--common-rate left each file a passband that reveals its original rate"
        elif recipe.snr_db is not None and self._is_noise_revised:
            cause = "--snr missed the stated SNR on upsampled segments and on those with a DC offset"
        else:
            return
        raise UavbenchError(
            f"{self.path} has format version 1, in which {cause}. Prepare its source again with another --out."
        )

    def _build_damage_error(self, names: list[str], cause: str) -> UavbenchError:
        if self._stamp != self._current_stamp():
            return self._changed()
        return UavbenchError(
            f"{self.path} is damaged, since these parts in {parts.GROUP} are {cause}: {some(names, 3)}. Copy the store "
            "again, or run `uavbench prepare` again to repair it."
        )

    @property
    def _band_fraction(self) -> float:
        return self.manifest.recipe.view.compute_band_fraction(self.manifest.sample_rate_hz, self.manifest.passband_hz)

    @cached_property
    def _is_noise_revised(self) -> bool:
        """Whether the noise of some segment differs from that of format version 1. It may read the whole store."""
        recipe = self.manifest.recipe
        if self._band_fraction < 1 or recipe.view.normalise != "channel":
            return self._band_fraction < 1
        dilution = 1 if recipe.snr_db is None else 1 + 10 ** (-recipe.snr_db / 10)  # by the stored noise
        fractions = (levels.compute_dc_fraction(self._part(index)).max() for index in range(len(self._places[2])))
        return any(fraction * dilution > levels.NEGLIGIBLE_DC_FRACTION for fraction in fractions)

    def get_noise_version(self, snr_db: float | None) -> int:
        """Return 1 if `read` at `snr_db` gives what it gave in format version 1, and otherwise 2.

        The identity of whatever is computed from those samples must include a version other than 1.
        """
        return 2 if self.noise_to_add(snr_db) is not None and self._is_noise_revised else 1

    def require_all_recordings(self) -> None:
        """Raise `UavbenchError` if `prepare` excluded a damaged file without `--skip-damaged`."""
        if damaged := [f"{each.name} ({each.reason})" for each in self.manifest.excluded if each.blocks]:
            raise UavbenchError(
                f"{self.path} is incomplete. Damaged: {some(damaged, 3)}. Mend or remove those files and run "
                "`uavbench prepare` again, or add --skip-damaged to record their exclusion."
            )

    def noise_to_add(self, snr_db: float | None) -> float | None:
        """What a request for `snr_db` still has to add. Noise is never added twice."""
        stored = self.manifest.recipe.snr_db
        if snr_db is None or snr_db == stored:
            return None
        if stored is not None:
            raise UavbenchError(
                f"{self.path} already has noise added at {stored:g} dB, so it cannot serve {snr_db:g} dB. "
                "Prepare it without --snr: such a store serves every SNR."
            )
        if not -100 <= snr_db <= 100:
            raise UsageError(f"The SNR must be between -100 and 100 dB, not {snr_db}.")
        return float(snr_db)

    def read(
        self,
        rows: ArrayLike | slice,
        snr_db: float | None = None,
        seed: int = 0,
        *,
        receiver: ArrayLike | None = None,
    ) -> np.ndarray:
        """float32 (len(rows), channels, points) for positions in the index, given as NumPy would take them.

        `receiver`, one number or one for each row, keeps only that receiver's I and Q. The first read of a part checks
        its CRC-32, and raises `UavbenchError` if it is damaged.
        """
        snr_db = self.noise_to_add(snr_db)
        if not isinstance(rows, slice):
            rows = np.asarray(rows).reshape(-1) if np.size(rows) else np.empty(0, int)
        numbers, places, _, _ = self._places
        numbers, places = numbers[rows].tolist(), places[rows].tolist()
        chosen = np.arange(self.channels // 2) if receiver is None else np.reshape(receiver, (-1, 1))
        if not ((chosen >= 0) & (chosen < self.channels // 2)).all():
            raise IndexError(f"the store's receivers are numbered 0 to {self.channels // 2 - 1}")
        receivers = np.broadcast_to(chosen, (len(places), chosen.shape[-1]))
        width = 2 * receivers.shape[1]
        out = np.empty((len(places), width, self.points), np.float32)
        for position, (number, place, first) in enumerate(zip(numbers, places, (2 * receivers[:, 0]).tolist())):
            out[position] = self._part(number)[place, first : first + width]
        if snr_db is not None:
            normalization = self.manifest.recipe.view.normalise
            levels.add_noise(out, self.keys[rows], receivers, snr_db, seed, normalization, self._band_fraction)
        return out

    def _part(self, number: int) -> np.ndarray:
        part = self._maps.get(number)
        if part is None:
            if len(self._maps) >= MAX_MAPS:
                self._maps.popitem()
            _, _, names, lengths = self._places
            shape = (lengths[number], self.channels, self.points)
            part = parts.mapped(self.path, names[number], shape)
            if number not in self._verified_parts or self._stamp != self._current_stamp():
                if deflate.crc32(part.data) != self._crc32s.get(names[number]):
                    raise self._build_damage_error([names[number]], "different from their checksums")
                self._verified_parts.add(number)
            self._maps[number] = part
        return part


def stores_in(folder: Path) -> list[Path]:
    return sorted(path.parent for path in folder.glob(f"*/{manifest.FILE}"))


def default_stores() -> list[Path]:
    return stores_in(files.home() / "stores")


def find_store(store: PathLike) -> Path | None:
    """The store at a path, or the one of that name in the default folder."""
    places = Path(store).expanduser(), files.home() / "stores" / store
    return next((path for path in places if (path / manifest.FILE).is_file()), None)


def open_store(store: PathLike | Store) -> Store:
    if isinstance(store, Store):
        return store
    if path := find_store(store):
        return Store(path)
    names = some(path.name for path in default_stores())
    remedy = f"Stores in {files.home() / 'stores'}: {names}." if names else "Make one with `uavbench prepare`."
    raise UavbenchError(f"{store} is not a store: it has no {manifest.FILE}. {remedy}")
