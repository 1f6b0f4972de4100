"""Build a model in Python, convert it, and run it on flatlite's interpreter."""

import flatlite
import numpy as np

rng = np.random.default_rng(0)

b = flatlite.Builder()
image = b.input("image", ("batch", 10, 10, 3))
features = b.conv_2d(image / 255, rng.normal(size=(4, 3, 3, 3)), padding="SAME", activation="RELU")
pooled = b.max_pool_2d(features, filter=(3, 3), stride=(2, 2))
flatlite.convert(b.build({"pooled": pooled, "corner": pooled[:, 0, 0]})).save("pool.tflite")

run = flatlite.Interpreter(model_path="pool.tflite").get_signature_runner()
print(run(image=rng.uniform(0, 255, (2, 10, 10, 3)).astype(np.float32))["corner"])
