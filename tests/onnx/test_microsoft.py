"""onnxruntime's own operators, against onnxruntime. A row gives a node and its operands."""

import re

import numpy as np
import onnx
import pytest
from support import matches_onnxruntime, onnx_model, random


def integers(limit, *shape, dtype=np.int32):
    return np.random.default_rng(0).integers(0, limit, shape).astype(dtype)


INPUTS = {
    "x": random(2, 3, 32), "x2": random(2, 3, 32, seed=1), "image": random(1, 2, 5, 6),
    "kv": random(2, 5, 32), "k": random(2, 3, 16), "v": random(2, 3, 16, seed=1),
    "qkv": random(2, 3, 64), "past": random(2, 2, 2, 4, 16), "scores": random(1, 2, 3, 5),
    "pk": random(2, 1, 4, 16), "pv": random(2, 1, 4, 16, seed=1), "heads": random(2, 2, 4, 16),
    "ids": integers(7, 2, 3), "lengths": np.int32([3, 2]), "ends_starts": np.int32([3, 2, 1, 0]),
    "mask": np.int32([[1, 1, 1], [1, 1, 0]]), "mask5": np.int32([[1, 1, 0, 1, 1], [1, 1, 0, 0, 0]]),
    "positions": integers(9, 2, 3, dtype=np.int64), "start": np.int64([4]), "rows": random(4, 32),
    "step": random(2, 1, 64), "last": np.int32([4, 2]), "total": np.array(5, np.int32),
    "prompt_last": np.int32([2, 2]), "prompt": np.array(3, np.int32),
}  # fmt: skip
WEIGHTS = {
    "g": random(32), "c": random(32, seed=1), "w": random(32, 96) / 6, "b": random(96),
    "table": random(7, 32), "kernel": random(3, 2, 3, 3), "cos": random(9, 8),
    "sin": random(9, 8, seed=1), "codes": integers(256, 5, 2, 8, dtype=np.uint8),
    "scales": random(10), "zeros": integers(256, 5, dtype=np.uint8),
    "packed": integers(256, 7, 16, dtype=np.uint8), "row_scales": random(7, 2),
    "wq": integers(100, 32, 6, dtype=np.int8), "ws": abs(random(6)),
}  # fmt: skip
GROUPED = "y, key, value = GroupQueryAttention<num_heads=2, kv_num_heads=1"
NODES = [
    "y = BiasGelu(x, g)",
    "y = FastGelu(x, g)",
    "y = QuickGelu<alpha=1.5>(x)",
    "y = FusedMatMul<transB=1, alpha=0.5>(x, kv)",
    'y = FusedGemm<activation="LeakyRelu", activation_alpha=0.2>(rows, w, b)',
    'y = FusedConv<activation="Clip", activation_params=[-1.0, 2.0]>(image, kernel)',
    'y, "", "", sum = SkipLayerNormalization<epsilon=0.1>(x, x2, g, c, g)',
    'y, "", "", sum = SkipSimplifiedLayerNormalization(x, x2, g)',
    "y, count = EmbedLayerNormalization(ids, ids, table, table, table, g, c, mask)",
    "y = Attention<num_heads=2>(x, w, b, mask)",
    "y = Attention<num_heads=2, scale=0.1>(x, w, b, lengths)",
    "y = Attention<num_heads=2>(x, w, b, ends_starts)",
    'y, present = Attention<num_heads=2, unidirectional=1>(x, w, b, "", past)',
    "y = MultiHeadAttention<num_heads=2>(x, kv, kv, b, mask5, scores)",
    "y = MultiHeadAttention<num_heads=2>(x, heads, heads)",
    'y, key, value = MultiHeadAttention<num_heads=2, unidirectional=1>'
    '(x, x2, x, "", "", "", heads, heads)',
    "y = RotaryEmbedding(x, positions, cos, sin)",
    "y = RotaryEmbedding<interleaved=1>(heads, start, cos, sin)",
    f'{GROUPED}>(x, k, v, "", "", prompt_last, prompt)',
    f'{GROUPED}, local_window_size=2, softcap=2.0>(x, k, v, "", "", prompt_last, prompt)',
    f'{GROUPED}, do_rotary=1>(step, "", "", pk, pv, last, total, cos, sin)',
    "y = MatMulNBits<K=32, N=5, bits=4, block_size=16>(x, codes, scales)",
    "y = MatMulNBits<K=32, N=5, bits=4, block_size=16>(x, codes, scales, zeros)",
    "y = GatherBlockQuantized<bits=4, block_size=16>(packed, ids, row_scales)",
    "y = DynamicQuantizeMatMul(x, wq, ws)",
]  # fmt: skip


@pytest.mark.parametrize("batch", ["2", "n"])
@pytest.mark.parametrize("node", NODES)
def test_operator(node, batch):
    outputs, call = node.split(" = ")
    operands = dict.fromkeys(re.findall(r"\w+", call.rpartition("(")[2]))
    text = (
        f"() => ({', '.join(re.findall('[a-z]+', outputs))}) {{ {outputs} = com.microsoft.{call} }}"
    )
    model = onnx_model(text, **{name: WEIGHTS[name] for name in operands if name in WEIGHTS})
    inputs = {name: INPUTS[name] for name in operands if name in INPUTS}
    for name, x in inputs.items():
        shape = [batch if (axis, n, batch) == (0, 2, "n") else n for axis, n in enumerate(x.shape)]
        code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, shape))
    matches_onnxruntime(model, *inputs.values())
