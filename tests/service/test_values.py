"""A tensor on the wire: dtype spellings, `values`, `data`, and the encodings of a reply."""

import numpy as np
import pytest

import reference
import wire
from reference import ALL, assert_same


def echo(stub, encoding="", **tensor):
    (output,) = wire.run(stub, op="identity", inputs=[tensor], encoding=encoding).outputs
    return output


@pytest.mark.parametrize(
    ("spelling", "dtype"),
    [
        *((name.upper(), name) for name in ALL),
        *((alias, "float32") for alias in ("f32", "fp32", "float", "Float32")),
        ("half", "float16"),
        ("long", "int64"),
        ("double", "float64"),
        ("bf16", "bfloat16"),
    ],
)
def test_dtypes_have_aliases_but_replies_one_spelling(stub, spelling, dtype):
    assert echo(stub, dtype=spelling, shape=[0]).dtype == dtype


@pytest.mark.parametrize(
    ("values", "dtype", "shape"),
    [
        (3, "float32", []),
        ([[1, 2, 3], [4, 5, 6]], "float32", [2, 3]),
        ([True, False], "bool", [2]),
        (["NaN", "Infinity", "-Infinity"], "float32", [3]),
    ],
)
def test_values_give_dtype_and_shape(stub, values, dtype, shape):
    y = echo(stub, values=values)
    assert (y.dtype, list(y.shape), wire.values(y)) == (dtype, shape, values)


def test_empty_values_give_an_empty_tensor_whose_reply_has_none(stub):
    for values, shape in (([], [0]), ([[], []], [2, 0])):
        y = echo(stub, values=values)
        assert (y.dtype, list(y.shape), y.HasField("values")) == ("float32", shape, False)


def test_values_may_be_flat_or_nested_beside_a_shape(stub):
    for values in ([1, 2, 3, 4], [[1, 2], [3, 4]]):
        assert wire.values(echo(stub, shape=[2, 2], values=values)) == [[1, 2], [3, 4]]


def test_the_first_reader_makes_an_index_int64(stub):
    nodes = [
        {"op": "lookup_table", "inputs": ["w", "ids"], "outputs": ["rows"]},
        {"op": "identity", "inputs": ["ids"], "outputs": ["same"]},
    ]
    inputs = [{"name": "w", "values": [[1], [2]]}, {"name": "ids", "values": [1]}]
    reply = wire.run(stub, nodes=nodes, inputs=inputs, outputs=["rows", "same"])
    assert [output.dtype for output in reply.outputs] == ["float32", "int64"]


def test_a_size_that_float32_cannot_hold_is_read_exactly(stub):
    inputs = [{"dtype": "int8", "shape": [2**24 + 1, 0]}, {"values": [2**24 + 1]}]
    assert wire.run(stub, op="split", inputs=inputs).outputs[0].shape == [2**24 + 1, 0]


def test_large_integers_are_strings_both_ways(stub):
    signed = [2**53 - 1, -(2**53) + 1, str(2**53), str(-(2**53)), str(2**63 - 1), str(-(2**63))]
    assert wire.values(echo(stub, dtype="int64", values=signed)) == signed
    assert wire.values(echo(stub, dtype="uint64", values=[str(2**64 - 1)])) == [str(2**64 - 1)]


def test_a_large_integer_attribute_is_a_string(stub):
    inputs = [{"values": [[1]]}, {"values": [str(2**60 + 1), 0]}]
    attrs = {"padding_idx": str(2**60 + 1)}
    assert wire.run_one(stub, op="lookup_table", inputs=inputs, attrs=attrs).tolist() == [[0], [1]]
    with wire.refused("INVALID_ARGUMENT", "padding_idx"):
        wire.run(stub, op="lookup_table", inputs=inputs, attrs={"padding_idx": float(2**53)})


