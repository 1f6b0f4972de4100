"""Small Keras graphs: a function of the Keras package and the inputs, and the inputs' shapes."""

# ruff: noqa: E501

from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

FAMILIES = {"both": ["keras", "tf_keras"], "3": ["keras"], "2": ["tf_keras"]}
IMAGE, SERIES, VOLUME, TOKENS = (7, 8, 4), (5, 4), (4, 5, 6, 2), ("int", 5)
FIRST = {"data_format": "channels_first"}


class Case(NamedTuple):
    make: Any
    shapes: tuple
    family: str


CASES = {}


def case(name, make, *shapes, only="both"):
    CASES[name] = Case(make, shapes, only)


def layers(name, shape, *specs, only="both"):
    """Each spec is (class, *args, {keywords}), and gives its own outputs."""
    case(name, lambda K, x: [made(K, spec)(x) for spec in specs], shape, only=only)


def made(K, spec):
    kind, *args = [spec] if isinstance(spec, str) else spec
    keywords = args.pop() if args and isinstance(args[-1], dict) else {}
    return getattr(K.layers, kind)(*args, **keywords)


def tf():
    return import_module("tensorflow")


def embedded(K, tokens):
    return K.layers.Embedding(7, 4, mask_zero=True)(tokens)


def pooled(K, x):
    """The tensor, and a mean that shows its mask."""
    return [x, K.layers.GlobalAveragePooling1D()(x)]


# fmt: off
_ACTIVATIONS = """linear relu sigmoid tanh exponential elu selu softplus softsign swish gelu
    hard_sigmoid softmax mish"""
_ACTIVATIONS_3 = """relu6 leaky_relu silu hard_silu hard_swish log_softmax celu glu hard_tanh
    hard_shrink soft_shrink tanh_shrink log_sigmoid sparse_plus sparse_sigmoid squareplus sparsemax"""
layers("activations", SERIES, *(("Activation", name) for name in _ACTIVATIONS.split()))
layers("activations_3", SERIES, *(("Activation", name) for name in _ACTIVATIONS_3.split()), only="3")
layers(
    "activation_layers", IMAGE, "ReLU", ("ReLU", 6.0), ("ReLU", 1.5, 0.1, 0.5), ("ReLU", None, 0.2),
    ("ReLU", None, 0.0, 1.0), "LeakyReLU", ("LeakyReLU", 0.05), ("ELU", 0.5), "PReLU",
    ("PReLU", {"shared_axes": [1, 2]}), "Softmax", ("Softmax", 1), ("Softmax", [1, 3]),
)
layers("thresholded_relu", SERIES, ("ThresholdedReLU", 0.5), only="2")
case("layer_as_activation", lambda K, x: K.layers.Dense(3, K.layers.LeakyReLU(0.1))(x), SERIES)
case("tf_activation", lambda K, x: [K.layers.Dense(3, f)(x) for f in (tf().nn.relu6, tf().nn.leaky_relu, tf().nn.silu, tf().nn.softmax)], SERIES, only="2")
case("masked_softmax", lambda K, t, x: K.layers.Softmax()(x, mask=embedded(K, t)[:, :, 0] > 0), TOKENS, (5,))

