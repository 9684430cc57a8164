"""A Triton model repository, as Triton's client sees and manages it."""

import numpy as np
import onnx
import pytest
from onnx import helper
from tritonclient.grpc import model_config_pb2, service_pb2, service_pb2_grpc

import kserve
from harness import wait_until
from kserve import X, inputs, refused, same, wanted
from model_folder import times, write
from onnx_models import model, node

CONFIG = """
backend: "onnxruntime"
max_batch_size: 4
input { name: "x" data_type: TYPE_FP32 dims: [3] }
output { name: "y" data_type: TYPE_FP32 dims: [3] label_filename: "labels.txt" }
dynamic_batching {}
"""
RESHAPED = """
max_batch_size: 4
input { name: "x" data_type: TYPE_FP32 dims: [1] reshape { shape: [] } }
output { name: "y" data_type: TYPE_FP32 dims: [1, 1] reshape { shape: [] } }
"""
SUBSET = r"""
max_batch_size: 4
input [ { name: "b" format: FORMAT_NCHW }, { name: "a" format: FORMAT_NHWC } ]
output [ { name: "difference" }, { name: "sum" } ]
parameters { key: "team" value { string_value: "é" } }
parameters { key: "no text" value { string_value: "\xff" } }
"""


def save(path, factor, shape=("n", "width")):
    write(path, times(factor, shape))


@pytest.fixture
def server(start_cpu_server, tmp_path):
    for version in (1, 3):
        save(tmp_path / f"times/{version}/model.onnx", version)
    (tmp_path / "times/config.pbtxt").write_text(CONFIG)
    (tmp_path / "times/labels.txt").write_text("cat\ndog\nowl\n")
    save(tmp_path / "rows/1/model.onnx", 2, ["n"])
    (tmp_path / "rows/config.pbtxt").write_text(RESHAPED)
    (tmp_path / "broken.onnx").write_bytes(b"\xff" * 9)
    return start_cpu_server("--model-dir", tmp_path)


@pytest.fixture
def peer(server):
    with kserve.connect(server) as client:
        wait_until(client.is_server_ready, "the models are loaded")
        yield client


def index(peer):
    return [(m.name, m.version, m.state) for m in peer.get_model_repository_index().models]


def test_the_highest_version_is_the_default_and_others_answer_by_number(peer):
    for asked, version in [("", 3), ("1", 1), ("3", 3)]:
        result = peer.infer("times", inputs(x=X), asked)
        assert result.get_response().model_version == str(version)
        same(result.as_numpy("y"), X * version)
    assert peer.get_model_metadata("times").versions == ["1", "3"]
    assert peer.get_model_metadata("times", "1").versions == ["1"]
    stats = peer.get_inference_statistics("times").model_stats
    assert [(each.version, each.inference_count) for each in stats] == [("1", 2), ("3", 4)]


def test_the_config_narrows_shapes_and_gives_labels(peer):
    about, config = peer.get_model_metadata("times"), peer.get_model_config("times").config
    assert (about.platform, about.inputs[0].shape) == ("onnxruntime_onnx", [-1, 3])
    assert (config.backend, config.max_batch_size, config.input[0].dims) == ("onnxruntime", 4, [3])
    with refused("INVALID_ARGUMENT", "[2,2]", "[-1,3]"):
        peer.infer("times", inputs(x=X[:, :2]))
    with refused("INVALID_ARGUMENT", "max_batch_size is 4"):
        peer.infer("times", inputs(x=np.ones((5, 3), np.float32)))
    result = peer.infer(
        "times", inputs(x=X * np.float32([[1], [-1]])), "1", wanted("y", class_count=1)
    )
    assert result.as_numpy("y").tolist() == [[b"2.000000:2:owl"], [b"-3.000000:0:cat"]]


def test_reshape(peer):
    config = peer.get_model_config("rows").config
    assert (config.input[0].dims, config.input[0].HasField("reshape")) == ([1], True)
    assert peer.get_model_metadata("rows").outputs[0].shape == [-1, 1, 1]
    same(peer.infer("rows", inputs(x=X[:, :1])).as_numpy("y"), 2 * X[:, :1, None])
    with refused("INVALID_ARGUMENT", "[-1,1]"):
        peer.infer("rows", inputs(x=X[0]))


def test_clients_see_what_the_config_lists_in_its_order(peer, tmp_path):
    like = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, ["n", 3])
    ops = {"sum": "Add", "inner": "Mul", "difference": "Sub"}
    nodes = [node(op, ["a", "b"], [name]) for name, op in ops.items()]
    both = model(nodes, dict.fromkeys("ab", like), dict.fromkeys(ops, like))
    write(tmp_path / "pair/1/model.onnx", both.SerializeToString())
    write(tmp_path / "pair/config.pbtxt", SUBSET)
    peer.load_model("pair")
    about, config = peer.get_model_metadata("pair"), peer.get_model_config("pair").config
    for ports in ([*about.inputs, *about.outputs], [*config.input, *config.output]):
        assert [each.name for each in ports] == ["b", "a", "difference", "sum"]
    formats = [model_config_pb2.ModelInput.Format.Name(each.format) for each in config.input]
    assert formats == ["FORMAT_NCHW", "FORMAT_NHWC"]
    assert {key: value.string_value for key, value in config.parameters.items()} == {"team": "é"}
    result = peer.infer("pair", inputs(a=3 * X, b=X))
    assert [each.name for each in result.get_response().outputs] == ["difference", "sum"]
    same(result.as_numpy("difference"), 2 * X)


