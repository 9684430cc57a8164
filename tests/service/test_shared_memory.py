"""Shared memory through the protocol itself, from clients that behave and clients that do not."""

import contextlib
import itertools
import mmap
import os
import threading
import time

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2

import kserve
import wire
from harness import PATIENCE, wait_until
from shared_folder import shared_folder
from tensord.v1 import tensor_service_pb2 as pb
from token_holders import bearer, token_file, token_of
from wire import MIB, refused

# Small tensors are copied, larger ones used in place, and long copies are shared between threads.
COUNTS = [4, 1 << 15, 3 << 20]


class Region:
    """A file of the folder, as a client has it mapped."""

    numbers = itertools.count()

    def __init__(self, folder, size):
        self.path = folder / f"region-{next(self.numbers)}"
        self.file = self.path.open("w+b")
        self.file.truncate(size)
        self.bytes = np.frombuffer(mmap.mmap(self.file.fileno(), size), np.uint8)
        self.name = None

    def view(self, dtype, count, offset=0):
        return self.bytes[offset : offset + count * np.dtype(dtype).itemsize].view(dtype)

    def put(self, x, offset=0, **fields):
        self.bytes[offset : offset + x.nbytes] = x.reshape(-1).view(np.uint8)
        place = pb.SharedBytes(region=self.name, offset=offset)
        return pb.Tensor(dtype=x.dtype.name, shape=x.shape, shared=place, **fields)

    def room(self, offset=0, size=None):
        size = len(self.bytes) - offset if size is None else size
        return {"region": self.name, "offset": offset, "size_bytes": size}

    def get(self, output):
        assert (output.shared.region, output.data) == (self.name, b"")
        start = output.shared.offset
        found = self.bytes[start : start + output.shared.size_bytes].copy()
        return found.view(output.dtype).reshape(output.shape)


class Sharing:
    """A server with shared memory, and one ShareMemory call on it."""

    def __init__(self, server, folder, stack, token=None):
        self.server, self.folder, self.stack = server, folder, stack
        self.headers = token and bearer(token)
        method = server.channel.stream_stream(
            "/tensord.v1.TensorService/ShareMemory",
            pb.ShareMemoryRequest.SerializeToString,
            pb.ShareMemoryResponse.FromString,
        )
        self.lease = stack.enter_context(
            wire.OpenCall(lambda requests, timeout: method(requests, timeout, self.headers))
        )

    def ask(self, **fields):
        self.lease.send(pb.ShareMemoryRequest(**fields))
        return next(self.lease.call)

    def file(self, size):
        region = Region(self.folder, size)
        self.stack.callback(region.file.close)
        return region

    def region(self, size):
        region = self.file(size)
        reply = self.ask(file=region.path.name)
        assert (reply.size_bytes, reply.HasField("error")) == (size, False), reply
        region.name = reply.region
        return region

    def run(self, **fields):
        return self.server.stub.Run(wire.request(**fields), PATIENCE, self.headers)

    def mapped(self):
        return self.server.metrics()("tensord_shared_memory_bytes")


@pytest.fixture
def share(start_server, tmp_path):
    with shared_folder() as folder, contextlib.ExitStack() as stack:

        def start(*flags, token=None, **options):
            listen = f"unix:{tmp_path}/socket"
            server = start_server("--listen", listen, "--shared-memory", folder, *flags, **options)
            return Sharing(server, folder, stack, token)

        yield start


@pytest.fixture
def sharing(share):
    return share("--devices", "cpu")


def test_results_are_those_of_the_socket_at_any_size_and_offset(sharing, rng):
    source, target = sharing.region(13 * MIB), sharing.region(13 * MIB)
    source.path.unlink()
    for count, offset, op in itertools.product(COUNTS, [0, 4, 3], ["neg", "identity", "sign"]):
        x = rng.standard_normal(count, np.float32)
        target.bytes[:] = 7
        reply = sharing.run(
            op=op, inputs=[source.put(x, offset)], shared_outputs=[target.room(offset)]
        )
        expected = {"neg": -x, "identity": x, "sign": np.sign(x)}[op]
        np.testing.assert_array_equal(target.get(reply.outputs[0]), expected, strict=True)
        assert source.bytes[offset : offset + x.nbytes].tobytes() == x.tobytes()
        assert (target.bytes[:offset] == 7).all()
        assert (target.bytes[offset + x.nbytes :] == 7).all()


