"""An environment that runs a machine beside its task, and can show the machine's state to the policy."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import torch
from gymnasium import spaces
from torch import Tensor

from ...core.env import Env, Field, FieldValues, Seed, Step
from ...core.env_wrapper import EnvWrapper, obs_with, require_raw_observations, space_with
from ...core.errors import ConfigError, TrainingError
from ...core.tree import Tree
from ..programs import ProgramError
from .definition import Definition

STAGE, STAGE_REWARD = "stage", "stage_reward"
_FIELDS = {
    STAGE: Field("The state of the reward machine, counted from 0"),
    STAGE_REWARD: Field("What the reward machine paid for the step"),
}


def space_with_stage(space: gym.Space[Any], machine: str) -> spaces.Dict:
    return space_with(space, {STAGE: spaces.Discrete(len(Definition.from_text(machine).states))})


class MachineEnv(EnvWrapper):
    """A step takes the first edge from the present state whose condition holds, and else stays."""

    def __init__(self, env: Env, definition: Definition, *, is_shown: bool) -> None:
        super().__init__(env)
        keys = env.observation_space.keys() if isinstance(env.observation_space, spaces.Dict) else ()
        if not _FIELDS.keys().isdisjoint([*env.fields, *keys]):
            raise ConfigError(
                f"A reward machine needs the names {' and '.join(_FIELDS)}, and {env.name} or another "
                "machine has one. Rename the task's own."
            )
        if is_shown:
            require_raw_observations(env, "A machine's state")
        try:
            self._conditions = definition.conditions(env.fields, env.action_space)
        except ProgramError as error:
            raise ConfigError(
                f"The reward machine does not fit {env.name} on the {env.backend} backend: {error}"
            ) from error
        self.fields = {**env.fields, **_FIELDS}
        if is_shown:
            self.machine = definition.to_text()
            self.observation_space = space_with_stage(env.observation_space, self.machine)
        states, edges = definition.states, definition.edges
        self._starts = torch.tensor([states.index(edge.start) for edge in edges], device=self.device)
        self._ends = torch.tensor([states.index(edge.end) for edge in edges], device=self.device)
        self._rewards = torch.tensor([edge.reward for edge in edges], device=self.device)
        self._stage = torch.zeros(env.num_envs, dtype=torch.int64, device=self.device)

    def reset(self, seed: Seed | None = None) -> Tree:
        self._stage = torch.zeros_like(self._stage)
        return self._shown(super().reset(seed), self._stage)

    def step(self, actions: Tensor) -> Step:
        current = self.env.current_fields()
        before = {name: current[name].clone() for name in self._conditions.fields}
        step = self.env.step(actions)
        after = {name: step.fields[name] for name in before}
        holds = self._conditions.table(after, torch.as_tensor(actions, device=self.device), before)
        if len(others := holds[(holds != 0) & (holds != 1)]):
            raise TrainingError(
                f"A condition of the reward machine gave {others[0].item():g}. Each must be true or false, "
                "such as s.x > 0.9."
            )
        moves, edge = ((holds != 0) & (self._starts == self._stage[:, None])).max(1)
        reached = torch.where(moves, self._ends[edge], self._stage)
        self._stage = reached.masked_fill(step.terminated | step.truncated, 0)
        return dataclasses.replace(
            step,
            obs=self._shown(step.obs, self._stage),
            final_obs=self._shown(step.final_obs, reached),
            fields=self._with_own(step.fields, reached, moves * self._rewards[edge]),
        )

    def current_fields(self) -> Mapping[str, Tensor]:
        return self._with_own(self.env.current_fields(), self._stage, torch.zeros_like(self._stage))

    def state_dict(self) -> dict[str, Any] | None:
        state = self.env.state_dict()
        return None if state is None else {"task": state, STAGE: self._stage.cpu()}

    def load_state_dict(self, state: Mapping[str, Any]) -> Tree:
        self._stage = state[STAGE].to(self.device, copy=True)
        return self._shown(self.env.load_state_dict(state["task"]), self._stage)

    def _shown(self, obs: Tree, stage: Tensor) -> Tree:
        return obs_with(obs, {STAGE: stage}) if self.machine else obs

    def _with_own(self, of_task: Mapping[str, Tensor], stage: Tensor, reward: Tensor) -> FieldValues:
        own = {STAGE: stage, STAGE_REWARD: reward}
        return FieldValues(self.fields, lambda name: own[name].float() if name in own else of_task[name])
