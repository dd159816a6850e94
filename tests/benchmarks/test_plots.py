from matplotlib.image import imread

from scoutrl.algos import PPO
from scoutrl.benchmarks.plots.training import plot_learning_curve


def test_a_curve_shows_training_and_evaluation(tmp_path):
    PPO("CartPole-v1", PPO.Config(epochs=1), run_dir=tmp_path).learn(5000, eval_episodes=1, progress=False)
    plot_learning_curve(tmp_path)
    pixels = (imread(tmp_path / "curve.png")[..., :3] * 255).round()
    for colour in ((31, 119, 180), (255, 127, 14)):
        assert (pixels == colour).all(-1).sum() > 50
