"""The shipped server, on a machine with no GPU that it can use."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import tensord
from harness import PATIENCE, environment, with_free_ports

#: Hides the GPUs of a machine that has some, and asks in vain for emulated ones.
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "EMULATED_GPUS": "2"}
REASON = r"no NVIDIA driver is installed|the NVIDIA driver .+|this build has no CUDA back end.+"


def run(*command, env=None):
    return subprocess.run(
        command, env=environment(env), capture_output=True, text=True, timeout=PATIENCE, check=False
    )


def test_holds_no_emulation(bin_dir):
    shipped, emulated = ((bin_dir / name).read_bytes() for name in ("tensord", "tensord-emulated"))
    # A variable, a description, and the mangled names of two namespaces.
    for trace in (b"EMULATED_GPU", b"emulated GPU", b"7tensord9emulation", b"7tensord7testing"):
        assert emulated.count(trace) > 0
        assert shipped.count(trace) == 0


def test_links_no_cuda_library(bin_dir):
    libraries = re.findall(r"^\s*(\S+) => ", run("ldd", bin_dir / "tensord").stdout, re.MULTILINE)
    assert "libc.so.6" in libraries
    assert [name for name in libraries if re.match(r"lib(cuda|cublas|cudnn|nv)", name)] == []


def test_serves_on_the_cpu_and_says_why(start_server):
    server = start_server(env=NO_GPU)
    (reason,) = re.findall(f"no GPU, so serving on the CPU: ({REASON})", server.log())
    assert [device.name for device in server.client.info().devices] == ["cpu"]
    np.testing.assert_array_equal(server.client.run("scale", np.ones(2), scale=3), [3, 3])
    with pytest.raises(tensord.FailedPreconditionError, match=re.escape(reason)):
        server.client.run("scale", np.ones(2), device="cuda")


def test_refuses_to_start_if_a_gpu_is_required(bin_dir):
    ended = run(bin_dir / "tensord", *with_free_ports(["--devices", "cuda"]), env=NO_GPU)
    assert ended.returncode == 1
    assert re.search(f"--devices asks for a GPU: ({REASON})", ended.stderr)
    assert "listening" not in ended.stderr


def test_says_when_the_driver_is_too_old(start_server, bin_dir, tmp_path):
    if b"cudaGetDeviceCount" not in (bin_dir / "tensord").read_bytes():
        pytest.skip("this build has no CUDA back end")
    compiler = shutil.which("cc") or pytest.skip("there is no C compiler to build a driver with")
    source = tmp_path / "driver.c"
    source.write_text(
        "int cuInit(unsigned flags) { return 0; }\n"
        "int cuDriverGetVersion(int* version) { *version = 12020; return 0; }\n"
    )
    assert (
        run(compiler, "-shared", "-fPIC", "-o", tmp_path / "libcuda.so.1", source).returncode == 0
    )
    server = start_server(env={"LD_LIBRARY_PATH": str(tmp_path)})
    assert "the NVIDIA driver supports CUDA 12.2, and this build needs 13." in server.log()
