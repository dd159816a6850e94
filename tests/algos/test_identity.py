"""A run notices every edit that decides its result, and no other."""

import dataclasses
import enum
import functools
import importlib
import json
import re
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from toy_envs import Constant

from scoutrl.algos import PPO, load_policy
from scoutrl.cli.main import main
from scoutrl.core import ConfigError
from scoutrl.core.run.provenance import Provenance
from scoutrl.rewards import PotentialShaping, Reward, Sum

SMALL = PPO.Config(rollout_steps=8, epochs=1, hidden=(4,))
QUIET = {"eval_episodes": 0, "progress": False}
PROJECT = {
    "task.py": """
        import argparse, logging, time
        import gymnasium as gym
        import numpy as np
        import physics
        from rules import Rules

        STEPS = 1000
        OPTIONS = {"size": 3, "steps": 1000}
        args = argparse.Namespace(wind=0.5, steps=1000)
        RESETS = []
        steps, writer = 1000, logging.FileHandler(f"{time.time_ns()}.txt", delay=True)

        class Settings:
            height, steps = 7, 1000

        class Task(Rules, gym.Env):
            observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)
            limit = 10
            opened = 0

            def reset(self, *, seed=None, options=None):
                \"""Start.\"""
                Task.opened += 1
                RESETS.append(seed)
                self.time, self.size, self.wind = 0, OPTIONS["size"], args.wind
                self.sizes = [steps for steps in (Settings.height, OPTIONS.get("size"))]
                writer.flush()
                self.bonus = float(np.loadtxt("bonus.txt"))
                with open("trace.txt", "a") as file:
                    file.write("reset")
                return np.zeros(1, np.float32), {}

            def step(self, action, scale=1):
                from late import offset
                self.time += 1
                reward = scale * physics.gain() + self.cost + offset() + self.bonus
                return np.zeros(1, np.float32), reward, False, self.time >= self.limit, {}

        def main():
            print(STEPS, OPTIONS["steps"], args.steps)
    """,
    "physics.py": "GRAVITY = 2.0\n\ndef gain():\n    return GRAVITY / 2\n\ndef unused():\n    return 5\n",
    "rules.py": "class Rules:\n    @property\n    def cost(self):\n        return 0.0\n",
    "late.py": "def offset():\n    return 0.0\n",
    "bonus.txt": "0.0\n",
}
EDITS = [
    ("task.py", "self.time += 1", "self.time += 2"),
    ("task.py", "limit = 10", "limit = 11"),
    ("task.py", "scale=1", "scale=2"),
    ("task.py", '"size": 3', '"size": 4'),
    ("task.py", "wind=0.5", "wind=0.6"),
    ("task.py", "steps = 7", "steps = 8"),
    ("task.py", "opened = 0", "opened = 5"),
    ("task.py", "Box(-1, 1", "Box(-2, 1"),
    ("physics.py", "2.0", "3.0"),
    ("physics.py", "/ 2", "/ 3"),
    ("rules.py", "0.0", "0.5"),
    ("late.py", "0.0", "0.5"),
    ("bonus.txt", "0.0", "0.5"),
]
HARMLESS = [
    ("task.py", "import physics", "# a comment\n\n\nimport physics  # another"),
    ("task.py", '"""Start."""', '"""Begin an episode."""'),
    ("task.py", "self.time >= self.limit, {}", "(self.time\n >= self.limit), {}"),
    ("task.py", "step(self, action,", "step(self, action: int,"),
    ("task.py", "1000", "5000"),
    ("physics.py", "return 5", "return 6"),
]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes the project with an edit, and imports its task as a new process would."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in PROJECT:
            sys.modules.pop(name.removesuffix(".py"), None)

    def write(edited=None, old="", new=""):
        for name, text in PROJECT.items():
            assert name != edited or old in text
            text = textwrap.dedent(text)
            (tmp_path / name).write_text(text.replace(old, new) if name == edited else text)
        forget()
        importlib.invalidate_caches()
        return importlib.import_module("task").Task

    yield write
    forget()


def code_digests(*objects):
    provenance = Provenance()
    provenance.describe(objects)
    return provenance.file_digests()


def train(env="CartPole-v1", steps=16, algorithm=PPO, **options):
    with algorithm(env, SMALL, num_envs=2, device="cpu", **{"run_dir": "run"} | options) as agent:
        resumed_at = agent.steps
        agent.learn(steps, **QUIET)
        return resumed_at


