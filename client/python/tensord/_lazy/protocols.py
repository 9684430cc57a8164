"""Keeps NumPy's own functions lazy. One that the server cannot do raises, and downloads nothing."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tensord._lazy import creation, elementwise, indexing, products, reductions, shaping, ufuncs
from tensord._lazy.build import Operand, cast, lift, python_type, static, weakened
from tensord._lazy.expr import BOOL, differ, shape_text
from tensord._remote import RemoteArray

_Function = Callable[..., Any]

_OTHER_UFUNCS: dict[np.ufunc, _Function] = {
    np.matmul: products.matmul,
    np.vecdot: products.vecdot,
    np.divmod: lambda a, b: tuple(ufuncs.apply(f, a, b) for f in (np.floor_divide, np.remainder)),
}
_METHODS: dict[tuple[np.ufunc, str], _Function] = {
    (np.add, "reduce"): reductions.sum,
    (np.multiply, "reduce"): reductions.prod,
    (np.maximum, "reduce"): reductions.max,
    (np.minimum, "reduce"): reductions.min,
    (np.logical_or, "reduce"): reductions.any,
    (np.logical_and, "reduce"): reductions.all,
    (np.add, "accumulate"): reductions.cumsum,
    (np.multiply, "accumulate"): reductions.cumprod,
}


def is_operand(value: object) -> bool:
    """False for what an operator should leave to the other side."""
    if isinstance(value, RemoteArray | int | float | complex | list | tuple | range):
        return True
    return getattr(value, "__array_ufunc__", True) is not None and (
        hasattr(value, "__array__") or hasattr(value, "__dlpack__")
    )


def _unsupported(what: str) -> TypeError:
    return TypeError(f"{what} cannot run on the server; download the array first, with .numpy()")


def operate(ufunc: np.ufunc, *operands: Operand) -> Any:
    """One of Python's operators."""
    if not all(map(is_operand, operands)):
        return NotImplemented
    if ufunc is np.matmul:
        return products.matmul(*operands)
    if ufunc is np.power and type(operands[1]) is int and operands[1] == 2:
        ufunc, operands = np.square, operands[:1]  # As ndarray does: it shows in a bool's dtype.
    result = ufuncs.apply(ufunc, *operands)
    # What is computed from sizes and Python's numbers alone would be a Python number too.
    return weakened(result) if all(map(python_type, operands)) and result.dtype != BOOL else result


def assign(out: Any, result: RemoteArray, what: str) -> Any:
    """Puts a result into `out`, which keeps its dtype and shape."""
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(f"cannot cast the output of {what} from {result.dtype} to {out.dtype}")
    shape = out._shape if isinstance(out, RemoteArray) else out.shape
    if result.ndim > len(shape) or any(
        new != 1 and differ(new, old)
        for new, old in zip(result._shape[::-1], shape[::-1], strict=False)
    ):
        shapes = f"{shape_text(result._shape)}, but its target has {shape_text(shape)}"
        raise ValueError(f"the output of {what} has shape {shapes}")
    out[...] = cast(result, out.dtype) if isinstance(out, RemoteArray) else np.asarray(result)
    return out


def in_place(ufunc: np.ufunc, a: RemoteArray, b: Operand) -> Any:
    result = operate(ufunc, a, b)
    if result is NotImplemented:
        return result
    if ufunc is np.matmul and (result.ndim != a.ndim or any(map(differ, result._shape, a._shape))):
        raise ValueError(f"@= would change the shape from {a.shape} to {result.shape}")
    if a._expr.weak:
        return result  # A size stands for a Python number, which `n += 1` does not change.
    return assign(a, result, ufunc.__name__)


def array_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: Any) -> Any:
    if not all(map(is_operand, inputs)):
        return NotImplemented
    name = f"numpy.{ufunc.__name__}" + ("" if method == "__call__" else f".{method}")
    outs, mask = options.pop("out", ()), options.pop("where", True)
    function = _METHODS.get((ufunc, method))
    if function is not None:
        options.setdefault("axis", 0)
    elif method in ("__call__", "outer") and ufunc in ufuncs.RULES:
        function = functools.partial(ufuncs.apply, ufunc)
        if method == "outer":
            a, b = map(lift, inputs)
            inputs = (shaping.expand_dims(a, range(a.ndim, a.ndim + b.ndim)), b)
    elif method == "__call__":
        function = _OTHER_UFUNCS.get(ufunc)
    if function is None or len(outs) > 1:
        raise _unsupported(name)
    if mask is not True and (not outs or method != "__call__"):
        raise _unsupported(f"{name} with where= and no out=")
    options = {key: value for key, value in options.items() if key != "dtype" or value is not None}
    result = _call(name, function, inputs, options)
    if not outs:
        return result
    if mask is not True:
        result = ufuncs.where(mask, result, outs[0])
    return assign(outs[0], result, name)


