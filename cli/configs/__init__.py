"""The YAML files of the verbs' keys and of their config groups."""

from importlib import resources

CONFIGS = resources.files(__name__)
