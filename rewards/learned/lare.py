"""Learning from one return at the end of each episode: LaRe (Qu et al., 2025), and its control."""

import itertools
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from ...core.files import PathLike
from ...core.nn.moments import Normalizer, RunningMoments
from ...core.nn.networks import orthogonal_linear, seeded_initialization
from ...core.nn.optim import Adam
from ...core.reward import Reward, RewardContext
from ...core.seeding import branch, make_generator
from ...core.settings import Positive, Widths, checked
from ...core.transition import Transition
from ..programs import Program

_KEPT_STEPS, _KEPT_EPISODES = 64, 2000
_BATCH_EPISODES, _STEPS_FOR_AN_UPDATE = 16, 128
_ROUNDING_NOISE = 1e-5  # of a value's size


class DelayedReturn(Reward):
    """The task's whole return at an episode's last step, and nothing before it."""

    name = "delayed"
    task_weight = 0.0
    capturable = True
    so_far: Tensor

    def bind(self, context: RewardContext) -> None:
        super().bind(context)
        self.register_buffer("so_far", torch.zeros(context.num_envs))

    def observe(self, step: Transition) -> Tensor:
        total = self.so_far + step.reward
        self.so_far.copy_(total * ~step.ended)
        return total * step.ended

    observe_rollout = Reward.observe_rollout

    def forget_episodes(self) -> None:
        self.so_far.zero_()

    def score(self, batch: Transition) -> Tensor:
        return batch.note


def decomposition_loss(predicted: Tensor, lengths: Tensor, mean_reward: Tensor) -> Tensor:
    """An unbiased estimate of (the mean prediction over an episode − its mean reward)².

    `predicted`, shape (episodes, K), is for steps drawn without replacement; a shorter episode fills only its
    first columns. The sample mean's own variance is subtracted, or it would reward constant predictions.
    """
    used = torch.arange(predicted.shape[1], device=lengths.device) < lengths[:, None]
    count = used.sum(1)
    mean = (predicted * used).sum(1) / count
    variance = ((predicted - mean[:, None]) * used).square().sum(1) / (count - 1).clamp(min=1)
    return ((mean - mean_reward).square() - variance * (1 - count / lengths) / count).mean()


