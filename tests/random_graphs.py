"""Seeded random ONNX graphs that share values and mix layouts, as real exports do."""

import math
import random

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class RandomGraph:
    """If `dynamic`, batch, height and width are named. `large` passes size thresholds."""

    def __init__(self, seed, dynamic=False, large=False):
        self.dynamic, self.most_elements = dynamic, 100_000 if large else 20_000
        sizes = [12, 16, 20, 24, 32] if large else [1, 2, 3, 4, 5, 6, 8]
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.weights, self.shapes = [], [], {}
        self.inputs = {}
        for index in range(self.random.randint(1, 2)):
            shape = [self.random.randint(1, 2), *self.random.choices(sizes, k=3)]
            self.inputs[f"x{index}"] = self.normal(*shape)
            self.shapes[f"x{index}"] = shape
        steps = [self.conv] * 3 + [self.reshape, self.transpose, self.binary, self.unary] * 2
        steps += [self.pool, self.slice, self.concat, self.reduce, self.pad, self.softmax]
        steps += [self.dense, self.product, self.norm, self.expand, self.shuffle, self.gather]
        steps += [self.split, self.slice, self.dense] * 2 * large
        steps += [self.crop, self.flatten] * 2 * dynamic
        while len(self.nodes) < 4 + seed % 14:
            names = list(self.shapes)
            x = names[-1] if self.random.random() < 0.75 else self.random.choice(names)
            self.random.choice(steps)(x, self.shapes[x])

    def model(self):
        made = [node.output[0] for node in self.nodes]
        used = {name for node in self.nodes for name in node.input}
        outputs = [name for name in made if name not in used or self.random.random() < 0.1]
        outputs = [name for name in outputs if name in self.shapes]
        declared = self.shapes
        if self.dynamic:
            declared = {n: [f"{n}_n", self.shapes[n][1], f"{n}_h", f"{n}_w"] for n in self.inputs}
        inputs, outputs = (
            [helper.make_tensor_value_info(n, TensorProto.FLOAT, declared.get(n)) for n in names]
            for names in (self.inputs, outputs)
        )
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.weights)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])

    def resized_inputs(self):
        """Inputs of other sizes, at which the graph may or may not be valid."""
        for change in [(1, 0, 3, 2), (1, 0, 0, 0), (0, 0, -1, 0)] * self.dynamic:
            yield [
                self.normal(*np.maximum(1, np.add(x.shape, change))) for x in self.inputs.values()
            ]

    def normal(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def add(self, op, inputs, shape, **attributes):
        if not 0 < math.prod(shape) <= self.most_elements:
            return None
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        name = f"{op.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [name], **attributes))
        self.shapes[name] = list(shape)
        return name

    def sizes(self, op, inputs, **attributes):
        """A node of shape arithmetic, which no other step builds on."""
        del self.shapes[name := self.add(op, inputs, [1], **attributes)]
        return name

    def constant(self, data):
        self.weights.append(numpy_helper.from_array(np.asarray(data), f"c{len(self.weights)}"))
        return self.weights[-1].name

    def window(self, shape, dilate):
        """Attributes of a window over the spatial axes, and the sizes it gives."""
        kernel, strides, dilations, before, after, sizes = [], [], [], [], [], []
        for size in shape[2:]:
            kernel.append(k := self.random.randint(1, 3))
            strides.append(s := self.random.choice([1, 1, 2]))
            dilations.append(d := self.random.choice([1, 1, 1, 2]) if dilate else 1)
            before.append(self.random.randrange(k)), after.append(self.random.randrange(k))
            sizes.append(max(0, (size + before[-1] + after[-1] - (k - 1) * d - 1) // s + 1))
        window = {"kernel_shape": kernel, "strides": strides, "pads": before + after}
        return window | ({"dilations": dilations} if dilate else {}), sizes

    def conv(self, x, shape):
        if 3 <= len(shape) <= 5:
            window, sizes = self.window(shape, dilate=True)
            groups = self.random.choice([1] + [g for g in (2, shape[1]) if shape[1] % g == 0])
            out = groups * self.random.randint(1, 4)
            weights = self.normal(out, shape[1] // groups, *window["kernel_shape"])
            inputs = [x, weights / math.sqrt(weights[0].size), self.normal(out)]
            inputs = inputs[: self.random.randint(2, 3)]
            self.add("Conv", inputs, [shape[0], out, *sizes], group=groups, **window)

    def pool(self, x, shape):
        if 3 <= len(shape) <= 5:
            window, sizes = self.window(shape, dilate=False)
            op = self.random.choice(["MaxPool", "AveragePool"])
            counting = {"count_include_pad": self.random.randint(0, 1)} if op != "MaxPool" else {}
            self.add(op, [x], [*shape[:2], *sizes], **window, **counting)

    def flatten(self, x, shape):
        """Merges two axes at any size, and perhaps parts them again after another step."""
        if len(shape) > 1:
            at = self.random.randrange(len(shape) - 1)
            ends = self.sizes("Shape", [x], end=at), self.sizes("Shape", [x], start=at + 2)
            merged = [*shape[:at], shape[at] * shape[at + 1], *shape[at + 2 :]]
            sizes = self.sizes("Concat", [ends[0], [-1], ends[1]], axis=0)
            y = self.add("Reshape", [x, sizes], merged)
            if self.random.random() < 0.5:
                y = self.add("Softmax", [y], merged, axis=at)
                self.add("Reshape", [y, self.sizes("Shape", [x])], shape)

    def crop(self, x, shape):
        """Adds the end of a tensor to a shorter one, whose length it reads."""
        axis = self.random.randrange(len(shape))
        sizes = _with(shape, axis, shape[axis] - 1)
        if short := self.add("Slice", [x, [0], [-1], [axis]], sizes):
            start = self.sizes("Neg", [self.sizes("Shape", [short], start=axis, end=axis + 1)])
            end = self.add("Slice", [x, start, [2**63 - 1], [axis]], sizes)
            self.add("Add", [short, end], sizes)

    def split(self, x, shape):
        axis = self.random.choice([min(1, len(shape) - 1), len(shape) - 1])
        half = shape[axis] // 2
        for start in (0, half):
            self.add("Slice", [x, [start], [start + half], [axis]], _with(shape, axis, half))

    def reshape(self, x, shape):
        if self.dynamic and self.random.random() < 0.8:
            return
        factors = [factor for size in shape for factor in _primes(size)]
        if self.random.random() < 0.2:
            self.random.shuffle(factors)
        cuts = sorted(self.random.choices(range(len(factors) + 1), k=self.random.randint(1, 5)))
        sizes = [math.prod(factors[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        self.add("Reshape", [x, sizes], sizes)

    def transpose(self, x, shape):
        perm = self.random.sample(range(len(shape)), len(shape))
        if len(shape) == 4 and self.random.random() < 0.5:
            perm = self.random.choice([[0, 2, 3, 1], [0, 3, 1, 2], [0, 1, 3, 2]])
        self.add("Transpose", [x], [shape[axis] for axis in perm], perm=perm)

    def shuffle(self, x, shape):
        if len(shape) == 4 and shape[1] % 2 == 0:
            split = [shape[0], 2, shape[1] // 2, *shape[2:]]
            y = self.add("Reshape", [x, split], split)
            y = self.add(
                "Transpose", [y], [split[0], split[2], 2, *shape[2:]], perm=[0, 2, 1, 3, 4]
            )
            self.add("Reshape", [y, shape], shape)

    def unary(self, x, shape):
        op = self.random.choice(["Relu", "Relu", "Clip", "Tanh", "Sigmoid", "Neg", "HardSigmoid"])
        bounds = self.random.choice([(0, 6), (-1, 1), (0, 1), (-0.5, 2)]) if op == "Clip" else ()
        self.add(op, [x, *map(np.float32, bounds)], shape)

    def binary(self, x, shape):
        op = self.random.choice(["Add", "Add", "Mul", "Mul", "Sub", "Max", "Div"])
        fitting = [name for name, other in self.shapes.items() if _broadcast(shape, other)]
        if op != "Div" and self.random.random() < 0.5:
            y = self.random.choice(fitting)
            other = self.shapes[y]
        else:
            share = 0.15 if self.dynamic else 0.4  # a constant pins the axes along which it varies
            other = [size if self.random.random() < share else 1 for size in shape]
            other = other[self.random.randint(0, len(shape)) :]
            y = self.rng.uniform(0.5, 1.5, other).astype(np.float32)
        swap = op != "Div" and self.random.random() < 0.4
        self.add(op, [y, x] if swap else [x, y], _broadcast(shape, other))

    def slice(self, x, shape):
        axes = self.random.sample(range(len(shape)), min(len(shape), self.random.randint(1, 2)))
        starts = [self.random.randrange(-shape[axis], shape[axis]) for axis in axes]
        steps = self.random.choices([1, 1, 1, 2, -1, -2], k=len(axes))
        ends = [self.random.choice([99 * step, -1, 2]) for step in steps]
        sizes = list(shape)
        for axis, *part in zip(axes, starts, ends, steps, strict=True):
            sizes[axis] = len(range(shape[axis])[slice(*part)])
        self.add("Slice", [x, starts, ends, axes, steps], sizes)

    def gather(self, x, shape):
        axis = self.random.randrange(len(shape))
        indices = self.rng.integers(-shape[axis], shape[axis], self.random.randint(1, 3))
        self.add("Gather", [x, indices], _with(shape, axis, len(indices)), axis=axis)

    def concat(self, x, shape):
        axis = self.random.randrange(len(shape))
        fitting = [n for n, s in self.shapes.items() if _with(s, axis, 0) == _with(shape, axis, 0)]
        parts = [x, *self.random.choices(fitting, k=self.random.randint(1, 2))]
        length = sum(self.shapes[part][axis] for part in parts)
        self.add("Concat", parts, _with(shape, axis, length), axis=axis)

    def reduce(self, x, shape):
        axes = self.random.sample(range(len(shape)), min(len(shape), self.random.randint(1, 2)))
        keep = len(axes) == len(shape) or self.random.random() < 0.5
        sizes = [1 if i in axes else n for i, n in enumerate(shape) if keep or i not in axes]
        op = self.random.choice(["ReduceMean", "ReduceMax"])
        self.add(op, [x], sizes, axes=axes, keepdims=int(keep))

    def pad(self, x, shape):
        pads = self.random.choices([0, 0, 0, 1, 2], k=2 * len(shape))
        sizes = [n + pads[axis] + pads[axis + len(shape)] for axis, n in enumerate(shape)]
        self.add("Pad", [x, pads, np.float32(self.random.choice([0, 0, -1.5]))], sizes)

    def expand(self, x, shape):
        sizes = [self.random.randint(1, 3) if size == 1 else size for size in shape]
        wanted = [new if old == 1 else 1 for old, new in zip(shape, sizes, strict=True)]
        self.add("Expand", [x, wanted if self.dynamic else sizes], sizes)

    def softmax(self, x, shape):
        self.add("Softmax", [x], shape, axis=self.random.randrange(len(shape)))

    def dense(self, x, shape):
        weights = self.normal(shape[-1], self.random.randint(1, 6)) / math.sqrt(shape[-1])
        self.add("MatMul", [x, weights], [*shape[:-1], weights.shape[1]])

    def product(self, x, shape):
        if (rank := len(shape)) > 1:
            perm = [*range(rank - 2), rank - 1, rank - 2]
            y = self.add("Transpose", [x], [shape[axis] for axis in perm], perm=perm)
            self.add("MatMul", [x, y], [*shape[:-1], shape[-2]])

    def norm(self, x, shape):
        if len(shape) > 1 and self.random.random() < 0.6:
            variance = self.rng.uniform(0.5, 2, shape[1]).astype(np.float32)
            self.add("BatchNormalization", [x, *self.normal(3, shape[1]), variance], shape)
        else:
            self.add("LayerNormalization", [x, *self.normal(2, shape[-1])], shape, epsilon=0.1)


def _primes(size):
    factor = next((f for f in range(2, size + 1) if size % f == 0), None)
    return [factor, *_primes(size // factor)] if factor else []


def _with(shape, axis, size):
    return [*shape[:axis], size, *shape[axis + 1 :]] if axis < len(shape) else None


def _broadcast(a, b):
    try:
        return list(np.broadcast_shapes(a, b))
    except ValueError:
        return None
