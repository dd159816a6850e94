import sys
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from scoutrl.cli.hydra_app import run_verb
from scoutrl.cli.launch import swept_keys
from scoutrl.core.errors import ConfigError

PATHS = [
    "runs/lr=0.1/policy.pt",
    "it's (a) run, é/x.py",
    "a,b.csv",
    "[draft] robot.xml",
    "labels(1)",
    "#1 & #2; done!",
    "C:\\data\\(old)\\a b.csv",
    "\\\\server\\share\\x.csv",
    "cost ${.csv",
    'say "hi".txt',
]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def configs(*arguments, verb="eval"):
    seen = []
    run_verb(verb, lambda config: seen.append(OmegaConf.to_container(config, resolve=True)), arguments)
    return seen


def test_a_path_is_passed_as_typed_in_any_key():
    keys = [f"env_kwargs.file{number}={path}" for number, path in enumerate(PATHS)]
    [config] = configs(*keys, f"env={PATHS[0]}", "run=2024.10", "reward.labels=2024")
    assert list(config["env_kwargs"].values()) == PATHS
    assert (config["env"], config["run"]) == (PATHS[0], "2024.10")
    assert config["reward"]["labels"] == "2024"


def test_a_file_that_exists_is_never_split_or_interpolated():
    for name in ("a,b", "${seed}.csv"):
        Path(name).touch()
    [config] = configs("-m", "env_kwargs.one=a,b", "env_kwargs.two=${seed}.csv", "run=runs/${seed}")
    assert config["env_kwargs"] == {"one": "a,b", "two": "${seed}.csv"} and config["run"] == "runs/0"


def test_paths_in_lists_and_sweeps_are_passed_as_typed():
    seen = configs("-m", "env_kwargs.file=a=1.py,b (2,3).py", "run=[x=1/p.pt, 007]", "near=[é/it's.py,[1,2]]")
    assert [config["env_kwargs"]["file"] for config in seen] == ["a=1.py", "b (2,3).py"]
    assert seen[0]["run"] == ["x=1/p.pt", "007"] and seen[0]["near"] == ["é/it's.py", [1, 2]]


def test_hydras_grammar_still_means_what_it_says():
    values = {"[1, 2.5]": [1, 2.5], "{a:[b,c]}": {"a": ["b", "c"]}, "'1,2'": "1,2", "a\\,b": "a,b", "[]": []}
    [config] = configs(*(f"env_kwargs.k{number}={text}" for number, text in enumerate(values)))
    assert list(config["env_kwargs"].values()) == list(values.values())
    assert [config["seed"] for config in configs("seed=range(1,3)", "-m")] == [1, 2]


@pytest.mark.parametrize("value", ["[1,2", "(3,4)", "rnage(1,3)", "1,2"])
def test_a_faulty_list_is_refused_and_not_passed_on_as_text(value):
    with pytest.raises(ConfigError):
        configs(f"env_kwargs.size={value}")


def test_a_job_knows_the_keys_that_its_sweep_varies():
    folder = Path("conf=1/length")
    folder.mkdir(parents=True)
    for name, steps in (("short", 1), ("long", 2)):
        (folder / f"{name}.yaml").write_text(f"# @package _global_\nmax_steps: {steps}\n")
    seen = []
    arguments = ["--config-dir", "conf=1", "-m", "seed=0", "episodes=1,2", "+length=short,long"]
    run_verb("eval", lambda _: seen.append(swept_keys()), arguments)
    run_verb("eval", lambda _: seen.append(swept_keys()), ["episodes=1"])
    assert seen == [{"episodes", "length", "max_steps"}] * 4 + [set()]
    assert not list(Path("runs").iterdir())  # the command, which may hold a password, is not saved


def test_a_folder_named_like_a_number_is_a_path_only_where_the_key_says_so():
    Path("0.10").mkdir()
    [config] = configs("env_kwargs.data_dir=0.10", "env_kwargs.weight=0.10")
    assert config["env_kwargs"] == {"data_dir": "0.10", "weight": 0.1}
