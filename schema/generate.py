"""Regenerate generated.py from tflite.fbs. With --check, only fail if it is stale."""

import subprocess
import sys
import tempfile
from pathlib import Path

FLATC_VERSION = "25.12.19"  # other releases word the same code differently
SCHEMA = Path(__file__).with_name("tflite.fbs")
GENERATED = SCHEMA.with_name("generated.py")


def generate() -> str:
    version = subprocess.run(["flatc", "--version"], capture_output=True, text=True, check=True)
    if FLATC_VERSION not in version.stdout:
        sys.exit(f"flatc {FLATC_VERSION} is needed (conda-forge has it), not {version.stdout}")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["flatc", "--python", "--gen-onefile", "-o", folder, SCHEMA], check=True)
        return (Path(folder) / "tflite_generated.py").read_text(encoding="utf-8")


if __name__ == "__main__":
    if sys.argv[1:] != ["--check"]:
        GENERATED.write_text(generate(), encoding="utf-8")
    elif GENERATED.read_text(encoding="utf-8") != generate():
        sys.exit("schema/generated.py is stale: run `python schema/generate.py`")
