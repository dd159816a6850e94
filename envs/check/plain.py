"""Playing one plain Gymnasium environment, and noting each way in which it breaks the rules."""

import copy
import inspect
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from ...core.errors import ConfigError, TrainingError
from ..faults import describe_fault
from ..gymnasium import masks, minigrid
from ..gymnasium.probe import first_reset, require_five_values, time_limit
from ..gymnasium.recipe import PlainEnv, Recipe, find_attribute
from ..gymnasium.values import same_values
from .report import ENDLESS_STEPS, Report, brief, random_play
from .values import check_observation, check_outcome, check_spaces

_REPLAYED_STEPS = 50
_TOLERATED_EXCEPTIONS = 5
_SEED_FIX = "Call super().reset(seed=seed) first in reset, and draw every random number from self.np_random."


def check_plain(recipe: Recipe, report: Report, seconds: float) -> None:
    env = recipe.build()
    try:
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(env, name, None), spaces.Space):
                report.error(name, f"{name} is not set.", "Set it to a space from gymnasium.spaces.")
        if not report.errors:
            _Player(env, report).run(seconds)
    finally:
        try:
            env.close()
        except Exception as error:
            report.warning("close", f"close raised {describe_fault(error)}.", "Correct that line.")


class _Player:
    def __init__(self, env: PlainEnv, report: Report) -> None:
        self._env, self._report = env, report
        self._actions = copy.deepcopy(env.action_space)
        self._mask_method = find_attribute(env, masks.METHOD)
        self._mask_format: masks.MaskFormat | None = None
        self._mask: np.ndarray | None = None
        self._previous: tuple[Any, Any] = (None, None)
        """The last observation itself, and a copy of it."""
        self._age = self._steps = self._exceptions = 0
        self._seconds = 0.0
        self._has_truncated = False

    def run(self, seconds: float) -> None:
        env, report = self._env, self._report
        minigrid.silence_level_generator()
        is_minigrid = minigrid.is_minigrid(env)
        self._space = minigrid.with_plain_mission(env) if is_minigrid else env.observation_space
        self._ignores_mission = is_minigrid and "mission" not in getattr(self._space, "spaces", ())
        report.facts |= {"observations": brief(self._space), "actions": brief(env.action_space)}
        check_spaces(self._space, env.action_space, report)
        try:
            _, info = first_reset(report.name, env)
        except ConfigError:
            raise
        except Exception as error:
            return self._note_exception("reset", error)
        parameters = inspect.signature(env.unwrapped.reset).parameters.values()
        if not any(each.name == "options" or each.kind == each.VAR_KEYWORD for each in parameters):
            report.warning(
                "options",
                "reset takes no options, so it fails under any Gymnasium wrapper.",
                "Write reset(self, *, seed=None, options=None).",
            )
        self._find_masks(info)
        started = time.monotonic()
        self._check_seeding(seconds / 10)
        self._play(started + seconds)
        return None

    def _find_masks(self, info: Mapping[str, Any]) -> None:
        has_method = callable(self._mask_method)
        if source := masks.find_source(self._actions, self._space, info, has_method):
            self._mask_format = masks.MaskFormat(self._actions, source)
            self._report.facts["action masks"] = f"from {masks.SOURCE_NAMES[source]}"
        elif has_method or masks.KEY in info:
            self._report.warning(
                "unused masks",
                "There are action masks, but these actions cannot be masked, so they are ignored.",
                "Use Discrete, MultiDiscrete or MultiBinary actions.",
            )

    def _check_seeding(self, seconds: float) -> None:
        report = self._report
        first = self._episode(1, _REPLAYED_STEPS, time.monotonic() + seconds)
        steps = len(first) - 1
        if not first or self._exceptions:
            return
        others = [self._episode(seed, steps) for seed in (2, 3, 4)]
        again = self._episode(1, steps)
        if self._exceptions:
            return
        if not same_values(first, again):
            same = [*map(same_values, first, again), False].index(False)
            when = f"after {same} step{'s' * (same > 1)}" if same else "from the first observation"
            report.error(
                "seeding",
                f"Two episodes with the same seed and the same actions differ {when}.",
                f"{_SEED_FIX} Let reset clear all that the last episode has left.",
            )
        elif all(same_values(first, other) for other in others):
            report.warning(
                "seeding",
                f"Four seeds gave the same first {steps} steps: the seed is ignored, or nothing is random.",
                f"If episodes should differ: {_SEED_FIX[0].lower()}{_SEED_FIX[1:]}",
            )
        elif not any(same_values(first, other) for other in others):
            unseeded = [self._episode(None, steps) for _ in range(8)]
            if all(same_values(unseeded[0], other) for other in unseeded[1:]):
                report.warning(
                    "seeding",
                    "A reset without a seed gives the same episode each time. Training seeds only the first.",
                    "Pass the seed on as it is, None included, and keep no default seed.",
                )

    def _episode(self, seed: int | None, steps: int, deadline: float = float("inf")) -> list[Any]:
        """The start of an episode, under the same random actions every time."""
        self._actions.seed(0)
        if not self._reset(seed):
            return []
        results = [self._previous[1]]
        while len(results) <= steps and (outcome := self._step()):
            results.append((self._previous[1], *outcome))
            if outcome[1] or time.monotonic() > deadline:
                break
        return results

    def _play(self, deadline: float) -> None:
        returns: list[float] = []
        total, steps, is_running = 0.0, 0, self._reset(5)
        while self._exceptions < _TOLERATED_EXCEPTIONS and steps < ENDLESS_STEPS:
            outcome = self._step() if is_running else None
            steps += 1
            total += outcome[0] if outcome else 0.0
            if outcome is None or outcome[1]:
                returns += [total] if outcome else []
                total, is_running = 0.0, self._reset(None)
            if time.monotonic() > deadline:
                break
        if self._steps:
            mean_return = sum(returns) / max(1, len(returns))
            self._report.facts["random play"] = random_play(steps, len(returns), mean_return)
            self._report.facts["speed"] = f"{self._steps / max(self._seconds, 1e-9):,.0f} steps/s alone"
            self._check_time_limit(is_endless=self._age >= ENDLESS_STEPS)

    def _check_time_limit(self, is_endless: bool) -> None:
        fix = "Register it with max_episode_steps, wrap it in gymnasium.wrappers.TimeLimit, or set truncated."
        if limit := time_limit(self._env):
            self._report.facts["time limit"] = f"{limit:,} steps"
        elif self._has_truncated or minigrid.is_minigrid(self._env):
            self._report.facts["time limit"] = "its own"
        elif is_endless:
            problem = f"There is no time limit, and an episode had not ended after {ENDLESS_STEPS:,} steps."
            self._report.error("time limit", problem, fix)
        elif not self._exceptions:  # they may have cut each episode short of its limit
            problem = "No time limit was found, so a policy that gets stuck may never finish its episode."
            self._report.warning("time limit", problem, fix)

    def _reset(self, seed: int | None) -> bool:
        started = time.perf_counter()
        try:
            observation, info = self._env.reset(seed=seed)
        except Exception as error:
            self._note_exception("reset", error)
            return False
        self._seconds += time.perf_counter() - started
        self._age = 0
        self._observe(observation, info, "After a reset", ended=False)
        return True

    def _step(self) -> tuple[float, bool] | None:
        """The reward and whether the episode has ended; None after an exception."""
        if self._mask_format and self._mask is not None:
            action = self._mask_format.sample(self._mask, self._actions.np_random)
        else:
            action = self._actions.sample()
        started = time.perf_counter()
        try:
            result: Any = self._env.step(action)
        except Exception as error:
            if not (isinstance(error, ValueError) and "(expected 5, got 4)" in str(error)):  # from a wrapper
                self._note_exception(f"step({action!s:.60})", error)
                return None
            result = (None,) * 4
        self._seconds += time.perf_counter() - started
        require_five_values(self._report.name, result)
        self._age, self._steps = self._age + 1, self._steps + 1
        observation, reward, terminated, truncated, info = result
        when = f"At step {self._age} of an episode"
        reward, ended = check_outcome(reward, terminated, truncated, when, self._report)
        self._has_truncated |= ended and bool(np.asarray(truncated).any())
        self._observe(observation, info, when, ended)
        return reward, ended

    def _observe(self, observation: Any, info: Any, when: str, ended: bool) -> None:
        report, seen = self._report, observation
        if self._ignores_mission and isinstance(observation, dict):
            seen = {key: value for key, value in observation.items() if key != "mission"}
        try:
            check_observation(self._space, seen, when, report)
            kept = copy.deepcopy(observation)
        except Exception as error:
            raise ConfigError(
                f"{when}, the observation cannot be read ({error}). Return NumPy arrays or numbers."
            ) from error
        if not same_values(*self._previous):
            report.warning(
                "aliasing",
                "Observations share one buffer, so each overwrites the last. A batch copies them, but frame "
                "stacks, vector environments and lists of your own then hold wrong values.",
                "Return a copy.",
            )
        self._previous = (observation, kept)
        if not isinstance(info, Mapping):
            report.error("info", f"{when}, info is {info!r:.60}.", "Return a dict, if only an empty one.")
        elif self._mask_format:
            self._read_mask(self._mask_format, observation, info, when, ended)
        elif masks.KEY in info and masks.choice_counts(self._actions):
            report.error(
                "late masks",
                f"{when}, info has an action mask, but the first reset gave none.",
                "Give one there too.",
            )

    def _read_mask(self, form: masks.MaskFormat, observation: Any, info: Any, when: str, ended: bool) -> None:
        self._mask = None
        try:
            mask = np.array(form.read(observation, info, self._mask_method, ended), np.float32)
            if not ended and (fault := form.first_fault(mask[None])):
                raise TrainingError(fault[1])
            self._mask = mask
        except TrainingError as error:
            # One finding for each kind of fault, which its first words tell apart.
            self._report.error(" ".join(str(error).split()[:2]), f"{when}, {error}")
        except Exception as error:
            self._report.error(
                "mask", f"{when}, reading the mask raised {describe_fault(error)}.", "Correct that line."
            )

    def _note_exception(self, call: str, error: Exception) -> None:
        self._exceptions += 1
        fault = describe_fault(error)
        fix = "Correct that line." + " Every action of the space that no mask forbids must work." * (
            call != "reset"
        )
        self._report.error(
            f"{type(error).__name__} {fault.rpartition(' (')[2]}", f"{call} raised {fault}.", fix
        )
