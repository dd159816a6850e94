"""What the commands are, and the text of `--help`. It imports nothing slow."""

import textwrap

from .configs import CONFIGS

VERBS = {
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
"""Each command's summary, and an example."""
_ALGO = "algo: ppo                # the algorithm; `scoutrl list algo=ppo` shows its algo.* keys\n"
_REWARD = "reward: null             # another reward or a bonus; `scoutrl list rewards` shows the choices\n"
_LLM = "llm: null                # a model: openai, anthropic, local, image_text or replay\n"
_GROUPS = {"train": _ALGO + _REWARD + _LLM, "design": _LLM + _ALGO, "progress": _LLM}
_HYDRA_FLAGS = """\
Hydra's flags work too: -m sweeps over comma-separated values, --cfg job prints the config,
--config-dir adds your own configs, and --hydra-help lists the rest."""


def general_help() -> str:
    verbs = "\n".join(f"  {verb:<10}{summary}" for verb, (summary, _) in VERBS.items())
    return (
        "Scout RL: deep reinforcement learning where reward is sparse, missing or hard to write.\n\n"
        f"usage: scoutrl COMMAND [key=value ...]\n\n{verbs}\n\n"
        "Try: scoutrl train env=MiniGrid-DoorKey-8x8-v0\nEach command has its own --help."
    )


def verb_help(verb: str) -> str:
    summary, example = VERBS[verb]
    text, keys = f"{summary}\n\n  {example}", textwrap.indent(verb_keys(verb), "  ")
    return f"{text}\n\nKeys and their defaults:\n{keys}\n\n{_HYDRA_FLAGS}" if keys else text


def verb_keys(verb: str) -> str:
    """Lines of `key: default  # meaning`. There are none for a command that has no config."""
    config = CONFIGS / f"{verb}.yaml"
    if not config.is_file():
        return ""
    return _GROUPS.get(verb, "") + config.read_text(encoding="utf-8").partition("- _self_\n\n")[2].rstrip()
