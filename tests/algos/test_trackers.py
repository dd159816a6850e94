"""`logger=` with the real clients, offline and on a folder, and `video_every=`."""

import json
import threading

import pytest
from runs import assert_same_run
from toy_envs import Constant

from scoutrl.algos import PPO
from scoutrl.core import ConfigError
from scoutrl.core.run import trackers
from scoutrl.core.video import read_video


@pytest.fixture(autouse=True)
def nothing_leaves_the_machine(monkeypatch, tmp_path):
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR", "WANDB_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())


@pytest.fixture
def wandb():
    module = pytest.importorskip("wandb")
    yield module
    module.teardown()


def learn(run_dir, steps, env="CartPole-v1", **options):
    with PPO(env, PPO.Config(rollout_steps=8, epochs=1), num_envs=2, run_dir=run_dir) as agent:
        return agent.learn(steps, eval_episodes=0, log_every=1, progress=False, **options)


def test_mlflow_gets_one_run_however_often_it_is_resumed(tmp_path):
    mlflow = pytest.importorskip("mlflow")
    for steps in (32, 48):
        learn(tmp_path / "run", steps, logger="mlflow", video_every=48)
    client = mlflow.MlflowClient()
    [run] = client.search_runs([client.get_experiment_by_name("scoutrl").experiment_id])
    assert run.data.params["algo.rollout_steps"] == "8" and run.info.status == "FINISHED"
    assert [each.step for each in client.get_metric_history(run.info.run_id, "value_loss")] == [16, 32, 48]
    assert [each.path for each in client.list_artifacts(run.info.run_id, "videos")] == ["videos/48.mp4"]


def test_wandb_gets_one_run_however_often_it_is_resumed(tmp_path, wandb):
    for steps in (16, 32):
        learn(tmp_path / "run", steps, logger="wandb", video_every=32)
    run_id = json.loads((tmp_path / "run" / "trackers.json").read_text())["wandb"]
    files = sorted(tmp_path.glob("run/wandb/offline-run-*/*.wandb"))
    assert {file.name for file in files} == {f"run-{run_id}.wandb"}
    assert all(word in files[-1].read_bytes() for word in (b"value_loss", b"rollout_steps", b"video-file"))


def test_wandb_can_follow_the_tensorboard_events(tmp_path, wandb):
    with wandb.init(sync_tensorboard=True, settings=wandb.Settings(console="off")):
        learn(tmp_path / "run", 32)
    [file] = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert b"value_loss" in file.read_bytes()


@pytest.mark.parametrize("fault", ["fails to open", "fails later", "hangs"])
def test_a_trackers_failure_costs_one_warning(fault, tmp_path, monkeypatch, caplog):
    released = threading.Event()

    class Broken:
        run_id = "a"

        def __init__(self, *arguments):
            if fault == "fails to open":
                raise OSError("the server is down")

        def log_rows(self, rows):
            released.wait(30 * (fault == "hangs"))
            raise OSError("the server is down")

    monkeypatch.setitem(trackers._CLIENTS, "mlflow", Broken)
    monkeypatch.setattr("scoutrl.algos.training.learner.require_tracker", lambda name: None)
    monkeypatch.setattr(trackers, "_SECONDS_TO_FINISH", 0.1 if fault == "hangs" else 30)
    assert learn(tmp_path, 48, logger="mlflow")["steps"] == 48
    assert caplog.text.count("logger=mlflow failed") == 1
    released.set()


def test_videos_change_nothing_that_is_learned(tmp_path):
    learn(tmp_path / "plain", 48)
    learn(tmp_path / "filmed", 48, video_every=32)
    assert_same_run(tmp_path / "plain", tmp_path / "filmed")
    [video] = (tmp_path / "filmed" / "videos").iterdir()
    assert video.name == "32.mp4" and len(list(read_video(video))) > 2


def test_a_task_that_cannot_be_drawn_trains_on(tmp_path, caplog):
    assert learn(tmp_path, 48, Constant, video_every=16)["steps"] == 48
    assert caplog.text.count("without videos") == 1


def test_they_need_a_run_directory():
    with pytest.raises(ConfigError, match="Give a run_dir"):
        learn(None, 16, video_every=16)
