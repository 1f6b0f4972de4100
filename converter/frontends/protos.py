"""Declares protobuf messages at run time, so that reading a format needs none of its packages."""

from __future__ import annotations

import re
from types import SimpleNamespace
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

_Field = descriptor_pb2.FieldDescriptorProto


def declare(package: str, text: str) -> Any:
    """A namespace of message classes, from top-level `message` and `enum` blocks in .proto syntax.

    Fields that are not declared are skipped when parsing. A map is a repeated entry message, and
    every field has `HasField`, so a oneof is just its members.
    """
    # This edition keeps presence explicit, and refuses a string that is not UTF-8.
    file = descriptor_pb2.FileDescriptorProto(
        name=f"{package}.proto",
        package=package,
        syntax="editions",
        edition=descriptor_pb2.EDITION_2023,
    )
    for kind, name, body in re.findall(r"(message|enum) (\w+) \{(.*?)\}", text, re.DOTALL):
        if kind == "enum":
            values = file.enum_type.add(name=name).value
            for member, number in re.findall(r"(\w+) = (\d+);", body):
                values.add(name=member, number=int(number))
            continue
        fields = file.message_type.add(name=name).field
        for repeated, type_, member, number in re.findall(
            r"(repeated )?(\w+) (\w+) = (\d+);", body
        ):
            label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
            field = fields.add(name=member, number=int(number), label=label)
            if type_.islower():
                field.type = getattr(_Field, f"TYPE_{type_.upper()}")
            else:
                field.type_name = f".{package}.{type_}"
    pool = descriptor_pool.DescriptorPool()
    messages = pool.AddSerializedFile(file.SerializeToString()).message_types_by_name
    classes = {name: message_factory.GetMessageClass(type_) for name, type_ in messages.items()}
    return SimpleNamespace(**classes)


def merge_except(message: Any, data: memoryview, number: int) -> list[memoryview]:
    """Parse all but one length-delimited field into `message`; return that field's contents.

    Protobuf copies what it parses, so weights are taken out of its way like this.
    """
    found, position, unparsed = [], 0, 0
    while position < len(data):
        start = position
        key, position = read_varint(data, position)
        length = {1: 8, 5: 4}.get(key & 7, 0)
        if key & 7 in (0, 2):
            length, position = read_varint(data, position)
        position += length if key & 7 else 0
        if key == number << 3 | 2 and position <= len(data):
            message.MergeFromString(bytes(data[unparsed:start]))
            found.append(data[position - length : position])
            unparsed = position
        elif key < 8:
            raise DecodeError
    message.MergeFromString(bytes(data[unparsed:]))
    return found


def read_varint(data: memoryview, position: int) -> tuple[int, int]:
    """The number, and the position after it."""
    value = 0
    for count in range(10):
        if position + count >= len(data):
            break
        byte = data[position + count]
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, position + count + 1
    raise DecodeError
