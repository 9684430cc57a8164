"""Ten times the tensors, programs, clients, waiting runs, nodes and bytes, each on a new server."""

import asyncio
import contextlib
import resource

import numpy as np

import wire
from harness import PATIENCE, wait_until
from pressure import connections
from tensord import Graph, Node, Ref
from tensord.v1 import Stub
from tensord.v1 import tensor_service_pb2 as pb
from trial import Finding, cpu_seconds, settle

#: For ten times the work. Caches and sorted maps take the rest; a quadratic cost would give 100.
MOST_TIME, MOST_MEMORY = 15, 12
#: The allocator takes memory in steps, so a smaller growth counts as this.
LEAST_MIB = 4
X = np.arange(4, dtype=np.float32)


def tensors(server, count):
    """Stores them, lists them in pages, reads each, and deletes them by their prefix."""
    names = [f"t/{number * 7919 % count}" for number in range(count)]
    store, read = wire.request(op="neg", inputs=[X]), wire.request(op="neg")

    def messages(template, fill):
        for first in range(0, count, 1000):
            message = wire.runs(stop_on_error=True)
            for name in names[first : first + 1000]:
                run = message.runs.add()
                run.CopyFrom(template)
                fill(run, name)
            yield message

    def answers(*arguments):
        replies = server.stub.RunStream(messages(*arguments), 10 * PATIENCE)
        return [result.outputs[0].data for reply in replies for result in reply.results]

    assert len(answers(store, lambda run, name: run.store_as.append(name))) == count
    assert len(server.client.list()) == count
    assert answers(read, lambda run, name: run.inputs.add(ref=name)) == [X.tobytes()] * count
    assert server.stub.DeleteTensors(pb.DeleteTensorsRequest(prefix="t/")).deleted == count


def programs(server, count):
    loaded = [
        server.client.load(f"p{number}", Graph("x", [Node("scale", "x", "y", bias=number)]))
        for number in range(count)
    ]
    for number, program in enumerate(loaded):
        assert np.array_equal(program(X), X + number)
    for program in loaded:
        server.client.unload(program.name)


def clients(server, count):
    """Each has a connection and a stream with a temporary tensor, and all vanish at once."""
    start = wire.runs(wire.request(op="neg", inputs=[X], store_as=["tmp/x"]))
    read = wire.runs(wire.request(op="neg", inputs=[{"ref": "tmp/x"}]))

    async def serve():
        async with connections(server, count) as channels:
            calls = [Stub(channel).RunStream(timeout=10 * PATIENCE) for channel in channels]
            for message in start, read, read, read:
                for call in calls:
                    await call.write(message)
                    reply = await call.read()
                    assert message is start or reply.results[0].outputs[0].data == X.tobytes()

    asyncio.run(serve())
    assert not settle(lambda: server.metrics()("tensord_open_calls"))


def waiters(server, count):
    """Runs that wait for the memory of an upload, and are cancelled one by one."""
    upload = pb.Tensor(name="x", dtype="int8", shape=[2 << 30], chunked=True)
    large = wire.request(op="expand", inputs=[X[:1]], attrs={"shape": [1 << 29]}, store_as=["y"])

    def depth():
        return server.metrics()("tensord_queue_depth", queue="admission")

    with wire.OpenCall(server.stub.PutTensor, pb.PutTensorRequest(tensor=upload)):
        wait_until(lambda: server.metrics()("tensord_memory_used_bytes") >= 2 << 30, "admitted")
        calls = [server.stub.Run.future(large, 1e7) for _ in range(count)]
        assert not settle(lambda: depth() != count and not calls[-1].done(), interval=0.2)
        assert depth() == count, calls[-1].details()
        for call in calls:
            call.cancel()
        assert not settle(depth, interval=0.2)
    assert not settle(lambda: server.metrics()("tensord_memory_used_bytes"))


def nodes(server, count):
    """A chain of element-wise nodes, products and views, of which each reads far back too."""
    chain, values = [], [np.eye(4, dtype=np.float32)[[1, 2, 3, 0]]]
    for i in range(count):
        op, inputs, function = [
            ("matmul", [i, 0], np.matmul),
            ("max", [i, i // 2], np.maximum),
            ("transpose", [i], np.transpose),
            ("min", [i, 0], np.minimum),
            ("sub", [0, i], np.subtract),
        ][i % 5]
        chain.append(Node(op, [f"v{at}" for at in inputs], f"v{i + 1}"))
        values.append(function(*(values[at] for at in inputs)))
    assert np.array_equal(server.client.run(chain, v0=values[0]), values[-1])


def mebibytes(server, count):
    x = np.arange(count << 18, dtype=np.int32)
    server.client.put("x", x)
    y = server.client.run("neg", Ref("x"))
    assert np.array_equal(np.negative(y), x)
    server.client.delete("x")


#: With the usual amount of each.
WORK = {tensors: 20_000, programs: 200, clients: 100, waiters: 300, nodes: 5000, mebibytes: 64}


def cost(settings, work, amount):
    """Returns the server's CPU time in seconds, and by how many MiB its memory peaked."""
    flags = ["--threads", 2, "--max-memory", "4GiB", "--max-backlog", "1000h"]
    with settings.serve(*flags) as server:
        work(server, 2)
        seconds, memory = cpu_seconds(server), server.memory_mib("VmRSS")
        work(server, amount)
        return cpu_seconds(server) - seconds, server.memory_mib("VmHWM") - memory


def scale(settings):
    with contextlib.suppress(ValueError):  # For the connections; the server inherits it.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for work, usual in WORK.items():
        if settings.short:
            cost(settings, work, usual // 4)
            yield Finding(True, f"{usual // 4:,} {work.__name__}: right answers", "right")
            continue
        # Noise only adds, so the least of two is nearer the truth.
        (time, memory), (time10, memory10) = (
            map(min, *(cost(settings, work, amount) for _ in range(2)))
            for amount in (usual, 10 * usual)
        )
        yield Finding(
            time10 <= MOST_TIME * time and memory10 <= MOST_MEMORY * max(memory, LEAST_MIB),
            f"{usual:,} to {10 * usual:,} {work.__name__}: "
            f"at most {MOST_TIME}x the CPU time, {MOST_MEMORY}x the memory",
            f"{time * 1e3:,.0f} to {time10 * 1e3:,.0f} ms ({time10 / time:.1f}x), "
            f"{memory:.0f} to {memory10:.0f} MiB",
        )
