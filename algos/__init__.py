"""Learning algorithms, and what to do with the policies that they produce."""

from ..core.policy import Policy
from ..rewards.design.settings import DesignSettings
from .agent import Agent
from .barfi import BARFI
from .design import Design, design_reward
from .dqn import DQN
from .export.files import export_policy
from .go_explore import GoExplore
from .loading import load_policy
from .offline import BC, CQL, IQL, RLPD, TD3BC, CalQL, ReBRAC, ResetFree
from .ppo import PPO
from .qd import CMAMAE, CMAME, SERENE, STAX, TAXONS, MapElites, NoveltySearch, PolicySearch, load_archive
from .residual import Residual
from .sac import SAC
from .td3 import TD3
from .training.evaluation import Evaluation, evaluate
from .training.video import record_video

ALGORITHMS: dict[str, type[Agent]] = {
    agent.name: agent
    for agent in (
        *(PPO, SAC, TD3, DQN, BC, TD3BC, IQL, CQL, CalQL, ReBRAC, RLPD),
        *(BARFI, GoExplore, Residual, ResetFree),
    )
}

__all__ = [
    "BARFI",
    "BC",
    "CMAMAE",
    "CMAME",
    "CQL",
    "DQN",
    "IQL",
    "PPO",
    "RLPD",
    "SAC",
    "SERENE",
    "STAX",
    "TAXONS",
    "TD3",
    "TD3BC",
    "Agent",
    "CalQL",
    "Design",
    "DesignSettings",
    "Evaluation",
    "GoExplore",
    "MapElites",
    "NoveltySearch",
    "Policy",
    "PolicySearch",
    "ReBRAC",
    "ResetFree",
    "Residual",
    "design_reward",
    "evaluate",
    "export_policy",
    "load_archive",
    "load_policy",
    "record_video",
]
