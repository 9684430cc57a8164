"""A stand-in for the server on loopback, for what the real one does not do: TLS, tokens, faults."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc

from tensord.v1 import SERVICE, status_pb2
from tensord.v1 import tensor_service_pb2 as pb


@contextlib.contextmanager
def mock_server(credentials=None, **methods):
    """Gives the address. Each method is a generator `(requests, context)` of replies."""

    def handler(name, method):
        return grpc.stream_stream_rpc_method_handler(
            method, getattr(pb, f"{name}Request").FromString, lambda m: m.SerializeToString()
        )

    handlers = {name: handler(name, method) for name, method in methods.items()}
    server = grpc.server(
        ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler(SERVICE, handlers)]
    )
    if credentials:
        port = server.add_secure_port("127.0.0.1:0", credentials)
    else:
        port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(None).wait()


def refuse(context, code, message, reason):
    """Ends the call as the server does, with its Error as the detail."""
    details = status_pb2.StatusDetails(code=code.value[0], message=message)
    details.details.add().Pack(pb.Error(code=code.value[0], message=message, reason=reason))
    context.set_trailing_metadata([("grpc-status-details-bin", details.SerializeToString())])
    context.abort(code, message)
