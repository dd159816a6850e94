"""The processes that share one run under `torchrun`. A run that has only one has no overhead."""

import atexit
import contextlib
import datetime
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed
from torch.utils._pytree import tree_map_only

from .env import Seed
from .errors import ConfigError, TrainingError
from .seeding import branch

Value = TypeVar("Value")
_PATIENCE = datetime.timedelta(hours=2)  # the others wait while rank 0 evaluates


@dataclass(frozen=True)
class Distributed:
    """Every process must call the methods that communicate, in the same order."""

    rank: int = 0
    world_size: int = 1

    @property
    def is_rank_zero(self) -> bool:
        """Whether this is the process that evaluates, and writes the run's files."""
        return self.rank == 0

    def own_seed(self, seed: Seed) -> Seed:
        return seed if self.is_rank_zero else branch(seed, f"process {self.rank}")

    def share_of(self, num_envs: int) -> int:
        if num_envs % self.world_size:
            raise ConfigError(
                f"{self.world_size} processes cannot share num_envs={num_envs} evenly. Choose a multiple."
            )
        return num_envs // self.world_size

    def mean(self, values: Tensor) -> Tensor:
        """Over the processes, in place."""
        if self.world_size > 1:
            with _communicating():
                distributed.all_reduce(values)
            values /= self.world_size
        return values

    def variance_and_mean(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Of everyone's rows together. Each has equally many."""
        mean = self.mean(rows.mean(0))
        return self.mean((rows - mean).square().mean(0)), mean

    def gather(self, value: Value) -> list[Value]:
        """Everyone's value, by rank. Tensors that have travelled are on the CPU."""
        values = [value] * self.world_size
        if self.world_size > 1:
            with _communicating():
                distributed.all_gather_object(values, tree_map_only(Tensor, Tensor.cpu, value))
        return values

    def require_same(self, settings: Mapping[str, Any]) -> None:
        everyone = self.gather(settings)
        if differing := [key for key in settings if any(each.get(key) != settings[key] for each in everyone)]:
            raise ConfigError(
                f"The processes of one run need the same settings, but differ in: {', '.join(differing)}."
            )

    def on_rank_zero(self, function: Callable[[], Value]) -> Value:
        """Only rank 0 calls it, and all get its result."""
        result: Any = self.gather(function() if self.is_rank_zero else None)[0]
        return result


def single_process(algorithm: str) -> Distributed:
    """For an algorithm that cannot be distributed."""
    if _is_one_of_several():
        raise ConfigError(f"Only PPO spreads over torchrun's processes. Run {algorithm} without torchrun.")
    return Distributed()


def join_processes() -> Distributed:
    """This process's place. Under `torchrun` it connects to the others, and takes its own GPU."""
    if not _is_one_of_several():
        return Distributed()
    if not distributed.is_initialized():
        gpus, local_rank = torch.cuda.device_count(), int(os.environ["LOCAL_RANK"])
        if gpus:
            torch.cuda.set_device(local_rank % gpus)
        # NCCL refuses to put two processes on one GPU.
        has_own_gpu = gpus >= int(os.environ["LOCAL_WORLD_SIZE"])
        distributed.init_process_group("cpu:gloo,cuda:nccl" if has_own_gpu else "gloo", timeout=_PATIENCE)
        atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())
    return Distributed(distributed.get_rank(), distributed.get_world_size())


def _is_one_of_several() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


@contextlib.contextmanager
def _communicating() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise TrainingError("Another process of this run has failed. Its own message says why.") from error
