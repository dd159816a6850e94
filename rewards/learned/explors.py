"""Shaping that is learned from a sparse reward: EXPLORS (Devidze et al., 2022)."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from ...core.errors import ConfigError
from ...core.nn.networks import Torso, orthogonal_linear, seeded_initialization
from ...core.nn.optim import Adam
from ...core.reward import RewardContext, Stream
from ...core.rollout.returns import generalized_advantages
from ...core.seeding import branch
from ...core.settings import NonNegative, Positive, checked
from ...core.transition import Transition
from ...core.tree import tree_map
from ..bonuses.cells import RESOLUTION
from ..bonuses.keys import StateKeys
from ..bonuses.table import CountTable
from ..common.history import History
from .base import LearnedReward
from .models import ActionRewards

_WINDOW_ROWS, _SHORTEST_WINDOW, _UPDATES = 1024, 64, 4
_MOST_STATES = 1_000_000


def guidance_objective(rewards: Tensor, policy: Tensor, taken: Tensor, advantage: Tensor) -> Tensor:
    """The mean of π(a|s)·A·(R(s, a) − Σ π(b|s) R(s, b)).

    `advantage` has shape (batch,), and the others (batch, actions).
    """
    lead = (rewards * (taken - policy)).sum(1)
    return ((policy * taken).sum(1) * advantage * lead).mean()


class Explors(LearnedReward):
    """Adds a learned reward for actions that have led to the task's, and a bonus for rare states.

    Args:
        limit: The largest size of the learned reward.
        bonus: The bonus is this over √(1 + visits), and nothing at a terminal state. A large one keeps the
            agent from any goal that ends the episode.
        fields: What identifies a state; by default the observation, which is `obs`.
        resolution: As for the count bonuses.
    """

    task_weight = 1.0
    model: ActionRewards

    def __init__(
        self,
        *,
        limit: float = 0.01,
        bonus: float = 0.3,
        fields: Sequence[str] = (),
        resolution: float | None = None,
        hidden: Sequence[int] = (64,),
        lr: float = 3e-3,
        weight: float = 1.0,
    ) -> None:
        super().__init__(weight, fields, hidden, lr)
        self.limit: float = checked("reward.limit", limit, NonNegative)
        self.bonus: float = checked("reward.bonus", bonus, NonNegative)
        self.resolution = checked("reward.resolution", resolution, Positive | None)

    def build(self, context: RewardContext) -> ActionRewards:
        if not isinstance(context.action_space, spaces.Discrete):
            raise ConfigError(
                f"EXPLORS sums over the actions, so it needs Discrete ones, not {context.action_space}."
            )
        return ActionRewards(context, self.names, self.hidden, limit=self.limit)

    def bind(self, context: RewardContext) -> None:
        super().bind(context)
        self.gamma, self._window = context.gamma, max(_SHORTEST_WINDOW, _WINDOW_ROWS // context.num_envs)
        self.keys = StateKeys(self.model.view, self.resolution, context.seed)
        self.table = CountTable(_MOST_STATES, context.device, "reward.resolution")
        self.history = History(self._window * context.num_envs)
        # The task's value, and the learner's policy as its actions show it: so any learner will do.
        with seeded_initialization(branch(context.seed, "observer")):
            torso = Torso(self.model.preprocessor, self.hidden, "relu")
            self.observer = nn.Sequential(
                torso, orthogonal_linear(torso.width, 1 + self.model.codes.size, gain=0)
            )
        self.observer_optimizer = Adam(self.observer.to(context.device).parameters(), self.lr)

    def absorb(self, rollout: Transition) -> None:
        self.keys.calibrate(states := self.model.view.after(rollout.flatten()))
        self.table.add(self.keys(states))

    def score(self, batch: Transition) -> Tensor:
        return super().score(batch) + self._bonus(batch)

    def terms(self, batch: Transition) -> dict[str, Tensor]:
        return {
            "explors": self.weight * super().score(batch),
            "explors_bonus": self.weight * self._bonus(batch),
        }

    def streamed_terms(self, batch: Transition) -> dict[str, tuple[Stream, Tensor]]:
        terms = self.terms(batch)
        return {"explors": ("task", terms["explors"]), "explors_bonus": ("intrinsic", terms["explors_bonus"])}

    def forget_episodes(self) -> None:
        if len(self.history):
            self.history.latest()[-1].fill_(True)

    def update(self, rollout: Transition) -> Mapping[str, Tensor | float]:
        view, length = self.model.view, len(rollout.reward)
        states = {"before": view.before(rollout)}, {"before": view.after(rollout)}
        self.history.add((states, rollout.action, rollout.reward, rollout.terminated, rollout.truncated))
        if self.history.written % self._window >= length:
            return {}
        states, action, reward, terminated, truncated = self.history.at(torch.arange(len(self.history)))
        before, after = tree_map(lambda values: values.flatten(0, 1), states)
        with torch.no_grad():
            self.model.preprocessor.update(before)
            features = self.model.preprocessor(before)
            value, next_value = (
                self.observer(each)[:, 0].view_as(reward)
                for each in (features, self.model.preprocessor(after))
            )
            ends = {"terminated": terminated, "truncated": truncated}
            advantage = generalized_advantages(
                reward, value, next_value, **ends, gamma=self.gamma, gae_lambda=1
            ).flatten()
        taken = self.model.codes(action.flatten(0, 1))
        for _ in range(_UPDATES):
            outputs = self.observer(features)
            value_loss = nn.functional.mse_loss(outputs[:, 0], advantage + value.flatten())
            self.observer_optimizer.minimize(value_loss + nn.functional.cross_entropy(outputs[:, 1:], taken))
        policy = outputs[:, 1:].detach().softmax(1)
        self.optimizer.minimize(
            -guidance_objective(self.model.of_all_actions(features), policy, taken, advantage)
        )
        return {"explors/value_loss": value_loss.detach()}

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"resolution": self.resolution or RESOLUTION}

    def _bonus(self, batch: Transition) -> Tensor:
        visits: Tensor = self.table(self.keys(self.model.view.after(batch)))
        return self.bonus * (1 + visits).float().rsqrt() * ~batch.terminated
