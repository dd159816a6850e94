import codecs
import http.client
import json
import shutil
import threading
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
import torch

from scoutrl.algos import PPO
from scoutrl.core.errors import ConfigError, StorageError, TrainingError
from scoutrl.core.run import clock
from scoutrl.rewards import Preferences
from scoutrl.rewards.learned import preferences
from scoutrl.rewards.learned.filming import Film
from scoutrl.rewards.learned.labels import Label, LabelFolder
from scoutrl.rewards.learned.page import LabelPage

STORED = Path(__file__).parents[2] / "fixtures" / "v1" / "labels"


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = LabelFolder(tmp_path_factory.mktemp("clips"))
    steps = [{"inputs": torch.full((2, 1), shade), "running": torch.ones(2).bool()} for shade in (0, 99, 200)]
    frames = [[np.full((16, 16, 3), each["inputs"][0, 0], np.uint8)] * 2 for each in steps]
    return folder.path, sorted(
        folder.add_clip(each, [], shown, 10) for each, shown in zip(steps, frames, strict=True)
    )


@pytest.fixture
def folder(clips, tmp_path):
    return LabelFolder(shutil.copytree(clips[0], tmp_path / "labels"))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode(),
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").replace(",", ";").encode(),
        lambda text: text.upper().replace(",", "\t").encode("utf-16"),
        lambda text: ("My labels\n\n" + text.replace(",", ", ").replace("\n", "\n,,\n").rstrip()).encode(),
        lambda text: "".join(
            f'note,"{line}"\n'.replace(",", '","').replace('note","', "note,") for line in text.split()
        ).encode(),
    ],
)
def test_a_table_reads_alike_however_it_was_saved_and_can_be_added_to(save, folder, clips, caplog):
    a, b, c = clips[1]
    folder.file.write_bytes(save(f"left,right,preferred\n{a},{b},left\n{c},{a},left\n{b},{c},\n"))
    assert folder.read() == ([Label(a, b, 1), Label(a, c, 0)], 3)
    folder.append(c, b, "equal")
    assert folder.read() == ([Label(a, b, 1), Label(a, c, 0), Label(b, c, 0.5)], 4)
    assert not caplog.text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("clip-000000000000,{a},left\n", "line 4, is left out: there is no clip named 'clip-000000000000'"),
        ("../labels,{a},left\n", "no clip named '../labels'"),
        ('{c},{a},"lef', "half written"),
        ("{c},clip-", "half written"),
        ("{c},{a}", "half written"),
        ("{c},{b},left\n{b},{c},left\n", "lines 4 and 5 contradict"),
    ],
)
def test_a_faulty_row_is_named_and_costs_no_other(line, message, folder, clips, caplog):
    a, b, c = clips[1]
    text = f"left,right,preferred\n{a},{b},left\n{b},{a},right\n" + line.format(a=a, b=b, c=c)
    folder.file.write_text(text)
    assert folder.read()[0] == [Label(a, b, 1)]
    folder.append(a, c, "right")
    assert folder.read()[0] == [Label(a, b, 1), Label(a, c, 0)]
    assert caplog.text.count(message) == 1
    assert folder.file.read_text().startswith(text)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode()[:-1],
        lambda text: text.encode("utf-16")[:-1],
        lambda text: text.encode("cp1252"),
    ],
)
def test_a_byte_that_is_not_text_costs_no_other_row(save, folder, clips):
    a, b, _ = clips[1]
    folder.file.write_bytes(save(f"left,right,preferred,note\n{a}.gif,{b}.gif,left,café\né"))
    assert folder.read()[0] == [Label(a, b, 1)]
    folder.append(b, a, "right")
    assert "café" in folder.file.read_text(encoding="utf-8")


def test_a_damaged_clip_costs_only_its_own_labels(folder, clips, caplog):
    a, b, c = clips[1]
    folder.file.write_text(f"left,right,preferred\n{a},{b},left\n{a},{c},left\n")
    folder.video(c).with_suffix(".pt").write_bytes(b"PK")
    assert folder.read()[0] == [Label(a, b, 1)]
    assert "line 3" in caplog.text and "damaged" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_row_is_removed_from_a_table_that_was_edited_since(encoding, folder, clips):
    a, b, c = clips[1]
    receipt = folder.append(a, b, "left")
    before = "Mine\nnote;preferred;left;right\n"
    after = f'\n"café; twice"; Left ;{b};{c}\n;right;{a};{b}\n;lef'
    folder.file.write_text(f"{before};LEFT;{a}.gif;{b}\n{after}", encoding, newline="\r\n")
    assert folder.remove(receipt)
    assert folder.file.read_text("utf-8") == before + after


