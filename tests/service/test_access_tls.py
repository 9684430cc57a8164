"""TLS and mutual TLS with every client, and certificates that change."""

import datetime
import re
import shutil
import signal
import socket
import ssl
import subprocess

import numpy as np
import pytest
import tritonclient.grpc as triton

import kserve
import tensord
from command_line import Ctl
from front import certify, connect  # noqa: F401
from harness import PATIENCE, environment, wait_until, with_free_ports
from model_folder import wait_for_log
from token_holders import bearer, token_of

SECRET = token_of("ann")


@pytest.fixture(scope="module")
def pem(tool, tmp_path_factory):
    """Two folders, each with an authority "ca" that has signed "localhost" and "user"."""
    root = tmp_path_factory.mktemp("pem")
    for folder in (root / "ours", root / "other"):
        folder.mkdir()
        certify(tool("openssl"), folder, "ca")
        for name in ("localhost", "user"):
            certify(tool("openssl"), folder, name, "ca")
    return root


def tls_flags(folder, mutual=False):
    flags = ["--tls-cert", folder / "localhost.pem", "--tls-key", folder / "localhost.key"]
    return flags + ["--tls-client-ca", folder / "ca.pem"] * mutual


def named(server):
    return server.address.replace("127.0.0.1", "localhost")


def tls(trusted, own=None):
    identity = {"cert": own / "user.pem", "key": own / "user.key"} if own else {}
    return tensord.Tls(ca=trusted / "ca.pem", **identity)


@pytest.fixture(scope="module", params=["tls", "mutual"])
def secure(request, start_module_server, pem):
    mutual = request.param == "mutual"
    flags = ["--devices", "cpu", "--token", SECRET, *tls_flags(pem / "ours", mutual)]
    server = start_module_server(*flags)
    server.folder, server.own = pem / "ours", pem / "ours" if mutual else None
    return server


def test_python(secure, connect, pem):  # noqa: F811
    large = np.arange(3 << 20, dtype=np.int32)
    good = {"tls": tls(secure.folder, secure.own), "token": SECRET, "retries": 0}
    np.testing.assert_array_equal(connect(named(secure), **good).run("neg", large), -large)
    with pytest.raises(tensord.UnauthenticatedError):
        connect(named(secure), **good | {"token": ""}).info()
    bad = [False, tls(pem / "other", secure.own)]
    if secure.own:
        bad += [tls(secure.folder), tls(secure.folder, pem / "other")]
    for each in bad:
        with pytest.raises(tensord.UnavailableError):
            connect(named(secure), **good | {"tls": each}).info()


def test_tensorctl(secure, bin_dir):
    ctl = Ctl(bin_dir, named(secure), secure.folder)
    flags = ["--tls-ca", "ca.pem"]
    flags += ["--tls-cert", "user.pem", "--tls-key", "user.key"] if secure.own else []
    assert "-41" in ctl("run", "neg", "[41]", *flags, env={"TENSORD_TOKEN": SECRET}).out
    refused = ctl("ls", *flags, code=None)
    assert refused.code != 0
    assert "needs a token" in refused.err