@pytest.mark.parametrize("dtype", ALL)
def test_values_read_back_as_the_same_elements(stub, rng, dtype):
    x = np.concatenate([reference.edge_values(dtype), reference.random_array(rng, dtype, 200)])
    (y,) = wire.run(stub, op="identity", inputs=[x], encoding="values").outputs
    assert_same(wire.array(y), x)
    y.ClearField("name")
    assert_same(wire.run_one(stub, op="identity", inputs=[y], encoding="data"), x)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_replies_give_the_shortest_decimal(stub, rng, dtype):
    x = reference.random_array(rng, dtype, 500)
    (y,) = wire.run(stub, op="identity", inputs=[x], encoding="values").outputs
    assert wire.values(y) == [float(np.format_float_scientific(element)) for element in x]


def test_a_bfloat16_shows_its_rounding_as_the_cases_require(stub):
    assert wire.values(echo(stub, dtype="bfloat16", values=[0.5, 3.14])) == [0.5, 3.140625]


def test_data_is_little_endian(stub):
    assert wire.values(echo(stub, "values", dtype="int16", shape=[1], data="AQI=")) == [0x0201]
    assert echo(stub, "data", dtype="float32", values=[1]).data == b"\x00\x00\x80\x3f"


def test_the_reply_has_values_if_any_input_had(stub):
    table, ids = np.eye(2, dtype=np.float32), np.array([1])
    (y,) = wire.run(stub, op="lookup_table", inputs=[table, ids]).outputs
    assert (y.HasField("values"), y.data) == (False, table[1].tobytes())
    (y,) = wire.run(stub, op="lookup_table", inputs=[table, {"values": [1]}]).outputs
    assert (wire.values(y), y.data) == ([[0, 1]], b"")


def test_text_has_a_row_to_a_line(stub):
    y = echo(stub, "text", values=[[1.5, 27], [38, 49]])
    assert (y.dtype, y.shape, y.data, y.HasField("values")) == ("float32", [2, 2], b"", False)
    first, second = y.text
    assert first.index("1.5") < first.index("27")
    assert second.index("38") < second.index("49")


@pytest.mark.parametrize("shape", [(100_000,), (1000, 100), (10,) * 5, (2,) * 16])
def test_long_text_is_elided(stub, shape):
    x = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    text = "\n".join(wire.run(stub, op="identity", inputs=[x], encoding="text").outputs[0].text)
    assert "..." in text or "…" in text
    assert str(x.size - 1) in text
    assert len(text) < 20_000


def test_a_tensor_without_any_field_skips_an_optional_input(stub):
    inputs = [{"values": [[1], [10]]}, {"values": [[0, 1]]}, {}, {"values": [[2, 3]]}]
    assert wire.run_one(stub, op="embedding_bag", inputs=inputs).tolist() == [[32]]


def test_named_inputs_come_in_any_order(stub):
    inputs = [{"name": "ids", "values": [1]}, {"name": "w", "values": [[1], [2]]}]
    assert wire.run_one(stub, op="lookup_table", inputs=inputs).tolist() == [[2]]


def test_a_reply_names_its_outputs_device_and_id_and_is_timed(stub):
    reply = wire.run(stub, op="scale", inputs=[np.ones(200_000, np.float32)], id="第7 call")
    assert ([y.name for y in reply.outputs], reply.device, reply.id) == (["y"], "cpu", "第7 call")
    assert reply.timing.compute_us > 0
    assert reply.timing.queue_us >= 0
    assert not reply.HasField("error")


def test_outputs_choose_among_those_of_an_operator(stub):
    split = {"op": "split", "inputs": [{"values": [5, 6, 7]}], "attrs": {"num_splits": 3}}
    assert [y.name for y in wire.run(stub, **split).outputs] == ["y0", "y1", "y2"]
    chosen = wire.run(stub, **split, outputs=["y2", "y0"]).outputs
    assert [(y.name, wire.values(y)) for y in chosen] == [("y2", [7]), ("y0", [5])]


@pytest.mark.parametrize("device", ["", "auto", "cpu"])
def test_devices_that_mean_the_cpu_here(stub, device):
    assert wire.run(stub, op="scale", inputs=[{"values": 1}], device=device).device == "cpu"
