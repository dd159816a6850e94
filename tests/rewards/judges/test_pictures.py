import json
import logging
import os
import random
import types

import numpy as np
import pytest
import torch
from design_support import Scripted
from gymnasium import spaces
from judge_support import QUICK, SETTINGS, SILENT, Scorer, SeenSlider, picture, position, vision_server
from PIL import Image
from reward_support import bound

from scoutrl.algos import PPO, SAC, evaluate
from scoutrl.cli.main import main
from scoutrl.core import ConfigError
from scoutrl.core.datasets import Dataset
from scoutrl.core.errors import StorageError, TrainingError
from scoutrl.core.video import write_video
from scoutrl.rewards import PictureClassifier, Preferences, Stages, load_reward
from scoutrl.rewards.common.observed_images import observed_pictures
from scoutrl.rewards.judges import PictureJudge, judge_progress, value_order_correlation
from scoutrl.rewards.judges.footage import dataset_frames, video_frames
from scoutrl.rewards.learned import perceptual
from scoutrl.rewards.llm import ModelError, OpenAIModel
from scoutrl.rewards.llm.image_text import FrozenEncoder

pytest.importorskip("openai")
RISING = [picture(x) for x in np.linspace(0, 1, 30)]


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in [each for each in os.environ if each.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)


def trained(reward, run_dir=None, steps=4800):
    with PPO(SeenSlider, QUICK, reward=reward, run_dir=run_dir, **SETTINGS) as agent:
        agent.learn(steps, **SILENT)
    return evaluate(agent.policy, SeenSlider, episodes=4).mean


def by(model, **options):
    return Preferences(
        "model",
        llm=model,
        goal="the point is right",
        queries=60,
        queries_per_round=30,
        hidden=(8,),
        lr=0.01,
        members=2,
        **options,
    )


def erring(rate):
    dice = random.Random(0)
    return lambda seen: (
        f"Picture 1 and picture 2 differ.\n{1 if (seen[0] > seen[1]) != (dice.random() < rate) else 2}"
    )


@pytest.mark.parametrize(("rate", "sign"), [(0.15, 1), (0.85, -1)])
def test_the_loop_follows_a_served_judge_that_errs_at_a_set_rate(rate, sign, tmp_path, caplog):
    with vision_server(erring(rate)) as server, caplog.at_level(logging.WARNING):
        assert sign * trained(by(OpenAIModel("eye", server.url)), tmp_path / "run") > 5
    assert caplog.text.count("Pictures are being sent to") == 1
    assert Image.open(tmp_path / "run" / "judge.png").width == 8 * 160


def test_a_judge_that_always_picks_the_first_picture_or_gives_one_score_is_refused():
    with (
        vision_server(lambda seen: "1") as server,
        pytest.raises(TrainingError, match="the same, so it can teach nothing"),
    ):
        trained(by(OpenAIModel("eye", server.url)))
    with pytest.raises(TrainingError, match="the same, so it can teach nothing"):
        trained(by(Scorer(0)))


def test_a_scoring_judge_is_asked_once_for_each_picture_and_its_reward_can_be_loaded(tmp_path):
    assert trained(by(model := Scorer(-1)), tmp_path / "run") < -5
    assert 20 < model.asked <= 60
    trained(by(again := Scorer(-1)), tmp_path / "run", 5600)
    assert again.asked == 0
    assert trained(load_reward(tmp_path / "run")) < -5


def test_a_run_that_lost_its_checkpoint_pays_for_no_answer_again(tmp_path):
    PictureJudge(Scorer(), "right", folder=tmp_path).score(picture(0.5))
    assert PictureJudge(model := Scorer(), "right", folder=tmp_path).score(picture(0.5)) == 0.5
    assert model.asked == 0


def test_a_round_that_failed_is_finished_with_its_own_pictures(tmp_path):
    class Failing(Scorer):
        def score(self, messages):
            if self.asked == self.fails_at:
                raise ModelError("The server is down.")
            return super().score(messages)

    first, second = Failing(), Failing()
    first.fails_at, second.fails_at = 20, None
    first.unsaved = second.unsaved = ("asked", "fails_at")
    with pytest.raises(ModelError):
        trained(by(first), tmp_path, 1600)
    trained(by(second), tmp_path, 1600)
    assert first.asked + second.asked <= 60


