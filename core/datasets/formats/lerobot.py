"""LeRobot's folders: Parquet files under `data`, which hold one episode in version 2 and many in 3."""

import json
from pathlib import Path

import numpy as np

from ...errors import ConfigError, StorageError
from ...text import read_text
from ..guards import reading
from ..names import FLAGS, ColumnMap
from ..raw_steps import RawSteps, last_rows
from ..record import counted, listed
from .parquet import read_parquet

INFO = "meta/info.json"


def read_lerobot(folder: Path, columns: ColumnMap) -> RawSteps:
    with reading(folder / INFO, "LeRobot's metadata"):
        info = json.loads(read_text(folder / INFO))
        features, expected = info.get("features", {}), int(info.get("total_episodes", 0))
        cameras = [name for name, each in features.items() if each["dtype"] in ("image", "video")]
    files = sorted(file for file in (folder / "data").rglob("*.parquet") if not file.name.startswith("."))
    if not files:
        raise StorageError(f"{folder} is a LeRobot dataset without Parquet files under data.")
    if (
        cameras
        and "obs" not in columns.parts
        and not any(name.startswith("observation") for name in features.keys() - cameras)
    ):
        raise ConfigError(f"{folder} observes only through cameras ({listed(cameras)}), which are not read.")
    raw = read_parquet(folder, files, columns, ignored=cameras)
    raw.origin.format, raw.trusts_ends = "LeRobot", True
    if cameras:
        raw.notes.append(f"Its cameras are not read, so a policy will act without them: {listed(cameras)}.")
    if raw.starts is not None and len(raw.starts) < expected:
        raw.notes.append(
            f"Its metadata counts {expected:,} episodes, but the folder holds {len(raw.starts):,}."
        )
    # Recordings go on after a task is done, and the flag then stays set.
    is_early = ~last_rows(raw)
    for name in raw.steps.keys() & set(FLAGS):
        if count := int((raw.steps[name][is_early] == 1).sum()):
            raw.notes.append(
                f"Ignored {raw.origin.label((name,))} in {counted(count, 'step')} before an end."
            )
            raw.steps[name] = np.where(is_early, False, raw.steps[name])
    return raw
