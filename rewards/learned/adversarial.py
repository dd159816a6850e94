"""Rewards from a network that tells given examples from the agent's own experience."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...core.datasets import Dataset, load_dataset
from ...core.env import require_fields
from ...core.errors import ConfigError
from ...core.files import PathLike
from ...core.nn.features import Features
from ...core.policy.raw_inputs import observation_tensors
from ...core.reward import RewardContext
from ...core.settings import NonNegative, PositiveInt, checked
from ...core.spaces import observation_leaves
from ...core.transition import Transition
from ...core.tree import Tree, tree_items, tree_map
from ..common.history import History
from ..common.inputs import OBSERVATION
from .base import LearnedReward, updates_due
from .clips import select
from .models import Classifier, Discriminator, RewardModel

_HISTORY_ROWS, _BATCH = 100_000, 128
_STEPS_FOR_AN_UPDATE, _MOST_UPDATES = 8, 32


def gradient_penalty(model: RewardModel, first: Features, second: Features, share: Tensor) -> Tensor:
    """The mean of max(0, ‖∇ logit‖ − 1)² at points between two batches. Category codes are `second`'s."""
    if first.dense is None or second.dense is None:
        return torch.zeros((), device=share.device)
    between = second.dense.detach().lerp(first.dense.detach(), share).requires_grad_()
    logits = model.from_features(second._replace(dense=between))
    [gradient] = torch.autograd.grad(logits.sum(), between, create_graph=True)
    return ((gradient.square().sum(1) + 1e-12).sqrt() - 1).relu().square().mean()


class _Adversarial(LearnedReward):
    """Subclasses write `build` and `examples`."""

    def __init__(
        self, penalty: float, fields: Sequence[str], hidden: Sequence[int], lr: float, weight: float
    ) -> None:
        super().__init__(weight, fields, hidden, lr)
        self.penalty: float = checked("reward.penalty", penalty, NonNegative)

    def bind(self, context: RewardContext) -> None:
        super().bind(context)
        self._examples = tree_map(lambda values: values.to(context.device), self.examples(context))
        self.model.preprocessor.update(self._examples[0])
        self.history = History(_HISTORY_ROWS)

    def examples(self, context: RewardContext) -> tuple[Tree, Tensor]:
        """The model's inputs, and which of them terminate an episode."""
        raise NotImplementedError

    def update(self, rollout: Transition) -> Mapping[str, Tensor | float]:
        self.history.add((self.model.inputs(rollout), rollout.terminated))
        metrics: Mapping[str, Tensor] = {}
        for _ in range(updates_due(self.history.written, rollout, _STEPS_FOR_AN_UPDATE, _MOST_UPDATES)):
            metrics = self._step(*self.history.sample(_BATCH, self.generator))
        return metrics

    def _step(self, own: Tree, own_ends: Tensor) -> dict[str, Tensor]:
        given, given_ends = select(
            self._examples, torch.randint(len(self._examples[1]), (_BATCH,), generator=self.generator)
        )
        self.model.preprocessor.update(own)
        features = [self.model.preprocessor(each) for each in (given, own)]
        of_given, of_own = (self.model.from_features(each)[0] for each in features)
        loss = nn.functional.softplus(-of_given).mean() + nn.functional.softplus(of_own).mean()
        share = torch.rand(_BATCH, 1, generator=self.generator).to(of_own.device)
        penalty = gradient_penalty(self.model, features[0], features[1], share)
        self.optimizer.minimize(loss + self.penalty * penalty + self._loss_of_endings(given_ends, own_ends))
        accuracy = torch.cat([of_given > 0, of_own < 0]).float().mean()
        return {f"{self.name}/loss": loss.detach(), f"{self.name}/accuracy": accuracy}

    def _loss_of_endings(self, given: Tensor, own: Tensor) -> Tensor | float:
        return 0.0

    def _load(self, source: PathLike | Dataset, context: RewardContext) -> Dataset:
        load = functools.partial(
            load_dataset,
            source,
            observation_space=context.observation_space,
            action_space=context.action_space,
        )
        # Many formats have one flag for both endings, and a time-out taken for a termination rewards falling.
        dataset = load(max_episode_steps=context.max_episode_steps)
        require_fields(self.fields, "The reward", dataset.fields, dataset.name)
        # The data as given identifies a run: the time limit is the environment's.
        self._fingerprint = load(
            columns=None if isinstance(source, Dataset) else {"trust_ends": True}
        ).fingerprint
        return dataset

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"dataset": getattr(self, "_fingerprint", None)}


