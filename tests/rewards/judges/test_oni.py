import json
import threading

import pytest
import torch
from design_support import Scripted, Slider
from judge_support import QUICK, SETTINGS, SILENT
from reward_support import bound, feed, rollout

from scoutrl.algos import PPO, evaluate
from scoutrl.core import ConfigError
from scoutrl.core.env import Field
from scoutrl.rewards import ONI
from scoutrl.rewards.judges.asking import verdict
from scoutrl.rewards.judges.oni import worths
from scoutrl.rewards.llm import ModelError, Reply

FIELDS = {"wood": Field("Logs held"), "water": Field("Water held"), "place": Field("Where", (2,))}


class Approves:
    def __init__(self, *words):
        self.words, self.asked, self.gate = words, [], None

    def complete(self, messages, *, seed=0):
        self.asked.append(text := messages[-1]["content"])
        if self.gate:
            assert self.gate.wait(30)
        return Reply(
            "Yes and no have their merits.\n"
            + ("Yes." if any(each in text for each in self.words) else "No.")
        )

    def settings(self):
        return {"name": "approves", "words": self.words}


def steps(wood, water=None, ended=None):
    wood = torch.tensor(wood).float()[:, None]
    series = {
        "wood": wood,
        "water": torch.zeros_like(wood) if water is None else torch.tensor(water).float()[:, None],
    }
    before, after = (
        {name: each[part] for name, each in series.items()} for part in (slice(-1), slice(1, None))
    )
    return rollout(torch.zeros(len(wood) - 1, 1).long(), ended=ended, fields=before, next_fields=after)


def oni(model, folder=None, **options):
    return bound(ONI("gather wood", model, weight=1, **options), num_envs=1, fields=FIELDS, folder=folder)


def test_an_approved_event_pays_the_inverse_cube_of_its_count_in_the_episode():
    ended = [[0], [0], [0], [0], [1], [0]]
    paid = feed(oni(Approves("wood went up")), steps([0, 1, 1, 2, 1, 2, 3], [0, 0, 1, 1, 1, 1, 1], ended))
    assert paid.flatten().tolist() == pytest.approx([1, 0, 1 / 8, 0, 1 / 27, 1])


def test_a_scored_caption_is_worth_its_lead_over_the_median():
    labels = {score: {"approved": True, "score": score} for score in (5, 6, 7, 8, 11)}
    assert list(worths(labels).values()) == [0, 0, 0, 0.25, 1]
    assert worths({"worse than nothing": {"approved": False, "score": 3}}) == {"worse than nothing": 0}


def test_training_goes_on_while_a_caption_waits_and_asks_about_it_once():
    reward = oni(model := Approves("went up"))
    feed(reward, steps([0, 1]))
    model.gate = threading.Event()
    assert [feed(reward, steps([1, 1], [0, 1], [[1]])).item() for _ in range(3)] == [0, 0, 0]
    assert reward.update(None)["oni/waiting"] == 1
    model.gate.set()
    reward._annotator._thread.join()
    assert feed(reward, steps([1, 1], [0, 1])).item() == 1
    assert sum("water went up" in each for each in model.asked) == 1


def test_stored_answers_are_not_asked_for_again_unless_the_model_is_another(tmp_path):
    feed(oni(Approves("wood went up"), tmp_path), steps([0, 1, 0]))
    assert feed(oni(same := Approves("wood went up"), tmp_path), steps([0, 1, 0])).flatten().tolist() == [
        1,
        0,
    ]
    assert same.asked == []
    assert feed(oni(Approves("went down"), tmp_path), steps([0, 1, 0])).flatten().tolist() == [0, 1]
    assert json.loads((tmp_path / "captions.json").read_text())["wood went down. (Logs held)"]["approved"]


def test_a_model_that_approves_nothing_happening_or_never_answers_is_refused():
    with pytest.raises(ModelError, match="approve anything"):
        feed(oni(Scripted("Yes")), steps([0, 1]))
    with pytest.raises(ModelError, match="ended in yes or no"):
        feed(oni(Scripted("Hm", "Hm", "Hm")), steps([0, 1, 0]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Yes, but.\n**No**", "no"),
        ("Answer: YES.", "yes"),
        ("yes or no", None),
        ("Nobody knows", None),
        ("No, it is not progress.", "no"),
        ("```\nyes\n```", "yes"),
        ("So my answer is: no", "no"),
        ("There is no doubt that this is progress.", None),
        ("No idea", None),
        ("", None),
    ],
)
def test_only_the_last_line_is_a_verdict(text, expected):
    assert verdict(Reply(text), ("yes", "no")) == expected


def test_a_model_that_approves_nothing_is_reported(caplog):
    reward = oni(Approves())
    reward.plan(1)
    feed(reward, steps([0, 1]))
    assert "approved none of 1 events" in caplog.text


def test_fields_are_chosen_by_pattern_and_must_be_numbers():
    assert oni(Approves(), fields=["wa*"]).fields == ("water",)
    with pytest.raises(ConfigError, match="is an array"):
        oni(Approves(), fields=["place"])
    with pytest.raises(ConfigError, match="Did you mean"):
        oni(Approves(), fields=["wod"])


def test_the_labels_steer_the_policy_and_a_run_resumes(tmp_path):
    returns = []
    for word in ("x went up", "x went down"):
        for budget in (1600, 4800):
            reward = ONI("move", Approves(word), fields=["x"], wait=True)
            with PPO(
                Slider, QUICK, reward=reward, task_weight=0, run_dir=tmp_path / word, **SETTINGS
            ) as agent:
                agent.learn(budget, **SILENT)
        assert reward.llm.asked == []
        returns.append(evaluate(agent.policy, Slider, episodes=4).mean)
    assert returns[0] > 0.5 and returns[1] < -0.5
