"""The page for a person, in Chromium.

Its clock moves only when a test says so, whatever the machine's load.
"""

import shutil
import threading
import time
from urllib.parse import urlsplit

import numpy as np
import pytest

from scoutrl.core.video import write_video
from scoutrl.rewards.learned import page as page_module
from scoutrl.rewards.learned.labels import LabelFolder
from scoutrl.rewards.learned.page import LabelPage

browsers = pytest.importorskip("playwright.sync_api")
expect = browsers.expect

A, B, C = (f"clip-{letter * 12}" for letter in "abc")
PAIRS = [(A, B), (B, C), (C, A)]
LOOK_MS = 500
PATIENCE_SECONDS = 60
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def tab():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    expect.set_options(timeout=1000 * PATIENCE_SECONDS)
    with browsers.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        context = browser.new_context()
        context.clock.install(time=0)
        context.clock.pause_at(3600)
        yield context.new_page()
        browser.close()


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = LabelFolder(tmp_path_factory.mktemp("videos"))
    for name, colour in zip((A, B, C), np.eye(3) * 150 + 60, strict=True):
        write_video(folder.video(name), [np.full((480, 480, 3), colour, np.uint8)], 10)
    return folder.path


class Session:
    """A run that asks, and the tab of the person who answers."""

    def __init__(self, tab, folder, monkeypatch):
        self.tab = tab
        self.folder = folder
        self.monkeypatch = monkeypatch
        self.page = self.asking = None
        self.status = tab.get_by_role("status")
        self.fault = tab.get_by_role("alert")

    def open(self, pairs=PAIRS, queries=10, **options):
        self.page = LabelPage(self.folder, queries=queries, **options)
        self.ask(pairs)
        self.tab.goto(self.page.url)

    def ask(self, pairs):
        self.monkeypatch.setattr(page_module, "_UNDO_SECONDS", float("inf"))
        self.asking = threading.Thread(target=self.page.ask, args=(pairs,), daemon=True)
        self.asking.start()
        while not self.page.question()["pair"]:
            self.asking.join(0.01)

    def let_undo_time_pass(self):
        self.monkeypatch.setattr(page_module, "_UNDO_SECONDS", 0)
        self.asking.join(PATIENCE_SECONDS)
        assert not self.asking.is_alive()

    def stop(self):
        with self.monkeypatch.context() as patch:
            patch.setattr(page_module, "stop_requested", lambda: True)
            self.asking.join()

    def wait_for_pair(self, number):
        expect(self.status).to_contain_text(f"Pair {number} of")

    def look_at(self, number):
        self.wait_for_pair(number)
        self.tab.clock.run_for(LOOK_MS)

    def answer(self, number, key):
        self.look_at(number)
        self.tab.keyboard.press(key)

    def poll_until(self, text, step_ms=250):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while text not in (status := self.status.inner_text()):
            assert time.monotonic() < deadline, status
            self.tab.clock.run_for(step_ms)
            self.tab.wait_for_timeout(20)

    def point_at(self, name):
        box = self.tab.get_by_role("button", name=name).bounding_box()
        self.tab.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    def allowed(self):
        return self.tab.locator("button[aria-disabled=false]").evaluate_all(
            "buttons => buttons.map(button => button.value || button.id)"
        )

    def answers(self):
        return [line.split(",")[2] for line in self.folder.file.read_text().splitlines()[1:]]


@pytest.fixture
def session(tab, videos, tmp_path, monkeypatch):
    errors = []

    def note(error):
        errors.append(error)

    tab.on("pageerror", note)
    session = Session(tab, LabelFolder(shutil.copytree(videos, tmp_path / "labels")), monkeypatch)
    yield session
    tab.unroute_all()
    tab.remove_listener("pageerror", note)
    session.stop()
    session.page.close()
    assert not errors


def test_undo_goes_back_through_the_round_and_spares_edited_rows(session):
    tab, file = session.tab, session.folder.file
    session.open()
    session.look_at(1)
    assert session.allowed() == ["left", "equal", "skip", "right"]
    expect(tab.locator("#goal")).to_be_hidden()
    tab.keyboard.press("ArrowLeft")
    session.answer(2, "ArrowRight")
    session.wait_for_pair(3)
    file.write_text(file.read_text() + (edit := f"{C}, {B}, Equal, my own\n"))
    tab.keyboard.press("z")
    session.wait_for_pair(2)
    expect(tab.locator("#left")).to_have_attribute("src", f"{B}.gif")
    assert file.read_text() == f"left,right,preferred\n{A},{B},left\n{edit}"
    tab.get_by_role("button", name="Undo").click()
    session.answer(1, "ArrowDown")
    session.wait_for_pair(2)
    expect(tab.locator("#progress")).to_have_text("2 of 10 answered")
    file.write_text(edited := file.read_text().replace(",equal", ",right"))
    tab.keyboard.press("Backspace")
    expect(session.fault).to_contain_text("was edited")
    assert file.read_text() == edited == f"left,right,preferred\n{edit}{A},{B},right\n"


def test_the_last_answer_of_a_round_and_of_the_run_can_be_undone_until_training_goes_on(session):
    session.open(PAIRS[:1], queries=2)
    session.answer(1, "ArrowLeft")
    expect(session.status).to_contain_text("last question of the round")
    session.tab.keyboard.press("Control+z")
    session.answer(1, "ArrowRight")
    expect(session.status).to_contain_text("last question of the round")
    session.let_undo_time_pass()
    session.tab.keyboard.press("z")
    expect(session.fault).to_contain_text("too late")
    expect(session.status).to_contain_text("If the run asks more")
    assert session.allowed() == []

    session.ask(PAIRS[1:2])
    session.poll_until("Pair 1 of 1")
    session.answer(1, "ArrowUp")
    expect(session.status).to_contain_text("last question of the run")
    session.let_undo_time_pass()
    session.poll_until("All questions are answered")
    session.page.close()
    with session.tab.expect_event("requestfailed"):
        session.tab.evaluate("poll()")
    expect(session.status).to_contain_text("All questions are answered")
    assert session.answers() == ["right", "skip"]


