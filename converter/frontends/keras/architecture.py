"""A model's configuration, in one form for every Keras release."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ....schema.constants import Constant
from ....schema.errors import require

Version: TypeAlias = tuple[int, ...]

_OWN_PACKAGES = "keras", "tf_keras", "tensorflow"
_BARE_LAYERS = "InputLayer", "Sequential", "Functional", "Pipeline", "Discretization"
_SUBLAYER_KEYS = "layer", "backward_layer", "cell", "cells", "activation", "recurrent_activation"
# Settings of any layer that act only while it is built or trained.
_INERT_KEY = re.compile(
    r"name|trainable|seed|rng_type|autocast|batch_input_shape"
    r"|.*_(initializer|regularizer|constraint)"
)


class Release(str):
    """Of Keras, as a file names it."""

    @property
    def version(self) -> Version:
        return tuple(map(int, re.findall(r"\d+", self)[:2]))

    @property
    def is_before_tf_keras(self) -> bool:
        """Keras 2.3 or older, from the days when it also ran on Theano and CNTK."""
        return self.version < (2, 4) and not self.endswith("-tf")


class Ref(NamedTuple):
    """One result of one call of a layer."""

    layer: str
    call: int = 0
    result: int = 0


class Call(NamedTuple):
    """Arguments hold a `Ref` for each tensor, at any depth."""

    args: list[Any]
    kwargs: dict[str, Any]


@dataclass(eq=False)
class Layer:
    kind: str  # its class
    name: str
    config: dict[str, Any] = field(default_factory=dict)
    policy: str | None = None  # a dtype, or a name such as mixed_float16
    trainable: bool = True
    is_custom: bool = False  # known to be defined outside Keras, whatever its class is called
    is_operation: bool = False  # a keras.ops function
    calls: list[Call] = field(default_factory=list)
    weights: list[Constant] = field(default_factory=list)  # in the order of their creation
    # For a model. Inputs and outputs are a Ref, or lists and dicts of them.
    layers: list[Layer] = field(default_factory=list)
    inputs: Any = None
    outputs: Any = None

    @property
    def is_model(self) -> bool:
        return self.outputs is not None

    @property
    def wrapped(self) -> Layer | None:
        """The layer that has all of this one's weights."""
        wraps = self.kind in ("TimeDistributed", "SpectralNormalization") and not self.is_custom
        return self.config["layer"] if wraps else None

    def walk(self) -> Iterator[Layer]:
        """This layer and all inside it."""
        yield self
        for inner in (*self.layers, *flatten(self.config)):
            if isinstance(inner, Layer):
                yield from inner.walk()


def flatten(nest: Any) -> list[Any]:
    """The leaves of lists, dicts and slices. Dicts are ordered by key, as in Keras."""
    leaves: list[Any] = []
    map_leaves(leaves.append, nest)
    return leaves


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, list):
        return [map_leaves(function, item) for item in nest]
    if isinstance(nest, dict):
        return {key: map_leaves(function, nest[key]) for key in sorted(nest)}
    if isinstance(nest, slice):
        return slice(*map_leaves(function, [nest.start, nest.stop, nest.step]))
    return function(nest)


def map_refs(function: Callable[[Ref], Any], nest: Any) -> Any:
    return map_leaves(lambda leaf: function(leaf) if isinstance(leaf, Ref) else leaf, nest)


def refs_in(nest: Any) -> list[Ref]:
    return [leaf for leaf in flatten(nest) if isinstance(leaf, Ref)]


def parse_layer(saved: dict[str, Any], version: Version) -> Layer:
    """From a layer's or model's JSON. Raises what Python raises if that is malformed."""
    kind, config = saved["class_name"].rpartition(">")[2], saved["config"]
    if isinstance(config, list):  # a Sequential before Keras 2.2.3
        config = {"layers": config}
    module = saved.get("module") or ""
    layer = Layer(kind, str(saved.get("name") or config.get("name") or kind.lower()))
    layer.trainable = bool(config.get("trainable", True))
    layer.policy = _policy(config.get("dtype"))
    layer.is_custom = "module" in saved and module.partition(".")[0] not in _OWN_PACKAGES
    layer.is_custom |= ">" in saved["class_name"] and kind != "CustomScaleLayer"
    # In a .h5 file, the operation Add differs from the layer Add only by its settings.
    is_bare = "trainable" not in config and kind not in _BARE_LAYERS
    is_function = module.startswith(("keras.src.ops", "keras.ops", "keras.src.activations"))
    layer.is_operation = is_function if module else version >= (3,) and is_bare
    if kind in ("Sequential", "Pipeline") and not layer.is_custom:
        _parse_chain(layer, saved, config, version)
    elif kind in ("Functional", "Model") and "input_layers" in config and not layer.is_custom:
        _parse_network(layer, config, version)
    elif kind == "InputLayer":
        layer.config = _settings(config, version)
        layer.config.setdefault("batch_shape", _decode(config.get("batch_input_shape")))
    else:
        layer.config = _settings(config, version)
    return layer


def _settings(config: dict[str, Any], version: Version) -> dict[str, Any]:
    def sublayers(value: Any) -> Any:
        if isinstance(value, list):
            return [sublayers(item) for item in value]
        if isinstance(value, dict) and re.match("(?!__|function$).", value.get("class_name", "")):
            return parse_layer(value, version)
        return _decode(value)

    return {
        key: sublayers(value) if key in _SUBLAYER_KEYS else _decode(value)
        for key, value in config.items()
        if key != "dtype" and not _INERT_KEY.fullmatch(key)
    }