def test_the_cpp_library(secure, bin_dir):
    settings = {"SERVER": named(secure), "TOKEN": SECRET}
    files = {"CA": "ca.pem"} | ({"CERT": "user.pem", "KEY": "user.key"} if secure.own else {})
    settings |= {key: (secure.folder / name).read_text() for key, name in files.items()}
    outcome = subprocess.run(
        [bin_dir / "tensord_client_test", "--gtest_filter=ClientTest.EachCppType*"],
        env=environment({f"TENSORD_TEST_{key}": value for key, value in settings.items()}),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    assert "[  PASSED  ] 1 test" in outcome.stdout, outcome.stdout + outcome.stderr


def test_grpcurl(secure, tool):
    command = [tool("grpcurl"), "-cacert", "ca.pem", "-H", f"authorization: Bearer {SECRET}"]
    command += ["-cert", "user.pem", "-key", "user.key"] if secure.own else []
    command += ["-d", '{"op": "neg", "inputs": [{"values": [41]}]}', named(secure)]
    command += ["tensord.v1.TensorService/Run"]
    assert "-41" in subprocess.check_output(command, cwd=secure.folder, text=True, timeout=PATIENCE)


def test_tritons_client(secure):
    with tensord.connect(named(secure), tls=tls(secure.folder, secure.own), token=SECRET) as client:
        client.load("echo", kserve.ECHO)
    files = {"root_certificates": secure.folder / "ca.pem"}
    if secure.own:
        files["private_key"] = secure.own / "user.key"
        files["certificate_chain"] = secure.own / "user.pem"
    x, headers = kserve.inputs(x=kserve.X), dict(bearer(SECRET))
    with triton.InferenceServerClient(named(secure), ssl=True, **files) as peer:
        kserve.same(peer.infer("echo", x, headers=headers).as_numpy("y"), kserve.X)
        with kserve.stream(peer, headers=headers) as reply:
            peer.async_stream_infer("echo", x)
            kserve.same(reply()[0].as_numpy("y"), kserve.X)
        with kserve.refused("UNAUTHENTICATED"):
            peer.infer("echo", x)


def accepts(server, trusted, own):
    """Whether a new connection gets as far as the server's first frame."""
    context = ssl.create_default_context(cafile=trusted / "ca.pem")
    context.verify_flags = ssl.VERIFY_DEFAULT
    context.load_cert_chain(own / "user.pem", own / "user.key")
    context.set_alpn_protocols(["h2"])
    address = ("127.0.0.1", int(server.address.rpartition(":")[2]))
    try:
        with (
            socket.create_connection(address, PATIENCE) as plain,
            context.wrap_socket(plain, server_hostname="localhost") as connection,
        ):
            return connection.recv(9) != b""
    except (ssl.SSLError, ConnectionError):
        return False


def test_certificates_follow_their_files_unless_those_are_bad(start_cpu_server, pem, tmp_path):
    ours, other = pem / "ours", pem / "other"
    live = shutil.copytree(ours, tmp_path / "live")
    server = start_cpu_server(*tls_flags(live, mutual=True))
    with tensord.connect(named(server), tls=tls(ours, ours), token="", retries=0) as early:
        early.put("w", [1])
        shutil.copy(other / "localhost.pem", live)
        server.process.send_signal(signal.SIGHUP)
        wait_for_log(server, "the certificates are unchanged: --tls-key is not the key")
        assert accepts(server, ours, ours)

        shutil.copy(other / "localhost.key", live)
        wait_until(lambda: accepts(server, other, ours), "the new pair serves without a signal")
        assert not accepts(server, ours, ours)
        assert not accepts(server, other, other)

        shutil.copy(other / "ca.pem", live)
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: accepts(server, other, other), "the new authority counts")
        assert not accepts(server, other, ours)

        (live / "ca.pem").write_text("")
        server.process.send_signal(signal.SIGHUP)
        wait_for_log(server, "ca.pem: it is empty")
        assert accepts(server, other, other)
        assert not accepts(server, other, ours)
        assert early.get("w").tolist() == [1]


def test_an_early_certificate_is_taken_up_when_its_time_comes(
    start_cpu_server, pem, tool, tmp_path
):
    live = shutil.copytree(pem / "ours", tmp_path / "live")
    server = start_cpu_server(*tls_flags(live))
    start = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=5, seconds=3)
    command = (
        "x509 -new -subj /CN=early -key localhost.key -out early.pem "
        f"-not_before {start:%Y%m%d%H%M%SZ} -not_after 20990101000000Z"
    )
    subprocess.run([tool("openssl"), *command.split()], cwd=live, check=True)
    (live / "early.pem").replace(live / "localhost.pem")
    server.process.send_signal(signal.SIGHUP)
    taken = re.compile(r"info +--tls-cert is valid from .* until 2099")
    wait_until(lambda: taken.search(server.log()), "it is taken up without another change")


@pytest.fixture(scope="module")
def spoilt(pem, tool):
    folder = pem / "ours"
    for command in (
        "pkey -in localhost.key -aes128 -passout pass:x -out locked.key",
        "x509 -in localhost.pem -outform der -out localhost.der",
        (
            "x509 -new -subj /CN=old -key localhost.key -out old.pem "
            "-not_before 20200101000000Z -not_after 20210101000000Z"
        ),
    ):
        subprocess.run([tool("openssl"), *command.split()], cwd=folder, check=True)
    text = (folder / "ca.pem").read_text()
    (folder / "cut.pem").write_text(text + text[:200])
    return folder


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ("localhost.pem", "needs both"),
        ("localhost.key localhost.pem", "--tls-cert holds no certificate"),
        ("localhost.der localhost.key", "--tls-cert holds no certificate in PEM"),
        ("localhost.pem localhost.pem", "--tls-key holds no private key"),
        ("localhost.pem user.key", "is not the key"),
        ("localhost.pem locked.key", "passphrase"),
        ("localhost.pem absent.key", "--tls-key absent.key: it cannot be read"),
        ("old.pem localhost.key", "until 2021-01-01"),
        ("localhost.pem localhost.key cut.pem", "--tls-client-ca: certificate 2 is damaged"),
    ],
)
def test_bad_files_stop_the_start(bin_dir, spoilt, files, words):
    names = ["--tls-cert", "--tls-key", "--tls-client-ca"]
    flags = map("=".join, zip(names, files.split(), strict=False))
    done = subprocess.run(
        [bin_dir / "tensord", *with_free_ports(flags)],
        cwd=spoilt,
        env=environment(),
        capture_output=True,
        text=True,
        timeout=PATIENCE / 3,
        check=False,
    )
    assert done.returncode == 1
    assert words in done.stderr
