import codecs
import importlib
import inspect
import json
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from scoutrl import benchmarks
from scoutrl.benchmarks.harness.jobs import overrides
from scoutrl.benchmarks.harness.suite import built_in_suites, read_suite
from scoutrl.benchmarks.harness.suite_folder import SuiteFolder
from scoutrl.benchmarks.harness.suite_tables import cost
from scoutrl.core.errors import ConfigError

SUITE = """\
defaults: {seeds: [0, 1], algo.lr: 1e-3, quick: {steps: 100}}
inputs:
  play: {verb: collect, run: random, env: CartPole-v1}
  unused: {verb: collect, run: random, env: CartPole-v1}
  clone: {verb: train, algo: bc, dataset: "{inputs}/play"}
methods:
  ours: {algo: ppo}
  theirs: {library: sb3, seeds: [7], slower: 4, quick: false}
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
    shared = "algo.lr=0.001 env=CartPole-v1 steps=1000000 env_kwargs.max_episode_steps=9"
    assert full["café_pole/ours/seed1"].command == f"train {shared} algo=ppo seed=1"
    assert full["café_pole/theirs/seed7"].command == f"sb3 {shared} seed=7"
    assert full["other/ours/seed3"].keys["algo.lr"] == 0.5
    assert full["café_pole/ours/seed0"].label.task == "café / pole"
    assert len(quick) == 4 and {job.keys["steps"] for job in quick.values()} == {100}
    assert "5 jobs, about 12 min and 2 with no estimate" in cost(list(full.values()))


def test_a_job_knows_its_inputs_at_first_and_second_hand(tmp_path):
    *others, last = read(tmp_path).jobs
    assert [job.name for job in last.inputs] == ["inputs/play", "inputs/clone"]
    assert not any(job.inputs for job in others)


def test_names_stay_text_and_nested_keys_add_up(tmp_path):
    text = "defaults: {algo: sac, env: x}\nmethods: {on: {algo: {lr: 1}}, 0.10: {}}\n"
    text += "tasks: {1e3: {methods: [on, 0.10]}}"
    first, second = read(tmp_path, text).jobs
    assert (first.label.task, first.label.method, second.label.method) == ("1e3", "on", "0.10")
    assert first.keys == {"algo": "sac", "env": "x", "algo.lr": 1, "seed": 0}


@pytest.mark.parametrize(
    "value", [["/home/josé/a b", "random"], "true", "1e3", "it's \\", "a\\'b", [{"a": None}], 0.5, ""]
)
def test_values_reach_the_command_line_as_they_are(value):
    [parsed] = OverridesParser.create().parse_overrides(overrides({"key": value}))
    assert parsed.value() == value


def test_a_job_whose_keys_inputs_or_files_changed_starts_afresh_and_loses_nothing(tmp_path):
    folder, text = (
        SuiteFolder(tmp_path / "runs", tmp_path, tmp_path),
        SUITE.replace("run: random", 'run: "{data}/a"'),
    )
    (tmp_path / "a").write_text("1")
    job = read(tmp_path, text).jobs[-1]
    folder.write_record(job, machine={}, seconds=1, summary={})
    folder.write_record(job.with_seed(9), error="no")
    assert [each.keys["seed"] for each in folder.with_other_seeds([job])] == [0, 9]
    assert folder.is_done(
        read(tmp_path, text.replace("1e-3", "0.001").replace("minutes: 2", "minutes: 3")).jobs[-1]
    )
    for old, new in (("1e-3", "1e-4"), ("algo: bc", "algo: iql"), ("play: {", "play: {steps: 9, ")):
        assert not folder.is_done(read(tmp_path, text.replace(old, new)).jobs[-1])
    (run_dir := folder.path / job.name).mkdir()
    (run_dir / "policy.pt").touch()
    folder.start(job)
    assert run_dir.exists()
    (tmp_path / "a").write_text("22")
    folder.start(job)
    assert not run_dir.exists() and list(folder.path.glob(".replaced/*/policy.pt"))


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
        (SUITE.replace("{ours: {algo.lr", "{our: {}, ours: {algo.lr"), "Did you mean ours"),
        (SUITE.replace("  other:", "  café / pole:"), "Line 11 repeats"),
        (SUITE.replace("  other:", "  CAFÉ pole:").replace("[3]", "[0]"), "wanted twice"),
        (SUITE.replace("seeds: [7]", "seed: 7"), "List the seeds"),
        (SUITE.replace("[7]", "7"), "theirs on café / pole: seeds must be a list"),
        (SUITE.replace('"{inputs}/clone"', "{inputs}/clone"), "Quote a value"),
        ("tasks: !!set {a}", "not valid YAML"),
        (SUITE.replace("{inputs}/clone", "{inputs}/clown"), "not among the inputs"),
        (SUITE.replace("minutes: 2", "range: [1, 1]"), "two different numbers"),
        ("measurements: {a: {function: print}}", "module:name"),
        (BOMB, "over 200,000 values"),
        (SUITE.replace("[0, 1]", str(list(range(10_001)))), "at most 10,000 runs"),
    ],
    ids=range(16),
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
