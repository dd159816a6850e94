"""The manual's commands and Python, run at a small size. A block after `<!-- fragment -->` is left out."""

import importlib.util
import re
import runpy
import shlex
import shutil
from importlib import resources
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pytest
import stable_baselines3
from design_support import Scripted, program
from gymnasium.envs.mujoco import MujocoEnv

from scoutrl.algos import PPO, SAC, Agent, PolicySearch
from scoutrl.algos.offline.agent import OfflineAgent
from scoutrl.cli.main import main
from scoutrl.cli.registry import METHODS, reward_configs
from scoutrl.envs import registry
from scoutrl.envs.mujoco import MujocoTask
from scoutrl.envs.mujoco.base import TaskEnv
from scoutrl.rewards.learned import preferences

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(?<!<!-- fragment -->\n)^```(sh|python|yaml|xml)\n(.*?)^```", re.DOTALL | re.MULTILINE)
SMALLER = {
    "train": ["plot=false", "device=cpu"],
    "eval": ["episodes=1", "max_steps=5"],
    "collect": ["steps=60"],
    "compare": ["episodes=2"],
    "design": ["rounds=1", "candidates=1", "episodes=2", "device=cpu"],
    "report": ["repetitions=100"],
    "bench": ["dry_run=true"],
}
EXTRAS = {
    r"collect[ (]|\bdata/": "minari",
    r"PointMaze|data/(maze|successes)|reset_free": "gymnasium_robotics",
    r"Crafter": "crafter",
    r"onnx": "onnxscript",
    r"backend=.?warp": "mujoco_warp",
    r"backend=.?envpool|MetaWorld": "envpool",
    r"launcher=ray": "ray",
    r"launcher=(submitit|slurm)": "submitit",
    r"sweeper=optuna": "optuna",
}
"""What a command or block mentions, and the optional package without which its page stops there."""


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def write_log(name):
    """Of a walker."""
    columns = {"observations": np.random.default_rng(0).normal(size=(200, 17)), "actions": np.zeros((200, 6))}
    columns |= {
        "rewards": np.ones(200),
        "terminals": np.arange(200) % 10 == 9,
        "timeouts": np.zeros(200, bool),
    }
    with h5py.File(name, "w") as file:
        file.update(columns)


def write_table(name, header):
    Path(name).write_text(
        header + "".join(f"\n{n // 10},{n},{n % 7},{n % 3},{n % 2},1,{n % 10 // 9}" for n in range(200))
    )


def collect(env):
    return lambda name: command(f"scoutrl collect run=random env={env} out={name}")


def write_sb3_agent(name):
    stable_baselines3.PPO("MlpPolicy", "Hopper-v5", device="cpu").save(name)


def write_demonstrations(name):
    arrays = {"observations": np.zeros((40, 3)), "actions": np.zeros((40, 1)), "rewards": np.zeros(40)}
    np.savez(name, **arrays, terminals=np.zeros(40, bool), timeouts=np.arange(40) % 4 == 3)


def run(overrides):
    return lambda name: command(f"scoutrl train {overrides} run_dir={name}")


FILES = {
    "logs.csv": lambda name: write_table(name, "episode,obs_0,obs_1,obs_2,action,reward,terminated"),
    "log.csv": lambda name: write_table(name, "episode,x,y,joint_1,action,score,terminated"),
    "logs.hdf5": write_log,
    "demonstrations.npz": write_demonstrations,
    "forward.npz": lambda _: runpy.run_path("examples/reset_free.py", run_name="__main__"),
    "agent.zip": write_sb3_agent,
    "data/maze": collect("PointMaze_UMaze-v3"),
    "data/successes": collect("PointMaze_UMaze-v3 fields=[]"),
    "runs/hopper": run("env=Hopper-v5"),
    "my_reward.py": lambda name: Path(name).write_text("def reward(s):\n    return -s.x_velocity"),
}
"""What the pages take for granted that a reader has."""


def command(line):
    verb, *words = shlex.split(line, comments=True)[1:]
    smaller = SMALLER.get(verb, [])
    replaced = [word.partition("=")[0] for word in smaller] + ["episodes"] * (verb == "collect")
    words = [word for word in words if word.partition("=")[0] not in replaced]
    for word in words if verb != "bench" else ():
        for name, make in FILES.items():
            is_read = re.search(rf"[=\[,]{re.escape(name)}\b", word) and not word.startswith(
                ("out=", "run_dir=")
            )
            if is_read and not Path(name).exists():
                make(name)
    if launcher := [word for word in words if re.match("hydra[./]launcher", word)]:
        main([verb, *launcher, "--cfg", "hydra", "-p", "hydra.launcher"])  # other tests start the launchers
    words = [re.sub(r"n_trials=\d+", "n_trials=1", word) for word in words if word not in launcher]
    main([verb, *(re.sub(r"^(seed=\d+),.*", r"\1", word) for word in words), *smaller])


