"""Reloading --model-dir: what changes, what stays, and that no request fails meanwhile."""

import contextlib
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import safetensors.numpy

import tensord
from harness import PATIENCE, wait_until
from model_folder import X, factor_of, graph_times, states, status, times, wait_for_log, write
from tensord.v1 import tensor_service_pb2 as pb
from wire import MIB, OpenCall, chunked, request, runs


def loadings(client):
    return {(each.name, each.model_version): each.version for each in client.programs()}


def test_only_what_changed_is_loaded(serve, tmp_path):
    for path in ("same.onnx", "changed.onnx", "gone.onnx", "m/1/model.onnx", "m/2/model.onnx"):
        write(tmp_path / path, times(1))
    client = serve().client
    before = loadings(client)
    (tmp_path / "changed.onnx").write_bytes(times(2))
    (tmp_path / "gone.onnx").unlink()
    write(tmp_path / "new.json", graph_times(3))
    shutil.rmtree(tmp_path / "m/1")
    write(tmp_path / "m/10/model.onnx", times(10))
    assert list(states(client.reload_models())) == list(loadings(client))
    after = loadings(client)
    assert list(after) == [("changed", 1), ("m", 2), ("m", 10), ("new", 1), ("same", 1)]
    assert [key for key in after if after[key] == before.get(key)] == [("m", 2), ("same", 1)]
    assert [factor_of(client, name) for name in ("changed", "new", "m")] == [2, 3, 10]
    with pytest.raises(tensord.NotFoundError):
        client.program("gone")


def test_versions_answer_by_number(serve, tmp_path):
    for folder, factor in {"2": 2, "10": 10, "011": 11, "0": 1, "v12": 12}.items():
        write(tmp_path / f"m/{folder}/model.onnx", times(factor))
    server = serve()
    client = server.client
    assert [factor_of(client, "m", number) for number in (0, 2, 10)] == [10, 2, 10]
    following, pinned = client.program("m"), client.program("m", 10)
    write(tmp_path / "m/11/model.onnx", times(11))
    client.reload_models()
    assert (following(X)[0, 0], pinned(X)[0, 0]) == (11, 10)
    assert [each(X)[0, 0] for each in client.programs()] == [2, 10, 11]
    with pytest.raises(tensord.NotFoundError, match=r"no version 3 \(it serves 2, 10, 11\)"):
        client.program("m", 3)
    for fields in ({"program": "m", "model_version": -1}, {"op": "relu", "model_version": 2}):
        assert (
            "model_version is"
            in server.stub.Run.future(pb.RunRequest(**fields)).exception().details()
        )


def test_sighup_reloads_all_and_a_name_only_that_model(serve, tmp_path):
    server = serve()
    client = server.client
    write(tmp_path / "a.onnx", times(2))
    write(tmp_path / "b.onnx", times(3))
    assert states(client.reload_models("a")) == states(client.list_models()) == {("a", 1): "ready"}
    for name in ("c", "../a", "a.onnx"):
        with pytest.raises(tensord.NotFoundError, match="has no model"):
            client.reload_models(name)
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: len(client.programs()) == 2, "the signal has loaded the other")
    assert factor_of(client, "b") == 3


def test_without_a_folder_there_is_nothing_to_reload(server):
    assert server.client.list_models() == []
    with pytest.raises(tensord.FailedPreconditionError, match="without --model-dir"):
        server.client.reload_models()
    server.process.send_signal(signal.SIGHUP)
    wait_for_log(server, "there is no --model-dir to reload")
    assert server.health() == "SERVING"


@pytest.mark.parametrize(
    ("path", "broken", "mended"),
    [
        ("m/1/model.onnx", times(2)[:-20], times(2)),
        ("m/config.pbtxt", "max_batch_size: four", "max_batch_size: 4"),
        ("m/config.pbtxt", 'input { name: "z" }', ""),
        ("m.json", graph_times(2), None),
    ],
    ids=["model", "syntax", "signature", "twin"],
)
def test_a_broken_change_leaves_the_old_model_serving(serve, tmp_path, path, broken, mended):
    write(tmp_path / "m/1/model.onnx", times(1))
    server = serve()
    client = server.client
    write(tmp_path / path, broken)
    for _ in range(2):
        (found,) = client.reload_models()
        assert (found.state, found.HasField("error"), factor_of(client, "m")) == ("ready", True, 1)
    assert server.metrics()("tensord_models", state="stale") == 1
    wait_for_log(server, "failed to load, and serves as it was")
    (tmp_path / path).unlink() if mended is None else write(tmp_path / path, mended)
    (found,) = client.reload_models()
    assert (found.state, found.HasField("error")) == ("ready", False)
    assert factor_of(client, "m") == (2 if path.endswith("onnx") else 1)


@pytest.mark.parametrize("config", ["", "version_policy { latest { num_versions: 1 } }"])
def test_a_broken_new_version_does_not_become_the_default(serve, tmp_path, config):
    write(tmp_path / "m/1/model.onnx", times(1))
    write(tmp_path / "m/config.pbtxt", config)
    client = serve().client
    write(tmp_path / "m/2/model.onnx", b"half")
    assert states(client.reload_models()) == {("m", 1): "ready", ("m", 2): "failed"}
    assert factor_of(client, "m") == 1
    assert client.list_models()[0].HasField("error") == bool(config), "it should have gone"
    write(tmp_path / "m/2/model.onnx", times(2))
    assert len(client.reload_models()) == (1 if config else 2)
    assert factor_of(client, "m") == 2


