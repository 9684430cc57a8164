"""ONNX's own node tests, from the installed package, through the server. See onnx_judge.py."""

import collections
import re
from pathlib import Path

import numpy as np
import pytest

import onnx_judge
from harness import ROOT

LINES = (Path(__file__).parent / "onnx_refusals.txt").read_text().splitlines()
REFUSALS = {line for line in LINES if line.startswith("test_")}


@pytest.fixture(scope="module")
def cases():
    return onnx_judge.cases()


def judge_all(client, cases, device):
    """Returns the verdicts by their kind, having checked that no other kind occurs."""
    kinds = collections.defaultdict(dict)
    for case in cases:
        verdict = onnx_judge.judge(client, case, device)
        kinds[verdict.kind][case.name] = verdict
    faults = {**kinds["wrong"], **kinds["failed"]}
    assert not faults, "\n".join(f"{name}: {verdict.why}" for name, verdict in faults.items())
    assert set(kinds["refused"]) == REFUSALS
    return kinds


def test_on_the_cpu_none_is_wrong_and_only_the_listed_are_refused(client, cases):
    kinds = judge_all(client, cases, "cpu")
    assert len(kinds["passed"]) >= 0.97 * len(cases)
    manual = (ROOT / "docs/programs.md").read_text()
    for kind in ("passed", "near", "random", "refused"):
        assert re.search(rf"^\| {kind} \| {len(kinds[kind]):,} \|", manual, re.MULTILINE), kind


@pytest.mark.release_only
def test_the_emulated_gpu_gives_the_same_answers_without_the_cpu(start_server, cases):
    server = start_server("--threads", 2, "--devices", "cuda:0", program="tensord-emulated")
    passed = judge_all(server.client, cases, "cuda")["passed"]
    on_cpu = [name for name, verdict in passed.items() if verdict.on_cpu]
    assert len(passed) - len(on_cpu) >= 0.95 * len(cases), on_cpu


def test_the_judge_notices_a_wrong_answer(client, cases):
    (case,) = (case for case in cases if case.name == "test_add")
    (right,) = case.outputs
    for wrong in (right * np.float32(1.01), right.astype(np.float64), right[None], right * np.nan):
        altered = onnx_judge.Case(**{**vars(case), "outputs": [wrong]})
        assert onnx_judge.judge(client, altered).kind == "wrong"
