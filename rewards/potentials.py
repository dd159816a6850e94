"""Potentials that come from elsewhere: a program, or the value function of an earlier run."""

import dataclasses
import hashlib
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..core.critics import CriticEnsemble
from ..core.errors import ConfigError, StorageError, TrainingError
from ..core.files import PathLike
from ..core.networks import ValueNetwork, seeded_initialization
from ..core.policy import Policy
from ..core.returns import RewardScaler
from ..core.reward import RewardContext
from ..core.run_directory import RunDirectory
from ..core.text import read_text
from ..core.transition import Transition
from ..core.tree import Tree
from .programs import ProgramError, compile_reward


class ProgramPotential:
    """The function `potential(s)` of a file, or else its `reward(s)`."""

    def __init__(self, path: PathLike) -> None:
        self._file = Path(path).expanduser()
        self._source = read_text(self._file)

    def bind(self, context: RewardContext) -> tuple[str, ...]:
        """Returns the fields that it reads."""
        function = "potential" if re.search(r"^def potential\b", self._source, re.M) else "reward"
        try:
            self._program = compile_reward(
                self._source, context.fields, action_shape=context.action_space.shape, function=function
            )
            if self._program.uses_memory or not self._program.fields:
                raise ProgramError("it uses `memory`, or reads no field.")
            self._program(
                {
                    name: torch.zeros(1, *context.fields[name].shape, device=context.device)
                    for name in self._program.fields
                }
            )
        except ProgramError as error:
            raise ConfigError(
                f"{self._file} is no potential, which is a function of `s` alone: {error}"
            ) from None
        return self._program.fields

    def check(self, rollout: Transition) -> None:
        """Stop where Python would have raised, and name the line."""
        try:
            for states in (rollout.fields, rollout.next_fields):
                self._program.dry_run(dataclasses.replace(rollout, next_fields=states))
        except ProgramError as error:
            raise TrainingError(f"{self._file} failed in training. {error}") from None

    def __call__(self, obs: Tree, fields: dict[str, Tensor]) -> Tensor:
        return self._program(fields)

    def settings(self) -> str:
        return self._source


class ValuePotential(nn.Module):
    """What a run of PPO or SAC expected from each state, in the units of its reward."""

    def __init__(self, run: PathLike) -> None:
        super().__init__()
        directory = RunDirectory(run)
        algo, parts = directory.read_config()["algo"], directory.read_checkpoint()["parts"]
        if (
            algo["name"] not in ("ppo", "sac")
            or algo.get("memory", "none") != "none"
            or algo["frame_stack"] > 1
        ):
            raise ConfigError(
                f"{directory.path} must be a run of ppo or sac, without memory or stacked frames."
            )
        self.policy = Policy.load(directory.policy_file)
        try:
            self.policy.load_state_dict(parts["policy"])
            with seeded_initialization(0):
                self.critic, self._unit = (
                    _ppo_critic(self.policy, algo, parts)
                    if algo["name"] == "ppo"
                    else _sac_critic(self.policy, algo, parts)
                )
        except (KeyError, RuntimeError) as error:
            raise StorageError(f"{directory.checkpoint_file} does not fit the run's config.yaml.") from error
        self.requires_grad_(False)

    def bind(self, context: RewardContext) -> tuple[str, ...]:
        self.policy.check_spaces(context.observation_space, context.action_space, "this task")
        return ()

    def forward(self, obs: Tree, fields: dict[str, Tensor]) -> Tensor:
        features = self.policy.preprocessor(obs)
        if isinstance(self.critic, ValueNetwork):
            values: Tensor = self.critic(features)[0]
            return self._unit * values.reshape(len(values), -1)[:, 0]
        distribution, _ = self.policy.distribution(features)
        if self.policy.spec.action.continuous:
            values = self.critic(features, distribution.mode()).mean(0)
        else:
            values = (distribution.log_probs[0].exp() * self.critic(features).mean(0)).sum(0)
        return values

    def settings(self) -> str:
        """A digest, so that a run refuses to resume once the earlier one has been trained further."""
        weights = (each.cpu().numpy().tobytes() for each in self.critic.parameters())
        return hashlib.sha256(b"".join(weights)).hexdigest()[:16]


def _ppo_critic(policy: Policy, algo: dict[str, Any], parts: dict[str, Any]) -> tuple[nn.Module, float]:
    heads = 1 + algo.get("intrinsic_head", False)
    critic = ValueNetwork(policy.preprocessor, algo["hidden"], algo["activation"], "none", heads)
    critic.load_state_dict(parts["critic"])
    scaler = RewardScaler(len(parts["reward_scaler"]["carry"]), algo["gamma"])
    scaler.load_state_dict(parts["reward_scaler"])
    return critic, 1 / scaler.factor().item() if algo["normalize_reward"] else 1.0


def _sac_critic(policy: Policy, algo: dict[str, Any], parts: dict[str, Any]) -> tuple[nn.Module, float]:
    shape = {"members": algo["critics"], "layer_norm": algo["layer_norm"]}
    critics = CriticEnsemble(
        policy.preprocessor, policy.spec.action, algo["hidden"], algo["activation"], **shape
    )
    critics.load_state_dict(parts["critics"])
    return critics, 1.0
