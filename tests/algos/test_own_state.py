"""Whatever users' rewards and algorithms keep is saved, or refused by name before any work is lost."""

import collections
import copy
import dataclasses
import enum
import itertools
import random

import numpy as np
import pytest
import torch
from runs import assert_identical

from scoutrl.algos import PPO, SAC, MapElites, PolicySearch
from scoutrl.core import ConfigError
from scoutrl.rewards import Reward, Sum

QUIET = {"eval_episodes": 0, "progress": False, "log_every": 1}
CONFIGS = {
    PPO: PPO.Config(rollout_steps=4, epochs=1, hidden=(4,)),
    SAC: SAC.Config(hidden=(4,), warmup_steps=8, batch_size=4, buffer_size=500, updates_per_step=0.04),
}
Pair = collections.namedtuple("Pair", "low high")


class Phase(enum.Enum):
    EARLY, LATE = 1, 2


@dataclasses.dataclass(slots=True)
class Entry:
    total: float = 0.0


class Average:
    def __init__(self):
        self.mean, self.entries = np.zeros(2), []


class SavesItself:
    def __init__(self):
        self.counts = np.zeros(2)

    def state_dict(self):
        return {"counts": self.counts}

    def load_state_dict(self, state):
        self.counts = state["counts"]


def trained(state):
    layers, optimizer, schedule = state
    optimizer.zero_grad()
    loss = sum(layer(torch.ones(2)).square().sum() for layer in layers)
    loss.backward()
    optimizer.step(), schedule.step()
    return state, loss.item()


def networks():
    layers = [torch.nn.Linear(2, 2), torch.nn.Linear(2, 1)]
    optimizer = torch.optim.Adam([weight for layer in layers for weight in layer.parameters()], 0.05)
    return layers, optimizer, torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 4])


def counted(table, key):
    table[key] += 1
    return table, sum(table.values())


def nested(table):
    table[len(table) % 3][random.randrange(3)] += 1
    return table, sum(sum(row.values()) for row in table.values())


def averaged(average):
    average.mean += np.random.normal(size=2)
    average.entries.append(Entry(random.random()))
    return average, average.mean.sum() + sum(entry.total for entry in average.entries)


def through_alias(state):
    state["a"] += 1
    return state, state["b"].sum()


def self_saved(state):
    state.counts = state.counts + 1
    return state, state.counts.sum()


# How each kind of state starts, and a step that gives its successor and a number that depends on its past.
KINDS = {
    "int": (lambda: 0, lambda n: (n + 1, n)),
    "numpy scalar": (lambda: np.float32(0.1), lambda x: (x * np.float32(1.1), x)),
    "array": (lambda: np.zeros(3), lambda a: (np.add(a, 1, out=a), a.sum())),
    "growing array": (lambda: np.zeros(0), lambda a: (np.r_[a, len(a)], a.sum())),
    "late tensor": (
        lambda: None,
        lambda t: (torch.ones(2) if t is None else 1.5 * t, t is not None and t.sum()),
    ),
    "generator": (lambda: np.random.default_rng(1), lambda g: (g, g.normal())),
    "random state": (lambda: np.random.RandomState(1), lambda g: (g, g.normal())),
    "python generator": (lambda: random.Random(1), lambda g: (g, g.gauss(0, 1))),
    "listed generator": (lambda: [torch.Generator()], lambda g: (g, torch.rand((), generator=g[0]))),
    "global": (lambda: None, lambda _: (None, random.random() + np.random.rand() + torch.rand(()))),
    "deque": (lambda: collections.deque(maxlen=3), lambda d: (d.append(torch.rand(())) or d, sum(d))),
    "set": (set, lambda s: (s | {(len(s), b"key")}, len(s))),
    "counter": (collections.Counter, lambda c: counted(c, (random.randrange(2), "a"))),
    "defaultdict": (lambda: collections.defaultdict(lambda: 0.5), lambda c: counted(c, np.int64(len(c)))),
    "nested": (lambda: collections.defaultdict(lambda: collections.defaultdict(lambda: 2)), nested),
    "named tuple": (lambda: Pair(0, 1), lambda p: (Pair(p.high, p.low + p.high), p.low)),
    "enum": (lambda: Phase.EARLY, lambda phase: (Phase.LATE, phase.value)),
    "object": (Average, averaged),
    "alias": (lambda: dict.fromkeys("ab", np.zeros(2)), through_alias),
    "own state_dict": (SavesItself, self_saved),
    "optimiser": (networks, trained),
}


