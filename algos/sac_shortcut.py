"""SAC's two gradient steps without autograd, for the usual networks. Tests hold them equal to `sac.py`'s."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from ..core.backprop import Layer, ReluNetwork
from ..core.critics import CriticEnsemble
from ..core.distributions import LOG_STD_RANGE, squashed_log_prob
from ..core.features import Features
from ..core.networks import InputLayer
from ..core.optim import Adam
from ..core.replay import Sample

if TYPE_CHECKING:
    from .sac import SAC

Lookup = Callable[[Tensor], Tensor]


def shortcut_applies(agent: "SAC") -> bool:
    config, policy = agent.config, agent.policy
    is_vector = not policy.preprocessor.encoders and not policy.preprocessor.code_sizes
    is_plain = config.activation == "relu" and not config.layer_norm and config.critics == 2
    return is_vector and is_plain and policy.spec.action.continuous


class Shortcut:
    """Actions, noise and values have the batch as their last axis here."""

    def __init__(self, agent: "SAC") -> None:
        self.agent = agent
        self.critic_gradient, of_critics = gradient_views(agent.critic_optimizer)
        self.actor_gradient, of_actor = gradient_views(agent.actor_optimizer)
        self.temperature_gradient = of_actor(agent.log_temperature)
        self.actor = ReluNetwork(mlp_layers(agent.policy, Tensor.detach), mlp_layers(agent.policy, of_actor))
        self.critics = ReluNetwork(
            critic_layers(agent.critics, Tensor.detach), critic_layers(agent.critics, of_critics)
        )
        self.target_critics = ReluNetwork(critic_layers(agent.target_critics, Tensor.detach))

    @torch.inference_mode()
    def step_critics(
        self, batch: Sample, features: Features, next_features: Features, temperature: Tensor
    ) -> tuple[dict[str, Tensor], Tensor]:
        next_obs = next_features.dense
        action, log_prob, _, _ = self._sample(next_obs)
        first, second = self.target_critics.forward(_joined(next_obs, action.T))
        value = torch.minimum(first, second)[0].addcmul_(temperature, log_prob, value=-1)
        targets = torch.addcmul(batch.reward, batch.discount, value)
        taken = self.agent.policy.to_env.invert(batch.action)
        errors = self.critics.forward(_joined(features.dense, taken)).sub_(targets)
        weighted = errors if batch.weight is None else errors * batch.weight
        self.critics.fill_gradients(weighted * (2 / errors.numel()))
        metrics = {
            "critic_loss": (weighted * errors).mean(),
            "target_value": targets.mean(),
            "gradient_norm": self.agent.critic_optimizer.step(self.critic_gradient),
        }
        return metrics, errors[:, 0]

    @torch.inference_mode()
    def step_actor(self, features: Features, mask: Tensor | None, temperature: Tensor) -> dict[str, Tensor]:
        action, log_prob, offset, is_std_free = self._sample(features.dense)
        values = self.critics.forward(_joined(features.dense, action.T))
        value, lower = values.min(0, keepdim=True)
        is_lower = torch.zeros_like(values).scatter_(0, lower, 1.0)
        slope = self.critics.input_gradient(is_lower, len(action)).sum(0)
        # The loss is α log π - Q, where action = tanh(mean + offset), and the offset is std × noise.
        of_mean = torch.addcmul(action * (2 * temperature), slope, action.square().sub_(1))
        of_log_std = (of_mean * offset).sub_(temperature).mul_(is_std_free)
        self.actor.fill_gradients(torch.cat([of_mean, of_log_std]).div_(len(log_prob)))
        entropy = -log_prob.mean()
        torch.sub(entropy, self.agent.target_entropy, out=self.temperature_gradient)
        self.agent.actor_optimizer.step(self.actor_gradient)
        loss = -torch.addcmul(value.mean(), temperature, entropy)
        return {"actor_loss": loss, "entropy": entropy, "temperature": temperature}

    def _sample(self, obs: Tensor | None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Actions, their log-probabilities, their offsets before tanh, and where the spread is unclipped."""
        mean, unclipped = self.actor.forward(_joined(obs)).chunk(2)
        log_std = unclipped.clamp(*LOG_STD_RANGE)
        noise = torch.randn(mean.shape[::-1], generator=self.agent.generator, device=mean.device)
        noise = noise.T.contiguous()
        offset = log_std.exp().mul_(noise)
        unsquashed = mean + offset
        log_prob = squashed_log_prob(unsquashed, noise, log_std).sum(0)
        return unsquashed.tanh_(), log_prob, offset, log_std == unclipped


def mlp_layers(network: nn.Module, view: Lookup) -> list[Layer]:
    """Of a torso and the linear layer after it."""
    first = next(each for each in network.modules() if isinstance(each, InputLayer))
    later = [each for each in network.modules() if isinstance(each, nn.Linear)]
    assert first.weight is not None
    return [
        (view(first.weight), view(first.bias)[None]),
        *((view(layer.weight).T, view(layer.bias)[None]) for layer in later),
    ]


def critic_layers(critics: CriticEnsemble, view: Lookup) -> list[Layer]:
    return [(view(weight), view(bias)) for weight, bias in zip(critics.weights, critics.biases, strict=True)]


def gradient_views(optimizer: Adam) -> tuple[Tensor, Lookup]:
    """A flat gradient for the optimiser, and a function from each parameter to its part of that."""
    flat = torch.zeros_like(optimizer.flat)
    parts = flat.split([parameter.numel() for parameter in optimizer.trained])
    views: dict[Tensor, Tensor] = {
        parameter: part.view_as(parameter) for parameter, part in zip(optimizer.trained, parts, strict=True)
    }
    return flat, views.__getitem__


def _joined(*parts: Tensor | None) -> Tensor:
    present = [part for part in parts if part is not None]
    return torch.cat(present, 1) if len(present) > 1 else present[0]
