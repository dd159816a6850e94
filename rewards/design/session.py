"""The parts that every method of reward design is made of: writing, checking, training and measuring."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import torch

from ...core.env import Env, require_fields
from ...core.errors import ConfigError, TrainingError
from ...core.files import load_tensors, save_tensors, write_text
from ...core.policy import Policy
from ...core.reward import Reward
from ...core.rollout.recording import Episodes, record_episodes
from ...core.run.directory import RunDirectory
from ...core.run.metrics import read_metrics
from ...core.seeding import branch
from ...core.transition import Transition
from ..additions import as_trained
from ..llm import Message, Transcript
from ..machines import STAGE
from ..programs import (
    CompiledProgram,
    Program,
    ProgramError,
    action_arguments,
    compile_expression,
    compile_reward,
    extract_program,
)
from . import prompting
from .baselines import idle_fitness
from .behaviour import by_relevance, describe_behaviour, describe_failures, is_summarised, worst_frames
from .candidates import Candidate, Estimate, Ledger, Trial
from .directory import DesignDirectory
from .equivalence import are_equivalent, episode_rewards
from .expressiveness import require_expressive
from .fitness import Fitness
from .settings import DesignSettings

logger = logging.getLogger("scoutrl")
_POINTS_OF_A_CURVE = 6
_FURTHER_REQUESTS = 2
_MOST_VALUES = 64  # in a field that the model is told of unasked: it can do little with an image


class NoAnswer(Exception):
    """The model gave no usable reply, however often it was asked."""


@dataclass(frozen=True)
class TrainingJob:
    """Training, or resuming, in a run directory up to a share of the budget. It can be sent to a worker."""

    make_reward: Callable[[], Reward] | None
    folder: Path
    share: float
    is_first: bool


Outcome: TypeAlias = tuple[Policy, int] | TrainingError | ProgramError
"""The policy and its steps, or the reason why this candidate cannot be trained."""
Train: TypeAlias = Callable[[Sequence[TrainingJob]], Iterable[Outcome]]


@dataclass(frozen=True)
class Form:
    """The kind of program that a method asks for."""

    function: str = "reward"
    """What the model must define."""
    entry: str = "reward"
    """What is compiled, once `complete` has added to the model's code."""
    complete: Callable[[str], str] = lambda source: source
    reward: Callable[[str], Reward] = lambda source: Program(source=source)
    check: Callable[[CompiledProgram, Episodes], None] = lambda program, sample: None
    """Raises a `ProgramError` if a program that runs on the sample is still not of this kind."""
    task_weight: float = 0.0
    """The default weight of the environment's own reward beside it."""


