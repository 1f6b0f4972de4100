"""The results of the check, `validate` and `run`, as terminal lines."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..report.text import printable


def check_lines(check: Mapping[str, Any] | None) -> list[str]:
    if check is None:
        return ["not checked"]
    lines, runs = [], check["runs"]
    if runs:
        against = printable(check["reference"])
        lines.append(f"checked on {check['runtime']} against {against}: {_worst(runs)}")
        origins = " and ".join(dict.fromkeys(run["inputs"] for run in runs))
        shapes = "; ".join(dict.fromkeys(_shapes(run["shapes"]) for run in runs))
        lines += [f"  {origins} inputs: {shapes}"] * bool(shapes)
    else:
        lines.append(f"not checked: the file only loads on {check['runtime']}")
    notes = [run["note"] for run in runs if run["note"]]
    lines += [f"  {printable(note)}" for note in notes[:1]]
    if not check["compared_with_source"]:
        lines.append(f"  not compared with the source: {printable(check['reason'])}")
    return lines


def _shapes(shapes: Mapping[str, list[int]]) -> str:
    texts = [f"[{','.join(map(str, shape))}]" for shape in shapes.values()]
    return " ".join(texts[:4] + ["..."] * (len(texts) > 4))


def _worst(runs: list[Mapping[str, Any]]) -> str:
    outputs = [(found, run["tolerance"]) for run in runs for found in run["outputs"].values()]
    if any(found["max_error"] is None for found, _ in outputs):
        return "outputs differ"
    parts = []
    if plain := [(x["relative_error"], t["relative"]) for x, t in outputs if x["steps"] is None]:
        parts.append("error {:.1e} of the peak (tolerance {:.0e})".format(*max(plain)))
    if steps := [(x["steps"], t["steps"]) for x, t in outputs if x["steps"] is not None]:
        parts.append("error {:.3g} steps (tolerance {})".format(*max(steps)))
    return ", ".join(parts)
