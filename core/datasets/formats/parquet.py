"""Tables in Parquet files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from ...errors import StorageError
from ..guards import reading, require_room
from ..names import ColumnMap
from ..raw_steps import RawSteps
from ..record import Origin
from .cells import is_list
from .imitation import holds_trajectories, read_parquet_trajectories
from .table import Table
from .table_columns import assign_columns

_BATCH_BYTES = 2**17


def read_parquet(
    source: Path, files: Sequence[Path], columns: ColumnMap, ignored: Sequence[str] = ()
) -> RawSteps:
    """`files` are the parts of one table, which is named after `source`."""
    size = 0
    for path in files:
        with reading(path, "Parquet"), pa.parquet.ParquetFile(path) as file:
            size, stored = size + _declared_bytes(file), file.schema_arrow
    require_room(source, size + size // 2)
    with reading(source, "Parquet"):
        if holds_trajectories(stored):
            columns.require_unmapped(source, "a file of imitation's trajectories")
            return read_parquet_trajectories(source, files)
        names = [name for name in stored.names if name not in ignored]
        schema = _flat(
            stored.empty_table().drop_columns([name for name in stored.names if name in ignored])
        ).schema
    kinds = [getattr(kind, "storage_type", kind) for kind in schema.types]
    nested = [index for index, kind in enumerate(kinds) if is_list(kind)]
    roles = assign_columns(str(source), schema.names, columns, nested)
    table = Table(Origin(name=str(source), format="Parquet"), schema.names, roles)
    row = 0
    for path in files:
        with (
            reading(path, "Parquet"),
            pa.parquet.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file,
        ):
            if set(file.schema_arrow.names) != set(stored.names):
                raise StorageError(f"{path} has other columns than {files[-1]}.")
            rows_at_once = max(16, _BATCH_BYTES * file.metadata.num_rows // max(_declared_bytes(file), 1))
            for batch in file.iter_batches(rows_at_once, use_threads=False):
                chosen = batch if batch.schema.names == names else batch.select(names)
                cells = [column.combine_chunks() for column in _flat(pa.Table.from_batches([chosen])).columns]
                table.add(cells, np.arange(row, row + len(batch), dtype=np.int32))
                row += len(batch)
    return table.raw_steps()


def _declared_bytes(file: Any) -> int:
    """What the values will take in memory, however well they are compressed."""
    metadata = file.metadata
    widths = [1 if column.converted_type == "UINT_8" else 4 for column in file.schema]
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    return sum(
        width * group.column(index).num_values for group in groups for index, width in enumerate(widths)
    )


def _flat(table: Any) -> Any:
    """Each member of a struct as a column of its own, named like `obs.position`."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table
