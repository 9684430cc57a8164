"""The dtype of a plain Python number that stands beside a tensor, by the rule of NumPy 2.

Only the operators below are touched. They refuse operands of different dtypes, so no run that works
with an int64 or a float64 changes its meaning.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensord._dtypes import DTYPES, as_array, dtype_name
from tensord._remote import Ref, RemoteArray

_ELEMENT_WISE = """
    add sub mul div mod max min sum mean clip prelu equal greater greaterorequal less lessorequal
    bitwiseand bitwiseor bitwisexor bitshift
"""
#: The position from which all inputs have one dtype. Names are without their underscores.
_FIRST_ALIKE = {**dict.fromkeys(_ELEMENT_WISE.split(), 0), "where": 1}


def typed_like_tensors(op: str, inputs: Sequence[Any]) -> Sequence[Any]:
    """Leaves a float beside integers as it is, for the server to refuse.

    Raises:
        OverflowError: If an integer does not fit the integer dtype.
    """
    numbers = [index for index, value in enumerate(inputs) if type(value) in (int, float)]
    if not numbers or (first := _FIRST_ALIKE.get(op.replace("_", "").lower())) is None:
        return inputs
    typed = [*inputs]
    for index, value in enumerate(inputs[first:], first):
        if value is None or isinstance(value, Ref) or index in numbers:
            continue
        if not isinstance(value, RemoteArray):
            value = typed[index] = as_array(value)
        dtype = DTYPES[dtype_name(value.dtype)]
        for at in numbers:
            fits = dtype.kind != "b" and (dtype.kind not in "iu" or type(inputs[at]) is int)
            if at >= first and fits:
                typed[at] = np.asarray(inputs[at], dtype)
        break
    return typed
