"""What a channel is opened with: the address, TLS, the token and gRPC's options."""

import dataclasses
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import grpc

from tensord._routing import HEADER, Routing

Pem = str | os.PathLike[str] | bytes
Metadata = tuple[tuple[str, str], ...]
Headers = Mapping[str, str] | Callable[[], Mapping[str, str]]

_OPTIONS: list[tuple[str, Any]] = [
    # Replies are read on the calling thread, which saves two hand-overs a message.
    ("SingleThreadedUnaryStream", 1),
    # Only the client knows which calls may be repeated; no service config may decide otherwise.
    ("grpc.enable_retries", 0),
    # With gRPC's own backoff, of 1 s to 2 min, every retry would find the channel still waiting.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2000),
]


@dataclasses.dataclass(frozen=True)
class Tls:
    """How to use TLS. Certificates and keys are PEM: a file's path, or its content as bytes."""

    #: Whom to trust; by default gRPC's list of public authorities.
    ca: Pem | None = None
    #: This client's own certificate and key, for a server that asks for one.
    cert: Pem | None = None
    key: Pem | None = dataclasses.field(default=None, repr=False)
    #: The name that the server's certificate must hold, if not the address's host.
    server_name: str = ""


def _read_pem(source: Pem | None, field: str, label: str) -> bytes | None:
    """Checks the kind of file, since gRPC would report a wrong one as a failure to connect."""
    if source is None:
        return None
    if isinstance(source, str) and "-----BEGIN" in source:
        source = source.encode()  # Taken for a path, a key would appear in the error.
    text = source if isinstance(source, bytes) else Path(source).read_bytes()
    what = f"Tls.{field}" if isinstance(source, bytes) else f"Tls.{field} ({os.fspath(source)})"
    if f"{label}-----".encode() not in text:
        raise ValueError(f"{what} holds no {label.lower()} in PEM format")
    if field == "key" and (b"BEGIN ENCRYPTED" in text or b"4,ENCRYPTED" in text):
        raise ValueError(f"{what} has a passphrase, which gRPC cannot ask for; decrypt it first")
    return text


def default_address(address: str | None) -> str:
    return address or os.environ.get("TENSORD_ADDRESS") or "localhost:50051"


def check_local(address: str | None) -> None:
    if not (address := default_address(address)).startswith(("unix:", "unix-abstract:")):
        raise ValueError(f'shared memory needs an address "unix:PATH", not {address!r}')


def channel_opener(address: str | None, tls: bool | Tls) -> Callable[[Any], Any]:
    """Returns a function that takes the module `grpc` or `grpc.aio`, and gives a channel."""
    address = default_address(address)
    if address.startswith(("http://", "https://", "grpc://", "grpcs://")):
        raise ValueError('an address is "host:port" or "unix:PATH", not a URL; for TLS pass tls=')
    if not isinstance(tls, bool | Tls):
        raise TypeError(f"tls must be True, False or a tensord.Tls, not {type(tls).__name__}")
    if tls is False:
        if not address.rpartition("]")[2].partition(":")[2] or address.startswith(":"):
            # gRPC would choose port 443, which suits only TLS.
            raise ValueError(f'the address is {address!r}, but must be "host:port" or "unix:PATH"')
        return lambda api: api.insecure_channel(address, _OPTIONS)
    tls = Tls() if tls is True else tls
    if (tls.cert is None) != (tls.key is None):
        raise ValueError("a client certificate needs both Tls.cert and Tls.key")
    credentials = grpc.ssl_channel_credentials(
        _read_pem(tls.ca, "ca", "CERTIFICATE"),
        _read_pem(tls.key, "key", "PRIVATE KEY"),
        _read_pem(tls.cert, "cert", "CERTIFICATE"),
    )
    named = [("grpc.ssl_target_name_override", tls.server_name)] if tls.server_name else []
    return lambda api: api.secure_channel(address, credentials, _OPTIONS + named)


def default_token(token: str | None) -> str:
    return os.environ.get("TENSORD_TOKEN", "") if token is None else token


def token_metadata(token: str) -> Metadata | None:
    """Checks the token, since gRPC would quote a bad one in its error."""
    if not isinstance(token, str):
        raise TypeError(f"the token must be a string, not {type(token).__name__}")
    token = token.strip()  # One that was read from a file ends in a newline.
    if not all("!" <= character <= "~" for character in token):
        raise ValueError("the token may hold only printable ASCII characters, and no spaces")
    return (("authorization", f"Bearer {token}"),) if token else None


def metadata_source(
    token: Metadata | None, headers: Headers | None, routing: Routing
) -> Callable[[bool], Metadata | None]:
    """Returns what gives each call its metadata, given whether the call needs the routing key."""

    def add(more: Mapping[str, str], needs_key: bool) -> Metadata | None:
        for name, value in more.items():
            if not re.fullmatch(r"(?!grpc-|.*-bin$)[0-9a-z_.-]+", name):
                raise ValueError(f"metadata: {name!r} is not a lower-case name for a text header")
            if not re.fullmatch(r"[ -~]*", value):
                raise ValueError(f"metadata: the value of {name!r} must be printable ASCII")
        if routing.key and (needs_key or not routing.spreads):
            more = {HEADER: routing.key, **more}
        return (*(token or ()), *more.items()) or None

    if callable(headers):
        return lambda needs_key: add(headers(), needs_key)
    return {needs_key: add(headers or {}, needs_key) for needs_key in (False, True)}.__getitem__
