"""Nested lists, tuples and dictionaries, taken apart and put together again."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

# None for a leaf; otherwise the container's type, its keys if it has any, and its children.
Structure = tuple[type, tuple[Hashable, ...] | None, tuple["Structure", ...]] | None


def flatten(tree: object) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _put_together(structure, iter(leaves))


def _take_apart(tree: object, leaves: list[Any]) -> Structure:
    if isinstance(tree, (list, tuple)):
        return type(tree), None, tuple([_take_apart(child, leaves) for child in tree])
    if isinstance(tree, dict):
        return dict, tuple(tree), tuple([_take_apart(child, leaves) for child in tree.values()])
    leaves.append(tree)
    return None


def _put_together(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [_put_together(child, leaves) for child in children]
    if keys is not None:
        return dict(zip(keys, items, strict=True))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def leaves_like(structure: Structure, tree: object) -> list[Any]:
    """The leaves of `tree`, with those of its dictionaries in the order that `structure` gives their keys."""
    if structure is None or not isinstance(tree, (list, tuple, dict)) or len(tree) != len(structure[2]):
        return flatten(tree)[0]
    _, keys, children = structure
    if isinstance(tree, dict):
        if set(tree) != set(keys or ()):
            raise ValueError(f"expected the keys {list(keys or ())}, not {list(tree)}")
        tree = [tree[key] for key in keys or ()]
    return [leaf for child, item in zip(children, tree, strict=True) for leaf in leaves_like(child, item)]
