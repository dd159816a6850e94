"""Made-up run directories for reports."""

import json

from scoutrl.benchmarks.labels import write_label
from scoutrl.benchmarks.report.analysis import analyse
from scoutrl.core.run.directory import RunDirectory


def write_results(path, score, seed=0, rows=None, **summary):
    """The return rises evenly to the score in 1,000 steps, which take 10 seconds after 2 of start-up."""
    costs = {"steps": 1000, "startup_seconds": 2.0, "train_seconds": 10.0}
    RunDirectory(path).write_summary({"seed": seed, "eval_return": score, **costs, **summary})
    rows = rows or [
        {"steps": 100 * n, "train_seconds": n, "episode_return": (score or 0) * n / 10} for n in range(1, 11)
    ]
    (path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def labelled(root, task, method, scores, *, metric=None, score_range=None, **results):
    """Runs as a peer leaves them, without a config."""
    paths = []
    for seed, score in enumerate(scores):
        path = root / f"run{len(list(root.glob('run*'))):02}"
        write_label(path, task=task, method=method, metric=metric, score_range=score_range)
        write_results(path, score, seed, **results)
        paths.append(path)
    return paths


def configured(root, env="A-v0", *, seed=0, algo=(), **settings):
    path = root / f"run{len(list(root.glob('run*'))):02}"
    config = {"env": env, "env_kwargs": {}, "num_envs": 8, "backend": "native", "steps": 1000, "seed": seed}
    RunDirectory(path).write_config({"algo": {"name": "ppo", **dict(algo)}, **config, **settings})
    write_results(path, 1.0, seed)
    return path


def analysed(*places, metric=None, baseline=None):
    return analyse(places, metric=metric, baseline=baseline, repetitions=100, seed=0)
