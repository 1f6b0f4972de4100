"""The attention operators of the domain com.microsoft."""

from __future__ import annotations

from collections.abc import Sequence

from .....schema import dims
from .....schema.errors import Unsupported, require
from .....schema.tensor_types import F32, I32
from ....ir.builder import Builder
from ....ir.composites import attention
from ....ir.composites.attention import merge_heads, rotate_pairs, split_heads
from ....ir.graph import Value
from .microsoft import microsoft_op


def _refuse(**features: object) -> None:
    if used := [name for name, value in features.items() if value]:
        raise Unsupported(
            f"its {used[0]} is not supported",
            hint="convert the model as it was before onnxruntime optimized it",
        )


def _key_bias(b: Builder, mask: Value | None, keys: Value, filter_value: float) -> Value | None:
    """A mask of lengths, of ends and starts, or of ones and zeros, as what is added to scores."""
    if mask is None:
        return None
    batch, position = keys.shape[0], b.iota(keys.shape[2], mask.dtype)
    if mask.rank > 1:
        _refuse(mask_of_rank_4=mask.rank > 3)
        allowed = mask > 0
    else:  # the starts are zeros unless the mask goes on after the ends
        limits = b.pad(mask, [(0, batch)])[: 2 * batch]
        ends, starts = b.split(b.expand_dims(limits, 1), [batch, batch])
        allowed = (position < ends) & (position >= starts)
    return b.expand_dims((1 - b.cast(allowed, F32)) * filter_value, range(1, 5 - allowed.rank))


def _attend(
    b: Builder, qkv: Sequence[Value], biases: Sequence[Value | None], scale: float, causal: int
) -> Value:
    query, key, value = qkv
    terms = [bias for bias in biases if bias]
    mask = sum(terms[1:], terms[0]) if terms else None
    offset = key.shape[2] - query.shape[2]
    y = attention.attention(
        b, query, key, value, mask, scale=scale or None, causal=bool(causal), offset=offset
    )
    return merge_heads(b, y)


@microsoft_op("Attention")
def packed_attention(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_length: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    """No do_rotary, and no buffer shared by past and present."""
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = b.split(x @ weights + bias if bias else x @ weights, qkv_hidden_sizes or 3, -1)
    query, key, value = (split_heads(b, part, num_heads) for part in projected)
    if past:
        key, value = b.concatenate([past[0], key], 2), b.concatenate([past[1], value], 2)
    biases = _key_bias(b, mask, key, mask_filter_value), attention_bias
    y = _attend(b, (query, key, value), biases, scale, unidirectional)
    return [y, b.stack([key, value])] if key.shape[3] == value.shape[3] else [y]


@microsoft_op("MultiHeadAttention")
def multi_head_attention(
    b: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    """No packed inputs, and no buffer shared by past and present."""
    _refuse(packed_input=not value, past_sequence_length=past_length or cache_indirection)
    assert key and value
    biases = b.split(bias, [query.shape[2], query.shape[2], -1]) if bias else [None] * 3
    query, key, value = (
        x if x.rank == 4 else split_heads(b, x + term if term else x, num_heads)
        for x, term in zip((query, key, value), biases, strict=True)
    )
    if past_key and past_value:
        key, value = b.concatenate([past_key, key], 2), b.concatenate([past_value, value], 2)
    biases = _key_bias(b, mask, key, mask_filter_value), attention_bias
    return [_attend(b, (query, key, value), biases, scale, unidirectional), key, value]


def _rotated(
    b: Builder, x: Value, positions: Value, cos: Value, sin: Value, interleaved: int
) -> Value:
    """`x` is [batch, heads, sequence, features], and `positions` [batch, sequence]."""
    cos, sin = (b.expand_dims(b.gather(table, positions), 1) for table in (cos, sin))
    return rotate_pairs(b, x, cos, sin, bool(interleaved))


@microsoft_op("RotaryEmbedding")
def rotary_embedding(
    b: Builder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    _refuse(is_packed_batching=is_packed_batching, scale=scale != 1)
    if rotary_embedding_dim:
        cos, sin = cos[:, : rotary_embedding_dim // 2], sin[:, : rotary_embedding_dim // 2]
    heads = x if x.rank == 4 else split_heads(b, x, num_heads or x.shape[2] // (2 * cos.shape[1]))
    if positions.rank < 2:  # where the sequence starts
        positions = b.reshape(positions, (1, 1)) + b.iota(heads.shape[2], positions.dtype)
    y = _rotated(b, heads, positions, cos, sin, interleaved)
    return y if x.rank == 4 else merge_heads(b, y)


@microsoft_op("GroupQueryAttention")
def group_query_attention(
    b: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    *others: Value | None,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> list[Value]:
    """No attention sinks, smooth softmax, norms or quantized cache."""
    _refuse(smooth_softmax=smooth_softmax == 1, head_sink_or_later_input=any(others))
    counts = num_heads, kv_num_heads, kv_num_heads
    if key and value:
        query, key, value = map(split_heads, [b] * 3, (query, key, value), counts)
    else:
        query, key, value = b.split(split_heads(b, query, sum(counts)), counts, 1)
    batch, _, length, _ = query.shape
    last = b.reshape(b.cast(last_positions, I32), (batch, 1))
    first = b.maximum(last + 1 - length, 0)  # each row's count of earlier tokens
    positions = first + b.iota(length)
    if do_rotary:
        require(cos and sin, "do_rotary needs the tables of cosines and sines")
        turn = (position_ids or positions, cos, sin, rotary_interleaved)
        query, key = _rotated(b, query, *turn), _rotated(b, key, *turn)  # pyright: ignore

    # A row's new tokens follow its earlier ones, and zeros fill what is left of the cache.
    stored = past_key.shape[2] if past_key else 0
    slots = b.iota(dims.maximum(stored, b.dims_of(total_length, 0)[0]))
    sources = b.select(slots < first, slots, b.minimum(slots - first, length) + stored)

    def cache(past: Value | None, new: Value) -> Value:
        zeros = b.broadcast_to(0.0, new.type.with_dim(2, 1).shape)
        return b.gather(b.concatenate([*filter(None, [past]), new, zeros], 2), sources, 2, 1)

    key, value = cache(past_key, key), cache(past_value, value)
    newest = b.expand_dims(b.minimum(positions, last), (1, 3))
    allowed = slots <= newest
    if local_window_size > 0:
        allowed &= slots > newest - local_window_size
    mask = attention.both_masks(b, attention_bias, allowed)
    scores = attention.soft_cap(
        b, attention.attention_scores(b, query, key, scale or None), softcap
    )
    weights = attention.masked_softmax(b, scores, mask, empty_rows=False)
    return [merge_heads(b, attention.grouped_matmul(b, weights, value)), key, value]
