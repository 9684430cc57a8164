"""Times the CUDA kernels beside PyTorch and a device-to-device copy, and checks their results."""

from __future__ import annotations

import argparse
import importlib.util
import sys
from pathlib import Path

LIBRARY = "libtensord_gpu_kernel_bench.so"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--lib-dir",
        type=Path,
        default=Path(__file__).resolve().parent.parent.parent / "build" / "lib",
        help=f"the folder of {LIBRARY}",
    )
    parser.add_argument("--quick", action="store_true", help="one size instead of three")
    parser.add_argument("--filter", default="", help="a regular expression for the rows' names")
    args = parser.parse_args()

    if importlib.util.find_spec("torch") is None:
        print("Skipped: PyTorch is not installed, and the kernels are timed on its tensors.")
        return 0
    import torch

    if not torch.cuda.is_available():
        print("Skipped: this PyTorch finds no GPU.")
        return 0
    library = args.lib_dir / LIBRARY
    if not library.is_file():
        print(f"There is no {library}; it is built only with nvcc.", file=sys.stderr)
        return 1
    import kernels_timing

    sizes = [256 << 20] if args.quick else [64 << 10, 8 << 20, 256 << 20]
    return 0 if kernels_timing.report(library, sizes, args.filter) else 1


if __name__ == "__main__":
    sys.exit(main())
