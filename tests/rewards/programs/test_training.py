"""Programs inside the learners."""

import signal

import pytest
import torch
from reward_support import bound, feed, rollout
from runs import assert_same_run

from scoutrl.algos import PPO, SAC
from scoutrl.cli.main import main
from scoutrl.core.env import Field
from scoutrl.core.errors import ConfigError, StorageError, TrainingError
from scoutrl.core.run.metrics import read_metrics
from scoutrl.rewards import Sum
from scoutrl.rewards.programs import Program, ProgramError

BACKWARDS = """def reward(s, action):
    if s.x_velocity > 0:
        return {"forwards": -s.x_velocity}
    return {"task": -s.x_velocity, "effort": -0.1 * np.sum(action**2)}
"""
RECORD = """def reward(s, memory):
    memory["steps"] = memory.get("steps", 0) + 1
    best = memory.get("best", s.x_position)
    memory["best"] = max(best, s.x_position)
    return {"record": memory["best"] - best, "time": 0.01 * memory["steps"]}
"""
MAZE = """def reward(s, action, prev, memory):
    seen = memory.setdefault("seen", np.zeros((5, 5)))
    x, y = s.agent_position
    is_new = seen[int(x), int(y)] == 0
    seen[int(x), int(y)] = 1
    moved = np.median(s.agent_position[::-1] - prev.agent_position)
    return {"new": is_new, "turn": [-0.1, -0.1, 0, 0, 0, 0, 0][action], "moved": moved}
"""
STATELESS_MAZE = (
    "def reward(s, action):\n    return -np.linalg.norm(s.agent_position - [3, 3]) if action else 0"
)
LEARNERS = {
    PPO: {"rollout_steps": 10, "epochs": 1, "hidden": (8,)},
    SAC: {"warmup_steps": 8, "batch_size": 8, "buffer_size": 200, "hidden": (8,), "updates_per_step": 0.1},
}


def agent(learner, reward, env="Hopper-v5", device="cpu", **more):
    return learner(env, learner.Config(**LEARNERS[learner]), reward=reward, num_envs=2, device=device, **more)


def learn(agent, steps=100, callback=None):
    with agent:
        agent.learn(steps, eval_episodes=0, callback=callback, progress=False)


def walk(positions, ended=None):
    fields = {"x_position": torch.tensor(positions)}
    return rollout(positions, ended=ended, fields=fields, next_fields=fields)


def test_memory_lasts_one_episode():
    reward = bound(Program(source=RECORD, weight=2), num_envs=1, fields={"x_position": Field("m")})
    paid = feed(reward, walk([[1.0], [3.0], [2.0], [9.0]], ended=[[0], [0], [1], [0]]))
    assert paid.flatten().tolist() == pytest.approx([0.02, 4.04, 0.06, 0.02])
    reward.forget_episodes()
    assert feed(reward, walk([[20.0]])).item() == pytest.approx(0.02)


def test_a_subclass_can_name_another_function():
    class Factors(Program):
        function = "factors"

    reward = Factors(source="def factors(s): return {'a': s.x_position}", weight=3)
    assert bound(reward, fields={"x_position": Field("m")}).values(walk([[1.0, 2.0]]).flatten())["a"][1] == 2


@pytest.mark.parametrize("learner", LEARNERS)
def test_the_terms_replace_the_task_reward_and_are_logged(learner):
    rows = []
    learn(agent(learner, Sum(Program(source=BACKWARDS))), callback=rows.append)
    terms = {name.removeprefix("reward/"): rows[-1][name] for name in rows[-1] if name.startswith("reward/")}
    assert terms.keys() == {"task", "forwards", "program_task", "effort"}
    assert terms["task"] == 0 > terms["effort"] + terms["forwards"]


