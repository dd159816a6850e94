"""Stepping environments with a policy, into storage that stays on the device."""

import contextlib
import dataclasses
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ..env import ACTION_MASK, Env, Seed, TrueStep
from ..errors import ConfigError, TrainingError
from ..in_place import InPlaceRollout
from ..kernels.threads import torch_threads
from ..memory import require_memory
from ..policy.frames import FrameStack
from ..reward import Objective
from ..spaces import observation_leaves
from ..transition import Transition
from ..tree import Tree, path_name, tree_copy, tree_get, tree_items, tree_map
from .episodes import EpisodeTotals

Actor: TypeAlias = Callable[[Tree], tuple[Tensor, Tree]]
"""From observations to the environment's actions, and whatever else the learner wants stored with them."""
_OWN_BACKENDS = ("native", "mujoco", "envpool")


class Collector:
    """Fills `rollout` and `extras`, of shape (steps, num_envs, ...), anew at each `collect`.

    `obs` is what will be acted on next, and `starts` marks where that begins an episode.
    """

    rollout: Transition
    extras: Tree

    def __init__(
        self, env: Env, objective: Objective, frames: FrameStack, steps: int, fields: tuple[str, ...] = ()
    ) -> None:
        """`fields` are recorded besides those that the reward reads."""
        self.env, self.objective, self.frames, self.steps = env, objective, frames, steps
        mask = (ACTION_MASK,) if ACTION_MASK in env.fields else ()
        self.fields = tuple(dict.fromkeys(objective.fields + fields + mask))
        self.capturable = env.capturable and objective.capturable
        self.leaves = observation_leaves(env.observation_space)
        self.obs = tree_map(torch.clone, frames.push(frames.blank(env.num_envs, env.device), env.reset()))
        self.starts = torch.ones(env.num_envs, dtype=torch.bool, device=env.device)
        batch_bytes = sum(values.nbytes for _, values in tree_items(self.obs))
        require_memory(
            2 * steps * batch_bytes, env.device, f"A rollout of {steps:,} steps", "algo.rollout_steps"
        )
        self._slots: list[tuple[Tree, Tensor]] = []
        self._in_place: InPlaceRollout | None = None
        self.episodes = EpisodeTotals(env.num_envs, env.device)

    @torch.no_grad()
    def collect(self, act: Actor) -> None:
        env, names = self.env, self.fields
        true_steps: list[TrueStep] = []
        may_use_torch = env.backend not in _OWN_BACKENDS
        for t in range(self.steps):
            action, extras = act(self.obs)
            fields = {name: env.current_fields()[name].clone() for name in names}
            try:
                with torch_threads(is_needed=True) if may_use_torch else contextlib.nullcontext():
                    result = env.step(action)
            except (TrainingError, ConfigError):
                # A NaN action can break an environment, but the cause is the observation that led to it.
                self._check_observations(tree_map(lambda values: values.unsqueeze(0), self.obs))
                raise
            stacks = self.frames.stacks(self.obs)
            step = Transition(
                obs=self.obs,
                action=action,
                reward=result.reward,
                next_obs=self.frames.push(stacks, result.final_obs),
                terminated=result.terminated,
                truncated=result.truncated,
                fields=fields,
                next_fields={name: result.fields[name] for name in names},
            )
            step = self._with_note(step)
            if not self._slots:
                self._allocate(step, extras)
            slots, ended = self._slots[t]
            tree_copy(slots, (vars(step), extras))
            self.starts.copy_(torch.logical_or(result.terminated, result.truncated, out=ended))
            tree_copy(self.obs, self.frames.push(stacks, result.obs, self.starts))
            if result.beneath_wrappers:
                true_steps.append(TrueStep(*map(torch.clone, result.beneath_wrappers)))
        if true_steps:
            self.episodes.add(*map(torch.stack, zip(*true_steps, strict=True)))
        else:
            self.episodes.add(self.rollout.reward, self._ended)

    def in_place_rollout(self) -> InPlaceRollout | None:
        """What `collect_in_place` needs, unless something must run in Python after each step."""
        reward = self.objective.reward
        if (
            self.frames.images
            or ACTION_MASK in self.fields
            or not (reward is None or reward.can_observe_later)
        ):
            return None
        return self.env.in_place_rollout(self.steps, self.fields)

    @torch.no_grad()
    def collect_in_place(self, storage: InPlaceRollout, play: Callable[[], None], extras: Tree) -> None:
        """As `collect`, where `play` takes all the steps of `storage` and fills `extras`."""
        own, stored = (self.obs, self.starts), (storage.obs, storage.starts)
        tree_map(lambda steps, now: steps[0].copy_(now), stored, own)
        storage.begin()
        play()
        storage.finish()
        tree_map(lambda steps, now: now.copy_(steps[-1]), stored, own)
        reward = self.objective.reward
        note = None if reward is None else reward.observe_rollout(storage.rollout)
        if storage is self._in_place:  # a CUDA graph may be reading these tensors
            tree_map(Tensor.copy_, self.rollout.note, note)
        else:
            self.rollout = dataclasses.replace(storage.rollout, note=tree_map(torch.clone, note))
            self.extras, self._in_place, self._slots = extras, storage, []
        self.episodes.add(self.rollout.reward, storage.starts[1:])

    def example(self, action: Tensor) -> Transition:
        """A made-up step with the shapes of a real one. No reward remembers it."""
        fields = {name: self.env.current_fields()[name] for name in self.fields}
        ended = torch.ones(self.env.num_envs, dtype=torch.bool, device=self.env.device)
        step = Transition(
            obs=self.obs,
            action=action,
            reward=torch.zeros(self.env.num_envs, device=self.env.device),
            next_obs=self.obs,
            terminated=~ended,
            truncated=ended,
            fields=fields,
            next_fields=fields,
        )
        with torch.no_grad():
            step = self._with_note(step)
        if self.objective.reward is not None:
            self.objective.reward.forget_episodes()
        return step

    def check(self, rollout: Transition | None = None) -> None:
        """Stop the run if a rollout, by default the last, holds a value that would silently ruin it."""
        rollout = rollout or self.rollout
        self.env.check()
        for obs in (rollout.obs, rollout.next_obs):
            self._check_observations(obs)
        _require_finite(rollout.reward, f"{self.env.name} returned a non-finite reward")

    def state_dict(self) -> dict[str, Any]:
        return {
            "env": self.env.state_dict(),
            "episodes": {"obs": self.obs, "starts": self.starts},
            "totals": self.episodes.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        episodes = state["episodes"]
        if "totals" in state:
            self.episodes.load_state_dict(state["totals"])
        else:
            self.episodes.load_first_format(episodes["running"], state["ended"])
        if state["env"] is not None:
            self.env.load_state_dict(state["env"])
            tree_map(Tensor.copy_, (self.obs, self.starts), (episodes["obs"], episodes["starts"]))

    def restart(self, seed: Seed) -> None:
        """Drop the running episodes and begin new ones."""
        self.episodes.restart()
        self.env.was_borrowed = False
        self.starts.fill_(True)
        obs = self.frames.push(self.frames.stacks(self.obs), self.env.reset(seed), self.starts)
        tree_map(Tensor.copy_, self.obs, obs)
        if self.objective.reward is not None:
            self.objective.reward.forget_episodes()

    def _with_note(self, step: Transition) -> Transition:
        reward = self.objective.reward
        return step if reward is None else dataclasses.replace(step, note=reward.observe(step))

    def _allocate(self, step: Transition, extras: Tree) -> None:
        def storage(values: Tensor) -> Tensor:
            return values.new_zeros(self.steps, *values.shape)

        self.rollout, self.extras = step.map(storage), tree_map(storage, extras)
        self._ended, self._in_place = storage(self.starts), None
        stored = (vars(self.rollout), self.extras), self._ended
        self._slots = [tree_map(operator.itemgetter(t), stored) for t in range(self.steps)]

    def _check_observations(self, obs: Tree) -> None:
        for leaf in self.leaves:
            values, name = tree_get(obs, leaf.path), path_name(leaf.path)
            if values.is_floating_point():
                _require_finite(values, f"{self.env.name} returned a non-finite {name}")
            elif leaf.kind == "categorical":
                codes = values.reshape(-1, leaf.size) - torch.tensor(leaf.starts, device=values.device)
                outside = (codes < 0) | (codes >= torch.tensor(leaf.sizes, device=values.device))
                if outside.any():
                    value = values.reshape(-1, leaf.size)[outside][0].item()
                    raise TrainingError(
                        f"{self.env.name} returned {name} = {value}, which is outside its space."
                    )


def _require_finite(values: Tensor, fault: str) -> None:
    # One sum is far cheaper than a test of each element, and any NaN or infinity carries into it.
    if not math.isfinite(values.sum()) and len(faults := (~values.isfinite()).nonzero()):
        raise TrainingError(
            f"{fault} ({values[tuple(faults[0])].item()}, in environment {faults[0][1].item()})."
        )