def test_a_large_run_takes_no_memory_of_the_servers(sharing):
    source, target = sharing.region(64 * MIB), sharing.region(64 * MIB)
    x = source.put(np.ones(16 * MIB, np.float32))
    before = sharing.server.memory_mib("RssAnon")
    sharing.run(op="neg", inputs=[x], shared_outputs=[target.room()])
    assert (target.view(np.float32, 16 * MIB) == -1).all()
    assert sharing.server.memory_mib("RssAnon") - before < 32


@pytest.mark.parametrize("shift", [0, 4, -4096])
def test_an_output_may_overlap_its_input(sharing, rng, shift):
    region = sharing.region(5 * MIB)
    alias = sharing.ask(file=region.path.name).region
    x = rng.standard_normal((1024, 1024), np.float32)
    for name in (region.name, alias):
        room = {**region.room(4096 + shift), "region": name}
        sharing.run(op="transpose", inputs=[region.put(x, 4096)], shared_outputs=[room])
        np.testing.assert_array_equal(region.view(np.float32, x.size, 4096 + shift), x.T.ravel())


def test_outputs_without_enough_room_come_back_as_usual(sharing):
    region = sharing.region(MIB)
    x = np.arange(6, dtype=np.int32)
    rooms = [region.room(64, 7), {}, region.room(128, 8), region.room(256, 8)]
    fields = {"op": "split", "attrs": {"num_outputs": 3}, "shared_outputs": rooms}
    request = wire.request(inputs=[region.put(x)], **fields)
    for reply in (
        sharing.server.stub.Run(request),
        *wire.stream(sharing.server.stub, wire.runs(request)),
    ):
        first, second, third = reply.outputs
        assert [wire.array(first).tolist(), wire.array(second).tolist()] == [[0, 1], [2, 3]]
        assert region.get(third).tolist() == [4, 5]


def test_what_is_stored_or_sent_back_is_a_copy(sharing, rng):
    region, server = sharing.region(MIB), sharing.server
    x = rng.standard_normal(1 << 16, np.float32)
    sharing.run(op="identity", inputs=[region.put(x)], store_as=["kept"])
    server.stub.PutTensor(iter([pb.PutTensorRequest(tensor=region.put(x, name="put"))]), PATIENCE)
    sharing.run(op="neg", inputs=[region.put(x)], store_as=["negated"])
    region.file.truncate(0)
    for name, expected in {"kept": x, "put": x, "negated": -x}.items():
        np.testing.assert_array_equal(server.client.get(name), expected)


def test_programs_settings_and_updates_take_shared_inputs(sharing):
    region, client = sharing.region(MIB), sharing.server.client
    kserve.load_all(client)
    inputs = [region.put(kserve.BIAS, name="bias"), region.put(kserve.X, 64, name="x")]
    reply = sharing.run(program="linear", inputs=inputs, shared_outputs=[region.room(128)])
    np.testing.assert_array_equal(region.get(reply.outputs[0]), kserve.X @ kserve.W + kserve.BIAS)

    inputs = [region.put(kserve.X), region.put(np.int64([3, 2]), 64)]
    assert wire.array(sharing.run(op="reshape", inputs=inputs).outputs[0]).shape == (3, 2)

    client.put("table", np.zeros((64, 1 << 14), np.float32))
    rows = region.put(np.ones((2, 1 << 14), np.float32), 64)
    inputs = [{"ref": "table"}, region.put(np.int64([[1], [5]])), rows]
    sharing.run(op="scatter_nd", inputs=inputs, store_as=["table"])
    assert np.flatnonzero(client.get("table").all(axis=1)).tolist() == [1, 5]


def test_a_gpu_gets_copies(share, rng):
    sharing = share(program="tensord-emulated")
    region = sharing.region(MIB)
    x = rng.standard_normal(1 << 15, np.float32)
    reply = sharing.run(
        op="neg", inputs=[region.put(x)], shared_outputs=[region.room(x.nbytes)], device="cuda:0"
    )
    np.testing.assert_array_equal(region.get(reply.outputs[0]), -x)


