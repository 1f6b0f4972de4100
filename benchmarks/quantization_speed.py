"""Convert and quantize with flatlite, and with litert-torch and ai-edge-quantizer; time both files.

    python benchmarks/quantization_speed.py ZOO PHOTOS WORK [MODEL ...]

ZOO and PHOTOS are those of quantization_accuracy.py, and WORK is that of zoo.py.
"""

import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from peers import environment, flatlite, measure
from PIL import Image
from quantization_accuracy import IMAGENET, MODELS, NORMALIZATIONS, TIMED_RUNS, predict


def latencies(paths):
    interpreters = [Interpreter(str(path), num_threads=1) for path in paths]
    runs = []
    for interpreter in interpreters:
        interpreter.allocate_tensors()
        (detail,) = interpreter.get_input_details()
        runs.append((interpreter, np.ones(detail["shape"], detail["dtype"])))
    return 1e3 * np.median([[predict(*run)[1] for run in runs] for _ in range(TIMED_RUNS)], axis=0)


def main(zoo, photos, work, *names):
    files = sorted(Path(photos, "calibration").glob("*.jpg"))
    pixels = np.stack([np.asarray(Image.open(file)) for file in files]) / np.float32(255)
    python, samples = environment(work, "litert-torch") / "python", Path(work, "samples.npy")
    print("| Model | Converting s | The peers' | ms | The peers' |\n" + "|---" * 5 + "|")
    for name in names or MODELS:
        mean, std = map(np.float32, NORMALIZATIONS.get(name, IMAGENET))
        np.save(samples, ((pixels - mean) / std).transpose(0, 3, 1, 2).copy())
        ours, theirs = (Path(work, f"{name}.{maker}.int8.tflite") for maker in ("flatlite", "peer"))
        flags = "--channels-last", "input", "--quantize", "int8", "--calibration", samples
        seconds = [
            flatlite("convert", Path(zoo, f"{name}.onnx"), "-o", ours, *flags, runs=1)[0],
            measure(
                [python, Path(__file__).with_name("with_litert_torch.py"), name, theirs, samples]
            )[0],
        ]
        cells = (f"{number:.1f}" for number in (*seconds, *latencies([ours, theirs])))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
