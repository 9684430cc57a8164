"""--model-dir at the start: what is loaded, what is reported, and when the server is ready."""

import json
import os
import subprocess

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tensord
from harness import PATIENCE, environment, wait_until, with_free_ports
from model_folder import X, factor_of, graph_times, states, status, times, wait_for_log, write
from onnx_models import graph, model, node


def test_files_become_programs(serve, tmp_path):
    write(tmp_path / "two.onnx", times(2))
    write(tmp_path / "three.v1.ONNX", times(3))
    write(tmp_path / "four.json", graph_times(4))
    write(tmp_path / "five.json", graph_times(5, maxBatch=8, device="cpu", precision="tf32"))
    write(tmp_path / "six.json", "\ufeff" + graph_times(6).replace("\n", "\r\n"))
    write(tmp_path / "seven/1/model.json", graph_times(7))
    for other in (".hidden.onnx", "README.md", "notes/a.txt", os.fsdecode(b"\xff.onnx")):
        write(tmp_path / other, times(1))
    server = serve()
    client = server.client
    names = ["two", "three.v1", "four", "five", "six", "seven"]
    assert states(client.list_models()) == {(name, 1): "ready" for name in names}
    assert [factor_of(client, name) for name in names] == [2, 3, 4, 5, 6, 7]
    five = client.program("five")
    assert (five.max_batch, five.device, five.precision) == (8, "cpu", "tf32")
    assert (status(client, "seven").path, status(client, "two").kind) == (
        "seven/1/model.json",
        "program",
    )
    assert client.last_timing.compute_us > 0
    assert client.last_timing.joined_runs == 0
    wait_for_log(server, '"README.md", which is no model')