@contextlib.contextmanager
def stalled_reload(server):
    """Meanwhile a reload waits for memory, for its first file that needs over 1 MiB of 16."""
    upload = runs(request(op="identity", inputs=[chunked(np.ones(14 * MIB, np.uint8))]))
    with OpenCall(server.stub.RunStream, upload):
        wait_until(lambda: server.metrics()("tensord_memory_used_bytes") > MIB, "it is admitted")
        reload = server.stub.ReloadModels.future(pb.ReloadModelsRequest(), PATIENCE)
        wait_until(lambda: server.metrics()("tensord_queue_depth", queue="admission"), "it waits")
        yield
    reload.result()


def test_tensors_that_are_still_loading_are_worth_a_retry(serve, tmp_path):
    server = serve("--max-memory", "16MiB")
    client = server.client
    write(tmp_path / "t.safetensors", safetensors.numpy.save({"w": np.ones(2 * MIB, bool)}))
    with stalled_reload(server):
        for read in (client.get, lambda name: client.run("shape", tensord.Ref(name))):
            with pytest.raises(tensord.UnavailableError, match="still loading"):
                read("t/w")
        for other in ("t", "tt/w"):
            with pytest.raises(tensord.NotFoundError):
                client.get(other)
    assert client.get("t/w").all()
    with pytest.raises(tensord.NotFoundError):
        client.get("t/absent")


def test_a_config_that_changes_during_a_load_is_read_again(serve, tmp_path):
    server = serve("--max-memory", "16MiB")
    large = onnx.load_from_string(times(2))
    large.doc_string = "x" * (2 * MIB)
    write(tmp_path / "m/1/model.onnx", large.SerializeToString())
    write(tmp_path / "m/config.pbtxt", "max_batch_size: 4")
    with stalled_reload(server):
        write(tmp_path / "m/config.pbtxt", "max_batch_size: 8 response_cache {}")
    assert server.client.program("m").max_batch == 8
    assert status(server.client, "m").ignored == ["response_cache"]


def test_a_folder_that_has_vanished_changes_nothing(serve, tmp_path):
    write(tmp_path / "models/m.onnx", times(2))
    client = serve(folder=tmp_path / "models").client
    shutil.rmtree(tmp_path / "models")
    with pytest.raises(tensord.FailedPreconditionError, match="No such file"):
        client.reload_models()
    assert factor_of(client, "m") == 2


def test_a_name_belongs_to_whoever_had_it_first(serve, tmp_path):
    write(tmp_path / "theirs.onnx", times(2))
    client = serve().client
    for change in (lambda: client.load("theirs", times(9)), lambda: client.unload("theirs")):
        with pytest.raises(tensord.FailedPreconditionError, match="belongs to a model of"):
            change()
    client.load("mine", times(3))
    write(tmp_path / "mine.onnx", times(4))
    client.reload_models()
    assert "a client loaded" in status(client, "mine").error.message
    (tmp_path / "mine.onnx").unlink()
    client.reload_models()
    assert [factor_of(client, name) for name in ("theirs", "mine")] == [2, 3]
    write(tmp_path / "mine.onnx", times(4))
    client.reload_models()
    client.unload("mine")
    client.reload_models()
    assert factor_of(client, "mine") == 4


def test_no_request_fails_during_reloads_and_memory_comes_back(serve, tmp_path):
    def publish(step):
        write(tmp_path / "file.onnx", times(step))
        write(tmp_path / f"m/{step}/model.onnx", times(step))
        shutil.rmtree(tmp_path / f"m/{step - 1}", ignore_errors=True)
        table = np.full((1 << 14, 3), step, np.float32)
        write(tmp_path / "t.safetensors", safetensors.numpy.save({"w": table}))

    write(tmp_path / "m/config.pbtxt", "max_batch_size: 16")
    publish(1)
    server = serve()
    client = server.client
    used = server.metrics()("tensord_memory_used_bytes")
    file, versioned = client.program("file"), client.program("m")
    calls = [
        lambda: file(X) / X,
        lambda: versioned(X) / X,
        lambda: versioned(X) / X,
        lambda: client.run("lookup_table", tensord.Ref("t/w"), [0, 16383]),
    ]
    seen = [[0] for _ in calls]
    over = threading.Event()

    def call_on(call, steps):
        while not over.is_set():
            (step,) = np.unique(call())
            steps.append(step)

    with ThreadPoolExecutor(len(calls)) as pool:
        callers = [pool.submit(call_on, *each) for each in zip(calls, seen, strict=True)]
        try:
            for step in range(2, 22):
                publish(step)
                assert {each.state for each in client.reload_models()} == {"ready"}
                wait_until(
                    lambda step=step: (
                        all(steps[-1] == step for steps in seen)
                        or any(caller.done() for caller in callers)
                    ),
                    "every caller has the new step",
                )
        finally:
            over.set()
        for caller in callers:
            caller.result()
    assert all(steps == sorted(steps) for steps in seen)
    wait_until(lambda: server.metrics()("tensord_memory_used_bytes") == used, "memory is as it was")