class _EpisodeSamples(nn.Module):
    """For each of the latest episodes: its length, its return, and a uniform sample of its steps' factors."""

    factors: Tensor
    totals: Tensor
    finished: Tensor

    def __init__(self, num_envs: int, size: int) -> None:
        super().__init__()
        # The first rows are the running episodes. The last column takes the steps that are not kept.
        self.num_envs, rows = num_envs, num_envs + max(_KEPT_EPISODES, num_envs)
        self.register_buffer("factors", torch.zeros(rows, _KEPT_STEPS + 1, size))
        self.register_buffer("totals", torch.zeros(rows, 2, dtype=torch.float64))
        self.register_buffer("finished", torch.zeros((), dtype=torch.int64))

    def add(self, factors: Tensor, reward: Tensor, ended: Tensor, generator: torch.Generator) -> Tensor:
        """One step of every environment. Returns the mean reward of each episode that it ends."""
        running = self.totals[: self.num_envs]
        lengths, returns = running.unbind(1)
        drawn = torch.rand(self.num_envs, generator=generator, device=reward.device) * (lengths + 1)
        slots = torch.where(lengths < _KEPT_STEPS, lengths, drawn).clamp(max=_KEPT_STEPS).long()
        self.factors[torch.arange(self.num_envs, device=reward.device), slots] = factors
        lengths += 1
        returns += reward
        done = ended.nonzero()[:, 0]
        if not len(done):
            return returns[:0]
        places = self.finished + torch.arange(len(done), device=done.device)
        rows = self.num_envs + places % (len(self.totals) - self.num_envs)
        self.factors[rows], self.totals[rows] = self.factors[done], self.totals[done]
        self.finished += len(done)
        running[done] = 0
        return self.totals[rows, 1] / self.totals[rows, 0]

    def draw(self, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
        held = min(int(self.finished), len(self.totals) - self.num_envs)
        rows = self.num_envs + torch.randint(held, (count,), generator=generator, device=self.totals.device)
        lengths, returns = self.totals[rows].float().unbind(1)
        return self.factors[rows, :-1], lengths, returns


class LaRe(Program):
    """A reward for each step, decoded from a program's `factors` so that it adds up to the episode's return.

    It uses the task's reward only as that one sum, and is 0 until an episode has ended.

    Args:
        path: A file that defines `factors`, or else `source`, the same as text.
        hidden: The widths of the decoder's layers.
        lr: The decoder's learning rate.
    """

    name = "lare"
    function = "factors"

    def __init__(
        self,
        path: PathLike | None = None,
        *,
        source: str | None = None,
        weight: float = 1.0,
        hidden: Sequence[int] = (64, 64),
        lr: float = 1e-3,
    ) -> None:
        super().__init__(path, source=source, weight=weight)
        self.hidden: tuple[int, ...] = checked("reward.hidden", hidden, Widths)
        self.lr: float = checked("reward.lr", lr, Positive)

    def bind(self, context: RewardContext) -> None:
        super().bind(context)
        widths = [len(self.program.term_names), *self.hidden]
        self.normalizer, self.mean_rewards = Normalizer(widths[0]), RunningMoments()
        self.episodes = _EpisodeSamples(context.num_envs, widths[0])
        with seeded_initialization(branch(context.seed, "networks")):
            self.decoder = nn.Sequential()
            for inputs, outputs in itertools.pairwise(widths):
                self.decoder.extend([orthogonal_linear(inputs, outputs), nn.ReLU()])
            self.decoder.append(orthogonal_linear(widths[-1], 1, gain=0.01))
        self.decoder.to(context.device)
        self.optimizer = Adam(self.decoder.parameters(), self.lr, max_grad_norm=10.0)
        self.generator = make_generator(branch(context.seed, "samples"), context.device)

    def forget_episodes(self) -> None:
        super().forget_episodes()
        self.episodes.totals[: self.episodes.num_envs] = 0

    def score(self, batch: Transition) -> Tensor:
        shift, scale = self._units()
        return (shift + scale * self._decode(self._factors(batch))) * (self.episodes.finished > 0)

    def terms(self, batch: Transition) -> dict[str, Tensor]:
        return Reward.terms(self, batch)

    def update(self, rollout: Transition) -> Mapping[str, Tensor | float]:
        seen = int(self.normalizer.moments.count)
        with torch.no_grad():
            factors = self._factors(rollout.flatten())
            self.normalizer.update(factors)
            for step in zip(
                factors.view(*rollout.reward.shape, -1), rollout.reward, rollout.ended, strict=True
            ):
                if len(mean_rewards := self.episodes.add(*step, self.generator)):
                    self.mean_rewards.update(mean_rewards)
        updates = (seen + len(factors)) // _STEPS_FOR_AN_UPDATE - seen // _STEPS_FOR_AN_UPDATE
        if not updates or not self.episodes.finished:
            return {}
        shift, scale = self._units()
        for _ in range(updates):
            sampled, lengths, returns = self.episodes.draw(_BATCH_EPISODES, self.generator)
            loss = decomposition_loss(self._decode(sampled), lengths, (returns / lengths - shift) / scale)
            self.optimizer.minimize(loss)
        return {"lare/loss": loss.detach()}

    def _factors(self, batch: Transition) -> Tensor:
        return torch.stack(list(self.values(batch).values()), 1)

    def _decode(self, factors: Tensor) -> Tensor:
        return self.decoder(self.normalizer(factors))[..., 0]

    def _units(self) -> tuple[Tensor, Tensor]:
        """The decoder predicts standardised values, so that one learning rate suits rewards of any size."""
        mean, variance = self.mean_rewards.mean, self.mean_rewards.variance
        return mean.float(), (variance + (_ROUNDING_NOISE * mean).square()).sqrt().float().clamp(min=1e-30)