layers("dense", SERIES, ("Dense", 3), ("Dense", 2, "relu", False))
layers("dense_on_integers", TOKENS, ("Dense", 3))
layers(
    "einsum_dense", SERIES, ("EinsumDense", "abc,cde->abde", (5, 2, 3), "relu", "de"),
    ("EinsumDense", "...x,xy->...y", 3), ("EinsumDense", "abc,cd->abd", (5, 3), None, "b"),
)
layers("embedding", TOKENS, ("Embedding", 7, 3))
case("reversible_embedding", lambda K, t: [(e := K.layers.ReversibleEmbedding(7, 3, tie, logit_soft_cap=2.0))(e(t), reverse=True) for tie in (True, False)], TOKENS, only="3")
layers(
    "no_effect", IMAGE, ("Dropout", 0.5), ("SpatialDropout2D", 0.5), ("GaussianNoise", 1.0),
    ("GaussianDropout", 0.5), ("AlphaDropout", 0.5), ("ActivityRegularization", 0.1), "Identity",
    "RandomFlip", ("RandomRotation", 0.2), ("RandomZoom", 0.2), ("RandomContrast", 0.2),
    ("RandomTranslation", 0.1, 0.1), ("RandomBrightness", 0.1), ("RandomCrop", 4, 6),
)
case("spectral", lambda K, x: K.layers.SpectralNormalization(K.layers.Dense(3))(x), (4,), only="3")
case("application_helpers", lambda K, x: (
    helpers := import_module(f"{K.__name__}.src.applications"),
    y := helpers.convnext.StochasticDepth(0.5)(helpers.convnext.LayerScale(1.0, 4)(x)),
    helpers.inception_resnet_v2.CustomScaleLayer(0.3)([x, y]),
)[-1], IMAGE)

layers(
    "conv_1d", (9, 4), ("Conv1D", 3, 2), ("Conv1D", 3, 3, 1, "causal", {"dilation_rate": 2}),
    ("Conv1D", 6, 4, 2, "same", {"groups": 2}), ("Conv1D", 3, 3, 2, "causal"),
    ("DepthwiseConv1D", 3, 2, "same", 2), ("SeparableConv1D", 3, 2, {"depth_multiplier": 2}),
    ("Conv1DTranspose", 3, 3, 2, "same"), ("Conv1DTranspose", 3, 2, 3),
)
layers(
    "conv_2d", IMAGE, ("Conv2D", 3, (2, 3), (2, 1)), ("Conv2D", 5, 4, 2, "same", {"use_bias": False}),
    ("Conv2D", 3, 3, 1, "same", {"dilation_rate": (2, 1), "activation": "softmax"}),
    ("Conv2D", 6, 2, {"groups": 2}), ("Conv2D", 8, 2, {"groups": 4}),
    ("DepthwiseConv2D", (3, 2), 2, "same", 3), ("DepthwiseConv2D", 2, {"dilation_rate": 2}),
    ("SeparableConv2D", 5, 3, 2, "same", {"depth_multiplier": 2, "activation": "relu"}),
)
layers("conv_any_size", (None, None, 1), ("Conv2D", 3, 3, 2, "same"), ("DepthwiseConv2D", 3, {"depth_multiplier": 2}), ("Conv2DTranspose", 2, 3, 2, "same"), "UpSampling2D", "MaxPooling2D", "Flatten")
layers(
    "conv_transpose", (4, 5, 2), ("Conv2DTranspose", 3, (2, 3), (3, 2)), ("Conv2DTranspose", 3, 4, 2, "same"),
    ("Conv2DTranspose", 3, 1, 2, "same"), ("Conv2DTranspose", 3, 3, 2, "same", {"output_padding": (0, 1)}),
    ("Conv2DTranspose", 3, 3, 3, {"output_padding": 1}),
)
layers("conv_transpose_dilated", (4, 5, 2), *(("Conv2DTranspose", 3, 3, 1, way, {"dilation_rate": 2}) for way in ("valid", "same")), only="2")
layers("conv_3d", VOLUME, ("Conv3D", 3, (2, 3, 1), (1, 2, 2), "same"), ("Conv3DTranspose", 3, 3, 2, "same"))
layers("conv_channels_first", IMAGE, ("Conv2D", 3, 2, FIRST | {"activation": "softmax"}), ("SeparableConv2D", 3, 2, FIRST), ("MaxPooling2D", FIRST), ("AveragePooling2D", 2, FIRST), only="3")
layers("locally_connected_1d", (9, 4), ("LocallyConnected1D", 3, 2, 2), only="2")
layers("locally_connected_2d", IMAGE, ("LocallyConnected2D", 3, (2, 3), (2, 1)), only="2")
for rank, shape in enumerate([(9, 4), IMAGE, VOLUME], 1):
    layers(
        f"pool_{rank}d", shape,
        *((f"{kind}Pooling{rank}D", *args) for kind in ("Max", "Average") for args in ([2], [3, 2, "same"])),
        *((f"Global{kind}Pooling{rank}D", keywords) for kind in ("Max", "Average") for keywords in ({}, FIRST | {"keepdims": True})),
    )
    layers(f"adaptive_pool_{rank}d", shape, *((f"Adaptive{kind}Pooling{rank}D", size) for kind in ("Max", "Average") for size in (1, 3)), only="3")
    margins = (1, 2) if rank == 1 else ((1, 2), (0, 1), (2, 0))[:rank]
    settings = [{}] if rank == 1 else [{}, FIRST]
    layers(
        f"margins_{rank}d", shape, (f"Cropping{rank}D", margins),
        *((f"ZeroPadding{rank}D", margins, keywords) for keywords in settings),
        *((f"UpSampling{rank}D", 2 if rank == 1 else (2, 3, 1)[:rank], keywords) for keywords in settings),
    )
