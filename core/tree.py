"""Observations are trees: a tensor, or dicts and tuples of trees, shaped like the Gymnasium space."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

Tree: TypeAlias = Any
Path: TypeAlias = tuple[str | int, ...]


def tree_map(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` to each leaf of `tree` and the matching leaves of `others`. None stays None."""
    if isinstance(tree, dict):
        return {key: tree_map(function, tree[key], *[other[key] for other in others]) for key in tree}
    if isinstance(tree, tuple):
        return tuple(tree_map(function, *branches) for branches in zip(tree, *others, strict=True))
    return None if tree is None else function(tree, *others)


def tree_copy(target: Tree, source: Tree) -> None:
    """Copy each tensor of `source` into the matching one of `target`.

    Unlike `tree_map`, it builds no tree.
    """
    if isinstance(target, dict):
        for key, branch in target.items():
            tree_copy(branch, source[key])
    elif isinstance(target, tuple):
        for branch, other in zip(target, source, strict=True):
            tree_copy(branch, other)
    elif target is not None:
        target.copy_(source)


def tree_items(tree: Tree, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(tree, dict | tuple):
        for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from tree_items(branch, (*path, key))
    elif tree is not None:
        yield path, tree


def tree_get(tree: Tree, path: Path) -> Any:
    for key in path:
        tree = tree[key]
    return tree


def tree_replaced(tree: Tree, path: Path, value: Any) -> Tree:
    """A tree with `value` at `path`, which shares its other branches."""
    if not path:
        return value
    branch = tree_replaced(tree[path[0]], path[1:], value)
    if isinstance(tree, dict):
        return tree | {path[0]: branch}
    return tuple(branch if index == path[0] else other for index, other in enumerate(tree))


def tree_from_items(items: Iterable[tuple[Path, Any]]) -> Tree:
    """The inverse of `tree_items`. Whole numbers from 0 up become a tuple, and other keys a dict."""
    branches: dict[str | int, list[tuple[Path, Any]]] = {}
    for path, value in items:
        if not path:
            return value
        branches.setdefault(path[0], []).append((path[1:], value))
    tree = {key: tree_from_items(branch) for key, branch in branches.items()}
    return tuple(tree.values()) if list(tree) == list(range(len(tree))) else tree


def path_name(path: Path, root: str = "observation") -> str:
    return root + "".join(f"[{key!r}]" for key in path)
