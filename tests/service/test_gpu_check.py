"""scripts/gpu-check, on emulated GPUs."""

import os
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "gpu-check"


def gpu_check(prefix, tmp_path):
    report = tmp_path / "report.md"
    command = [SCRIPT, "--emulated", "--prefix", prefix, "--report", report]
    env = {**os.environ, "EXPORTED_MODELS": ""}
    done = subprocess.run(command, capture_output=True, timeout=400, check=False, env=env)
    return done.returncode, report.read_text()


def test_every_step_runs_and_is_reported(bin_dir, tmp_path):
    status, report = gpu_check(bin_dir.parent, tmp_path)
    assert status == 0, report
    assert report.startswith("# GPU check: passed")
    for step in (
        "kernel cases",
        "device cases",
        "device stress",
        "transfers",
        "latency",
        "load through gRPC",
        "small models",
    ):
        assert f"| {step} | passed |" in report
    assert "| compute-sanitizer memcheck | skipped: it needs a real GPU |" in report
    for library in ("NVRTC", "cuBLASLt", "cuDNN"):
        assert f"| {library} | skipped: cuda:0 " in report
        assert f"{library} cannot be used: it is not emulated" in report
    assert "| real models | skipped: no --models folder was given |" in report
    for model in ("encoder", "encoder_int8", "cross_encoder", "resnet", "gpt", "ranker"):
        assert f"| {model} | (" in report
    assert "none wrong" in report
    assert "Emulated GPUs" in report


def test_models_fail_their_check_without_a_gpu_or_without_files(server, tmp_path):
    command = [sys.executable, SCRIPT.parents[1] / "bench/models/check_on_gpu.py", server.address]
    for flags, words in (([], "| FAILED: "), (["--models", tmp_path], "holds none of the models")):
        done = subprocess.run([*command, *flags], capture_output=True, text=True, check=False)
        assert done.returncode == 1
        assert words in done.stdout + done.stderr


def test_it_goes_on_past_failures(tmp_path):
    (tmp_path / "bin").mkdir()
    programs = {
        "tensord-gpu-cases-emulated": "echo FAILED a case; exit 1",
        "tensord-gpu-device-check-emulated": "echo all is well",
        "tensord-emulated": "echo there is no driver; exit 1",
    }
    for name, body in programs.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    status, report = gpu_check(tmp_path, tmp_path)
    assert status == 1
    assert report.startswith("# GPU check: 2 failed")
    assert "| kernel cases | FAILED |" in report
    assert "FAILED a case" in report
    assert "| device cases | passed |" in report
    assert "| server | FAILED: it did not start |" in report
