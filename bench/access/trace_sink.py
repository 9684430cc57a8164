"""An OTLP collector that drops its spans, for load on a server that traces."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import grpc


@dataclass
class TraceSink:
    endpoint: str = ""
    exports: int = 0


@contextlib.contextmanager
def trace_sink() -> Iterator[TraceSink]:
    sink = TraceSink()

    def export(request: bytes, _: grpc.ServicerContext) -> bytes:
        sink.exports += 1
        return b""

    handler = grpc.method_handlers_generic_handler(
        "opentelemetry.proto.collector.trace.v1.TraceService",
        {"Export": grpc.unary_unary_rpc_method_handler(export)},
    )
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    sink.endpoint = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield sink
    finally:
        server.stop(None).wait()
