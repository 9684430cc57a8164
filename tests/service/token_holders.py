"""The token file that the tests of access share, and clients that hold its tokens."""

import contextlib

import pytest

import tensord
from harness import PATIENCE

RIGHTS = {"ann": "", "bob": 'quota = "64MiB"', "web": "read-only = true", "ops": "admin = true"}


def token_of(name):
    return f"{name}-Zq7xK2mW9vR4tY6u"


def token_file(rights=None):
    return "".join(
        f'[{name}]\ntoken = "{token_of(name)}"\n{settings}\n'
        for name, settings in (rights or RIGHTS).items()
    )


def bearer(token):
    return (("authorization", f"Bearer {token}"),)


@pytest.fixture
def connect_as():
    """`connect_as(server, token)` gives a client, and closes it afterwards."""
    with contextlib.ExitStack() as clients:
        yield lambda server, token, **options: clients.enter_context(
            tensord.connect(server.address, token=token, timeout=PATIENCE, retries=0, **options)
        )
