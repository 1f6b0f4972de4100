"""Changes to a model's inputs and outputs that the user asked for."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import partial

import numpy as np

from ..schema import ops
from ..schema.errors import UsageError
from ..schema.tensor_types import F32, U8, Array, Quantization, TensorType, inverse
from .ir.builder import Builder
from .ir.graph import Graph, Program, Value
from .options import Options, expect_names

# A JSON list of the inputs and outputs whose axis 1 in the source is last in the file.
CHANNELS_LAST_METADATA = "flatlite.channels_last"


# A JSON object: for each input that takes uint8 pixels, the "mean" and "std" that give the source's
# input as (pixel / 255 - mean) / std. They are nested lists that broadcast in the source's layout.
PIXELS_METADATA = "flatlite.pixels"


def change_interface(program: Program, options: Options) -> None:
    _take_pixels(program, options)
    move_channels_last(program, options.channels_last)
    if options.labels is not None or options.image_mean or options.image_std:
        from .app_notes import add_app_notes

        add_app_notes(program, options)


def pixel_statistics(options: Options) -> tuple[Array, Array]:
    """The mean and standard deviation of pixels in 0..1, as vectors of one length."""
    mean, std = np.array(options.image_mean or [0], F32), np.array(options.image_std or [1], F32)
    if 1 not in (mean.size, std.size) and mean.size != std.size or not std.all():
        raise UsageError(
            "--image-mean and --image-std must be equally long, and the latter not zero"
        )
    mean, std = np.broadcast_arrays(mean, std)
    return mean, std


def _take_pixels(program: Program, options: Options) -> None:
    graphs, recorded = program.signatures.values(), {}
    expect_names(options.pixel_input, (name for graph in graphs for name in graph.inputs), "input")
    for graph in graphs:
        for name in filter(graph.inputs.__contains__, dict.fromkeys(options.pixel_input)):
            old = graph.inputs[name]
            if old.dtype != F32:
                raise UsageError(f"{name!r} is {old.type}, and only a float input can take pixels")
            mean, std = (along_channels(x, name, old, options) for x in pixel_statistics(options))
            pixels = TensorType(U8, old.shape, Quantization.of(1 / 255))
            graph.swap_input(name, pixels, partial(_normalized, Builder(graph), mean, std))
            recorded[name] = {"mean": mean.tolist(), "std": std.tolist()}
    if recorded:
        program.metadata[PIXELS_METADATA] = json.dumps(recorded).encode()


def _normalized(b: Builder, mean: Array, std: Array, pixels: Value) -> Value:
    return (b.dequantize(pixels) - mean) / std


def along_channels(numbers: Array, name: str, image: Value, options: Options) -> Array:
    if numbers.size == 1:
        return numbers.reshape(())
    candidates = {1} if name in options.channels_last else {1, image.rank - 1}
    axes = [axis for axis in candidates if image.shape[axis : axis + 1] == (numbers.size,)]
    if len(axes) != 1:
        raise UsageError(
            f"{name!r} is {image.type}: its second or its last axis, and not both, must have the "
            f"{numbers.size} channels of --image-mean and --image-std"
        )
    return numbers.reshape((-1,) + (1,) * (image.rank - 1 - axes[0]))


def move_channels_last(program: Program, names: Sequence[str]) -> None:
    graphs = program.signatures.values()
    known = dict.fromkeys(name for graph in graphs for name in (*graph.inputs, *graph.output_names))
    expect_names(names, known, "input or output")
    for graph in graphs:
        _move_channels_last(graph, names)
    if names:
        program.metadata[CHANNELS_LAST_METADATA] = json.dumps(sorted(set(names))).encode()


def _move_channels_last(graph: Graph, names: Sequence[str]) -> None:
    b = Builder(graph)
    for name, old in list(graph.inputs.items()):
        if name in names:
            perm = _channels_last_perm(name, old)
            moved = old.type.with_shape(ops.pick(old.shape, perm))
            graph.swap_input(name, moved, partial(b.transpose, perm=inverse(perm)))
    outputs = graph.outputs.items()
    graph.set_outputs(
        {n: b.transpose(x, _channels_last_perm(n, x)) if n in names else x for n, x in outputs}
    )


def _channels_last_perm(name: str, value: Value) -> tuple[int, ...]:
    if value.rank < 3:
        raise UsageError(f"{name!r} is {value.type}: channels-last needs rank 3 or more")
    return (0, *range(2, value.rank), 1)


def drop_float_ends(program: Program) -> None:
    """Where a model quantizes an input at once, or dequantizes an output, use the integers."""
    for graph in program.signatures.values():
        b, before = Builder(graph), {**graph.inputs, **graph.outputs}
        for name, x in list(graph.inputs.items()):
            if (user := x.only_user) and isinstance(user.op, ops.Quantize) and x.dtype == F32:
                graph.swap_input(name, user.output.type, b.dequantize)
                graph.replace(user.output, graph.inputs[name])
        graph.set_outputs(
            {
                name: y.producer.inputs[0] if y.producer and isinstance(y.op, ops.Dequantize) else y
                for name, y in graph.outputs.items()
            }
        )
        after = {**graph.inputs, **graph.outputs}
        if changed := [repr(name) for name in after if after[name].dtype != before[name].dtype]:
            program.notes.append(f"float32 became the model's own integers in {', '.join(changed)}")
