# ruff: noqa: F401, F811
"""The asyncio client; and threads, Ctrl-C and the terminal for the blocking one."""

import asyncio
import concurrent.futures
import inspect
import os
import pty
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensord
from front import connect, front
from harness import PATIENCE, ROOT, environment, wait_until
from tensord import Client, Graph, Node
from tensord._calls import programs
from tensord.aio import AsyncClient
from wire import MIB

LARGE = np.arange(2 * MIB, dtype=np.int32)

# One of each kind of gRPC call.
CALLS = ["c.info()", "c.run('identity', [1])", "c.put('x', LARGE)", "c.run('identity', LARGE)"]


def test_both_clients_have_the_same_calls():
    def public(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    def parameters(function):
        return list(inspect.signature(function).parameters.values())

    assert public(Client) == public(AsyncClient) >= {"run", "put", "get", "reload_models"}
    for name in public(Client) - {"last_timing"}:
        assert parameters(getattr(Client, name)) == parameters(getattr(AsyncClient, name))
        assert inspect.iscoroutinefunction(getattr(AsyncClient, name)) == (name != "trace")
    assert parameters(tensord.connect) == parameters(tensord.aio.connect)


def test_a_session_under_asyncio(server):
    async def session():
        async with tensord.aio.connect(server.address, timeout=PATIENCE) as c:
            w = await c.put("w", np.eye(3, dtype=np.float32))
            assert (await c.run("lookup_table", w, [2])).tolist() == [[0, 0, 1]]
            assert c.last_timing.compute_us > 0
            assert (await (w * 2).sum(axis=0).numpy()).tolist() == [2, 2, 2]
            assert (await c.run("scale", w[0] + 1, scale=2)).tolist() == [4, 2, 2]
            assert (await (await c.put("v", w[1] * 5)).numpy()).tolist() == [0, 5, 0]
            big = await c.run("identity", LARGE[::-1], store_as="big")
            np.testing.assert_array_equal(await big.numpy(), LARGE[::-1])
            assert [each.name for each in await c.list()] == ["big", "v", "w"]
            assert await c.delete(big, w, "v") == 3

            program = await c.load("p", Graph("x", [Node("scale", "x", "y", scale=2)]))
            assert (await program(np.float32([1]))).tolist() == [2]
            await c.unload(program)
            with pytest.raises(tensord.NotFoundError, match="p"):
                await c.program("p")

            results = await asyncio.gather(*(c.run("scale", [i], scale=2) for i in range(100)))
            assert np.concatenate(results).tolist() == list(range(0, 200, 2))

    asyncio.run(session())


def test_connect_needs_the_loop(server):
    with pytest.raises(RuntimeError, match="inside the loop"):
        tensord.aio.connect(server.address)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("by_closing", [False, True])
def test_cancelling_a_task_cancels_its_call(front, call, by_closing):
    async def session():
        async with tensord.aio.connect(front.address) as c:
            front.faults[:] = ["silent"]
            task = asyncio.create_task(eval(call, {"c": c, "LARGE": LARGE}))
            await asyncio.to_thread(wait_until, lambda: front.calls, "the call arrives")
            if by_closing:
                await c.close()
            else:
                task.cancel()
            with pytest.raises(tensord.CancelledError if by_closing else asyncio.CancelledError):
                await task
            await asyncio.to_thread(wait_until, lambda: front.abandoned, "the call is cancelled")
            if not by_closing:
                assert await c.list() == []

    asyncio.run(session())


@pytest.mark.parametrize("call", CALLS)
def test_closing_ends_a_call_that_has_barely_begun(server, call):
    async def session():
        async with tensord.aio.connect(server.address) as c:
            task = asyncio.create_task(eval(call, {"c": c, "LARGE": LARGE}))
            await asyncio.sleep(0)
        with pytest.raises(tensord.CancelledError):
            await task

    asyncio.run(session())


def test_a_model_that_cannot_be_read_whole_is_not_loaded(connect, server, monkeypatch):
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Neg", "x", "y")], "g", [x], [y])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)])
    c = connect(server.address)
    c.unload(c.load("p", model))

    def pieces():
        yield model.SerializeToString()
        raise OSError("the disk failed")

    monkeypatch.setattr(programs, "onnx_pieces", lambda source: (MIB, pieces))
    with pytest.raises(OSError, match="the disk failed"):
        c.load("p", model)
    assert c.programs() == []


def test_threads_share_a_client(client):
    def work(number):
        for size in (3, 3, MIB // 2, 3):
            x = np.full(size, number, np.int32)
            np.testing.assert_array_equal(client.run("scale", x, scale=2), 2 * x)
            np.testing.assert_array_equal(client.put(f"x{number}", x).numpy(), x)

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert client.last_timing.compute_us == 0, "this thread has run nothing"


@pytest.mark.parametrize("call", CALLS)
def test_closing_ends_another_threads_call(front, call):
    front.faults[:] = ["silent"]
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        with tensord.connect(front.address, timeout=PATIENCE) as c:
            result = pool.submit(eval, call, {"c": c, "LARGE": LARGE})
            wait_until(lambda: front.calls, "the call arrives")
        with pytest.raises(tensord.CancelledError):
            result.result()


def python(address, script, **streams):
    start = f"import sys, numpy as np, tensord\naddress = {address!r}\n"
    env = environment({"PYTHONPATH": str(ROOT / "client/python"), "TERM": "xterm"})
    return subprocess.Popen([sys.executable, "-uc", start + script], env=env, **streams)


def is_waiting(process):
    """Interrupted in the instant that it starts a call, grpcio loses the means to cancel it."""
    for _ in range(5):
        time.sleep(0.01)
        tasks = Path(f"/proc/{process.pid}/task").iterdir()
        try:
            if any(") S " not in (task / "stat").read_text() for task in tasks):
                return False
        except (FileNotFoundError, ProcessLookupError):
            return False
    return True


def test_ctrl_c_cancels_the_call_and_leaves_the_client_usable(front):
    script = f"""
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
c, LARGE = tensord.connect(address), np.ones(1 << 21)
for call in {CALLS}:
    try:
        eval("lambda: " + call)()
    except KeyboardInterrupt:
        print("interrupted")
        input()
print(c.run("scale", [2], scale=2), c.list())
"""
    front.faults[:] = ["silent"] * len(CALLS)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with python(front.address, script, text=True, bufsize=1, **pipes) as process:
        try:
            for count in range(1, len(CALLS) + 1):
                wait_until(lambda n=count: len(front.calls) == n, "the call arrives", PATIENCE)
                wait_until(lambda: is_waiting(process), "the client waits for its reply")
                process.send_signal(signal.SIGINT)
                assert process.stdout.readline() == "interrupted\n"
                wait_until(lambda n=count: len(front.abandoned) == n, "the call is cancelled")
                process.stdin.write("\n")
            output, errors = process.communicate(timeout=PATIENCE)
            assert (output, process.returncode) == ("[4] []\n", 0)
            assert "Traceback" not in errors
        finally:
            process.kill()


TRANSFERS = r"""
x = np.ones(64 << 20, np.uint8)
tensord.connect(address, progress=False).put("unseen", x)
c = tensord.connect(address)
c.put("small", [1]).numpy()
c.put("big\x1b[31m", x).numpy()
"""


def test_a_terminal_gets_a_progress_bar(server):
    master, terminal = pty.openpty()
    with python(server.address, TRANSFERS, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        with open(master, "rb", buffering=0) as screen, pytest.raises(OSError, match="Errno 5"):  # noqa: PT012
            while True:
                shown += screen.read(4096)
    assert process.returncode == 0
    lines = [line for line in shown.decode().split("\r\x1b[K") if line]
    bar = r"(\w+) big\?\[31m \[[#-]{24}\] +\d+% of 64 MiB, [\d,]+ MiB/s"
    assert {re.fullmatch(bar, line)[1] for line in lines} == {"sending", "receiving"}
    assert shown.endswith(b"\r\x1b[K")


def test_a_pipe_gets_no_progress_bar(server):
    with python(server.address, TRANSFERS, stderr=subprocess.PIPE) as process:
        assert process.stderr.read() == b""
    assert process.returncode == 0
