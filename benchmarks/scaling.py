"""Time every command, source format and quantization mode on small and large models.

    python benchmarks/scaling.py WORK [SIZE ...]

Each cell is seconds and peak megabytes of the whole process. WORK keeps the models, about 7 GB.
The exit status is 1 if ten times the model costs more than 13 times as much. Needs Linux.
"""

import subprocess
import sys
from pathlib import Path

from peers import flatlite

SIZES = {  # blocks, width
    "tiny": (2, 16),
    "2,000 nodes": (400, 16),
    "20,000 nodes": (4000, 16),
    "100 MB": (24, 1024),
    "1 GB": (240, 1024),
}
TENFOLD = {"20,000 nodes": "2,000 nodes", "1 GB": "100 MB"}
CONVERT = "convert {0}/model.onnx -o {0}/out.tflite"
COMMANDS = {
    "`--help`": "--help",
    **{
        f"`convert` .{suffix}": f"convert {{0}}/model.{suffix} -o {{0}}/out.tflite --no-check"
        for suffix in ("onnx", "tflite", "pb", "h5", "mlir")
    },
    "with the check": CONVERT,
    **{
        f"`--quantize {mode}`": f"{CONVERT} --quantize {mode}"
        for mode in ("float16", "dynamic", "int4")
    },
    **{
        f"`--quantize {mode}`": f"{CONVERT} --quantize {mode} --calibration {{0}}/samples.npy"
        for mode in ("int8", "int16x8")
    },
    "`--target micro`": f"{CONVERT} --target micro --no-check",
    "`inspect`": "inspect {0}/model.tflite",
    "`run`": "run {0}/model.tflite",
    "`validate --per-layer`": "validate {0}/model.tflite --source {0}/model.onnx --per-layer",
}


def main(work, *chosen):
    folders = {size: Path(work, "x".join(map(str, SIZES[size]))) for size in chosen or SIZES}
    for size, folder in folders.items():
        if not (folder / "samples.npy").exists():
            script = Path(__file__).with_name("scaling_models.py")
            subprocess.run([sys.executable, script, folder, *map(str, SIZES[size])], check=True)
    print(f"| | {' | '.join(folders)} |\n" + "|---" * (len(folders) + 1) + "|")
    steep = []
    for title, command in COMMANDS.items():
        costs = {
            size: flatlite(*(word.format(folder) for word in command.split()), runs=1)
            for size, folder in folders.items()
        }
        print(
            f"| {title} | {' | '.join(f'{s:.2f} s, {mb:.0f}' for s, mb in costs.values())} |",
            flush=True,
        )
        for large, usual in TENFOLD.items():
            if any(
                a > 13 * b for a, b in zip(costs.get(large, ()), costs.get(usual, ()), strict=False)
            ):
                steep.append(f"{title} at {large}")
    if steep:
        sys.exit("worse than linear: " + "; ".join(steep))


if __name__ == "__main__":
    main(*sys.argv[1:])
