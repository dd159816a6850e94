import json
import os
import pickle
import shutil
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

from scoutrl.algos import PPO, evaluate, load_policy
from scoutrl.algos.sb3 import archive as sb3_archive
from scoutrl.cli.main import main
from scoutrl.core import ConfigError, StorageError
from scoutrl.envs import make, to_sb3

VECTOR = spaces.Box(-2, 2, (3,), np.float32)
LOPSIDED = spaces.Box(np.float32([0.012345678, -3]), np.float32([0.5, np.pi]))
IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)
MIXED = spaces.Dict(
    {
        "a, b": spaces.Discrete(3),
        "big": spaces.Discrete(70),
        "it's": spaces.MultiBinary(2),
        "many": spaces.MultiDiscrete([2, 4]),
        "x": spaces.Box(np.float64([[0, -1], [1, 2]]), 3, dtype=np.float64),
    }
)


class Noise(gym.Env):
    """Random observations, in episodes of four steps."""

    def __init__(self, observations=VECTOR, actions=LOPSIDED):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.time += 1
        return self.observation_space.sample(), 1.0, self.time == 4, False, {}


class OwnExtractor(FlattenExtractor):
    def forward(self, observations):
        return 2 * observations


def trained(file, algo="PPO", env=None, use_sde=False, policy="MlpPolicy", **options):
    env = env or Noise()
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else policy
    on_policy = {"PPO": {"n_steps": 8, "n_epochs": 1, "batch_size": 8}, "A2C": {}}
    settings = on_policy.get(algo, {"learning_starts": 6, "buffer_size": 8, "batch_size": 8})
    settings |= {"use_sde": True} if use_sde else {}
    model = getattr(sb3, algo)(policy, env, policy_kwargs=options, seed=0, device="cpu", **settings).learn(8)
    for name, weights in model.policy.named_parameters():  # or the actions would hardly vary
        weights.data += torch.randn_like(weights) * (3 if "mu" in name else 1) / weights.shape[-1] ** 0.5
    model.save(file)
    return model


def rewrite(file, change):
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)


def observations(space, count):
    batched = gym.vector.utils.batch_space(space, count)
    batched.seed(0)
    return batched.sample()


@pytest.fixture
def file(tmp_path):
    return tmp_path / "agent.zip"


AGENTS = {
    "box": {},
    "discrete": {"env": Noise(spaces.Discrete(80), spaces.Discrete(3)), "activation_fn": nn.ELU},
    "multidiscrete": {"env": Noise(spaces.MultiDiscrete([3, 2]), spaces.MultiDiscrete([2, 4]))},
    "multibinary": {"env": Noise(spaces.MultiBinary(4), spaces.MultiBinary(3)), "activation_fn": nn.ReLU},
    "dict": {"env": Noise(MIXED), "net_arch": {"pi": [8, 9, 10], "vf": [4]}},
    "linear": {"net_arch": []},
    "a2c": {"algo": "A2C"},
    "sac": {"algo": "SAC", "net_arch": [16, 8]},
    "sac dict": {"algo": "SAC", "env": Noise(MIXED), "net_arch": [8], "activation_fn": nn.Tanh},
    "sac float64": {"algo": "SAC", "env": Noise(actions=spaces.Box(-np.pi, 1, (2, 2), np.float64))},
}
GSDE_AGENTS = {
    "ppo": {},
    "ppo squashed": {"squash_output": True},
    "sac": {"algo": "SAC", "net_arch": [8]},
    "sac unclipped": {"algo": "SAC", "net_arch": [8], "clip_mean": 0.0},
}


@pytest.mark.parametrize("settings", AGENTS.values(), ids=AGENTS)
def test_a_loaded_agent_acts_as_it_did(file, settings):
    model = trained(file, **settings)
    policy, obs = load_policy(file), observations(model.observation_space, 50)
    policy.check_spaces(model.observation_space, model.action_space, "the original")
    actions = policy.predict(obs)[0]
    assert len(np.unique(actions, axis=0)) > 1
    np.testing.assert_allclose(actions, model.predict(obs, deterministic=True)[0], atol=1e-4)

    one, count = observations(model.observation_space, 1), 4000
    same = {key: one[key].repeat(count, 0) for key in one} if isinstance(one, dict) else one.repeat(count, 0)
    ours, theirs = (
        each.predict(same, deterministic=False)[0].reshape(count, -1).astype(float)
        for each in (policy, model)
    )
    for level in np.quantile(theirs, [0.1, 0.3, 0.5, 0.7, 0.9], axis=0) + 1e-4:
        np.testing.assert_allclose((ours <= level).mean(0), (theirs <= level).mean(0), atol=0.05)


