import io
import json
import pickle
import zipfile

import h5py
import numpy as np
import pytest
import torch
from gymnasium import spaces

from scoutrl.core import ConfigError, StorageError
from scoutrl.core.datasets import load_dataset


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for key, values in arrays.items():
            file[key] = values
    return path


@pytest.fixture(params=["hdf5", "npz"])
def save(request, tmp_path):
    def save(arrays):
        if request.param == "hdf5":
            return write_hdf5(tmp_path / "log.hdf5", arrays)
        np.savez_compressed(tmp_path / "log.npz", **arrays)
        return tmp_path / "log.npz"

    return save


def test_a_d4rl_file_with_infos_is_read_and_left_unchanged(sample, save):
    path = save(sample.d4rl() | {"infos/qpos": sample.obs[:, :2], "metadata/algorithm": np.bytes_("SAC")})
    path.chmod(0o444)
    before = path.read_bytes(), path.stat().st_mtime_ns
    dataset = load_dataset(path)
    sample.check(dataset)
    assert list(dataset.fields) == ["obs", "qpos"] and dataset.name == str(path)
    batch = dataset.read(torch.arange(3), ["qpos"])
    assert torch.equal(batch.next_fields["qpos"], batch.next_obs[:, :2])
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "change",
    [
        lambda values: values.reshape(len(values), -1),
        lambda values: values.astype(np.float32),
        lambda values: values.astype(np.float64).reshape(len(values), -1),
        lambda values: np.asfortranarray(values.astype(">f4")),
    ],
)
def test_column_vectors_float_flags_and_other_precisions(sample, save, change):
    sample.check(load_dataset(save({key: change(values) for key, values in sample.d4rl().items()})))


def test_without_next_observations_a_truncated_episode_loses_its_last_step(sample, save):
    dataset = load_dataset(save(sample.d4rl(without=["next_observations"])))
    sample.check(dataset, successors=False)
    assert "last step of 2 episodes" in dataset.warnings[0]


def test_without_timeouts_the_next_observations_show_the_resets(sample, save):
    sample.check(load_dataset(save(sample.d4rl(without=["timeouts"]))))


def test_without_either_the_time_limit_is_counted_or_asked_for(sample, save):
    path = save(sample.d4rl(without=["timeouts", "next_observations"]))
    sample.check(load_dataset(path, max_episode_steps=sample.limit), successors=False)
    unaware = load_dataset(path)
    assert any("max_episode_steps" in warning for warning in unaware.warnings)
    sample.check(load_dataset(unaware, max_episode_steps=sample.limit), successors=False)
    assert unaware.fingerprint == load_dataset(path).fingerprint


@pytest.mark.parametrize("successors", [True, False])
def test_a_cut_last_episode_is_truncated(sample, save, successors):
    arrays = sample.d4rl(without=[] if successors else ["next_observations"])
    arrays["timeouts"][-1] = False
    dataset = load_dataset(save(arrays))
    sample.check(dataset, successors)
    assert "cut off" in dataset.warnings[0]


def test_done_flags_are_told_from_time_limits(sample, save):
    done = {"dones": sample.terminated | sample.truncated}
    sample.check(load_dataset(save(sample.d4rl(without=["terminals"]) | done)))
    sample.check(load_dataset(save(sample.d4rl(without=["timeouts"]) | done)))
    path = save(sample.d4rl(without=["terminals", "timeouts", "next_observations"]) | done)
    sample.check(load_dataset(path, max_episode_steps=sample.limit), successors=False)


def test_groups_are_dict_observations_and_keys_can_be_mapped(sample, save):
    arrays = sample.d4rl(without=["observations", "next_observations", "rewards"]) | {"score": sample.reward}
    for key, values in (("observations", sample.obs), ("next_observations", sample.next_obs)):
        arrays |= {f"{key}/a": values[:, :4], f"{key}/b": values[:, 4:]}
    dataset = load_dataset(save(arrays), columns={"reward": "score"})
    sample.check(dataset)
    assert list(dataset.observation_space) == ["a", "b"]
    with pytest.raises(ConfigError, match=r"no key 'scores'.*Did you mean score"):
        load_dataset(save(arrays), columns={"reward": "scores"})


