"""How far policies explore in noisy rooms, and how well in a bandit."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...algos import PPO, AdversarialSurprise, Agent
from ...core.rollout.recording import record_episodes
from ...envs import make
from ...rewards import RND
from ...rewards.additions import as_trained
from ..json_files import Row

_ROOMS, _BANDITS = "NoisyRooms-v0", "RecurringBandits-v0"
_EPISODES = 2000


def noisy_rooms(method: str, steps: float, seeds: Sequence[int]) -> Iterator[Row]:
    """`method` is `adversarial_surprise`, `control alone`, `rnd` or `random`. Actions are sampled."""
    for seed in seeds:
        policy = None
        if method != "random":
            agent: Agent
            if method == "rnd":
                agent = PPO(_ROOMS, reward=RND(), task_weight=0, seed=seed)
            else:
                config = AdversarialSurprise.Config(adversary=method != "control alone")
                agent = AdversarialSurprise(_ROOMS, config, seed=seed)
            with agent:
                agent.learn(steps, progress=False)
            policy = agent.policy
        with make(_ROOMS, _EPISODES) as env:
            names = ["rooms_entered", "switch_pressed", "in_noise"]
            fields = record_episodes(
                policy, as_trained(policy, env), seed, names, sample=True
            ).steps.next_fields
        at_end = {name: fields[name][-1].mean().item() for name in names[:2]}
        yield {"seed": seed, **at_end, "share of time in noise": fields["in_noise"].mean().item()}


def bandit_regret(memory: str, previous_step: bool, steps: float, seeds: Sequence[int]) -> Iterator[Row]:
    for seed in seeds:
        with PPO(_BANDITS, PPO.Config(memory=memory, previous_step=previous_step), seed=seed) as agent:  # type: ignore[arg-type]
            agent.learn(steps, progress=False)
        with make(_BANDITS, _EPISODES) as env:
            played = record_episodes(agent.policy, as_trained(agent.policy, env), seed, ["regret"])
        yield {"seed": seed, "regret": played.steps.next_fields["regret"][-1].mean().item()}


def reference_regrets(arms: int = 3, pulls: int = 50, episodes: int = 100_000) -> Row:
    """Of Thompson sampling with the true, uniform prior, and of always pulling the first arm."""
    random, rows = np.random.default_rng(0), np.arange(episodes)
    probabilities = random.random((episodes, arms))
    gaps = probabilities.max(1, keepdims=True) - probabilities
    wins, losses = np.ones((2, episodes, arms))
    for _ in range(pulls):
        arm = random.beta(wins, losses).argmax(1)
        has_won = random.random(episodes) < probabilities[rows, arm]
        wins[rows, arm] += has_won
        losses[rows, arm] += ~has_won
    thompson = ((wins + losses - 2) * gaps).sum(1).mean()
    return {"Thompson sampling": float(thompson), "a fixed arm": float(pulls * gaps[:, 0].mean())}
