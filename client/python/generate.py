"""Writes the message classes in tensord/v1 from protos/: `./dev python client/python/generate.py`.

protoc's own Python output refuses any protobuf older than itself. These modules hold the same
descriptors but build their classes through protobuf's public API, so they load in version 5 and up.
"""

import base64
import subprocess
import tempfile
import textwrap
from collections.abc import Iterable
from pathlib import Path

from google.protobuf import descriptor_pb2

PACKAGE_ROOT = Path(__file__).resolve().parent
PROTOS = PACKAGE_ROOT.parent.parent / "protos"

MODULE = '''\
# Generated from protos/{name} by client/python/generate.py. Do not edit.
import base64

from google.protobuf import descriptor_pool, message_factory
{imports}

_SERIALIZED = """
{serialized}
"""
DESCRIPTOR = descriptor_pool.Default().AddSerializedFile(base64.b64decode(_SERIALIZED))

for _name, _message in DESCRIPTOR.message_types_by_name.items():
    _class = globals()[_name] = message_factory.GetMessageClass(_message)
    _class.__module__ = __name__
    for _nested in _message.nested_types:
        setattr(_class, _nested.name, message_factory.GetMessageClass(_nested))
'''


def sources() -> list[str]:
    return sorted(str(path.relative_to(PROTOS)) for path in PROTOS.glob("tensord/v1/*.proto"))


def module_name(proto: str) -> str:
    return proto.removesuffix(".proto").replace("/", ".") + "_pb2"


def drop_json_names(messages: Iterable[descriptor_pb2.DescriptorProto]) -> None:
    """Matches protoc's Python output, so that a program may load both into one pool."""
    for message in messages:
        for field in message.field:
            field.ClearField("json_name")
        drop_json_names(message.nested_type)


def render(protoc: str) -> dict[Path, str]:
    """Returns the text that each module should have, by its path."""
    with tempfile.NamedTemporaryFile() as output:
        command = [protoc, f"-I{PROTOS}", f"--descriptor_set_out={output.name}", *sources()]
        subprocess.run(command, check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(output.read()).file
    modules = {}
    for file in files:
        drop_json_names(file.message_type)
        imports = (module_name(name).rpartition(".") for name in file.dependency)
        path = PACKAGE_ROOT / (module_name(file.name).replace(".", "/") + ".py")
        modules[path] = MODULE.format(
            name=file.name,
            imports="\n".join(f"from {package} import {name}" for package, _, name in imports),
            serialized=textwrap.fill(base64.b64encode(file.SerializeToString()).decode(), 100),
        )
    return modules


def main() -> None:
    for path, text in render("protoc").items():
        path.write_text(text)
    subprocess.run(["protoc", f"-I{PROTOS}", f"--pyi_out={PACKAGE_ROOT}", *sources()], check=True)


if __name__ == "__main__":
    main()