def _call(name: str, function: _Function, args: Any, options: Mapping[str, Any]) -> Any:
    try:
        return function(*args, **options)
    except TypeError:
        try:
            inspect.signature(function).bind(*args, **options)
        except TypeError as mismatch:
            raise _unsupported(f"{name} with these arguments ({mismatch})") from None
        raise


def _where(condition: Operand, x: Operand = None, y: Operand = None) -> Any:
    if (x is None) != (y is None):
        raise ValueError("either both or neither of x and y should be given")
    return indexing.nonzero(condition) if x is None else ufuncs.where(condition, x, y)


def _array_equal(a1: Operand, a2: Operand, equal_nan: bool = False) -> bool:
    a, b = lift(a1), lift(a2)
    a, b = (x.copy().keep() if None in x.shape else x for x in (a, b))
    if a.shape != b.shape:
        return False
    return bool(((a == b) | ((a != a) & (b != b)) if equal_nan else a == b).all())


def _allclose(a: Operand, b: Operand, *args: Any, **options: Any) -> bool:
    return bool(elementwise.isclose(a, b, *args, **options).all())


def _column_stack(arrays: Any) -> RemoteArray:
    parts = [x if x.ndim > 1 else shaping.reshape(x, (-1, 1)) for x in map(lift, arrays)]
    return shaping.concat(parts, 1)


def _diag(v: RemoteArray, k: int = 0) -> RemoteArray:
    if v.ndim == 2:
        return products.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError(f"diag takes one or two axes, not {v.ndim}")
    size = static(v._shape[0], "diag") + abs(k)
    columns = shaping.pad(v, (max(k, 0), max(-k, 0)))
    return ufuncs.where(creation.eye(size, k=k, dtype=BOOL), columns, np.zeros((), v.dtype))


@functools.cache
def _functions() -> dict[object, _Function]:
    from tensord import xp

    own: dict[str, _Function] = {
        "allclose": _allclose,
        "amax": xp.max,
        "amin": xp.min,
        "append": lambda a, values, axis=None: xp.concat([a, values], axis),
        "argwhere": lambda a: xp.stack(xp.nonzero(a), 1),
        "around": xp.round,
        "array_equal": _array_equal,
        "atleast_1d": lambda a: shaping.at_least(a, 1),
        "atleast_2d": lambda a: shaping.at_least(a, 2),
        "column_stack": _column_stack,
        "copy": lambda a: a.copy(),
        "cross": xp.linalg.cross,
        "diag": _diag,
        "flatnonzero": lambda a: xp.nonzero(xp.ravel(a))[0],
        "fliplr": lambda a: xp.flip(a, 1),
        "flipud": lambda a: xp.flip(a, 0),
        "iscomplexobj": lambda a: False,
        "isrealobj": lambda a: True,
        "ndim": lambda a: a.ndim,
        "shape": lambda a: a.shape,
        "size": lambda a, axis=None: a.size if axis is None else a.shape[axis],
        "where": _where,
    }
    table: dict[object, _Function] = {}
    for theirs, ours in ((np.linalg, xp.linalg), (np, xp)):
        for name in ours.__all__:
            if inspect.isfunction(getattr(ours, name)) and name in vars(theirs):
                table[getattr(theirs, name)] = getattr(ours, name)
    return table | {getattr(np, name): function for name, function in own.items()}


#: NumPy's names of parameters, where the standard has others.
_RENAMED = {"a_min": "min", "a_max": "max"}


@functools.cache
def _signatures(theirs: _Function, ours: _Function) -> tuple[inspect.Signature, int] | None:
    """NumPy's signature, and how many of its parameters ours takes by position."""
    try:
        signature = inspect.signature(theirs)
    except ValueError:
        return None
    if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in signature.parameters.values()):
        return None
    parameters = inspect.signature(ours).parameters.values()
    plain = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return signature, sum(p.default is p.empty for p in plain)


def array_function(function: Any, args: tuple[Any, ...], options: Mapping[str, Any]) -> Any:
    name = f"{function.__module__}.{function.__name__}"
    if (ours := _functions().get(function)) is None:
        raise _unsupported(name)
    if known := _signatures(function, ours):
        signature, leading = known
        given = list(signature.bind(*args, **options).arguments.items())
        args = tuple(value for _, value in given[:leading])
        options = {
            key: value
            for key, value in given[leading:]
            if value is not None or signature.parameters[key].default is not None or key == "axis"
        }
    options = {_RENAMED.get(key, key): value for key, value in options.items()}
    out = options.pop("out", None)
    result = _call(name, ours, args, options)
    return result if out is None else assign(out, result, name)
