"""The arrays within tuples, lists and dicts, apart from the structure around them."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Tree:
    """Equal trees differ only in their arrays."""

    #: None for an array.
    kind: type | None = None
    #: None for a value that is no container.
    items: tuple["Tree", ...] | None = None
    #: A dict's keys, or a plain value.
    value: Any = None
    #: Of a float, since 0.0 equals -0.0.
    text: str = ""


def _is_array(value: object) -> bool:
    if type(value) is list:
        return bool(value) and all(map(_is_numbers, value))
    if isinstance(value, type | np.str_):
        return False
    return hasattr(value, "__array__") or hasattr(value, "__dlpack__")


def _is_numbers(value: object) -> bool:
    if type(value) is list:
        return all(map(_is_numbers, value))
    return isinstance(value, int | float | np.number | np.bool_)


def split(value: Any, path: str, found: list[tuple[str, Any]]) -> Tree:
    """Appends each array to `found`, with its path. A list of numbers is an array."""
    kind = type(value)
    if _is_array(value):
        found.append((path, value))
        return Tree()
    if kind is dict:
        items = tuple(split(item, f"{path}.{key}", found) for key, item in value.items())
        return Tree(dict, items, tuple(value))
    if kind in (list, tuple) or (isinstance(value, tuple) and hasattr(value, "_fields")):
        return Tree(kind, tuple(split(item, f"{path}.{i}", found) for i, item in enumerate(value)))
    try:
        hash(value)
    except TypeError:
        raise TypeError(
            f"{path} is a {kind.__name__}, but a traced function takes and gives arrays, hashable "
            "values, and tuples, lists and dicts of those"
        ) from None
    return Tree(kind, None, value, repr(value) if isinstance(value, float) else "")


def build(tree: Tree, arrays: Iterator[Any]) -> Any:
    if tree.kind is None:
        return next(arrays)
    if tree.items is None:
        return tree.value
    items = [build(item, arrays) for item in tree.items]
    if tree.kind is dict:
        return dict(zip(tree.value, items, strict=True))
    return tree.kind(items) if tree.kind in (list, tuple) else tree.kind(*items)
