"""Time and peak memory of converting Keras models, against TensorFlow's own converter.

    python benchmarks/tensorflow_speed.py TENSORFLOW_PYTHON FOLDER [MODEL ...]

FOLDER is that of keras_models.py, from which MobileNetV2 and ResNet50 are taken in all three
formats; each MODEL is one more file, such as MLPerf Tiny's pretrainedResnet.h5. Each conversion is
a new process, timed from its start to its end. Ours is the middle of three runs, where TensorFlow
is not installed. The goal is 10 times faster without the check, which TensorFlow does not make, and
a quarter of the memory with it. Needs Linux.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from peers import flatlite, measure

TENSORFLOW = """
import sys, tensorflow as tf
source, target, package = sys.argv[1:]
if package:
    model = __import__(package).models.load_model(source, compile=False)
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
else:
    converter = tf.lite.TFLiteConverter.from_saved_model(source, ["serving_default"])
open(target, "wb").write(converter.convert())
"""


def loader_for(source):
    """The Keras that saved it, since the other may not load it."""
    if source.is_dir():
        return ""
    described = subprocess.check_output([sys.executable, "-m", "flatlite.cli", "inspect", source])
    return "tf_keras" if b"Keras 2" in described else "keras"


def main(tensorflow_python, folder, *others):
    formats = "model.keras", "model.h5", "saved_model"
    sources = [
        Path(folder, model, name) for model in ("MobileNetV2", "ResNet50") for name in formats
    ]
    print(
        "| Model | TensorFlow | flatlite | Without the check | That is faster | Memory |\n"
        + "|---" * 6
        + "|"
    )
    reached = True
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(scratch, "model.tflite")
        for source in [*sources, *map(Path, others)]:
            ours = ["convert", source, "-o", target]
            ours += ["--function", "serving_default"] * source.is_dir()
            theirs = [tensorflow_python, "-c", TENSORFLOW, source, target, loader_for(source)]
            rows = [measure(theirs), flatlite(*ours), flatlite(*ours, "--no-check")]
            speed, memory = rows[0][0] / rows[2][0], rows[1][1] / rows[0][1]
            cells = " | ".join(f"{seconds:.2f} s, {size:.0f} MB" for seconds, size in rows)
            name = f"{source.parent.name}/{source.name}"
            print(f"| {name} | {cells} | {speed:.1f}x | {memory:.2f} |", flush=True)
            reached &= speed >= 10 and memory <= 0.25
    return 0 if reached else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
