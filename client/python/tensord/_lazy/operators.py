"""Any operator of the server as a lazy function. The server says what shapes it gives."""

import dataclasses
import random
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from tensord import _errors, _request
from tensord._dtypes import dtype_name
from tensord._graph import Node
from tensord._lazy.build import Operand, Place, client_of, lift, on_host, wrap
from tensord._lazy.evaluate import explaining_versions, required
from tensord._lazy.expr import (
    ALIAS,
    BOOL,
    INT64,
    OUTPUT,
    Argument,
    Dim,
    DType,
    Expr,
    Host,
    Size,
    constant,
    measured,
)
from tensord._lazy.flatten import COUNT, flatten
from tensord._remote import Ref, RemoteArray

#: An operand on the host of up to this many elements may be a size list, which decides a shape.
_SETTING_SIZE = 64
_MOST_LEARNED = 4096
#: Each dynamic axis is this many times as long in a second trial.
_STRETCHES = (67, 71, 73, 79, 83, 89, 97, 101)

#: A size; the input and axis that has the same; or None if it cannot be known beforehand.
_Found = int | tuple[int, int] | None
_Signature = list[tuple[DType, tuple[_Found, ...]]]


@dataclasses.dataclass(frozen=True)
class _Schema:
    name: str
    parameters: list[str]
    outputs: list[str]
    #: How many outputs a run gives unless it names them.
    usual: int


def _plain(name: str) -> str:
    return name.lower().replace("_", "")


def _remember(client: Host, key: Hashable, value: Any) -> None:
    if len(client._link.learned) >= _MOST_LEARNED:
        client._link.learned.clear()
    client._link.learned[key] = value


def _schema(client: Host, name: str) -> _Schema:
    if not name:
        raise ValueError("the operator's name is empty")
    schema: _Schema | None = client._link.learned.get(name)
    if schema is None:
        info = client._link.operator(name)
        outputs = list(info.outputs)
        usual = 1
        if len(outputs) > 1 and "..." not in outputs:
            usual = len(client._link.run_request(info.example).outputs)
        schema = _Schema(info.name, [_plain(each.name) for each in info.parameters], outputs, usual)
        _remember(client, name, schema)
    return schema


def op(
    name: str,
    /,
    *inputs: Operand,
    outputs: int | str | Sequence[str] | None = None,
    device: Place = None,
    **parameters: Any,
) -> Any:
    """As `Client.run(name, ...)`, but lazy. The operator's own rules hold, not NumPy's.

    The first use with these dtypes and shapes asks the server what comes out, and so raises what
    is wrong with them. A random operator without a seed gets a new one.

    Args:
        outputs: The names of those wanted, or how many: needed for split, if, loop and scan.
        device: The client, if no input belongs to one.
    """
    if any(isinstance(value, Ref) for value in (*inputs, *parameters.values())):
        raise TypeError("a Ref has no dtype or shape; pass a handle, from client.array(name)")
    given = [None if value is None else lift(value)._expr for value in inputs]
    named = {
        key: lift(value)._expr for key, value in parameters.items() if _request.is_tensor(value)
    }
    together = Expr(ALIAS, (*given, *named.values()), BOOL, (), client=client_of(device))
    client = required(together.client)
    schema = _schema(client, name)
    attrs = {k: _frozen(v) for k, v in parameters.items() if k not in named and v is not None}
    operands = _in_order(schema, given, named)
    wanted = _wanted(schema, outputs)
    frozen = (*sorted(attrs.items()), (COUNT, max(wanted) + 1))
    applied = Expr(schema.name, tuple(operands), BOOL, (), frozen, client=client)
    signature = _signature(client, applied, wanted)
    if "seed" in schema.parameters and "seed" not in map(_plain, attrs):
        # The server would seed it by its place, which differs from one graph to the next.
        at = schema.parameters.index("seed")
        operands += [None] * (at + 1 - len(operands))
        if operands[at] is None:
            operands[at] = lift(random.SystemRandom().getrandbits(48))._expr
        applied = Expr(schema.name, tuple(operands), BOOL, (), frozen, client=client)
    results = []
    for index, (dtype, found) in zip(wanted, signature, strict=True):
        shape = [_size(size, operands) for size in found]
        results.append(wrap(measured(_output(applied, index, dtype), shape)))
    single = isinstance(outputs, str) or (outputs is None and len(results) == 1)
    return results[0] if single else tuple(results)


def _frozen(value: Any) -> Any:
    if isinstance(value, list | tuple | range):
        return tuple(map(_frozen, value))
    if isinstance(value, np.dtype | type):
        return dtype_name(np.dtype(value))
    if isinstance(value, RemoteArray):
        raise TypeError("a list of numbers cannot hold a remote array; pass xp.asarray(the list)")
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _in_order(
    schema: _Schema, given: list[Expr | None], named: dict[str, Expr]
) -> list[Expr | None]:
    """A node's inputs have no names, so each goes to its parameter's place."""
    if not named:
        return given
    places: dict[int, Expr | None] = {}
    for name, expr in named.items():
        if _plain(name) not in schema.parameters:
            text = f"{schema.name} has no parameter {name!r}"
            raise _errors.InvalidArgumentError(text, "UNKNOWN_PARAMETER", name)
        places[schema.parameters.index(_plain(name))] = expr
    free = (at for at in range(len(given) + len(named)) if at not in places)
    places.update(list(zip(free, given, strict=False)))
    return [places.get(at) for at in range(max(places) + 1)]


