"""Choosing by several objectives at once. Each is a column, and higher is better."""

import numpy as np

from .search import Array


def pareto_front(objectives: Array) -> Array:
    """For two objectives: the rows that no other row matches in both and beats in one."""
    order = np.lexsort((-objectives[:, 1], -objectives[:, 0]))
    ranked = objectives[order]
    # In this order a row is beaten unless it raises the second objective, or equals the row that last did.
    is_record = ranked[:, 1] > np.r_[-np.inf, np.maximum.accumulate(ranked[:-1, 1])]
    last_record = np.maximum.accumulate(np.where(is_record, np.arange(len(order)), 0))
    return np.sort(order[(ranked == ranked[last_record]).all(1)])


def crowding_distance(objectives: Array) -> Array:
    """The gap between each row's two neighbours, as a share of the range, summed over the objectives."""
    distance = np.zeros(len(objectives))
    for values in objectives.T:
        order = np.argsort(values, kind="stable")
        if extent := np.ptp(values):
            distance[order[1:-1]] += (values[order[2:]] - values[order[:-2]]) / extent
            distance[order[[0, -1]]] = np.inf
    return distance


def nsga2_survivors(objectives: Array, count: int) -> Array:
    """Whole fronts while they fit, then the least crowded rows of the next (Deb et al., 2002)."""
    chosen: list[int] = []
    remaining = np.arange(len(objectives))
    while len(chosen) < count and len(remaining):
        front = pareto_front(objectives[remaining])
        order = np.argsort(-crowding_distance(objectives[remaining[front]]), kind="stable")
        chosen += remaining[front[order[: count - len(chosen)]]].tolist()
        remaining = np.delete(remaining, front)
    return np.array(chosen)