def test_a_held_or_repeated_key_answers_one_pair(session):
    keyboard = session.tab.keyboard
    session.open(PAIRS * 2)
    session.look_at(1)
    keyboard.down("ArrowLeft")
    session.look_at(2)
    keyboard.down("ArrowLeft")  # without an `up`, this is a repeat
    keyboard.up("ArrowLeft")
    keyboard.press("ArrowRight")
    session.wait_for_pair(3)
    for _ in range(4):
        keyboard.press("ArrowRight")
        session.tab.clock.run_for(LOOK_MS - 100)
    session.look_at(3)
    session.tab.get_by_role("button", name="Equally good").focus()
    keyboard.down("Enter")
    session.look_at(4)
    keyboard.down("Enter")
    keyboard.up("Enter")
    keyboard.press("ArrowUp")
    session.wait_for_pair(5)
    assert session.answers() == ["left", "right", "equal", "skip"]


def test_a_double_click_or_an_early_press_answers_one_pair(session):
    mouse = session.tab.mouse
    session.open()
    session.look_at(1)
    session.point_at("Left")
    mouse.down()
    mouse.up()
    session.look_at(2)
    mouse.down(click_count=2)
    mouse.up(click_count=2)
    session.tab.keyboard.press("ArrowRight")
    session.wait_for_pair(3)
    mouse.down()
    session.look_at(3)
    mouse.up()
    session.tab.keyboard.press("ArrowDown")
    expect(session.status).to_contain_text("last question")
    assert session.answers() == ["left", "right", "equal"]


def test_clips_that_are_loading_take_no_answer_and_broken_ones_only_a_skip(session):
    tab, held = session.tab, []
    tab.route(f"**/{C}.gif", lambda route: held.append(route))
    session.open([*PAIRS[:2], (A, "clip-missing")])
    session.look_at(1)
    with tab.expect_request(f"**/{C}.gif"):
        tab.keyboard.press("ArrowLeft")
    tab.clock.run_for(2 * LOOK_MS)
    expect(session.status).to_contain_text("Loading")
    expect(tab.locator("img")).to_have_count(0)
    for key in ("ArrowLeft", "ArrowUp"):
        tab.keyboard.press(key)
    while not held:
        tab.wait_for_timeout(10)
    held[0].continue_()
    session.answer(2, "ArrowRight")
    expect(session.status).to_contain_text("could not be loaded")
    tab.clock.run_for(LOOK_MS)
    assert session.allowed() == ["skip", "undo"]
    assert session.answers() == ["left", "right"]


def test_a_pair_in_a_hidden_tab_is_not_seen(session):
    # A headless tab is always visible.
    set_hidden = """value => {
        Object.defineProperty(document, "hidden", { value, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    session.open()
    session.look_at(1)
    for is_hidden, wait_ms in [(True, 2 * LOOK_MS), (False, LOOK_MS - 1)]:
        session.tab.evaluate(set_hidden, is_hidden)
        session.tab.clock.run_for(wait_ms)
        assert session.allowed() == []
    session.tab.clock.run_for(1)
    assert "left" in session.allowed()


def test_the_goal_stays_text_and_the_buttons_stay_in_view(session):
    tab = session.tab
    goal = ("<img src=x onerror=alert(1)> & <b>hop</b> " + "w" * 200 + " far" * 500)[:2000]
    session.folder.append(B, A, "left")
    session.open(goal=goal)
    session.look_at(1)
    assert tab.locator("#goal bdi").text_content() == goal
    expect(tab.locator("#goal bdi *")).to_have_count(0)
    expect(tab.locator("#progress")).to_have_text("1 of 10 answered")
    session.folder.file.write_text("another,table\n")
    tab.keyboard.press("ArrowLeft")
    expect(session.fault).to_contain_text("not saved")
    expect(session.status).to_have_text("Pair 1 of 3 in this round")
    for width, height in [(390, 600), (800, 450), (1280, 800)]:
        tab.set_viewport_size({"width": width, "height": height})
        boxes = tab.locator("button, img").evaluate_all("all => all.map(e => e.getBoundingClientRect())")
        assert len(boxes) == 7
        for box in boxes:
            assert 0 <= box["left"] < box["right"] <= width
            assert 0 <= box["top"] <= box["bottom"] - 40 <= height - 40


def test_the_status_follows_a_lost_connection_a_stop_and_a_restart(session):
    tab = session.tab
    session.open()
    session.look_at(1)

    def lose_the_reply(route):
        route.fetch(headers={"Origin": f"http://{urlsplit(session.page.url).netloc}"})
        route.abort()

    tab.route("**/answer", lose_the_reply)
    tab.keyboard.press("ArrowLeft")
    expect(session.fault).to_contain_text("did not confirm")
    expect(session.status).to_contain_text("No connection")
    assert session.allowed() == []
    session.poll_until("Pair 2 of 3")

    tab.route("**/question", lambda route: None)  # silence, as from a dead tunnel
    session.poll_until("No connection", step_ms=5000)
    tab.unroute_all()
    session.poll_until("Pair 2 of 3")

    session.stop()
    session.poll_until("was stopped")
    session.page.close()
    session.poll_until("No connection")
    session.page = LabelPage(session.folder, urlsplit(session.page.url).port, queries=10)
    session.poll_until("earlier run")
    assert session.allowed() == []
    assert session.answers() == ["left"]
