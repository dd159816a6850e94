"""Practice without resets, as in RoboFuME: one Cal-QL learner does the task, and another undoes it."""

import copy
import dataclasses
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...core.datasets import Dataset
from ...core.datasets.diagnostics import NO_REWARDS, NO_TERMINATIONS
from ...core.errors import ConfigError
from ...core.files import PathLike
from ...core.nn.features import Features
from ...core.replay import Replay
from ...core.reward import Objective
from ...core.run.state import load_state, save_state
from ...core.settings import NonNegative, Positive, PositiveFraction, PositiveInt, Settings, Whole
from ...rewards.learned.detector import SuccessDetector
from ..off_policy import Batch
from ..off_policy.dataset_source import DatasetSource
from ..off_policy.sources import Mixture, ReplaySource
from ..off_policy.updater import Updater, UpdateSchedule
from ..training.evaluation import Evaluation, evaluate
from ..training.learner import Saveable
from ..training.presets import Preset
from .agent import OfflineAgent
from .cal_ql import ReturnFloors
from .cql import Conservative, CQLConfig
from .data import TrainingData
from .presets import RESET_FREE
from .turns import Turns

logger = logging.getLogger("scoutrl")
_ONLINE_STEPS = 30_000


@dataclass(frozen=True, kw_only=True)
class ResetFreeConfig(CQLConfig):
    success_frames: PositiveInt = 3
    """How many of the last states of each demonstration are examples of success."""
    success_threshold: PositiveFraction = 0.8
    """The least probability that counts as a success. A false one is rewarded, and also ends the attempt."""
    attempt_steps: Whole = 0
    """An attempt without success ends after this many steps. 0 means twice the longest demonstration."""
    imitation_weight: NonNegative = 1.0
    """Draws the policy to the demonstrated actions. With less, wrong values can lead it into a dead end."""
    alternate: bool = True
    """Without it there is no backward learner, and the forward one practises from wherever it stands."""
    normalize_reward: bool = False
    """Divide rewards by their root mean square in the dataset."""
    reward_scale: Positive = 10.0
    """The reward for a success."""


class UntilSuccess(Conservative):
    """Cal-QL's losses for a reward of 0 or 1, where the first success ends the task, with some imitation."""

    logged: DatasetSource

    def calibrate(self) -> None:
        """Call this once `logged` has the detector's rewards."""
        rewards, dataset = self.logged.rewards, self.logged.dataset
        if not rewards.any():
            raise ConfigError(
                f"The classifier finds no success in {dataset.name}. Each demonstration must end in a state "
                "that its observation tells from the earlier ones. Or lower algo.success_threshold."
            )
        terminated = dataset.terminated | (rewards > 0)
        self._floors = ReturnFloors(
            self.reward_scale(rewards), terminated, dataset.truncated, self.config.gamma
        )

    def calibrated(self, q: Tensor, batch: Batch) -> Tensor:
        return self._floors(q, batch)

    def critic_losses(self, batch: Batch) -> dict[str, Tensor]:
        goes_on = batch.reward <= self.reward_scale(torch.zeros_like(batch.reward))
        return super().critic_losses(dataclasses.replace(batch, discount=batch.discount * goes_on))

    def actor_losses(self, batch: Batch) -> dict[str, Tensor]:
        losses, shown = super().actor_losses(batch), len(batch.index)
        errors = (self.actor(batch.detached).mode() - batch.action)[:shown]
        imitation_loss = errors.square().sum() / max(1, shown)
        actor_loss = losses["actor_loss"] + self.config.imitation_weight * imitation_loss
        return losses | {"actor_loss": actor_loss, "imitation_loss": imitation_loss}


class BackwardLearner(UntilSuccess):
    """It has its own demonstrations, detector and networks, and learns from the same replay as `agent`."""

    name = "reset_free"

    def __init__(self, agent: "ResetFree", data: TrainingData, objective: Objective) -> None:
        for name in ("config", "env", "device", "generator", "reward_scale", "graphed"):
            setattr(self, name, getattr(agent, name))
        self.objective = objective
        self.make_policy = lambda **_: copy.deepcopy(agent.policy)
        self.build_networks()
        self.logged = data.make_source(self, objective)
        self.calibrate()
        self.updater = Updater(self, self.logged, UpdateSchedule())

    def go_online(self, replay: Replay, schedule: UpdateSchedule) -> None:
        source = Mixture(self.logged, ReplaySource(replay, self.objective), self.config.offline_share)
        self.updater = Updater(self, source, schedule)

    def state_dict(self) -> dict[str, Any]:
        return save_state(self, self.device)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        load_state(self, state, self.device)


