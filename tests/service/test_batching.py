"""Runs that wait are joined. Tests hold the device, let runs queue up, and then release it."""

import concurrent.futures
import contextlib

import grpc
import numpy as np
import pytest

import wire
from harness import PATIENCE, wait_until
from tensord import Graph, Node, Ref
from wire import MIB, OpenCall, request, runs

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


def test_a_run_on_an_idle_server_goes_alone(bench):
    ids = bench.ids(2)
    reply = bench.start(program="p", inputs=[ids]).result()
    bench.check(reply, ids)
    assert reply.timing.joined_runs == 0


def test_waiting_runs_share_one_execution(bench):
    before = bench.metric("batches_total"), bench.metric("batched_runs_total")
    inputs = [bench.ids(rows) for rows in (1, 3, 1, 2)]
    with bench.held():
        calls = [bench.queue(ids) for ids in inputs]
    for call, ids in zip(calls, inputs, strict=True):
        bench.check(call.result(), ids)
    assert joined(calls) == [4] * 4
    assert len({call.result().timing.compute_us for call in calls}) == 1
    after = bench.metric("batches_total"), bench.metric("batched_runs_total")
    assert after == (before[0] + 1, before[1] + 4)


def test_several_inputs_and_outputs_are_joined_and_split(cpu):
    nodes = [*EMBED, Node("mul", ["y", "factor"], "z")]
    cpu.load(nodes, ["ids", "factor"], ["y", "z", "factor"])
    inputs = [(cpu.ids(n), cpu.rng.random((n, 1, 1), np.float32)) for n in (2, 1, 3)]
    with cpu.held():
        calls = [cpu.queue(*pair) for pair in inputs]
    assert joined(calls) == [3] * 3
    for call, (ids, factor) in zip(calls, inputs, strict=True):
        cpu.check(call.result(), ids)
        y, z, same = map(wire.array, call.result().outputs)
        np.testing.assert_allclose(z, y * factor, atol=1e-6, strict=True)
        np.testing.assert_array_equal(same, factor, strict=True)


@pytest.mark.parametrize(
    ("max_batch", "rows", "expected"),
    [
        (4, [1] * 6, [4, 4, 4, 4, 2, 2]),
        (4, [3, 2, 1, 2], [2, 2, 2, 2]),
        # 17 and 18 are no sizes of batches: the first is cut to 16, and the second padded to 20.
        (32, [8, 8, 1], [2, 2, 0]),
        (32, [9, 9], [2, 2]),
        (19, [9, 9], [2, 2]),
    ],
)
def test_the_sizes_of_batches(cpu, max_batch, rows, expected):
    cpu.load(max_batch=max_batch)
    inputs = [cpu.ids(n) for n in rows]
    with cpu.held():
        calls = [cpu.queue(ids) for ids in inputs]
    assert joined(calls) == expected
    for call, ids in zip(calls, inputs, strict=True):
        cpu.check(call.result(), ids)


def test_with_several_threads_no_batch_takes_all_that_waits(start_cpu_server):
    bench = Bench(start_cpu_server("--threads", 2, "--time-slice", "1h"), "cpu")
    ids = bench.ids()
    with bench.held():
        second = bench.endless()
        bench.await_metric("queue_depth", 2)
        calls = [bench.queue(ids)] + [bench.start(program="p", inputs=[ids]) for _ in range(19)]
        bench.await_metric("batch_waiting_runs", 20)
    assert joined(calls)[0] == max(joined(calls)) == 5
    second.cancel()


def test_only_equal_shapes_and_dtypes_are_joined_and_the_oldest_goes_first(cpu):
    rare = cpu.ids(length=LENGTH + 1)
    inputs = [rare, *(cpu.ids() for _ in range(3)), cpu.ids().astype(np.int32), rare]
    with cpu.held():
        calls = [cpu.queue(ids) for ids in inputs]
    assert joined(calls) == [2, 3, 3, 3, 0, 2]
    for call, ids in zip(calls, inputs, strict=True):
        cpu.check(call.result(), ids)
    waits = [call.result().timing.queue_us for call in calls]
    assert waits[5] < waits[4], "the last to come went with the first"


