"""The quantization report as text."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...schema.errors import CheckFailed
from ..report.text import counted, printable, table

_LAYERS_SHOWN = 5


def summary_lines(report: Mapping[str, Any]) -> list[str]:
    layers = ", ".join(f"{count} {name}" for name, count in report["precisions"].items())
    line = f"quantized to {report['mode']}" + f": layers {layers}" * bool(layers)
    if report["int8_share"]:
        line += f"; {report['int8_share']:.1%} of their arithmetic has int8 operands"
    if not report["outputs"]:
        return [line, "  accuracy was not measured: give real inputs with --calibration"]
    several = len({row["signature"] for row in report["outputs"]}) > 1
    rows = (
        (f"{row['signature']}: " * several + row["name"], _score_text(row))
        for row in report["outputs"]
    )
    return [line, f"  against the float model, on {_data_text(report)}:", *table(rows, indent=4)]


def _data_text(report: Mapping[str, Any]) -> str:
    held_out, fitted = report["held_out_samples"], report["fitted_samples"]
    if report["data"] == "made up":
        return f"{counted(held_out or fitted, 'made-up input')} (--calibration gives real ones)"
    if not held_out:
        return f"the {counted(fitted, 'sample')} that it was fitted to (too few to hold any out)"
    return f"{counted(held_out, 'sample')} held out from fitting on {fitted:,}"


def _score_text(row: Mapping[str, Any]) -> str:
    parts = [] if row["snr_db"] is None else [f"SNR {row['snr_db']:.1f} dB"]
    if row["centred_snr_db"] is not None:
        parts[0] += f" ({row['centred_snr_db']:.1f} dB about each row's mean)"
    for key, words in (("top1_agreement", "same top-1"), ("agreement", "equal")):
        if row.get(key) is not None:
            parts.append(f"{row[key]:.0%} {words}")
    text = ", ".join(parts) or "all zero in float"
    return text if row["judged"] else f"{text} (depends on a selection, so not held to --min-snr)"


def collapse_error(report: Mapping[str, Any]) -> CheckFailed | None:
    """For a model that has lost too much."""
    judged = [row for row in report["outputs"] if row["judged"] and row["snr_db"] is not None]
    worst = min(judged, key=_least_snr, default=None)
    if worst is None or _least_snr(worst) >= report["min_snr_db"]:
        return None
    lines = [
        f"{report['mode']} loses too much: '{printable(worst['name'])}' has an SNR of "
        f"{_least_snr(worst):.1f} dB, below the {report['min_snr_db']:g} dB of --min-snr, "
        f"on {_data_text(report)}"
    ]
    if layers := report["layers"][:_LAYERS_SHOWN]:
        lines.append("the layers that cost the most, with the SNR that each alone would leave:")
        lines += table(
            (x["name"], x["op"], x["precision"], f"{x['snr_db']:.1f} dB") for x in layers
        )
    return CheckFailed("\n".join(lines), hint="try " + "; or ".join(_remedies(report)))


def _least_snr(row: Mapping[str, Any]) -> float:
    return row["snr_db"] if row["centred_snr_db"] is None else row["centred_snr_db"]


def _remedies(report: Mapping[str, Any]) -> list[str]:
    remedies, mode = [], report["mode"]
    if report["data"] == "made up":
        remedies.append("real inputs with --calibration")
    elif report["fallback"] and report["fitted_samples"] < 50:
        remedies.append("more calibration samples, about 100")
    if report["fallback"] == "none":
        remedies.append("--fallback int16 or --fallback float")
    elif report["layers"]:
        remedies.append(f"--precision '{printable(report['layers'][0]['name'])}=float'")
    if wider := {"int8": "int16x8", "int4": "dynamic", "dynamic": "float16"}.get(mode):
        remedies.append(f"--quantize {wider}")
    return [*remedies, "a lower --min-snr, if the loss is acceptable"]
