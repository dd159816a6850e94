"""From a sentence to a reward and a policy: joins reward design to a learner and a folder."""

import functools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import ConfigError, ScoutError, StorageError, TrainingError
from ..core.files import PathLike, atomic_write, write_text
from ..core.policy import Policy
from ..core.run_directory import RunDirectory
from ..core.settings import Count, Settings, Whole, checked, plain
from ..envs import make
from ..rewards.design.candidates import Candidate, Ledger, ranked
from ..rewards.design.methods import METHODS
from ..rewards.design.report import report
from ..rewards.design.settings import DesignSettings
from ..rewards.design.workshop import LEDGER, SAMPLE, TRANSCRIPT, Lesson, Outcome, Workshop
from ..rewards.llm import BudgetExceeded, LanguageModel, Transcript
from ..rewards.programs import ProgramError, compile_expression
from .agent import Agent
from .loading import load_policy
from .ppo import PPO
from .video import record_video

logger = logging.getLogger("scoutrl")
_VIDEO_SECONDS = 10  # drawing in software is slow
_METRIC_ROWS = 500


@dataclass(frozen=True)
class Design:
    """The chosen candidate. `folder` holds it as reward.py, beside policy.pt and report.html."""

    source: str
    policy: Policy
    fitness: float
    folder: Path


def design_reward(
    env: str | Callable[..., Any],
    task: str,
    model: LanguageModel,
    settings: DesignSettings | None = None,
    *,
    run_dir: PathLike,
    algo: type[Agent] = PPO,
    config: Settings | None = None,
    steps: float | None = None,
    task_weight: float = 0.0,
    feedback: str = "",
    ask_feedback: Callable[[Path], str] | None = None,
    video: bool = True,
    progress: bool = True,
    seed: int = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    mapper: Callable[[Callable[[Lesson], Any], Sequence[Lesson]], Iterable[Any]] = map,
    **agent_options: Any,
) -> Design:
    """Have `model` write rewards for `task`, train on them, and keep the one with the highest true fitness.

    Args:
        run_dir: Where everything is kept. A run that is already there is resumed.
        algo, config, steps: The learner, and the most that it trains on a candidate (by default, its preset).
        task_weight: The weight of the environment's own reward beside each program.
        feedback: For `text2reward`: what to change in the run's latest policy.
        ask_feedback: The same, asked with the path of each new video, until it returns nothing.
        mapper: Like `map`, for training the candidates of a round side by side. It may give a `TrainingError`
            in place of a result, which drops that candidate.
        agent_options: `num_envs`, `device`, `backend` and `workers`, for the learner.
    """
    settings, directory = settings or DesignSettings(), RunDirectory(run_dir)
    if not isinstance(task, str) or not task.strip():
        raise ConfigError('Describe the task in a sentence, such as task="run backwards".')
    if feedback and (settings.method != "text2reward" or not (directory.path / LEDGER).exists()):
        raise ConfigError(
            "feedback= improves a finished run of method=text2reward. Repeat its command with it."
        )
    steps, seed = steps and checked("steps", steps, Count), checked("seed", seed, Whole)
    task_weight = checked("task_weight", task_weight, float)
    learner = functools.partial(algo, env, config, seed=seed, env_kwargs=env_kwargs, **agent_options)
    with learner() as probe:  # a mistake in its settings must show before the model is paid
        recorded, budget = probe.settings(), steps or probe.default_steps
    chosen = {key: value for key, value in settings.to_dict().items() if key not in settings.execution_only}
    recorded |= plain({"task": task, **chosen, "steps": budget, "task_weight": task_weight})

    teach = functools.partial(_teach, learner, budget, task_weight, progress)

    def train(lessons: Sequence[Lesson]) -> Iterator[Outcome]:
        for lesson, result in zip(lessons, mapper(teach, lessons), strict=True):
            if isinstance(result, ScoutError) and not isinstance(result, TrainingError | ProgramError):
                raise result  # no fault of this candidate's
            yield (load_policy(lesson.folder), result) if isinstance(result, int) else result

    method, form = METHODS[settings.method]
    _require_own_folder(directory.path)
    backend = "auto" if recorded["backend"] == "warp" else recorded["backend"]
    with directory.locked(), make(env, settings.episodes, env_kwargs=env_kwargs, backend=backend) as batch:
        ledger = _open_ledger(directory, recorded)
        transcript = Transcript(model, directory.path / TRANSCRIPT, settings.token_budget, seed=seed)
        shop = Workshop(batch, task, settings, transcript, train, ledger, directory.path, seed, form)
        control = _control(shop)
        film = functools.partial(
            record_video,
            env=env,
            episodes=1,
            env_kwargs=env_kwargs,
            max_steps=round(_VIDEO_SECONDS * batch.render_fps),
        )
        while True:
            # The same feedback again resumes its round, unless that failed.
            if feedback and (ledger.feedback[-1:] != [feedback] or _last_round_failed(ledger)):
                ledger.feedback.append(feedback)
            shop.save()
            try:
                method(shop)
            except BudgetExceeded as error:
                logger.warning(str(error))
            except ScoutError:
                write_text(directory.path / "report.html", report(shop, _best(shop)))
                raise
            if control and ranked(ledger.candidates):
                shop.trial(control)
            design = _publish(shop, recorded, film if video else None)
            if ledger.feedback and _last_round_failed(ledger):
                logger.warning(
                    f"The feedback had no effect ({ledger.candidates[-1].status}). Give it again to retry."
                )
            if settings.method != "text2reward" or ask_feedback is None:
                return design
            if not (feedback := ask_feedback(shop.folder_of(_latest(ledger)) / "video.mp4").strip()):
                return design


