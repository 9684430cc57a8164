# ruff: noqa: F401, F811
"""Routing keys, lost names and writing to every replica, in Python and with tensorctl.

tests/deploy/test_proxy.py has the same behind real proxies.
"""

import asyncio
import json
import os
import pickle
import socket
import subprocess

import numpy as np
import pytest
import safetensors.numpy

import tensord
from command_line import Ctl
from front import Front, certify, connect
from harness import PATIENCE, wait_until
from model_folder import X, times, write
from tensord import Graph, Node, Ref, _routing

pytestmark = pytest.mark.release_only

NAME = "replicas.test"
IPS = ["127.0.0.2", "127.0.0.3", "127.0.0.4"]
DOUBLE = Graph("x", [Node("scale", "x", "y", scale=2)])


def fill(folder):
    safetensors.numpy.save_file({"w": X}, folder / "shared.safetensors")
    write(folder / "double.onnx", times(2))
    return folder


@pytest.fixture(scope="module")
def pair(start_module_server, tmp_path_factory):
    """Two servers of one model folder."""
    folder = fill(tmp_path_factory.mktemp("models"))
    servers = [start_module_server("--devices", "cpu", "--model-dir", folder) for _ in range(2)]
    wait_until(lambda: all(each.health() == "SERVING" for each in servers), "they are ready")
    return servers


@pytest.fixture
def front(pair):
    with Front(pair[0]) as proxy:
        yield proxy
    for server in pair:
        server.client.delete("w", "v", "brief", "gone", "shared/mine")


@pytest.fixture
def ctl(bin_dir, front, tmp_path):
    ctl = Ctl(bin_dir, front.address, tmp_path)
    ctl.env["HOME"] = str(tmp_path)
    return ctl


def keys_of_runs(front):
    """Since the last time."""
    keys = [key for call, key in zip(front.calls, front.keys, strict=True) if "Run" in call]
    front.calls.clear()
    front.keys.clear()
    return keys


def test_by_default_only_the_calls_that_need_it_have_the_key(connect, front):
    c = connect(front.address)
    w, shared, double = c.put("w", X), c.array("shared/w"), c.program("double")
    assert set(front.keys) == {"default"}
    body = Graph([], [Node("neg", "t", "y")], ["y"], constants={"t": w})
    branch = [Node("if", "c", "y", then_branch=body, else_branch=body)]
    for key, calls in {
        None: [
            lambda: c.run("neg", X),
            lambda: c.run("neg", shared),
            lambda: c.run(double, X),
            lambda: c.run("neg", shared.latest() + 1),
        ],
        "default": [
            lambda: c.run("neg", w),
            lambda: c.run(double, w),
            lambda: c.run(branch, c=True),
            lambda: c.run("neg", X, store_as="v"),
            lambda: c.run("neg", X, release="v"),
            lambda: c.run("neg", shared.pinned()),
            lambda: c.run("neg", shared + 1),
            lambda: c.run("neg", w.latest() + 1),
        ],
    }.items():
        for number, call in enumerate(calls):
            call()
            assert keys_of_runs(front) == [key], number


def test_the_folder_is_listed_once_and_the_instance_once_for_many_stores(
    connect, front, monkeypatch
):
    monkeypatch.setattr(_routing, "INSTANCE_SECONDS", PATIENCE)
    c = connect(front.address)
    for _ in range(3):
        c.run("neg", c.put("w", X))
        c.run("neg", Ref("shared/w"))
    assert [front.calls.count(call) for call in ("ListModels", "GetServerInfo")] == [1, 1]


def test_a_name_that_only_looks_like_the_folders_is_found(connect, front, pair, ctl):
    pair[0].client.put("shared/mine", [1])
    front.choose = lambda key: pair[0 if key else 1]
    assert connect(front.address).run("neg", Ref("shared/mine")).tolist() == [-1]
    assert ctl("run", "neg", "@shared/mine").out == "[-1]\n"
    assert keys_of_runs(front) == [None, "default"] * 2


def test_a_chosen_key_goes_with_every_call_and_an_empty_one_with_none(connect, front, monkeypatch):
    monkeypatch.setenv("TENSORD_ROUTING_KEY", "from-the-environment")
    for options, key in [
        ({}, "from-the-environment"),
        ({"routing_key": "mine"}, "mine"),
        ({"routing_key": ""}, None),
        ({"metadata": {"tensord-routing-key": "by-hand"}}, "by-hand"),
    ]:
        front.keys.clear()
        c = connect(front.address, **options)
        c.run("neg", c.put("w", X) + 1)
        c.run("neg", X)
        c.ops("neg")
        assert set(front.keys) == {key}
    for bad in ("a b", "é", "k" * 257, b"bytes"):
        with pytest.raises((ValueError, TypeError), match="routing key"):
            connect(front.address, routing_key=bad)


