"""`scoutrl list`."""

import inspect
import json
import textwrap
from collections.abc import Sequence

from ...algos.offline.agent import OfflineAgent
from ...algos.qd import Search
from ...algos.qd.presets import search_preset
from ...algos.training.setup import preset_on_cpu
from ...core.errors import ConfigError, did_you_mean
from ...core.text import aligned
from ...envs import list_environments, make, task_id
from ..registry import METHODS, choose, locate, reward_configs

_TOPICS = ("envs", "algos", "rewards")
_KEYS = ("env", "algo", "reward")


def main(arguments: Sequence[str]) -> None:
    chosen = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
    topics = [argument for argument in arguments if "=" not in argument]
    for word, known in [*((topic, _TOPICS) for topic in topics), *((key, _KEYS) for key in chosen)]:
        if word not in known:
            hint = did_you_mean(word, known) or " See scoutrl list --help."
            raise ConfigError(f"scoutrl list does not know {word!r}.{hint}")
    listings = {"envs": _environments, "algos": _algorithms, "rewards": _rewards}
    sections = [listings[topic]() for topic in (topics if arguments else _TOPICS)]
    if "algo" in chosen:
        sections.append(_algorithm(chosen["algo"], chosen.get("env")))
    elif "env" in chosen:
        sections.append(_environment(chosen["env"]))
    if "reward" in chosen:
        sections.append(_reward(chosen["reward"]))
    print("\n\n".join(sections))


def _summary(documented: object) -> str:
    return (inspect.getdoc(documented) or "").partition("\n")[0]


def _environments() -> str:
    by_backend, sections = list_environments(), []
    for backend, ids in by_backend.items():
        if backend in ("native", "mujoco"):
            listing = textwrap.fill(
                "  ".join(ids), 110, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
            )
            sections.append(f"Environments, {backend} backend:\n{listing}")
    others = ", ".join(
        f"{len(ids)} on {name}" for name, ids in by_backend.items() if name not in ("native", "mujoco")
    )
    return "\n\n".join([*sections, f"Other environments: {others}, and your own as module:Name."])


def _algorithms() -> str:
    return "Algorithms:\n" + aligned([(name, _summary(agent)) for name, agent in METHODS.items()])


def _rewards() -> str:
    rows = [(name, _summary(locate(node["_target_"], "reward"))) for name, node in reward_configs().items()]
    return "Rewards:\n" + aligned(rows)


def _environment(name: str) -> str:
    with make(name) as env:
        spaces = [
            ("backend", env.backend),
            ("observations", env.observation_space),
            ("actions", env.action_space),
        ]
        facts = aligned(
            [
                *((key, " ".join(str(value).split())) for key, value in spaces),
                ("time limit", env.max_episode_steps),
            ]
        )
        fields = [(key, field.shape or "", field.description) for key, field in env.fields.items()]
    return f"{env.name}:\n{facts}\n\nFields:\n{aligned(fields)}"


def _algorithm(name: str, env: str | None) -> str:
    agent = choose("algo", name, METHODS)
    task = task_id(env) if env else ""
    rows: list[tuple[object, ...]]
    if issubclass(agent, Search):
        preset = search_preset(agent, task, False)
        rows = [("evaluations", f"{preset.steps:,}", "")]
    elif issubclass(agent, OfflineAgent):
        preset = agent.preset(task, False, agent.Config())
        rows = [("num_envs", preset.num_envs, ""), ("steps", f"{preset.steps:,}", "Updates.")]
        env = env or "a dataset alone"
    else:
        config = agent.Config()
        preset = preset_on_cpu(agent.preset, env, config) if env else agent.preset("", False, config)
        rows = [("num_envs", preset.on_backend("gymnasium").num_envs, ""), ("steps", f"{preset.steps:,}", "")]
    values, meanings = agent.Config(**preset.settings).to_dict(), agent.Config.descriptions()
    rows += [(f"algo.{key}", override_text(value), meanings.get(key, "")) for key, value in values.items()]
    return f"{name}, on a CPU, for {env or 'no task in particular'}:\n{aligned(rows)}"


def _reward(name: str) -> str:
    reward = locate(choose("reward", name, reward_configs())["_target_"], "reward")
    parameters = inspect.signature(reward).parameters.values()
    rows = [
        (f"reward.{p.name}", "(required)" if p.default is p.empty else override_text(p.default))
        for p in parameters
    ]
    return f"{inspect.getdoc(reward)}\n\nDefaults:\n{aligned(rows)}"


def override_text(value: object) -> str:
    """A value as it is typed on the command line."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
