"""Bad input gets its status and a message that names the cause, stores nothing and harms nobody."""

import grpc
import numpy as np
import pytest

import wire
from harness import PATIENCE, wait_until
from tensord.v1 import SERVICE
from tensord.v1 import tensor_service_pb2 as pb

ONE = {"values": [1]}
TABLE = {"values": [[1, 2], [3, 4], [5, 6]]}
LONG = "é" * 50_000


def op(name, *inputs, **attrs):
    inputs = [given if isinstance(given, dict) else {"values": given} for given in inputs]
    return {"op": name, "inputs": inputs, "attrs": attrs}


def tensor(**fields):
    return op("identity", fields)


def graph(*nodes, **fields):
    """Each node is (op, inputs, outputs), with one letter for each name."""
    nodes = [{"op": name, "inputs": [*ins], "outputs": [*outs]} for name, ins, outs in nodes]
    return {"nodes": nodes, "inputs": [{"name": "x", **ONE}], **fields}


def nested(depth):
    return [nested(depth - 1)] if depth else 1


# For each status: the request, then words that its message must hold.
INVALID_ARGUMENT = {
    "too few bytes": (tensor(dtype="float32", shape=[3], data="AAAAAA=="), "12", "4"),
    "too many bytes": (tensor(dtype="int8", shape=[3], data="AAAAAA=="), "3", "4"),
    "bytes for an empty shape": (tensor(dtype="int8", shape=[0], data="AA=="), "0"),
    "bytes without a dtype": (tensor(shape=[1], data="AAAAAA=="), "dtype"),
    "no elements": (tensor(dtype="float32", shape=[2]), "2"),
    "a bool byte of 2": (tensor(dtype="bool", shape=[2], data="AQI="), "bool"),
    "values and data": (tensor(dtype="int8", shape=[1], values=[1], data="AQ=="), "values", "data"),
    "values and ref": (tensor(values=[1], ref="kept"), "values", "ref"),
    "an unknown dtype": (tensor(dtype="float33", values=[1]), "float33", "float32"),
    "a negative size": (tensor(dtype="float32", shape=[-1, 0]), "-1"),
    "elements that overflow": (tensor(dtype="int8", shape=[2**32, 2**32], data="AA=="),),
    "bytes that overflow": (tensor(dtype="float64", shape=[2**61]),),
    "a huge shape for one value": (tensor(shape=[2**40], values=[1]), str(2**40)),
    "17 axes": (tensor(shape=[1] * 17, values=[1]), "16"),
    "17 levels": (tensor(values=nested(17)), "16"),
    "ragged values": (tensor(values=[[1, 2], [3]]), "[1]"),
    "a number among lists": (tensor(values=[[1], 2]), "[1]"),
    "a list among numbers": (tensor(values=[1, [2]]), "[1]"),
    "nesting against the shape": (tensor(shape=[2, 3], values=[[1, 2], [3, 4], [5, 6]]), "shape"),
    "too few values": (tensor(shape=[2, 2], values=[1, 2, 3]), "3"),
    "null": (tensor(values=[1, None]), "null"),
    "an object": (tensor(values=[{"a": 1}]), "[0]"),
    "a word": (tensor(values=["one"]), "one"),
    "a fraction as an integer": (tensor(dtype="int32", values=[1.5]), "1.5", "int32"),
    "too large for int8": (tensor(dtype="int8", values=[128]), "128", "int8"),
    "negative for uint8": (tensor(dtype="uint8", values=[-1]), "-1", "uint8"),
    "NaN as an integer": (tensor(dtype="int64", values=["NaN"]), "NaN"),
    "an unquoted 2^53": (tensor(dtype="int64", values=[2**53]), "string"),
    "too large for int64": (tensor(dtype="int64", values=[str(2**63)]), "int64"),
    "nothing to run": ({"inputs": [ONE]}, "op", "nodes", "program"),
    "an op and nodes": (graph(("identity", "x", "y"), op="identity"), "op", "nodes"),
    "an op and a program": ({**op("identity", ONE), "program": "p"}, "op", "program"),
    "an unknown encoding": ({**op("identity", ONE), "encoding": "json"}, "json", "values"),
    "an unknown device": ({**op("identity", ONE), "device": "tpu"}, "tpu", "cpu"),
    "an unknown output": ({**op("identity", ONE), "outputs": ["nope"]}, "nope"),
    "an unknown attribute": (op("scale", ONE, scael=2), "scale: ", "scael"),
    "a long attribute name": (op("scale", ONE, **{LONG: 2}), "scale: "),
    "a long dtype": (tensor(dtype=LONG, values=[1]),),
    "a long word": (tensor(values=[LONG]),),
    "a long device": ({**op("identity", ONE), "device": LONG},),
    "a long encoding": ({**op("identity", ONE), "encoding": LONG},),
    "a long output name": ({**op("identity", ONE), "outputs": [LONG]},),
    "a long input name": (op("identity", {"name": LONG, **ONE}),),
    "a long choice": (op("scale", ONE, activation=LONG),),
    "a long list of wrong sizes": (op("split", TABLE, [10**15] * 500), "split"),
    "thousands of axes": (tensor(shape=[1] * 50_000, values=[1]), "16"),
    "thousands of inputs": (op("identity", *[ONE] * 3000), "identity"),
    "a long name of bad ids": (
        {
            "nodes": [{"op": "lookup_table", "inputs": ["w", LONG], "outputs": [LONG + "y"]}],
            "inputs": [TABLE, {"values": [7]}],
        },
        "is 7",
    ),
    "a long cycle": (
        {
            "nodes": [
                {"op": "scale", "inputs": [f"v{i}"], "outputs": [f"v{(i + 1) % 900}"]}
                for i in range(900)
            ]
        },
        "cycle",
    ),
    "a result with 17 axes": (op("lookup_table", TABLE, nested(16)), "16"),
    "an unknown input": (op("scale", ONE, {"name": "factor", **ONE}), "factor"),
    "a missing input": (op("lookup_table", TABLE), "lookup_table: ", "ids"),
    "a skipped input that is required": (op("lookup_table", TABLE, {}), "ids"),
    "a surplus input": (op("identity", ONE, ONE), "identity: "),
    "an input twice": (op("identity", {"name": "x", **ONE}, {"name": "X", **ONE}), "x"),
    "an attribute that is also an input": (
        op("scale", ONE, {"name": "bias", **ONE}, bias=1),
        "bias",
    ),
    "an attribute in two spellings": (op("scale", ONE, bias=1, Bias=2), "ias"),
    "a word for a number": (op("scale", ONE, scale="big"), "big"),
    "null for a number": (op("scale", ONE, bias=None), "bias"),
    "two numbers for one": (op("scale", ONE, bias=[1, 2]), "bias"),
    "an unknown activation": (op("scale", ONE, activation="gelu"), "gelu", "relu6"),
    "a cast to nothing": (op("cast", ONE), "to"),
    "a cast to an unknown dtype": (op("cast", ONE, to="complex64"), "complex64"),
    "a flat table": (op("lookup_table", [1, 2], [0]), "w"),
    "a fraction as an id": (op("lookup_table", TABLE, [0.5]), "0.5"),
    "float ids": (op("lookup_table", TABLE, {"dtype": "float32", **ONE}), "ids", "cast"),
    "an id past the end": (op("lookup_table", TABLE, [0, 3]), "ids[1] is 3"),
    "a negative id": (op("lookup_table", TABLE, [-2]), "ids[0] is -2"),
    "an id that wraps in 32 bits": (op("lookup_table", TABLE, [2**32]), str(2**32)),
    "an id that wraps in int64": (
        op("lookup_table", TABLE, {"dtype": "uint64", "values": [str(2**64 - 2)]}, padding_idx=-2),
        str(2**64 - 2),
    ),
    "an id in an empty table": (
        op("lookup_table", {"dtype": "f32", "shape": [0, 2]}, [0]),
        "ids[0]",
    ),
    "a bad id of an empty row": (op("lookup_table", [[], []], [2]), "ids[0] is 2"),
    "a bad id in a bag": (op("embedding_bag", TABLE, [[0, 1], [9, 2]]), "ids[1,0] is 9"),
    "flat ids without offsets": (op("embedding_bag", TABLE, [0, 1]), "offsets"),
    "no offsets at all": (op("embedding_bag", TABLE, [0], []), "offsets"),
    "offsets that start late": (op("embedding_bag", TABLE, [0, 1], [1, 2]), "offsets[0] is 1"),
    "offsets that fall": (op("embedding_bag", TABLE, [0, 1], [0, 2, 1, 2]), "offsets[2] is 1"),
    "offsets that end early": (op("embedding_bag", TABLE, [0, 1], [0, 1]), "offsets[1] is 1"),
    "offsets that end late": (op("embedding_bag", TABLE, [0, 1], [0, 3]), "offsets[1] is 3"),
    "an unknown mode": (op("embedding_bag", TABLE, [[0]], mode="median"), "median", "mean"),
    "weights in a mean": (op("embedding_bag", TABLE, [[0]], {}, [[1]], mode="mean"), "sum"),
    "too few weights": (op("embedding_bag", TABLE, [[0, 1]], {}, [[1]]), "weights"),
    "weights of another dtype": (
        op("embedding_bag", TABLE, [[0]], {}, {"dtype": "float64", "values": [[1]]}),
        "cast",
    ),
    "a lod that starts late": (op("unzip", TABLE, [1, 2]), "unzip: ", "lod[0] is 1"),
    "a lod that falls": (op("unzip", TABLE, [0, 4, 2]), "lod[2] is 2"),
    "a lod past the end": (op("unzip", TABLE, [0, 7]), "lod[1] is 7", "6"),
    "a bad lod of empty rows": (op("unzip", TABLE, [0, 7], len=0), "lod[1] is 7"),
    "a negative len": (op("unzip", TABLE, [0, 1], len=-1), "len"),
    "a len that overflows": (op("unzip", TABLE, [0, 1, 2, 3, 4], len=str(2**62)), "unzip: "),
    "an axis past the last": (op("split", TABLE, axis=2, num_splits=1), "axis is 2"),
    "an axis before the first": (op("split", TABLE, axis=-3, num_splits=1), "axis is -3"),
    "an axis that wraps in 32 bits": (op("split", TABLE, axis=2**32, num_splits=1), "axis"),
    "a fraction as an axis": (op("split", TABLE, axis=0.5, num_splits=1), "axis"),
    "two axes to split": (
        op("split", TABLE, {"name": "axis", "values": [0, 1]}, num_splits=1),
        "axis",
    ),
    "a split of a scalar": (op("split", 1, num_splits=1), "split: "),
    "no way to split": (op("split", TABLE), "num_splits"),
    "two ways to split": (op("split", TABLE, num_splits=3, num_outputs=3), "num_outputs"),
    "sizes that fall short": (op("split", TABLE, [1, 1]), "2", "3"),
    "two rests": (op("split", TABLE, [-1, -1]), "split[1]"),
    "sizes that wrap": (op("split", TABLE, [str(2**63 - 1), str(2**63 - 1), 5]), "split"),
    "squeezing a longer axis": (op("squeeze", TABLE, axes=[0]), "squeeze: ", "3"),
    "squeezing a missing axis": (op("squeeze", ONE, axes=[1]), "axes[0] is 1"),
    "a cycle": (
        graph(("scale", "b", "a"), ("scale", "a", "b"), ("scale", "x", "y"), outputs=["a"]),
        "cycle",
    ),
    "a node that reads itself": (graph(("scale", "x", "y"), ("scale", "a", "a")), "cycle"),
    "a value nobody gives": (graph(("lookup_table", "xq", "y")), '"q"'),
    "a value given twice": (graph(("scale", "x", "y"), ("scale", "x", "y")), '"y"'),
    "a node with too many outputs": (graph(("scale", "x", "yz")), "scale"),
    "an output nobody gives": (graph(("scale", "x", "y"), outputs=["q"]), '"q"'),
    "attrs beside nodes": (graph(("scale", "x", "y"), attrs={"scale": 2}), "attrs"),
    "more names than outputs": ({**op("identity", ONE), "store_as": ["a", "b"]}, "store_as"),
    "one name for two outputs": (
        {**op("split", [1, 2], num_splits=2), "store_as": ["a", "a"]},
        '"a"',
    ),
    "storing what is released": ({**op("identity", ONE), "store_as": ["kept"]}, "kept", "release"),
    "a temporary name": ({**op("identity", ONE), "store_as": ["tmp/a"]}, "tmp/", "RunStream"),
}
NOT_FOUND = {
    "a misspelt operator": (op("sqeeze", ONE), "sqeeze", "squeeze"),
    "a long operator name": (op(LONG, ONE),),
    "a misspelt operator in a graph": (graph(("scal", "x", "y")), '"scale"'),
    "a misspelt tensor": (tensor(ref="kepd"), "kepd", '"kept"'),
}
RESOURCE_EXHAUSTED = {
    "a result of terabytes": (op("unzip", TABLE, [0, 1], len=2**42), "--max-m"),
    "a trillion parts": (
        op("split", {"dtype": "f32", "shape": [0]}, num_splits=10**12),
        "--max-outputs",
    ),
}
FAILED_PRECONDITION = {
    "a GPU": ({**op("scale", ONE), "device": "cuda"}, "cuda"),
    "a second GPU": ({**op("scale", ONE), "device": "cuda:1"}, "cuda"),
    "a durable store": ({**op("scale", ONE), "durable": True}, "durable"),
}
ABORTED = {"another version": (tensor(ref="kept", version=2**60), "kept", str(2**60))}