def test_ppo_learns_what_the_program_pays_for():
    reward, rows = Program(source="def reward(action): return 0 if action else -1"), []
    config = PPO.Config(rollout_steps=32, lr=1e-2, hidden=(8,))
    learn(PPO("CartPole-v1", config, reward=reward, num_envs=8, device="cpu"), 2400, rows.append)
    assert rows[0]["reward/reward"] < -0.3 < -0.1 < rows[-1]["reward/reward"]


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_run_with_memory_resumes_bit_for_bit(learner, tmp_path):
    def run(name, callback=None):
        learn(agent(learner, Program(source=RECORD), run_dir=tmp_path / name), 240, callback)

    run("whole")
    with pytest.raises(SystemExit):
        run("cut", lambda row: row["steps"] >= 100 and signal.raise_signal(signal.SIGTERM))
    assert read_metrics(tmp_path / "cut" / "metrics.jsonl")[-1]["steps"] < 240
    run("cut")
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


def test_a_moved_file_resumes_a_run_and_an_edited_one_does_not(tmp_path):
    def run(name, source):
        (tmp_path / name).write_text(source)
        learn(agent(PPO, Program(tmp_path / name), run_dir=tmp_path / "run"), 20)

    run("first.py", BACKWARDS)
    run("moved.py", BACKWARDS)
    with pytest.raises(ConfigError, match=r"reward\.source"):
        run("first.py", BACKWARDS.replace("0.1", "0.2"))


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return np.sqrt(-1 - abs(s.x_velocity))", r"Line 2: .*when s.x_velocity = .*square root"),
        ("memory['n'] = memory.get('n', 0) + 1\n    return 1 / (memory['n'] - 12)", "Line 3: .*division"),
    ],
)
def test_a_reward_that_is_not_finite_ends_training(learner, body, message):
    reward = Program(source=f"def reward(s, memory):\n    {body}")
    with pytest.raises(TrainingError, match=message):
        learn(agent(learner, reward, "HalfCheetah-v5"))


@pytest.mark.gpu
@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("source", [MAZE, STATELESS_MAZE], ids=["memory", "stateless"])
def test_graphs_pay_what_eager_execution_pays(learner, source):
    def last_terms(cuda_graphs):
        config, rows = learner.Config(**LEARNERS[learner], cuda_graphs=cuda_graphs), []
        made = learner(
            "MiniGrid-DoorKey-5x5-v0", config, reward=Program(source=source), num_envs=2, device="cuda"
        )
        learn(made, callback=rows.append)
        return {name: value for name, value in rows[-1].items() if name.startswith("reward/")}

    assert last_terms(True) == pytest.approx(last_terms(False))


@pytest.mark.parametrize(
    "data",
    [
        BACKWARDS.encode("utf-8-sig"),
        BACKWARDS.encode("utf-16"),
        BACKWARDS.replace("\n", "\r\n").encode(),
        BACKWARDS.replace("    ", "\t").encode(),
        BACKWARDS.replace("    ", "\t", 1).encode(),
        BACKWARDS.replace(" ", "\xa0").encode(),
    ],
    ids=["bom", "utf-16", "crlf", "tabs", "mixed tabs", "no-break spaces"],
)
def test_a_file_reads_the_same_however_it_was_saved(data, tmp_path):
    (tmp_path / "reward.py").write_bytes(data)
    assert Program(tmp_path / "reward.py").settings() == {"name": "program", "weight": 1, "source": BACKWARDS}


def test_mistakes_in_the_arguments(tmp_path):
    for arguments in ({}, {"path": "a.py", "source": BACKWARDS}, {"path": 3}, {"path": BACKWARDS}):
        with pytest.raises(ConfigError, match="source"):
            Program(**arguments)
    with pytest.raises(StorageError, match="Cannot read"):
        Program(tmp_path / "missing.py")
    (tmp_path / "mine.py").write_text(BACKWARDS)
    with pytest.raises(ProgramError, match=r"^Line 2: unknown field `x_velocity`.*mine\.py"):
        bound(Program(tmp_path / "mine.py"))


def test_the_command_line(tmp_path):
    (tmp_path / "mine.py").write_text(BACKWARDS)
    small = [
        "steps=16",
        "num_envs=2",
        "algo.rollout_steps=8",
        "eval_episodes=0",
        f"run_dir={tmp_path / 'run'}",
    ]
    main(["train", "env=Hopper-v5", "reward=program", f"reward.path={tmp_path / 'mine.py'}", *small])
    assert "reward/effort" in read_metrics(tmp_path / "run" / "metrics.jsonl")[-1]
