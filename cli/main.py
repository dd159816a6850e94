"""Picks the verb. It imports nothing slow before it must."""

import importlib
import os
import sys
from collections.abc import Sequence
from importlib import metadata

from ..core.errors import ConfigError, did_you_mean
from .configs import CONFIGS
from .process import exit_on_mistake, prepare_process

_VERBS = {
    "train": (
        "Train an agent, or resume or extend a run.",
        "scoutrl train algo=ppo env=Hopper-v5 steps=1e6 algo.lr=3e-4 run_dir=runs/hopper",
    ),
    "eval": ("Measure a trained policy, and record a video.", "scoutrl eval run=runs/hopper video=true"),
    "design": (
        "Have a language model write a reward, and train on it.",
        'scoutrl design env=HalfCheetah-v5 task="run backwards" fitness="-s.x_velocity" llm=local',
    ),
    "collect": (
        "Record a dataset with trained or random policies.",
        "scoutrl collect run=[runs/hopper,random] noise=0.1 steps=1e5 out=data/hopper",
    ),
    "inspect": ("Describe a dataset, and what is suspicious in it.", "scoutrl inspect dataset=logs.csv"),
    "compare": (
        "Measure how far rewards are apart, and whether a run exploits its reward.",
        "scoutrl compare env=HalfCheetah-v5 rewards=[task,my_reward.py,runs/preferences]",
    ),
    "progress": (
        "Have a model judge how far each frame of an episode is along a task.",
        'scoutrl progress videos=demos goal="the drawer is open" llm=openai',
    ),
    "report": ("Compare runs in figures and tables, with intervals.", "scoutrl report runs=runs/sweep"),
    "export": (
        "Write a policy as ONNX or a torch.export program.",
        "scoutrl export run=runs/hopper [format=torch] [out=hopper.onnx]",
    ),
    "check": (
        "Find what is wrong with an environment, and measure its speed.",
        "scoutrl check env=my_module:MyEnv env_kwargs.size=8",
    ),
    "list": (
        "List environments, algorithms and rewards, or describe one.",
        "scoutrl list [envs | algos | rewards | env=Hopper-v5 | algo=ppo | reward=potential]",
    ),
    "bench": (
        "Run a suite of tasks, methods and seeds, and report on it.",
        "scoutrl bench suite=mujoco size=quick",
    ),
}
_LLM = "llm: null                # a model: openai, anthropic, local, image_text or replay\n  "
_HYDRA_FLAGS = """\
Hydra's flags work too: -m sweeps over comma-separated values, --cfg job prints the config,
--config-dir adds your own configs, and --hydra-help lists the rest."""


def main(arguments: Sequence[str] | None = None) -> None:
    verb, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        with exit_on_mistake():
            _dispatch(verb, rest)
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # as in `scoutrl list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


def _dispatch(verb: str, arguments: list[str]) -> None:
    if verb in ("-h", "--help", "help"):
        print(_help())
    elif verb == "--version":
        print(f"scoutrl {metadata.version('scoutrl')}")
    elif verb not in _VERBS:
        hint = did_you_mean(verb, _VERBS) or f" Start with one of: {', '.join(_VERBS)}."
        raise ConfigError(f"{verb!r} is not a scoutrl command.{hint}")
    elif "-h" in arguments or "--help" in arguments:
        print(_verb_help(verb))
    else:
        prepare_process()
        importlib.import_module(f".verbs.{verb}", __package__).main(arguments)


def _help() -> str:
    verbs = "\n".join(f"  {verb:<10}{summary}" for verb, (summary, _) in _VERBS.items())
    return (
        "Scout RL: deep reinforcement learning where reward is sparse, missing or hard to write.\n\n"
        f"usage: scoutrl COMMAND [key=value ...]\n\n{verbs}\n\n"
        "Try: scoutrl train env=MiniGrid-DoorKey-8x8-v0\nEach command has its own --help."
    )


def _verb_help(verb: str) -> str:
    summary, example = _VERBS[verb]
    text = f"{summary}\n\n  {example}"
    config = CONFIGS / f"{verb}.yaml"
    if not config.is_file():
        return text
    keys = config.read_text(encoding="utf-8").partition("- _self_\n\n")[2].replace("\n", "\n  ").rstrip()
    if verb == "train":
        groups = "algo: ppo                # `scoutrl list algo=ppo` shows the algo.* keys\n  "
        keys = (
            groups + "reward: null             # `scoutrl list rewards` shows the choices\n  " + _LLM + keys
        )
    if verb == "design":
        keys = _LLM + "algo: ppo\n  " + keys
    if verb == "progress":
        keys = _LLM + keys
    return f"{text}\n\nKeys and their defaults:\n  {keys}\n\n{_HYDRA_FLAGS}"
