"""Write one residual network in each source format: python scaling_models.py FOLDER BLOCKS WIDTH

A block is x + tanh(x @ w + c) * k, which is five nodes.
"""

import sys
from pathlib import Path

import flatlite
import numpy as np
import onnx
from onnx import helper, numpy_helper

sys.path.append(str(Path(__file__).parent.parent / "tests"))  # its writers need no framework
import keras_files as keras
import tensorflow_files as tensorflow

folder, blocks, width = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
rng = np.random.default_rng(0)
weights = [rng.standard_normal((width, width), np.float32) / width**0.5 for _ in range(blocks)]
biases = rng.standard_normal((blocks, width), np.float32) / 10
FACTOR = np.float32(1 / blocks)


def steps(i):
    """Each node's result and operands."""
    return [
        (f"m{i}", f"x{i}", f"w{i}"),
        (f"a{i}", f"m{i}", f"c{i}"),
        (f"t{i}", f"a{i}"),
        (f"s{i}", f"t{i}", "k"),
        (f"x{i + 1}", f"x{i}", f"s{i}"),
    ]


def nodes(*kinds):
    return [
        (kind, *step) for i in range(blocks) for kind, step in zip(kinds, steps(i), strict=True)
    ]


constants = {"k": FACTOR}
constants |= {f"w{i}": w for i, w in enumerate(weights)} | {
    f"c{i}": c for i, c in enumerate(biases)
}


def write_onnx(path):
    body = [
        helper.make_node(op, ins, [out])
        for op, out, *ins in nodes("MatMul", "Add", "Tanh", "Mul", "Add")
    ]
    ends = ([helper.make_tensor_value_info(f"x{i}", 1, [1, width])] for i in (0, blocks))
    stored = [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()]
    graph = helper.make_graph(body, "residual", *ends, stored)
    onnx.save(
        helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)]), path
    )


def write_graph_def(path):
    text = [tensorflow.placeholder("x0", (1, width))]
    text += [
        tensorflow.node(out, op, *ins)
        for op, out, *ins in nodes("MatMul", "BiasAdd", "Tanh", "Mul", "AddV2")
    ]
    graph = tensorflow.text_format.Parse(tensorflow.graph_text(text), tensorflow.messages.Graph())
    for name, array in constants.items():
        tensor = graph.node.add(name=name, op="Const").attr.add(key="value").value.tensor
        tensor.dtype, tensor.tensor_content = 1, array.tobytes()
        for size in array.shape:
            tensor.tensor_shape.dim.add(size=size)
    path.write_bytes(graph.SerializeToString())


def write_keras(path):
    layers = [keras.entry("x0", width)]
    for i in range(blocks):
        layers += [
            keras.called(keras.layer("Dense", f"a{i}", units=width), [f"x{i}"]),
            keras.called(keras.layer("Activation", f"t{i}", activation="tanh"), [f"a{i}"]),
            keras.called(keras.layer("Rescaling", f"s{i}", scale=float(FACTOR)), [f"t{i}"]),
            keras.called(keras.layer("Add", f"x{i + 1}"), [f"x{i}", f"s{i}"]),
        ]
    stored = {f"a{i}": [weights[i], biases[i]] for i in range(blocks)}
    keras.write_h5(path, keras.functional(["x0"], [f"x{blocks}"], *layers), **stored)


def write_mlir(path):
    row, matrix = f"tensor<1x{width}xf32>", f"tensor<{width}x{width}xf32>"
    with path.open("w") as file:
        file.write(f"func.func @main(%x0: {row}) -> {row} {{\n")
        for name, array in constants.items():
            type_ = matrix if array.ndim == 2 else row
            file.write(
                f'%{name} = stablehlo.constant dense<"0x{array.tobytes().hex()}"> : {type_}\n'
            )
        for op, out, *ins in nodes("dot", "add", "tanh", "multiply", "add"):
            types = f"({row}, {matrix}) -> {row}" if op == "dot" else row
            file.write(f"%{out} = stablehlo.{op} %{', %'.join(ins)} : {types}\n")
        file.write(f"return %x{blocks} : {row}\n}}\n")


folder.mkdir(parents=True, exist_ok=True)
write_onnx(folder / "model.onnx")
write_graph_def(folder / "model.pb")
write_keras(folder / "model.h5")
write_mlir(folder / "model.mlir")
flatlite.convert(folder / "model.onnx", folder / "model.tflite", check=False)
np.save(folder / "samples.npy", rng.standard_normal((40, width), np.float32))
