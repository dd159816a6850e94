"""Finding the statistics of an agent that was trained under `VecNormalize`, which its archive lacks."""

import base64
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...core.errors import StorageError
from ...core.nn.moments import Normalizer
from ...core.spaces import Leaf
from ...core.tree import Path as Key
from .archive import Unsupported, read_actor_optimizer
from .pickles import as_array, as_dict, is_dict, read_pickle

Observations = dict[Key, np.ndarray]

_LARGEST_FILE = 64 << 20
_UNREADABLE = (AttributeError, LookupError, TypeError, ValueError)
_NO_LIMIT = float(np.finfo(np.float32).max)
_FEWEST_UPDATES = 10
_STANDARD_SQUARES = (0.3, 2.5)
"""The range of a standardised input's mean square, as Adam's moments estimate it."""


@dataclass(frozen=True)
class Statistics:
    """What a saved `VecNormalize` does to observations. Keys that it leaves alone have no mean."""

    mean: Observations
    deviation: Observations
    limit: float
    last_raw: Observations

    def turns(self, raw: Observations, seen: Observations) -> bool:
        """Whether it makes `seen` of `raw`."""
        return bool(raw and seen) and all(
            raw[key].shape == seen[key].shape
            and np.allclose(
                ((raw[key] - self.mean[key]) / self.deviation[key]).clip(-self.limit, self.limit)
                if key in self.mean
                else raw[key],
                seen[key],
                atol=1e-5,
            )
            for key in seen
        )

    def load_into(self, normalizer: Normalizer, leaves: Sequence[Leaf]) -> None:
        def columns(values: Observations, otherwise: float) -> torch.Tensor:
            parts = [np.broadcast_to(values.get(leaf.path, otherwise), leaf.shape).ravel() for leaf in leaves]
            return torch.from_numpy(np.concatenate(parts))

        normalizer.shift.copy_(columns(self.mean, 0))
        normalizer.scale.copy_(1 / columns(self.deviation, 1))
        normalizer.ceiling.copy_(columns(dict.fromkeys(self.mean, np.array(self.limit)), _NO_LIMIT))
        normalizer.floor.copy_(-normalizer.ceiling)


def find_statistics(
    file: Path, data: dict[str, Any], leaves: Sequence[Leaf], is_sac: bool
) -> Statistics | None:
    """None if the agent takes raw observations. An agent whose statistics are in doubt is refused."""
    seen, raw = (_archived(data.get(name)) for name in ("_last_obs", "_last_original_obs"))
    # PPO and A2C fill the second only under VecNormalize, and only at their first reset.
    if not is_sac and seen and data.get("_last_original_obs", "left out") is None:
        return None
    if is_sac and seen and raw and all(np.array_equal(seen[key], raw[key]) for key in seen):
        return None
    name = f"{file.stem}_vecnormalize.pkl"
    if candidates := _files_beside(file):
        statistics = _choose(file, candidates, leaves, seen, raw if is_sac else None)
        return statistics if statistics.mean else None
    if raw and (not is_sac or _looks_normalized(file, data, leaves, seen, raw)):
        raise Unsupported(
            f"it {'seems to have been' if is_sac else 'was'} trained under VecNormalize, whose statistics "
            f'are not in the archive. Put them beside it, with env.save("{name}"). If its observations were '
            'not normalised, save it again with model.save(path, exclude=["_last_original_obs"]).'
        )
    return None


def _files_beside(file: Path) -> list[Path]:
    # RL Zoo keeps them in a folder named after the environment, as the final agent is.
    is_snapshot = file.stem.startswith(("best_model", "rl_model"))
    folders = [file.parent, *(file.parent.glob("*/") if is_snapshot else [file.with_suffix("")])]
    pickles = sorted(each for folder in folders for each in folder.glob("*.pkl"))
    return [each for each in pickles if re.search("vec.?norm", each.name, re.IGNORECASE)]