layers("upsampling", IMAGE, *(("UpSampling2D", (2, 3), {"interpolation": way}) for way in ("bilinear", "bicubic", "lanczos3")))
layers("reshaping", IMAGE, ("Reshape", (-1, 2)), "Flatten", ("Flatten", FIRST), ("Permute", (2, 3, 1)), ("Cropping2D", 1, FIRST))
layers("repeat_vector", (4,), ("RepeatVector", 2))

layers(
    "normalization", IMAGE, "BatchNormalization", ("BatchNormalization", 1, {"scale": False}),
    ("BatchNormalization", {"center": False, "epsilon": 0.1, "renorm": True}), "LayerNormalization",
    ("LayerNormalization", [1, 3], {"center": False}), ("GroupNormalization", 2),
    ("GroupNormalization", -1, {"scale": False}), "UnitNormalization", ("UnitNormalization", [1, 2]),
    "Normalization", ("Normalization", None), ("Normalization", (1, 3), {"invert": True}),
    ("Normalization", {"mean": [1, 2, 3, 4], "variance": [4, 3, 2, 1]}), ("Normalization", {"mean": 1.0, "variance": 2.0}),
)
layers("group_norm_first", (4, 5, 6), ("GroupNormalization", 2, 1))
layers("normalization_3", IMAGE, "RMSNormalization", ("LayerNormalization", {"rms_scaling": True}), only="3")
layers("batch_norm_two_axes", IMAGE, ("BatchNormalization", [1, 3]), only="2")

_MERGES = "Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum"
case("merge", lambda K, x, y: [made(K, kind)([x, y]) for kind in _MERGES], SERIES, (4,))
case("merge_three", lambda K, x, y: [made(K, spec)([x, y, x]) for spec in ("Average", "Concatenate", ("Concatenate", 1))], SERIES, SERIES)
case("dot", lambda K, x, y, z: [K.layers.Dot(-1, True)([x, y]), K.layers.Dot((1, 2))([z, x]), K.layers.Dot(1)([z, z])], SERIES, (2, 4), (4,))
for spec in (*_MERGES, "Concatenate", ("Concatenate", 1)):
    case(f"masked_{spec if isinstance(spec, str) else 'in_time'}", lambda K, s, t, x, spec=spec: [
        pooled(K, made(K, spec)(pair)) for pair in ([embedded(K, s), embedded(K, t)], [embedded(K, s), x])
    ], TOKENS, TOKENS, SERIES, only="both" if isinstance(spec, str) else "3")