class Keeps:
    def start(self, kinds):
        for kind in kinds:
            setattr(self, f"_{kind}", KINDS[kind][0]())

    def drift(self, kinds):
        total = 0.0
        for kind in kinds:
            state, value = KINDS[kind][1](getattr(self, f"_{kind}"))
            setattr(self, f"_{kind}", state)
            total += float(value)
        return float(np.sin(total))


class StatefulReward(Keeps, Reward):
    def __init__(self, kinds):
        super().__init__()
        self.kinds = kinds

    def bind(self, context):
        self.context, self.level = context, 0.0
        self.register_buffer("seen", torch.zeros(0))
        self.start(self.kinds)

    def score(self, batch):
        return (self.level + len(self.seen) / 100) * batch.obs[:, 0]

    def update(self, rollout):
        self.level, self.last = self.drift(self.kinds), rollout
        self.seen = torch.cat([self.seen, rollout.reward[0, :1]])
        self.weight *= 0.9
        return {}


class StatefulAlgorithm(Keeps, PPO):
    def __init__(self, *arguments, kinds, **options):
        super().__init__(*arguments, **options)
        self.kinds = kinds
        self.start(kinds)
        self.previous = copy.deepcopy(self.critic)

    def iterate(self, progress):
        change = sum(weights.detach().sum() for weights in self.previous.parameters())
        self.previous = copy.deepcopy(self.critic)
        return super().iterate(progress * abs(self.drift(self.kinds) * np.cos(change.item())))


class StatefulSearch(Keeps, MapElites):
    def build(self):
        super().build()
        self.start(KINDS)

    def propose(self):
        return super().propose() * self.drift(KINDS)


def assert_resumes_exactly(build, budget, stops, folder):
    def run(name, stop=np.inf):
        torch.rand(1), np.random.rand(), random.random()  # the caller's own draws must not matter
        with build(folder / name) as learner:
            learner.learn(budget, callback=lambda row: row.get("evaluations", row["steps"]) >= stop, **QUIET)
            return learner.policy.state_dict()

    whole = run("whole")
    for stop in stops:
        assert not all(torch.equal(each, whole[name]) for name, each in run("cut", stop).items())
    assert_identical(whole, run("cut"))


