"""What training added to a policy's observations, added again wherever that policy plays."""

from typing import Any

import gymnasium as gym

from ..core.env import Env
from ..core.policy import Policy
from ..envs.previous_step import PreviousStepEnv, space_with_previous_step
from .machines.definition import Definition
from .machines.env import MachineEnv, space_with_stage
from .surprise import TurnsEnv, space_with_turns


def as_trained(policy: Policy | None, env: Env) -> Env:
    """`env`, showing all that `policy` was trained to see."""
    if policy is None:
        return env
    spec, env = policy.spec, with_machine(policy, env)
    if spec.turn_steps and not env.turn_steps:
        env = TurnsEnv(env, spec.turn_steps)
    if spec.previous_step and not env.shows_previous_step:
        env = PreviousStepEnv(env)
    return env


def with_machine(policy: Policy | None, env: Env) -> Env:
    """`env`, showing the state of the reward machine that `policy` reads, if it reads one."""
    if policy is None or not policy.spec.machine or env.machine:
        return env
    return MachineEnv(env, Definition.from_text(policy.spec.machine), is_shown=True)


def space_as_trained(policy: Policy, observations: gym.Space[Any], actions: gym.Space[Any]) -> gym.Space[Any]:
    """The observation space of `as_trained`, for an environment with these spaces."""
    spec = policy.spec
    if spec.machine:
        observations = space_with_stage(observations, spec.machine)
    if spec.turn_steps:
        observations = space_with_turns(observations)
    return space_with_previous_step(observations, actions) if spec.previous_step else observations
