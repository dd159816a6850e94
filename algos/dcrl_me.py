"""DCRL-MAP-Elites and PGA-MAP-Elites: children climb a critic that learns from every episode."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.actions import ActionSpec
from ..core.errors import ConfigError
from ..core.nn.features import Features
from ..core.nn.moments import RewardScale
from ..core.nn.networks import seeded_initialization
from ..core.nn.optim import Adam
from ..core.policy import Policy
from ..core.policy.spec import PolicySpec
from ..core.run.state import Stateful
from ..core.seeding import branch, make_generator
from ..core.settings import Fraction, NonNegative, Positive, PositiveInt, Whole, Widths
from ..core.spaces import Leaf
from .off_policy.sources import StepPool
from .off_policy.updater import Updater, UpdateSchedule
from .qd.genome import Network
from .qd.map_elites import MapElites, MapElitesConfig
from .qd.rollouts import PlayedSteps
from .qd.search import Array, BatchSize
from .td3 import TD3Config, TwinDelayed

_STATES_FOR_A_CHILD = 100


@dataclass(frozen=True, kw_only=True)
class DCRLMEConfig(MapElitesConfig):
    conditioned: bool = True
    """Whether the critics and the actor know the wanted descriptor. Without it this is PGA-MAP-Elites."""
    gradient_share: Fraction = 0.5
    """The share of each generation that the critics or the actor make. The rest are mutations."""
    descriptor_scale: Positive = 0.1
    """A reward falls by a factor of e at this distance from the wanted descriptor, with ranges of [-1, 1]."""
    critic_hidden: Widths = (256, 256)
    """The critics' hidden layers."""
    critic_updates: Whole = 3000
    """Updates of the critics in each generation."""
    critic_lr: Positive = 3e-4
    """The learning rate of the critics and the actor."""
    child_updates: Whole = 150
    """The steps that a child takes up the first critic."""
    child_lr: Positive = 0.01
    """Their learning rate."""
    gamma: Fraction = 0.99
    """The critics' discount."""
    buffer_size: PositiveInt = 1_000_000
    """Steps kept for the critics."""
    hidden: Widths = (64, 64)
    unit_biases: bool = True
    initial_std: NonNegative = 0.25
    batch_size: BatchSize = 256
    mutation_std: NonNegative = 0.01
    line_std: NonNegative = 0.05
    cells: PositiveInt = 32


class Teacher(Stateful, TwinDelayed):
    """TD3 on a population's steps. Its states are a genome's inputs, followed by any wanted descriptor."""

    name = "dcrl_me"
    unsaved = ("device", "generator")  # the generator's state is saved, and the object stays

    def __init__(
        self, config: DCRLMEConfig, network: Network, wanted_size: int, generator: torch.Generator
    ) -> None:
        self.config = TD3Config(
            hidden=config.critic_hidden,
            lr=config.critic_lr,
            batch_size=_STATES_FOR_A_CHILD,
            gamma=config.gamma,
        )
        self.device, self.generator = generator.device, generator
        inputs, outputs = network.widths[0] + wanted_size, network.widths[-1]
        self._spec = PolicySpec(
            leaves=(Leaf((), "vector", (inputs,), "float32"),),
            action=ActionSpec((outputs,), "float32", (-1.0,) * outputs, (1.0,) * outputs),
            hidden=network.spec.hidden,
            activation="tanh",
            normalize_obs=False,
        )
        self.build_networks()
        self.reward_scale = RewardScale(adapts=True).to(self.device)
        widths = {"obs": (inputs,), "action": (outputs,), "reward": (), "next_obs": (inputs,), "discount": ()}
        example = {key: torch.zeros(1, *shape, device=self.device) for key, shape in widths.items()}
        self.steps = StepPool(config.buffer_size, example, generator)
        self._updater = Updater(self, self.steps, UpdateSchedule())

    def require_actions(self, **kinds: Any) -> ActionSpec:
        return self._spec.action

    def make_policy(self, **spec: Any) -> Policy:
        return Policy(dataclasses.replace(self._spec, **spec)).to(self.device)

    def graphed(self, function: Callable[[], Any], capturable: bool) -> Callable[[], Any]:
        return function

    def learn(self, updates: int) -> dict[str, float]:
        metrics = self._updater.run(0, updates)
        return {name: float(metrics[name]) for name in ("critic_loss", "target_value") if name in metrics}


