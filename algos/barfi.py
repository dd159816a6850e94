"""BARFI: learning how far to trust a designer's heuristic (Gupta et al., 2023)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..core.env import legal_actions
from ..core.errors import ConfigError
from ..core.nn.networks import Activation
from ..core.nn.optim import Adam
from ..core.policy.spec import PolicySettings
from ..core.reward import Reward
from ..core.settings import Fraction, NonNegative, Positive, PositiveInt, Settings, Whole
from ..core.transition import Transition
from ..core.tree import Tree
from ..rewards.common.history import History
from ..rewards.learned.heuristic import WeighedHeuristic
from .agent import Agent
from .training.presets import Preset

_FIRST_DISCOUNT_LOGIT = 4.6
_SMALLEST_STD, _RIDGE = 0.1, 1e-3


@dataclass(frozen=True, kw_only=True)
class BARFIConfig(PolicySettings):
    activation: Activation = "relu"
    """`relu` or `elu`."""
    lr: Positive = 1e-3
    """The policy's learning rate. Both rates fall to 5% over the budget."""
    reward_lr: NonNegative = 0.03
    """That of the weights and the discount. At 0 the heuristic is simply added to the task's reward."""
    gamma: Fraction = 0.99
    """The task's discount. The policy is trained with a learned one."""
    rollout_steps: PositiveInt = 128
    """Steps of each environment between updates."""
    inner_steps: PositiveInt = 2
    """Steps of REINFORCE on each rollout."""
    entropy_weight: NonNegative = 0.02
    """The bonus for keeping the policy random."""
    series_terms: Whole = 3
    """The Hessian-vector products that stand in for the Hessian's inverse."""
    series_step: Positive = 0.01
    """η in that series. It converges only while η times the Hessian's norm is below 2."""
    weight_penalty: NonNegative = 0.15
    """Pulls f towards the task's reward alone, and the discount to 0.99, unless the evidence lasts."""


class Experience(NamedTuple):
    steps: Transition
    action: Tensor
    """As it was drawn, before any clipping."""


def neumann_series(
    hessian_product: Callable[[Tensor], Tensor], vector: Tensor, step: float, terms: int
) -> Tensor:
    """η Σⱼ (I + ηH)ʲ v for j from 0 to `terms`, which tends to −H⁻¹v for a negative definite H."""
    total = vector
    for _ in range(terms):
        vector = vector + step * hessian_product(vector)
        total = total + vector
    return step * total


def implicit_objective(
    inner: Tensor, outer: Tensor, theta: list[nn.Parameter], step: float, terms: int
) -> Tensor:
    """Its gradient, in what else `inner` depends on, is that of `outer` at the `theta` best for `inner`."""

    def flat_gradient(value: Tensor, **options: Any) -> Tensor:
        gradients = torch.autograd.grad(value, theta, materialize_grads=True, **options)
        return torch.cat([each.reshape(-1) for each in gradients])

    gradient = flat_gradient(inner, create_graph=True)
    direction = neumann_series(
        lambda each: flat_gradient(gradient @ each, retain_graph=True), flat_gradient(outer), step, terms
    )
    return gradient @ direction


def advantages(rewards: Tensor, ended: Tensor, gamma: Tensor | float, features: Tensor) -> Tensor:
    """Returns, less a baseline, and scaled. They are differentiable in `rewards` and `gamma`.

    The baseline is their mean at that time, plus a least-squares fit on `features`, (time, envs, size).
    """
    following, returns = torch.zeros_like(rewards[0]), []
    for reward, decay in zip(rewards.unbind()[::-1], (gamma * ~ended).unbind()[::-1], strict=True):
        returns.append(following := torch.addcmul(reward, decay, following))
    stacked = torch.stack(returns[::-1])
    centred = (stacked - stacked.mean(1, keepdim=True)).flatten()
    # Returns are cut off at the rollout's end, so the same state stands for less and less.
    std = stacked.detach().std(1)[:, None, None]
    basis = ((features - features.mean(1, keepdim=True)) * std).flatten(0, 1)
    gram = basis.T @ basis
    gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-8)
    centred = centred - basis @ torch.linalg.solve(gram, basis.T @ centred)
    # Where all do equally well, what little variance is left is noise, and must not be scaled up.
    floor = _SMALLEST_STD**2 * stacked.detach().square().mean()
    return centred / (centred.square().mean() + floor + 1e-8).sqrt()


