"""Launches, checks and times the workloads of the kernel benchmark."""

from __future__ import annotations

import ctypes
import re
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

import kernels_lines
import kernels_moves
import kernels_rows
import torch
from kernels_workloads import Call, Workload
from torch import Tensor

ROUNDS = 5
DTYPE_NUMBERS = {torch.float32: 0, torch.float16: 2, torch.int32: 6, torch.int64: 7, torch.bool: 12}


class Operand(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int64),
        ("rank", ctypes.c_int64),
        ("shape", ctypes.c_int64 * 4),
        ("strides", ctypes.c_int64 * 4),
    )


class Request(ctypes.Structure):
    _fields_ = (
        ("primitive", ctypes.c_char_p),
        ("options", ctypes.c_double * 4),
        ("place", ctypes.c_int64),
        ("num_inputs", ctypes.c_int64),
        ("num_outputs", ctypes.c_int64),
        ("operands", ctypes.POINTER(Operand)),
    )


def load(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path.resolve()))
    pointer = ctypes.c_void_p
    library.TensordBenchCreate.restype = pointer
    library.TensordBenchDestroy.argtypes = [pointer]
    library.TensordBenchScratchBytes.argtypes = [pointer]
    library.TensordBenchScratchBytes.restype = ctypes.c_size_t
    library.TensordBenchLaunch.argtypes = [pointer, pointer, pointer, ctypes.c_int, pointer]
    library.TensordBenchLaunch.restype = ctypes.c_char_p
    return library


class Step:
    """One primitive on tensord's kernels. Calling it launches them."""

    def __init__(self, library: ctypes.CDLL, call: Call, place: int, fault: Tensor) -> None:
        self.library = library
        operands = [
            Operand(t.data_ptr(), DTYPE_NUMBERS[t.dtype], t.dim(), tuple(t.shape), t.stride())
            for t in [*call.inputs, *call.outputs]
        ]
        request = Request(
            call.primitive.encode(),
            tuple(call.options),
            place,
            len(call.inputs),
            len(call.outputs),
            (Operand * len(operands))(*operands),
        )
        self.handle = library.TensordBenchCreate(ctypes.byref(request))
        scratch_bytes = library.TensordBenchScratchBytes(self.handle)
        self.scratch = torch.empty(scratch_bytes, dtype=torch.uint8, device="cuda")
        self.fault = fault
        self.multiprocessors = torch.cuda.get_device_properties(0).multi_processor_count
        self.stream = torch.cuda.current_stream().cuda_stream

    def __del__(self) -> None:
        self.library.TensordBenchDestroy(self.handle)

    def __call__(self) -> None:
        memory = self.scratch.data_ptr(), self.fault.data_ptr()
        launch = self.library.TensordBenchLaunch
        if error := launch(self.handle, *memory, self.multiprocessors, self.stream):
            raise RuntimeError(error.decode())


def is_close(y: Tensor, exact: Tensor) -> bool:
    if not y.is_floating_point():
        return bool(torch.equal(y, exact))
    tolerance = max(torch.finfo(y.dtype).eps, 1e-5) * exact.abs().max()
    return bool((y - exact).abs().max() <= tolerance)


def time_calls(call: Callable[[], object], calls: int) -> float:
    """Microseconds of GPU time for each call."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    # The GPU spins while the calls are queued, so that Python's time is not counted. If it did not
    # spin for long enough, it tries again; but a call that waits for the GPU always outlasts it.
    for cycles in (200_000, 1_000_000, 3_000_000):
        torch.cuda._sleep(cycles * (calls + 1))
        start.record()
        for _ in range(calls):
            call()
        end.record()
        queued_in_time = not start.query()
        end.synchronize()
        if queued_in_time:
            break
    return float(start.elapsed_time(end)) * 1000 / calls


def time_interleaved(contenders: Sequence[Callable[[], object]]) -> list[float]:
    for call in contenders:
        call()
    calls = [max(2, min(20, int(2000 / time_calls(call, 1)))) for call in contenders]
    rounds = [list(map(time_calls, contenders, calls)) for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def measure(library: ctypes.CDLL, work: Workload) -> tuple[bool, str]:
    """Whether the result is right, and the figures as cells of a table."""
    expected = (work.reference or work.peers[0])()
    outputs = work.outputs or [
        torch.full(y.shape, 77, dtype=y.dtype, device="cuda") for y in work.peers[0]()
    ]
    fault = torch.tensor([-1, 0], device="cuda")
    calls = [*work.before, Call(work.primitive, work.inputs, outputs, work.options)]
    steps = [Step(library, call, place, fault) for place, call in enumerate(calls)]

    def run() -> None:
        for step in steps:
            step()

    run()
    same = is_close if work.reference else torch.equal
    right = fault.tolist() == [-1, 0] and all(
        same(y, exact.reshape(y.shape)) for y, exact in zip(outputs, expected, strict=True)
    )
    del expected
    moved = work.read_bytes + (0 if work.outputs else sum(y.nbytes for y in outputs))
    source = torch.randint(256, (moved // 32 * 16,), dtype=torch.uint8, device="cuda")
    target = torch.empty_like(source)
    ours, copy, *peers = time_interleaved([run, lambda: target.copy_(source), *work.peers])
    return right, (
        f"{ours:.1f} | {moved / ours / 1000:.0f} | {copy / ours:.0%} | "
        f"{min(peers):.1f} | {min(peers) / ours:.2f} | {'right' if right else 'WRONG'}"
    )


def report(path: Path, sizes: Sequence[int], pattern: str) -> bool:
    """Prints a Markdown table, and returns whether every result was right."""
    library = load(path)
    torch.manual_seed(1)
    print(f"{torch.cuda.get_device_name(0)}, PyTorch {torch.__version__}\n")
    print("| operator | dtype | size | µs | GB/s | of a copy | PyTorch µs | speed-up | result |")
    print("|---|---|--:|--:|--:|--:|--:|--:|---|")
    all_right = True
    for size in sizes:
        label = f"{size >> 20} MiB" if size >> 20 else f"{size >> 10} KiB"
        for group in (kernels_rows, kernels_moves, kernels_lines):
            for name, make, dtypes in group.workloads(size):
                for dtype in dtypes if re.search(pattern, name) else ():
                    try:
                        right, cells = measure(library, make(dtype, size))
                    except torch.cuda.OutOfMemoryError:
                        right, cells = True, "| | | | | skipped: too little GPU memory"
                    all_right &= right
                    dtype_name = str(dtype).removeprefix("torch.")
                    print(f"| {name} | {dtype_name} | {label} | {cells} |", flush=True)
    return all_right
