"""No column is guessed into the wrong role, and no transition crosses a reset."""

import re

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
import torch
import yaml

from scoutrl.algos import BC
from scoutrl.core import ConfigError
from scoutrl.core.datasets import Dataset, load_dataset

EPISODE, STEP = np.repeat(np.arange(4), 12), np.tile(np.arange(12), 4)
X = 100.0 * EPISODE + STEP
Y = 50 - 40.0 * EPISODE + 0.5 * STEP
FIRST, LAST = STEP == 0, STEP == 11
BY_TIME = np.argsort(STEP, kind="stable")
BASE = {"obs_0": X, "obs_1": Y, "action": STEP % 2, "reward": np.ones(48)}
MARKED = {"action": STEP % 2, "reward": np.ones(48), "episode": EPISODE, "terminated": LAST}
NOISE = np.random.default_rng(0).normal(size=48).round(3)


@pytest.fixture
def load(tmp_path):
    def load(table, order=slice(None), **options):
        pa.csv.write_csv(
            pa.table({name: np.asarray(each)[order] for name, each in table.items()}), tmp_path / "log.csv"
        )
        return load_dataset(tmp_path / "log.csv", **options)

    return load


def advice(error):
    """The `columns` of each sentence or clause of a refusal, as a command line would pass them."""
    clauses = (
        re.findall(r"columns\.(\w+)=(\[.*?\]|[\w/]+(?:\.\w+)*)", each)
        for each in re.split(r"[.,] ", str(error.value))
    )
    return [{key: yaml.safe_load(value) for key, value in each} for each in clauses if each]


def steps_of(dataset):
    return dataset.read(torch.arange(len(dataset)))


def check(dataset, width=2):
    steps = steps_of(dataset)
    assert len(dataset.returns) == 4 and steps.obs.shape[1] == width and steps.action.shape[1:] == ()
    assert ((steps.next_obs - steps.obs)[~steps.terminated, 0] == 1).all()
    return steps


@pytest.mark.parametrize(
    "name",
    [
        *("state_next_{}", "state_{}_new", "new_state_{}", "state_tp1_{}", "state_{}'", "State[{}] t+1"),
        *("state_prime_{}", "state_after_{}", "state2_{}", "state_{}.1", "state_folge_{}"),
    ],
)
def test_a_next_state_is_found_under_any_name(load, name):
    table = MARKED | {"state_0": X, "state_1": Y, name.format(1): Y + 0.5, name.format(0): X + 1}
    steps = check(load(table))
    assert torch.equal(steps.next_obs - steps.obs, torch.tensor([[1, 0.5]] * 48))


def test_names_alone_pair_shuffled_transitions(load):
    table = {"state_before_x": X, "state_after_x": X + 1, "action": STEP % 2}
    steps = steps_of(load(table, np.random.default_rng(0).permutation(48)))
    assert steps.obs.shape == (48, 1) and (steps.next_obs == steps.obs + 1).all()


@pytest.mark.parametrize("columns", [{"next_obs": None}, {"obs": "obs_*"}])
def test_a_mapping_does_not_let_the_next_state_in(load, columns):
    check(load(MARKED | {"obs_0": X, "obs_next_0": X + 1}, columns=columns), width=1)


@pytest.mark.parametrize(
    ("now", "later"),
    [
        (["obs_0", "obs_1"], ["obs_2", "obs_3"]),
        (["obs_a", "obs_b"], ["obs_c", "obs_d"]),
        (["old_obs_0", "old_obs_1"], ["obs_0", "obs_1"]),
    ],
)
def test_a_possible_leak_is_refused_and_either_advice_works(load, now, later):
    table = MARKED | dict(zip(now + later, (X, Y, X + 1.0001, Y + 0.5), strict=True))
    with pytest.raises(ConfigError, match=later[0]) as error:
        load(table)
    apart, together = (steps_of(load(table, columns=each)) for each in advice(error))
    assert apart.obs[0].tolist() == [0, 50] and apart.next_obs[-1].tolist() == pytest.approx(
        [312, -64], abs=1e-3
    )
    assert together.obs[0, -1] == 50.5


