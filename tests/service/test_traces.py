"""Traces, read by a collector that speaks OTLP, and the log of slow and failed requests."""

import contextlib
import json
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

import tensord
from harness import PATIENCE, environment, wait_until
from kserve import ECHO, service_pb2
from model_folder import wait_for_log
from raw_http2 import Connection
from tensord.v1 import tensor_service_pb2 as pb

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319d", "00f067aa0ba902b8"
SAMPLED, UNSAMPLED = (f"00-{TRACE}-{PARENT}-{flags}" for flags in ("01", "00"))
X = np.float32([1, 2])


def attributes(holder):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in holder.attributes}


def scale(run_id, op="scale"):
    x = pb.Tensor(dtype="float32", shape=[2], data=X.tobytes())
    return pb.RunRequest(id=run_id, op=op, inputs=[x])


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.spans, self.resource, self.headers = [], {}, {}

    def Export(self, request, context):  # noqa: N802
        self.headers = dict(context.invocation_metadata())
        for batch in request.resource_spans:
            self.resource = attributes(batch.resource)
            self.spans += [span for scope in batch.scope_spans for span in scope.spans]
        return trace_service_pb2.ExportTraceServiceResponse()

    def named(self, ending):
        return [span for span in self.spans if span.name.endswith(ending)]


@pytest.fixture
def traced(start_cpu_server):
    """`with traced(*flags) as (server, collector)`; the collector has all spans once that ends."""
    collector = Collector()
    listener = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, listener)
    endpoint = f"http://127.0.0.1:{listener.add_insecure_port('127.0.0.1:0')}"
    listener.start()

    @contextlib.contextmanager
    def start(*flags, env=None):
        server = start_cpu_server("--otlp-endpoint", endpoint, *flags, env=env)
        yield server, collector
        server.stop()

    yield start
    listener.stop(None).wait()


def test_a_call_and_its_run_continue_the_callers_trace(traced):
    headers = [("traceparent", SAMPLED), ("tracestate", "shop=7"), ("x-request-id", "r-1")]
    with traced() as (server, collector):
        reply = server.stub.Run(scale("first"), metadata=headers)
    (call,), (run,) = collector.named("/Run"), collector.named("run scale")
    assert (call.name, call.kind) == ("tensord.v1.TensorService/Run", Span.SPAN_KIND_SERVER)
    assert (call.trace_id.hex(), call.parent_span_id.hex()) == (TRACE, PARENT)
    assert call.trace_state == "shop=7"
    assert attributes(call) == {
        "rpc.system": "grpc",
        "rpc.service": "tensord.v1.TensorService",
        "rpc.method": "Run",
        "rpc.grpc.status_code": 0,
        "tensord.request_id": "r-1",
    }
    assert (run.trace_id, run.parent_span_id) == (call.trace_id, call.span_id)
    said = attributes(run)
    assert (said["tensord.run.id"], said["tensord.device"]) == ("first", "cpu")
    assert said["tensord.compute_us"] == pytest.approx(reply.timing.compute_us, abs=0.01)
    assert 0 < run.start_time_unix_nano < run.end_time_unix_nano
    assert collector.resource["service.name"] == "tensord"


def test_each_run_of_a_stream_and_of_kserve_has_a_span(traced):
    runs = pb.RunStreamRequest(runs=[scale("good"), scale("bad", op="scael")])
    infer = service_pb2.ModelInferRequest(model_name="echo", id="k", raw_input_contents=[bytes(4)])
    infer.inputs.add(name="x", datatype="FP32", shape=[1])
    with traced() as (server, collector):
        list(server.stub.RunStream(iter([runs])))
        server.client.load("echo", ECHO)
        path = "/inference.GRPCInferenceService/ModelInfer"
        server.channel.unary_unary(path)(infer.SerializeToString(), PATIENCE)
    by_id = {attributes(span).get("tensord.run.id"): span for span in collector.spans}
    (stream,), (kserve,) = collector.named("/RunStream"), collector.named("/ModelInfer")
    assert by_id["good"].parent_span_id == by_id["bad"].parent_span_id == stream.span_id
    assert attributes(by_id["bad"])["error.type"] == "NOT_FOUND"
    assert "scael" in attributes(by_id["bad"])["tensord.error"]
    assert by_id["k"].parent_span_id == kserve.span_id
    assert attributes(by_id["k"])["tensord.program"] == "echo"


