"""From a rollout's rewards and values to advantages, for one value head or for two."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ...core.reward import Stream, sum_of_terms
from ...core.rollout.returns import RewardScaler, generalized_advantages
from .networks import Feedforward


class OneHead:
    """All terms of the reward share one return. Without a `scaler`, they keep their units."""

    def __init__(
        self, networks: Feedforward, scaler: RewardScaler | None, gamma: float, gae_lambda: float
    ) -> None:
        self.networks, self.collector = networks, networks.collector
        self.scaler, self.gamma, self.gae_lambda = scaler, gamma, gae_lambda
        env = self.collector.env
        self.rewards = torch.zeros(self.collector.steps, env.num_envs, device=env.device)

    def store(self, terms: Mapping[str, tuple[Stream, Tensor]]) -> None:
        total = sum_of_terms({name: term for name, (_, term) in terms.items()})
        self.rewards.copy_(total.view_as(self.rewards))

    def advantages(self, values: Tensor, next_values: Tensor) -> Tensor:
        """In the shape of `values`, which are flattened with time first."""
        shape = self.rewards.shape
        return self._episodic(self._scaled_rewards(), values.view(shape), next_values.view(shape)).flatten()

    def summed(self, by_head: Tensor) -> Tensor:
        return by_head

    def _scaled_rewards(self) -> Tensor:
        return self.scaler(self.rewards, self.collector.rollout.ended) if self.scaler else self.rewards

    def _episodic(self, rewards: Tensor, values: Tensor, next_values: Tensor) -> Tensor:
        rollout = self.collector.rollout
        ends = {"terminated": rollout.terminated, "truncated": rollout.truncated}
        return generalized_advantages(
            rewards, values, next_values, **ends, gamma=self.gamma, gae_lambda=self.gae_lambda
        )


class TwoHeads(OneHead):
    """Bonuses have a head of their own, whose return runs on across episodes (Burda et al., 2019)."""

    def __init__(
        self,
        networks: Feedforward,
        scaler: RewardScaler | None,
        gamma: float,
        gae_lambda: float,
        bonus_gamma: float,
    ) -> None:
        super().__init__(networks, scaler, gamma, gae_lambda)
        self.bonus_gamma = bonus_gamma
        self.bonuses = torch.zeros_like(self.rewards)

    def store(self, terms: Mapping[str, tuple[Stream, Tensor]]) -> None:
        super().store(terms)
        bonuses = (term.view_as(self.rewards) for stream, term in terms.values() if stream == "intrinsic")
        self.bonuses.copy_(sum(bonuses, torch.zeros_like(self.rewards)))

    def advantages(self, values: Tensor, next_values: Tensor) -> Tensor:
        rewards, shape = self._scaled_rewards(), self.rewards.shape
        bonuses = self.bonuses * self.scaler.factor() if self.scaler else self.bonuses
        task_values, bonus_values = values.T.reshape(2, *shape)
        next_task_values, next_bonus_values = next_values.T.reshape(2, *shape)
        # For the bonuses, what follows the end of an episode is the start of the next.
        last = torch.where(self.collector.starts, self._bonus_values_at_start(), next_bonus_values[-1])
        never = torch.zeros_like(self.collector.rollout.terminated)
        intrinsic = generalized_advantages(
            bonuses,
            bonus_values,
            torch.cat([bonus_values[1:], last[None]]),
            terminated=never,
            truncated=never,
            gamma=self.bonus_gamma,
            gae_lambda=self.gae_lambda,
        )
        episodic = self._episodic(rewards - bonuses, task_values, next_task_values)
        return torch.stack([episodic, intrinsic], 2).flatten(0, 1)

    def summed(self, by_head: Tensor) -> Tensor:
        return by_head.sum(1)

    def _bonus_values_at_start(self) -> Tensor:
        critic, env = self.networks.critic, self.collector.env
        blank = critic.memory.initial_state(env.num_envs, env.device)
        values: Tensor = critic(self.networks.current_features(), blank)[0]
        return values[:, 1]
