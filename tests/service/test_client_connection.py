# ruff: noqa: F401, F811
"""Retries, deadlines, tokens and TLS, for the blocking client and the asyncio one."""

import itertools
import socket
import traceback

import grpc
import numpy as np
import pytest

import tensord
from front import Front, Relay, certify, connect, front
from harness import wait_until
from tensord import Graph, Node, Ref, Tls, _exchange
from wire import MIB

TOKEN = "s3cr3t-t0ken"
DOUBLE = Graph("x", [Node("scale", "x", "y", scale=2)])
LARGE = np.arange(MIB, dtype=np.int32)

READS = {
    "run": lambda c: c.run("scale", Ref("n"), bias=1),
    "large run": lambda c: c.run("identity", LARGE),
    "explain": lambda c: c.explain("scale", Ref("n")),
    "get": lambda c: c.get("n"),
    "array": lambda c: c.array("n"),
    "list": lambda c: c.list(),
    "programs": lambda c: c.programs(),
    "ops": lambda c: c.ops("scale"),
    "info": lambda c: c.info(),
}
CHANGES = {
    "store": lambda c: c.run("scale", Ref("n"), bias=1, store_as="n"),
    "large store": lambda c: c.run("identity", LARGE, store_as="n"),
    "release": lambda c: c.run("identity", [1], release="n"),
    "put": lambda c: c.put("n", [1]),
    "large put": lambda c: c.put("n", LARGE),
    "delete": lambda c: c.delete("n"),
    "load": lambda c: c.load("p", DOUBLE),
    "unload": lambda c: c.unload("p"),
}


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(_exchange, "FIRST_BACKOFF", 0.001)


def test_after_a_lost_connection_only_reads_are_repeated(connect, front, client, hasty):
    c = connect(front.address)
    for name, call in {**READS, **CHANGES}.items():
        client.put("n", [0])
        front.calls.clear()
        front.faults[:] = ["lost"]
        if name in READS:
            call(c)
        else:
            with pytest.raises(tensord.UnavailableError, match="connection reset"):
                call(c)
        assert len(front.calls) == (2 if name in READS else 1), name
        if name == "store":
            assert client.get("n").tolist() == [1]


def test_when_the_socket_breaks_a_store_runs_once_and_a_read_again(connect, start_cpu_server):
    server = start_cpu_server()
    count = server.client.put("n", [0])

    def runs():
        return server.metrics()("tensord_op_duration_seconds_count", op="scale")

    with Relay(server) as relay:
        c = connect(relay.address, retries=20)
        c.info()
        relay.cut_when = lambda: runs() == 1
        with pytest.raises(tensord.UnavailableError):
            c.run("scale", Ref("n"), bias=1, store_as="n")
        c.info()
        relay.cut_when = lambda: runs() == 2
        assert c.run("scale", Ref("n"), scale=10).tolist() == [10]
    assert count.numpy().tolist() == [1]
    wait_until(lambda: runs() == 3, "the read has run twice")


def test_what_the_server_refused_is_repeated(connect, front, client, hasty):
    c = connect(front.address)
    for name, call in {**READS, **CHANGES}.items():
        client.put("n", [0])
        front.calls.clear()
        front.faults[:] = ["overloaded"] * 2
        call(c)
        # After a store, the client may also ask which instance has it.
        assert front.calls[3:] in ([], ["GetServerInfo"]), name
        assert front.calls[:3] == front.calls[:1] * 3, name
        if name == "store":
            assert client.get("n").tolist() == [1]
        if name.startswith("large") and name in CHANGES:
            np.testing.assert_array_equal(client.get("n"), LARGE)


def test_a_refusal_in_the_middle_of_an_upload_keeps_its_status(connect, front):
    c = connect(front.address, retries=0)
    x = np.zeros(32 * MIB, np.uint8)
    for call in [lambda: c.put("x", x), lambda: c.run("identity", x)] * 10:
        front.faults[:] = ["overloaded"]
        with pytest.raises(tensord.UnavailableError) as caught:
            call()
        assert caught.value.reason == "OVERLOADED"


