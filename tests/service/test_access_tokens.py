"""Tokens: who gets in, the file and its reloading, and where the server agrees to listen."""

import functools
import re
import signal
import subprocess
from pathlib import Path

import grpc
import numpy as np
import pytest

import tensord
from command_line import Ctl
from harness import PATIENCE, environment, wait_until, with_free_ports
from model_folder import wait_for_log, write
from token_holders import bearer, connect_as, token_file, token_of  # noqa: F401
from wire import OpenCall, request, runs

SECRET = token_of("ann")
RUN = "/tensord.v1.TensorService/Run"


@pytest.fixture(scope="module")
def guarded(start_module_server):
    return start_module_server("--devices", "cpu", "--token", SECRET, "--log-level", "debug")


@pytest.fixture
def refusal(bin_dir):
    def run(*flags, env=None):
        command = [bin_dir / "tensord", "--devices", "cpu", *with_free_ports(flags)]
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=PATIENCE / 3, env=environment(env)
        )
        assert done.returncode in (1, 2), done.stderr
        assert "listening on" not in done.stderr
        assert SECRET[4:] not in done.stdout + done.stderr
        return done.stderr

    return run


def code_of(server, path, metadata=()):
    call = server.channel.stream_stream(path)(iter([b""]), PATIENCE, metadata)
    try:
        next(call, None)
    except grpc.RpcError as failure:
        return failure.code().name
    call.cancel()
    return "OK"


def admits(server, token):
    return code_of(server, "/tensord.v1.TensorService/GetServerInfo", bearer(token)) == "OK"


def test_of_all_the_methods_only_health_is_open(guarded, tool):
    command = [tool("grpcurl"), "-plaintext", "-H", f"authorization: Bearer {SECRET}"]
    described = subprocess.check_output([*command, guarded.address, "describe"], text=True)
    paths = [
        f"/{service}/{method}"
        for service, body in re.findall(r"^(\S+) is a service:\n(.*?)^}", described, re.M | re.S)
        for method in re.findall(r"rpc (\w+)", body)
    ]
    assert {RUN, "/inference.GRPCInferenceService/ModelInfer"} <= set(paths)
    health = {"/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"}
    for path in [*paths, "/grpc.health.v1.Health/Other", "/grpc.health.v1.Health/Check/", "/"]:
        for metadata in ((), bearer("wrong")):
            expected = "OK" if path in health else "UNAUTHENTICATED"
            assert code_of(guarded, path, metadata) == expected, path
        assert code_of(guarded, path, bearer(SECRET)) != "UNAUTHENTICATED", path
    assert guarded.metrics()("tensord_requests_total", method="Run", code="UNAUTHENTICATED") >= 2


@pytest.mark.parametrize(
    ("values", "admitted"),
    [
        ([f"bearer  {SECRET}"], True),
        ([SECRET], False),
        ([f"Basic {SECRET}"], False),
        (["Bearer "], False),
        ([f"Bearer {SECRET[:-1]}"], False),
        ([f"Bearer {SECRET}x"], False),
        ([f"Bearer {SECRET.upper()}"], False),
        (["Bearer wrong", f"Bearer {SECRET}"], False),
    ],
)
def test_the_header_must_hold_the_very_token(guarded, values, admitted):
    code = code_of(guarded, RUN, [("authorization", value) for value in values])
    assert code == ("INVALID_ARGUMENT" if admitted else "UNAUTHENTICATED")


def test_a_large_call_without_a_token_gets_a_clear_error(guarded):
    with pytest.raises(tensord.UnauthenticatedError, match="authorization: Bearer"):
        guarded.client.put("w", np.zeros(8 << 20, "float32"))


def test_health_reads_the_request_only_of_one_who_has_a_token(guarded):
    check = guarded.channel.unary_unary("/grpc.health.v1.Health/Check")
    assert guarded.health("other") == "SERVING"
    with pytest.raises(grpc.RpcError) as caught:
        check(b"\x0a\x05other", PATIENCE, bearer(SECRET))
    assert caught.value.code().name == "NOT_FOUND"


