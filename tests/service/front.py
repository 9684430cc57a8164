"""Proxies on loopback that give a real server TLS, a token and faults; and both clients."""

import asyncio
import concurrent.futures
import contextlib
import inspect
import select
import socket
import socketserver
import subprocess
import threading
import time

import grpc
import pytest

import tensord
from harness import PATIENCE
from tensord.v1 import status_pb2
from tensord.v1 import tensor_service_pb2 as pb


class Front(grpc.GenericRpcHandler):
    """Passes calls on. Each takes the next of `faults`, if there is one:

    - "overloaded": refused at once, with the server's own detail;
    - "lost": carried out, and then UNAVAILABLE without a detail, as a broken connection is;
    - "cut": as "lost", but after two messages of the reply;
    - "reset": as "lost", but with the status that gRPC gives a stream that a proxy has reset;
    - "silent": never read or answered.

    `choose` gives the server for a call's routing key, which is None if it has none.
    """

    def __init__(self, server, *, token=None, credentials=None):
        self.faults, self.calls, self.times, self.headers, self.abandoned = [], [], [], [], []
        self.keys, self.choose, self._token = [], lambda key: server, token
        self._server = grpc.server(concurrent.futures.ThreadPoolExecutor(8), [self])
        if credentials:
            self.port = self._server.add_secure_port("127.0.0.1:0", credentials)
        else:
            self.port = self._server.add_insecure_port("127.0.0.1:0")
        self.address = f"127.0.0.1:{self.port}"
        self._server.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._server.stop(0).wait()

    def service(self, details):
        return grpc.stream_stream_rpc_method_handler(
            lambda requests, context: self._pass_on(details.method, requests, context)
        )

    def _pass_on(self, method, requests, context):
        metadata = dict(context.invocation_metadata())
        header, key = metadata.get("authorization"), metadata.get("tensord-routing-key")
        fault = self.faults.pop(0) if self.faults else None
        self.headers.append(header)
        self.keys.append(key)
        self.times.append(time.monotonic())
        self.calls.append(method.rpartition("/")[2])
        if self._token and header != f"Bearer {self._token}":
            context.abort(grpc.StatusCode.UNAUTHENTICATED, f"{header} is not welcome")
        if fault == "overloaded":
            status = status_pb2.StatusDetails()
            status.details.add().Pack(pb.Error(reason="OVERLOADED"))
            context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
            context.abort(grpc.StatusCode.UNAVAILABLE, "overloaded")
        if fault == "silent":
            while context.is_active():
                time.sleep(0.005)
            self.abandoned.append(method)
            return
        try:
            replies = self.choose(key).channel.stream_stream(method)(requests, PATIENCE)
            for number, reply in enumerate(replies):
                if fault is None or (fault == "cut" and number < 2):
                    yield reply
        except grpc.RpcError as failure:
            context.set_trailing_metadata(failure.trailing_metadata())
            context.abort(failure.code(), failure.details())
        if fault == "reset":
            context.abort(grpc.StatusCode.CANCELLED, "Received RST_STREAM with error code 8")
        if fault:
            context.abort(grpc.StatusCode.UNAVAILABLE, "connection reset")


class Relay(socketserver.ThreadingTCPServer):
    """Passes TCP on. While `cut_when` is set it drops replies, and hangs up once that holds."""

    daemon_threads = True

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), None)
        host, _, port = server.address.rpartition(":")
        self._target = (host, int(port))
        self.address = "{}:{}".format(*self.server_address)
        self.cut_when = None
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def finish_request(self, near, _):
        with socket.create_connection(self._target) as far, contextlib.suppress(ConnectionError):
            while not (self.cut_when and self.cut_when()):
                for source in select.select([near, far], [], [], 0.01)[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    if source is near:
                        far.sendall(data)
                    elif not self.cut_when:
                        near.sendall(data)
            self.cut_when = None


class Awaiting:
    """An asyncio client that is called as a blocking one, so that a test serves for both."""

    def __init__(self, address, **options):
        async def connect():
            return tensord.aio.connect(address, **options)

        self._loop = asyncio.new_event_loop()
        try:
            self.client = self._loop.run_until_complete(connect())
        except BaseException:
            self._loop.close()
            raise

    def __getattr__(self, name):
        method = getattr(self.client, name)
        return lambda *args, **options: self.wait(method(*args, **options))

    def __repr__(self):
        return repr(self.client)

    def wait(self, result):
        return self._loop.run_until_complete(result) if inspect.isawaitable(result) else result

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()
        self._loop.close()


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request):
    """`connect(address, **options)` gives each kind of client in turn, and closes it afterwards."""
    kind = tensord.connect if request.param == "blocking" else Awaiting
    with contextlib.ExitStack() as clients:
        yield lambda address, **options: clients.enter_context(
            kind(address, **{"timeout": PATIENCE, **options})
        )


@pytest.fixture
def front(server):
    with Front(server) as proxy:
        yield proxy


def certify(openssl, folder, name, issuer=None):
    """Writes NAME.pem and NAME.key: an authority, or with `issuer` a certificate for that host."""
    command = [openssl, "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-nodes", "-days", "2", "-subj", f"/CN={name}", "-config", "/dev/null"]
    command += ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
    if issuer:
        command += ["-CA", f"{issuer}.pem", "-CAkey", f"{issuer}.key"]
        command += ["-addext", f"subjectAltName=DNS:{name}"]
    else:
        command += ["-addext", "basicConstraints=critical,CA:true"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
