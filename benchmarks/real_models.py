"""Converts and checks each ONNX file in a folder, and counts its operators.

    python benchmarks/real_models.py FOLDER [NAME ...]

`export_real_models.py` fills the folder.
"""

import sys
import time
from collections import Counter
from pathlib import Path

import flatlite
from flatlite.schema.reader import read_model


def row(path):
    start = time.process_time()
    try:
        model = flatlite.convert(path)
    except flatlite.Error as error:
        return False, f"FAILED: {error}"
    seconds, check = time.process_time() - start, model.report["check"]
    if not check["compared_with_source"]:
        return False, f"NOT COMPARED: {check['reason']}"
    graphs = read_model(model.path).subgraphs
    counts = Counter(operator.code for graph in graphs for operator in graph.operators)
    notes = "".join(f"; {run['note']}" for run in check["runs"] if run["note"])
    histogram = " ".join(f"{code}:{count}" for code, count in counts.most_common())
    return True, f"agrees{notes}; {seconds:.1f} s of CPU; {histogram}"


if __name__ == "__main__":
    folder, names = Path(sys.argv[1]), tuple(sys.argv[2:]) or ""
    paths = [path for path in sorted(folder.glob("*.onnx")) if path.name.startswith(names)]
    passed = 0
    for path in paths:
        agrees, text = row(path)
        passed += agrees
        print(f"{path.name}: {text}", flush=True)
    print(f"{passed} of {len(paths)} convert and agree with onnxruntime")