def test_an_off_policy_learner_spreads_its_pictures_by_the_budget():
    config = SAC.Config(hidden=(8,), warmup_steps=100, buffer_size=1000)
    with SAC(SeenSlider, config, reward=by(model := Scorer()), num_envs=4) as agent:
        agent.learn(100, **SILENT)
    assert model.asked and agent.objective.is_ready


def test_replies_that_hold_no_answer_are_named_as_the_cause():
    with (
        vision_server(lambda seen: "Picture 1 is further away.") as server,
        pytest.raises(ModelError, match="did not end in"),
    ):
        trained(by(OpenAIModel("eye", server.url)))


RED, BLUE = (np.full((16, 16, 3), colour, np.uint8) for colour in ([200, 0, 0], [0, 0, 200]))


@pytest.mark.parametrize(
    "image",
    [
        np.dstack([RED, np.full((16, 16), 255, np.uint8)]),
        np.stack([BLUE, RED]),
        np.dstack([BLUE, RED]).transpose(2, 0, 1),
        np.stack([BLUE, RED]).transpose(0, 3, 1, 2),
    ],
)
def test_the_picture_in_an_observation_is_its_latest_frame_in_colour(image):
    data = types.SimpleNamespace(observation_space=spaces.Box(0, 255, image.shape, np.uint8))
    assert np.array_equal(observed_pictures(torch.tensor(image[None]), data), [RED])


def logged(count=200):
    places = np.random.default_rng(0).uniform(-1, 1, count + 1).astype(np.float32)
    observations = {
        "x": places[:, None],
        "camera": np.stack([picture(x).repeat(3, 0).repeat(3, 1) for x in places]),
    }
    return Dataset.from_arrays(
        observations,
        np.zeros(count, int),
        truncated=np.arange(count) == count - 1,
        action_space=spaces.Discrete(2),
    )


class Pixels(FrozenEncoder):
    def __init__(self):
        self.model = "pixels"

    def encode(self, pictures):
        return torch.tensor([[[position(each)] * 4] for each in pictures])


@pytest.mark.parametrize(
    "make",
    [
        lambda: by(Scorer(), fields=["x"]),
        lambda: PictureClassifier([RISING], encoder=Pixels(), queries=60, fields=["x"]),
    ],
)
def test_a_dataset_is_judged_by_its_images(make):
    data = logged()
    reward = bound(make(), data.observation_space, fields=data.fields)
    reward.fit(data)
    steps = data.read(torch.arange(len(data)), ["x"])
    assert np.corrcoef(reward.score(steps).detach(), steps.next_obs["x"][:, 0])[0, 1] > 0.9


def test_the_value_order_correlation():
    assert value_order_correlation([0, 10, 11, 90]) == pytest.approx(1)
    assert value_order_correlation([3, 1, 2]) == pytest.approx(-0.5)
    assert value_order_correlation([1, 1, 2]) == pytest.approx(3**0.5 / 2)
    assert value_order_correlation([5, 5, 5]) == 0


def reads(seen):
    return "\n".join(f"{n}: a red square: {max(0, round(100 * x))}%" for n, x in enumerate(seen, 1))


def ramps(seen):
    return "\n".join(f"**Picture {n}**: step {n} of 30 - {3 * n} %" for n in range(2, len(seen) + 1))


def test_shuffling_exposes_a_judge_that_counts_up_whatever_it_sees():
    def correlation(answer, shuffle):
        with vision_server(answer) as server:
            judge = PictureJudge(OpenAIModel("eye", server.url), "all red")
            return np.mean(
                [judge_progress(judge, RISING, seed=seed, shuffle=shuffle).correlation for seed in range(10)]
            )

    assert correlation(reads, True) == correlation(ramps, False) == pytest.approx(1)
    assert abs(correlation(ramps, True)) < 0.15


