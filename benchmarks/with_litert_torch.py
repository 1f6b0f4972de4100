"""Convert one zoo model with litert-torch, and quantize it if given samples.

python with_litert_torch.py NAME OUT.tflite [NCHW_SAMPLES.npy]
"""

import sys

import litert_torch
import numpy as np
from export_zoo import TIMM, load

name, output, *samples = sys.argv[1:]
model, inputs = load(name)
if name in TIMM:
    model = litert_torch.to_channel_last_io(model, args=[0]).eval()
    inputs = (inputs[0].permute(0, 2, 3, 1).contiguous(),)
litert_torch.convert(model, inputs).export(output)

if samples:
    from ai_edge_quantizer import quantizer, recipe

    tool = quantizer.Quantizer(output, recipe.static_wi8_ai8())
    data = [{"args_0": x[None]} for x in np.load(samples[0]).transpose(0, 2, 3, 1).copy()]
    tool.quantize(tool.calibrate({"serving_default": data})).export_model(output, overwrite=True)
