"""For the tests of batching: hold the device, let runs queue up, and then release it."""

import contextlib

import numpy as np
import pytest

import wire
from harness import PATIENCE, wait_until
from tensord import Graph, Node, Ref
from wire import MIB, request

TABLE_ROWS = 50
LENGTH = 400
# An endless run keeps the thread for as long as a test likes.
ONE_THREAD = ("--threads", 1, "--time-slice", "1h", "--max-backlog", "1h")
EMBED = [Node("lookup_table", ["w", "ids"], "rows"), Node("tanh", "rows", "y")]


class Bench:
    """A server of one thread, with a table that makes LENGTH ids too much to do on the spot."""

    def __init__(self, server, device):
        self.server, self.client, self.stub = server, server.client, server.stub
        self.device = device
        self.width = 256 if device == "cpu" else 48
        self.rng = np.random.default_rng(5)
        self.client.put("ones", np.ones((1, 1 << 20), np.float16), device="cpu")
        self.client.put("zeros", np.zeros((1, 1 << 20), np.int32), device="cpu")
        self.reset()
        self.load()
        self.new = self.memory()

    def reset(self):
        self.w = self.rng.standard_normal((TABLE_ROWS, self.width), np.float32)
        self.client.put("w", self.w, device=self.device)

    def load(self, nodes=EMBED, inputs="ids", outputs=(), max_batch=32, **constants):
        graph = Graph(inputs, nodes, outputs, constants={"w": Ref("w"), **constants})
        self.client.load("p", graph, device=self.device, max_batch=max_batch)

    def ids(self, rows=1, length=LENGTH):
        return self.rng.integers(0, TABLE_ROWS, (rows, length))

    def metric(self, name, **labels):
        return self.server.metrics()(f"tensord_{name}", **labels)

    def await_metric(self, name, value, **labels):
        wait_until(lambda: self.metric(name, **labels) == value, f"{name} {labels} is {value}")

    def start(self, timeout=PATIENCE, **fields):
        return self.stub.Run.future(request(**{"device": self.device, **fields}), timeout)

    def queue(self, *inputs, **fields):
        """Starts a run, and returns once it waits to be joined."""
        waiting = self.metric("batch_waiting_runs")
        call = self.start(
            inputs=inputs, **(fields if "op" in fields else {"program": "p", **fields})
        )
        self.await_metric("batch_waiting_runs", waiting + 1)
        return call

    def endless(self):
        """Starts 2^40 additions on the CPU."""
        bags = [{"ref": "ones"}, {"ref": "zeros"}]
        return self.start(op="embedding_bag", inputs=bags, device="cpu", encoding="text")

    @contextlib.contextmanager
    def held(self, **fields):
        """Keeps the device busy. On a GPU, runs of `fields` or of the program fill their lane."""
        self.await_metric("queue_depth", 0)
        endless = self.endless()
        try:
            self.await_metric("queue_depth", 1)
            self.server.await_computing()
            ahead = []
            if self.device != "cpu":
                # Each takes a stream, and waits for the pool to stage its upload.
                upload = {"op": "identity", "store_as": ["upload"], "encoding": "text"}
                ahead = [self.start(inputs=[np.ones(MIB, np.uint8)], **upload) for _ in range(4)]
                self.await_metric("queue_depth", 5)
                filler = fields or {"program": "p", "inputs": [self.ids()]}
                # One at a time: requests that race to compile a plan each get their own.
                for _ in range(4 if "op" in fields else 2):
                    ahead.append(self.start(**filler))
                    self.await_metric("queue_depth", 1 + len(ahead))
            yield
        finally:
            endless.cancel()
        for call in ahead:
            call.result()
        if ahead:
            self.client.delete("upload")

    def check(self, reply, ids, w=None):
        expected = np.tanh((self.w if w is None else w)[ids])
        np.testing.assert_allclose(wire.array(reply.outputs[0]), expected, atol=1e-6, strict=True)

    def memory(self):
        metrics = self.server.metrics()
        return [metrics("tensord_memory_used_bytes", device=name) for name in ("cpu", self.device)]

    def await_idle(self):
        """Waits until no more memory is in use than when the server was new."""

        def idle():
            return all(now <= then for now, then in zip(self.memory(), self.new, strict=True))

        wait_until(idle, "all memory has come back")


@pytest.fixture(scope="module")
def cpu_bench(start_module_server):
    return Bench(start_module_server("--devices", "cpu", *ONE_THREAD), "cpu")


@pytest.fixture(scope="module")
def gpu_bench(start_module_server):
    return Bench(start_module_server(*ONE_THREAD, program="tensord-emulated"), "cuda:0")


def lend(bench):
    bench.reset()
    bench.load()
    yield bench
    bench.server.check()
    assert "RAW:" not in bench.server.log(), "Abseil has complained"
    bench.load()
    bench.await_idle()


@pytest.fixture
def cpu(cpu_bench):
    yield from lend(cpu_bench)


@pytest.fixture
def gpu(gpu_bench):
    yield from lend(gpu_bench)


@pytest.fixture(params=["cpu_bench", "gpu_bench"])
def bench(request):
    yield from lend(request.getfixturevalue(request.param))


def joined(calls):
    return [call.result().timing.joined_runs for call in calls]
