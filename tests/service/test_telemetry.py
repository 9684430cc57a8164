"""Metrics and logs."""

import contextlib
import datetime
import json

import grpc
import numpy as np

import wire
from harness import PATIENCE, wait_until
from tensord import Node
from tensord.v1 import SERVICE
from wire import MIB

TINY = {"op": "Scale", "inputs": [{"values": [1]}]}
AWKWARD_IDS = ['a"b\\', "two\nlines\r", "\x00\x1b[31m\x7f", "{} {0} %s %n", "\u2028é😀", "é" * 3001]


def test_requests_and_runs_are_counted_by_code(start_cpu_server):
    server = start_cpu_server()
    for _ in range(3):
        wire.run(server.stub, **TINY)
    with wire.refused("NOT_FOUND"):
        wire.run(server.stub, op="nope")
    wire.stream(server.stub, wire.runs(wire.request(**TINY), wire.request(op="scale")))
    server.client.info()

    wait_until(lambda: server.metrics()("tensord_requests_total") == 6, "all calls are counted")
    metrics = server.metrics()
    assert metrics("tensord_requests_total", method="Run", code="OK") == 3
    assert metrics("tensord_requests_total", method="Run", code="NOT_FOUND") == 1
    assert metrics("tensord_requests_total", method="RunStream", code="OK") == 1
    assert metrics("tensord_requests_total", method="GetServerInfo", code="OK") == 1
    codes = ["OK", "NOT_FOUND", "INVALID_ARGUMENT"]
    assert [metrics("tensord_runs_total", code=code) for code in codes] == [4, 1, 1]
    assert metrics("tensord_op_duration_seconds_count", op="scale", device="cpu") == 4
    assert metrics("tensord_queue_duration_seconds_count", device="cpu") == 4
    assert "# TYPE tensord_transfer_duration_seconds histogram" in metrics.text


def test_time_bytes_and_memory_are_measured(start_cpu_server):
    server = start_cpu_server("--max-memory", "128MiB")
    x = server.client.put("x", np.ones(3 * MIB, np.uint8))
    server.client.run([Node("cast", "x", "a", to="int16"), Node("scale", "a", "b", bias=1)], x)

    wait_until(lambda: server.metrics()("tensord_memory_used_bytes") == 3 * MIB, "only x remains")
    metrics = server.metrics()
    assert 3 * MIB < metrics("tensord_received_bytes_total") < 3.01 * MIB
    assert 6 * MIB < metrics("tensord_sent_bytes_total") < 6.01 * MIB
    assert metrics("tensord_op_duration_seconds_sum", op="graph", device="cpu") > 0
    assert metrics("tensord_op_duration_seconds_bucket", op="graph", le="+Inf") == 1
    assert metrics("tensord_memory_limit_bytes", device="cpu") == 128 * MIB
    assert (metrics("tensord_resident_tensors"), metrics("tensord_resident_bytes")) == (1, 3 * MIB)
    depths = {
        labels["queue"]: v for name, labels, v in metrics.samples if name == "tensord_queue_depth"
    }
    assert depths == {"admission": 0, "cpu": 0}

    server.client.delete(x)
    metrics = server.metrics()
    assert (metrics("tensord_resident_tensors"), metrics("tensord_resident_bytes")) == (0, 0)


def test_no_label_comes_from_a_client(server):
    for fields in ({"op": "zebra"}, {**TINY, "device": "zebra"}, {**TINY, "store_as": ["zebra"]}):
        server.stub.Run.future(wire.request(**fields, id="zebra"), PATIENCE).exception()
    with wire.refused("UNIMPLEMENTED"):
        server.channel.unary_unary(f"/{SERVICE}/zebra")(b"", PATIENCE)
    assert "zebra" not in server.metrics().text


def log_after(server, ids):
    """Makes a good and a failing run with each id, and returns the lines of the whole log."""
    for request_id in ids:
        for fields in (TINY, {"op": request_id}):
            with contextlib.suppress(grpc.RpcError):
                wire.run(server.stub, **fields, id=request_id)
    server.stop()
    return server.log().removesuffix("\n").split("\n")


def test_every_line_of_a_json_log_is_an_object_whatever_the_id(start_cpu_server):
    server = start_cpu_server("--log-format", "json", "--log-level", "debug")
    records = [json.loads(line) for line in log_after(server, [*AWKWARD_IDS, "order-17"])]
    for record in records:
        assert record.keys() >= {"time", "level", "message"}
        assert datetime.datetime.fromisoformat(record["time"]).tzinfo
    assert sum("order-17" in str(record) for record in records) >= 2


def test_an_id_cannot_forge_a_line_of_the_text_log(start_cpu_server):
    lines = log_after(start_cpu_server("--log-level", "debug"), [*AWKWARD_IDS, "x\nforged"])
    assert any("forged" in line for line in lines)
    for line in lines:
        assert not line.startswith(("forged", "lines"))
        assert not any(character < " " for character in line)


def test_good_runs_are_quiet_by_default(start_cpu_server):
    server = start_cpu_server()
    wire.run(server.stub, **TINY)
    before = server.log()
    for _ in range(50):
        wire.run(server.stub, **TINY)
    assert server.log() == before