CASES = [
    pytest.param(code, fields, words, id=name)
    for code, cases in {
        "INVALID_ARGUMENT": INVALID_ARGUMENT,
        "NOT_FOUND": NOT_FOUND,
        "RESOURCE_EXHAUSTED": RESOURCE_EXHAUSTED,
        "FAILED_PRECONDITION": FAILED_PRECONDITION,
        "ABORTED": ABORTED,
    }.items()
    for name, (fields, *words) in cases.items()
]


@pytest.mark.parametrize(("code", "fields", "words"), CASES)
def test_a_bad_run_is_explained_and_changes_nothing(server, code, fields, words):
    kept = server.client.put("kept", [1.0])
    fields = {"store_as": ["result"], "release": ["kept"], **fields}
    with wire.refused(code, *words):
        wire.run(server.stub, **fields)
    if "tmp/" not in words:
        good = wire.request(**op("scale", {"ref": "kept"}, scale=2))
        failed, following = wire.stream(server.stub, wire.runs(wire.request(**fields), good))
        wire.check_error(failed.error, code, *words)
        assert not failed.outputs
        assert wire.array(following.outputs[0]).tolist() == [2]
    assert [(found.name, found.version) for found in server.client.list()] == [
        ("kept", kept.version)
    ]


def test_a_bad_id_is_reported_in_full(stub):
    ids = np.zeros((3, 8), np.int64)
    ids[2, 7] = 40
    with wire.refused("INVALID_ARGUMENT") as error:
        wire.run(stub, op="lookup_table", inputs=[np.zeros((40, 2), np.float32), ids])
    assert error.message == "lookup_table: ids[2,7] is 40, but w has 40 rows (valid: 0 to 39)"
    assert (error.reason, error.subject) == ("INDEX_OUT_OF_RANGE", "ids")