@pytest.mark.parametrize("reply", ["2: 10%", "2: 10%\n2: 20%\n3: 30%", "2: 10%\n3: 130%", "No idea"])
def test_progress_with_a_missing_repeated_or_impossible_value_is_left_out(reply):
    assert judge_progress(PictureJudge(Scripted(reply), "all red"), RISING[:3]).correlation is None


def test_a_remark_in_brackets_or_a_range_is_not_misread():
    judge = PictureJudge(Scripted("2: shut: 0% (100% would be open)\n3: ajar: 30-40%"), "open")
    assert judge_progress(judge, RISING[:3], shuffle=False).values == (0, 0, 40)


def test_the_progress_command(tmp_path, capsys):
    write_video(tmp_path / "videos" / "forwards.mp4", RISING[::3], 10)
    write_video(tmp_path / "videos" / "returning.gif", RISING[::-3], 10)
    with vision_server(reads) as server:
        command = [
            "progress",
            f"videos={tmp_path / 'videos'}",
            "goal=it's red, all over",
            "llm=openai",
            f"llm.base_url={server.url}",
            f"out={tmp_path}",
        ]
        main(command)
        main(command)
    assert server.asked == 2
    rows = json.loads((tmp_path / "progress.json").read_text())
    assert [row["correlation"] for row in rows] == pytest.approx([1, -1])
    assert "over 2 episodes" in capsys.readouterr().out


def test_an_episode_of_a_dataset_is_shown_from_its_first_state_to_its_last():
    data = logged(4)
    [(_, frames)] = dataset_frames(data, 3)
    steps = data.read(torch.arange(4))
    expected = [steps.obs["x"][0], steps.obs["x"][2], steps.next_obs["x"][3]]
    assert [*map(position, frames)] == pytest.approx([each.item() for each in expected], abs=0.01)


def test_a_damaged_video_and_an_empty_folder_are_named(tmp_path):
    with pytest.raises(ConfigError, match="holds no video"):
        next(video_frames(tmp_path, 5, "videos"))
    (tmp_path / "cut.mp4").write_bytes(b"not a video")
    with pytest.raises(StorageError, match=r"cut\.mp4 cannot be read"):
        next(video_frames(tmp_path, 5, "videos"))


def test_stages_are_cut_where_the_features_jump():
    features = torch.tensor([0, 0.1, 0, 0.1, 5, 5.1, 9, 9, 9.1])[:, None]
    assert perceptual.cut_into_stages(features, 3, 2).tolist() == [0, 0, 0, 0, 1, 1, 2, 2, 2]
    assert perceptual.cut_into_stages(features, 3, 3).tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]


def test_each_stage_pays_twice_the_one_before():
    features = torch.tensor([0.0, 0, 5, 5, 9, 9])[:, None]
    fitted = perceptual.fit_stages(features, torch.tensor([0, 0, 1, 1, 2, 2]))
    assert perceptual.stage_values(features, fitted).tolist() == pytest.approx(
        [0, 0, 0.5, 0.5, 1, 1], abs=1e-3
    )


def test_the_way_to_the_next_stage_pays_about_as_much_as_staying():
    fitted = {
        "index": torch.zeros(2, 1).long(),
        "centre": torch.tensor([[0.0], [3]]),
        "deviation": torch.ones(2, 1),
    }
    values = perceptual.stage_values(torch.linspace(0, 3, 7)[:, None], fitted)
    assert values[0] == pytest.approx(0.5 + 1 / 5.5) and values.min() > 0.95 * values[0]


@pytest.mark.parametrize("kind", [Stages, PictureClassifier])
def test_videos_teach_the_task_that_they_show_and_the_run_resumes(kind, tmp_path):
    leftwards = [[picture(-x) for x in np.linspace(0, 1, 12)]]
    for steps in (3200, 6400):
        score = trained(
            kind(leftwards, encoder=Pixels(), queries=180, hidden=(8,), lr=0.01), tmp_path / "run", steps
        )
    assert score < -5
    with pytest.raises(ConfigError, match=r"reward\.videos"):
        trained(kind([RISING], encoder=Pixels(), queries=180, hidden=(8,), lr=0.01), tmp_path / "run")
