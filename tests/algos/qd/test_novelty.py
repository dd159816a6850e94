import numpy as np
import pytest

from scoutrl.algos.qd import SERENE, NoveltySearch, signature
from scoutrl.algos.qd.emitter import Emitter
from scoutrl.algos.qd.novelty import NoveltyArchive, novelty
from scoutrl.algos.qd.pareto import crowding_distance, nsga2_survivors, pareto_front


def archive_of(points, at_once=50):
    archive = NoveltyArchive()
    for start in range(0, len(points), at_once):
        part = np.array(points[start : start + at_once], float)
        archive.add({"fitness": np.zeros(len(part)), "descriptors": part})
    return archive


def distances(first, second):
    return np.linalg.norm(first[:, None] - second, axis=2)


def test_novelty_by_hand():
    archive, queries = archive_of([[0], [1], [5]]), np.array([[1.0], [3.0]])
    assert novelty(queries, [archive], 2).tolist() == [0.5, 2]
    assert novelty(queries[:1], [archive], 2, are_members=True).tolist() == [2.5]
    assert novelty(queries, [archive], 9, among_themselves=True).tolist() == [7 / 4, 9 / 4]
    assert novelty(queries, [NoveltyArchive()], 2).tolist() == [0, 0]


@pytest.mark.parametrize(("size", "neighbours"), [(1, 1), (2, 15), (12, 15), (3, 400)])
def test_novelty_equals_brute_force(size, neighbours):
    points = np.random.default_rng(0).normal(size=(1100, size)).round(1)  # with many ties
    archives, others, queries = (
        [archive_of(points[:730]), archive_of(points[730:1030])],
        points[1030:1050],
        points[1050:],
    )
    assert all(0 < archive.indexed < len(archive) for archive in archives)
    gaps = distances(queries, points)
    gaps[:, 1050:][np.diag_indices(50)] = np.inf
    actual = novelty(queries, archives, neighbours, others=others, among_themselves=True)
    np.testing.assert_allclose(actual, np.sort(gaps)[:, :neighbours].mean(1), atol=1e-12)


def test_the_pareto_front_equals_brute_force():
    for points in np.random.default_rng(0).integers(6, size=(50, 12, 2)):
        beaten = ((points[:, None] <= points).all(2) & (points[:, None] < points).any(2)).any(1)
        assert pareto_front(points).tolist() == np.flatnonzero(~beaten).tolist()


def test_crowding_belongs_to_its_own_row():
    front = np.array([[1.0, 9], [10, 0], [0, 10], [6, 4]])
    assert crowding_distance(front).tolist() == [1.2, np.inf, np.inf, 1.8]
    assert sorted(nsga2_survivors(np.vstack([front, [[20, 20], [0, 0]]]), 4)) == [1, 2, 3, 4]


def test_signatures_by_hand_and_by_chens_identity():
    assert signature([[[0, 0], [1, 0], [1, 2]]], 2).tolist() == [[1, 2, 0.5, 2, 0, 2]]
    path = np.random.default_rng(0).normal(size=(1, 9, 3))
    (a1, a2, a3), (b1, b2, b3), whole = (
        np.split(signature(part, 3)[0], [3, 12]) for part in (path[:, :5], path[:, 4:], path)
    )
    np.testing.assert_allclose(whole[2], a3 + np.kron(a2, b1) + np.kron(a1, b2) + b3)
    move = path[0, 1] - path[0, 0]
    np.testing.assert_allclose(signature(path[:, :2], 3)[0, 12:], np.kron(np.kron(move, move), move) / 6)


def sparse(solutions, offset=0.0):
    """Only the first two genes show in the descriptor, but the reward depends on all."""
    inside = np.linalg.norm(solutions[:, :2] - 3, axis=1) < 1
    return offset + inside / (1 + np.square(solutions[:, 2:] - 1).sum(1)), solutions[:, :2]


def run(search, evaluations, offset=0.0):
    best, cells = -np.inf, set()
    while search.evaluations < evaluations:
        fitness, places = sparse(search.ask(), offset)
        search.tell(fitness, places)
        best, cells = max(best, fitness.max()), cells | set(map(tuple, np.floor(places.clip(-5, 4.9))))
    return best, len(cells)


SMALL = {"population": 20, "mutation_std": 0.15, "initial_std": 0.1}


