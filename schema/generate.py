"""Regenerate the encoding code from the .fbs files. With --check, only fail if it is stale."""

import subprocess
import sys
import tempfile
from pathlib import Path

FLATC_VERSION = "25.12.19"  # other releases word the same code differently
GENERATED = {"tflite.fbs": "generated.py", "metadata.fbs": "generated_metadata.py"}


def generate(schema: Path) -> str:
    version = subprocess.run(["flatc", "--version"], capture_output=True, text=True, check=True)
    if FLATC_VERSION not in version.stdout:
        sys.exit(f"flatc {FLATC_VERSION} is needed (conda-forge has it), not {version.stdout}")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["flatc", "--python", "--gen-onefile", "-o", folder, schema], check=True)
        return Path(folder, f"{schema.stem}_generated.py").read_text(encoding="utf-8")


if __name__ == "__main__":
    for names in GENERATED.items():
        schema, code = map(Path(__file__).with_name, names)
        if sys.argv[1:] != ["--check"]:
            code.write_text(generate(schema), encoding="utf-8")
        elif code.read_text(encoding="utf-8") != generate(schema):
            sys.exit(f"schema/{code.name} is stale: run `python schema/generate.py`")
