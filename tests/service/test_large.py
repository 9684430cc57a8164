"""Tensors past 2^31 bytes, through a client with gRPC's default message limits."""

from pathlib import Path

import numpy as np
import pytest

GIB = 1 << 30


def available_memory():
    fields = Path("/proc/meminfo").read_text().split()
    return int(fields[fields.index("MemAvailable:") + 1]) * 1024


@pytest.mark.release_only
def test_3_gib_go_in_and_come_out(start_cpu_server):
    if available_memory() < 8 * GIB:
        pytest.skip("needs 8 GiB of free memory")
    client = start_cpu_server("--max-memory", "4GiB").client
    # Row i starts at element i of one random line: every row differs, yet x takes little memory.
    rows, width = 3 * 1024, 1 << 20
    line = np.random.default_rng(3).integers(0, 256, rows + width - 1, np.uint8)
    x = np.lib.stride_tricks.sliding_window_view(line, width)

    resident = client.put("x", x, timeout=150)
    assert resident.nbytes == 3 * GIB
    ids = [0, 2047, 2048, rows - 1]
    assert np.array_equal(client.run("lookup_table", resident, ids), x[ids])
    back = resident.numpy(timeout=150)
    assert all(np.array_equal(a, b) for a, b in zip(back, x, strict=True))
    client.delete(resident)

    # The same size through RunStream; the last rows show that nothing before them slipped.
    last = client.run("split", back, split=[-1, 2], outputs="y1", timeout=150)
    assert np.array_equal(last, x[-2:])
