"""The training loop around any algorithm: budget, logging, evaluation, checkpoints and stopping."""

import contextlib
import copy
import dataclasses
import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import torch

from ..core.errors import StorageError, TrainingError
from ..core.metrics import MetricsLog
from ..core.policy import Policy
from ..core.progress import Progress
from ..core.run_directory import RunDirectory
from ..core.seeding import branch, integer_seed
from ..core.settings import plain
from ..core.signals import DeferredStop
from ..core.state import generators, load_state, save_state
from .evaluation import Evaluation, evaluate
from .iteration_metrics import mean_metrics, require_finite

if TYPE_CHECKING:
    from .agent import Agent

logger = logging.getLogger("scoutrl")
_DEFAULT_METRIC_ROWS = 500

Callback: TypeAlias = Callable[[dict[str, float]], object]


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The arguments of `Agent.learn`. None of them changes what an iteration does."""

    steps: int
    eval_episodes: int
    eval_every: int
    target_return: float | None
    log_every: int | None
    checkpoint_seconds: float


@dataclass
class Counters:
    steps: int = 0
    first_budget: int = 0
    """Schedules span this many steps, so that extending a run does not wind them back."""
    timed_steps: int = 0
    train_seconds: float = 0.0
    last_evaluation: tuple[int, float] | None = None
    """The step and the mean return of the latest evaluation."""


class Runner:
    def __init__(self, agent: "Agent", directory: RunDirectory | None, default_budget: int, started: float):
        self.agent, self.directory, self.default_budget = agent, directory, default_budget
        self.counters, self._team = Counters(), agent._team
        self._summary: dict[str, Any] = {}
        self._checkpoint_stamp: tuple[int, int] | None = None
        self._log: MetricsLog | None = None
        self._failure: BaseException | None = None
        # The first iteration compiles kernels, and on a GPU the second records graphs.
        self._cold_iterations = 2 if agent.device.type == "cuda" else 1
        self._last_speed = 0.0
        self._last_stride = 0
        self._best: dict[str, Any] | None = None
        self._evaluation: Evaluation | None = None  # of the policy as it stands, within one `learn`
        self._catch_up()
        self.startup_seconds = time.perf_counter() - started

    @property
    def steps(self) -> int:
        return self.counters.steps

    def best_policy(self) -> Policy | None:
        if self._best is None:
            return None
        best = copy.deepcopy(self.agent.policy)
        best.load_state_dict(self._best["weights"])
        best.reset()
        return best

    def learn(self, options: RunOptions, callback: Callback | None, *, show_progress: bool) -> dict[str, Any]:
        team = self._team
        if team.size > 1:
            team.require_same(self.agent.settings() | vars(options))
        callback, show_progress = (callback, show_progress) if team.leads else (None, False)
        with contextlib.ExitStack() as stack:
            if self.directory and team.leads:
                stack.enter_context(self.directory.locked())
            self._catch_up()
            if self._failure is not None:
                raise TrainingError(
                    "This agent's last iteration failed, so it cannot go on."
                ) from self._failure
            progress = stack.enter_context(
                contextlib.closing(Progress(self.steps, options.steps, enabled=show_progress))
            )
            self._log = self._evaluation = None
            if self._has_reached(options.target_return):
                progress.say(f"The target return was reached at step {self.steps:,}.")
            elif self.steps < options.steps:
                self._open_log(stack)
                self._train(options, callback, progress)
            elif self.directory:
                progress.say(
                    f"{self.directory.path} already has {self.steps:,} steps. Raise steps to extend it."
                )
            progress.close()
            if not team.by_leader(lambda: self._is_summarised(options)):
                self._open_log(stack)
                self._finish(options, callback, progress)
        return dict(self._summary)

    def _train(self, options: RunOptions, callback: Callback | None, progress: Progress) -> None:
        agent = self.agent
        self.counters.first_budget = self.counters.first_budget or options.steps
        self.default_budget = options.steps
        log_every = options.log_every or max(1, self.counters.first_budget // _DEFAULT_METRIC_ROWS)
        if self.directory and self._team.leads:
            self.directory.write_config(self._config(options) | {"log_every": log_every})
        start = f"Resuming from step {self.steps:,}" if self.steps else f"Training {agent.name}"
        place = f", into {self.directory.path}" if self.directory else ""
        progress.say(f"{start} for {self._plan(options)}{place}.")
        # A new run saves after its first iteration, so that an unusable directory shows at once.
        saved_at = time.monotonic() if self.steps else -math.inf
        with DeferredStop(enabled=self.directory is not None) as stop:
            finished = is_stopped = False
            while not (finished or is_stopped):
                metrics = self._iterate()
                finished = self.steps >= options.steps
                if options.eval_episodes and self._crossed(options.eval_every) and not finished:
                    metrics |= _evaluation_metrics(self._evaluate(options.eval_episodes))
                    finished = self._has_reached(options.target_return)
                if finished or self._crossed(log_every) or "eval_return" in metrics:
                    metrics |= agent.collector.episodes.take(self._team)
                    finished |= self._report(metrics, callback)
                progress.update(self.steps, self._speed(), metrics.get("episode_return"))
                if (
                    self._team.gather(time.monotonic() - saved_at >= options.checkpoint_seconds)[0]
                    and not finished
                ):
                    started = time.monotonic()
                    self._save()
                    saved_at = time.monotonic()
                    if options.checkpoint_seconds >= 1:  # saving a huge replay must not dominate the run
                        saved_at += max(0.0, 10 * (saved_at - started) - options.checkpoint_seconds)
                for received in filter(None, self._team.gather(stop.received)):
                    stop.received, is_stopped = received, True
            self._save()
            if finished and metrics.get("updates") == 0:
                logger.warning("The run ended within algo.warmup_steps, so it has not begun to learn.")
            if stop.received:
                progress.say(f"{stop.received.name}: saved at step {self.steps:,}. Run it again to resume.")

    def _config(self, options: RunOptions) -> dict[str, Any]:
        agent = self.agent
        config = agent.settings() | {"device": str(agent.device)} | dataclasses.asdict(options)
        config["algo"] |= plain(agent.config.to_dict())
        return config

    def _plan(self, options: RunOptions) -> str:
        return f"{options.steps:,} steps in all ({self.agent.env.backend} backend)"

    def _iterate(self) -> dict[str, float]:
        agent, counters = self.agent, self.counters
        self._evaluation = None
        stride = self._last_stride = agent.steps_per_iteration
        started = time.perf_counter()
        try:
            own = require_finite(agent.iterate(min(counters.steps / counters.first_budget, 1.0)))
            metrics = mean_metrics(self._team.gather(own))
        except BaseException as error:
            # An interrupted iteration leaves usable weights; one that met a NaN does not.
            self._failure = error if isinstance(error, Exception) else None
            if isinstance(error, TrainingError):
                kept = f" The last checkpoint in {self.directory.path} is kept." if self.directory else ""
                message = f"Stopped after {counters.steps:,} steps. {error}"
                error.args = (message + kept if self._checkpoint_stamp else message,)
            self._checkpoint_stamp = None  # so that the next `learn` goes back to the checkpoint
            raise
        seconds = time.perf_counter() - started
        counters.steps += stride
        self._last_speed = stride / seconds
        if self._cold_iterations:
            self._cold_iterations -= 1
            self.startup_seconds += seconds
        else:
            counters.timed_steps += stride
            counters.train_seconds += seconds
        return metrics

    def _crossed(self, interval: int) -> bool:
        return interval > 0 and self.steps % interval < self._last_stride

    def _speed(self) -> float:
        counters = self.counters
        return counters.timed_steps / counters.train_seconds if counters.timed_steps else self._last_speed

    def _has_reached(self, target: float | None) -> bool:
        steps, mean = self.counters.last_evaluation or (None, 0.0)
        return target is not None and steps == self.steps and mean >= target

    def _evaluate(self, episodes: int) -> Evaluation:
        evaluation = self._evaluation = self._team.by_leader(lambda: self._play(episodes))
        self.counters.last_evaluation = self.steps, evaluation.mean
        if self._best is None or evaluation.mean >= self._best["return"]:  # a tie goes to the more trained
            weights = {name: values.cpu().clone() for name, values in self.agent.policy.state_dict().items()}
            self._best = {"return": evaluation.mean, "steps": self.steps, "weights": weights}
        return evaluation

    def _play(self, episodes: int, deterministic: bool | None = None) -> Evaluation:
        agent = self.agent
        if agent.env.source is not None:
            return evaluate(agent.policy, agent.env, episodes, seed=agent.seed, deterministic=deterministic)
        # Nothing says how to build a second environment, so borrow the one in training.
        state = copy.deepcopy(agent.collector.state_dict())
        evaluation = evaluate(agent.policy, agent.env, episodes, seed=agent.seed, deterministic=deterministic)
        agent.collector.load_state_dict(state)
        if state["env"] is None:
            agent.restart_episodes(branch(agent.seed, f"restart at {self.steps}"))
        return evaluation

    def _is_summarised(self, options: RunOptions) -> bool:
        directory = self.directory
        has_policy = directory is None or (
            directory.policy_file.exists() and (self._best is None or directory.best_policy_file.exists())
        )
        is_evaluated = options.eval_episodes in (0, self._summary.get("eval_episodes"))
        return has_policy and is_evaluated and self._summary.get("steps") == self.steps

    def _finish(self, options: RunOptions, callback: Callback | None, progress: Progress) -> None:
        evaluation = self._evaluation  # training may have stopped because of it
        if evaluation is None and options.eval_episodes:
            evaluation = self._evaluate(options.eval_episodes)
            self._report(_evaluation_metrics(evaluation), callback)
            if self._best is not None and self._best["steps"] == self.steps:
                self._save()
        if evaluation is not None:
            progress.say(f"Evaluation: {evaluation}")
        self._publish(evaluation)

    def _open_log(self, stack: contextlib.ExitStack) -> None:
        if self.directory and self._log is None and self._team.leads:
            self._log = MetricsLog(self.directory.metrics_file, self.steps)
            stack.callback(self._log.close)

    def _report(self, metrics: Mapping[str, float], callback: Callback | None) -> bool:
        """Whether the callback asks to stop. If it raises, a run on several processes cannot save first."""
        row, save = self._write_metrics(metrics), self._save if self._team.size == 1 else lambda: None
        return self._team.by_leader(lambda: asks_to_stop(callback, row, save))

    def _write_metrics(self, metrics: Mapping[str, float]) -> dict[str, float]:
        row = {**metrics, "train_seconds": self.counters.train_seconds, "steps_per_second": self._speed()}
        if self._log is not None:
            self._log.write(self.steps, row)
        return {"steps": self.steps, **row}

    def _save(self) -> None:
        if directory := self.directory:
            first, *others = self._team.gather(save_state(self.agent))
            if self._team.leads:
                state = {"settings": self.agent.settings(), "counters": dataclasses.asdict(self.counters)}
                rest = {"other_processes": others} if others else {}
                directory.write_checkpoint({**state, "best": self._best, **first, **rest})
            self._checkpoint_stamp = self._team.by_leader(directory.checkpoint_stamp)
        self._publish(None)

    def _publish(self, evaluation: Evaluation | None) -> None:
        """Bring the summary and policy.pt up to date. The checkpoint alone is enough to make both again."""
        self._summary = self._summarise(evaluation)
        if self.directory and self._team.leads:
            self.agent.policy.save(self.directory.policy_file)
            if best := self.best_policy():
                best.save(self.directory.best_policy_file)
            self.directory.write_summary(self._summary)

    def _summarise(self, evaluation: Evaluation | None) -> dict[str, Any]:
        agent = self.agent
        return {
            "algo": agent.name,
            "env": agent.env.name,
            "backend": agent.env.backend,
            "device": str(agent.device),
            "seed": agent.seed,
            "steps": self.steps,
            "startup_seconds": self.startup_seconds,
            "train_seconds": self.counters.train_seconds,
            "steps_per_second": self._speed(),
            **evaluation_summary(evaluation, greedy=agent.policy.deterministic),
            "best_return": self._best and self._best["return"],
            "best_steps": self._best and self._best["steps"],
        }

    def _as_compared(self, stored: dict[str, Any]) -> dict[str, Any]:
        """The checkpoint's settings, as far as the agent's must equal them."""
        return stored

    def _catch_up(self) -> None:
        """Load the directory's checkpoint, unless it is the one that this agent already stands at."""
        directory, agent = self.directory, self.agent
        if directory is None or (stamp := directory.checkpoint_stamp()) in (None, self._checkpoint_stamp):
            return
        saved = directory.read_checkpoint()
        try:
            stored = self._as_compared(saved["settings"])
            directory.require_same_run(stored, agent.settings(), plain(agent.Config().to_dict()))
            self.counters, self._best = Counters(**saved["counters"]), copy.deepcopy(saved["best"])
            same_device = load_state(agent, [saved, *saved.get("other_processes", ())][self._team.rank])
            has_env_state = saved["parts"]["collector"]["env"] is not None
        except (KeyError, TypeError, RuntimeError) as error:
            raise StorageError(
                f"{directory.checkpoint_file} does not fit this agent: it is damaged, or the environment's "
                "spaces, the encoder or the reward's code have changed. Choose another run_dir."
            ) from error
        restart = branch(self._team.own_seed(agent.seed), f"restart at {self.steps}")
        if not same_device:
            logger.warning(
                "The run was saved on another kind of device, so it goes on with new random numbers."
            )
            for name, generator in generators(agent).items():
                generator.manual_seed(integer_seed(branch(restart, name)))
        if not has_env_state and self._has_episodes_under_way():
            logger.warning(f"The {agent.env.backend} backend cannot save its state: new episodes will start.")
            agent.restart_episodes(restart)
        self._summary = directory.read_summary()
        self._checkpoint_stamp, self._failure = stamp, None

    def _has_episodes_under_way(self) -> bool:
        return True


def asks_to_stop(callback: Callback | None, row: dict[str, float], save: Callable[[], None]) -> bool:
    try:
        answer = None if callback is None else callback(row)
    except Exception:
        save()  # the fault is not the learner's, so its work is worth keeping
        raise
    # Only a real True, since a callback such as `lambda row: file.write(...)` returns a number.
    return isinstance(answer, bool | np.bool_ | torch.BoolTensor) and bool(answer)


def evaluation_summary(evaluation: Evaluation | None, *, greedy: bool) -> dict[str, Any]:
    return {
        "eval_return": evaluation and evaluation.mean,
        "eval_return_std": evaluation and evaluation.std,
        "eval_success_rate": evaluation and evaluation.success_rate,
        "eval_episodes": len(evaluation.returns) if evaluation else 0,
        "eval_actions": "greedy" if greedy else "sampled",
    }


def _evaluation_metrics(evaluation: Evaluation) -> dict[str, float]:
    success = {} if evaluation.success_rate is None else {"eval_success_rate": evaluation.success_rate}
    return {"eval_return": evaluation.mean, **success}
