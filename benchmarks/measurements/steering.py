"""Whether a goal in words, or a reward machine's state, decides what a policy does."""

from collections.abc import Iterator, Sequence
from typing import Any

from ...algos import PPO
from ...core.rollout.recording import record_episodes
from ...envs import make
from ...rewards import ONI, Machine
from ...rewards.judges.annotator import NOTHING
from ...rewards.llm import LanguageModel, LocalModel, Message, Reply
from ..json_files import Row

_EPISODES = 100
_SYMBOLIC = {"observation": "symbolic"}
_ACHIEVEMENTS = {"wood": "achievement_collect_wood", "drinks": "achievement_collect_drink"}
_ROOM = "MiniGrid-Empty-8x8-v0"
_IN_CORNER = "({0}.agent_position[0] == 6 and {0}.agent_position[1] == 1)"
_ENTERS_CORNER = f"{_IN_CORNER.format('s')} and not {_IN_CORNER.format('prev')}"
_THREE_VISITS = [
    ["none", "one", _ENTERS_CORNER, 0.1],
    ["one", "two", _ENTERS_CORNER, 0.1],
    ["two", "three", _ENTERS_CORNER, 0.1],
    ["three", "too many", _ENTERS_CORNER, -0.3],
    ["three", "done", "s.agent_position[0] == 6 and s.agent_position[1] == 6", 1.0],
]


class _ApprovesEverything:
    def settings(self) -> dict[str, Any]:
        return {"name": "approves everything"}

    def complete(self, messages: Sequence[Message], *, seed: int = 0) -> Reply:
        return Reply("no" if NOTHING in messages[-1]["content"] else "yes")


def crafter_goal(goal: str | None, steps: float, seeds: Sequence[int]) -> Iterator[Row]:
    """PPO on ONI's reward alone. Without a `goal`, every achievement is approved."""
    llm: LanguageModel = LocalModel(quantize=True) if goal else _ApprovesEverything()
    for seed in seeds:
        reward = ONI(goal or "do anything", llm, fields=["achievement_*"], wait=True)
        with PPO("Crafter-v0", env_kwargs=_SYMBOLIC, reward=reward, task_weight=0, seed=seed) as agent:
            agent.learn(steps, progress=False)
        with make("Crafter-v0", _EPISODES, env_kwargs=_SYMBOLIC) as env:
            last = record_episodes(agent.policy, env, seed, [*_ACHIEVEMENTS.values()]).steps.next_fields
        yield {"seed": seed} | {name: last[field][-1].mean().item() for name, field in _ACHIEVEMENTS.items()}


def three_visits(show: bool, steps: float, seeds: Sequence[int]) -> Iterator[Row]:
    """The share of episodes that enter a corner of an empty room exactly three times, and then the goal."""
    for seed in seeds:
        machine = Machine(edges=_THREE_VISITS, show=show)
        with PPO(_ROOM, reward=machine, task_weight=0, seed=seed) as agent:
            agent.learn(steps, progress=False)
        with make(_ROOM, _EPISODES) as env:
            played = record_episodes(agent.policy, machine.wrap(env), seed, ["stage_reward"])
        yield {
            "seed": seed,
            "success": (played.steps.next_fields["stage_reward"][-1] == 1).float().mean().item(),
        }
