"""tensorctl's commands, against a real server."""

import io
import json
import re
import shlex
import subprocess

import numpy as np
import onnx
import pytest
from google.protobuf import json_format
from onnx import helper

from command_line import Ctl
from harness import ROOT

X = np.arange(6, dtype=np.float32).reshape(2, 3)

LAYER = {
    "inputs": [
        {"name": "x", "dtype": "float64", "shape": [-1, 2], "axis_names": ["batch", ""]},
        {"name": "shift", "dtype": "float64"},
    ],
    "constants": [
        {"name": "w", "dtype": "float64", "values": [[1, 2, 3], [4, 5, 6]]},
        {"name": "shift", "dtype": "float64", "values": 0},
    ],
    "nodes": [
        {"op": "matmul", "inputs": ["x", "w"], "outputs": ["h"]},
        {"op": "add", "inputs": ["shift", "h"], "outputs": ["y"]},
    ],
}


@pytest.fixture
def ctl(ctl, tmp_path):
    np.save(tmp_path / "x.npy", X)
    return ctl


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


def adder(weight):
    """An ONNX model that adds its initializer "w" to its input."""
    x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, weight.shape) for n in "xy")
    nodes = [helper.make_node("Add", ["x", "w"], ["y"])]
    graph = helper.make_graph(nodes, "adder", [x], [y], [onnx.numpy_helper.from_array(weight, "w")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def test_a_run_goes_from_file_to_file(ctl, tmp_path):
    outcome = ctl("run", "scale", "x.npy", "--scale", "0.5", "-o", "y.npy")
    assert (outcome.out, outcome.err) == ("", "")
    assert_same(np.load(tmp_path / "y.npy"), X / 2)
    ctl("run", "scale", "x.npy", "--scale", "2", "-o", "x.npy")
    assert_same(np.load(tmp_path / "x.npy"), X * 2)


def test_rows_are_looked_up_in_a_resident_table(ctl, client, rng):
    table = rng.standard_normal((5, 3), np.float32)
    client.put("table", table)
    assert ctl("run", "lookup_table", "@table", "[3,1,4]").out == f"{table[[3, 1, 4]]}\n"


@pytest.mark.parametrize(
    ("line", "dtype", "values"),
    [
        ("scale [1,2,3] --scale 0.5", "float32", [0.5, 1, 1.5]),
        ("scale -3 --scale -2 --bias=-1e0", "float32", 5),
        ("scale [1] --scale 2 --bias 1 --bias-after-scale false", "float32", [4]),
        ("neg -inf", "float32", "Infinity"),
        ("neg -- -.5", "float32", 0.5),
        ("sub b=[1,2] a=[5,5]", "float32", [4, 3]),
        ("sub --b x.npy x.npy", "float32", [[0, 0, 0], [0, 0, 0]]),
        ("clip [1,5,9] _ 6", "float32", [1, 5, 6]),
        ("neg int8:[1,2]", "int8", [-1, -2]),
        ("neg f64[2,-1]:[1,0.1]", "float64", [[-1], [-0.1]]),
        ("neg x.npy --dtype int16 --shape 6", "int16", [0, -1, -2, -3, -4, -5]),
        ("reshape x.npy --shape -1,2", "float32", [[0, 1], [2, 3], [4, 5]]),
        ("add int64:[1] --b 9007199254740992", "int64", ["9007199254740993"]),
        ("einsum x.npy [1,0,1] --equation ij,j->i", "float32", [2, 8]),
        ("not [true,false]", "bool", [False, True]),
    ],
)
def test_inputs_and_parameters_are_read_as_typed(ctl, line, dtype, values):
    result = ctl("--json", "run", *line.split()).json()
    assert (result["dtype"], result["values"]) == (dtype, values)


def test_text_without_a_dtype_takes_that_of_its_reader(ctl, client, tmp_path):
    (tmp_path / "ids.json").write_text("[1, 0]")
    assert ctl("run", "lookup_table", "x.npy", "ids.json").out == f"{X[[1, 0]]}\n"
    assert ctl("run", "scale", "ids.json", "--scale", "0.5").out == "[0.5 0. ]\n"
    (tmp_path / "many.json").write_text(str([1] * 100_001))
    assert "many.json names no dtype, and is sent as int64" in ctl("run", "neg", "many.json").err


def test_odd_file_names_are_files(ctl, tmp_path):
    np.savez(tmp_path / "w.npz", **{"a:b": X, "c": -X})
    assert ctl("run", "identity", "w.npz:a:b").out == f"{X}\n"
    for name in ["a=b.npy", "int8:x.npy", "12:30.npy"]:
        np.save(tmp_path / name, X + 1)
        assert ctl("run", "identity", name).out == f"{X + 1}\n"
        assert ctl("run", "identity", f"x={name}").out == f"{X + 1}\n"


def test_several_outputs_are_printed_written_or_stored(ctl, client, tmp_path):
    top = ["run", "top_k", "[1,5,3]", "--k", "2"]
    assert ctl(*top).out == "values: float32[2]\n[5. 3.]\nindices: int64[2]\n[1 2]\n"
    assert ctl(*top, "--select", "indices").out == "[1 2]\n"
    assert ctl(*top, "--json").json()["indices"]["values"] == [1, 2]
    ctl(*top, "-o", "both.npz")
    assert {k: v.tolist() for k, v in np.load(tmp_path / "both.npz").items()} == {
        "values": [5, 3],
        "indices": [1, 2],
    }
    ctl(*top, "-o", "v.npy", "-o", "i.npy")
    assert [np.load(tmp_path / f"{n}.npy").tolist() for n in "vi"] == [[5, 3], [1, 2]]
    assert "stored @best" in ctl(*top, "--store", "best", "-o", "rest.npy").err
    assert np.load(tmp_path / "rest.npy").tolist() == [1, 2]
    assert ctl(*top, "--store", "_", "--store", "@at", "--release", "best").out.endswith(
        "[5. 3.]\nstored @at: int64[2]\n"
    )
    assert [tensor.name for tensor in client.list()] == ["at"]
    assert ctl("run", "neg", "@at", "--store", "at", "--json").json()["ref"] == "at"
    assert client.get("at").tolist() == [-1, -2]


def test_inline_and_chunked_tensors_mix(ctl, tmp_path, rng):
    parts = [rng.integers(0, 255, size, np.uint8) for size in (1_500_001, 7, 2_100_000, 0)]
    for i, part in enumerate(parts):
        np.save(tmp_path / f"{i}.npy", part)
    ctl("run", "concat", *(f"{i}.npy" for i in range(4)), "--axis", 0, "--store", "all")
    ctl("run", "split", "@all", "--split", "1500001,7,2100000,0", "-o", "parts.npz")
    for found, part in zip(np.load(tmp_path / "parts.npz").values(), parts, strict=True):
        assert_same(found, part)


def test_tensors_pass_through_pipes(ctl, tmp_path):
    piped = ctl("run", "neg", "-", "--format", "npy", stdin=(tmp_path / "x.npy").read_bytes())
    assert_same(np.load(io.BytesIO(piped.stdout)), -X)
    as_json = ctl("run", "neg", "x.npy", "-o", "-").stdout
    assert ctl("run", "mul", "-", "-", stdin=as_json).out == f"{X * X}\n"


def test_resident_tensors_are_kept_listed_and_removed(ctl, client, tmp_path):
    assert ctl("put", "a/x", "x.npy").out == "stored @a/x: float32[2,3]\n"
    assert ctl("put", "@b", "[1,2]", "--idle", "1h", "--json").json()["idle_seconds"] == 3600
    ctl("put", "a/copy", "@a/x")
    assert [line.split()[:2] for line in ctl("ls", "a/").out.splitlines()] == [
        ["a/copy", "float32[2,3]"],
        ["a/x", "float32[2,3]"],
    ]
    ctl("get", "a/x", "@b", "-o", "both.npz")
    ctl("put", "--all", "back/", "both.npz")
    assert_same(client.get("back/a/x"), X)
    assert_same(client.get("back/b"), np.array([1, 2]))
    assert 'no tensor "nope"' in ctl("rm", "b", "nope", code=4).err
    assert ctl("rm", "-f", "nope", "--prefix", "a/").out == "deleted 2 tensors\n"
    assert [tensor["name"] for tensor in ctl("ls", "--json").json()] == ["back/a/x", "back/b"]


def test_a_listing_has_every_page(ctl, client):
    names = [f"t{i:04}" for i in range(1001)]
    client.run("split", np.zeros(1001), num_splits=1001, store_as=names)
    assert [tensor["name"] for tensor in ctl("ls", "--json").json()] == names


def test_a_graph_runs_alike_by_itself_and_as_a_program(ctl, tmp_path):
    (tmp_path / "layer.json").write_text("\ufeff" + json.dumps(LAYER))
    assert ctl("load", "layer", "layer.json").out.startswith("loaded layer(x: float64[batch,2], ")
    for how in (["-g", "layer.json"], ["-g", json.dumps(LAYER)], ["-p", "layer"]):
        assert ctl("run", *how, "[[1,0.1]]").out == f"{np.array([[1.4, 2.5, 3.6]])}\n"
        assert ctl("run", *how, "--shift", "-1", "x=[[1,0]]").out == "[[0. 1. 2.]]\n"
    assert "run it with -p" in ctl("run", "layer", "[[1,0]]", code=4).err
    (program,) = ctl("programs", "--json").json()
    assert program["inputs"][0]["axis_names"] == ["batch", ""]
    ctl("unload", "layer")
    assert ctl("programs").out == ""
    ctl("unload", "layer", code=4)
    nodes = b'[{"op":"neg","inputs":["x"]}]'
    assert ctl("run", "-g", "-", "[1]", stdin=nodes).out == "[-1.]\n"


def test_an_onnx_model_loads_in_pieces_or_with_resident_weights(ctl, client, tmp_path, rng):
    w = rng.standard_normal(600_000, np.float32)
    onnx.save(adder(w), tmp_path / "m.onnx")
    np.save(tmp_path / "w.npy", w)
    client.put("m/w", -w)
    for flags, expected in [
        ([], w + w),
        (["--weight", "w=@m/w"], w - w),
        (["--weights", "m/"], w - w),
    ]:
        ctl("load", "m", "m.onnx", *flags)
        ctl("run", "-p", "m", "w.npy", "-o", "y.npy")
        assert_same(np.load(tmp_path / "y.npy"), expected)
    ctl("unload", "m")


def test_the_model_folder_is_listed_and_reloaded(bin_dir, start_cpu_server, tmp_path):
    onnx.save(adder(X), tmp_path / "good.onnx")
    ctl = Ctl(bin_dir, start_cpu_server("--model-dir", tmp_path).address, tmp_path)
    assert re.fullmatch(r"good +v1 +program +ready +good.onnx\n", ctl("models").out)
    onnx.save(adder(-X), tmp_path / "good.onnx")
    (tmp_path / "bad.onnx").write_text("not a model")
    outcome = ctl("reload", "--json", code=3)
    assert {m["name"]: m["state"] for m in outcome.json()} == {"bad": "failed", "good": "ready"}
    assert "did not load" in outcome.err
    ctl("reload", "good")
    assert ctl("run", "-p", "good", "[[0,1,2],[3,4,5]]").out == f"{X - X}\n"


def test_explain_changes_nothing_unless_it_runs(ctl, client):
    assert "part 1 on cpu" in ctl("explain", "relu", "x.npy", "--store", "y").out
    assert client.list() == []
    (part,) = ctl("explain", "relu", "x.npy", "--run", "--json").json()["parts"]
    (step,) = part["steps"]
    assert step["outputs"] == ["float32[2,3]"]
    assert step["time_us"] is not None


def test_the_examples_of_ops_give_what_the_servers_own_do(ctl, client, stub, pytestconfig):
    examples = {op["name"]: op["example"] for op in ctl("ops", "--json").json()}
    ops = client.ops()
    assert list(examples) == [op.name for op in ops]
    assert [line.split()[0] for line in ctl("ops").out.splitlines()] == list(examples)
    for op in ops[:: 10 if pytestconfig.getoption("--sanitized") else 1]:
        found = ctl(*shlex.split(examples[op.name])[1:], "--json").json()
        outputs = stub.Run(op.example).outputs
        for output in outputs:
            tensor = found if len(outputs) == 1 else found[output.name]
            assert (tensor["dtype"], tensor["shape"]) == (output.dtype, output.shape), op.name
            if output.HasField("values") and "random" not in op.name:
                assert tensor["values"] == json_format.MessageToDict(output.values), op.name


def test_an_operator_has_help(ctl):
    text = ctl("ops", "scale").out
    assert re.search(r"^  bias +What is added. Default: 0.$", text, re.MULTILINE)
    assert text.endswith("tensorctl run scale '[[1,2],[3,4]]' --scale 0.5\n")
    assert ctl("run", "scale", "--help").out == text


def test_info_and_health_describe_the_server(ctl, client):
    info = ctl("info", "--json").json()
    assert (info["instance"], info["limits"]) == (client.info().instance, client.info().limits)
    assert re.search(r"^--max-message-size +256 MiB$", ctl("info").out, re.MULTILINE)
    assert ctl("health").out == "SERVING\n"


def test_bench_makes_the_calls_that_it_counts(ctl, client):
    client.put("n", np.zeros(1, np.int64))
    count = ["add", "@n", "int64:1", "--store", "n"]
    report = ctl("bench", *count, "-n", 50, "-c", 4, "--connections", 2, "--json").json()
    # Each connection has one call first, which is not measured.
    assert (report["succeeded"], report["failed"], client.get("n")[0]) == (50, {}, 52)
    latencies = [report["latency_ms"][key] for key in ("min", "p50", "p90", "p99", "p99.9", "max")]
    assert 0 < latencies[0] < latencies[-1]
    assert latencies == sorted(latencies)
    paced = ctl("bench", "neg", "x.npy", "--rate", 100, "-n", 11, "--warmup", "20ms", "--json")
    assert paced.json()["seconds"] >= 0.1
    assert "p99" in ctl("bench", "neg", "x.npy", "--duration", "20ms").out


def test_bench_reports_calls_that_fail(ctl, client):
    client.put("once", X)
    outcome = ctl("bench", "neg", "@once", "--release", "once", "-n", 3, "--json", code=4)
    assert (outcome.json()["succeeded"], outcome.json()["failed"]) == (0, {"NOT_FOUND": 3})


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("", 2, "a command is needed"),
        ("lss", 2, 'did you mean "ls"'),
        ("ls --jsn", 2, 'did you mean "--json"'),
        ("put x", 2, "usage: tensorctl put NAME INPUT"),
        ("run", 2, "name an operator"),
        ("run scale x.npy --scale", 2, "--scale needs a value"),
        ("run reduce_sum x.npy --keepdims", 2, "needs a value, even if that is true"),
        ("run top_k x.npy -k 2", 2, 'a parameter takes two dashes: "--k"'),
        ("ls tab*", 2, "a prefix, not a pattern"),
        ("rm tab*", 4, "no pattern, but a --prefix"),
        ("run neg table", 10, 'a resident tensor is written as "@table"'),
        ("run neg 1,2", 10, "a literal is written as '[1,2]'"),
        ("run scale x.npy --scale 1 --scale 2", 2, "--scale is given twice"),
        ("run split x.npy --split [1,", 2, '--split: "[1," is not a list'),
        ("run neg x.npy --dtype float33", 2, "must be one of float32"),
        ("run neg int8:@x", 2, "its own dtype"),
        ("run neg [[1],[2,3]]", 2, ""),
        ("run -g {nodes", 2, "the graph: "),
        ("run neg x.npy -o a.npy -o b.npy", 2, "the number of results is 1"),
        ("run top_k [1] --k 1 -o a.npy -o./a.npy", 2, "-o ./a.npy is given twice"),
        ("ls --timeout soon", 2, "must be a time"),
        ("ls --address nowhere", 2, "must be HOST:PORT"),
        ("ls --address=", 2, "--address is empty"),
        ("rm --prefix=", 2, "not empty"),
        ("bench neg 1 -c 0", 2, "from 1 to 4096"),
        ("run scale x.npy --scal 2", 3, 'did you mean "scale"'),
        ("run add int32:1 2", 3, "Text is float32 unless it names a dtype"),
        ("run lookup_table x.npy [2]", 3, "w has 2 rows"),
        ("run neg 1 --store tmp/y", 3, "would not outlive"),
        ("load m x.npy", 3, ""),
        ("run scal x.npy", 4, 'did you mean "scale"'),
        ("get nope", 4, '"nope"'),
        ("programs nope", 4, '"nope"'),
        ("ls --address unix:no.sock --retries 0", 5, "cannot connect to unix:no.sock"),
        ("run expand 1 --shape 1000000,1000000", 7, "--max-memory"),
        ("run neg 1 --device cuda", 8, "cuda"),
        ("run neg none.npy", 10, "none.npy"),
        ("load m none.onnx", 10, "none.onnx: No such file"),
        ("load m x.json", 10, "x.json: No such file"),
        ("run neg 1 --store y -o none/y.npy", 10, "none/y.npy"),
        ("run top_k [1] --k 1 -o y.npy", 10, "y.npy"),
    ],
)
def test_a_failure_has_its_code_and_names_its_cause(ctl, client, tmp_path, line, code, cause):
    outcome = ctl(*line.split(), code=code)
    assert outcome.out == ""
    assert re.fullmatch(r"tensorctl: .+\n", outcome.err)
    assert cause in outcome.err
    assert ([path.name for path in tmp_path.iterdir()], client.list()) == (["x.npy"], [])