@pytest.mark.parametrize("settings", GSDE_AGENTS.values(), ids=GSDE_AGENTS)
def test_a_gsde_agent_acts_greedily_and_refuses_to_sample(file, settings):
    model, obs = trained(file, use_sde=True, **settings), observations(VECTOR, 50)
    load_policy(file).save(file.with_suffix(".pt"))
    policy = load_policy(file.with_suffix(".pt"))
    np.testing.assert_allclose(policy.predict(obs)[0], model.predict(obs, deterministic=True)[0], atol=1e-4)
    with pytest.raises(ConfigError, match="gSDE"):
        policy.act(obs[0], deterministic=False)


def test_the_layers_that_old_versions_shared_come_first(file):
    model, obs = trained(file), observations(VECTOR, 20)
    weights = {
        name.replace("policy_net.0", "shared_net.0").replace("policy_net.2", "policy_net.0"): values
        for name, values in model.policy.state_dict().items()
    }
    torch.save(weights, file.with_suffix(".pth"), _use_new_zipfile_serialization=False)
    rewrite(file, lambda members: members.update({"policy.pth": file.with_suffix(".pth").read_bytes()}))
    expected = model.predict(obs, deterministic=True)[0]
    np.testing.assert_allclose(load_policy(file).predict(obs)[0], expected, atol=1e-4)


def test_the_keys_of_an_old_ordered_dict_are_read(file):
    trained(file, env=Noise(MIXED))
    expected = load_policy(file).spec

    def as_python_311_prints_it(members):
        data = json.loads(members["data"])
        data["observation_space"]["spaces"] = f"OrderedDict({list(MIXED.items())})"
        members["data"] = json.dumps(data)

    rewrite(file, as_python_311_prints_it)
    assert load_policy(file).spec == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo": "TD3", "net_arch": [4]}, "td3.policies"),
        ({"activation_fn": nn.SiLU}, "SiLU"),
        ({"features_extractor_class": OwnExtractor}, "OwnExtractor"),
        ({"env": Noise(IMAGE), "policy": "CnnPolicy"}, "CNN"),
        ({"env": Noise(IMAGE)}, "is an image"),
        ({"env": Noise(actions=spaces.Box(-1, 1, (1001,)))}, "abbreviated"),
        ({"env": Noise(actions=spaces.Discrete(3, start=-1))}, "does not start at 0"),
        ({"env": VecNormalize(DummyVecEnv([Noise]))}, "trained under VecNormalize"),
    ],
)
def test_what_cannot_be_read_is_named(file, settings, message):
    trained(file, **settings)
    with pytest.raises(ConfigError, match=message):
        load_policy(file)


def test_an_agent_with_only_normalised_rewards_loads_as_the_message_says(file):
    model = trained(file, env=VecNormalize(DummyVecEnv([Noise]), norm_obs=False))
    model.save(file, exclude=["_last_original_obs"])
    assert load_policy(file).act(VECTOR.sample()) in LOPSIDED


def normalized(file, algo="PPO", space=VECTOR, **settings):
    env = VecNormalize(DummyVecEnv([lambda: Noise(space)]), **settings)
    return trained(file, algo, env, net_arch=[8]), env


