"""Python functions as programs on the server."""

import collections
import dataclasses
import functools
import hashlib
import inspect
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, overload

from tensord import _errors, _request
from tensord._dtypes import as_array, dtype_name
from tensord._graph import Graph, Node, Spec
from tensord._lazy import trees
from tensord._lazy.build import lift, to_axis, to_dtype, wrap
from tensord._lazy.evaluate import Steps, drive
from tensord._lazy.expr import ALIAS, BOOL, Argument, Expr, Host, Size, TracingError, measured
from tensord._lazy.flatten import as_input, flatten
from tensord._lazy.stream import Temporary
from tensord._remote import RemoteArray
from tensord.v1 import tensor_service_pb2 as pb

#: A function keeps this many signatures loaded, and unloads the one least recently used.
MOST_PROGRAMS = 64

#: What `Client.run` takes as its own keywords, which no input of a program can be called.
_RESERVED = (
    "outputs",
    "store_as",
    "release",
    "idle_seconds",
    "durable",
    "device",
    "request_id",
    "timeout",
)


@dataclasses.dataclass
class _Input:
    name: str
    value: Any
    #: For each axis, its size, or its name if it is dynamic.
    shape: tuple[int | str, ...]


@dataclasses.dataclass
class _Trace:
    graph: Graph
    #: Follows from the graph, so that processes share a program, and a rerun adds none.
    name: str
    #: Kept arrays that the function closes over. They go with each run, after its arguments.
    kept: list[RemoteArray]
    results: trees.Tree
    program: Any = None


