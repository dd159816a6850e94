"""Building replay buffers for tests, with each implementation."""

import pytest
import torch

from scoutrl.core.replay import Replay, buffer
from scoutrl.core.replay.ring import Ring
from scoutrl.core.replay.sum_tree import SumTree
from scoutrl.core.transition import Transition


@pytest.fixture(params=["numba", "torch", pytest.param("cuda", marks=pytest.mark.gpu(only="real"))])
def device(request, monkeypatch):
    """Runs a test with the CPU's kernels, with the GPU's code on the CPU, and on a GPU."""
    if request.param == "torch":
        monkeypatch.setattr(buffer, "_implementation", lambda device: (Ring, SumTree))
    return torch.device("cuda" if request.param == "cuda" else "cpu")


def make_replay(capacity, rollout, device="cpu", seed=0, **options):
    """An empty buffer for rollouts like this one."""
    generator = torch.Generator(device).manual_seed(seed)
    return Replay(capacity, rollout.map(lambda values: values[0].to(device)), generator=generator, **options)


def counting(rewards, *, start=0, terminated=(), truncated=()):
    """One environment, whose observation is the step's number. A final observation has 0.5 added instead."""
    obs = torch.arange(start, start + len(rewards)).float().view(-1, 1)
    terminated, truncated = (torch.isin(obs, torch.tensor(steps)) for steps in (terminated, truncated))
    return Transition(
        obs=obs,
        action=obs.long(),
        reward=torch.tensor(rewards, dtype=torch.float32).view(-1, 1),
        next_obs=obs + torch.where(terminated | truncated, 0.5, 1.0),
        terminated=terminated,
        truncated=truncated,
    )


def by_index(sample, *names):
    """The distinct rows of a sample, ordered by their index."""
    columns = [getattr(sample, name).tolist() for name in ("index", *names)]
    return [row[1:] for row in sorted(set(zip(*columns, strict=True)))]


def frequencies(replay, size, batches=20, batch_size=1000):
    index = torch.cat([replay.sample(batch_size).index.cpu() for _ in range(batches)])
    return index.bincount(minlength=size) / len(index)
