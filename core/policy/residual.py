"""A frozen base, and a network that corrects its actions by a bounded amount."""

import copy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import ConfigError
from ..files import load_tensors
from ..nn.distributions import Gaussian
from ..nn.features import Features
from ..nn.networks import Torso
from ..tree import Tree, tree_from_items, tree_get
from .controller import Controller
from .policy import Policy, PolicyState
from .spec import POLICY_FORMAT, PolicySpec


def corrected(base_action: Tensor, correction: Gaussian, max_correction: float) -> Gaussian:
    """Both actions are on the scale of [-1, 1]. The sum is clipped only on its way to the environment."""
    return Gaussian(base_action + max_correction * correction.mean, correction.log_std)


class ResidualPolicy(Policy):
    """Its layers read the observation and the base's action. Its state is that of the base."""

    def __init__(
        self,
        spec: PolicySpec,
        encoder: nn.Module | None = None,
        *,
        base: Policy | Callable[..., Any],
        max_correction: float,
    ) -> None:
        super().__init__(spec, encoder)
        self.max_correction = max_correction
        self.torso = Torso(self.preprocessor, spec.hidden, spec.activation, spec.action.size)
        head: Any = self.head
        nn.init.zeros_(head.layer.weight)  # so that it begins as the base itself
        self.base: Policy | Controller
        if isinstance(base, Policy):
            self.base = copy.deepcopy(base).requires_grad_(False)
        else:
            self.base = Controller(base, spec.action)

    @property
    def stateful_part(self) -> Policy:
        return self.base if isinstance(self.base, Policy) else self

    def initial_state(self, rows: int) -> PolicyState:
        if isinstance(self.base, Policy):
            return self.base.initial_state(rows)
        return PolicyState(torch.zeros(rows, 1, device=self.device), ())  # 1 once the episode has begun

    def base_action(
        self, obs: Tree, state: PolicyState, only: Tensor | None = None
    ) -> tuple[Tensor, PolicyState]:
        """In the policy's form, with the next state. Rows outside `only` may hold anything."""
        if isinstance(self.base, Policy):
            distribution, state = self.base(obs, state)
            action = self.base.to_env(distribution.mode())
        else:
            assert state.memory is not None
            visible = tree_from_items((leaf.path, tree_get(obs, leaf.path)) for leaf in self.spec.leaves)
            action = self.base(visible, state.memory[:, 0] == 0, only)
            state = PolicyState(torch.ones_like(state.memory), ())
        return self.to_env.invert(action), state

    def forward(self, obs: Tree, state: PolicyState, mask: Tensor | None = None) -> tuple[Any, PolicyState]:
        base_action, state = self.base_action(obs, state)
        features = self.preprocessor(obs)._replace(privileged=base_action)
        return self.distribution(features)[0], state

    def distribution(
        self,
        features: Features,
        mask: Tensor | None = None,
        memory: Tensor | None = None,
        starts: Tensor | None = None,
    ) -> tuple[Any, Tensor | None]:
        """`features.privileged` is the base's action."""
        assert features.privileged is not None
        correction = self.head(self.torso(features.for_critic()))
        return corrected(features.privileged, correction, self.max_correction), None

    def hidden_units(self, features: Features) -> list[Tensor]:
        return super().hidden_units(features.for_critic())

    def description(self) -> dict[str, Any]:
        base = self.base.description() if isinstance(self.base, Policy) else None
        return super().description() | {"residual": {"base": base, "max_correction": self.max_correction}}


def read_policy(file: Path, encoder: nn.Module | None, controller: Callable[..., Any] | None) -> Policy:
    """A policy of either kind. A file holds no code, so a residual on a controller is given that again."""
    saved = load_tensors(file, "policy", POLICY_FORMAT)
    residual = saved.get("residual")
    needs_controller = isinstance(residual, Mapping) and residual.get("base") is None
    if needs_controller and not callable(controller):
        raise ConfigError(
            f"{file} corrects a Python controller, whose code it lacks. Use load_policy(…, base=controller)."
        )
    if controller is not None and not needs_controller:
        raise ConfigError(f"{file} does not correct a Python controller, so leave base= out.")

    def build(spec: PolicySpec, encoder: nn.Module | None) -> Policy:
        if residual is None:
            return Policy(spec, encoder)
        base = controller or Policy(PolicySpec.from_dict(residual["base"]["spec"]))
        return ResidualPolicy(spec, encoder, base=base, max_correction=residual["max_correction"])

    return Policy.from_saved(saved, file, encoder, build)
