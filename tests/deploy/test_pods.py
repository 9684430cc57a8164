"""Real processes, started and probed as the pods of the chart and of the ServingRuntime say."""

import contextlib

import numpy as np
import pytest
import tritonclient.grpc as triton
import yaml
from chart import FULL, MODELS, OPEN, flags_of, pod, render
from local_container import PodContainer, project
from programs import DEPLOY, find, free_port, running

import tensord
from front import certify
from harness import PATIENCE, Server, wait_until
from model_folder import X, factor_of, status, times, write
from token_holders import token_file, token_of

TOKEN = token_of("shared")
NAME = "tensord.ml.svc"
KSERVE = DEPLOY / "kserve"

BASE = {**MODELS, "drain": {"delaySeconds": 0}, "resources": {}, "proxy": {"enabled": True}}
ACCESS = {
    "open": OPEN,
    "token": {"auth": {"tokenSecret": "token"}},
    "tls": {"auth": {"tokenFileSecret": "tokens"}, "tls": {"secret": "server"}},
    "mutual": {"tls": {"secret": "server", "clientSecret": "client"}},
}


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """Servers and clients have different authorities, so that a mix-up shows."""
    folder = tmp_path_factory.mktemp("pem")
    for name, issuer in (("servers", None), ("clients", None), (NAME, "servers"), ("c", "clients")):
        certify(find("openssl"), folder, name, issuer)
    return folder


@pytest.fixture
def secrets(pem):
    def tls(name, authority):
        files = {"tls.crt": f"{name}.pem", "tls.key": f"{name}.key", "ca.crt": f"{authority}.pem"}
        return {key: (pem / file).read_text() for key, file in files.items()}

    return {
        "token": {"token": TOKEN},
        "tokens": {"tokens.toml": token_file()},
        "server": tls(NAME, "servers"),
        "client": tls("c", "clients"),
    }


@pytest.fixture
def models(tmp_path):
    write(tmp_path / "models/double/1/model.onnx", times(2))
    return tmp_path / "models"


@pytest.fixture
def stack():
    with contextlib.ExitStack() as opened:
        yield opened


@pytest.fixture
def start(bin_dir, tmp_path, secrets, models, stack):
    """`start(pod)` returns its container, with the process as `server`."""
    (tmp_path / "data/lost+found").mkdir(parents=True)

    def start_pod(spec, program="tensord"):
        folders = {"/models": models, "/data": tmp_path / "data"}
        replica = PodContainer(bin_dir, spec, tmp_path / "replica", secrets, folders)
        # KServe adds this mount to the runtime's container.
        replica.mounts["/mnt/models"] = models
        server = Server(bin_dir / program, replica.arguments, replica.env)
        replica.server = stack.enter_context(server)
        return replica

    return start_pod


@pytest.fixture
def connect(pem, stack):
    """`connect(address, access)` returns a client with what that kind of access takes."""

    def connect_to(address, access, token=None):
        own = {"cert": pem / "c.pem", "key": pem / "c.key"} if access == "mutual" else {}
        tls = tensord.Tls(ca=pem / "servers.pem", server_name=NAME, **own)
        if token is None:
            token = {"token": TOKEN, "tls": token_of("ann")}.get(access, "")
        options = {"tls": tls} if access in ("tls", "mutual") else {}
        return stack.enter_context(
            tensord.connect(address, token=token, timeout=PATIENCE, retries=0, **options)
        )

    return connect_to


def hold_the_load(models):
    sample = 'inputs { key: "x" value { dims: [1, 3] zero_data: true } }'
    write(models / "double/config.pbtxt", f"model_warmup {{ count: 4000000000 {sample} }}")


def await_start(replica, kind="startup"):
    wait_until(lambda: replica.probe(kind), f"the {kind} probe passes")