def test_a_run_keeps_the_version_that_it_found(cpu):
    ids, old = cpu.ids(), cpu.w
    with cpu.held():
        early = [cpu.queue(ids) for _ in range(2)]
        cpu.reset()
        late = [cpu.queue(ids) for _ in range(3)]
    assert joined(early + late) == [2, 2, 3, 3, 3]
    cpu.check(early[1].result(), ids, old)
    cpu.check(late[1].result(), ids)


def test_what_cannot_be_joined_runs_alone(cpu):
    cpu.load(max_batch=4)
    ids, many = cpu.ids(), cpu.ids(5)
    cpu.client.put("ids", ids)
    cpu.client.put("old", ids)
    kinds = [
        {"inputs": [many]},
        {"inputs": [ids], "release": ["old"]},
        {"inputs": [ids], "explain": "run"},
        {"inputs": [{"ref": "ids"}]},
    ]
    with cpu.held():
        calls = [cpu.start(program="p", **kind) for kind in kinds * 2]
        cpu.await_metric("queue_depth", 1 + len(calls))
        assert cpu.metric("batch_waiting_runs") == 0
    assert joined(calls) == [0] * len(calls)
    for call, sent in zip(calls, [many, ids, ids, ids] * 2, strict=True):
        cpu.check(call.result(), sent)
    cpu.client.delete("ids")


def test_a_small_run_is_answered_while_others_wait(cpu):
    small = cpu.ids(length=3)
    with cpu.held():
        waiting = cpu.queue(cpu.ids())
        cpu.check(cpu.start(program="p", inputs=[small]).result(), small)
        assert not waiting.done()
    waiting.result()


IRREGULAR = {
    "no first axis": [*EMBED, Node("reduce_max", "y", "z", keepdims=False)],
    "one row of many": [*EMBED, Node("reduce_max", "y", "z", axes=[0])],
    "a fixed size": [*EMBED, Node("reshape", "y", "z", shape=[1, LENGTH, 256])],
    "rows in two axes": [
        *EMBED,
        Node("flatten", "y", "flat"),
        Node("gemm", ["flat", "flat"], "z", trans_b=True),
    ],
    "random numbers": [*EMBED, Node("random_uniform_like", "y", "z")],
    "one scale for all rows": [
        Node("lookup_table", ["w", "ids"], "rows"),
        Node("dynamic_quantize_linear", "rows", "z"),
    ],
    "dropout": [*EMBED, Node("dropout", "y", "z", training_mode=True)],
    "counted up to an element": [
        Node("reduce_max", "ids", "top", keepdims=False),
        Node("reduce_min", "ids", "bottom", keepdims=False),
        Node("range", ["bottom", "top", "top"], "first"),
        Node("max", ["ids", "first"], "same"),
        Node("lookup_table", ["w", "same"], "z"),
    ],
    "sized by the elements": [
        *EMBED,
        Node("reduce_max", "y", "top", axes=[1, 2]),
        Node("unique", "top", "z"),
    ],
}


@pytest.mark.parametrize("nodes", IRREGULAR.values(), ids=IRREGULAR)
def test_a_program_whose_rows_cannot_be_split_gives_what_it_gives_alone(cpu, nodes):
    inputs = [cpu.ids() for _ in range(3)]
    cpu.load(nodes, max_batch=0)
    alone = [cpu.start(program="p", inputs=[ids]).result().outputs for ids in inputs]
    cpu.load(nodes)
    before = cpu.metric("batch_fallbacks_total")
    for _ in range(2):
        with cpu.held():
            calls = [cpu.start(program="p", inputs=[ids]) for ids in inputs]
            wait_until(
                lambda: cpu.metric("batch_waiting_runs") + cpu.metric("queue_depth") == 4,
                "all runs wait",
            )
        assert [call.result().outputs for call in calls] == alone
        assert joined(calls) == [0, 0, 0]
    assert cpu.metric("batch_fallbacks_total") <= before + 1, "the server remembers"