def test_a_leak_among_the_keys_of_an_array_file(tmp_path):
    arrays = {"observations/a": np.c_[X, Y], "observations/b": np.c_[X + 1, Y + 0.5], "actions": STEP % 2}
    np.savez(tmp_path / "log.npz", **arrays, terminals=LAST)
    with pytest.raises(ConfigError, match="observations/b always holds") as error:
        load_dataset(tmp_path / "log.npz")
    assert check(load_dataset(tmp_path / "log.npz", columns=advice(error)[0])).next_obs[-1, 0] == 312


def test_history_and_cycles_are_no_leaks(load):
    before = np.where(FIRST, X, np.roll(X, 1))
    check(load(MARKED | {"obs_0": X, "obs_1": before}))
    check(load(MARKED | {"obs_x": X, "obs_prev_x": X - 1, "obs_to_next_gate": NOISE}), width=3)
    check(
        load(MARKED | {"obs_0": X} | {f"obs_{phase + 1}": phase == STEP % 3 for phase in range(3)}), width=4
    )


@pytest.mark.parametrize(
    "name",
    [
        "state_value",
        "state_q_value",
        "state_timestamp",
        "state_id",
        "action_time_ms",
        "action_entropy",
        "obs_time",
    ],
)
def test_what_is_logged_about_a_part_is_a_field(load, name):
    dataset = load(MARKED | {"state_0": X, name: NOISE, "action_kind": ["push"] * 48})
    check(dataset, width=1)
    assert name in dataset.fields


@pytest.mark.parametrize(
    "table",
    [
        {"state_0": X, "action": STEP % 2, "state_score": NOISE},
        {"state_x": X, "action": STEP % 2, "state_value": NOISE},
        {"state_x": X, "action": STEP % 2, "action_score": NOISE},
        {"state_x": X, "action_steer": STEP % 2, "Action Time (ms)": NOISE},
    ],
)
def test_a_doubtful_column_is_refused_unless_a_space_or_a_key_decides(load, table):
    logged = table | {"episode": EPISODE}
    with pytest.raises(ConfigError, match=re.escape(list(table)[-1])) as error:
        load(logged)
    without, including = (load(logged, columns=each) for each in advice(error))
    check(without, width=1)
    assert including.action[0].numel() + steps_of(including).obs.shape[1] == 3
    check(
        load(logged, observation_space=without.observation_space, action_space=without.action_space), width=1
    )


@pytest.mark.parametrize(
    ("marks", "terminations"),
    [
        ({"terminated": LAST & (EPISODE == 0), "is_truncated": LAST & (EPISODE > 0)}, 1),
        ({"done": LAST, "TimeLimit.truncated": LAST & (EPISODE > 0)}, 1),
        ({"done": STEP < 0, "next.done": LAST}, 4),
        ({"terminals": LAST & (EPISODE == 0), "episode_terminals": LAST}, 1),
        ({"not_done": ~LAST}, 4),
        ({"episode_starts": FIRST}, 0),
        ({"is_first": FIRST, "is_last": LAST, "is_terminal": LAST & (EPISODE == 0)}, 1),
        ({"traj_id": EPISODE}, 0),
        ({"session": np.array(list("abcd"))[EPISODE]}, 0),
    ],
)
@pytest.mark.parametrize("order", [slice(None), BY_TIME])
def test_the_markers_of_other_tools(load, marks, terminations, order):
    envs = {"env_id": EPISODE} if order is BY_TIME else {}
    assert check(load(BASE | marks | envs, order)).terminated.sum() == terminations


@pytest.mark.parametrize("convention", ["RLDS", "Dreamer"])
def test_an_rlds_episode_ends_with_its_final_observation(load, tmp_path, convention):
    reward = np.where(LAST, 0, STEP + 1.0)
    table = BASE | {"is_first": FIRST, "is_last": LAST, "is_terminal": LAST & (EPISODE == 0)}
    table |= {
        "reward": reward if convention == "RLDS" else np.roll(reward, 1),
        "action": np.where(LAST, 0, 1),
    }
    np.savez(
        tmp_path / "log.npz", observation=np.c_[X, Y], **{k: v for k, v in table.items() if "obs" not in k}
    )
    for dataset in (load(table), load_dataset(tmp_path / "log.npz")):
        steps = check(dataset)
        assert dataset.returns.tolist() == [66] * 4 and len(dataset) == 44
        assert steps.terminated.nonzero().item() == 10 and steps.next_obs[10, 0] == 11


