"""Stable-Baselines3 and SBX, given the same task, network and settings as Scout RL."""

import importlib
import statistics
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

_CODE_STARTS = np.array([0, 11, 17])  # MiniGrid has 11 objects, 6 colours and 3 states
_CODES_PER_CELL = 20


_SHARED = "lr gamma hidden normalize_obs"
_OF_PPO = """final_lr_fraction rollout_steps minibatch_size epochs gae_lambda clip entropy_weight value_weight
    max_grad_norm activation initial_log_std encoder normalize_reward"""
_OF_REPLAY = "tau batch_size buffer_size warmup_steps updates_per_step n_step"
SETTINGS = {
    "ppo": f"{_SHARED} {_OF_PPO}".split(),
    "sac": f"{_SHARED} {_OF_REPLAY} critics preset".split(),
    "td3": f"{_SHARED} {_OF_REPLAY} actor_every target_noise target_noise_clip exploration_noise".split(),
    "dqn": f"{_SHARED} {_OF_REPLAY} final_epsilon exploration_fraction max_grad_norm".split(),
}
"""Those of ours that are passed on."""


class Report(BaseCallback):
    """Tells each update's steps and its estimate of the return. One has finished whenever a rollout starts.

    The estimate is that of our own curves, whose kernel would add numba to a peer's start-up and memory.
    """

    def __init__(self, tell: Callable[[int, dict[str, float]], bool]) -> None:
        super().__init__()
        self.tell, self.finished = tell, False
        self._latest: dict[int, float] = {}
        self._recent: defaultdict[int, list[float]] = defaultdict(list)
        self._steps = self._episodes = 0

    def _on_step(self) -> bool:
        self._steps += 1
        for env, info in enumerate(self.locals["infos"]):
            if "episode" in info:
                self._episodes += 1
                self._latest[env] = float(info["episode"]["r"])
                if info["episode"]["l"] <= self._steps:  # it also began since the last estimate
                    self._recent[env].append(self._latest[env])
        return not self.finished

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps and not self.finished:
            self.finished = self.tell(self.model.num_timesteps, self._estimate())

    def _estimate(self) -> dict[str, float]:
        votes = [statistics.fmean(self._recent[env] or [latest]) for env, latest in self._latest.items()]
        self._recent.clear()
        self._steps = 0
        if len(votes) < self.model.n_envs:
            return {}
        episodes, self._episodes = self._episodes, 0
        mean, std = statistics.fmean(votes), float(np.std(votes))
        return {"episode_return": mean, "episode_return_std": std, "episodes": episodes}

    def _on_training_end(self) -> None:
        self._on_rollout_start()


def sac(library: str, env: VecEnv, settings: dict[str, Any], seed: int) -> Any:
    arguments = _replay_arguments(env, settings, seed)
    arguments["policy_kwargs"]["n_critics"] = settings["critics"]
    return importlib.import_module("sbx" if library == "sbx" else "stable_baselines3").SAC(**arguments)


def td3(library: str, env: VecEnv, settings: dict[str, Any], seed: int) -> Any:
    zeros = np.zeros(env.action_space.shape or ())
    return stable_baselines3.TD3(
        action_noise=NormalActionNoise(zeros, zeros + settings["exploration_noise"]),
        policy_delay=settings["actor_every"],
        target_policy_noise=settings["target_noise"],
        target_noise_clip=settings["target_noise_clip"],
        **_replay_arguments(env, settings, seed),
    )


def dqn(library: str, env: VecEnv, settings: dict[str, Any], seed: int) -> Any:
    """Its targets move by the count of steps, so each move stands for the updates that fall between two."""
    arguments = _replay_arguments(env, settings, seed)
    arguments["tau"] = 1 - (1 - settings["tau"]) ** arguments["gradient_steps"]
    return stable_baselines3.DQN(
        target_update_interval=arguments["train_freq"] * env.num_envs,
        exploration_final_eps=settings["final_epsilon"],
        exploration_fraction=settings["exploration_fraction"],
        max_grad_norm=settings["max_grad_norm"],
        **arguments,
    )


