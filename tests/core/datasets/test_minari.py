import json
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from gymnasium import spaces

from scoutrl.core import ConfigError, StorageError
from scoutrl.core.datasets import load_dataset
from scoutrl.core.spaces import GridCodes, Words
from scoutrl.core.words import encode_words
from scoutrl.envs import make

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
VECTOR, ACTIONS = spaces.Box(-9, 9, (11,)), spaces.Box(-1, 1, (2,))


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return tmp_path / "minari"


def create(episodes, space=VECTOR, **options):
    """With Minari's own writer."""
    buffers = [minari.data_collector.EpisodeBuffer(**episode) for episode in episodes]
    made = minari.create_dataset_from_buffers(
        "lab/toy-v0", buffers, observation_space=space, action_space=ACTIONS, **options
    )
    return Path(made.storage.data_path)


def edit_metadata(folder, **changes):
    metadata = json.loads((folder / "metadata.json").read_text()) | changes
    (folder / "metadata.json").write_text(json.dumps({k: v for k, v in metadata.items() if v is not None}))


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_each_storage_by_id_and_by_folder(sample, data_format):
    episodes = [each | {"infos": {"place": each["observations"][:, :2]}} for each in sample.episodes]
    folder = create(episodes, data_format=data_format)
    edit_metadata(folder, ref_min_score=0, ref_max_score=5, env_spec=json.dumps({"id": "Toy-v1"}))
    for source in ("lab/toy-v0", folder.parent, folder, folder / "metadata.json"):
        sample.check(dataset := load_dataset(source))
    assert (dataset.observation_space, dataset.reference_returns, dataset.env_id) == (
        VECTOR,
        (0, 5),
        "Toy-v1",
    )
    batch = dataset.read(torch.arange(19), ["place"])
    assert torch.equal(batch.next_fields["place"], batch.next_obs[:, :2])


@pytest.mark.parametrize(("data_format", "jpeg"), [("hdf5", True), ("hdf5", False), ("arrow", True)])
def test_images_texts_and_tuples(sample, data_format, jpeg):
    image, grid = spaces.Box(0, 255, (32, 32, 3), np.uint8), spaces.Box(0, 255, (3, 3, 3), np.uint8)
    pair = spaces.Tuple([spaces.Discrete(9), grid])
    space = spaces.Dict(
        camera=image, mission=spaces.Text(12, charset="abcdefghijklmnopqrstuvwxyz "), pair=pair
    )

    def observe(count):
        ramp = np.arange(count)[:, None, None, None] * np.arange(32)[:, None] * np.ones((32, 32, 3))
        codes = np.ones((count, 3, 3, 3), np.uint8)
        return {"camera": np.uint8(ramp), "mission": ["go left"] * count, "pair": (np.arange(count), codes)}

    episodes = [each | {"observations": observe(len(each["observations"]))} for each in sample.episodes]
    folder = create(episodes, space, data_format=data_format, jpeg_encoding=jpeg)
    edit_metadata(folder, jpeg_encoding=None)  # as older versions left it, for both kinds
    obs = load_dataset(folder).read(torch.tensor([3])).obs
    assert np.abs(obs["camera"][0].numpy() - observe(4)["camera"][3].astype(int)).max() <= 3 * jpeg
    assert (
        obs["pair"][0].tolist() == [3] and obs["mission"][0].tolist() == encode_words("go left", 6).tolist()
    )
    ours = spaces.Dict(mission=Words(8), pair=spaces.Tuple([pair[0], GridCodes(3, 3)]))
    obs = load_dataset(folder, observation_space=ours).read(torch.tensor([3])).obs
    assert (
        list(obs) == ["mission", "pair"] and obs["mission"][0].tolist() == encode_words("go left", 8).tolist()
    )


def test_infos_that_only_steps_have_describe_the_successor(sample):
    episodes = [each | {"infos": {"gain": each["rewards"]}} for each in sample.episodes]
    episodes[1]["infos"]["once"] = episodes[1]["rewards"]
    dataset = load_dataset(create(episodes))
    assert torch.equal(dataset.read(torch.arange(19), ["gain"]).next_fields["gain"], dataset.reward)
    assert "once" not in dataset.fields and "once is missing from some episodes" in dataset.warnings[0]


def test_the_environment_that_a_file_names_is_never_built(sample):
    folder = create(sample.episodes)
    spec = json.dumps({"id": "Toy-v0", "entry_point": "pytest:fail"})
    edit_metadata(folder, observation_space=None, action_space=None, env_spec=spec)
    sample.check(load_dataset(folder))


def test_an_episode_without_its_final_observation_is_named(sample):
    sample.episodes[2]["observations"] = sample.episodes[2]["observations"][:-1]
    with pytest.raises(ConfigError, match="toy-v0, episode 2: observations has 3 rows, but needs 4"):
        create(sample.episodes)
        load_dataset("lab/toy-v0")