def stop_at_once(server):
    """The second signal cuts the drain's delay short."""
    server.terminate()
    wait_until(lambda: "draining" in server.log(), "it drains")
    server.terminate()
    assert server.wait() == 0


@pytest.mark.quick
@pytest.mark.parametrize("access", ACCESS)
def test_a_replica_serves_once_it_is_ready_and_is_unready_while_it_drains(start, connect, access):
    replica = start(pod(render({**BASE, **ACCESS[access], "drain": {"delaySeconds": 600}})))
    await_start(replica)
    client = connect(replica.address("grpc"), access)
    assert factor_of(client, "double") == 2
    assert replica.probe("readiness")
    assert replica.probe("liveness")
    if access != "open":
        refusal = tensord.UnavailableError if access == "mutual" else tensord.UnauthenticatedError
        with pytest.raises(refusal):
            connect(replica.address("grpc"), "tls" if access == "mutual" else access, "").list()

    replica.server.terminate()
    wait_until(lambda: not replica.probe("readiness"), "it is unready")
    assert factor_of(client, "double") == 2
    replica.server.terminate()
    assert replica.server.wait() == 0
    assert not replica.probe("liveness")


@pytest.mark.quick
@pytest.mark.parametrize("access", ["token", "mutual"])
def test_a_replica_is_not_ready_while_its_models_load(start, connect, models, access):
    hold_the_load(models)
    replica = start(pod(render({**BASE, **ACCESS[access]})))
    client = connect(replica.address("grpc"), access)
    assert not replica.probe("startup")
    assert not replica.probe("readiness")
    assert status(client, "double").state == "loading"


def test_under_tls_the_kubelets_own_probe_would_fail(start):
    replica = start(pod(render({**BASE, **ACCESS["tls"]})))
    await_start(replica)
    assert not replica.passes({"grpc": {"port": 50051}})


def test_a_certificate_for_another_name_is_unready_but_not_restarted(start):
    tls = {"secret": "server", "serverName": "other.example"}
    replica = start(pod(render({**BASE, **OPEN, "tls": tls})))
    wait_until(lambda: '"ready"' in replica.server.log(), "the models have loaded")
    assert not replica.probe("readiness")
    assert replica.probe("liveness")


def test_a_changed_secret_of_tokens_is_taken_up(start, connect):
    replica = start(pod(render({**BASE, **ACCESS["tls"]})))
    await_start(replica)
    project(replica.mounts["/etc/tensord/tokens"], {"tokens.toml": token_file({"eve": ""})})
    wait_until(lambda: "names in --token-file: 1" in replica.server.log(), "it is read again")
    assert factor_of(connect(replica.address("grpc"), "tls", token_of("eve")), "double") == 2
    with pytest.raises(tensord.UnauthenticatedError):
        connect(replica.address("grpc"), "tls").list()


@pytest.mark.quick
def test_flags_arrive_as_they_were_written(start):
    flags = {"max-tensors": 2000000, "trace-ratio": 0.25, "optimize": False, "max-memory": "1GiB"}
    replica = start(pod(render({**BASE, **OPEN, "flags": flags})))
    limits = replica.server.client.info().limits
    assert (limits["max-tensors"], limits["max-memory"]) == (2000000, 1 << 30)


def test_a_full_replica_uses_its_gpus_and_finds_its_data_again(start, connect):
    spec = pod(render({**FULL, "drain": {"delaySeconds": 0}}))
    first = start(spec, "tensord-emulated")
    await_start(first)
    connect(first.address("grpc"), "mutual", TOKEN).put("w", X, device="cuda:1", durable=True)
    first.server.stop()
    second = start(spec, "tensord-emulated")
    await_start(second)
    np.testing.assert_array_equal(connect(second.address("grpc"), "mutual", TOKEN).get("w"), X)