@pytest.mark.parametrize(
    ("key", "place", "value", "message"),
    [
        ("observations", (5, 3), np.nan, r"episode 1, step 1 \(row 5\): observations\[3\] is nan"),
        ("next_observations", (5, 3), np.inf, r"episode 1, step 1 \(row 5\): next_observations\[3\] is inf"),
        ("actions", (12, 1), np.nan, r"episode 2, step 2 \(row 12\): actions\[1\] is nan"),
        ("rewards", 0, np.nan, r"episode 0, step 0 \(row 0\): rewards is nan"),
        ("terminals", 1, 0.99, r"episode 0, step 1 \(row 1\): terminals is 0.99, and must be true or false"),
    ],
)
def test_a_bad_value_is_refused_with_its_place(sample, save, key, place, value, message):
    arrays = {key: values.astype(float) for key, values in sample.d4rl().items()}
    arrays[key][place] = value
    with pytest.raises(ConfigError, match=rf"log\.\w+, {message}"):
        load_dataset(save(arrays))


@pytest.mark.parametrize("key", ["observations", "rewards", "next_observations"])
def test_arrays_of_different_lengths_are_refused(sample, save, key):
    arrays = sample.d4rl()
    with pytest.raises(ConfigError, match=rf"log\.\w+: .*{key} has 18"):
        load_dataset(save(arrays | {key: arrays[key][:-1]}))


@pytest.mark.parametrize("kept", [3, 100, -20])
def test_a_cut_off_file_is_refused(sample, save, kept):
    path = save(sample.d4rl())
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(StorageError, match=r"log\.\w+ is .*damaged"):
        load_dataset(path)


def test_a_file_that_declares_more_than_memory_is_refused(sample, tmp_path):
    with h5py.File(write_hdf5(tmp_path / "big.hdf5", sample.d4rl(without=["observations"])), "a") as file:
        file.create_dataset("observations", (10**12, 11), np.float32, chunks=(64, 11))
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (10**12, 11)}
    )
    with zipfile.ZipFile(tmp_path / "big.npz", "w") as archive:
        for name in ("observations.npy", "actions.npy"):
            archive.writestr(name, header.getvalue())
    for name in ("big.hdf5", "big.npz"):
        with pytest.raises(StorageError, match=rf"{name} needs [\d,.]+ GiB of memory"):
            load_dataset(tmp_path / name)


@pytest.mark.parametrize("way", ["link", "virtual", "raw"])
def test_nothing_outside_an_hdf5_file_is_read(sample, tmp_path, way):
    other = str(write_hdf5(tmp_path / "other.hdf5", {"x": sample.obs}))
    with h5py.File(write_hdf5(tmp_path / "log.hdf5", sample.d4rl(without=["observations"])), "a") as file:
        if way == "link":
            file["observations"] = h5py.ExternalLink(other, "x")
        elif way == "raw":
            file.create_dataset("observations", (19, 11), np.float32, external=[(other, 0, 836)])
        else:
            layout = h5py.VirtualLayout((19, 11), np.float32)
            layout[:] = h5py.VirtualSource(other, "x", (19, 11))
            file.create_virtual_dataset("observations", layout)
    with pytest.raises(StorageError, match=r"observations is a .* never followed"):
        load_dataset(tmp_path / "log.hdf5")


class Trap:
    def __reduce__(self):
        return pytest.fail, ("unpickled",)


def imitation_arrays(sample):
    return {
        "obs": np.concatenate([each["observations"] for each in sample.episodes]),
        "acts": sample.action,
        "rews": sample.reward.astype(float),
        "indices": np.array([4, 10, 13]),
        "terminal": np.ones(4, bool),
        "infos": np.array([Trap()] * 19),
    }


def test_the_imitation_layout_with_its_time_limits(sample, tmp_path):
    np.savez(tmp_path / "demos.npz", **imitation_arrays(sample))
    sample.check(load_dataset(tmp_path / "demos.npz", max_episode_steps=sample.limit))
    assert load_dataset(tmp_path / "demos.npz").terminated.sum() == 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"indices": np.array([4, 4, 13])}, "episode 1: indices"),
        ({"terminal": np.ones(3, bool)}, "terminal has 3 entries"),
        ({"obs": np.zeros((19, 2))}, "obs has 19 rows"),
        ({"obs": np.array([Trap()] * 23)}, "obs holds Python objects"),
        ({"rews": np.where(np.arange(19) == 11, np.nan, 0)}, "episode 2, step 1: rews is nan"),
    ],
)
def test_a_ragged_imitation_file_is_refused(sample, tmp_path, changes, message):
    np.savez(tmp_path / "demos.npz", **(imitation_arrays(sample) | changes))
    with pytest.raises(ConfigError, match=message):
        load_dataset(tmp_path / "demos.npz")


