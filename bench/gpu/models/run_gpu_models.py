"""Times whole models and fused operators on a GPU beside PyTorch eager, and checks the results."""

import argparse
import importlib.util
import re
import sys
import tempfile
from pathlib import Path

# From a checkout or an archive, with no package of ours installed.
TOP = Path(__file__).resolve().parents[3]
sys.path[1:1] = [str(TOP / folder) for folder in ("client/python", "bench/models", "bench/cpu")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", type=Path, default=TOP / "build/bin/tensord")
    parser.add_argument("--folder", type=Path, help="keeps the exported models for the next time")
    parser.add_argument("--export-only", action="store_true")
    parser.add_argument(
        "--filter", type=re.compile, default="", help="of a row's name, size and precision"
    )
    parser.add_argument(
        "--steps", action="store_true", help="also each kind of step's time, launched singly"
    )
    parser.add_argument("--device", default="cuda:0", help="cpu tries the benchmark itself out")
    arguments = parser.parse_args()

    for module in ("torch", "transformers", "onnx", "grpc"):
        if importlib.util.find_spec(module) is None:
            print(f"Skipped: it needs PyTorch, transformers, onnx and grpcio, and lacks {module}.")
            return 0
    import architectures
    import measuring
    import operators

    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.folder or Path(temporary)
        with architectures.exporting(folder, arguments.filter) as await_files:
            if arguments.export_only:
                await_files()
                return 0
            cases = [*architectures.cases(folder), *operators.cases()]
            cases = [case for case in cases if arguments.filter.search(case.label)]
            right = measuring.report(
                arguments.server, arguments.device, cases, await_files, arguments.steps
            )
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
