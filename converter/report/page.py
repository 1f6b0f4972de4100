"""`inspect --html`: one self-contained page, with no script."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from ...schema.model import Model
from ..converted import refuse_overwriting
from ..files import replacing
from .inspection_text import shape_text
from .markup import Column, Html, Number, column_chart, html_table, tag
from .summary import tensor_text
from .text import byte_size, counted
from .timing import operator_seconds

Rows: TypeAlias = Sequence[Mapping[str, Any]]

_WORST_SHOWN = 8
_EXACT_DB = 140  # float32 has no more


def write_page(
    path: Path,
    report: dict[str, Any],
    file: Path,
    model: Model,
    source: str | os.PathLike[str] | None,
    input: Any,
) -> None:
    """Adds what it measures to the report's layers."""
    for original in filter(None, (report["model"], source)):
        refuse_overwriting(Path(original), path)
    with replacing(path) as draft:
        layers = report["layers"]
        for layer, seconds in zip(layers, operator_seconds(model.subgraphs[0]), strict=False):
            layer["seconds"] = seconds
        errors = None
        if source:
            from ..validation.validate import validate

            errors = validate(file, source, input, per_layer=True)["source"]["layers"]
        draft.write_text(_page(report, errors), encoding="utf-8")


def _page(report: Mapping[str, Any], errors: Rows | None) -> str:
    layers = report["layers"]
    main = [layer for layer in layers if layer["subgraph"] == 0]
    style = Html(Path(__file__).with_name("page.css").read_text(encoding="utf-8"))
    name = Path(report["model"]).name
    sections = [
        _time_section(main, report["device"]),
        _memory_section(main),
        _operator_section(layers),
        *([_error_section(errors, main)] if errors else []),
        _fallback_section(report),
        _interface_section(report),
        _layer_section(layers),
    ]
    about = f"Target {report['target']}"
    about += f", runtime {report['min_runtime_version']} or newer" * bool(
        report["min_runtime_version"]
    )
    body = tag("body", tag("h1", name), tag("p", about), _figures(report), tag("main", *sections))
    head = Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width">')
    return "<!doctype html>" + tag(
        "html", tag("head", head, tag("title", name), tag("style", style)), body, lang="en"
    )


def _seconds(layer: Mapping[str, Any]) -> float:
    return layer.get("seconds") or 0.0


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:,.2f} ms" if seconds >= 9e-4 else f"{seconds * 1e6:.3g} µs"


def _amount(count: float) -> str:
    unit, size = next(
        ((u, s) for u, s in (("G", 1e9), ("M", 1e6), ("k", 1e3)) if count >= s), ("", 1)
    )
    return f"{count / size:.1f} {unit}" if unit else f"{count:.0f}"


def _bytes(count: float) -> str:
    return byte_size(round(count))


def _figures(report: Mapping[str, Any]) -> Html:
    layers = report["layers"]
    taken = sum(layer["device"] == report["device"] for layer in layers)
    figures = {
        "file size": byte_size(report["bytes"]),
        "arithmetic operations": _amount(report["arithmetic"]),
        "sum of operator times": _duration(sum(map(_seconds, layers))),
        "peak activations": byte_size(report["peak_activation_bytes"]),
        f"operators on {report['device']}": f"{taken:,} of {len(layers):,}",
    } | ({"arena": byte_size(report["arena_bytes"])} if report["arena_bytes"] else {})
    return tag(
        "div",
        *(tag("div", tag("b", v), tag("span", k)) for k, v in figures.items()),
        class_="figures",
    )


def _section(title: str, note: str, *content: Html, wide: bool = False) -> Html:
    return tag("section", tag("h2", title), tag("p", note), *content, class_="wide" * wide)


def _caption(layer: Mapping[str, Any]) -> str:
    return f"{layer['index']} {layer['operator']} {layer['name']}"


def _time_section(layers: Rows, device: str) -> Html:
    columns = [Column(_seconds(x), _caption(x), x["device"] != device) for x in layers]
    note = f"Each alone, on one thread of this CPU. Orange is off {device}."
    return _section("Time, operator by operator", note, column_chart(columns, _duration))


def _memory_section(layers: Rows) -> Html:
    peak = max((layer["live_bytes"] for layer in layers), default=0)
    columns = [Column(x["live_bytes"], _caption(x), x["live_bytes"] == peak) for x in layers]
    note = "Activations held while each operator runs. Orange is the peak."
    return _section("Memory over the run", note, column_chart(columns, _bytes))