class ResetFree(UntilSuccess, OfflineAgent):
    """Reset-free practice from demonstrations of a task and of its reverse (Yang et al., 2024). Box actions.

    Args:
        dataset: Demonstrations that end in success. Their rewards are not used, nor the environment's.
        backward_dataset: Demonstrations that lead back to where the task starts.
        options: The other arguments of any offline learner.
    """

    name = "reset_free"
    Config = ResetFreeConfig
    config: ResetFreeConfig

    def __init__(
        self,
        dataset: PathLike | Dataset,
        config: Settings | None = None,
        *,
        backward_dataset: PathLike | Dataset | None = None,
        **options: Any,
    ) -> None:
        for key in ("reward", "task_weight"):
            if options.pop(key, None) is not None:
                raise ConfigError(f"{key} does not apply to algo=reset_free, which learns to detect success.")
        if options.get("env") is None:
            raise ConfigError("algo=reset_free practises in an environment. Add env=.")
        self._backward_data = None
        if backward_dataset is not None:
            self._backward_data = TrainingData(
                backward_dataset, options.get("columns"), options.get("max_episode_steps")
            )
        super().__init__(dataset, config, **options)

    @classmethod
    def preset(cls, env_name: str, on_gpu: bool, config: Settings) -> Preset:
        return RESET_FREE

    def build(self) -> None:
        self.require_actions(discrete=False, instead="cql with reward=classifier")
        self.objective = self._detecting_objective()
        super().build()
        self.calibrate()
        datasets, self.backward = [self.dataset], None
        if self._backward_data:
            self.backward = BackwardLearner(self, self._backward_data, self._detecting_objective())
            datasets.append(self._backward_data.dataset)
        longest = max(int(each.episode_starts.diff().max()) for each in datasets)
        steps = self.config.attempt_steps or 2 * longest
        self.turns = Turns(self.env.num_envs, steps, alternate=self.config.alternate).to(self.device)
        limit = self.env.max_episode_steps
        resets = f"every {limit:,} steps" if limit else "only when it terminates"
        logger.info(f"An attempt has at most {steps:,} steps, and the environment is reset {resets}.")

    def explore(self, features: Features, mask: Tensor | None) -> Tensor:
        obs, starts, backward = self.collector.obs, self.collector.starts, self.backward
        at_goal = _detector(self.objective).is_success(obs, starts)
        at_start = _detector(backward.objective).is_success(obs, starts) if backward else at_goal
        self.turns.advance(starts, at_goal, at_start)
        action = super().explore(features, mask)
        if backward is None:
            return action
        undoing = backward.explore(backward.policy.preprocessor(obs), mask)
        return torch.where(self.turns.is_backward[:, None], undoing, action)

    def iterate(self, progress: float) -> Mapping[str, Tensor | float]:
        metrics = dict(super().iterate(progress))
        if self.backward:
            learned = self.backward.updater.run(self.steps, self.steps + self.steps_per_iteration)
            metrics |= {f"backward/{name}": value for name, value in learned.items() if name != "updates"}
        return metrics

    def learn(
        self, steps: float | None = None, *, online_steps: float | None = None, **options: Any
    ) -> dict[str, Any]:
        """As for any offline learner, but that practice has 30,000 steps by default."""
        if online_steps is None:
            online_steps = self._run.stored.get("online_steps", _ONLINE_STEPS)
        return super().learn(steps, online_steps=online_steps, **options)

    def logged_metrics(self) -> dict[str, float]:
        return super().logged_metrics() | self.turns.totals()

    def run_summary(self, evaluation: Evaluation | None) -> dict[str, Any]:
        return super().run_summary(evaluation) | self.turns.totals()

    def result_files(self) -> Mapping[str, Saveable]:
        backward = {"backward_policy.pt": self.backward.policy} if self.backward else {}
        return {**super().result_files(), **backward}

    def settings(self) -> dict[str, Any]:
        backward = self._backward_data and self._backward_data.settings()["dataset_contents"]
        return super().settings() | {"backward_dataset_contents": backward}

    def _load_inputs(self) -> None:
        if self.config.alternate != (self._backward_data is not None):
            raise ConfigError(
                "algo=reset_free needs demonstrations of the way back. Add backward_dataset=."
                if self.config.alternate
                else "With algo.alternate=false nothing learns the way back. Leave backward_dataset out."
            )
        for data in filter(None, (self.data, self._backward_data)):
            data.load_for(self.env, expected=(NO_REWARDS, NO_TERMINATIONS))  # the detectors supply both

    def _play_episodes(self, episodes: int, deterministic: bool | None = None) -> Evaluation:
        """Only on the task for evaluation: an episode of practice is as long as many attempts."""
        if (task := self._eval_task) is None:
            return super()._play_episodes(episodes, deterministic)
        return evaluate(
            self.policy,
            task.source,
            episodes,
            env_kwargs=task.kwargs,
            seed=self.seed,
            deterministic=deterministic,
        )

    def _detecting_objective(self) -> Objective:
        detector = SuccessDetector(self.config.success_frames, self.config.success_threshold)
        return Objective(detector, 0.0, self._reward_context()).to(self.device)

    def _build_online(self, handover: int) -> Replay:
        replay = super()._build_online(handover)
        if self.backward:
            self.backward.go_online(replay, self._online.updater.schedule)
        return replay


def _detector(objective: Objective) -> SuccessDetector:
    assert isinstance(objective.reward, SuccessDetector)
    return objective.reward
