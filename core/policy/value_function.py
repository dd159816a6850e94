"""What an agent expects from each state. A run saves it as value.pt, beside its policy."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from torch import Tensor, nn

from ..env import Field, legal_actions
from ..errors import ConfigError, StorageError
from ..files import PathLike, load_tensors, save_tensors
from ..nn.critic_fields import CriticFields
from ..nn.critics import CriticEnsemble
from ..nn.networks import ValueNetwork, seeded_initialization
from ..run.directory import RunDirectory
from ..tree import Tree
from .policy import Policy
from .spec import POLICY_FORMAT, PolicySpec

FILE_NAME, FORMAT_VERSION = "value.pt", 1


class ValueFunction(nn.Module):
    """V(s) in the units of the reward.

    Args:
        critic: Of several heads, the first counts. Q is averaged over its members and the policy's actions.
            None where the policy's logits are action values, as in DQN. The highest then counts.
        arguments: Those of the critic's constructor, after the preprocessor and any action spec.
        unit: The reward that one unit of the critic's output stands for.
        critic_fields: The fields that the critic reads besides the observation.
    """

    def __init__(
        self,
        policy: Policy,
        critic: ValueNetwork | CriticEnsemble | None,
        arguments: Mapping[str, Any],
        unit: float,
        critic_fields: CriticFields | None = None,
    ) -> None:
        super().__init__()
        self.policy, self.critic = policy, critic
        self.arguments, self.unit = dict(arguments), unit
        self.critic_fields = critic_fields

    def forward(self, obs: Tree, fields: Mapping[str, Tensor] | None = None) -> Tensor:
        if self.policy.spec.memory != "none":
            raise ConfigError("This value function has a memory, so it is no function of one state.")
        features = self.policy.preprocessor(obs)
        if self.critic_fields:
            if missing := [name for name in self.critic_fields.names if name not in (fields or {})]:
                raise ConfigError(f"This value function also needs the fields {', '.join(missing)}.")
            features = features._replace(privileged=self.critic_fields(fields))
        values: Tensor
        if self.critic is None:
            head: Any = self.policy.head
            values = head.layer(self.policy.torso(features))
            if (legal := legal_actions(fields or {})) is not None:
                values = values.masked_fill(~legal, float("-inf"))
            return self.unit * values.amax(1)
        if isinstance(self.critic, ValueNetwork):
            values = self.critic(features)[0]
            return self.unit * values.reshape(len(values), -1)[:, 0]
        distribution, _ = self.policy.distribution(features)
        if self.policy.spec.action.continuous:
            values = self.critic(features, distribution.mode()).mean(0)
        else:
            values = (distribution.log_probs[0].exp() * self.critic(features).mean(0)).sum(0)
        return self.unit * values

    def save(self, path: PathLike) -> None:
        contents = {
            "spec": dataclasses.asdict(self.policy.spec),
            "reads_actions": isinstance(self.critic, CriticEnsemble),
            "arguments": self.arguments,
            "unit": self.unit,
            "fields": self.critic_fields.shapes if self.critic_fields else {},
            "weights": {name: values.cpu().clone() for name, values in self.state_dict().items()},
        }
        save_tensors(Path(path).expanduser(), "value function", FORMAT_VERSION, contents)

    @classmethod
    def load(cls, run: PathLike) -> Self:
        """That of a run directory, on the CPU and frozen."""
        directory = RunDirectory(run)
        file = directory.path / FILE_NAME
        try:
            saved = (
                load_tensors(file, "value function", FORMAT_VERSION)
                if file.exists()
                else _released(directory)
            )
            spec = PolicySpec.from_dict(saved["spec"])
            if spec.encoder == "custom":
                raise ConfigError(f"{directory.path} was trained with your own encoder, whose code it lacks.")
            with seeded_initialization(0):
                policy = Policy(spec)
                critic: ValueNetwork | CriticEnsemble | None = None
                if saved["reads_actions"]:
                    critic = CriticEnsemble(policy.preprocessor, spec.action, **saved["arguments"])
                elif saved["arguments"]:
                    critic = ValueNetwork(policy.preprocessor, **saved["arguments"])
            fields = {name: Field("", shape) for name, shape in saved.get("fields", {}).items()}
            critic_fields = CriticFields(tuple(fields), fields) if fields else None
            function = cls(policy, critic, saved["arguments"], saved["unit"], critic_fields)
            function.load_state_dict(saved["weights"])
        except (KeyError, TypeError, RuntimeError) as error:
            raise StorageError(f"The value function in {directory.path} is damaged.") from error
        return function.requires_grad_(False)


def _released(directory: RunDirectory) -> dict[str, Any]:
    """What value.pt would hold for a run of the first release, whose critic is only in its checkpoint."""
    algo, checkpoint = directory.read_config()["algo"], directory.read_checkpoint()
    if algo["name"] not in ("ppo", "sac") or algo.get("memory", "none") != "none":
        raise ConfigError(
            f"{directory.path} has no {FILE_NAME}. Agents with a critic save one, except td7 and residual."
        )
    parts, is_sac, unit = checkpoint["parts"], algo["name"] == "sac", 1.0
    arguments = {"hidden": algo["hidden"], "activation": algo["activation"]}
    if is_sac:
        arguments |= {"members": algo["critics"], "layer_norm": algo["layer_norm"]}
    else:
        arguments |= {"memory": "none", "heads": 1 + algo.get("intrinsic_head", False)}
    if algo.get("normalize_reward"):
        mean, variance = (parts["reward_scaler"][f"moments.{name}"] for name in ("mean", "variance"))
        unit = (variance + 1e-4 * mean.square() + 1e-8).sqrt().item()
    weights = {f"policy.{name}": values for name, values in parts["policy"].items()}
    weights |= {f"critic.{name}": values for name, values in parts["critics" if is_sac else "critic"].items()}
    spec = load_tensors(directory.policy_file, "policy", POLICY_FORMAT)["spec"]
    return {"spec": spec, "reads_actions": is_sac, "arguments": arguments, "unit": unit, "weights": weights}