def _policy(saved: Any) -> str | None:
    if not isinstance(saved, dict):
        return None if saved is None else str(saved)
    return str(saved["config"].get("name") or saved["config"].get("mode") or saved["class_name"])


def _decode(value: Any) -> Any:
    """JSON without Keras's wrappers. Tuples become lists, and functions their names."""
    match value:
        case list():
            return [_decode(item) for item in value]
        case {"class_name": "__keras_tensor__", "config": {"keras_history": history}}:
            return _ref(history)
        case {"class_name": "__tuple__" | "TensorShape", "items": items}:
            return _decode(items)
        case {"class_name": "__tuple__", "config": {"value": items} | [*items]}:
            return _decode(items)
        case {"class_name": "__slice__", "config": bounds}:
            return _decode(bounds)
        case {"class_name": "__ellipsis__"}:
            return ...
        case {"class_name": "__numpy__" | "__tensor__", "config": {"value": items, "dtype": dtype}}:
            require(np.dtype(dtype).kind in "fiub", f"a constant is of {dtype}, not of numbers")
            return np.array(items, dtype)
        case {"type": "ndarray", "value": items}:
            return items
        case {"class_name": "function", "config": str(name), **rest}:
            package = (rest.get("module") or "").partition(".")[0]
            return name if package in (*_OWN_PACKAGES, "builtins") else f"{package}.{name}"
        case {"class_name": "__lambda__"}:
            return "<lambda>"
        case {"start": start, "stop": stop, "step": step}:
            return slice(*_decode([start, stop, step]))
        case dict():
            return {key: _decode(item) for key, item in value.items()}
    return value


def _ref(saved: list[Any]) -> Ref:
    return Ref(str(saved[0]), int(saved[1]), int(saved[2]))


def _with_refs(value: Any, extras: dict[str, Any]) -> Any:
    """Keras 2 writes a tensor as [layer, call, result], with the call's keywords as a fourth."""
    match value:
        case ["_CONSTANT_VALUE", -1, constant, *keywords]:
            extras.update(*keywords)
            return constant
        case [str(), int(), int()] | [str(), int(), int(), dict()]:
            extras.update(*value[3:])
            return _ref(list(value))
    return _map_items(lambda item: _with_refs(item, extras), value)


def _map_items(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, slice):
        return slice(*map(function, (value.start, value.stop, value.step)))
    if isinstance(value, dict):
        return {key: function(item) for key, item in value.items()}
    return [function(item) for item in value] if isinstance(value, list) else value


def _parse_call(saved: Any, layer: Layer) -> Call:
    saved = _decode(saved)
    if isinstance(saved, dict) and saved.keys() == {"args", "kwargs"}:
        return Call(list(saved["args"]), dict(saved["kwargs"]))
    keywords: dict[str, Any] = {}
    first = _with_refs(saved, keywords)
    if isinstance(first, list) and len(first) == 1 and not layer.kind.endswith("OpLambda"):
        first = first[0]
    return Call([first], _with_refs(keywords, {}))


def _parse_network(model: Layer, config: dict[str, Any], version: Version) -> None:
    for saved in config["layers"]:
        layer = parse_layer(saved, version)
        layer.calls = [_parse_call(node, layer) for node in saved["inbound_nodes"]]
        model.layers.append(layer)
    model.inputs = _with_refs(_decode(config["input_layers"]), {})
    model.outputs = _with_refs(_decode(config["output_layers"]), {})
    ends = flatten([model.inputs, model.outputs])
    require(all(isinstance(end, Ref) for end in ends), "a model's inputs or outputs are no tensors")

    # The calls of a nested model are counted from 1 in some places, by some releases.
    nested = {layer.name: layer for layer in model.layers if layer.is_model}
    if version >= (3,):
        from_one = {name for name, layer in nested.items() if layer.kind == "Functional"}
    else:
        used = refs_in([model.outputs, [list(c) for layer in model.layers for c in layer.calls]])
        last = {(name, len(layer.calls)) for name, layer in nested.items()}
        from_one = {ref.layer for ref in used if ref[:2] in last}

    def from_zero(nest: Any) -> Any:
        return map_refs(lambda ref: ref._replace(call=ref.call - (ref.layer in from_one)), nest)

    model.outputs = from_zero(model.outputs)
    if version < (3,) and from_one:
        for layer in model.layers:
            layer.calls = [Call(*from_zero(list(call))) for call in layer.calls]


def _parse_chain(
    model: Layer, saved: dict[str, Any], config: dict[str, Any], version: Version
) -> None:
    model.layers = [parse_layer(layer, version) for layer in config["layers"]]
    require(model.layers, f"the model {model.name!r} has no layers")
    first = model.layers[0]
    if first.kind != "InputLayer":
        shape = config["layers"][0]["config"]
        shape = shape.get("batch_input_shape") if isinstance(shape, dict) else None
        entry = Layer("InputLayer", f"{first.name}_input", policy=first.policy if shape else None)
        if first.is_model:
            inner = first.layers[0]
            entry = replace(inner, name=entry.name) if inner.kind == "InputLayer" else entry
        built = config.get("build_input_shape") or saved.get("build_config", {}).get("input_shape")
        entry.config = {"batch_shape": _decode(shape or built) or entry.config.get("batch_shape")}
        model.layers.insert(0, entry)
    for previous, layer in zip(model.layers, model.layers[1:], strict=False):
        layer.calls = [Call([Ref(previous.name)], {})]
    model.inputs, model.outputs = Ref(model.layers[0].name), Ref(model.layers[-1].name)
