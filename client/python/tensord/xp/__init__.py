"""Functions of lazy arrays, under the names of the Array API standard, with a few of NumPy's.

Each takes remote arrays, NumPy arrays, lists and numbers, and gives what NumPy would.
`op` applies any other operator of the server.
"""

from math import e, inf, nan, pi

import numpy as _np

from tensord._dtypes import DTYPES as _DTYPES
from tensord._lazy.build import result_type
from tensord._lazy.creation import (
    arange,
    asarray,
    eye,
    from_dlpack,
    full,
    full_like,
    linspace,
    meshgrid,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from tensord._lazy.elementwise import (
    astype,
    clip,
    erf,
    gelu,
    imag,
    isclose,
    log_softmax,
    nan_to_num,
    real,
    relu,
    round,
    sigmoid,
    softmax,
)
from tensord._lazy.indexing import nonzero, take, take_along_axis
from tensord._lazy.inspection import (
    __array_namespace_info__,
    broadcast_shapes,
    can_cast,
    finfo,
    iinfo,
    isdtype,
)
from tensord._lazy.operators import op
from tensord._lazy.products import (
    diagonal,
    dot,
    einsum,
    inner,
    matmul,
    outer,
    tensordot,
    trace,
    vecdot,
)
from tensord._lazy.reductions import (
    all,
    any,
    argmax,
    argmin,
    count_nonzero,
    cumprod,
    cumsum,
    cumulative_prod,
    cumulative_sum,
    diff,
    logsumexp,
    max,
    mean,
    median,
    min,
    nanmax,
    nanmean,
    nanmin,
    nansum,
    prod,
    ptp,
    std,
    sum,
    var,
)
from tensord._lazy.shaping import (
    broadcast_arrays,
    broadcast_to,
    concat,
    expand_dims,
    flip,
    hstack,
    matrix_transpose,
    moveaxis,
    pad,
    permute_dims,
    ravel,
    reshape,
    roll,
    split,
    squeeze,
    stack,
    swapaxes,
    tile,
    tril,
    triu,
    unstack,
    vstack,
)
from tensord._lazy.sorting import (
    argsort,
    isin,
    repeat,
    searchsorted,
    sort,
    top_k,
    unique,
    unique_all,
    unique_counts,
    unique_inverse,
    unique_values,
)
from tensord._lazy.ufuncs import binary as _binary
from tensord._lazy.ufuncs import unary as _unary
from tensord._lazy.ufuncs import where
from tensord.xp import linalg

__array_api_version__ = "2024.12"

newaxis = None

bool = _DTYPES["bool"]
int8 = _DTYPES["int8"]
int16 = _DTYPES["int16"]
int32 = _DTYPES["int32"]
int64 = _DTYPES["int64"]
uint8 = _DTYPES["uint8"]
uint16 = _DTYPES["uint16"]
uint32 = _DTYPES["uint32"]
uint64 = _DTYPES["uint64"]
float16 = _DTYPES["float16"]
bfloat16 = _DTYPES["bfloat16"]
float32 = _DTYPES["float32"]
float64 = _DTYPES["float64"]

concatenate = concat
empty = zeros
empty_like = zeros_like
transpose = permute_dims

abs = _unary(_np.abs)
acos = _unary(_np.acos)
acosh = _unary(_np.acosh)
asin = _unary(_np.asin)
asinh = _unary(_np.asinh)
atan = _unary(_np.atan)
atanh = _unary(_np.atanh)
bitwise_invert = _unary(_np.bitwise_invert)
cbrt = _unary(_np.cbrt)
ceil = _unary(_np.ceil)
conj = _unary(_np.conj)
cos = _unary(_np.cos)
cosh = _unary(_np.cosh)
deg2rad = _unary(_np.deg2rad)
exp = _unary(_np.exp)
exp2 = _unary(_np.exp2)
expm1 = _unary(_np.expm1)
floor = _unary(_np.floor)
isfinite = _unary(_np.isfinite)
isinf = _unary(_np.isinf)
isnan = _unary(_np.isnan)
log = _unary(_np.log)
log1p = _unary(_np.log1p)
log2 = _unary(_np.log2)
log10 = _unary(_np.log10)
logical_not = _unary(_np.logical_not)
negative = _unary(_np.negative)
positive = _unary(_np.positive)
rad2deg = _unary(_np.rad2deg)
reciprocal = _unary(_np.reciprocal)
rint = _unary(_np.rint)
sign = _unary(_np.sign)
signbit = _unary(_np.signbit)
sin = _unary(_np.sin)
sinh = _unary(_np.sinh)
sqrt = _unary(_np.sqrt)
square = _unary(_np.square)
tan = _unary(_np.tan)
tanh = _unary(_np.tanh)
trunc = _unary(_np.trunc)

add = _binary(_np.add)
atan2 = _binary(_np.atan2)
bitwise_and = _binary(_np.bitwise_and)
bitwise_left_shift = _binary(_np.bitwise_left_shift)
bitwise_or = _binary(_np.bitwise_or)
bitwise_right_shift = _binary(_np.bitwise_right_shift)
bitwise_xor = _binary(_np.bitwise_xor)
copysign = _binary(_np.copysign)
divide = _binary(_np.divide)
equal = _binary(_np.equal)
floor_divide = _binary(_np.floor_divide)
fmax = _binary(_np.fmax)
fmin = _binary(_np.fmin)
fmod = _binary(_np.fmod)
greater = _binary(_np.greater)
greater_equal = _binary(_np.greater_equal)
heaviside = _binary(_np.heaviside)
hypot = _binary(_np.hypot)
less = _binary(_np.less)
less_equal = _binary(_np.less_equal)
logaddexp = _binary(_np.logaddexp)
logical_and = _binary(_np.logical_and)
logical_or = _binary(_np.logical_or)
logical_xor = _binary(_np.logical_xor)
maximum = _binary(_np.maximum)
minimum = _binary(_np.minimum)
multiply = _binary(_np.multiply)
nextafter = _binary(_np.nextafter)
not_equal = _binary(_np.not_equal)
pow = _binary(_np.pow)
remainder = _binary(_np.remainder)
subtract = _binary(_np.subtract)

# fmt: off
__all__ = [  # noqa: RUF022
    "__array_api_version__", "__array_namespace_info__", "abs", "acos", "acosh", "add", "all",
    "any", "arange", "argmax", "argmin", "argsort", "asarray", "asin", "asinh", "astype", "atan",
    "atan2", "atanh", "bfloat16", "bitwise_and", "bitwise_invert", "bitwise_left_shift",
    "bitwise_or", "bitwise_right_shift", "bitwise_xor", "bool", "broadcast_arrays",
    "broadcast_shapes", "broadcast_to", "can_cast", "cbrt", "ceil", "clip", "concat", "concatenate",
    "conj", "copysign", "cos", "cosh", "count_nonzero", "cumprod", "cumsum", "cumulative_prod",
    "cumulative_sum", "deg2rad", "diagonal", "diff", "divide", "dot", "e", "einsum", "empty",
    "empty_like", "equal", "erf", "exp", "exp2", "expand_dims", "expm1", "eye", "finfo", "flip",
    "float16", "float32", "float64", "floor", "floor_divide", "fmax", "fmin", "fmod", "from_dlpack",
    "full", "full_like", "gelu", "greater", "greater_equal", "heaviside", "hstack", "hypot",
    "iinfo", "imag", "inf", "inner", "int16", "int32", "int64", "int8", "isclose", "isdtype",
    "isfinite", "isin", "isinf", "isnan", "less", "less_equal", "linalg", "linspace", "log",
    "log10", "log1p", "log2", "log_softmax", "logaddexp", "logical_and", "logical_not",
    "logical_or", "logical_xor", "logsumexp", "matmul", "matrix_transpose", "max", "maximum",
    "mean", "median", "meshgrid", "min", "minimum", "moveaxis", "multiply", "nan", "nan_to_num",
    "nanmax", "nanmean", "nanmin", "nansum", "negative", "newaxis", "nextafter", "nonzero",
    "not_equal", "ones", "ones_like", "op", "outer", "pad", "permute_dims", "pi", "positive", "pow",
    "prod", "ptp", "rad2deg", "ravel", "real", "reciprocal", "relu", "remainder", "repeat",
    "reshape", "result_type", "rint", "roll", "round", "searchsorted", "sigmoid", "sign", "signbit",
    "sin", "sinh", "softmax", "sort", "split", "sqrt", "square", "squeeze", "stack", "std",
    "subtract", "sum", "swapaxes", "take", "take_along_axis", "tan", "tanh", "tensordot", "tile",
    "top_k", "trace", "transpose", "tril", "triu", "trunc", "uint16", "uint32", "uint64", "uint8",
    "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values", "unstack", "var",
    "vecdot", "vstack", "where", "zeros", "zeros_like",
]
# fmt: on
