"""What every algorithm with one policy shares. `training/setup.py` turns its arguments into its parts."""

import contextlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self, TypeVar

import torch
from torch import Tensor, nn

from ..core.distributed import join_processes, single_process
from ..core.env import Env, Seed
from ..core.errors import ConfigError
from ..core.files import PathLike
from ..core.graphs import Graphed
from ..core.kernels.threads import torch_threads
from ..core.memory import keep_freed_memory
from ..core.nn.networks import seeded_initialization
from ..core.policy import Policy
from ..core.policy.spec import PolicySettings, PolicySpec, keep_stored_encoding
from ..core.policy.value_function import ValueFunction
from ..core.reward import Objective, Reward, RewardContext
from ..core.rollout import Collector
from ..core.run.arguments import RecordsArguments
from ..core.run.state import generators, load_state, mark_as_built, save_state
from ..core.seeding import branch, integer_seed, make_generator
from ..core.settings import PositiveInt, Settings, checked, plain
from ..envs.factory import task_arguments
from ..envs.sources import Source
from ..rewards import Visits
from ..rewards.additions import space_as_trained
from .training.evaluation import Evaluation
from .training.evaluation_task import EvaluationTask, evaluate_run, record_run
from .training.evaluations import EvaluationRecord, evaluation_row, evaluation_summary
from .training.held_parts import held_parts, require_same_parts
from .training.identity import (
    algorithm_parts,
    encoder_attributes,
    environment_parts,
    identify,
    learner_settings,
)
from .training.iteration_metrics import mean_metrics, require_finite
from .training.learner import Iteration, Plan, RunOptions, Saveable, Stage
from .training.loop import TrainingLoop
from .training.presets import Preset
from .training.resources import has_large_torch_layers, require_training_memory
from .training.run import Run
from .training.setup import EnvOptions, choose_settings, require_kinds, reward_context, set_up
from .warm_start import WarmStart

logger = logging.getLogger("scoutrl")

Result = TypeVar("Result")
_CRITIC_WARMUP_ITERATIONS = 5