@pytest.mark.parametrize("seed", range(6))
def test_a_stopped_run_equals_an_uninterrupted_one(seed, tmp_path):
    """Each kind comes up once in a reward under PPO or SAC, and once in an algorithm."""
    kinds = [str(each) for each in np.random.default_rng(seed // 3).permutation(list(KINDS))[seed % 3 :: 3]]
    algorithm = SAC if seed == 0 else PPO
    stride = 50 if seed == 0 else 8
    stops = stride * np.sort(np.random.default_rng(seed).choice(np.arange(1, 6), 2, replace=False))

    def build(run):
        options = {"num_envs": 2, "seed": seed, "run_dir": run, "device": "cpu"}
        if seed >= 3:
            return StatefulAlgorithm("Pendulum-v1", CONFIGS[PPO], kinds=kinds, **options)
        return algorithm("Pendulum-v1", CONFIGS[algorithm], reward=Sum(StatefulReward(kinds)), **options)

    assert_resumes_exactly(build, 8 * stride, stops, tmp_path)


def test_a_users_search_resumes_exactly(tmp_path):
    config = MapElites.Config(hidden=(2,), batch_size=10, cells=5, map_cells=5)
    for name, stops in {"whole": [99], "cut": [20, 40, 99]}.items():
        for stop in stops:
            with PolicySearch(StatefulSearch, "Curling-v0", config, run_dir=tmp_path / name) as search:
                search.learn(70, callback=lambda row, stop=stop: row["evaluations"] >= stop, **QUIET)
    assert_identical(*(torch.load(tmp_path / name / "archive.pt") for name in ("whole", "cut")))


def test_the_callers_generators_are_left_alone():
    def draws(train):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        if train:
            PPO("CartPole-v1", CONFIGS[PPO], reward=StatefulReward(["global"])).learn(1, progress=False)
        return random.random(), np.random.rand(), torch.rand(()).item()

    assert draws(train=True) == draws(train=False)


class Holds(Reward):
    def bind(self, context):
        self.ticks = {"all": itertools.count()}

    def score(self, batch):
        return batch.reward


class Late(Reward):
    def score(self, batch):
        return batch.reward

    def update(self, rollout):
        self.head = torch.nn.Linear(1, 1)
        return {}


def test_what_cannot_be_saved_is_refused_by_name_unless_it_is_declared(tmp_path):
    with pytest.raises(
        ConfigError, match=r"reward\.ticks\['all'\], which is a count.*unsaved = \('ticks',\)"
    ):
        PPO("CartPole-v1", CONFIGS[PPO], reward=Holds(), run_dir=tmp_path)
    declared = type("Declared", (Holds,), {"unsaved": ("ticks",)})
    assert PPO("CartPole-v1", CONFIGS[PPO], reward=declared(), run_dir=tmp_path).learn(1, **QUIET)["steps"]


def test_a_layer_that_appears_in_training_is_refused_at_the_first_checkpoint(tmp_path):
    agent = PPO("CartPole-v1", CONFIGS[PPO], reward=Late(), num_envs=2, run_dir=tmp_path)
    with pytest.raises(
        ConfigError, match=r"reward\.head, which is a Linear that was made only during training"
    ):
        agent.learn(800, **QUIET)
    assert agent.steps == 8


def test_going_on_with_changed_code_keeps_the_state_and_takes_the_new_constants(tmp_path):
    def agent(scale, **options):
        class Scaled(Reward):
            def bind(self, context):
                self.scale, self.rounds = scale, 0
                self.goal, self.sums = torch.full((2,), scale), np.zeros(1)

            def score(self, batch):
                return batch.reward

            def update(self, rollout):
                self.rounds += 1
                self.sums += 1
                return {}

        return PPO("CartPole-v1", CONFIGS[PPO], reward=Scaled(), num_envs=2, run_dir=tmp_path, **options)

    agent(1).learn(24, **QUIET)
    reward = agent(2, allow_code_change=True).objective.reward
    assert (reward.scale, reward.goal[0], reward.rounds, reward.sums[0]) == (2, 2, 3, 3)


class Counts:
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.rounds, self.phase = 0, self.early

    def early(self): ...

    def late(self): ...

    def iterate(self, progress):
        self.rounds += 1
        self.phase = self.early if self.rounds < 3 else self.late
        return super().iterate(progress)


class CountingPPO(Counts, PPO):
    pass


def test_a_mixins_state_is_restored_and_an_exchanged_function_is_refused(tmp_path):
    CountingPPO("CartPole-v1", CONFIGS[PPO], num_envs=2, run_dir=tmp_path).learn(16, **QUIET)
    agent = CountingPPO("CartPole-v1", CONFIGS[PPO], num_envs=2, run_dir=tmp_path)
    assert agent.rounds == 2
    with pytest.raises(ConfigError, match="phase, which is a function that was exchanged"):
        agent.learn(24, **QUIET)