class TracedFunction:
    """What `Client.trace` makes of a function. Threads may share it."""

    def __init__(
        self,
        client: Host,
        function: Callable[..., Any],
        batch: bool | str | Sequence[str],
        dynamic: Mapping[str, Mapping[int, str]],
        options: dict[str, Any],
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._client = client
        self._function = function
        self._signature = inspect.signature(function)
        self._options = options
        self._batch_all = batch is True
        batched = [] if isinstance(batch, bool) else [batch] if isinstance(batch, str) else batch
        self._dynamic = {name: {0: "batch"} for name in batched}
        for name, axes in dynamic.items():
            self._dynamic.setdefault(name, {}).update(axes)
        if unknown := set(self._dynamic) - set(self._signature.parameters):
            raise ValueError(f"{self._name} has no parameter {min(unknown)!r}")
        self._lock = threading.Lock()
        self._traces: collections.OrderedDict[Hashable, _Trace] = collections.OrderedDict()

    @property
    def _name(self) -> str:
        return str(getattr(self._function, "__name__", type(self._function).__name__))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the program, and returns NumPy arrays where the function returns arrays."""
        if _tracing.depth:
            return self._function(*args, **kwargs)  # It becomes a part of the calling program.
        trace, values, evicted = self._prepare(args, kwargs)

        def steps() -> Steps[Any]:
            yield from self._unloading(evicted)
            outputs = trace.graph.outputs
            results = yield from self._using(trace, self._client.run, values, outputs=outputs)
            return trees.build(trace.results, iter(results))

        return drive(self._client, steps())

    def explain(self, /, *args: Any, **kwargs: Any) -> Any:
        """Says how a call with these arguments would be carried out."""
        trace, values, evicted = self._prepare(args, kwargs)

        def steps() -> Steps[Any]:
            yield from self._unloading(evicted)
            return (yield from self._using(trace, self._client.explain, values))

        return drive(self._client, steps())

    def load(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Loads the program for these arguments under `name`, for any client; returns its handle.

        Its inputs are named after the parameters. Its outputs are y; y0, y1, ...; or a dict's keys.
        """
        trace = self._trace(*self._inputs(args, kwargs))
        if trace.kept:
            raise ValueError(
                f"{self._name} reads a kept array, which other clients cannot; store() it instead"
            )
        return self._client.load(name, trace.graph, **self._options)

    def unload(self) -> Any:
        """Removes this function's programs from the server. Its next call is traced anew."""
        with self._lock:
            traces = list(self._traces.values())
            self._traces.clear()
        return drive(self._client, self._unloading(traces))

    def _unloading(self, traces: list[_Trace]) -> Steps[None]:
        for trace in traces:
            try:
                yield functools.partial(self._client.unload, trace.name)
            except _errors.NotFoundError:
                continue

    def _using(self, trace: _Trace, call: Any, values: list[Any], **options: Any) -> Steps[Any]:
        """Loads the program first if need be: at the first call, or after a restart."""
        if trace.program is not None:
            try:
                return (yield lambda: call(trace.program, *values, **options))
            except _errors.NotFoundError as error:
                if error.reason not in ("PROGRAM_NOT_FOUND", "PROGRAM_LOST"):
                    raise
        trace.program = yield lambda: self._client.load(trace.name, trace.graph, **self._options)
        return (yield lambda: call(trace.program, *values, **options))

    def _prepare(self, args: Any, kwargs: Any) -> tuple[_Trace, list[Any], list[_Trace]]:
        arguments, inputs = self._inputs(args, kwargs)
        key = (*arguments.items(), *((to_dtype(each.value.dtype), each.shape) for each in inputs))
        evicted: list[_Trace] = []
        with self._lock:
            if trace := self._traces.get(key):
                self._traces.move_to_end(key)
        if trace is None:
            trace = self._trace(arguments, inputs)
            with self._lock:
                self._traces[key] = trace
                while len(self._traces) > MOST_PROGRAMS:
                    evicted.append(self._traces.popitem(last=False)[1])
        return trace, [each.value for each in inputs] + trace.kept, evicted

    def _inputs(self, args: Any, kwargs: Any) -> tuple[dict[str, trees.Tree], list[_Input]]:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments: dict[str, trees.Tree] = {}
        inputs: list[_Input] = []
        for parameter, value in bound.arguments.items():
            found: list[tuple[str, Any]] = []
            stem = parameter + "_" if parameter in _RESERVED else parameter
            arguments[parameter] = trees.split(value, stem, found)
            for name, leaf in found:
                array = leaf.copy() if isinstance(leaf, RemoteArray) else as_array(leaf)
                shape: list[Any] = list(array.shape)
                if self._batch_all and shape:
                    shape[0] = "batch"
                for axis, axis_name in self._dynamic.get(parameter, {}).items():
                    shape[to_axis(axis, len(shape))] = axis_name
                shape = [f"{name}.{i}" if size is None else size for i, size in enumerate(shape)]
                inputs.append(_Input(name, array, tuple(shape)))
        return arguments, inputs

    def _trace(self, arguments: dict[str, trees.Tree], inputs: list[_Input]) -> _Trace:
        specs: dict[str, Spec] = {}
        dims: dict[int | str, Size] = {}
        own: set[Argument] = set()
        stand_ins = []
        for each in inputs:
            dtype = to_dtype(each.value.dtype)
            axes = tuple(size if isinstance(size, str) else "" for size in each.shape)
            own.add(argument := Argument(each.name, lift(each.value)._expr, axes))
            leaf = Expr("", (), dtype, (), source=argument, client=self._client)
            expr = measured(leaf, [n if isinstance(n, int) else dims.get(n) for n in each.shape])
            dims.update(zip(each.shape, expr.shape, strict=True))
            specs[each.name] = Spec(dtype_name(dtype), each.shape)
            stand_ins.append(wrap(expr))

        supply = iter(stand_ins)
        values = {name: trees.build(tree, supply) for name, tree in arguments.items()}
        bound = inspect.BoundArguments(self._signature, collections.OrderedDict(values))
        _tracing.depth += 1
        try:
            returned = self._function(*bound.args, **bound.kwargs)
        finally:
            _tracing.depth -= 1
        found: list[tuple[str, Any]] = []
        results = trees.split(returned, "y", found)
        if not found:
            raise TypeError(f"{self._name} must return an array, or a tuple, list or dict of them")
        roots = [lift(value)._expr for _, value in found]
        Expr(ALIAS, tuple(roots), BOOL, (), client=self._client)  # Refuses another client's arrays.

        flat = flatten(roots)
        names: dict[str, str] = {}
        constants: dict[str, Any] = {}
        kept: list[RemoteArray] = []
        for name, leaf in flat.leaves.items():
            if isinstance(leaf.source, Argument):
                if leaf.source not in own:
                    raise TracingError(f"{self._name} reads an array left over from another trace")
                names[name] = leaf.source.name
            elif isinstance(leaf.source, Temporary):
                kept.append(wrap(leaf))
                specs[name] = Spec(dtype_name(leaf.dtype), kept[-1].shape)
            else:
                constants[name] = as_input(leaf, follow=True)
        taken = set(specs)
        for output, (path, _) in zip(flat.outputs, found, strict=True):
            name = (
                path.removeprefix("y.") if isinstance(returned, dict) else path.replace(".", "", 1)
            )
            while name in taken or not name:
                name += "_"
            taken.add(name)
            names[output] = name

        def renamed(keys: list[str]) -> list[str]:
            return [names.get(key, key) for key in keys]

        nodes = [Node(n.op, renamed(n.inputs), renamed(n.outputs), **n.attrs) for n in flat.nodes]
        graph = Graph(specs, nodes, renamed(flat.outputs), constants)
        message = pb.Graph()
        _request.set_graph(message, graph)
        digest = hashlib.sha256(message.SerializeToString(deterministic=True))
        digest.update(repr(self._options).encode())
        return _Trace(graph, f"traced/{self._name[:100]}-{digest.hexdigest()[:20]}", kept, results)


class _Tracing(threading.local):
    depth = 0


_tracing = _Tracing()


class Tracer:
    """Gives a client its `trace`."""

    @overload
    def trace(self: Any, function: Callable[..., Any], /) -> TracedFunction: ...

    @overload
    def trace(
        self: Any,
        /,
        *,
        batch: bool | str | Sequence[str] = False,
        dynamic: Mapping[str, Mapping[int, str]] | None = None,
        device: str = "",
        max_batch: int = 0,
        precision: str = "",
    ) -> Callable[[Callable[..., Any]], TracedFunction]: ...

    def trace(
        self: Any,
        function: Callable[..., Any] | None = None,
        /,
        *,
        batch: bool | str | Sequence[str] = False,
        dynamic: Mapping[str, Mapping[int, str]] | None = None,
        device: str = "",
        max_batch: int = 0,
        precision: str = "",
    ) -> Any:
        """Decorates a function of arrays, so that a call of it is one run of a loaded program.

        The body runs on lazy arrays, once for each signature: the dtypes and shapes of the arrays
        among its arguments, and the values of the rest.

        Args:
            batch: The parameters whose first axis may have any size; True for all.
            dynamic: Other such axes, as {"ids": {1: "length"}}. Axes of one name are equal.
            device, max_batch, precision: As for `load`.
        """
        options = {"device": device, "max_batch": max_batch, "precision": precision}

        def decorate(function: Callable[..., Any]) -> TracedFunction:
            return TracedFunction(self, function, batch, dynamic or {}, options)

        return decorate if function is None else decorate(function)