@pytest.fixture
def small(monkeypatch, tmp_path):
    """One short iteration of each learner, and a model that always gives the same program."""

    def capped(owner):
        learn = owner.learn

        def shortened(self, steps=None, **options):
            if isinstance(self, OfflineAgent) and owner is Agent:
                return learn(self, steps, **options)
            options |= {"eval_episodes": 1} | ({"online_steps": 1} if options.get("online_steps") else {})
            needs_a_round = owner is Agent and getattr(self.objective.reward, "teacher", "") == "scripted"
            return learn(self, 448 if needs_a_round else 1, **options)

        monkeypatch.setattr(owner, "learn", shortened)

    def narrowed(algorithm, **settings):
        preset = algorithm.preset

        def smaller(*arguments, **options):
            return preset(*arguments, **options).but(num_envs=4, **settings)

        monkeypatch.setattr(algorithm, "preset", staticmethod(smaller))

    for owner in (Agent, OfflineAgent, PolicySearch):
        capped(owner)
    for body in ("HalfCheetah", "Ant", "Hopper", "Walker2d"):
        # In both, or the task would count as redefined and lose its fast backend.
        for specs in (gymnasium.registry, registry._shipped("gymnasium")):
            monkeypatch.setattr(specs[f"{body}-v5"], "max_episode_steps", 60)
    monkeypatch.setattr("scoutrl.algos.offline.dynamics._UPDATES_IN_AN_EPOCH", 1)
    monkeypatch.setattr("scoutrl.algos.warm_start.distillation._UPDATES", 1)
    monkeypatch.setattr("scoutrl.algos.dcrl_me.Teacher.learn", lambda *_: {})
    monkeypatch.setattr(preferences, "_FIRST_ROUND", 0)
    monkeypatch.setattr(preferences, "_MOST_UPDATES", 1)
    monkeypatch.setattr(preferences.Preferences, "plan", lambda *_: None)  # a run may end before any label
    narrowed(PPO, rollout_steps=8, epochs=1)
    narrowed(SAC, buffer_size=1000)
    learn = stable_baselines3.PPO.learn
    monkeypatch.setattr(
        stable_baselines3.PPO, "learn", lambda model, steps: learn(model, 1, lambda *_: False)
    )
    for drawn in (TaskEnv, MujocoEnv):
        monkeypatch.setattr(drawn, "render", lambda *_: np.zeros((16, 16, 3), np.uint8))
    monkeypatch.setattr(MujocoTask, "max_episode_steps", 60)
    model = Scripted(*[program("-s.x_velocity")] * 50)
    monkeypatch.setattr("scoutrl.cli.verbs.design.build_model", lambda node: model)
    for name in ("LocalModel", "OpenAIModel"):
        monkeypatch.setattr(f"scoutrl.rewards.llm.{name}", lambda *_, **__: model)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("examples", "rewards"):
        Path(name).symlink_to(ROOT / name)
    shutil.copy(resources.files("gymnasium.envs.mujoco") / "assets" / "hopper.xml", "robot.xml")


@pytest.mark.parametrize("page", PAGES, ids=name_of)
@pytest.mark.usefixtures("small")
def test_its_commands_and_python_run(page):
    names = {"__name__": "__main__", "__file__": "page.py"}
    for language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if file := re.match(r"(?:#|<!--) (\S+\.(py|yaml|xml))( -->)?\n", text):
            Path(file[1]).write_text(text)
            continue
        lines = [line for line in text.replace("\\\n", " ").splitlines() if line.startswith("scoutrl ")]
        for piece in {"sh": lines, "python": [text], "yaml": []}[language]:
            for mention, package in EXTRAS.items():
                if re.search(mention, piece) and not importlib.util.find_spec(package):
                    pytest.skip(f"could not import '{package}', which the rest of the page needs")
            try:
                command(piece) if language == "sh" else exec(piece, names)
            except (SystemExit, Exception) as error:
                raise AssertionError(f"{piece}\n{error}") from error


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_its_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                path
            )


def test_the_generated_pages_are_up_to_date(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs" / "tools")
    pages = runpy.run_path(str(ROOT / "docs" / "tools" / "generate.py"))["generated_pages"]()
    settings = pages[ROOT / "docs" / "reference" / "algorithm-settings.md"]
    assert "| `gae_lambda` | `0.95` |" in settings
    assert settings.count("The hidden layers of the policy, and of each value network.") == 1
    stale = [page.name for page, text in pages.items() if page.read_text(encoding="utf-8") != text]
    assert not stale, "Run `make docs`."


def test_every_algorithm_and_reward_is_among_the_choices():
    pages = [ROOT / "docs" / "choosing.md", *(ROOT / "docs" / "methods").glob("*.md")]
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    assert not [name for name in (*METHODS, *reward_configs()) if not re.search(rf"[`=]{name}\b", text)]
