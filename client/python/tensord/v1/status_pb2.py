# Generated from protos/tensord/v1/status.proto by client/python/generate.py. Do not edit.
import base64

from google.protobuf import descriptor_pool, message_factory
from google.protobuf import any_pb2

_SERIALIZED = """
Chd0ZW5zb3JkL3YxL3N0YXR1cy5wcm90bxIKdGVuc29yZC52MRoZZ29vZ2xlL3Byb3RvYnVmL2FueS5wcm90byJVCg1TdGF0dXNE
ZXRhaWxzEgwKBGNvZGUYASABKAUSDwoHbWVzc2FnZRgCIAEoCRIlCgdkZXRhaWxzGAMgAygLMhQuZ29vZ2xlLnByb3RvYnVmLkFu
eUKEAQoKdGVuc29yZC52MUILU3RhdHVzUHJvdG9QAVogZXhhbXBsZS5jb20vdGVuc29yZC92MTt0ZW5zb3JkdjGiAgNUU0SqAgpU
ZW5zb3JkLlYxygIKVGVuc29yZFxWMeICFlRlbnNvcmRcVjFcR1BCTWV0YWRhdGHqAgtUZW5zb3JkOjpWMWIGcHJvdG8z
"""
DESCRIPTOR = descriptor_pool.Default().AddSerializedFile(base64.b64decode(_SERIALIZED))

for _name, _message in DESCRIPTOR.message_types_by_name.items():
    _class = globals()[_name] = message_factory.GetMessageClass(_message)
    _class.__module__ = __name__
    for _nested in _message.nested_types:
        setattr(_class, _nested.name, message_factory.GetMessageClass(_nested))
