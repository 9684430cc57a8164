"""Expressions as the nodes of one graph."""

import dataclasses
from collections.abc import Hashable, Sequence

import numpy as np

from tensord._dtypes import Array
from tensord._graph import Node
from tensord._lazy.expr import ALIAS, OUTPUT, Expr, Resident
from tensord._remote import Ref, RemoteArray, ShapedRef

#: The attribute that says how many outputs a node has, if not one. It is not sent.
COUNT = "#outputs"


@dataclasses.dataclass
class Flat:
    """Names follow from the structure alone, so that the server finds a repeated graph's plan."""

    nodes: list[Node] = dataclasses.field(default_factory=list)
    leaves: dict[str, Expr] = dataclasses.field(default_factory=dict)
    outputs: list[str] = dataclasses.field(default_factory=list)

    def inputs(self) -> dict[str, Array | Ref | RemoteArray]:
        return {name: as_input(leaf) for name, leaf in self.leaves.items()}


def as_input(leaf: Expr, *, follow: bool = False) -> Array | Ref | RemoteArray:
    source = leaf.source
    if isinstance(source, np.ndarray):
        return source
    if not isinstance(source, Resident):
        return RemoteArray._of(leaf)
    if follow or source.follows:
        return ShapedRef(source.info.name, 0, source.info.dtype, tuple(source.info.shape))
    return Ref(source.info.name, source.info.version)


def flatten(roots: Sequence[Expr]) -> Flat:
    """Lists each distinct computation and each distinct operand once, without recursion."""
    flat = Flat()
    names: dict[Expr | None, list[str]] = {None: [""]}
    computed: dict[Hashable, list[str]] = {}
    alike: dict[Hashable, list[str]] = {}
    stack = list(reversed(roots))
    while stack:
        expr = stack[-1]
        if expr in names:
            stack.pop()
            continue
        if waiting := [each for each in expr.inputs if each is not None and each not in names]:
            stack += reversed(waiting)
            continue
        if expr.source is not None:
            names[expr] = [_leaf_name(expr, flat.leaves, alike)]
        elif expr.op in (ALIAS, OUTPUT):
            names[expr] = [names[expr.inputs[0]][dict(expr.attrs).get("index", 0)]]
        else:
            inputs = tuple(names[each][0] for each in expr.inputs)
            key = (expr.op, inputs, expr.attrs)
            if key not in computed:
                attrs = dict(expr.attrs)
                stem = f"%{len(flat.nodes)}"
                computed[key] = [stem, *(f"{stem}.{i}" for i in range(1, attrs.pop(COUNT, 1)))]
                flat.nodes.append(Node(expr.op, inputs, computed[key], **attrs))
            names[expr] = computed[key]
    for root in roots:
        name = names[root][0]
        if name in flat.leaves or name in flat.outputs:
            flat.nodes.append(Node("identity", name, name := f"%{len(flat.nodes)}"))
        flat.outputs.append(name)
    return flat


def _leaf_name(leaf: Expr, leaves: dict[str, Expr], alike: dict[Hashable, list[str]]) -> str:
    source = leaf.source
    key: Hashable
    if isinstance(source, np.ndarray):
        key = (source.dtype, source.shape, _bytes(source)[:256].tobytes())
    elif isinstance(source, Resident):
        key = (source.info.name, source.info.version, source.follows)
    else:
        key = source
    candidates = alike.setdefault(key, [])
    # A few, so that many operands that begin alike do not take quadratic time.
    for name in candidates[-4:]:
        other = leaves[name].source
        if not isinstance(source, np.ndarray) or not isinstance(other, np.ndarray):
            return name
        if source.nbytes <= 256 or np.array_equal(_bytes(source), _bytes(other)):
            return name
    candidates.append(f"${len(leaves)}")
    leaves[candidates[-1]] = leaf
    return candidates[-1]


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
