"""How each library is made to do a workload. Each function imports only the library that it measures."""

import itertools
from typing import Any

import numpy as np

from ..machine import cores
from .workload import Meter, Trial

_ACTION_BATCHES = 101  # drawn beforehand, so that no library's time includes making random numbers


def _random_actions(space: Any, num_envs: int) -> np.ndarray:
    generator, shape = np.random.default_rng(0), (_ACTION_BATCHES, num_envs, *space.shape)
    if hasattr(space, "n"):
        return generator.integers(space.n, size=shape).astype(space.dtype)
    return generator.uniform(space.low, space.high, shape).astype(space.dtype)


def step_scoutrl(trial: Trial, meter: Meter) -> None:
    import torch

    from ...envs import make

    env = make(trial.workload.env, trial.workload.num_envs or 1)
    actions = itertools.cycle(torch.from_numpy(_random_actions(env.action_space, env.num_envs)))
    env.reset()
    env.step(next(actions))
    meter.repeat(lambda: env.step(next(actions)), env.num_envs)


def step_envpool(trial: Trial, meter: Meter) -> None:
    import envpool

    num_envs = trial.workload.num_envs or 1
    env = envpool.make_gymnasium(trial.workload.env, num_envs=num_envs, num_threads=cores())
    actions = itertools.cycle(_random_actions(env.action_space, num_envs))
    env.reset()
    meter.repeat(lambda: env.step(next(actions)), num_envs)


def step_physics(trial: Trial, meter: Meter) -> None:
    """`mujoco.rollout`: no observations, rewards or resets.

    The cost of physics depends on the contacts, so it replays states that random actions reach in the task.
    """
    import gymnasium as gym
    import mujoco
    from mujoco import rollout

    num_envs, env = trial.workload.num_envs or 1, gym.make(trial.workload.env)
    task: Any = env.unwrapped
    actions = _random_actions(env.action_space, num_envs)[:32].astype(np.float64)
    layout = mujoco.mjtState.mjSTATE_FULLPHYSICS
    states = np.empty((*actions.shape[:2], mujoco.mj_stateSize(task.model, layout)))
    warm_starts = np.empty((*actions.shape[:2], task.model.nv))
    env.reset(seed=0)
    for index in np.ndindex(actions.shape[:2]):
        mujoco.mj_getState(task.model, task.data, states[index], layout)
        warm_starts[index] = task.data.qacc_warmstart
        if any(env.step(actions[index])[2:4]):
            env.reset()
    controls = np.repeat(actions[:, :, None], task.frame_skip, axis=2)
    batches = itertools.cycle(zip(states, controls, warm_starts, strict=True))
    workspaces = [mujoco.MjData(task.model) for _ in range(cores())]
    with rollout.Rollout(nthread=len(workspaces)) as pool:

        def step() -> None:
            state, control, warm_start = next(batches)
            pool.rollout(task.model, workspaces, state, control, initial_warmstart=warm_start)

        meter.repeat(step, num_envs)


def train_scoutrl(trial: Trial, meter: Meter) -> None:
    if trial.workload.peer_on_our_envs:
        train_peer(trial, meter)
        return
    from ...algos import ALGORITHMS

    work, algorithm = trial.workload, ALGORITHMS[trial.workload.algo]
    config = algorithm.Config(**work.settings)
    agent = algorithm(
        work.env, config, num_envs=work.num_envs, seed=trial.seed, device=work.device, run_dir="run"
    )

    def report(row: dict[str, float]) -> bool:
        return meter.update(int(row["steps"]), row)

    agent.learn(work.steps, eval_episodes=0, log_every=1, progress=False, callback=report)


def train_peer(trial: Trial, meter: Meter) -> None:
    import stable_baselines3
    from stable_baselines3.common.vec_env import VecMonitor

    from ..peers.sb3 import LEARNERS, Report, ppo, vector_env

    work = trial.workload
    if work.peer_defaults:
        algorithm = getattr(stable_baselines3, work.algo.upper())
        model = algorithm("MlpPolicy", work.env, seed=trial.seed, device="cpu")
    elif trial.library == "scoutrl":
        from ...envs import make, to_sb3

        ours = to_sb3(make(work.env, work.num_envs or 1, seed=trial.seed), flatten=True)
        model = ppo("sb3", ours, work.settings, trial.seed)
    elif trial.library == "sb3+envpool":
        from ..peers.envpool_env import PoolVecEnv

        model = ppo(
            "sb3", VecMonitor(PoolVecEnv(work.env, work.num_envs or 1, trial.seed)), work.settings, trial.seed
        )
    else:
        env = vector_env(work.env, work.num_envs or 1, work.settings, trial.seed)
        model = LEARNERS[work.algo](trial.library, env, work.settings, trial.seed)
    model.learn(work.steps, callback=Report(meter.update))


def train_navix(trial: Trial, meter: Meter) -> None:
    from ..peers import navix

    work = trial.workload
    navix.train(
        work.env, work.num_envs or 1, work.settings, trial.seed, lambda steps: meter.update(steps, {})
    )


STEPPERS = {"scoutrl": step_scoutrl, "envpool": step_envpool, "physics": step_physics}
TRAINERS = {
    "scoutrl": train_scoutrl,
    "sb3": train_peer,
    "sb3+envpool": train_peer,
    "sbx": train_peer,
    "navix": train_navix,
}
