"""NumPy's universal functions: its choice of dtypes, and its answers, on the server's operators."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from tensord._dtypes import dtype_name
from tensord._lazy.build import (
    Operand,
    cast,
    is_float,
    lift,
    node,
    on_host,
    promoted,
    python_type,
    to_dtype,
)
from tensord._lazy.expr import BOOL, FLOAT32, FLOAT64, INT64, DType, broadcast, size_from
from tensord._remote import RemoteArray

A = RemoteArray
#: Takes operands that have the dtypes of NumPy's loop, and shapes that broadcast.
Rule = Callable[..., RemoteArray]


def apply(ufunc: np.ufunc, *values: Operand, dtype: npt.DTypeLike | None = None) -> RemoteArray:
    operands = [value if python_type(value) else lift(value) for value in values]
    kinds = tuple(python_type(x) or x.dtype for x in operands)
    if ufunc in _COMPARISONS and (known := _known_comparison(ufunc, *operands)) is not None:
        return known
    if ufunc in _LOGICAL:
        loop: tuple[DType, ...] = (BOOL,) * len(operands)
    else:
        loop = _loop(ufunc, None if dtype is None else to_dtype(dtype), *map(_key, kinds))
    return RULES[ufunc](*map(cast, operands, loop))


def unary(ufunc: np.ufunc) -> Callable[[Operand], RemoteArray]:
    return _named(lambda x, /: apply(ufunc, x), ufunc)


def binary(ufunc: np.ufunc) -> Callable[[Operand, Operand], RemoteArray]:
    return _named(lambda x1, x2, /: apply(ufunc, x1, x2), ufunc)


def _named(function: Rule, ufunc: np.ufunc) -> Rule:
    function.__name__ = function.__qualname__ = ufunc.__name__
    function.__doc__ = f"numpy.{ufunc.__name__}, computed lazily on the server."
    return function


def _key(kind: type | DType) -> tuple[bool, type | DType]:
    return isinstance(kind, type), kind  # float and float64 are equal, but promote differently.


@functools.cache
def _loop(ufunc: np.ufunc, out: DType | None, *keys: tuple[bool, Any]) -> tuple[DType, ...]:
    kinds = [kind for _, kind in keys]
    if all(weak for weak, _ in keys):
        kinds = [np.dtype(kind) for kind in kinds]
    options: Any = {} if out is None else {"signature": (None,) * len(kinds) + (out,)}
    return tuple(map(to_dtype, ufunc.resolve_dtypes((*kinds, None), **options)[:-1]))


def _known_comparison(ufunc: np.ufunc, a: Operand, b: Operand) -> RemoteArray | None:
    """Of a size with itself, or of integers with a Python integer that their dtype cannot hold."""
    if all(isinstance(x, A) and python_type(x) is int for x in (a, b)):
        return lift(ufunc(0, 0)) if size_from(a._expr) == size_from(b._expr) else None
    for x, number in ((a, b), (b, a)):
        if type(number) is int and isinstance(x, A) and x.dtype.kind in "iu":
            limits = np.iinfo(x.dtype)
            if not limits.min <= number <= limits.max:
                side = 1 if number > 0 else -1
                answer = ufunc(0, side) if x is a else ufunc(side, 0)
                return _constant_like(x, bool(answer))
    return None


def primitive(op: str, *xs: A, dtype: DType | None = None, **attrs: Any) -> A:
    shape = xs[0]._shape if len(xs) == 1 else broadcast(*(x._shape for x in xs))
    return node(op, xs, xs[-1].dtype if dtype is None else dtype, shape, **attrs)


def where(condition: Operand, x: Operand, y: Operand, /) -> RemoteArray:
    """Takes x where the condition holds, and y elsewhere."""
    return primitive("where", cast(condition, BOOL), *promoted(x, y))


def _constant_like(x: A, value: bool) -> A:
    return primitive("or" if value else "and", cast(x, BOOL), lift(value))


def _op(op: str, bools: str = "", **attrs: Any) -> Rule:
    return lambda *xs: primitive(bools if xs[0].dtype == BOOL else op, *xs, **attrs)


def _of_floats(rule: Rule, otherwise: Rule = A.copy) -> Rule:
    return lambda *xs: (rule if is_float(xs[0].dtype) else otherwise)(*xs)


def _widened(rule: Rule, least: DType = FLOAT32) -> Rule:
    """Works a formula out in a wider float, so that its result is rounded once."""

    def widened(*xs: A) -> A:
        wide = max(least, xs[0].dtype, key=lambda dtype: dtype.itemsize)
        return cast(rule(*(cast(x, wide) for x in xs)), xs[0].dtype)

    return widened


def _comparison(op: str, if_negative: bool, if_other_negative: bool) -> Rule:
    def compare(a: A, b: A) -> A:
        if a.dtype == b.dtype:
            if a.dtype == BOOL and op != "equal":
                a, b = a.astype(np.uint8), b.astype(np.uint8)
            return primitive(op, a, b, dtype=BOOL)
        # int64 with uint64, which no dtype holds both of.
        unsigned = compare(a.astype(np.uint64), b.astype(np.uint64))
        if a.dtype == INT64:
            return where(a < 0, if_negative, unsigned)
        return where(b < 0, if_other_negative, unsigned)

    return compare


_equal = _comparison("equal", False, False)


def _divisor(b: A) -> A:
    """NumPy's integers give 0 where the server would refuse a divisor of zero."""
    known = on_host(b)
    return b if known is not None and known.all() else where(b == 0, 1, b)