def test_bad_places_are_refused(sharing):
    region = sharing.region(4096)
    x = np.float32([1, 2])

    def at(**place):
        return pb.Tensor(dtype="float32", shape=[2], shared={"region": region.name, **place})

    for code, words, fields in [
        ("NOT_FOUND", 'no region "gone"', {"inputs": [at(region="gone")]}),
        ("INVALID_ARGUMENT", "which has 4096", {"inputs": [at(offset=4092)]}),
        ("INVALID_ARGUMENT", "which has 4096", {"inputs": [at(offset=2**64 - 4)]}),
        ("INVALID_ARGUMENT", "size_bytes is 4", {"inputs": [at(size_bytes=4)]}),
        ("INVALID_ARGUMENT", "dtype is needed", {"inputs": [{"shared": region.room()}]}),
        ("INVALID_ARGUMENT", "only one of", {"inputs": [region.put(x, data=x.tobytes())]}),
        ("INVALID_ARGUMENT", "shared_outputs[0]", {"shared_outputs": [region.room(1, 4096)]}),
        ("INVALID_ARGUMENT", "overlaps", {"shared_outputs": [region.room(8), region.room(0, 9)]}),
        ("INVALID_ARGUMENT", "store_as", {"shared_outputs": [region.room()], "store_as": ["y"]}),
    ]:
        with refused(code, words):
            sharing.run(**{"op": "neg", "inputs": [x], **fields})
    with refused("INVALID_ARGUMENT", "byte 1 is 2"):
        sharing.run(op="not", inputs=[region.put(np.uint8([1, 2]).view(bool))])
    graph = pb.Graph(constants=[region.put(x, name="w")], outputs=["w"])
    with refused("INVALID_ARGUMENT", "only runs and PutTensor"):
        sharing.server.stub.LoadProgram(iter([pb.LoadProgramRequest(name="p", graph=graph)]))


def test_only_plain_files_of_the_folder_are_mapped(sharing, tmp_path):
    folder = sharing.folder
    (tmp_path / "secret").write_bytes(b"x" * 64)
    (folder / "link").symlink_to(tmp_path / "secret")
    (folder / "below").mkdir()
    (folder / "below" / "file").write_bytes(b"x" * 64)
    (folder / "empty").touch()
    os.mkfifo(folder / "pipe")
    names = ["link", "below", "below/file", "..", str(tmp_path / "secret"), "empty", "pipe", "a\0"]
    for name in [*names, "x" * 5000]:
        wire.check_error(sharing.ask(file=name).error, "INVALID_ARGUMENT")
    wire.check_error(sharing.ask(file="absent").error, "NOT_FOUND", "absent")
    wire.check_error(sharing.ask().error, "INVALID_ARGUMENT", "exactly one")
    wire.check_error(sharing.ask(release="other").error, "NOT_FOUND", "other")
    assert sharing.mapped() == 0


def test_a_region_ends_with_its_release_or_its_call(sharing):
    first, second = sharing.region(4096), sharing.region(8192)
    assert sharing.mapped() == 12288
    assert not sharing.ask(release=first.name).HasField("error")
    assert sharing.mapped() == 8192
    with refused("NOT_FOUND"):
        sharing.run(op="neg", inputs=[first.put(np.float32([1]))])
    sharing.run(op="neg", inputs=[second.put(np.float32([1]))])
    sharing.lease.call.cancel()
    wait_until(lambda: sharing.mapped() == 0, "the region is unmapped")


def test_the_mapped_bytes_are_bounded(share):
    sharing = share("--devices", "cpu", "--max-shared-memory", "1MiB")
    error = sharing.ask(file=sharing.file(MIB + 1).path.name).error
    wire.check_error(error, "RESOURCE_EXHAUSTED", "--max-shared-memory")
    held, next_one = sharing.region(MIB), sharing.file(4096).path.name
    wire.check_error(sharing.ask(file=next_one).error, "UNAVAILABLE", "--max-shared-memory")
    sharing.ask(release=held.name)
    assert sharing.ask(file=next_one).region


