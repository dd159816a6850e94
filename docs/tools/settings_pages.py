"""The reference pages of settings, from the classes that define them."""

import inspect
from collections.abc import Iterator
from typing import NamedTuple

from markdown_text import docstring_arguments, table

from scoutrl.cli.registry import METHODS, locate, reward_configs
from scoutrl.cli.verbs.list import override_text

_SHARED_FROM = 5
"""A setting that this many methods have is described at the top, and any other at the first that has it."""
_SHARED = "Shared settings"
_OF_MANY_REWARDS = {
    "weight": "Multiplies the reward.",
    "hidden": "The widths of the networks' layers.",
    "lr": "Adam's learning rate.",
    "batch_size": "Steps for each update of the networks.",
    "train_share": "The share of each rollout that the networks learn from, but at least four batches. By "
    "default a quarter.",
    "normalize": "Divide by the running `mean` size, the `std`, the `std` of the `return`, or `none`.",
}


class Setting(NamedTuple):
    key: str
    meaning: str
    default: str


def algorithm_settings() -> str:
    introduction = (
        "# Algorithm settings\n\n"
        "Give a setting as `algo.lr=1e-3` on the command line, or as `PPO.Config(lr=1e-3)` in Python. "
        "A task's preset replaces some of these defaults. To see the values that a task gets, run "
        "`scoutrl list algo=ppo env=Hopper-v5`."
    )
    methods = {}
    for name, method in METHODS.items():
        meanings = method.Config.descriptions()
        defaults = method.Config().to_dict()
        methods[name] = (
            method,
            [Setting(key, meanings[key], override_text(defaults[key])) for key in defaults],
        )
    return "\n\n".join([introduction, *_sections("algo", methods)])


def reward_settings() -> str:
    introduction = (
        "# Reward settings\n\n"
        "Choose a reward with `reward=rnd`, and give a setting as `reward.lr=1e-4`. In Python, the settings "
        "are the arguments of the class in `scoutrl.rewards`, as in `RND(lr=1e-4)`."
    )
    methods = {}
    for name, config in reward_configs().items():
        reward = locate(config["_target_"], "reward")
        methods[name] = reward, list(_settings_of_reward(reward, config))
    return "\n\n".join([introduction, *_sections("reward", methods)])


def _settings_of_reward(reward: type, config: dict[str, object]) -> Iterator[Setting]:
    meanings = dict(_OF_MANY_REWARDS)
    for documented in reversed(getattr(reward, "__mro__", [reward])):
        for keys, text in docstring_arguments(documented.__doc__ or ""):
            meanings |= dict.fromkeys(keys.split(", "), text)
    for key, parameter in inspect.signature(reward).parameters.items():
        default = parameter.default if config.get(key) in (None, "???") else config[key]
        yield Setting(
            key, meanings[key], "(required)" if default is parameter.empty else override_text(default)
        )


def _sections(group: str, methods: dict[str, tuple[type, list[Setting]]]) -> Iterator[str]:
    """Each meaning is printed once. Every method still lists all its keys, with its own defaults."""
    users: dict[tuple[str, str], list[str]] = {}
    for name, (_, settings) in methods.items():
        for setting in settings:
            users.setdefault(setting[:2], []).append(name)
    homes = {pair: _SHARED for pair, names in users.items() if len(names) >= _SHARED_FROM}
    shared: dict[str, str] = {}
    for key, meaning in homes:
        is_second = key in shared
        shared[key] = (
            f"{shared[key]} For {', '.join(users[key, meaning])}: {meaning}" if is_second else meaning
        )
    yield f"## {_SHARED}"
    yield table([f"`{group}.`", "Meaning"], [(f"`{key}`", shared[key]) for key in sorted(shared)])
    for name, (method, settings) in methods.items():
        by_home: dict[str, list[Setting]] = {}
        for setting in settings:
            by_home.setdefault(homes.setdefault(setting[:2], name), []).append(setting)
        summary = inspect.cleandoc(method.__doc__ or "").partition("\n")[0]
        yield f"## {name}\n\n{summary} In Python it is `{method.__name__}`."
        if own := by_home.pop(name, None):
            rows = [(f"`{each.key}`", f"`{each.default}`", each.meaning) for each in own]
            yield table([f"`{group}.`", "Default", "Meaning"], rows)
        for home, others in by_home.items():
            link = f"[{home}](#{home.lower().replace(' ', '-')})"
            defaults = ", ".join(f"`{each.key}={each.default}`" for each in others)
            yield f"{link if home == _SHARED else f'As described for {link}'}: {defaults}."
