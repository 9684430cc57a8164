"""What the names of a token file keep from each other, what they share, and what none can reach."""

import contextlib
import ctypes
import functools
import os

import numpy as np
import onnx
import pytest
from safetensors.numpy import save

import kserve
import tensord
from harness import PATIENCE, wait_until
from model_folder import X, factor_of, times, write
from tensord import Ref
from tensord.v1 import tensor_service_pb2 as pb
from token_holders import RIGHTS, bearer, connect_as, token_file, token_of  # noqa: F401
from wire import OpenCall

TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)


@pytest.fixture
def team(serve, connect_as, tmp_path):  # noqa: F811
    """A server with a model folder, and as its attributes a client for each name."""
    write(tmp_path / "tokens.toml", token_file())
    write(tmp_path / "models/double.onnx", times(2))
    write(tmp_path / "models/t.safetensors", save({"items": TABLE, "users": -TABLE}))
    server = serve("--token-file", tmp_path / "tokens.toml", folder=tmp_path / "models")
    for name in RIGHTS:
        setattr(server, name, connect_as(server, token_of(name)))
    return server


@contextlib.contextmanager
def denied(reason):
    with pytest.raises(tensord.PermissionDeniedError) as caught:
        yield
    assert caught.value.reason == reason


def headers(name):
    return dict(bearer(token_of(name)))


def names(client):
    return [each.name for each in client.list()]


def view_of(server, name):
    """All that the holder of that name can find out about "private"."""
    client, seen = getattr(server, name), []
    with kserve.connect(server) as peer:
        for ask in (
            lambda: names(client),
            lambda: [(each.name, each.version) for each in client.programs()],
            lambda: client.get("private"),
            lambda: client.get("privat"),
            lambda: client.run("neg", Ref("private")),
            lambda: client.explain("neg", Ref("private")),
            lambda: client.program("privat"),
            lambda: client.unload("private"),
            lambda: client.delete("private"),
            lambda: client.delete(prefix="p"),
            lambda: peer.is_model_ready("private", headers=headers(name)),
            lambda: peer.get_model_metadata("private", headers=headers(name)),
            lambda: peer.get_model_repository_index(headers=headers(name)),
            lambda: peer.get_inference_statistics(headers=headers(name)),
            lambda: peer.infer("private", kserve.inputs(x=X), headers=headers(name)),
        ):
            try:
                seen.append(str(ask()))
            except (tensord.TensordError, kserve.InferenceServerException) as error:
                seen.append(str(error))
    return seen


def test_what_one_name_does_changes_nothing_that_another_sees(team):
    before = view_of(team, "bob")
    team.ann.put("private", TABLE)
    team.ann.load("private", times(3))
    assert (factor_of(team.ann, "private"), factor_of(team.ann, "double")) == (3, 2)
    assert view_of(team, "bob") == before
    assert "private" not in team.metrics().text
    team.bob.put("private", [7])
    team.bob.load("private", times(4))
    np.testing.assert_array_equal(team.ann.get("private"), TABLE)
    assert (factor_of(team.ann, "private"), factor_of(team.bob, "private")) == (3, 4)
    with kserve.connect(team) as peer:
        (own,) = peer.get_inference_statistics("double", headers=headers("ann")).model_stats
    assert own.inference_count == 1
    assert view_of(team, "ann") != before


def test_versions_do_not_count_the_writes_of_others(team):
    first = team.bob.put("w", [1]).version
    team.ann.put("w", [1])
    assert team.bob.put("w", [1]).version > first + 2


def test_all_read_the_folder(team):
    for name in RIGHTS:
        client = getattr(team, name)
        assert names(client) == ["t/items", "t/users"]
        np.testing.assert_array_equal(client.run("lookup_table", Ref("t/items"), [2]), TABLE[2:3])
        assert factor_of(client, "double") == 2
        with pytest.raises(tensord.NotFoundError, match='did you mean "t/items"'):
            client.get("t/item")
        with pytest.raises(tensord.NotFoundError, match='did you mean "double"'):
            client.program("doubel")
    with kserve.connect(team) as peer:
        result = peer.infer("double", kserve.inputs(x=X), headers=headers("web"))
    kserve.same(result.as_numpy("y"), X * 2)


def test_pages_merge_ones_own_names_with_the_folders(team):
    for name in ("a", "t/j", "t/k", "z"):
        team.ann.put(name, [1])
    for size in (1, 2, 4):
        found, token = [], ""
        while token or not found:
            request = pb.ListTensorsRequest(page_size=size, page_token=token)
            page = team.stub.ListTensors(request, PATIENCE, bearer(token_of("ann")))
            found, token = found + [each.name for each in page.tensors], page.next_page_token
        assert found == ["a", "t/items", "t/j", "t/k", "t/users", "z"]


def test_none_changes_the_folders_names(team):
    row = np.zeros((1, 3), np.float32)
    for client in (team.ann, team.ops):
        for change in (
            functools.partial(client.put, "t/items", [1]),
            functools.partial(client.delete, "t/items"),
            functools.partial(client.run, "neg", [1], release="t/items"),
            functools.partial(
                client.run, "update_rows", Ref("t/items"), [0], row, store_as="t/items"
            ),
            functools.partial(client.load, "double", times(3)),
            functools.partial(client.unload, "double"),
        ):
            with denied("SHARED_NAME"):
                change()
    team.ann.run("identity", Ref("t/items"), store_as="t/mine")
    team.ann.run("update_rows", Ref("t/mine"), [0], row, store_as="t/mine")
    assert team.ann.delete(prefix="t/") == 1
    np.testing.assert_array_equal(team.bob.get("t/items"), TABLE)


