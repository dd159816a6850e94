import configparser
from pathlib import Path

ROOT = Path(__file__).parent.parent
LAYERS = ("core", "envs", "rewards", "algos", "benchmarks", "cli")


def test_setup_cfg_lists_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    folders = {file.parent.relative_to(ROOT) for layer in LAYERS for file in (ROOT / layer).rglob("*.py")}
    folders.remove(Path("rewards/design/examples"))  # data: reward programs are never imported
    assert set(setup["options"]["packages"].split()) == {
        ".".join(("scoutrl", *path.parts)) for path in folders
    }
    assert all((ROOT / layer / "py.typed").exists() for layer in LAYERS)
