"""Builtins for the neutral ops."""

from __future__ import annotations

from ..ir.composites import special
from ..ir.graph import Node, Value
from ..ir.neutral import Erf, Erfc, Normalize, Softplus
from ..passes.driver import Rewriter, Rules
from .ranks import axis_runs, merged_shape

LOWER = Rules()

# atanh(erf(x)) / x as a polynomial in x², fitted to a relative error of 1e-7 in erf.
_ERF_COEFFICIENTS = (
    1.12837927, 0.102769054, -1.91825512e-4, -6.19790987e-4,
    8.76404651e-5, -5.66913438e-6, 1.41900203e-7,
)  # fmt: skip
_ERF_IS_ONE_FROM = 4.0


@LOWER.on(Erf)
def erf(b: Rewriter, node: Node) -> Value:
    x = b.clip(node.inputs[0], -_ERF_IS_ONE_FROM, _ERF_IS_ONE_FROM)
    return b.tanh(x * special.polynomial(b, b.square(x), _ERF_COEFFICIENTS))


@LOWER.on(Erfc)
def erfc(b: Rewriter, node: Node) -> Value:
    return special.erfc(b, node.inputs[0])


@LOWER.on(Softplus)
def softplus(b: Rewriter, node: Node) -> Value:
    return special.softplus(b, node.inputs[0])


@LOWER.on(Normalize)
def normalize(b: Rewriter, node: Node) -> Value:
    op, (x,) = node.op, node.inputs
    assert isinstance(op, Normalize)
    axes = op.axes
    if x.rank > 4:  # merged here once, the axes need no merging for each step
        runs = axis_runs([None if size == 1 else axis in axes for axis, size in enumerate(x.shape)])
        axes = [
            at for at, run in enumerate(runs) if any(a in axes and x.shape[a] != 1 for a in run)
        ]
        x = b.reshape(x, merged_shape(x.shape, runs))
    centered = x - b.mean(x, axes, keep_dims=True)
    scale = b.rsqrt(b.mean(b.square(centered), axes, keep_dims=True) + op.epsilon)
    return b.reshape(centered * scale, node.output.shape)
