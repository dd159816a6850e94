"""What every offline algorithm shares: batches from a dataset, held-out losses, and going online."""

import dataclasses
import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import torch
from torch import Tensor

from ...core.datasets import Dataset, load_dataset
from ...core.device import resolve_device
from ...core.env import Env, Seed, legal_actions
from ...core.errors import ConfigError
from ...core.features import Features
from ...core.files import PathLike
from ...core.networks import Activation
from ...core.policy import Policy
from ...core.policy_spec import PolicySettings
from ...core.replay import Replay, Sample
from ...core.run_directory import RunDirectory
from ...core.seeding import branch, make_generator
from ...core.settings import Count, Positive, Range, Settings, Whole, Widths, checked
from ...core.tree import Tree, tree_map
from ..evaluation import Evaluation
from ..presets import Preset
from ..replay_loop import play_and_learn
from ..sac import shifted_features
from ..training.learner import Plan, RunOptions, Stage
from .no_env import NoEnv
from .phases import Phases
from .presets import offline_preset
from .with_dataset import WithDataset

_WORK_PER_ITERATION = 50  # steps or updates between chances to log, save and stop
_HELD_OUT_BATCHES = 4
_ONLY_WITH_ENV = {"num_envs": None, "backend": "auto", "env_kwargs": None, "workers": 0}


@dataclass(frozen=True, kw_only=True)
class OfflineConfig(PolicySettings):
    lr: Positive = 3e-4
    """Adam's learning rate."""
    batch_size: Count = 256
    """Transitions in each update."""
    holdout: Annotated[float, Range(0, 0.9)] = 0.0
    """The share of the dataset that is kept out of training, to measure losses on. 0.1 without an env."""
    random_shift: Annotated[float, Range(0, 0.5)] = 0.05
    """Sampled images are moved at random by up to this share of their sides."""
    hidden: Widths = (256, 256)
    activation: Activation = "relu"


@dataclass(frozen=True, kw_only=True)
class Batch:
    """A sample as networks take it. Its target is `reward + discount * value(next_features)`."""

    features: Features
    """Their gradient trains the encoders of images and texts."""
    action: Tensor
    """In the policy's form."""
    reward: Tensor
    discount: Tensor
    next_features: Features
    mask: Tensor | None
    next_mask: Tensor | None
    index: Tensor
    """Where in the dataset the first rows are from. Any others were played online."""
    generator: torch.Generator
    """For the losses' noise. Held-out batches have their own, so that measuring changes nothing learned."""

    @property
    def detached(self) -> Features:
        """The features for an actor, whose gradient would blur the encoders."""
        return self.features._replace(dense=tree_map(Tensor.detach, self.features.dense))


