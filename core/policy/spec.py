"""What a policy is built from: the settings that a user chooses, and the description that is saved."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from ..actions import ActionSpec
from ..env import ACTION_MASK, Env
from ..errors import ConfigError, did_you_mean
from ..files import load_tensors
from ..nn.encoders import ImageEncoderKind
from ..nn.networks import Activation
from ..nn.recurrent import MemoryKind
from ..normalizers import NormalizerSpec
from ..settings import Range, Settings, Widths
from ..spaces import Leaf, observation_leaves, without_codes

POLICY_FORMAT = 2


@dataclass(frozen=True, kw_only=True)
class PolicySettings(Settings):
    """The settings that every algorithm with a neural policy has."""

    hidden: Widths = (64, 64)
    """The hidden layers of the policy, and of each value network."""
    activation: Activation = "tanh"
    """`tanh`, `relu` or `elu`."""
    encoder: Literal["auto", "flat"] = "auto"
    """`auto` makes categories one-hot and convolves images; `flat` feeds the raw values to the MLP."""
    image_encoder: ImageEncoderKind = "small"
    """`small` is a few strided convolutions; `residual` adds a residual block to each."""
    frame_stack: Annotated[int, Range(1, 64)] = 1
    """How many of the latest images the policy sees at once."""
    ignore_obs: tuple[str, ...] = ()
    """Keys of a Dict observation to hide from the networks."""
    normalize_obs: bool = True
    """Standardise real-valued observations. The statistics are part of the policy."""
    cuda_graphs: bool = True
    """On a GPU, replay acting and learning as CUDA graphs."""

    execution_only: ClassVar[tuple[str, ...]] = ("cuda_graphs",)


@dataclass(frozen=True, kw_only=True)
class PolicySpec:
    """All that is needed to rebuild a policy, as plain values."""

    leaves: tuple[Leaf, ...]
    action: ActionSpec
    hidden: tuple[int, ...]
    activation: Activation
    encoder: Literal["auto", "flat", "custom"] = "auto"
    image_encoder: ImageEncoderKind = "small"
    frame_stack: int = 1
    memory: MemoryKind = "none"
    normalize_obs: bool = True
    initial_log_std: float = 0.0
    squashed: bool = False
    """Whether continuous actions are the tanh of a Gaussian whose std depends on the state."""
    mean_limit: float | None = None
    """A bound on that Gaussian's mean, which some imported agents have."""
    tanh_mean: bool = False
    """Whether an unsquashed Gaussian has its mean, and only that, brought within the bounds by tanh."""
    inferred_actions: bool = False
    """Whether `action` is only what a dataset showed, so that the real space may be wider."""
    masked: bool = False
    """Whether it was trained with action masks, and so knows nothing of illegal actions."""
    deterministic: bool = True
    """Whether it acts greedily unless told otherwise."""
    greedy_only: bool = False
    """Whether it cannot sample: it was evolved, or imported without the noise that it explored with."""
    float64: bool = False
    """Whether its layers compute in double precision, so that it repeats a chaotic episode exactly."""
    normalizers: tuple[NormalizerSpec, ...] = ()
    """The normalising wrappers that it was trained under."""
    machine: str | None = None
    """The definition of the reward machine whose state it reads, as the key `stage` of the observation."""
    turn_steps: int = 0
    """The length of the turns of Adversarial Surprise, if it reads them."""
    previous_step: bool = False
    """Whether it reads the keys `previous_action` and `previous_reward`."""
    embedded: bool = False
    """Whether it also reads a learned embedding of the state, as TD7's actor does."""

    @property
    def has_additions(self) -> bool:
        """Whether it reads more than the task's own observations."""
        return bool(self.machine or self.turn_steps or self.previous_step)

    @classmethod
    def for_env(
        cls, env: Env, settings: PolicySettings, *, custom_encoder: bool, **more: Any
    ) -> "PolicySpec":
        leaves = visible_leaves(env, settings)
        return cls(
            leaves=leaves,
            action=ActionSpec.of(env.action_space),
            hidden=settings.hidden,
            activation=settings.activation,
            encoder="custom" if custom_encoder else settings.encoder,
            image_encoder=settings.image_encoder,
            frame_stack=settings.frame_stack,
            normalize_obs=settings.normalize_obs,
            masked=ACTION_MASK in env.fields,
            # On a partly seen grid, a greedy policy walks in circles, and an opponent exploits it.
            deterministic=not (
                env.is_minigrid or env.turn_steps or any(leaf.kind == "grid" for leaf in leaves)
            ),
            normalizers=env.normalizers,
            machine=env.machine,
            turn_steps=env.turn_steps,
            previous_step=env.shows_previous_step,
            **more,
        )

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "PolicySpec":
        leaves = tuple(Leaf(**leaf) for leaf in saved["leaves"])
        network = {key: value for key, value in saved.items() if key not in ("leaves", "action")}
        network["normalizers"] = tuple(NormalizerSpec(**each) for each in saved.get("normalizers", ()))
        return cls(leaves=leaves, action=ActionSpec(**saved["action"]), **network)


def keep_stored_encoding(env: Env, policy_file: Path) -> None:
    """Let a resumed run go on reading a wrapped MiniGrid view as numbers or pixels, if it began that way."""
    if not (env.is_minigrid and policy_file.exists()):
        return
    stored = PolicySpec.from_dict(load_tensors(policy_file, "policy", POLICY_FORMAT)["spec"])
    for leaf in stored.leaves:
        if leaf.kind in ("vector", "image"):
            env.observation_space = without_codes(env.observation_space, leaf)


def visible_leaves(env: Env, settings: PolicySettings) -> tuple[Leaf, ...]:
    leaves = observation_leaves(env.observation_space)
    keys = [str(leaf.path[0]) for leaf in leaves if leaf.path]
    for key in settings.ignore_obs:
        if key not in keys:
            raise ConfigError(
                f"algo.ignore_obs: the observation has no key {key!r}.{did_you_mean(key, keys)}"
            )
    visible = tuple(leaf for leaf in leaves if not (leaf.path and str(leaf.path[0]) in settings.ignore_obs))
    if not visible:
        raise ConfigError("algo.ignore_obs hides the whole observation.")
    return visible