def test_the_token_shows_nowhere(guarded, connect_as, bin_dir, tmp_path):  # noqa: F811
    client = connect_as(guarded, SECRET)
    assert client.run("scale", [1], scale=2).tolist() == [2]
    with pytest.raises(tensord.NotFoundError):
        client.run("absent", [1])
    ctl = Ctl(bin_dir, guarded.address, tmp_path)
    wrong = ctl("ls", "--token", SECRET + "x", code=None)
    assert "the token is not valid" in wrong.err
    wait_for_log(guarded, "absent")
    arguments = Path(f"/proc/{guarded.process.pid}/cmdline").read_text()
    assert "--token\0***" in arguments
    usage = subprocess.check_output(
        [bin_dir / "tensord", "--token", SECRET, "--help"], env={"TENSORD_TOKEN": SECRET}, text=True
    )
    shown = [guarded.log(), guarded.metrics().text, str(client.info()), arguments, usage, wrong.err]
    assert SECRET[4:] not in "".join(shown)


def test_a_mistake_in_the_settings_does_not_quote_the_token(refusal, tmp_path):
    assert 'did you mean "token"' in refusal("--tokn", SECRET)
    assert "no flag" in refusal(f"--tokn={SECRET}")
    assert "neither" in refusal("--token", "Bearer", SECRET)
    assert "Bearer" in refusal(env={"TENSORD_TOKEN": f"Bearer {SECRET}"})
    config = tmp_path / "tensord.toml"
    for value in ("1234567890" * 3, f'["{SECRET}", "b"]'):
        config.write_text(f"token = {value}\n")
        message = refusal("--config", config)
        assert "tensord.toml:1:" in message
        assert "234567" not in message


@pytest.mark.parametrize("flag", ["--token", "--token-file", "--tls-cert", "--tls-client-ca"])
def test_an_unset_shell_variable_does_not_turn_a_guard_off(refusal, flag):
    assert flag in refusal(flag, "")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "it is empty"),
        ("# nobody\n", "holds no token"),
        ("{s}\n", ":1: this is not TOML"),
        ("ann {s}\n", ":1: this is not TOML"),
        ('ann = "{s}"\n', ":1: this belongs to no [name]"),
        ("[ann]\ntoken = {s}\n", ":2: this is not TOML"),
        ("[ann]\ntoken = \u201c{s}\u201d\n", ":2: this line has a character that is not"),
        ('[ann]\rtoken\u00a0= "{s}"\r', ":2: this line has a character that is not"),
        ("[ann]\ntoken = 12345\n", ":2: a token must be in quotes"),
        ('[ann]\ntoken = ""\n', ":2: the token is empty"),
        ('[ann]\ntoken = "{s} x"\n', ":2: a token may hold only"),
        ("[{s}]\n", ":1: this name has no token"),
        ("[ann]\n{s} = true\n", ":2: the only settings are"),
        ('[ann]\ntoken = "{s}"\nreadonly = true\n', ":3: the only settings are"),
        ('[ann]\ntoken = "{s}"\nread-only = "yes"\n', ":3: read-only must be true or false"),
        ('[ann]\ntoken = "{s}"\nread-only = true\nread_only = false\n', "given twice"),
        ('[ann]\ntoken = "{s}"\nquota = 8\n', ":3: quota must be a size"),
        ('[ann]\ntoken = "a"\nquota = "{s}"\n', ":3: quota must be a size"),
        ('[ann]\ntoken = "{s}"\n[bob]\ntoken = "{s}"\n', ":4: this token is also on line 2"),
        ('[ann]\ntoken = "a"\n[ann]\ntoken = "{s}"\n', ":3: this name or setting is given twice"),
        ('[ann.lee]\ntoken = "{s}"\n', ":1: a name with a dot needs quotes"),
        ('["../x"]\ntoken = "{s}"\n', ":1: a name has 1 to 64"),
        ('[""]\ntoken = "{s}"\n', ":1: a name has 1 to 64"),
        ("[\0a\0n\0n\0]\0", "not UTF-8"),
    ],
)
def test_a_bad_token_file_is_explained_but_not_quoted(refusal, tmp_path, text, words):
    write(tmp_path / "tokens.toml", text.replace("{s}", SECRET))
    assert words in refusal("--token-file", tmp_path / "tokens.toml")