def test_of_many_bad_ids_the_first_is_reported(stub):
    ids = np.zeros(200_000, np.int32)
    ids[99_990:] = -5
    with wire.refused("INVALID_ARGUMENT", "ids[99990] is -5"):
        wire.run(
            stub, op="lookup_table", inputs=[np.zeros((2, 16), np.float32), ids], store_as=["y"]
        )


def test_a_long_tensor_name_gets_a_short_error(stub):
    for call in (
        lambda: wire.run(stub, **tensor(ref=LONG)),
        lambda: list(stub.GetTensor(pb.GetTensorRequest(name=LONG), PATIENCE)),
    ):
        with pytest.raises(grpc.RpcError) as caught:
            call()
        assert caught.value.code().name in ("NOT_FOUND", "INVALID_ARGUMENT")
        assert wire.detail(caught.value).ByteSize() < 2048


def test_a_negative_page_size(stub):
    with wire.refused("INVALID_ARGUMENT", "page_size"):
        stub.ListTensors(pb.ListTensorsRequest(page_size=-1), PATIENCE)


def test_a_program_that_was_never_loaded(stub):
    with wire.refused("NOT_FOUND", 'no program "p"'):
        wire.run(stub, program="p", inputs=[ONE])


def test_run_cannot_take_chunks(stub):
    with wire.refused("INVALID_ARGUMENT", "RunStream"):
        wire.run(stub, **tensor(dtype="int8", shape=[4], chunked=True))