def test_regions_and_their_files_belong_to_one_token(share, tmp_path):
    (tmp_path / "tokens").write_text(token_file())
    ann = share("--devices", "cpu", "--token-file", tmp_path / "tokens", token=token_of("ann"))
    bob = Sharing(ann.server, ann.folder, ann.stack, token_of("bob"))
    region = ann.region(4096)
    x = region.put(np.float32([1]))
    ann.run(op="neg", inputs=[x])
    with refused("NOT_FOUND"):
        bob.run(op="neg", inputs=[x])
    os.link(region.path, ann.folder / "same")
    for name in (region.path.name, "same"):
        wire.check_error(bob.ask(file=name).error, "PERMISSION_DENIED", "another token")


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("which", ["input", "output"])
def test_a_shrunk_file_fails_its_runs_and_stores_nothing(sharing, count, which):
    regions = {name: sharing.region(4 * count) for name in ("input", "output")}
    fields = {
        "nodes": [{"op": op, "inputs": ["x"], "outputs": [op]} for op in ("neg", "abs")],
        "inputs": [regions["input"].put(np.ones(count, np.float32), name="x")],
        "outputs": ["neg", "abs"],
        "shared_outputs": [regions["output"].room()],
        "store_as": ["", "y"],
    }
    for size in (2 * count, 4 * count):  # Growing it again does not bring the region back.
        regions[which].file.truncate(size)
        with refused("FAILED_PRECONDITION", regions[which].name) as error:
            sharing.run(**fields)
        assert error.reason == "REGION_SHRUNK"
    assert not sharing.server.stub.ListTensors(pb.ListTensorsRequest()).tensors


@contextlib.contextmanager
def meanwhile(step):
    done = threading.Event()

    def repeat():
        while not done.is_set():
            step()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_shrinking_during_runs_ends_only_those_runs(sharing):
    x = np.ones(2 * MIB, np.float32)
    for delay in range(12):
        region = sharing.region(2 * x.nbytes)
        request = wire.request(
            op="exp", inputs=[region.put(x)], shared_outputs=[region.room(x.nbytes)]
        )
        with wire.OpenCall(sharing.server.stub.RunStream, wire.runs(*[request] * 8)) as call:
            time.sleep(delay / 1000)
            region.file.truncate(0)
            call.send(wire.runs(request))
            reasons = [result.error.reason for result in call.finish()]
        assert reasons == sorted(reasons)
        assert set(reasons) - {""} == {"REGION_SHRUNK"}
        sharing.ask(release=region.name)


def test_rewritten_indices_and_divisors_are_checked_as_they_are_used(sharing):
    region = sharing.region(MIB)
    count = 1 << 15
    table = np.arange(8, dtype=np.float32).reshape(4, 2)
    numbers = region.put(np.ones(count, np.int64))
    view = region.view(np.int64, count)
    values = itertools.cycle([1, 1 << 40, 1, 0, 1, -1])
    runs = {
        "gather": [table, numbers],
        "lookup_table": [table, numbers],
        "div": [np.full(count, -(2**63)), numbers],
    }
    with meanwhile(lambda: view[-64:].fill(next(values))):
        requests = [wire.request(op=op, inputs=inputs) for op, inputs in runs.items()]
        results = wire.stream(sharing.server.stub, *[wire.runs(*requests)] * 40)
    assert len(results) == 120
    for op, result in zip(itertools.cycle(runs), results):
        if result.HasField("error"):
            wire.check_error(result.error, "INVALID_ARGUMENT", op)
        elif op != "div":
            assert np.isin(wire.array(result.outputs[0]), table).all()


