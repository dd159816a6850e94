"""Hydra takes launchers only from this namespace. It is kept off the path of other Hydra programs."""

from scoutrl.cli.launch.sweeps import Sweep


class ScoutLauncher(Sweep):
    pass
