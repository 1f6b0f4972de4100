"""What was done and what was measured, as data that JSON can hold."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from ...schema.tensor_types import Array
from ..ir.graph import Graph
from ..options import Options
from ..validation.metrics import snr_db
from . import roles
from .fitting import Fit, Fitter
from .made_up import MADE_UP
from .measuring import scores
from .planning import Plan
from .promotion import int8_share
from .request import Request

_MOST_INNER_ROWS = 4  # a detector may select once for each of its classes


def describe(
    options: Options,
    request: Request,
    fitters: dict[str, Fitter],
    fits: dict[str, Fit],
    body_plans: list[Plan],
) -> dict[str, Any]:
    """All of the report but its outputs."""
    plans = [(fits[key].plan, fitter.sizes) for key, fitter in fitters.items()]
    plans += [(plan, {}) for plan in body_plans]
    layers = (plan[node] for plan, _ in plans for node in filter(roles.is_layer, plan))
    errors = sorted(
        ((error, node, fit) for fit in fits.values() for node, error in fit.layer_errors().items()),
        key=lambda row: -row[0],
    )
    splits = [fitter.split for fitter in fitters.values()]
    is_given = any(sample.name != MADE_UP for split in splits for sample in split.fitting)
    return {
        "mode": options.quantize,
        "fallback": request.fallback if request.precision.dtype else None,
        "min_snr_db": request.min_snr if options.check else None,
        "data": "given" if is_given else "made up",
        "fitted_samples": sum(split.fitted_count for split in splits),
        "held_out_samples": sum(
            len(f.measuring_samples) for f in fitters.values() if f.split.held_out
        ),
        "int8_share": int8_share(plans),
        "precisions": {p.value: count for p, count in Counter(layers).most_common()},
        "equalized": any(fit.factors for fit in fits.values()),
        "biases_corrected": any(fit.corrects_biases for fit in fits.values()),
        "layers": [
            {
                "name": roles.name_of(node),
                "op": node.op.name,
                "precision": fit.plan[node].value,
                "snr_db": round(snr_db(1.0, error), 1),
            }
            for error, node, fit in errors
            if error
        ],
    }


def output_rows(
    key: str, graph: Graph, got: list[list[Array]], wanted: list[list[Array]]
) -> list[dict[str, Any]]:
    """`graph` is the float one. With no samples, there are no rows."""
    _, chosen = roles.selection_inputs(graph)
    found = zip(graph.outputs.items(), scores(got, wanted), strict=False)
    return [
        {"signature": key, "name": name, **score.as_dict(x not in chosen)}
        for (name, x), score in found
    ]


def inner_rows(key: str, fitter: Fitter, fit: Fit) -> list[dict[str, Any]]:
    """For the worst of the judged tensors that are not outputs themselves."""
    inner = [x not in fitter.graph.results.inputs for _, x in fitter.heads]
    if not any(inner) or not (samples := fitter.measuring_samples):
        return []
    wanted = fitter.float_head_values(samples)
    found = zip(fitter.heads, scores(fitter.head_values(fit, samples), wanted), inner, strict=True)
    rows = [
        {"signature": key, "name": name, **score.as_dict(True)}
        for (name, _), score, is_inner in found
        if is_inner
    ]
    rows.sort(key=lambda row: math.inf if row["snr_db"] is None else row["snr_db"])
    return rows[:_MOST_INNER_ROWS]
