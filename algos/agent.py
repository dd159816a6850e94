"""What every algorithm shares: turning a user's arguments into an environment, settings and a run."""

import dataclasses
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NoReturn, Self, TypeVar

import torch
from gymnasium import spaces
from torch import Tensor, nn

from ..core.device import resolve_device
from ..core.env import Env, Seed
from ..core.errors import ConfigError, StorageError
from ..core.files import PathLike
from ..core.frames import FrameStack
from ..core.graphs import Graphed
from ..core.memory import keep_freed_memory
from ..core.networks import seeded_initialization
from ..core.policy import Policy
from ..core.policy_spec import PolicySettings, PolicySpec, visible_leaves
from ..core.reward import Objective, Reward, RewardContext
from ..core.rollout import Collector
from ..core.run_directory import RunDirectory
from ..core.seeding import branch, make_generator
from ..core.settings import Count, NonNegative, Settings, Whole, checked, plain
from ..core.state import generators
from ..core.team import alone, join_team
from ..envs import env_name, make, native
from ..envs.sources import source_record
from ..rewards import Visits
from .presets import Preset
from .runner import Callback, Runner, RunOptions

Result = TypeVar("Result")


class Agent(ABC):
    """An algorithm subclasses this and its `Config`, and writes `build` and `iterate`.

    Every attribute that is a tensor or a generator, or has a `state_dict`, is checkpointed.

    Args:
        env: An environment from `make`, or anything that `make` takes.
        config: Settings that replace those of the task's preset.
        reward: Terms to add to the environment's reward.
        task_weight: The weight of the environment's reward; by default, what `reward` asks for.
        encoder: Your own network from a batch of raw observations to shape (batch, features).
        visits: Counts the distinct states that training reaches, and maps them. It changes nothing learned.
        run_dir: Where to log and checkpoint. A run that is already there is resumed.
        num_envs, device, backend, env_kwargs, workers: For `make`, when `env` is not built yet.
    """

    name: ClassVar[str]
    Config: ClassVar[type[PolicySettings]] = PolicySettings
    config: Any
    policy: Policy
    collector: Collector
    _runner_type: ClassVar[type[Runner]] = Runner
    _can_spread: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        # With its parent's name, a changed algorithm would resume its parent's runs.
        cls.name = vars(cls).get("name", cls.__name__.lower())

    def __init__(
        self,
        env: Env | str | Callable[..., Any],
        config: Settings | None = None,
        *,
        reward: Reward | None = None,
        task_weight: float | None = None,
        encoder: nn.Module | None = None,
        visits: Visits | None = None,
        seed: int = 0,
        run_dir: PathLike | None = None,
        num_envs: int | None = None,
        device: str | torch.device = "auto",
        backend: str = "auto",
        env_kwargs: Mapping[str, Any] | None = None,
        workers: int = 0,
    ) -> None:
        started = time.perf_counter()
        keep_freed_memory()
        self._team = team = join_team() if self._can_spread else alone(self.name)
        config = self._checked_arguments(config, reward)
        if not isinstance(encoder, nn.Module | None):
            raise ConfigError(f"encoder must be an instance of torch.nn.Module, got {encoder!r}.")
        if not isinstance(visits, Visits | None):
            raise ConfigError(f"visits must be an instance of scoutrl.rewards.Visits, got {visits!r}.")
        self._encoders = [] if encoder is None else [encoder]  # in a list: the policy checkpoints it
        self._encoder_attributes = None if encoder is None else _plain_attributes(encoder)
        self.seed: int = checked("seed", seed, Whole)
        if task_weight is None:
            task_weight = 1.0 if reward is None else reward.task_weight
        task_weight = checked("task_weight", task_weight, float)
        directory = None if run_dir is None else RunDirectory(run_dir)
        stored = directory.resumable_config() if directory else None
        if directory and stored:
            directory.require_same({"algo": stored["algo"].get("name")}, {"algo": self.name})

        self._owns_env = not isinstance(env, Env)
        if isinstance(env, Env):
            if num_envs is not None or env_kwargs or workers or backend != "auto" or device != "auto":
                raise ConfigError(
                    "env is already built: give num_envs, device and the like to make() instead."
                )
            preset = self.preset(env.name, env.capturable, config)
        else:
            device, name = resolve_device(device), env_name(env)
            if stored:
                backend = stored["backend"] if backend == "auto" and name == stored["env"] else backend
                num_envs = stored["num_envs"] if num_envs is None else num_envs
            is_native = backend in ("auto", "native") and native.supports(name, env_kwargs or {}) is None
            preset = self.preset(name, device.type == "cuda" and (is_native or backend == "warp"), config)
            num_envs = checked("num_envs", preset.num_envs if num_envs is None else num_envs, Count)
            env = make(
                env,
                team.share_of(num_envs),
                seed=team.own_seed(self.seed),
                device=device,
                backend=backend,
                env_kwargs=env_kwargs,
                workers=workers,
            )
        self.env, self.device = env, env.device

        try:
            base = self._stored_settings(directory, stored) if directory and stored else None
            self.config = config.over(base or preset.settings_for(env.num_envs * team.size))
            self._load_inputs()
            self.generator = make_generator(branch(team.own_seed(self.seed), "learner"), self.device)
            with seeded_initialization(branch(self.seed, "reward networks")):
                self.objective = Objective(reward, task_weight, self._reward_context(), visits).to(
                    self.device
                )
            with seeded_initialization(branch(self.seed, "networks")):
                self.build()
            if not (team.leads or self._owns_env):  # it may have been built with the same seed as the others
                self.restart_episodes(team.own_seed(self.seed))
            budget = stored["steps"] if stored else preset.steps
            self._runner = self._runner_type(self, directory, budget, started)
        except BaseException:
            self.close()
            raise

    @classmethod
    def preset(cls, env_name: str, on_gpu: bool, config: Settings) -> Preset:
        """A task's tuned settings, given whether it steps on a GPU and the user's own `config`."""
        return Preset()

    @abstractmethod
    def build(self) -> None:
        """Create `policy`, `collector` and the rest from `config`, on `device`. Weights are seeded."""

    @abstractmethod
    def iterate(self, progress: float) -> Mapping[str, Tensor | float]:
        """Collect experience and learn from it; return metrics. `progress`, 0 to 1, is for schedules."""

    def restart_episodes(self, seed: Seed) -> None:
        """Drop the running episodes, whose state a checkpoint could not hold, and begin new ones."""
        self.collector.restart(seed)

    @property
    def steps_per_iteration(self) -> int:
        return self.collector.steps * self.env.num_envs * self._team.size

    @property
    def steps(self) -> int:
        """The environment steps trained on so far."""
        return self._runner.steps

    @property
    def default_steps(self) -> int:
        """The budget of `learn` when it is given none."""
        return self._runner.default_budget

    @property
    def best_policy(self) -> Policy | None:
        """A copy of the policy as it was at its best evaluation; None before the first."""
        return self._runner.best_policy()

    def learn(
        self,
        steps: float | None = None,
        *,
        eval_episodes: int | None = None,
        eval_every: int = 0,
        target_return: float | None = None,
        log_every: int | None = None,
        checkpoint_seconds: float = 60.0,
        progress: bool = True,
        callback: Callback | None = None,
    ) -> dict[str, Any]:
        """Train until `steps` in all, rounded up to a whole iteration, and return the run's summary.

        Args:
            steps: The total budget; by default the preset's, or that of the run being resumed.
            eval_episodes: Episodes for each evaluation. By default 100, or none if nothing would record them.
            eval_every: Steps between evaluations during training; 0 evaluates only at the end.
            target_return: Stop once an evaluation reaches this. By default there are then 20 of them.
            log_every: Steps between rows of metrics; by default a 500th of the first budget.
            checkpoint_seconds: The time between checkpoints.
            progress: Whether to show progress on standard error.
            callback: Called with each row of metrics. If it returns True, training ends there.
        """
        steps = checked("steps", self._runner.default_budget if steps is None else steps, Count)
        if callback is not None and not callable(callback):
            raise ConfigError(f"callback must be a function that takes a row of metrics, got {callback!r}.")
        if target_return is not None:
            target_return = checked("target_return", target_return, float)
            eval_every = eval_every or max(1, steps // 20)
            if eval_episodes == 0:
                raise ConfigError("target_return is judged by evaluation, so eval_episodes must be above 0.")
        if eval_episodes is None:
            eval_episodes = 100 if self._runner.directory or eval_every else 0
        options = RunOptions(
            steps=steps,
            target_return=target_return,
            eval_episodes=checked("eval_episodes", eval_episodes, Whole),
            eval_every=checked("eval_every", eval_every, Whole),
            log_every=None if log_every is None else checked("log_every", log_every, Count),
            checkpoint_seconds=checked("checkpoint_seconds", checkpoint_seconds, NonNegative),
        )
        for part in self.objective.modules():
            if isinstance(part, Reward):
                part.plan(steps)
        return self._runner.learn(options, callback, show_progress=checked("progress", progress, bool))

    def make_policy(self, like: Env | None = None, **spec: Any) -> Policy:
        """The policy that `config` describes, on `device`. `spec` holds further fields of `PolicySpec`.

        It has the spaces of `like`, by default those of the agent's environment.
        """
        described = PolicySpec.for_env(
            like or self.env, self.config, custom_encoder=bool(self._encoders), **spec
        )
        return Policy(described, *self._encoders).to(self.device)

    def make_collector(self, steps: int) -> Collector:
        """What gathers `steps` steps of every environment at a time. Call this once `policy` exists."""
        return Collector(self.env, self.objective, self.policy.frames, steps)

    def graphed(self, function: Callable[[], Result], capturable: bool = True) -> Graphed[Result]:
        """`function`, run as a CUDA graph where it can be. Call this once all generators exist."""
        enabled = capturable and self.config.cuda_graphs
        return Graphed(function, self.device, generators=generators(self).values(), enabled=enabled)

    def settings(self) -> dict[str, Any]:
        """Everything that decides what is learned, as plain values."""
        algo = {
            key: value
            for key, value in self.config.to_dict().items()
            if key not in self.Config.execution_only
        }
        settings: dict[str, Any] = plain(
            {
                "algo": {"name": self.name, **algo},
                "env": self.env.name,
                **source_record(self.env.source),
                "env_kwargs": self.env.env_kwargs,
                "num_envs": self.env.num_envs * self._team.size,
                **({"processes": self._team.size} if self._team.size > 1 else {}),
                "backend": self.env.backend,
                "seed": self.seed,
                "encoder": type(self._encoders[0]) if self._encoders else None,
                "encoder_attributes": self._encoder_attributes,
                "reward": self.objective.reward,
                "task_weight": self.objective.task_weight,
                "visits": self.objective.monitor,
            }
        )
        return settings

    def close(self) -> None:
        """Close the environment, if this agent built it."""
        if self._owns_env:
            self.env.close()

    def __getstate__(self) -> NoReturn:
        raise ConfigError("An agent cannot be copied or pickled. Use run_dir= for all of it, or policy.save.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _load_inputs(self) -> None:  # noqa: B027 (most algorithms have none)
        """Read files that must fit `env`, and that the reward may depend on."""

    def _checked_arguments(self, config: Settings | None, reward: Reward | None) -> Settings:
        if config is not None and not isinstance(config, self.Config):
            raise ConfigError(f"config must be a {type(self).__name__}.Config, got {type(config).__name__}.")
        if reward is not None and not isinstance(reward, Reward):
            raise ConfigError(
                f"reward must be an instance of Reward, such as EpisodicCount(); got {reward!r}."
            )
        return self.Config() if config is None else config

    def _stored_settings(self, directory: RunDirectory, stored: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return self.Config(
                **{key: value for key, value in stored["algo"].items() if key != "name"}
            ).to_dict()
        except (ConfigError, TypeError) as error:
            raise StorageError(f"{directory.config_file} is damaged: {error}") from error

    def _reward_context(self) -> RewardContext:
        frames = FrameStack(visible_leaves(self.env, self.config), self.config.frame_stack)
        space = frames.space(self.env.observation_space)
        if isinstance(space, spaces.Dict):
            space = spaces.Dict([(key, space[key]) for key in space if key not in self.config.ignore_obs])
        context = RewardContext.of(self.env, getattr(self.config, "gamma", 1.0), branch(self.seed, "reward"))
        return dataclasses.replace(context, observation_space=space)


def _plain_attributes(encoder: nn.Module) -> dict[str, Any]:
    """Most of an encoder's arguments end up as these, or as the shapes of its weights."""
    return {
        name: value
        for name, value in vars(encoder).items()
        if isinstance(value, int | float | str) and name != "training" and not name.startswith("_")
    }