def test_a_name_that_one_had_first_neither_blocks_the_folder_nor_is_lost(team, tmp_path):
    team.ann.put("late/w", [7.0])
    team.ann.load("triple", times(5))
    write(tmp_path / "models/late.safetensors", save({"w": np.ones(1)}))
    write(tmp_path / "models/triple.onnx", times(3))
    assert {each.state for each in team.ops.reload_models()} == {"ready"}
    assert (team.bob.get("late/w").item(), factor_of(team.bob, "triple")) == (1, 3)
    assert (team.ann.get("late/w").item(), factor_of(team.ann, "triple")) == (7, 5)
    assert names(team.ann) == ["late/w", "t/items", "t/users"]
    team.ann.delete("late/w")
    team.ann.unload("triple")
    assert (team.ann.get("late/w").item(), factor_of(team.ann, "triple")) == (1, 3)


def test_a_read_only_token_keeps_nothing_beyond_a_stream(team):
    for change in (
        lambda: team.web.put("w", [1]),
        lambda: team.web.run("neg", [1], store_as="w"),
        lambda: team.web.run("neg", [1], release="w"),
        lambda: team.web.delete("w"),
        lambda: team.web.delete(prefix="w"),
        lambda: team.web.load("m", times(3)),
        lambda: team.web.unload("m"),
    ):
        with denied("READ_ONLY_TOKEN"):
            change()
    with OpenCall(functools.partial(team.stub.RunStream, metadata=bearer(token_of("web")))) as call:
        assert not call.run(op="neg", inputs=[{"values": [1]}], store_as=["tmp/x"]).error.code
        assert call.run(op="neg", inputs=[{"ref": "tmp/x"}]).outputs
        refused = call.run(op="neg", inputs=[{"ref": "tmp/x"}], store_as=["x"])
        assert refused.error.reason == "READ_ONLY_TOKEN"
    assert names(team.web) == ["t/items", "t/users"]


def test_only_an_admin_reloads_and_unloads_the_folders_models(team):
    with denied("NOT_ADMIN"):
        team.ann.reload_models()
    with kserve.connect(team) as peer:
        for change in (peer.load_model, peer.unload_model):
            with kserve.refused("PERMISSION_DENIED", "admin"):
                change("double", headers=headers("ann"))
        team.ann.load("mine", times(3))
        peer.load_model("mine", headers=headers("ann"))
        peer.unload_model("mine", headers=headers("ann"))
        assert [each.name for each in team.ann.programs()] == ["double"]
        peer.unload_model("double", headers=headers("ops"))
        assert not peer.is_model_ready("double", headers=headers("ann"))
        peer.load_model("double", headers=headers("ops"))
    assert factor_of(team.ann, "double") == 2


@contextlib.contextmanager
def watching(folder):
    """Yields a function that tells whether anything in the folder has been opened or made."""
    opened, created = 0x20, 0x100
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), "rb", buffering=0) as events:
        assert libc.inotify_add_watch(events.fileno(), bytes(folder), opened | created) > 0
        yield lambda: events.read(4096) is not None


def with_external_factor(location):
    model = onnx.load_from_string(times(1))
    (factor,) = model.graph.initializer
    factor.ClearField("raw_data")
    factor.data_location = onnx.TensorProto.EXTERNAL
    factor.external_data.add(key="location", value=str(location))
    return model.SerializeToString()


def test_no_name_or_model_reaches_a_file_outside_the_folder(team, tmp_path):
    outside, models = tmp_path / "outside", tmp_path / "models"
    write(outside / "m.onnx", times(9))
    write(outside / "data", np.float32(9).tobytes())
    for name, setting in {
        "labels": 'output { name: "y" label_filename: "link" }',
        "warm": 'model_warmup { name: "w" inputs { key: "x" value '
        '{ data_type: TYPE_FP32 dims: [1, 3] input_data_file: "link" } } }',
        "data": "",
    }.items():
        write(models / name / "1/model.onnx", times(1) if setting else with_external_factor("link"))
        write(models / name / "config.pbtxt", setting)
        (models / name / "warmup").mkdir()
        for place in (".", "warmup", "1"):
            (models / name / place / "link").symlink_to(outside / "data")
    with watching(outside) as touched, kserve.connect(team) as peer:
        failures = [each for each in team.ops.reload_models() if each.state == "failed"]
        assert ["symbolic link" in each.error.message for each in failures] == [True] * 3
        for name in ("../outside/m", "../outside/m.onnx", "../outside", str(outside / "m.onnx")):
            with pytest.raises(tensord.NotFoundError):
                team.ops.reload_models(name)
            with kserve.refused("NOT_FOUND"):
                peer.load_model(name, headers=headers("ops"))
            with pytest.raises(tensord.NotFoundError):
                team.ops.get(name)
            team.ops.put(name, [1])
        files = {"file:../../outside/new": b"x"}
        with kserve.refused("UNIMPLEMENTED"):
            peer.load_model("double", headers=headers("ops"), config="{}", files=files)
        with kserve.refused("FAILED_PRECONDITION"):
            peer.register_system_shared_memory("r", "../outside/data", 4, headers=headers("ops"))
        for location in (outside / "data", "../outside/data"):
            with pytest.raises(tensord.UnimplementedError, match="external data"):
                team.ops.load("m", with_external_factor(location))
        assert not touched()
        (outside / "data").read_bytes()
        wait_until(touched, "the watch notices a read")
