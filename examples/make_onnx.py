"""Write example.onnx: a small image classifier with random weights and a dynamic batch."""

import numpy as np
import onnx
import onnx.parser

GRAPH = """
<ir_version: 10, opset_import: ["": 17]>
classifier (float[batch,3,32,32] image) => (float[batch,10] scores) {
    [stem] stem_out = Conv<pads = [1, 1, 1, 1]>(image, stem_weights)
    normalized = BatchNormalization(stem_out, gain, shift, mean, variance)
    features = Relu(normalized)
    pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(features)
    [body] body_out = Conv<pads = [1, 1, 1, 1]>(pooled, body_weights)
    activated = HardSwish(body_out)
    strongest = GlobalMaxPool(activated)
    flat = Flatten(strongest)
    [head] scores = Gemm<transB = 1>(flat, head_weights)
}
"""
SHAPES = {"stem_weights": (8, 3, 3, 3), "body_weights": (16, 8, 3, 3), "head_weights": (10, 16)}

rng = np.random.default_rng(0)
weights = {name: rng.normal(0, 0.2, shape) for name, shape in SHAPES.items()}
weights |= {name: rng.uniform(0.5, 1, 8) for name in ("gain", "shift", "mean", "variance")}

model = onnx.parser.parse_model(GRAPH)
for name, array in weights.items():
    model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype(np.float32), name))
onnx.save(model, "example.onnx")
