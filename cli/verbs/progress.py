"""`scoutrl progress`."""

import itertools
import json
import statistics
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from ...core.datasets import load_dataset
from ...core.datasets.record import counted
from ...core.errors import ConfigError
from ...core.files import write_text
from ...core.settings import PositiveInt, Range, Whole, checked
from ...rewards.judges import PictureJudge, judge_progress
from ...rewards.judges.footage import dataset_frames, video_frames
from ...rewards.judges.progress import MOST_FRAMES
from ...rewards.judges.sheet import write_sheet
from ..hydra_app import verb_main
from ..registry import build_model

_SHOWN = 8  # episodes on the sheet, and frames of each


@verb_main("progress")
def main(values: dict[str, Any]) -> None:
    if (values["dataset"] is None) == (values["videos"] is None):
        raise ConfigError("Give either videos= or a dataset= with images.")
    count, seed = (
        checked("frames", values["frames"], Annotated[int, Range(3, MOST_FRAMES)]),
        checked("seed", values["seed"], Whole),
    )
    out = Path(str(values["out"])).expanduser()
    judge = PictureJudge(build_model(values["llm"]), values["goal"], values["failure"], out)
    if values["videos"] is None:
        episodes = dataset_frames(load_dataset(str(values["dataset"]), columns=values["columns"]), count)
    else:
        episodes = video_frames(values["videos"], count, "videos")
    rows, pictures, captions = list[dict[str, Any]](), list[Any](), list[str]()
    for number, (name, frames) in enumerate(
        itertools.islice(episodes, checked("episodes", values["episodes"], PositiveInt))
    ):
        progress = judge_progress(judge, frames, seed=seed + number) if len(frames) >= 3 else None
        correlation = progress and progress.correlation
        rows.append({"episode": name, "correlation": correlation, "values": progress and progress.values})
        fault = "the reply could not be read" if progress else "it has fewer than 3 frames"
        print(f"{name}: {fault if correlation is None else f'{correlation:.2f}'}")
        if progress and progress.values and len(pictures) < _SHOWN**2:
            times = np.linspace(0, len(frames) - 1, _SHOWN).round().astype(int)
            pictures += [frames[time] for time in times]
            captions += [f"{progress.values[time]:.3g}{'' if judge.can_score else '%'}" for time in times]
            captions[-_SHOWN] += f"  {Path(name).name[-14:]}"
    if next(episodes, None):
        print(f"Only the first {len(rows)} were judged. For more, raise episodes.")
    write_text(out / "progress.json", json.dumps(rows, indent=1) + "\n")
    if pictures:
        write_sheet(out / "progress.png", pictures, captions, _SHOWN)
    else:
        (out / "progress.png").unlink(missing_ok=True)
    if not (judged := [row["correlation"] for row in rows if row["correlation"] is not None]):
        raise ConfigError(f"No episode could be judged. The model's replies are in {out}.")
    mean = statistics.fmean(judged)
    print(f"{out}: mean value-order correlation {mean:.2f} over {counted(len(judged), 'episode')}")
