"""Three real servers behind each real proxy, as it is shipped. With -s it prints the counts."""

import contextlib
import os
import queue
import re
import signal
import subprocess
import urllib.error
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import safetensors.numpy
from proxy_cluster import NAME, TABLE, Cluster, Load, program

import tensord
import wire
from command_line import Ctl
from front import certify
from harness import PATIENCE, wait_until
from model_folder import X, times, write
from tensord import Ref
from tensord.v1 import Stub
from tensord.v1 import tensor_service_pb2 as pb
from wire import MIB

TINY = wire.request(op="scale", inputs=[np.ones(2, np.float32)])
only_haproxy = pytest.mark.parametrize("kind", ["haproxy"])


@pytest.fixture(params=["haproxy", "nginx"])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    safetensors.numpy.save_file({"table": TABLE}, folder / "shared.safetensors")
    write(folder / "double.onnx", times(2))
    return folder


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pems")
    for name, issuer in [("ca", None), (NAME, "ca"), ("me", "ca")]:
        certify(program("openssl"), folder, name, issuer)
    return folder


@pytest.fixture
def prepare(kind, bin_dir, tmp_path, models):
    for needed in (kind, "coredns"):
        program(needed)
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            Cluster(kind, bin_dir, tmp_path, models, **options)
        )


@pytest.fixture
def cluster(prepare):
    return prepare().start()


def report(cluster, text):
    print(f"\n{cluster.kind}: {text}")


class OpenStream:
    """A RunStream that stays open between its runs."""

    def __init__(self, channel):
        self._outbox = queue.SimpleQueue()
        self._call = Stub(channel).RunStream(iter(self._outbox.get, None), PATIENCE)

    def run(self):
        self._outbox.put(pb.RunStreamRequest(runs=[TINY]))
        assert not next(self._call).results[0].HasField("error")

    def close(self):
        self._outbox.put(None)


def test_the_calls_of_one_connection_spread(cluster):
    with cluster.connect() as c:
        table, double = c.array("shared/table").latest(), c.program("double")
        for what, call in {
            "inline tensors": lambda: c.run("scale", X, scale=2),
            "a table of the folder": lambda: c.run("lookup_table", Ref("shared/table"), [1]),
            "a model of the folder": lambda: double(X),
            "a lazy array": lambda: table[:2].sum().numpy(),
        }.items():
            with cluster.counting() as counts:
                for _ in range(300):
                    call()
            report(cluster, f"300 runs on {what}: {counts}")
            assert sum(counts) == 300
            assert min(counts) >= 60


def test_a_key_stays_on_its_replica_and_keys_spread(cluster):
    with cluster.connect(routing_key="mine") as c, cluster.counting() as counts:
        w = c.put("w", [1, 2, 3])
        for _ in range(300):
            assert c.run("scale", w, scale=2).tolist() == [2, 4, 6]
    owners = cluster.owners(600)
    shares = sorted(Counter(owners.values()).values())
    report(cluster, f"300 runs with one key: {counts}; 600 keys: {shares}")
    assert sorted(counts) == [0, 0, 300]
    assert len(shares) == 3
    assert shares[0] >= 120
    assert cluster.owners(600) == owners


def test_few_keys_move_when_a_replica_comes_or_goes(cluster):
    before = cluster.owners(600)
    new = cluster.add()
    cluster.await_replicas()
    after = cluster.owners(600)
    moved = [key for key in before if after[key] != before[key]]
    report(cluster, f"a fourth replica took {len(moved)} of 600 keys")
    assert {after[key] for key in moved} == {new.instance}
    assert len(moved) < 240

    old = cluster.replicas[0]
    cluster.unlist(old)
    cluster.replicas.remove(old)
    cluster.await_replicas()
    last = cluster.owners(600)
    assert {after[key] for key in after if last[key] != after[key]} == {old.instance}


def test_two_proxies_agree_on_every_key(cluster):
    if cluster.kind == "haproxy":
        version = subprocess.check_output([program("haproxy"), "-v"], text=True)
        if int(re.search(r"version (\d+)", version)[1]) < 3:
            pytest.skip("HAProxy hashes by address from 3.0 on")
    cluster.add()
    cluster.await_replicas()
    cluster.unlist(cluster.replicas.pop(0))
    cluster.await_replicas()
    assert cluster.owners(300, cluster.start_proxy()) == cluster.owners(300)


def test_what_one_client_stores_every_other_finds(cluster, bin_dir, tmp_path):
    ctl = Ctl(bin_dir, cluster.address, tmp_path)
    ctl("put", "w", "[1,2,3]")
    for _ in range(6):
        assert ctl("run", "neg", "@w").out == "[-1 -2 -3]\n"
        with cluster.connect() as c:
            assert c.run("neg", Ref("w")).tolist() == [-1, -2, -3]
            kept = (c.array("w") * 2).keep()
            assert (kept + c.array("w")).numpy().tolist() == [3, 6, 9]
            # An expression wants its handle's version, which only one replica has.
            assert c.array("shared/table")[1, 0].item() == TABLE[1, 0]
    with cluster.counting() as counts:
        ctl("bench", "lookup_table", "@shared/table", "[1]", "-n", 299)
    report(cluster, f"300 lookups by tensorctl bench: {counts}")
    assert min(counts) >= 60


