"""A model's answers to the first prompts of `design` compile, and give Python's values on real steps.

The programs in model_written/ are model-written, without sight of the compiler. They measure it, so never
edit one to make it pass.
"""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch

from scoutrl.envs.factory import make
from scoutrl.rewards.programs import ProgramError, action_arguments, compile_reward

from .oracle import Row, as_given, in_python, python_terms

ENVS, STEPS = 2, 60
TASKS = {
    "cheetah": ("HalfCheetah-v5", {}),
    "ant": ("Ant-v5", {}),
    "key_corridor": ("MiniGrid-KeyCorridorS3R3-v0", {}),
    "crafter": ("Crafter-v0", {"observation": "symbolic"}),
}
REFUSED = {
    "key_corridor-2": "a key cannot depend on the state",
    "key_corridor-7": "`set` is not defined or not allowed",
    "crafter-7": "a key cannot depend on the state",
}


def programs(task):
    text = (Path(__file__).with_name("model_written") / f"{task}.txt").read_text()
    return {f"{task}-{number}": source for number, source in enumerate(text.split("# ---\n"))}


def random_steps(env):
    """Each as (s, action, prev, ended)."""
    space, steps = copy.deepcopy(env.action_space), []
    space.seed(0)
    env.reset(0)
    for _ in range(STEPS):
        prev = {name: values.clone() for name, values in env.current_fields().items()}
        action = torch.as_tensor(np.stack([space.sample() for _ in range(ENVS)]))
        step = env.step(action)
        s = {name: values.clone() for name, values in step.fields.items()}
        steps.append((s, action, prev, step.terminated | step.truncated))
    return steps


def assert_agrees_on(steps, program, source):
    reward, memories, memory = in_python(source), [{} for _ in range(ENVS)], program.initial_memory(ENVS)
    for s, action, prev, ended in steps:
        terms = program.terms(s, action, prev, memory)
        for row in range(ENVS):
            now, before = (
                Row({name: as_given(fields[name][row].double().numpy()) for name in program.fields})
                for fields in (s, prev)
            )
            own = action[row].double().numpy() if action.is_floating_point() else action[row].item()
            expected = python_terms(reward, now, own, before, memories[row])
            found = {name: values[row].item() for name, values in terms.items()}
            assert found == pytest.approx(dict.fromkeys(found, 0) | expected, rel=1e-6, abs=1e-6), source
            if ended[row]:
                memory[row], memories[row] = 0, {}


@pytest.mark.parametrize("task", TASKS)
def test_programs_compile_and_give_what_python_gives(task):
    name, env_kwargs = TASKS[task]
    env = make(name, ENVS, env_kwargs=env_kwargs)
    try:
        steps = random_steps(env)
    finally:
        env.close()
    refused = {}
    for label, source in programs(task).items():
        try:
            program = compile_reward(source, env.fields, **action_arguments(env.action_space))
        except ProgramError as error:
            refused[label] = str(error)
        else:
            assert_agrees_on(steps, program, source)
    assert refused.keys() == REFUSED.keys() & programs(task).keys(), "\n".join(map(str, refused.items()))
    assert all(REFUSED[label] in message for label, message in refused.items())


def test_nine_in_ten_programs_compile():
    assert len(REFUSED) <= sum(len(programs(task)) for task in TASKS) / 10
