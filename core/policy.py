"""A policy that is complete in itself: raw observations in, the environment's actions out."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from .actions import ActionScaler, ActionSpec
from .distributions import CategoricalHead, GaussianHead, SquashedGaussianHead
from .errors import ConfigError, StorageError
from .features import Features, Preprocessor
from .files import PathLike, load_tensors, save_tensors
from .networks import Activation, Torso, seeded_initialization
from .spaces import Leaf, observation_leaves, tensor_dtype
from .tree import Tree, path_name, tree_get

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class PolicySpec:
    """All that is needed to rebuild a policy, as plain values."""

    leaves: tuple[Leaf, ...]
    action: ActionSpec
    hidden: tuple[int, ...]
    activation: Activation
    encoder: Literal["auto", "flat"] = "auto"
    normalize_obs: bool = True
    initial_log_std: float = 0.0
    squashed: bool = False
    """Whether continuous actions are the tanh of a Gaussian whose spread depends on the state."""
    deterministic: bool = True
    """Whether it acts greedily unless told otherwise."""

    @classmethod
    def for_spaces(
        cls, observations: gym.Space[Any], actions: gym.Space[Any], **network: Any
    ) -> "PolicySpec":
        leaves = tuple(observation_leaves(observations))
        # On a partly seen grid, a greedy policy without memory walks in circles.
        greedy = not any(leaf.kind == "grid" for leaf in leaves)
        return cls(leaves=leaves, action=ActionSpec.of(actions), deterministic=greedy, **network)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "PolicySpec":
        leaves = tuple(Leaf(**leaf) for leaf in saved["leaves"])
        network = {key: value for key, value in saved.items() if key not in ("leaves", "action")}
        return cls(leaves=leaves, action=ActionSpec(**saved["action"]), **network)


class Policy(nn.Module):
    """The network together with its observation statistics, key layout and action scaling."""

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__()
        self.spec = spec
        self.preprocessor = Preprocessor(
            spec.leaves, flat=spec.encoder == "flat", normalize=spec.normalize_obs
        )
        self.torso = Torso(self.preprocessor, spec.hidden, spec.activation)
        self.head: nn.Module
        if not spec.action.continuous:
            self.head = CategoricalHead(self.torso.width, spec.action.sizes)
        elif spec.squashed:
            self.head = SquashedGaussianHead(self.torso.width, spec.action.size)
        else:
            self.head = GaussianHead(self.torso.width, spec.action.size, spec.initial_log_std)
        self.to_env = ActionScaler(spec.action)

    @property
    def deterministic(self) -> bool:
        """Whether it acts greedily unless told otherwise."""
        return self.spec.deterministic

    @property
    def device(self) -> torch.device:
        return self.to_env.offset.device

    def distribution(self, features: Features) -> Any:
        """The distribution of actions, of the kind that `head` makes."""
        return self.head(self.torso(features))

    def reset(self) -> None:
        """Call at the start of each episode. It clears the policy's memory, where it has one."""

    def act(self, observation: Any, *, deterministic: bool | None = None) -> Any:
        """The action for one observation, both exactly as the plain Gymnasium environment has them."""
        action = self.act_batch(self._as_batch(observation), deterministic=deterministic)[0].cpu().numpy()
        if not self.spec.action.continuous and not self.spec.action.shape:
            return int(action)
        return action.astype(self.spec.action.dtype)

    @torch.no_grad()
    def act_batch(
        self, obs: Tree, *, deterministic: bool | None = None, generator: torch.Generator | None = None
    ) -> Tensor:
        """The actions for a batch of observations, as tensors on the policy's device."""
        distribution = self.distribution(self.preprocessor(obs))
        greedy = self.deterministic if deterministic is None else deterministic
        action: Tensor = self.to_env(distribution.mode() if greedy else distribution.sample(generator))
        return action

    def check_spaces(self, observations: gym.Space[Any], actions: gym.Space[Any], env_name: str) -> None:
        """Refuse an environment that this policy cannot act in."""
        offered = {leaf.path: leaf for leaf in observation_leaves(observations)}
        for leaf in self.spec.leaves:
            found = offered.get(leaf.path)
            if found is None or (found.shape, found.sizes) != (leaf.shape, leaf.sizes):
                raise ConfigError(
                    f"The policy reads {path_name(leaf.path)} as a {leaf.kind} of shape {leaf.shape}, "
                    f"but {env_name} has {observations}."
                )
        if dataclasses.replace(ActionSpec.of(actions), dtype=self.spec.action.dtype) != self.spec.action:
            raise ConfigError(f"The policy was trained for another action space than {env_name}'s {actions}.")

    def save(self, path: PathLike) -> None:
        weights = {name: values.cpu().clone() for name, values in self.state_dict().items()}
        contents = {"spec": dataclasses.asdict(self.spec), "weights": weights}
        save_tensors(Path(path).expanduser(), "policy", FORMAT_VERSION, contents)

    def _as_batch(self, observation: Any) -> Tree:
        root: dict[Any, Any] = {}
        for leaf in self.spec.leaves:
            branch, keys = root, ("root", *leaf.path)
            for key in keys[:-1]:
                branch = branch.setdefault(key, {})
            values = torch.tensor(_leaf_values(observation, leaf), dtype=tensor_dtype(leaf.dtype))
            branch[keys[-1]] = values.unsqueeze(0).to(self.device)
        return root["root"]


def _leaf_values(observation: Any, leaf: Leaf) -> np.ndarray:
    name = path_name(leaf.path)
    try:
        found = tree_get(observation, leaf.path)
        values = np.array(found.detach().cpu() if isinstance(found, Tensor) else found, dtype=np.float64)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ConfigError(
            f"The policy needs {name}, numbers of shape {leaf.shape}, and this {type(observation).__name__} "
            "does not hold them. Pass one observation, without the info that reset() returns beside it."
        ) from error
    if values.shape != leaf.shape:
        raise ConfigError(
            f"{name} must have shape {leaf.shape}, got {values.shape}. For batches use act_batch."
        )
    if not np.isfinite(values).all():
        raise ConfigError(f"{name} holds a value that is not finite.")
    if leaf.sizes:
        codes = values.ravel() - leaf.starts
        if ((codes < 0) | (codes >= leaf.sizes)).any():
            raise ConfigError(f"{name} holds a value outside the space that the policy was trained on.")
    return values


def load_policy(path: PathLike) -> Policy:
    """The policy in a file or a run directory, on the CPU."""
    file = Path(path).expanduser()
    if file.is_dir():
        file /= "policy.pt"
    saved = load_tensors(file, "policy", FORMAT_VERSION)
    try:
        with seeded_initialization(0):
            policy = Policy(PolicySpec.from_dict(saved["spec"]))
        policy.load_state_dict(saved["weights"])
    except (KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
        raise StorageError(f"{file} is damaged: its weights do not fit its description.") from error
    return policy