class DesignSession:
    """Each result is saved as it comes and never made twice, so running a method again resumes it."""

    def __init__(
        self,
        env: Env,
        task: str,
        settings: DesignSettings,
        transcript: Transcript,
        train: Train,
        ledger: Ledger,
        directory: DesignDirectory,
        seed: int,
        form: Form,
    ) -> None:
        self.env, self.task, self.settings, self.transcript = env, task, settings, transcript
        self.ledger, self.directory, self.form, self._train = ledger, directory, form, train
        self._seed = branch(seed, "fitness")
        self._actions = action_arguments(env.action_space)
        require_fields(settings.fields, "The setting `fields`", env.fields, env.name)
        readable = [name for name, field in env.fields.items() if np.prod(field.shape) <= _MOST_VALUES]
        self.fields = {name: env.fields[name] for name in settings.fields or readable}
        self.fitness = Fitness(settings.fitness, settings.fitness_reduce, env)
        require_expressive(env, self.fields, self.fitness.fields)
        self.sample = self._random_episodes()
        self.environment = prompting.describe_environment(env, self.fields, self.sample)
        self.baseline = Estimate.of(self.fitness(self.sample))
        ledger.idle = ledger.idle or idle_fitness(env, self.fitness, self._seed)

    def opening(self, template: str) -> list[Message]:
        examples = prompting.nearest_examples(self.task, self.fields, self.settings.examples)
        idle = f" Doing nothing gets {self.ledger.idle.mean:.3g}." if self.ledger.idle else ""
        judging = prompting.fill(
            "judging", measure=self.fitness.description, random=f"{self.baseline.mean:.3g}", idle=idle
        )
        request = prompting.user(
            template, environment=self.environment, examples=examples, task=self.task, judging=judging
        )
        return [{"role": "system", "content": prompting.fill("system")}, request]

    def candidate(self, name: str, make: Callable[[], Candidate]) -> Candidate:
        """The candidate of that name, from `make` unless the ledger has it."""
        if found := next((each for each in self.ledger.candidates if each.name == name), None):
            return found
        made = dataclasses.replace(make(), name=name)
        self.ledger.candidates.append(made)
        self.save()
        logger.info("%s: %s", name, "written" if made.is_valid else made.status)
        return made

    def write(self, label: str, messages: Sequence[Message], notes: Sequence[str] = ()) -> Candidate:
        """Ask for a program, and send it back with its error until it passes the dry run."""
        candidate, asked = Candidate(label, notes=list(notes)), list(messages)
        for attempt in range(1 + self.settings.repairs):
            reply = self.transcript.ask(f"{label}, repair {attempt}" if attempt else label, asked)
            candidate.source = reply.text
            try:
                if reply.fault:
                    raise ProgramError(reply.fault + " Write a shorter program." * reply.truncated)
                candidate.source = extract_program(reply.text, self.form.function)
                program = self._compile(self.form.complete(candidate.source))
                episode_rewards(program, self.sample)
                self.form.check(program, self.sample)
            except ProgramError as error:
                candidate.errors.append(str(error))
                has_code = candidate.source != reply.text
                said = (
                    prompting.assistant(candidate.source)["content"]
                    if has_code
                    else reply.text or "(nothing)"
                )
                asked = [
                    *messages,
                    {"role": "assistant", "content": said},
                    prompting.user("repair", error=error),
                ]
            else:
                candidate.is_valid = True
                break
        return candidate

    def consult(self, label: str, request: Message, fault_of: Callable[[str], str] = lambda text: "") -> str:
        """A reply in words, asked for again while it is faulty. Raises `NoAnswer` if it always is."""
        for attempt in range(1 + _FURTHER_REQUESTS):
            numbered = f"{label}, retry {attempt}" if attempt else label
            if attempt and not self.transcript.can_ask(numbered):
                break
            reply = self.transcript.ask(numbered, [request])
            if not (fault := reply.fault or fault_of(reply.text)):
                return reply.text
        logger.warning("%s: no answer. %s", label, fault)
        raise NoAnswer(fault)

    def drop_if_equivalent(self, candidate: Candidate) -> None:
        if not candidate.is_valid or candidate.trials or candidate.dropped:
            return
        earlier = self.ledger.candidates[: self.ledger.candidates.index(candidate)]
        for other in (each for each in earlier if each.is_valid):
            first, second = (self._compile(self.form.complete(each.source)) for each in (candidate, other))
            # Subgoals are alike only if they are the same, since their order matters.
            is_comparable = self.form.entry != "stages" or candidate.source == other.source
            if is_comparable and are_equivalent(
                first, second, self.sample, self.ledger.settings["task_weight"]
            ):
                candidate.dropped = f"equivalent to {other.name}"
                logger.info("%s: %s", candidate.name, candidate.dropped)
                self.save()
                return

    def trial(self, candidate: Candidate, stage: int = 1, share: float = 1.0) -> Trial | None:
        """Its `stage`th measurement, at that share of the budget; None if it cannot be trained so far."""
        return self.trials([candidate], stage, share)[0]

    def trials(self, candidates: Sequence[Candidate], stage: int, share: float) -> list[Trial | None]:
        """The same for several, which may train side by side. They are measured in order."""
        due = [
            each for each in candidates if stage >= len(each.trials) and each.is_valid and not each.dropped
        ]
        outcomes = self._train([self._job(each, share) for each in due])
        for candidate, outcome in zip(due, outcomes, strict=True):
            try:
                self._record(candidate, outcome)
            except (TrainingError, ProgramError) as error:
                candidate.dropped = f"training failed: {error}"
            self.save()
            logger.info("%s: %s", candidate.name, candidate.status)
        return [each.trials[stage] if stage < len(each.trials) else None for each in candidates]

    def outcome(self, candidate: Candidate) -> dict[str, object]:
        """What the templates may say of a trained candidate."""
        trial = candidate.trials[-1]
        before, after = prompting.told_apart([self.baseline.mean, trial.fitness.mean])
        warning = (
            " The reward rose without it, so it pays for something else." if candidate.is_flagged else ""
        )
        return {
            "measure": self.fitness.description,
            "before": before,
            "after": after,
            "warning": warning,
            "terms": prompting.describe_terms(trial),
            "behaviour": trial.behaviour,
            "failures": trial.failures,
        }

    def with_frames(self, candidate: Candidate, message: Message) -> Message:
        """The message with frames of the candidate's policy, if they are wanted.

        They are filmed only once.
        """
        if not (count := self.settings.frames):
            return message
        folder = self.directory.folder_of(candidate)
        if not (file := folder / f"frames-{candidate.trials[-1].steps}-{count}.pt").exists():
            policy = Policy.load(RunDirectory(folder).policy_file)
            frames = worst_frames(policy, as_trained(policy, self.env), self._seed, self.fitness, count)
            save_tensors(file, "frames", 1, {"frames": torch.from_numpy(np.stack(frames))})
        frames = list(load_tensors(file, "frames", 1)["frames"].numpy())
        text = f"{prompting.fill('frames', count=len(frames))}\n\n{message['content']}"
        return {"role": "user", "content": text, "images": frames}

    def own_return(self, candidate: Candidate, episodes: Episodes) -> Estimate | None:
        return _own_return(self._own_reward(candidate), episodes)

    def measure_again(self, candidate: Candidate, policy: Policy) -> Trial:
        """Its latest trial as it would come out now. The ledger is left as it is."""
        folder = self.directory.folder_of(candidate)
        return self._measure(policy, candidate.trials[-1].steps, self._own_reward(candidate), folder)

    def control(self) -> Candidate | None:
        """The reward that `settings.control` asks to compare with, as it stands in the ledger."""
        if not (text := self.settings.control):
            return None
        source, note = "", "Trained on the environment's own reward."
        if text != "task":
            try:
                program = compile_expression(text, self.env.fields, **self._actions)
            except ProgramError as error:
                raise ConfigError(f"control={text}: {error}") from error
            source, note = program.source, f"Trained on {text}."
        controls = self.ledger.controls
        if not any(each.source == source for each in controls):
            controls.append(Candidate(f"control {len(controls) + 1}", source, is_valid=True, notes=[note]))
        return next(each for each in controls if each.source == source)

    def save(self) -> None:
        self.ledger.save(self.directory.ledger_file)

    def _job(self, candidate: Candidate, share: float) -> TrainingJob:
        folder, is_control = self.directory.folder_of(candidate), candidate in self.ledger.controls
        source = candidate.source if is_control else self.form.complete(candidate.source)
        (folder / "video.mp4").unlink(missing_ok=True)
        if not source:
            return TrainingJob(None, folder, share, not candidate.trials)
        write_text(folder / "reward.py", source)
        return TrainingJob(
            functools.partial((Form() if is_control else self.form).reward, source),
            folder,
            share,
            not candidate.trials,
        )

    def _record(self, candidate: Candidate, outcome: Outcome) -> None:
        if isinstance(outcome, Exception):
            raise outcome
        program = self._own_reward(candidate)
        if not candidate.trials:
            candidate.trials.append(Trial(0, self.baseline, _own_return(program, self.sample)))
        candidate.trials.append(self._measure(*outcome, program, self.directory.folder_of(candidate)))

    def _own_reward(self, candidate: Candidate) -> CompiledProgram | None:
        """None for a control, and for factors, which are no reward by themselves."""
        if candidate in self.ledger.controls:
            return None
        program = self._compile(self.form.complete(candidate.source))
        return program if self.form.entry == "reward" else None

    def _compile(self, source: str) -> CompiledProgram:
        return compile_reward(source, self.fields, function=self.form.entry, **self._actions)

    def _measure(self, policy: Policy, steps: int, program: CompiledProgram | None, folder: Path) -> Trial:
        short = [name for name, field in self.fields.items() if is_summarised(field)]
        read = [*self.fitness.fields, *(program.fields if program else ())]
        names = list(dict.fromkeys(read + short))
        if policy.spec.machine:
            read, short, names = [STAGE, *read], [STAGE, *short], [STAGE, *names]
        episodes = record_episodes(policy, as_trained(policy, self.env), self._seed, names)
        fitness = self.fitness(episodes)
        shown = by_relevance(short, read, self.task, episodes, fitness)
        return Trial(
            steps,
            Estimate.of(fitness),
            _own_return(program, episodes),
            _curves(folder, steps, program.term_names if program else ()),
            describe_behaviour(episodes, shown, read),
            describe_failures(episodes, fitness, shown),
        )

    def _random_episodes(self) -> Episodes:
        """Stored, because some environments cannot repeat them, and the prompts depend on them."""
        file, names = self.directory.sample_file, list(dict.fromkeys([*self.fields, *self.fitness.fields]))
        if file.exists():
            saved = load_tensors(file, "sample", 1)
            return Episodes(Transition(**saved["steps"]), saved["running"])
        episodes = record_episodes(None, self.env, self._seed, names)
        self.fitness(episodes)
        save_tensors(file, "sample", 1, {"steps": vars(episodes.steps), "running": episodes.running})
        return episodes


def _own_return(program: CompiledProgram | None, episodes: Episodes) -> Estimate | None:
    return Estimate.of(episodes.total(episode_rewards(program, episodes))) if program else None


def _curves(folder: Path, steps: int, terms: Sequence[str]) -> dict[str, list[float]]:
    """By the names that the program gave its `terms`."""
    rows = [row for row in read_metrics(RunDirectory(folder).metrics_file) if row["steps"] <= steps]
    logged = (key for row in rows for key in row if key.startswith("reward/") and key != "reward/task")
    keys = list(dict.fromkeys(logged))
    # A term named `task` is logged under another name, which the model would not know.
    names = [key.removeprefix("reward/") for key in keys]
    names = ["task" if "task" in terms and name not in terms else name for name in names]
    length = "episode_length" + " (of the environment)" * ("episode_length" in names)
    curves = {}
    for name, key in zip((*names, length), (*keys, "episode_length"), strict=True):
        if values := [row[key] for row in rows if row.get(key) is not None and np.isfinite(row[key])]:
            parts = np.array_split(values, min(_POINTS_OF_A_CURVE, len(values)))
            curves[name] = [float(part.mean()) for part in parts]
    return curves