def test_an_earlier_row_with_the_same_cells_is_never_removed(folder, clips):
    a, b, _ = clips[1]
    folder.file.write_text(earlier := f"left,right,preferred,note\n{a},{b},left,sure\n")
    receipt = folder.append(a, b, "left")
    assert [folder.remove(receipt) for _ in range(2)] == [True, False]
    assert folder.file.read_text() == earlier


def test_environments_that_run_in_step_are_filmed_at_different_times():
    film, time = Film(lambda env: np.zeros((4, 4, 3), np.uint8), 9, count=4, length=2, stagger=20), 0
    while not film.is_finished:
        never = torch.zeros(9, dtype=torch.bool)
        film.add(
            {
                "inputs": torch.full((9,), time),
                "reward": torch.zeros(9),
                "terminated": never,
                "truncated": never,
            }
        )
        time += 1
    assert film.clips()[0]["inputs"].tolist() == [[0, 1], [5, 6], [10, 11], [15, 16]]


def test_another_table_is_refused_and_left_alone(folder):
    folder.file.write_text("a,b\n1,2\n")
    with pytest.raises(StorageError, match="needs a header"):
        folder.append("x", "y")
    assert folder.file.read_text() == "a,b\n1,2\n"


@pytest.fixture
def page(folder, clips, monkeypatch):
    monkeypatch.setattr("scoutrl.rewards.learned.page._UNDO_SECONDS", 0)
    a, b, c = clips[1]
    page = LabelPage(folder, queries=3)
    asking = threading.Thread(target=page.ask, args=([(a, b), (b, c), (c, a)],), daemon=True)
    asking.start()
    while not page.question()["pair"]:
        asking.join(0.01)
    yield page
    while pair := page.question()["pair"]:
        page.answer(list(pair), "skip")
    asking.join()
    page.close()


def request(page, path, body=None, **headers):
    address = urlsplit(page.url)
    connection = http.client.HTTPConnection(address.netloc, timeout=10)
    path = path if path.startswith("/") else address.path + path
    connection.request(
        "GET" if body is None else "POST", path, body, {"Origin": f"http://{address.netloc}"} | headers
    )
    status = connection.getresponse().status
    connection.close()
    return status


def test_only_the_page_itself_can_label(page):
    good = json.dumps({"pair": page.question()["pair"], "answer": "left"})
    assert page._server.server_address[0] == "127.0.0.1"
    assert request(page, "answer", good, Origin="http://example.test") == 403
    assert request(page, "answer", good, Origin="http://example.test", Host="example.test") == 403
    assert request(page, "/answer", good) == request(page, "/guess/answer", good) == 403
    assert request(page, "/") == request(page, "../labels.csv") == 404
    assert {
        request(page, "answer", each) for each in ("[", "[]", good.replace("left", "=1+1"), " " * 2000)
    } == {400}
    assert not page.folder.file.exists()
    assert [request(page, "answer", good) for _ in range(2)] == [200, 409]
    assert request(page, "undo", good, Origin="http://example.test") == request(page, "/undo", good) == 403
    assert request(page, "undo", "{}") == 400
    assert request(page, "undo", json.dumps({"pair": page.question()["pair"]})) == 409
    assert page.folder.read()[1] == 1
    assert [request(page, "undo", good) for _ in range(2)] == [200, 409]
    assert page.folder.read()[1] == 0


def agent_with(teacher, labels, **options):
    reward = Preferences(teacher, labels=labels, **{"clip_steps": 3, "hidden": (4,), "members": 2} | options)
    task = {"num_envs": 4, "device": "cpu", "env_kwargs": {"max_episode_steps": 8}}
    return PPO("CartPole-v1", PPO.Config(rollout_steps=4, epochs=1), reward=reward, **task)