def _wanted(schema: _Schema, outputs: int | str | Sequence[str] | None) -> list[int]:
    if outputs is None and "..." in schema.outputs:
        raise ValueError(f"{schema.name} gives any number of outputs; say how many, as outputs=2")
    if outputs is None or isinstance(outputs, int):
        wanted = list(range(schema.usual if outputs is None else outputs))
    else:
        names = [outputs] if isinstance(outputs, str) else outputs
        if "..." in schema.outputs or not set(names) <= set(schema.outputs):
            raise ValueError(f"outputs is a count, or names from {schema.outputs}, not {outputs!r}")
        wanted = [schema.outputs.index(name) for name in names]
    if not wanted:
        raise ValueError("at least one output must be wanted")
    return wanted


def _output(applied: Expr, index: int, dtype: DType) -> Expr:
    return Expr(OUTPUT, (applied,), dtype, (), (("index", index),))


def _size(found: _Found, operands: Sequence[Expr | None]) -> Size | None:
    if not isinstance(found, tuple):
        return found
    operand = operands[found[0]]
    return None if operand is None else operand.shape[found[1]]


def _small(expr: Expr | None) -> bytes | None:
    known = None if expr is None else on_host(wrap(expr))
    return known.tobytes() if known is not None and known.size <= _SETTING_SIZE else None


def _signature(client: Host, applied: Expr, wanted: list[int]) -> _Signature:
    """Tries first with no regard for any input's values, as that answer serves most later uses."""
    dynamic = any(isinstance(size, Dim) for x in applied.inputs if x for size in x.shape)
    kinds = tuple(x and (x.dtype, x.shape) for x in applied.inputs)
    small = tuple(map(_small, applied.inputs))
    tries = [(None,) * len(small), small] if any(small) else [small]
    for settings in tries:
        key = (applied.op, applied.attrs, tuple(wanted), None if dynamic else kinds, settings)
        signature: _Signature | None = client._link.learned.get(key)
        if signature:
            return signature
        if signature is not None and settings is not small:
            continue
        # A size that comes from a node's result ends a part of the plan, which `explain` shows.
        operands = tuple(
            Expr("identity", (x,), x.dtype, x.shape) if x and setting is None else x
            for x, setting in zip(applied.inputs, settings, strict=True)
        )
        trial = Expr(applied.op, operands, BOOL, (), applied.attrs)
        answer, by_data = _ask(client, trial, wanted, dynamic)
        if not dynamic:
            _remember(client, key, [] if by_data else answer)
        if not by_data:
            break
    return answer


def _ask(client: Host, applied: Expr, wanted: list[int], dynamic: bool) -> tuple[_Signature, bool]:
    """Also returns whether data decides a size, and then gives none."""
    dtypes, shapes, inputs, by_data = _trial(client, applied, wanted, stretch=False)
    unknown: _Signature = [(d, (None,) * len(s)) for d, s in zip(dtypes, shapes, strict=True)]
    if by_data:
        return unknown, True
    if not dynamic:
        return list(zip(dtypes, shapes, strict=True)), False
    try:
        _, other_shapes, other_inputs, _ = _trial(client, applied, wanted, stretch=True)
    except (_errors.InvalidArgumentError, _errors.ResourceExhaustedError):
        return unknown, False
    # A size that differs between the trials may be that of an input in both.
    sources: dict[tuple[int, int], _Found] = {}
    for at in inputs:
        for axis, pair in enumerate(zip(inputs[at], other_inputs[at], strict=True)):
            sources.setdefault(pair, (at, axis))
    return [
        (dtype, tuple(a if a == b != 0 else sources.get((a, b)) if a else None for a, b in pairs))
        for dtype, pairs in zip(dtypes, map(zip, shapes, other_shapes), strict=True)
    ], False


def _trial(
    client: Host, applied: Expr, wanted: list[int], *, stretch: bool
) -> tuple[list[DType], list[tuple[int, ...]], dict[int, tuple[int, ...]], bool]:
    """Runs a graph that reads only shapes and dtypes, so that the server skips the arithmetic.

    Returns the outputs' dtypes and shapes, the inputs' shapes, and whether data decides any size.
    """
    results = [_output(applied, index, BOOL) for index in wanted]
    present = {at: x for at, x in enumerate(applied.inputs) if x is not None}
    # `explain` lists only parts that have a step, so one comes before the operator and one after.
    first = Expr("not", (constant(np.zeros((), BOOL)),), BOOL, ())
    samples = [Expr("cast_like", (first, y), BOOL, ()) for y in results]
    last = Expr("equal", (samples[0], samples[0]), BOOL, ())
    sizes = [Expr("shape", (y,), INT64, ()) for y in (*results, *present.values())]
    flat = flatten([*samples, *sizes, last])
    axes: dict[str, int] = {}
    for name, leaf in list(flat.leaves.items()):
        if isinstance(argument := leaf.source, Argument):
            del flat.leaves[name]
            example = flatten([argument.example])
            flat.leaves.update({name + key: value for key, value in example.leaves.items()})
            for node in example.nodes:
                reads, writes = (
                    [k and name + k for k in keys] for keys in (node.inputs, node.outputs)
                )
                flat.nodes.append(Node(node.op, reads, writes, **node.attrs))
            repeats = [
                _STRETCHES[axes.setdefault(axis, len(axes)) % len(_STRETCHES)] if axis else 1
                for axis in argument.axes
            ]
            source = name + example.outputs[0]
            if stretch and any(argument.axes):
                flat.nodes.append(Node("tile", source, name, repeats=repeats))
            else:
                flat.nodes.append(Node("identity", source, name))
    with explaining_versions():
        response, arrays = client._link.run_blocking(flat, explain="run")
    values = [array for array in arrays if array is not None]
    shapes = [tuple(value.tolist()) for value in values[len(wanted) : -1]]
    return (
        [value.dtype for value in values[: len(wanted)]],
        shapes[: len(wanted)],
        dict(zip(present, shapes[len(wanted) :], strict=True)),
        len(response.explanation.parts) > 1,
    )
