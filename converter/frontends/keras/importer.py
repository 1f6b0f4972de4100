"""Walks a model's calls, and gives each layer's importer its inputs, masks and weights."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ....schema.constants import Constant
from ....schema.dims import Dim, same
from ....schema.errors import Error, InvalidModel, Unsupported, require
from ....schema.tensor_types import F32, DType
from ...ir.builder import Builder
from ...ir.graph import Graph, Value
from ...ir.labels import Origin
from ...options import Options, expect_names
from ...problems import Problems
from ..calling import call_importer
from ..input_shapes import Declared, input_shapes
from .architecture import Layer, Ref, Release, flatten, map_leaves, map_refs, refs_in
from .lookup import missing_layer, operator_name, standard_entry, users_entry
from .plan import Plan, tensor_name
from .registry import Entry, Masked

_OTHER_FLOATS = "float16", "bfloat16", "float64", "mixed_float16", "mixed_bfloat16"
_TYPE_NOTE = "the model's {} arithmetic is done in float32"


class Importer(Builder):
    """The builder that layers' importers are given."""

    def __init__(self, release: Release, options: Options) -> None:
        super().__init__()
        self.release, self.version, self.options = release, release.version, options
        self.notes: dict[str, None] = {}
        self.layer = Layer("", "")  # the one being imported
        self.kind = ""  # its class or function, or that of the sublayer being imported
        self.stateful: list[object] = []  # the layers that have been given variables
        self._weights: deque[Constant] = deque()

    @property
    def is_keras_3(self) -> bool:
        return self.version >= (3,)

    def main_graph(self, plan: Plan) -> Graph:
        options = self.options
        wanted = [*options.inputs, *options.outputs]
        known = [*plan.inputs, *plan.outputs, *plan.steps]
        expect_names([name for name in wanted if not plan.find(name)], known, "layer")
        inputs, outputs = (
            {name: ref for name in names if (ref := plan.find(name))}
            for names in (options.inputs, options.outputs or plan.outputs)
        )
        needed = set(plan.needed(outputs.values(), set(inputs.values())) if wanted else plan.steps)
        inputs |= {name: ref for name, ref in plan.inputs.items() if ref.layer in needed}
        results = self.run(plan, self._declare_inputs(plan, inputs), list(outputs.values()))
        ends = zip(outputs.items(), results, strict=True)
        return self.finish({name: self._as_output(plan, ref, y.value) for (name, ref), y in ends})

    def _as_output(self, plan: Plan, ref: Ref, y: Value) -> Value:
        """In the float type that Keras gives it, but for bfloat16, which NumPy lacks."""
        name = plan.float_type(ref).removeprefix("mixed_") if y.dtype == F32 else ""
        return self.cast(y, name) if name in ("float16", "float64") else y

    def _declare_inputs(self, plan: Plan, inputs: Mapping[str, Ref]) -> dict[Ref, Masked]:
        types = {name: self._declared_type(plan, name, ref) for name, ref in inputs.items()}
        shapes = input_shapes({name: shape for name, (shape, _) in types.items()}, self.options)
        return {
            ref: Masked(self.input(name, shapes[name], types[name][1]))
            for name, ref in inputs.items()
        }

    def _declared_type(self, plan: Plan, name: str, ref: Ref) -> tuple[Declared, DType]:
        if ref in plan.inputs.values():
            return declared_type(plan.steps[ref.layer].layer)
        try:  # an inner tensor has the type that the layers before it give, if they convert
            before = Importer(self.release, Options(outputs=[name]))
            (value,) = before.main_graph(plan).outputs.values()
        except Error:
            return None, F32
        return _with_batch([n if isinstance(n, int) else None for n in value.shape]), value.dtype

    def run(self, plan: Plan, given: Mapping[Ref, Masked], outputs: Sequence[Ref]) -> list[Masked]:
        """Import the steps that the outputs need. All that fail are listed in one error."""
        problems, tensors, failed = Problems(), dict(given), set()

        def tensor(ref: Ref) -> Masked:
            require(ref in tensors, f"the layer {ref.layer!r} has no result {ref.result}")
            return tensors[ref]

        for name in plan.needed(outputs, given):
            layer, args, kwargs = plan.steps[name]
            origin, refs = Origin(layer.kind, name), refs_in([args, kwargs])
            try:
                if not failed or all(ref in given or ref.layer not in failed for ref in refs):
                    with self.at(origin):
                        results = self.apply(layer, *map_refs(tensor, [args, kwargs]))
                    for index, result in enumerate(results):
                        tensors.setdefault(Ref(name, 0, index), result)
                        if plan.is_outermost:
                            self.label(result.value, tensor_name(Ref(name, 0, index)))
                    continue
                if not users_entry(layer) and not layer.is_model:
                    self._settings(layer, self._entry(layer), kwargs)
            except Error as error:
                problems.add(origin, error, [tensors[ref].value for ref in refs if ref in tensors])
            failed.add(name)
        problems.raise_if_any()
        return list(map(tensor, outputs))

    def call(self, layer: Layer, args: list[Any], kwargs: dict[str, Any]) -> list[Masked]:
        """The results of a layer or a whole model, for a wrapper around it."""
        if not layer.is_model:
            return self.apply(layer, args, kwargs)
        plan = Plan(layer, is_outermost=False, training=bool(kwargs.get("training")))
        given = dict(zip(plan.inputs.values(), flatten(args), strict=True))
        return self.run(plan, given, list(plan.outputs.values()))

    def apply(self, layer: Layer, args: list[Any], kwargs: dict[str, Any]) -> list[Masked]:
        """Arguments hold a `Masked` for each tensor."""
        if layer.is_model:  # its layers are steps of their own
            require(not kwargs, f"a model is called with {list(kwargs)}")
            return args[0]
        outer = self.layer, self._weights
        self.layer, self._weights = layer, deque(layer.weights)
        try:
            results = self.apply_part(layer, args, kwargs)
            if self._weights:
                raise Unsupported(
                    f"it has {len(layer.weights)} weights, {len(self._weights)} more than expected",
                    hint="if it uses LoRA, save it as .keras; if it is your own class under this"
                    f" name, define it with flatlite.register_op({layer.kind!r}, function)",
                )
            return results
        finally:
            self.layer, self._weights = outer

    def apply_part(self, layer: Layer, args: list[Any], kwargs: dict[str, Any]) -> list[Masked]:
        """As `apply`, for a sublayer whose weights are the next ones of the current layer."""
        if entry := users_entry(layer):
            return self._apply_users(entry, layer, args, kwargs)
        entry = self._entry(layer)
        settings = _values(self._settings(layer, entry, kwargs))
        named = dict(zip(entry.parameters, args, strict=False)) | kwargs
        first = named.get(entry.parameters[0], args[0] if args else None)
        sources = {f"{key}_mask": argument for key, argument in named.items()}
        # Keras 3 fills in `mask` only for a call with one tensor argument.
        if not self.is_keras_3 or sum(map(_has_tensor, named.values())) == 1:
            sources["mask"] = first
        for key in sources.keys() & entry.parameters:
            if settings.get(key) is None and any(flatten(masks := _masks(sources[key]))):
                settings[key] = masks
        outer, self.kind = self.kind, operator_name(layer)
        results = call_importer(entry.importer, self, _values(args), settings)
        self.kind = outer
        if len(results) == 1 and isinstance(results[0], Value):
            return [Masked(results[0], flatten(_masks(first))[0] if entry.keeps_mask else None)]
        return [y if isinstance(y, Masked) else Masked(self.value(y)) for y in results]

    def _apply_users(
        self, entry: Entry, layer: Layer, args: list[Any], kwargs: dict[str, Any]
    ) -> list[Masked]:
        config = (layer.config.get("arguments") or {}) if layer.kind == "Lambda" else layer.config
        settings = {k: v for k, v in (config | kwargs).items() if k != "training" or v}
        if layer.kind.endswith("OpLambda"):
            settings = {k: v for k, v in settings.items() if k not in ("function", "name")}
        if self._weights:
            settings["weights"] = [self.weight() for _ in range(len(self._weights))]
        masks = [mask for mask in flatten(_masks(args)) if mask]
        if masks and "mask" in entry.parameters:
            settings["mask"] = masks[0]
        inputs = args[0] if len(args) == 1 and isinstance(args[0], list) else args
        results = call_importer(entry.importer, self, _values(inputs), _values(settings))
        if masks and "mask" not in entry.parameters:
            self.notes[f"{layer.name!r} is given a mask, which its definition drops"] = None
        return [Masked(self.value(result)) for result in results]

    def _entry(self, layer: Layer) -> Entry:
        if not (entry := standard_entry(layer)):
            raise missing_layer(layer)
        return entry

    def _settings(self, layer: Layer, entry: Entry, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Those that the importer takes. No other may have a value that could matter."""
        if layer.policy and "_from_" in layer.policy:
            raise Unsupported(
                f"Keras has quantized it ({layer.policy})",
                hint="convert the model as it was before quantize(), and use --quantize",
            )
        settings = layer.config | dict(kwargs)
        if layer.is_operation and "dtype" in entry.parameters:
            settings.setdefault("dtype", layer.policy)
        elif layer.policy in _OTHER_FLOATS and layer.kind != "InputLayer":
            self.notes[_TYPE_NOTE.format(layer.policy)] = None
        unused = "training", "name", *entry.ignores, *["function"] * layer.kind.endswith("OpLambda")
        for key in [key for key in settings if key not in entry.parameters]:
            if key in unused or settings[key] is None:
                del settings[key]
            elif not entry.takes_anything:
                raise Unsupported(
                    f"its setting {key}={_values(settings[key])!r:.60} is not supported",
                    hint=missing_layer(layer).hint,
                )
        return settings

    def weight(self, *shape: Dim | None) -> Value:
        """The layer's next weight, which must have this shape if one is given. None is any size."""
        require(self._weights, f"it needs more than the {len(self.layer.weights)} weights saved")
        value = self.constant(self._weights.popleft())
        if shape:
            what = f"a weight of shape {list(value.shape)} and the {list(shape)} expected"
            require(value.rank == len(shape), f"{what} differ")
            for actual, expected in zip(value.shape, shape, strict=True):
                same(actual, actual if expected is None else expected, what)
        return value

    def floats(self, x: Value) -> Value:
        return self.cast(x, F32)


def declared_type(layer: Layer) -> tuple[Declared, DType]:
    """Of an input layer."""
    name, shape = layer.policy or "float32", layer.config.get("batch_shape")
    unusual = next(
        (key for key in ("sparse", "ragged", "type_spec") if layer.config.get(key)), None
    )
    if unusual or name in ("string", "bfloat16"):
        raise Unsupported(
            f"the input {layer.name!r} is {unusual or name}, and not a dense tensor of numbers",
            hint="start the model at a later layer, with --inputs",
        )
    sizes_fit = isinstance(shape, list) and all(n is None or isinstance(n, int) for n in shape)
    if not (shape is None or sizes_fit):
        raise InvalidModel(f"the input {layer.name!r} has the shape {shape!r:.60}")
    name = name.replace("mixed_float16", "float32").replace("mixed_bfloat16", "float32")
    require(name in np.sctypeDict, f"the input {layer.name!r} has the type {name!r:.60}")
    return _with_batch(shape), np.dtype(name)


def _with_batch(shape: Sequence[int | None] | None) -> Declared:
    return ["batch", *shape[1:]] if shape and shape[0] is None else shape


def _values(nest: Any) -> Any:
    """Float tensors of any width are given as float32."""

    def value(leaf: Any) -> Any:
        if not isinstance(leaf, Masked):
            return leaf
        x = leaf.value
        return x.graph.builder.cast(x, F32) if x.dtype.kind == "f" else x

    return map_leaves(value, nest)


def _has_tensor(nest: Any) -> bool:
    return any(isinstance(leaf, Masked) for leaf in flatten(nest))


def _masks(nest: Any) -> Any:
    return map_leaves(lambda leaf: leaf.mask if isinstance(leaf, Masked) else None, nest)
