"""How each stored run was started. Never write those anew.

fixtures/released/runs.zip has `RUNS`, from the first release. fixtures/v2/runs.zip has `RUNS_IN_FORMAT_2`.
"""

from pathlib import Path

import numpy as np
import torch

from scoutrl import algos, rewards

LOG = Path(__file__).parent / "fixtures" / "v1" / "offline" / "log.csv"
GRID = "MiniGrid-DoorKey-5x5-v0"
TINY = {"hidden": (4,)}
TIMER = """
def reward(s, memory):
    memory["upright"] = memory.get("upright", 0) + 1 if s.angular_velocity > 0 else 0
    return {"streak": 0.1 * memory["upright"]}
"""
FACTORS = "def factors(s):\n    return {'speed': s.angular_velocity}\n"


class Surprise(rewards.Reward):
    """A user's own, whose counter and optimiser the first release left out of its checkpoints."""

    def bind(self, context):
        self.network, self.rounds = torch.nn.Linear(3, 3), 0
        self.optimizer = torch.optim.Adam(self.network.parameters())

    def score(self, batch):
        return (self.network(batch.obs) - batch.next_obs).square().sum(1)

    def update(self, rollout):
        self.optimizer.zero_grad()
        self.score(rollout.flatten()).mean().backward()
        self.optimizer.step()
        self.rounds += 1
        return {}


def ppo(reward=lambda: None, env="Pendulum-v1", steps=512, visits=lambda: None, **settings):
    config = algos.PPO.Config(rollout_steps=32, epochs=1, **TINY, **settings)
    return lambda run: algos.PPO(
        env, config, reward=reward(), visits=visits(), num_envs=2, run_dir=run, device="cpu"
    ), {"steps": steps}


def sac(env, reward=lambda: None, **settings):
    config = algos.SAC.Config(warmup_steps=20, batch_size=8, buffer_size=300, **TINY, **settings)
    return lambda run: algos.SAC(env, config, reward=reward(), num_envs=2, run_dir=run, device="cpu"), {
        "steps": 250
    }


def offline(algorithm, env="Pendulum-v1", online_steps=0, **settings):
    config = algorithm.Config(batch_size=8, **TINY, **settings)
    budget = {"steps": 50} | ({"online_steps": online_steps} if online_steps else {})
    return lambda run: algorithm(LOG, config, env=env, run_dir=run, device="cpu"), budget


def search(method, env="Curling-v0", **settings):
    config = method.Config(hidden=(2,), map_cells=4, **settings)
    return lambda run: algos.PolicySearch(method, env, config, run_dir=run, device="cpu"), {
        "evaluations": 300
    }


def barfi(run):
    heuristic = rewards.Program(source="def reward(s):\n    return -abs(s.pole_angle)\n")
    config = algos.BARFI.Config(rollout_steps=8, **TINY)
    return algos.BARFI("CartPole-v1", config, reward=heuristic, num_envs=2, run_dir=run, device="cpu")


