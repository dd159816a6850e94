import numpy as np
import pytest

from scoutrl.algos.qd import CMAMAE, CMAME, MapElites
from scoutrl.algos.qd.cma import Strategies
from scoutrl.algos.qd.elites import IMPROVED, NEW, REJECTED, Centroids, EliteArchive, Grid
from scoutrl.core import ConfigError

RANGES = np.array([[-1.0, 1.0], [0.0, 4.0]])


def archive(**options):
    return EliteArchive(Grid(RANGES, 4, ""), 3, **options)


def test_a_batch_is_judged_against_the_archive_before_it():
    elites, places = archive(floor=1.0), np.array([[-1.0, 0.0], [-0.9, 0.5], [1.0, 4.0]])
    assert elites.add(np.eye(3), np.array([2.0, 3.0, -5.0]), places).status.tolist() == [NEW] * 3
    verdict = elites.add(2 * np.eye(3), np.array([3.0, 2.5, -4.0]), places)
    assert verdict.status.tolist() == [REJECTED, REJECTED, IMPROVED]
    assert verdict.improvement.tolist() == [0, -0.5, 1]
    assert elites.solutions.tolist() == [[0, 1, 0], [0, 0, 2]]
    assert (elites.cells.tolist(), elites.coverage, elites.qd_score) == ([0, 15], 2 / 16, 2)


def test_a_huge_descriptor_lands_in_the_edge_cell():
    places = np.array([[1e12, -1e12], [-1e308, 1e308]])
    assert Grid(RANGES, 4, "").cell_of(places).tolist() == [12, 3]


@pytest.mark.parametrize("rate", [None, 0.1])
def test_verdicts_thresholds_and_elites_equal_pyribs(rate):
    ribs = pytest.importorskip("ribs.archives")
    grid = {"solution_dim": 3, "dims": (4, 4), "ranges": RANGES}
    annealing = {"learning_rate": rate, "threshold_min": -1.0} if rate else {}
    ours, theirs, best = (
        archive(floor=-1.0, learning_rate=rate),
        ribs.GridArchive(**grid, **annealing),
        ribs.GridArchive(**grid),
    )
    random = np.random.default_rng(0)
    for _ in range(30):
        batch = (
            random.normal(size=(12, 3)),
            random.normal(size=12),
            random.uniform([-1.2, -1], [1.2, 5], (12, 2)),
        )
        verdict, expected = ours.add(*batch), theirs.add(*batch)
        best.add(*batch)
        assert verdict.status.tolist() == expected["status"].tolist()
        np.testing.assert_allclose(verdict.improvement, expected["value"])
    np.testing.assert_allclose(ours.cell_thresholds[theirs.data("index")], theirs.data("threshold"))
    assert (ours.solutions[ours.cells.argsort()] == best.data("solution")[best.data("index").argsort()]).all()


def test_voronoi_cells_are_of_about_one_size():
    random = np.random.default_rng(0)
    cells = Centroids(RANGES, 30, random).cell_of(random.uniform(*RANGES.T, (30_000, 2)))
    assert np.bincount(cells).min() > 400 and np.bincount(cells).max() < 1800


def test_the_first_step_of_cma_equals_pyribs():
    opt = pytest.importorskip("ribs.emitters.opt")
    theirs = opt.CMAEvolutionStrategy(sigma0=1.0, solution_dim=6, batch_size=10, seed=0)
    theirs.reset(np.ones(6))
    solutions = theirs.ask().copy()
    order = np.argsort(solutions[:, 0])
    theirs.tell(order, -solutions[order, 0], 4)
    ours = Strategies(np.ones((1, 6)), 1.0)
    ours.sample(solutions[None] - 1)
    ours.adapt(order[None], np.array([4]))
    for actual, expected in [
        (ours.mean, theirs.mean),
        (ours.step_path, theirs.ps),
        (ours.step_size, theirs.sigma),
    ]:
        np.testing.assert_allclose(actual[0], expected)


def test_cma_learns_the_shape_of_a_rotated_ellipsoid_and_says_when_it_has_converged():
    random = np.random.default_rng(0)
    stretch = np.linalg.qr(random.normal(size=(6, 6)))[0] * np.logspace(0, 3, 6)
    strategies = Strategies(np.ones((2, 6)), 1.0)
    for generation in range(600):
        errors = np.square(strategies.sample(random.normal(size=(2, 16, 6))) @ stretch).sum(2)
        if strategies.adapt(errors.argsort(1), np.array([8, 4])).any():
            break
        assert generation < 350 or errors.max() < 1e-6
    assert errors.min() < 1e-18


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        (MapElites, {"mutation_std": 0.2}),
        (MapElites, {"mutation_std": 0.2, "line_std": 0.2, "archive": "cvt", "centroids": 100}),
        (CMAME, {"emitters": 10, "batch_size": 20}),
        (CMAME, {"emitters": 10, "batch_size": 20, "parents": "half"}),
        (CMAMAE, {"emitters": 10, "batch_size": 20, "archive_lr": 0.1}),
    ],
)
def test_every_cell_is_filled_and_refined(method, settings):
    search = method(6, method.Config(cells=10, initial_std=0.1, **settings), ranges=[(-4, 4)] * 2)
    for _ in range(300):
        solutions = search.ask()
        search.tell(20 - np.square(solutions[:, 2:] - 1).sum(1), solutions[:, :2])
    assert search.archive.coverage == 1 and search.archive.fitness.mean() > 19.5
    assert abs(search.archive.solutions).max() <= 5


@pytest.mark.parametrize("method", [CMAME, CMAMAE])
def test_an_emitter_without_any_signal_restarts(method):
    search = method(3, method.Config(emitters=2, batch_size=4), ranges=[(0, 1)])
    for _ in range(3):
        search.tell(np.zeros(len(search.ask())), np.zeros((8, 1)))
    assert search.restarts == 6


def test_cells_need_ranges_and_must_fit():
    with pytest.raises(ConfigError, match="needs their ranges"):
        MapElites(3)
    with pytest.raises(ConfigError, match=r"algo\.archive=cvt"):
        MapElites(3, ranges=[(0, 1)] * 10)
    with pytest.raises(ConfigError, match="a lower and a higher"):
        MapElites(3, ranges=[(1, 1)])
