"""tensorctl and its library on the wire: TLS, tokens, retries, broken transfers, memory."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

import grpc
import numpy as np
import pytest

from command_line import Ctl
from harness import PATIENCE, wait_until
from mock_server import mock_server, refuse
from tensord.v1 import tensor_service_pb2 as pb

MIB = 1 << 20
UNAVAILABLE = grpc.StatusCode.UNAVAILABLE


@pytest.fixture
def against(bin_dir, tmp_path):
    """`against(Method=generator, ...)` returns a Ctl for such a mock."""
    with contextlib.ExitStack() as mocks:
        yield lambda *credentials, **methods: Ctl(
            bin_dir, mocks.enter_context(mock_server(*credentials, **methods)), tmp_path
        )


def head(size):
    return pb.GetTensorResponse(tensor={"dtype": "uint8", "shape": [size], "chunked": True})


def chunk(size):
    return pb.GetTensorResponse(chunk=bytes(size))


def no_tensors(*_):
    yield pb.ListTensorsResponse()


def test_a_token_comes_from_a_flag_a_file_or_the_environment(against, tmp_path):
    def guarded(_, context):
        if dict(context.invocation_metadata()).get("authorization") != "Bearer s3cret":
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong token")
        yield pb.ListTensorsResponse()

    ctl = against(ListTensors=guarded)
    (tmp_path / "token").write_text("s3cret\r\n")
    ctl("ls", "--token", "s3cret", env={"TENSORD_TOKEN": "old"})
    ctl("ls", "--token-file", "token")
    ctl("ls", env={"TENSORD_TOKEN": "s3cret"})
    assert "wrong token" in ctl("ls", code=9).err
    assert "s3cret" not in ctl("ls", "--token", "s3cret\n", code=2).err


def test_tls_checks_the_server_and_can_prove_the_client(against, tool, tmp_path):
    def certify(name):
        command = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
        command += f" -addext subjectAltName=DNS:{name} -keyout {name}.key -out {name}.pem"
        subprocess.run([tool("openssl"), *command.split()], cwd=tmp_path, check=True)
        return (tmp_path / f"{name}.key").read_bytes(), (tmp_path / f"{name}.pem").read_bytes()

    theirs, ours = certify("server"), certify("client")
    trusting = ["ls", "--retries", 0, "--tls-ca", "server.pem", "--tls-server-name", "server"]
    ctl = against(grpc.ssl_server_credentials([theirs]), ListTensors=no_tensors)
    ctl(*trusting)
    ctl("ls", "--retries", 0, code=5)
    assert re.search("(?i)verif", ctl(*trusting[:3], "--tls", *trusting[5:], code=5).err)
    assert re.search("(?i)name", ctl(*trusting[:-1], "other", code=5).err)
    assert "not PEM" in ctl("ls", "--tls-ca", "server.key", code=2).err
    assert "together" in ctl("ls", "--tls-cert", "client.pem", code=2).err

    ctl = against(grpc.ssl_server_credentials([theirs], ours[1], True), ListTensors=no_tensors)
    ctl(*trusting, "--tls-cert", "client.pem", "--tls-key", "client.key")
    ctl(*trusting, code=5)
    ctl(*trusting, "--tls-cert", "client.pem", "--tls-key", "server.key", code=5)


@pytest.mark.parametrize("nothing_ran", [True, False])
@pytest.mark.parametrize(
    ("line", "method", "changes"),
    [
        ("ls", "ListTensors", False),
        ("get x", "GetTensor", False),
        ("run neg 1", "RunStream", False),
        ("explain neg 1 --store y", "RunStream", False),
        ("run neg 1 --store y", "RunStream", True),
        ("run neg 1 --release y", "RunStream", True),
        ("put x 1", "PutTensor", True),
        ("rm x", "DeleteTensors", True),
        ("load m []", "LoadProgram", True),
        ("unload m", "UnloadProgram", True),
    ],
)
def test_only_safe_calls_are_repeated(against, line, method, changes, nothing_ran):
    calls = []

    def unavailable(requests, context):
        calls.append(list(requests))
        if nothing_ran:
            refuse(context, UNAVAILABLE, "busy", "OVERLOADED")
        yield context.abort(UNAVAILABLE, "gone")

    outcome = against(**{method: unavailable})(*line.split(), "--retries", 1, code=5)
    unsafe = changes and not nothing_ran
    assert len(calls) == (1 if unsafe else 2)
    assert ("may have taken effect" in outcome.err) == unsafe


def test_a_refused_upload_starts_again_from_its_first_byte(against, tmp_path, rng):
    x = rng.integers(0, 255, 3 * MIB + 5, np.uint8)
    np.save(tmp_path / "x.npy", x)
    (tmp_path / "m.onnx").write_bytes(x.tobytes())
    received = []

    def second_time(field, reply):
        def method(requests, context):
            received.append(b"".join(getattr(request, field) for request in requests))
            if len(received) % 2:
                refuse(context, UNAVAILABLE, "busy", "OVERLOADED")
            yield reply

        return method

    ctl = against(
        PutTensor=second_time("chunk", pb.PutTensorResponse(tensor={"dtype": "uint8"})),
        LoadProgram=second_time("onnx", pb.LoadProgramResponse()),
    )
    ctl("put", "x", "x.npy")
    ctl("load", "m", "m.onnx")
    assert received == [x.tobytes()] * 4


def test_a_call_waits_for_a_server_that_is_starting(bin_dir, start_cpu_server, tmp_path):
    address = f"unix:{tmp_path}/s"
    ctl = Ctl(bin_dir, address, tmp_path)
    assert "No such file" in ctl("health", code=5).err
    with (
        ctl.start("health", "--wait", PATIENCE) as health,
        ctl.start("put", "x", "1", "--retries", 30) as put,
    ):
        time.sleep(0.2)
        server = start_cpu_server("--listen", address)
        assert (health.wait(PATIENCE), put.wait(PATIENCE)) == (0, 0)
    assert server.client.get("x") == 1


def test_a_draining_server_is_not_healthy(bin_dir, start_cpu_server, tmp_path):
    server = start_cpu_server("--drain-delay", "30s")
    server.terminate()
    wait_until(lambda: server.health() == "NOT_SERVING", "it drains")
    assert Ctl(bin_dir, server.address, tmp_path)("health", code=5).out == "NOT_SERVING\n"
    server.process.kill()
    server.wait()


def test_silence_ends_with_the_timeouts(against):
    def silent(_, context):
        wait_until(lambda: not context.is_active(), "the client leaves")
        yield pb.ListTensorsResponse()

    ctl = against(ListTensors=silent)
    assert "within 1s" in ctl("ls", "--timeout", "1", code=6).err
    with socket.create_server(("127.0.0.1", 0)) as mute:
        flags = ["-a", f"127.0.0.1:{mute.getsockname()[1]}", "--retries", 0]
        assert "no answer within 50ms" in ctl("ls", *flags, "--connect-timeout", "50ms", code=5).err


@pytest.mark.parametrize(
    ("replies", "cause"),
    [
        ([], "ends too early"),
        ([head(10), chunk(9)], "ends too early"),
        ([head(10), chunk(11)], "1 bytes too many"),
        ([head(10), chunk(10), chunk(1)], "past its end"),
        ([head(-1)], "broken"),
        ([pb.GetTensorResponse(tensor={"dtype": "int8", "shape": [2], "data": b"1"})], "1 bytes"),
        ([pb.GetTensorResponse(tensor={"dtype": "int3"})], 'no dtype "int3"'),
    ],
)
def test_a_broken_reply_leaves_the_old_file(against, tmp_path, replies, cause):
    (tmp_path / "y.npy").write_text("old")
    ctl = against(GetTensor=lambda *_: iter(replies))
    assert cause in ctl("get", "x", "-o", "y.npy", code=1).err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"y.npy": "old"}


def bytes_written(process):
    return int(re.search(r"wchar: (\d+)", Path(f"/proc/{process.pid}/io").read_text())[1])


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL, "server"])
def test_an_interrupted_download_leaves_the_old_file(against, tmp_path, ending):
    over = threading.Event()
    calls = []

    def half(_, context):
        calls.append(context)
        yield from [head(16 * MIB), *[chunk(MIB)] * 8]
        over.wait(PATIENCE)
        context.abort(UNAVAILABLE, "gone")

    (tmp_path / "y.npy").write_text("old")
    with against(GetTensor=half).start(
        "get", "x", "-o", "y.npy", under=["env", "--default-signal=INT"]
    ) as process:
        wait_until(lambda: bytes_written(process) > 4 * MIB, "part of the file is written")
        over.set() if ending == "server" else process.send_signal(ending)
        assert process.wait(PATIENCE) == (5 if ending == "server" else -ending)
    over.set()
    assert len(calls) == 1
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"y.npy": "old"}


def test_the_death_of_a_real_server_leaves_the_old_file(bin_dir, start_cpu_server, tmp_path):
    server = start_cpu_server()
    server.client.put("x", np.zeros(64 * MIB, np.uint8))
    (tmp_path / "y.npy").write_text("old")
    # The first result goes to a pipe that is not read, which holds the transfer halfway.
    words = ["run", "split", "@x", "--split", f"{MIB},-1", "--format", "npy"]
    with Ctl(bin_dir, server.address, tmp_path).start(*words, "-o", "-", "-o", "y.npy") as process:
        process.stdout.read(1000)
        server.process.kill()
        server.wait()
        _, err = process.communicate(timeout=PATIENCE)
    assert (process.returncode, b"lost the connection" in err) == (5, True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"y.npy": "old"}


def test_progress_shows_only_on_a_terminal(against, tmp_path):
    def slow_get(*_):
        yield head(8 * MIB)
        for _ in range(8):
            yield chunk(MIB)
            time.sleep(0.15)

    def slow_put(requests, _):
        for _ in requests:
            time.sleep(0.02)
        yield pb.PutTensorResponse(tensor={"dtype": "uint8"})

    ctl = against(GetTensor=slow_get, PutTensor=slow_put)
    code, shown = ctl.on_terminal("get", "x", "-o", "y.npy")
    assert code == 0
    assert re.search(r"\rreceiving \d\d% \[#+ +\] \d MiB of 8 MiB, ", shown)
    assert re.search(r"\r +\r$", shown), "the line is cleared"
    assert ctl("get", "x", "-o", "y.npy").err == ""
    assert ctl.on_terminal("get", "x", "-o", "y.npy", "--quiet") == (0, "")
    assert ctl.on_terminal("put", "x", "[1]") == (0, "")
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.uint8, (80 * MIB,))
    assert "\rsending " in ctl.on_terminal("put", "x", "x.npy")[1]


@pytest.mark.release_only
def test_a_file_larger_than_memory_streams_both_ways(bin_dir, start_cpu_server, tmp_path):
    limit = 128 * MIB
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.int32, (2 * limit // 4,))
    x[::100_003] = np.arange(len(x[::100_003]))
    x.flush()
    ctl = Ctl(bin_dir, start_cpu_server().address, tmp_path)

    # The limit counts the stacks of gRPC's threads too, and it starts more on more cores.
    confine = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    confine += ["prlimit", f"--stack={MIB}", f"--data={limit}"]
    ctl("put", "x", "x.npy", under=confine)
    assert ctl("get", "x", under=confine).out == "[0 0 0 ... 0 0 0]\n"
    ctl("run", "add", "@x", "x.npy", "-o", "y.npy", under=confine)
    assert np.array_equal(np.load(tmp_path / "y.npy", "r"), 2 * x)
    assert "out of memory" in ctl("bench", "neg", "x.npy", under=confine, code=7).err
    for path in tmp_path.glob("*.npy"):
        path.unlink()
