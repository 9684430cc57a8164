"""Sends expressions to the server, for blocking and asyncio clients alike."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from tensord import _errors
from tensord._dtypes import DTYPES, Array
from tensord._lazy.build import Operand, lift
from tensord._lazy.expr import ALIAS, BOOL, Expr, Host, Resident, TracingError
from tensord._lazy.flatten import flatten
from tensord._lazy.stream import Temporary
from tensord._remote import RemoteArray

_T = TypeVar("_T")

#: Yields each call of a client that it needs, and is sent the result or thrown the failure.
Steps = Generator[Callable[[], Any], Any, _T]


def drive(client: Host | None, steps: Steps[Any]) -> Any:
    """Returns the result of the steps; for an asyncio client, a coroutine that gives it."""
    if client is not None and client._link.asynchronous:
        return _drive_async(steps)
    try:
        call = next(steps)
        while True:
            try:
                result = call()
            except _errors.TensordError as failure:
                call = steps.throw(failure)
            else:
                call = steps.send(result)
    except StopIteration as done:
        return done.value


async def _drive_async(steps: Steps[Any]) -> Any:
    try:
        call = next(steps)
        while True:
            try:
                result = await call()
            except _errors.TensordError as failure:
                call = steps.throw(failure)
            else:
                call = steps.send(result)
    except StopIteration as done:
        return done.value


def check_computable(expr: Expr) -> None:
    if expr.traced:
        raise TracingError(
            "this value depends on an argument of a traced function, so it exists only when the "
            "program runs, and Python's if, while, range, len, float or NumPy cannot read it. "
            "Choose with xp.where, use x.shape[0] for len(x) and xp.op for client.run, or pass the "
            "value as a Python number, which is traced once for each value"
        )


@contextlib.contextmanager
def explaining_versions() -> Iterator[None]:
    try:
        yield
    except _errors.AbortedError as error:
        error.__traceback__ = None  # A cycle of frames, which would hold kept arrays.
        name = error.subject
        raise _errors.AbortedError(
            f"{name!r} was replaced after the handle that this expression reads was made; build it "
            f"from a new handle, array({name!r}), or from handle.latest(): {error.message}",
            error.reason,
            name,
        ) from None


def _shared_client(exprs: Sequence[Expr]) -> Host | None:
    together = Expr(ALIAS, tuple(exprs), BOOL, ())
    check_computable(together)
    return together.client


def required(client: Host | None) -> Host:
    if client is None:
        raise ValueError(
            "this array belongs to no client, as it was made from none of a server's arrays; "
            "give one, as in xp.asarray(x, device=client)"
        )
    return client


def _values(
    client: Host | None, exprs: Sequence[Expr], device: str, timeout: float | None
) -> Steps[tuple[Array, ...]]:
    remote = [expr for expr in exprs if not isinstance(expr.source, np.ndarray)]
    results: Iterator[Array] = iter(())
    if remote:
        flat, run = flatten(remote), required(client).run
        options = {"outputs": flat.outputs, "device": device, "timeout": timeout}
        with explaining_versions():
            results = iter((yield lambda: run(flat.nodes, **options, **flat.inputs())))
    return tuple(
        expr.source.copy() if isinstance(expr.source, np.ndarray) else next(results)
        for expr in exprs
    )


def compute(*arrays: Operand, device: str = "", timeout: float | None = None) -> Any:
    """Returns a tuple of NumPy arrays, from one run in which what they share is computed once."""
    exprs = [lift(array)._expr for array in arrays]
    client = _shared_client(exprs)
    return drive(client, _values(client, exprs, device, timeout))


def download(x: RemoteArray, device: str, timeout: float | None) -> Any:
    expr = x._expr
    client = _shared_client([expr])
    if isinstance(expr.source, Resident):
        return required(client).get(expr.source.info.name, timeout=timeout)

    def steps() -> Steps[Array]:
        return (yield from _values(client, [expr], device, timeout))[0]

    return drive(client, steps())


def download_now(x: RemoteArray) -> Array:
    """For Python's conversions, which cannot be awaited."""
    expr = x._expr
    check_computable(expr)
    if isinstance(expr.source, np.ndarray):
        return expr.source.copy()
    if expr.client is not None and expr.client._link.asynchronous:
        raise TypeError(f"{x!r} belongs to an asyncio client; get it with `await array.numpy()`")
    return x.numpy()


def _keeping(
    client: Host, arrays: Sequence[RemoteArray], device: str, timeout: float | None
) -> Steps[None]:
    """Reads the expressions at once, not at the first step: an array may be assigned meanwhile."""
    moving = [(x, x._expr) for x in arrays if device or not isinstance(x._expr.source, Temporary)]

    def steps() -> Steps[None]:
        if not moving:
            return
        flat = flatten([expr for _, expr in moving])
        kept = client._link.temporaries(len(moving))
        try:
            with explaining_versions():
                response, _ = yield lambda: client._link.keep(flat, kept, device, timeout)
        except _errors.NotFoundError as error:
            kept.clear()
            raise (yield functools.partial(client._explain_missing, error)) from None
        except BaseException:
            kept.clear()  # The run may yet succeed, and a traceback would hold its results.
            raise
        for (x, expr), temporary, tensor in zip(moving, kept, response.outputs, strict=True):
            temporary.device = response.device
            if x._expr is expr:
                dtype, shape = DTYPES[tensor.dtype], tuple(tensor.shape)
                x._expr = Expr("", (), dtype, shape, source=temporary, client=client)

    return steps()


def _then(steps: Steps[None], result: _T) -> Steps[_T]:
    yield from steps
    return result


def keep(*arrays: RemoteArray, device: str = "", timeout: float | None = None) -> Any:
    """Does `RemoteArray.keep` for several arrays in one run, and returns them as a tuple."""
    if not arrays:
        return ()
    arrays = tuple(map(lift, arrays))
    client = required(_shared_client([x._expr for x in arrays]))
    return drive(client, _then(_keeping(client, arrays, device, timeout), arrays))


def keep_one(x: RemoteArray, device: str, timeout: float | None) -> Any:
    client = required(_shared_client([x._expr]))
    return drive(client, _then(_keeping(client, [x], device, timeout), x))


def store(x: RemoteArray, name: str, **options: Any) -> Any:
    if not name:
        raise ValueError("the name is empty; keep() holds an array on the server without one")
    expr = x._expr
    client, flat = required(_shared_client([expr])), flatten([expr])
    options.update(flat.inputs(), outputs=flat.outputs, store_as=[name])

    def steps() -> Steps[RemoteArray]:
        with explaining_versions():
            (stored,) = yield lambda: client.run(flat.nodes, **options)
        if x._expr is expr:
            x._expr = stored._expr
        return x

    return drive(client, steps())


def explain(*arrays: Operand, run: bool = False, **options: Any) -> Any:
    """Says how `compute` would work these out. The keywords are those of `Client.explain`."""
    exprs = [lift(array)._expr for array in arrays]
    client, flat = required(_shared_client(exprs)), flatten(exprs)
    return client.explain(flat.nodes, run=run, outputs=flat.outputs, **options, **flat.inputs())
