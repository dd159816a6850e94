"""What a loss is given."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...core.env import legal_actions
from ...core.nn.critic_fields import CriticFields
from ...core.nn.features import Features
from ...core.nn.moments import RewardScale
from ...core.policy import Policy
from ...core.replay import Sample
from ...core.tree import Tree


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Transitions as networks take them. Their target is `reward + discount * value(next_features)`."""

    features: Features
    """Their gradient trains the encoders of images and texts."""
    action: Tensor
    """Shape (batch, size): within [-1, 1] if continuous, and counted from 0 if discrete."""
    reward: Tensor
    """Scaled, and summed over the steps of an n-step return."""
    discount: Tensor
    """gamma ** steps, or 0 where the episode terminated."""
    next_features: Features
    mask: Tensor | None
    """The legal actions, shape (batch, choices); `next_mask` has those of the next state."""
    next_mask: Tensor | None
    weight: Tensor | None
    """Importance weights, under prioritised replay."""
    index: Tensor
    """Where in its source each row is from. In a mixture it covers the dataset's rows, which come first."""
    generator: torch.Generator
    """For the losses' noise. Held-out batches have their own, so that measuring changes nothing learned."""
    with_actor: bool
    """Whether the actor learns from this batch, as it does once in `actor_every` updates."""

    @property
    def detached(self) -> Features:
        """The features for an actor, whose gradient would blur the encoders."""
        dense = self.features.dense
        if dense is None or not dense.requires_grad:
            return self.features
        return self.features._replace(dense=dense.detach())


def make_batch(
    sample: Sample,
    policy: Policy,
    reward_scale: RewardScale,
    generator: torch.Generator,
    *,
    critic_fields: CriticFields | None = None,
    random_shift: float = 0.0,
    with_actor: bool = True,
    with_next: bool = True,
) -> Batch:
    """Images are moved at random by up to `random_shift` of their sides. Cloning needs no next features."""
    preprocessor = policy.preprocessor

    def encode(obs: Tree, fields: dict[str, Tensor]) -> Features:
        features = preprocessor.prepare(obs)
        if random_shift and preprocessor.images:
            features = preprocessor.shift_images(features, random_shift, generator)
        if critic_fields is not None:
            features = features._replace(privileged=critic_fields(fields))
        return preprocessor.encode(features)

    features = encode(sample.obs, sample.fields)
    with torch.no_grad():
        next_features = encode(sample.next_obs, sample.next_fields) if with_next else features
    return Batch(
        features=features,
        action=policy.to_env.invert(sample.action),
        reward=reward_scale(sample.reward),
        discount=sample.discount,
        next_features=next_features,
        mask=legal_actions(sample.fields),
        next_mask=legal_actions(sample.next_fields),
        weight=sample.weight,
        index=sample.index,
        generator=generator,
        with_actor=with_actor,
    )