def test_tensorctl_sends_the_same_keys(ctl, front):
    ctl("put", "w", "[[1.0,2,3]]")
    assert set(front.keys) == {"default"}
    for words, key in [
        (["neg", "[1]"], None),
        (["neg", "@shared/w"], None),
        (["-p", "double", "[[1,2,3]]"], None),
        (["-p", "double", "@w"], "default"),
        (["neg", "[1]", "--store", "v"], "default"),
        (["neg", "[1]", "--routing-key", "mine"], "mine"),
        (["neg", "@w", "--no-routing-key"], None),
    ]:
        ctl("run", *words)
        assert keys_of_runs(front) == [key], words
    ctl("run", "neg", "[1]", env={"TENSORD_ROUTING_KEY": "from-the-environment"})
    assert keys_of_runs(front) == ["from-the-environment"]
    for words in (["a b"], [""], ["k", "--no-routing-key"], ["k", "--all-replicas"]):
        assert "routing" in ctl("ls", "--routing-key", *words, code=2).err


def test_lost_is_told_from_deleted_expired_and_never_stored(connect, front, pair):
    c = connect(front.address)
    w, program = c.put("w", X), c.load("p", DOUBLE)
    c.put("v", X)
    c.put("brief", X, idle_seconds=60)
    c.put("gone", X)
    c.delete(prefix="go")
    pair[0].client.delete("v", "brief")

    def message(name):
        with pytest.raises(tensord.NotFoundError) as caught:
            c.get(name)
        assert (type(caught.value), caught.value.reason) == (
            tensord.NotFoundError,
            "TENSOR_NOT_FOUND",
        )
        return str(caught.value)

    assert "on this same server, and has been deleted" in message("v")
    assert "on this same server, and has expired or been deleted" in message("brief")

    front.choose = lambda key: pair[1]
    assert "stored" not in message("never") + message("gone")
    for call in [
        lambda: c.get(w),
        lambda: c.array("w"),
        lambda: c.run("neg", w),
        lambda: c.run("neg", w + 1),
        lambda: getattr(c, "wait", lambda done: done)((w + 1).keep()),
        lambda: getattr(c, "wait", lambda done: done)((w + 1).numpy()),
    ]:
        with pytest.raises(tensord.LostError, match="the tensor 'w' is lost") as caught:
            call()
        assert (caught.value.reason, caught.value.subject) == ("TENSOR_LOST", "w")
        assert all(each.client.info().instance in str(caught.value) for each in pair)
    with pytest.raises(tensord.LostError, match="load it again") as caught:
        c.run(program, X)
    assert caught.value.reason == "PROGRAM_LOST"

    c.put("w", X)
    pair[1].client.delete("w")
    assert "on this same server" in message("w")


def test_a_stream_that_a_proxy_resets_is_a_lost_connection(connect, front, ctl):
    c = connect(front.address)
    for read in (lambda: c.run("neg", X), lambda: ctl("ls")):
        front.faults[:] = ["reset"]
        read()
        assert front.faults == []
    front.faults[:] = ["reset"] * 2
    with pytest.raises(tensord.UnavailableError, match="the connection was lost"):
        c.put("w", X)
    assert "may have taken effect" in ctl("put", "w", "[1]", code=5).err


def test_a_traced_function_loads_its_lost_program_again(front, pair):
    with tensord.connect(front.address) as c:
        triple = c.trace(lambda x: x * 3)
        triple(X)
        front.choose = lambda key: pair[1]
        np.testing.assert_array_equal(triple(X), X * 3)


