"""The tables of results. They may come from anyone, so their size is limited."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from uavbench import files, spreadsheets
from uavbench.sources import members

MAX_MIB = 512  # on disk, and a Parquet file's columns once unpacked
MAX_ROWS = 10_000_000


def write_parquet(path: Path, table: pd.DataFrame) -> None:
    with files.atomic(path) as draft:
        table.to_parquet(draft, index=False, compression="zstd")


def read_parquet(path: Path) -> pd.DataFrame:
    """Sizes are checked before anything is unpacked."""
    with spreadsheets.blaming(path):
        members.require_small(path, MAX_MIB)
        try:
            with pq.ParquetFile(path) as file:
                about = file.metadata
                unpacked = sum(about.row_group(number).total_byte_size for number in range(about.num_row_groups))
                if about.num_rows > MAX_ROWS or unpacked > MAX_MIB << 20:
                    raise ValueError(f"it holds more than {MAX_ROWS:,} rows or {MAX_MIB} MiB, the limits for a table.")
                flat = [each.name for each in file.schema_arrow if not pa.types.is_nested(each.type)]
                return file.read(flat).to_pandas(ignore_metadata=True)
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"it cannot be read as Parquet: {error}") from error