@pytest.mark.parametrize("edit", EDITS, ids=lambda edit: edit[2])
def test_an_edit_is_refused_and_its_file_named(edit, project):
    train(project())
    with pytest.raises(ConfigError, match=f"{edit[0]} has changed.*fresh=true.*allow_code_change=true"):
        train(project(*edit))


@pytest.mark.parametrize("edit", HARMLESS, ids=lambda edit: edit[2])
def test_remarks_layout_budgets_and_running_state_do_not_count(edit, project):
    task = project()
    train(task)
    assert train(task, 32) == 16
    assert train(project(*edit), 48) == 32


SNIPPETS = {
    "a converted table": ("def f(): return read('data/a.csv').to_numpy()", "data/a.csv"),
    "a joined path": ("def f(): return Path(__file__).parent / 'data' / 'a.csv'", "data/a.csv"),
    "a numbered file": ("def f(name): return open(f'data/{name}.csv')", "data/a.csv"),
    "a pattern in a folder": ("def f(folder='data'): return Path(folder).glob('*.csv')", "data/a.csv"),
    "a file beside a class": ("class f: xml_file = 'data/a.csv'", "data/a.csv"),
    "an absolute path": ("A = Path(__file__).parent / 'data/a.csv'\ndef f(): return A", "data/a.csv"),
    "an object that is updated": (
        "class P:\n def update(self): return 111\nA = P()\ndef f(): A.update()",
        "code.py",
    ),
    "its arguments": ("class P(dict): pass\nG = 111\nA = P(g=G)\ndef f(): A.update()", "code.py"),
    "an enum's method": (
        "import enum\nclass E(enum.Enum):\n A = 1\n def pay(self): return 111\ndef f(a=E.A): a.pay()",
        "code.py",
    ),
    "a network's weights": (
        "import torch\nA = torch.nn.Linear(1, 1, False)\nA.weight.data.fill_(111)\ndef f(x): return A(x)",
        "code.py",
    ),
    "an environment variable": (
        "import os\nos.environ['LEVEL'] = '111'\ndef f(): return os.getenv('LEVEL')",
        "code.py",
    ),
    "a global output": ("A = 'data/a.csv'\ndef f(): open(A, 'a')", None),
    "a local output": ("def f(x):\n a = Path('data') / 'a.csv'\n x.to_csv(a)", None),
    "an output kept in an attribute": (
        "class f:\n def __init__(self, to='data/a.csv'): self.a = Path(to)\n def g(self): self.a.open('w')",
        None,
    ),
}


