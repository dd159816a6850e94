"""numba-cuda compiles, links, caches and launches the kernels, on a driver that runs nothing."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

TESTS = Path(__file__).parents[1]
GRIDS = {"built-in task": [16, 64], "own task": [2, 64], "whole episodes": [4, 32]}
GRIDS |= {"ppo on a grid": [1055, 128], "ppo with real actions": [71, 128]}


@pytest.mark.gpu(only="simulated")
@pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc") or not importlib.util.find_spec("numba_cuda"),
    reason="needs the cuda extra, Linux and a C compiler",
)
def test_each_kind_of_kernel_launches_and_a_second_start_compiles_none(tmp_path):
    source = TESTS / "simulated_gpu" / "libcuda.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", tmp_path / "libcuda.so.1", "-ldl"], check=True)
    variables = os.environ | {
        "LD_LIBRARY_PATH": os.pathsep.join([str(tmp_path), os.environ.get("LD_LIBRARY_PATH", "")]).rstrip(
            ":"
        ),
        "SCOUTRL_CACHE_DIR": str(tmp_path / "cache"),
    }
    command = [sys.executable, "-m", "simulated_gpu.stub_launches"]
    for compiled in (True, False):
        seen = json.loads(subprocess.check_output(command, cwd=TESTS, env=variables))
        expected = {"compiled": compiled, "launches": 1, "on torch's stream": True, "unfilled parameters": 0}
        assert seen == {name: expected | {"grid": grid} for name, grid in GRIDS.items()}
