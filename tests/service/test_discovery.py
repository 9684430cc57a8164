"""How a stranger learns about the server: ListOps, GetServerInfo, reflection and health."""

import json
import subprocess

import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

import tensord
import wire
from harness import PATIENCE, ROOT
from reference import ALL
from tensord.v1 import SERVICE, tensor_service_pb2

OPERATORS = {
    "cast",
    "embedding_bag",
    "identity",
    "lookup_table",
    "scale",
    "split",
    "squeeze",
    "unzip",
}


def cpu_dtypes(op):
    (kernel,) = (kernel for kernel in op.kernels if kernel.device == "cpu")
    return set(kernel.dtypes)


def test_every_operator_is_documented_and_its_example_runs(server):
    ops = server.client.ops()
    assert {op.name for op in ops} >= OPERATORS
    for op in ops:
        assert op.doc, f"{op.name} has no description"
        assert op.outputs, op.name
        assert all(each.name and each.doc for each in op.parameters), f"describe all of {op.name}'s"
        assert {kernel.device for kernel in op.kernels} <= {"cpu", "cuda"}
        shown = (op.example.op, *(node.op for node in op.example.nodes))
        assert op.name in shown, f"{op.name} needs an Example"
        assert server.stub.Run(op.example, PATIENCE).outputs, op.name


def test_no_operator_hides_another(client):
    for op in client.ops():
        assert client.ops(op.name) == [op], f"two operators answer to {op.name}"


def test_parameters_say_what_is_required_and_their_defaults(client):
    (lookup,) = client.ops("LookupTable")
    required = [(parameter.name, parameter.required) for parameter in lookup.parameters]
    assert required == [("w", True), ("ids", True), ("padding_idx", False), ("bits", False)]
    defaults = {
        parameter.name: json_format.MessageToDict(parameter.default_value)
        for parameter in client.ops("scale")[0].parameters
    }
    assert (defaults["scale"], defaults["bias"], defaults["bias_after_scale"]) == (1, 0, True)


def with_dtype(stub, op, dtype, alone):
    """Returns the example with its first float input, or all of them, in another dtype."""
    example = tensor_service_pb2.RunRequest()
    example.CopyFrom(op.example)
    first = wire.run_one(stub, op="identity", inputs=[example.inputs[0]])
    for x in example.inputs[: 1 if alone else None]:
        x.CopyFrom(wire.tensor(first.clip(0, 100).astype(tensord.DTYPES[dtype]), name=x.name))
    return example


@pytest.mark.parametrize(
    ("name", "alone"),
    [(name, True) for name in (*sorted(OPERATORS), "exp", "reduce_max", "sort", "unique")]
    + [(name, False) for name in ("add", "bitwise_and", "equal", "concat")],
)
def test_the_listed_dtypes_are_exactly_those_that_run(server, name, alone):
    (op,) = server.client.ops(name)
    runs = {dtype: with_dtype(server.stub, op, dtype, alone) for dtype in ALL}
    working = {d for d, run in runs.items() if not server.stub.Run.future(run).exception()}
    assert cpu_dtypes(op) == working


def test_every_operator_has_the_same_kernels_on_both_devices(start_server):
    ops = start_server(program="tensord-emulated").client.ops()
    assert len(ops) > 190
    for op in ops:
        assert {kernel.device: set(kernel.dtypes) for kernel in op.kernels} == {
            "cpu": cpu_dtypes(op),
            "cuda": cpu_dtypes(op),
        }, op.name
    by_name = {op.name: cpu_dtypes(op) for op in ops}
    assert by_name["where"] == set(ALL)
    assert by_name["random_normal"] == {"float32", "float64", "float16", "bfloat16"}


def test_each_field_narrows_the_list(client):
    assert {op.name for op in client.ops(device="cpu", dtype="f32")} >= OPERATORS
    for_bool = {op.name for op in client.ops(dtype="bool")}
    assert for_bool & OPERATORS == OPERATORS - {"scale", "embedding_bag"}
    assert client.ops("scale", dtype="bool") == []
    has_cuda = {op.name for op in client.ops() if any(k.device == "cuda" for k in op.kernels)}
    assert {op.name for op in client.ops(device="cuda")} == has_cuda
    with pytest.raises(tensord.NotFoundError, match="squeeze"):
        client.ops("sqeeze")
    for bad in ({"dtype": "float33"}, {"device": "tpu"}):
        with pytest.raises(tensord.InvalidArgumentError, match=next(iter(bad.values()))):
            client.ops(**bad)


