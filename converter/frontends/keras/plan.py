"""A model as one flat list of calls, with its nested models laid out in place."""

from __future__ import annotations

from collections.abc import Container, Iterable
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from ....schema.errors import InvalidModel, Unsupported, require
from .architecture import Call, Layer, Ref, flatten, map_refs, refs_in

_MAX_STEPS = 1_000_000


class Step(NamedTuple):
    """One call. A `Ref` in its arguments names another step."""

    layer: Layer
    args: list[Any]
    kwargs: dict[str, Any]


def tensor_name(ref: Ref) -> str:
    return f"{ref.layer}:{ref.result}" if ref.result else ref.layer


class Plan:
    """Steps are named LAYER, LAYER#1 for its second call, and MODEL/LAYER in a nested model."""

    def __init__(self, model: Layer, is_outermost: bool = True, training: bool = False) -> None:
        if _step_count(model) > _MAX_STEPS:
            raise Unsupported(f"the model calls its layers more than {_MAX_STEPS} times")
        self.steps: dict[str, Step] = {}
        self.is_outermost = is_outermost
        outputs = self._add_model(model, "", None, {"training": True} if training else {})
        self.inputs = _named(model.inputs, refs_in(model.inputs), model)
        self.outputs = _named(model.outputs, outputs, model)

    def find(self, name: str) -> Ref | None:
        """The tensor that the user calls this."""
        step, _, result = name.rpartition(":")
        if found := self.outputs.get(name) or self.inputs.get(name):
            return found
        if name in self.steps:
            return Ref(name)
        return Ref(step, 0, int(result)) if step in self.steps and result.isdecimal() else None

    def needed(self, outputs: Iterable[Ref], given: Container[Ref]) -> list[str]:
        """The steps that make `outputs` from `given`, in an order that works."""
        sources: dict[str, list[str]] = {}
        stack = [ref.layer for ref in outputs if ref not in given]
        while stack:
            if (name := stack.pop()) not in sources:
                require(name in self.steps, f"{name!r} is used, but there is no such layer")
                refs = refs_in([self.steps[name].args, self.steps[name].kwargs])
                sources[name] = [ref.layer for ref in refs if ref not in given]
                stack += sources[name]
        try:
            return list(TopologicalSorter(sources).static_order())
        except CycleError as error:
            raise InvalidModel(f"the layer {error.args[1][0]!r} depends on itself") from None

    def float_type(self, ref: Ref) -> str:
        """The policy of the layer that makes a tensor. Operations keep their operand's type."""
        for _ in self.steps:
            layer, args, kwargs = self.steps[ref.layer]
            is_function = layer.kind.endswith(("OpLambda", "OpLayer"))
            name = kwargs.get("dtype") if is_function else layer.policy
            sources = refs_in([args, kwargs])
            if not sources or (name and not layer.is_model):
                return str(name)
            ref = sources[ref.result if layer.is_model else 0]
            if ref.layer not in self.steps:
                break
        return "float32"

    def _add_model(
        self, model: Layer, prefix: str, arguments: list[Any] | None, context: dict[str, Any]
    ) -> list[Ref]:
        def placed(ref: Ref) -> Ref:
            return Ref(prefix + ref.layer + (f"#{ref.call}" if ref.call else ""), 0, ref.result)

        entries = [ref.layer for ref in refs_in(model.inputs)]
        if arguments is not None:
            count = len(entries)
            require(len(arguments) == count, f"the model {model.name!r} takes {count} inputs")
        fed = {name: [argument] for name, argument in zip(entries, arguments or (), strict=False)}
        for layer in model.layers:
            if layer.kind == "InputLayer":
                self._add(prefix + layer.name, Step(layer, fed.get(layer.name, []), {}))
            for index, call in enumerate(layer.calls):
                args, kwargs = map_refs(placed, list(call))
                self._add_call(
                    placed(Ref(layer.name, index)).layer, layer, Call(args, kwargs), context
                )
        return [placed(ref) for ref in refs_in(model.outputs)]

    def _add_call(self, name: str, layer: Layer, call: Call, context: dict[str, Any]) -> None:
        kwargs = context | {key: value for key, value in call.kwargs.items() if value is not None}
        if not layer.is_model:
            self._add(name, Step(layer, call.args, call.kwargs | kwargs))
            return
        arguments = call.args[0] if call.args else kwargs.pop("inputs", None)
        names = _named(layer.inputs, refs_in(layer.inputs), layer)
        if isinstance(arguments, dict) and names.keys() <= arguments.keys():
            arguments = [arguments[key] for key in names]
        masks = flatten(kwargs.pop("mask", []))
        inner = {"training": True} if kwargs.pop("training", False) else {}
        results = self._add_model(layer, f"{name}/", flatten(arguments), inner)
        for entry, mask in zip(refs_in(layer.inputs), masks, strict=False):
            self.steps[f"{name}/{entry.layer}"].kwargs["mask"] = mask
        self._add(name, Step(layer, [results], kwargs))

    def _add(self, name: str, step: Step) -> None:
        require(name not in self.steps, f"two layers are named {name!r}")
        self.steps[name] = step


def _step_count(model: Layer) -> int:
    inner = [model.wrapped] if model.wrapped else model.layers
    return 1 + sum(max(1, len(layer.calls)) * _step_count(layer) for layer in inner)


def _named(nest: Any, refs: list[Ref], model: Layer) -> dict[str, Ref]:
    """By their keys if they are a dict, and otherwise by their layers, numbered if these repeat."""
    require(refs, f"the model {model.name!r} lacks inputs or outputs")
    if isinstance(nest, dict) and all(isinstance(item, Ref) for item in nest.values()):
        return dict(zip(sorted(nest), refs, strict=True))
    stems = [ref.layer for ref in refs_in(nest)]
    taken = {layer.name for layer in model.layers}
    named: dict[str, Ref] = {}
    counts: dict[str, int] = {}
    for stem, ref in zip(stems, refs, strict=True):
        name = stem
        while name in named or (name != stem and name in taken):
            counts[stem] = counts.get(stem, 0) + 1
            name = f"{stem}_{counts[stem]}"
        named[name] = ref
    return named
