import collections

import numpy as np
import pytest
import torch
from gymnasium import spaces
from reward_support import bound, feed, rollout

from scoutrl.algos import PPO
from scoutrl.core import ConfigError, Field
from scoutrl.rewards import Count, EpisodicCount, GlobalCount, Visits
from scoutrl.rewards.bonuses.counts import count_arrivals, count_arrivals_on_host
from scoutrl.rewards.bonuses.keys import hash_codes, hash_on_host
from scoutrl.rewards.bonuses.table import CountTable

CPU = torch.device("cpu")
A, B = 3, 4


def one_at_a_time(reward, states, ends):
    return [feed(reward, rollout([[s]], ended=[[e]])).item() for s, e in zip(states, ends, strict=True)]


@pytest.mark.parametrize(
    ("reward", "expected"),
    [
        (GlobalCount(1), [1, 1, 2**-0.5, 3**-0.5]),
        (EpisodicCount(1, first_visit=True), [1, 1, 0, 1]),
        (Count(1, normalize="none"), [1, 1, 0, 3**-0.5]),
    ],
)
def test_counts_across_a_reset(reward, expected):
    assert one_at_a_time(bound(reward, num_envs=1), [A, B, A, A], [0, 0, 1, 0]) == pytest.approx(expected)


def test_a_stored_step_is_scored_by_the_present_count():
    count, step = bound(GlobalCount(1), num_envs=1), rollout([[A]])
    for _ in range(4):
        feed(count, step)
    assert count.score(step.flatten()).tolist() == count.score(step.flatten()).tolist() == [0.5]


@pytest.mark.parametrize("through_host", [False, True])
def test_the_table_equals_a_dictionary(through_host):
    generator, table, counts = (
        torch.Generator().manual_seed(0),
        CountTable(4000, CPU, ""),
        collections.Counter(),
    )
    pool = torch.randint(-(2**62), 2**62, (2000,), generator=generator) | 1
    for _ in range(10):
        keys = pool[torch.randint(1900, (500,), generator=generator)]
        table.add_through_host(keys, table._buckets(keys)) if through_host else table.add(keys)
        counts.update(keys.tolist())
    assert table(pool).tolist() == [counts[key] for key in pool.tolist()]
    assert torch.equal(table.read_in_torch(pool), table(pool))
    assert (table.size, table.uncounted) == (len(counts), 0)


def test_both_forms_of_the_hash_agree():
    generator = torch.Generator().manual_seed(0)
    values = torch.randint(-255, 256, (50, 12), generator=generator)
    codes = [values[:, :5].abs().byte(), values[:, 5:8].float(), values[:, 8:10] > 0, values[:, 10:]]
    multipliers = 2 * torch.randint(2**62, (12,), generator=generator) + 1
    assert torch.equal(hash_on_host(codes, multipliers), hash_codes(codes, multipliers))


@pytest.mark.parametrize(("memory", "most"), [(5, 5), (70, 2), (70, 70)])
def test_both_forms_of_the_episodic_count_agree_also_once_the_ring_is_full(memory, most):
    generator = torch.Generator().manual_seed(0)
    state = [torch.zeros(4, size, dtype=torch.int64) for size in (memory, 1)]
    arrays = [each.numpy().copy() for each in state]
    for _ in range(100):
        keys = torch.randint(1, memory, (4,), generator=generator)
        ended = torch.rand(4, generator=generator) < 0.5 / memory
        visits = keys[None].numpy().copy()
        count_arrivals_on_host(*arrays, keys[None].numpy(), ended[None].numpy(), most, visits)
        assert visits[0].tolist() == count_arrivals(*state, keys, ended, most).tolist()
        assert [each.tolist() for each in arrays] == [each.tolist() for each in state]


def test_a_full_table_says_so_once_and_forgets_its_rarest_states(caplog):
    count = bound(GlobalCount(1, capacity=3), num_envs=1)
    bonuses = one_at_a_time(count, [0, 0, 1, 2, 3, 3, 0], [0] * 7)
    assert bonuses == pytest.approx([1, 2**-0.5, 1, 1, 1, 2**-0.5, 3**-0.5])
    assert count.update(None) == {"count/states": 2, "count/uncounted_visits": 2}
    assert caplog.text.count("full at 3 states") == 1


def test_a_full_table_of_the_first_release_keeps_what_it_holds():
    count = bound(GlobalCount(1, capacity=3), num_envs=1)
    count.load_state_dict({key: each for key, each in count.state_dict().items() if key != "table.forgets"})
    assert one_at_a_time(count, [0, 1, 2, 3, 3, 0], [0] * 6) == pytest.approx([1, 1, 1, 1, 1, 2**-0.5])


def test_the_table_grows_up_to_its_bound_and_loads_at_any_size():
    table, copy = (CountTable(100_000, CPU, "", forgets=True) for _ in range(2))
    keys = torch.randint(-(2**62), 2**62, (30, 10_000), generator=torch.Generator().manual_seed(0)) | 1
    sizes = []
    for new in keys:
        table.add(torch.cat([keys[0], new]))
        sizes.append(table.keys.nbytes + table.counts.nbytes)
    assert sizes[0] < sizes[-1] == max(sizes) == 24 * 100_000
    copy.load_state_dict(table.state_dict())
    assert (copy(keys[0]) == 31).all() and copy(keys[-2]).float().mean() > 0.99 and not copy(keys[1]).any()


