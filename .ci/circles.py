"""Fails if modules import each other in a circle, be it inside functions or only for type checking."""

import graphlib
import sys

import grimp

FOLDERS = ("core", "envs", "rewards", "algos", "benchmarks", "cli")


def main() -> None:
    graph = grimp.build_graph(*(f"scoutrl.{folder}" for folder in FOLDERS), cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        sys.exit(f"These modules import each other: {' -> '.join(reversed(error.args[1]))}")
    print(f"No import circles among {len(imports)} modules.")


if __name__ == "__main__":
    main()
