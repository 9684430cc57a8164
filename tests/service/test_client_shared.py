"""Shared memory in the Python clients and in tensorctl."""

import asyncio
import contextlib
import errno
import gc
import inspect
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensord
from command_line import Ctl
from harness import PATIENCE, ROOT, environment, wait_until
from reference import ALL, assert_same, random_array
from shared_folder import mappings, sharing_servers
from tensord import Graph, Node, Ref, SharedMemory
from tensord._shared.region import Region, Session
from tensord._transfer import Receiver, Upload
from wire import MIB

X = np.arange(MIB // 2, dtype=np.float32)
_BODY = Graph(["i", "go", "v"], [Node("sin", "v", "w")], ["go", "w"])
LOOP = [Node("loop", ["n", "", "x"], "y", body=_BODY)]


@pytest.fixture
def start(start_cpu_server):
    with sharing_servers(start_cpu_server) as start:
        yield start


@pytest.fixture
def host(start):
    return start()


@pytest.fixture
def streamed(monkeypatch):
    """The sizes of the tensors that have passed through the socket in chunks."""
    sizes, chunks, array = [], Upload.chunks, Receiver.array

    def sending(upload):
        sizes.extend(each.nbytes for each, _ in upload.chunked)
        return chunks(upload)

    def receiving(receiver, tensor, *rest):
        result = array(receiver, tensor, *rest)
        if result.nbytes >= 64 << 10:
            sizes.append(result.nbytes)
        return result

    monkeypatch.setattr(Upload, "chunks", sending)
    monkeypatch.setattr(Receiver, "array", receiving)
    return sizes


class Awaiting:
    """An asyncio client that is called as a blocking one."""

    def __init__(self, *arguments, **options):
        async def connect():
            return tensord.aio.connect(*arguments, **options)

        self._runner = asyncio.Runner()
        self._client = self._runner.run(connect())

    def __getattr__(self, name):
        method = getattr(self._client, name)
        assert inspect.iscoroutinefunction(method)
        return lambda *arguments, **options: self._runner.run(method(*arguments, **options))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()
        self._runner.close()


@pytest.fixture(params=[tensord.connect, Awaiting], ids=["blocking", "asyncio"])
def connect(request):
    with contextlib.ExitStack() as clients:

        def connect(host, shared_memory=True, retries=20):
            options = {"shared_memory": shared_memory, "retries": retries, "timeout": PATIENCE}
            return clients.enter_context(request.param(host.address, **options))

        yield connect


def blocking(host, shared_memory=True):
    return tensord.connect(host.address, shared_memory=shared_memory, retries=20, timeout=PATIENCE)


def is_shared(host, array):
    return any(array.ctypes.data in span for span in mappings(host.folder))


def test_runs_puts_and_gets_pass_the_socket_by(connect, host, streamed):
    c = connect(host)
    for x in (X, np.tile(X, 3), X[:20_000]):
        assert_same(c.run("add", x, x[::-1]), x + x[::-1])
        c.put("x", x)
        assert_same(c.get("x"), x)
    assert streamed == []
    assert c.run("neg", [1]).tolist() == [-1]
    with pytest.raises(tensord.NotFoundError, match="nope"):
        c.get("nope")


def test_every_dtype_and_layout(host, rng, streamed):
    with blocking(host) as c:
        for dtype in ALL:
            x = random_array(rng, dtype, (301, 299))
            assert_same(c.run("identity", x.T), x.T)
            shared = c.shared_array(x.shape, dtype)
            assert not shared.view(np.uint8).any()
            assert_same(c.run("identity", x, out=shared), x)
        assert_same(c.run("identity", X.astype(">f4")), X)
    assert streamed == []


def test_results_of_unknown_size_are_learned(host, streamed):
    with blocking(host) as c:
        c.put("x", X)
        nodes = [
            Node("neg", "x", "a"),
            Node("abs", "x", "b"),
            Node("concat", ["x", "a"], "c", axis=0),
        ]
        for _ in range(3):
            a, b, both = c.run(nodes, Ref("x"), outputs=["a", "b", "c"], store_as=["", "b"])
            assert_same(a, -X)
            assert_same(both, np.concatenate([X, -X]))
        assert streamed == [X.nbytes, 2 * X.nbytes]
        assert_same(b.numpy(), X)
        c.put("x", np.tile(X, 4))
        assert_same(
            c.run(nodes, Ref("x"), outputs=["a", "b", "c"], store_as=["", "b"])[0], -np.tile(X, 4)
        )
        with pytest.raises(tensord.AbortedError, match="version"):
            c.get(b.pinned())


def test_lazy_arrays_use_it_too(host, streamed):
    with blocking(host) as c:
        kept = (c.put("x", X) + 1).keep()
        assert_same((kept * X).numpy(), (X + 1) * X)
    assert streamed == []


def test_a_result_owns_its_region_and_outlives_the_client(connect, host):
    c = connect(host)
    view = c.run("neg", X)[5:]
    assert is_shared(host, view)
    for scale in range(5):
        assert_same(c.run("scale", X, scale=scale), X * scale)
    assert host.mapped_bytes() == 3 * X.nbytes
    c.close()
    wait_until(lambda: host.mapped_bytes() == 0, "the server lets go")
    assert_same(view, -X[5:])
    view[:] = 1
    del view
    assert mappings(host.folder) == []
    with pytest.raises(ValueError, match="closed"):
        c.run("neg", X)


def test_a_client_that_is_dropped_leaves_nothing(host):
    c = blocking(host)
    c.run("neg", X)
    del c
    gc.collect()
    wait_until(lambda: host.mapped_bytes() == 0 and not mappings(host.folder), "both let go")


def test_shared_arrays_are_not_copied(connect, host, streamed):
    c = connect(host)
    both = c.shared_array((2, X.size), np.float32)
    x, y = both
    x[:] = X
    assert c.run("scale", x, scale=2, out=y) is y
    c.run("neg", np.from_dlpack(y), out=y)
    assert_same(both, np.stack([X, -2 * X]))
    c.put("y", y)
    assert c.get("y", out=x) is x
    assert_same(x, -2 * X)
    c.run("split", np.arange(4, dtype=np.float32), num_splits=2, out=[None, x[:2]])
    assert x[:2].tolist() == [2, 3]
    assert (host.mapped_bytes(), streamed) == (both.nbytes, [])
    with pytest.raises(ValueError, match=r"result is int32\[524288\], but .* float32\[524288\]"):
        c.run("cast", x, to="int32", out=y)
    del both, x, y
    gc.collect()
    wait_until(lambda: host.mapped_bytes() == 0, "the array is released")
    assert c.shared_array((0, 3), bool).shape == (0, 3)


@pytest.mark.parametrize("shared_memory", [False, True])
def test_out_takes_any_writable_array(host, shared_memory):
    with blocking(host, shared_memory) as c:
        c.put("x", X)
        for out in (np.empty_like(X), np.empty(2 * X.size, ">f4")[::2]):
            assert c.run("neg", X, out=out) is out
            assert np.array_equal(out, -X)
            assert c.get("x", out=out) is out
            assert np.array_equal(out, X)
        for options, error, words in [
            ({"out": np.empty(3, np.float32)}, ValueError, r"out is float32\[3\]"),
            ({"out": [None, None]}, ValueError, "2 entries, but the run gave 1"),
            ({"out": out, "store_as": "y"}, ValueError, "both stored"),
            ({"out": np.broadcast_to(X, X.shape)}, ValueError, "read-only"),
            ({"out": "y"}, TypeError, "NumPy arrays, not str"),
        ]:
            with pytest.raises(error, match=words):
                c.run("neg", X, **options)


def test_threads_share_a_bounded_pool(host):
    most = 8 * X.nbytes
    with blocking(host, SharedMemory(pool_bytes=most)) as c, ThreadPoolExecutor(6) as threads:

        def run(number):
            x = X[: X.size - 30_000 * (number % 8)]
            return c.run("scale", x, bias=number)

        results = [*threads.map(run, range(48))]
        assert sum(map(len, mappings(host.folder))) <= most
        for number, y in enumerate(results):
            assert_same(y, X[: y.size] + number)
        assert 0 < sum(is_shared(host, y) for y in results) <= 4


def test_tasks_share_a_client(host, streamed):
    async def main():
        async with tensord.aio.connect(host.address, shared_memory=True) as c:
            return await asyncio.gather(*(c.run("scale", x, bias=bias) for bias in range(8)))

    x = np.tile(X, 3)
    for bias, y in enumerate(asyncio.run(main())):
        assert_same(y, x + bias)
    assert streamed == []


def test_without_room_on_the_server_the_socket_serves(start, streamed):
    host = start("--max-shared-memory", "3MiB")
    with blocking(host) as c:
        x = np.tile(X, 2)
        assert_same(c.run("neg", x), -x)
        assert streamed == [x.nbytes] * 2
        with pytest.raises(tensord.ResourceExhaustedError, match="max-shared-memory"):
            c.shared_array(x.shape, x.dtype)


def test_with_a_full_folder_the_socket_serves(host, streamed, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "posix_fallocate", refuse)
    with blocking(host) as c:
        assert_same(c.run("neg", X), -X)
        assert streamed == [X.nbytes] * 2
        with pytest.raises(tensord.ResourceExhaustedError, match="No space left"):
            c.shared_array(X.shape, X.dtype)
        wait_until(lambda: host.mapped_bytes() == 0, "the files are released")


def test_memory_is_not_used_again_after_a_run_without_an_answer(connect, host):
    c = connect(host)
    c.run("neg", X)
    with pytest.raises(tensord.InvalidArgumentError):
        c.run("add", X, X[:-1] > 0)
    c.run("neg", X)
    c.info()  # asyncio may hold the last result until the next call.
    gc.collect()
    before = host.mapped_bytes()
    with pytest.raises(tensord.DeadlineExceededError):
        c.run(LOOP, n=10**6, x=X, timeout=0.5)

    def released():
        gc.collect()  # Again and again, since asyncio may still be winding the call up.
        return host.mapped_bytes() <= before - 2 * X.nbytes

    wait_until(released, "its regions are released")

    spoilt, sound = c.shared_array((2, X.size), X.dtype)
    with pytest.raises(tensord.DeadlineExceededError):
        c.run(LOOP, n=10**6, x=X, out=spoilt, timeout=0.5)
    with pytest.raises(ValueError, match="may still be writing"):
        c.run("neg", X[:9], out=spoilt[:9])
    assert_same(c.run("neg", X, out=sound), -X)


@pytest.mark.parametrize("kill", [False, True])
def test_a_restart_costs_only_a_copy(connect, host, streamed, kill):
    c = connect(host)
    before, shared = c.run("neg", X), c.shared_array(X.shape, X.dtype)
    host.restart(kill=kill)
    c.info()
    assert_same(c.run("neg", before, out=shared), X)
    del streamed[:]
    assert is_shared(host, c.run("neg", shared))
    assert streamed == []

    host.restart(sharing=False)
    c.info()
    with pytest.raises(tensord.FailedPreconditionError, match="no --shared-memory"):
        c.run("neg", X)


def test_a_region_that_has_gone_unnoticed_is_done_without(host, streamed, monkeypatch):
    with blocking(host) as c:
        c.run("neg", X)
        host.restart()
        c.info()
        monkeypatch.setattr(Session, "why_unusable", lambda session: "")
        assert_same(c.run("neg", X), -X)
        c.put("x", X)
        assert_same(c.get("x"), X)
        assert streamed == [X.nbytes] * 4


@pytest.mark.parametrize("in_place", [False, True])
def test_a_run_is_repeated_after_a_lost_connection_unless_it_has_out(host, in_place, monkeypatch):
    with blocking(host) as c, ThreadPoolExecutor(1) as thread:
        x = c.shared_array(X.shape, X.dtype)
        x[:] = X
        # The second server has this tensor too, with a count that ends at once.
        n = c.put("n", 10**6)
        running = thread.submit(c.run, LOOP, n=n, x=x, out=x if in_place else None)
        host.server.await_computing()
        backoff = c._backoff

        def after_the_restart(*arguments):
            wait_until(lambda: restarted, "the server is back")
            return backoff(*arguments)

        restarted = False
        monkeypatch.setattr(c, "_backoff", after_the_restart)
        host.restart(kill=True)
        host.server.client.put("n", 0)
        restarted = True
        if in_place:
            assert isinstance(running.exception(), tensord.UnavailableError)
        else:
            assert_same(running.result(), X)


def test_a_child_keeps_the_results_that_it_inherits(host):
    script = """if True:
        import os, sys, numpy as np, tensord
        c = tensord.connect(sys.argv[1], shared_memory=True)
        x = np.ones(1 << 20, np.float32)
        y, (heard, tell) = c.run("neg", x), os.pipe()
        if os.fork() == 0:
            os.read(heard, 1)
            os._exit(0 if (y == -1).all() else 1)
        del y
        held = [c.run("abs", x) for _ in range(3)]
        os.write(tell, b".")
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    env = environment({"PYTHONPATH": str(ROOT / "client/python"), "GRPC_ENABLE_FORK_SUPPORT": "0"})
    subprocess.run(
        [sys.executable, "-c", script, host.address], env=env, timeout=PATIENCE, check=True
    )


@pytest.mark.parametrize(("folder_mode", "mode"), [(0o700, 0o600), (0o2770, 0o660)])
def test_a_file_is_private_and_soon_nameless(host, monkeypatch, folder_mode, mode):
    seen, share = {}, Region._share

    def watching(region, name, timeout):
        seen[name] = stat.S_IMODE((host.folder / name).stat().st_mode)
        share(region, name, timeout)

    monkeypatch.setattr(Region, "_share", watching)
    host.folder.chmod(folder_mode)
    with blocking(host) as c:
        c.run("neg", X)
        assert os.listdir(host.folder) == []
    assert [*seen.values()] == [mode, mode]


def test_the_folder_may_be_elsewhere(host, tmp_path, streamed):
    (tmp_path / "mount").symlink_to(host.folder)
    with blocking(host, SharedMemory(tmp_path / "mount")) as c:
        assert_same(c.run("neg", X), -X)
    assert streamed == []
    for folder, words in [(tmp_path, "server cannot use"), (tmp_path / "no", "No such file")]:
        with blocking(host, SharedMemory(folder)) as c:
            with pytest.raises(tensord.FailedPreconditionError, match=words) as caught:
                c.run("neg", X)
            assert caught.value.reason == "NO_SHARED_MEMORY"
    assert os.listdir(tmp_path) == ["mount"]


def test_what_cannot_share_says_so(connect, host):
    with pytest.raises(ValueError, match="shared_memory=True"):
        connect(host, shared_memory=False).shared_array(1, np.int8)
    with pytest.raises(ValueError, match="negative size"):
        connect(host).shared_array((2, -1), np.int8)
    with pytest.raises(TypeError, match="SharedMemory, not str"):
        connect(host, shared_memory="/dev/shm")
    host.restart(sharing=False)
    c = connect(host)
    for call in (lambda: c.run("neg", 1), lambda: c.put("x", 1), lambda: c.get("x")):
        with pytest.raises(tensord.FailedPreconditionError) as caught:
            call()
        assert caught.value.reason == "NO_SHARED_MEMORY"
    host.address = host.server.metrics_address
    with pytest.raises(ValueError, match="unix:PATH"):
        connect(host)


def test_tensorctl(host, bin_dir, tmp_path):
    ctl = Ctl(bin_dir, host.address, tmp_path)
    np.save(tmp_path / "x.npy", X)
    (tmp_path / "mount").symlink_to(host.folder)
    ctl("run", "neg", "x.npy", "-o", "y.npy", "--shared-memory")
    ctl("put", "y", "-", "--shared-memory-dir", "mount", stdin=(tmp_path / "y.npy").read_bytes())
    ctl("get", "y", "-o", "y.npz", "--shared-memory")
    assert_same(np.load(tmp_path / "y.npz")["y"], -X)
    assert ctl("info", "--json").json()["shared_memory"] == str(host.folder)
    # A folder that the server does not see shows that each of them makes a file.
    for command in ("run neg x.npy", "put y x.npy", "get y"):
        assert "cannot use" in ctl(*command.split(), "--shared-memory-dir", ".", code=8).err
    tcp = host.server.metrics_address
    assert "unix:PATH" in ctl("ls", "--shared-memory", "--address", tcp, code=2).err
    host.restart(sharing=False)
    assert "no --shared-memory" in ctl("run", "neg", "1", "--shared-memory", code=8).err
