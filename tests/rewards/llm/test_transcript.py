import json
import sys
from importlib import resources
from pathlib import Path

import pytest
import yaml
from judge_support import picture

from scoutrl.core import ConfigError, StorageError
from scoutrl.rewards import llm
from scoutrl.rewards.llm import BudgetExceeded, ModelError, ReplayModel, Reply, Transcript


class Parrot:
    def __init__(self):
        self.seeds = []

    def complete(self, messages, *, seed=0):
        self.seeds.append(seed)
        return Reply(f"{messages[-1]['content']}\u2028é {seed}", False, 10, 5)

    def settings(self):
        return {"name": "parrot"}


def say(text):
    return [{"role": "user", "content": text}]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "search" / "transcript.jsonl"


def test_a_resumed_search_pays_only_for_what_is_new(file):
    first = Transcript(Parrot(), file)
    replies = [first.ask(label, say("hi")) for label in ("a", "b")]
    resumed = Transcript(model := Parrot(), file)
    assert resumed.exchanges == first.exchanges and resumed.exchanges[0].model == {"name": "parrot"}
    assert [resumed.ask(label, say("hi")) for label in ("a", "b")] == replies
    assert (model.seeds, resumed.tokens_used) == ([], 30)
    assert resumed.ask("a", say("changed")) == resumed.ask("a", say("changed")) != replies[0]
    assert (len(model.seeds), resumed.tokens_used) == (1, 45)


def test_a_conversation_that_grows_later_is_saved_as_it_was(file):
    transcript, messages = Transcript(Parrot(), file), say("hi")
    transcript.ask("a", messages)
    messages += say("more")
    assert transcript.exchanges[0].messages == say("hi")


def test_seeds_depend_on_the_label_and_the_seed_but_not_on_the_order(tmp_path):
    def seeds(labels, seed):
        transcript = Transcript(model := Parrot(), tmp_path / f"{labels}{seed}", seed=seed)
        for label in labels:
            transcript.ask(label, say("hi"))
        return model.seeds

    both = seeds("ab", 0)
    assert both == seeds("ba", 0)[::-1] and len({*both, *seeds("ab", 1)}) == 4 and max(both) < 2**31


def test_the_budget_spans_resumptions_and_spares_saved_replies(file):
    transcript = Transcript(Parrot(), file, token_budget=20)
    replies = [transcript.ask(label, say("hi")) for label in "ab"]
    resumed = Transcript(model := Parrot(), file, token_budget=20)
    with pytest.raises(BudgetExceeded, match="30 tokens are used, of a budget of 20"):
        resumed.ask("c", say("hi"))
    assert resumed.ask("b", say("hi")) == replies[1] and not model.seeds


@pytest.mark.parametrize(("lost", "labels"), [(1, "abc"), (40, "ac")])
def test_a_half_written_line_loses_no_other_exchange(file, lost, labels):
    transcript = Transcript(Parrot(), file)
    for label in "ab":
        transcript.ask(label, say("hi"))
    file.write_bytes(file.read_bytes()[:-lost])
    Transcript(Parrot(), file).ask("c", say("hi"))
    assert [each.label for each in Transcript(Parrot(), file).exchanges] == list(labels)


def test_nothing_is_paid_for_that_could_not_be_saved(file):
    file.parent.write_text("a file where the directory should be")
    with pytest.raises(StorageError, match="Cannot write"):
        Transcript(model := Parrot(), file).ask("a", say("hi"))
    assert not model.seeds


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "other"}, "not a Scout RL transcript"),
        ({"format_version": 3}, "Upgrade"),
        ({"reply": {"text": None}}, "line 1, is damaged"),
        ({"reply": 3}, "line 1, is damaged"),
    ],
)
def test_other_files_are_refused(file, change, message):
    Transcript(Parrot(), file).ask("a", say("hi"))
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(StorageError, match=message):
        Transcript(Parrot(), file)


def test_a_replay_answers_by_label_whatever_the_seed_and_budget(file, tmp_path):
    original = Transcript(Parrot(), file)
    replies = {label: original.ask(label, say("hi")) for label in "ab"}
    replay = Transcript(ReplayModel(file.parent), tmp_path / "again", token_budget=0, seed=9)
    assert {label: replay.ask(label, say("hi")) for label in "ba"} == replies
    with pytest.raises(ModelError, match=r"differs.*llm\.strict=false"):
        replay.ask("a", say("other"))
    lenient = Transcript(ReplayModel(file, strict=False), tmp_path / "lenient")
    assert lenient.ask("a", say("other")) == replies["a"]
    with pytest.raises(ModelError, match="no reply for 'c'"):
        lenient.ask("c", say("hi"))
    for saved in original.exchanges:
        assert ReplayModel(file).complete(saved.messages, seed=saved.seed) == saved.reply
    with pytest.raises(ModelError, match="no reply to these messages"):
        ReplayModel(file).complete(say("other"))


def test_a_replay_needs_a_transcript(tmp_path):
    with pytest.raises(StorageError, match=r"Cannot read.*transcript\.jsonl"):
        ReplayModel(tmp_path)
    (tmp_path / "notes").write_text("hello\n")
    with pytest.raises(StorageError, match="holds no exchanges"):
        ReplayModel(tmp_path / "notes")


@pytest.mark.parametrize(
    ("name", "package", "extra"),
    [("openai", "openai", "llm"), ("anthropic", "anthropic", "llm"), ("local", "transformers", "local-llm")],
)
def test_each_config_names_a_model_that_asks_for_its_extra(monkeypatch, name, package, extra):
    node = yaml.safe_load((resources.files("scoutrl.cli.configs") / "llm" / f"{name}.yaml").read_text())
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ConfigError, match=f"llm={name} needs the `{extra}` extra"):
        getattr(llm, node.pop("_target_").removeprefix("scoutrl.rewards.llm."))(**node)


def test_a_stored_transcript_with_pictures_and_scores_replays():
    replay = ReplayModel(Path(__file__).parents[2] / "fixtures" / "v2" / "transcript")
    message = {"role": "user", "content": "Is it red?", "images": [picture(0.5)]}
    assert Transcript(replay, None).ask("picture", [message], for_score=True).score == 0.5
