"""The networks of learned rewards. Each can score transitions without whatever taught it."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, TypeAlias

import torch
from gymnasium import spaces
from torch import Tensor, nn

from ...core.actions import ActionSpec
from ...core.nn.features import Features, Preprocessor
from ...core.nn.fused import AsBuilt, Tower, Towers
from ...core.nn.networks import Torso, orthogonal_linear
from ...core.reward import RewardContext
from ...core.spaces import observation_leaves
from ...core.transition import Transition
from ...core.tree import Tree
from ..common.embedding import ActionCodes
from ..common.inputs import StateView

Output: TypeAlias = Literal["mean", "worst_case", "uncertainty"]
_LONGEST_HORIZON = 1000  # steps, for a discount of 1 without a time limit


class RewardModel(nn.Module):
    """`members` MLPs over parts of a transition. Its state says how to build it again."""

    kind: ClassVar[str]
    reads: ClassVar[tuple[str, ...]] = ("before", "action", "after")
    output_gain: ClassVar[float] = 1.0

    def __init__(
        self,
        context: RewardContext,
        fields: Sequence[str],
        hidden: Sequence[int],
        members: int = 1,
        **options: Any,
    ) -> None:
        super().__init__()
        self.options = options
        self.arguments = {"fields": list(fields), "hidden": list(hidden), "members": members, **options}
        self.view, self.codes = StateView(fields, context), ActionCodes(ActionSpec.of(context.action_space))
        action = spaces.Box(-1, 1, (self.codes.size,))
        parts = [(name, action if name == "action" else self.view.space) for name in self.reads]
        leaves = observation_leaves(spaces.Dict(parts))
        self.layout = [list(map(repr, dataclasses.astuple(leaf)[:3])) for leaf in leaves]
        self.preprocessor = Preprocessor(leaves)
        self.networks = nn.ModuleList(
            nn.Sequential(
                Torso(self.preprocessor, hidden, "relu"), orthogonal_linear(hidden[-1], 1, self.output_gain)
            )
            for _ in range(members)
        )
        gamma, limit = context.gamma, context.max_episode_steps or _LONGEST_HORIZON
        self.horizon = gamma / (1 - gamma) if gamma < 1 else limit
        """What a reward of 1 at every step after a termination would be worth."""
        self.build()
        self._towers = Towers(*(Tower(*network.children()) for network in self.networks))  # type: ignore[arg-type]
        self._as_built = AsBuilt(self.networks)

    def build(self) -> None:
        """Add what the subclass needs."""

    def inputs(self, batch: Transition) -> dict[str, Tree]:
        """What it reads of transitions, with the same leading axes."""
        leading = batch.reward.shape
        parts = {"before": self.view.before(batch), "after": self.view.after(batch)}
        if "action" in self.reads:
            parts["action"] = self.codes(batch.action.flatten(0, len(leading) - 1)).view(*leading, -1)
        return {name: parts[name] for name in self.reads}

    def forward(self, inputs: Tree) -> Tensor:
        """Shape (members, batch)."""
        return self.from_features(self.preprocessor(inputs))

    def from_features(self, features: Features) -> Tensor:
        return torch.stack([outputs[:, 0] for outputs in self.member_outputs(features)])

    def member_outputs(self, features: Features) -> list[Tensor]:
        has_penalty = features.dense is not None and features.dense.requires_grad  # which is quicker in torch
        if has_penalty or not self._as_built.holds():
            return [network(features) for network in self.networks]
        return [outputs for outputs, _ in self._towers([features] * len(self.networks))]

    def reward(self, batch: Transition) -> Tensor:
        raise NotImplementedError

    def get_extra_state(self) -> dict[str, Any]:
        return {"reward_model": self.kind, "arguments": self.arguments, "layout": self.layout}

    def set_extra_state(self, state: Any) -> None:
        """It only serves `load_reward`."""


def combine(rewards: Tensor, output: Output, caution: float) -> Tensor:
    """One reward from the members', shape (members, batch). The variance divides by their number."""
    if output == "worst_case":
        return rewards.amin(0)
    mean = rewards.mean(0)
    return mean - caution * (rewards - mean).square().mean(0) if output == "uncertainty" else mean


