"""The agent of an algorithm that learns from a dataset, and may then fine-tune online."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from ...core.env import Env, Seed
from ...core.errors import ConfigError
from ...core.nn.moments import RewardScale
from ...core.policy import Policy
from ...core.replay import Replay
from ...core.run.directory import RunDirectory
from ...core.seeding import branch, make_generator
from ...core.settings import PositiveInt, Settings, Whole, checked
from ...envs.device_choice import choose_device
from ..agent import Agent
from ..off_policy import Algorithm
from ..off_policy.migration import upgraded
from ..off_policy.online_loop import OnlineLoop
from ..off_policy.sources import Mixture, Source
from ..off_policy.updater import CRITIC_WARMUP_UPDATES, WORK_PER_ITERATION, Updater, UpdateSchedule
from ..training.evaluation import Evaluation
from ..training.learner import Plan, RunOptions, Stage
from ..training.presets import Preset
from .held_out import held_out_losses
from .no_env import NoEnv
from .phases import Phases
from .presets import offline_preset
from .settings import FineTuningConfig, OfflineConfig
from .with_dataset import WithDataset

_ONLY_WITH_ENV = {"backend": "auto", "workers": 0} | dict.fromkeys(
    ("num_envs", "env_kwargs", "wrappers", "eval_env", "eval_env_kwargs", "eval_wrappers")
)


class OfflineAgent(WithDataset, Algorithm, Agent):
    """An offline algorithm subclasses this, and writes `build_networks`, `losses` and `update`.

    It can go online if its `Config` is a `FineTuningConfig`. `WithDataset` describes the arguments.
    """

    Config: ClassVar[type[OfflineConfig]] = OfflineConfig

    @classmethod
    def preset(cls, env_name: str, on_gpu: bool, config: Settings) -> Preset:
        return offline_preset([getattr(each, "name", "") for each in cls.__mro__], cls.Config, env_name)

    def build(self) -> None:
        config = self.config
        self.build_networks()
        self.logged = self.data.make_source(self, self.objective)
        self.reward_scale = RewardScale(adapts=False).to(self.device)
        if self.uses_rewards:
            size = self.logged.rewards.double().square().mean().sqrt().item()
            size = size if size and config.normalize_reward else 1.0
            self.reward_scale.fix(size / config.reward_scale, config.reward_shift)
        if config.holdout:
            self.logged.hold_out(config.holdout, make_generator(branch(self.seed, "holdout")))
        self.collector = self.make_collector(1)
        self.phases = Phases(self._build_online)
        self._offline = Updater(self, self.build_source(), UpdateSchedule())
        self._offline_budget = self.default_steps

    def build_source(self) -> Source:
        """Where batches come from while it is offline. By default that is the dataset."""
        return self.logged

    def learn(
        self, steps: float | None = None, *, online_steps: float | None = None, **options: Any
    ) -> dict[str, Any]:
        """Make `steps` updates from the dataset in all, then play and learn for `online_steps` in all.

        By default both are those of the run being resumed. `options` are those of `Agent.learn`.
        """
        handover = self.phases.handover
        if online_steps is None:
            online_steps = self._run.stored.get("online_steps", 0)
        offline = checked("steps", self.default_steps if steps is None else steps, PositiveInt)
        online = checked("online_steps", online_steps, Whole)
        if handover is not None and offline > handover:
            raise ConfigError(
                f"This run went online after {handover:,} updates, so steps cannot be raised to {offline:,}. "
                "Raise online_steps, or choose another run_dir."
            )
        if online and not isinstance(self.config, FineTuningConfig):
            raise ConfigError(f"online_steps does not apply to algo={self.name}. Use iql, cql or cal_ql.")
        if not self.data.has_env:
            wanted = {"online_steps": online or None} | {
                key: options.get(key) or None for key in ("eval_every", "video_every")
            }
            for key, value in (wanted | {"target_return": options.get("target_return")}).items():
                if value is not None:
                    raise ConfigError(f"{key} needs an environment to play in. Add env=, or leave {key} out.")
            options["eval_episodes"] = 0
        if online:
            self.data.require_same_rewards_online(self.objective)
        self._offline_budget = max(offline, self.steps) if handover is None else handover
        return super().learn(self._offline_budget + online, **options)

    @property
    def steps_per_iteration(self) -> int:
        if self.phases.handover is not None:
            return self._online.steps_per_iteration
        return max(1, min(WORK_PER_ITERATION, self._offline_budget - self.steps))

    def iterate(self, progress: float) -> Mapping[str, Tensor | float]:
        if self.phases.handover is not None:
            self.anneal(0.0)
            return self._online.iterate(self.steps)
        self.anneal(progress)
        return self.data.metrics | self._offline.run(self.steps, self.steps + self.steps_per_iteration)

    def restart_episodes(self, seed: Seed) -> None:
        super().restart_episodes(seed)
        if self.phases.replay is not None:
            self.phases.replay.cut()

    def make_policy(self, like: Env | None = None, **spec: Any) -> Policy:
        if not self.data.has_own_spaces:
            return super().make_policy(like, **spec)
        is_inferred = self.dataset.has_inferred_actions
        policy = super().make_policy(NoEnv(self.dataset, self.device), inferred_actions=is_inferred, **spec)
        policy.check_spaces(self.env.observation_space, self.env.action_space, self.env.name)
        return policy

    def held_out_losses(self) -> dict[str, float]:
        generator = make_generator(branch(self.seed, "held-out losses"), self.device)
        return held_out_losses(self, self.logged, generator)

    def logged_metrics(self) -> dict[str, float]:
        updater = self._offline if self.phases.handover is None else self._online.updater
        return super().logged_metrics() | self.held_out_losses() | updater.slow_metrics()

    def run_summary(self, evaluation: Evaluation | None) -> dict[str, Any]:
        offline = self.steps if self.phases.handover is None else self.phases.handover
        summary = super().run_summary(evaluation) | {
            "offline_steps": offline,
            "online_steps": self.steps - offline,
        }
        return summary | self.phases.returns | self.held_out_losses()

    def restore_checkpoint(self, state: Mapping[str, Any], *, new_constants: bool) -> None:
        if state["settings"]["env"] is None:  # nothing was collected, and there may be an environment now
            state = {**state, "parts": state["parts"] | {"collector": self.collector.state_dict()}}
        super().restore_checkpoint(upgraded(state, self.collector), new_constants=new_constants)

    def _plan(self, budget: int, options: RunOptions) -> Plan:
        offline, online = self._offline_budget, budget - self._offline_budget
        description = f"{offline:,} updates on {len(self.dataset):,} transitions"
        description += f", then {online:,} steps online" if online else ""
        stages = [Stage(offline), Stage(budget, lambda: self._go_online(options.eval_episodes))]
        config = super()._plan(budget, options).config
        return Plan(stages, description, config | {"steps": offline, "online_steps": online})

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

    def _build_online(self, handover: int) -> Replay:
        config = self.config
        # The collector's example would wipe the episodic memory that a reward has just loaded.
        index = torch.zeros(self.env.num_envs, dtype=torch.int64, device=self.device)
        fields = self.logged.for_reward(index).fields | self.logged.at(index).fields
        self._online = OnlineLoop(
            self,
            dataclasses.replace(self.logged.for_reward(index), fields=fields, next_fields=fields),
            lambda played: Mixture(self.logged, played, config.offline_share),
            UpdateSchedule(config.updates_per_step, first_step=handover, earlier_updates=handover),
            fixed_statistics=True,
        )
        return self._online.replay

    def _has_episodes_under_way(self) -> bool:
        return self.phases.handover is not None

    def _critic_warmup_steps(self) -> int:
        return 0 if self.make_value_function() is None else CRITIC_WARMUP_UPDATES

    def _chosen_env(self, env: Any, options: dict[str, Any]) -> Any:
        self._refuse_idle_options(options, has_env=env is not None)
        run_dir = None if options.get("fresh") else options.get("run_dir")
        stored = (run_dir and RunDirectory(run_dir).resumable_config()) or {}
        # Networks that were built on the dataset's spaces keep them, also once there is an environment.
        if env is None or stored.get("dataset_spaces"):
            self.data.load_with_own_spaces(stored)
        if env is None:
            return NoEnv(self.dataset, choose_device(options.pop("device", "auto"), None))
        if stored and not stored["env"] and not isinstance(env, Env) and options.get("reward") is not None:
            # A reward's state has a row for each environment.
            options["num_envs"] = options.get("num_envs") or stored["num_envs"]
        return env

    def _refuse_idle_options(self, options: Mapping[str, Any], *, has_env: bool) -> None:
        for key in ("visits",) if self.uses_rewards else ("visits", "reward", "task_weight"):
            if options.get(key) is not None:
                cause = "learns from a dataset" if key == "visits" else "reads no rewards"
                raise ConfigError(f"{key} does not apply to algo={self.name}, which {cause}. Leave it out.")
        for key, unset in _ONLY_WITH_ENV.items():
            if not has_env and options.get(key) and options[key] != unset:
                raise ConfigError(f"{key} describes an environment. Add env=, or leave {key} out.")