def test_environments_that_count_their_own_episodes_and_files_that_were_joined(load):
    in_turn = np.arange(48).reshape(2, 24).T.ravel()
    check(load(BASE | {"worker": EPISODE // 2, "episode": EPISODE % 2, "step": STEP}, in_turn))
    check(load(BASE | {"run_id": EPISODE // 2, "env": EPISODE % 2, "step": np.arange(48)}, BY_TIME))
    check(load(BASE | {"episode": EPISODE % 2}))


@pytest.mark.parametrize("labels", [{}, {"robot": EPISODE + 7}])
def test_unlabelled_interleaving_is_refused_and_the_advice_works(load, labels):
    table = BASE | {"done": LAST} | labels
    with pytest.raises(ConfigError, match="columns.env=robot" if labels else "columns.num_envs=4") as error:
        load(table, BY_TIME)
    check(load(table, BY_TIME, columns=advice(error)[0]))


def test_buffers_with_an_axis_of_environments_and_lists_of_episodes(tmp_path):
    arrays = {"observations": np.c_[X, Y], "actions": STEP % 2, "rewards": X, "dones": LAST}
    batched = {key: each[BY_TIME].reshape(12, 4, *each.shape[1:]) for key, each in arrays.items()}
    np.savez(tmp_path / "log.npz", **batched)
    assert check(load_dataset(tmp_path / "log.npz")).reward.tolist() == X.tolist()
    for lists in (
        {"meta/episode_ends": [12, 24, 36, 48]},
        {"traj_lengths": [12] * 4},
        {"episode_starts": [0, 12, 24, 36]},
    ):
        np.savez(tmp_path / "log.npz", observations=NOISE, actions=STEP % 2, **lists)
        assert load_dataset(tmp_path / "log.npz").episode_starts.tolist() == [0, 11, 22, 33, 44]


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("fin", LAST, "terminated"),
        ("neu", FIRST, "first"),
        ("alive", ~LAST, "not_done"),
        ("lap", EPISODE, "episode"),
        ("t", STEP, "step"),
    ],
)
def test_a_marker_of_any_name_is_found_by_the_jumps(load, name, values, role):
    with pytest.raises(ConfigError, match=f"columns.{role}={name}") as error:
        load(BASE | {name: values}, max_episode_steps=500)
    check(load(BASE | {name: values}, columns=advice(error)[0]))
    assert len(load(BASE | {name: values}, columns=advice(error)[-1]).returns) == 1


def test_a_marker_is_found_by_its_name_where_nothing_jumps(load):
    with pytest.raises(ConfigError, match=r"columns\.done=game_over"):
        load({"obs": NOISE, "action": STEP % 2, "game_over": LAST})


@pytest.mark.parametrize("offset", [-3, -1, 1, 2])
@pytest.mark.parametrize("flag", ["timeouts", "dones"])
def test_no_transition_crosses_a_reset_whose_flag_is_misplaced(load, flag, offset):
    dataset = load(BASE | {flag: np.roll(LAST, offset)}, max_episode_steps=500)
    steps = steps_of(dataset)
    assert ((steps.next_obs - steps.obs)[~steps.terminated, 0] == 1).all()
    assert abs(offset) > 1 or len(dataset.returns) == 4


def test_unmarked_resets_are_cut_if_regular_and_else_refused(load):
    check(load(BASE))
    check(load(BASE, max_episode_steps=500))
    with pytest.raises(ConfigError, match="If the task itself jumps"):
        load(BASE | {"action": LAST})
    uneven = np.delete(np.arange(48), [11, 23, 22, 35, 34, 33, 32])
    with pytest.raises(ConfigError, match=r"step 10 \(line 12\): the observations jump.*trust_ends"):
        load(BASE, uneven)
    assert len(Dataset.from_arrays(X[uneven], STEP[uneven], trust_ends=True).returns) == 1


def played(task, mode, steps=400):
    """What a user's loop around a vector environment logs, and the transitions that really took place."""
    env = gym.make_vec(task, 1, "sync", {"autoreset_mode": mode}, max_episode_steps=25)
    obs, rows, real, is_void = env.reset(seed=0)[0], [], [], False
    env.action_space.seed(0)
    for _ in range(steps):
        action = env.action_space.sample()
        later, reward, terminated, truncated, info = env.step(action)
        rows.append((obs[0], action[0], reward[0], terminated[0], truncated[0], later[0]))
        real += [] if is_void else [(*obs[0], *info.get("final_obs", later)[0])]
        obs, is_void = later, mode == "NextStep" and (terminated | truncated)[0]
    return [np.array(each) for each in zip(*rows, strict=True)], set(real)


@pytest.mark.parametrize("task", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("with_next", [False, True])
def test_logs_of_environments_that_reset_themselves(task, mode, with_next):
    arrays, real = played(task, mode)
    steps = steps_of(Dataset.from_arrays(*arrays[: 5 + with_next]))
    found = np.hstack([steps.obs, steps.next_obs])[~steps.terminated]
    assert {tuple(each) for each in found} <= real and len(steps.reward) > 360


def test_a_gait_is_no_interleaving_and_a_move_on_a_grid_no_reset():
    random, time = np.random.default_rng(0), np.arange(600)
    phase = 2 * np.pi * time / 5.02 + random.uniform(0, 6, 6)[time // 100]
    assert (
        len(Dataset.from_arrays(np.c_[np.sin(phase), np.cos(phase)], time % 2, episodes=time // 100)) == 594
    )
    cells = np.cumsum(random.choice([-1, 1, -8, 8], 600))
    assert not Dataset.from_arrays(cells, time % 2, terminated=time == 599).record.notes


def test_flags_and_rewards_show_what_noisy_observations_cannot():
    random, time = np.random.default_rng(0), np.arange(400)
    obs, rewards = random.normal(size=(400, 3)), np.where(time % 21 == 20, 0, 1.0)
    assert Dataset.from_arrays(obs, time % 2, rewards, truncated=time % 21 == 19).reward.all()
    with pytest.raises(ConfigError, match="from 4 environments in turn"):
        Dataset.from_arrays(obs, time % 2, truncated=time // 4 % 10 == 9)


def test_a_task_that_jumps_by_itself_keeps_every_transition():
    time = np.arange(600)
    angle, speed, stock = (0.3 * time) % 6.28, np.sin(time / 9), 20 - (time + time // 100 * 7) % 17
    for obs in (np.c_[angle, speed], np.c_[stock] + 100.0 * (time // 100)[:, None]):
        assert len(Dataset.from_arrays(obs, time % 2, episodes=time // 100)) == 594


def test_names_in_camel_case(load):
    table = {"state0": X, "nextState0": X + 1, "action": STEP % 2, "EpisodeId": EPISODE, "isTerminal": LAST}
    assert check(load(table), width=1).next_obs[LAST, 0].tolist() == [12, 112, 212, 312]


FELL = LAST & (EPISODE < 2)


@pytest.mark.parametrize(
    ("marks", "choice"),
    [
        ({"episode": EPISODE, "game_over": FELL}, 0),
        ({"episode": EPISODE, "discount": 1.0 - FELL}, 0),
        ({"next_obs_0": X + 1, "next_obs_1": Y + 0.5, "dones_float": 1.0 * LAST, "masks": 1.0 - FELL}, 0),
        ({"done": LAST, "masks": 1.0 - FELL}, 0),
        ({"done": LAST, "time_limit": LAST & ~FELL}, 1),
    ],
)
def test_a_column_that_tells_the_kinds_of_ending_apart_is_not_passed_over(load, marks, choice):
    with pytest.raises(ConfigError, match="only in last steps") as error:
        load(BASE | marks)
    steps = check(load(BASE | marks, columns=advice(error)[choice]))
    assert steps.obs[steps.terminated, 0].tolist() == [11, 111]


def test_flags_that_add_nothing_to_the_ends_are_fields(load):
    assert not check(load(BASE | {"episode": EPISODE, "success": LAST & (EPISODE > 0)})).terminated.any()
    marks = {"episode": EPISODE, "terminated": FELL, "masks": 1.0 - FELL, "time_limit": LAST & ~FELL}
    assert check(load(BASE | marks)).terminated.sum() == 2


@pytest.mark.parametrize("marks", [{"done": LAST}, {"episode": EPISODE, "step": STEP, "done": LAST}])
def test_a_label_that_changes_within_episodes_is_no_environment(load, marks):
    assert len(check(load(BASE | marks | {"agent_id": STEP // 3 % 2})).reward) == 48


def test_next_observations_are_checked_against_the_following_rows(load):
    exact = X + 0.123456 + NOISE / 1000
    rounded = MARKED | {"obs_0": exact, "next_obs_0": np.roll(exact, -1).round(2)}
    assert len(load(rounded).returns) == 4
    with pytest.raises(ConfigError, match="repeat the observation") as error:
        load(table := MARKED | {"obs_0": X, "next_obs_0": X})
    check(load(table, columns={"next_obs": None}), width=1)
    with pytest.raises(ConfigError, match="obs_new_cases") as error:
        load(table := MARKED | {"obs_cases": X, "obs_new_cases": NOISE})
    check(load(table, columns=advice(error)[1]))


@pytest.mark.parametrize("order", [slice(None, None, -1), np.random.default_rng(0).permutation(48)])
def test_rows_that_a_clock_shows_out_of_order_are_refused(load, order):
    table = BASE | {"episode": EPISODE, "t": STEP}
    check(load(table))
    with pytest.raises(ConfigError, match="t often runs backwards"):
        load(table, order)


def test_time_outs_that_are_never_set_are_not_believed(load):
    table = BASE | {"timeouts": np.zeros(48)}
    check(load(table))
    with pytest.raises(ConfigError, match="truncated=null"):
        load(table, max_episode_steps=12)
    check(load(table, max_episode_steps=12, columns={"truncated": None}))


def test_an_unlabelled_row_of_means_is_refused(load):
    with pytest.raises(ConfigError, match="summary"):
        load({name: np.append(each, each.mean()) for name, each in BASE.items()})


def test_a_time_limit_shows_in_the_steps_at_its_multiples_together():
    env, places = gym.make("Taxi-v4"), []
    actions = np.random.default_rng(0).integers(
        4, size=(20, 50)
    )  # the taxi only drives, so nothing terminates
    for seed, episode in enumerate(actions):
        places += [env.reset(seed=seed)[0], *(env.step(action)[0] for action in episode[:-1])]
    with pytest.raises(ConfigError, match="max_episode_steps=50"):
        Dataset.from_arrays(places, actions.ravel())
    assert len(Dataset.from_arrays(places, actions.ravel(), max_episode_steps=50).returns) == 20


def test_the_coming_change_is_a_leak_and_the_last_one_is_not(load):
    table = MARKED | {"obs_x": X, "obs_y": NOISE}
    check(load(table | {"obs_delta_y": np.diff(NOISE, prepend=0)}), width=3)
    with pytest.raises(ConfigError, match="obs_delta_y") as error:
        load(table := table | {"obs_delta_y": np.diff(NOISE, append=0)})
    check(load(table, columns=advice(error)[0]))


@pytest.mark.filterwarnings("error")
def test_a_daily_cycle_is_no_time_limit():
    steps = np.arange(2000)
    observations = np.c_[steps % 96, np.sin(steps * np.pi / 48), np.cos(steps / 15.3), np.full(2000, 0.1)]
    for columns in (slice(None), slice(1, 2)):
        assert len(Dataset.from_arrays(observations[:, columns], steps % 2).returns) == 1


def test_a_run_goes_on_with_a_file_that_reads_differently(load, tmp_path):
    table, options = MARKED | {"obs_0": X, "new_obs_0": X + 1}, {"run_dir": tmp_path / "run", "device": "cpu"}
    config = BC.Config(hidden=(4,), batch_size=4)
    BC(load(table, columns={"next_obs": None}), config, **options).learn(2)  # as the first release read it
    with pytest.raises(ConfigError, match="allow_code_change=true"):
        BC(load(table), config, **options)
    assert BC(load(table), config, allow_code_change=True, **options).learn(4)["steps"] == 4
