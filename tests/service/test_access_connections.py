"""What a connection may hold, above all one without a token."""

import contextlib
import time

import pytest

import raw_http2
from harness import PATIENCE, wait_until
from raw_http2 import Connection, dial, is_closed_by_server
from token_holders import bearer, connect_as, token_of  # noqa: F401
from wire import MIB

SECRET = token_of("ann")
RUN = "/tensord.v1.TensorService/Run"
CHECK, WATCH = "/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"
CLOSED = [RUN, "/inference.GRPCInferenceService/ModelInfer", "/tensord.v1.TensorService/PutTensor"]


@pytest.fixture
def guarded(start_cpu_server):
    return lambda *flags: start_cpu_server("--threads", 2, "--token", SECRET, *flags)


def settled(connection, count):
    wait_until(lambda: connection.catch_up() or len(connection.open) == count, f"{count} are open")


@pytest.mark.parametrize("path", CLOSED)
def test_a_stranger_is_refused_before_its_message_is_read(guarded, path):
    with Connection(guarded()) as connection:
        holder = connection.start(path, bearer(SECRET))
        stranger = connection.start(path, {"grpc-encoding": "gzip"})
        assert connection.push(stranger, 2 * MIB, compressed=True) <= 256 << 10
        settled(connection, 1)
        sent = []
        wait_until(
            lambda: sent.append(connection.push(holder, MIB)) or sum(sent) >= MIB, "it reads"
        )
        assert list(connection.open) == [holder]


def test_only_so_many_health_calls_of_strangers_stay_open(guarded):
    server = guarded()
    with Connection(server) as connection:
        for path in [CHECK, WATCH] * 100:
            assert connection.push(connection.start(path), MIB) <= 256 << 10
        settled(connection, 128)
        assert server.health() == "SERVING"
        watch = server.channel.unary_stream(WATCH)(b"", PATIENCE, bearer(SECRET))
        assert next(watch) == b"\x08\x01"
        server.terminate()
        assert next(watch) == b"\x08\x02"
    assert server.wait() == 0


@pytest.mark.release_only
def test_a_flood_of_strangers_holds_little_memory(guarded, connect_as):  # noqa: F811
    server = guarded()
    before = server.memory_mib("VmHWM")
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(Connection(server)) for _ in range(4)]
        offered = sum(
            connection.push(connection.start(path, {"padding": "x" * 7000}), 4 * MIB)
            for path in [*CLOSED, CHECK, WATCH] * 100
            for connection in connections
        )
        assert connect_as(server, SECRET).run("neg", [1]).tolist() == [-1]
    grown = server.memory_mib("VmHWM") - before
    print(f"2000 calls sent {offered / MIB:.0f} MiB, and the peak grew by {grown:.0f} MiB")
    assert grown < 100


def test_headers_are_limited(guarded):
    with Connection(guarded()) as connection:
        connection.start(RUN, [*bearer(SECRET), ("padding", "x" * 20000)])
        settled(connection, 0)


def test_streams_of_a_connection_are_limited(guarded):
    with Connection(guarded("--max-connection-streams", 3)) as connection:
        assert connection.settings[raw_http2.MAX_CONCURRENT_STREAMS] == 3
        calls = [connection.start(RUN, bearer(SECRET)) for _ in range(5)]
        settled(connection, 3)
        assert list(connection.open) == calls[:3]


def test_connections_are_limited_and_their_places_come_back(guarded):
    server = guarded("--max-connections", 2)

    def connects():
        with contextlib.suppress(ConnectionError), Connection(server):
            return True
        return False

    with Connection(server), Connection(server):
        assert not connects()
    for _ in range(5):
        wait_until(connects, "there is room again")
        with dial(server) as wrong_protocol:
            wrong_protocol.sendall(b"GET / HTTP/1.1\r\n\r\n" * 2)
            assert is_closed_by_server(wrong_protocol)


def test_silent_and_idle_connections_are_closed(guarded, connect_as):  # noqa: F811
    server = guarded("--handshake-timeout", "500ms", "--idle-timeout", "600ms")
    client = connect_as(server, SECRET)
    client.put("w", [1])
    with dial(server) as silent, Connection(server) as idle, Connection(server) as busy:
        busy.start(RUN, bearer(SECRET))
        silent.settimeout(8)  # Less than the default time for a handshake.
        assert is_closed_by_server(silent)
        with pytest.raises(ConnectionError):
            wait_until(lambda: idle.catch_up() or time.sleep(0.05), "the idle one is closed")
        settled(busy, 1)
    assert client.get("w").tolist() == [1]
