import gzip
import re
from types import SimpleNamespace

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from gymnasium import spaces

from scoutrl.core import ConfigError, ScoutError, StorageError
from scoutrl.core.datasets import load_dataset


def numbered(prefix, values):
    return {f"{prefix}_{index}": column for index, column in enumerate(values.T)}


@pytest.fixture
def table(sample):
    ending = {"reward": sample.reward, "terminated": sample.terminated, "truncated": sample.truncated}
    return {
        "episode": sample.episode,
        **numbered("obs", sample.obs),
        **numbered("action", sample.action),
        **ending,
    }


def as_text(table):
    rows = [table, *zip(*table.values(), strict=True)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.fixture
def load(tmp_path):
    def load(contents, name="log.csv", **options):
        contents = as_text(contents) if isinstance(contents, dict) else contents
        (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return load_dataset(tmp_path / name, **options)

    return load


def european(text):
    return text.replace(",", ";").replace(".", ",")


SPELLINGS = {
    "clean": lambda text: text,
    "semicolons and decimal commas": european,
    "tabs": lambda text: text.replace(",", "\t"),
    "quoted decimal commas": lambda text: re.sub(
        r"(\d+)\.(\d+)", r"\1#\2", re.sub(r"[^,\n]+", r'"\g<0>"', text)
    ).replace("#", ","),
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "a title in Latin-1": lambda text: ("Gerät 3, obs, action log\n\nsep=;\n" + european(text)).encode(
        "latin-1"
    ),
    "blank rows": lambda text: text.replace("\n2,", "\n\n  \n" + "," * 16 + "\n,,\n2,") + "\n\n",
    "comments": lambda text: "# " + text.replace("\n3,", "\n# a pause\n3,"),
    "a repeated header": lambda text: text.replace("\n2,", f"\n{text.splitlines()[0]}\n2,", 1),
    "upper case": str.upper,
    "other names": lambda text: re.sub(r"obs_(\d+)", r"Obs[\1]", text).replace("reward", "Reward (EUR)"),
    "yes and no": lambda text: text.replace("True", "yes").replace("False", "No"),
    "1 and 0": lambda text: text.replace("True", "1").replace("False", "0.0"),
    "spaces": lambda text: text.replace(",", " , "),
    "a trailing delimiter": lambda text: text.replace("\n", ",\n"),
    "one that trails only the rows": lambda text: text.replace("e\n", "e,\n"),
    "no last newline": str.strip,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_transitions(sample, table, load, spelling):
    dataset = load(SPELLINGS[spelling](as_text(table)))
    sample.check(dataset, successors=False)
    assert list(dataset.fields) == ["obs"] and len(dataset.warnings) == 1


def test_a_compressed_table(sample, table, load):
    sample.check(load(gzip.compress(as_text(table).encode()), "log.csv.gz"), successors=False)


def test_obs_10_follows_obs_9_whatever_the_order_of_the_columns(sample, table, load):
    sample.check(load(dict(sorted(table.items()))), successors=False)
    sample.check(load(dict(reversed(table.items()))), successors=False)


def test_named_columns_keep_the_order_of_the_file(load):
    dataset = load("obs_x,obs_angle,action_steer,action_log_prob\n1,2,0.5,-3\n3,4,0.25,-3\n")
    assert dataset.read(torch.tensor([0])).obs.tolist() == [[1, 2]] and dataset.action.tolist() == [[0.5]]
    assert "obs_x, obs_angle" in dataset.describe() and "action_log_prob" in dataset.fields


def test_next_observation_columns(sample, table, load):
    dataset = load(
        table | numbered("next_obs", sample.next_obs) | {"time": sample.step, "next_time": sample.step + 1}
    )
    sample.check(dataset)
    assert dataset.read(torch.arange(19), ["time"]).next_fields["time"].tolist() == list(sample.step + 1)


@pytest.mark.parametrize("flags_in_last_row", [False, True])
@pytest.mark.parametrize("with_episodes", [False, True])
def test_a_last_row_that_holds_only_the_observation(sample, table, load, flags_in_last_row, with_episodes):
    ends = np.flatnonzero(sample.terminated | sample.truncated)
    finals = numbered("obs", sample.next_obs[ends]) | {"episode": np.arange(4)}
    if flags_in_last_row:
        finals |= {name: table[name][ends] for name in ("terminated", "truncated")}
        table |= dict.fromkeys(("terminated", "truncated"), np.zeros(19, bool))
    table = {
        name: np.insert(each.astype("U20"), ends + 1, finals.get(name, "")) for name, each in table.items()
    }
    sample.check(load({name: each for name, each in table.items() if with_episodes or name != "episode"}))


def test_other_names_can_be_mapped(sample, table, load):
    text = as_text(table).replace("obs_", "Sensor ").replace("action_", "u").replace("reward", "score")
    with pytest.raises(ConfigError, match=r"columns\.obs=.*It has: episode, Sensor 0"):
        load(text)
    columns = {"obs": "sensor *", "action": ["u0", "u1"], "reward": "Score"}
    sample.check(load(text, columns=columns), successors=False)
    keys = {"a": ["Sensor 0", "Sensor 1"], "b": [f"sensor_{index}" for index in range(2, 11)]}
    dataset = load(text, columns=columns | {"obs": keys})
    sample.check(dataset, successors=False)
    assert dataset.observation_space["b"].shape == (9,)
    with pytest.raises(ConfigError, match=r"no column 'scor'.*Did you mean score"):
        load(text, columns=columns | {"reward": "scor"})
    with pytest.raises(ConfigError, match="Did you mean reward"):
        load(text, columns={"rewad": "score"})


def test_columns_are_shared_out_among_the_keys_of_a_given_space(load):
    space = spaces.Dict(goal=spaces.Box(-9, 9, (2,), np.float64), goal_seen=spaces.Discrete(2))
    dataset = load(
        "obs_goal_seen,obs_goal_1,obs_goal_0,action\n1,0.1,0.2,0\n0,3,4,1\n", observation_space=space
    )
    obs = dataset.read(torch.tensor([0])).obs
    assert (obs["goal"].tolist(), obs["goal_seen"].tolist()) == ([[0.2, 0.1]], [1])


def test_integer_actions_are_choices_and_real_ones_stay_real(load):
    integers, reals = (
        "obs,action\n" + "".join(f"0.5,{each}{point}\n" for each in (1, -1, 0)) for point in ("", ".0")
    )
    assert load(integers).action_space == spaces.Discrete(3, start=-1)
    assert load(integers, action_space=spaces.Box(-1, 1, (1,))).action.tolist() == [[1.0], [-1.0]]
    assert load(reals).action_space == load(european(reals)).action_space == spaces.Box(-1, 1, (1,))
    assert "columns.action_space=discrete" in load(reals).describe()
    assert load(reals, columns={"action_space": "discrete"}).fingerprint == load(integers).fingerprint
    powers = parquet({"obs": [0.1, 0.2], "action_0": [18.0, 6.0], "action_1": [0.0, 50.0]})
    assert load(powers, "log.parquet").action_space == spaces.Box(np.float32([6, 0]), np.float32([18, 50]))


@pytest.mark.parametrize("label", ["#{}", "# run {}"])
def test_a_label_that_begins_with_a_hash_is_no_comment(sample, table, load, label):
    table["episode"] = [label.format(each) for each in sample.episode]
    text = as_text(table).replace("\n#", "\n# a note" + ", and more" * 16 + "\n#", 1)
    sample.check(load(text), successors=False)
    sample.check(load({"tag": ["#a", "b"] * 9 + ["#c"]} | table), successors=False)


def test_a_row_that_was_commented_out_stays_out(sample, table, load):
    text = as_text(table)
    sample.check(load(text + "#" + text.splitlines()[4]), successors=False)


@pytest.mark.parametrize("label", ["Total", "TOTAL:", "Grand Total", "3 Total", "Mean", "Σ", "Итого", ""])
@pytest.mark.parametrize("first", ["episode", "note"])
def test_a_row_of_totals_is_left_out_or_refused(sample, table, load, label, first):
    table = {first: table["episode"]} | table
    sums = {name: np.append(each, each.sum()) for name, each in table.items()}
    sums |= {
        "terminated": np.append(table["terminated"], True),
        "truncated": np.append(table["truncated"], False),
    }
    sums[first] = [*map(str, table[first]), label]
    if label.isascii() and label:
        sample.check(load(sums), successors=False)
    else:
        with pytest.raises(ConfigError, match=r"line 21.*(summary|is empty)"):
            load(sums)


@pytest.mark.parametrize(
    "units", ["-,m,m/s,N,EUR", ",[m],[1/s],[N],", "id,(m),m s^-1,1,T", "a,b,c,d,e\n,m,m,,"]
)
def test_a_row_of_units_is_part_of_the_header(load, units):
    header, rows = "episode,obs_x,obs_v,action,reward\n", "0,1.5,2,0.5,1\n0,2.5,3,0.25,0\n0,3.5,1,0.5,2\n"
    clean, dataset = load(header + rows), load(f"{header}{units}\n{rows}")
    assert (dataset.fingerprint, dataset.warnings) == (clean.fingerprint, clean.warnings)


def test_other_numeric_columns_are_fields(sample, table, load):
    extra = {"": np.arange(19), "X Velocity": sample.reward, **numbered("qpos", sample.obs[:, :2])}
    extra |= {"note": ["fine"] * 19, "date": ["01.02.2024"] * 19, "battery": [1] * 18 + ["low"]}
    dataset = load(table | extra)
    assert {name: each.shape for name, each in dataset.fields.items()} == {
        "obs": (11,),
        "x_velocity": (),
        "qpos": (2,),
    }
    assert "(line 20): battery is 'low'" in dataset.warnings[0]


def test_rows_are_put_in_order(sample, table, load):
    by_time = np.argsort(sample.step, kind="stable")  # as parallel environments log them
    table["episode"] = np.array(["d", "a", "c", "b"])[sample.episode]
    dataset = load({name: each[by_time] for name, each in table.items()})
    sample.check(dataset, successors=False)
    assert "grouped" in dataset.warnings[0]
    backwards = np.lexsort((-sample.step, sample.episode))
    sample.check(
        load({name: each[backwards] for name, each in (table | {"step": sample.step}).items()}), False
    )
    del table["episode"], table["truncated"]
    sample.check(load(table | {"step": sample.step}), successors=False)


def test_no_transition_spans_missing_rows(sample, table, load):
    dataset = load({name: np.delete(each, 7) for name, each in (table | {"step": sample.step}).items()})
    assert (
        dataset.episode_starts.tolist() == [0, 4, 6, 7, 10, 15] and "rows are missing" in dataset.warnings[0]
    )


def test_arrays_in_cells(sample, table, load):
    table = {name: each for name, each in table.items() if "_" not in name}
    table["obs"] = [f'"{np.array2string(row, precision=4)}"' for row in sample.obs]
    table["action"] = [f'"[{row[0]!s}, {row[1]!s}]"' for row in sample.action]
    sample.check(load(table), successors=False)


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("obs_3", "NaN", r"episode 1, step 2 \(line 12\): obs_3 is nan"),
        ("obs_3", "", r"episode 1, step 2 \(line 12\): obs_3 is nan"),
        ("action_1", "inf", r"episode 1, step 2 \(line 12\): action_1 is inf"),
        ("reward", "high", r"episode 1 \(line 12\): reward is 'high', which is not a number"),
        ("reward", '"1,234.5"', r"episode 1 \(line 12\): .*thousands separators"),
        ("reward", '"1,234"', r"episode 1 \(line 12\): .*decimal mark is '\.'"),
        ("terminated", "2", r"episode 1, step 2 \(line 12\): terminated is 2"),
        ("terminated", "True", r"episode 1, step 2 \(line 12\): terminated is true, but the episode goes on"),
        ("episode", "", "line 12: episode is empty"),
        ("reward", "1,2", "line 12, has 18 cells instead of 17"),
    ],
)
def test_a_bad_cell_is_refused_with_its_place(table, load, column, cell, message):
    table[column] = [cell if row == 6 else value for row, value in enumerate(table[column])]
    with pytest.raises(ScoutError, match=rf"log\.csv, {message}"):
        load("A title\n\n" + as_text(table).replace("\n1,", "\n\n \n1,", 1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("obs;action\n1,234;0\n12;1\n", "whether the comma is a decimal mark"),
        ("obs_0,OBS_0,action\n1,2,0\n", "more than one column named obs_0"),
        ("obs_0,obs_1,next_obs_0,action\n1,2,3,0\n", "2 observation columns, but 1"),
        ("episode,step,obs,action\n0,0,1,0\n0,0,1,0\n", r"\(line 3\): step repeats"),
        ("step,obs,action\n2,1,0\n1,2,0\n0,3,1\n", "backwards"),
        ('obs,action\n"[1, 2]",0\n"[3]",1\n', "line 3: obs has 1 values, but 2"),
        ("obs,action\n1,0\n2,\n3,1\n", r"\(line 3\): action is nan"),
        ("1,2,0\n3,4,1\n", "no header"),
        ("obs,action\n", "no transitions"),
        ("obs,action", "no transitions"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(load, text, message):
    with pytest.raises(ConfigError, match=message):
        load(text)


@pytest.mark.parametrize("lost", [3, 6, 30])
def test_a_table_that_is_cut_off_is_refused(table, load, lost):
    with pytest.raises(ScoutError, match=r"log\.csv.*line 20"):
        load(as_text(table)[:-lost])


def test_a_table_that_does_not_fit_the_spaces(table, load):
    with pytest.raises(ConfigError, match=r"log\.csv: obs_0 to obs_10 has shape \(11,\)"):
        load(table, observation_space=spaces.Box(-9, 9, (4,)))
    with pytest.raises(ConfigError, match=r"episode b, step 1 \(line 5\): action is 2, outside"):
        load("episode,obs,action\na,0,1\na,0,1\nb,0,0\nb,0,2\n", action_space=spaces.Discrete(2))


def test_lines_are_counted_across_batches(load):
    rows = [f"{row // 100};{row};{row % 2}\n" + " \n" * (row % 5000 == 0) for row in range(60_000)]
    dataset = load("episode;obs;action\n" + "".join(rows) + "599;0,5;1\n")
    assert len(dataset) == 60_001 - 600 and dataset.read(torch.tensor([59_400])).next_obs.item() == 0.5
    with pytest.raises(ConfigError, match=r"episode 599, step 100 \(line 60014\)"):
        load("episode;obs;action\n" + "".join(rows) + "599;nan;1\n")


def parquet(columns, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, **options)
    return sink.getvalue().to_pybytes()


def test_parquet_gives_what_csv_gives(sample, table, load):
    dataset = load(parquet(table, row_group_size=5), "log.parquet")
    sample.check(dataset, successors=False)
    assert dataset.fingerprint == load(table).fingerprint


def test_parquet_with_lists_structs_and_images(sample, table, load):
    table = {name: each for name, each in table.items() if "_" not in name} | {"action": list(sample.action)}
    sample.check(load(parquet(table | {"observation": list(sample.obs)}), "log.parquet"), successors=False)
    kind = pa.struct({"arm": pa.list_(pa.float32()), "camera": pa.list_(pa.list_(pa.uint8(), 8))})
    obs = [
        {"arm": row, "camera": [[step] * 8] * 9} for row, step in zip(sample.obs, sample.step, strict=True)
    ]
    dataset = load(parquet(table | {"obs": pa.array(obs, kind)}), "log.parquet")
    assert dataset.observation_space["camera"] == spaces.Box(0, 255, (9, 8), np.uint8)
    assert dataset.read(torch.tensor([1])).next_obs["camera"].unique().tolist() == [2]


def test_a_bad_parquet_file_is_refused(table, load, monkeypatch):
    with pytest.raises(ConfigError, match=r"episode 1, step 1 \(row 5\): reward is nan"):
        load(parquet(table | {"reward": pa.array(table["reward"], mask=np.arange(19) == 5)}), "log.parquet")
    with pytest.raises(StorageError, match="cut off"):
        load(parquet(table)[:-50], "log.parquet")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    for name, contents in (("log.parquet", parquet(table)), ("log.csv", table)):
        with pytest.raises(StorageError, match=f"{name} needs .* of memory"):
            load(contents, name)


@pytest.mark.parametrize(
    "header",
    [
        "obs_x,obs_y,action,obs_y_next,obs_x_next,is_terminal,action_value",
        "obs_x,obs_y,action,next_state_y,next_state_x,is_done,other",
    ],
)
def test_successors_are_paired_by_name_and_never_join_the_observation(header, load):
    steps = load(f"{header}\n1,2,0,4,3,0,9\n#7,7,1,7,7,1,9\n3,4,1,6,5,1,9\n").read(torch.arange(2))
    assert (steps.obs.tolist(), steps.next_obs.tolist()) == ([[1, 2], [3, 4]], [[3, 4], [5, 6]])
    assert steps.action.tolist() == [0, 1] and steps.terminated.tolist() == [False, True]


def test_the_next_state_does_not_follow_the_observation(load):
    data = load("obs,state,next_state,action,done\n1,7,8,0,0\n2,8,9,1,1\n")
    assert data.read(torch.arange(1)).next_obs.tolist() == [[2]]


@pytest.mark.parametrize("rows", range(40, 50))
def test_a_row_of_means_is_refused_beside_a_constant_column(load, rows):
    values = np.random.default_rng(rows).random((rows, 4))
    values[:, 2] = 0.1
    lines = [",".join(map(str, row)) for row in (*values, values.mean(0))]
    with pytest.raises(ConfigError, match="summary"):
        load("\n".join(["obs_0,obs_1,obs_2,action", *lines]))


def test_steps_alone_show_missing_and_repeated_rows(load):
    def rows(*steps):
        return "step,obs,action\n" + "".join(f"{step},{step},0\n" for step in steps)

    warnings = " ".join(load(rows(0, 1, 2, 6, 7, 0, 1, 2)).warnings)
    assert "rows are missing" in warnings and "The first: episode " in warnings
    with pytest.raises(ConfigError, match="repeats the row before"):
        load(rows(0, 1, 1, 2, 0, 1))


@pytest.mark.parametrize(
    ("flag", "limit", "doubt"), [(0, 1, "although the time limit"), (1, 2, "counts as terminated")]
)
def test_flags_that_contradict_the_time_limit_are_doubted(flag, limit, doubt, load):
    text = "obs,action,terminated,truncated\n" + f"1,0,0,0\n2,1,{flag},1\n" * 3
    assert doubt in " ".join(load(text, max_episode_steps=limit).warnings)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_names_and_labels_with_accents_in_any_encoding(load, encoding):
    text = "Gerät 3, Halle; 2\nepisode;Größe (°C);action\né;1,5;0\né;2,5;1\nè;7,5;1\nè;8,5;0\n"
    dataset = load(text.encode(encoding), columns={"obs": "Größe"})
    assert dataset.read(torch.arange(len(dataset))).next_obs.tolist() == [[2.5], [8.5]]


@pytest.mark.parametrize("encoding", ["gbk", "cp1251", "shift_jis", "utf-16-be"])
def test_notes_in_other_code_pages_spoil_nothing(sample, table, load, encoding):
    text = "\ufeff" * ("utf" in encoding) + "Тест, 1\n" * 40 + as_text(table | {"note": ["Возврат"] * 19})
    sample.check(load(text.encode(encoding)), successors=False)


def test_a_cost_is_negated_by_a_minus_and_is_warned_of_without(load):
    log = "obs,action,Cost (€),terminated\n0.5,0,2,0\n0.7,1,3,1\n"
    negated = load(log, columns={"reward": "-cost"})
    assert negated.reward.tolist() == [-2, -3]
    assert "minus Cost (€)" in negated.describe() and "maximised" not in negated.describe()
    assert "Cost (€) will be maximised" in load(log, columns={"reward": "cost"}).describe()
    with pytest.raises(ConfigError, match="only a reward can be negated"):
        load(log, columns={"terminated": "~terminated"})
