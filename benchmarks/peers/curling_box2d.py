"""Curling built in Box2D from the original's dimensions, beside the native tasks."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ...algos.qd import Descriptor, Population
from ...algos.qd.elites import Grid
from ...envs.arenas import CURLING
from ..json_files import Row

_STEPS, _HIDDEN, _START = 500, (5, 5, 5), (-0.5, 0.2)


class Table:
    def __init__(self) -> None:
        import Box2D

        self.world = world = Box2D.b2World(gravity=(0, 0))
        walls = [
            world.CreateStaticBody(position=place, shapes=Box2D.b2PolygonShape(box=box))
            for side in (-1.5, 1.5)
            for place, box in (((0, side), (1.5, 0.05)), ((side, 0), (0.05, 1.5)))
        ]
        self.ball = world.CreateDynamicBody(position=_START, linearDamping=1.1, angularDamping=2, bullet=True)
        self.ball.CreateCircleFixture(radius=0.15, density=1, friction=0.9, restitution=0.9)
        self.joints: list[Any] = []
        parent = walls[0]
        for middle, anchor, density, limit in (
            (-1.0, -1.5, 5, 0.4 * math.pi),
            (-0.1, -0.55, 1, 0.9 * math.pi),
        ):
            link = world.CreateDynamicBody(position=(0, middle), bullet=True)
            link.CreatePolygonFixture(box=(0.05, 0.5), density=density)
            limits = {"lowerAngle": -limit, "upperAngle": limit, "enableLimit": True}
            motor = {"maxMotorTorque": 100, "enableMotor": True}
            self.joints.append(
                world.CreateRevoluteJoint(bodyA=parent, bodyB=link, anchor=(0, anchor), **limits, **motor)
            )
            parent = link

    def observe(self) -> list[float]:
        return [
            *self.ball.position,
            *(each.angle for each in self.joints),
            *(each.speed for each in self.joints),
        ]

    def step(self, speeds: list[float]) -> None:
        for joint, speed in zip(self.joints, speeds, strict=True):
            joint.motorSpeed = speed
        self.world.Step(1 / 60, 10, 10)


def final_positions(tasks: list[str], policies: int) -> Iterator[Row]:
    """Where the same random policies leave the ball. The rim is the outermost ring of the 50×50 cells."""
    descriptor = Descriptor(lambda episodes: episodes.fields["position"][:, -1], ["position"], 1)
    populations = {task: Population(task, _HIDDEN) for task in tasks}
    network = populations[tasks[0]].network
    genomes = np.random.default_rng(0).normal(size=(policies, network.size))
    ends = {task: each.evaluate(genomes, descriptor).descriptors[0] for task, each in populations.items()}
    tables, layers = [Table() for _ in genomes], network.layers(torch.from_numpy(genomes))
    for _ in range(_STEPS):
        actions = network.actions(layers, torch.tensor([each.observe() for each in tables]).double(), None)
        for table, speeds in zip(tables, actions.tolist(), strict=True):
            table.step(speeds)
    ends["Box2D"] = np.array([each.observe()[:2] for each in tables])
    grid = Grid(np.array([CURLING.position_range] * 2), 50, "")
    for name, positions in ends.items():
        cells = grid.cell_of(positions)
        is_on_rim = np.isin(np.divmod(cells, 50), (0, 49)).any(0)
        gaps = np.hypot(*(positions - ends["Box2D"]).T)
        yield {
            "physics": name,
            "coverage": len(np.unique(cells)) / grid.count,
            "on the rim": int(is_on_rim.sum()),
            "farthest": float(np.abs(positions).max()),
            "share moved": float(_has_moved(positions).mean()),
            "median distance from Box2D's": float(np.median(gaps[_has_moved(ends["Box2D"])])),
        }


def _has_moved(positions: np.ndarray) -> np.ndarray:
    return np.hypot(*(positions - _START).T) > 0.01