def test_dropout_outside_training_is_joined(cpu):
    cpu.load([*EMBED, Node("dropout", "y", "z")])
    with cpu.held():
        calls = [cpu.queue(cpu.ids()) for _ in range(2)]
    assert joined(calls) == [2, 2]


def test_positions_counted_along_an_axis_do_not_keep_runs_apart(cpu):
    nodes = [
        Node("shape", "ids", "sizes"),
        Node("gather", ["sizes", "one"], "length"),
        Node("range", ["zero", "length", "one"], "positions"),
        Node("min", ["ids", "positions"], "capped"),
        Node("lookup_table", ["w", "capped"], "rows"),
        EMBED[1],
    ]
    cpu.load(nodes, zero=np.array(0), one=np.array(1))
    inputs = [cpu.ids(rows) for rows in (1, 2)]
    with cpu.held():
        calls = [cpu.queue(ids) for ids in inputs]
    assert joined(calls) == [2, 2]
    for call, ids in zip(calls, inputs, strict=True):
        cpu.check(call.result(), np.minimum(ids, np.arange(LENGTH)))


def counting(cpu):
    """Loads a program that halves its rows as often as the largest of `times` says."""
    body = Graph(["i", "go", "v"], [Node("scale", "v", "half", scale=0.5)], ["go", "half"])
    nodes = [
        Node("reduce_max", "times", "count", keepdims=False),
        Node("loop", ["count", "", "x"], "y", body=body),
    ]
    cpu.load(nodes, ["times", "x"])


def test_a_program_with_a_loop_is_joined_once_its_shapes_have_been_seen(cpu):
    counting(cpu)
    xs = cpu.rng.random((4, 1, 8), np.float32)
    cpu.start(program="p", inputs=[np.array([2]), xs[0]]).result()
    with cpu.held():
        calls = [cpu.queue(np.array([2]), x) for x in xs]
    assert joined(calls) == [4] * 4
    for call, x in zip(calls, xs, strict=True):
        np.testing.assert_array_equal(wire.array(call.result().outputs[0]), x / 4, strict=True)


def test_a_bad_request_fails_alone_and_its_error_names_its_own_index(bench):
    before = bench.metric("batch_fallbacks_total")
    inputs = [bench.ids(2) for _ in range(3)]
    inputs[1][1, 7] = TABLE_ROWS
    with bench.held():
        calls = [bench.queue(ids) for ids in inputs]
    with wire.refused("INVALID_ARGUMENT", f"ids[1,7] is {TABLE_ROWS}"):
        calls[1].result()
    for i in (0, 2):
        bench.check(calls[i].result(), inputs[i])
    assert bench.metric("batch_fallbacks_total") == before + 1


@pytest.mark.parametrize("ending", ["cancel", "deadline"])
def test_a_run_leaves_the_queue_when_its_caller_goes(bench, ending):
    ids = bench.ids()
    code = "CANCELLED" if ending == "cancel" else "DEADLINE_EXCEEDED"
    with bench.held():
        calls = [bench.queue(ids), bench.queue(ids)]
        ended = bench.metric("runs_total")
        if ending == "cancel":
            leaving = bench.queue(ids)
            leaving.cancel()
        else:
            leaving = bench.start(program="p", inputs=[ids], timeout=0.5)
        assert leaving.code().name == code
        bench.await_metric("runs_total", ended + 1)
        assert bench.metric("batch_waiting_runs") == 2
    assert joined(calls) == [2, 2]
    bench.check(calls[0].result(), ids)