def test_novelty_search_spreads_and_serene_also_refines_a_negative_reward():
    best, cells = run(NoveltySearch(8, NoveltySearch.Config(**SMALL)), 12_000)
    assert cells > 80 and best < 0.5
    best, cells = run(SERENE(8, SERENE.Config(**SMALL, chunk=300, rewarded_above=-7)), 12_000, offset=-7)
    assert cells > 70 and best > -7 + 0.9


def test_serene_without_a_reward_is_novelty_search():
    searches = NoveltySearch(8, NoveltySearch.Config(**SMALL)), SERENE(8, SERENE.Config(**SMALL, chunk=50))
    for search in searches:
        run(search, 600, offset=-5)
    assert (searches[0].ask() == searches[1].ask()).all()


def test_a_chunk_tries_eleven_candidates_for_66_episodes_each():
    search, sizes = SERENE(4), []
    for _ in range(13):
        sizes.append((len(search.ask()), search.is_exploring))
        search.tell(100 + search.ask()[:, 0], search.ask()[:, :2])
    assert sizes == [(100, True), *[(200, True)] * 5, (66, False), *[(132, False)] * 5, (12, False)]
    assert (search.reward_archive.table["step_size"][:1100] == 0).sum() == 11


def test_the_lazy_choice_of_candidates_equals_measuring_all():
    search = SERENE(4, SERENE.Config(population=30, chunk=200, mutation_std=0.5))
    for _ in range(60):
        search.tell(np.ones(len(search.ask())), np.sin(search.ask()[:, :2]) + search.ask()[:, 2:])
        table = search.reward_archive.table
        scores = np.sort(distances(table["descriptors"], table["descriptors"]))[:, 1:16].mean(1)
        expected = np.sort(scores[table["step_size"] > 0])[::-1][:3]
        np.testing.assert_allclose(scores[search.most_novel_candidates(3)], expected)


def table(*fitness):
    return {"solutions": np.array(fitness, float)[:, None], "fitness": np.array(fitness, float)}


def test_an_emitter_by_hand():
    emitter, archived = Emitter(table(0), 0.1, table(0), 0.0), []
    for children in [(0, -1), (1, 2), (3, 4), (0, 0), (5, 0), (0, 0)]:
        archived.append(
            emitter.record_breakers(emitter.select(table(*children), 2, 45), 0.0)["fitness"].tolist()
        )
    assert archived == [[], [2], [4, 3], [], [5], []]
    assert emitter.improvement() == pytest.approx((3.5 + 4.5 + 4.5) / 3 - (-0.5 + 1.5 + 3.5) / 3)
    for _ in range(40):
        assert not emitter.has_stalled(45)
        emitter.select(table(0, 0), 2, 45)
    assert emitter.has_stalled(45)


def test_an_emitter_keeps_a_few_of_those_that_broke_its_novelty_record():
    emitter, random = Emitter(table(0), 0.1, table(0), 1.0), np.random.default_rng(0)
    emitter.note_novelty(table(10, 11, 12), np.array([0.5, 3.0, 2.0]), 3, random)
    emitter.note_novelty(table(13), np.array([2.5]), 3, random)
    assert (emitter.novel["fitness"].tolist(), emitter.most_novel["fitness"].tolist()) == ([11, 12], [11])
    for value in range(14, 60):
        emitter.note_novelty(table(value), np.array([value]), 3, random)
    assert len(emitter.novel["fitness"]) == 3 and emitter.novel["fitness"].max() > 14


def test_a_stalled_emitter_ends_and_gives_its_novel_solutions_to_the_archive():
    search, growth = SERENE(2, SERENE.Config(population=10, chunk=3000, gene_limit=0, emitter_step=30)), []
    while search.is_exploring:
        search.tell(
            np.arange(len(search.ask())) == 0 if not search.evaluations else 0 * search.ask()[:, 0],
            search.ask(),
        )
    while not search.is_exploring:
        (emitter,), before = search.running, len(search.archive)
        search.tell(np.full(len(search.ask()), min(emitter.generations + 1, 20)), search.ask())
        growth.append(len(search.archive) - before)
    assert 126 < len(growth) < 150 and not search.emitters
    assert sum(growth) == growth[-1] == len(emitter.novel["fitness"]) > 0
