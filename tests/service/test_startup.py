"""Flags, environment and config file, and what the server says when it cannot start."""

import re
import signal
import subprocess

import pytest

from harness import PATIENCE, SANITIZER_REPORT, environment, with_free_ports

FLAGS = [
    "listen",
    "metrics-listen",
    "threads",
    "devices",
    "max-memory",
    "max-gpu-memory",
    "gpu-timeout",
    "max-message-size",
    "max-values-size",
    "max-requests",
    "max-queue-wait",
    "max-nodes",
    "max-outputs",
    "max-tensors",
    "stall-timeout",
    "drain-delay",
    "drain-timeout",
    "log-level",
    "log-format",
    "config",
]


@pytest.fixture
def run_to_end(bin_dir):
    def run(*flags, env=None):
        command = [bin_dir / "tensord", *with_free_ports(flags)]
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=PATIENCE / 3, env=environment(env)
        )
        assert not SANITIZER_REPORT.search(done.stderr), done.stderr
        return done

    return run


@pytest.fixture
def refusal(run_to_end):
    def run(*flags, env=None):
        done = run_to_end(*flags, env=env)
        assert done.returncode > 0, done.stderr
        assert "listening on" not in done.stderr
        return done.stderr

    return run


def test_help_lists_every_flag_with_the_fixed_defaults(run_to_end):
    done = run_to_end("--help")
    assert done.returncode == 0
    assert set(re.findall(r"--([a-z-]+)", done.stdout)) >= set(FLAGS)
    for words in ("127.0.0.1:50051", "127.0.0.1:9464", "TENSORD_"):
        assert words in done.stdout


def test_a_flag_beats_the_environment_which_beats_the_file(start_cpu_server, tmp_path):
    config = tmp_path / "tensord.toml"
    config.write_text(
        '# Limits\nmax-nodes = 11\nmax-outputs = 12\nmax-tensors = 13\nmax-memory = "512MiB"\n'
    )
    env = {"TENSORD_MAX_NODES": "21", "TENSORD_MAX_OUTPUTS": "22"}
    limits = start_cpu_server("--config", config, "--max-nodes", 31, env=env).client.info().limits
    names = ["max-nodes", "max-outputs", "max-tensors", "max-memory"]
    assert [limits[name] for name in names] == [31, 22, 13, 512 << 20]


def test_the_environment_may_name_the_file(start_cpu_server, tmp_path):
    config = tmp_path / "tensord.toml"
    config.write_text("max-nodes = 11\n")
    assert (
        start_cpu_server(env={"TENSORD_CONFIG": str(config)}).client.info().limits["max-nodes"]
        == 11
    )


@pytest.mark.parametrize(
    ("size", "allowed"), [("8G", (8 << 30, 8 * 10**9)), ("123456789", (123456789,))]
)
def test_sizes(start_cpu_server, size, allowed):
    assert start_cpu_server("--max-memory", size).client.info().limits["max-memory"] in allowed


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--max-memroy", "1G"),
        ("--max-memory", "lots"),
        ("--max-memory", "-1G"),
        ("--max-memory", "99999999999999G"),
        ("--threads", "-1"),
        ("--threads", "two"),
        ("--max-requests", "0"),
        ("--drain-timeout", "soon"),
        ("--log-level", "loud"),
        ("--log-format", "xml"),
        ("--devices", "tpu"),
        ("--listen", "127.0.0.1:99999"),
        ("--metrics-listen", "127.0.0.1:99999"),
    ],
)
def test_a_bad_flag_is_named(refusal, flag, value):
    assert flag in refusal(f"{flag}={value}")


def test_a_bad_environment_variable_is_named(refusal):
    assert re.search("TENSORD_THREADS|--threads", refusal(env={"TENSORD_THREADS": "two"}))


def test_a_bad_config_file_is_named(refusal, tmp_path):
    config = tmp_path / "tensord.toml"
    assert str(config) in refusal("--config", config)
    config.write_text("max-nodez = 3\n")
    assert "max-nodez" in refusal("--config", config)
    config.write_text('max-memory = "lots"\n')
    assert "max-memory" in refusal("--config", config)


def test_a_second_server_on_a_port_fails_and_the_first_goes_on(server, refusal):
    assert server.address in refusal("--devices", "cpu", "--listen", server.address)
    taken = server.metrics_address
    assert taken in refusal("--devices", "cpu", "--metrics-listen", taken)
    assert server.client.run("scale", [1], scale=2).tolist() == [2]


def test_a_unix_socket_and_no_metrics(start_cpu_server, refusal, tmp_path_factory):
    address = f"unix:{tmp_path_factory.mktemp('s') / 'socket'}"
    server = start_cpu_server("--listen", address, "--metrics-listen", "off")
    assert (server.address, server.metrics_address) == (address, None)
    assert address in refusal("--devices", "cpu", "--listen", address)
    assert server.client.run("scale", [1], scale=2).tolist() == [2]


def test_the_port_is_free_again_right_after_a_stop(start_cpu_server):
    first = start_cpu_server()
    instance = first.client.info().instance
    first.process.send_signal(signal.SIGINT)
    assert first.wait() == 0
    first.stop()
    assert start_cpu_server("--listen", first.address).client.info().instance != instance


def test_shared_memory_needs_a_unix_socket_and_a_folder_in_memory(refusal, tmp_path):
    assert "needs --listen unix:PATH" in refusal("--shared-memory", "/dev/shm")
    listen = ("--listen", f"unix:{tmp_path}/socket")
    assert "is not on a tmpfs" in refusal(*listen, "--shared-memory", "/proc")
    assert "cannot open the folder" in refusal(*listen, "--shared-memory", tmp_path / "absent")


def test_grpcs_threads_take_their_oldest_task_first(run_to_end):
    bindings = run_to_end("--version", env={"LD_DEBUG": "bindings", "LD_BIND_NOW": "1"}).stderr
    assert re.search(r"libgrpc\.so\S* \S+ to \S+/tensord .*BasicWorkQueue13PopMostRecent", bindings)
    assert re.search(r"/tensord \S+ to \S+/libgrpc\.so.*BasicWorkQueue9PopOldest", bindings)
