"""Stable-Baselines3 and SBX, given the same task, network and settings as Scout RL."""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

if TYPE_CHECKING:
    from .trial import Meter, Trial

_CODE_STARTS = np.array([0, 11, 17])  # MiniGrid has 11 objects, 6 colours and 3 states
_CODES_PER_CELL = 20


class _Report(BaseCallback):
    """Tells the meter of each update. One has just finished whenever a later rollout starts."""

    def __init__(self, meter: "Meter") -> None:
        super().__init__()
        self.meter, self.finished = meter, False
        self.returns: list[float] = []

    def _on_step(self) -> bool:
        self.returns += [float(info["episode"]["r"]) for info in self.locals["infos"] if "episode" in info]
        return not self.finished

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps and not self.finished:
            mean = sum(self.returns) / max(len(self.returns), 1)
            self.finished = self.meter.update(self.model.num_timesteps, mean, len(self.returns))
            self.returns = []

    def _on_training_end(self) -> None:
        self._on_rollout_start()


def train(trial: "Trial", meter: "Meter") -> None:
    work = trial.workload
    if work.peer_defaults:
        algorithm = getattr(stable_baselines3, work.algo.upper())
        model = algorithm("MlpPolicy", work.env, seed=trial.seed, device="cpu")
    elif trial.library == "scoutrl":
        from ..envs import make, to_sb3

        ours = to_sb3(make(work.env, work.num_envs or 1, seed=trial.seed), flatten=True)
        model = ppo("sb3", ours, work.settings, trial.seed)
    else:
        env = vector_env(work.env, work.num_envs or 1, work.settings, trial.seed)
        model = {"ppo": ppo, "sac": sac}[work.algo](trial.library, env, work.settings, trial.seed)
    model.learn(work.steps, callback=_Report(meter))


def sac(library: str, env: VecEnv, settings: dict[str, Any], seed: int) -> Any:
    return importlib.import_module("sbx" if library == "sbx" else "stable_baselines3").SAC(
        "MlpPolicy",
        env,
        learning_rate=settings["lr"],
        gamma=settings["gamma"],
        tau=settings["tau"],
        batch_size=settings["batch_size"],
        buffer_size=settings["buffer_size"],
        learning_starts=settings["warmup_steps"],
        gradient_steps=settings["updates_per_step"] * env.num_envs,
        policy_kwargs={"net_arch": list(settings["hidden"]), "n_critics": settings["critics"]},
        seed=seed,
        device="cpu",
    )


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
        },
        seed=seed,
        device="cpu",
    )


def vector_env(env_id: str, num_envs: int, settings: dict[str, Any], seed: int) -> VecEnv:
    """Environments in one process, which on a few cores is faster than Stable-Baselines3's subprocesses."""
    is_grid = env_id.startswith("MiniGrid")
    env = make_vec_env(
        (lambda: _minigrid(env_id, settings["encoder"])) if is_grid else lambda: gym.make(env_id),
        num_envs,
        seed,
    )
    normalize_obs = settings["normalize_obs"] and not is_grid
    if normalize_obs or settings.get("normalize_reward"):
        return VecNormalize(
            env, norm_obs=normalize_obs, norm_reward=settings["normalize_reward"], gamma=settings["gamma"]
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
