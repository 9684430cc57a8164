"""Prints docs/operators.md, from what the given server program says of its operators."""

import contextlib
import json
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Iterator
from pathlib import Path

from google.protobuf import json_format

import tensord
from tensord.v1.tensor_service_pb2 import OpInfo

HEAD = """\
# Operators

<!-- Written by `./dev docs` from the schemas in kernels/ops. Change those, not this page. -->

Where ONNX defines an operator, its newest definition holds, under its parameter names. Names of
operators and parameters ignore letter case and underscores, so `ReduceSum` is `reduce_sum`. Inputs
without a name fill the parameters in order, and any numeric parameter may also come in `attrs`. A
parameter in brackets may be left out. The dtypes are those of the first tensor that holds data,
and are the same on the CPU and on GPUs. `ListOps` gives all of this, and an example of each
operator. [arithmetic.md](arithmetic.md) has the rules that hold for all of them.
"""
# Descriptions that add nothing to the signature.
OBVIOUS = {"The tensor."}
FLOATS = ["float32", "float64", "float16", "bfloat16"]
SIGNED = [f"int{bits}" for bits in (8, 16, 32, 64)]
UNSIGNED = [f"u{name}" for name in SIGNED]
GROUPS = {
    "all": [*FLOATS, *SIGNED, *UNSIGNED, "bool"],
    "floats": FLOATS,
    "integers": SIGNED + UNSIGNED,
    "signed integers": SIGNED,
    "unsigned integers": UNSIGNED,
}


@contextlib.contextmanager
def serving(program: str) -> Iterator[str]:
    """Yields the address."""
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "socket")
        flags = [f"--listen=unix:{socket}", "--metrics-listen=off", "--devices=cpu"]
        with subprocess.Popen([program, *flags], stderr=subprocess.DEVNULL) as server:
            try:
                while not socket.exists():
                    if server.poll() is not None:
                        raise SystemExit(f"{program} did not start")
                    time.sleep(0.01)
                yield f"unix:{socket}"
            finally:
                server.terminate()


def show_dtypes(op: OpInfo) -> str:
    left, groups = list(op.kernels[0].dtypes), []
    for name, members in GROUPS.items():
        if set(members) <= set(left):
            groups.append(name)
            left = [dtype for dtype in left if dtype not in members]
    return ", ".join(groups + left)


def show_parameter(parameter: OpInfo.Parameter) -> str:
    if not parameter.HasField("default_value"):
        return parameter.name if parameter.required else f"[{parameter.name}]"
    value: object = json_format.MessageToDict(parameter.default_value)
    text = f"{value:.9g}" if isinstance(value, float) else json.dumps(value)
    return f"{parameter.name}={text}"


def wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(
        text, 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def section(op: OpInfo) -> str:
    signature = f"`{op.name}({', '.join(map(show_parameter, op.parameters))})`"
    if list(op.outputs) != ["y"]:
        signature += f" gives {', '.join(f'`{name}`' for name in op.outputs)}"
    described = [each for each in op.parameters if each.doc not in OBVIOUS]
    items = [wrap(f"- `{each.name}`: {each.doc}", "  ") for each in described]
    about = wrap(f"{op.doc} Dtypes: {show_dtypes(op)}.")
    return "\n\n".join([f"## {op.name}", wrap(signature), about, "\n".join(items)]).rstrip()


def main() -> None:
    with serving(sys.argv[1]) as address, tensord.connect(address, timeout=60) as client:
        ops = client.ops()
    index = wrap(" ".join(f"[{op.name}](#{op.name})" for op in ops))
    print(HEAD, index, sep="\n", end="\n\n")
    print(*map(section, ops), sep="\n\n")


if __name__ == "__main__":
    main()
