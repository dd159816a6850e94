"""NAVIX's own PPO on its own MiniGrid, compiled as a whole by JAX."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from ...core.errors import ConfigError

_UPDATES_AT_ONCE = 4


def train(
    env_id: str, num_envs: int, settings: Mapping[str, Any], seed: int, report: Callable[[int], bool]
) -> None:
    """Until `report`, which is told the steps so far, returns True."""
    import jax
    import navix
    from navix.agents import PPO, ActorCritic, PPOHparams

    size = re.fullmatch(r"MiniGrid-DoorKey-(\d+x\d+)-v0", env_id)
    if not size or (list(settings["hidden"]), settings["activation"], settings["encoder"]) != (
        [64, 64],
        "tanh",
        "flat",
    ):
        raise ConfigError("NAVIX is matched only on DoorKey, with a flat 64×64 tanh network.")

    def flat_view(state: Any) -> Any:
        return navix.observations.symbolic_first_person(state).ravel()

    # As in MiniGrid, the key and the door lie elsewhere in each episode.
    env = navix.make(
        f"Navix-DoorKey-Random-{size[1]}-v0", observation_fn=navix.observations.symbolic_first_person
    )
    space = env.observation_space
    flat_space = space.replace(shape=(int(jax.numpy.prod(jax.numpy.array(space.shape))),))
    env = env.replace(observation_fn=flat_view, observation_space=flat_space, gamma=settings["gamma"])
    steps_each = num_envs * settings["rollout_steps"]
    parameters = PPOHparams(
        budget=0,  # `train` then only builds the state
        num_envs=num_envs,
        num_steps=settings["rollout_steps"],
        num_minibatches=steps_each // settings["minibatch_size"],
        num_epochs=settings["epochs"],
        gae_lambda=settings["gae_lambda"],
        clip_eps=settings["clip"],
        ent_coef=settings["entropy_weight"],
        vf_coef=settings["value_weight"],
        max_grad_norm=settings["max_grad_norm"],
        lr=settings["lr"],
        anneal_lr=False,
        clip_value_loss=False,
    )
    agent = PPO(hparams=parameters, network=ActorCritic(action_dim=len(env.action_set)), env=env)
    state = jax.jit(lambda key: agent.train(key)[0])(jax.random.PRNGKey(seed))
    update = jax.jit(lambda state: jax.lax.scan(agent.update, state, length=_UPDATES_AT_ONCE)[0])
    steps = 0
    while True:
        state = jax.block_until_ready(update(state))
        steps += _UPDATES_AT_ONCE * steps_each
        if report(steps):
            return
