"""Build one model of each keras.applications family, for keras_applications.py.

    python benchmarks/keras_models.py FOLDER [NAME | MODEL.h5 ...]

Needs TensorFlow and tf_keras. FOLDER/NAME gets model.keras, model.h5, saved_model/, data.npz (an
input `x` and its logits `y`) and tensorflow.tflite, which TensorFlow's own converter writes.
A trained Keras 2 image model, such as MLPerf Tiny's pretrainedResnet.h5, is saved in the same way.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf_keras

SIDE = 96
KERAS_3 = [
    "MobileNetV2", "ResNet50", "MobileNet", "MobileNetV3Small", "EfficientNetB0",
    "EfficientNetV2B0", "ConvNeXtTiny", "ResNet50V2", "VGG16", "Xception", "DenseNet121",
    "InceptionV3", "InceptionResNetV2", "NASNetMobile",
]  # fmt: skip
# The families that only Keras 2 has, and those that it builds from other helper layers.
KERAS_2 = [
    "MobileNetV3Small", "EfficientNetB0", "ConvNeXtTiny", "RegNetY002", "ResNetRS50",
    "InceptionResNetV2",
]  # fmt: skip
MODELS = {name: (keras, name) for name in KERAS_3}
MODELS |= {f"{name}_keras2": (tf_keras, name) for name in KERAS_2}


def pictures(rng, count):
    """Blocks of colour under noise, so that pictures still differ after pooling."""
    blocks = rng.uniform(0, 200, (count, 3, 3, 3)).repeat(SIDE // 3, 1).repeat(SIDE // 3, 2)
    return (blocks + rng.uniform(0, 55, blocks.shape)).astype(np.float32)


def all_layers(model):
    for layer in model.layers:
        yield from all_layers(layer) if hasattr(layer, "layers") else [layer]


def make_lively(model, rng):
    """Untrained networks give near-constant logits, which would pass any comparison."""
    for layer in all_layers(model):
        for name, low, high in (("gamma", 0.4, 0.8), ("beta", 0.2, 0.8), ("bias", -0.1, 0.1)):
            if (weight := getattr(layer, name, None)) is not None:
                weight.assign(rng.uniform(low, high, weight.shape).astype(np.float32))
        if type(layer).__name__ == "BatchNormalization":
            layer.momentum = 0.0  # one training call then sets the statistics
    model(pictures(rng, 16), training=True)


def build(library, name):
    library.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    model = getattr(library.applications, name)(
        weights=None, input_shape=(SIDE, SIDE, 3), classes=100, classifier_activation=None
    )
    make_lively(model, rng)
    return model


def save(model, folder):
    height, width = model.input_shape[1:3]
    x = tf.image.resize(pictures(np.random.default_rng(1), 2), (height, width)).numpy()
    y = np.asarray(model(x, training=False))
    assert np.abs(y[0] - y[1]).max() > 0.01 * np.abs(y).max(), "the logits ignore the input"

    folder.mkdir(parents=True, exist_ok=True)
    model.save(folder / "model.keras")
    model.save(folder / "model.h5")
    model.export(str(folder / "saved_model"))
    converter = tf.lite.TFLiteConverter.from_saved_model(
        str(folder / "saved_model"), signature_keys=["serving_default"]
    )
    (folder / "tensorflow.tflite").write_bytes(converter.convert())
    np.savez(folder / "data.npz", x=x, y=y)  # last: it marks the folder as complete


if __name__ == "__main__":
    for key in sys.argv[2:] or MODELS:
        folder = Path(sys.argv[1], Path(key).stem)
        if not (folder / "data.npz").exists():
            is_file = key.endswith(".h5")
            save(
                tf_keras.models.load_model(key, compile=False) if is_file else build(*MODELS[key]),
                folder,
            )
