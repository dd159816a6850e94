"""SAC runs of the first release resume, although their programs now need other fields, terms or memories."""

import logging
import zipfile
from pathlib import Path

import pytest
import torch
from released_programs import RUNS, SOURCES

from .oracle import Row, in_python

ARCHIVE = Path(__file__).parents[2] / "fixtures" / "released" / "programs.zip"
STEPS, ENVS = 100, 2


@pytest.fixture
def resumed(tmp_path, caplog):
    def resume(name):
        with zipfile.ZipFile(ARCHIVE) as archive:
            archive.extractall(tmp_path, [each for each in archive.namelist() if each.startswith(f"{name}/")])
        with caplog.at_level(logging.WARNING, "scoutrl"):
            return RUNS[name][1](tmp_path / name)

    return resume


def held(agent):
    ring = agent.replay._ring
    return ring.read(ring.newest(len(ring)))


def go_on(agent):
    assert agent.learn(STEPS + 1, eval_episodes=0, progress=False)["steps"] > STEPS


def python_rewards(source, steps):
    reward, memories, totals = in_python(source), [{} for _ in range(ENVS)], []
    for row in range(len(steps.reward)):
        s, prev = (
            Row({name: float(values[row]) for name, values in fields.items()} | {"angle": 0.0})
            for fields in (steps.next_fields, steps.fields)
        )
        terms = reward(s, steps.action[row].double().numpy(), prev, memories[row % ENVS])
        totals.append(float(sum(terms.values()) if isinstance(terms, dict) else terms))
        if steps.ended[row]:
            memories[row % ENVS] = {}
    return torch.tensor(totals)


@pytest.mark.parametrize("name", ["dead_term", "fewer_terms", "more_terms", "lost_write", "unread_field"])
def test_the_stored_steps_and_the_running_episodes_pay_what_python_pays(name, resumed, caplog):
    with resumed(name) as agent:
        assert len(agent.replay) == STEPS and not held(agent).ended[-ENVS:].any() and not caplog.text
        go_on(agent)
        steps = held(agent)
        terms = steps.note[1] if name == "lost_write" else steps.note
        torch.testing.assert_close(terms.sum(1), python_rewards(SOURCES[name], steps))


def test_steps_whose_episode_began_before_the_buffer_keep_their_rewards(resumed):
    with resumed("wrapped_around") as part, resumed("dead_term") as whole:
        # Until learning starts, the two runs are the same.
        kept = len(part.replay)
        early = slice(STEPS - kept, part.config.warmup_steps)
        expected = held(whole).note[early].sum(1)
        torch.testing.assert_close(held(part).note[: len(expected)].sum(1), expected)
        assert torch.equal(part.objective.reward.memory, whole.objective.reward.memory)
        go_on(part)


@pytest.mark.parametrize(("name", "kept"), [("unstored_field", STEPS), ("unscorable", 0)])
def test_a_field_that_was_never_stored_is_named(name, kept, resumed, caplog):
    with resumed(name) as agent:
        assert "left angle out" in caplog.text and ("starts empty" in caplog.text) == (not kept)
        assert agent.steps == STEPS and len(agent.replay) == kept
        go_on(agent)