class Ensemble(RewardModel):
    """Members on one scale, so that none decides the minimum by its offset. It gives 0 until it is scaled."""

    kind = "ensemble"
    output_gain = 0.1
    scale: Tensor
    shift: Tensor

    def build(self) -> None:
        self.register_buffer("scale", torch.zeros(len(self.networks), 1))
        self.register_buffer("shift", torch.zeros(len(self.networks), 1))

    @torch.no_grad()
    def standardize(self, inputs: Tree, *, keep_level: bool) -> None:
        """`keep_level` keeps the members' common mean, which means something where episodes terminate."""
        std, mean = torch.std_mean(self(inputs), 1, correction=0, keepdim=True)
        self.scale.copy_(1 / (std + 1e-6 + 0.01 * mean.abs() * keep_level))
        self.shift.copy_((mean * self.scale).mean() * keep_level - mean * self.scale)

    def reward(self, batch: Transition) -> Tensor:
        rewards = torch.addcmul(self.shift, self.scale, self(self.inputs(batch)))
        return combine(rewards, self.options["output"], self.options["caution"])


class StateEnsemble(Ensemble):
    """For a judge of single pictures. A terminal state is rewarded as if it lasted, so no level matters."""

    kind = "state_ensemble"
    reads = ("after",)

    def reward(self, batch: Transition) -> Tensor:
        return super().reward(batch) * (1 + self.horizon * batch.terminated)


class Discriminator(RewardModel):
    """The log-odds that a step is a demonstration's, and the same for the state after all terminations."""

    kind = "discriminator"
    reads = ("before", "action")

    def build(self) -> None:
        self.absorbing = nn.Parameter(torch.zeros(()))

    def absorbing_logit(self) -> Tensor:
        return 20 * self.absorbing  # a lone parameter would move far more slowly than a network's output

    def reward(self, batch: Transition) -> Tensor:
        for_ever = self.horizon * nn.functional.softplus(self.absorbing_logit())
        return nn.functional.softplus(self(self.inputs(batch))[0]) + for_ever * batch.terminated


class Classifier(RewardModel):
    """The log-odds that a state is a success. A terminal state is rewarded as if it lasted."""

    kind = "classifier"
    reads = ("after",)

    def reward(self, batch: Transition) -> Tensor:
        logits: Tensor = self(self.inputs(batch))[0]
        return logits * (1 + self.horizon * batch.terminated)


class Detector(RewardModel):
    """1 for a state whose probability of being a success is above a threshold, and otherwise 0."""

    kind = "detector"
    reads = ("after",)

    def reward(self, batch: Transition) -> Tensor:
        probability: Tensor = self(self.inputs(batch))[0].sigmoid()
        return (probability > float(self.options["threshold"])).float()


class ActionRewards(RewardModel):
    """A bounded reward for each discrete action, which starts at 0."""

    kind = "action_rewards"
    reads = ("before",)

    def build(self) -> None:
        [network] = self.networks
        assert isinstance(network, nn.Sequential)
        network[1] = orthogonal_linear(self.arguments["hidden"][-1], self.codes.size, gain=0)

    def of_all_actions(self, features: Features) -> Tensor:
        return self.options["limit"] * self.member_outputs(features)[0].tanh()

    def reward(self, batch: Transition) -> Tensor:
        return (self.of_all_actions(self.preprocessor(self.inputs(batch))) * self.codes(batch.action)).sum(1)


class HeuristicWeights(RewardModel):
    """f₁ + f₂ × the task's reward + f₃ × a heuristic, where f, of the state, starts at (0, 1, 1)."""

    kind = "heuristic_weights"
    reads = ("before",)
    output_gain = 0.0

    def weights(self, batch: Transition) -> tuple[Tensor, Tensor, Tensor]:
        constant, task, heuristic = self(self.inputs(batch))
        return constant, 1 + task, 1 + heuristic


MODELS = {
    each.kind: each
    for each in (
        Ensemble,
        StateEnsemble,
        Discriminator,
        Classifier,
        Detector,
        ActionRewards,
        HeuristicWeights,
    )
}
