"""IQL's and TD3+BC's gradient steps without autograd, for the usual networks.

Tests hold them equal to the plain ones. Actions and values have the batch as their last axis here.
"""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ...core.backprop import ReluNetwork
from ...core.distributions import GaussianHead
from ..sac_shortcut import critic_layers, gradient_views, mlp_layers
from .agent import Batch

if TYPE_CHECKING:
    from .actor_critic import ActorCritic
    from .iql import IQL
    from .td3_bc import TD3BC


def shortcut_applies(agent: "ActorCritic") -> bool:
    config, policy = agent.config, agent.policy
    is_vector = not policy.preprocessor.encoders and not policy.preprocessor.code_sizes
    is_bounded = policy.spec.action.continuous and policy.spec.tanh_mean
    return is_vector and is_bounded and config.activation == "relu" and not config.layer_norm


class _Networks:
    def __init__(self, agent: "IQL | TD3BC") -> None:
        self.critic_optimizer, self.actor_optimizer = agent.critic_optimizer, agent.actor_optimizer
        self.critic_gradient, self.of_critics = gradient_views(agent.critic_optimizer)
        self.actor_gradient, self.of_actor = gradient_views(agent.actor_optimizer)
        self.actor = ReluNetwork(*(mlp_layers(agent.policy, view) for view in (Tensor.detach, self.of_actor)))
        self.critics = ReluNetwork(
            *(critic_layers(agent.critics, view) for view in (Tensor.detach, self.of_critics))
        )
        self.target_critics = ReluNetwork(critic_layers(agent.target_critics.network, Tensor.detach))

    def step_critics(self, inputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        errors = self.critics.forward(inputs).sub_(targets)
        self.critics.fill_gradients(errors * (2 / errors.numel()))
        self.critic_optimizer.step(self.critic_gradient)
        return {"critic_loss": errors.square_().mean(), "target_value": targets.mean()}

    def step_actor(self, mean: Tensor, of_mean: Tensor) -> None:
        """`mean` is the tanh of the actor's latest output."""
        self.actor.fill_gradients(torch.ops.aten.tanh_backward(of_mean, mean))
        self.actor_optimizer.step(self.actor_gradient)


class IQLShortcut(_Networks):
    def __init__(self, agent: "IQL") -> None:
        super().__init__(agent)
        self.config, head = agent.config, agent.policy.head
        assert isinstance(head, GaussianHead)
        self.value = ReluNetwork(
            *(mlp_layers(agent.value, view) for view in (Tensor.detach, self.of_critics))
        )
        self.log_std, self.of_log_std = head.log_std.detach()[:, None], self.of_actor(head.log_std)

    @torch.inference_mode()
    def descend(self, batch: Batch) -> dict[str, Tensor]:
        config, rows, (obs, next_obs) = self.config, len(batch.reward), _observations(batch)
        inputs = torch.cat([obs, batch.action], 1)
        targets = torch.addcmul(batch.reward, batch.discount, self.value.forward(next_obs))
        advantage = self.target_critics.forward(inputs).amin(0).sub_(self.value.forward(obs))
        weighted = advantage.sign().mul_(config.expectile - 0.5).add_(0.5).mul_(advantage)
        self.value.fill_gradients(weighted * (-2 / rows))
        metrics = {"value_loss": weighted.mul_(advantage).mean(), **self.step_critics(inputs, targets)}

        weight = advantage.mul_(config.beta).exp_().clamp_(max=config.max_weight).div_(rows)
        mean, precision = self.actor.forward(obs).tanh_(), self.log_std.mul(-2).exp_()
        miss = mean - batch.action.T
        of_mean = (miss * weight).mul_(precision)
        total, squares = weight.sum(), miss.mul_(of_mean).sum(1)
        constant = self.log_std.sum() + len(mean) * math.log(2 * math.pi) / 2
        metrics["actor_loss"] = torch.addcmul(squares.sum() / 2, total, constant)
        torch.sub(total, squares, out=self.of_log_std)
        self.step_actor(mean, of_mean)
        return metrics


class TD3BCShortcut(_Networks):
    def __init__(self, agent: "TD3BC") -> None:
        super().__init__(agent)
        self.config = agent.config
        self.target_actor = ReluNetwork(mlp_layers(agent.target_actor, Tensor.detach))
        self.first_critic = ReluNetwork(critic_layers(agent.critics, lambda each: each.detach()[0]))

    @torch.inference_mode()
    def descend(self, batch: Batch, with_actor: bool) -> dict[str, Tensor]:
        config, (obs, next_obs) = self.config, _observations(batch)
        noise = torch.randn(batch.action.shape, generator=batch.generator, device=obs.device)
        noise.mul_(config.target_noise).clamp_(-config.target_noise_clip, config.target_noise_clip)
        next_action = noise.add_(self.target_actor.forward(next_obs).tanh_().T).clamp_(-1, 1)
        next_value = self.target_critics.forward(torch.cat([next_obs, next_action], 1)).amin(0)
        targets = torch.addcmul(batch.reward, batch.discount, next_value)
        metrics = self.step_critics(torch.cat([obs, batch.action], 1), targets)
        if with_actor:
            action = self.actor.forward(obs).tanh_()
            values, miss = self.first_critic.forward(torch.cat([obs, action.T], 1)), action - batch.action.T
            of_values = -config.value_weight / values.abs().mean().clamp_(min=1e-8) / len(obs)
            metrics["actor_loss"] = torch.addcmul(miss.square().mean(), of_values, values.sum())
            slope = self.first_critic.input_gradient(of_values.expand_as(values), len(action))
            self.step_actor(action, slope.add_(miss, alpha=2 / miss.numel()))
        return metrics


def _observations(batch: Batch) -> tuple[Tensor, Tensor]:
    assert batch.features.dense is not None and batch.next_features.dense is not None
    return batch.features.dense, batch.next_features.dense
