"""Turn example.onnx (see make_onnx.py) into C sources for a board with 32 kB to spare."""

import flatlite
import numpy as np

samples = np.random.default_rng(0).normal(size=(100, 3, 32, 32)).astype(np.float32)

model = flatlite.convert(
    "example.onnx",
    target="micro",
    channels_last=["image"],
    quantize="int8",
    io_type="int8",
    calibration=samples,
    c_array="classifier.c",
    max_arena=32 * 1024,
)
print(f"flash: {model.report['bytes']} bytes, arena: {model.report['arena_bytes']} bytes")
print("wrote", *model.report["c_files"])