@pytest.mark.parametrize(
    ("task", "limit", "counts", "mean", "actions"),
    [
        ("cartpole", 500, (26_964, 42, 15), 473.1, spaces.Discrete(2)),
        ("pendulum", 200, (11_200, 0, 56), -189.4, spaces.Box(-2, 2, (1,))),
    ],
)
def test_real_demonstrations(third_party_file, task, limit, counts, mean, actions):
    path = third_party_file(f"{task}.npz")
    dataset = load_dataset(path, max_episode_steps=limit)
    assert (len(dataset), dataset.terminated.sum(), dataset.truncated.sum()) == counts
    assert dataset.returns.mean() == pytest.approx(mean, abs=0.1) and dataset.action_space == actions
    assert "probably a time limit" in load_dataset(path).describe()


def write_robomimic(path, sample, without=()):
    with h5py.File(path, "w") as file:
        file.create_group("data").attrs["env_args"] = json.dumps({"env_name": "Lift"})
        file["mask/train"] = [b"demo_0"]
        for number, episode in zip((0, 2, 9, 10), sample.episodes, strict=True):
            states = episode["observations"]
            arrays = {"actions": episode["actions"], "rewards": episode["rewards"], "states": states[:-1]}
            arrays["dones"] = np.int64(episode["terminations"] | np.roll(episode["terminations"], -1))
            for key, values in (("obs", states[:-1]), ("next_obs", states[1:])):
                camera = np.full((len(values), 8, 8, 3), number, np.uint8)
                arrays |= {
                    f"{key}/arm": values[:, :4],
                    f"{key}/object": values[:, 4:],
                    f"{key}/wrist": camera,
                }
            for key, values in arrays.items():
                if key.partition("/")[0] not in without:
                    file[f"data/demo_{number}/{key}"] = values
    return path


def test_robomimic_demonstrations(sample, tmp_path):
    path = write_robomimic(tmp_path / "lift.hdf5", sample)
    dataset = load_dataset(path)
    assert dataset.env_id == "Lift" and dataset.observation_space["wrist"] == spaces.Box(
        0, 255, (8, 8, 3), np.uint8
    )
    assert dataset.read(dataset.episode_starts[:-1]).obs["wrist"][:, 0, 0, 0].tolist() == [0, 2, 9, 10]
    assert "before the last step, in 2 episodes" in dataset.warnings[0]
    sample.check(load_dataset(path, columns={"obs": ["arm", "object"]}))
    sample.check(load_dataset(write_robomimic(path, sample, ["obs", "next_obs"])), successors=False)


@pytest.mark.parametrize(
    ("key", "values", "message"),
    [
        ("obs/arm", np.zeros((2, 4)), r"episode demo_9: obs\['arm'\] has 2 rows, but needs 3"),
        ("obs/arm", np.zeros((3, 5)), r"episode demo_9: obs\['arm'\] has shape \(5,\)"),
        ("obs/arm", np.full((3, 4), np.nan), r"episode demo_9, step 0: obs\['arm'\]\[0\] is nan"),
        ("rewards", None, "episode demo_9: rewards is missing"),
    ],
)
def test_a_bad_robomimic_demonstration_is_named(sample, tmp_path, key, values, message):
    with h5py.File(write_robomimic(tmp_path / "lift.hdf5", sample), "a") as file:
        del file[f"data/demo_9/{key}"]
        if values is not None:
            file[f"data/demo_9/{key}"] = values
    with pytest.raises(ConfigError, match=rf"lift\.hdf5, {message}"):
        load_dataset(tmp_path / "lift.hdf5")


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("buffer.bin", pickle.dumps(Trap()), "is a pickle"),
        ("empty.csv", b"", "is empty"),
        ("picture.png", b"\x89PNG\r\n\x1a\n\0\0", "is not text"),
        ("logs.csv.txt", None, "no dataset at"),
    ],
)
def test_other_files_are_refused(tmp_path, name, contents, message):
    if contents is not None:
        (tmp_path / name).write_bytes(contents)
    with pytest.raises(StorageError, match=message):
        load_dataset(tmp_path / name)
