"""Starting Ray, or connecting to it. This file holds the only patch of Ray, and the only call of `ray.init`.

A local Ray starts its dashboard's process even with the dashboard and the usage statistics off, and that
process asks cloud metadata services where it is running. No option prevents it. The patch rests on Ray's
internals, so the `ray` extra caps its version. If the patched methods are gone, Ray is not started.
"""

import contextlib
import logging
import os
import signal
from collections.abc import Mapping
from typing import Any

from ...core.errors import ConfigError

_NEVER_STARTED = ("start_api_server", "start_monitor")  # the dashboard and the autoscaler
# Results are small, and looking for TPUs would also ask a cloud's metadata service.
_LOCAL_OPTIONS = {"object_store_memory": 80 << 20, "include_dashboard": False}
_LOCAL_RESOURCES = {"TPU": 0}


def start_ray(chosen: Mapping[str, Any]) -> None:
    """`chosen` holds arguments of `ray.init`."""
    address = chosen.get("address") or os.environ.get("RAY_ADDRESS") or "local"
    options = {"logging_level": logging.WARNING, **chosen, "address": address}
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_DEDUP_LOGS", "0")  # it would merge the results of different seeds
    if address == "local":
        if options.get("include_dashboard"):
            raise ConfigError(
                "The command's own Ray has no dashboard. For one, run `ray start --head` yourself, "
                "and add hydra.launcher.ray.init.address=auto."
            )
        options = _LOCAL_OPTIONS | options | {"resources": _LOCAL_RESOURCES | options.get("resources", {})}
        # Despite its name, on every system this keeps Ray on loopback, and from seeking a route out.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        os.environ.setdefault("RAY_DISABLE_DOCKER_CPU_WARNING", "1")
    import ray  # it reads those variables
    from ray._private.node import Node

    if ray.is_initialized():
        return
    with contextlib.ExitStack() as restore:
        restore.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        for method in _NEVER_STARTED:
            restore.callback(setattr, Node, method, getattr(Node, method))
            setattr(Node, method, lambda *arguments, **keywords: None)
        ray.init(**options)
