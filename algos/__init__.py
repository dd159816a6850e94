"""Learning algorithms, and what to do with the policies that they produce."""

from ..core.policy import Policy
from ..rewards.design.settings import DesignSettings
from .adversarial_surprise import AdversarialSurprise
from .agent import Agent
from .barfi import BARFI
from .dcrl_me import DCRLME
from .design import Design, design_reward
from .dqn import DQN
from .drm import DrM
from .export.files import export_policy
from .go_explore import GoExplore
from .loading import load_policy
from .offline import BC, CQL, IQL, MOPO, MOREC, RLPD, TD3BC, CalQL, ReBRAC, ResetFree
from .ppo import PPO
from .qd import (
    CMAMAE,
    CMAME,
    SERENE,
    STAX,
    TAXONS,
    MapElites,
    NoveltySearch,
    PolicySearch,
    Search,
    load_archive,
)
from .residual import Residual
from .sac import SAC
from .td3 import TD3
from .td7 import TD7
from .training.evaluation import Evaluation, evaluate
from .training.video import record_video

ALGORITHMS: dict[str, type[Agent]] = {
    agent.name: agent
    for agent in (
        *(PPO, SAC, TD3, TD7, DrM, DQN, BC, TD3BC, IQL, CQL, CalQL, ReBRAC, MOPO, MOREC, RLPD),
        *(AdversarialSurprise, BARFI, GoExplore, Residual, ResetFree),
    )
}
SEARCHES: dict[str, type[Search]] = {
    search.name: search for search in (NoveltySearch, MapElites, DCRLME, CMAME, CMAMAE, TAXONS, SERENE, STAX)
}

__all__ = [
    "BARFI",
    "BC",
    "CMAMAE",
    "CMAME",
    "CQL",
    "DCRLME",
    "DQN",
    "IQL",
    "MOPO",
    "MOREC",
    "PPO",
    "RLPD",
    "SAC",
    "SERENE",
    "STAX",
    "TAXONS",
    "TD3",
    "TD3BC",
    "TD7",
    "AdversarialSurprise",
    "Agent",
    "CalQL",
    "Design",
    "DesignSettings",
    "DrM",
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