RUNS = {
    "ppo_memory": ppo(lambda: rewards.Count(capacity=500), GRID, memory="gru", intrinsic_head=True),
    "ppo_mujoco": ppo(env="Hopper-v5"),
    "sac": sac("Pendulum-v1", lambda: rewards.Program(source=TIMER), critics=3, layer_norm=True),
    "sac_discrete": sac("CartPole-v1", priority_exponent=0.6, n_step=3),
    "sac_unnormalized": sac("Hopper-v5"),
    "bc": offline(algos.BC, env=None),
    "td3_bc": offline(algos.TD3BC, env=None),
    "rebrac": offline(algos.ReBRAC),
    "iql": offline(algos.IQL),
    "iql_online": offline(algos.IQL, online_steps=50, buffer_size=300),
    "cql": offline(algos.CQL),
    "cal_ql_online": offline(algos.CalQL, online_steps=50, buffer_size=300),
    "rlpd": offline(
        algos.RLPD, critics=3, updates_per_step=1, actor_every=2, warmup_steps=20, buffer_size=300
    ),
    "barfi": (barfi, {"steps": 64}),
    "ns": search(algos.NoveltySearch, population=10),
    "map_elites": search(algos.MapElites, cells=4, batch_size=50),
    "cma_me": search(algos.CMAME, cells=4, emitters=2, batch_size=10),
    "serene": search(algos.SERENE, population=10, chunk=50, rewarded_above=-1),
    "taxons": search(algos.TAXONS, population=25, frame_size=8, channels=(2,), code_size=2, train_every=5),
    "episodic_count": ppo(rewards.EpisodicCount),
    "global_count": ppo(
        lambda: rewards.GlobalCount(capacity=2000),
        GRID,
        visits=lambda: rewards.Visits("agent_position", capacity=500),
    ),
    "rnd": ppo(lambda: rewards.RND(features=4, batch_size=32, **TINY)),
    "icm": ppo(lambda: rewards.ICM(features=4, batch_size=32, **TINY)),
    "ride": ppo(lambda: rewards.RIDE(**TINY)),
    "noveld": ppo(lambda: rewards.NovelD(**TINY)),
    "e3b": ppo(lambda: rewards.E3B(features=4, batch_size=32, **TINY)),
    "e3b_rnd": ppo(
        lambda: rewards.BonusProduct(
            episodic=rewards.E3B(features=4, **TINY), lifelong=rewards.RND(features=4, **TINY)
        )
    ),
    "scaled": ppo(
        lambda: rewards.Sum(
            rewards.Scheduled(rewards.EpisodicCount(), steps=1000),
            rewards.Normalized(rewards.PotentialShaping("angular_velocity")),
        )
    ),
    "program": ppo(lambda: rewards.Program(source=TIMER)),
    "lare": ppo(lambda: rewards.LaRe(source=FACTORS)),
    "delayed": ppo(rewards.DelayedReturn),
    "preferences": ppo(
        lambda: rewards.Preferences(clip_steps=4, queries_per_round=8, members=2, **TINY), steps=2304
    ),
    "heron": ppo(lambda: rewards.Heron(["-abs(s.angular_velocity)"], **TINY), steps=1024),
    "gail": ppo(lambda: rewards.GAIL(LOG, **TINY)),
    "classifier": ppo(lambda: rewards.SuccessClassifier(np.eye(3, dtype=np.float32), **TINY)),
    "explors": ppo(lambda: rewards.Explors(**TINY), GRID),
    "own_reward": ppo(Surprise),
}


RUNS_IN_FORMAT_2 = {
    **{name: RUNS[name] for name in ("ppo_memory", "sac", "iql_online", "serene", "own_reward")},
    "scaled_search": search(
        algos.MapElites, "CartPole-v1", fields="cart_position", ranges=[[-2, 2]], cells=4
    ),
}


def behaviour(learner):
    """The policy's actions and the reward's values on fixed observations."""
    size = learner.policy.spec.leaves[0].size
    if len(learner.policy.spec.leaves) > 1:
        return {}
    obs = np.float32(np.sin(np.arange(6 * size)).reshape(6, size))
    found = {"actions": np.array([learner.policy.act(row) for row in obs]).tolist()}
    reward = getattr(getattr(learner, "objective", None), "reward", None)
    if isinstance(reward, rewards.RND | rewards.ICM | Surprise) or (size == 3 and hasattr(reward, "save")):
        obs, never = torch.from_numpy(obs), torch.zeros(6, dtype=torch.bool)
        batch = rewards.Transition(
            obs=obs,
            action=obs[:, :1],
            reward=torch.zeros(6),
            next_obs=obs.flip(0),
            terminated=never,
            truncated=never,
            fields={},
            next_fields={},
        )
        found["rewards"] = reward.score(batch).tolist()
    return found
