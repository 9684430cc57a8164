"""Which calls carry the routing key, and what a client remembers of the names that it stored.

A proxy sends all calls with one key to one replica, and spreads those without. Nothing here does
I/O: `_custody` asks the server, and tells this what it said.
"""

import dataclasses
import itertools
import math
import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence

from tensord._errors import LostError, NotFoundError
from tensord.v1 import tensor_service_pb2 as pb

HEADER = "tensord-routing-key"
#: The same in all of tensord's clients, so that each finds what another has stored.
DEFAULT_KEY = "default"

#: For how many seconds the server that last answered the key is taken to be the one that stores.
INSTANCE_SECONDS = 1.0
#: After how many seconds a name that is not of the model folder has the folder listed again.
FOLDER_SECONDS = 60.0

TENSOR, PROGRAM = "tensor", "program"
#: One of the two kinds, and a name.
Name = tuple[str, str]

_KINDS = {"TENSOR_NOT_FOUND": TENSOR, "PROGRAM_NOT_FOUND": PROGRAM}
_MOST_NOTES = 1 << 16
_LONGEST_KEY = 256


@dataclasses.dataclass(frozen=True, slots=True)
class _Note:
    #: Empty if the server did not say.
    instance: str
    expires: bool


def names_read(run: pb.RunRequest) -> list[Name] | None:
    """Returns what the run must find on the server, beside its own stream's temporaries.

    None if that ties it to one replica: it changes a name, or wants a version of one.
    """
    if (run.store_as or run.release) and any(map(lasts, [*run.store_as, *run.release])):
        return None
    found = [(PROGRAM, run.program)] if run.program else []
    for tensor in itertools.chain(run.inputs, _attributes(run.nodes)) if run.nodes else run.inputs:
        if tensor.ref and lasts(tensor.ref):
            if tensor.version:
                return None
            found.append((TENSOR, tensor.ref))
    return found


def is_missing(error: NotFoundError) -> bool:
    """Whether the server lacks a tensor or a program."""
    return error.reason in _KINDS


def lasts(name: str) -> bool:
    """Whether it names a tensor that outlives its call."""
    return bool(name) and not name.startswith("tmp/")


def _attributes(nodes: Iterable[pb.Node]) -> Iterator[pb.Tensor]:
    for node in nodes:
        if node.tensors or node.graphs:
            yield from node.tensors.values()
            for graph in node.graphs.values():
                yield from graph.constants
                yield from _attributes(graph.nodes)


class Routing:
    """One for each client. Threads may share it."""

    def __init__(self, key: str | None) -> None:
        if key is None:
            key = os.environ.get("TENSORD_ROUTING_KEY") or None
        elif not isinstance(key, str):
            raise TypeError(f"the routing key must be a string, not {type(key).__name__}")
        if key and (len(key) > _LONGEST_KEY or not all("!" <= each <= "~" for each in key)):
            raise ValueError(
                f"the routing key may hold up to {_LONGEST_KEY} printable ASCII characters, "
                "and no spaces"
            )
        #: Empty if no call has one. The client then remembers nothing.
        self.key = DEFAULT_KEY if key is None else key
        #: Whether only the calls that need the key have it.
        self.spreads = key is None
        self._lock = threading.Lock()
        self._notes: dict[Name, _Note] = {}
        self._instance, self._instance_until = "", -math.inf
        self._folder: frozenset[Name] = frozenset()
        self._folder_until = -math.inf

    def needs_key(self, names: Sequence[Name] | None) -> bool:
        """For a run of these `names_read`. Only the model folder's are on every replica."""
        return names is None or any(
            name in self._notes or not self._in_folder(*name) for name in names
        )

    def _in_folder(self, kind: str, name: str) -> bool:
        if kind == PROGRAM:
            return (kind, name) in self._folder
        file, slash, _ = name.partition("/")
        return bool(slash) and (kind, file) in self._folder

    def should_list_folder(self, names: Sequence[Name]) -> bool:
        """Says yes to one caller only, who then tells `listed_folder`."""
        if not self.spreads or time.monotonic() < self._folder_until:
            return False
        for kind, name in names:
            # A tensor of the folder is named after its file: "file/key".
            if (kind == TENSOR and "/" not in name) or (kind, name) in self._notes:
                return False
        if not self.needs_key(names):
            return False
        self._folder_until = time.monotonic() + INSTANCE_SECONDS  # In case no answer comes.
        return True

    def listed_folder(self, models: Iterable[pb.ModelStatus]) -> None:
        self._folder = frozenset(
            (PROGRAM if model.kind == "program" else TENSOR, model.name)
            for model in models
            if model.state in ("ready", "loading")
        )
        self._folder_until = time.monotonic() + FOLDER_SECONDS

    def should_ask_instance(self) -> bool:
        return bool(self.key) and time.monotonic() >= self._instance_until

    def reached(self, instance: str) -> None:
        """Tells which server answers the key; "" if that is in doubt."""
        self._instance = instance
        self._instance_until = time.monotonic() + INSTANCE_SECONDS if instance else -math.inf

    def stored(self, names: Iterable[Name], *, expires: bool) -> None:
        if not self.key:
            return
        with self._lock:
            for name in names:
                self._notes.pop(name, None)
                self._notes[name] = _Note(self._instance, expires)
            if len(self._notes) > _MOST_NOTES:
                for name in [*itertools.islice(self._notes, _MOST_NOTES // 8)]:
                    del self._notes[name]

    def removed(self, kind: str, names: Iterable[str], prefix: str = "") -> None:
        with self._lock:
            if prefix:
                names = [*names, *(name for _, name in self._notes if name.startswith(prefix))]
            for name in names:
                self._notes.pop((kind, name), None)

    def _note_on(self, error: NotFoundError) -> _Note | None:
        return self._notes.get((_KINDS.get(error.reason, ""), error.subject))

    def can_explain(self, error: NotFoundError) -> bool:
        note = self._note_on(error)
        return note is not None and bool(note.instance)

    def explained(self, error: NotFoundError, instance: str) -> NotFoundError:
        """Says what became of a name that the server `instance` lacks, where that is known."""
        note = self._note_on(error)
        if note is None or not note.instance or not instance:
            return error
        kind = _KINDS[error.reason]
        if instance != note.instance:
            return LostError(
                f"the {kind} {error.subject!r} is lost: it was stored on the server instance "
                f"{note.instance}, and the routing key {self.key!r} now reaches {instance}. That "
                "server has restarted, or the key has moved to another replica; "
                f"{'store' if kind == TENSOR else 'load'} it again",
                f"{kind.upper()}_LOST",
                error.subject,
            )
        if kind == PROGRAM:
            return error  # It may lack only the version that was asked for.
        fate = "has expired or been deleted" if note.expires else "has been deleted"
        message = f"{error.message} (it was stored on this same server, and {fate})"
        return NotFoundError(message, error.reason, error.subject)
