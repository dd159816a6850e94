import pytest

from scoutrl.envs.check import check


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["own_environment", "own_native_kernel"])
def test_the_example_learns(example, name, capsys):
    evaluation = example(name).main()
    before, after = (line for line in capsys.readouterr().out.splitlines() if "training:" in line)
    assert float(before.split()[3]) < 0.5 and evaluation.mean > 0.9 and str(evaluation) in after


def test_the_example_environment_passes_the_check(example, monkeypatch):
    monkeypatch.setattr("scoutrl.envs.check.batch._MOST_STEPS", 5)
    monkeypatch.setattr("scoutrl.envs.check.plain.ENDLESS_STEPS", 500)
    assert not check(example("own_environment").Delivery, seconds=100).findings


def test_the_maze_example_is_solved_with_a_bonus(example):
    assert example("maze_bonuses").success(fixed=True, bonus="product", steps=100_000, seed=0) > 0.8
