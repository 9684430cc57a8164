"""Emulated GPUs that are slow, full or broken. A fault strikes the copies of one chosen size."""

import subprocess

import numpy as np
import pytest

import tensord
import wire
from harness import PATIENCE, environment, wait_until, with_free_ports
from wire import MIB

pytestmark = pytest.mark.emulated_only("needs injected faults or two GPUs")

#: Too large to be read in place, so that it is copied.
DOOMED = np.ones(20_011, np.uint8)


@pytest.fixture
def start(start_server):
    def start(*flags, **faults):
        env = {f"EMULATED_GPU_{name.upper()}": str(value) for name, value in faults.items()}
        return start_server("--threads", 2, *flags, program="tensord-emulated", env=env)

    return start


def add_one(client, x, **options):
    return client.run("scale", x, bias=1, **options)


def test_a_cancelled_run_stores_nothing_and_keeps_its_memory_until_its_stream_passes(start):
    server = start(slow_copy=DOOMED.nbytes)
    request = wire.request(op="scale", inputs=[DOOMED], device="cuda:0", store_as=["y"])

    def on_gpu():
        metrics = server.metrics()
        return (
            metrics("tensord_queue_depth", queue="cuda:0"),
            metrics("tensord_memory_used_bytes", device="cuda:0") > 0,
        )

    call = server.stub.Run.future(request, PATIENCE)
    wait_until(lambda: on_gpu() == (1, True), "the run is on the GPU")
    assert call.cancel()
    np.testing.assert_array_equal(
        add_one(server.client, DOOMED[1:], device="cuda:0"), DOOMED[1:] + 1
    )
    wait_until(lambda: on_gpu() == (0, False), "the run has left the GPU")
    assert server.client.list() == []


def test_a_deadline_passes_while_the_gpu_is_busy(start):
    server = start(slow_copy=DOOMED.nbytes)
    with pytest.raises(tensord.DeadlineExceededError):
        add_one(server.client, DOOMED, device="cuda:0", store_as="y", timeout=0.2)
    wait_until(lambda: server.metrics()("tensord_open_calls") == 0, "the call has ended")
    assert server.client.list() == []


def test_a_full_gpu_is_an_error_if_named_and_the_cpu_for_auto(start, rng):
    server = start("--max-gpu-memory", "4MiB")
    client = server.client
    w = rng.integers(0, 255, (3 * 1024, 1024), np.uint8)
    table = client.put("w", w, device="cuda:0")
    ids = np.arange(2048)
    large = np.ones(5 * MIB, np.uint8)
    for refused in (
        lambda: client.put("x", large, device="cuda:1"),
        lambda: add_one(client, large, device="cuda"),
        lambda: client.run("lookup_table", table, ids, device="cuda:0"),
    ):
        with pytest.raises(tensord.ResourceExhaustedError, match="--max-gpu-memory") as caught:
            refused()
        assert caught.value.reason == "DEVICE_FULL"

    assert client.put("x", large).device == "cpu"
    rows = client.run("lookup_table", table, ids, store_as="rows")
    assert rows.device == "cpu"
    np.testing.assert_array_equal(rows.numpy(), w[ids])
    assert client.run("lookup_table", table, ids[:9], store_as="rows").device == "cuda:0"


def test_replicas_make_way_on_a_full_gpu(start):
    client = start("--max-gpu-memory", "4MiB").client
    table = client.put("w", np.ones((3 * 1024, 1024), np.uint8), device="cpu")
    client.run("lookup_table", table, [0], device="cuda:0")
    assert client.info().devices[1].memory_used_bytes >= table.nbytes
    assert client.put("x", np.ones(3 * MIB, np.uint8), device="cuda:0").device == "cuda:0"


def test_a_failed_copy_fails_only_its_call(start):
    server = start(failed_copy=DOOMED.nbytes)
    for fails in (
        lambda: add_one(server.client, DOOMED, device="cuda:0", store_as="y"),
        lambda: server.client.put("y", DOOMED, device="cuda:0"),
    ):
        with pytest.raises(tensord.InternalError, match="cuda:0: the copy was refused"):
            fails()
    assert server.client.list() == []
    assert server.health() == "SERVING"
    np.testing.assert_array_equal(
        add_one(server.client, DOOMED[1:], device="cuda:0"), DOOMED[1:] + 1
    )


@pytest.mark.parametrize(
    ("fault", "flags", "cause"),
    [
        ("sticky_copy", [], "an illegal access"),
        ("hung_copy", ["--gpu-timeout", "1s"], "--gpu-timeout"),
    ],
)
def test_a_lost_gpu_ends_the_server(start, fault, flags, cause):
    server = start(*flags, **{fault: DOOMED.nbytes})
    server.client.put("x", np.ones(3), device="cuda:1")
    assert server.health() == "SERVING"
    with pytest.raises(tensord.InternalError, match=f"cuda:1 is lost: .*{cause}"):
        add_one(server.client, DOOMED, device="cuda:1")
    wait_until(lambda: server.health() == "NOT_SERVING", "health says so")
    assert server.wait() == 1
    assert "cuda:1 is lost" in server.log()


def test_a_missing_event_wait_would_be_noticed(start):
    server = start(drop_waits=1, slow_copy=512 << 10)
    with pytest.raises(Exception, match="UNAVAILABLE"):
        wire.run(server.stub, op="scale", inputs=[np.ones(MIB, np.uint8)], device="cuda:0")
    assert server.wait() == 70
    assert "with no event between them" in server.log()


def test_only_the_chosen_gpus_are_opened(start, bin_dir):
    devices = start("--devices", "cuda:1").client.info().devices
    assert [device.name for device in devices] == ["cpu", "cuda:1"]
    command = [bin_dir / "tensord-emulated", *with_free_ports(["--devices", "cuda:5"])]
    ended = subprocess.run(
        command, env=environment(), capture_output=True, text=True, timeout=PATIENCE, check=False
    )
    assert ended.returncode == 1
    assert "there is no cuda:5" in ended.stderr
