"""The base's action as a field, so that replay stores it and the base is asked once for each state."""

import copy
import dataclasses
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ...core.env import Env, Field, Seed, Step
from ...core.env_wrapper import EnvWrapper
from ...core.nn.critic_fields import CriticFields
from ...core.policy.controller import Controller
from ...core.policy.policy import PolicyState
from ...core.policy.residual import ResidualPolicy
from ...core.tree import Tree, tree_map

BASE_ACTION = "residual base action"  # with spaces, so that no task's field has this name


class BaseActionInput(CriticFields):
    """Gives batches the base's action as `privileged`. The correction is added to it, so it is raw."""

    def forward(self, fields: Mapping[str, Tensor]) -> Tensor:
        return fields[BASE_ACTION]

    def update(self, fields: Mapping[str, Tensor]) -> None:
        pass


class WithBaseAction(EnvWrapper):
    def __init__(self, env: Env, policy: ResidualPolicy) -> None:
        super().__init__(env)
        field = Field("The base's action, from -1 to 1", (policy.spec.action.size,))
        self.fields = {**env.fields, BASE_ACTION: field}
        self._policy = copy.deepcopy(policy)  # an evaluation must not disturb a controller's memory

    def reset(self, seed: Seed | None = None) -> Tree:
        obs = super().reset(seed)
        self.action, self._state = self._ask(obs, self._policy.initial_state(self.num_envs))
        return obs

    def step(self, actions: Tensor) -> Step:
        step = self.env.step(actions)
        # A time limit bootstraps from what the base would have done next.
        next_action, self._state = self._ask(step.final_obs, self._state)
        self.action = next_action
        if (ended := step.terminated | step.truncated).any():
            first = self._ask(step.obs, self._policy.initial_state(self.num_envs), ended)
            self.action, state = tree_map(
                lambda new, old: torch.where(ended.view(-1, *[1] * (new.ndim - 1)), new, old),
                first,
                (next_action, self._state),
            )
            self._state = PolicyState(*state)
        return dataclasses.replace(step, fields=_with_action(step.fields, next_action))

    def current_fields(self) -> Mapping[str, Tensor]:
        return _with_action(self.env.current_fields(), self.action)

    def state_dict(self) -> dict[str, Any] | None:
        base, env = self._policy.base, self.env.state_dict()
        if env is None or (isinstance(base, Controller) and base.has_state):
            return None
        return {"env": env, "action": self.action, "state": tuple(self._state)}

    def load_state_dict(self, state: Mapping[str, Any]) -> Tree:
        self.action, own = tree_map(
            lambda each: each.to(self.device, copy=True), (state["action"], state["state"])
        )
        self._state = PolicyState(*own)
        return self.env.load_state_dict(state["env"])

    @torch.no_grad()
    def _ask(self, obs: Tree, state: PolicyState, only: Tensor | None = None) -> tuple[Tensor, PolicyState]:
        return self._policy.base_action(obs, state, only)


def _with_action(fields: Any, action: Tensor) -> Mapping[str, Tensor]:
    return ChainMap({BASE_ACTION: action}, fields)
