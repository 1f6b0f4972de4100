"""How close quantized MiniLM sentence embeddings stay to onnxruntime's float ones.

    python benchmarks/quantization_embeddings.py MODEL.onnx TOKENIZER.json [MODE ...]

Both files are from Xenova/all-MiniLM-L6-v2. The sentences are those of Python's own help topics:
100 to calibrate on and 200 others to score, padded to 64 tokens. Needs `tokenizers`.
"""

import re
import sys
from pydoc_data.topics import topics

import flatlite
import numpy as np
import onnxruntime
from flatlite.runtime.real import RealRuntime
from tokenizers import Tokenizer

LENGTH = 64


def encoded_sentences(tokenizer_path):
    text = " ".join(" ".join(topics.values()).split())
    sentences = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z ,'-]{30,250}\.", text)))
    tokenizer = Tokenizer.from_file(tokenizer_path)
    tokenizer.enable_truncation(LENGTH)
    tokenizer.enable_padding(length=LENGTH)
    chosen = np.random.default_rng(0).choice(sentences, 300, replace=False).tolist()
    return [
        {
            "input_ids": np.int64([each.ids]),
            "attention_mask": np.int64([each.attention_mask]),
            "token_type_ids": np.int64([each.type_ids]),
        }
        for each in tokenizer.encode_batch(chosen)
    ]


def embedding(hidden, inputs):
    pooled = hidden[inputs["attention_mask"] == 1].mean(axis=0)
    return pooled / np.linalg.norm(pooled)


def main(source, tokenizer_path, *modes):
    sentences = encoded_sentences(tokenizer_path)
    calibration, evaluation = sentences[:100], sentences[100:]
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(source, settings)
    wanted = [embedding(session.run(None, inputs)[0], inputs) for inputs in evaluation]

    print("| Mode | Mean cosine | Least cosine | int8 % | MB |\n|---|---|---|---|---|")
    for mode in modes or ("dynamic", "int8", "int4"):
        data = calibration if mode in ("int8", "int16x8") else None
        model = flatlite.convert(source, quantize=mode, calibration=data)
        names = [entry["name"] for entry in model.report["inputs"]]
        with RealRuntime() as runtime:
            runtime.load(model.path)
            found = [embedding(runtime.run([x[n] for n in names])[0], x) for x in evaluation]
        cosines = np.sum(np.multiply(found, wanted), axis=1)
        share, size = model.report["quantization"]["int8_share"], model.report["bytes"]
        closeness = f"{cosines.mean():.4f} | {cosines.min():.4f}"
        print(f"| {mode} | {closeness} | {100 * share:.1f} | {size / 1e6:.1f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
