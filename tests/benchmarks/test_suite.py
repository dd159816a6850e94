import codecs
import importlib
import inspect
import json
from pathlib import Path

import pytest

from scoutrl import benchmarks
from scoutrl.benchmarks.jobs import Places, overrides
from scoutrl.benchmarks.outcomes import cost
from scoutrl.benchmarks.suite import built_in_suites, read_suite
from scoutrl.core.errors import ConfigError

SUITE = """\
defaults: {seeds: [0, 1], algo.lr: 1e-3, quick: {steps: 100}}
inputs:
  play: {verb: collect, run: random, env: CartPole-v1}
  unused: {verb: collect, run: random, env: CartPole-v1}
  clone: {verb: train, algo: bc, dataset: "{inputs}/play"}
methods:
  ours: {algo: ppo}
  theirs: {library: sb3, seeds: 7, slower: 4, quick: false}
tasks:
  café / pole: {env: CartPole-v1, steps: 1e6, minutes: 2, env_kwargs: {max_episode_steps: 9}}
  other:
    env: Pendulum-v1
    methods: {ours: {algo.lr: 0.5, seeds: [3]}, own: {reward.run: "{inputs}/clone", seeds: [0]}}
"""


def read(tmp_path, text=SUITE, save=str.encode, **options):
    (tmp_path / "suite.yaml").write_bytes(save(text))
    return read_suite(str(tmp_path / "suite.yaml"), **{"quick": False} | options)


def test_later_layers_win_and_quick_wins_over_all(tmp_path):
    full, quick = ({job.name: job for job in read(tmp_path, quick=each).jobs} for each in (False, True))
    assert list(full) == [
        *(f"café_pole/{run}" for run in ("ours/seed0", "ours/seed1", "theirs/seed7")),
        *("other/ours/seed3", "other/own/seed0"),
    ]
    shared = "algo.lr=0.001 env=CartPole-v1 steps=1000000.0 env_kwargs.max_episode_steps=9"
    assert full["café_pole/ours/seed1"].command == f"train {shared} algo=ppo seed=1"
    assert full["café_pole/theirs/seed7"].command == f"sb3 {shared} seed=7"
    assert full["other/ours/seed3"].keys["algo.lr"] == 0.5
    assert full["café_pole/ours/seed0"].label.task == "café / pole"
    assert len(quick) == 4 and {job.keys["steps"] for job in quick.values()} == {100}
    assert "5 jobs, about 12 min and 2 with no estimate" in cost(list(full.values()))
    assert {job.keys["seed"] for job in read(tmp_path, seeds=[5]).jobs} == {5}


def test_only_the_inputs_that_are_used_are_made_and_in_order(tmp_path):
    suite = read(tmp_path)
    assert [job.name for job in suite.inputs_of(suite.jobs)] == ["inputs/play", "inputs/clone"]
    assert not suite.inputs_of(suite.jobs[:-1])


def test_values_reach_the_command_line_as_text():
    keys = Places(Path("my runs"), Path("{suite}"), Path()).filled(
        {"run": ["{inputs}/a", "{data}/it's"], "x": None}
    )
    assert overrides(keys) == ["run=['my runs/inputs/a','{suite}/it\\'s']", "x=null"]


@pytest.mark.parametrize(
    "save",
    [lambda text: text.encode("utf-16"), lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()],
)
def test_a_suite_reads_alike_however_it_was_saved(save, tmp_path):
    assert read(tmp_path, save=save) == read(tmp_path)


BOMB = "_0: &a0 [x]\n" + "".join(f"_{n + 1}: &a{n + 1} [{f'*a{n},' * 10}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task: {}", "Did you mean tasks"),
        ("tasks: [a]", "entries for tasks"),
        ("tasks: {a: {env: x}}", "has no methods"),
        ("tasks: {a: {", "Line 1 is not valid YAML"),
        (SUITE.replace("{ours: {algo.lr", "{our: null, ours: {algo.lr"), "Did you mean ours"),
        (SUITE.replace("  other:", "  café / pole:"), "Line 11 repeats"),
        (SUITE.replace("  other:", "  CAFÉ pole:").replace("[3]", "[0]"), "wanted twice"),
        (SUITE.replace("seeds: 7", "seed: 7"), "List the seeds"),
        (SUITE.replace("seeds: 7", "seeds: [-1]"), "each seed must be at least 0"),
        (SUITE.replace("{inputs}/clone", "{inputs}/clown"), "not among the inputs"),
        (SUITE.replace("minutes: 2", "range: [1, 1]"), "two different numbers"),
        ("measurements: {a: {function: print}}", "module:name"),
        (BOMB, "over 200,000 values"),
        (SUITE.replace("[0, 1]", str(list(range(10_001)))), "at most 10,000 runs"),
    ],
    ids=range(14),
)
def test_mistakes_are_named(text, message, tmp_path):
    with pytest.raises(ConfigError, match=f"suite.yaml: .*{message}"):
        read(tmp_path, text)


@pytest.mark.parametrize("name", built_in_suites())
def test_a_built_in_suite_states_its_cost_and_its_published_results_are_of_its_commands(name):
    assert read_suite(name, quick=True).jobs
    jobs = read_suite(name, quick=False).jobs
    assert "no estimate" not in cost(jobs)
    for keys in (dict(job.keys) for job in jobs if job.kind == "measure"):
        module, function = keys.pop("function").split(":")
        inspect.signature(getattr(importlib.import_module(module), function)).bind(**keys)
    results = json.loads((Path(benchmarks.__file__).with_name("results") / f"{name}.json").read_bytes())
    published = {row["command"] for row in results["runs"] + results["measurements"]}
    assert published and published <= {job.command for job in jobs}
