"""Running the actor and the critic over a rollout, with or without memory."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from ...core.nn.critic_fields import CriticFields
from ...core.nn.distributions import CategoricalHead, GaussianHead
from ...core.nn.features import Features
from ...core.nn.fused import AsBuilt, Tower, Towers
from ...core.nn.networks import ValueNetwork
from ...core.policy import Policy
from ...core.rollout import Collector
from ...core.transition import Transition
from ...core.tree import Tree, tree_map
from .privileged_actor import PrivilegedActor


class Sequences(NamedTuple):
    """What recurrent networks need to replay a batch: each environment's memory before its first step."""

    actor_memory: Tensor | None = None
    critic_memory: Tensor | None = None
    starts: Tensor | None = None
    """Where an episode starts, shape (time, envs)."""


class Batch(NamedTuple):
    """Transitions, flattened with time first. `log_prob` is that of the policy that collected them."""

    features: Features
    mask: Tensor | None
    action: Tensor
    log_prob: Tensor
    advantage: Tensor
    value_target: Tensor

    def select(self, rows: Tensor) -> "Batch":
        return Batch(self.features_of(rows), *_rows(self[1:], rows))

    def features_of(self, rows: Tensor) -> Features:
        return Features(*_rows(self.features, rows))


def head_values(policy: Policy) -> Tensor:
    """What kernels must know of the policy's head: its `log_std`, or the number of choices in each part."""
    if isinstance(policy.head, GaussianHead):
        return policy.head.log_std.detach()
    return torch.tensor(policy.spec.action.sizes, device=policy.device)


