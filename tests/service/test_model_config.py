"""config.pbtxt: the settings that apply, those that are ignored, and those that are refused."""

import numpy as np
import pytest
from google.protobuf import text_format
from safetensors.numpy import save
from tritonclient.grpc import model_config_pb2

from model_folder import factor_of, states, status, times, wait_for_log, write
from onnx_models import model, node

TUNED = """
# A comment.
name: "m"
platform: "onnxruntime_onnx"
max_batch_size: 8
input [ { name: "x" data_type: TYPE_FP32 format: FORMAT_NONE dims: [ 3 ] } ]
output [ { name: "y", data_type: TYPE_FP32, dims: -1 } ]
instance_group [ { count: 2 kind: KIND_CPU rate_limiter { resources [ { name: "r" count: 1 } ] } } ]
dynamic_batching {
  preferred_batch_size: [ 4, 8 ]
  max_queue_delay_microseconds: 100
  default_queue_policy { timeout_action: DELAY }
  priority_queue_policy [ { key: 1 value { max_queue_size: 2 } } ]
}
optimization {
  graph { level: -1 }
  cuda { graph_spec [ { input [ { key: "x" value { dim: [ 3 ] } } ] } ] }
  execution_accelerators {
    gpu_execution_accelerator [ { name: "tensorrt" parameters [ { key: "a" value: "b" } ] } ]
  }
}
parameters [
  { key: "intra_op_thread_count" value: { string_value: "1" } },
  { key: "precision" value: { string_value: "tf32" } }
]
model_repository_agents { agents [ { name: "checksum" } ] }
model_transaction_policy { decoupled: false }
response_cache { enable: true }
metric_tags [ { key: "team" value: "search" } ]
"""
IGNORED = [
    "dynamic_batching.default_queue_policy.timeout_action",
    "dynamic_batching.max_queue_delay_microseconds",
    "dynamic_batching.preferred_batch_size",
    "dynamic_batching.priority_queue_policy",
    "instance_group.count",
    "instance_group.rate_limiter",
    "metric_tags",
    "model_repository_agents",
    "optimization",
    "parameters.intra_op_thread_count",
    "response_cache",
]


def add(folder, name, config, versions=(1,), onnx=None):
    write(folder / name / "config.pbtxt", config)
    for version in versions:
        write(folder / name / f"{version}/model.onnx", onnx or times(version))


@pytest.mark.parametrize(
    "saved",
    [
        TUNED,
        "\ufeff" + TUNED.replace("\n", "\r\n"),
        TUNED.replace("\n", "\r"),
        TUNED.replace("A comment", "é").encode("latin-1"),
    ],
    ids=["plain", "windows", "cr", "latin-1"],
)
def test_a_tuned_config_applies_and_the_rest_is_named(serve, tmp_path, saved):
    text_format.Parse(TUNED, model_config_pb2.ModelConfig())  # It is one that Triton would read.
    add(tmp_path, "m", saved)
    server = serve()
    assert status(server.client, "m").ignored == IGNORED
    wait_for_log(server, "ignores these settings of config.pbtxt: " + ", ".join(IGNORED))
    program = server.client.program("m")
    assert (program.max_batch, program.device, program.precision) == (8, "cpu", "tf32")
    assert factor_of(server.client, "m") == 1


def test_version_policy_file_name_and_absent_gpu(serve, tmp_path):
    add(tmp_path, "all", "version_policy: { all: {} }", (1, 2))
    add(tmp_path, "latest", "version_policy: { latest: { num_versions: 2 } }", (1, 9, 10))
    add(tmp_path, "some", "version_policy: { specific: { versions: [3, 1, 4] } }", (1, 2, 3))
    add(tmp_path, "named", 'default_model_filename: "net.bin"')
    write(tmp_path / "named/1/net.bin", times(7))
    add(tmp_path, "gpu", "instance_group [{ kind: KIND_GPU gpus: [1] }] max_batchsize: 2")
    client = serve().client
    found = states(client.list_models())
    assert found.pop(("some", 4)) == "failed"
    assert set(found.values()) == {"ready"}
    served = {name: [number for each, number in found if each == name] for name, _ in found}
    assert served == {"all": [1, 2], "latest": [9, 10], "some": [1, 3], "named": [1], "gpu": [1]}
    assert [factor_of(client, name) for name in ("some", "named", "gpu")] == [3, 7, 1]
    ignored = ["instance_group.gpus", "instance_group.kind", "max_batchsize"]
    assert status(client, "gpu").ignored == ignored


def warmup(value, more=""):
    return f'model_warmup [{{ name: "w" {more} inputs [{{ key: "x" value {{ {value} }} }}] }}]'


