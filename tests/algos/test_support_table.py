"""Every combination that the table in docs/guides/observations.md promises, or says is refused."""

import functools
import importlib.util
import itertools
from pathlib import Path

import numpy as np
import pytest
from runs import assert_identical
from toy_envs import Match

from scoutrl.algos import PPO, SAC, export_policy, load_policy
from scoutrl.core import ConfigError

pytestmark = pytest.mark.slow

_PPO = {"rollout_steps": 4, "epochs": 1, "hidden": (4,)}
_SAC = {"batch_size": 4, "warmup_steps": 0, "updates_per_step": 0.04, "hidden": (4,), "buffer_size": 200}
ALGORITHMS = {"PPO": (PPO, _PPO), "PPO with memory": (PPO, _PPO | {"memory": "gru"}), "SAC": (SAC, _SAC)}
OBSERVATIONS = {
    "Box": "box",
    "Discrete": "large_discrete",
    "MultiDiscrete": "multi_discrete",
    "MultiBinary": "multi_binary",
    "Image": "cue_in_image",
    "MiniGrid's view": "grid",
    "Text": "mission",
    "Dict and Tuple, nested": "nested",
    "Sequence, Graph, OneOf": "sequence",
}
ACTIONS = {
    "Box, bounded": "matrix",
    "Box, unbounded": "unbounded",
    "Discrete": "discrete",
    "Discrete, masked": "masked",
    "MultiDiscrete": "multi_discrete",
    "MultiBinary": "multi_binary",
    "Dict, Tuple": "tuple",
}


def documented(title):
    """For each algorithm, the rows that say yes in the table whose first column is `title`."""
    text = (Path(__file__).parents[2] / "docs/guides/observations.md").read_text(encoding="utf-8")
    table = text[text.index(f"| {title} | PPO |") :].partition("\n\n")[0]
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    assert header[1:] == list(ALGORITHMS)
    assert [row[0] for row in rows] == list(OBSERVATIONS if title == "Observations" else ACTIONS)
    return {name: [row[0] for row in rows if row[header.index(name)] == "yes"] for name in ALGORITHMS}


SEES, TAKES = documented("Observations"), documented("Actions")


def export_suffix(algorithm, observations, actions):
    """Tracing is slow, so each algorithm exports each kind of observation and of action, not each pair."""
    row, takes = SEES[algorithm].index(observations), TAKES[algorithm]
    if actions != takes[(row + list(ALGORITHMS).index(algorithm)) % len(takes)]:
        return None
    return ".onnx" if observations == "Image" and importlib.util.find_spec("onnxscript") else ".pt2"


@pytest.mark.parametrize(
    ("algorithm", "observations", "actions"), list(itertools.product(ALGORITHMS, OBSERVATIONS, ACTIONS))
)
def test_train_resume_save_load_and_export(algorithm, observations, actions, tmp_path):
    agent_class, settings = ALGORITHMS[algorithm]
    config = agent_class.Config(**settings, frame_stack=2 if observations == "Image" else 1)
    task = functools.partial(Match, OBSERVATIONS[observations], ACTIONS[actions])
    start = functools.partial(agent_class, task, config, num_envs=2, device="cpu", run_dir=tmp_path / "run")
    if observations not in SEES[algorithm] or actions not in TAKES[algorithm]:
        with pytest.raises(ConfigError, match=r"not supported|[Uu]se (PPO|ppo)"):
            start()
        assert not (tmp_path / "run").exists()
        return

    first = start()
    first.learn(1, eval_episodes=0, progress=False)
    agent = start()
    assert_identical(agent.policy.state_dict(), first.policy.state_dict())
    assert agent.learn(first.steps + 1, eval_episodes=1, progress=False)["steps"] == 2 * first.steps
    assert not agent.policy.torso.input.bias.equal(first.policy.torso.input.bias)

    agent.policy.save(tmp_path / "policy.pt")
    policy, env = load_policy(tmp_path / "policy.pt"), task()
    for seed in range(3):
        observation, info = env.reset(seed=seed)
        options = {"deterministic": True, "action_mask": info.get("action_mask")}
        action = policy.act(observation, **options)
        assert np.allclose(action, agent.policy.act(observation, **options), atol=1e-6)
        assert env.action_space.contains(action)

    if suffix := export_suffix(algorithm, observations, actions):
        # It writes nothing unless the file acts as the policy does.
        assert export_policy(policy, tmp_path / f"policy{suffix}").exists()
