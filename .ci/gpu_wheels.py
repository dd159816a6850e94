"""Gather into build/wheels what a GPU machine without a network lacks. `.ci/gpu` installs it there.

python .ci/gpu_wheels.py [PYTHON_VERSION]

That machine is taken to be x86-64 Linux, with the packages of `PRESENT` and all that they need.
"""

import shutil
import subprocess
import sys

from pins import PINS, PURE_PYTHON_SOURCES, ROOT, package_names, resolve

WHEELS = ROOT / "build" / "wheels"
LIMIT_MIB = 60
PRESENT = (
    *("torch", "numba", "numba-cuda", "scipy", "matplotlib", "pandas", "h5py", "pyarrow", "tensorboard"),
    *("pyyaml", "psutil", "tqdm", "joblib", "cloudpickle", "charset-normalizer", "regex"),
)
LEFT_OUT = {"imageio-ffmpeg", "mujoco-studio", "mujoco-studio-wasm"}
"""These are large, and serve only videos and MuJoCo's viewer."""
PLATFORM = "x86_64-manylinux_2_28"


def missing(python: str) -> list[str]:
    options = (f"--constraints={PINS}", f"--python-platform={PLATFORM}", f"--python-version={python}")
    needed, present = resolve([], *options), resolve([], *options, requirements=PRESENT)
    if needed.returncode or present.returncode:
        sys.exit(needed.stderr + present.stderr)
    names = package_names(needed.stdout) - package_names(present.stdout) - LEFT_OUT
    return [line for line in needed.stdout.splitlines() if package_names(line) & names]


def gather(python: str = "3.12") -> None:
    def pip(*arguments: str) -> None:
        subprocess.run([sys.executable, "-m", "pip", *arguments, "--no-deps", "--quiet"], check=True)

    pins = missing(python)
    sources = [pin for pin in pins if pin.startswith(PURE_PYTHON_SOURCES)]
    # pip matches a platform's tag exactly, so each older one has to be named.
    tags = ["manylinux2014", *(f"manylinux_2_{glibc}" for glibc in range(5, 29))]
    target = [f"--python-version={python}", *(f"--platform={tag}_x86_64" for tag in tags)]
    shutil.rmtree(WHEELS, ignore_errors=True)
    pip("download", f"--dest={WHEELS}", *target, *(pin for pin in pins if pin not in sources))
    pip("wheel", f"--wheel-dir={WHEELS}", *sources, str(ROOT))
    mib = sum(file.stat().st_size for file in WHEELS.iterdir()) / 2**20
    print(f"{WHEELS} holds {len(pins) + 1} wheels, of {mib:.1f} MiB.")
    if mib >= LIMIT_MIB:
        sys.exit(f"That is above the limit of {LIMIT_MIB} MiB.")


if __name__ == "__main__":
    gather(*sys.argv[1:])