class GAIL(_Adversarial):
    """Rewards steps that look like demonstrations (Ho and Ermon, 2016; off-policy, Kostrikov et al., 2019).

    Args:
        dataset: The demonstrations, in any format of `load_dataset`. Their rewards are not used.
        episodes: Use only the first of them.
        penalty: The weight of the gradient penalty.
        fields: What the network reads beside the action; by default the observation, which is `obs`.
    """

    name = "gail"
    model: Discriminator

    def __init__(
        self,
        dataset: PathLike | Dataset,
        *,
        episodes: int | None = None,
        penalty: float = 10.0,
        fields: Sequence[str] = (),
        hidden: Sequence[int] = (64, 64),
        lr: float = 5e-4,
        weight: float = 1.0,
    ) -> None:
        super().__init__(penalty, fields, hidden, lr, weight)
        self._source = dataset
        self.episodes = checked("reward.episodes", episodes, PositiveInt | None)

    def build(self, context: RewardContext) -> Discriminator:
        return Discriminator(context, self.names, self.hidden)

    def examples(self, context: RewardContext) -> tuple[Tree, Tensor]:
        dataset = self._load(self._source, context).to(context.device)
        if (self.episodes or 0) > len(dataset.returns):
            raise ConfigError(
                f"reward.episodes is {self.episodes}, but {dataset.name} has {len(dataset.returns)}."
            )
        count = int(dataset.episode_starts[self.episodes or -1])
        steps = dataset.read(torch.arange(count, device=context.device), self.fields)
        return self.model.inputs(steps), steps.terminated

    def _loss_of_endings(self, given: Tensor, own: Tensor) -> Tensor:
        """Each termination counts as one more example: of the absorbing state."""
        logit = self.model.absorbing_logit()
        of_given, of_own = nn.functional.softplus(-logit), nn.functional.softplus(logit)
        return given.float().mean() * of_given + own.float().mean() * of_own


class SuccessClassifier(_Adversarial):
    """Rewards states that look like examples of success (Fu et al., 2018).

    Args:
        dataset: A dataset, of which the states with `success` count, or without that field each episode's
            last. In Python also a batch of observations.
        penalty: The weight of the gradient penalty, which makes the reward slope towards the examples,
            even through a wall.
        fields: What the network reads; by default the observation, which is `obs`.
    """

    name = "classifier"

    def __init__(
        self,
        dataset: PathLike | Dataset | Tree,
        *,
        penalty: float = 0.1,
        fields: Sequence[str] = (),
        hidden: Sequence[int] = (64, 64),
        lr: float = 1e-3,
        weight: float = 1.0,
    ) -> None:
        super().__init__(penalty, fields, hidden, lr, weight)
        self._source = dataset

    def build(self, context: RewardContext) -> RewardModel:
        return Classifier(context, self.names, self.hidden)

    def identifying_values(self) -> Any:
        """Bare observations have no fingerprint among the settings."""
        return None if isinstance(self._source, str | os.PathLike | Dataset) else {"dataset": self._source}

    def examples(self, context: RewardContext) -> tuple[Tree, Tensor]:
        if isinstance(self._source, str | os.PathLike | Dataset):
            dataset = self._load(self._source, context)
            index = dataset.episode_starts[1:] - 1
            if "success" in dataset.fields:
                steps = dataset.read(torch.arange(len(dataset)), ["success"])
                index = steps.next_fields["success"].nonzero()[:, 0]
            states = self.model.inputs(dataset.read(index, self.fields))
        elif self.fields:
            raise ConfigError("Bare observations hold no fields. Leave reward.fields out, or give a dataset.")
        else:
            leaves = observation_leaves(context.observation_space)
            observations = observation_tensors(self._source, leaves, context.device, batched=True)
            states = {"after": {OBSERVATION: observations}}
        count = len(next(tree_items(states))[1])
        if not count or not all(values.isfinite().all() for _, values in tree_items(states)):
            raise ConfigError("reward.dataset must hold at least one success, and only finite numbers.")
        return states, torch.zeros(count, dtype=torch.bool)