class BARFI(Agent):
    """REINFORCE on f₁ + f₂ × the task's reward + f₃ × `reward`, with f learned to raise the task's return."""

    name = "barfi"
    Config = BARFIConfig
    config: BARFIConfig

    def __init__(
        self, env: Any, config: Settings | None = None, *, reward: Reward | None = None, **options: Any
    ) -> None:
        if not isinstance(reward, Reward) or options.get("task_weight") is not None:
            raise ConfigError(
                "BARFI weighs a heuristic against the task itself. Give it reward=, and no task_weight."
            )
        super().__init__(env, config, reward=WeighedHeuristic(reward), **options)

    @classmethod
    def preset(cls, env_name: str, on_gpu: bool, config: Settings) -> Preset:
        return Preset(32, 1_000_000)

    @property
    def reward(self) -> WeighedHeuristic:
        """The heuristic with its learned weights."""
        assert isinstance(self.objective.reward, WeighedHeuristic)
        return self.objective.reward

    def build(self) -> None:
        config = self.config
        self.policy = self.make_policy()
        if self.env.num_envs < 2 or config.activation == "tanh" or self.policy.preprocessor.code_sizes:
            raise ConfigError(
                "BARFI needs num_envs of at least 2 for its baseline, and layers with second derivatives: "
                "algo.activation=relu or elu, and on a grid algo.encoder=flat."
            )
        self.collector = self.make_collector(config.rollout_steps)
        self.optimizer = Adam(self.policy.parameters(), config.lr, max_grad_norm=1.0)
        self.discount_logit = nn.Parameter(torch.tensor(_FIRST_DISCOUNT_LOGIT, device=self.device))
        self.reward_optimizer = Adam([*self.reward.model.parameters(), self.discount_logit], config.reward_lr)
        self.earlier = History(config.rollout_steps * self.env.num_envs).to(self.device)
        self._collect = self.graphed(lambda: self.collector.collect(self._act), self.collector.capturable)

    def iterate(self, progress: float) -> Mapping[str, Tensor | float]:
        self.optimizer.lr.fill_(self.config.lr * (1 - 0.95 * progress))
        self.reward_optimizer.lr.fill_(self.config.reward_lr * (1 - 0.95 * progress))
        self._collect()
        self.collector.check()
        rollout, model = self.collector.rollout, self.reward.model
        self.objective.absorb(rollout)
        self.policy.preprocessor.update(rollout.flatten().obs)
        model.preprocessor.update(model.inputs(rollout.flatten()))
        newest = Experience(rollout, self.collector.extras)
        if len(self.earlier) and self.config.reward_lr:
            steps, action = self.earlier.at(torch.arange(len(self.earlier)))
            self._step_reward(Experience(Transition(**steps), action), newest)
        self.earlier.add((vars(rollout), newest.action))
        with torch.no_grad():
            shaped = self._shaped_advantages(rollout)
            _, of_task, of_heuristic = model.weights(rollout.flatten())
            heuristic = self.reward.heuristic(rollout.flatten())
        for _ in range(self.config.inner_steps):
            self.optimizer.minimize(-self._policy_objective(newest, shaped, self.config.entropy_weight))
        return {
            "reward/task": rollout.reward.mean(),
            "reward/heuristic": heuristic.mean(),
            "task_weight": of_task.mean(),
            "heuristic_weight": of_heuristic.mean(),
            "discount": self.discount_logit.sigmoid(),
            **self.objective.update(rollout),
        }

    def _act(self, obs: Tree) -> tuple[Tensor, Tensor]:
        distribution, _ = self.policy.distribution(
            self.policy.preprocessor(obs), self.env.current_action_mask()
        )
        action = distribution.sample(self.generator)
        return self.policy.to_env(action), action

    def _step_reward(self, earlier: Experience, newest: Experience) -> None:
        """The two gradients come from different episodes, or their shared noise would pass for a signal."""
        config = self.config
        inner = self._policy_objective(earlier, self._shaped_advantages(earlier.steps), config.entropy_weight)
        outer = self._policy_objective(
            newest, self._advantages(newest.steps, newest.steps.reward, config.gamma), 0
        )
        gain = implicit_objective(
            inner, outer, self.optimizer.trained, config.series_step, config.series_terms
        )
        constant, of_task, of_heuristic = self.reward.model.weights(newest.steps.flatten())
        penalty = (constant.square() + (of_task - 1).square() + of_heuristic.square()).mean()
        penalty = penalty + 0.1 * (self.discount_logit - _FIRST_DISCOUNT_LOGIT).square()
        size = config.series_step * (1 + config.series_terms)
        self.reward_optimizer.minimize(config.weight_penalty * penalty - gain / size)

    def _shaped_advantages(self, steps: Transition) -> Tensor:
        rewards = self.reward.score(steps.flatten()).view_as(steps.reward)
        return self._advantages(steps, rewards, self.discount_logit.sigmoid())

    def _advantages(self, steps: Transition, rewards: Tensor, gamma: Tensor | float) -> Tensor:
        with torch.no_grad():
            hidden = self.policy.torso(self.policy.preprocessor(steps.flatten().obs))
        return advantages(rewards, steps.ended, gamma, hidden.unflatten(0, rewards.shape))

    def _policy_objective(self, experience: Experience, advantage: Tensor, entropy_weight: float) -> Tensor:
        flat, action = experience.steps.flatten(), experience.action.flatten(0, 1)
        distribution, _ = self.policy.distribution(
            self.policy.preprocessor(flat.obs), legal_actions(flat.fields)
        )
        return (distribution.log_prob(action) * advantage + entropy_weight * distribution.entropy()).mean()
