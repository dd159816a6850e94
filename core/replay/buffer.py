"""The replay buffer that learners use."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from ..errors import ConfigError
from ..graphs import release_graphs
from ..policy.frames import FrameStack
from ..reward import one_per_row
from ..settings import Fraction, NonNegative, PositiveInt, checked
from ..transition import Transition
from .frames import newest_frames, read_stacks
from .hindsight import ACHIEVED, Hindsight
from .host_ring import HostRing
from .infos import InfoRing
from .priorities import Priorities
from .ring import Ring
from .sample import Sample, n_step_return
from .storage import take
from .sum_tree import HostSumTree, SumTree

_LOOK_AHEAD = 1024
"""How many steps are searched at a time for the end of an episode that has no shorter limit."""


class Replay:
    """The newest `capacity` transitions, on the device of `example`, which is one step of every environment.

    Steps must arrive in order: unless an episode has ended, or `cut` was called, each `obs` is taken to
    be the `next_obs` before it, and likewise for fields.

    On a GPU, a CUDA graph can hold `add`, `update_priorities` and, without hindsight, `sample`.
    """

    def __init__(
        self,
        capacity: int,
        example: Transition,
        *,
        generator: torch.Generator,
        gamma: float = 0.99,
        n_step: int = 1,
        priority_exponent: float = 0.0,
        hindsight: Hindsight | None = None,
        max_episode_steps: int | None = None,
        frames: FrameStack | None = None,
    ) -> None:
        """Where the observations are stacks that `frames` made, each image is stored only once."""
        self.capacity: int = checked("algo.buffer_size", capacity, PositiveInt)
        self.n_step: int = checked("n_step", n_step, PositiveInt)
        gamma = checked("gamma", gamma, Fraction)
        priority_exponent = checked("priority_exponent", priority_exponent, NonNegative)
        if hindsight is not None:
            hindsight.check(example.obs)
        self.generator, self.hindsight, self.device = generator, hindsight, example.reward.device
        self._look_ahead = min(max_episode_steps or _LOOK_AHEAD, _LOOK_AHEAD) + 1

        self._build = functools.partial(self._build_ring, example, max_episode_steps, priority_exponent)
        self._build(frames if frames and frames.images else None)
        self._infos = InfoRing(self.capacity)
        self._powers = torch.tensor([gamma**k for k in range(self.n_step + 1)]).to(self.device, torch.float32)
        self._has_fields = bool(example.fields)
        self._empty = True

    def __len__(self) -> int:
        """How many transitions can be drawn. On a GPU this waits for the device."""
        return len(self._ring)

    @property
    def nbytes(self) -> int:
        return self._ring.nbytes + self._tree_bytes

    def add(self, rollout: Transition) -> None:
        """Copy in transitions of shape (time, num_envs, ...)."""
        if self.hindsight is not None and self.hindsight.step_infos is not None:
            if len(rollout.reward) != 1:
                raise ValueError("Hindsight needs the info of each step, so add one step at a time.")
            self._infos.add(int(self._ring.written), self.hindsight.step_infos())
        self._ring.write(newest_frames(rollout, self._frames) if self._frames else rollout)
        if self._priorities is not None:
            self._priorities.admit(rollout.reward.numel())
        if self._empty:
            self._empty = not rollout.reward.numel()

    def cut(self) -> None:
        """Truncate the running episodes, because the next step will belong to new ones."""
        if not self._empty:
            self._ring.cut()

    def sample(
        self,
        batch_size: int,
        *,
        score: Callable[[Transition], Tensor] | None = None,
        importance_exponent: float | Tensor = 1.0,
    ) -> Sample:
        """Draw with replacement. `score` gives the reward of single steps, in place of the stored one."""
        if self._empty:
            raise ValueError("Cannot sample from an empty replay buffer.")
        serials = (self._ring if self._priorities is None else self._priorities).draw(
            batch_size, self.generator
        )
        if score is None and self.hindsight is None and not (self._has_fields or self._frames):
            sample = self._ring.sample(serials, self._powers)
        else:
            sample = self._relabelled(serials, score)
        if self._priorities is None:
            return sample
        return dataclasses.replace(sample, weight=self._priorities.weights(serials, importance_exponent))

    def update_priorities(self, index: Tensor, errors: Tensor) -> None:
        """Prioritise a sample's transitions by the size of their errors. Uniform replay ignores them."""
        if errors.shape != index.shape:
            raise ValueError(f"The errors have shape {tuple(errors.shape)}, the index {tuple(index.shape)}.")
        if self._priorities is not None:
            self._priorities.update(index, errors)

    def state_dict(self) -> dict[str, Any]:
        """The filled part of the storage itself, not a copy: save it before the buffer changes."""
        priorities = None if self._priorities is None else self._priorities.state_dict()
        return {"ring": self._ring.state_dict(), "priorities": priorities, "infos": self._infos.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if (state["priorities"] is None) != (self._priorities is None):
            raise ConfigError("A prioritised and a uniform replay buffer cannot load each other's state.")
        if self._frames and "history" not in state["ring"]["layout"]:  # version 1 stored whole stacks
            self._build(None)
            release_graphs()
        filled = self._ring.filled_slots()
        self._ring.load_state_dict(state["ring"])
        if self._priorities is not None:
            self._priorities.load_state_dict(state["priorities"], filled)
        self._infos.load_state_dict(state.get("infos", {}))
        self._empty = not len(self)

    def _build_ring(
        self,
        example: Transition,
        max_episode_steps: int | None,
        priority_exponent: float,
        frames: FrameStack | None,
    ) -> None:
        ring_type, tree_type = _implementation(self.device)
        stored, history = (newest_frames(example, frames), frames.depth - 1) if frames else (example, 0)
        slots = self.capacity + (1 + history) * len(example.reward)
        self._frames, self._tree_bytes = frames, SumTree.bytes_for(slots) if priority_exponent else 0
        self._ring: Ring = ring_type(self.capacity, stored, max_episode_steps, self._tree_bytes, history)
        self._priorities: Priorities | None = None
        if priority_exponent:
            self._priorities = Priorities(self._ring, tree_type(slots, self.device), priority_exponent)

    @torch.no_grad()
    def _relabelled(self, serials: Tensor, score: Callable[[Transition], Tensor] | None) -> Sample:
        ring, n_step = self._ring, self.n_step
        length = ring.steps_ahead(serials, n_step)
        windows = ring.windows(serials, length, n_step)
        steps = (
            read_stacks(ring, windows.flatten(), self._frames)
            if self._frames
            else ring.read(windows.flatten())
        )
        if self.hindsight is not None:
            steps = self._with_future_goals(self.hindsight, windows, steps)
            # Reaching the new goal can end the episode sooner.
            length = length.minimum((~steps.terminated).view(-1, n_step).cumprod(1).sum(1) + 1)
        rewards = steps.reward if score is None else one_per_row(score(steps), steps, "The score")
        first = (steps.obs, steps.fields, steps.action)
        last = (steps.next_obs, steps.next_fields, steps.terminated)
        if n_step > 1:
            starts = torch.arange(0, len(rewards), n_step, device=self.device)
            first, last = take(first, starts), take(last, starts + length - 1)
        (obs, fields, action), (next_obs, next_fields, terminated) = first, last
        reward, discount = n_step_return(rewards.reshape(-1, n_step), length, terminated, self._powers)
        return Sample(
            obs=obs,
            action=action,
            reward=reward,
            next_obs=next_obs,
            fields=fields,
            next_fields=next_fields,
            discount=discount,
            index=serials,
        )

    def _with_future_goals(self, hindsight: Hindsight, windows: Tensor, steps: Transition) -> Transition:
        """Give a share of the windows in `steps` the goal that their first step or a later one achieved."""
        serials, infos = windows[:, 0], None
        draw, point = torch.rand(
            2, len(serials), dtype=torch.float64, device=self.device, generator=self.generator
        )
        chosen = (draw < hindsight.share).nonzero()[:, 0]
        if hindsight.step_infos is not None:
            # Without its info, a step's reward for another goal is unknown, so it keeps its own goal.
            found = [self._infos.get(window) for window in windows[chosen].tolist()]
            known = [row for row, window in enumerate(found) if all(info is not None for info in window)]
            chosen, infos = chosen[known], [info or {} for row in known for info in found[row]]
        offsets = (point[chosen] * self._rest_of_episode(serials[chosen])).long()
        goals = self._achieved_goals(serials[chosen] + offsets * self._ring.num_envs)
        rows = chosen[:, None] * self.n_step + torch.arange(self.n_step, device=self.device)
        return hindsight.relabel(steps, rows.flatten(), goals.repeat_interleave(self.n_step, 0), infos)

    def _achieved_goals(self, serials: Tensor) -> Tensor:
        if self._frames and any(leaf.path == (ACHIEVED,) for leaf in self._frames.images):
            stacks: Tensor = read_stacks(self._ring, serials, self._frames).next_obs[ACHIEVED]
            return stacks
        return self._ring.next_obs(serials, ACHIEVED)

    def _rest_of_episode(self, serials: Tensor) -> Tensor:
        """How many steps of its episode are held from each transition on."""
        total = torch.ones_like(serials)
        while True:
            more = self._ring.steps_ahead(serials + (total - 1) * self._ring.num_envs, self._look_ahead)
            total += more - 1
            if not (more == self._look_ahead).any():
                return total


def _implementation(device: torch.device) -> tuple[type[Ring], type[SumTree]]:
    return (HostRing, HostSumTree) if device.type == "cpu" else (Ring, SumTree)
