"""Times `flatlite convert` on a text module of about 100 MB, mostly hexadecimal weights.

python benchmarks/mlir_speed.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

LAYERS, WIDTH = 50, 512
RUNS = 3


def write_module(path):
    rng, row = np.random.default_rng(0), f"tensor<1x{WIDTH}xf32>"
    matrix = f"tensor<{WIDTH}x{WIDTH}xf32>"
    with path.open("w") as file:
        file.write(f"func.func @main(%x0: {row}) -> {row} {{\n")
        for i in range(LAYERS):
            weights = rng.standard_normal((WIDTH, WIDTH), np.float32) / np.float32(WIDTH**0.5)
            file.write(
                f'%w{i} = stablehlo.constant dense<"0x{weights.tobytes().hex()}"> : {matrix}\n'
                f"%y{i} = stablehlo.dot_general %x{i}, %w{i}, contracting_dims = [1] x [0]"
                f" : ({row}, {matrix}) -> {row}\n"
                f"%x{i + 1} = stablehlo.tanh %y{i} : {row}\n"
            )
        file.write(f"return %x{LAYERS} : {row}\n}}\n")


def main():
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "model.mlir")
        write_module(source)
        command = [sys.executable, "-m", "flatlite.cli", "convert", source, "-o"]
        for flags in ([], ["--no-check"]):
            seconds = []
            for _ in range(RUNS):
                start = time.perf_counter()
                output = Path(folder, "model.tflite")
                subprocess.run([*command, output, *flags], check=True, capture_output=True)
                seconds.append(time.perf_counter() - start)
            label = " ".join(flags) or "with the check"
            print(f"{source.stat().st_size / 1e6:.0f} MB, {label}: best {min(seconds):.2f} s")


if __name__ == "__main__":
    main()
