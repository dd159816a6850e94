"""Tables in Parquet files."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pyarrow.parquet

from .cells import is_list
from .guards import reading, require_room
from .log import Log
from .names import ColumnMap
from .record import Origin
from .table import Table
from .table_layout import table_layout

_BATCH_BYTES = 2**17


def read_parquet(
    path: Path, columns: ColumnMap, observations: gym.Space[Any] | None, actions: gym.Space[Any] | None
) -> Log:
    with reading(path, "Parquet"), pa.parquet.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
        size = _declared_bytes(file)
        require_room(path, size + size // 2)
        schema = _flat(file.schema_arrow.empty_table()).schema
        kinds = [getattr(kind, "storage_type", kind) for kind in schema.types]
        nested = [index for index, kind in enumerate(kinds) if is_list(kind)]
        layout = table_layout(str(path), schema.names, columns, observations, nested)
        table = Table(Origin(name=str(path), format="Parquet"), schema.names, layout, observations, actions)
        row, rows_at_once = 0, max(16, _BATCH_BYTES * file.metadata.num_rows // max(size, 1))
        for batch in file.iter_batches(rows_at_once, use_threads=False):
            cells = [column.combine_chunks() for column in _flat(pa.Table.from_batches([batch])).columns]
            table.add(cells, np.arange(row, row + len(batch), dtype=np.int32))
            row += len(batch)
    return table.log()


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