def test_server_info(start_cpu_server, server):
    client = start_cpu_server("--max-memory", "96MiB", "--max-nodes", 77).client
    client.put("x", [0.0] * 1000)
    info = client.info()
    assert info.version == tensord.__version__
    (cpu,) = info.devices
    assert (cpu.name, cpu.memory_bytes) == ("cpu", 96 << 20)
    assert cpu.description
    assert 8000 <= cpu.memory_used_bytes < 16000
    expected = {"max-memory": 96 << 20, "max-nodes": 77, "max-message-size": 256 << 20}
    assert expected.items() <= dict(info.limits).items()
    assert {"max-values-size", "max-requests", "max-outputs", "max-tensors"} <= set(info.limits)
    assert info.instance == client.info().instance != server.client.info().instance


@pytest.fixture(scope="module")
def standard_message(tool, tmp_path_factory):
    """Returns the class of a message of gRPC's health and reflection services, by its name."""
    output, protos = tmp_path_factory.mktemp("protos") / "set", ROOT / "protos"
    subprocess.run(
        [tool("protoc"), f"-I{protos}", f"-o{output}", *protos.glob("grpc/**/*.proto")], check=True
    )
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file:
        pool.Add(file)
    return lambda name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection(server, standard_message, version):
    package = f"grpc.reflection.{version}"
    # The messages of both versions are the same on the wire.
    question = standard_message("grpc.reflection.v1.ServerReflectionRequest")
    method = server.channel.stream_stream(
        f"/{package}.ServerReflection/ServerReflectionInfo",
        question.SerializeToString,
        standard_message("grpc.reflection.v1.ServerReflectionResponse").FromString,
    )
    questions = [
        question(list_services=""),
        question(file_containing_symbol="no.such.Thing"),
        question(file_containing_symbol=f"{SERVICE}.Run"),
        question(file_by_filename="google/protobuf/struct.proto"),
        question(file_containing_symbol="tensord.onnx.v1.Model"),
    ]
    services, missing, by_symbol, by_name, private = method(iter(questions), PATIENCE)
    listed = {service.name for service in services.list_services_response.service}
    assert listed >= {SERVICE, "grpc.health.v1.Health", f"{package}.ServerReflection"}
    for reply in (missing, private):
        assert reply.error_response.error_code == grpc.StatusCode.NOT_FOUND.value[0]
    files = [
        descriptor_pb2.FileDescriptorProto.FromString(
            reply.file_descriptor_response.file_descriptor_proto[0]
        )
        for reply in (by_symbol, by_name)
    ]
    assert [file.name for file in files] == [
        tensor_service_pb2.DESCRIPTOR.name,
        "google/protobuf/struct.proto",
    ]


def test_health(server):
    assert server.health() == server.health(SERVICE) == "SERVING"
    with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        server.health("no.such.Service")


def test_a_health_watcher_hears_of_the_drain_and_does_not_hold_it_up(start_cpu_server):
    server = start_cpu_server("--drain-delay", "200ms", "--drain-timeout", "600s")
    watch = server.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", 3 * PATIENCE)
    assert next(watch) == b"\x08\x01"
    server.terminate()
    assert next(watch) == b"\x08\x02"
    assert server.wait() == 0


@pytest.fixture
def grpcurl(server, tool):
    def call(*words, data=None):
        command = [tool("grpcurl"), "-plaintext", *(["-d", data] if data else []), server.address]
        return subprocess.run([*command, *words], capture_output=True, text=True, timeout=PATIENCE)

    return call


def test_grpcurl_needs_no_proto_file(grpcurl):
    assert SERVICE in grpcurl("list").stdout.split()
    assert "rpc RunStream" in grpcurl("describe", SERVICE).stdout
    assert json.loads(grpcurl("grpc.health.v1.Health/Check").stdout) == {"status": "SERVING"}
    data = '{"op":"scale","inputs":[{"values":[[1,2],[3,4]]}],"attrs":{"scale":0.5}}'
    (y,) = json.loads(grpcurl(f"{SERVICE}/Run", data=data).stdout)["outputs"]
    assert (y["dtype"], y["shape"], y["values"]) == ("float32", ["2", "2"], [[0.5, 1], [1.5, 2]])


def test_grpcurl_keeps_and_streams(grpcurl):
    put = grpcurl(f"{SERVICE}/PutTensor", data='{"tensor":{"name":"w","values":[[1,2],[3,4]]}}')
    assert json.loads(put.stdout)["tensor"]["sizeBytes"] == "16"
    data = '{"runs":[{"op":"embedding","inputs":[{"ref":"w"},{"values":[1]}]}]}'
    (result,) = json.loads(grpcurl(f"{SERVICE}/RunStream", data=data).stdout)["results"]
    assert result["outputs"][0]["values"] == [[3, 4]]


def test_grpcurl_shows_an_error_with_its_detail(grpcurl):
    failed = grpcurl(f"{SERVICE}/Run", data='{"op":"identity","inputs":[{"ref":"nope"}]}')
    assert "Code: NotFound" in failed.stderr
    assert '"reason": "TENSOR_NOT_FOUND"' in failed.stderr
