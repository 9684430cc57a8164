"""The grpcurl commands and the tables of the README and docs/ match the server."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness import PATIENCE, ROOT, environment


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


def test_the_operator_reference_is_current(bin_dir):
    written = subprocess.check_output(
        [sys.executable, ROOT / "scripts/operator_reference.py", bin_dir / "tensord"],
        env=environment({"PYTHONPATH": str(ROOT / "client/python")}),
        text=True,
        timeout=PATIENCE,
    )
    assert (ROOT / "docs/operators.md").read_text() == written, "run ./dev docs"