def test_rewritten_floats_spoil_nothing_but_their_results(sharing, rng):
    region = sharing.region(2 * MIB)
    x = region.put(np.ones((256, 256), np.float32))
    noise = [np.float32(value) for value in (np.nan, -np.inf, 1e38, 0)]
    view = region.view(np.float32, MIB // 2)
    runs = [("softmax", [x]), ("reduce_max", [x]), ("matmul", [x, x]), ("sort", [x])]
    runs += [("arg_max", [x]), ("non_zero", [x]), ("lookup_table", [x, np.arange(256)])]
    requests = [
        wire.request(op=op, inputs=inputs, shared_outputs=[region.room(MIB)]) for op, inputs in runs
    ]
    with meanwhile(lambda: view[:: rng.integers(1, 9)].fill(noise[rng.integers(4)])):
        results = wire.stream(sharing.server.stub, *[wire.runs(*requests)] * 10)
    assert [result.error.message for result in results] == [""] * 70


def test_a_drain_does_not_wait_for_a_client_that_holds_regions(sharing):
    sharing.region(4096)
    sharing.server.terminate()
    with refused("UNAVAILABLE"):
        next(sharing.lease.call)
    assert sharing.server.wait() == 0
    assert "still open" not in sharing.server.log()


def test_it_is_off_by_default(server):
    assert server.stub.GetServerInfo(pb.GetServerInfoRequest()).shared_memory == ""
    x = pb.Tensor(dtype="float32", shared={"region": "r"})
    with refused("FAILED_PRECONDITION", "--shared-memory"):
        wire.run(server.stub, op="neg", inputs=[x])
    with contextlib.ExitStack() as stack, refused("FAILED_PRECONDITION", "--shared-memory"):
        Sharing(server, None, stack).ask(file="any")


def test_tritons_client_registers_regions_and_infers_through_them(sharing):
    kserve.load_all(sharing.server.client)
    region = sharing.file(3 * 4096)
    key = f"/{region.path.name}"
    with kserve.connect(sharing.server) as peer:
        assert "system_shared_memory" in peer.get_server_metadata().extensions
        peer.register_system_shared_memory("in", key, 100, offset=5000)
        peer.register_system_shared_memory("out", key, 4096, offset=8192)
        leased = sharing.region(64)
        regions = peer.get_system_shared_memory_status().regions
        assert {name: (r.key, r.offset, r.byte_size) for name, r in regions.items()} == {
            "in": (key, 5000, 100),
            "out": (key, 8192, 4096),
        }
        region.put(kserve.X, 5008)
        x = triton.InferInput("x", [2, 3], "FP32").set_shared_memory("in", 24, offset=8)
        product, y = kserve.wanted("product", "y")
        product.set_shared_memory("out", 1000, offset=16)

        def infer():
            inputs = [x, *kserve.inputs(bias=kserve.BIAS)]
            return peer.infer("linear", inputs, outputs=[product, y])

        reply, expected = infer(), kserve.X @ kserve.W
        assert list(reply.get_output("product").shape) == [2, 4]
        kserve.same(region.view(np.float32, 8, 8192 + 16), expected.ravel())
        kserve.same(reply.as_numpy("y"), expected + kserve.BIAS)

        product.set_shared_memory("out", 31)
        with kserve.refused("INVALID_ARGUMENT", 'output "product" has 32 bytes', "is 31"):
            infer()
        product.set_shared_memory("out", 32)
        x.set_shared_memory("in", 20)
        with kserve.refused("INVALID_ARGUMENT", 'input "x"', "is 20", "needs 24"):
            infer()
        x.set_shared_memory("in", 24, offset=80)
        with kserve.refused("INVALID_ARGUMENT", "which has 100"):
            infer()
        with kserve.refused("ALREADY_EXISTS", '"in"'):
            peer.register_system_shared_memory("in", key, 8)
        with kserve.refused("INVALID_ARGUMENT", "12288 bytes"):
            peer.register_system_shared_memory("long", key, 8, offset=2**64 - 4)
        half = service_pb2.InferParameter(string_param="in")
        half = {"name": "x", "datatype": "FP32", "parameters": {"shared_memory_region": half}}
        with kserve.refused("INVALID_ARGUMENT", "shared_memory_byte_size"):
            peer._client_stub.ModelInfer(kserve.request("echo", half))

        peer.unregister_system_shared_memory("in")
        assert list(peer.get_system_shared_memory_status().regions) == ["out"]
        peer.unregister_system_shared_memory()
        assert sharing.mapped() == len(leased.bytes)