def test_a_rolling_restart_fails_no_stateless_call(prepare):
    cluster = prepare(flags=["--drain-delay", "4s"]).start()
    with Load(cluster) as load:
        for old in list(cluster.replicas):
            load.go_on(100)
            new = cluster.add()
            old.terminate()
            cluster.unlist(old)
            assert old.wait() == 0
            wait_until(lambda new=new: new.metrics()("tensord_runs_total", code="OK"), "it serves")
        load.go_on(100)
    report(cluster, f"rolling restart, without retries: {load}")
    assert load.errors == []


@only_haproxy
def test_health_checks_alone_carry_a_restart_in_place(prepare):
    cluster = prepare(flags=["--drain-delay", "4s"]).start()
    with Load(cluster) as load:
        for old in list(cluster.replicas):
            load.go_on(100)
            old.terminate()
            assert old.wait() == 0
            new = cluster.add(old.ip)
            wait_until(lambda new=new: new.metrics()("tensord_runs_total", code="OK"), "it serves")
    report(cluster, f"restart in place, without retries: {load}")
    assert load.errors == []


@only_haproxy
def test_a_replica_gets_no_call_while_it_loads(cluster, tmp_path):
    write(tmp_path / "slow/double/1/model.onnx", times(2))
    sample = 'inputs { key: "x" value { dims: [1, 3] zero_data: true } }'
    write(tmp_path / "slow/double/config.pbtxt", f"model_warmup {{ count: 4000000000 {sample} }}")
    loading = cluster.launch(models=tmp_path / "slow")
    cluster.listed.append(loading)
    cluster.publish()
    log = tmp_path / "proxy.log"
    checked = re.compile(r"by_load/\w+ is DOWN.*it is not SERVING")
    wait_until(lambda: checked.search(log.read_text()), "its first check has failed")
    with cluster.connect() as c:
        for _ in range(100):
            np.testing.assert_array_equal(c.run("scale", X, scale=2), X * 2)
    assert loading.health() == "NOT_SERVING"
    assert loading.metrics()("tensord_requests_total", method="Run") == 0
    assert loading.metrics()("tensord_requests_total", method="RunStream") == 0


def test_a_killed_replica_costs_just_its_open_calls(cluster):
    with cluster.channel() as channel, cluster.connect() as c:
        streams = []
        for _ in range(30):
            streams.append(OpenStream(channel))
            streams[-1].run()
        victim = cluster.replicas[0]
        held = int(victim.metrics()("tensord_open_calls"))
        cluster.kill(victim)
        codes = []
        for stream in streams:
            try:
                stream.run()
            except grpc.RpcError as failure:
                codes.append(failure.code().name)
            stream.close()
        for _ in range(300):
            c.run("scale", X, scale=2)
    report(cluster, f"it held {held} of 30 streams, and {len(codes)} failed: {set(codes)}")
    assert 0 < held == len(codes)


@pytest.mark.parametrize("retries", [0, 3])
def test_a_replica_is_killed_under_load(cluster, retries):
    with Load(cluster, retries=retries, pause=0) as load:
        load.go_on(500)
        cluster.kill(cluster.replicas[0])
        load.go_on(2000)
    report(cluster, f"a kill, with {Load.THREADS} calls in flight and {retries} retries: {load}")
    assert len(load.errors) <= (0 if retries else Load.THREADS)
    assert all(isinstance(error, tensord.UnavailableError) for error in load.errors)


def test_an_update_that_a_replica_may_have_seen_is_not_sent_to_another(cluster):
    victim = cluster.owner("mine")
    sockets = [program("ss"), "-Htn", "src", victim.address]

    def has_come():
        unread = re.findall(r"ESTAB +(\d+)", subprocess.check_output(sockets, text=True))
        return any(int(count) > 150 for count in unread)  # A health check has 129 bytes.

    with cluster.connect(routing_key="mine", retries=3) as c, ThreadPoolExecutor() as pool:
        c.put("n", [0])
        victim.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, victim.process.pid, os.WSTOPPED)  # Until then it may still answer.
        update = pool.submit(c.run, "identity", np.ones(1000), store_as="n")
        try:
            wait_until(has_come, "the call has come")
        finally:
            cluster.kill(victim)
        assert isinstance(update.exception(PATIENCE), tensord.UnavailableError)
    assert [each.client.list("n") for each in cluster.replicas] == [[], []]


