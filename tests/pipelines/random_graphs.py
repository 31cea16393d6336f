"""Writes seeded random graphs with ONNX Runtime's answers: random_graphs.py FOLDER COUNT"""

import sys
from pathlib import Path

import cases
import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

LENGTHS = [1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33]
MOST_ELEMENTS = 6000
LONGEST_SORT = 256


class Graph:
    """Grows by one operator at a time, on any earlier value, so that views, copies and maps pile up."""

    def __init__(self, seed: int):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights, self.feeds = [], [], {}
        self.values: list[tuple[str, list[int]]] = []
        self.operand(self.shape(), constant=False)
        if seed % 3 == 0:
            # What grows from a constant is folded at load.
            shape = self.values[0][1]
            self.values.append((self.add("Neg", self.operand(shape, constant=True)), shape))

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def between(self, low, high) -> int:
        return int(self.random.integers(low, high + 1))

    def shape(self) -> list[int]:
        while np.prod(shape := [self.pick(LENGTHS) for _ in range(self.between(1, 4))]) > MOST_ELEMENTS / 3:
            pass
        return shape

    def constant(self, array) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def ints(self, *numbers) -> str:
        return self.constant(np.array(numbers, np.int64))

    def feed(self, ticks: np.ndarray) -> str:
        self.feeds[name := f"x{len(self.feeds)}"] = ticks
        return name

    def operand(self, shape, constant=None, scale=1.0) -> str:
        """An earlier value of that shape, or else weights or a new input."""
        earlier = [name for name, own in self.values if own == list(shape)]
        if constant is None and earlier and scale == 1 and self.between(0, 3):
            return self.pick(earlier)
        ticks = (scale * self.random.uniform(-1, 1, [2, *shape])).astype(np.float32)
        if self.between(0, 1) if constant is None else constant:
            return self.constant(ticks[0])
        self.values.append((self.feed(ticks), list(shape)))
        return self.values[-1][0]

    def indices(self, array: np.ndarray) -> str:
        return self.constant(array) if self.between(0, 1) else self.feed(np.stack([array, array]))

    def add(self, op: str, *inputs: str, outputs=1, **attributes) -> str:
        names = [f"v{len(self.nodes)}_{nth}" for nth in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return self.pick(names)

    def grow(self) -> None:
        x, shape = self.pick(self.values[-3:] if self.between(0, 2) else self.values)
        grower = self.pick([value for name, value in vars(Graph).items() if name.startswith("with_")])
        earlier = len(self.nodes)
        name = grower(self, x, list(shape), self.between(0, len(shape) - 1))
        try:
            result = cases.run_in_onnxruntime(self.model([name]), self.ticks()[:1])[0][name]
        except Fail as error:
            # Now and then ONNX Runtime infers another shape than it computes, and then gives no answer.
            if "ShapeInferenceError" not in str(error):
                raise
            del self.nodes[earlier:]
            return
        if result.ndim in (1, 2, 3, 4) and 0 < result.size <= MOST_ELEMENTS and np.abs(result).max() < 20:
            self.values.append((name, list(result.shape)))

    def ticks(self) -> list[dict]:
        return [{name: np.asarray(values[tick]) for name, values in self.feeds.items()} for tick in range(2)]

    def model(self, outputs: list[str]):
        inputs = [cases.declare(name, values[0]) for name, values in self.feeds.items()]
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "random", inputs, results, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)

    def with_activation(self, x, shape, axis):
        return self.add(
            self.pick(
                ["Relu", "Elu", "Tanh", "Sigmoid", "Gelu", "Softplus", "Erf", "Abs", "Neg", "Sin", "Selu", "LeakyRelu"]
            ),
            x,
        )

    def with_silu(self, x, shape, axis):
        return self.add("Mul", x, self.add("Sigmoid", x))

    def with_arithmetic(self, x, shape, axis):
        other = shape if self.between(0, 1) else [self.pick([1, length]) for length in shape[axis:]]
        operands = [x, self.operand(other)][:: self.pick([1, -1])]
        return self.add(self.pick(["Add", "Add", "Sub", "Mul", "Min", "Max"]), *operands)

    def with_where(self, x, shape, axis):
        condition = self.feed(self.random.integers(0, 2, [2, *shape[axis:]]).astype(bool))
        return self.add("Where", condition, x, self.operand(self.pick([shape, [1]])))

    def with_transpose(self, x, shape, axis):
        return self.add("Transpose", x, perm=self.random.permutation(len(shape)).tolist())

    def with_reshape(self, x, shape, axis):
        return self.add("Reshape", x, self.ints(*self.pick([shape[::-1], [*shape[:axis], -1], [-1, *shape[axis:]]])))

    def with_slice(self, x, shape, axis):
        low, high = sorted(self.between(0, shape[axis] - 1) for _ in range(2))
        step = self.pick([1, 1, 2, 3, -1, -2])
        bounds = (low, high + 1) if step > 0 else (high, low - 1 - shape[axis])
        return self.add("Slice", x, self.ints(bounds[0]), self.ints(bounds[1]), self.ints(axis), self.ints(step))

    def with_concat(self, x, shape, axis):
        other = shape[:axis] + [self.pick([shape[axis], 1, 3])] + shape[axis + 1 :]
        return self.add("Concat", *[x, self.operand(other), x][self.between(0, 1) : self.between(2, 3)], axis=axis)

    def with_pad(self, x, shape, axis):
        amounts = [self.between(0, min(2, length - 1)) for length in shape * 2]
        return self.add("Pad", x, self.ints(*amounts), mode=self.pick(["constant", "edge", "reflect"]))

    def with_repeats(self, x, shape, axis):
        if self.between(0, 1):
            return self.add("Expand", x, self.ints(*[3 if length == 1 else length for length in [1, *shape][-4:]]))
        return self.add("Tile", x, self.ints(*[2 if own == axis else 1 for own in range(len(shape))]))

    def with_gather(self, x, shape, axis):
        if self.between(0, 1):
            return self.add("Gather", x, self.indices(self.random.integers(-shape[axis], shape[axis], 5)), axis=axis)
        return self.add("GatherElements", x, self.indices(self.random.integers(0, shape[axis], shape)), axis=axis)

    def with_scatter(self, x, shape, axis):
        rows = self.random.permutation(shape[0])[: self.between(1, shape[0]), None]
        updates = self.operand([len(rows), *shape[1:]])
        return self.add("ScatterND", x, self.indices(rows), updates, reduction=self.pick(["none", "add", "max"]))

    def with_reduction(self, x, shape, axis):
        op = self.pick(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceLogSumExp"])
        return self.add(op, x, self.ints(*{axis, self.between(0, len(shape) - 1)}), keepdims=self.between(0, 1))

    def with_running_sum(self, x, shape, axis):
        flags = {"exclusive": self.between(0, 1), "reverse": self.between(0, 1)}
        return self.add("CumSum", x, self.constant(np.int64(axis)), **flags)

    def with_normalisation(self, x, shape, axis):
        if self.between(0, 1):
            return self.add("Softmax", x, axis=axis)
        return self.add("LayerNormalization", x, self.operand(shape[axis:], True), axis=axis, epsilon=0.1)

    def with_top(self, x, shape, axis):
        if shape[axis] > LONGEST_SORT:
            return self.with_reduction(x, shape, axis)
        self.add("TopK", x, self.ints(self.between(1, shape[axis])), outputs=2, axis=axis, largest=self.between(0, 1))
        return self.nodes[-1].output[0]

    def with_product(self, x, shape, axis):
        batch = [self.pick([1, length]) for length in shape[axis:-2]]
        if len(shape) > 1 and self.between(0, 2) == 0:
            return self.add("MatMul", self.operand([*batch, self.pick(LENGTHS), shape[-2]], scale=0.3), x)
        columns = self.pick([*LENGTHS, 64, 100, 129])
        product = self.add("MatMul", x, self.operand([*batch, shape[-1], columns], scale=0.3))
        return self.add("Add", product, self.operand([columns])) if self.between(0, 1) else product

    def with_gram(self, x, shape, axis):
        if len(shape) < 2:
            return self.add("Einsum", x, x, equation="i,j->ij")
        return self.add("Einsum", x, x, equation=self.pick(["...ik,...jk->...ij", "...ki,...kj->...ji"]))

    def with_window(self, x, shape, axis):
        if len(shape) < 3:
            return self.add("Unsqueeze", x, self.ints(0))
        taps = [self.between(1, min(3, length)) for length in shape[2:]]
        window = {
            "kernel_shape": taps,
            "strides": [self.between(1, 3) for _ in taps],
            "pads": [self.between(0, count - 1) for count in taps * 2],
        }
        if self.between(0, 2) == 0:
            return self.add(self.pick(["MaxPool", "AveragePool"]), x, ceil_mode=self.between(0, 1), **window)
        groups = self.pick([count for count in (1, 2, shape[1]) if shape[1] % count == 0])
        features = groups * self.pick([1, 3, 20])
        dilations = [self.between(1, 2 if 2 * count - 1 <= size else 1) for count, size in zip(taps, shape[2:])]
        weight = self.operand([features, shape[1] // groups, *taps], True, 0.3)
        return self.add("Conv", x, weight, self.operand([features], True), group=groups, dilations=dilations, **window)

    def with_transposed_convolution(self, x, shape, axis):
        if len(shape) < 3:
            return self.add("Unsqueeze", x, self.ints(0))
        taps, strides = ([self.between(1, most) for _ in shape[2:]] for most in (4, 3))
        window = {
            "strides": strides,
            "dilations": [self.between(1, 2) for _ in taps],
            "pads": [self.between(0, (count - 1) // 2) for count in taps * 2],
            "output_padding": [self.between(0, stride - 1) for stride in strides],
            "group": self.pick([1, shape[1]]),
        }
        weight = self.operand([shape[1], 2, *taps], True, 0.3)
        return self.add("ConvTranspose", x, weight, self.operand([2 * window["group"]], True), **window)

    def with_resize(self, x, shape, axis):
        modes = {
            "mode": self.pick(["nearest", "linear"]) if len(shape) in (2, 3) else "nearest",
            "nearest_mode": self.pick(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
            "coordinate_transformation_mode": self.pick(
                ["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"]
            ),
        }
        if self.between(0, 1):
            return self.add("Resize", x, "", self.constant(np.float32([*[1] * (len(shape) - 1), 3])), **modes)
        sizes = shape[:-2] + [self.between(1, 20) for _ in shape[-2:]]
        return self.add("Resize", x, "", "", self.ints(*sizes), **modes)

    def with_recurrence(self, x, shape, axis):
        if len(shape) != 3:
            return self.add("Reshape", x, self.ints(shape[0], 1, -1))
        op, gates = self.pick([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
        direction = self.pick(["forward", "reverse", "bidirectional"])
        ways, size = 2 if direction == "bidirectional" else 1, self.pick([1, 5, 16])
        shapes = [[ways, gates * size, shape[2]], [ways, gates * size, size], [ways, 2 * gates * size]]
        weights = [self.operand(own, True, 0.2) for own in shapes]
        lengths = self.pick(["", self.indices(self.random.integers(1, shape[0] + 1, shape[1]).astype(np.int32))])
        extra = {"linear_before_reset": self.between(0, 1)} if op == "GRU" else {}
        first = self.operand([ways, shape[1], size])
        return self.add(op, x, *weights, lengths, first, outputs=2, hidden_size=size, direction=direction, **extra)


for seed in range(int(sys.argv[2])):
    graph = Graph(seed)
    for _ in range(graph.between(3, 14)):
        graph.grow()
    computed = [name for name, _ in graph.values if name not in graph.feeds]
    if computed:
        model = graph.model(sorted({computed[-1], graph.pick(computed), graph.pick(computed)}))
        cases.write(Path(sys.argv[1]) / f"seed{seed}", model, cases.run_in_onnxruntime(model, graph.ticks()))