@pytest.mark.parametrize("access", ACCESS)
def test_the_proxy_is_ready_while_a_replica_is(
    start, connect, bin_dir, tmp_path, secrets, stack, access
):
    objects = render({**BASE, **ACCESS[access]})
    replica = start(pod(objects))
    await_start(replica)

    sources = {**secrets, "tensord-proxy": objects["ConfigMap/tensord-proxy"]["data"]}
    proxy = PodContainer(bin_dir, pod(objects, "tensord-proxy"), tmp_path / "proxy", sources, {})
    # An address stands in for the cluster's DNS, which is then never asked.
    host, port = replica.address("grpc").rsplit(":", 1)
    found = {
        "PROXY_REPLICAS": host,
        "PROXY_REPLICA_PORT": port,
        "PROXY_MAX_REPLICAS": "1",
        "PROXY_DNS": f"127.0.0.1:{free_port()}",
    }
    stack.enter_context(running(tmp_path / "log", *proxy.arguments, env=proxy.env | found))
    await_start(proxy, "readiness")
    assert factor_of(connect(proxy.address("grpc"), access), "double") == 2
    if access == "mutual":
        with pytest.raises(tensord.UnavailableError):
            connect(proxy.address("grpc"), "tls", "").list()
    assert proxy.passes({"httpGet": {"port": "metrics", "path": "/metrics"}})

    replica.server.stop()
    wait_until(lambda: not proxy.probe("readiness"), "the proxy is unready")
    assert proxy.probe("liveness")


@pytest.fixture
def runtime():
    spec = yaml.safe_load((KSERVE / "serving-runtime.yaml").read_text())["spec"]
    # Knative takes one port only, so that of the metrics is in an annotation.
    metrics = int(spec["annotations"]["prometheus.kserve.io/port"])
    spec["containers"][0]["ports"].append({"name": "metrics", "containerPort": metrics})
    return spec


def infer(address, headers=None):
    with triton.InferenceServerClient(address) as client:
        x = triton.InferInput("x", list(X.shape), "FP32").set_data_from_numpy(X)
        return client.infer("double", [x], headers=headers).as_numpy("y")


@pytest.mark.quick
def test_the_serving_runtime_answers_kserves_protocol(start, runtime):
    replica = start(runtime)
    await_start(replica, "readiness")
    np.testing.assert_array_equal(infer(replica.address("h2c")), 2 * X)
    path = runtime["annotations"]["prometheus.kserve.io/path"]
    assert replica.passes({"httpGet": {"port": "metrics", "path": path}})
    flags = flags_of(replica.arguments)
    assert int(flags["drain-delay"][:-1]) + int(flags["drain-timeout"][:-1]) < 30
    stop_at_once(replica.server)


def test_the_serving_runtime_is_not_ready_while_its_models_load(start, runtime, models):
    hold_the_load(models)
    replica = start(runtime)
    assert not replica.probe("readiness")
    assert status(replica.server.client, "double").state == "loading"
    stop_at_once(replica.server)


def test_the_inference_service_adds_a_gpu_and_may_add_a_token(start, runtime):
    service = yaml.safe_load((KSERVE / "inference-service.yaml").read_text())
    model = service["spec"]["predictor"]["model"]
    assert model["protocolVersion"] in runtime["protocolVersions"]
    assert model["modelFormat"]["name"] in [f["name"] for f in runtime["supportedModelFormats"]]
    runtime["containers"][0]["args"] += model["args"]
    runtime["containers"][0]["env"] = [{"name": "TENSORD_TOKEN", "value": TOKEN}]
    replica = start(runtime, "tensord-emulated")
    await_start(replica, "readiness")
    answer = infer(replica.address("h2c"), {"authorization": f"Bearer {TOKEN}"})
    np.testing.assert_array_equal(answer, 2 * X)
    assert replica.server.metrics()("tensord_memory_limit_bytes", device="cuda:0") > 0
    with pytest.raises(triton.InferenceServerException, match="UNAUTHENTICATED"):
        infer(replica.address("h2c"))
    stop_at_once(replica.server)