class DCRLME(MapElites):
    """DCRL-MAP-Elites (Faldor et al., 2023) and PGA-MAP-Elites (Nilsson and Cully, 2021)."""

    name = "dcrl_me"
    Config = DCRLMEConfig
    config: DCRLMEConfig
    learns_from_steps = True

    def build(self) -> None:
        super().build()
        config, network = self.config, self._network
        if network is None:
            raise ConfigError("dcrl_me learns from a task's steps, so it runs only within PolicySearch.")
        if not network.spec.action.continuous:
            raise ConfigError("dcrl_me takes only Box actions. Use map_elites.")
        if not network.unit_biases:
            raise ConfigError("dcrl_me turns its actor into genomes, which needs algo.unit_biases=true.")
        self._genomes: Network = network
        self._wanted_size = len(np.asarray(self._ranges)) * config.conditioned
        with seeded_initialization(branch(self._seed, "networks")):
            self.teacher = Teacher(
                config,
                network,
                self._wanted_size,
                make_generator(branch(self._seed, "teacher"), self._device),
            )
        self.wanted = np.zeros((0, len(np.asarray(self._ranges))))
        """The descriptors that the first children of this generation were made for."""
        self.losses: dict[str, float] = {}

    def propose(self) -> Array:
        config, children = self.config, super().propose()
        count = round(config.gradient_share * config.batch_size) if len(self.archive) else 0
        if not count:
            return children
        parents = self.random.integers(len(self.archive), size=count)
        self.wanted = self.archive.descriptors[parents]
        wanted, injected = self._scaled(self.wanted), count // 2 if config.conditioned else 1
        children[:injected] = self.injected(wanted[:injected])
        if count > injected:
            children[injected:count] = self.climbed(
                self.archive.solutions[parents[injected:]], wanted[injected:]
            )
        return self.clipped(children)

    def learn_from(self, steps: PlayedSteps, descriptors: Array, horizon: int) -> None:
        config = self.config
        # Missing the descriptor must never pay, so rewards count from the floor of fitness.
        shift = -config.fitness_floor / horizon
        reward = steps.reward + shift
        if not self.evaluations and reward.max() < 0:
            raise ConfigError(
                f"dcrl_me counts rewards from algo.fitness_floor / {horizon} steps, and all are below that. "
                "Lower algo.fitness_floor to about the worst return."
            )
        reached = self._scaled(descriptors)
        wanted = torch.cat([self._scaled(self.wanted), reached[len(self.wanted) :]])
        similarity = (-(reached - wanted).norm(dim=1) / config.descriptor_scale).exp()
        self.teacher.reward_scale.update(reward.clamp(min=0))
        # An ending earns the shift of the steps that would have followed, or it would pay never to finish.
        steps_ahead = config.gamma / max(1 - config.gamma, 1 / horizon)
        reward = (reward + shift * steps_ahead * steps.terminated).clamp(min=0)
        self.teacher.steps.add(
            {
                "obs": torch.cat([steps.inputs, wanted[steps.genome]], 1),
                "action": steps.action,
                "reward": reward * similarity[steps.genome],
                "next_obs": torch.cat([steps.next_inputs, wanted[steps.genome]], 1),
                "discount": config.gamma * ~steps.terminated,
            }
        )
        self.losses = self.teacher.learn(config.critic_updates)

    def climbed(self, parents: Array, wanted: Tensor) -> Array:
        """Each parent after some steps up the first critic, all in one batch."""
        config, teacher, count = self.config, self.teacher, len(parents)
        genomes = torch.nn.Parameter(torch.tensor(parents, dtype=torch.float32, device=self._device))
        optimizer = Adam([genomes], config.child_lr)
        wanted = wanted.repeat_interleave(_STATES_FOR_A_CHILD, 0)
        for _ in range(config.child_updates):
            inputs = teacher.steps.sample(len(wanted)).obs[:, : self._genomes.widths[0]]
            actions = self._genomes.outputs(
                self._genomes.layers(genomes), inputs.unflatten(0, (count, -1))
            ).tanh()
            q = teacher.critics.frozen(
                Features(torch.cat([inputs, wanted], 1), ()), actions.flatten(0, 1), members=1
            )
            optimizer.minimize(-q.sum() / _STATES_FOR_A_CHILD)
        return genomes.numpy(force=True)

    @torch.no_grad()
    def injected(self, wanted: Tensor) -> Array:
        """The actor as one genome for each wanted descriptor, which is folded into its first biases."""
        policy: Any = self.teacher.policy
        inputs = self._genomes.widths[0]
        first = policy.torso.input
        layers = [(first.weight[:inputs].T, first.bias + wanted @ first.weight[inputs:])]
        layers += [(layer.weight, layer.bias) for layer in (*policy.torso.layers, policy.head.layer)]
        return self._genomes.genomes_of(layers, len(wanted))

    def metrics(self) -> dict[str, float]:
        return super().metrics() | self.losses

    def _scaled(self, descriptors: Array) -> Tensor:
        """Within [-1, 1]. Without conditioning, no number of a descriptor is left."""
        low, high = np.asarray(self._ranges).T
        scaled = 2 * (descriptors.clip(low, high) - low) / (high - low) - 1
        return torch.tensor(scaled[:, : self._wanted_size], dtype=torch.float32, device=self._device)