def assert_acts_as_under(env, model, file):
    obs = observations(model.observation_space, 50)
    expected = model.predict(env.normalize_obs(obs), deterministic=True)[0]
    policy = load_policy(file)
    policy.save(copy := file.with_name("copy.pt"))
    for each in (policy, load_policy(copy)):
        np.testing.assert_allclose(each.predict(obs)[0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("algo", "space", "settings", "name"),
    [
        ("PPO", VECTOR, {}, "vec_normalize.pkl"),
        ("SAC", VECTOR, {"clip_obs": 0.5, "epsilon": 0.1}, "agent/vecnormalize.pkl"),
        ("SAC", spaces.Box(4000, 4002, (2, 2), np.float64), {"clip_obs": np.inf}, "VecNormalize.pkl"),
        ("A2C", VECTOR, {"norm_obs": False}, "vecnormalize.pkl"),
        (
            "PPO",
            spaces.Dict({"a": spaces.Box(20, 30), **MIXED}),
            {"norm_obs_keys": ["x"]},
            "agent_vecnorm.pkl",
        ),
    ],
)
def test_the_statistics_of_vec_normalize_become_part_of_the_policy(file, algo, space, settings, name):
    model, env = normalized(file, algo, space, **settings)
    (file.parent / "agent").mkdir()
    env.save(file.parent / name)
    assert_acts_as_under(env, model, file)


def test_each_checkpoint_gets_its_own_statistics_or_is_refused(file):
    first, last = (file.with_name(f"rl_model_{steps}_steps.zip") for steps in (8, 16))
    model, env = normalized(first)
    env.save(statistics := file.with_name("rl_model_vecnormalize_8_steps.pkl"))
    later, later_env = normalized(last, space=spaces.Box(5, 9, (3,)))
    later_env.save(file.with_name("vecnormalize.pkl"))
    assert_acts_as_under(env, model, first)
    assert_acts_as_under(later_env, later, last)
    statistics.unlink()
    with pytest.raises(ConfigError, match=r"Name the right file rl_model_8_steps_vecnormalize\.pkl"):
        load_policy(first)


def test_an_agent_that_shows_it_needs_no_statistics_ignores_its_neighbours(file):
    normalized(file.with_name("other.zip"))[1].save(file.with_name("vecnormalize.pkl"))
    trained(file)
    assert not load_policy(file).spec.normalize_obs


class Unbounded(gym.ObservationWrapper):
    def __init__(self, space):
        super().__init__(Noise(space))
        self.observation_space = spaces.Box(-np.inf, np.inf, space.shape, space.dtype)

    def observation(self, observation):
        return observation


@pytest.mark.parametrize(
    ("make_env", "updates"),
    [
        (lambda: Unbounded(spaces.Box(0, 9, (3,), np.float64)), 0),  # told by the dtype
        (lambda: Noise(spaces.Box(5, 9, (3,))), 0),  # by the bounds
        (lambda: Unbounded(spaces.Box(0, 9, (3,))), 20),  # by the optimiser's moments
    ],
)
def test_sac_without_its_statistics_is_refused_and_plain_sac_is_not(file, make_env, updates):
    def save(env):
        settings = {"learning_starts": 60, "buffer_size": 99, "policy_kwargs": {"net_arch": [32]}}
        sb3.SAC("MlpPolicy", env, seed=0, device="cpu", **settings).learn(60 + updates).save(file)

    save(make_env())
    assert not load_policy(file).spec.normalize_obs
    save(VecNormalize(DummyVecEnv([make_env])))
    with pytest.raises(ConfigError, match=r'under VecNormalize.*env.save\("agent_vecnormalize.pkl"\)'):
        load_policy(file)


def test_statistics_are_read_in_any_protocol_and_never_run(file):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(file.with_name("ran")),)

    model, env = normalized(file)
    env.extra = Trap(), {1, 2}
    for protocol in (3, 4, 5):
        file.with_name("vecnormalize.pkl").write_bytes(pickle.dumps(env, protocol))
        assert_acts_as_under(env, model, file)
    assert not file.with_name("ran").exists()


def test_statistics_that_are_damaged_or_of_other_observations_are_refused(file):
    statistics = file.with_name("vecnormalize.pkl")
    normalized(file, space=spaces.Box(0, 1, (2,)))[1].save(statistics)
    normalized(file)
    with pytest.raises(ConfigError, match=r"of other observations, with shape \(2,\)"):
        load_policy(file)
    for contents in (b"", statistics.read_bytes()[:-40], pickle.dumps([1]), b"mean,var"):
        statistics.write_bytes(contents)
        with pytest.raises(StorageError, match=r"vecnormalize\.pkl is damaged"):
            load_policy(file)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda members: members.pop("policy.pth"), "no file named policy.pth"),
        (lambda members: members.update(data=b"{"), "not JSON, at line 1"),
        (lambda members: members.update(data=b"{}"), "damaged"),
        (lambda members: members.update(data=members["data"].replace(b" 3\n", b" 4\n")), "damaged"),
        (lambda members: members.update({"policy.pth": members["policy.pth"][:-200]}), "damaged"),
        (lambda members: members.update(data=bytes(2 << 20)), "too large"),
    ],
)
def test_a_broken_archive_is_refused(file, monkeypatch, change, message):
    monkeypatch.setitem(sb3_archive._LARGEST, "data", 1 << 20)
    trained(file)
    rewrite(file, change)
    with pytest.raises(StorageError, match=message):
        load_policy(file)