def summing_batch(cpu, length):
    """Returns two runs that have begun as one batch, of 2^20 additions for each id."""
    cpu.load([Node("embedding_bag", ["ones", "ids"], "y")], ones=Ref("ones"))
    with cpu.held():
        calls = [cpu.queue(np.zeros((1, length), np.int32)) for _ in range(2)]
    cpu.await_metric("batch_waiting_runs", 0)
    return calls


@pytest.mark.release_only
def test_a_batch_goes_on_when_one_caller_goes(cpu):
    first, second = summing_batch(cpu, 2048)
    first.cancel()
    assert joined([second]) == [2]
    assert (wire.array(second.result().outputs[0]) == 2048).all()


def test_a_batch_stops_when_all_its_callers_have_gone(cpu):
    before = cpu.metric("batches_total")
    calls = summing_batch(cpu, 1 << 19)
    cpu.await_metric("queue_depth", 1)
    for call in calls:
        call.cancel()
    cpu.await_metric("queue_depth", 0)
    assert cpu.metric("batches_total") == before


def test_the_drain_finishes_what_waits(start_cpu_server):
    bench = Bench(start_cpu_server(*ONE_THREAD, "--drain-timeout", "60s"), "cpu")
    ids = bench.ids()
    with bench.held():
        calls = [bench.queue(ids) for _ in range(3)]
        bench.server.terminate()
        tiny = {"op": "identity", "inputs": [np.ones(1)]}
        wait_until(lambda: bench.start(**tiny).exception(), "new runs are refused")
    assert joined(calls) == [3] * 3
    bench.check(calls[2].result(), ids)
    assert bench.server.wait() == 0


def test_runs_go_singly_when_there_is_no_memory_for_their_batch(start_cpu_server):
    bench = Bench(start_cpu_server(*ONE_THREAD, "--max-memory", "28MiB"), "cpu")
    bench.load([*EMBED, Node("reduce_max", "y", "top", axes=[1], keepdims=False)])
    inputs = [bench.ids(10) for _ in range(3)]
    with bench.held():
        before = bench.metric("memory_used_bytes")
        calls = [bench.queue(ids) for ids in inputs]
        assert 2 * (bench.metric("memory_used_bytes") - before) + before > 28 * MIB
    assert joined(calls) == [0, 0, 0]
    for call, ids in zip(calls, inputs, strict=True):
        top = wire.array(call.result().outputs[0])
        np.testing.assert_allclose(top, np.tanh(bench.w[ids]).max(1), atol=1e-6)


def test_streams_keep_their_order_and_their_temporaries(cpu):
    ids = cpu.ids()
    tables = [cpu.w, -cpu.w]
    cpu.client.load("q", Graph(["w", "ids"], EMBED), max_batch=8)

    def messages(table):
        return runs(
            request(op="identity", inputs=[table], store_as=["tmp/w"], id="put"),
            request(program="p", inputs=[ids], id="shared"),
            request(program="q", inputs=[{"ref": "tmp/w"}, ids], id="own"),
            request(op="identity", inputs=[np.ones(1)], id="last"),
        )

    with contextlib.ExitStack() as stack:
        with cpu.held():
            streams = [
                stack.enter_context(OpenCall(cpu.stub.RunStream, messages(t))) for t in tables
            ]
            # What came before a run that waits is not held back.
            assert [stream.next_result().id for stream in streams] == ["put", "put"]
            cpu.await_metric("batch_waiting_runs", 2)
        for stream, table in zip(streams, tables, strict=True):
            shared, own, last = stream.finish()
            assert [shared.id, own.id, last.id] == ["shared", "own", "last"]
            assert (shared.timing.joined_runs, own.timing.joined_runs) == (2, 0)
            cpu.check(shared, ids)
            cpu.check(own, ids, table)
    cpu.client.unload("q")