@pytest.mark.parametrize("client", ["python", "tensorctl"])
def test_a_download_that_loses_its_replica_is_a_lost_connection(cluster, client, bin_dir, tmp_path):
    victim = cluster.owner("default")
    victim.client.put("big", np.zeros(128 * MIB, np.uint8))

    def kill_in_the_middle():
        wait_until(lambda: victim.metrics()("tensord_sent_bytes_total") > MIB, "it sends")
        cluster.kill(victim)

    if client == "python":
        with cluster.connect() as c, ThreadPoolExecutor() as pool:
            download = pool.submit(c.get, "big")
            kill_in_the_middle()
            assert isinstance(download.exception(PATIENCE), tensord.UnavailableError)
    else:
        with Ctl(bin_dir, cluster.address, tmp_path).start("get", "big", "--format", "npy") as get:
            kill_in_the_middle()
            _, err = get.communicate(timeout=PATIENCE)
            assert get.returncode == 5, err


def test_clients_say_that_a_replica_has_lost_their_tensors(cluster, bin_dir, tmp_path):
    ctl = Ctl(bin_dir, cluster.address, tmp_path)
    ctl.env["HOME"] = str(tmp_path)
    ctl("put", "theirs", "[1]")
    with cluster.connect(retries=3) as c:
        w = c.put("w", [1, 2, 3])
        cluster.kill(cluster.owner("default"))
        with pytest.raises(tensord.LostError, match="the tensor 'w' is lost"):
            c.run("neg", w)
        assert 'the tensor "theirs" is lost' in ctl("run", "neg", "@theirs", code=4).err
        assert "lost" not in ctl("run", "neg", "@never", code=4).err
        w = c.put("w", [4])
        assert [c.run("neg", w).tolist() for _ in range(9)] == [[-4]] * 9


def test_large_messages_and_long_streams_pass(cluster):
    x = np.arange(12 * MIB, dtype=np.float32)
    with cluster.connect() as c:
        np.testing.assert_array_equal(c.run("neg", x), -x)
        np.testing.assert_array_equal(c.put("x", x).numpy(), x)
        # The server refuses these while most has yet to be sent. HAProxy may, rarely, drop that
        # answer, and reset the stream.
        reasons = []
        for _ in range(10):
            with pytest.raises(tensord.TensordError) as caught:
                c.put("x", x, device="cuda")
            reasons.append(caught.value.reason)
        assert reasons.count("NO_SUCH_DEVICE") >= 9
    with cluster.channel() as channel:
        one_message = wire.request(op="reduce_max", inputs=[x])
        assert wire.array(Stub(channel).Run(one_message, PATIENCE).outputs[0]).item() == x[-1]
        # More than either proxy allows by default: at once, and on one connection.
        streams = [OpenStream(channel) for _ in range(200)]
        for stream in streams:
            stream.run()
        for _ in range(1200):
            Stub(channel).Run(TINY, PATIENCE)
        for stream in streams:
            stream.run()
            stream.close()


def test_tls_and_a_token_pass(prepare, pems):
    cluster = prepare(pems=pems, token="a-token-of-some-length").start()
    with cluster.connect() as c, cluster.counting() as counts:
        for _ in range(30):
            c.run("lookup_table", Ref("shared/table"), [1])
    assert min(counts) > 0
    with cluster.connect(token="wrong") as c, pytest.raises(tensord.UnauthenticatedError):
        c.info()


@only_haproxy
def test_certificates_of_clients_on_both_sides(prepare, pems):
    cluster = prepare(pems=pems, flags=["--tls-client-ca", pems / "ca.pem"])
    write(pems / "both.pem", (pems / "me.pem").read_text() + (pems / "me.key").read_text())
    cluster.haproxy_env = {
        "PROXY_TLS_CLIENT_CA": str(pems / "ca.pem"),
        "PROXY_REPLICA_CERT": str(pems / "both.pem"),
    }
    anonymous = cluster.options["tls"]
    cluster.options["tls"] = tensord.Tls(pems / "ca.pem", pems / "me.pem", pems / "me.key", NAME)
    cluster.start()
    with cluster.connect(tls=anonymous) as c, pytest.raises(tensord.UnavailableError):
        c.info()


def test_with_no_replica_left_the_error_says_so(cluster):
    def status(path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://{cluster.status_address}{path}", timeout=PATIENCE) as reply:
                return reply.status
        except urllib.error.HTTPError as error:
            return error.code

    if cluster.kind == "haproxy":
        assert [status(path) for path in ("/live", "/ready", "/metrics")] == [200] * 3
    for replica in list(cluster.replicas):
        cluster.kill(replica)
    with cluster.connect() as c:
        for call in (c.info, lambda: c.run("neg", X)):
            with pytest.raises(tensord.UnavailableError, match="the proxy reaches no replica"):
                call()
    if cluster.kind == "haproxy":
        wait_until(lambda: status("/ready") == 503, "it is not ready")
        assert status("/live") == 200
