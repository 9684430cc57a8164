"""What both suites of kernels need to know about the peers."""

import re
from pathlib import Path

import numpy as np
import onnxruntime
import torch

PEERS = ("PyTorch", "ONNX Runtime", "NumPy")


def huge_page_bytes() -> int:
    found = re.search(r"AnonHugePages: +(\d+)", Path("/proc/self/smaps_rollup").read_text())
    return int(found[1]) << 10 if found else 0


def prepare_peers(description: str, threads: int) -> str:
    """Gives PyTorch its threads, and returns the line that heads a suite's output."""
    torch.set_num_threads(threads)
    before = huge_page_bytes()
    probe = torch.ones(16 << 20)
    pages = "on" if huge_page_bytes() - before > probe.nbytes / 2 else "WITHOUT"
    return (
        f"{description}, {threads} threads; PyTorch {torch.__version__} {pages} huge pages, "
        f"ONNX Runtime {onnxruntime.__version__}, NumPy {np.__version__}"
    )