case("mask_through_layers", lambda K, t: [pooled(K, made(K, spec)(embedded(K, t))) for spec in (
    ("Dense", 2), "ReLU", ("Dropout", 0.1), "LayerNormalization", "BatchNormalization", ("Conv1D", 2, 1),
    ("Reshape", (5, 4)), ("Activation", "tanh"), ("Rescaling", 2.0), "Normalization", "Identity",
    ("EinsumDense", "abc,cd->abd", (5, 2)), "PReLU", "UnitNormalization",
)], TOKENS)
case("mask_through_operations", lambda K, t: pooled(K, embedded(K, t) * 2), TOKENS)
case("masking", lambda K, t: pooled(K, K.layers.Masking(1.0)(K.layers.Rescaling(1.0, 1.0)(K.layers.Reshape((5, 1))(t)))), TOKENS)

layers(
    "preprocessing", IMAGE, ("Rescaling", 0.5, -1.0), ("Rescaling", [1.0, 2.0, 3.0, 4.0]), ("Resizing", 5, 11),
    ("Resizing", 5, 11, "nearest"), ("Resizing", 12, 5, "bicubic"), ("Resizing", 3, 6, "bilinear", True),
    ("CenterCrop", 4, 5), ("CenterCrop", 9, 5),
)
case("integer_pixels", lambda K, x: [made(K, spec)(K.ops.cast(K.ops.abs(x) * 40, dtype)) for dtype in ("uint8", "int32") for spec in (
    ("Resizing", 14, 4), ("Resizing", 5, 11, "nearest"), "UpSampling2D", "GlobalAveragePooling2D", "Masking",
)], IMAGE, only="3")
case("integer_sum", lambda K, t: K.ops.sum(K.ops.cast(t * 40, "uint8"), 1), TOKENS, only="3")
case("integer_average", lambda K, t: K.layers.Rescaling(1.0)(K.layers.Average()([t, t + 1])), TOKENS)
layers("crop_any_size", (None, None, 2), ("CenterCrop", 4, 5), ("Resizing", 3, 6, "bilinear", True))
layers("resizing_3", IMAGE, ("Resizing", 3, 4, {"antialias": True}), ("Resizing", 4, 9, {"pad_to_aspect_ratio": True, "fill_value": 2.0}), ("Resizing", 3, 5, FIRST), ("CenterCrop", 3, 2, FIRST), only="3")
case("pipeline", lambda K, x: K.layers.Pipeline([K.layers.Rescaling(2.0), K.layers.Normalization(), K.layers.RandomFlip()])(x), IMAGE, only="3")
layers("categories", TOKENS, ("CategoryEncoding", 7), ("CategoryEncoding", 7, "count"))
layers("one_hot", ("int", 1), ("CategoryEncoding", 7, "one_hot"))
layers("discretization", (4,), ("Discretization", [-1.0, 0.0, 0.5]), ("Discretization", [0.0, 1.0], {"output_mode": "multi_hot"}))

_EVERYTHING = {"return_sequences": True, "return_state": True}
for kind in ("SimpleRNN", "GRU", "LSTM"):
    specs = [(kind, 3), (kind, 3, _EVERYTHING | {"go_backwards": True}), (kind, 2, "relu", {"use_bias": False, "unroll": True})]
    layers(f"rnn_{kind}", SERIES, *specs)
    case(f"rnn_masked_{kind}", lambda K, t, specs=[*specs, (kind, 3, _EVERYTHING | {"zero_output_for_mask": True}), (kind, 3, {"zero_output_for_mask": True})]: [made(K, spec)(embedded(K, t)) for spec in specs], TOKENS)
