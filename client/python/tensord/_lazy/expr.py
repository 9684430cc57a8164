"""Expressions: immutable graphs of operators, with a dtype and a shape at each node."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from tensord._dtypes import Array, dtype_name
from tensord.v1 import tensor_service_pb2 as pb

if TYPE_CHECKING:
    from tensord._lazy.link import Link
    from tensord._lazy.stream import Temporary

DType = np.dtype[Any]
BOOL: DType = np.dtype(np.bool_)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

MAX_RANK = 16

#: Two pseudo-operators: the only input under another shape, and one of a node's several outputs.
ALIAS, OUTPUT = "=", "#"


class TracingError(TypeError):
    """Python asked for a value that exists only when the traced program runs."""


class Host(Protocol):
    """What arrays need of a client. If its link is asynchronous, these calls are awaited."""

    _link: "Link"

    @property
    def run(self) -> Any: ...
    @property
    def explain(self) -> Any: ...
    @property
    def get(self) -> Any: ...
    @property
    def load(self) -> Any: ...
    @property
    def unload(self) -> Any: ...
    @property
    def _explain_missing(self) -> Any: ...


@dataclasses.dataclass(frozen=True, eq=False)
class Resident:
    info: pb.TensorInfo
    #: Reads whatever the name holds, not only `info.version`.
    follows: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Argument:
    """An input of a function that is being traced."""

    name: str
    #: What the call that caused the trace passed.
    example: "Expr"
    #: For each axis, its name if runs choose its size, else "".
    axes: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Dim:
    """A size that only the server will know: `factor` times the product of int64 scalars.

    Equal Dims are the same size; unequal ones may be.
    """

    factor: int
    terms: tuple["Expr", ...]

    def expr(self) -> "Expr":
        first, *rest = self.terms
        for term in rest if self.factor == 1 else [*rest, constant(np.asarray(self.factor, INT64))]:
            first = Expr("mul", (first, term), INT64, (), weak=True)
        return first


Size = int | Dim
Shape = tuple[Size, ...]


class Expr:
    """One value. A leaf has a `source`; any other is `op` applied to `inputs`."""

    __slots__ = ("attrs", "client", "dtype", "inputs", "op", "shape", "source", "traced", "weak")

    def __init__(
        self,
        op: str,
        inputs: "tuple[Expr | None, ...]",
        dtype: DType,
        shape: Shape,
        attrs: tuple[tuple[str, Any], ...] = (),
        *,
        source: "Array | Resident | Temporary | Argument | None" = None,
        client: Host | None = None,
        weak: bool = False,
    ) -> None:
        if len(shape) > MAX_RANK:
            raise ValueError(f"the result would have {len(shape)} axes; the most is {MAX_RANK}")
        self.op = op
        self.inputs = inputs
        self.dtype = dtype
        self.shape = shape
        self.attrs = attrs
        self.source = source
        #: Promotes as a Python scalar does. True of sizes, and of what is computed from them alone.
        self.weak = weak
        self.traced = isinstance(source, Argument)
        for each in inputs:
            if each is None:
                continue
            self.traced |= each.traced
            if client is None:
                client = each.client
            elif each.client is not None and each.client is not client:
                raise ValueError(
                    "these arrays belong to different clients; download one with .numpy(), "
                    "or take a handle from the other client with its array(name)"
                )
        self.client: Host | None = client


def constant(array: Array, client: Host | None = None) -> Expr:
    """Takes `array` over: nothing may change it afterwards."""
    dtype_name(array.dtype)
    return Expr("", (), array.dtype, array.shape, source=array, client=client)


def measured(expr: Expr, shape: Sequence[Size | None]) -> Expr:
    """Gives `expr` this shape, in which each None becomes the size that the server finds."""
    sizes: list[Size] = []
    for axis, size in enumerate(shape):
        if size is None:
            listed = Expr("shape", (expr,), INT64, (1,), (("start", axis), ("end", axis + 1)))
            size = Dim(1, (Expr("squeeze", (listed,), INT64, (), weak=True),))
        sizes.append(size)
    # A node of its own, so that no node refers to itself, and dropping one needs no collector.
    return Expr(ALIAS, (expr,), expr.dtype, tuple(sizes))


def size_from(expr: Expr) -> Size:
    """Reads an int64 scalar as a size, seeing through products."""
    weak = expr.weak
    while expr.op == ALIAS and (inner := expr.inputs[0]) and inner.client is expr.client:
        expr, weak = inner, weak or inner.weak
    if isinstance(expr.source, np.ndarray):
        return int(expr.source)
    if expr.op == "mul" and weak:
        return product(size_from(each) for each in expr.inputs if each is not None)
    return Dim(1, (expr,))


def product(sizes: Iterable[Size]) -> Size:
    factor = 1
    terms: list[Expr] = []
    for size in sizes:
        if isinstance(size, Dim):
            factor *= size.factor
            terms += size.terms
        else:
            factor *= size
    return Dim(factor, tuple(terms)) if terms and factor else factor


def quotient(whole: Size, part: Size) -> Size | None:
    """Returns `whole / part` if that divides evenly whatever the unknown sizes are."""
    a, b = (size if isinstance(size, Dim) else Dim(size, ()) for size in (whole, part))
    terms = list(a.terms)
    for term in b.terms:
        if term not in terms:
            return None
        terms.remove(term)
    if b.factor == 0 or a.factor % b.factor:
        return None
    return Dim(a.factor // b.factor, tuple(terms)) if terms else a.factor // b.factor


def differ(a: Size, b: Size) -> bool:
    """Whether two sizes are known not to be equal."""
    return isinstance(a, int) and isinstance(b, int) and a != b


def broadcast(*shapes: Shape) -> tuple[Size | None, ...]:
    """NumPy's rule. None is a size that follows from several unknown ones."""
    result: list[Size | None] = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        sizes = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        known = [size for size in sizes if isinstance(size, int)]
        if len(known) > 1:
            listed = " ".join(map(shape_text, shapes))
            raise ValueError(f"operands could not be broadcast together with shapes {listed}")
        result.append(known[0] if known else None if len(sizes) > 1 else next(iter(sizes), 1))
    return tuple(result)


def shape_text(shape: Sequence[Size | None]) -> str:
    return str(tuple(size if isinstance(size, int) else None for size in shape))