def test_a_download_that_is_cut_starts_again(connect, front, client, hasty):
    client.put("x", LARGE)
    front.faults[:] = ["cut"]
    np.testing.assert_array_equal(connect(front.address).get("x"), LARGE)
    assert front.calls == ["GetTensor"] * 2


def test_other_errors_are_not_repeated(connect, front):
    with pytest.raises(tensord.NotFoundError):
        connect(front.address).get("nope")
    assert len(front.calls) == 1


@pytest.mark.parametrize("retries", [0, 2])
def test_retries_are_counted_and_back_off(connect, front, retries):
    front.faults[:] = ["overloaded"] * 9
    with pytest.raises(tensord.UnavailableError):
        connect(front.address, retries=retries).info()
    gaps = [later - earlier for earlier, later in itertools.pairwise(front.times)]
    assert len(gaps) == retries
    assert all(gap >= least for gap, least in zip(gaps, [0.05, 0.1], strict=False))


def test_pauses_double_up_to_a_limit_and_vary(server):
    exchange, error = _exchange.Exchange("", b"", False), tensord.UnavailableError("")
    with tensord.connect(server.address, retries=5000) as c:
        for retried, usual in [(0, 0.1), (1, 0.2), (3, 0.8), (5, 2), (4000, 2)]:
            pauses = {c._backoff(exchange, error, retried, None) for _ in range(20)}
            assert len(pauses) == 20
            assert all(0.5 * usual <= pause <= 1.5 * usual for pause in pauses)


def test_retries_share_the_deadline(connect, front):
    c = connect(front.address, retries=1000)
    front.faults[:] = ["overloaded"] * 1000
    with pytest.raises((tensord.UnavailableError, tensord.DeadlineExceededError)):
        c.info(timeout=0.3)
    assert len(front.calls) <= 3  # The shortest pauses are 0.05, 0.1 and 0.2 s.


def test_every_kind_of_call_times_out(connect, front):
    c = connect(front.address, timeout=0.02)
    front.faults[:] = ["silent"] * 99
    for call in {**READS, **CHANGES}.values():
        with pytest.raises(tensord.DeadlineExceededError):
            call(c)


def test_every_kind_of_call_fails_without_a_server(connect, hasty):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        c = connect("{}:{}".format(*closed.getsockname()))
        for call in {**READS, **CHANGES}.values():
            with pytest.raises(tensord.UnavailableError) as caught:
                call(c)
            assert caught.value.reason == ""


def test_a_call_may_lift_the_default_timeout(connect, server):
    c = connect(server.address, timeout=1e-9)
    with pytest.raises(tensord.DeadlineExceededError):
        c.run("identity", [1])
    assert c.run("identity", [1], timeout=float("inf")).tolist() == [1]


def test_a_closed_client_says_so(connect, server):
    c = connect(server.address)
    c.close()
    with pytest.raises(ValueError, match="closed"):
        c.info()


def test_every_call_carries_the_token(connect, server, client):
    with Front(server, token=TOKEN) as guarded:
        c = connect(guarded.address, token=TOKEN + "\n")
        for call in {**READS, **CHANGES}.values():
            client.put("n", [0])
            call(c)
        assert c.run("scale", c.array("n") + 1, scale=3).tolist() == [3]
        assert TOKEN not in repr(c)


def test_a_token_is_in_no_error(connect, server):
    def told(caught):
        return "".join(traceback.format_exception(caught.value)) + repr(vars(caught.value))

    with Front(server, token="another") as guarded:
        c = connect(guarded.address, token=TOKEN)
        lazy = tensord.RemoteArray(getattr(c, "client", c), server.client.put("n", [0])._info) + 1
        for call in [*READS.values(), *CHANGES.values(), lambda c: c.run("identity", lazy)]:
            with pytest.raises(tensord.UnauthenticatedError, match="not welcome") as caught:
                call(c)
            assert TOKEN not in told(caught)
    for bad in (f"{TOKEN}\nx", f"{TOKEN} x", f"{TOKEN}é", TOKEN.encode()):
        with pytest.raises((ValueError, TypeError), match="token") as caught:
            connect(server.address, token=bad)
        assert TOKEN not in told(caught)