def test_an_unknown_method_is_unimplemented(server):
    with wire.refused("UNIMPLEMENTED"):
        server.channel.unary_unary(f"/{SERVICE}/Nope")(b"", PATIENCE)


@pytest.mark.parametrize(
    "method",
    [
        "Run",
        "RunStream",
        "PutTensor",
        "GetTensor",
        "ListTensors",
        "DeleteTensors",
        "ListOps",
        "LoadProgram",
        "UnloadProgram",
    ],
)
@pytest.mark.parametrize(
    "payload", [b"\xff" * 20, b"\x0a\x7fshort", b"\x0a\xff\xff\xff\xff\x0f", b"\x0a\x02\xc3\x28"]
)
def test_bytes_that_are_no_message(server, method, payload):
    with wire.refused("INVALID_ARGUMENT"):
        list(server.channel.unary_stream(f"/{SERVICE}/{method}")(payload, PATIENCE))


@pytest.mark.parametrize("method", ["Run", "PutTensor", "GetTensor", "ListOps"])
def test_a_call_without_its_message(server, method):
    with wire.refused("INVALID_ARGUMENT"):
        list(server.channel.stream_stream(f"/{SERVICE}/{method}")(iter([]), PATIENCE))


def test_values_nested_thousands_deep(server):
    def field(number, body):
        size, header = len(body), bytearray([number << 3 | 2])
        while size >= 0x80:
            header.append(size & 0x7F | 0x80)
            size >>= 7
        return bytes(header) + bytes([size]) + body

    value = b"\x20\x01"
    for _ in range(20_000):
        value = field(6, field(1, value))
    payload = field(1, b"identity") + field(5, field(4, value))
    with wire.refused("INVALID_ARGUMENT"):
        server.channel.unary_unary(f"/{SERVICE}/Run")(payload, PATIENCE)


