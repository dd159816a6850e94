"""How well a legged robot follows its commands, and what randomised physics costs."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from ...algos import PPO
from ...core.env import Env
from ...core.policy import Policy
from ...core.seeding import branch
from ...envs import make
from ..json_files import Row

_EPISODES = 100
_NOMINAL = {"mass": 1, "friction": 1, "push_speed": 0}
_CONDITIONS = {"nominal": _NOMINAL, "perturbed": {}}
"""Changes to the task's parameters, which by default vary the physics and push the robot."""
_EXTREMES = {
    f"mass {mass}, friction {friction}": {"mass": mass, "friction": friction, "push_speed": 1}
    for mass in (0.7, 1.3)
    for friction in (0.7, 1.3)
}

_ENVS, _ROUNDS, _STEPS_A_ROUND = 32, 20, 10
_FACTORS = ("each_mass", "friction", "damping", "armature", "gain")


def judge(policy: Policy | None, env: Env, seed: int) -> Row:
    """The mean errors and the share of falls, over one episode in each environment.

    Without a policy, every action is 0.
    """
    action = torch.zeros(env.num_envs, *(env.action_space.shape or ()))
    obs = env.reset(branch(seed, "evaluation"))
    memory = policy.initial_state(env.num_envs) if policy else None
    running = torch.ones(env.num_envs, dtype=torch.bool)
    totals = torch.zeros(4, dtype=torch.float64)
    while running.any():
        if policy and memory is not None:
            action, memory = policy.act_batch(obs, memory)
        step = env.step(action)
        counted = [running, step.terminated, step.fields["tracking_error"], step.fields["turning_error"]]
        totals += torch.stack(counted)[:, running].sum(1)
        obs, running = step.obs, running & ~step.true.ended
    steps, falls, tracking, turning = totals.tolist()
    return {
        "tracking error": tracking / steps,
        "turning error": turning / steps,
        "falls": falls / env.num_envs,
    }


def train_and_judge(
    env: str,
    steps: int,
    seed: int = 0,
    randomised: bool = True,
    settings: Mapping[str, Any] | None = None,
    extremes: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
) -> Iterator[Row]:
    """Train PPO, and judge it under each condition. With no `steps`, act with zeros."""
    policy, kwargs = None, dict(env_kwargs or {})
    if steps:
        config = PPO.Config(**settings or {})
        training = kwargs | {"parameters": {} if randomised else _NOMINAL}
        with PPO(env, config, seed=seed, env_kwargs=training, device="cpu") as agent:
            agent.learn(steps, progress=False)
        policy, steps = agent.policy, agent.steps
    for condition, parameters in (_CONDITIONS | (_EXTREMES if extremes else {})).items():
        with make(env, _EPISODES, env_kwargs=kwargs | {"parameters": parameters}) as batch:
            yield {"steps": steps, "seed": seed, "physics": condition, **judge(policy, batch, seed)}


def randomisation_cost(envs: Sequence[str]) -> Iterator[Row]:
    """Stepping with five kinds of factor against none. Random actions end episodes often, the worst case."""
    for env in envs:
        unrandomised = {"mass": None, "friction": None}
        batches = [
            make(env, _ENVS, env_kwargs={"parameters": unrandomised | factors})
            for factors in ({}, dict.fromkeys(_FACTORS, (0.7, 1.3)))
        ]
        generator, seconds = torch.Generator().manual_seed(0), [0.0, 0.0]
        shape = (_ROUNDS, _STEPS_A_ROUND, _ENVS, *(batches[0].action_space.shape or ()))
        for batch in batches:
            batch.reset()
        # They take turns, so that a drift in the machine's speed reaches both.
        for actions in 2 * torch.rand(shape, generator=generator) - 1:
            for index, batch in enumerate(batches):
                started = time.perf_counter()
                for action in actions:
                    batch.step(action)
                seconds[index] += time.perf_counter() - started
        yield {"env": env, "speed lost": 1 - seconds[0] / seconds[1]}