REFUSED = [
    ("max_batch_size 8", "config.pbtxt: line 1, column 16: "),
    ('input { name: "x" data_type: TYPE_FLOAT }', "TYPE_FLOAT"),
    ("name: \u201cm\u201d", "line 1, column 7"),
    ("a {" * 5000, "too deep"),
    ("#" * 300000, "at most 256 KiB"),
    ("max_batch_size: 1".encode("utf-16"), "save it as UTF-8"),
    ('name: "other"', 'name is "other"'),
    (r'name: "\xff"', "name is "),
    ('backend: "python"', 'backend is "python"'),
    ('platform: "tensorrt_plan"', 'platform is "tensorrt_plan"'),
    ('ensemble_scheduling { step [ { input_map { key: "a" value: "b" } } ] }', "no ensembles"),
    ("sequence_batching { control_input [ { control [ {} ] } ] }", "lacks sequence_batching"),
    ("batch_input [ { kind: BATCH_ELEMENT_COUNT } ]", "lacks batch_input"),
    ("model_transaction_policy { decoupled: true }", "decoupled"),
    ('input { name: "x" allow_ragged_batch: true }', "allow_ragged_batch"),
    ('input { name: "x" data_type: TYPE_STRING }', "TYPE_STRING"),
    ("max_batch_size: -1", "max_batch_size is -1"),
    ('input { name: "xx" }', 'no such input; did you mean "x"'),
    ('input { name: "x" format: 7 }', "no format 7"),
    (r'output { name: "y" label_filename: "\xff" }', "not UTF-8"),
    ('output { name: "x" }', "no such output"),
    ('input [ { name: "x" }, { name: "x" } ]', "listed twice"),
    ('input { name: "x" data_type: TYPE_INT64 }', "int64, but the model has float32[n,3]"),
    ('input { name: "x" dims: [3] }', "give every axis"),
    ('max_batch_size: 2 output { name: "y" dims: [-1, 3] }', "leave the first axis out"),
    ('max_batch_size: 2 input { name: "x" dims: [4] }', "its dims are [4]"),
    ('input { name: "x" dims: [-2, 3] }', "-2"),
    ('input { name: "x" dims: [5] reshape { shape: [2, 3] } }', "as many elements"),
    ('output { name: "y" label_filename: "absent" }', "No such file"),
    ('output { name: "y" label_filename: "../m0/config.pbtxt" }', "its own folder"),
    ('default_model_filename: "../../m0/1/model.onnx"', "within a version's folder"),
    ("version_policy { latest {} }", "at least one version"),
    ('parameters { key: "precision" value { string_value: "int4" } }', "must be one of"),
    ('model_warmup { name: "w" }', 'input "x" is missing'),
    (warmup("dims: [1, 4] zero_data: true"), "but the program takes float32[n,3]"),
    (warmup("dims: [3] zero_data: true", "batch_size: 2"), "its batch_size is 2"),
    (warmup("dims: [100000000000, 3] zero_data: true"), "--max-memory"),
    (warmup('dims: [1, 3] input_data_file: "../config.pbtxt"'), "its own folder"),
]


def test_what_cannot_be_honoured_fails_that_model(serve, tmp_path):
    for i, (config, _) in enumerate(REFUSED):
        add(tmp_path, f"m{i}", config)
    add(tmp_path, "fixed", "max_batch_size: 4", onnx=times(1, (2, 3)))
    found = {each.name: each for each in serve().client.list_models()}
    assert {each.state for each in found.values()} == {"failed"}
    assert "its first axis must take any size" in found["fixed"].error.message
    for i, (_, cause) in enumerate(REFUSED):
        assert cause in found[f"m{i}"].error.message


def test_a_warmup_runs_on_its_own_data(serve, tmp_path):
    nodes = [node("Div", ["six", "x"], ["y"])]
    divide = model(nodes, "x", "y", {"six": np.array(6, np.int32)}).SerializeToString()
    samples = {
        "zeros": "zero_data: true",
        "random": "random_data: true",
        "sound": 'input_data_file: "x"',
        "with_zero": 'input_data_file: "x"',
        "short": 'input_data_file: "x"',
    }
    for name, source in samples.items():
        entry = warmup(f"data_type: TYPE_INT32 dims: [2] {source}", "batch_size: 3 count: 2")
        add(tmp_path, name, f"max_batch_size: 4 {entry}", onnx=divide)
    for name, values in {"sound": [2, 3], "with_zero": [2, 0], "short": [2]}.items():
        write(tmp_path / name / "warmup/x", np.array(values, np.int32).tobytes())
    client = serve().client
    errors = {each.name: each.error for each in client.list_models() if each.state != "ready"}
    assert "has 4 bytes, but int32[2] takes 8" in errors.pop("short").message
    reasons = {name: error.reason for name, error in errors.items()}
    assert reasons == {"zeros": "VALUE_OUT_OF_RANGE", "with_zero": "VALUE_OUT_OF_RANGE"}


@pytest.mark.emulated_only("needs two GPUs")
def test_models_and_mapped_tensors_on_the_emulated_gpus(start_server, tmp_path):
    groups = {
        "": "{ kind: KIND_GPU }, { kind: KIND_CPU }",
        "cuda": "{ kind: KIND_GPU }",
        "cuda:1": "{ kind: KIND_GPU gpus: [1] }",
    }
    for i, group in enumerate(groups.values()):
        add(tmp_path, f"m{i}", f"instance_group [{group}]", (2,))
    add(tmp_path, "absent", "instance_group { kind: KIND_GPU gpus: [7] }")
    table = np.arange(1 << 15, dtype=np.float32).reshape(-1, 4)
    write(tmp_path / "t.safetensors", save({"w": table}))
    client = start_server("--model-dir", tmp_path, program="tensord-emulated").client
    client.reload_models()
    for i, device in enumerate(groups):
        assert (client.program(f"m{i}").device, factor_of(client, f"m{i}")) == (device, 2)
    assert status(client, "absent").error.reason == "NO_SUCH_DEVICE"
    rows = client.run("lookup_table", client.array("t/w"), [8191, 0], device="cuda:0")
    np.testing.assert_array_equal(rows, table[[8191, 0]])
