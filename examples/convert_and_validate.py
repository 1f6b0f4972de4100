"""Convert example.onnx (see make_onnx.py), then compare it with its source layer by layer."""

import flatlite

model = flatlite.convert("example.onnx", channels_last=["image"])
model.save("example.tflite")
print(model.report["inputs"], model.report["operators"])

report = flatlite.validate("example.tflite", source="example.onnx", per_layer=True)
for layer in report["source"]["layers"]:
    print(f"{layer['name']:12} {layer['own']['snr_db']:6.1f} dB")
assert report["passed"]
