import dataclasses

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

from scoutrl.algos import PPO
from scoutrl.core import ConfigError
from scoutrl.core.run.metrics import read_metrics
from scoutrl.core.spaces import observation_leaves
from scoutrl.envs import list_environments, make, registry
from scoutrl.envs.crafter import ACHIEVEMENTS, crafter_score
from scoutrl.rewards.crafter_score import CrafterScore

if registry.installed("crafter"):
    import crafter

    from scoutrl.envs.crafter.fields import FIELDS, field_values
    from scoutrl.envs.crafter.game import KINDS, Game
    from scoutrl.envs.crafter.views import BLOCKS, SPRITES, Painter, local_view

needs_crafter = pytest.mark.skipif(not registry.installed("crafter"), reason="needs the crafter extra")
SYMBOLIC = {"observation": "symbolic"}
LEFT = 1


def twins(seed):
    """Our game and the package's, less the two things that keep a seed from deciding the package's."""
    theirs = crafter.Env(seed=seed)
    balance = theirs._balance_chunk
    theirs._balance_chunk = lambda chunk, objs: balance(chunk, sorted(objs, key=lambda o: o.pos.tolist()))
    theirs._obs = lambda: None
    theirs.reset()
    return Game(hash((seed, 1)) % (2**31 - 1)), theirs


def state(world):
    things = [(type(each), each.pos.tolist(), each.inventory) for each in world.objects]
    _, bits, position, *_ = world.random.get_state()
    return world._mat_map.tobytes(), things, world.daylight, bits.tobytes(), position


def their_picture(theirs, painter):
    games_own, theirs._world.random = theirs._world.random, np.random.RandomState()
    theirs._world.random.set_state(painter.random.get_state())
    picture = theirs.render()
    theirs._world.random = games_own
    return picture


@needs_crafter
def test_worlds_are_those_of_the_package():
    for seed in range(10, 14):
        ours, theirs = twins(seed)
        assert state(ours.world) == state(theirs._world)
    assert list(ACHIEVEMENTS) == crafter.constants.achievements == sorted(ACHIEVEMENTS)


@needs_crafter
@pytest.mark.parametrize(("seed", "place"), [(0, "grass"), (1, "path"), (2, "first"), (3, "last")])
def test_steps_pictures_and_fields_are_those_of_the_package(seed, place):
    (ours, theirs), painter, random = twins(seed), Painter(64), np.random.default_rng(seed)
    free = [cell for cell in np.ndindex(64, 64) if ours.world[cell][1] is None]
    start = {"first": free[0], "last": free[-1]}.get(place)
    start = start or next(cell for cell in free[2000:] if ours.world[cell][0] == place)
    for player in (ours.player, theirs._player):
        player.world.move(player, np.array(start))
    for step in range(330):  # a whole day, with supplies that keep the player alive and let it build
        if step % 30 == 0:
            for player in (ours.player, theirs._player):
                player.inventory.update({item: 9 for item in player.inventory if item != "energy"})
            theirs._last_health = 9
        action = random.choice([random.integers(17), random.integers(1, 6)])
        _, reward, _, info = theirs.step(action)
        assert ours.step(action) == reward
        assert state(ours.world) == state(theirs._world)
        if step % 5:
            continue
        expected = their_picture(theirs, painter)
        assert np.array_equal(painter(ours), expected)
        values, names = field_values(ours), [None, *KINDS[:12], "player", *KINDS[12:]]
        assert values.keys() == FIELDS.keys()
        assert values["inventory_wood"] == info["inventory"]["wood"]
        assert all(values[f"achievement_{name}"] == n for name, n in info["achievements"].items())
        front = info["player_pos"] + theirs._player.facing
        faced = names[np.pad(info["semantic"], 1)[tuple(front + 1)]]
        for kind in KINDS:
            layer = info["semantic"] if kind in KINDS[12:] else theirs._world._mat_map
            distances = np.abs(np.argwhere(layer == names.index(kind)) - info["player_pos"]).sum(1)
            assert values[f"distance_to_{kind}"] == distances.min(initial=128)
            assert values[f"facing_{kind}"] == (kind == faced)