def test_only_the_servers_faults_mark_a_span_and_a_clients_path_names_none(traced):
    with traced() as (server, collector):
        with pytest.raises(tensord.NotFoundError):
            server.client.get("absent")
        with pytest.raises(grpc.RpcError):
            server.channel.unary_unary("/made.Up/Method")(b"", PATIENCE)
    (get,), (unknown,) = collector.named("/GetTensor"), collector.named("unknown")
    assert attributes(get)["rpc.grpc.status_code"] == grpc.StatusCode.NOT_FOUND.value[0]
    assert get.status.code == Status.STATUS_CODE_UNSET
    assert unknown.status.code == Status.STATUS_CODE_ERROR


def test_the_caller_decides_what_is_sampled_and_otherwise_the_ratio(traced):
    with traced("--trace-ratio", 0) as (server, collector):
        server.stub.Run(scale("none"))
        server.stub.Run(scale("yes"), metadata=[("traceparent", SAMPLED)])
    with traced() as (server, _):
        server.stub.Run(scale("no"), metadata=[("traceparent", UNSAMPLED)])
        server.stub.Run(scale("root"))
    ids = [attributes(span)["tensord.run.id"] for span in collector.named("run scale")]
    assert ids == ["yes", "root"]


def test_bad_headers_begin_a_new_trace_or_lose_only_the_state(traced):
    bad = ["x", SAMPLED[:-3], SAMPLED.replace("a", "g"), f"00-{'0' * 32}-{PARENT}-01", "-" * 4000]
    with traced() as (server, collector):
        for header in bad:
            server.stub.Run(scale(""), metadata=[("traceparent", header)])
        state = ("tracestate", "a=" + "b" * 4000)
        server.stub.Run(scale(""), metadata=[("traceparent", SAMPLED), state])
    calls = collector.named("/Run")
    assert sorted(call.parent_span_id.hex() for call in calls) == [""] * len(bad) + [PARENT]
    assert len({call.trace_id for call in calls}) == len(bad) + 1


def test_the_standard_variables_are_honoured(traced):
    env = {"OTEL_SERVICE_NAME": "lookups", "OTEL_EXPORTER_OTLP_HEADERS": "tenant=blue"}
    with traced(env=env) as (server, collector):
        instance = server.client.info().instance
    assert collector.resource["service.name"] == "lookups"
    assert collector.resource["service.instance.id"] == instance
    assert collector.headers["tenant"] == "blue"


def test_the_python_client_asks_for_each_calls_metadata(traced):
    current = {}
    with (
        traced("--trace-ratio", 0) as (server, collector),
        tensord.connect(server.address, metadata=lambda: current) as client,
    ):
        client.run("scale", X)
        current["traceparent"] = SAMPLED
        client.put("x", X)
        current["Traceparent"] = SAMPLED
        with pytest.raises(ValueError, match="'Traceparent' is not a lower-case name"):
            client.list()
    calls = [span.name for span in collector.spans if span.kind == Span.SPAN_KIND_SERVER]
    # After its first store, the client asks which instance has it.
    assert sorted(calls) == [
        f"tensord.v1.TensorService/{name}" for name in ("GetServerInfo", "PutTensor")
    ]


