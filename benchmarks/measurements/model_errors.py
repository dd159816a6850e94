"""How far long rollouts of a learned model drift from what really happened."""

from collections.abc import Sequence

import torch

from ...algos import MOREC
from ...algos.offline.mopo import ModelBased
from ..json_files import Row

_ROLLOUTS = 1000


def rollout_errors(dataset: str, env: str, horizon: int, seeds: Sequence[int]) -> list[Row]:
    """The logged actions of held-out episodes are replayed in the same models, with and without the filter.

    An error is the root mean square over the state at the last step, in standard deviations of the data.
    """
    return [_errors(dataset, env, horizon, seed) for seed in seeds]


def _errors(dataset: str, env: str, horizon: int, seed: int) -> Row:
    with MOREC(dataset, MOREC.Config(holdout=0.1), env=env, seed=seed) as agent:
        while agent.fit_models() is not None:
            pass
    logged, row = agent.logged, {"seed": seed}
    windows = logged.held_out[:, None] + torch.arange(horizon)
    windows = windows[windows[:, -1] < len(logged)]
    windows = windows[~logged.ended[windows[:, :-1]].any(1)][:_ROLLOUTS]
    std, end = agent.dynamics.held_out.state.std(0), logged.read(windows[:, -1]).next_obs
    for name, method in {"mopo": ModelBased, "morec": MOREC}.items():
        state = logged.read(windows[:, 0]).obs.float()
        with torch.no_grad():
            for index in windows.T:
                action = agent.policy.to_env.invert(logged.read(index).action)
                state = method.model_step(agent, state, action, agent.dynamics.predict(state, action))[
                    0
                ].next_state
        row[name] = ((state - end) / std).square().mean(1).sqrt().mean().item()
    return row
