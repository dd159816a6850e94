"""The two ends of a task's scale: what random actions score, and the optimum where it can be computed."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from ...envs import registry

_STEP_LIMIT = 200  # for tasks without one
_CARDS = [min(card, 10) for card in range(1, 14)]


def reference_scores(episodes: Mapping[str, int]) -> Iterator[dict[str, Any]]:
    """One row for each id in `episodes`, which says how many random episodes to play."""
    for env_id, count in episodes.items():
        registry.find_spec(env_id)
        with gym.make(env_id) as env:
            world: Any = env.unwrapped
            limit = (env.spec and env.spec.max_episode_steps) or getattr(world, "max_steps", _STEP_LIMIT)
            row = {"env": env_id, "random": random_return(env, count, limit)}
            if hasattr(world, "P"):
                row["optimal"] = optimal_return(world.P, world.initial_state_distrib, limit)
            elif env_id == "Blackjack-v1":
                row["optimal"] = optimal_blackjack_return()
        yield row


def random_return(env: gym.Env[Any, Any], episodes: int, limit: int) -> float:
    env.action_space.seed(0)
    total = 0.0
    for episode in range(episodes):
        env.reset(seed=episode)
        for _ in range(limit):
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total += float(reward)
            if terminated or truncated:
                break
    return total / episodes


def optimal_return(transitions: Mapping[int, Mapping[int, Any]], start: np.ndarray, limit: int) -> float:
    """The best expected return within `limit` steps, by backward induction on a toy text task's table."""
    values = [0.0] * len(start)
    for _ in range(limit):
        values = [
            max(
                sum(p * (reward + (not ended) * values[after]) for p, after, reward, ended in outcomes)
                for outcomes in transitions[state].values()
            )
            for state in range(len(start))
        ]
    return float(start @ values)


def optimal_blackjack_return() -> float:
    """For an endless deck, where a natural beats any other 21. A hand's `total` counts an ace as 1."""

    def points(total: int, ace: bool) -> int:
        return total + 10 if ace and total <= 11 else total

    @functools.cache
    def stick(player: int, total: int, ace: bool) -> float:
        if (dealer := points(total, ace)) >= 17:
            return 1.0 if dealer > 21 else float(np.sign(player - dealer))
        return sum(stick(player, total + card, ace or card == 1) for card in _CARDS) / len(_CARDS)

    @functools.cache
    def best(total: int, ace: bool, shown: int) -> float:
        if total > 21:
            return -1.0
        hit = sum(best(total + card, ace or card == 1, shown) for card in _CARDS) / len(_CARDS)
        return max(hit, stick(points(total, ace), shown, shown == 1))

    def dealt(first: int, second: int, shown: int) -> float:
        if {first, second} == {1, 10}:
            return sum({shown, hidden} != {1, 10} for hidden in _CARDS) / len(_CARDS)
        return best(first + second, 1 in (first, second), shown)

    return float(np.mean([dealt(a, b, shown) for a in _CARDS for b in _CARDS for shown in _CARDS]))
