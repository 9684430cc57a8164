"""The peers' servers, each in a process of its own: `transfer_peers.py flight|echo`."""

import concurrent.futures
import sys
from collections.abc import Iterator
from typing import Any

import grpc

ECHO_MESSAGE_BYTES = 1 << 20


def announce_and_serve(port: int) -> None:
    print(f"listening on 127.0.0.1:{port}", file=sys.stderr, flush=True)
    sys.stdin.read()  # Ends when the benchmark does.


def flight() -> None:
    """Keeps each table as it arrived, and sends it back without a copy."""
    import pyarrow.flight

    tables: dict[bytes, Any] = {}

    class Store(pyarrow.flight.FlightServerBase):  # type: ignore[misc]
        def do_put(self, context: Any, descriptor: Any, reader: Any, writer: Any) -> None:
            tables[descriptor.command] = reader.read_all()

        def do_get(self, context: Any, ticket: Any) -> Any:
            return pyarrow.flight.RecordBatchStream(tables[ticket.ticket])

    with Store("grpc://127.0.0.1:0") as server:
        announce_and_serve(server.port)


def echo() -> None:
    """Counts the bytes that it is sent, and sends as many as it is asked for. It keeps none."""
    message = bytes(ECHO_MESSAGE_BYTES)

    def up(messages: Iterator[bytes], context: Any) -> bytes:
        return b"%d" % sum(map(len, messages))

    def down(size: bytes, context: Any) -> Iterator[bytes]:
        return (message for _ in range(int(size) // len(message)))

    methods: dict[str, Any] = {
        "Up": grpc.stream_unary_rpc_method_handler(up),
        "Down": grpc.unary_stream_rpc_method_handler(down),
    }
    handler = grpc.method_handlers_generic_handler("Echo", methods)
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(2), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    announce_and_serve(port)
    server.stop(0)


if __name__ == "__main__":
    {"flight": flight, "echo": echo}[sys.argv[1]]()
