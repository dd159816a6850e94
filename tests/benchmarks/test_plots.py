import pytest
from matplotlib.image import imread

from scoutrl.algos import PPO
from scoutrl.benchmarks.plots import plot_runs
from scoutrl.core import ConfigError


def test_runs_are_drawn_together_and_an_unknown_metric_is_named(tmp_path):
    runs = {r"costs $\notmaths$": tmp_path / "a", "b": tmp_path / "b"}
    for seed, run in enumerate(runs.values()):
        agent = PPO("CartPole-v1", PPO.Config(epochs=1), seed=seed, run_dir=run)
        agent.learn(5000, eval_episodes=0, progress=False)
    plot_runs(runs, tmp_path / "both.png")
    pixels = (imread(tmp_path / "both.png")[..., :3] * 255).round()
    for colour in ((31, 119, 180), (255, 127, 14)):
        assert (pixels == colour).all(-1).sum() > 100
    with pytest.raises(ConfigError, match="no metric named 'retrun'"):
        plot_runs(runs, tmp_path / "none.png", "retrun")
