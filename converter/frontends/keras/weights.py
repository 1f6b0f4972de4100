"""Gives each layer its weights. Each way of saving a model files them differently."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ....schema.constants import Constant
from ....schema.errors import Unsupported, require
from ....schema.tensor_types import F32, Array
from .architecture import Layer, flatten
from .hdf5 import Hdf5File

# The attributes that hold a standard layer's sublayers, in the order of their creation.
_PARTS = (
    "forward_layer", "backward_layer", "query_dense", "key_dense", "gate_dense", "value_dense",
    "output_dense",
)  # fmt: skip
_LAYER_LISTS = "layers", "layer_checkpoint_dependencies", "pipeline_layers"


def _constant(array: Array) -> Constant:
    if array.dtype.kind != "f" or array.dtype == F32:
        return Constant(array)
    return Constant.deferred(F32, array.shape, lambda: array.astype(F32))


# .keras: a tree of Python attributes, in which the members of a list go by class and count.


@dataclass
class _Folder:
    arrays: dict[int, Array] = field(default_factory=dict)
    folders: dict[str, _Folder] = field(default_factory=lambda: defaultdict(_Folder))
    _members: dict[str, dict[int, _Folder]] | None = None

    def members(self, kind: str) -> list[_Folder]:
        """Those of one class, in order. Releases differ in which numbers they skip."""
        if self._members is None:
            self._members = defaultdict(dict)
            for name, folder in self.folders.items():
                stem, number = re.fullmatch(r"(?s)(.*?)(?:_(\d+))?", name).groups()  # pyright: ignore
                self._members[stem][int(number or 0)] = folder
        stem = re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", re.sub(r"\W+", "", kind))
        found = self._members[re.sub(r"([a-z])([A-Z])", r"\1_\2", stem).lower()]
        return [found[number] for number in sorted(found)]

    def all_arrays(self) -> Iterator[Array]:
        yield from (self.arrays[index] for index in sorted(self.arrays))
        for name in sorted(self.folders, key=_creation_order):
            yield from self.folders[name].all_arrays()


def _creation_order(name: str) -> tuple[int, list[str | int]]:
    words = [int(word) if word.isdecimal() else word for word in re.split(r"(\d+)", name)]
    return (*_PARTS, name).index(name), words


def assign_from_archive(model: Layer, file: Hdf5File) -> None:
    root = _Folder()
    for path in file.paths:
        parts = re.split(r"[/\\]", path)  # Keras 2 joined them with \ on Windows
        if parts[0] not in ("optimizer", "metrics"):
            folder = root
            for part in parts[: parts.index("vars")] if "vars" in parts else parts:
                folder = folder.folders[part.lstrip("_")]
            if parts[-2:-1] == ["vars"] and parts[-1].isdecimal():
                folder.arrays[int(parts[-1])] = file.array(path)
    _assign_folder(model, root, {})


def _assign_folder(layer: Layer, folder: _Folder, seen: dict[tuple[str, str], _Folder]) -> None:
    if layer.is_model:
        listed = next((folder.folders[key] for key in _LAYER_LISTS if key in folder.folders), None)
        for inner, found in _match_members(layer.layers, listed or _Folder(), seen):
            _assign_folder(inner, found, seen)
    elif inner := layer.wrapped:
        key = inner.kind, inner.name
        seen[key] = folder.folders.get("layer") or seen.get(key) or _Folder()
        _assign_folder(inner, seen[key], seen)
    else:
        layer.weights = list(map(_constant, _arrays_in_order(layer, folder)))


def _arrays_in_order(layer: Layer, folder: _Folder) -> Iterable[Array]:
    """Stacked cells are filed by class, so only the configuration knows their order."""
    stacks = [inner for inner in layer.walk() if inner.kind == "StackedRNNCells"]
    if not stacks or layer.is_custom:
        return folder.all_arrays()
    directions = [folder.folders[key] for key in _PARTS[:2] if key in folder.folders] or [folder]
    return [
        array
        for direction, stack in zip(directions, (stacks[0], stacks[-1]), strict=False)
        for _, cell in _match_members(
            stack.config["cells"], direction.folders["cell"].folders["cells"], {}
        )
        for array in cell.all_arrays()
    ]


def _match_members(
    layers: list[Layer], folder: _Folder, seen: dict[tuple[str, str], _Folder]
) -> Iterator[tuple[Layer, _Folder]]:
    """A layer that several models share is filed only where it was met first."""
    layers = [layer for layer in layers if not layer.is_operation]
    left: dict[str, int] = defaultdict(int)
    for layer in layers:
        left[layer.kind] += 1
    found = {kind: folder.members(kind)[::-1] for kind in left}
    for layer in layers:
        key, unclaimed = (layer.kind, layer.name), found[layer.kind]
        if len(unclaimed) < left[layer.kind] and key in seen:
            yield layer, seen[key]
        elif unclaimed:
            seen[key] = unclaimed.pop()
            yield layer, seen[key]
        left[layer.kind] -= 1


# .h5: a list for each layer of the outermost model, with the trainable weights first.


def assign_from_h5(model: Layer, file: Hdf5File) -> None:
    paths = set(file.paths)
    require("model_weights" in paths, "it has a configuration, but no weights")
    names = file.names("layer_names", "model_weights")
    layers = {layer.name: layer for layer in model.layers}
    for name in names:
        group = f"model_weights/{name}"
        listed = file.names("weight_names", group)
        if listed:
            require(name in layers, f"it has weights for a layer {name!r}, but no such layer")
            _assign_list(layers[name], [(n, file.array(f"{group}/{n}")) for n in listed])


def _assign_list(layer: Layer, weights: list[tuple[str, Array]]) -> None:
    if layer.wrapped:
        weights = [pair for pair in weights if not re.search(r"(vector|sn)_u(:0)?$", pair[0])]
        _assign_list(layer.wrapped, weights)
    elif layer.is_model:
        leaves = list(_leaves(layer))
        shares = _share_by_name(leaves, weights) or _share_by_order(layer, leaves, weights)
        for leaf, share in shares.items():
            _assign_list(leaf, share)
    else:
        layer.weights = [_constant(array) for _, array in weights]


def _leaves(model: Layer) -> Iterator[Layer]:
    for layer in model.layers:
        yield from _leaves(layer) if layer.is_model else [layer]


def _share_by_name(
    leaves: list[Layer], weights: list[tuple[str, Array]]
) -> dict[Layer, list[tuple[str, Array]]] | None:
    """Names are safer than order, which depends on what was frozen; but layers get renamed."""
    owners: dict[str, list[Layer]] = defaultdict(list)
    for leaf in leaves:
        for name in {inner.name for inner in (leaf.walk() if leaf.wrapped else [leaf])}:
            owners[name].append(leaf)
    shares: dict[Layer, list[tuple[str, Array]]] = defaultdict(list)
    for name, array in weights:
        parts = name.split("/")[:-1][-16:]
        spans = ("/".join(parts[i:j]) for i in range(len(parts)) for j in range(len(parts), i, -1))
        owner = next((span for span in spans if span in owners), None)
        if owner is None:
            return None
        for leaf in owners[owner]:  # several, if inner models share it
            shares[leaf].append((name, array))
    counted = [(leaf, counts) for leaf in leaves if (counts := _weight_counts(leaf))]
    return shares if all(len(shares[leaf]) >= sum(counts) for leaf, counts in counted) else None


def _share_by_order(
    model: Layer, leaves: list[Layer], weights: list[tuple[str, Array]]
) -> dict[Layer, list[tuple[str, Array]]]:
    first, second = [], []
    for leaf in leaves:
        trained, fixed = _weight_counts(leaf) or (0, 0)
        first += [leaf] * (trained * leaf.trainable)
        second += [leaf] * (trained * (not leaf.trainable) + fixed)
    if len(first + second) != len(weights):
        raise Unsupported(
            f"the {len(weights)} weights of the nested model {model.name!r} cannot be matched"
            " to its layers, by name or by order",
            hint="load the model in Keras, and save it as .keras",
        )
    shares: dict[Layer, list[tuple[str, Array]]] = defaultdict(list)
    for leaf, weight in zip(first + second, weights, strict=True):
        shares[leaf].append(weight)
    return shares


def _weight_counts(layer: Layer) -> tuple[int, int] | None:
    """How many weights training changes, and how many more there are. None if it is not known."""
    config, kind = layer.config, layer.kind
    inner = [_weight_counts(x) for x in (*layer.layers, *flatten(config)) if isinstance(x, Layer)]
    if kind == "Bidirectional":
        inner = (inner * 2)[:2]
    own, fixed = 0, 0
    if "use_bias" in config:
        kernels = 2 if re.search("LSTM|GRU|RNN|Separable", kind) else 1
        projections = 4 + bool(config.get("use_gate")) if kind.endswith("Attention") else 1
        own = (kernels + bool(config["use_bias"])) * projections
    elif "center" in config:
        own = bool(config["center"]) + bool(config.get("scale"))
        fixed = (5 if config.get("renorm") else 2) * ("momentum" in config)
    elif kind in ("Embedding", "PReLU", "RMSNormalization", "LayerScale", "EinsumDense"):
        own = 1 + bool(config.get("bias_axes"))
    elif "use_scale" in config:
        own = bool(config["use_scale"]) + (config.get("score_mode") == "concat")
    elif kind == "Normalization":
        fixed = 3 * (config.get("mean") is None)
    elif not inner:
        return None
    known = [counts for counts in inner if counts]
    return own + sum(c[0] for c in known), fixed + sum(c[1] for c in known)


# A live model


def assign_from_live(layer: Layer, live: Any) -> None:
    if layer.is_model:
        by_name = {inner.name: inner for inner in live.layers}
        for inner in layer.layers:
            if inner.name in by_name and not inner.is_operation:
                assign_from_live(inner, by_name[inner.name])
    elif layer.wrapped:
        assign_from_live(layer.wrapped, live.layer)
    else:
        arrays = (np.asarray(array) for array in live.get_weights())
        layer.weights = [_constant(x if x.dtype.kind in "fiub" else x.astype(F32)) for x in arrays]