@pytest.mark.parametrize("listed", ["", 'input { name: "x" } output { name: "y" }'])
def test_one_number_for_each_row_has_an_axis_of_its_own(peer, tmp_path, listed):
    write(tmp_path / "rows/config.pbtxt", f"max_batch_size: 4 {listed}")
    peer.load_model("rows")
    config = peer.get_model_config("rows").config
    assert config.input[0].dims == config.output[0].dims == [1]
    same(peer.infer("rows", inputs(x=X[:, :1])).as_numpy("y"), 2 * X[:, :1])


def test_a_timeout_applies_only_if_the_config_allows_it(peer, tmp_path):
    same(peer.infer("times", inputs(x=X), timeout=1).as_numpy("y"), 3 * X)
    allowed = "{ default_queue_policy { allow_timeout_override: true } }"
    write(tmp_path / "times/config.pbtxt", CONFIG.replace("{}", allowed))
    peer.load_model("times")
    with refused("DEADLINE_EXCEEDED"):
        peer.infer("times", inputs(x=X), timeout=1)


def test_a_load_fails_for_the_newest_version_but_not_for_an_outdated_one(peer, tmp_path):
    save(tmp_path / "times/2/model.onnx", 2, ["n", 7])
    peer.load_model("times")
    assert ("times", "2", "UNAVAILABLE") in index(peer)
    write(tmp_path / "times/config.pbtxt", CONFIG + "version_policy { specific { versions: 2 } }")
    with refused("INVALID_ARGUMENT", "times/2", "its dims are [3]"):
        peer.load_model("times")
    write(tmp_path / "times/config.pbtxt", CONFIG)
    save(tmp_path / "times/4/model.onnx", 4, ["n", 7])
    with refused("INVALID_ARGUMENT", "times/4"):
        peer.load_model("times")
    same(peer.infer("times", inputs(x=X)).as_numpy("y"), 3 * X)


def test_the_index_has_the_folders_models_and_the_clients(server, peer):
    server.client.load("echo", kserve.ECHO)
    ready = [("echo", "1"), ("rows", "1"), ("times", "1"), ("times", "3")]
    broken, *others = peer.get_model_repository_index().models
    assert (broken.name, broken.state, "ONNX" in broken.reason) == ("broken", "UNAVAILABLE", True)
    assert [(m.name, m.version, m.state) for m in others] == [(*m, "READY") for m in ready]
    assert not peer.is_model_ready("broken")
    stub = service_pb2_grpc.GRPCInferenceServiceStub(server.channel)
    models = stub.RepositoryIndex(service_pb2.RepositoryIndexRequest(ready=True)).models
    assert [(m.name, m.version) for m in models] == ready
    with refused("UNIMPLEMENTED", "repository_name"):
        stub.RepositoryIndex(service_pb2.RepositoryIndexRequest(repository_name="other"))


def test_unload_and_load(peer, tmp_path):
    peer.unload_model("times")
    peer.unload_model("times", unload_dependents=True)
    peer.unload_model("absent")
    assert not peer.is_model_ready("times")
    states = {
        (m.state, m.reason) for m in peer.get_model_repository_index().models if m.name == "times"
    }
    assert states == {("UNAVAILABLE", "unloaded")}
    with refused("FAILED_PRECONDITION", "unloaded"):
        peer.infer("times", inputs(x=X))
    save(tmp_path / "times/10/model.onnx", 10)
    save(tmp_path / "broken.onnx", 7)
    for name, factor in (("times", 10), ("broken", 7)):
        peer.load_model(name)
        same(peer.infer(name, inputs(x=X)).as_numpy("y"), X * factor)


def test_loads_that_fail_change_nothing(peer):
    before = index(peer)
    with refused("INVALID_ARGUMENT", '"broken"', "ONNX"):
        peer.load_model("broken")
    for name in ("absent", "../times", "times/1"):
        with refused("NOT_FOUND"):
            peer.load_model(name)
    for call in (peer.load_model, peer.unload_model):
        with refused("INVALID_ARGUMENT", "model_name is empty"):
            call("")
    with refused("UNIMPLEMENTED", '"config"'):
        peer.load_model("times", config='{"max_batch_size": 8}')
    with refused("UNIMPLEMENTED", "file:1/model.onnx"):
        peer.load_model("times", files={"file:1/model.onnx": b""})
    assert index(peer) == before


def test_without_a_folder_only_the_clients_programs_are_managed(start_cpu_server):
    server = start_cpu_server()
    server.client.load("echo", kserve.ECHO)
    with kserve.connect(server) as peer:
        peer.load_model("echo")
        assert index(peer) == [("echo", "1", "READY")]
        peer.unload_model("echo")
        assert index(peer) == []
        with refused("FAILED_PRECONDITION", "--model-dir"):
            peer.load_model("echo")