class Agent(RecordsArguments, ABC):
    """An algorithm subclasses this and its `Config`, and writes `build` and `iterate`.

    Whatever it keeps in its attributes is checkpointed.

    Args:
        env: An environment from `make`, or anything that `make` takes.
        config: Settings that replace those of the task's preset.
        reward: Terms to add to the environment's reward.
        task_weight: The weight of the environment's reward; by default, what `reward` asks for.
        encoder: Your own network from a batch of raw observations to shape (batch, features).
        visits: Counts the distinct states that training reaches, and maps them. It changes nothing learned.
        init_from: A run, a policy or a Stable-Baselines3 agent whose networks a new run begins with.
        critic_warmup_steps: How long its policy is then held as it is, while the critic adapts to the task.
        run_dir: Where to log and checkpoint. A run that is already there is resumed.
        fresh: Move that run aside instead, and start again.
        allow_code_change: Resume that run even though your code or its arguments have changed.
        num_envs, device, backend, env_kwargs, wrappers, workers: For `make`, unless `env` came from it.
        eval_env, eval_env_kwargs, eval_wrappers: The task to evaluate on, where it differs from `env`.
    """

    name: ClassVar[str]
    Config: ClassVar[type[PolicySettings]] = PolicySettings
    config: Any
    policy: Policy
    collector: Collector
    unsaved: ClassVar[tuple[str, ...]] = ()
    """Attributes that training does not depend on, and that checkpoints leave out."""
    budget_unit = "steps"
    progress_metric = "episode_return"
    _can_be_distributed: ClassVar[bool] = False
    _takes_privileged_actions: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # With its parent's name, a changed algorithm would resume its parent's runs.
        cls.name = vars(cls).get("name", cls.__name__.lower())

    def __init__(
        self,
        env: "Env | Source",
        config: Settings | None = None,
        *,
        reward: Reward | None = None,
        task_weight: float | None = None,
        encoder: nn.Module | None = None,
        visits: Visits | None = None,
        init_from: Any = None,
        critic_warmup_steps: int | None = None,
        seed: int = 0,
        run_dir: PathLike | None = None,
        fresh: bool = False,
        allow_code_change: bool = False,
        num_envs: int | None = None,
        device: str | torch.device = "auto",
        backend: str = "auto",
        env_kwargs: Mapping[str, Any] | None = None,
        wrappers: Any = None,
        workers: int = 0,
        eval_env: Any = None,
        eval_env_kwargs: Mapping[str, Any] | None = None,
        eval_wrappers: Any = None,
    ) -> None:
        keep_freed_memory()
        self._distributed = distributed = (
            join_processes() if self._can_be_distributed else single_process(self.name)
        )
        config = self._checked_arguments(config, reward)
        require_kinds(encoder=encoder, visits=visits)
        self._encoders = [] if encoder is None else [encoder]  # in a list: the policy checkpoints it
        self._encoder_attributes = encoder_attributes(encoder)
        if task_weight is None:
            task_weight = 1.0 if reward is None else reward.task_weight
        task_weight = checked("task_weight", task_weight, float)
        env, env_kwargs = task_arguments(env, env_kwargs, wrappers)
        self._eval_task = eval_task = EvaluationTask.of(
            env,
            env_kwargs,
            wrappers,
            eval_env=eval_env,
            eval_env_kwargs=eval_env_kwargs,
            eval_wrappers=eval_wrappers,
        )
        identity = identify(
            env=environment_parts(env, env_kwargs),
            eval_env=eval_task and environment_parts(eval_task.source, eval_task.kwargs),
            reward=reward,
            encoder=encoder,
            algo=algorithm_parts(type(self), config, self.passed_arguments()),
            **self._identifying_parts(),
        )
        self._run = run = Run(run_dir, type(self), identity, distributed, seed, fresh, allow_code_change)
        self.seed = run.seed
        self._evaluations = EvaluationRecord()
        self._warm_start = warm_start = WarmStart.of(init_from, critic_warmup_steps, run, encoder)
        if warm_start:
            config = warm_start.inherited(config, self.name)

        self._owns_env = not isinstance(env, Env)
        self._graphs: list[Graphed[Any]] = []
        options = EnvOptions(
            num_envs=num_envs, device=device, backend=backend, env_kwargs=env_kwargs, workers=workers
        )
        with run.generators.active():
            env, preset = set_up(env, options, config, self.preset, run, has_own_encoder=encoder is not None)
        self.env, self.device = env, env.device
        self._preset_steps = preset.steps

        with self._closing_on_error(), run.generators.active(self.device):
            self.env = env = reward.wrapped(env) if reward else env
            self.env = env = self.with_inputs(
                env, config.over(run.stored_settings(config) or preset.settings)
            )
            if warm_start:
                config = warm_start.fitted_to(env, config)
            self.config = choose_settings(config, preset, env.num_envs * distributed.world_size, run)
            require_training_memory(env, self.config)
            if env.privileged_action is not None and not self._takes_privileged_actions:
                logger.warning(f"Only PPO uses privileged actions, so {self.name} trains without them.")
            env.allow_graphs(self.config.cuda_graphs)
            self._assemble(reward, task_weight, visits)
        self._until_constructed(run.generators.active(self.device))  # a subclass may go on building

    def _assemble(self, reward: Reward | None, task_weight: float, visits: Visits | None) -> None:
        """Build the objective and the networks, once `env` and `config` are settled."""
        run, distributed = self._run, self._distributed
        self._load_inputs()
        eval_spaces = self._eval_task.spaces() if self._eval_task else None
        run.make_room()
        if run.directory and run.stored:
            keep_stored_encoding(self.env, run.directory.policy_file)
        self.generator = make_generator(branch(distributed.own_seed(self.seed), "learner"), self.device)
        with seeded_initialization(branch(self.seed, "reward networks")):
            self.objective = Objective(reward, task_weight, self._reward_context(), visits)
        self.objective.to(self.device)
        with seeded_initialization(branch(self.seed, "networks")):
            self.build()
        if eval_spaces:
            observations, actions, name = eval_spaces
            self.policy.check_spaces(space_as_trained(self.policy, observations, actions), actions, name)
        # An environment that the user built may have the same seed in every process.
        if not (distributed.is_rank_zero or self._owns_env):
            self.restart_episodes(distributed.own_seed(self.seed))

    def _constructed(self, seconds: float) -> None:
        """The checkpoint is loaded last, or a subclass's constructor would overwrite what it restores."""
        with self._closing_on_error():
            vars(self)["_arguments"] = {}, {}  # they may hold a second copy of a dataset
            if self._warm_start and self._warm_start.load_into(self, self._critic_warmup_steps()):
                self._networks_were_loaded()
            mark_as_built(self)
            if self._run.directory:
                save_state(self, self.device)  # refuses, before any work is done, what it could not hold
            self._run.attach(self, seconds)
            self._held_parts = held_parts(self)
            is_light = self._networks_run_on_kernels() and not has_large_torch_layers(self.objective)
            self._needs_torch_threads = not is_light

    @classmethod
    def preset(cls, env_name: str, on_gpu: bool, config: Settings) -> Preset:
        """A task's tuned settings, given whether it steps on a GPU and the user's own `config`."""
        return Preset()

    def with_inputs(self, env: Env, config: Any) -> Env:
        """The environment to train in, for an algorithm that adds to its observations."""
        return env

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
        return self.collector.steps * self.env.num_envs * self._distributed.world_size

    @property
    def steps(self) -> int:
        """The environment steps trained on so far."""
        return self._run.counters.steps

    @property
    def learning_steps(self) -> int:
        """Those of `steps` that the networks have learned from: all, unless a search came first."""
        return self.steps

    @property
    def default_steps(self) -> int:
        """The budget of `learn` when it is given none."""
        return int(self._run.stored.get("steps", self._preset_steps))

    @property
    def best_policy(self) -> Policy | None:
        """A copy of the policy as it was at its best evaluation; None before the first."""
        return self._evaluations.best_policy(self.policy)

    def learn(self, steps: float | None = None, **options: Any) -> dict[str, Any]:
        """Train until `steps` in all, rounded up to a whole iteration, and return the run's summary.

        By default the budget is the preset's, or that of the run being resumed.

        Options:
            eval_episodes: Episodes for each evaluation. By default 100, or none if nothing would record them.
            eval_every: Steps between evaluations during training; 0 evaluates only at the end.
            target_return: Stop once an evaluation reaches this. By default there are then 20 of them.
            log_every: Steps between rows of metrics; by default a 500th of the budget.
            logger: `wandb` or `mlflow` also sends the settings, the metrics and the videos there.
            video_every: Steps between videos of the policy; 0 records none.
            checkpoint_seconds: The time between checkpoints; by default 60.
            progress: Whether to show progress on standard error.
            callback: Called with each row of metrics. If it returns True, training ends there.
        """
        budget = checked("steps", self.default_steps if steps is None else steps, PositiveInt)
        if options.get("target_return") is not None:
            options["eval_every"] = options.get("eval_every") or max(1, budget // 20)
            if options.get("eval_episodes") == 0:
                raise ConfigError("target_return is judged by evaluation, so eval_episodes must be above 0.")
        chosen = RunOptions.of(options, log_every=budget // 500, has_directory=bool(self._run.directory))
        require_same_parts(self, self._held_parts)
        self.objective.plan(budget // self._distributed.world_size)
        loop = TrainingLoop(self, self._run, self._plan(budget, chosen), chosen)
        try:
            summary = loop.learn()
        finally:
            self._held_parts = held_parts(self)
        if loop.last_metrics.get("updates") == 0 and self.steps >= budget:
            logger.warning("The run ended within algo.warmup_steps, so it has not begun to learn.")
        elif self.steps >= budget and self._warm_start and self._warm_start.holds_policy(self):
            logger.warning("The run ended within critic_warmup_steps, so its policy has not begun to learn.")
        return summary

    def make_value_function(self) -> ValueFunction | None:
        """What the critic expects from each state, which a run saves as value.pt. None without a critic."""
        return None

    def make_policy(self, like: Env | None = None, **spec: Any) -> Policy:
        """The policy that `config` describes, on `device`. `spec` holds further fields of `PolicySpec`.

        It has the spaces of `like`, by default those of the agent's environment.
        """
        described = PolicySpec.for_env(
            like or self.env, self.config, custom_encoder=bool(self._encoders), **spec
        )
        if self._warm_start:
            described = self._warm_start.adapted(described)
        return Policy(described, *self._encoders).to(self.device)

    def make_collector(self, steps: int) -> Collector:
        """What gathers `steps` steps of every environment at a time. Call this once `policy` exists."""
        fields = getattr(self.config, "critic_fields", ())
        return Collector(self.env, self.objective, self.policy.frames, steps, fields)

    def graphed(self, function: Callable[[], Result], capturable: bool = True) -> Graphed[Result]:
        """`function`, run as a CUDA graph where it can be. Call this once all generators exist."""
        enabled = capturable and self.config.cuda_graphs
        graph = Graphed(function, self.device, generators=generators(self).values(), enabled=enabled)
        self._graphs.append(graph)
        return graph

    def settings(self) -> dict[str, Any]:
        """Everything that decides what is learned, as plain values."""
        processes = self._distributed.world_size
        return learner_settings(
            self.name,
            self.config,
            self.env,
            num_envs=self.env.num_envs * processes,
            **({"processes": processes} if processes > 1 else {}),
            seed=self.seed,
            encoder=type(self._encoders[0]) if self._encoders else None,
            encoder_attributes=self._encoder_attributes,
            reward=self.objective.reward,
            task_weight=self.objective.task_weight,
            visits=self.objective.monitor,
            **(self._eval_task.settings() if self._eval_task else {}),
            **(self._warm_start.record if self._warm_start else {}),
        )

    @property
    def budget_spent(self) -> int:
        return self.steps

    def has_reached(self, target_return: float) -> bool:
        return self._evaluations.has_reached(target_return, self.steps)

    def advance(self, progress: float) -> Iteration:
        steps, is_playing = self.steps_per_iteration, self._has_episodes_under_way()
        if is_playing and self.env.was_borrowed:
            self.restart_episodes(self._restart_seed())
        slowing = self._warm_start.slowing_policy(self) if self._warm_start else contextlib.nullcontext()
        with slowing, torch_threads(is_needed=self._needs_torch_threads):
            metrics = mean_metrics(self._distributed.gather(require_finite(self.iterate(progress))))
        if is_playing:
            self.policy.wrapper_statistics.update_from(self.env, self._distributed)
        return Iteration(metrics, steps)

    def logged_metrics(self) -> dict[str, float]:
        return self.collector.episodes.take(self._distributed) | self.env.take_metrics()

    def run_evaluation(self, episodes: int) -> Evaluation:
        evaluation = self._distributed.on_rank_zero(lambda: self._play_episodes(episodes))
        self._evaluations.add(evaluation, self.policy, self.steps)
        return evaluation

    def evaluation_metrics(self, evaluation: Evaluation) -> dict[str, float]:
        return evaluation_row(evaluation)

    def record_episode(self, file: Path) -> None:
        record_run(self.policy, self.env, self._eval_task, file, self.seed)

    def run_summary(self, evaluation: Evaluation | None) -> dict[str, Any]:
        reward = self.objective.reward
        return {
            **evaluation_summary(evaluation, greedy=self.policy.deterministic),
            **self._evaluations.summary(),
            "reward_fields": self.objective.hidden_fields(reward) if reward else [],
            "bonus_fields": self.objective.bonus_fields,
        }

    def result_files(self) -> Mapping[str, Saveable]:
        files = {
            "policy.pt": self.policy,
            "best_policy.pt": self.best_policy,
            "value.pt": self.make_value_function(),
        }
        return {name: result for name, result in files.items() if result is not None}

    def checkpoint_state(self) -> dict[str, Any]:
        return save_state(self, self.device) | self._evaluations.saved()

    def restore_checkpoint(self, state: Mapping[str, Any], *, new_constants: bool) -> None:
        self._evaluations.restore(state)
        if not load_state(self, state, self.device, new_constants=new_constants):
            logger.warning(
                "The run was saved on another kind of device, so it goes on with new random numbers."
            )
            for name, generator in generators(self).items():
                generator.manual_seed(integer_seed(branch(self._restart_seed(), name)))
        self.policy.wrapper_statistics.copy_to(self.env)
        if state["parts"]["collector"]["env"] is None and self._has_episodes_under_way():
            logger.warning(f"{self._what_holds_episodes()} cannot save its state: new episodes will start.")
            self.restart_episodes(self._restart_seed())

    def close(self) -> None:
        """Free the CUDA graphs, and close the environment if this agent built it."""
        for graph in self._graphs:
            graph.release()
        if self._owns_env:
            self.env.close()

    def __getstate__(self) -> NoReturn:
        raise ConfigError("An agent cannot be copied or pickled. Use run_dir= for all of it, or policy.save.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _networks_run_on_kernels(self) -> bool:
        """Then torch's threads would gain nothing, and would spin on the cores that the kernels need."""
        return False

    def _plan(self, budget: int, options: RunOptions) -> Plan:
        algo = {"name": self.name, **plain(self.config.to_dict())}  # with the execution-only settings
        description = f"{budget:,} steps in all ({self.env.backend} backend)"
        return Plan([Stage(budget)], description, {"algo": algo, "steps": budget})

    def _play_episodes(self, episodes: int, deterministic: bool | None = None) -> Evaluation:
        return evaluate_run(
            self.policy, self.env, self._eval_task, episodes, seed=self.seed, deterministic=deterministic
        )

    def _restart_seed(self) -> Seed:
        return branch(self._distributed.own_seed(self.seed), f"restart at {self.steps}")

    def _what_holds_episodes(self) -> str:
        """What to name when a checkpoint lacks the episodes that were under way."""
        return f"The {self.env.backend} backend"

    def _has_episodes_under_way(self) -> bool:
        return True

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    def _identifying_parts(self) -> Mapping[str, Any]:
        """Further code of the user's that a resumed run must find unchanged."""
        return {}

    def _load_inputs(self) -> None:
        """Read files that must fit `env`, and that the reward may depend on."""

    def _critic_warmup_steps(self) -> int:
        """The default after a warm start."""
        return (
            0 if self.make_value_function() is None else _CRITIC_WARMUP_ITERATIONS * self.steps_per_iteration
        )

    def _networks_were_loaded(self) -> None:
        """A warm start has replaced the weights that `build` began with."""

    def _checked_arguments(self, config: Settings | None, reward: Reward | None) -> Settings:
        if config is not None and not isinstance(config, self.Config):
            raise ConfigError(f"config must be a {type(self).__name__}.Config, got {type(config).__name__}.")
        require_kinds(reward=reward)
        return self.Config() if config is None else config

    def _reward_context(self) -> RewardContext:
        return reward_context(self.env, self.config, self.seed, self._run)
