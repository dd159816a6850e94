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
_SAC = {
    "lr": 3e-4,
    "gamma": 0.99,
    "tau": 0.005,
    "batch_size": 256,
    "buffer_size": 1_000_000,
    "warmup_steps": 100,
    "updates_per_step": 1,
    "actor_every": 1,
    "n_step": 1,
    "critics": 2,
    "hidden": [256, 256],
    "normalize_obs": False,
}
_SAC_HOPPER: dict[str, Any] = {"algo": "sac", "env": "Hopper-v5"}


@dataclass(frozen=True, kw_only=True)
class Workload:
    name: str
    kind: Literal["step", "train", "solve", "start", "memory", "replay"]
    env: str
    peers: tuple[str, ...] = ()
    num_envs: int | None = None
    """None takes the preset's number, and its settings."""
    algo: str = "ppo"
    settings: dict[str, Any] = field(default_factory=dict)
    steps: int = 10**9
    target: float | None = None
    """The mean return of the latest `window` training episodes at which the clock stops."""
    window: int = 100
    seeds: tuple[int, ...] = (0, 1, 2)
    """Scout RL's seeds, where there is a target. A peer gets the first."""
    peer_on_our_envs: bool = False
    """Whether Scout RL supplies only the environments, to Stable-Baselines3's learner."""
    peer_defaults: bool = False
    """Whether a peer runs with its own default settings and one environment."""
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
    _matched_ppo(
        DOORKEY, 256, 32, 2048, 4, name=f"sb3's learner on {DOORKEY}", peers=("sb3",), peer_on_our_envs=True
    ),
    Workload(name=f"solve {DOORKEY}", kind="solve", env=DOORKEY, peers=("sb3",), target=0.93),
    _matched_ppo(
        "CartPole-v1", 256, 32, 2048, 4, name="start CartPole-v1", kind="start", peers=("sb3",), steps=1
    ),
    Workload(name=f"memory {DOORKEY}", kind="memory", env=DOORKEY, steps=300_000),
    Workload(
        name="sac Hopper-v5", kind="train", num_envs=1, settings=_SAC, peers=("sb3", "sbx"), **_SAC_HOPPER
    ),
    Workload(name="replay", kind="replay", env=""),
    Workload(
        name="race Hopper-v5 to 2000",
        kind="solve",
        settings={"preset": "fast"},
        peers=("sb3",),
        peer_defaults=True,
        target=2000,
        window=20,
        seeds=(0,),
        patience=3,
        **_SAC_HOPPER,
    ),
)
GPU_WORKLOADS = (
    _matched_ppo(DOORKEY, 4096, 32, 32768, 4, name=f"gpu ppo {DOORKEY}", peers=(), device="cuda"),
    Workload(name=f"gpu solve {DOORKEY}", kind="solve", env=DOORKEY, target=0.93, device="cuda"),
    # Sixteen updates to a step, so that the time goes on updates rather than on physics on the CPU.
    Workload(
        name="gpu sac updates",
        kind="train",
        num_envs=1,
        settings=_SAC | {"updates_per_step": 16},
        device="cuda",
        **_SAC_HOPPER,
    ),
)