class OfflineAgent(WithDataset):
    """An offline algorithm subclasses this, and writes `build_networks`, `losses` and `update`.

    Args:
        dataset: Anything that `load_dataset` takes, which is also given `columns` and `max_episode_steps`.
        env: Where to evaluate and fine-tune. Without one, the spaces are the dataset's.
        options: The other arguments of `Agent`, such as `reward`, `seed`, `device` and `run_dir`.
    """

    Config = OfflineConfig
    can_go_online: ClassVar[bool] = False

    def __init__(
        self,
        dataset: PathLike | Dataset,
        config: Settings | None = None,
        *,
        env: Env | str | Callable[..., Any] | None = None,
        columns: Mapping[str, Any] | None = None,
        max_episode_steps: int | None = None,
        **options: Any,
    ) -> None:
        self._checked_arguments(config, options.get("reward"))
        for key in ("visits",) if self.uses_rewards else ("visits", "reward", "task_weight"):
            if options.get(key) is not None:
                cause = "learns from a dataset" if key == "visits" else "reads no rewards"
                raise ConfigError(f"{key} does not apply to algo={self.name}, which {cause}. Leave it out.")
        self.use_dataset(dataset, columns, max_episode_steps)
        if env is None:
            for key, unset in _ONLY_WITH_ENV.items():
                if options.get(key) and options[key] != unset:
                    raise ConfigError(f"{key} describes an environment. Add env=, or leave {key} out.")
        run_dir = None if options.get("fresh") else options.get("run_dir")
        stored = (run_dir and RunDirectory(run_dir).resumable_config()) or {}
        # Networks that were built on the dataset's spaces keep them, also once there is an environment.
        self._has_dataset_spaces = env is None or bool(stored.get("dataset_spaces"))
        if self._has_dataset_spaces:
            self.dataset = load_dataset(dataset, columns=columns, max_episode_steps=max_episode_steps)
        if env is None:
            env = NoEnv(self.dataset, resolve_device(options.pop("device", "auto")))
        elif stored and not stored["env"] and not isinstance(env, Env) and options.get("reward") is not None:
            # A reward's state has a row for each environment.
            options["num_envs"] = options.get("num_envs") or stored["num_envs"]
        super().__init__(env, config, **options)
        self._offline_budget = self.default_steps

    @classmethod
    def preset(cls, env_name: str, on_gpu: bool, config: Settings) -> Preset:
        return offline_preset(cls.name, cls.Config, env_name)

    @abstractmethod
    def build_networks(self) -> None:
        """Create `policy`, the other networks and their optimisers."""

    @abstractmethod
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Every loss by name, changing nothing."""

    @abstractmethod
    def update(self, batch: Batch, with_actor: bool) -> dict[str, Tensor]:
        """Learn from a batch, and return metrics. `with_actor` holds once in `actor_every` updates."""

    def schedule(self, progress: float) -> None:
        """Set what changes over the offline updates, 0 to 1. Online, `progress` is 0 again."""

    def build(self) -> None:
        self.build_networks()
        self.prepare_experience()
        self.collector = self.make_collector(1)
        self.phases = Phases(self._make_replay)
        if self.config.holdout:
            self.experience.hold_out(self.config.holdout, make_generator(branch(self.seed, "holdout")))
        self._collect = self.graphed(lambda: self.collector.collect(self._act), self.collector.capturable)
        self._updates = {
            (online, with_actor): self.graphed(
                functools.partial(self._draw_and_update, online, with_actor),
                self.objective.capturable or not online,
            )
            for online in (False, True)
            for with_actor in (False, True)
        }

    def learn(
        self, steps: float | None = None, *, online_steps: float | None = None, **options: Any
    ) -> dict[str, Any]:
        """Make `steps` updates from the dataset in all, then play and learn for `online_steps` in all.

        By default both are those of the run being resumed. `options` are those of `Agent.learn`.
        """
        handover = self.phases.handover
        if online_steps is None:
            online_steps = self._run.stored.get("online_steps", 0)
        offline = checked("steps", self.default_steps if steps is None else steps, Count)
        online = checked("online_steps", online_steps, Whole)
        if handover is not None and offline > handover:
            raise ConfigError(
                f"This run went online after {handover:,} updates, so steps cannot be raised to {offline:,}. "
                "Raise online_steps, or choose another run_dir."
            )
        if online and not self.can_go_online:
            raise ConfigError(f"online_steps does not apply to algo={self.name}. Use iql, cql or cal_ql.")
        if not self.has_env:
            wanted = {"online_steps": online or None, "eval_every": options.get("eval_every") or None}
            for key, value in (wanted | {"target_return": options.get("target_return")}).items():
                if value is not None:
                    raise ConfigError(f"{key} needs an environment to play in. Add env=, or leave {key} out.")
            options["eval_episodes"] = 0
        if online:
            self.require_same_rewards_online()
        self._offline_budget = max(offline, self.steps) if handover is None else handover
        return super().learn(self._offline_budget + online, **options)

    @property
    def steps_per_iteration(self) -> int:
        if self.phases.handover is None:
            return max(1, min(_WORK_PER_ITERATION, self._offline_budget - self.steps))
        count = self.env.num_envs
        return count * max(1, int(_WORK_PER_ITERATION / count / max(self.config.updates_per_step, 1)))

    def iterate(self, progress: float) -> Mapping[str, Tensor | float]:
        stop = self.steps + self.steps_per_iteration
        if self.phases.handover is not None:
            self.schedule(0.0)
            assert self.phases.replay is not None
            metrics = play_and_learn(self, self.phases.replay, lambda _: self._collect(), self._learn_between)
            return metrics | {"updates": self._updates_by(stop)}
        self.schedule(progress)
        return self.dataset_metrics | self._learn_between(self.steps, stop) | {"updates": stop}

    def logged_metrics(self) -> dict[str, float]:
        return super().logged_metrics() | self.held_out_losses()

    def run_summary(self, evaluation: Evaluation | None) -> dict[str, Any]:
        offline = self.steps if self.phases.handover is None else self.phases.handover
        steps = {"offline_steps": offline, "online_steps": self.steps - offline}
        return super().run_summary(evaluation) | steps | self.phases.returns | self.held_out_losses()

    def restore_checkpoint(self, state: Mapping[str, Any], *, new_constants: bool) -> None:
        if state["settings"]["env"] is None:  # nothing was collected, and there may be an environment now
            state = {**state, "parts": state["parts"] | {"collector": self.collector.state_dict()}}
        super().restore_checkpoint(state, new_constants=new_constants)

    def restart_episodes(self, seed: Seed) -> None:
        super().restart_episodes(seed)
        if self.phases.replay is not None:
            self.phases.replay.cut()

    @torch.no_grad()
    def held_out_losses(self) -> dict[str, float]:
        """The losses on a few fixed batches of held-out episodes, and the error of the greedy actions."""
        size = self.config.batch_size
        rows = self.experience.held_out[: _HELD_OUT_BATCHES * size]
        generator = make_generator(branch(self.seed, "held-out losses"), self.device)
        means: dict[str, float] = {}
        for index in rows.split(size) if len(rows) else ():
            batch = self._batch(self.experience.sample(index), generator, shift=0.0)
            greedy = self.policy.distribution(batch.features, batch.mask)[0].mode()
            misses = (
                (greedy - batch.action).square() if greedy.is_floating_point() else greedy != batch.action
            )
            for name, value in (self.losses(batch) | {"action_error": misses.float().mean()}).items():
                key = f"held_out/{name}"
                means[key] = means.get(key, 0.0) + value.item() * len(index) / len(rows)
        return means

    def make_policy(self, like: Env | None = None, **spec: Any) -> Policy:
        if not self._has_dataset_spaces:
            return super().make_policy(like, **spec)
        is_inferred = self.dataset.record.origin.action_space is None
        policy = super().make_policy(NoEnv(self.dataset, self.device), inferred_actions=is_inferred, **spec)
        policy.check_spaces(self.env.observation_space, self.env.action_space, self.env.name)
        return policy

    def _plan(self, budget: int, options: RunOptions) -> Plan:
        offline, online = self._offline_budget, budget - self._offline_budget
        description = f"{offline:,} updates on {len(self.dataset):,} transitions"
        description += f", then {online:,} steps online" if online else ""
        stages = [Stage(offline), Stage(budget, lambda: self._go_online(options.eval_episodes))]
        config = super()._plan(budget, options).config | {"steps": offline, "online_steps": online}
        return Plan(stages, description, config)

    def _go_online(self, eval_episodes: int) -> dict[str, float] | None:
        """Begin to play. All that was learned is kept, and the dataset's statistics stay fixed."""
        if self.phases.handover is not None:
            return None
        # A policy that evaluates well may still explore badly, so both ways of acting are measured.
        ways = {"greedy": True, "sampled": False} if eval_episodes else {}
        returns = {
            f"handover_{way}_return": self._play_episodes(eval_episodes, greedy).mean
            for way, greedy in ways.items()
        }
        self.collector.restart(branch(self.seed, "hand-over"))
        self.phases.hand_over(self.steps, returns)
        return returns

    def _has_episodes_under_way(self) -> bool:
        return self.phases.handover is not None

    def _updates_by(self, steps: int) -> int:
        handover = self.phases.handover
        if handover is None:
            return steps
        return handover + math.floor((steps - handover) * self.config.updates_per_step + 1e-9)

    def _learn_between(self, start: int, stop: int) -> dict[str, Tensor | float]:
        online, actor_every = self.phases.handover is not None, getattr(self.config, "actor_every", 1)
        metrics: dict[str, Tensor | float] = {}
        for update in range(self._updates_by(start), self._updates_by(stop)):
            metrics |= self._updates[online, update % actor_every == 0]()
        return metrics

    def _draw_and_update(self, online: bool, with_actor: bool) -> dict[str, Tensor]:
        size, replay = self.config.batch_size, self.phases.replay
        with torch.no_grad():
            if online and replay is not None:
                sample = self.mixed_sample(replay, size)
            else:
                sample = self.experience.sample(self.experience.draw(size, self.generator))
        metrics = self.update(self._batch(sample, self.generator, self.config.random_shift), with_actor)
        return {name: value.detach() for name, value in metrics.items()}

    def _batch(self, sample: Sample, generator: torch.Generator, shift: float) -> Batch:
        features = next_features = shifted_features(self.policy, sample.obs, shift, generator)
        if self.uses_rewards:
            with torch.no_grad():
                next_features = shifted_features(self.policy, sample.next_obs, shift, generator)
        return Batch(
            features=features,
            action=self.policy.to_env.invert(sample.action),
            reward=self.transform_rewards(sample.reward),
            discount=sample.discount,
            next_features=next_features,
            mask=legal_actions(sample.fields),
            next_mask=legal_actions(sample.next_fields),
            index=sample.index,
            generator=generator,
        )

    def _act(self, obs: Tree) -> tuple[Tensor, None]:
        features, mask = self.policy.preprocessor(obs), self.env.current_action_mask()
        return self.policy.to_env(self.policy.distribution(features, mask)[0].sample(self.generator)), None

    def _make_replay(self) -> Replay:
        # The collector's example would wipe the episodic memory that a reward has just loaded.
        index = torch.zeros(self.env.num_envs, dtype=torch.int64, device=self.device)
        step = self.experience.for_reward(index)
        fields = step.fields | self.experience.sample(index).fields
        return Replay(
            self.config.buffer_size,
            dataclasses.replace(step, fields=fields, next_fields=fields),
            generator=self.generator,
            gamma=self.config.gamma,
            max_episode_steps=self.env.max_episode_steps,
        )
