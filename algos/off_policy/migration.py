"""Checkpoints of the first release, whose off-policy parts had other names."""

from collections.abc import Mapping
from typing import Any

import torch

from ...core.rollout import Collector
from .program_migration import with_todays_programs


def upgraded(state: Mapping[str, Any], collector: Collector) -> Mapping[str, Any]:
    parts = dict(state["parts"])
    if "reward_scale" in parts:
        return state
    size = 1 / parts.get("reward_factor", torch.ones(()))
    parts["reward_scale"] = {"size": size, "sums": torch.zeros(2)}
    # An actor is the policy's torso and head, in that order.
    parts["actor"] = {
        key.replace(name, str(place), 1): values
        for place, name in enumerate(("torso", "head"))
        for key, values in parts["policy"].items()
        if key.startswith(name)
    }
    if "log_temperature" in parts:
        parts["temperature"] = {"log_value": parts["log_temperature"]}
    if "target_weights" in parts:
        parts["target_critics"] = {f"network.{key}": each for key, each in parts["target_critics"].items()}
    if "replay" in parts:
        parts["replay"], parts["objective"] = with_todays_programs(
            parts["replay"], parts["objective"], collector
        )
    elif (replay := parts["phases"]["replay"]) is not None:
        replay, parts["objective"] = with_todays_programs(replay, parts["objective"], collector)
        parts["phases"] = parts["phases"] | {"replay": replay}
    return {**state, "parts": parts}
