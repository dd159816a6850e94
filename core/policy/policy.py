"""A policy that is complete in itself: raw observations in, the environment's actions out."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from ..actions import ActionScaler, ActionSpec
from ..env import ACTION_MASK
from ..errors import ConfigError, StorageError
from ..files import PathLike, load_tensors, save_tensors
from ..nn.distributions import CategoricalHead, GaussianHead, SquashedGaussianHead
from ..nn.embedded import EmbeddedTorso
from ..nn.features import Features, Preprocessor
from ..nn.networks import Torso, seeded_initialization
from ..nn.recurrent import Memory
from ..spaces import Leaf, observation_leaves
from ..tree import Tree, path_name, tree_get, tree_map
from .frames import FrameStack
from .raw_inputs import is_batched, mask_tensor, observation_tensors
from .spec import POLICY_FORMAT, PolicySpec
from .wrapper_statistics import WrapperStatistics


class PolicyState(NamedTuple):
    """What a policy carries through an episode, for a batch. It starts as zeros."""

    memory: Tensor | None
    frames: tuple[Tensor, ...]


class Policy(nn.Module):
    """The network together with its observation statistics, key layout and action scaling."""

    def __init__(self, spec: PolicySpec, encoder: nn.Module | None = None) -> None:
        super().__init__()
        self.spec = spec
        self.wrapper_statistics = WrapperStatistics(spec.normalizers)
        self.frames = FrameStack(spec.leaves, spec.frame_stack)
        leaves = [
            dataclasses.replace(leaf, shape=(spec.frame_stack, *leaf.shape))
            if leaf in self.frames.images
            else leaf
            for leaf in spec.leaves
        ]
        self.preprocessor = Preprocessor(
            leaves,
            flat=spec.encoder == "flat",
            normalize=spec.normalize_obs,
            extrapolate=False,
            image_encoder=spec.image_encoder,
            custom=encoder,
        )
        self.torso: Any = (EmbeddedTorso if spec.embedded else Torso)(
            self.preprocessor, spec.hidden, spec.activation
        )
        self.memory = Memory(spec.memory, self.torso.width)
        self.head: nn.Module
        if not spec.action.continuous:
            self.head = CategoricalHead(self.torso.width, spec.action.sizes)
        elif spec.squashed:
            self.head = SquashedGaussianHead(self.torso.width, spec.action.size, spec.mean_limit)
        else:
            self.head = GaussianHead(self.torso.width, spec.action.size, spec.initial_log_std, spec.tanh_mean)
        if spec.float64:
            self.torso.double()
            self.head.double()
        self.to_env = ActionScaler(spec.action)
        self._episode: PolicyState | None = None
        self.eval()  # dropout and batch statistics in a user's encoder would make acting and learning differ

    @property
    def deterministic(self) -> bool:
        """Whether it acts greedily unless told otherwise."""
        return self.spec.deterministic

    @property
    def device(self) -> torch.device:
        return self.to_env.offset.device

    @property
    def stateful_part(self) -> "Policy":
        """The policy whose memory and frames make up the state."""
        return self

    def is_greedy(self, deterministic: bool | None) -> bool:
        """What a `deterministic=` argument means for this policy."""
        greedy = self.deterministic if deterministic is None else deterministic
        if self.spec.greedy_only and not greedy:
            raise ConfigError(
                "This policy was evolved, or explored with gSDE, so it can only act greedily. "
                "Leave deterministic= out."
            )
        return greedy

    def reset(self) -> None:
        """Call at the start of each episode. It clears the memory and the stacked frames that `act` keeps."""
        self._episode = None

    def act(self, observation: Any, *, deterministic: bool | None = None, action_mask: Any = None) -> Any:
        """The action for one observation, both exactly as the plain Gymnasium environment has them."""
        obs, mask, rows = self._inputs(observation, action_mask, batched=False)
        state = self._episode or self.initial_state(rows)
        actions, self._episode = self.act_batch(obs, state, deterministic=deterministic, action_mask=mask)
        action = actions.cpu().numpy().astype(self.spec.action.dtype)[0, ...]
        return action if self.spec.action.continuous or action.ndim else int(action)

    def predict(
        self,
        observation: Any,
        state: PolicyState | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool | None = None,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, PolicyState]:
        """Actions for one observation or a batch of them, in Stable-Baselines3's calling convention."""
        batched = is_batched(observation, self.spec.leaves[0])
        obs, mask, rows = self._inputs(observation, action_masks, batched=batched)
        if state is None:
            state = self.initial_state(rows)
        elif episode_start is not None:
            keep = ~torch.as_tensor(episode_start, dtype=torch.bool, device=self.device).reshape(rows)
            state = PolicyState(*tree_map(lambda part: part * keep.view(-1, *[1] * (part.ndim - 1)), state))
        actions, state = self.act_batch(obs, state, deterministic=deterministic, action_mask=mask)
        return actions.cpu().numpy().astype(self.spec.action.dtype)[slice(None) if batched else 0, ...], state

    def initial_state(self, rows: int) -> PolicyState:
        return PolicyState(self.memory.initial_state(rows, self.device), self.frames.blank(rows, self.device))

    @torch.no_grad()
    def act_batch(
        self,
        obs: Tree,
        state: PolicyState,
        *,
        deterministic: bool | None = None,
        action_mask: Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, PolicyState]:
        """The actions for a batch of tensors on the policy's device, and the state for the next step."""
        if self.spec.masked and action_mask is None:
            raise ConfigError(
                "This policy was trained with action masks, so it needs one: pass action_mask=."
            )
        distribution, state = self(obs, state, action_mask)
        greedy = self.is_greedy(deterministic)
        return self.to_env(distribution.mode() if greedy else distribution.sample(generator)), state

    def forward(self, obs: Tree, state: PolicyState, mask: Tensor | None = None) -> tuple[Any, PolicyState]:
        """The distribution of actions for raw observations, and the state for the next step."""
        obs = self.frames.push(state.frames, self.wrapper_statistics(obs))
        distribution, memory = self.distribution(self.preprocessor(obs), mask, state.memory)
        return distribution, PolicyState(memory, self.frames.stacks(obs))

    def distribution(
        self,
        features: Features,
        mask: Tensor | None = None,
        memory: Tensor | None = None,
        starts: Tensor | None = None,
    ) -> tuple[Any, Tensor | None]:
        """The distribution that `head` makes, and the new memory. `starts` is as for `Memory`."""
        if self.spec.float64 and features.dense is not None:
            features = features._replace(dense=features.dense.double())
        hidden, memory = self.memory(self.torso(features), memory, starts)
        return self.head(hidden) if mask is None else self.head(hidden, mask), memory

    def hidden_units(self, features: Features) -> list[Tensor]:
        """The outputs of each of the torso's layers."""
        units: list[Tensor] = self.torso.hidden_units(features)
        return units

    def check_spaces(self, observations: gym.Space[Any], actions: gym.Space[Any], env_name: str) -> None:
        """Refuse an environment that this policy cannot act in."""
        offered = {leaf.path: leaf for leaf in observation_leaves(observations)}
        for leaf in self.spec.leaves:
            found = offered.get(leaf.path)
            if found is None or not _can_read(leaf, found):
                has_same_shape = found is not None and found.shape == leaf.shape
                hint = " The shape is the same, but the possible values differ." * has_same_shape
                raise ConfigError(
                    f"The policy reads {path_name(leaf.path)} as a {leaf.kind} of shape {leaf.shape}, "
                    f"but {env_name} has {observations}.{hint}"
                )
        own, real, is_inferred = self.spec.action, ActionSpec.of(actions), self.spec.inferred_actions
        if not (own.matches(real) or (is_inferred and _lies_within(own, real))):
            hint = " Its own was inferred from a dataset: train it with env= instead." * is_inferred
            raise ConfigError(
                f"The policy was trained for another action space than {env_name}'s {actions}.{hint}"
            )

    def description(self) -> dict[str, Any]:
        """What its file holds besides the weights."""
        return {"spec": dataclasses.asdict(self.spec)}

    def save(self, path: PathLike) -> None:
        weights = {name: values.cpu().clone() for name, values in self.state_dict().items()}
        contents = self.description() | {"weights": weights}
        save_tensors(Path(path).expanduser(), "policy", POLICY_FORMAT, contents)

    @classmethod
    def load(cls, file: Path, encoder: nn.Module | None = None) -> "Policy":
        """Read what `save` wrote. A copy of `encoder` receives the saved weights."""
        saved = load_tensors(file, "policy", POLICY_FORMAT)
        if "residual" in saved:
            raise ConfigError(f"{file} is a residual policy. Read it with scoutrl.algos.load_policy.")
        return cls.from_saved(saved, file, encoder, cls)

    @staticmethod
    def from_saved(
        saved: Mapping[str, Any],
        file: Path,
        encoder: nn.Module | None,
        build: Callable[[PolicySpec, nn.Module | None], "Policy"],
    ) -> "Policy":
        is_custom = isinstance(saved.get("spec"), dict) and saved["spec"].get("encoder") == "custom"
        if is_custom != (encoder is not None):
            raise ConfigError(
                f"{file} was trained with your own encoder, whose code it lacks. Pass one as encoder=."
                if is_custom
                else f"{file} was trained without an encoder of your own, so leave encoder= out."
            )
        if not isinstance(encoder, nn.Module | None):
            raise ConfigError(f"encoder must be an instance of torch.nn.Module, got {encoder!r}.")
        # The original may belong to another policy, or to an agent in training.
        encoder = None if encoder is None else copy.deepcopy(encoder).cpu()
        try:
            with seeded_initialization(0):
                policy = build(PolicySpec.from_dict(saved["spec"]), encoder)
            policy.load_state_dict(saved["weights"])
        except (KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
            if is_custom:
                raise ConfigError(f"The encoder is not of the kind that {file} was trained with.") from error
            raise StorageError(f"{file} is damaged: its weights do not fit its description.") from error
        return policy

    def _inputs(self, observation: Any, mask: Any, *, batched: bool) -> tuple[Tree, Tensor | None, int]:
        obs = observation_tensors(observation, self.spec.leaves, self.device, batched=batched)
        rows = len(tree_get(obs, self.spec.leaves[0].path))
        if mask is None and self.spec.masked and isinstance(observation, dict):
            mask = observation.get(ACTION_MASK)
        return (
            obs,
            None if mask is None else mask_tensor(mask, self.spec.action.sizes, rows, self.device),
            rows,
        )


def _lies_within(inner: ActionSpec, outer: ActionSpec) -> bool:
    if (inner.shape, inner.continuous) != (outer.shape, outer.continuous):
        return False
    (low, high), (lowest, highest) = (
        (each.low, each.high) if each.continuous else (each.starts, np.add(each.starts, each.sizes))
        for each in (inner, outer)
    )
    slack = 1e-5 * np.maximum(np.abs(low), np.abs(high)) * inner.continuous  # logs hold values like 1.0000001
    return bool(np.all(np.less_equal(lowest, low + slack) & np.less_equal(high - slack, highest)))


def _can_read(leaf: Leaf, found: Leaf) -> bool:
    # Imported agents read a grid's codes so, and policies of format 1 read a wrapped view so.
    as_numbers = leaf.kind in ("vector", "image") and found.kind == "grid"
    return found.shape == leaf.shape and (as_numbers or found.sizes == leaf.sizes)
