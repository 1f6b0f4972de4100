"""Finds what defines a layer: the user's `register_op`, one of our tables, or nothing."""

from __future__ import annotations

from ....schema.errors import Unsupported
from ..composites import registered_op
from .architecture import Layer
from .layers.recurrent import CELLS
from .reading import EXPORT_HINT
from .registry import LAYERS, OPERATIONS, Entry

_TEXT_LAYERS = "TextVectorization", "StringLookup", "IntegerLookup", "Hashing", "HashedCrossing"


def operator_name(layer: Layer) -> str:
    """What `register_op` knows the layer by."""
    if layer.kind.endswith("OpLambda"):
        return f"tf.{layer.config.get('function')}"
    return layer.kind


def users_entry(layer: Layer) -> Entry | None:
    by_name = registered_op(layer.name, "keras") if layer.kind == "Lambda" else None
    importer = by_name or registered_op(operator_name(layer), "keras")
    return Entry(importer) if importer else None


def standard_entry(layer: Layer) -> Entry | None:
    if layer.is_custom:
        return None
    if layer.kind.endswith("OpLambda"):
        return OPERATIONS.get(operator_name(layer))
    if layer.is_operation:
        return OPERATIONS.get(layer.kind)
    return LAYERS.get(layer.kind)


def is_standard(layer: Layer) -> bool:
    return bool(standard_entry(layer)) or (layer.kind in CELLS and not layer.is_custom)


def is_known(layer: Layer) -> bool:
    return is_standard(layer) or bool(users_entry(layer))


def missing_layer(layer: Layer) -> Unsupported:
    if layer.kind in _TEXT_LAYERS:
        return Unsupported(
            f"{layer.kind} works on strings or hash tables, which TFLite's builtins do not",
            hint=f"do that step in the app, and start the model after it: --inputs {layer.name}",
        )
    name = operator_name(layer)
    if layer.kind == "Lambda":
        cause, name = "a Lambda layer is Python code, which flatlite never runs", "LAYER_NAME"
    elif layer.kind.endswith("OpLambda"):
        cause = f"flatlite has no {name} operation"
    else:
        cause = f"{name} is a custom layer, whose code flatlite never runs, or one that it lacks"
    return Unsupported(
        cause, hint=f"define it with flatlite.register_op({name!r}, function), or {EXPORT_HINT}"
    )
