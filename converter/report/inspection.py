"""`flatlite inspect`: what a model holds, what it costs, and where its operators will run."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...schema.errors import Error, UsageError
from ...schema.model import ABSENT, Model, Operator, Subgraph
from ...schema.reader import read_model
from ..frontends import open_source
from ..frontends.file_kinds import frontend_for_path
from ..options import Options
from ..targets import Target, target_for
from ..targets.arena import arena_bytes
from ..targets.lifetimes import live_bytes
from ..targets.usage import Usage, usages
from .summary import describe_model


def inspect(
    model: str | os.PathLike[str],
    *,
    html: str | os.PathLike[str] | None = None,
    source: str | os.PathLike[str] | None = None,
    input: Any = None,
    **keywords: Any,
) -> dict[str, Any]:
    """Describe a .tflite file, or a source and what it would be converted to.

    The keywords are those of `convert`. With `html`, a page is written too; `source` and `input`
    add each layer's error to it.
    """
    path, options = Path(model), Options.of(keywords)
    if not html and (source or input):
        raise UsageError("--source and --input add to the page, so they need --html")
    report: dict[str, Any] = {"model": os.fspath(model), "source": None, "cannot_convert": None}
    file = path
    if frontend_for_path(path) != "tflite":
        from ..pipeline import convert

        description = open_source(path, options).describe()
        report["source"] = asdict(description) | {
            "operators": dict(description.operators.most_common())
        }
        try:
            file = (_kept := convert(path, **keywords, check=False)).path
        except UsageError:
            raise
        except Error as error:
            if html:
                raise
            return report | {"cannot_convert": str(error)}
    tflite = read_model(file)
    report |= describe_file(tflite, target_for(options)) | {"bytes": file.stat().st_size}
    if html:
        from .page import write_page

        write_page(Path(html), report, file, tflite, source, input)
    return report


def describe_file(model: Model, target: Target) -> dict[str, Any]:
    layers = [
        row
        for number, subgraph in enumerate(model.subgraphs)
        for row in _layers(number, subgraph, target)
    ]
    main = model.subgraphs[0]
    on_device = [row["device"] == target.device for row in layers if row["subgraph"] == 0]
    by_operator = Counter[str]()
    for row in layers:
        by_operator[row["operator"]] += row["arithmetic"]
    return describe_model(model) | {
        "target": target.name,
        "device": target.device,
        "layers": layers,
        "arithmetic": sum(by_operator.values()),
        "arithmetic_by_operator": dict(by_operator),
        "partitions": _partitions(main, on_device),
        "peak_activation_bytes": max((row["live_bytes"] for row in layers), default=0),
        "arena_bytes": arena_bytes(model) if target.name == "micro" else None,
    }


def fallbacks(model: Model, target: Target) -> list[dict[str, Any]]:
    """The operators that the target's device leaves to the CPU."""
    layers = (row for item in enumerate(model.subgraphs) for row in _layers(*item, target))
    return [
        {key: row[key] for key in ("operator", "name", "reason")} for row in layers if row["reason"]
    ]


def _layers(number: int, subgraph: Subgraph, target: Target) -> list[dict[str, Any]]:
    rows, counted = [], set()
    steps = zip(subgraph.operators, usages(subgraph), live_bytes(subgraph), strict=True)
    for index, (operator, usage, live) in enumerate(steps):
        stored = {
            i for i in operator.inputs if i != ABSENT and subgraph.tensors[i].constant
        } - counted
        counted |= stored
        result = subgraph.tensors[operator.outputs[0]] if operator.outputs else None
        device, reason = _placement(operator, usage, target)
        rows.append(
            {
                "subgraph": number,
                "index": index,
                "operator": operator.custom_code or operator.code,
                "name": result.name if result else "",
                "shape": list(result.type.shape) if result else [],
                "inference_type": _inference_type(usage),
                "arithmetic": int(usage.op.arithmetic(usage.inputs, usage.outputs)) if usage else 0,
                "weight_bytes": sum(subgraph.tensors[i].type.stored_bytes for i in stored),
                "live_bytes": live,
                "device": device,
                "reason": reason,
            }
        )
    return rows


def _inference_type(usage: Usage | None) -> str:
    return "unknown" if usage is None else "float" if usage.kind == "float32" else usage.kind


def _placement(operator: Operator, usage: Usage | None, target: Target) -> tuple[str, str | None]:
    if usage is None:
        what = (
            "a custom operator" if operator.custom_code else "flatlite does not know this operator"
        )
        return "CPU" if target.falls_back else "none", what
    if reason := target.refusal(usage):
        return "none", reason
    reason = target.declines(usage)
    return "CPU" if reason else target.device, reason


def _partitions(subgraph: Subgraph, on_device: Sequence[bool]) -> list[int]:
    """The number of operators in each part that a delegate gets.

    The runtime alternates between the two sides, running all that is ready on each.
    """
    turn_of: dict[int, int] = {}
    sizes = Counter[int]()
    for operator, is_taken in zip(subgraph.operators, on_device, strict=True):
        turn = max((turn_of.get(index, 0) for index in operator.inputs), default=0)
        turn += (turn % 2 == 0) != (is_taken == on_device[0])
        turn_of.update(dict.fromkeys(operator.outputs, turn))
        sizes[turn] += is_taken
    return [size for _, size in sorted(sizes.items()) if size]