def gives_rewards(agent):
    return agent.objective.reward.score(agent.collector.rollout.flatten()).any()


@pytest.fixture
def person(monkeypatch):
    """Gives the answers in this list in turn, and its last one from then on."""
    answers = []

    def answer(page, pairs):
        for pair in pairs:
            page.folder.append(*pair, answers.pop(0) if len(answers) > 1 else answers[0])

    monkeypatch.setattr(preferences, "_MOST_UPDATES", 5)
    monkeypatch.setattr(LabelPage, "ask", answer)
    return answers


def test_a_person_is_asked_at_once_and_then_throughout_a_short_run(person, tmp_path):
    person.append("left")
    agent, asked = agent_with("person", tmp_path, queries=10, queries_per_round=2), []
    source = agent.objective.reward.source
    agent.learn(96, log_every=16, progress=False, callback=lambda row: asked.append(source.asked))
    assert 0 < asked[1] < asked[-1] == 10 and gives_rewards(agent)
    assert all(file.read_bytes().startswith(b"GIF") for file in (tmp_path / "clips").glob("*.gif"))


def test_the_page_is_told_the_goal_and_the_queries(tmp_path):
    agent = agent_with("person", shutil.copytree(STORED, tmp_path / "labels"), queries=9, goal="Stay up")
    source = agent.objective.reward.source
    question = source.page.question()
    assert question["goal"] == "Stay up"
    assert question["run"] == {"answered": source.asked, "total": 9}


def test_a_person_who_cannot_tell_is_asked_again_until_the_queries_are_spent(person, tmp_path):
    person += ["skip", "skip", "left"]
    agent = agent_with("person", tmp_path / "a", queries=4, queries_per_round=2)
    agent.learn(8000, log_every=16, progress=False, callback=lambda row: row["steps"] >= 64)
    assert gives_rewards(agent)
    person[:] = ["skip"]
    with pytest.raises(TrainingError, match="None of 4 questions"):
        agent_with("person", tmp_path / "b", queries=4, queries_per_round=2).learn(8000, progress=False)
    with pytest.raises(ConfigError, match="above 4"):
        agent_with("person", tmp_path / "b", queries=4)
    with pytest.raises(TrainingError, match="before any label"):
        agent_with("person", tmp_path / "c", clip_steps=8).learn(16, progress=False)


def test_the_clock_stands_still_while_a_person_answers(person, tmp_path, monkeypatch):
    now, answer = [0.0], LabelPage.ask
    monkeypatch.setattr(clock, "time", type("Time", (), {"perf_counter": staticmethod(lambda: now[0])}))
    monkeypatch.setattr(clock, "_paused_seconds", 0.0)
    monkeypatch.setattr(LabelPage, "ask", lambda *given: (answer(*given), now.insert(0, now[0] + 30)))
    person.append("left")
    agent = agent_with("person", tmp_path, queries=4, queries_per_round=2)
    summary = agent.learn(96, progress=False, callback=lambda row: now.insert(0, now[0] + 0.001))
    assert now[0] > 60 and clock.now() < 1 and summary["train_seconds"] < 30


def test_questions_are_written_to_a_file_and_their_answers_teach_the_next_run(tmp_path, monkeypatch):
    monkeypatch.setattr(preferences, "_MOST_UPDATES", 5)
    asking, table = agent_with("file", tmp_path, queries=2), tmp_path / "labels.csv"
    with pytest.raises(TrainingError, match="Questions are waiting"):
        asking.learn(96, progress=False)
    with pytest.raises(ConfigError, match="learned nothing"):
        asking.objective.reward.save(tmp_path / "reward.pt")
    with pytest.raises(ConfigError, match="has no labels"):
        agent_with("file", table)
    table.write_text(answered := table.read_text().replace(",\n", ",right\n"))
    for agent in (agent_with("file", table, queries=2), agent_with("file", table)):
        agent.learn(32, progress=False)
        assert gives_rewards(agent)
    assert table.read_text() == answered
    with pytest.raises(ConfigError, match="clip_steps=3"):
        agent_with("file", table, clip_steps=4)


def test_stored_labels_still_teach():
    agent = agent_with("file", STORED)
    agent.learn(32, progress=False)
    assert gives_rewards(agent) and len(agent.objective.reward.source.probabilities) == 2