class Feedforward:
    """Networks without memory, which can learn from transitions in any order."""

    def __init__(
        self,
        policy: Policy,
        critic: ValueNetwork,
        collector: Collector,
        chunk_size: int,
        critic_fields: CriticFields | None = None,
    ) -> None:
        self.policy, self.critic, self.collector = policy, critic, collector
        self.critic_fields = critic_fields
        self.chunk_size = chunk_size
        """How many images are encoded at once."""
        self.privileged_actor: PrivilegedActor | None = None
        self._head: Any = policy.head
        self._as_built = AsBuilt(policy, critic)
        self.parameters = [*policy.parameters(), *critic.parameters()]
        self._is_ours = type(policy) is Policy and type(critic) is ValueNetwork and not policy.spec.float64
        self._is_ours &= type(policy.head) in (CategoricalHead, GaussianHead)
        if self._is_ours:
            self.actor_tower = Tower(policy.torso, cast(nn.Linear, self._head.layer), policy.memory)
            critic_tower = Tower(critic.torso, critic.value, critic.memory)
            self.actor, self._critic = Towers(self.actor_tower), Towers(critic_tower)
            self.both = Towers(self.actor_tower, critic_tower)

    @property
    def has_towers(self) -> bool:
        """Whether `actor` and `both` may stand in for the modules themselves."""
        return self._is_ours and self._as_built.holds()

    @property
    def has_plain_outputs(self) -> bool:
        """Whether the actor's outputs are the logits or the means of all actions."""
        return self.has_towers and not (self.policy.spec.tanh_mean or self.privileged_actor)

    @property
    def runs_on_kernels(self) -> bool:
        """Whether the CPU's kernels take the networks whole."""
        return self.has_towers and not self.policy.preprocessor.encoders and self.both.runs_on_kernels

    def prepare(self, obs: Tree, fields: Mapping[str, Tensor]) -> Features:
        """The inputs of both networks, before any learned encoder."""
        features = self.policy.preprocessor.prepare(obs)
        return features._replace(privileged=self.critic_fields(fields)) if self.critic_fields else features

    def current_features(self) -> Features:
        """The encoded inputs for the states that will be acted on next."""
        features = self.prepare(self.collector.obs, self.collector.env.current_fields())
        return self.policy.preprocessor.encode(features)

    def act(self, features: Features, mask: Tensor | None) -> tuple[Any, Tree]:
        """The distribution of the next actions, and what `values` will need to know of this step."""
        return self._distribution(features, mask)[0], None

    def values(self, features: Features, steps: Transition, extras: Tree) -> tuple[Tensor, Tensor, Sequences]:
        """The values of a flattened rollout's states, whose `features` these are, and of their successors."""
        values, _ = self._value(features)
        return values, self._next_values(values, steps, None), Sequences()

    def minibatches(
        self, size: int, count: int, sequences: Sequences, generator: torch.Generator
    ) -> Iterator[tuple[Tensor, Sequences]]:
        """The rows of `count` even parts."""
        for rows in _shuffled(size, generator).tensor_split(count):
            yield rows, sequences

    def predict(self, batch: Batch, sequences: Sequences) -> tuple[Any, Tensor]:
        """The present distributions and values, for autograd."""
        features = self.policy.preprocessor.encode(batch.features)
        if self.has_towers:
            outputs, values = self.outputs(features, sequences)
            return self._with_privileged(features, self.distribution_of(outputs, batch.mask)), values.squeeze(
                1
            )
        distribution, _ = self._distribution(features, batch.mask, sequences.actor_memory, sequences.starts)
        values, _ = self.critic(features, sequences.critic_memory, sequences.starts)
        return distribution, values

    def outputs(self, features: Features, sequences: Sequences) -> tuple[Tensor, Tensor]:
        """Those of the actor's and the critic's last layers, each of shape (batch, size)."""
        features = self.policy.preprocessor.encode(features)
        (outputs, _), (values, _) = self.both(
            [features, features.for_critic()], sequences[:2], sequences.starts
        )
        return outputs, values

    def distribution_of(self, outputs: Tensor, mask: Tensor | None) -> Any:
        return self._head.distribution(outputs, mask)

    def _distribution(
        self, features: Features, mask: Tensor | None, memory: Any = None, starts: Tensor | None = None
    ) -> tuple[Any, Any]:
        """That of all actions, and the new memory."""
        if self.has_towers:
            ((outputs, memory),) = self.actor([features], [memory], starts)
            distribution = self.distribution_of(outputs, mask)
        else:
            distribution, memory = self.policy.distribution(features, mask, memory, starts)
        return self._with_privileged(features, distribution), memory

    def _with_privileged(self, features: Features, distribution: Any) -> Any:
        return (
            distribution if self.privileged_actor is None else self.privileged_actor(features, distribution)
        )

    def _value(
        self, features: Features, memory: Any = None, starts: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        features = self.policy.preprocessor.encode(features, self.chunk_size)
        if not self.has_towers:
            return self.critic.forward(features, memory, starts)
        ((values, memory),) = self._critic([features.for_critic()], [memory], starts)
        return values.squeeze(1), memory

    def _next_values(self, values: Tensor, steps: Transition, memory: Tensor | None) -> Tensor:
        """Each successor is valued with the `memory` of its own episode, also after a time limit."""
        successors, envs = (steps.next_obs, steps.next_fields, memory), self.collector.env.num_envs
        if not values.is_cpu:  # a CUDA graph needs fixed shapes
            return self._value(self.prepare(*successors[:2]), memory)[0]
        # Most successors are the next step's state. The others are padded, so that few shapes occur.
        is_new = steps.ended
        is_new[-envs:] = True
        rows = is_new.nonzero()[:, 0]
        padded = min(envs << (math.ceil(len(rows) / envs) - 1).bit_length(), len(is_new))
        obs, fields, memory = _rows(successors, torch.cat([rows, rows.new_zeros(padded - len(rows))]))
        found, _ = self._value(self.prepare(obs, fields), memory)
        return values.roll(-envs, 0).index_copy_(0, rows, found[: len(rows)])


class Recurrent(Feedforward):
    """Networks with memory, which learn from whole rollouts of environments."""

    def __init__(
        self,
        policy: Policy,
        critic: ValueNetwork,
        collector: Collector,
        chunk_size: int,
        critic_fields: CriticFields | None = None,
    ) -> None:
        super().__init__(policy, critic, collector, chunk_size, critic_fields)
        env = collector.env
        self.actor_memory: Any = policy.memory.initial_state(env.num_envs, env.device)
        self.critic_memory: Any = critic.memory.initial_state(env.num_envs, env.device)

    def act(self, features: Features, mask: Tensor | None) -> tuple[Any, Tree]:
        starts = self.collector.starts
        memory = self.actor_memory * ~starts.unsqueeze(1)
        distribution, next_memory = self._distribution(features, mask, memory)
        self.actor_memory.copy_(next_memory)
        return distribution, (memory, starts)

    def values(self, features: Features, steps: Transition, extras: Tree) -> tuple[Tensor, Tensor, Sequences]:
        actor_memory, starts = extras
        sequences = Sequences(actor_memory[0], self.critic_memory.clone(), starts)
        values, memory = self._value(features, self.critic_memory, starts)
        next_values = self._next_values(values, steps, memory)
        self.critic_memory.copy_(memory[-len(self.critic_memory) :])
        return values, next_values, sequences

    def minibatches(
        self, size: int, count: int, sequences: Sequences, generator: torch.Generator
    ) -> Iterator[tuple[Tensor, Sequences]]:
        assert sequences.starts is not None
        num_envs = len(self.actor_memory)
        first_rows = torch.arange(0, size, num_envs, device=generator.device).unsqueeze(1)
        for envs in _shuffled(num_envs, generator).tensor_split(min(count, num_envs)):
            actor_memory, critic_memory = _rows(sequences[:2], envs)
            chosen = Sequences(actor_memory, critic_memory, sequences.starts.index_select(1, envs))
            yield (first_rows + envs).flatten(), chosen

    def state_dict(self) -> dict[str, Tensor]:
        return {"actor_memory": self.actor_memory, "critic_memory": self.critic_memory}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        for name, memory in self.state_dict().items():
            memory.copy_(state[name])


def _shuffled(size: int, generator: torch.Generator) -> Tensor:
    if generator.device.type == "cpu":
        return torch.randperm(size, generator=generator)
    return torch.rand(size, generator=generator, device=generator.device).argsort()  # safe in a graph


def _rows(tree: Tree, rows: Tensor) -> Tree:
    return tree_map(lambda values: values.index_select(0, rows), tree)
