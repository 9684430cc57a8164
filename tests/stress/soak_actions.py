"""What the soak's clients do. NumPy gives each answer, on small whole numbers, so that it is exact.

A write that was cut short may take effect at any later time, or never; the checks allow for both.
"""

import asyncio
import contextlib
import functools

import grpc
import numpy as np
from tritonclient.grpc import service_pb2

import wire
from soak_client import Code, WrongAnswerError
from tensord import Graph, Node, Ref, Spec, _request
from tensord.v1 import tensor_service_pb2 as pb
from trial import from_server

TENANTS = 4
#: 256 KiB, below which a table is copied and not updated in place.
LEDGER_ROWS, LEDGER_WIDTH = 1024, 64
#: One layer is enough work to leave gRPC's thread, so that runs wait and are joined.
WIDE, NARROW = 512, 8
#: In elements: inline, in several frames, on the pool, and in several chunks.
SIZES = {1: 10, 50: 40, 3000: 30, 18_000: 14, 200_000: 5, 700_000: 1}


def whole_numbers(rng, *shape):
    return rng.integers(-3, 4, shape).astype(np.float32)


@functools.cache
def constant(*shape):
    """The same in every process."""
    return whole_numbers(np.random.default_rng(shape), *shape)


@functools.cache
def layer_answers(width):
    return np.maximum(constant(64, width) @ constant(width, width), 0)


def same(message, expected):
    actual = message if isinstance(message, np.ndarray) else wire.array(message)
    if actual.dtype != expected.dtype or not np.array_equal(actual, expected):
        raise WrongAnswerError(f"got {actual!r}, not {expected!r}")


def require(holds, what):
    if not holds:
        raise WrongAnswerError(what)


@contextlib.contextmanager
def refusal(code, needed=True):
    """Expects the server to refuse with `code`, or only lets it."""
    try:
        yield
    except grpc.RpcError as failure:
        if failure.code() != code or not from_server(failure):
            raise
    else:
        require(not needed, f"it succeeded instead of {code.name}")


def request(what, *inputs, attrs=None, named=None, **fields):
    """A run of an operator or of nodes, or with `program` of that."""
    message = pb.RunRequest(**fields)
    if isinstance(what, str):
        message.op = what
        _request.set_attrs(message, attrs or {})
    for node in what if isinstance(what, list) else ():
        _request.add_node(message, node)
    for name, x in [*(("", x) for x in inputs), *(named or {}).items()]:
        x = pb.Tensor(ref=x.name) if isinstance(x, Ref) else wire.tensor(x)
        message.inputs.append(x)
        message.inputs[-1].name = name
    return message


async def run(c, *arguments, **fields):
    fields.setdefault("device", c.device())
    return (await c.call("Run", request(*arguments, **fields))).outputs


async def load(c, name, graph, **fields):
    message = pb.LoadProgramRequest(name=name, **fields)
    _request.set_graph(message.graph, graph)
    await c.call("LoadProgram", [message])


