"""Run ONNX's own operator test cases through flatlite and the real runtime.

In scope is every node case of the installed onnx package whose inputs and outputs are plain
float32, bool, int8, uint8, int16, int32 or int64 tensors, except random and training operators.
Operands that carry a shape, an axis or a setting become constants, as in exported models.

A case ends as pass, refused (flatlite raised its own error), broken (anything else went wrong) or
WRONG (the file ran and gave other numbers). The exit status is 1 if any is broken or WRONG.
"""

import argparse
import collections
import pickle
import sys
import warnings
from pathlib import Path

import flatlite
import numpy as np
import onnx
from flatlite.runtime.real import KERNELS, RealRuntime
from onnx import TensorProto, numpy_helper

TYPE_NAMES = "FLOAT", "BOOL", "INT8", "UINT8", "INT16", "INT32", "INT64"
TYPES = set(map(TensorProto.DataType.Value, TYPE_NAMES))
OUT_OF_SCOPE = (
    "random", "bernoulli", "training", "adagrad", "adam", "momentum", "image_decoder", "ai_onnx_ml",
)  # fmt: skip
# Of these, every operand after the first is a setting. Of the others, only those of int64 are.
WITH_SETTINGS = {
    "Resize", "Upsample", "Pad", "CumSum", "CumProd", "Dropout", "OneHot", "QuantizeLinear",
    "DequantizeLinear", "QLinearConv", "QLinearMatMul", "ConvInteger", "MatMulInteger",
}  # fmt: skip


def in_scope(case):
    values = *case.model.graph.input, *case.model.graph.output
    plain = all(value.type.tensor_type.elem_type in TYPES for value in values)
    return plain and not any(word in case.name for word in OUT_OF_SCOPE)


def as_array(data):
    return numpy_helper.to_array(data) if isinstance(data, TensorProto) else np.asarray(data)


def with_settings_frozen(case):
    """The model's bytes, the inputs that are left, and the expected outputs."""
    graph, (inputs, outputs), feeds = case.model.graph, case.data_sets[0], []
    for position, (value, data) in enumerate(zip(list(graph.input), inputs, strict=False)):
        array = as_array(data)
        if position and (graph.node[0].op_type in WITH_SETTINGS or array.dtype == np.int64):
            graph.initializer.append(numpy_helper.from_array(array, value.name))
            graph.input.remove(value)
        else:
            feeds.append(array)
    return case.model.SerializeToString(), feeds, list(map(as_array, outputs))


def load_cases():
    """Making the cases is slow, so they are cached for each onnx release."""
    cache = Path.home() / ".cache" / "flatlite" / f"onnx-cases-{onnx.__version__}.pickle"
    if not cache.exists():
        from onnx.backend.test.case.node import collect_testcases

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found = filter(in_scope, collect_testcases(None))
        cases = {case.name: with_settings_frozen(case) for case in found}
        cache.parent.mkdir(parents=True, exist_ok=True)
        cache.write_bytes(pickle.dumps(cases))
    return pickle.loads(cache.read_bytes())


def make_dynamic(model):
    """Each input size above 1 becomes a named dimension."""
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_value > 1:
                dim.dim_param = f"n{dim.dim_value}"


def agrees(got, want):
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    if want.dtype.kind == "f":
        return np.allclose(got, want, rtol=1e-3, atol=1e-4, equal_nan=True)
    return np.array_equal(got, want)


def verdict(runtime, model, feeds, expected):
    try:
        converted = flatlite.convert(model, check=False).to_bytes()
    except Exception as error:
        return "refused" if isinstance(error, flatlite.Error) else "broken", repr(error)
    try:
        runtime.load(converted)
        results = runtime.run(feeds)
    except flatlite.Error as error:
        return "broken", repr(error)
    if len(results) == len(expected) and all(map(agrees, results, expected)):
        return "pass", ""
    return "WRONG", f"{[x.tolist() for x in results]}"[:150] + f" expected {expected}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="only the cases with this in their name")
    parser.add_argument("--every", type=int, default=1, help="only every Nth case")
    parser.add_argument("--dynamic", action="store_true", help="leave the inputs' sizes open")
    parser.add_argument("--kernels", choices=KERNELS, default="default")
    parser.add_argument("--python", help="the Python that holds the runtime, if not this one")
    args = parser.parse_args()
    cases, counts = load_cases(), collections.Counter()
    with RealRuntime(args.kernels, python=args.python) as runtime:
        for name in [name for name in sorted(cases) if args.match in name][:: args.every]:
            data, feeds, expected = cases[name]
            model = onnx.load_from_string(data)
            if args.dynamic:
                make_dynamic(model)
            result, detail = verdict(runtime, model, feeds, expected)
            counts[result] += 1
            if result != "pass":
                print(result, name, " ".join(detail.split())[:300], sep="\t", flush=True)
    total = counts.total()
    others = ", ".join(f"{counts[kind]} {kind}" for kind in ("refused", "broken", "WRONG"))
    share = counts["pass"] / max(total, 1)
    print(f"onnx {onnx.__version__}: {counts['pass']}/{total} pass ({share:.1%}), {others}")
    return bool(counts["broken"] or counts["WRONG"])


if __name__ == "__main__":
    sys.exit(main())
