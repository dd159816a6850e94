"""Running the actor and the critic over a rollout, with or without memory."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...core.nn.critic_fields import CriticFields
from ...core.nn.features import Features
from ...core.nn.networks import ValueNetwork
from ...core.policy import Policy
from ...core.rollout import Collector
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
        features, *rest = _rows(self, rows)
        return Batch(Features(*features), *rest)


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

    def values(
        self, features: Features, next_features: Features, steps: Tree
    ) -> tuple[Tensor, Tensor, Sequences]:
        """The values of a rollout's states and of their successors."""
        return self._value(features)[0], self._value(next_features)[0], Sequences()

    def minibatches(
        self, size: int, count: int, sequences: Sequences, generator: torch.Generator
    ) -> Iterator[tuple[Tensor, Sequences]]:
        """The rows of `count` even parts."""
        for rows in _shuffled(size, generator).tensor_split(count):
            yield rows, sequences

    def predict(self, batch: Batch, sequences: Sequences) -> tuple[Any, Tensor]:
        """The present distributions and values, for autograd."""
        features = self.policy.preprocessor.encode(batch.features)
        distribution, _ = self._distribution(features, batch.mask, sequences.actor_memory, sequences.starts)
        values, _ = self.critic(features, sequences.critic_memory, sequences.starts)
        return distribution, values

    def _distribution(
        self, features: Features, mask: Tensor | None, memory: Any = None, starts: Tensor | None = None
    ) -> tuple[Any, Any]:
        """That of the policy's actions followed by any privileged ones, and the new memory."""
        distribution, memory = self.policy.distribution(features, mask, memory, starts)
        if self.privileged_actor is not None:
            distribution = self.privileged_actor(features, distribution)
        return distribution, memory

    def _value(
        self, features: Features, memory: Any = None, starts: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        return self.critic.forward(self.policy.preprocessor.encode(features, self.chunk_size), memory, starts)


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

    def values(
        self, features: Features, next_features: Features, steps: Tree
    ) -> tuple[Tensor, Tensor, Sequences]:
        actor_memory, starts = steps
        sequences = Sequences(actor_memory[0], self.critic_memory.clone(), starts)
        values, memory = self._value(features, self.critic_memory, starts)
        # Each successor is valued with the memory of its own episode, also where a time limit ended that.
        next_values, _ = self._value(next_features, memory)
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