def test_a_nan_is_named(sample):
    sample.episodes[2]["observations"][3, 1] = np.nan
    with pytest.raises(ConfigError, match=r"episode 2, step 3: observations\[1\] is nan"):
        load_dataset(create(sample.episodes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"total_episodes": 5}, "episode 4 of 5 is missing"),
        ({"total_steps": 10**13}, "GiB of memory"),
        ({"minari_version": "9.0"}, "from Minari 9.0"),
        ({"observation_space": "{"}, "metadata.json is cut off or damaged"),
    ],
)
def test_metadata_that_cannot_be_right(sample, changes, message):
    edit_metadata(folder := create(sample.episodes), **changes)
    with pytest.raises(StorageError, match=message):
        load_dataset(folder)


def test_a_huge_a_linked_and_a_cut_off_file(sample):
    path = create(sample.episodes) / "main_data.hdf5"
    with h5py.File(path, "a") as file:
        file.create_dataset("episode_1/infos/huge", (10**13,), np.float32, chunks=(64,))
    with pytest.raises(StorageError, match="GiB of memory"):
        load_dataset(path)
    with h5py.File(path, "a") as file:
        file["episode_0/infos/other"] = h5py.ExternalLink(str(path.with_name("other.hdf5")), "x")
    with pytest.raises(StorageError, match="episode_0/infos/other is a link"):
        load_dataset(path)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(StorageError, match=r"main_data\.hdf5 is cut off"):
        load_dataset(path)


@pytest.mark.parametrize("data_format", ["arrow", "parquet"])
def test_a_long_episode_is_read_whole(data_format, monkeypatch):
    steps = 40_000
    episode = {
        "observations": np.zeros((steps + 1, 1), np.float32),
        "actions": np.zeros((steps, 2), np.float32),
    }
    episode |= {
        "rewards": np.ones(steps),
        "terminations": np.zeros(steps, bool),
        "truncations": np.zeros(steps, bool),
    }
    folder = create([episode], spaces.Box(0, 1, (1,)), data_format=data_format)
    assert len(load_dataset(folder)) == steps
    monkeypatch.setattr(minari, "__version__", "0.5.4")
    with pytest.raises(StorageError, match=r"minari>=0\.6"):
        load_dataset(folder)


@pytest.mark.parametrize("key", ["env_spec", "eval_env_spec"])
def test_references_from_another_task_are_withheld_with_the_settings_to_use(sample, key):
    folder, usual = create(sample.episodes), {"id": "Pendulum-v1", "max_episode_steps": 200, "kwargs": {}}
    other = usual | {"max_episode_steps": 50, "kwargs": {"g": 2.0, "render_mode": "human"}}
    edit_metadata(folder, ref_min_score=0, ref_max_score=5, env_spec=json.dumps(usual))

    def mismatch(**env_kwargs):
        with make("Pendulum-v1", backend="gymnasium", env_kwargs=env_kwargs) as env:
            return load_dataset(folder).reference_mismatch(env)

    assert mismatch() is None and "no env_kwargs.g" in mismatch(g=2)
    edit_metadata(folder, **{key: json.dumps(other)})
    assert "env_kwargs.max_episode_steps=50 env_kwargs.g=2.0" in mismatch()
    assert mismatch(g=2, max_episode_steps=50) is None


def test_an_unknown_id_is_not_downloaded(root):
    with pytest.raises(StorageError, match="minari download lab/other-v2"):
        load_dataset("lab/other-v2")
    assert not root.exists()


def test_without_the_extra(sample, monkeypatch):
    folder = create(sample.episodes)
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(ConfigError, match=r'pip install "\.\[minari\]"'):
        load_dataset(folder)


def test_a_dataset_from_the_first_release_opens():
    dataset = load_dataset(Path(__file__).parents[2] / "fixtures" / "v1" / "dataset")
    assert (dataset.env_id, len(dataset.returns), dataset.fingerprint) == (
        "CartPole-v1",
        2,
        "4dd6d1b1309600aa",
    )
    batch = dataset.read(torch.arange(len(dataset)), ["pole_angle"])
    assert torch.equal(batch.next_fields["pole_angle"], batch.next_obs[:, 2])


def test_no_advice_names_columns_which_a_minari_dataset_refuses(sample):
    episode = sample.episodes[0]
    length = len(episode["actions"])
    ended = episode | {"terminations": np.arange(length) == length - 1, "truncations": np.zeros(length, bool)}
    warnings = " ".join(load_dataset(create([ended, ended]), max_episode_steps=length).warnings)
    assert "counts as terminated" in warnings and "columns." not in warnings
