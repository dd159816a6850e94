"""Write the pinned versions, or check that users can install them.

python .ci/pins.py write [uv's options, such as --upgrade]
python .ci/pins.py check [FILE]

uv resolves as another machine would, and ignores pip's configuration, so a wheel that only this machine has
cannot hide a conflict.
"""

import itertools
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PINS = ROOT / "constraints.txt"
UNPINNED_EXTRA = "optuna"
"""Hydra's sweeper needs Optuna 2 and SQLAlchemy 1, which must not hold back anyone else's packages."""

PLATFORMS = (
    "x86_64-manylinux_2_28",
    "aarch64-manylinux_2_28",
    "aarch64-apple-darwin",
    "x86_64-pc-windows-msvc",
)
PYTHONS = ("3.11", "3.12", "3.13", "3.14")
OLDEST_MACOS = "14.0"
PURE_PYTHON_SOURCES = ("antlr4-python3-runtime",)
"""These have no wheel, and need no compiler."""


def resolve(
    extras: Iterable[str], *options: str, requirements: Iterable[str] = ()
) -> subprocess.CompletedProcess[str]:
    """Resolve the project with these extras, or else `requirements`."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "-" if requirements else "pyproject.toml"]
    command += [f"--python={sys.executable}", "--no-annotate", *(f"--extra={extra}" for extra in extras)]
    return subprocess.run(
        [*command, *options],
        input="\n".join(requirements),
        cwd=ROOT,
        env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": OLDEST_MACOS},
        capture_output=True,
        text=True,
    )


def write(*options: str) -> None:
    """Keep every pin that still fits. Each package gets one version for all Pythons, where one exists."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [extra for extra in project["optional-dependencies"] if extra != UNPINNED_EXTRA]
    options += ("--universal", f"--python-version={PYTHONS[0]}", "--fork-strategy=fewest")
    result = resolve(extras, *options, f"--output-file={PINS}", "--custom-compile-command=make pins")
    if result.returncode:
        sys.exit(result.stderr)


def package_names(pins: str) -> set[str]:
    return {re.sub(r"[-_.]+", "-", name).lower() for name in re.findall(r"^([\w.-]+)==", pins, re.MULTILINE)}


def fault(file: Path, platform: str, python: str, extras: tuple[str, ...]) -> str:
    """Why these pins cannot be installed there without a compiler, or nothing if they can."""
    options = [f"--constraints={file}", f"--python-platform={platform}", f"--python-version={python}"]
    options += ["--only-binary=:all:", *(f"--no-binary={name}" for name in PURE_PYTHON_SOURCES)]
    result = resolve(extras, *options, "--offline")  # reading the index again takes most of the time
    if result.returncode:
        result = resolve(extras, *options)
    if result.returncode:
        return result.stderr.strip()
    if unpinned := package_names(result.stdout) - package_names(file.read_text()):
        return f"Not pinned: {', '.join(sorted(unpinned))}. Run `make pins`."
    return ""


def check(file: str | Path = PINS) -> None:
    cases = list(itertools.product([Path(file).resolve()], PLATFORMS, PYTHONS, [(), ("cuda",), ("dev",)]))
    with ThreadPoolExecutor(2) as pool:
        faults = list(pool.map(lambda case: fault(*case), cases))
    for (_, platform, python, extras), reason in zip(cases, faults, strict=True):
        if reason:
            print(f"FAILED on {platform}, Python {python}, with extras [{','.join(extras)}]:\n{reason}\n")
    print(f"{faults.count('')} of {len(cases)} installations resolve with {Path(file).name}.")
    sys.exit(any(faults))


if __name__ == "__main__":
    {"write": write, "check": check}[sys.argv[1]](*sys.argv[2:])
