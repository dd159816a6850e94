"""A warm start: the settings that it implies, loading the networks, and the critic's warm-up."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Mapping
from typing import Any, Self

import torch
from torch import nn

from ...core.env import Env
from ...core.errors import ConfigError
from ...core.nn.critic_fields import CriticFields
from ...core.policy import Policy
from ...core.policy.residual import ResidualPolicy
from ...core.policy.spec import PolicySpec
from ...core.reward import Objective
from ...core.seeding import branch
from ...core.settings import Settings, Whole, checked, plain
from ...core.spaces import observation_leaves
from ..training.origin import origin_name, stored_origin
from ..training.run import Run
from .distillation import distil
from .source import Source, read_source
from .weights import (
    SHAPE_SETTINGS,
    copy_policy,
    is_bounded_by_tanh,
    mismatches,
    network_differences,
    residual_mismatch,
)

logger = logging.getLogger("scoutrl")

_CRITIC_SETTINGS = ("critic_hidden", "critic_fields", "critics", "layer_norm")
_RAMP_LENGTH = 10  # in warm-ups of the critic
_CAUTIOUS_SETTINGS = {
    "target_kl": 0.02,  # a policy with little noise moves far at the rate that suits a new one
    "initial_temperature": 0.2,  # at 1 a trained policy turns random; near 0 it climbs a new critic's errors
}


def policy_share(steps: int, warmup_steps: int) -> float:
    """0 during the critic's warm-up, and then rising linearly to 1.

    A critic knows only the actions that were tried. A policy that outruns it climbs its errors instead.
    """
    if not warmup_steps:
        return 1.0
    return min(max(steps - warmup_steps, 0) / (_RAMP_LENGTH * warmup_steps), 1.0)


class WarmStart:
    """`record` is what the run's settings say of it. A resumed run has only that, and reads no source."""

    def __init__(self, record: dict[str, Any], source: Source | None = None) -> None:
        self.record, self._source = record, source
        self._explicit: Mapping[str, Any] = {}

    @classmethod
    def of(cls, init_from: Any, critic_warmup_steps: Any, run: Run, encoder: nn.Module | None) -> Self | None:
        """None for a run that began, or begins, from scratch."""
        chosen = {}
        if critic_warmup_steps is not None:
            chosen["init_critic_warmup_steps"] = checked("critic_warmup_steps", critic_warmup_steps, Whole)
        if run.stored:
            if record := stored_origin(run, init_from, lambda: read_source(init_from, encoder).digest()):
                return cls(record | chosen)
        elif init_from is not None:
            source = read_source(init_from, encoder)
            head = {
                "tanh": is_bounded_by_tanh(source.policy.spec),
                "mean_limit": source.policy.spec.mean_limit,
            }
            record = {"init_from": origin_name(init_from), "init_digest": source.digest(), "init_head": head}
            return cls(record | chosen, source)
        if chosen:
            raise ConfigError("critic_warmup_steps is for a warm start. Add init_from=, or leave it out.")
        return None

    @property
    def critic_warmup_steps(self) -> int:
        return int(self.record["init_critic_warmup_steps"])

    def inherited(self, config: Settings, algorithm: str) -> Settings:
        """`config`, with the shapes of the source's networks in place of the preset's."""
        if (source := self._source) is None:
            return config
        spec, names = source.policy.spec, {field.name for field in dataclasses.fields(config)}
        # DQN's logits are values, which are nearly equal where a policy's would be far apart.
        if source.algo and ("final_epsilon" in source.algo) != ("final_epsilon" in names):
            raise self._refusal(
                f"action values and a policy's logits mean different things, so {source.algo['name']} "
                f"cannot start {algorithm}"
            )
        self._explicit = config.explicit()
        settings = {name: getattr(spec, name) for name in SHAPE_SETTINGS if getattr(spec, name) != "custom"}
        if spec.float64:  # an evolved network is too small to learn in, or to serve as a critic
            settings = {}
        if not settings.get("turn_steps"):
            settings.pop("turn_steps", None)
        if source.algo.get("name") == algorithm:
            settings |= {name: source.algo[name] for name in _CRITIC_SETTINGS if name in source.algo}
        return config.over(
            {key: value for key, value in (_CAUTIOUS_SETTINGS | settings).items() if key in names}
        )

    def fitted_to(self, env: Env, config: Settings) -> Settings:
        """`config`, hiding the keys of the observation that the source never read."""
        if self._source is None:
            return config
        policy = self._source.policy
        if policy.spec.turn_steps and not env.turn_steps:
            raise self._refusal(
                "it also reads the turns and counts of adversarial_surprise. To learn from it, record its "
                "episodes with `scoutrl collect`"
            )
        if policy.spec.previous_step and not env.shows_previous_step:
            raise self._refusal("it also reads its previous step, which needs PPO's algo.previous_step=true")
        try:
            policy.check_spaces(env.observation_space, env.action_space, env.name or "the dataset")
        except ConfigError as error:
            raise self._refusal(str(error)[0].lower() + str(error)[1:].rstrip(".")) from None
        read = {leaf.path[:1] for leaf in policy.spec.leaves}
        offered = dict.fromkeys(leaf.path[:1] for leaf in observation_leaves(env.observation_space))
        unread = tuple(str(path[0]) for path in offered if path not in read)
        if unread and "ignore_obs" not in self._explicit:
            logger.warning(
                f"The policy of init_from does not read {', '.join(unread)}, so this one will not."
            )
        return config.over({"ignore_obs": unread})

    def adapted(self, spec: PolicySpec) -> PolicySpec:
        """`spec`, with the source's way of bounding actions where the algorithm leaves that open."""
        head = self.record["init_head"]
        if spec.squashed:
            return dataclasses.replace(spec, mean_limit=head["mean_limit"])
        return dataclasses.replace(spec, tanh_mean=spec.tanh_mean or head["tanh"])

    def load_into(self, agent: Any, default_warmup_steps: int) -> bool:
        """Give a new agent the source's networks. False for a resumed run, whose checkpoint has its own."""
        source, self._source = self._source, None
        if source is None:
            return False
        if reason := residual_mismatch(source.policy, agent.policy):
            raise self._refusal(reason)
        if reasons := list(mismatches(source.policy.spec, agent.policy.spec)):
            raise self._refusal("; ".join(reasons))
        loaded, new = self._load_other_networks(agent, source)
        has_own_noise = "initial_log_std" in self._explicit or hasattr(agent.config, "exploration_noise")
        try:
            self._load_policy(source.policy, agent, keep_noise=has_own_noise)
        except ConfigError as error:
            raise self._refusal(str(error)) from None
        agent.policy.wrapper_statistics.copy_to(agent.env)
        steps = self.record.setdefault("init_critic_warmup_steps", default_warmup_steps)
        logger.info(
            f"Starting from {self.record['init_from']}, with its {', '.join(['policy', *loaded])}."
            + f" New: {', '.join(new)}." * bool(new)
            + f" The policy begins to learn after {steps:,} steps." * bool(steps)
        )
        return True

    def holds_policy(self, agent: Any) -> bool:
        return policy_share(agent.learning_steps, self.critic_warmup_steps) == 0

    @contextlib.contextmanager
    def slowing_policy(self, agent: Any) -> Iterator[None]:
        """In an iteration inside, the policy's weights move only by `policy_share` of what they would.

        The optimisers still see the whole gradients, so their first real steps are not oversized.
        """
        share = policy_share(agent.learning_steps, self.critic_warmup_steps)
        if share == 1:
            yield
            return
        with contextlib.ExitStack() as afterwards:
            # An off-policy learner acts between its updates, so its actor must not stray even for a while.
            rate = getattr(getattr(agent, "actor_optimizer", None), "lr", None)
            if isinstance(rate, torch.Tensor):
                afterwards.callback(rate.copy_, rate.clone())
                rate.mul_(share)
            if share == 0 or not isinstance(rate, torch.Tensor):
                for weights in (each.detach() for each in agent.policy.parameters()):
                    afterwards.callback(weights.lerp_, weights.clone(), 1 - share)
            yield

    def _load_policy(self, source: Policy, agent: Any, *, keep_noise: bool) -> None:
        spec = source.spec
        differences = "; ".join(network_differences(spec, agent.policy.spec))
        if not differences:
            copy_policy(source, agent.policy, keep_noise=keep_noise)
            return
        if spec.memory != "none" or spec.frame_stack > 1 or isinstance(source, ResidualPolicy):
            raise ConfigError(
                f"{differences}. One with a memory, stacked frames or a base cannot be distilled"
            )
        if not agent.env.name:
            raise ConfigError(f"{differences}. Add env=, so that it can be distilled")
        seed = branch(agent.seed, "distillation")
        steps = distil(source, agent.policy, agent.env, seed, keep_noise=keep_noise)
        logger.info(f"Distilled the policy of init_from in {steps:,} steps, since {differences}.")

    def _load_other_networks(self, agent: Any, source: Source) -> tuple[list[str], list[str]]:
        """Load those that the source has under the same name and shape. Returns their names, and the rest.

        Optimisers and the scale of rewards start anew: a critic in normalised units then suits any scale.
        """
        own_settings, of_policy = plain(agent.config.to_dict()), set(map(id, agent.policy.parameters()))
        has_other_inputs = own_settings.get("critic_fields", []) != source.algo.get("critic_fields", [])
        loaded: list[str] = []
        new: list[str] = []
        for name, part in vars(agent).items():
            if not isinstance(part, nn.Module) or isinstance(part, Objective | Policy):
                continue
            if not (isinstance(part, CriticFields) or set(map(id, part.parameters())) - of_policy):
                continue
            is_chosen = name == "temperature" and "initial_temperature" in self._explicit
            fits = _shapes(source.parts.get(name)) == _shapes(part.state_dict()) and not has_other_inputs
            if fits and not is_chosen:
                part.load_state_dict(source.parts[name])
            if not name.startswith("target"):
                (loaded if fits and not is_chosen else new).append(name)
        return loaded, new

    def _refusal(self, cause: str) -> ConfigError:
        return ConfigError(f"init_from={self.record['init_from']} does not fit: {cause}.")


def _shapes(state: Any) -> dict[str, Any] | None:
    if not isinstance(state, Mapping):
        return None
    return {name: getattr(values, "shape", None) for name, values in state.items()}