def test_the_environment_gives_the_defaults(connect, front, monkeypatch):
    monkeypatch.setenv("TENSORD_ADDRESS", front.address)
    monkeypatch.setenv("TENSORD_TOKEN", TOKEN)
    for options in ({}, {"token": "mine"}, {"token": ""}):
        connect(None, **options).info()
    assert front.headers == [f"Bearer {TOKEN}", "Bearer mine", None]


@pytest.fixture(scope="module")
def pems(tool, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pems")
    for name, issuer in [("ca", None), ("other", None), ("localhost", "ca"), ("me", "ca")]:
        certify(tool("openssl"), folder, name, issuer)
    return folder


def secure_front(server, pems, *, mutual):
    pair = [(pems / name).read_bytes() for name in ("localhost.key", "localhost.pem")]
    clients = (pems / "ca.pem").read_bytes() if mutual else None
    return Front(
        server, token=TOKEN, credentials=grpc.ssl_server_credentials([pair], clients, mutual)
    )


def test_tls_checks_the_server(connect, server, pems):
    ca = pems / "ca.pem"
    with secure_front(server, pems, mutual=False) as secure:
        named = f"localhost:{secure.port}"
        for address, tls in [
            (named, Tls(ca)),
            (named, Tls(ca.read_bytes())),
            (secure.address, Tls(str(ca), server_name="localhost")),
        ]:
            y = connect(address, tls=tls, token=TOKEN).run("identity", LARGE)
            np.testing.assert_array_equal(y, LARGE)
        secure.calls.clear()
        for tls in (False, True, Tls(pems / "other.pem"), Tls(ca, server_name="me")):
            with pytest.raises(tensord.UnavailableError):
                connect(named, tls=tls, token=TOKEN, retries=0).info()
        assert secure.calls == []


def test_tls_with_a_client_certificate(connect, server, pems):
    ca = pems / "ca.pem"
    with secure_front(server, pems, mutual=True) as secure:
        named = f"localhost:{secure.port}"
        mine = Tls(ca, pems / "me.pem", (pems / "me.key").read_text())
        assert "PRIVATE" not in repr(mine)
        c = connect(named, tls=mine, token=TOKEN)
        assert c.run("identity", c.put("x", [1]) + 1).tolist() == [2]
        for tls in (Tls(ca), Tls(ca, pems / "other.pem", pems / "other.key")):
            with pytest.raises(tensord.UnavailableError):
                connect(named, tls=tls, token=TOKEN, retries=0).info()


def test_bad_settings_are_named(connect, server, pems):
    cert, key = pems / "me.pem", pems / "me.key"
    locked = key.read_bytes().replace(b"PRIVATE", b"ENCRYPTED PRIVATE")
    for options, kind, words in [
        ({"tls": Tls(key)}, ValueError, r"Tls.ca \(.*me.key\) holds no certificate"),
        ({"tls": Tls(cert=cert, key=cert)}, ValueError, "holds no private key"),
        ({"tls": Tls(cert=cert, key=locked)}, ValueError, "passphrase"),
        ({"tls": Tls(cert=cert)}, ValueError, "both"),
        ({"tls": Tls(pems / "nope.pem")}, FileNotFoundError, "nope.pem"),
        ({"tls": str(cert)}, TypeError, "tensord.Tls"),
        ({"retries": -1}, ValueError, "retries"),
    ]:
        with pytest.raises(kind, match=words):
            connect(server.address, **options)
    with pytest.raises(ValueError, match="not a URL"):
        connect(f"https://{server.address}")