def test_a_silent_collector_costs_a_warning_and_holds_up_neither_calls_nor_the_exit(
    start_cpu_server,
):
    # Each span is a batch, so trying them all at the exit would outlast the harness's patience.
    env = {
        "OTEL_EXPORTER_OTLP_TIMEOUT": "500ms",
        "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "1",
        "OTEL_BSP_MAX_QUEUE_SIZE": "256",
    }
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        server = start_cpu_server("--otlp-endpoint", endpoint, env=env)
        (reply,) = server.stub.RunStream(iter([pb.RunStreamRequest(runs=[scale("")] * 200)]))
        assert len(reply.results) == 200
        wait_for_log(server, "traces are being lost (--otlp-endpoint)")
        server.stop()
    assert server.log().count("traces are being lost") <= 2


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--otlp-endpoint", "127.0.0.1:4317"),
        ("--otlp-endpoint", "http://127.0.0.1:4318/v1/traces"),
        ("--otlp-endpoint", "http://127.0.0.1"),
        ("--trace-ratio", "1.5"),
        ("--trace-ratio", "nan"),
    ],
)
def test_bad_flags_are_refused(bin_dir, flag, value):
    command = [bin_dir / "tensord", flag, value]
    ended = subprocess.run(
        command, capture_output=True, text=True, env=environment(), timeout=PATIENCE, check=False
    )
    assert ended.returncode == 2
    assert f'{flag} is "{value}", but must be' in ended.stderr


def entries(server, level):
    """Stops a server that logs as JSON, and returns its messages about requests."""
    server.stop()
    lines = map(json.loads, server.log().splitlines())
    messages = (line["message"] for line in lines if line["level"] == level)
    return [message for message in messages if message.startswith(("run ", "call "))]


def test_each_failure_is_logged_once_with_its_ids(start_cpu_server):
    server = start_cpu_server("--log-format", "json")
    headers = [("traceparent", UNSAMPLED), ("x-request-id", 'a"b')]
    with pytest.raises(grpc.RpcError):
        server.stub.Run(scale("one\ntwo", op="scael"), metadata=headers)
    with pytest.raises(grpc.RpcError):
        server.channel.unary_unary("/tensord.v1.TensorService/Run")(b"\xff", PATIENCE)
    with pytest.raises(tensord.NotFoundError):
        server.client.get("absent")
    server.stub.Run(scale("fine"))
    wait_until(lambda: server.metrics()("tensord_open_calls") == 0, "the calls have ended")
    run, unparsed, get = entries(server, "info")
    assert run.startswith(r'run "one\ntwo" failed: NOT_FOUND: ')
    assert run.endswith(rf' [Run, request "a\"b", trace {TRACE}]')
    assert re.fullmatch(r"call failed: INVALID_ARGUMENT: .* \[Run\]", unparsed)
    assert re.fullmatch(r'call failed: NOT_FOUND: .*"absent".* \[GetTensor\]', get)


@pytest.mark.parametrize("method", ["Run", "RunStream"])
def test_a_reply_that_is_not_read_is_logged_once(start_cpu_server, method):
    server = start_cpu_server("--log-format", "json", "--stall-timeout", "200ms")
    message = scale("") if method == "Run" else pb.RunStreamRequest(runs=[scale("")])
    with Connection(server) as connection:
        call = connection.start(f"/tensord.v1.TensorService/{method}")
        connection.send(call, message.SerializeToString(), last=method == "Run")
        wait_for_log(server, "too slow to read its reply")
    (line,) = entries(server, "info")
    assert re.fullmatch(rf"call failed: DEADLINE_EXCEEDED: .*--stall-timeout.* \[{method}\]", line)


@pytest.mark.parametrize(("threshold", "logged"), [("0s", True), ("1h", False)])
def test_slow_runs_and_calls_are_logged_but_not_long_streams(start_cpu_server, threshold, logged):
    server = start_cpu_server("--log-format", "json", "--slow-request", threshold)
    server.stub.Run(scale("unary"))
    list(server.stub.RunStream(iter([pb.RunStreamRequest(runs=[scale("streamed")])])))
    server.client.list()
    work = r"was slow: \S+: scale on cpu, queue \d+ us, compute \d+ us, transfer \d+ us"
    expected = [
        rf'run "unary" {work} \[Run\]',
        rf'run "streamed" {work} \[RunStream\]',
        r"call was slow: \S+ \[ListTensors\]",
    ]
    for line, pattern in zip(entries(server, "warning"), expected * logged, strict=True):
        assert re.fullmatch(pattern, line)
