"""A model as C, with what a TFLite Micro program needs to run and test it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np

from ...schema.model import Model
from ...schema.tensor_types import Array

_BYTES_PER_LINE = 16
_LITERALS = np.array([f"0x{byte:02x}," for byte in range(256)], "S5")
# MicroMutableOpResolver names a method by the builtin's words, capitalized, but for these.
_RESOLVER_NAMES = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
}


def c_identifier(text: str) -> str:
    name = re.sub(r"[^0-9A-Za-z]+", "_", text).strip("_")
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def resolver_method(code: str) -> str:
    return "Add" + _RESOLVER_NAMES.get(code, code.title().replace("_", ""))


def header_text(
    name: str,
    model: Model,
    size: int,
    arena: int,
    inputs: Sequence[Array],
    outputs: Sequence[Array],
) -> str:
    main, macro = model.subgraphs[0], name.upper()
    lines = [
        "// Written by flatlite.",
        f"#ifndef {macro}_H_",
        f"#define {macro}_H_",
        "",
        "// For the reference kernels; a vendor's kernels may need more. Align the arena to 16.",
        f"#define {macro}_ARENA_SIZE {arena}",
        "",
        "#ifdef __cplusplus",
        'extern "C" {',
        "#endif",
        "",
        f"extern const unsigned char {name}_data[{size}];",
        "",
        "// A test for the board: these bytes in the inputs give those in the outputs.",
        "// Integers match exactly on the reference kernels, and floats up to rounding.",
    ]
    for role, indices, arrays in (
        ("input", main.inputs, inputs),
        ("output", main.outputs, outputs),
    ):
        for position, (index, array) in enumerate(zip(indices, arrays, strict=True)):
            tensor = main.tensors[index]
            lines.append(f"// {_comment(tensor.name)}: {tensor.type}")
            lines.append(
                f"extern const unsigned char {name}_test_{role}_{position}[{max(1, array.nbytes)}];"
            )
    codes = sorted(
        {operator.code for subgraph in model.subgraphs for operator in subgraph.operators}
    )
    return "\n".join(
        [
            *lines,
            "",
            "#ifdef __cplusplus",
            "}",
            "",
            '#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"',
            "",
            f"using {name}_op_resolver = tflite::MicroMutableOpResolver<{len(codes)}>;",
            "",
            f"inline TfLiteStatus {name}_register_ops({name}_op_resolver& resolver) {{",
            *(f"  TF_LITE_ENSURE_STATUS(resolver.{resolver_method(code)}());" for code in codes),
            "  return kTfLiteOk;",
            "}",
            "#endif",
            "",
            "#endif",
            "",
        ]
    )


def _comment(text: str) -> str:
    """No line break, backslash or trigraph of a model's can end the comment or extend it."""
    return re.sub(r"[^\w:/.#@, -]", "_", text, flags=re.ASCII)


def source_chunks(
    name: str, data: bytes, inputs: Sequence[Array], outputs: Sequence[Array]
) -> Iterator[bytes]:
    """It does not include the header, so that it compiles as C or C++ without Micro's sources."""
    yield (
        b"// Written by flatlite.\n"
        b'#ifdef __cplusplus\n#define FLATLITE_ARRAY extern "C" const unsigned char\n'
        b"#else\n#define FLATLITE_ARRAY const unsigned char\n#endif\n"
        b"#ifdef _MSC_VER\n#define FLATLITE_ALIGNED __declspec(align(16))\n"
        b"#else\n#define FLATLITE_ALIGNED __attribute__((aligned(16)))\n#endif\n"
    )
    arrays = {f"{name}_data": data}
    for role, tensors in (("input", inputs), ("output", outputs)):
        arrays |= {f"{name}_test_{role}_{i}": x.tobytes() or b"\0" for i, x in enumerate(tensors)}
    for symbol, content in arrays.items():
        yield f"\nFLATLITE_ARRAY FLATLITE_ALIGNED {symbol}[{len(content)}] = {{\n".encode()
        yield from _lines(np.frombuffer(content, np.uint8))
        yield b"};\n"


def _lines(content: Array) -> Iterator[bytes]:
    whole = len(content) // _BYTES_PER_LINE * _BYTES_PER_LINE
    rows = content[:whole].reshape(-1, _BYTES_PER_LINE)
    for start in range(0, len(rows), 1 << 16):
        text = _LITERALS[rows[start : start + (1 << 16)]].view(np.uint8)
        yield np.pad(text, [(0, 0), (0, 1)], constant_values=ord("\n")).tobytes()
    if whole < len(content):
        yield _LITERALS[content[whole:]].tobytes() + b"\n"