layers("rnn_variants", (None, 4), ("GRU", 3, {"reset_after": False}), ("LSTM", 3, "tanh", "hard_sigmoid", _EVERYTHING))
layers("rnn_time_major", SERIES, ("LSTM", 3, _EVERYTHING | {"time_major": True}), only="2")
case("rnn_initial_state", lambda K, t, h, c: [K.layers.LSTM(3, **keywords)(embedded(K, t), initial_state=[h, c]) for keywords in ({}, _EVERYTHING)], TOKENS, (3,), (3,))
case("rnn_encoder_decoder", lambda K, x: K.layers.GRU(3)(x, initial_state=K.layers.GRU(3, return_state=True)(x)[1]), SERIES)
case("rnn_cells", lambda K, t: [K.layers.RNN(cell, **_EVERYTHING)(embedded(K, t)) for cell in (K.layers.GRUCell(2), [K.layers.SimpleRNNCell(3), K.layers.LSTMCell(3), K.layers.GRUCell(3), K.layers.LSTMCell(3)])], TOKENS)
for mode in ("concat", "sum", "ave", "mul", None):
    case(f"rnn_bidirectional_{mode}", lambda K, t, mode=mode: [K.layers.Bidirectional(K.layers.LSTM(2, **keywords), mode)(embedded(K, t)) for keywords in ({}, _EVERYTHING)], TOKENS)
case("rnn_bidirectional_stack", lambda K, t: K.layers.LSTM(2)(K.layers.Bidirectional(K.layers.GRU(2, return_sequences=True), backward_layer=K.layers.SimpleRNN(2, return_sequences=True, go_backwards=True))(embedded(K, t))), TOKENS)
case("rnn_bidirectional_state", lambda K, x, h, g: K.layers.Bidirectional(K.layers.GRU(3))(x, initial_state=[h, g]), SERIES, (3,), (3,))
case("rnn_mask_of_sequences", lambda K, t: pooled(K, K.layers.GRU(2, return_sequences=True, go_backwards=True)(embedded(K, t))), TOKENS)
layers("rnn_conv_2d", VOLUME, ("ConvLSTM2D", 3, (2, 3)), ("ConvLSTM2D", 2, 3, 2, "same", _EVERYTHING | {"go_backwards": True}))
layers("rnn_conv_1d", IMAGE, ("ConvLSTM1D", 3, 2, {"return_sequences": True}))
case("time_distributed", lambda K, x: K.layers.TimeDistributed(K.Sequential([K.Input(VOLUME[1:]), K.layers.Conv2D(2, 2), K.layers.BatchNormalization(), K.layers.Flatten()]))(x), VOLUME)
case("time_distributed_mask", lambda K, t: pooled(K, K.layers.TimeDistributed(K.layers.Dense(2))(embedded(K, t))), TOKENS)

_SCORES = {"return_attention_scores": True}
_PLAIN = "Attention", ("Attention", True), ("Attention", True, "concat"), "AdditiveAttention"
case("attention", lambda K, q, v, k: [made(K, spec)([q, v, k], **_SCORES) for spec in _PLAIN], SERIES, (6, 4), (6, 4))
case("attention_masked", lambda K, s, t: [pooled(K, made(K, spec)([embedded(K, s), embedded(K, t)])) for spec in _PLAIN], TOKENS, TOKENS)
case("attention_causal", lambda K, x: K.layers.Attention()([x, x], use_causal_mask=True), (None, 4))
case("multi_head", lambda K, q, v, k: K.layers.MultiHeadAttention(2, 3, 5, output_shape=(2, 3))(q, v, k, **_SCORES), SERIES, (6, 2), (6, 3))
case("multi_head_causal", lambda K, x: K.layers.MultiHeadAttention(2, 3, use_bias=False)(query=x, value=x, use_causal_mask=True), (None, 4))
case("multi_head_axes", lambda K, x: [K.layers.MultiHeadAttention(2, 3, attention_axes=axes)(x, x, **_SCORES) for axes in (None, (1,), (2,))], (3, 5, 4))
case("multi_head_masked", lambda K, s, t: [pooled(K, K.layers.MultiHeadAttention(2, 3, dropout=rate)(embedded(K, s), embedded(K, t))) for rate in (0.0, 0.1)], TOKENS, TOKENS)
case("multi_head_given_mask", lambda K, x, m: K.layers.MultiHeadAttention(2, 3)(x, x, attention_mask=m > -1), SERIES, (5, 5))
case("multi_head_3", lambda K, x: K.layers.MultiHeadAttention(2, 3, use_gate=True, sliding_window=2)(x, x), SERIES, only="3")
case("grouped_query", lambda K, t: K.layers.GroupQueryAttention(3, 4, 2)(x := embedded(K, t), x, use_causal_mask=True), TOKENS, only="3")