async def put(c, name, x, **fields):
    first = pb.PutTensorRequest(tensor=wire.chunked(x, name=name), **fields)
    piece = max(x.nbytes // c.random.randint(1, 6), 1)
    await c.call("PutTensor", [first, *wire.chunks(x.tobytes(), piece, pb.PutTensorRequest)])


async def get(c, name):
    replies = await c.stream("GetTensor", pb.GetTensorRequest(name=name))
    header = replies[0].tensor
    header.data += b"".join(reply.chunk for reply in replies)
    return wire.array(header)


def draw_size(c):
    (most,) = c.random.choices(list(SIZES), list(SIZES.values()))
    return c.random.randint((most + 1) // 2, most)


def draw_stamped(c):
    """A tensor that tells its own size and tenant, and of which no part fits another."""
    stamp = (draw_size(c) << 10) + c.random.randrange(1024 // TENANTS) * TENANTS + c.tenant
    return stamped(stamp)


def stamped(stamp):
    return np.arange(stamp >> 10, dtype=np.int32) + np.int32(stamp)


def check_stamped(c, x):
    require(x[0] % TENANTS == c.tenant, "this is another tenant's tensor")
    same(x, stamped(int(x[0])))


def durable(c):
    return c.target.durable and c.random.random() < 0.3


async def set_up(c):
    """Makes what the clients of one tenant share."""
    await put(c, "table", constant(2000, 96) + c.tenant, device=c.device())
    ledger = np.zeros((LEDGER_ROWS, LEDGER_WIDTH), np.int32)
    await put(c, "ledger", ledger, device=c.device())
    await put(c, "journal", ledger, durable=c.target.durable)
    for name, width in ("wide", WIDE), ("narrow", NARROW):
        nodes = [Node("matmul", ["x", "w"], "h"), Node("relu", "h", "y")]
        graph = Graph({"x": Spec("float32", ("batch", width))}, nodes)
        graph.constants["w"] = constant(width, width)
        await load(c, name, graph, max_batch=16, device="cpu" if width == WIDE else "")


async def clean_up(c):
    listed = await c.call("ListTensors", pb.ListTensorsRequest(page_size=1000))
    await c.call("DeleteTensors", pb.DeleteTensorsRequest(names=[t.name for t in listed.tensors]))
    for program in (await c.call("ListPrograms", pb.ListProgramsRequest())).programs:
        await c.call("UnloadProgram", pb.UnloadProgramRequest(name=program.name))


async def scale(c):
    x, factor = whole_numbers(c.rng, draw_size(c)), c.random.randint(2, 9)
    encoding = c.random.choice(["data", "values"]) if x.size < 100 else "data"
    fields = {"attrs": {"scale": factor}, "encoding": encoding, "device": c.device(x.size)}
    (y,) = await run(c, "scale", x, **fields)
    same(y, x * factor)


async def graph(c):
    """Ever new shapes, which keep the caches evicting."""
    m, k, n = (c.random.randint(1, 24) for _ in range(3))
    a, b = whole_numbers(c.rng, m, k), whole_numbers(c.rng, k, n)
    nodes = [
        Node("matmul", ["a", "b"], "p"),
        Node("relu", "p", "r"),
        Node("reduce_sum", "r", "sums", axes=[1], keepdims=0),
        Node("non_zero", "r", "places"),
    ]
    sums, places = await run(c, nodes, named={"a": a, "b": b}, outputs=["sums", "places"])
    same(sums, np.maximum(a @ b, 0).sum(1))
    same(places, np.array(np.nonzero(a @ b > 0)))


async def lookups(c):
    async def bags(device):
        ids = c.rng.integers(0, 2000, (4, 3 if device != "cpu" else c.random.choice([3, 3, 500])))
        (y,) = await run(c, "embedding_bag", Ref("table"), ids, device=device)
        same(y, constant(2000, 96)[ids].sum(1) + ids.shape[1] * c.tenant)

    await together(map(bags, [c.device()] * c.random.choice([1, 1, 5])))


async def batches(c):
    async def layer(name, width, device):
        rows = c.rng.integers(0, 64, c.random.randint(1, 3))
        (y,) = await run(c, None, constant(64, width)[rows], program=name, device=device)
        same(y, layer_answers(width)[rows])

    device = c.device()
    which = ("narrow", NARROW, device) if device.startswith("cuda") else ("wide", WIDE, "cpu")
    await together(layer(*which) for _ in range(6))


async def crowd(c):
    """Runs of 16 MiB or more, which make admission queue."""

    async def triangle(n):
        nodes = [
            Node("expand", "one", "ones", shape=[n]),
            Node("cum_sum", "ones", "counts", axis=0),
            Node("reduce_sum", "counts", "y", keepdims=0),
        ]
        (y,) = await run(c, nodes, named={"one": np.array([1])}, device="cpu")
        same(y, np.array(n * (n + 1) // 2))

    await together(triangle((2 << 20) + c.random.randrange(99)) for _ in range(12))


async def together(coroutines):
    tasks = [asyncio.ensure_future(coroutine) for coroutine in coroutines]
    results = await asyncio.gather(*tasks, return_exceptions=True)
    failures = [result for result in results if isinstance(result, BaseException)]
    if failures:
        # A call that was cut short must not cover for a wrong answer.
        raise min(failures, key=lambda failure: isinstance(failure, grpc.RpcError))


async def control_flow(c):
    x, turns, flip = whole_numbers(c.rng, 5), c.random.randint(0, 12), c.random.random() < 0.5
    body = Graph(["turn", "go", "v"], [Node("add", ["v", "x"], "next")], ["go", "next"])
    then, otherwise = Graph([], [Node("neg", "sum", "t")]), Graph([], [Node("abs", "sum", "e")])
    nodes = [
        Node("loop", ["n", "", "x"], "sum", body=body),
        Node("if", "flip", "y", then_branch=then, else_branch=otherwise),
    ]
    (y,) = await run(c, nodes, named={"x": x, "n": np.array(turns), "flip": np.array(flip)})
    same(y, -x * (turns + 1) if flip else abs(x * (turns + 1)))


async def pipeline(c):
    """A stream with chunks, temporary names, and a run that fails amid the others."""
    x, steps = whole_numbers(c.rng, draw_size(c)), c.random.randint(1, 8)
    on = {"device": c.device(x.size)}
    first = request("neg", wire.chunked(x), store_as=["tmp/x"], **on)
    step = request("scale", Ref("tmp/x"), attrs={"bias": 1}, store_as=["tmp/x"], **on)
    bad = request("scale", Ref("tmp/absent"), store_as=["tmp/x"])
    last = request("identity", Ref("tmp/x"), **on)
    messages = [wire.runs(first), *wire.chunks(x.tobytes(), 1 << 18)]
    messages += [wire.runs(*[step] * steps), wire.runs(bad, last)]
    results = list(wire.results(await c.stream("RunStream", messages)))
    codes = [result.error.code for result in results]
    if Code.UNAVAILABLE.value[0] in codes:
        return
    require(codes == [0] * (1 + steps) + [Code.NOT_FOUND.value[0], 0], f"the codes are {codes}")
    same(results[-1].outputs[0], steps - x)


async def own_tensor(c):
    """Reads what it last wrote, or a write whose fate it never learnt."""
    name, x = f"own/{c.number}", draw_stamped(c)
    unsure = c.memory.setdefault("unsure stamps", [])
    if "stamp" not in c.memory or c.random.random() < 0.5:
        unsure.append(x[0])
        # Half of the clients, since a name that was once durable stays so.
        await put(c, name, x, device=c.device(x.size), durable=c.number % 8 < 4 and durable(c))
        c.memory["stamp"] = unsure.pop()
    found = await get(c, name)
    check_stamped(c, found)
    require(found[0] == c.memory["stamp"] or found[0] in unsure, "an acknowledged put was lost")


async def shared_tensor(c):
    """All write, delete and read a few names. Whatever is read is whole."""
    name, x, choice = f"board/{c.random.randrange(3)}", draw_stamped(c), c.random.random()
    if choice < 0.2:
        await put(c, name, x, device=c.device(x.size), durable=durable(c))
    elif choice < 0.3:
        await run(c, "identity", x, store_as=[name], device=c.device(x.size), idle_seconds=1)
    elif choice < 0.35:
        await c.call("DeleteTensors", pb.DeleteTensorsRequest(names=[name]))
    with refusal(Code.NOT_FOUND, needed=False):
        if c.random.random() < 0.5:
            check_stamped(c, await get(c, name))
        else:
            check_stamped(c, -wire.array((await run(c, "neg", Ref(name), device="cpu"))[0]))


async def update_in_place(c):
    """Moves 1 from the last row to the client's own. No update is lost, doubled or seen half."""
    name = c.random.choice(["ledger", "ledger", "ledger", "journal"])
    counts = c.memory.setdefault(name, {"sent": 0, "sure": 0})
    ids, rows = np.array([c.number, LEDGER_ROWS - 1]), np.int32([[1], [-1]]).repeat(LEDGER_WIDTH, 1)
    counts["sent"] += 1
    on = {"device": c.device() if name == "ledger" else "cpu"}
    await run(c, "update_rows", Ref(name), ids, rows, attrs={"mode": "add"}, store_as=[name], **on)
    counts["sure"] += 1
    nodes = [
        Node("lookup_table", ["w", "id"], "own"),
        Node("reduce_sum", "w", "total", axes=[0], keepdims=0),
    ]
    named = {"w": Ref(name), "id": ids[:1]}
    reader = {"device": c.device() if c.random.random() < 0.2 else "cpu"}
    own, total = await run(c, nodes, named=named, outputs=["own", "total"], **reader)
    same(total, np.zeros(LEDGER_WIDTH, np.int32))
    count = int(wire.array(own)[0, 0])
    same(own, np.full((1, LEDGER_WIDTH), count, np.int32))
    require(counts["sure"] <= count <= counts["sent"], f"{name} holds {count} after {counts}")
    counts["sure"] = count


async def swap_program(c):
    """All replace, unload and run a few programs. Each gives its factor beside its result."""
    name, choice = f"swap/{c.random.randrange(2)}", c.random.random()
    if choice < 0.4:
        factor = np.float32(c.random.randrange(1, 99) * TENANTS + c.tenant)
        nodes = [Node("matmul", ["x", "w"], "y"), Node("identity", "factor", "k")]
        constants = {"w": constant(16, 16) * factor, "factor": np.array(factor)}
        graph = Graph({"x": Spec("float32", ("batch", 16))}, nodes, ["y", "k"], constants)
        lasting = durable(c)
        try:
            await load(c, name, graph, durable=lasting)
        except grpc.RpcError as failure:
            if lasting or "durable meanwhile" not in failure.details():
                raise
            await load(c, name, graph, durable=True)
    with refusal(Code.NOT_FOUND, needed=False):
        if choice > 0.9:
            await c.call("UnloadProgram", pb.UnloadProgramRequest(name=name))
        x = whole_numbers(c.rng, 2, 16)
        y, k = await run(c, None, x, program=name)
        require(wire.array(k) % TENANTS == c.tenant, "this is another tenant's program")
        same(y, x @ constant(16, 16) * wire.array(k))


async def kserve(c):
    name, width = c.random.choice([("wide", WIDE), ("narrow", NARROW)])
    picks = [c.rng.integers(0, 64, 2) for _ in range(c.random.choice([1, 1, 5]))]
    requests = [
        service_pb2.ModelInferRequest(
            model_name=name,
            inputs=[{"name": "x", "datatype": "FP32", "shape": [2, width]}],
            raw_input_contents=[constant(64, width)[rows].tobytes()],
        )
        for rows in picks
    ]
    if len(requests) == 1:
        replies = [await c.call("ModelInfer", requests[0])]
    else:
        streamed = await c.stream("ModelStreamInfer", requests)
        errors = [reply.error_message for reply in streamed if reply.error_message]
        if errors and all("overloaded" in error for error in errors):
            return
        require(not errors, str(errors))
        replies = [reply.infer_response for reply in streamed]
    for rows, reply in zip(picks, replies, strict=True):
        y = np.frombuffer(reply.raw_output_contents[0], np.float32)
        same(y.reshape(reply.outputs[0].shape), layer_answers(width)[rows])


async def bad_request(c):
    x, rows = whole_numbers(c.rng, 2, 3), np.ones((2, LEDGER_WIDTH), np.int32)
    past_the_end = (Ref("ledger"), np.array([c.number, LEDGER_ROWS]), rows)
    short = pb.Tensor(dtype="float32", shape=[9], data=bytes(5))
    huge = {"attrs": {"input": [1 << 20, 1 << 18]}, "device": "cpu"}
    code, arguments, fields = c.random.choice(
        [
            (Code.NOT_FOUND, ("no_such_op", x), {}),
            (Code.NOT_FOUND, ("neg", Ref(f"absent/{c.random.random()}")), {}),
            (Code.INVALID_ARGUMENT, ("matmul", x, x), {}),
            (Code.INVALID_ARGUMENT, ("neg", short), {}),
            (Code.INVALID_ARGUMENT, ("lookup_table", Ref("table"), np.array([1, 2000])), {}),
            (Code.INVALID_ARGUMENT, ("update_rows", *past_the_end), {"store_as": ["ledger"]}),
            (Code.RESOURCE_EXHAUSTED, ("constant_of_shape",), huge),
        ]
    )
    with refusal(code):
        await run(c, *arguments, **fields)


#: With their weights.
ACTIONS = {
    scale: 16,
    graph: 10,
    lookups: 8,
    batches: 4,
    crowd: 0.2,
    control_flow: 5,
    pipeline: 10,
    own_tensor: 10,
    shared_tensor: 10,
    update_in_place: 10,
    swap_program: 6,
    kserve: 6,
    bad_request: 5,
}
