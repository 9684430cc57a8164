"""Completion, by typing into real shells on a terminal."""

import contextlib
import json
import os
import pty
import select
import subprocess
import sys

import numpy as np
import pytest

from command_line import Ctl
from harness import PATIENCE

# Each shell's flags, and the line that sets completion up.
SHELLS = {
    "bash": ("--norc --noprofile -i", 'eval "$(tensorctl completion bash)"'),
    "zsh": ("-f -i", 'autoload compinit; compinit -u -D; eval "$(tensorctl completion zsh)"'),
    "fish": ("--no-config -i", "tensorctl completion fish | source"),
}

# Completes as tensorctl does, but only records the words of a line that is entered.
STAND_IN = """#!/bin/sh
case $1 in __complete | completion) exec {program} "$@" ;; esac
printf '%s\\n' "$@" >words.part && mv words.part words
"""

TAKE_TERMINAL = (
    "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0);"
    "os.execv(sys.argv[1], sys.argv[1:])"
)

CASES = [
    ("unl", "unload"),
    ("run lookup_t", "lookup_table"),
    ("ops lookup_t", "lookup_table"),
    ("run lookup_table --padd", "--padding_idx"),
    ("run lookup_table --sto", "--store"),
    ("run lookup_table @tab", "@table"),
    ("run lookup_table w=@tab", "w=@table"),
    ("run lookup_table --w @tab", "@table"),
    ("run neg inp", "input.npy"),
    ("run top_k --select ind", "indices"),
    ("run -p lay", "layer"),
    ("run -p layer --tok_", "--tok_ids"),
    ("get tab", "table"),
    ("get x --format=saf", "--format=safetensors"),
    ("rm ns:l", "ns:long"),
    ("rm odd", "odd name; $(touch ran) *"),
    ("unload l", "layer"),
]


@contextlib.contextmanager
def shell_on_terminal(command, folder, env):
    """Gives a function that types a line, and returns the words that tensorctl then got."""
    screen, terminal = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-c", TAKE_TERMINAL, *command],
        cwd=folder,
        env=env,
        start_new_session=True,
        **dict.fromkeys(["stdin", "stdout", "stderr"], terminal),
    )
    words = folder / "words"

    def enter(line):
        os.write(screen, line.encode() + b"\n")
        shown = b""
        for _ in range(PATIENCE * 50):
            if words.exists():
                found = words.read_text().splitlines()
                words.unlink()
                return found
            if select.select([screen], [], [], 0.01)[0]:
                shown += os.read(screen, 65536)
        raise AssertionError(f"nothing ran: {shown!r}")

    try:
        yield enter
    finally:
        process.kill()
        process.wait()
        os.close(screen)
        os.close(terminal)


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_from_the_server(ctl, server, tool, tmp_path, shell):
    flags, setup = SHELLS[shell]
    command = [tool(shell), *flags.split()]
    for name in ["table", "tab\x1b[2J", "ns:long", "odd name; $(touch ran) *"]:
        server.client.put(name, np.zeros(1))
    node = {"op": "neg", "inputs": ["tok_ids"], "outputs": ["y"]}
    ctl("load", "layer", json.dumps({"inputs": [{"name": "tok_ids"}], "nodes": [node]}))
    (tmp_path / "input.npy").touch()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/tensorctl").write_text(STAND_IN.format(program=ctl.program))
    (tmp_path / "bin/tensorctl").chmod(0o755)
    env = ctl.env | {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "HOME": str(tmp_path), "TERM": "dumb"}

    with shell_on_terminal(command, tmp_path, env) as enter:
        enter(f"{setup}; tensorctl ready")
        for typed, completed in CASES:
            assert enter(f"tensorctl {typed}\t") == [*typed.split()[:-1], completed]
    assert not (tmp_path / "ran").exists()


def test_the_address_on_the_line_is_used_and_an_absent_server_is_no_error(
    bin_dir, server, tmp_path
):
    server.client.put("table", np.zeros(1))
    ctl = Ctl(bin_dir, f"unix:{tmp_path}/none", tmp_path)
    assert ctl("__complete", "bash", f"tensorctl -a {server.address} get 't", "t").out == "table\n"
    outcome = ctl("__complete", "bash", "tensorctl get t", "t")
    assert (outcome.out, outcome.err) == ("", "")