def _cost_cells(rows: Sequence[tuple[float, float, float]]) -> list[list[Number]]:
    """Time, arithmetic and weights, each with a bar for its share of the column's largest."""
    tops = [max(column) or 1 for column in zip(*rows, strict=True)]
    return [
        [
            Number(text(n) if n else "", n / top)
            for n, top, text in zip(row, tops, (_duration, _amount, _bytes), strict=True)
        ]
        for row in rows
    ]


def _costs(layers: Rows) -> tuple[float, float, float]:
    return (
        sum(map(_seconds, layers)),
        sum(x["arithmetic"] for x in layers),
        sum(x["weight_bytes"] for x in layers),
    )


def _operator_section(layers: Rows) -> Html:
    groups: dict[tuple[str, str], list[Mapping[str, Any]]] = {}
    for layer in layers:
        groups.setdefault((layer["operator"], layer["inference_type"]), []).append(layer)
    ranked = sorted(groups, key=lambda key: _costs(groups[key]), reverse=True)
    cells = _cost_cells([_costs(groups[key]) for key in ranked])
    rows = (
        (*key, Number(f"{len(groups[key]):,}"), *costs)
        for key, costs in zip(ranked, cells, strict=True)
    )
    header = "operator", "type", "count", "time", "arithmetic", "weights"
    return _section(
        "Where time and bytes go",
        "By kind of operator, slowest first.",
        html_table(header, rows),
        wide=True,
    )


def _error_section(errors: Rows, layers: Rows) -> Html:
    def decibels(row: Mapping[str, Any], mode: str) -> float:
        snr = row[mode]["snr_db"]
        return 0.0 if math.isnan(snr) else max(0.0, min(snr, _EXACT_DB))

    by_name = {row["name"]: row for row in errors}
    worst = [row["name"] for row in errors[: min(_WORST_SHOWN, 1 + len(errors) // 5)]]
    columns = [
        Column(decibels(by_name[x["name"]], "accumulated"), _caption(x), x["name"] in worst)
        for x in layers
        if x["name"] in by_name
    ]
    rows = (
        (
            row["name"],
            row["operator"],
            *(Number(f"{decibels(row, mode):.1f} dB") for mode in ("own", "accumulated")),
            Number("" if row["own"]["steps"] is None else f"{row['own']['steps']:.1f}"),
        )
        for row in errors[:_WORST_SHOWN]
    )
    return _section(
        "Error against the source",
        "Signal-to-noise ratio after each layer; higher is better. Orange adds the most noise.",
        column_chart(columns, lambda value: f"{value:.0f} dB"),
        html_table(("layer", "operator", "its own SNR", "accumulated", "own error in steps"), rows),
        wide=True,
    )


def _fallback_section(report: Mapping[str, Any]) -> Html:
    left = Counter(
        (x["operator"], x["device"], x["reason"]) for x in report["layers"] if x["reason"]
    )
    if not left:
        return _section("Fallbacks", f"None: {report['device']} takes every operator.")
    rows = (
        (name, Number(f"{count:,}"), device, reason)
        for (name, device, reason), count in left.most_common()
    )
    note = f"These leave {report['device']} with {counted(len(report['partitions']), 'partition')}."
    return _section("Fallbacks", note, html_table(("operator", "count", "runs on", "reason"), rows))


def _interface_section(report: Mapping[str, Any]) -> Html:
    rows = (
        (key, side[:-1], entry["name"], tensor_text(entry))
        for key, signature in report["signatures"].items()
        for side, entries in signature.items()
        for entry in entries
    )
    note = "Costs are for the sizes that the file holds before any resize."
    return _section("Inputs and outputs", note, html_table(("signature", "", "name", "type"), rows))


def _layer_section(layers: Rows) -> Html:
    rows = (
        (
            Number(str(x["index"])),
            x["operator"],
            x["name"],
            shape_text(x["shape"]),
            x["inference_type"],
            x["device"],
            *costs,
        )
        for x, costs in zip(layers, _cost_cells([_costs([x]) for x in layers]), strict=True)
    )
    header = "", "operator", "result", "shape", "type", "runs on", "time", "arithmetic", "weights"
    return _section("Every operator", "In the order they run.", html_table(header, rows), wide=True)
