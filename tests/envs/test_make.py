import dataclasses
import functools
import logging
import subprocess
import sys

import gymnasium as gym
import minigrid  # noqa: F401 (registers its ids)
import pytest
import torch
from gym_toys import Counter

from scoutrl.core.errors import ConfigError
from scoutrl.envs import env_name, list_environments, make, make_reference, registry
from scoutrl.envs.mujoco import MujocoTask


@pytest.fixture
def without_extras(monkeypatch):
    monkeypatch.setattr(registry, "installed", lambda package: False)
    for env_id in [env_id for env_id in gym.registry if env_id.startswith("PointMaze")]:
        monkeypatch.delitem(gym.registry, env_id)


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    """A working directory that is not on the import path, as under the console script."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    yield tmp_path
    sys.modules.pop("my_tasks", None)
    gym.registry.pop("Mine-v0", None)


@pytest.mark.parametrize(
    ("env_id", "backend"),
    [
        ("CartPole-v1", "native"),
        ("MiniGrid-Empty-5x5-v0", "native"),
        ("Hopper-v5", "mujoco"),
        ("Acrobot-v1", "gymnasium"),
    ],
)
def test_auto_picks_the_fastest_backend_and_the_reference_is_gymnasium(env_id, backend, caplog):
    with caplog.at_level(logging.INFO, "scoutrl"), make(env_id, 2, device="auto") as env:
        assert (env.backend, env.name, env.source, env.num_envs) == (backend, env_id, env_id, 2)
    assert f"with the {backend} backend" in caplog.text
    with make_reference(env.source, seed=0) as reference:
        assert (reference.backend, reference.device.type) == ("gymnasium", "cpu")
        assert reference.observation_space == env.observation_space
        assert reference.action_space == env.action_space
        assert reference.max_episode_steps == env.max_episode_steps


def test_arguments_that_a_fast_backend_lacks_force_a_fallback(caplog):
    kwargs = {"level_seeds": [0, 1]}
    with caplog.at_level(logging.INFO, "scoutrl"):
        env = make("CartPole-v1", 3, env_kwargs=kwargs)
    assert env.backend == "gymnasium" and len(env.reset().unique(dim=0)) == 1
    assert "native backend cannot be used" in caplog.text and "level_seeds" in caplog.text
    with pytest.raises(ConfigError, match=r"backend=native cannot run .*level_seeds"):
        make("CartPole-v1", backend="native", env_kwargs=kwargs)


@pytest.mark.parametrize(
    ("env_id", "change"),
    [
        ("CartPole-v1", {"entry_point": Counter}),
        ("CartPole-v1", {"max_episode_steps": 7}),
    ],
)
def test_an_id_that_the_user_registered_again_stays_theirs(env_id, change, monkeypatch):
    monkeypatch.setitem(gym.registry, env_id, dataclasses.replace(gym.spec(env_id), **change))
    assert make(env_id).backend == "gymnasium"
    with pytest.raises(ConfigError, match="registered again"):
        make(env_id, backend="native")


def test_modules_in_the_working_directory(own_folder):
    (own_folder / "my_tasks.py").write_text(
        "import gymnasium\nfrom gym_toys import Counter\ngymnasium.register('Mine-v0', 'my_tasks:Counter')\n"
    )
    for source, name in (("my_tasks:Mine-v0", "Mine-v0"), ("my_tasks:Counter", "my_tasks:Counter")):
        env = make(source, env_kwargs={"length": 1})
        assert (env.name, env_name(source), env.source) == (name, name, source)
        env.reset()
        assert env.step(torch.tensor([0])).terminated.item()
    with pytest.raises(ConfigError, match=r"neither registers nor defines 'Mien-v0'. Did you mean Mine-v0"):
        make("my_tasks:Mien-v0")


def test_a_module_that_fails_to_import_is_reported_with_its_line(own_folder):
    (own_folder / "my_tasks.py").write_text("\nimport a_missing_dependency\n")
    with pytest.raises(ConfigError, match=r"a_missing_dependency.*my_tasks.py:2"):
        make("my_tasks:Mine-v0")


class Slider(MujocoTask):
    def reward(self, state):
        return state.qpos[:, 0]


def test_mujoco_task_classes_go_to_the_mujoco_backend(tmp_path):
    model = tmp_path / "slider.xml"
    model.write_text(
        '<mujoco><worldbody><body><joint name="x" type="slide"/><geom size=".1"/></body></worldbody>'
        '<actuator><motor joint="x" ctrlrange="-1 1"/></actuator></mujoco>'
    )
    kwargs = {"xml_file": str(model)}
    for env in (make(Slider, env_kwargs=kwargs), make_reference(Slider(**kwargs), seed=0)):
        with env:
            assert (env.backend, env.name) == ("mujoco", env_name(Slider))
    with pytest.raises(ConfigError, match="MuJoCo task class"):
        make(Slider, backend="gymnasium")


def test_names_are_stable():
    assert env_name(Counter) == env_name(functools.partial(Counter, 2)) == "gym_toys:Counter"
    assert env_name(lambda: Counter()).endswith(":test_names_are_stable.<locals>.<lambda>")
    assert env_name("CartPole") == env_name("gymnasium:CartPole-v1") == "CartPole-v1"


SHARED = Counter()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "Hoper-v5"}, "no environment named 'Hoper-v5'. Did you mean Hopper-v5"),
        ({"env": "MiniGrid-Doorkey-8x8-v0"}, "Did you mean MiniGrid-DoorKey-8x8-v0"),
        ({"env": "MetaWorld/Reach-v3"}, r"\.\[envpool\]"),
        ({"env": "PointMaze_UMaze-v3"}, r"\.\[robotics\]"),
        ({"env": "no_such_module:Task-v0"}, "no module named 'no_such_module'"),
        ({"env": "tasks/maze.py:Maze"}, "not a module name"),
        ({"env": None}, "env must be an id"),
        ({"env": lambda: SHARED, "num_envs": 2}, "same object"),
        ({"env": lambda: None}, "must return one gymnasium.Env"),
        ({"env": lambda: 1 / 0}, r"ZeroDivisionError.*test_make.py:\d+"),
        ({"env": Counter, "backend": "native"}, "only the gymnasium backend"),
        ({"backend": "natve"}, "Did you mean native"),
        ({"backend": "mujoco"}, "does not implement"),
        ({"backend": "envpool"}, r"\.\[envpool\]"),
        ({"backend": "native", "workers": 1}, "workers is for the gymnasium backend"),
        *(({"num_envs": count}, "num_envs must be") for count in (0, 1.5, "2", True, 10**12, float("nan"))),
        ({"workers": -1}, "workers must be"),
        ({"seed": -1}, "seed must be"),
        ({"device": "tpu"}, "device must be"),
        ({"env_kwargs": [1]}, "env_kwargs must"),
        ({"env": "Pendulum-v1", "env_kwargs": {"gg": 1}}, "no argument named 'gg'.*Did you mean g"),
        ({"env": "MiniGrid-Empty-5x5-v0", "env_kwargs": {"tile_sise": 1}}, "Did you mean tile_size"),
        ({"env": "FrozenLake-v1", "env_kwargs": {"map_name": "9x9"}}, "map_name.*KeyError"),
    ],
)
def test_bad_input_gives_one_clear_error(arguments, message, without_extras):
    with pytest.raises(ConfigError, match=message):
        make(**{"env": "CartPole-v1", **arguments})


def test_list_environments(without_extras):
    ids = list_environments()
    assert list(ids) == ["native", "mujoco", "gymnasium"]
    assert "CartPole-v1" in ids["native"] and "Hopper-v5" in ids["mujoco"]
    assert {"Acrobot-v1", "BabyAI-GoToLocal-v0"} <= set(ids["gymnasium"])


def test_a_fresh_process_imports_little_prints_nothing_and_renders_headless(tmp_path, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    program = """
import ctypes.util, sys
from scoutrl.envs import make, make_reference, registry
assert not {"torch", "numba", "mujoco", "minigrid", "envpool"} & set(sys.modules)
import gymnasium
gymnasium.register("MiniGrid-Empty-5x5-v0", "gymnasium.envs.classic_control:AcrobotEnv")
assert make("MiniGrid-Empty-5x5-v0").observation_space.shape == (6,)
for name in ["HalfCheetah-v5", *["PointMaze_UMaze-v3"] * registry.installed("gymnasium_robotics")]:
    with make_reference(name, 2) as env:
        env.reset()
        if ctypes.util.find_library("EGL"):
            first, second = env.render(0), env.render(1)
            assert (first != second).any() and (first == env.render(0)).all()
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("env_kwargs", "camera"), [({}, 0), ({"default_camera_config": {"distance": 9}}, -1)]
)
def test_a_reference_video_follows_the_robot_unless_a_camera_was_chosen(env_kwargs, camera, monkeypatch):
    from scoutrl.envs.gymnasium.rendering import render_frame

    env = gym.make("Ant-v5", disable_env_checker=True, **env_kwargs)
    env.reset()
    renderer = env.unwrapped.mujoco_renderer
    monkeypatch.setattr(renderer, "render", lambda mode: torch.zeros(2, 2, 3).numpy())
    render_frame("Ant-v5", env)
    assert renderer.camera_id == camera
