"""The questions that a client asks beside its caller's, for `_routing`. None of them can fail."""

from collections.abc import Iterable
from typing import Any

from tensord._errors import NotFoundError, TensordError
from tensord._exchange import Caller, Exchange, Steps
from tensord.v1 import tensor_service_pb2 as pb


def ask_folder(caller: Caller) -> Steps[None]:
    """Learns which names are on every replica."""
    try:
        reply = yield Exchange("ListModels", b"", False, needs_key=False, optional=True)
    except TensordError:
        return
    caller._routing.listed_folder(pb.ListModelsResponse.FromString(reply).models)


def _ask_instance(caller: Caller) -> Steps[str]:
    try:
        reply = yield Exchange("GetServerInfo", b"", False, optional=True)
    except TensordError:
        instance = ""
    else:
        instance = pb.GetServerInfoResponse.FromString(reply).instance
    caller._routing.reached(instance)
    return instance


def note_stored(
    caller: Caller, kind: str, names: Iterable[str], idle_seconds: int = 0
) -> Steps[None]:
    """Remembers which server has just stored these."""
    stored = [(kind, name) for name in names]
    if stored and not caller._closed and caller._routing.should_ask_instance():
        yield from _ask_instance(caller)
    caller._routing.stored(stored, expires=idle_seconds != 0)


def explain_missing(caller: Caller, error: NotFoundError) -> Steps[NotFoundError]:
    """Returns an error that says what became of the name, if this client stored it."""
    if not caller._routing.can_explain(error):
        return error
    return caller._routing.explained(error, (yield from _ask_instance(caller)))


def explaining(caller: Caller, exchange: Exchange) -> Steps[Any]:
    try:
        return (yield exchange)
    except NotFoundError as error:
        raise (yield from explain_missing(caller, error)) from None
