"""Memories stored in mid-episode go on as in Python: the first release's, in float32, and today's."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from reward_support import bound

from scoutrl.core.env import Field
from scoutrl.rewards.programs import Program, ProgramError, compile_reward

from .oracle import Row, as_given, in_python

STORED = json.loads((Path(__file__).parents[2] / "fixtures" / "v2" / "program_memory.json").read_text())
FIELDS = {"x": Field("m"), "v": Field("m/s", (2,))}
ENVS = 4


@pytest.mark.parametrize("case", STORED["cases"], ids=lambda case: case["dtype"])
def test_stored_memories_go_on(case):
    reward = bound(Program(source=case["source"]), num_envs=ENVS, fields=FIELDS)
    rows = torch.tensor(case["rows"], dtype=getattr(torch, case["dtype"]))
    reward.load_state_dict({"memory": rows, "memory_before_rollout": rows})
    plain, memories = in_python(case["source"]), [{} for _ in range(ENVS)]

    def expected(step):
        states = [
            Row({name: as_given(np.array(step[name][env], float)) for name in step}) for env in range(ENVS)
        ]
        return [
            [float(term) for term in plain(*each).values()] for each in zip(states, memories, strict=True)
        ]

    for step in STORED["before"]:
        expected(step)
    for step in STORED["after"]:
        s = {name: torch.tensor(values).float() for name, values in step.items()}
        assert reward.program.table(s, memory=reward.memory).tolist() == expected(step)


def test_a_memory_of_the_first_release_is_not_misread():
    case = STORED["cases"][0]
    program = compile_reward(case["source"], FIELDS)
    with pytest.raises(ProgramError, match="restored_memory"):
        program(
            {"x": torch.zeros(ENVS), "v": torch.zeros(ENVS, 2)}, memory=program.initial_memory(ENVS).float()
        )
