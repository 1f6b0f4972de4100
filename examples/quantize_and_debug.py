"""Quantize example.onnx (see make_onnx.py), then keep its worst layer in float."""

import flatlite
import numpy as np

# Use about a hundred real inputs: ranges found on noise say nothing about photos.
samples = np.random.default_rng(0).normal(size=(100, 3, 32, 32)).astype(np.float32)

model = flatlite.convert("example.onnx", quantize="int8", calibration=samples)
worst = model.report["quantization"]["layers"][0]["name"]
print("int8:", model.report["quantization"]["outputs"])

mixed = flatlite.convert(
    "example.onnx", quantize="int8", calibration=samples, precision={worst: "float"}
)
print(f"with {worst} in float:", mixed.report["quantization"]["outputs"])

model.save("int8.tflite")
flatlite.inspect(
    "int8.tflite", html="int8.html", source="example.onnx", input={"image": samples[:1]}
)
