import ast
import re
import runpy
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
FOLDERS = PYPROJECT["tool"]["setuptools"]["package-dir"].values()
REQUIRED = PYPROJECT["project"]["dependencies"]
EXTRAS = PYPROJECT["project"]["optional-dependencies"]
INSEPARABLE = {"llvmlite", "omegaconf", "warp-lang", "onnx-ir", "opensimplex", "flax", "jax"}
"""Each is part of the interface of a declared package, which chooses its version."""


def names(requirements):
    return {re.sub(r"[_.]", "-", re.match(r"[\w.-]+", each)[0]).lower() for each in requirements}


def imported_modules(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_folder_of_source_is_packaged_with_its_types():
    assert set(FOLDERS) == {file.parent.name for file in ROOT.glob("[!.]*/__init__.py")}
    assert all((ROOT / folder / "py.typed").exists() for folder in FOLDERS)


def test_every_imported_package_is_declared():
    for_users = [each for extra, requirements in EXTRAS.items() if extra != "dev" for each in requirements]
    declared = names(REQUIRED + for_users) | INSEPARABLE | {"scoutrl"}
    providers = metadata.packages_distributions()
    undeclared = {
        f"{module} in {file.relative_to(ROOT)}"
        for folder in FOLDERS
        for file in (ROOT / folder).rglob("*.py")
        for module in imported_modules(file)
        if module in providers and not names(providers[module]) & declared
    }
    assert not undeclared


def test_the_pins_cover_what_is_declared_and_name_no_index():
    pins = (ROOT / "constraints.txt").read_text(encoding="utf-8")
    script = runpy.run_path(str(ROOT / ".ci" / "pins.py"))
    extras = [each for name, extra in EXTRAS.items() if name != script["UNPINNED_EXTRA"] for each in extra]
    assert not names(REQUIRED + extras) - script["package_names"](pins), "Run `make pins`."
    assert not re.search(r"://|^-|\+cpu", pins, re.MULTILINE)


@pytest.mark.parametrize(
    ("reason", "fails"),
    [
        ("needs Chromium", True),
        ("could not import 'playwright.sync_api': No module named 'playwright'", True),
        ("needs the onnx extra", True),
        ("needs the cuda extra, Linux and a C compiler", True),
        ("needs a real GPU", False),
    ],
)
def test_ci_fails_on_a_skip_that_an_installation_would_cure(tmp_path, reason, fails):
    report = tmp_path / "tests.xml"
    report.write_text(f'<testsuite><testcase name="t"><skipped message="{reason}"/></testcase></testsuite>')
    assert subprocess.run([sys.executable, ROOT / ".ci" / "skips.py", report]).returncode == fails