def nested_and_shared(K, x, y):
    shared, frozen = K.layers.Dense(4), K.layers.BatchNormalization(trainable=False)
    chain = K.Sequential([K.layers.Dense(4), frozen, K.layers.Dense(4)])
    a, b = K.Input((4,)), K.Input((4,))
    tower = K.Model([a, b], [K.layers.BatchNormalization()(chain(a)), K.layers.Dense(4)(chain(b))])
    first, second = tower([shared(x), shared(y)])
    return [*tower([second, first]), first]


def shared_across_models(K, x):
    shared = K.layers.Dense(4)
    inner = K.Sequential([K.Input((4,)), shared, K.layers.Dense(4)])
    return K.layers.Dense(4)(shared(inner(K.layers.Dense(4)(x))))


def called_by_name(K, x, y):
    z, a = K.Input((4,), name="z"), K.Input((4,), name="a")
    return K.Model([z, a], K.layers.Subtract()([z, a]))({"a": x, "z": y})


def twins(K, x):
    def tower():
        return K.Sequential([K.Input((4,)), K.layers.Dense(4, name="same")])

    return tower()(tower()(x))


def renamed(K, x):
    inner = K.Sequential([K.Input((4,)), K.layers.Dense(4, trainable=False), K.layers.BatchNormalization(), K.layers.Dense(4)])
    for index, layer in enumerate(inner.layers):
        layer._name = f"renamed_{index}"
    return inner(x)


case("nested_and_shared", nested_and_shared, (4,), (4,))
case("shared_across_models", shared_across_models, (4,))
case("called_by_name", called_by_name, (4,), (4,), only="2")
case("twins", twins, (4,))
case("renamed", renamed, (4,), only="2")
case("mask_into_nested_model", lambda K, t: K.Sequential([K.Input(SERIES), K.layers.Dense(2), K.layers.GRU(2)])(embedded(K, t)), TOKENS)
case("mask_out_of_nested_model", lambda K, t: pooled(K, K.Sequential([K.layers.Embedding(7, 2, mask_zero=True)])(t)), TOKENS)

