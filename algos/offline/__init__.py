"""Learning from logged experience, with or without an environment."""

from .agent import OfflineAgent
from .bc import BC
from .cal_ql import CalQL
from .cql import CQL
from .iql import IQL
from .mopo import MOPO
from .morec import MOREC
from .rebrac import ReBRAC
from .reset_free import ResetFree
from .rlpd import RLPD
from .td3_bc import TD3BC
from .with_dataset import WithDataset

__all__ = [
    "BC",
    "CQL",
    "IQL",
    "MOPO",
    "MOREC",
    "RLPD",
    "TD3BC",
    "CalQL",
    "OfflineAgent",
    "ReBRAC",
    "ResetFree",
    "WithDataset",
]