@pytest.mark.parametrize("name", SNIPPETS)
def test_what_code_reads_counts_wherever_the_project_is_and_what_it_writes_does_not(
    name, tmp_path, monkeypatch
):
    code, counted = SNIPPETS[name]
    monkeypatch.setenv("LEVEL", "")

    def digests(folder, *edited):
        (tmp_path / folder / "data").mkdir(parents=True)
        for file, text in {"code.py": f"from pathlib import Path\n{code}", "data/a.csv": "111"}.items():
            (tmp_path / folder / file).write_text(text.replace("111", "222") if file in edited else text)
        spec = importlib.util.spec_from_file_location("snippet", tmp_path / folder / "code.py")
        monkeypatch.setitem(sys.modules, "snippet", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return code_digests(module.f)

    first = digests("first")
    assert digests("moved") == first
    assert (digests("edited", counted or "data/a.csv") != first) == bool(counted)


def test_one_key_goes_on_and_another_starts_again(project, tmp_path):
    train(project())
    assert train(project(*EDITS[0]), 32, allow_code_change=True) == 16
    assert train(project(*EDITS[0]), 48) == 32
    kept = (tmp_path / "run" / "checkpoint.pt").read_bytes()
    with pytest.raises(ConfigError, match="no_such_argument"):
        train(project(), fresh=True, env_kwargs={"no_such_argument": 1})
    assert train(project(), fresh=True) == 0
    assert (tmp_path / "run.old-1" / "checkpoint.pt").read_bytes() == kept


def test_with_a_derived_directory_edited_code_is_a_run_of_its_own(project, tmp_path, capsys):
    def returns(*edit):
        project(*edit)
        main(["train", "env=task:Task", "steps=16", "algo.rollout_steps=2", "eval_episodes=1", "plot=false"])
        return float(capsys.readouterr().out.partition("return ")[2].split()[0])

    doubled = "task.py", "scale=1", "scale=2"
    assert [returns(), returns(*doubled), returns(), returns(*doubled)] == [10, 20, 10, 20]
    assert len(list((tmp_path / "runs").iterdir())) == 2


def test_swept_budgets_are_separate_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = (
        "train -m env=CartPole-v1 steps=32,16 num_envs=2 algo.rollout_steps=4 eval_episodes=0 plot=false"
    )
    main(command.split())
    assert sorted(json.loads(file.read_text())["steps"] for file in tmp_path.glob("runs/*/summary.json")) == [
        16,
        32,
    ]


def test_with_a_derived_directory_an_edited_program_is_a_run_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for value in (1, 2, 3, 2):
        (tmp_path / "reward.py").write_text(f"def reward(s):\n    return {value}\n")
        command = "train env=CartPole-v1 reward=program reward.path=reward.py steps=8 num_envs=2"
        main([*command.split(), "algo.rollout_steps=4", "eval_episodes=0", "plot=false"])
    rows = [json.loads(file.read_text()) for file in tmp_path.glob("runs/*/metrics.jsonl")]
    assert sorted(row["reward/reward"] for row in rows) == [1, 2, 3]


class Near(Reward):
    def __init__(self, target, **options):
        super().__init__(**options)
        self._target, self.noise = target, np.random.default_rng().normal()

    def score(self, batch):
        return torch.zeros_like(batch.reward)


class Tabled(Constant):
    def __init__(self, table=None):
        super().__init__()


class Weighted(PPO):
    def __init__(self, *arguments, beta, **options):
        super().__init__(*arguments, **options)


class Guided(PPO):
    def __init__(self, *arguments, dataset, **options):
        super().__init__(*arguments, **options)


class Learns(Near):
    def update(self, rollout):
        return {}


def pretrained(value):
    return torch.nn.Linear(1, 1, bias=False).apply(lambda layer: layer.weight.data.fill_(value))


class Encoder(torch.nn.Module):
    def __init__(self, value):
        super().__init__()
        self._scale, self.layer = [value], torch.nn.Linear(4, 4)

    def forward(self, obs):
        return self.layer(obs)


def set_later(value):
    reward = Near(0)
    reward.scale = value
    return reward


def frame(value):
    return pytest.importorskip("pandas").DataFrame({"price": np.arange(100.0) + value, "name": "a"})


ARGUMENTS = {
    "private": lambda value: {"reward": Near(value)},
    "passed on": lambda value: {"reward": Near(0, weight=value)},
    "array": lambda value: {"reward": Near(np.r_[np.zeros(5000), value])},
    "nested": lambda value: {"reward": Sum(Near(torch.full((50,), value)))},
    "set later": lambda value: {"reward": set_later(value)},
    "closure": lambda value: {"reward": PotentialShaping(lambda s: value * s.obs[:, 0])},
    "factory": lambda value: {"env": lambda: Tabled(value)},
    "partial": lambda value: {"env": functools.partial(Tabled, {value})},
    "table": lambda value: {"env": Tabled, "env_kwargs": {"table": frame(value)}},
    "generator": lambda value: {"env": Tabled, "env_kwargs": {"table": np.random.default_rng(value)}},
    "dynamics model": lambda value: {"env": Tabled, "env_kwargs": {"table": pretrained(value)}},
    "reward model": lambda value: {"reward": Near(pretrained(value))},
    "untrained model": lambda value: {"reward": Sum(Learns(torch.nn.Linear(1, value)))},
    "own dataset": lambda value: {"algorithm": functools.partial(Guided, dataset=[value])},
    "encoder": lambda value: {"encoder": Encoder(value)},
    "algorithm": lambda value: {"algorithm": functools.partial(Weighted, beta=value)},
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_arguments_count_as_they_were_passed(name, tmp_path):
    train(run_dir=tmp_path, **ARGUMENTS[name](1))
    assert train(run_dir=tmp_path, **ARGUMENTS[name](1)) == 16
    with pytest.raises(ConfigError, match="was trained with other"):
        train(run_dir=tmp_path, **ARGUMENTS[name](2))


Mode = enum.Enum("Mode", "EARLY LATE")


class Configured(PPO):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Config(PPO.Config):
        mode: Mode
        layer: type = torch.nn.Tanh
        folder: Path = Path("notes")


def test_a_users_config_may_hold_objects_and_lack_defaults(tmp_path):
    def agent(mode):
        return Configured(
            "CartPole-v1", Configured.Config(**SMALL.explicit(), mode=mode), num_envs=2, run_dir=tmp_path
        )

    (first := agent(Mode.EARLY)).learn(16, **QUIET)
    assert (agent(Mode.EARLY).steps, agent(Mode.EARLY).config) == (16, first.config)
    with pytest.raises(ConfigError, match=r"algo\.mode was"):
        agent(Mode.LATE)


def test_a_class_with_the_name_of_ours_does_not_take_its_run(tmp_path):
    train(run_dir=tmp_path)
    with pytest.raises(ConfigError, match="another class of the same name"):
        train(run_dir=tmp_path, algorithm=type("PPO", (PPO,), {"__module__": __name__}))


class Discounted(Near):
    def bind(self, context):
        self.gamma = context.gamma


def test_a_reward_that_was_bound_before_resumes_its_run(tmp_path):
    reward = Discounted(0)
    assert [train(run_dir=tmp_path, reward=reward) for _ in range(2)] == [0, 16]


def test_an_argument_is_recorded_and_named(tmp_path):
    train(run_dir=tmp_path, reward=Near(1))
    assert (
        yaml.safe_load((tmp_path / "config.yaml").read_text())["identity"]["reward"]["value"]["target"] == 1
    )
    with pytest.raises(ConfigError, match=r"reward\.target was 1, not 2"):
        train(run_dir=tmp_path, reward=Near(2))


def test_code_without_a_source_file_is_told_apart():
    def digests(body):
        exec(f"def make():\n    return {body}\n", space := {"__name__": "__main__", "SIZE": 3})
        return code_digests(space["make"])

    assert digests("SIZE + 1") == digests("SIZE+1  # same") != digests("SIZE + 2")


def test_our_own_code_has_no_digest():
    assert code_digests(PPO, PotentialShaping("x"), torch.nn.Linear(2, 2)) == {}


def test_a_larger_budget_stretches_the_schedule(tmp_path):
    rows = []
    agent = PPO("CartPole-v1", PPO.Config(rollout_steps=8, epochs=1, lr=1.0e-3), num_envs=2)
    agent.learn(32, progress=False)
    agent.learn(320, log_every=1, callback=rows.append, progress=False)
    assert rows[0]["lr"] == pytest.approx(1e-3 * (1 - 0.95 * 32 / 320))


def test_a_replaced_policy_is_refused_and_the_named_way_trains_it(tmp_path):
    train(run_dir=tmp_path)
    agent = PPO("CartPole-v1", SMALL, num_envs=2, seed=1)
    own, agent.policy = agent.policy, load_policy(tmp_path)
    with pytest.raises(ConfigError, match=r"agent\.policy\.load_state_dict"):
        agent.learn(16, progress=False)
    agent.policy = own
    agent.policy.load_state_dict(load_policy(tmp_path).state_dict())
    agent.learn(16, progress=False)
    moved = [
        (a - b).abs().max() for a, b in zip(own.parameters(), load_policy(tmp_path).parameters(), strict=True)
    ]
    assert 0 < max(moved) < 0.01


@pytest.mark.parametrize("reward", [None, Near(0)])
def test_an_intrinsic_head_that_nothing_feeds_is_refused(reward):
    with pytest.raises(ConfigError, match='stream = "intrinsic"'):
        PPO("CartPole-v1", PPO.Config(intrinsic_head=True), reward=reward).learn(1, progress=False)


def test_an_acronym_is_one_word_and_a_run_with_its_old_spelling_resumes(tmp_path, monkeypatch):
    class EpisodicKNN(Reward):
        def score(self, batch):
            return batch.reward

    def agent():
        config = PPO.Config(rollout_steps=4, epochs=1)
        return PPO("CartPole-v1", config, reward=EpisodicKNN(), num_envs=2, run_dir=tmp_path)

    with monkeypatch.context() as old:
        old.setattr("scoutrl.core.reward._WORD_BOUNDARY", re.compile("(?=[A-Z])"))
        agent().learn(8, eval_episodes=0, progress=False)
    assert "episodic_k_n_n" in (tmp_path / "config.yaml").read_text()
    assert (agent().steps, EpisodicKNN().name) == (8, "episodic_knn")
