"""Teaching a policy to act as one of another shape does."""

import copy
import dataclasses

import torch
from torch import Tensor

from ...core.env import ACTION_MASK, Env, Seed, legal_actions
from ...core.nn.embedded import EmbeddedTorso
from ...core.nn.optim import Adam
from ...core.policy import Policy
from ...core.rollout.recording import record_episodes
from ...core.seeding import branch, make_generator
from ...core.tree import Tree, tree_map
from ...envs.borrowing import batch_for_playing
from ...rewards.additions import as_trained
from .weights import copy_policy

_ROUNDS, _EPISODES = 3, 8
_UPDATES, _BATCH, _LR = 500, 256, 1e-3


def distil(teacher: Policy, policy: Policy, env: Env, seed: Seed, *, keep_noise: bool) -> int:
    """Fit `policy` to the teacher's actions, and return the environment steps that this took.

    The teacher plays the first round. In later ones `policy` plays, so it is also taught in the states that
    its own errors and noise lead to (DAgger; Ross et al., 2011).
    """
    # A copy is trained, since the weights of `policy` are views into its own optimiser.
    teacher, student = copy.deepcopy(teacher).to(policy.device), copy.deepcopy(policy)
    student.spec = dataclasses.replace(student.spec, greedy_only=True)  # its noise is not fitted
    student.wrapper_statistics.load_state_dict(teacher.wrapper_statistics.state_dict())
    optimizer, generator = Adam(student.parameters(), _LR), make_generator(seed, policy.device)
    rounds: list[Tree] = []
    with batch_for_playing(env, _EPISODES, backend=env.backend) as batch:
        for number in range(_ROUNDS):
            player = policy if number else teacher
            obs, mask = _states_reached(player, as_trained(teacher, batch), branch(seed, str(number)))
            state = teacher.initial_state(0)
            actions, _ = teacher.act_batch(obs, state, action_mask=mask, generator=generator)
            obs = student.wrapper_statistics(obs)
            student.preprocessor.update(obs)
            rounds.append((obs, mask, student.to_env.invert(actions)))
            _fit(student, optimizer, tree_map(lambda *each: torch.cat(each), *rounds), generator)
            copy_policy(student, policy, keep_noise=keep_noise)
    return sum(len(actions) for _, _, actions in rounds)


def _states_reached(player: Policy, env: Env, seed: Seed) -> tuple[Tree, Tensor | None]:
    fields = [ACTION_MASK] * player.spec.masked
    on_device = copy.deepcopy(player).to(env.device)
    played = record_episodes(on_device, env, seed, fields, keep_obs=True, sample=True)
    states = played.steps.obs, legal_actions(played.steps.fields)
    obs, mask = tree_map(lambda values: values[played.running].to(player.device), states)
    return obs, mask


def _fit(student: Policy, optimizer: Adam, examples: Tree, generator: torch.Generator) -> None:
    for _ in range(_UPDATES):
        rows = torch.randint(len(examples[2]), (_BATCH,), generator=generator, device=student.device)
        obs, mask, action = tree_map(lambda values, rows=rows: values[rows], examples)
        distribution, _ = student.distribution(student.preprocessor(obs), mask)
        if student.spec.action.continuous:
            optimizer.minimize((distribution.mode() - action).square().mean())
        else:
            optimizer.minimize(-distribution.log_prob(action).mean())
        if isinstance(student.torso, EmbeddedTorso):  # its untrained embedding is about to change
            student.torso.ignore_embedding()
