"""Choosing a bonus's weight from the task's own rewards, whatever their scale."""

import dataclasses
import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...core.reward import RewardContext
from ...core.transition import Transition

logger = logging.getLogger("scoutrl")

_SHARE = 0.05  # the bonus's return over the best gain: small enough that finishing beats wandering on
_EARLY_SHARE = 0.2  # is added at first, or a few lucky episodes would drown the bonus that led to them
_MOST_IN_AN_EPISODE = 0.75  # of the best gain, which bounds the early share where episodes are long
_LEFT_AT_MASTERY = 0.1
_LEAD = 4.0  # how many times the bonus outweighs the rewards that come without searching
_LEAD_ENDS = (0.25, 0.5)  # the shares of the budget between which the lead is given up
_KEPT_AT_A_FIND = 0.99  # since a learner needs many finds before it can do without the bonus
_FIND = 3.0  # how many times larger than the common gains a find is
_COMMON = 0.1  # the share of the survey's windows in which a gain must occur, to be common
_FEWEST_WINDOWS, _LONGEST_WINDOW = 16, 100  # a longer survey would see what the learner has learned
_STEPS_REMEMBERED, _EPISODES_REMEMBERED = 2000, 200
_LONGEST_HORIZON = 1000
_SMALL_PRIZE = 0.01
_MOST_PRIZE_PER_COST = 10  # tiny costs suggest a task whose goal is tiny too
_PRIZE_AMONG_COSTS = 0.1  # the share of their return that stands in for a best gain, while there is none


@dataclass
class _Evidence:
    """What is known of the task's reward, in its own units."""

    steps: int = 0
    mean_bonus: float = 1.0
    """The mean of the normalised bonus over recent steps."""
    size: float = 0.0
    """The mean absolute reward of a recent step, without the gains that end an episode."""
    peak_size: float = 0.0
    step_cost: float = 0.0
    common_gain: float = 0.0
    best_gain: float = 0.0
    episode_gain: float = 0.0
    """The sum of a recent episode's gains."""
    finds: int = 0
    lead: float = _LEAD