@pytest.mark.parametrize("op", ["lookup_table", "gather"])
def test_lookups_on_one_table_are_joined_on_a_gpu(gpu, op):
    inputs = [gpu.ids(length=length)[0] for length in (LENGTH, 11, 1, 300)]
    with gpu.held(op=op, inputs=[{"ref": "w"}, inputs[0]]):
        calls = [gpu.queue({"ref": "w"}, ids, op=op) for ids in inputs]
    assert joined(calls) == [4] * 4
    for call, ids in zip(calls, inputs, strict=True):
        np.testing.assert_array_equal(wire.array(call.result().outputs[0]), gpu.w[ids], strict=True)


def test_bags_of_equal_length_are_joined(cpu):
    inputs = [(cpu.ids(n, 80), cpu.rng.random((n, 80), np.float32)) for n in (9, 10)]
    with cpu.held():
        calls = [cpu.queue({"ref": "w"}, ids, {}, by, op="embedding_bag") for ids, by in inputs]
    assert joined(calls) == [2, 2]
    for call, (ids, by) in zip(calls, inputs, strict=True):
        expected = (cpu.w[ids] * by[..., None]).sum(1)
        np.testing.assert_allclose(wire.array(call.result().outputs[0]), expected, atol=1e-4)


def test_a_gather_along_another_axis_is_not_taken_for_a_lookup(gpu):
    # The result of each is square, so that its first axis looks like that of the ids.
    square = gpu.rng.random((160, 160), np.float32)
    gpu.client.put("square", square, device=gpu.device)
    inputs = gpu.rng.integers(0, 160, (2, 160))
    gather = {"op": "gather", "attrs": {"axis": 1}}
    with gpu.held(**gather, inputs=[{"ref": "square"}, inputs[0]]):
        calls = [gpu.queue({"ref": "square"}, ids, **gather) for ids in inputs]
    for call, ids in zip(calls, inputs, strict=True):
        np.testing.assert_array_equal(wire.array(call.result().outputs[0]), square[:, ids])
    gpu.client.delete("square")


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_a_storm_of_good_bad_and_cancelled_requests(start_server, device, pytestconfig):
    program = "tensord" if device == "cpu" else "tensord-emulated"
    bench = Bench(start_server("--threads", 2, "--time-slice", "1h", program=program), device)
    bench.load(max_batch=8)
    length = LENGTH if device == "cpu" else 6
    rounds = 6 if pytestconfig.getoption("--sanitized") else 12
    # A run that could not end in time may be refused at once.
    too_late = grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.UNAVAILABLE

    def client(seed):
        rng = np.random.default_rng(seed)
        for _ in range(rounds):
            ids = rng.integers(0, TABLE_ROWS, (rng.integers(1, 3), length + rng.integers(2)))
            fate = rng.choice(["good", "bad", "cancelled", "late"], p=[0.7, 0.1, 0.1, 0.1])
            is_lookup = rng.random() < 0.3
            if fate == "bad":
                ids[-1, 3] = TABLE_ROWS + seed
            fields = {"program": "p", "inputs": [ids]}
            if is_lookup:
                fields = {"op": "lookup_table", "inputs": [{"ref": "w"}, ids]}
            call = bench.start(rng.uniform(0, 0.01) if fate == "late" else PATIENCE, **fields)
            if fate == "cancelled":
                call.cancel()
            elif fate == "bad":
                words = f"ids[{len(ids) - 1},3] is {TABLE_ROWS + seed}"
                with wire.refused("INVALID_ARGUMENT", words):
                    call.result()
            elif fate == "late" and call.code() in too_late:
                continue
            elif is_lookup:
                np.testing.assert_array_equal(wire.array(call.result().outputs[0]), bench.w[ids])
            else:
                bench.check(call.result(), ids)

    def storm():
        with concurrent.futures.ThreadPoolExecutor(16) as clients:
            list(clients.map(client, range(16)))
        return bench.metric("batches_total") > 0

    wait_until(storm, "a storm has had runs joined")
    bench.await_idle()
