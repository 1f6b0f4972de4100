"""Writes small MLIR modules for the tests."""

import numpy as np

_ELEMENTS = {"float32": "f32", "int32": "i32", "int8": "i8", "bool": "i1", "int64": "i64"}


def tensor(shape, element="f32"):
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def type_of(array):
    return tensor(array.shape, _ELEMENTS[array.dtype.name])


def dense(array):
    """A constant as hexadecimal bytes, with its type."""
    array = np.asarray(array)
    return f'dense<"0x{array.tobytes().hex()}"> : {type_of(array)}'


def function(inputs, result, body, name="main"):
    """The inputs are %x, %y and %z, and the body defines %r."""
    arguments = ", ".join(f"%{n}: {type_}" for n, type_ in zip("xyz", inputs, strict=False))
    return f"func.func @{name}({arguments}) -> {result} {{\n{body}\nreturn %r : {result}\n}}\n"


def reducer(operation, scalar="tensor<f32>"):
    return f"""({{
    ^bb0(%a: {scalar}, %b: {scalar}):
      %c = stablehlo.{operation} %a, %b : {scalar}
      stablehlo.return %c : {scalar}
    }})"""


def windows(x, size, stride, pads=None, fill=0):
    """[*result shape, *size]: the cells of each window, by NumPy."""
    padded = np.pad(x, pads or 0, constant_values=fill)
    cells = np.lib.stride_tricks.sliding_window_view(padded, size)
    cells = cells[tuple(slice(None, None, step) for step in stride)]
    return cells.reshape(*cells.shape[: x.ndim], -1)