class Calibration(nn.Module):
    """Weights a bonus whose mean is 1.

    A step's *gain* is its reward above the cost that every step has. Ending the episode gains the costs
    to come as well, so a goal that only stops the clock has a gain. A survey of the first steps, cut into
    short windows, shows which gains are common. A gain well above those is a *find*, and *mastery* is how
    much of the best gain a recent episode collects.

    The bonus is worth a small share of the best gain. On top of that it has a *lead* over the rewards of
    ordinary steps and over the common gains, which would keep the learner from searching. Both shrink with
    finds and with mastery. The lead is also gone by half of the budget, since there may be nothing to find.
    """

    weight: Tensor
    offset: Tensor

    def __init__(self, name: str, context: RewardContext) -> None:
        super().__init__()
        self.name, self.task_weight, self.is_rescaled = name, context.task_weight, context.is_rescaled
        self.budget = math.inf
        limit = context.max_episode_steps or _LONGEST_HORIZON
        self.horizon = 1 / max(1 - context.gamma, 1 / limit)
        most_share = _MOST_IN_AN_EPISODE * self.horizon / (context.max_episode_steps or self.horizon)
        self.early_share = min(max(most_share - _SHARE, 0), _EARLY_SHARE)
        self.window = min(limit, _LONGEST_WINDOW)
        windows = math.ceil(_FEWEST_WINDOWS / context.num_envs)
        self.survey_steps = windows * self.window * context.num_envs
        self.evidence = _Evidence()
        # In each window of each environment: the best reward of a step that went on, and of one that ended.
        self.survey = np.full((2, windows, context.num_envs), -np.inf)
        self.register_buffer("weight", torch.zeros(()))
        self.register_buffer("offset", torch.zeros(()))
        self._set_weight()

    def forward(self, bonus: Tensor) -> Tensor:
        return self.weight * bonus - self.offset

    def update(self, rollout: Transition, mean_bonus: float) -> None:
        evidence = self.evidence
        rewards = self.task_weight * rollout.reward.cpu().numpy().astype(np.float64)
        terminated, ended = rollout.terminated.cpu().numpy(), rollout.ended.cpu().numpy()
        steps_before, finds_before = evidence.steps, evidence.finds
        evidence.steps += rewards.size
        self._measure_sizes(np.where(terminated, rewards.clip(max=0), rewards), mean_bonus)
        surveyed = max(0, self.survey_steps - steps_before) // rewards.shape[1]
        if surveyed:
            self._add_to_survey(rewards[:surveyed], terminated[:surveyed], steps_before)
        if surveyed < len(rewards):
            gains = self._successes(rewards[surveyed:], terminated[surveyed:])
            self._follow(gains, int(ended[surveyed:].sum()))
        # A lead that was given up does not come back when a run is extended.
        scheduled = float(np.interp(evidence.steps / self.budget, _LEAD_ENDS, (_LEAD, 0)))
        if evidence.lead and not (scheduled or evidence.finds) and evidence.peak_size + evidence.common_gain:
            logger.info(
                f"Half of the budget brought no reward beyond the common ones, so {self.name} no longer "
                "outweighs those. To search for longer, start a new run with more steps."
            )
        evidence.lead = min(evidence.lead, scheduled)
        self._set_weight()
        if steps_before < self.survey_steps <= evidence.steps:
            logger.info(f"The bonus {self.name} has the weight {self.weight:.2g}: {self._reason()}.")
        if evidence.finds and not finds_before:
            logger.info(f"The task's reward was found by step {evidence.steps:,}, so {self.name} will fade.")

    def give_up_lead(self) -> None:
        self.evidence.lead = 0.0

    def get_extra_state(self) -> dict[str, Any]:
        return {"evidence": dataclasses.asdict(self.evidence), "survey": torch.tensor(self.survey)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.evidence = _Evidence(**state["evidence"])
        self.survey[:] = state["survey"].cpu().numpy()

    def _set_weight(self) -> None:
        evidence = self.evidence
        kept = _KEPT_AT_A_FIND**evidence.finds
        prize = evidence.best_gain or self._guessed_prize()
        mastery = min(1, evidence.episode_gain / prize)
        share = (_SHARE + kept * self.early_share) * (1 - (1 - _LEFT_AT_MASTERY) * mastery)
        over_gains = kept * evidence.lead * evidence.common_gain
        over_steps = max(kept, (1 - mastery) ** 2) * evidence.lead * evidence.peak_size
        self.weight.fill_((share * prize + over_gains) / self.horizon + over_steps)
        # Uncentred, this part could be worth more than the goal, and the learner would avoid finishing.
        self.offset.fill_(over_steps * evidence.mean_bonus)

    def _guessed_prize(self) -> float:
        """Most goals are worth about 1."""
        costs = self.evidence.peak_size * self.horizon
        # A learner's running scale follows rewards that grow, but stays too large for those that shrink.
        guess = min(1.0, max(_SMALL_PRIZE, _MOST_PRIZE_PER_COST * costs)) if self.is_rescaled else 1.0
        if not costs:
            return guess
        # If only costs ever come, their scale takes over as the lead ends.
        return max(guess * self.evidence.lead / _LEAD, _PRIZE_AMONG_COSTS * costs)

    def _reason(self) -> str:
        evidence = self.evidence
        seen = [
            f"a step's reward had a mean size of {evidence.peak_size:.2g}" if evidence.peak_size else "",
            f"gains of {evidence.common_gain:.2g} were common" if evidence.common_gain else "",
            f"the best gain was {evidence.best_gain:.2g}" if evidence.best_gain else "",
        ]
        return f"in the first {evidence.steps:,} steps, {', '.join(filter(None, seen)) or 'no reward came'}"

    def _measure_sizes(self, rewards: np.ndarray, mean_bonus: float) -> None:
        """The size follows the learner, which may find out how to collect a small reward at every step."""
        evidence = self.evidence
        share = min(1, rewards.size / min(evidence.steps, _STEPS_REMEMBERED))
        evidence.mean_bonus += share * (mean_bonus - evidence.mean_bonus)
        evidence.size += share * (float(np.abs(rewards).mean()) - evidence.size)
        if evidence.steps <= self.survey_steps:
            evidence.peak_size = evidence.size
        elif not evidence.finds:
            evidence.peak_size = max(evidence.peak_size, evidence.size)

    def _add_to_survey(self, rewards: np.ndarray, terminated: np.ndarray, steps_before: int) -> None:
        evidence, (times, envs) = self.evidence, np.indices(rewards.shape)
        windows = (steps_before // rewards.shape[1] + times) // self.window
        np.maximum.at(self.survey, (terminated.astype(np.intp), windows, envs), rewards)
        evidence.best_gain = max(evidence.best_gain, float(rewards.max()))
        if evidence.steps < self.survey_steps:
            return
        going_on = self.survey[0][np.isfinite(self.survey[0])]
        evidence.step_cost = max(0.0, -float(np.median(going_on))) if len(going_on) else 0.0
        is_ending = np.array([False, True]).reshape(2, 1, 1)
        gains = self._gains(self.survey, is_ending).max(0)
        evidence.common_gain = float(np.quantile(gains, 1 - _COMMON, method="lower"))
        self._follow(self._successes(self.survey, is_ending).max(0), episodes=0)

    def _gains(self, rewards: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        gains = rewards + self.evidence.step_cost * (1 + self.horizon * terminated)
        # Among costs that vary, a step that is slightly cheaper than the others has gained nothing.
        return np.where((rewards > 0) | (gains > self.evidence.peak_size / _FIND), gains, 0)

    def _successes(self, rewards: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        """The gains, but for penalised endings: a fall into lava stops the clock too, yet is no goal."""
        is_penalty = rewards < -_FIND * self.evidence.peak_size
        return np.where(is_penalty, 0, self._gains(rewards, terminated))

    def _follow(self, gains: np.ndarray, episodes: int) -> None:
        evidence = self.evidence
        evidence.best_gain = max(evidence.best_gain, float(gains.max()))
        evidence.finds += int((gains > _FIND * evidence.common_gain).sum())
        # A moving average over episodes, which needs no record of the environment that each gain was in.
        remembered = max(_EPISODES_REMEMBERED, episodes)
        evidence.episode_gain += (float(gains.sum()) - episodes * evidence.episode_gain) / remembered