def test_damaged_requests_get_an_answer_and_leave_no_memory_behind(start_cpu_server, rng):
    server = start_cpu_server("--max-memory", "64MiB")
    seeds = [found.example for found in server.client.ops()]
    for example in list(seeds):
        inputs = [
            wire.run_one(server.stub, op="identity", inputs=[{"values": wire.values(given)}])
            for given in example.inputs
        ]
        seeds.append(wire.request(op=example.op, inputs=[x.astype(np.int64) for x in inputs]))
        seeds[-1].attrs.MergeFrom(example.attrs)
    seeds.append(
        wire.request(**graph(("scale", "x", "a"), ("split", "a", "b"), ("identity", "b", "y")))
    )
    call, codes = server.channel.unary_unary(f"/{SERVICE}/Run"), set()
    for _ in range(3000):
        payload = bytearray(seeds[rng.integers(len(seeds))].SerializeToString(deterministic=True))
        for position in rng.integers(len(payload), size=rng.integers(1, 3)):
            payload[position] = rng.choice([0, 1, 0x7F, 0xFF, rng.integers(256)])
        try:
            call(bytes(payload), PATIENCE)
            codes.add("OK")
        except grpc.RpcError as failure:
            codes.add(failure.code().name)
    assert {"OK", "INVALID_ARGUMENT", "NOT_FOUND"} <= codes
    assert codes.isdisjoint({"INTERNAL", "UNKNOWN", "UNAVAILABLE", "DEADLINE_EXCEEDED"})
    wait_until(lambda: server.metrics()("tensord_memory_used_bytes") == 0, "all memory is free")
