"""Quantization: calibrate, measure what each rounding costs, plan, apply, and measure the result.

`quantizer.py` reads as the whole procedure.
"""
