"""What holds for every search, on a problem that needs no environment."""

import io

import numpy as np
import pytest
import torch
from runs import assert_identical

from scoutrl.algos import SEARCHES
from scoutrl.algos.qd import STAX, TAXONS
from scoutrl.core import ConfigError, TrainingError

PICTURES = {"frame_size": 8, "channels": (4,), "code_size": 3, "population": 12, "epochs": 3}
SETTINGS = {
    "ns": {"population": 60},
    "map_elites": {"archive": "cvt", "centroids": 20, "line_std": 0.2},
    "cma_me": {"emitters": 2},
    "cma_mae": {"emitters": 2},
    "serene": {"population": 12, "chunk": 100},
    "taxons": PICTURES | {"train_every": 7},
    "stax": PICTURES | {"chunk": 100},
}


def build(name, **settings):
    method = SEARCHES[name]
    return method(4, method.Config(**SETTINGS[name] | settings), ranges=[(-5, 5)] * 2, seed=3)


def results(search):
    solutions = search.ask()
    places = solutions[:, :2].copy()
    if isinstance(search, STAX | TAXONS):
        pixels = np.mgrid[-4:4, -4:4].T + 0.5
        spots = np.exp(-np.square(pixels - places[:, None, None]).sum(3) / 4)
        places = (255 * spots[..., None].repeat(3, 3)).astype(np.uint8)
    return solutions.sum(1), places


def advance(search, generations):
    for _ in range(generations):
        search.tell(*results(search))


def stored(search):
    file = io.BytesIO()
    torch.save(search.state_dict(), file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("name", SETTINGS)
def test_a_search_that_is_reloaded_at_every_step_goes_on_bit_for_bit(name):
    steady, reloaded = build(name), build(name)
    for generation in range(45):
        advance(steady, 1)
        if generation % 2:
            reloaded.ask()
        state, reloaded = stored(reloaded), build(name)
        reloaded.load_state_dict(state)
        advance(reloaded, 1)
    assert_identical(stored(steady), stored(reloaded))
    assert name not in ("serene", "stax") or steady.emitters


@pytest.mark.parametrize("name", SETTINGS)
def test_bad_results_are_refused_and_change_nothing(name):
    search = build(name)
    with pytest.raises(TrainingError, match=r"needs an ask\(\)"):
        search.tell([0.0], [[0.0, 0.0]])
    advance(search, 2)
    (fitness, places), before = results(search), stored(search)
    faults = [
        (
            TrainingError,
            "fitness must be finite, but row 1",
            np.where(fitness == fitness[1], np.nan, fitness),
            places,
        ),
        (ConfigError, "fitness must have shape", fitness[:, None], places),
        (ConfigError, "must be an array of numbers", ["high"] * len(fitness), places),
        (ConfigError, "shape", fitness, places[1:]),
        (ConfigError, "shape", fitness, places[:, :1]),
        ((ConfigError, TrainingError), "finite|uint8", fitness, places + np.inf),
    ]
    for error, message, *told in faults:
        with pytest.raises(error, match=message):
            search.tell(*told)
    assert_identical(stored(search), before)
    with pytest.raises(ValueError, match="read-only"):
        search.ask()[0] = 0
    search.tell(torch.tensor(fitness), torch.tensor(places))
    with pytest.raises(TrainingError, match="only once"):
        search.tell(fitness, places)


def kept_tables(search):
    emitters = [*getattr(search, "emitters", []), *getattr(search, "running", [])]
    own = [part for emitter in emitters for part in (emitter.founder, emitter.most_novel, emitter.novel)]
    archives = search.references() if isinstance(search, STAX) else [search.archive]
    return [search.parents, *own], archives


def test_stax_trains_on_schedule_and_then_describes_everything_anew():
    search, trained_after = build("stax", lr=0.02), []
    while search.chunks < 7:
        advance(search, 1)
        if search.trainings > len(trained_after):
            trained_after.append(search.chunks)
    assert trained_after == [1, 3, 6] and search.emitters
    tables, archives = kept_tables(search)
    for table in [*tables, *(archive.table for archive in archives)]:
        if table:
            fresh = search.autoencoder.describe({"frames": table["frames"]})
            np.testing.assert_allclose(table["descriptors"], fresh["descriptors"], atol=1e-5)


def test_the_autoencoder_learns_and_a_frozen_one_does_not():
    learning, frozen = (build("taxons", lr=0.02, epochs=epochs, channels=(8,)) for epochs in (40, 0))
    for search in (learning, frozen):
        advance(search, 8)
    frames = learning.parents["frames"][:, 0]
    errors = [
        np.square(each.autoencoder.reconstruct(frames) - frames.astype(float)).mean()
        for each in (learning, frozen)
    ]
    assert errors[0] < 0.5 * frames.var(0).mean() and errors[1] > frames.var(0).mean()


@pytest.mark.parametrize("name", ["taxons", "stax"])
def test_pictures_stay_within_their_memory(name):
    search, limit = build(name, frame_megabytes=0.04, epochs=0), 0.04 * 2**20
    for _ in range(150):
        advance(search, 1)
        tables, archives = kept_tables(search)
        tables += [
            *getattr(search, "unseen", []),
            getattr(search, "children", {}),
            *(each.rows for each in archives),
        ]
        assert sum(table["frames"].nbytes for table in tables if table) <= limit
    assert search.evaluations * 8 * 8 * 3 > 5 * limit
    with pytest.raises(ConfigError, match="frame_megabytes must be at least"):
        build(name, frame_megabytes=0.001)


def test_taxons_copies_its_best_over_its_worst_by_novelty_and_later_by_surprise_too():
    search, by_surprise = build("taxons", archived=2, train_every=10, epochs=0), []
    for _ in range(30):
        surprise = search.autoencoder.describe({"frames": results(search)[1][:, None]})["surprise"]
        solutions = search.ask()
        advance(search, 1)
        parents = search.parents["solutions"]
        assert len(parents) == 12 and (parents[:2] == parents[2:4]).all()
        assert (parents[:2] == search.archive.solutions[-2:]).all()
        by_surprise.append((parents[2:] == solutions[np.argsort(-surprise, kind="stable")[:10]]).all())
    assert not any(by_surprise[:10]) and 4 < sum(by_surprise) < 16