def test_broken_models_are_reported_and_the_others_serve(serve, tmp_path):
    broken = {
        "empty.onnx": (b"", "it is empty"),
        "cut.onnx": (times(np.ones((2000, 3)))[:9000], "its 9000 bytes are cut short"),
        "lfs.onnx": ("version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        "latin.onnx": (b"\xef\xbb\xbf\xe9\xff", "it is text"),
        "odd.onnx": (model([node("Odd", ["x"], ["y"])], "x", "y").SerializeToString(), "Odd"),
        "typo.json": (graph_times(1).replace('"op"', '"opp"'), "opp"),
        "request.json": (graph_times(1, max_batches=2), "max_batches"),
        "named.json": (graph_times(1, name="other"), 'name is "other"'),
        "precise.json": (graph_times(1, precision="int4"), "must be one of"),
        "wide.json": (graph_times(1).encode("utf-16"), "save it as UTF-8"),
        "deep.json": ('{"nodes":[{"attrs":{"a":' + "[" * 5000, "deep"),
        "blank.json": ("{}", "no graph"),
        "flat/model.onnx": (times(1), "1/model.onnx"),
        "hollow/1/notes.txt": ("", "hollow/1/model.onnx: it cannot be read: No such file"),
        "twin.onnx": (times(1), '"twin.onnx" has the same name'),
    }
    for path, (content, _) in broken.items():
        write(tmp_path / path, content)
    causes = {path.split("/")[0].split(".")[0]: cause for path, (_, cause) in broken.items()}
    write(tmp_path / "twin.json", graph_times(1))
    os.mkfifo(tmp_path / "pipe.onnx")
    (tmp_path / "dangling.json").symlink_to("nowhere")
    causes |= {"pipe": "it is a pipe", "dangling": "No such file"}
    write(tmp_path / "good.onnx", times(2))

    server = serve()
    assert factor_of(server.client, "good") == 2
    for name, cause in causes.items():
        found = status(server.client, name)
        assert (found.state, cause in found.error.message) == ("failed", True), found
        with pytest.raises(tensord.FailedPreconditionError) as refusal:
            server.client.program(name)
        assert (refusal.value.reason, cause in str(refusal.value)) == ("MODEL_NOT_READY", True)
        wait_for_log(server, found.error.message)
    metrics = server.metrics()
    assert metrics("tensord_models", state="failed") == len(causes)
    assert metrics("tensord_models", state="ready") == 1


def test_a_failed_trial_is_no_broken_model(serve, tmp_path):
    pairs = json.loads(graph_times(1))
    pairs["inputs"][0]["shape"] = [-1]
    pairs["nodes"][0] |= {"op": "reshape", "attrs": {"shape": [-1, 2]}}
    write(tmp_path / "pairs.json", json.dumps(pairs))
    server = serve()
    wait_for_log(server, "will serve without a trial run")
    np.testing.assert_array_equal(server.client.program("pairs")(X.ravel()), X.reshape(3, 2))


def test_the_server_is_live_but_not_ready_during_a_load_and_can_stop(start_cpu_server, tmp_path):
    write(tmp_path / "early.onnx", times(2))
    write(tmp_path / "slow/1/model.onnx", times(3))
    sample = 'inputs { key: "x" value { dims: [1, 3] zero_data: true } }'
    write(tmp_path / "slow/config.pbtxt", f"model_warmup {{ count: 4000000000 {sample} }}")
    server = start_cpu_server("--model-dir", tmp_path)
    client = server.client
    wait_until(lambda: status(client, "early").state == "ready", "the first model serves")
    assert factor_of(client, "early") == 2
    assert status(client, "slow").state == "loading"
    assert server.health() == server.health("tensord.v1.TensorService") == "NOT_SERVING"
    with pytest.raises(tensord.UnavailableError, match="still loading") as refusal:
        client.program("slow")
    assert refusal.value.reason == "MODEL_LOADING"

    waiting = server.stub.ReloadModels.future(tensord.v1.tensor_service_pb2.ReloadModelsRequest())
    wait_until(lambda: server.metrics()("tensord_open_calls") == 1, "the reload waits")
    server.terminate()
    assert "shutting down" in waiting.exception(PATIENCE).details()
    assert server.wait() == 0


def test_a_model_that_does_not_fit_fails_alone_and_one_that_nearly_fills_memory_loads(
    serve, tmp_path
):
    def lookup(rows):
        table = np.arange(rows * 256, dtype=np.float32).reshape(rows, 256)
        nodes = [node("Gather", ["table", "ids"], ["y"])]
        return model(nodes, {"ids": np.zeros(1, np.int64)}, "y", {"table": table})

    write(tmp_path / "large.onnx", lookup(17 << 10).SerializeToString())
    for version in (1, 2):
        write(tmp_path / f"snug/{version}/model.onnx", lookup(13 << 10).SerializeToString())
    client = serve("--max-memory", "16MiB").client
    assert "--max-memory" in status(client, "large").error.message
    assert [each.model_version for each in client.programs()] == [2], "the highest goes first"
    assert client.program("snug")([13000])[0, 5] == 13000 * 256 + 5


def test_large_tensors_are_found_wherever_a_file_has_them(serve, tmp_path, rng):
    a, b, c, d = rng.standard_normal((4, 2000), np.float32)
    mask = rng.integers(0, 2, 5000).astype(bool)
    typed = helper.make_tensor("d", onnx.TensorProto.FLOAT, d.shape, d)
    branch = graph([node("Add", ["ab", "c"], ["abc"])], [], ["abc"], {"c": c})
    nodes = [
        node("Constant", [], ["b"], value=numpy_helper.from_array(b)),
        node("Add", ["a", "b"], ["ab"]),
        node("If", ["go"], ["sum"], then_branch=branch, else_branch=branch),
        node("Mul", ["sum", "d"], ["y"]),
        node("Not", ["mask"], ["z"]),
    ]
    whole = model(nodes, {"go": np.array(True)}, "yz", {"a": a, "d": typed, "mask": mask})
    whole.doc_string = "x" * 5000
    write(tmp_path / "m.onnx", whole.SerializeToString())
    y, z = serve().client.program("m")(np.array(True))
    np.testing.assert_array_equal(y, (a + b + c) * d)
    np.testing.assert_array_equal(z, ~mask)


def external(**entries):
    loaded = onnx.load_from_string(times([0, 0, 0]))
    (tensor,) = loaded.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return loaded.SerializeToString()


NINES = np.full(3, 9, np.float32).tobytes()


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_as_onnx_saves_it(serve, tmp_path, rng, one_file):
    w, b = rng.standard_normal((2, 3, 3), np.float32)
    nodes = [node("Mul", ["x", "w"], ["h"]), node("Add", ["h", "b"], ["y"])]
    for path in (tmp_path / "flat.onnx", tmp_path / "nested/1/model.onnx/model.onnx"):
        path.parent.mkdir(parents=True, exist_ok=True)
        saved = model(nodes, {"x": w}, "y", {"w": w, "b": b})
        options = {"all_tensors_to_one_file": one_file, "location": "weights.bin"}
        onnx.save(saved, path, save_as_external_data=True, size_threshold=0, **options)
        assert w.tobytes() not in path.read_bytes()
    client = serve().client
    for name in ("flat", "nested"):
        np.testing.assert_allclose(client.program(name)(w), w * w + b, rtol=1e-6)


def test_external_data_must_lie_within_the_models_folder(serve, tmp_path):
    folder = tmp_path / "models"
    write(tmp_path / "secret", NINES)
    write(folder / "link2/secret", NINES)
    refused = {
        "up": ({"location": "../../../secret"}, 'has ".."'),
        "absolute": ({"location": tmp_path / "secret"}, "is an absolute path"),
        "link": ({"location": "out"}, "symbolic link"),
        "linked_folder": ({"location": "top/secret"}, "symbolic link"),
        "zero": ({"location": "data\0x"}, "zero byte"),
        "pipe": ({"location": "pipe"}, "it is a pipe"),
        "missing": ({"location": "absent"}, "No such file"),
        "nowhere": ({}, "has no location"),
        "beyond": ({"location": "data", "offset": 5}, "but the file has only 16"),
        "wrapping": ({"location": "data", "offset": 2**64 - 4}, "but the file has only 16"),
        "negative": ({"location": "data", "offset": -4}, "must be a whole number"),
        "short": ({"location": "data", "length": 8}, "holds 8 bytes"),
    }
    for name, (entries, _) in {
        **refused,
        "good": ({"location": "./data", "offset": 4}, ""),
    }.items():
        write(folder / name / "1/model.onnx", external(**entries))
        write(folder / name / "1/data", bytes(4) + NINES)
        (folder / name / "1/out").symlink_to("../../link2/secret")
        (folder / name / "1/top").symlink_to(tmp_path)
        os.mkfifo(folder / name / "1/pipe")
    client = serve(folder=folder).client
    assert factor_of(client, "good") == 9
    for name, (_, cause) in refused.items():
        assert cause in status(client, name).error.message, name


def test_a_kubernetes_volume_loads_and_follows_its_links(serve, tmp_path):
    def publish(stamp, factor):
        write(tmp_path / stamp / "flat.onnx", external(location="data"))
        write(tmp_path / stamp / "data", np.full(3, factor, np.float32).tobytes())
        write(tmp_path / stamp / "deep/1/model.onnx", times(factor))
        (tmp_path / "..next").symlink_to(stamp)
        (tmp_path / "..next").replace(tmp_path / "..data")

    publish("..2026_01", 2)
    for name in ("flat.onnx", "data", "deep"):
        (tmp_path / name).symlink_to(f"..data/{name}")
    client = serve().client
    assert [factor_of(client, name) for name in ("flat", "deep")] == [2, 2]
    publish("..2026_02", 3)
    client.reload_models()
    assert [factor_of(client, name) for name in ("flat", "deep")] == [3, 3]


def test_the_folder_may_come_from_a_variable_or_the_config_file(start_cpu_server, tmp_path):
    write(tmp_path / "m/two.onnx", times(2))
    write(tmp_path / "tensord.toml", f'model-dir = "{tmp_path / "m"}"')
    for server in (
        start_cpu_server(env={"TENSORD_MODEL_DIR": str(tmp_path / "m")}),
        start_cpu_server("--config", tmp_path / "tensord.toml"),
    ):
        assert states(server.client.reload_models()) == {("two", 1): "ready"}


def test_a_missing_folder_stops_the_start(bin_dir, tmp_path):
    flags = with_free_ports(["--devices", "cpu", "--model-dir", tmp_path / "absent"])
    ended = subprocess.run(
        [bin_dir / "tensord", *flags],
        capture_output=True,
        text=True,
        env=environment(),
        timeout=PATIENCE,
        check=False,
    )
    assert ended.returncode == 1
    assert "absent: it cannot be read: No such file" in ended.stderr