def test_a_later_tensorctl_knows_what_an_earlier_one_stored(ctl, front, pair, tmp_path):
    for name in ("w", "v", "gone"):
        ctl("put", name, "[1]")
    ctl("run", "neg", "[1]", "--store", "brief", "--idle", "1m")
    ctl("load", "q", '[{"op":"constant","attrs":{"value_int":1},"outputs":["y"]}]')
    ctl("rm", "gone")
    pair[0].client.delete("v", "brief")
    assert "this same server, and has been deleted" in ctl("get", "v", code=4).err
    assert "has expired or been deleted" in ctl("get", "brief", code=4).err

    front.choose = lambda key: pair[1]
    assert 'the tensor "w" is lost' in ctl("get", "w", code=4).err
    for words, reason in [
        (["neg", "@w"], "TENSOR_LOST"),
        (["-p", "q"], "PROGRAM_LOST"),
        (["neg", "@gone"], "TENSOR_NOT_FOUND"),
        (["neg", "@never"], "TENSOR_NOT_FOUND"),
        (["neg", "@w", "--token", "of-another-namespace"], "TENSOR_NOT_FOUND"),
    ]:
        assert json.loads(ctl("run", *words, "--json", code=4).err)["error"]["reason"] == reason

    notes = tmp_path / ".local/state/tensord/stored"
    assert notes.stat().st_mode & 0o077 == 0
    notes.write_bytes(b"\xff\t\t\0\n" * 9)
    assert "lost" not in ctl("get", "w", code=4).err
    ctl("put", "w", "[1]")
    ctl("put", "w", "[1]", env={"HOME": str(notes)})


@pytest.fixture(scope="module")
def pems(tool, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pems")
    for name, issuer in [("ca", None), (NAME, "ca")]:
        certify(tool("openssl"), folder, name, issuer)
    return folder


@pytest.fixture
def fleet(start_cpu_server, tmp_path, pems):
    """Three servers with TLS, on one port of three addresses."""
    port, servers = 0, []
    for number, ip in enumerate(IPS):
        folder = tmp_path / f"models-{number}"
        folder.mkdir()
        flags = ["--tls-cert", pems / f"{NAME}.pem", "--tls-key", pems / f"{NAME}.key"]
        server = start_cpu_server("--listen", f"{ip}:{port}", "--model-dir", folder, *flags)
        port = server.address.rpartition(":")[2]
        server.client.close()
        tls = tensord.Tls(pems / "ca.pem", server_name=NAME)
        server.client = tensord.connect(server.address, tls=tls, timeout=PATIENCE, token="")
        servers.append(server)
    return servers


@pytest.fixture
def headless(fleet, monkeypatch):
    """An address whose host has those three, one of them twice, and one of IPv6."""

    def look_up(host, port, **options):
        if host != NAME:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(0, 0, 0, "", (ip, port)) for ip in ["::1", *reversed(IPS), IPS[0]]]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return fleet[0].address.replace(IPS[0], NAME)


@pytest.fixture(params=["blocking", "asyncio"])
def on_replicas(request, pems):
    """`on_replicas(address, lambda replicas: ...)` makes that call with each kind of client."""

    def call(address, action, **options):
        options = {"tls": tensord.Tls(pems / "ca.pem"), "retries": 0, "timeout": PATIENCE} | options

        async def awaiting():
            async with tensord.aio.connect_replicas(address, **options) as replicas:
                return await action(replicas)

        if request.param == "asyncio":
            return asyncio.run(awaiting())
        with tensord.connect_replicas(address, **options) as replicas:
            return action(replicas)

    return call


def test_python_writes_to_every_address(on_replicas, headless, fleet, tmp_path):
    addresses = [each.address for each in fleet]
    assert list(on_replicas(headless, lambda r: r.put("w", X))) == addresses
    on_replicas(headless, lambda r: r.update_rows("w", [1], -X[:1]))
    on_replicas(headless, lambda r: r.run("scale", Ref("w"), bias=1, store_as="w"))
    os.mkfifo(pipe := tmp_path / "pipe")
    write(tmp_path / "model", times(2))
    with subprocess.Popen(["cp", tmp_path / "model", pipe]):
        on_replicas(headless, lambda r: r.load("p", pipe))
    for server in fleet:
        assert server.client.program("p")(Ref("w")).tolist() == [[4, 6, 8], [0, -2, -4]]
    on_replicas(headless, lambda r: r.unload("p"))
    assert on_replicas(headless, lambda r: r.delete("w")) == dict.fromkeys(addresses, 1)
    assert [each.client.list() + each.client.programs() for each in fleet] == [[]] * 3

    write(tmp_path / "models-0/new.onnx", times(3))
    write(tmp_path / "models-1/new.onnx", "no model")
    fleet[2].stop()
    fleet[2].wait()
    with pytest.raises(tensord.ReplicasError, match="2 of 3 replicas failed") as caught:
        on_replicas(headless, lambda r: r.reload_models())
    error = pickle.loads(pickle.dumps(caught.value))
    assert [model.state for model in error.results[addresses[0]]] == ["ready"]
    assert "'new' did not load" in str(error.errors[addresses[1]])
    assert isinstance(error.errors[addresses[2]], tensord.UnavailableError)
    assert all(address in str(error) for address in addresses)


