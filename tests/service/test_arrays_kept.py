"""Results that stay on the server without a name, and when they go."""

import concurrent.futures
import gc
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import tensord
from harness import PATIENCE, ROOT, environment, wait_until
from tensord import xp

MIB = 1 << 20


@pytest.fixture
def client(server):
    with tensord.connect(server.address, timeout=PATIENCE) as client:
        yield client
    holds(server, 0)


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def kept(client, value=1):
    """Of one mebibyte."""
    return (xp.arange(MIB // 8, device=client) * value).keep()


def holds(server, mebibytes):
    def used():
        return server.metrics()("tensord_memory_used_bytes") // MIB

    wait_until(lambda: used() == mebibytes, f"the server holds {mebibytes} MiB")


@pytest.mark.usefixtures("no_collector")
def test_it_lives_as_long_as_an_expression_reads_it(server, client):
    x = kept(client)
    assert (repr(x), x.name, x.device) == ("RemoteArray(<kept>, int64, shape=(131072,))", "", "cpu")
    assert client.list() == []
    later = x[x > 5][:2] + 1
    del x
    assert later.tolist() == [7, 8]
    holds(server, 1)
    del later
    holds(server, 0)


@pytest.mark.usefixtures("no_collector")
def test_a_loop_holds_only_its_last_state(server, client):
    x = kept(client)
    for _ in range(50):
        x = (x + 1).keep()
    holds(server, 1)
    assert np.array_equal(x.numpy(), np.arange(MIB // 8) + 50)


def test_it_outlives_what_it_was_computed_from(client):
    w = client.put("w", [1, -2, 3])
    positive, total = tensord.keep(w[w > 0], w.sum())
    client.delete(w)
    assert positive.shape == (2,)
    assert (positive * total).store("result").tolist() == [2, 6]
    client.delete("result")


def test_large_arrays_go_both_ways(client, rng):
    a, b = rng.random((2, 700_001))
    x = xp.asarray(a, device=client).keep()
    total, empty, difference = tensord.compute(x + b, x[:0], x - b)
    assert np.array_equal([total, difference], [a + b, a - b])
    assert empty.shape == (0,)


@pytest.mark.usefixtures("no_collector")
def test_a_failed_run_loses_nothing(server, client):
    x = kept(client)
    stale = client.put("stale", 1)
    client.put("stale", 2)
    with pytest.raises(tensord.AbortedError):
        (kept(client) + stale).keep()
    client.delete("stale")
    with pytest.raises(tensord.InvalidArgumentError):
        (x[x * 2] + np.ones(MIB // 8)).keep()
    with pytest.raises(tensord.InvalidArgumentError):
        client.run("softmax", x * 2.0, axis=3)
    server.process.send_signal(signal.SIGSTOP)
    try:
        os.waitid(os.P_PID, server.process.pid, os.WSTOPPED | os.WNOWAIT)
        with pytest.raises(tensord.DeadlineExceededError):
            (x + 1).keep(timeout=0.05)
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert int(x[7]) == 7
    holds(server, 1)


def test_a_timeout_may_be_lifted(server):
    with tensord.connect(server.address, timeout=1e-9) as client:
        x = xp.arange(3, device=client).keep(timeout=np.inf)
        assert (x + 1).numpy(timeout=np.inf).tolist() == [1, 2, 3]
        assert client.run("neg", x + 1, timeout=np.inf).tolist() == [-1, -2, -3]
    holds(server, 0)


def test_threads_share_the_stream_and_the_collector_may_run_anywhere(server, client):
    def work(number):
        x = xp.full(3, number, device=client).keep()
        for _ in range(20):
            cycle = [x]
            cycle.append(cycle)
            x = (x + 1).keep()
        return x.tolist()

    thresholds = gc.get_threshold()
    gc.set_threshold(5)
    try:
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            assert list(pool.map(work, range(8))) == [[number + 20] * 3 for number in range(8)]
    finally:
        gc.set_threshold(*thresholds)
    gc.collect()
    wait_until(lambda: server.metrics()("tensord_memory_used_bytes") == 0, "all are free")


def test_closing_or_dropping_the_client_frees_them(server):
    def streams():
        return sum(thread.name == "tensord-stream" for thread in threading.enumerate())

    closed = tensord.connect(server.address)
    x, y = kept(closed), kept(tensord.connect(server.address))
    holds(server, 2)
    closed.close()
    holds(server, 1)
    with pytest.raises(tensord.NotFoundError, match="the client closed it"):
        x.numpy()
    del y
    gc.collect()
    holds(server, 0)
    wait_until(lambda: not streams(), "their threads end")


def test_a_restart_loses_them_and_says_so(start_cpu_server, tmp_path):
    flags = ("--listen", f"unix:{tmp_path}/s")
    first = start_cpu_server(*flags)
    with tensord.connect(first.address, timeout=PATIENCE) as client:
        x = kept(client)
        first.terminate()
        assert first.wait() == 0
        start_cpu_server(*flags)

        def keep_another():
            try:
                return [kept(client, 2)]
            except tensord.UnavailableError:
                return None

        (y,) = wait_until(keep_another, "the client has reconnected")
        assert int(y[3]) == 6
        with pytest.raises(tensord.NotFoundError, match="a kept array is gone"):
            (x + y).numpy()


def python(server, script):
    prelude = (
        "import os, sys, tensord\n"
        f"client = tensord.connect({server.address!r})\n"
        "x = (tensord.xp.arange(1 << 20, device=client) + 1).keep()\n"
    )
    return subprocess.Popen(
        [sys.executable, "-c", prelude + script],
        env=environment({"PYTHONPATH": str(ROOT / "client/python")}),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_the_server_frees_those_of_a_killed_client(server):
    with python(server, "print('kept', flush=True); input()") as process:
        assert process.stdout.readline() == "kept\n"
        holds(server, 8)
        process.send_signal(signal.SIGKILL)
    holds(server, 0)


def test_a_process_exits_quietly_while_it_holds_some(server):
    with python(server, "cycle = [x]; cycle.append(cycle); print(int(x[1]))") as process:
        assert process.communicate(timeout=PATIENCE) == ("2\n", "")
    assert process.returncode == 0
    holds(server, 0)


def test_a_forked_child_neither_uses_nor_frees_them(server):
    script = """
if not (child := os.fork()):
    try:
        x.numpy()
    except tensord.NotFoundError as error:
        print(error, flush=True)
    del x
    sys.exit(0)
print(os.waitpid(child, 0)[1], int(x[1]))
"""
    with python(server, script) as process:
        output, errors = process.communicate(timeout=PATIENCE)
    assert "forked" in output, errors
    assert output.endswith("\n0 2\n"), errors
    holds(server, 0)
