"""Classification losses. Classes lie on axis 1."""

from __future__ import annotations

from .....schema.errors import require
from ....ir.builder import Builder
from ....ir.composites.indexing import gather_elements
from ....ir.graph import Value
from ..registry import onnx_op


@onnx_op("NegativeLogLikelihoodLoss")
def negative_log_likelihood_loss(
    b: Builder,
    x: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Value:
    require(reduction in ("none", "sum", "mean"), f"reduction={reduction!r} is not defined")
    every = b.broadcast_to(True, labels.shape)
    counted = every if ignore_index is None else b.not_equal(labels, ignore_index)
    labels = b.select(counted, labels, 0)
    shares = b.select(counted, b.gather(weights, labels) if weights else 1.0, 0.0)
    picked = b.squeeze(gather_elements(b, x, b.expand_dims(labels, 1), 1), 1)
    losses = b.select(counted, -picked * shares, 0)
    if reduction == "none":
        return losses
    return b.sum(losses) if reduction == "sum" else b.sum(losses) / b.sum(shares)


@onnx_op("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy_loss(
    b: Builder,
    scores: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Value, Value]:
    x = b.log_softmax(scores, 1)
    settings = {"ignore_index": ignore_index, "reduction": reduction}
    return negative_log_likelihood_loss(b, x, labels, weights, **settings), x
