"""The worked examples: cases.jsonl, and the one that is too long for it."""

import json
from pathlib import Path

import numpy as np
import pytest

import wire

LINES = Path(__file__).with_name("cases.jsonl").read_text().splitlines()
CASES = [json.loads(line) for line in LINES]


def check_outputs(outputs, case):
    assert len(outputs) == len(case["outputs"])
    for output, written in zip(outputs, case["outputs"], strict=True):
        expected = np.array(written.get("values", []), object).astype(np.float64)
        expected = expected.reshape(written.get("shape", expected.shape))
        assert (output.dtype, tuple(output.shape)) == (written["dtype"], expected.shape)
        # `values` are compared as written, not after rounding to the dtype.
        given = wire.values(output) if output.HasField("values") else wire.array(output)
        actual = np.array(given, object).astype(np.float64)
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, rtol=0, atol=case.get("tolerance", 1e-6))


@pytest.mark.parametrize("encoding", ["", "data"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(stub, case, encoding):
    if "error" in case:
        with wire.refused(case["error"]):
            wire.run(stub, **case["request"], encoding=encoding)
    else:
        check_outputs(wire.run(stub, **case["request"], encoding=encoding).outputs, case)


def test_all_cases_in_one_message_of_a_stream(stub):
    results = wire.stream(stub, wire.runs(*(wire.request(**case["request"]) for case in CASES)))
    for result, case in zip(results, CASES, strict=True):
        if "error" in case:
            wire.check_error(result.error, case["error"])
        else:
            check_outputs(result.outputs, case)


def test_the_long_reference_lookup(client):
    table = ((np.arange(40 * 50) + 1) / 2001).astype(np.float32).reshape(40, 50)
    ids = (np.arange(30 * 20, dtype=np.int64) % 40).reshape(30, 20)
    rows = client.run("lookup_table", table, ids, padding_idx=-1)
    assert (rows.dtype, rows.shape) == (np.float32, (30, 20, 50))
    np.testing.assert_allclose(rows, (ids[..., None] * 50 + np.arange(50) + 1) / 2001, atol=1e-5)
