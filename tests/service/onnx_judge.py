"""Runs the node tests of the installed onnx package through a server, and says which fail.

usage: onnx_judge.py [REGEX] [--emulated] [--bin-dir DIR] [--verbose]
"""

import argparse
import collections
import dataclasses
import os
import pickle
import re
import sys
import warnings
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "client/python"))

import onnx

import tensord
from harness import ROOT, Server, with_free_ports

#: Their expected values are NumPy's own random numbers, which no other generator gives.
RANDOM = re.compile(r"test_bernoulli|test_training_dropout(?!_zero_ratio)")

#: Their expected values hold NumPy's own rounding errors, which are larger than their tolerances.
#: They are held to this wider `rtol` and `atol`, and never count as passed.
NEAR = {
    # Expects 1.9e-7 where the exact answer is 0.
    "test_dft_inverse": (1e-3, 1e-6),
    "test_dft_inverse_opset19": (1e-3, 1e-6),
    # Expects a softmax that rounds to float16 at each step, and not once at its end.
    "test_attention_4d_causal_fp16_expanded": (2e-3, 1e-7),
}


@dataclasses.dataclass
class Case:
    name: str
    model: bytes
    inputs: list
    outputs: list
    rtol: float
    atol: float


@dataclasses.dataclass
class Verdict:
    #: "passed", "near" (see NEAR), "random" (only dtypes and shapes can be checked), "refused" (at
    #: load, as unsupported), "failed" (with any other error) or "wrong".
    kind: str
    why: str = ""
    on_cpu: bool = False  # Whether some step ran there.


def _is_dense(value):
    kind = value.type.tensor_type.elem_type
    return kind and onnx.helper.tensor_dtype_to_np_dtype(kind).name in tensord.DTYPES


def _array(value):
    is_message = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_message else np.asarray(value)


def _generate():
    from onnx.backend.test.case import node  # Slow, and needed only once.

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        tests = node.collect_testcases(None)
    for test in sorted(tests, key=lambda test: test.name):
        if all(map(_is_dense, [*test.model.graph.input, *test.model.graph.output])):
            ((inputs, outputs),) = test.data_sets
            arrays = [list(map(_array, each)) for each in (inputs, outputs)]
            yield (test.name, test.model.SerializeToString(), *arrays, test.rtol, test.atol)


def cases(pattern=""):
    """Returns the tests whose inputs and outputs are all dense tensors of the server's dtypes."""
    cache = ROOT / f"build/onnx-{onnx.__version__}-numpy-{np.__version__}-cases.pickle"
    if not cache.exists():
        cache.parent.mkdir(exist_ok=True)
        partial = cache.with_suffix(f".{os.getpid()}")
        partial.write_bytes(pickle.dumps(list(_generate())))
        partial.replace(cache)
    return [Case(*row) for row in pickle.loads(cache.read_bytes()) if re.search(pattern, row[0])]


def difference(got, expected, rtol, atol):
    """Says how an array differs from the expected one; "" if it does not."""
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return f"is {got.dtype}{list(got.shape)}, not {expected.dtype}{list(expected.shape)}"
    if got.dtype.kind in "iub":
        close = got == expected
    else:
        if got.dtype.name == "bfloat16":
            rtol = max(rtol, 2**-6)  # Two units in the last place, as ONNX's own runner allows.
        with np.errstate(all="ignore"):
            wide = got.astype(np.float64), expected.astype(np.float64)
            close = np.isclose(*wide, rtol, atol, equal_nan=True)
    if close.all():
        return ""
    first = tuple(map(int, np.argwhere(~close)[0]))
    return (
        f"differs in {np.count_nonzero(~close)} of {got.size}: "
        f"{list(first)} is {got[first]}, not {expected[first]}"
    )


def judge(client, case, device="cpu"):
    try:
        program = client.load("case", case.model, device=device)
    except tensord.TensordError as error:
        refused = error.reason == "UNSUPPORTED_MODEL"
        return Verdict("refused" if refused else "failed", f"at load: {error}")
    try:
        results = program(*case.inputs)
        parts = client.explain(program, *case.inputs, run=True).parts if device != "cpu" else ()
    except tensord.TensordError as error:
        return Verdict("failed", str(error))
    results = results if isinstance(results, tuple) else (results,)
    if len(results) != len(case.outputs):
        return Verdict("wrong", f"{len(results)} outputs, not {len(case.outputs)}")
    random = RANDOM.match(case.name)
    for i, (got, expected) in enumerate(zip(results, case.outputs, strict=True)):
        if random:
            got, expected = np.zeros_like(got), np.zeros_like(expected)
        if why := difference(got, expected, *NEAR.get(case.name, (case.rtol, case.atol))):
            return Verdict("wrong", f"output {i} {why}")
    on_cpu = device == "cpu" or any(part.device == "cpu" and part.num_steps for part in parts)
    kind = "random" if random else "near" if case.name in NEAR else "passed"
    return Verdict(kind, on_cpu=on_cpu)


def _start(bin_dir, emulated):
    program = bin_dir / ("tensord-emulated" if emulated else "tensord")
    flags = ["--threads", 2, "--devices", "cuda:0" if emulated else "cpu"]
    return Server(program, with_free_ports(flags))


def _judge_all(selected, bin_dir, emulated):
    """Yields each case with its verdict, and starts the server again if a case ends it."""
    left = collections.deque(selected)
    while left:
        with _start(bin_dir, emulated) as server:
            while left:
                case = left.popleft()
                verdict = judge(server.client, case, "cuda" if emulated else "cpu")
                lost = verdict.kind == "failed" and not _answers(server.client)
                if lost:
                    server.process.kill()
                    verdict.why = f"the server ended with {server.wait()}: {server.log()[-600:]}"
                yield case, verdict
                if lost:
                    break


def _answers(client):
    try:
        client.run("identity", np.zeros(1), timeout=10)
    except tensord.TensordError:
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("regex", nargs="?", default="", help="searched for in each test's name")
    parser.add_argument("--emulated", action="store_true", help="run on the emulated GPU")
    parser.add_argument("--bin-dir", type=Path, default=ROOT / "build/bin", help="holds tensord")
    parser.add_argument("--verbose", action="store_true", help="also list the tests that pass")
    options = parser.parse_args()
    selected = cases(options.regex)
    totals = collections.Counter()
    for case, verdict in _judge_all(selected, options.bin_dir, options.emulated):
        totals[verdict.kind] += 1
        strayed = options.emulated and verdict.on_cpu
        if strayed:
            totals["with a step on the CPU"] += 1
        if options.verbose or strayed or verdict.kind != "passed":
            why = "a step ran on the CPU" if strayed else verdict.why
            print(f"{verdict.kind:8}{case.name}{why and ': '}{why}", flush=True)
    print(f"{len(selected)} tests:", ", ".join(f"{n} {kind}" for kind, n in totals.most_common()))
    return int(not selected or any(totals[kind] for kind in ("wrong", "failed")))


if __name__ == "__main__":
    sys.exit(main())