def _floor_divide_integers(a: A, b: A) -> A:
    divisor = _divisor(b)
    result = primitive("div", a, divisor)
    if a.dtype.kind == "i":
        result = result - ((result * divisor != a) & ((a < 0) != (b < 0)))
    return result if divisor is b else where(b == 0, 0, result)


def _floor_divide_floats(a: A, b: A) -> A:
    # From the exact remainder, since floor(a / b) is one too high where a / b rounds up.
    rest = primitive("mod", a, b, fmod=True)
    whole = (a - rest) / b - ((rest != 0) & ((b < 0) != (rest < 0)))
    below = primitive("floor", whole)
    rounded = where(whole == 0, _copysign(cast(0, a.dtype), a / b), below + (whole - below > 0.5))
    return where(b == 0, a / b, rounded)


def _remainder(fmod: bool) -> Rule:
    return lambda a, b: primitive("mod", a, b if is_float(b.dtype) else _divisor(b), fmod=fmod)


def _power(a: A, b: A) -> A:
    known = on_host(b)
    if known is not None and known.ndim == 0:
        if known == 2:
            return a * a
        if known == 0.5:
            return primitive("sqrt", a)
    if is_float(a.dtype):
        return primitive("pow", a, b)
    if known is not None and (known < 0).any():
        raise ValueError("Integers to negative integer powers are not allowed.")
    base = a if a.dtype == np.int32 else cast(a, INT64)
    return cast(primitive("pow", base, b, dtype=base.dtype), a.dtype)


def _bits(x: A) -> A:
    bits = np.dtype(f"i{x.dtype.itemsize}")
    return primitive("bit_cast", x, dtype=bits, to=dtype_name(bits))


def _from_bits(bits: A, dtype: DType) -> A:
    return primitive("bit_cast", bits, dtype=dtype, to=dtype_name(dtype))


def _signbit(x: A) -> A:
    return _bits(x) < 0


def _copysign(a: A, b: A) -> A:
    return where(_signbit(b), -abs(a), abs(a))


def _nextafter(a: A, b: A) -> A:
    bits = _bits(a)
    step = _from_bits(where((a < b) == (a > 0), bits + 1, bits - 1), a.dtype)
    tiny = _copysign(_from_bits(cast(1, bits.dtype), a.dtype), b)
    return where(_isnan(a) | _isnan(b), math.nan, where(a == b, b, where(a == 0, tiny, step)))


def _isnan(x: A) -> A:
    return primitive("is_nan", x, dtype=BOOL) if is_float(x.dtype) else _constant_like(x, False)


def _isinf(x: A) -> A:
    return primitive("is_inf", x, dtype=BOOL) if is_float(x.dtype) else _constant_like(x, False)


def _arctan2(y: A, x: A) -> A:
    ratio = where(y == 0, 0.0, where(_isinf(x) & _isinf(y), 1.0, abs(y / x)))
    angle = primitive("atan", ratio)
    return where(_isnan(x), x, _copysign(where(_signbit(x), math.pi - angle, angle), y))


def _hypot(a: A, b: A) -> A:
    high, low = primitive("max", abs(a), abs(b)), primitive("min", abs(a), abs(b))
    length = where(high == 0, 0.0, high * primitive("sqrt", 1 + (low / high) ** 2))
    return where(_isinf(a) | _isinf(b), math.inf, length)


