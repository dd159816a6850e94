"""Novelty search and quality-diversity: ask-and-tell searches, and `PolicySearch` to run one on a task."""

from .cma import CMAMAE, CMAME
from .descriptors import Descriptor, Episodes, signature
from .map_elites import MapElites
from .novelty_search import NoveltySearch
from .policy_archive import PolicyArchive, load_archive
from .policy_search import PolicySearch
from .population import Population
from .search import Search
from .serene import SERENE
from .stax import STAX
from .taxons import TAXONS

__all__ = [
    "CMAMAE",
    "CMAME",
    "SERENE",
    "STAX",
    "TAXONS",
    "Descriptor",
    "Episodes",
    "MapElites",
    "NoveltySearch",
    "PolicyArchive",
    "PolicySearch",
    "Population",
    "Search",
    "load_archive",
    "signature",
]