@needs_crafter
def test_the_view_has_rows_from_the_top_and_shows_the_player_in_the_middle():
    game = Game(0)
    game.world[31, 32] = "tree"
    game.step(LEFT)
    view = local_view(game)
    assert (BLOCKS[view[3, 3, 0]], SPRITES[view[3, 4, 1]]) == ("tree", "player-left")


@needs_crafter
@pytest.mark.parametrize("observation", ["image", "symbolic"])
def test_it_follows_gymnasiums_rules(observation):
    check_env(gym.make("Crafter-v0", observation=observation, render_mode="rgb_array").unwrapped)


@needs_crafter
def test_neither_the_observation_nor_a_video_changes_the_episode():
    envs = [make("Crafter-v0", 1, seed=3, env_kwargs=kwargs) for kwargs in ({}, SYMBOLIC)]
    assert [[leaf.kind for leaf in observation_leaves(env.observation_space)] for env in envs] == [
        ["image"],
        ["grid", "vector", "categorical", "vector"],
    ]
    assert (envs[0].backend, envs[0].max_episode_steps) == ("gymnasium", 10_000)
    for env in envs:
        env.reset()
    deaths = 0
    for count, action in enumerate(torch.randint(17, (400, 1), generator=torch.Generator().manual_seed(0))):
        first, second = (env.step(action) for env in envs)
        for name in ("health", "distance_to_zombie", "player_position"):
            assert torch.equal(first.fields[name], second.fields[name])
        assert first.terminated == (first.fields["health"] == 0) and not first.truncated
        deaths += int(first.terminated)
        if count % 80 == 0:
            assert envs[1].render().shape == (432, 432, 3)
    assert deaths


@needs_crafter
def test_the_step_limit_truncates():
    with make("Crafter-v0", env_kwargs={"max_episode_steps": 2, **SYMBOLIC}) as env:
        env.reset()
        assert not env.step(torch.tensor([0])).truncated
        step = env.step(torch.tensor([0]))
        assert step.truncated and not step.terminated


@needs_crafter
def test_bad_input():
    with pytest.raises(ConfigError, match="Did you mean symbolic"):
        make("Crafter-v0", env_kwargs={"observation": "symbols"})
    env = gym.make("Crafter-v0")
    env.reset()
    with pytest.raises(ValueError, match="0 to 16, got -1"):
        env.step(-1)


def test_without_the_extra(monkeypatch):
    monkeypatch.setattr(registry, "installed", lambda package: False)
    with pytest.raises(ConfigError, match="needs the `crafter` extra"):
        make("Crafter-v0")
    assert "Crafter-v0" not in list_environments()["gymnasium"]


def test_the_score_is_a_geometric_mean_of_percentages():
    assert crafter_score([0] * 22) == 0
    assert crafter_score(dict.fromkeys(ACHIEVEMENTS, 1.0)) == pytest.approx(100)
    assert crafter_score([0.99] * 11 + [0] * 11) == pytest.approx(9)
    for rates in ([0.5] * 21, [50] * 22):
        with pytest.raises(ConfigError, match="from 0 to 1 for each of 22"):
            crafter_score(rates)


@needs_crafter
def test_a_run_logs_the_score_of_all_its_episodes(tmp_path):
    env = make("Crafter-v0", 2, env_kwargs={"max_episode_steps": 16, **SYMBOLIC})
    config = PPO.Config(rollout_steps=32, minibatch_size=64, epochs=1)
    agent = PPO(env, config, reward=(score := CrafterScore()), run_dir=tmp_path)
    agent.learn(128, eval_episodes=0)
    assert score.episodes == 8
    assert read_metrics(tmp_path / "metrics.jsonl")[-1]["crafter/score"] >= 0

    # Four more episodes: each step shows a diamond, which counts once for an episode.
    counts = torch.zeros(32, 2, 22)
    counts[..., ACHIEVEMENTS.index("collect_diamond")] = 3
    metrics = score.update(dataclasses.replace(agent.collector.rollout, next_fields={"achievements": counts}))
    assert metrics["crafter/collect_diamond"] == 4 / 12
    assert metrics["crafter/score"] == crafter_score([metrics[f"crafter/{name}"] for name in ACHIEVEMENTS])
