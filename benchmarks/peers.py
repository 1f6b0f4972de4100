"""The other converters, each in an environment of its own, and the cost of a whole process."""

import os
import subprocess
import sys
import time
from pathlib import Path

# The Python that each needs, and its packages.
ENVIRONMENTS = {
    "onnx2tf": ("3.12", "onnx2tf==2.6.9"),
    "litert-torch": ("3.11", "litert-torch==0.10.0 ai-edge-quantizer==0.10.0 timm transformers"),
}


def environment(folder, name):
    """The environment's bin folder. It is made with uv if it is missing."""
    home, (python, packages) = Path(folder, name).absolute(), ENVIRONMENTS[name]
    if not home.exists():
        subprocess.run(["uv", "venv", "-p", python, home], check=True)
        install = ["uv", "pip", "install", "-p", home, "--compile-bytecode", *packages.split()]
        subprocess.run(install, check=True)
    return home / "bin"


def measure(command, path=None):
    """Seconds and peak megabytes of a process, or of the largest of its children."""
    variables = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    if path:
        variables["PATH"] = f"{path}{os.pathsep}{variables['PATH']}"
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, env=variables, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def flatlite(*arguments, runs=3):
    """The middle of several runs."""
    command = [sys.executable, "-m", "flatlite.cli", *arguments]
    return sorted(measure(command) for _ in range(runs))[runs // 2]
