"""Learning algorithms, and what to do with the policies that they produce."""

from ..core.policy import Policy
from .agent import Agent
from .evaluation import Evaluation, evaluate
from .export import export_policy
from .loading import load_policy
from .ppo import PPO
from .qd import CMAMAE, CMAME, SERENE, STAX, TAXONS, MapElites, NoveltySearch, PolicySearch, load_archive
from .sac import SAC
from .video import record_video

ALGORITHMS: dict[str, type[Agent]] = {agent.name: agent for agent in (PPO, SAC)}

__all__ = [
    "CMAMAE",
    "CMAME",
    "PPO",
    "SAC",
    "SERENE",
    "STAX",
    "TAXONS",
    "Agent",
    "Evaluation",
    "MapElites",
    "NoveltySearch",
    "Policy",
    "PolicySearch",
    "evaluate",
    "export_policy",
    "load_archive",
    "load_policy",
    "record_video",
]
