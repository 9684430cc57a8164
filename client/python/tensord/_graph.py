"""Graphs as Python writes them: for one run, for a program, or as the body of if, loop or scan."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy.typing as npt


def names(one_or_several: str | Sequence[str]) -> list[str]:
    return [one_or_several] if isinstance(one_or_several, str) else list(one_or_several)


class Node:
    """One operator in a graph: `Node("scale", "x", "y", scale=2)`.

    `inputs` and `outputs` are a name or several; an empty name skips an optional input. An
    attribute may also be an array, a resident tensor, or a Graph.
    """

    def __init__(
        self, op: str, inputs: str | Sequence[str], outputs: str | Sequence[str], /, **attrs: Any
    ) -> None:
        self.op = op
        self.inputs = names(inputs)
        self.outputs = names(outputs)
        self.attrs = attrs

    def __repr__(self) -> str:
        attrs = "".join(f", {name}={value!r}" for name, value in self.attrs.items())
        return f"Node({self.op!r}, {self.inputs}, {self.outputs}{attrs})"


@dataclasses.dataclass(frozen=True)
class Spec:
    """What a program takes or gives: `Spec("float32", ("batch", 3))`.

    A size that each run chooses is a name, or None. A dtype or a shape of None stands for any.
    """

    dtype: npt.DTypeLike | None = None
    shape: Sequence[int | str | None] | None = None


class Graph:
    """Nodes with named inputs and outputs: `Graph({"x": Spec("float32")}, nodes, "y")`.

    `inputs` may be bare names, which take anything. Without `outputs`, they are the last node's.
    `constants` holds arrays, and resident tensors, which are looked up at each run.
    """

    def __init__(
        self,
        inputs: str | Sequence[str] | Mapping[str, Spec],
        nodes: Sequence[Node],
        outputs: str | Sequence[str] = (),
        constants: Mapping[str, Any] | None = None,
    ) -> None:
        self.inputs = (
            dict(inputs) if isinstance(inputs, Mapping) else dict.fromkeys(names(inputs), Spec())
        )
        self.nodes = list(nodes)
        self.outputs = names(outputs)
        self.constants = dict(constants or {})

    def __repr__(self) -> str:
        return f"Graph({list(self.inputs)}, {self.nodes}, {self.outputs})"