def distinct(space, states):
    count = bound(GlobalCount(), space, num_envs=1)
    feed(count, rollout(torch.as_tensor(np.array(states)).unsqueeze(1)))
    return count.table.size


def test_real_values_are_rounded_to_a_share_of_their_range():
    space = spaces.Box(np.float32([-1, -0.01]), np.float32([1, 0.01]))
    assert distinct(space, np.float32([[0, 0], [0.04, 0.0004]])) == 1
    assert distinct(space, np.float32([[0, 0], [0.06, 0], [0, 0.0006]])) == 3


def test_long_vectors_that_are_close_share_a_key():
    rng, space = np.random.default_rng(0), spaces.Box(-np.inf, np.inf, (30,))
    states = rng.normal(size=(20, 30)).astype(np.float32)
    assert distinct(space, states) == distinct(space, np.concatenate([states, states + 1e-5])) == 20


def test_images_ignore_faint_noise_but_not_a_moved_object():
    images = np.full((3, 48, 48, 3), 100, np.uint8)
    images[1, 5, 5], images[2, 20:24, 20:24] = 103, 255
    assert distinct(spaces.Box(0, 255, (48, 48, 3), np.uint8), images) == 2


def test_visits_are_mapped_wherever_they_fall():
    fields = {"x": Field(""), "y": Field("")}
    visits = bound(Visits(["x", "y"]), fields=fields)
    points = np.random.default_rng(0).normal(size=(20, 2, 1, 2)) * np.geomspace(1e-2, 50, 20).reshape(
        -1, 1, 1, 1
    )
    points = points.astype(np.float32)
    for index, (x, y) in enumerate(torch.tensor(points).float()):
        metrics = visits.update(rollout([[index % 5, 0]], next_fields={"x": x, "y": y}))
    counts, *edges = visits.grid()
    assert (counts == np.histogram2d(points[:, 0].ravel(), points[:, 1].ravel(), edges)[0]).all()
    assert (counts.sum(), metrics["distinct_states"]) == (40, 5)


def test_a_map_needs_two_numbers():
    with pytest.raises(ConfigError, match="hand holds 3"):
        bound(Visits("hand"), fields={"hand": Field("", (3,))})


def test_states_far_from_the_origin_and_many_fields_are_told_apart():
    cloud = 100 + torch.randn(500, 4, 12, generator=torch.Generator().manual_seed(0))
    hashed = bound(GlobalCount(), spaces.Box(-torch.inf, torch.inf, (12,)), num_envs=4)
    feed(hashed, rollout(cloud))
    assert hashed.table.size > 1000
    places = {"places": torch.cat([torch.arange(50.0).view(50, 1, 1), torch.ones(50, 1, 7)], 2)}
    named = bound(GlobalCount(fields=["places"]), fields={"places": Field("", (8,))}, num_envs=1)
    feed(named, rollout(torch.zeros(50, 1), fields=places, next_fields=places))
    assert named.table.size == 50


def test_a_second_agent_cannot_wipe_the_counts_of_the_first():
    PPO("CartPole-v1", reward=(reward := GlobalCount(capacity=10)))
    with pytest.raises(ConfigError, match="used already"):
        PPO("CartPole-v1", reward=reward)


HAND = {"agent_position": Field("", (2,)), "carried_object": Field("")}


def test_an_event_counts_as_16_first_arrivals_once_in_an_episode():
    count = bound(Count(1, normalize="none"), fields=HAND, num_envs=1)
    carried = torch.tensor([-1.0, -1, 5, 5, 6, 5, -1]).view(-1, 1)
    before, after = (
        {"agent_position": torch.zeros(6, 1, 2), "carried_object": each}
        for each in (carried[:-1], carried[1:])
    )
    steps = rollout(torch.arange(6).view(6, 1), fields=before, next_fields=after)
    assert feed(count, steps).flatten().tolist() == [1, 16, 0, 16, 0, 0]


@pytest.mark.parametrize(
    ("arguments", "read"),
    [
        ({}, ("agent_position", "carried_object")),
        ({"event_fields": []}, ("agent_position",)),
        ({"episodic_fields": ["obs"]}, ()),
        ({"fields": ["obs"], "event_fields": "carried_object"}, ("carried_object",)),
    ],
)
def test_a_count_chooses_fields_only_where_none_were_given(arguments, read):
    assert bound(Count(**arguments), fields=HAND).fields == read


def test_a_stored_count_keeps_its_weight_fields_and_capacity():
    episodic = {"name": "episodic_count", "weight": 0.005, "fields": ["obs", "agent_position"]}
    lifelong = {"name": "global_count", "weight": 0.005, "capacity": 1000}
    stored = {"name": "count", "weight": 0.002, "parts": [episodic, lifelong]}
    count = bound(Count(), fields=HAND, stored=stored)
    assert (count.weight, count.calibration, count.fields) == (0.002, None, ("agent_position",))
    assert (count.parts[0].names, count.parts[1].capacity) == (("obs", "agent_position"), 1000)