def _teach(
    learner: Callable[..., Agent], budget: float, task_weight: float, progress: bool, lesson: Lesson
) -> int | ScoutError:
    """Returns the steps so far. An error is returned too, so that it keeps its type across processes."""
    # Stages end on a row of metrics, so that they end at the same step whenever the run was stopped.
    log_every = max(1, int(budget) // _METRIC_ROWS)
    goal = min(budget, math.ceil(lesson.share * budget / log_every) * log_every)
    try:
        reward, weight = (lesson.make_reward(), task_weight) if lesson.make_reward else (None, None)
        with learner(reward=reward, task_weight=weight, run_dir=lesson.folder) as agent:
            if lesson.is_first and agent.steps == agent.steps_per_iteration < goal:
                # Resuming restarts the episodes of some backends, and one iteration is quickly repeated.
                run = RunDirectory(lesson.folder)
                for file in (run.summary_file, run.policy_file, run.checkpoint_file):
                    file.unlink(missing_ok=True)
                agent.close()
                return _teach(learner, budget, task_weight, progress, lesson)
            # Every stage names the whole budget, so that schedules span it. Past its goal, `learn` only
            # writes the policy, which a kill may have left behind the checkpoint.
            agent.learn(
                budget if agent.steps < goal else agent.steps,
                eval_episodes=0,
                log_every=log_every,
                progress=progress,
                callback=lambda row: row["steps"] >= goal,
            )
            return agent.steps
    except ScoutError as error:
        return error


def _require_own_folder(folder: Path) -> None:
    names = ("reward.py", "config.yaml", "policy.pt", "summary.json", "report.html", "video.mp4")
    if not (folder / LEDGER).exists() and (found := [name for name in names if (folder / name).exists()]):
        raise StorageError(f"{folder} holds a {found[0]} that no design run wrote. Choose another run_dir.")


def _open_ledger(directory: RunDirectory, recorded: dict[str, Any]) -> Ledger:
    file = directory.path / LEDGER
    if not file.exists() or not (ledger := Ledger.load(file)).candidates:
        (directory.path / SAMPLE).unlink(missing_ok=True)  # left by a start that went no further
        return Ledger(recorded)
    directory.require_same_run(ledger.settings, recorded, recorded["algo"])
    return ledger


def _control(shop: Workshop) -> Candidate | None:
    if not (text := shop.settings.control):
        return None
    try:
        source = (
            ""
            if text == "task"
            else compile_expression(text, shop.env.fields, action_shape=shop.env.action_space.shape).source
        )
    except ProgramError as error:
        raise ConfigError(f"control={text}: {error}") from error
    controls = shop.ledger.controls
    if not any(each.source == source for each in controls):
        note = f"Trained on {text}." if source else "Trained on the environment's own reward."
        controls.append(Candidate(f"control {len(controls) + 1}", source, is_valid=True, notes=[note]))
    return next(each for each in controls if each.source == source)


def _last_round_failed(ledger: Ledger) -> bool:
    rounds = ledger.candidates
    return len(rounds) > len(ledger.feedback) and (not rounds[-1].is_valid or bool(rounds[-1].dropped))


def _latest(ledger: Ledger) -> Candidate:
    return [each for each in ledger.candidates if each.is_ranked][-1]


def _best(shop: Workshop) -> Candidate | None:
    if not (order := ranked(shop.ledger.candidates)):
        return None
    # A person who gives feedback and no fitness is the only true measure that there is.
    return _latest(shop.ledger) if shop.ledger.feedback and not shop.settings.fitness else order[0]


def _publish(shop: Workshop, recorded: Mapping[str, Any], film: Callable[..., None] | None) -> Design:
    folder, candidates, best = shop.folder, shop.ledger.candidates, _best(shop)
    if best is None:
        write_text(folder / "report.html", report(shop, None))
        reasons = "".join(f"\n  {each.name}: {each.status}" for each in candidates)
        raise TrainingError(
            f"No candidate could be trained.{reasons}\nEvery exchange is in {folder / TRANSCRIPT}. "
            "Try more repairs or a stronger model in another run_dir, or more rounds of a search."
        )
    (folder / "video.mp4").unlink(missing_ok=True)
    for name in ("reward.py", "policy.pt", "config.yaml"):
        _copy(shop.folder_of(best) / name, folder / name)
    trial, control = best.trials[-1], _control(shop)
    summary = {key: recorded[key] for key in ("env", "task", "method", "seed")} | {
        "algo": recorded["algo"]["name"],
        "best": best.name,
        "steps": trial.steps,
        "fitness": trial.fitness.mean,
        "random_fitness": shop.baseline.mean,
        "control_fitness": control.trials[-1].fitness.mean if control and control.is_ranked else None,
        "candidates": len(candidates),
        "valid_at_once": sum(each.is_valid and not each.errors for each in candidates),
        "valid_after_repair": sum(each.is_valid for each in candidates),
        "flagged": [each.name for each in candidates if each.is_flagged],
        "tokens": shop.transcript.tokens_used,
    }
    RunDirectory(folder).write_summary(summary)
    write_text(folder / "report.html", report(shop, best))
    for candidate in (best, _latest(shop.ledger)) if shop.ledger.feedback else (best,):
        if film and not (file := shop.folder_of(candidate) / "video.mp4").exists():
            try:
                film(load_policy(file.parent), path=file)
            except Exception as error:  # drawing runs the user's code and a graphics driver
                logger.warning(f"There is no video: {error}")
    if (file := shop.folder_of(best) / "video.mp4").exists():
        _copy(file, folder / "video.mp4")
        write_text(folder / "report.html", report(shop, best))
    return Design(shop.form.complete(best.source), load_policy(folder), trial.fitness.mean, folder)


def _copy(source: Path, target: Path) -> None:
    with atomic_write(target) as output:
        output.write(source.read_bytes())
