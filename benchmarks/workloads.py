"""What the speed suite measures, in terms that every library is given alike."""

from dataclasses import dataclass, field
from typing import Any, Literal

DOORKEY = "MiniGrid-DoorKey-8x8-v0"

# Stable-Baselines3's defaults, which the matched workloads give to every library.
_COMMON = {
    "lr": 3e-4,
    "final_lr_fraction": 1.0,
    "gamma": 0.99,
    "gae_lambda": 0.95,
    "clip": 0.2,
    "entropy_weight": 0.0,
    "value_weight": 0.5,
    "max_grad_norm": 0.5,
    "hidden": [64, 64],
    "activation": "tanh",
    "encoder": "flat",
    "initial_log_std": 0.0,
    "normalize_obs": False,
    "normalize_reward": False,
}


@dataclass(frozen=True, kw_only=True)
class Workload:
    name: str
    kind: Literal["step", "train", "solve", "start", "memory"]
    env: str
    peers: tuple[str, ...] = ()
    num_envs: int | None = None
    """None takes the preset's number, and its settings."""
    algo: str = "ppo"
    settings: dict[str, Any] = field(default_factory=dict)
    steps: int = 10**9
    target: float | None = None
    """The mean return of the latest training episodes at which the clock stops."""
    patience: float = 10
    """A peer that has not reached the target after this many times Scout RL's time is stopped."""
    device: str = "cpu"


def _stepping(env: str, num_envs: int, *peers: str) -> Workload:
    return Workload(name=f"step {env}", kind="step", env=env, num_envs=num_envs, peers=peers)


def _matched_ppo(
    env: str, num_envs: int, rollout: int, minibatch: int, epochs: int, **other: Any
) -> Workload:
    settings = _COMMON | {"rollout_steps": rollout, "minibatch_size": minibatch, "epochs": epochs}
    defaults: dict[str, Any] = {"name": f"ppo {env}", "kind": "train", "peers": ("sb3", "sbx")}
    return Workload(env=env, num_envs=num_envs, settings=settings, **defaults | other)


CPU_WORKLOADS = (
    _stepping(DOORKEY, 256, "envpool"),
    *(
        _stepping(f"{body}-v5", 64, "envpool", "physics")
        for body in ("Hopper", "Walker2d", "HalfCheetah", "Ant", "Humanoid", "Swimmer")
    ),
    _matched_ppo(DOORKEY, 256, 32, 2048, 4),
    _matched_ppo("CartPole-v1", 256, 32, 2048, 4),
    _matched_ppo("Hopper-v5", 64, 64, 512, 5),
    Workload(name=f"solve {DOORKEY}", kind="solve", env=DOORKEY, peers=("sb3",), target=0.93),
    _matched_ppo(
        "CartPole-v1", 256, 32, 2048, 4, name="start CartPole-v1", kind="start", peers=("sb3",), steps=1
    ),
    Workload(name=f"memory {DOORKEY}", kind="memory", env=DOORKEY, steps=300_000),
)
GPU_WORKLOADS = (
    _matched_ppo(DOORKEY, 4096, 32, 32768, 4, name=f"gpu ppo {DOORKEY}", peers=(), device="cuda"),
    Workload(name=f"gpu solve {DOORKEY}", kind="solve", env=DOORKEY, target=0.93, device="cuda"),
)
