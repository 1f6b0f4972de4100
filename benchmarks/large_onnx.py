"""Converts a 2.7 GB model with external data, measures the peak memory, and runs the result.

python benchmarks/large_onnx.py FOLDER    (it needs 5.4 GB there)
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

WIDTH, LAYERS = 8192, 10


def write_source(folder, x):
    """Returns the right result for `x`."""
    random, nodes, weights = np.random.default_rng(0), [], []
    with open(folder / "large.data", "wb") as file:
        for layer in range(LAYERS):
            tensor = TensorProto(name=f"w{layer}", data_type=TensorProto.FLOAT, dims=[WIDTH] * 2)
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="large.data")
            tensor.external_data.add(key="offset", value=str(file.tell()))
            weights.append(tensor)
            nodes.append(helper.make_node("MatMul", [f"x{layer}", tensor.name], [f"m{layer}"]))
            nodes.append(helper.make_node("Tanh", [f"m{layer}"], [f"x{layer + 1}"]))
            product = 0
            for part in np.split(x, 64, axis=1):
                rows = (random.random((part.shape[1], WIDTH), np.float32) - 0.5) / 25
                product += part @ rows
                rows.tofile(file)
            x = np.tanh(product)
    ends = [
        [helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, x.shape)] for i in (0, LAYERS)
    ]
    model = helper.make_model(helper.make_graph(nodes, "large", *ends, weights))
    (folder / "large.onnx").write_bytes(model.SerializeToString())
    return x


if __name__ == "__main__":
    from flatlite.runtime.real import RealRuntime

    folder, x = Path(sys.argv[1]), np.random.default_rng(1).standard_normal((1, WIDTH), np.float32)
    expected, output = write_source(folder, x), folder / "large.tflite"
    start = time.perf_counter()
    command = ["convert", folder / "large.onnx", "-o", output, "--no-check"]
    subprocess.run([sys.executable, "-m", "flatlite.cli", *command], check=True)
    seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    print(f"{seconds:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU, peak {peak:.0f} MB")
    with RealRuntime() as runtime:
        runtime.load(output)
        print(
            f"largest error on {runtime.name}: {np.abs(runtime.run([x])[0] - expected).max():.1e}"
        )
