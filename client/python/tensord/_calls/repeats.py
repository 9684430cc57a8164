"""A short way for a small run of an operator that differs from earlier ones only in its elements.

Building a request is the most that the client does for such a run, so its bytes are kept.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from tensord import _errors
from tensord._calls.sending import Outcome
from tensord._dtypes import DTYPES
from tensord._exchange import Caller, Exchange, Steps
from tensord._request import PLAIN
from tensord._transfer import field_header, inline_array
from tensord.v1 import tensor_service_pb2 as pb

#: Of the inputs, and of the results.
_MOST_BYTES = 16 << 10
_MOST_FORMS = 1024


def likeness(op: str, inputs: Sequence[Any], parameters: Mapping[str, Any]) -> Hashable:
    """None unless the inputs are small NumPy arrays, and the parameters plain."""
    parts: list[Hashable] = [op]
    size = 0
    for each in inputs:
        if type(each) is not np.ndarray:
            return None
        parts += each.dtype, each.shape
        size += each.nbytes
    for name, value in parameters.items():
        if type(value) not in PLAIN:
            return None
        parts += name, repr(value)  # Since 1 == True, and 0.0 == -0.0.
    return tuple(parts) if size <= _MOST_BYTES else None


def note_run(
    caller: Caller, like: Hashable, request: pb.RunRequest, inputs: Sequence[Any], outcome: Outcome
) -> None:
    """Takes the request apart, from the second time on that a run like it has succeeded."""
    forms = caller._forms
    if len(forms) >= _MOST_FORMS:
        forms.clear()
    seen, forms[like] = like in forms, []
    if not seen or sum(result.nbytes for result in outcome[1]) > _MOST_BYTES:
        return
    heads = []
    for tensor, array in zip(request.inputs, inputs, strict=True):
        if array.dtype != DTYPES[tensor.dtype]:
            return
        tensor.ClearField("data")
        head = tensor.SerializeToString() + field_header(tensor.DATA_FIELD_NUMBER, array.nbytes)
        heads.append(field_header(request.INPUTS_FIELD_NUMBER, len(head) + array.nbytes) + head)
    request.ClearField("inputs")
    request.ClearField("shared_outputs")
    forms[like] = [request.SerializeToString(), *heads]


def repeat(
    caller: Caller, like: Hashable, form: Sequence[bytes], inputs: Sequence[Any]
) -> Steps[Outcome | None]:
    """Gives None if the result may have been too large for this way."""
    request = form[0]
    for index, array in enumerate(inputs, 1):
        request += form[index] + array.tobytes()
    try:
        reply = yield Exchange("Run", request, False, needs_key=False)
    except _errors.ResourceExhaustedError:
        caller._forms[like] = []
        caller._gives_small_results.clear()  # Or the usual way would try Run once more.
        return None
    if len(reply) > 2 * _MOST_BYTES:
        caller._forms[like] = []
    response = pb.RunResponse.FromString(reply)
    caller._keep_timing(response.timing.SerializeToString())
    return response, [*map(inline_array, response.outputs)]
