"""The kernels' threads, and how many there are."""

import concurrent.futures
import copy

import numpy as np
import pytest
import torch
from toy_envs import Counter, Match

from scoutrl.algos import PPO, SAC
from scoutrl.core.kernels import threads
from scoutrl.core.kernels.program import Program, Stage, even_parts


def _add_reversed(start, stop, source, target):
    for index in range(start, stop):
        target[index] += source[len(source) - 1 - index]


ADD_REVERSED = Stage(_add_reversed)


@pytest.fixture
def cores(monkeypatch):
    def pretend(count, **variables):
        monkeypatch.setattr(threads.joblib, "cpu_count", lambda: count)
        for name in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):
            monkeypatch.setenv(name, variables.get(name, ""))
        threads.usable_cores.cache_clear()

    yield pretend
    threads.usable_cores.cache_clear()


def has_right_sums(tasks, rounds=300):
    """Each phase reads what another task wrote in the phase before."""
    ones, first, second = np.ones(1000, np.int64), *np.zeros((2, 1000), np.int64)
    stages = ADD_REVERSED.bind(ones, first), ADD_REVERSED.bind(first, second)
    program = Program(*([[(stage, *part)] for part in even_parts(0, 1000, tasks)] for stage in stages))
    for _ in range(rounds):
        program()
    return (first == rounds).all() and (second == rounds * (rounds + 1) // 2).all()


@pytest.mark.parametrize(("count", "tasks"), [(1, 3), (2, 2), (5, 3), (3, 17)])
def test_every_task_runs_once_and_phases_keep_their_order(count, tasks, cores, torch_threads):
    cores(count), torch_threads(count)
    assert threads.kernel_threads() == count and has_right_sums(tasks)


def test_several_python_threads_may_run_programs_at_once(cores, torch_threads):
    cores(3), torch_threads(3)
    with concurrent.futures.ThreadPoolExecutor(3, initializer=torch.set_num_threads, initargs=(3,)) as pool:
        assert all(pool.map(has_right_sums, [4] * 6))


def test_a_program_is_never_copied():
    with pytest.raises(TypeError, match="original's memory"):
        copy.deepcopy(Program([[(ADD_REVERSED.bind(*np.ones((2, 1), np.int64)), 0, 1)]]))


@pytest.mark.parametrize(
    ("allowed", "variables", "expected"),
    [
        (3, {}, 3),
        (64, {}, 8),
        (64, {"SLURM_CPUS_PER_TASK": "2", "SLURM_CPUS_ON_NODE": "6"}, 2),
        (64, {"SLURM_CPUS_ON_NODE": "6"}, 6),
    ],
)
def test_threads_keep_within_a_containers_and_slurms_limits(
    allowed, variables, expected, cores, torch_threads
):
    cores(allowed, **variables), torch_threads(8)
    with threads.torch_threads(is_needed=True):
        assert torch.get_num_threads() == threads.kernel_threads() == expected
    assert torch.get_num_threads() == 8


SMALL = {
    PPO: {"rollout_steps": 2},
    SAC: {"warmup_steps": 40, "batch_size": 4, "buffer_size": 50, "hidden": (4,)},
}


@pytest.mark.parametrize("algorithm", SMALL)
@pytest.mark.parametrize(("task", "in_learning"), [(Counter, 1), (lambda: Match("image"), 2)])
def test_torch_keeps_its_threads_only_for_images_and_for_the_users_code(
    algorithm, task, in_learning, cores, torch_threads, monkeypatch
):
    cores(2), torch_threads(2)
    agent, seen = algorithm(task, algorithm.Config(**SMALL[algorithm]), num_envs=1), {}

    def spy(owner, name):
        def noting(*arguments):
            seen[name] = torch.get_num_threads(), threads.kernel_threads()
            return real(*arguments)

        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, noting)

    spy(agent.env, "step"), spy(agent.objective, "absorb")
    agent.learn(2, progress=False)
    assert seen == {"step": (2, 2), "absorb": (in_learning, 2)} and torch.get_num_threads() == 2


def test_what_sac_learns_does_not_depend_on_the_number_of_threads(cores, torch_threads):
    def weights(count):
        cores(count), torch_threads(count)
        agent = SAC("Pendulum-v1", SAC.Config(warmup_steps=45, hidden=(160, 160), buffer_size=50), num_envs=1)
        agent.learn(50, progress=False)
        return torch.cat([agent.actor_optimizer.flat, agent.critic_optimizer.flat])

    assert weights(1).equal(weights(2)) and weights(1).equal(weights(5))
