"""Writes TensorFlow's files without TensorFlow: graphs as text, and checkpoint bundles."""

import numpy as np
from flatlite.converter.frontends.tensorflow.messages import messages
from google.protobuf import text_format

TYPES = {
    "float32": ("FLOAT", 1),
    "int32": ("INT32", 3),
    "int64": ("INT64", 9),
    "bool": ("BOOL", 10),
}


class Text(str):
    """An attribute that is already in protobuf's text format."""


def func(name):
    return Text(f'func {{ name: "{name}" }}')


def shape_text(shape):
    return " ".join(f"dim {{ size: {-1 if size is None else size} }}" for size in shape)


def attribute(value):
    match value:
        case Text():
            return value
        case bool():
            return f"b: {str(value).lower()}"
        case int() | float():
            return f"{'i' if isinstance(value, int) else 'f'}: {value}"
        case str():
            return f's: "{value}"'
        case list():
            return f"list {{ {' '.join(map(attribute, value))} }}"
        case np.dtype():
            return f"type: DT_{TYPES[value.name][0]}"
    content = "".join(f"\\{byte:03o}" for byte in value.tobytes())
    shape = f"tensor_shape {{ {shape_text(value.shape)} }}"
    return (
        f'tensor {{ dtype: DT_{TYPES[value.dtype.name][0]} {shape} tensor_content: "{content}" }}'
    )


def node(name, op, *inputs, **attributes):
    fields = [f'name: "{name}"', f'op: "{op}"', *(f'input: "{x}"' for x in inputs)]
    fields += [f'attr {{ key: "{k}" value {{ {attribute(v)} }} }}' for k, v in attributes.items()]
    return f"node {{ {' '.join(fields)} }}\n"


def placeholder(name, shape, dtype="float32"):
    return node(
        name, "Placeholder", dtype=np.dtype(dtype), shape=Text(f"shape {{ {shape_text(shape)} }}")
    )


def const(name, data):
    array = np.asarray(data)
    return node(
        name,
        "Const",
        value=array.astype({"i": "int32", "f": "float32"}.get(array.dtype.kind, bool)),
    )


def strings(name, values):
    listed = " ".join(f'string_val: "{value}"' for value in values)
    return node(name, "Const", value=Text(f"tensor {{ dtype: DT_STRING {listed} }}"))


def function(name, arguments, nodes, results):
    signature = [f'name: "{name}"', *(f'input_arg {{ name: "{x}" }}' for x in arguments)]
    signature += [f'output_arg {{ name: "r{i}" }}' for i in range(len(results))]
    body = ["node_def" + text.removeprefix("node") for text in nodes]
    body += [f'ret {{ key: "r{i}" value: "{x}" }}' for i, x in enumerate(results)]
    return f"function {{ signature {{ {' '.join(signature)} }} {' '.join(body)} }}\n"


def graph_text(nodes, functions=()):
    return f"{''.join(nodes)}library {{ {''.join(functions)} }}\nversions {{ producer: 1087 }}\n"


def write_graph(path, nodes, functions=()):
    """As text or binary, by the suffix."""
    return _write(path, graph_text(nodes, functions), messages.Graph())


def write_saved_model(folder, nodes, functions, signatures, variables, name="saved_model.pb"):
    """A signature is (inputs, outputs), each tensors by name. The node "restore" restores."""

    def infos(kind, tensors):
        return " ".join(
            f'{kind} {{ key: "{k}" value {{ name: "{x}" }} }}' for k, x in tensors.items()
        )

    parts = ['meta_info_def { tags: "serve" }', f"graph_def {{ {graph_text(nodes, functions)} }}"]
    parts.append('saver_def { restore_op_name: "restore:0" }')
    for key, (inputs, outputs) in signatures.items():
        value = f"{infos('inputs', inputs)} {infos('outputs', outputs)}"
        parts.append(f'signature_def {{ key: "{key}" value {{ {value} }} }}')
    (folder / "variables").mkdir(parents=True)
    _write(folder / name, f"meta_graphs {{ {' '.join(parts)} }}", messages.SavedModel())
    write_bundle(folder / "variables", variables)
    return folder


def _write(path, text, message):
    binary = path.suffix == ".pb"
    path.write_bytes(
        text_format.Parse(text, message).SerializeToString() if binary else text.encode()
    )
    return path


def write_bundle(folder, arrays):
    """Two shards, and a block of the index for every two entries."""
    entries, shards = [(b"", messages.BundleHeader(num_shards=2))], [b"", b""]
    for number, (key, array) in enumerate(sorted(arrays.items())):
        shard, shape = number % 2, {"dim": [{"size": size} for size in array.shape]}
        place = {"shard_id": shard, "offset": len(shards[shard]), "size": array.nbytes}
        entry = messages.BundleEntry(dtype=TYPES[array.dtype.name][1], shape=shape, **place)
        entries.append((key.encode(), entry))
        shards[shard] += array.tobytes()
    for number, data in enumerate(shards):
        (folder / f"variables.data-{number:05}-of-00002").write_bytes(data)

    table = bytearray()

    def add_block(pairs):
        start, previous = len(table), b""
        for key, value in pairs:
            shared = max(n for n in range(len(key) + 1) if previous.startswith(key[:n]))
            table.extend(_varints(shared, len(key) - shared, len(value)) + key[shared:] + value)
            previous = key
        table.extend(b"\0\0\0\0\1\0\0\0" + bytes(5))  # one restart; no compression, no checksum
        return _varints(start, len(table) - 5 - start)

    pairs = [(key, entry.SerializeToString()) for key, entry in entries]
    index = [
        (pairs[i : i + 2][-1][0], add_block(pairs[i : i + 2])) for i in range(0, len(pairs), 2)
    ]
    footer = (add_block([]) + add_block(index)).ljust(40, b"\0") + bytes.fromhex("57fb808b247547db")
    (folder / "variables.index").write_bytes(table + footer)


def _varints(*numbers):
    data = bytearray()
    for number in numbers:
        while number > 127:
            data.append(number & 127 | 128)
            number >>= 7
        data.append(number)
    return bytes(data)
