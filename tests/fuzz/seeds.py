"""Writes each fuzzer's seeds to FOLDER/TARGET: `seeds.py TENSORD FOLDER`.

They come from the operators' examples, which that server gives, and from the service tests.
"""

import shutil
import sys
from pathlib import Path

import call_seeds
import file_seeds
import operator_seeds
from fuzz import TARGETS
from harness import Server, with_free_ports


def write_seeds(server, folder):
    examples = operator_seeds.Examples(server)
    seeds = {
        "npy": file_seeds.npy_seeds(),
        "csv": file_seeds.csv_seeds(),
        "safetensors": file_seeds.safetensors_seeds(),
        "onnx": operator_seeds.onnx_seeds(examples, TARGETS["onnx"][0]),
        "run": operator_seeds.run_seeds(examples),
        "chunks": call_seeds.chunks_seeds(),
        "kserve": call_seeds.kserve_seeds(),
    }
    for name in TARGETS:
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).mkdir(parents=True)
        for number, seed in enumerate(dict.fromkeys(map(operator_seeds.serialized, seeds[name]))):
            (folder / name / f"{number:04}").write_bytes(seed)


if __name__ == "__main__":
    with Server(sys.argv[1], with_free_ports(["--devices", "cpu"])) as started:
        write_seeds(started, Path(sys.argv[2]))