def _logaddexp(a: A, b: A) -> A:
    added = primitive("max", a, b) + primitive("log1p", primitive("exp", -abs(a - b)))
    return where(a == b, a + math.log(2), added)


def _logarithm(base: float) -> Rule:
    def logarithm(x: A) -> A:
        near = primitive("log", x) / math.log(base)
        whole = primitive("round", near)
        return where(base**whole == x, whole, near)  # Exact at the powers of the base.

    return _widened(logarithm, FLOAT64)


def _cbrt(x: A) -> A:
    near = abs(x) ** (1 / 3)
    better = near - (near - abs(x) / (near * near)) / 3
    return _copysign(where(_isnan(better), near, better), x)


def _ignoring_nan(op: str, bools: str) -> Rule:
    plain = _op(op, bools)
    return _of_floats(lambda a, b: where(_isnan(a), b, where(_isnan(b), a, plain(a, b))), plain)


_COMPARISONS: dict[np.ufunc, Rule] = {
    np.equal: _equal,
    np.not_equal: lambda a, b: ~_equal(a, b),
    np.less: _comparison("less", True, False),
    np.less_equal: _comparison("less_or_equal", True, False),
    np.greater: _comparison("greater", False, True),
    np.greater_equal: _comparison("greater_or_equal", False, True),
}
_LOGICAL: dict[np.ufunc, Rule] = {
    getattr(np, f"logical_{op}"): _op("", op) for op in ("and", "or", "xor", "not")
}
_PLAIN = "exp expm1 log log1p sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh sign"

RULES: dict[np.ufunc, Rule] = {
    **_COMPARISONS,
    **_LOGICAL,
    **{getattr(np, name): _op(name) for name in _PLAIN.split()},
    np.add: _op("add", "or"),
    np.subtract: _op("sub"),
    np.multiply: _op("mul", "and"),
    np.divide: _op("div"),
    np.floor_divide: _of_floats(_widened(_floor_divide_floats), _floor_divide_integers),
    np.remainder: _remainder(False),
    np.fmod: _remainder(True),
    np.power: _power,
    np.float_power: _power,
    np.negative: _op("neg"),
    np.positive: A.copy,
    np.conjugate: A.copy,
    np.absolute: _op("abs", "identity"),
    np.fabs: _op("abs"),
    np.square: lambda x: x * x,
    np.reciprocal: _of_floats(_op("reciprocal"), lambda x: where(abs(x) == 1, x, 0)),
    np.maximum: _op("max", "or"),
    np.minimum: _op("min", "and"),
    np.fmax: _ignoring_nan("max", "or"),
    np.fmin: _ignoring_nan("min", "and"),
    np.bitwise_and: _op("bitwise_and", "and"),
    np.bitwise_or: _op("bitwise_or", "or"),
    np.bitwise_xor: _op("bitwise_xor", "xor"),
    np.invert: _op("bitwise_not", "not"),
    np.left_shift: _op("bit_shift", direction="LEFT"),
    np.right_shift: _op("bit_shift", direction="RIGHT"),
    np.floor: _of_floats(_op("floor")),
    np.ceil: _of_floats(_op("ceil")),
    np.rint: _of_floats(_op("round")),
    np.trunc: _of_floats(lambda x: where(x < 0, primitive("ceil", x), primitive("floor", x))),
    np.isnan: _isnan,
    np.isinf: _isinf,
    np.isfinite: lambda x: ~(_isnan(x) | _isinf(x)),
    np.signbit: _signbit,
    np.copysign: _copysign,
    np.nextafter: _nextafter,
    np.heaviside: lambda x, at_zero: where(x == 0, at_zero, where(_isnan(x), x, x > 0)),
    np.arctan2: _widened(_arctan2),
    np.hypot: _widened(_hypot),
    np.logaddexp: _widened(_logaddexp),
    np.log2: _logarithm(2.0),
    np.log10: _logarithm(10.0),
    np.exp2: lambda x: 2.0**x,
    np.cbrt: _widened(_cbrt, FLOAT64),
    **dict.fromkeys((np.deg2rad, np.radians), _widened(lambda x: x * (math.pi / 180))),
    **dict.fromkeys((np.rad2deg, np.degrees), _widened(lambda x: x * (180 / math.pi))),
}
