"""A suite's run of Stable-Baselines3. It logs and evaluates like ours, but cannot resume."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import sync_envs_normalization, unwrap_vec_normalize

from ...algos import ALGORITHMS
from ...algos.training.evaluation import Evaluation
from ...algos.training.evaluations import evaluation_summary
from ...algos.training.setup import preset_on_cpu
from ...core.errors import ConfigError
from ...core.run.directory import RunDirectory
from ...core.run.metrics import MetricsLog
from ...core.seeding import branch, integer_seed
from ...core.settings import PositiveInt, Settings, Whole, checked, plain
from . import sb3

_KEYS = ("env", "algo", "seed", "steps", "num_envs", "eval_episodes", "ortho_init")
_ROWS, _EPISODES_AT_ONCE = 500, 10


class _Log:
    def __init__(self, directory: RunDirectory, budget: int) -> None:
        directory.metrics_file.unlink(missing_ok=True)
        self.file, self._every = MetricsLog(directory.metrics_file, 0), max(1, budget // _ROWS)
        self._started, self._written, self._episodes = time.perf_counter(), 0, 0.0
        self.seconds = 0.0

    def update(self, steps: int, estimate: dict[str, float]) -> bool:
        self.seconds = time.perf_counter() - self._started
        self._episodes += estimate.get("episodes", 0)
        if estimate and steps >= self._written + self._every:
            self.file.write(steps, estimate | {"episodes": self._episodes, "train_seconds": self.seconds})
            self._written, self._episodes = steps, 0.0
        return False


def shared_config(keys: Mapping[str, Any]) -> Settings:
    """The `algo.` keys. Any key that Stable-Baselines3 has no counterpart of is refused."""
    if (algo := keys.get("algo", "ppo")) not in sb3.SETTINGS:
        raise ConfigError(f"library: sb3 has the algorithms {', '.join(sb3.SETTINGS)}, not {algo}.")
    own = {key.removeprefix("algo."): value for key, value in keys.items() if key not in _KEYS}
    for key in own.keys() - sb3.SETTINGS[algo]:
        raise ConfigError(f"{key} has no counterpart in library: sb3.")
    return ALGORITHMS[algo].Config(**own)


def run_sb3(keys: dict[str, Any], directory: RunDirectory) -> None:
    """With the task's preset and any `algo.` keys, so that both libraries have the same settings."""
    started, config = time.perf_counter(), shared_config(keys)
    name, algo, seed = keys["env"], keys.get("algo", "ppo"), keys["seed"]
    preset = preset_on_cpu(ALGORITHMS[algo].preset, name, config)
    num_envs = checked("num_envs", keys.get("num_envs", preset.num_envs), PositiveInt)
    steps = checked("steps", keys.get("steps", preset.steps), PositiveInt)
    episodes = checked("eval_episodes", keys.get("eval_episodes", 100), Whole)
    settings = plain(config.over(preset.settings_for(num_envs)).to_dict())
    settings["ortho_init"] = checked("ortho_init", keys.get("ortho_init", True), bool)
    # Its environments take consecutive seeds, so neighbouring runs would share nearly all of them.
    own_seed = integer_seed(seed) % 2**31
    model = sb3.LEARNERS[algo]("sb3", sb3.vector_env(name, num_envs, settings, own_seed), settings, own_seed)
    _skip_overheads(model)
    startup, log = time.perf_counter() - started, _Log(directory, steps)
    model.learn(steps, callback=sb3.Report(log.update))
    log.file.close()
    greedy = not name.startswith("MiniGrid")
    summary = {"algo": algo, "env": name, "backend": "gymnasium", "device": "cpu", "seed": seed}
    summary |= {"steps": model.num_timesteps, "startup_seconds": startup, "train_seconds": log.seconds}
    summary["steps_per_second"] = model.num_timesteps / log.seconds
    evaluation = _evaluate(model, name, settings, episodes, greedy) if episodes else None
    directory.write_summary(summary | evaluation_summary(evaluation, greedy=greedy))


def _skip_overheads(model: Any) -> None:
    """Shortens PPO's many small updates, and leaves their arithmetic as it is."""
    torch.distributions.Distribution.set_default_validate_args(False)
    if isinstance(model, PPO):
        settings: dict[str, Any] = model.policy.optimizer.defaults | {"fused": True}
        model.policy.optimizer = torch.optim.Adam(model.policy.parameters(), **settings)


def _evaluate(model: Any, name: str, settings: dict[str, Any], episodes: int, greedy: bool) -> Evaluation:
    seed = integer_seed(branch(model.seed, "evaluation")) % 2**31
    env = sb3.vector_env(name, min(episodes, _EPISODES_AT_ONCE), settings, seed)
    if normalizer := unwrap_vec_normalize(env):
        sync_envs_normalization(model.get_env(), env)
        normalizer.training = False
    returns, lengths = evaluate_policy(model, env, episodes, greedy, return_episode_rewards=True)
    return Evaluation(tuple(np.ravel(returns).tolist()), tuple(np.ravel(lengths).tolist()), greedy, None)
