"""The grpcurl commands and the tables of the README and docs/ match the server."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import PATIENCE, ROOT


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_the_first_grpcurl_example_runs(server, tool, page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    script = next(block for block in blocks if "grpcurl" in block)
    script = script.replace("./dev exec ", "").replace("localhost:50051", server.address)
    path = f"{Path(tool('grpcurl')).parent}:{os.environ['PATH']}"
    printed = subprocess.check_output(
        ["bash", "-euc", script], env={"PATH": path}, text=True, timeout=PATIENCE
    )
    assert '"outputs"' in printed


def test_every_flag_is_documented(bin_dir):
    manual = (ROOT / "docs/server.md").read_text()
    usage = subprocess.check_output([bin_dir / "tensord", "--help"], text=True)
    flags = set(re.findall(r"--[a-z-]+", usage)) - {"--help", "--version"}
    assert len(flags) > 10
    assert [flag for flag in flags if f"`{flag}`" not in manual] == []


def test_every_operator_is_documented(client):
    manual = (ROOT / "docs/operators.md").read_text()
    assert set(re.findall(r"^\| `(\w+)\(", manual, re.MULTILINE)) == {
        op.name for op in client.ops()
    }