def test_a_token_file_as_windows_saves_it(start_cpu_server, tmp_path):
    text = f'\ufeff# Ours\r\n\r\n["ann.lee@x"]\r\n\ttoken = [ "{SECRET} ", \'a#b\\c\' ] # both\r\n'
    write(tmp_path / "tokens.toml", text + "read_only = true")
    server = start_cpu_server("--token-file", tmp_path / "tokens.toml")
    assert admits(server, SECRET)
    assert admits(server, "a#b\\c")
    wait_for_log(server, 'can be guessed: "ann.lee@x"')


def test_a_rotated_token_keeps_its_names(start_cpu_server, connect_as, tmp_path):  # noqa: F811
    path = tmp_path / "tokens.toml"
    write(path, token_file())
    server = start_cpu_server("--token-file", path)
    connect_as(server, SECRET).put("w", [1, 2])
    path.write_text(f'[ann]\ntoken = ["{SECRET}", "{token_of("new")}"]\n')
    wait_until(lambda: admits(server, token_of("new")), "the change is seen without a signal")
    assert connect_as(server, token_of("new")).get("w").tolist() == [1, 2]
    assert [admits(server, token_of(name)) for name in ("ann", "bob")] == [True, False]

    write(path, "[ann]\ntoken = ")
    server.process.send_signal(signal.SIGHUP)
    wait_for_log(server, "the tokens are unchanged")
    assert admits(server, SECRET)


def test_open_streams_end_when_their_token_loses_something(start_cpu_server, tmp_path):
    path = tmp_path / "tokens.toml"
    before = {"gone": "", "muted": "", "cut": 'quota = "2G"', "same": "", "raised": 'quota = "2G"'}
    after = {"muted": "read-only = true", "cut": 'quota = "1G"', "same": "", "raised": ""}
    write(path, token_file(before))
    server = start_cpu_server("--token-file", path)
    run = {"op": "neg", "inputs": [{"values": [1]}]}
    calls = {}
    for name in before:
        method = functools.partial(server.stub.RunStream, metadata=bearer(token_of(name)))
        calls[name] = OpenCall(method, runs(request(**run)))
        assert calls[name].next_result().outputs
    write(path, token_file(after))
    server.process.send_signal(signal.SIGHUP)
    for name, call in calls.items():
        with call:
            if name in ("same", "raised"):
                assert call.run(**run).outputs
                continue
            assert call.call.code().name == "UNAUTHENTICATED"
            assert "revoked" in call.call.details()
    server.stop()
    logged = re.findall(r'UNAUTHENTICATED: the token was revoked.*client "(\w+)"', server.log())
    assert sorted(logged) == ["cut", "gone", "muted"]


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "", "[::ffff:0.0.0.0]", "0"])
def test_beyond_loopback_it_refuses_to_start_unguarded(refusal, host):
    assert "--no-auth" in refusal("--listen", f"{host}:0", env={"TENSORD_NO_AUTH": "false"})


@pytest.mark.parametrize(
    ("flags", "warning"),
    [(["--no-auth"], "may use and change everything"), (["--token", SECRET], "in the clear")],
)
def test_beyond_loopback_it_starts_when_told(start_cpu_server, bin_dir, tmp_path, flags, warning):
    alone = ["unshare", "--user", "--map-root-user", "--net"]
    if subprocess.run([*alone, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("there is no network namespace to listen in")
    wrapper = tmp_path / "alone"
    wrapper.write_text(f'#!/bin/sh\nexec {" ".join(alone)} "{bin_dir}/tensord" "$@"\n')
    wrapper.chmod(0o755)
    addresses = ["--listen", "0.0.0.0:0", "--metrics-listen", "off"]
    assert warning in start_cpu_server(*flags, *addresses, program=wrapper).log()