def test_bad_addresses_and_arguments_for_replicas(on_replicas, headless, fleet, pems):
    with pytest.raises(tensord.UnavailableError, match="cannot find the replicas of other"):
        on_replicas("other.test:1", lambda r: r.delete("w"))
    wrong = tensord.Tls(pems / "ca.pem", server_name="other.test")
    with pytest.raises(tensord.ReplicasError, match="3 of 3"):
        on_replicas(headless, lambda r: r.delete("w"), tls=wrong)
    with pytest.raises(TypeError, match="a name and then an array"):
        on_replicas(headless, lambda r: r.put(X, "w"))
    for bad in ([], NAME, f"{headless},", f"{NAME}:0", "https://a:1"):
        with pytest.raises(ValueError, match=r"empty|host:port"):
            on_replicas(bad, lambda r: r.delete("w"))


def test_tensorctl_writes_to_a_list_of_addresses(bin_dir, fleet, pems, tmp_path):
    addresses = [each.address for each in fleet]
    plain = Ctl(bin_dir, ",".join([*addresses, addresses[0]]), tmp_path)

    def ctl(*words, **options):
        tls = ["--tls-ca", pems / "ca.pem", "--tls-server-name", NAME]
        return plain(*words, "--all-replicas", "--retries", 0, *tls, **options)

    np.save(tmp_path / "x.npy", X)
    write(tmp_path / "double.onnx", times(2))
    told = ctl("put", "w", "x.npy").out
    assert told.splitlines() == [f"{address}: stored @w: float32[2,3]" for address in addresses]
    ctl("run", "update_rows", "@w", "[1]", "[[7,8,9]]", "--store", "w")
    ctl("load", "p", "double.onnx")
    for server in fleet:
        assert server.client.program("p")(Ref("w")).tolist() == [[2, 4, 6], [14, 16, 18]]
    sums = ctl("run", "reduce_sum", "@w", "--json").json()
    assert [each["result"]["text"] for each in sums] == ["[[30.]]"] * 3
    ctl("unload", "p")

    fleet[1].client.delete("w")
    removed = ctl("rm", "w", code=4)
    assert removed.out == f"{addresses[0]}: deleted 1 tensor\n{addresses[2]}: deleted 1 tensor\n"
    assert f"{addresses[1]}: there is no tensor" in removed.err
    assert removed.err.endswith("1 of 3 replicas failed\n")

    os.mkfifo(tmp_path / "pipe")
    for words in (["put", "w", "-"], ["load", "p", "pipe"], ["run", "-g", "-"]):
        assert "can be read only once" in ctl(*words, code=2).err
    assert "no -o" in ctl("run", "neg", "[1]", "-o", "y.npy", code=2).err
    assert "HOST:PORT" in ctl("ls", "-a", f"{addresses[0]},", code=2).err
    assert [each.client.list() + each.client.programs() for each in fleet] == [[]] * 3

    fleet[0].stop()
    fleet[0].wait()
    write(tmp_path / "models-1/new.onnx", "no model")
    outcomes = ctl("reload", "--json", code=5).json()
    assert [each["address"] for each in outcomes] == addresses
    reasons = [each["error"] and each["error"]["reason"] for each in outcomes]
    assert reasons == ["NOT_CONNECTED", "BAD_MODEL", None]


def test_tensorctl_writes_to_every_address_of_a_name(bin_dir, fleet, pems, tmp_path):
    write(tmp_path / "hosts", "".join(f"{ip} {NAME}\n" for ip in ["::1", *IPS]))
    write(tmp_path / "nsswitch.conf", "hosts: files\n")
    script = 'for f in hosts nsswitch.conf; do mount --bind $f /etc/$f || exit; done; exec "$@"'
    under = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run([*under, "true"], cwd=tmp_path, capture_output=True, check=False).returncode:
        pytest.skip("a hosts file of its own needs a mount namespace")
    ctl = Ctl(bin_dir, fleet[0].address.replace(IPS[0], NAME), tmp_path)
    options = {"under": under, "env": {"PATH": os.environ["PATH"], "RESOLV_MULTI": "on"}}
    ctl("put", "w", "[5]", "--all-replicas", "--tls-ca", pems / "ca.pem", **options)
    assert [each.client.get("w").tolist() for each in fleet] == [[5]] * 3
    unknown = ctl("ls", "--all-replicas", "-a", "other.test:1", code=5, **options)
    assert "cannot find the replicas of other.test:1" in unknown.err
