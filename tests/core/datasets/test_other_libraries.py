"""The layouts of d3rlpy 2.8, LeRobot 2.1 and 3.0, and imitation 1.0."""

import json

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces

from scoutrl.core import ScoutError, StorageError
from scoutrl.core.datasets import load_dataset


def dump(path, sample, as_tuples=False):
    with h5py.File(path, "w") as file:
        file["columns"] = ["observations", "actions", "rewards", "terminated"]
        file["num_episodes"], file["version"] = 4, "2.1"
        for index, episode in enumerate(sample.episodes):
            obs = episode["observations"][:-1]
            for suffix, values in ({"_0": obs[:, :4], "_1": obs[:, 4:]} if as_tuples else {"": obs}).items():
                file[f"observations_{index}{suffix}"] = values
            file[f"actions_{index}"], file[f"rewards_{index}"] = (
                episode["actions"],
                episode["rewards"][:, None],
            )
            file[f"terminated_{index}"] = episode["terminations"][-1]
    return path


@pytest.mark.parametrize("as_tuples", [False, True])
def test_a_d3rlpy_dump(sample, tmp_path, as_tuples):
    path = dump(tmp_path / "log.h5", sample, as_tuples)
    sample.check(load_dataset(path, max_episode_steps=4), successors=False)
    with h5py.File(path, "a") as file:
        del file["actions_2"]
    with pytest.raises(StorageError, match="episode 2 of 4 is missing"):
        load_dataset(path)


def test_a_dump_of_d3rlpy_1_says_whether_its_actions_are_choices(sample, tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file.update(sample.d4rl(without=["timeouts", "next_observations"]) | {"actions": sample.step % 2.0})
        file["episode_terminals"], file["discrete_action"] = sample.terminated | sample.truncated, True
    dataset = load_dataset(tmp_path / "log.h5")
    assert dataset.action_space == spaces.Discrete(2) and dataset.episode_starts.tolist() == [0, 4, 9, 12, 17]


def lerobot(folder, sample, files, without=()):
    image = {"bytes": b"\x89PNG", "path": "frame.png"}
    table = pa.table(
        {
            "observation.state": list(sample.obs),
            "observation.images.top": [image] * 19,
            "action": list(sample.action),
            "next.reward": sample.reward,
            "next.done": sample.terminated | np.roll(sample.terminated, -1),
            "frame_index": sample.step,
            "episode_index": sample.episode,
        }
    ).drop_columns(list(without))
    kinds = {name: "image" if "images" in name else "float32" for name in table.column_names}
    features = {
        name: {"dtype": kind} for name, kind in (kinds | {"observation.images.side": "video"}).items()
    }
    for name, episodes in (files | {"../meta/episodes/chunk-000/file-000": []}).items():
        (folder / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table.filter(np.isin(sample.episode, episodes)), folder / "data" / f"{name}.parquet")
    (folder / "meta" / "info.json").write_text(json.dumps({"total_episodes": 4, "features": features}))
    return folder


@pytest.mark.parametrize(
    "files",
    [
        {f"chunk-{index // 3:03}/episode_{index:06}": [index] for index in range(4)},
        {"chunk-000/file-000": [0, 1, 2], "chunk-000/file-001": [3]},
    ],
)
def test_a_lerobot_folder(sample, tmp_path, files):
    dataset = load_dataset(lerobot(tmp_path, sample, files))
    sample.check(dataset, successors=False)
    assert "observation.images.top, observation.images.side" in dataset.warnings[0]


def test_a_lerobot_folder_with_a_part_of_its_data(sample, tmp_path):
    assert "folder holds 1" in load_dataset(lerobot(tmp_path, sample, {"chunk-000/file-000": [1]})).describe()
    with pytest.raises(ScoutError, match="only through cameras"):
        load_dataset(lerobot(tmp_path, sample, {"chunk-000/file-000": [1]}, ["observation.state"]))


def test_imitation_in_hugging_faces_formats(sample, tmp_path):
    keys = {"obs": "observations", "acts": "actions", "rews": "rewards"}
    table = pa.table(
        {key: [each[name].tolist() for each in sample.episodes] for key, name in keys.items()}
        | {"infos": [["{}"] * len(each["actions"]) for each in sample.episodes], "terminal": [True] * 4}
    )
    saved, hub = tmp_path / "saved" / "train", tmp_path / "hub" / "data"
    for folder in (saved, hub):
        folder.mkdir(parents=True)
    names = [f"data-0000{shard}-of-00002.arrow" for shard in range(2)]
    for name, part in zip(names, (table[:3], table[3:]), strict=True):
        with pa.ipc.new_stream(saved / name, table.schema) as stream:
            stream.write_table(part)
    (saved / "state.json").write_text(json.dumps({"_data_files": [{"filename": name} for name in names]}))
    pq.write_table(table, hub / "train-00000-of-00001.parquet")
    for source in (saved, hub.parent, hub / "train-00000-of-00001.parquet"):
        sample.check(load_dataset(source, max_episode_steps=sample.limit))
    with pytest.raises(StorageError, match=r"Give one: .*train"):
        load_dataset(saved.parent)
    (saved / names[1]).unlink()
    with pytest.raises(StorageError, match="cut off"):
        load_dataset(saved)
