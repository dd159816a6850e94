"""The program of a worker process: it holds one shard and answers its parent."""

import contextlib
import mmap
import os
import pickle
import random
import signal
import sys
import threading
import time
import traceback
import warnings
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from ...core.errors import ScoutError, TrainingError
from ..faults import describe_fault
from ..registry import import_quietly
from .probe import describe
from .shard import Shard


def serve(socket_descriptor: int, block_descriptor: int, parent: int) -> None:
    # Schedulers signal every process of a job, and the parent needs its workers until it has saved.
    # A handler, unlike SIG_IGN, does not pass on to the programs that an environment starts.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    for descriptor in (socket_descriptor, block_descriptor):
        os.set_inheritable(descriptor, False)
    connection = Connection(socket_descriptor)
    os.register_at_fork(after_in_child=connection.close)  # or the parent could not tell that we have died
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    server = _Server(block_descriptor)
    with contextlib.suppress(EOFError, OSError):
        while True:
            connection.send_bytes(server.answer(*pickle.loads(connection.recv_bytes())))
    if server.shard is not None:
        server.shard.close()
    if os.getppid() != parent:
        os.killpg(0, signal.SIGKILL)


def _die_with(parent: int) -> None:
    """A closed socket ends an idle worker. This ends one that is stuck inside an environment."""
    while os.getppid() == parent:
        time.sleep(0.5)
    time.sleep(1.0)
    os.killpg(0, signal.SIGKILL)


def _seed_global_generators(seed: int) -> None:
    """For environments that draw from these instead of `np_random`."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


class _Server:
    def __init__(self, block_descriptor: int) -> None:
        self._block_descriptor = block_descriptor
        self.shard: Shard | None = None

    def answer(self, method: str, *arguments: Any) -> bytes:
        try:
            if self.shard is not None:
                if method == "reset" and arguments[0] is not None:
                    _seed_global_generators(arguments[0][self._first_row])
                return pickle.dumps((None, getattr(self.shard, method)(*arguments)))
            return cloudpickle.dumps((None, getattr(self, method)(*arguments)))
        except Exception as error:
            failure = error if isinstance(error, ScoutError) else TrainingError(describe_fault(error))
            failure.add_note(
                "In the worker:\n" + "".join(traceback.format_exception(error.__cause__ or error))
            )
            return pickle.dumps((failure, None))

    def prepare(self, registrations: dict[str, bytes], recipe: bytes) -> None:
        warnings.filterwarnings("ignore", message=".*Overriding environment")
        specs = {}
        for env_id, packed in registrations.items():
            with contextlib.suppress(Exception):
                specs[env_id] = pickle.loads(packed)
        self._recipe = pickle.loads(recipe)
        if str(getattr(self._recipe.creator, "entry_point", "")).startswith("gymnasium_robotics."):
            import_quietly("gymnasium_robotics")
        gym.registry.update(specs)

    def describe(self) -> Any:
        return describe(self._recipe)

    def start(self, packed_plan: bytes, rows: range) -> None:
        plan, self._first_row = pickle.loads(packed_plan), rows.start
        _seed_global_generators(plan.seeds[rows.start])
        self.shard = Shard(self._recipe, plan, rows, mmap.mmap(self._block_descriptor, plan.layout.size))
