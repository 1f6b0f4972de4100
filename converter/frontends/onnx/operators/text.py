"""Counting n-grams of token ids."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .....schema.dims import maximum
from .....schema.errors import require
from .....schema.tensor_types import F32, I64
from ....ir.builder import Builder
from ....ir.composites import expect_few_steps
from ....ir.graph import Value
from ..registry import onnx_op


@onnx_op("TfIdfVectorizer")
def tf_idf_vectorizer(
    b: Builder,
    tokens: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int],
    weights: Sequence[float] = (),
) -> Value:
    """Integer tokens."""
    require(mode in ("TF", "IDF", "TFIDF"), f"mode={mode!r} is not defined")
    expect_few_steps(max_skip_count * len(ngram_counts), "counting with skips")
    rows = b.cast(b.with_rank(tokens, 2), I64)
    counts = []
    for size, flat in enumerate(np.split(np.array(pool_int64s, I64), ngram_counts[1:]), 1):
        grams = flat.reshape(-1, size)
        found = b.broadcast_to(0.0, (rows.shape[0], len(grams)))
        if min_gram_length <= size <= max_gram_length:
            for gap in range(1, max_skip_count + 2) if size > 1 else [1]:
                found = found + _occurrences(b, rows, grams, gap)
        counts.append(found)
    scores = b.concatenate(counts, 1)
    scores = b.minimum(scores, 1) if mode == "IDF" else scores
    scores = scores * weights if weights and mode != "TF" else scores
    shape = max(ngram_indexes) + 1, rows.shape[0]
    y = b.transpose(b.scatter_nd([[index] for index in ngram_indexes], b.transpose(scores), shape))
    return b.reshape(y, (*tokens.shape[:-1], shape[0]))


def _occurrences(b: Builder, rows: Value, grams: np.ndarray, gap: int) -> Value:
    size = grams.shape[1]
    starts = b.iota(maximum(0, rows.shape[1] - (size - 1) * gap))
    seen = b.gather(rows, b.expand_dims(starts, (1, 2)) + b.iota(size) * gap, 1)
    return b.sum(b.cast(b.reduce_all(b.equal(seen, grams), -1), F32), 1)