def test_a_whole_number_is_not_rounded_in_silence(ctl, tmp_path):
    (tmp_path / "days.csv").write_text("0.5\n-20240101\n")
    assert "has 20240101, which is rounded" in ctl("run", "mod", 20240101, 100).err
    assert "days.csv has -20240101" in ctl("run", "neg", "days.csv").err
    exact = ctl("run", "mod", 20240101, 100, "--dtype", "int64")
    assert (exact.out, exact.err) == ("1\n", "")
    for held in (f"[0,{2**24},{2**40},{-(2**63)}]", "[0.1,1e12,1e30]"):
        assert ctl("run", "neg", held).err == ""


def test_a_list_may_be_written_as_pythons_tuple(ctl):
    assert ctl("run", "transpose", "x.npy", "--perm", "(1, 0)").out == f"{X.T}\n"
    assert ctl("run", "neg", "x.npy", "--shape", "(6,)").out == f"{-X.ravel()}\n"


def test_an_error_is_json_when_asked(ctl):
    error = json.loads(ctl("get", "nope", "--json", code=4).err)["error"]
    assert (error["code"], error["reason"], error["subject"]) == (
        "NOT_FOUND",
        "TENSOR_NOT_FOUND",
        "nope",
    )


def test_a_full_disk_behind_standard_output_is_an_error(ctl):
    with open("/dev/full", "wb") as full:
        assert "No space left" in ctl("run", "neg", "1", stdout=full, code=10).err


def test_every_command_and_flag_is_documented(ctl):
    manual = (ROOT / "docs/tensorctl.md").read_text()
    usage = ctl("help").out
    commands = re.findall(r"^  ([a-z]+)  ", usage, re.MULTILINE)
    assert len(commands) > 12
    assert [command for command in commands if f"`{command}" not in manual] == []
    usage += "".join(ctl(command, "--help").out for command in commands)
    flags = set(re.findall(r"^ +(?:-\w, )?(--[a-z-]+)", usage, re.MULTILINE))
    assert [flag for flag in flags if not re.search(rf"{flag}(?![a-z-])", manual)] == []
    version = subprocess.check_output([ctl.program.with_name("tensord"), "--version"], text=True)
    assert ctl("--version").out.split()[1] == version.split()[1]
