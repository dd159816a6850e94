"""A replay buffer made of Python lists, and a stream of steps in which every value tells its origin."""

import dataclasses

import numpy as np
import torch

from scoutrl.core.transition import Transition
from scoutrl.core.tree import tree_get, tree_items, tree_map


def reached(achieved, desired):
    return achieved[:, 0] == desired[:, 0]


def goal_reward(achieved, desired):
    return -(achieved[:, 0] - desired[:, 0]).abs().float().sqrt()


def score(batch):
    """Depends on everything that a step holds."""
    obs, next_obs = batch.obs, batch.next_obs
    return (
        2 * batch.reward
        + batch.note["bonus"]
        + batch.action[:, 1]
        + (batch.next_fields["height"] - 3 * batch.fields["height"]).sin()
        + (next_obs["parts"][1] - 2 * obs["parts"][1]).float().cos()
        + (obs["desired_goal"] + next_obs["desired_goal"] + batch.fields["desired_goal"])[:, 0].float().sin()
        + 5 * batch.terminated
        + 7 * batch.truncated
    )


class Stream:
    """Environments whose states are numbered, and whose episodes end with probability `ending` a step."""

    def __init__(self, num_envs, ending, seed=0):
        self.num_envs, self.ending, self.random = num_envs, ending, np.random.default_rng(seed)
        self.states = 0
        self.restart()

    def restart(self):
        self.state, self.goal = self._new_states(), -self._new_states()

    def rollout(self, steps):
        first, *rest = [self.step() for _ in range(steps)]
        return first.map(lambda *values: torch.stack(values), *rest)

    def step(self):
        successor = self._new_states()
        ended, terminal, success = (
            torch.tensor(self.random.random(self.num_envs) < chance) for chance in (self.ending, 0.6, 0.5)
        )
        numbers = torch.tensor(self.random.normal(size=(4, self.num_envs)), dtype=torch.float32)
        # Some terminations are at the goal, and others are failures.
        successor = torch.where(ended & terminal & success, self.goal, successor)
        step = Transition(
            obs=self._obs(self.state),
            action=numbers[:2].T,
            reward=numbers[2],
            next_obs=self._obs(successor),
            terminated=ended & terminal,
            truncated=ended & ~terminal,
            fields=self._fields(self.state),
            next_fields=self._fields(successor),
            note={"bonus": numbers[3]},
        )
        self.state = torch.where(ended, self._new_states(), successor)
        self.goal = torch.where(ended, -self._new_states(), self.goal)
        return step

    def _new_states(self):
        self.states += self.num_envs
        return torch.arange(self.states - self.num_envs, self.states) + 1

    def _obs(self, state):
        picture = (state[:, None, None] + torch.arange(3).view(3, 1)).to(torch.uint8)
        return {
            "achieved_goal": state[:, None].double(),
            "desired_goal": self.goal[:, None].double(),
            "parts": (picture, state, state % 2 == 0),
        }

    def _fields(self, state):
        return {"height": state / 2, "desired_goal": self.goal[:, None].float()}


class Reference:
    """Keeps every transition whole, for ever, under its serial number."""

    def __init__(self, capacity, num_envs, gamma, n_step):
        self.capacity, self.num_envs = capacity, num_envs
        self.gamma, self.n_step = gamma, n_step
        self.steps = []

    def add(self, rollout):
        flat = rollout.flatten()
        for row in range(len(flat.reward)):
            self.steps.append(flat.map(lambda values, row=row: values[row : row + 1]))

    def cut(self):
        for serial in range(len(self.steps))[-self.num_envs :]:
            if not self.steps[serial].ended:
                self.steps[serial] = dataclasses.replace(self.steps[serial], truncated=torch.tensor([True]))

    def held(self):
        return range(max(len(self.steps) - self.capacity, 0), len(self.steps))

    def rest_of_episode(self, serial):
        steps = []
        for step in self.steps[serial :: self.num_envs]:
            steps.append(step)
            if step.ended:
                break
        return steps

    def expected(self, serial, score=None, goal=None):
        steps = self.rest_of_episode(serial)[: self.n_step]
        if goal is not None:
            steps = [with_goal(step, goal) for step in steps]
        reward, discount = 0.0, 1.0
        for step in steps:
            reward += discount * (step.reward if score is None else score(step)).item()
            discount *= 0.0 if step.terminated else self.gamma
            if step.terminated:
                break
        return {
            "obs": steps[0].obs,
            "action": steps[0].action,
            "next_obs": step.next_obs,
            "reward": torch.tensor([reward]),
            "discount": torch.tensor([discount]),
        }

    def check(self, sample, score=None, hindsight=False):
        rows = []
        for row, serial in enumerate(sample.index.tolist()):
            assert serial in self.held()
            goal = sample.obs["desired_goal"][row : row + 1].cpu()
            if hindsight and not torch.equal(goal, self.steps[serial].obs["desired_goal"]):
                assert goal in [step.next_obs["achieved_goal"] for step in self.rest_of_episode(serial)]
                rows.append(self.expected(serial, score, goal))
            elif hindsight and self.rest_of_episode(serial)[-1].next_obs["achieved_goal"] == goal:
                # The episode reached its own goal, so the row may or may not have been relabelled with it.
                options = [self.expected(serial, score, each) for each in (None, goal)]
                rows.append(min(options, key=lambda each: abs(each["reward"] - sample.reward[row].item())))
            else:
                rows.append(self.expected(serial, score))
        expected = tree_map(lambda *values: torch.cat(values), *rows)
        for path, values in tree_items(expected):
            got, tolerance = (
                tree_get(vars(sample), path).cpu(),
                1e-4 if path[0] in ("reward", "discount") else 0,
            )
            torch.testing.assert_close(got, values, atol=tolerance, rtol=tolerance, msg=f"{path} differs")


def with_goal(step, goal):
    achieved = step.next_obs["achieved_goal"]
    failed = step.terminated & ~reached(achieved, step.obs["desired_goal"])
    terminated = failed | reached(achieved, goal)
    return dataclasses.replace(
        step,
        obs=step.obs | {"desired_goal": goal},
        next_obs=step.next_obs | {"desired_goal": goal},
        fields=step.fields | {"desired_goal": goal.float()},
        reward=goal_reward(achieved, goal),
        terminated=terminated,
        truncated=step.ended & ~terminated,
    )