def _replay_arguments(env: VecEnv, settings: dict[str, Any], seed: int) -> dict[str, Any]:
    updates = settings["updates_per_step"] * env.num_envs
    return {
        "policy": "MlpPolicy",
        "env": env,
        "learning_rate": settings["lr"],
        "gamma": settings["gamma"],
        "tau": settings["tau"],
        "batch_size": settings["batch_size"],
        "buffer_size": settings["buffer_size"],
        "learning_starts": settings["warmup_steps"],
        "train_freq": max(1, round(1 / updates)),
        "gradient_steps": max(1, round(updates)),
        "n_steps": settings["n_step"],
        "policy_kwargs": {"net_arch": list(settings["hidden"])},
        "seed": seed,
        "device": "cpu",
    }


def ppo(library: str, env: VecEnv, settings: dict[str, Any], seed: int) -> Any:
    activations: dict[str, Any] = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU, "elu": torch.nn.ELU}
    algorithm: Any = stable_baselines3.PPO
    if library == "sbx":
        import flax.linen
        import sbx

        algorithm, activations = sbx.PPO, {name: getattr(flax.linen, name) for name in activations}
    lr, final_fraction = settings["lr"], settings["final_lr_fraction"]
    return algorithm(
        "MlpPolicy",
        env,
        learning_rate=lr if final_fraction == 1 else LinearSchedule(lr, lr * final_fraction, 1.0),
        n_steps=settings["rollout_steps"],
        batch_size=settings["minibatch_size"],
        n_epochs=settings["epochs"],
        gamma=settings["gamma"],
        gae_lambda=settings["gae_lambda"],
        clip_range=settings["clip"],
        ent_coef=settings["entropy_weight"],
        vf_coef=settings["value_weight"],
        max_grad_norm=settings["max_grad_norm"],
        policy_kwargs={
            "net_arch": list(settings["hidden"]),
            "activation_fn": activations[settings["activation"]],
            "log_std_init": settings["initial_log_std"],
        }
        | ({} if settings.get("ortho_init", True) else {"ortho_init": False}),
        seed=seed,
        device="cpu",
    )


LEARNERS = {"ppo": ppo, "sac": sac, "td3": td3, "dqn": dqn}


def vector_env(env_id: str, num_envs: int, settings: dict[str, Any], seed: int) -> VecEnv:
    """Environments in one process, which on a few cores is faster than Stable-Baselines3's subprocesses."""
    is_grid = env_id.startswith("MiniGrid")
    env = make_vec_env(
        (lambda: _minigrid(env_id, settings["encoder"])) if is_grid else lambda: gym.make(env_id),
        num_envs,
        seed,
    )
    normalize_obs = settings["normalize_obs"] and not is_grid
    # VecNormalize scales rewards as our PPO does. Its off-policy learners are made for raw ones.
    normalize_reward = settings.get("normalize_reward", False) and "buffer_size" not in settings
    if normalize_reward or normalize_obs:
        return VecNormalize(
            env, norm_obs=normalize_obs, norm_reward=normalize_reward, gamma=settings["gamma"]
        )
    return env


def _minigrid(env_id: str, encoder: str) -> gym.Env[Any, Any]:
    """The view and the direction as one vector: raw codes, or one-hot in a single NumPy assignment."""
    env = gym.make(f"minigrid:{env_id}")
    cells = np.arange(49).reshape(7, 7, 1) * _CODES_PER_CELL + _CODE_STARTS
    view_size = 49 * _CODES_PER_CELL

    def flat(obs: dict[str, Any]) -> np.ndarray:
        return np.append(obs["image"], obs["direction"]).astype(np.float32)

    def one_hot(obs: dict[str, Any]) -> np.ndarray:
        vector = np.zeros(view_size + 4, np.float32)
        vector[cells + obs["image"]] = vector[view_size + obs["direction"]] = 1
        return vector

    encode, size = (flat, 148) if encoder == "flat" else (one_hot, view_size + 4)
    return gym.wrappers.TransformObservation(env, encode, gym.spaces.Box(0, 255, (size,), np.float32))