def _choose(
    file: Path, candidates: list[Path], leaves: Sequence[Leaf], seen: Observations, raw: Observations | None
) -> Statistics:
    """The file that is named after the agent, else one saved at the same step, else the only possible one."""

    def owner(path: Path) -> str:
        return re.sub(r"vec.?norm(ali[sz]e)?|[\W_]", "", path.stem, flags=re.IGNORECASE)

    for path in candidates:
        if owner(path) == owner(file):
            return _read(path, leaves)
    unclaimed = [
        path
        for path in candidates
        if not owner(path) or owner(path) not in map(owner, file.parent.glob("*.zip"))
    ]
    found = {path: _read(path, leaves) for path in unclaimed}
    for statistics in found.values():
        if statistics.turns(raw or statistics.last_raw, seen):
            return statistics
    is_alone = list(file.parent.glob("*.zip")) in ([], [file])
    if len(unclaimed) == 1 and (is_alone or unclaimed[0].parent != file.parent):
        return found[unclaimed[0]]
    raise Unsupported(
        f"nothing shows which observation statistics are its own: {', '.join(map(str, candidates))}. Name "
        f"the right file {file.stem}_vecnormalize.pkl. If the agent needs none, move it to another folder."
    )


def _read(path: Path, leaves: Sequence[Leaf]) -> Statistics:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise StorageError(f"{path} is too large for statistics: the limit is {_LARGEST_FILE >> 20} MiB.")
        state = read_pickle(path.read_bytes()).state
        moments = _by_key(state["obs_rms"]) if state["norm_obs"] else {}
        if normalized := state.get("norm_obs_keys"):
            moments = {key: moments[key] for key in moments if not key or key[0] in normalized}
        epsilon, last_raw = as_array(state["epsilon"]), _by_key(state["old_obs"])
        statistics = Statistics(
            mean={key: as_array(each.state["mean"]) for key, each in moments.items()},
            deviation={key: np.sqrt(as_array(each.state["var"]) + epsilon) for key, each in moments.items()},
            limit=min(float(as_array(state["clip_obs"])), _NO_LIMIT),
            last_raw={key: as_array(each) for key, each in last_raw.items()},
        )
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}.") from error
    except _UNREADABLE as error:
        raise StorageError(f"{path} is damaged, or was not written by VecNormalize.save.") from error
    shapes = {leaf.path: leaf.shape for leaf in leaves if leaf.kind == "vector"}
    for key, mean in statistics.mean.items():
        if not mean.shape == statistics.deviation[key].shape == shapes.get(key):
            raise Unsupported(
                f"the statistics in {path} are of other observations, with shape {mean.shape}. They are "
                "another agent's, or a wrapper such as VecFrameStack came after VecNormalize."
            )
        if not (np.isfinite(mean).all() and (statistics.deviation[key] > 0).all()):
            raise StorageError(f"{path} holds statistics that are not finite.")
    return statistics


def _by_key(value: Any) -> dict[Key, Any]:
    return {(key,): each for key, each in as_dict(value).items()} if is_dict(value) else {(): value}


def _archived(entry: dict[str, Any] | None) -> Observations:
    if entry is None:
        return {}
    value = read_pickle(base64.b64decode(entry[":serialized:"]))
    return {key: as_array(each) for key, each in _by_key(value).items()}


def _looks_normalized(
    file: Path, data: dict[str, Any], leaves: Sequence[Leaf], seen: Observations, raw: Observations
) -> bool:
    """Every SAC agent has two different last observations, so it takes other signs to tell."""
    if any(seen[key].dtype != raw[key].dtype for key in seen):  # VecNormalize gives float32
        return True
    if () in seen and "low" in (space := data["observation_space"]):
        box = read_pickle(base64.b64decode(space[":serialized:"])).state
        low, high = as_array(box["low"]), as_array(box["high"])
        is_inside = [((low <= each[()]) & (each[()] <= high)).all() for each in (raw, seen)]
        if is_inside == [True, False]:
            return True
    squares = _mean_squares_of_inputs(file, leaves)
    lowest, highest = _STANDARD_SQUARES
    return len(squares) > 0 and ((lowest < squares) & (squares < highest)).float().mean().item() >= 0.75


def _mean_squares_of_inputs(file: Path, leaves: Sequence[Leaf]) -> torch.Tensor:
    """For each real-valued input that was ever other than 0, as the actor's network saw it in training.

    A weight's gradient is its bias's times the input, so the ratio of Adam's second moments estimates that.
    """
    moments = [each for each in read_actor_optimizer(file) if each.get("step", 0) >= _FEWEST_UPDATES]
    squares = [each["exp_avg_sq"] for each in moments if "exp_avg_sq" in each]
    is_vector = [leaf.kind == "vector" for leaf in leaves for _ in range(sum(leaf.sizes) or leaf.size)]
    for weight, bias in itertools.pairwise(squares):
        if (weight.ndim, bias.ndim) == (2, 1):
            ratios = (weight.sum(0) / bias.sum())[torch.tensor(is_vector)]
            return ratios[ratios > 0]
    return torch.zeros(0)