def test_a_cut_or_missing_archive_is_refused(file):
    with pytest.raises(StorageError, match="No such file"):
        load_policy(file)
    trained(file)
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(StorageError, match="damaged"):
        load_policy(file)


def test_an_agent_that_was_unpacked_or_misnamed_is_recognised(file):
    trained(file)
    folder, obs = file.with_suffix(""), observations(VECTOR, 5)
    expected = load_policy(file).predict(obs)[0]
    with pytest.raises(StorageError, match=r"Did you mean .*agent\.zip"):
        load_policy(folder)
    shutil.unpack_archive(file, folder)
    with pytest.raises(StorageError, match="zip the folder"):
        load_policy(folder)
    shutil.make_archive(folder, "zip", folder.parent, folder.name)
    np.testing.assert_array_equal(load_policy(file).predict(obs)[0], expected)
    rewrite(file, lambda members: members.update({"other/policy.pth": b""}))
    with pytest.raises(StorageError, match="several agents"):
        load_policy(file)


def test_an_archive_cannot_run_code(file):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(file.parent / "made"), "w")

    model = trained(file)
    model.note = MakesAFile()
    model.save(file)
    load_policy(file)
    torch.save({"action_net.weight": MakesAFile()}, file.with_suffix(".pth"))
    rewrite(file, lambda members: members.update({"policy.pth": file.with_suffix(".pth").read_bytes()}))
    with pytest.raises(StorageError):
        load_policy(file)
    assert not (file.parent / "made").exists()


def test_the_command_line_evaluates_and_exports_an_agent(file, monkeypatch, capsys):
    monkeypatch.chdir(file.parent)
    trained(file, env=gym.make("Pendulum-v1"))
    main(["eval", "run=agent.zip", "env=Pendulum-v1", "episodes=1"])
    assert str(evaluate(load_policy(file), "Pendulum-v1", 1)) in capsys.readouterr().out
    main(["export", "run=agent.zip", "format=torch"])
    assert file.with_suffix(".pt2").exists()


def test_an_agent_trained_on_our_grid_is_evaluated_on_the_reference(file):
    task, short = "MiniGrid-DoorKey-5x5-v0", {"max_steps": 5}
    model = trained(file, env=to_sb3(make(task, env_kwargs=short)))
    policy, obs = load_policy(file), to_sb3(make(task, 20)).reset()
    np.testing.assert_array_equal(policy.predict(obs)[0], model.predict(obs, deterministic=True)[0])
    assert evaluate(policy, task, 1, env_kwargs=short).lengths == (5,)


@pytest.mark.parametrize("memory", ["none", "lstm"])
def test_their_evaluate_policy_runs_our_policies(memory):
    policy = PPO("Pendulum-v1", PPO.Config(memory=memory), num_envs=1, device="cpu").policy
    policy.head.mean.weight.data *= 100

    def short():
        return gym.make("Pendulum-v1", max_episode_steps=10)

    theirs, ours, expected = DummyVecEnv([short]), short(), []
    theirs.seed(0)
    returns, _ = evaluate_policy(policy, theirs, 3, return_episode_rewards=True, warn=False)
    for seed in (0, None, None):
        obs, total = ours.reset(seed=seed)[0], 0.0
        policy.reset()
        for _ in range(10):
            obs, reward, *_ = ours.step(policy.act(obs))
            total += reward
        expected.append(total)
    np.testing.assert_allclose(returns, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "env", "expected"),
    [("walker.zip", "Walker2d-v5", 3911), ("cheetah.zip", "HalfCheetah-v5", 9427)],
)
def test_published_agents_keep_their_returns(third_party_file, tmp_path, monkeypatch, name, env, expected):
    monkeypatch.chdir(tmp_path)  # MuJoCo may leave a log
    assert evaluate(load_policy(third_party_file(name)), env, 2).mean == pytest.approx(expected, rel=0.05)
