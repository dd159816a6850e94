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
_PRIZE_AMONG_COSTS = 0.1  # the share of their return that stands in for a best gain, while there is none
_LEAD = 2.0  # how many times the bonus outweighs the rewards that come without searching
_LEAD_ENDS = (0.25, 0.5)  # the shares of the budget between which the lead is given up
_KEPT_AT_A_FIND = 0.98  # since a learner needs many finds before it can do without the bonus
_FIND = 3.0  # how many times larger than the common gains a find is
_COMMON = 0.1  # the share of the survey's windows in which a gain must occur, to be common
_FEWEST_WINDOWS, _LONGEST_WINDOW = 16, 1000
_EPISODES_REMEMBERED = 200
_LEFT_AT_MASTERY = 0.1


@dataclass
class _Evidence:
    """What is known of the task's reward, in its own units."""

    steps: int = 0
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
    """The weight of a bonus whose mean is 1.

    A step's *gain* is its reward above the cost that every step has. Ending the episode gains the costs
    to come as well, so a goal that only stops the clock has a gain. A survey of the first steps, cut into
    windows of an episode's length, shows which gains are common. A gain well above those is a *find*.

    The weight has two parts. The *lead* outweighs the costs and the common gains, which would keep the
    learner from searching. It shrinks with each find, and is gone by half of the budget, since there may
    be nothing to find. The rest is worth a small share of the best gain, and fades as episodes reach that.
    """

    weight: Tensor

    def __init__(self, name: str, context: RewardContext) -> None:
        super().__init__()
        self.name, self.task_weight = name, context.task_weight
        self.budget = math.inf
        limit = context.max_episode_steps or _LONGEST_WINDOW
        self.horizon = 1 / max(1 - context.gamma, 1 / limit)
        self.window = min(limit, _LONGEST_WINDOW)
        windows = math.ceil(_FEWEST_WINDOWS / context.num_envs)
        self.survey_steps = windows * self.window * context.num_envs
        self.evidence = _Evidence()
        # In each window of each environment: the best reward of a step that went on, and of one that ended.
        self.survey = np.full((2, windows, context.num_envs), -np.inf)
        self.register_buffer("weight", torch.tensor(self._weight()))

    def update(self, rollout: Transition) -> None:
        evidence = self.evidence
        rewards = self.task_weight * rollout.reward.cpu().numpy().astype(np.float64)
        terminated, ended = rollout.terminated.cpu().numpy(), rollout.ended.cpu().numpy()
        steps_before, finds_before = evidence.steps, evidence.finds
        evidence.steps += rewards.size
        if not evidence.finds:
            self._measure_size(np.where(terminated, rewards.clip(max=0), rewards))
        surveyed = max(0, self.survey_steps - steps_before) // rewards.shape[1]
        if surveyed:
            self._add_to_survey(rewards[:surveyed], terminated[:surveyed], steps_before)
        if surveyed < len(rewards):
            self._follow(self._gains(rewards[surveyed:], terminated[surveyed:]), int(ended[surveyed:].sum()))
        # A lead that was given up does not come back when a run is extended.
        scheduled = float(np.interp(evidence.steps / self.budget, _LEAD_ENDS, (_LEAD, 0)))
        evidence.lead = min(evidence.lead, scheduled)
        self.weight.fill_(self._weight())
        if steps_before < self.survey_steps <= evidence.steps:
            logger.info(f"The bonus {self.name} has the weight {self._weight():.2g}: {self._reason()}.")
        if evidence.finds and not finds_before:
            logger.info(f"The task's reward was found by step {evidence.steps:,}: {self.name} gives way.")

    def give_up_lead(self) -> None:
        self.evidence.lead = 0.0

    def _weight(self) -> float:
        evidence = self.evidence
        common_return = max(evidence.peak_size * self.horizon, evidence.common_gain)
        kept = _KEPT_AT_A_FIND**evidence.finds
        # With no reward yet there is no scale either, and most tasks will pay about 1.
        prize = evidence.best_gain or _PRIZE_AMONG_COSTS * common_return or 1.0
        mastery = min(1, evidence.episode_gain / prize)
        share = (_SHARE + kept * _EARLY_SHARE) * (1 - (1 - _LEFT_AT_MASTERY) * mastery)
        return (kept * evidence.lead * common_return + share * prize) / self.horizon

    def _reason(self) -> str:
        evidence = self.evidence
        seen = [
            f"a step pays or costs {evidence.peak_size:.2g} on average" if evidence.peak_size else "",
            f"gains of {evidence.common_gain:.2g} are common" if evidence.common_gain else "",
            f"the best gain is {evidence.best_gain:.2g}" if evidence.best_gain else "",
        ]
        return (
            f"in the first {self.survey_steps:,} steps, {', '.join(filter(None, seen)) or 'no reward came'}"
        )

    def _measure_size(self, rewards: np.ndarray) -> None:
        """The size follows the learner, which may find out how to collect a small reward at every step."""
        evidence = self.evidence
        share = min(1, rewards.size / min(evidence.steps, self.survey_steps))
        evidence.size += share * (float(np.abs(rewards).mean()) - evidence.size)
        is_surveying = evidence.steps <= self.survey_steps
        evidence.peak_size = evidence.size if is_surveying else max(evidence.peak_size, evidence.size)

    def _add_to_survey(self, rewards: np.ndarray, terminated: np.ndarray, steps_before: int) -> None:
        evidence, (times, envs) = self.evidence, np.indices(rewards.shape)
        windows = (steps_before // rewards.shape[1] + times) // self.window
        np.maximum.at(self.survey, (terminated.astype(np.intp), windows, envs), rewards)
        evidence.best_gain = max(evidence.best_gain, float(rewards.max()))
        if evidence.steps < self.survey_steps:
            return
        going_on = self.survey[0][np.isfinite(self.survey[0])]
        evidence.step_cost = max(0.0, -float(np.median(going_on))) if len(going_on) else 0.0
        gains = self._gains(self.survey, np.array([False, True]).reshape(2, 1, 1)).max(0)
        evidence.common_gain = float(np.quantile(gains, 1 - _COMMON, method="lower"))
        self._follow(gains, episodes=0)

    def _gains(self, rewards: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        gains = rewards + self.evidence.step_cost * (1 + self.horizon * terminated)
        # Among costs that vary, a step that is slightly cheaper than the others has gained nothing.
        return np.where((rewards > 0) | (gains > self.evidence.peak_size / _FIND), gains, 0)

    def _follow(self, gains: np.ndarray, episodes: int) -> None:
        evidence = self.evidence
        evidence.best_gain = max(evidence.best_gain, float(gains.max()))
        evidence.finds += int((gains > _FIND * evidence.common_gain).sum())
        # A moving average over episodes, which needs no record of the environment that each gain was in.
        remembered = max(_EPISODES_REMEMBERED, episodes)
        evidence.episode_gain += (float(gains.sum()) - episodes * evidence.episode_gain) / remembered

    def get_extra_state(self) -> dict[str, Any]:
        return {"evidence": dataclasses.asdict(self.evidence), "survey": torch.tensor(self.survey)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.evidence = _Evidence(**state["evidence"])
        self.survey[:] = state["survey"].cpu().numpy()
