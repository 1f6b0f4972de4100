"""Convert the zoo with flatlite and its peers, and print the tables of docs/performance.md.

    python benchmarks/zoo.py ZOO WORK [NAME ...]

ZOO is filled by export_zoo.py. WORK keeps the peers' environments, files and figures; delete its
peers.json to time them again. The exit status is 1 if a goal is missed. Needs Linux, and uv.
"""

import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from peers import environment, flatlite, measure

HERE = Path(__file__).parent
CONVOLUTIONAL = [
    "resnet18", "resnet50", "mobilenetv2", "mobilenetv3_small", "efficientnet_b0", "convnext_atto",
]  # fmt: skip
IMAGE_MODELS = [*CONVOLUTIONAL, "vit_tiny"]
NAMES = [*IMAGE_MODELS, "whisper_tiny_encoder", "minilm", "distilgpt2"]
TOKENS = 128


def sources(zoo, name):
    return [path for kind in ("", ".dynamo") if (path := zoo / f"{name}{kind}.onnx").exists()]


def run_peers(source, name, work):
    """Seconds, megabytes and file, by peer."""
    copy, folder = shutil.copy(source, work / "copy.onnx"), work / f"{name}.onnx2tf"
    tools = environment(work, "onnx2tf")
    pins = [f"{x}:1,{TOKENS}" for x in ("input_ids", "attention_mask", "token_type_ids")]
    command = [tools / "onnx2tf", "-i", copy, "-o", folder, *["-ois", *pins] * (name == "minilm")]
    found = {"onnx2tf": [*measure(command, tools), str(folder / "copy_float32.tflite")]}
    if name != "minilm":  # published as ONNX, which litert-torch does not take
        file = work / f"{name}.litert-torch.tflite"
        python = environment(work, "litert-torch") / "python"
        found["litert-torch"] = [
            *measure([python, HERE / "with_litert_torch.py", name, file]),
            str(file),
        ]
    return found


def judged(source, name, *files):
    """In a process of its own, since a child inherits its parent's peak memory."""
    sizes = ["--dim", f"sequence_length={TOKENS}"] * (name == "minilm")
    command = [sys.executable, HERE / "judge.py", source, *files, *sizes]
    return list(
        map(json.loads, subprocess.check_output(command, stderr=subprocess.DEVNULL).splitlines())
    )


def compare(name, zoo, work, peers):
    flags = ["--channels-last", "input"] * (name in IMAGE_MODELS)
    flags += ["--shape", f"input_ids=1,{TOKENS}"] * (name == "minilm")
    source, *others = sources(zoo, name)
    file = work / f"{name}.tflite"
    row = {"name": name, "checked": flatlite("convert", source, "-o", file, *flags)[0]}
    row["seconds"], row["mb"] = flatlite("convert", source, "-o", file, *flags, "--no-check")
    row["peer_seconds"], row["peer_mb"] = (min(peer[i] for peer in peers.values()) for i in (0, 1))
    ours, *theirs = judged(source, name, file, *(peer[2] for peer in peers.values()))
    row |= ours | {"size": file.stat().st_size / source.stat().st_size, "mb": row["mb"]}
    row["peer_ms"] = min(peer["ms"] for peer in theirs)
    for other in others:  # the worse of the two exporters' files counts
        flatlite("convert", other, "-o", file := work / f"{name}.dynamo.tflite", *flags, runs=1)
        (found,) = judged(other, name, file)
        found["size"] = file.stat().st_size / other.stat().st_size
        row |= {key: max(row[key], found[key]) for key in ("error", "transposes", "size")}
    return row


CONVERSION_COLUMNS = {
    "Model": "{name}",
    "Seconds": "{seconds:.2f}",
    "With the check": "{checked:.2f}",
    "Faster peer": "{peer_seconds:.1f}",
    "Times faster": "{speedup:.1f}",
    "Peak MB": "{mb:.0f}",
    "Smaller peer": "{peer_mb:.0f}",
}
FILE_COLUMNS = {
    "Model": "{name}",
    "Error": "{error:.0e}",
    "Operators": "{ops}",
    "TRANSPOSE": "{transposes}",
    "Size / source": "{size:.3f}",
    "ms": "{ms:.1f}",
    "Better peer": "{peer_ms:.1f}",
    "Times faster": "{gain:.2f}",
}


def report(rows):
    """Prints the tables, and returns the goals that were missed."""
    for row in rows:
        row["speedup"] = row["peer_seconds"] / row["seconds"]
        row["gain"] = row["peer_ms"] / row["ms"]
    for columns in (CONVERSION_COLUMNS, FILE_COLUMNS):
        cells = ([cell.format(**row) for cell in columns.values()] for row in rows)
        for line in (columns, ["---"] * len(columns), *cells):
            print(f"| {' | '.join(line)} |")
        print()
    speedup, gain = (
        statistics.geometric_mean(row[key] for row in rows) for key in ("speedup", "gain")
    )
    print(f"Geometric means: conversion {speedup:.1f}x faster, models {gain:.3f}x faster.")
    goals = {
        "error below 1e-4": lambda row: row["error"] < 1e-4,
        "no TRANSPOSE": lambda row: row["name"] not in CONVOLUTIONAL or not row["transposes"],
        "size within 2%": lambda row: row["size"] <= 1.02,
        "5x faster": lambda row: row["speedup"] >= 5,
        "2x faster with the check": lambda row: 2 * row["checked"] <= row["peer_seconds"],
        "half the memory": lambda row: 2 * row["mb"] <= row["peer_mb"],
        "model speed": lambda row: (
            row["gain"] >= (1.5 if row["name"] == "convnext_atto" else 1 / 1.03)
        ),
    }
    missed = [
        f"{row['name']}: {goal}" for goal, holds in goals.items() for row in rows if not holds(row)
    ]
    return (
        missed
        + ["10x faster in the mean"] * (speedup < 10)
        + ["models 1.1x in the mean"] * (gain < 1.1)
    )


def main():
    zoo, work = (Path(argument).absolute() for argument in sys.argv[1:3])
    work.mkdir(exist_ok=True)
    record, rows = work / "peers.json", []
    peers = json.loads(record.read_text()) if record.exists() else {}
    for name in sys.argv[3:] or NAMES:
        if name not in peers:
            peers[name] = run_peers(sources(zoo, name)[0], name, work)
            record.write_text(json.dumps(peers))
        rows.append(compare(name, zoo, work, peers[name]))
    if missed := report(rows):
        sys.exit("missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()
