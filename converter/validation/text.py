"""The results of the check, `validate` and `run`, as terminal lines."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping
from typing import Any

from ..report.text import counted, printable, table

_LAYERS_SHOWN = 20
_LONGEST_REASON = 400


def check_lines(check: Mapping[str, Any] | None) -> list[str]:
    if check is None:
        return ["not checked"]
    lines, runs = [], check["runs"]
    if runs:
        against = printable(check["reference"])
        lines.append(f"checked on {check['runtime']} against {against}: {_worst(runs)}")
    else:
        lines.append(f"not checked: the file loads on {check['runtime']}")
    return lines + _circumstances(check)


def validation_lines(report: Mapping[str, Any]) -> list[str]:
    ours, lines = report["interpreter"], []
    for part in filter(None, [ours, report["source"]]):
        pair = f"{report['runtime']} against {printable(part['reference'])}"
        found = _worst(part["runs"])
        if (least := part.get("min_snr_db")) is not None:
            snr = min(x["snr_db"] for run in part["runs"] for x in run["outputs"].values())
            found = f"SNR {snr:.1f} dB (at least {least:g} needed)"
        lines += [f"{'ok' if part['passed'] else 'FAILED'}: {pair}: {found}", *_circumstances(part)]
        faults = [run["fault"] for run in part["runs"] if run["fault"]]
        lines += [f"  {printable(line)}" for fault in faults[:1] for line in fault.split("\n")]
        if part.get("bit_exact") is not None:
            verb = "equals" if part["bit_exact"] else "does not equal"
            lines.append(f"  the interpreter {verb} the reference kernels bit for bit")
        if verified := part.get("numeric_verify"):
            rows = sorted(verified.items(), key=lambda item: -item[1])[:_LAYERS_SHOWN]
            lines += table(((name, f"{n:.2f}") for name, n in rows), ("NumericVerify", "steps"))
        if part["layers"]:
            lines += ["", *_layer_lines(part["layers"]), ""]
    return lines[:-1] if not lines[-1] else lines


def run_lines(report: Mapping[str, Any]) -> list[str]:
    rows = [
        ("input", name, _type_text(x), "made up" if x["made_up"] else "given")
        for name, x in report["inputs"].items()
    ]
    rows += [
        ("output", name, _type_text(x), _values_text(x)) for name, x in report["outputs"].items()
    ]
    lines = [f"ran {printable(report['signature'])} on {report['runtime']}", *table(rows)]
    if timing := report["benchmark"]:
        times = "median {median_ms:.3f} ms, fastest {fastest_ms:.3f}, 90th percentile {p90_ms:.3f}"
        counts = f"{counted(timing['runs'], 'run')} on {counted(timing['threads'], 'thread')}"
        lines.append(f"{times.format(**timing)} ({counts})")
    return lines + [f"wrote {printable(report['output'])}"] * bool(report["output"])


def _type_text(tensor: Mapping[str, Any]) -> str:
    return tensor["dtype"] + _shapes({"": tensor["shape"]})


def _values_text(output: Mapping[str, Any]) -> str:
    if "values" in output:
        numbers = (f"{x:.4g}" if isinstance(x, float) else str(x) for x in output["values"])
        return f"[{', '.join(numbers)}]"
    return "min {min:.4g}, mean {mean:.4g}, max {max:.4g} at {argmax}".format(**output)


def _layer_lines(layers: list[Mapping[str, Any]]) -> list[str]:
    has_steps = any(layer["own"]["steps"] is not None for layer in layers)

    def cells(found: Mapping[str, Any]) -> list[str]:
        steps = "-" if found["steps"] is None else f"{found['steps']:.1f}"
        return [f"{found['max_error']:.2e}", f"{found['snr_db']:.1f}", *[steps] * has_steps]

    header = ["error", "SNR dB", *["steps"] * has_steps]
    rows = [
        [*cells(x["own"]), *cells(x["accumulated"]), x["operator"], _layer_name(x)]
        for x in layers[:_LAYERS_SHOWN]
    ]
    titles = [f"{mode} {title}" for mode in ("own", "total") for title in header]
    lines, hidden = table(rows, [*titles, "operator", "layer"]), len(layers) - len(rows)
    return lines + [f"  and {counted(hidden, 'better layer')}, which --json lists"] * bool(hidden)


def _layer_name(layer: Mapping[str, Any]) -> str:
    nodes = (
        node.rpartition(" (")[0] if node.endswith(")") else node for node in layer["source_nodes"]
    )
    return ", ".join(nodes) or layer["name"]


def _circumstances(part: Mapping[str, Any]) -> list[str]:
    runs = part["runs"]
    origins = " and ".join(dict.fromkeys(run["inputs"] for run in runs))
    shapes = "; ".join(dict.fromkeys(_shapes(run["shapes"]) for run in runs))
    lines = [f"{origins} inputs: {shapes}"] * bool(shapes)
    lines += [run["note"] for run in runs if run["note"]][:1]
    if part.get("reason"):
        reason = textwrap.shorten(part["reason"], _LONGEST_REASON, placeholder=" ...")
        lines.append(f"not compared with the source: {reason}")
    return [f"  {printable(line)}" for line in lines]


def _shapes(shapes: Mapping[str, list[int]]) -> str:
    texts = [f"[{','.join(map(str, shape))}]" for shape in shapes.values()]
    return " ".join(texts[:4] + ["..."] * (len(texts) > 4))


def _worst(runs: list[Mapping[str, Any]]) -> str:
    outputs = [(found, run["tolerance"]) for run in runs for found in run["outputs"].values()]
    if any(not math.isfinite(found["max_error"]) for found, _ in outputs):
        return "outputs differ"
    parts = []
    if plain := [(x["relative_error"], t["relative"]) for x, t in outputs if x["steps"] is None]:
        error, limit = max(plain)
        parts.append(
            f"error {error:.1e} of the peak" + f" (tolerance {limit:.0e})" * (error <= limit)
        )
    if steps := [(x["steps"], t["steps"]) for x, t in outputs if x["steps"] is not None]:
        error, limit = max(steps)
        parts.append(
            f"error {error:.3g} in steps" + f" (tolerance {limit})" * (round(error) <= limit)
        )
    return ", ".join(parts)
