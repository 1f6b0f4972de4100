"""The `tfl` dialect. Its operations and attributes are named as the builtins and their options."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from .....schema import ops
from .....schema.errors import InvalidModel, Unsupported, require
from .....schema.names import enum_values, table_fields
from .....schema.ops.fields import Option, storage_of, subgraph_fields
from .....schema.tensor_types import DTYPE_NAMES, F16, F32, I32, I64, U8, Quantization, TensorType
from ....ir.graph import Value
from ...composites import registered_op
from ...tflite.builtins import emit_builtin
from ..importer import Importer
from ..syntax.types import Type
from ..tensors import (
    computed_dtype,
    quantization_of,
    quantized_as,
    real_values,
    stored_alike,
    stored_steps,
)
from .control_flow import if_, while_

# What the types or the operands say too, and what only guides TensorFlow's own passes.
_REDUNDANT = {"qtype", "volatile", "values_count", "depth_multiplier", "quantized_bias_type"}
# The op definitions have defaults for these, which the dialect has not.
_REQUIRED = "stride_", "padding", "alpha", "beta"


def _custom(b: Importer, *inputs: Value, custom_code: str, custom_option: Any = None) -> Any:
    if not (importer := registered_op(custom_code)):
        raise Unsupported(
            f"{custom_code!r} is a custom operator, and flatlite writes only builtins",
            hint="define that name with flatlite.register_op",
        )
    return importer(b, *inputs)


def _dequantize(b: Importer, x: Value) -> Value:
    """Floats are all held as float32, so float16 weights are narrowed again to stay small."""
    if x.dtype != F32:
        return real_values(b, x) if x.quantization else b.dequantize(x)
    source = b.operation.operands[0].type
    return b.dequantize(b.cast(x, F16)) if x.is_stored and source and source.element == "f16" else x


def _quantize(b: Importer, x: Value, *, qtype: Any = None, volatile: bool = False) -> Value:
    require(b.declared.uniform, f"its result must be quantized, not {b.declared}")
    if x.quantization:
        return b.emit(
            ops.Quantize(computed_dtype(b.declared)), x, quantization=quantization_of(b.declared)
        )
    return stored_steps(b, x, b.declared) or quantized_as(b, x, b.declared)


_NOT_BUILTINS: dict[str, Callable[..., Any]] = {
    "pseudo_const": lambda b, *, value: value,
    "pseudo_qconst": lambda b, *, value, qtype=None: value,
    "no_value": lambda b, *, value=True: None,
    "quantize": _quantize,
    "dequantize": _dequantize,
    "while": lambda b, *state, is_stateless=True: while_(b, *state),
    "if": if_,
    "custom": _custom,
}


@cache
def importer_for(name: str) -> Callable[..., Any] | None:
    op_type = ops.BUILTINS.get(name.upper())
    if name in _NOT_BUILTINS or not op_type or subgraph_fields(op_type):
        return _NOT_BUILTINS.get(name)
    return partial(_builtin, op_type)


def _builtin(op_type: type[ops.Builtin], b: Importer, /, *operands: Any, **attributes: Any) -> Any:
    types = (result.type or Type("none") for result in b.operation.results)
    declared = [TensorType(computed_dtype(type_), (), quantization_of(type_)) for type_ in types]
    _verify_scales(op_type, operands, declared)
    activation = attributes.get("fused_activation_function", "NONE")
    if issubclass(op_type, ops.Activated) and activation in ("TANH", "SIGN_BIT"):
        raise Unsupported(
            f"the runtime's kernel ignores a fused {activation}",
            hint="make it an operation of its own",
        )
    inputs = list(operands)
    if issubclass(op_type, ops.Convolution) and inputs[2:] == [None]:
        inputs[2] = _zero_bias(b, op_type, inputs[0], inputs[1])
    for slot in getattr(op_type, "state_slots", ()):
        inputs[slot] = _state(b, inputs[slot])
    return emit_builtin(b, op_type.code, _options(op_type, attributes, declared), inputs, declared)


def _verify_scales(
    op_type: type[ops.Builtin], operands: Sequence[Any], results: Sequence[TensorType]
) -> None:
    scales = (x.quantization for x in (*operands, *results) if x and x.quantization)
    if not (per_tensor := dict.fromkeys(each for each in scales if each.per_tensor)) or not results:
        return
    result = results[0]
    rescales = op_type is ops.Concatenation and result.dtype == U8  # unlike its int8 kernel
    if op_type.scaling is ops.Scaling.SAME and len(per_tensor) > 1 and not rescales:
        raise InvalidModel(
            f"its kernel cannot rescale, but it has {' and also '.join(map(str, per_tensor))}",
            hint="give its operands and result one scale, or rescale with tfl.quantize",
        )
    if result.quantization and result.dtype in op_type.fixed_output:
        fixed = Quantization.of(*op_type.fixed_output[result.dtype])
        if not stored_alike(result.quantization, fixed):
            raise InvalidModel(
                f"its kernel gives {fixed}, not {result.quantization}",
                hint="declare that type, and rescale with tfl.quantize",
            )


def _zero_bias(b: Importer, op_type: type[ops.Convolution], x: Value, weights: Value) -> Value:
    """The kernels of convolutions need one."""
    ops.expect_rank(weights.type, op_type.weights_rank, "the weights")
    zeros = np.zeros(int(weights.shape[op_type.output_axis]))
    if not x.quantization or not weights.quantization:
        return b.constant(zeros, F32)
    scales = Quantization.of(x.quantization.scale * weights.quantization.scale)
    return b.constant(zeros, I64 if x.dtype.itemsize == 2 else I32, scales)


def _state(b: Importer, initial: Value) -> Value:
    """A recurrent kernel's state, which starts at zero and is kept from run to run.

    The dialect marks it with a constant of one number, which means nothing.
    """
    if not b.unbroadcast(initial).constant or b.unbroadcast(initial).type.size != 1:
        raise Unsupported("its state cannot be given: the runtime starts it at zero")
    state = Value(b.graph, initial.type)
    state.is_variable = True
    return state


def _options(
    op_type: type[ops.Builtin], attributes: dict[str, Any], declared: list[TensorType]
) -> dict[str, Any]:
    known = {*table_fields(op_type.table or ""), *_REDUNDANT}
    options = {"weights_format": attributes.get("weights_format", "DEFAULT") != "DEFAULT"}
    for field in dataclasses.fields(op_type):
        if not isinstance(stored := storage_of(op_type).get(field.name), Option):
            continue
        is_tuple = stored.names[1:] and isinstance(field.default, tuple)
        defaults = field.default if is_tuple else (field.default,) * len(stored.names)
        for key, default in zip(stored.names, defaults, strict=True):  # pyright: ignore
            known.add(key)
            value = attributes.get(
                key, dataclasses.MISSING if key.startswith(_REQUIRED) else default
            )
            if stored.enum == "TensorType":
                value = DTYPE_NAMES[declared[-1].dtype]
            options[key] = _option(key, value, stored.enum, str(field.type))
    if unknown := [key for key in attributes if key not in known]:
        raise Unsupported(f"{op_type.code} has no attribute {unknown[0]!r}")
    return options


def _option(key: str, value: Any, enum: str | None, annotation: str) -> Any:
    if value is dataclasses.MISSING:
        require(key == "squeeze_dims", f"it lacks the attribute {key!r}")
        value = ()
    if enum:
        members = enum_values(enum)
        require(value in members, f"{key} must be one of {', '.join(members)}, not {value!r}")
        return members[value]
    if annotation == "float" and isinstance(value, int | float):
        return float(value)
    numbers = value if isinstance(value, tuple) else (value,)
    fits = all(isinstance(number, int) and abs(number) < 2**31 for number in numbers)
    require(fits, f"{key} cannot be {value!r}")
    return np.array(value, I32) if isinstance(value, tuple) else value