case("operators", lambda K, x, y: [x + y, 2 - x, x * np.float32([1, 2, 3, 4]), x / 3, -x, abs(x) ** 1.5, x // 0.7, x % 0.7, x < y, x <= 0, x > y, x >= 1, (x > 0) & ~(y > 0) | (x > y)], SERIES, SERIES)
case("activation_functions", lambda K, x: [K.activations.relu(x, 0.1, 2.0), K.activations.softmax(x)], SERIES, only="3")
case("indexing", lambda K, x: [x[:, 1], x[:, ::-2, None, 1:-1], x[:, -1, -2:]], IMAGE)
case("ellipsis", lambda K, x: x[..., :2], IMAGE)


def operations(name, make, *shapes):
    case(f"ops_{name}", lambda K, *x: make(K.ops, *x), *shapes, only="3")


def functions(name, make, *shapes):
    case(f"tf_{name}", lambda K, *x: make(tf(), *x), *shapes, only="2")


def each(module, names, *args, **keywords):
    return [getattr(module, name)(*args, **keywords) for name in names.split()]


_UNARY = "abs negative sign square exp expm1 sin cos sinh cosh erf erfc floor ceil round tanh sigmoid softplus log_sigmoid"
_BINARY = "add subtract multiply divide maximum minimum equal not_equal less less_equal greater greater_equal divide_no_nan"
KERNEL = np.linspace(-1, 1, 48, dtype=np.float32).reshape(2, 3, 4, 2)
operations("unary", lambda ops, x: each(ops, f"{_UNARY} exp2 arctan arcsinh trunc isnan isinf isfinite stop_gradient copy relu relu6 leaky_relu elu selu celu softsign silu hard_silu hard_sigmoid gelu hard_tanh hard_shrink soft_shrink tanh_shrink sparse_plus sparse_sigmoid squareplus glu sparsemax softmax log_softmax", x), SERIES)
operations("domains", lambda ops, x: [each(ops, "sqrt rsqrt log log2 log10 log1p reciprocal arccosh", ops.abs(x) + 1.1), each(ops, "arcsin arccos arctanh tan", ops.tanh(x) * 0.9)], SERIES)
operations("binary", lambda ops, x, y: [each(ops, f"{_BINARY} arctan2 logaddexp fmod", x, y), each(ops, "logical_and logical_or logical_xor", x > 0, y > 0), ops.logical_not(x > 0)], SERIES, (1, 4))
operations("integers", lambda ops, t: [t * 2, t / 2, t + 0.5, t // 2, ops.sum(t > 2, 1), ops.mean(t, 1), ops.cast(t, "float32"), ops.cast(t, "bool"), ops.one_hot(t, 7), ops.take(KERNEL.ravel(), t - 2, 0)], TOKENS)
operations("reductions", lambda ops, x: [each(ops, "sum prod mean max min std var logsumexp argmax argmin", x, axis=1), each(ops, "sum argmax", x, keepdims=True), each(ops, "any all", x > 0, -1), each(ops, "cumsum cumprod sort argsort", x, axis=1), ops.top_k(x, 2), ops.moments(x, [1]), ops.norm(x, axis=1), ops.norm(x, 1, -1)], SERIES)
operations("products", lambda ops, x: [ops.matmul(x, KERNEL[0, 0]), ops.dot(x, KERNEL[0]), ops.tensordot(x, KERNEL, [[2], [2]]), ops.einsum("bij,bkj->bik", x, x)], SERIES)
operations("choices", lambda ops, x: [ops.where(x > 0, x, 0.5), ops.clip(x, -1, 0.5), ops.round(x, 1), ops.threshold(x, 0.5, -2.0), ops.zeros_like(x), ops.ones_like(x, "int32"), ops.softmax(x, axis=1), ops.leaky_relu(x, 0.1)], SERIES)
operations("shapes", lambda ops, x: [ops.reshape(x, (-1, 10, 2)), ops.transpose(x, (0, 2, 1)), ops.swapaxes(x, 1, 2), ops.moveaxis(x, 2, 0), ops.split(x, 2, 2), ops.split(x, [1, 4], 1), ops.stack([x, x * 2], 1), ops.unstack(x, axis=2), ops.concatenate([x, x * 2], 1), ops.squeeze(ops.expand_dims(x, 1) * 2, 1), ops.ravel(x), ops.flip(x, 1), ops.tril(x), ops.triu(x, 1), ops.broadcast_to(ops.sum(x, 0), (2, 5, 4))], SERIES)
operations("copies", lambda ops, x: [ops.pad(x, [(0, 0), (1, 2), (0, 1)], constant_values=2.0), ops.pad(x, [(0, 0), (1, 2), (0, 1)], "reflect"), ops.tile(x, [1, 2, 3]), ops.repeat(x, 2, 1), ops.repeat(x, [1, 2, 0, 1], 2), ops.roll(x, 2, 1), ops.take(x, np.array([2, -1]), 1), ops.take_along_axis(x, ops.argmax(x, 1, keepdims=True), 1), ops.slice(x[0], (1, 2), (3, 2))], SERIES)
operations("network", lambda ops, x: [ops.conv(x, KERNEL, 2, "same"), ops.depthwise_conv(x, KERNEL), ops.max_pool(x, 2), ops.average_pool(x, 3, 2, "same"), ops.normalize(x), ops.normalize(x, 1, 1), ops.rms_normalization(x), ops.layer_normalization(x), ops.depth_to_space(x, 2), ops.space_to_depth(x[:, 1:], 2), ops.image.resize(x, (3, 5))], IMAGE)
functions("unary", lambda tf, x: [each(tf.math, f"{_UNARY} atan asinh is_nan is_inf is_finite", x), each(tf.nn, "relu relu6 leaky_relu elu selu softsign silu gelu softmax log_softmax", x), each(tf, "identity stop_gradient zeros_like ones_like shape size", x)], SERIES)
functions("domains", lambda tf, x: [each(tf.math, "sqrt rsqrt log log1p reciprocal acosh", tf.abs(x) + 1.1), each(tf.math, "asin acos atanh tan", tf.tanh(x) * 0.9)], SERIES)
functions("binary", lambda tf, x, y: [each(tf.math, f"{_BINARY} atan2 squared_difference multiply_no_nan", x, y), tf.math.logical_xor(x > 0, y > 0), tf.add_n([x, x * 2])], SERIES, (1, 4))
functions("reductions", lambda tf, x: [each(tf.math, "reduce_sum reduce_prod reduce_mean reduce_max reduce_min reduce_std reduce_variance reduce_logsumexp argmax argmin cumsum l2_normalize", x, axis=1), tf.reduce_mean(x), each(tf, "reduce_any reduce_all", x > 0, -1), list(tf.math.top_k(x, 2)), tf.nn.moments(x, [1]), tf.norm(x, axis=1, keepdims=True)], SERIES)
functions("products", lambda tf, x: [x @ KERNEL[0, 0], tf.matmul(x, x, transpose_b=True), tf.tensordot(x, KERNEL, [[2], [2]]), tf.where(x > 0, x, 0.5), tf.where(x > 0), tf.clip_by_value(x, -1, 0.5), tf.cast(x, tf.int32), tf.nn.bias_add(x, KERNEL[0, 0, :, 0]), tf.nn.leaky_relu(x, 0.1), tf.nn.gelu(x, True)], SERIES)
functions("shapes", lambda tf, x: [tf.reshape(x, [tf.shape(x)[0], -1, 2]), tf.transpose(x, (0, 2, 1)), tf.split(x, 2, 2), tf.split(x, [1, -1], 1), tf.stack([x, x * 2], 1), tf.unstack(x, axis=2), tf.concat([x, x * 2], 1), tf.concat([x], 1), tf.squeeze(tf.expand_dims(x, 1) * 2, 1), tf.reverse(x, [1]), tf.broadcast_to(x[:, :1], tf.shape(x)), x[:, : tf.shape(x)[1] - 2], tf.ensure_shape(x, [None, None, 4])], (None, 4))
functions("copies", lambda tf, x: [tf.pad(x, [(0, 0), (1, 2), (0, 1)], constant_values=2.0), tf.pad(x, [(0, 0), (1, 2), (0, 1)], "SYMMETRIC"), tf.tile(x, [1, 2, 3]), tf.repeat(x, 2, 1), tf.roll(x, 2, 1), tf.gather(x, [2, 0], axis=1), tf.gather_nd(x, [[0, 1], [2, 3]]), tf.slice(x, (0, 1, 2), (-1, 3, 2)), tf.strided_slice(x, [0, 1], [2, 4], [1, 2]), tf.linalg.band_part(x, 1, 0)], SERIES)
functions("made", lambda tf, t: [tf.one_hot(t, 7), tf.range(tf.shape(t)[0]), tf.fill(tf.shape(t), 2.0), tf.zeros(tf.shape(t)), tf.ones(tf.shape(t), tf.int32), tf.reduce_mean(t, 1)], TOKENS)
functions("images", lambda tf, x: [tf.image.resize(x, (3, 5)), tf.image.resize(x, tf.shape(x)[1:3] * 2, "nearest"), tf.compat.v1.image.resize_bilinear(x, (3, 5), align_corners=True), tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x[:, 1:], 2), tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 2, 1], [1, 1, 1, 1], "VALID")], IMAGE)
# fmt: on
