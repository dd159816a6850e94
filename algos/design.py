"""From a sentence to a reward and a policy: joins reward design to a learner and a folder."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import ConfigError, ScoutError, TrainingError
from ..core.files import PathLike
from ..core.policy import Policy
from ..core.run.directory import RunDirectory
from ..core.settings import PositiveInt, Settings, Whole, checked, plain
from ..envs import make
from ..envs.factory import task_arguments
from ..rewards.design.candidates import ranked
from ..rewards.design.directory import DesignDirectory
from ..rewards.design.fitness import Fitness
from ..rewards.design.methods import METHODS
from ..rewards.design.prompting import template_digests
from ..rewards.design.recheck import recheck
from ..rewards.design.results import publish, write_report
from ..rewards.design.session import DesignSession, Outcome, TrainingJob
from ..rewards.design.settings import DesignSettings
from ..rewards.llm import BudgetExceeded, LanguageModel, Transcript
from ..rewards.programs import ProgramError
from .agent import Agent
from .loading import load_policy
from .ppo import PPO
from .training.identity import require_same_identity
from .training.video import record_video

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
    fresh: bool = False,
    allow_code_change: bool = False,
    algo: type[Agent] = PPO,
    config: Settings | None = None,
    steps: float | None = None,
    task_weight: float | None = None,
    feedback: str = "",
    ask_feedback: Callable[[Path], str] | None = None,
    video: bool = True,
    progress: bool = True,
    seed: int = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Any = None,
    mapper: Callable[[Callable[[TrainingJob], Any], Sequence[TrainingJob]], Iterable[Any]] = map,
    **agent_options: Any,
) -> Design:
    """Have `model` write rewards for `task`, train on them, and keep the one with the highest true fitness.

    Args:
        run_dir: Where everything is kept. A run that is already there is resumed.
        fresh: Move that run aside, and start again.
        allow_code_change: Resume it even if your code, a file that it reads or the prompts have changed.
        algo, config, steps: The learner, and the most that it trains on a candidate (by default, its preset).
        task_weight: The weight of the environment's own reward beside each program: by default 0, and 1
            beside subgoals.
        feedback: For `text2reward`: what to change in the run's latest policy.
        ask_feedback: The same, asked with the path of each new video, until it returns nothing.
        mapper: Like `map`, for training the candidates of a round side by side. It may give a `TrainingError`
            in place of a result, which drops that candidate.
        agent_options: `num_envs`, `device`, `backend` and `workers`, for the learner.
    """
    settings, directory = settings or DesignSettings(), DesignDirectory(run_dir)
    if not isinstance(task, str) or not task.strip():
        raise ConfigError('Describe the task in a sentence, such as task="run backwards".')
    if feedback and (settings.method != "text2reward" or fresh or not directory.ledger_file.exists()):
        raise ConfigError(
            "feedback= improves a finished run of method=text2reward. Repeat its command with it."
        )
    steps, seed = steps and checked("steps", steps, PositiveInt), checked("seed", seed, Whole)
    method, form = METHODS[settings.method]
    task_weight = form.task_weight if task_weight is None else checked("task_weight", task_weight, float)
    allow_code_change = checked("allow_code_change", allow_code_change, bool)
    stored = None if checked("fresh", fresh, bool) else directory.stored_ledger()
    if stored and stored.settings["algo"]["name"] == algo.name:  # a newer preset must not replace these
        config, steps = _over_stored(algo, config, stored.settings["algo"]), steps or stored.settings["steps"]
        agent_options["num_envs"] = agent_options.get("num_envs") or stored.settings["num_envs"]
    env, env_kwargs = task_arguments(env, env_kwargs, wrappers)
    learner = functools.partial(algo, env, config, seed=seed, env_kwargs=env_kwargs, **agent_options)
    with learner() as probe:  # a mistake in its settings must show before the model is paid
        recorded, budget = probe.settings(), steps or probe.default_steps
        identity = probe._run.identity | {"prompts": {"value": None, "files": template_digests()}}
    chosen = {key: value for key, value in settings.to_dict().items() if key not in settings.execution_only}
    recorded |= plain({"task": task, **chosen, "steps": budget, "task_weight": task_weight})

    def train(jobs: Sequence[TrainingJob]) -> Iterator[Outcome]:
        results = mapper(functools.partial(_train, learner, budget, task_weight, progress), jobs)
        for job, result in zip(jobs, results, strict=True):
            if isinstance(result, ScoutError) and not isinstance(result, TrainingError | ProgramError):
                raise result  # no fault of this candidate's
            yield (load_policy(job.folder), result) if isinstance(result, int) else result

    def film(folder: Path) -> None:
        policy, steps = load_policy(folder), round(_VIDEO_SECONDS * batch.render_fps)
        record_video(policy, env, folder / "video.mp4", episodes=1, env_kwargs=env_kwargs, max_steps=steps)

    backend = "auto" if recorded["backend"] == "warp" else recorded["backend"]
    if fresh:
        with make(env, 1, env_kwargs=env_kwargs, backend=backend) as one:
            Fitness(settings.fitness, settings.fitness_reduce, one)  # a typing mistake must move nothing
        if moved := directory.move_aside():
            logger.warning(f"The earlier search was moved to {moved}.")
    with directory.locked(), make(env, settings.episodes, env_kwargs=env_kwargs, backend=backend) as batch:
        ledger = directory.stored_ledger() or directory.new_ledger(recorded)
        if not allow_code_change:
            require_same_identity(directory, ledger.identity, identity)
        directory.require_same_run(ledger.settings, recorded, recorded["algo"])
        transcript = Transcript(model, directory.transcript_file, settings.token_budget, seed=seed)
        session = DesignSession(batch, task, settings, transcript, train, ledger, directory, seed, form)
        if not ledger.identity:
            recheck(session)
        ledger.identity, control = identity, session.control()
        while True:
            _search(session, method, feedback)
            if not allow_code_change:  # another model may continue a search, but not claim a finished one
                directory.require_same_model(model)
            if control and ranked(ledger.candidates):
                session.trial(control)
            best = publish(session, control, film if video else None)
            if ledger.feedback and ledger.has_last_round_failed:
                status = ledger.candidates[-1].status
                logger.warning(f"The feedback had no effect ({status}). Give it again to retry.")
            if settings.method != "text2reward" or ask_feedback is None:
                break
            if not (feedback := ask_feedback(directory.folder_of(ledger.latest) / "video.mp4").strip()):
                break
    fitness = best.trials[-1].fitness.mean
    return Design(form.complete(best.source), load_policy(directory.path), fitness, directory.path)


def _over_stored(algo: type[Agent], config: Settings | None, stored: Mapping[str, Any]) -> Settings | None:
    if not isinstance(config, algo.Config | None):
        return config  # the learner explains this
    chosen = {**algo.Config.when_absent, **stored}
    known = [field.name for field in dataclasses.fields(algo.Config) if field.name in chosen]
    return (config or algo.Config()).over({name: chosen[name] for name in known})


def _search(session: DesignSession, method: Callable[[DesignSession], None], feedback: str) -> None:
    ledger = session.ledger
    # The same feedback again resumes its round, unless that failed.
    if feedback and (ledger.feedback[-1:] != [feedback] or ledger.has_last_round_failed):
        ledger.feedback.append(feedback)
    session.save()
    try:
        method(session)
    except BudgetExceeded as error:
        logger.warning(str(error))
    except ScoutError:
        write_report(session)
        raise


def _train(
    learner: Callable[..., Agent], budget: float, task_weight: float, progress: bool, job: TrainingJob
) -> int | ScoutError:
    """Returns the steps so far. An error is returned too, so that it keeps its type across processes."""
    # Stages end on a row of metrics, so that they end at the same step whenever the run was stopped.
    log_every = max(1, int(budget) // _METRIC_ROWS)
    goal = min(budget, math.ceil(job.share * budget / log_every) * log_every)
    try:
        reward, weight = (job.make_reward(), task_weight) if job.make_reward else (None, None)
        # The search has compared the code already, for all its candidates.
        with learner(reward=reward, task_weight=weight, run_dir=job.folder, allow_code_change=True) as agent:
            if job.is_first and agent.steps == agent.steps_per_iteration < goal:
                # Resuming restarts the episodes of some backends, and one iteration is quickly repeated.
                run = RunDirectory(job.folder)
                for file in (run.summary_file, run.policy_file, run.checkpoint_file):
                    file.unlink(missing_ok=True)
                agent.close()
                return _train(learner, budget, task_weight, progress, job)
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
