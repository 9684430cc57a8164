"""client/examples/minilm.py: a real embedding table, queried from Python and from grpcurl."""

import json
import shlex
import subprocess
import sys

import numpy as np
import pytest

from harness import PATIENCE, ROOT, environment

CANNOT_DOWNLOAD = 3


def test_the_example_and_the_command_that_it_prints(server, tool):
    for package in ("huggingface_hub", "safetensors", "tokenizers"):
        pytest.importorskip(package)
    done = subprocess.run(
        [sys.executable, ROOT / "client/examples/minilm.py", "--address", server.address],
        env=environment({"PYTHONPATH": str(ROOT / "client/python")}),
        capture_output=True,
        text=True,
    )
    if done.returncode == CANNOT_DOWNLOAD:
        pytest.skip(done.stderr.strip().splitlines()[-1])
    assert done.returncode == 0, done.stderr
    table = server.client.get("minilm")
    assert (table.dtype, table.shape) == (np.float32, (30522, 384))

    program, *words = shlex.split(done.stdout.splitlines()[-1])
    reply = json.loads(subprocess.check_output([tool(program), *words], timeout=PATIENCE))
    (ids,) = json.loads(words[words.index("-d") + 1])["inputs"][1]["values"]
    (row,) = reply["outputs"][0]["text"]
    first = float(row.lstrip("[ ").replace(",", " ").split()[0])
    assert first == pytest.approx(table[ids, 0].mean(), abs=1e-5)
