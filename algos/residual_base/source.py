"""Reading a base that is a policy."""

import os
from typing import Any

from ...core.env import Env
from ...core.errors import ConfigError
from ...core.policy import Policy
from ...core.policy.residual import ResidualPolicy
from ...core.policy.spec import PolicySpec
from ..loading import load_with_controller
from ..warm_start.source import read_source


def read_base_policy(base: Any) -> Policy:
    if isinstance(base, str | os.PathLike):
        return load_with_controller(base)
    if (
        isinstance(base, Policy)
        or hasattr(base, "checkpoint_state")
        or hasattr(base, "get_vec_normalize_env")
    ):
        return read_source(base, None).policy
    raise ConfigError(
        "base must be a run directory, a policy file, a Stable-Baselines3 agent, a Policy, an agent, or a "
        f"controller: a function or module:name. Got {base!r:.80}."
    )


def require_fit(base: Policy, spec: PolicySpec, env: Env) -> None:
    """`spec` is that of the correction."""
    if isinstance(base, ResidualPolicy):
        raise ConfigError("base is a residual policy itself. Give its own base, and add init_from=.")
    if base.spec.encoder == "custom":
        raise ConfigError("base has your own encoder, which no file can hold. Call it from a controller.")
    try:
        base.check_spaces(env.observation_space, env.action_space, env.name)
    except ConfigError as error:
        raise ConfigError(f"base does not fit. {error}") from None
    if not {leaf.path for leaf in base.spec.leaves} <= {leaf.path for leaf in spec.leaves}:
        raise ConfigError("algo.ignore_obs hides a key of the observation that base reads.")
