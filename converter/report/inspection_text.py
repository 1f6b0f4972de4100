"""The result of `inspect`, as terminal lines."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .summary import fallback_lines, interface_lines, size_text
from .text import byte_size, counted, printable, printable_lines, table

_LONGEST_NAME = 60  # TensorFlow joins the names of all that it fused


def inspection_lines(report: Mapping[str, Any], per_operator: bool) -> list[str]:
    title = printable(report["model"])
    lines = _source_lines(title, report["source"]) if report["source"] else []
    if report["cannot_convert"]:
        return [*lines, "", printable_lines(report["cannot_convert"])]
    lines += (
        ["", f"converted, it has {size_text(report)}"]
        if lines
        else [f"{title}: {size_text(report)}"]
    )
    costs = report["arithmetic_by_operator"]
    rows = [(name, count, costs[name]) for name, count in report["operators"].items()]
    rows.append(("total", sum(report["operators"].values()), report["arithmetic"]))
    lines += [*interface_lines(report), "", *table(rows, ("operator", "count", "arithmetic")), ""]
    if per_operator:
        lines += [*_layer_lines(report["layers"]), ""]
    return lines + placement_lines(report)


def _source_lines(title: str, source: Mapping[str, Any]) -> list[str]:
    ends = [(side[:-1], *item) for side in ("inputs", "outputs") for item in source[side].items()]
    rows = [
        (name, count, "not supported" * (name in source["unsupported"]))
        for name, count in source["operators"].items()
    ]
    nodes = counted(sum(source["operators"].values()), "node")
    return [
        f"{title}: {printable(source['format'])}, {nodes}",
        *table(ends),
        "",
        *table(rows, ("operator", "count", "")),
    ]


def _layer_lines(layers: list[Mapping[str, Any]]) -> list[str]:
    rows = (
        (
            f"{layer['subgraph']}:" * bool(layer["subgraph"]) + str(layer["index"]),
            layer["operator"],
            layer["inference_type"],
            shape_text(layer["shape"]),
            layer["arithmetic"],
            layer["device"],
            layer["name"][:_LONGEST_NAME] + f"  ({layer['reason']})" * bool(layer["reason"]),
        )
        for layer in layers
    )
    return table(rows, ("", "operator", "type", "result", "arithmetic", "runs on", "name"))


def shape_text(shape: list[int]) -> str:
    return f"[{','.join(map(str, shape))}]"


def placement_lines(report: Mapping[str, Any]) -> list[str]:
    layers, parts = report["layers"], report["partitions"]
    taken = sum(layer["device"] == report["device"] for layer in layers)
    line = f"{report['device']} takes {taken:,} of {counted(len(layers), 'operator')}"
    if report["target"] in ("cpu", "gpu") and parts:
        line += f", in {counted(len(parts), 'partition')}"
        if report["target"] == "gpu" and len(parts) > 1:
            line += f"; by default it runs only the largest, of {max(parts):,}"
    memory = f"activations peak at {byte_size(report['peak_activation_bytes'])}"
    if report["arena_bytes"]:
        memory += f"; the arena needs {report['arena_bytes']:,} bytes with the reference kernels"
    return [line, *fallback_lines(layers), memory]
