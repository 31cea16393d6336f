"""Writes seeded models of convolutions, attention, resizing and narrow weights: layers.py FOLDER"""

import logging
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import cases
import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization


class Net:
    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.feed = [], [], {}

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def input(self, *shape: int, scale: float = 1) -> str:
        return self.given((scale * self.random.normal(size=shape)).astype(np.float32))

    def given(self, array: np.ndarray) -> str:
        self.feed[name := f"in{len(self.feed)}"] = array
        return name

    def constant(self, array) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(array), name := f"c{len(self.constants)}"))
        return name

    def weights(self, *shape: int, depth: int = 1) -> str:
        return self.constant((self.random.normal(size=shape) / depth**0.5).astype(np.float32))

    def __call__(self, operator: str, *inputs: str, **attributes) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [name := f"v{len(self.nodes)}"], **attributes))
        return name

    def conv(self, x: str, before: int, after: int, taps: list[int], group: int = 1, **attributes) -> str:
        weights = self.weights(after, before // group, *taps, depth=before // group * np.prod(taps))
        return self("Conv", x, weights, self.weights(after), group=group, **attributes)

    def linear(self, x: str, before: int, after: int) -> str:
        return self("Add", self("MatMul", x, self.weights(before, after, depth=before)), self.weights(after))

    def reshape(self, x: str, *shape: int) -> str:
        return self("Reshape", x, self.constant(np.int64(shape)))

    def model(self, result: str) -> onnx.ModelProto:
        inputs = [cases.declare(*item) for item in self.feed.items()]
        output = helper.make_tensor_value_info(result, onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "layers", inputs, [output], self.constants)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def vision(net: Net) -> str:
    """Blocks in any order, so that each meets the layouts that the others leave."""
    axes, channels = net.pick(1, 2, 2), net.pick(1, 3, 8)
    x = net.input(net.pick(1, 2), channels, *net.random.integers(9, 20, axes))
    for _ in range(5):
        taps, step, width = net.pick(1, 3, 3, 5), net.pick(1, 1, 2), net.pick(4, 12, 20, 32)
        window = {"pads": [taps // 2] * 2 * axes, "strides": [step] * axes}
        match net.pick("dense", "dense", "depthwise", "residual", "pool", "gate", "norm", "up", "join", "pad"):
            case "dense":
                groups = net.pick(1, 2) if channels % 2 == 0 else 1
                x, channels = net.conv(x, channels, width, [taps] * axes, groups, **window), width
            case "depthwise":
                x = net.conv(x, channels, channels, [taps] * axes, channels, **window)
            case "residual":
                inner = net.conv(x, channels, channels, [3] * axes, pads=[1] * 2 * axes)
                variance = net.constant(np.full(channels, 1.5, np.float32))
                x = net("Add", x, net("BatchNormalization", inner, *(net.weights(channels) for _ in "sbm"), variance))
            case "pool":
                x = net(net.pick("MaxPool", "AveragePool"), x, kernel_shape=[taps] * axes, **window)
            case "gate":
                x = net(
                    "Mul", x, net("HardSigmoid", net.conv(net("GlobalAveragePool", x), channels, channels, [1] * axes))
                )
            case "norm":
                x = net("InstanceNormalization", x, net.weights(channels), net.weights(channels), epsilon=0.1)
            case "up":
                weights = net.weights(channels, 4, *[4] * axes, depth=4 * channels)
                x, channels = net("ConvTranspose", x, weights, strides=[2] * axes, pads=[1] * 2 * axes), 4
            case "join":
                x, channels = net("Concat", x, net.conv(x, channels, 4, [1] * axes), axis=1), channels + 4
            case "pad":
                x = net("Pad", x, net.constant(np.int64([0, 0, *[1] * axes] * 2)), mode=net.pick("constant", "edge"))
        x = net(net.pick("Identity", "Relu", "Relu", "HardSwish", "Mish", "Tanh"), x)
    return net.pick(lambda: x, lambda: net("Flatten", x))()


def transformer(net: Net) -> str:
    batch, tokens, heads, depth = net.pick(1, 2), net.pick(3, 9, 33, 70), net.pick(1, 3), net.pick(4, 16, 20)
    width = heads * depth
    x = net.input(batch, tokens, width)
    normed = net("LayerNormalization", x, net.weights(width), net.weights(width), epsilon=0.01)
    query, key, value = (
        net("Transpose", net.reshape(net.linear(normed, width, width), batch, tokens, heads, depth), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    factor = net.constant(np.float32(depth**-0.25))
    scores = net.pick(
        lambda: net("MatMul", net("Mul", query, factor), net("Mul", key, factor)),
        lambda: net("Div", net("MatMul", query, key), net.constant(np.float32(depth**0.5))),
    )()
    causal = np.triu(np.full((tokens, tokens), -np.inf, np.float32), 1)
    for mask in net.pick(list, lambda: [net.constant(causal)], lambda: [net.input(batch, 1, 1, tokens)])():
        scores = net("Add", scores, mask)
    attended = net("Transpose", net("MatMul", net("Softmax", scores), value), perm=[0, 2, 1, 3])
    x = net("Add", x, net.linear(net.reshape(attended, batch, tokens, width), width, width))
    x = net("Add", x, net.linear(net("Gelu", net.linear(x, width, 40)), 40, width))
    x = net("LayerNormalization", x, net.weights(width), net.weights(width), epsilon=0.01)
    return net.pick(lambda: x, lambda: net("Gather", x, net.constant(np.int64(net.pick(0, 2, -1))), axis=1))()


def resizing(net: Net) -> str:
    x = net.input(1, 3, 17, 22)
    x = net.pick(lambda: x, lambda: net.conv(x, 3, 20, [3, 3]))()
    mode = net.pick("linear", "cubic")
    options = {"antialias": net.pick(0, 1), "exclude_outside": net.pick(0, 1) if mode == "cubic" else 0}
    sizes = net.constant(np.int64([net.pick(5, 9, 31), net.pick(7, 11, 40)]))
    return net("Resize", x, "", "", sizes, axes=[2, 3], mode=mode, cubic_coeff_a=net.pick(-0.5, -0.75), **options)


def sampling(net: Net) -> str:
    options = {
        "mode": net.pick("linear", "nearest", "cubic"),
        "padding_mode": net.pick("zeros", "border", "reflection"),
    }
    # Engines disagree on a cubic that is read from beyond the border.
    grid = net.input(2, 6, 7, 2) if options["mode"] != "cubic" else net("Sin", net.input(2, 6, 7, 2))
    return net("GridSample", net.input(2, 5, 9, 11), grid, align_corners=net.pick(0, 1), **options)


def camera(net: Net) -> str:
    """Bytes in rows, columns and channels, as a camera's driver gives them."""
    pixels = net("Transpose", net.given(net.random.integers(0, 256, (1, 40, 48, 3), np.uint8)), perm=[0, 3, 1, 2])
    scaled = net("Div", net("Cast", pixels, to=onnx.TensorProto.FLOAT), net.constant(np.float32(255)))
    x = net("Mul", net("Sub", scaled, net.weights(1, 3, 1, 1)), net.weights(1, 3, 1, 1))
    return net("GlobalAveragePool", net("Relu", net.conv(x, 3, 16, [7, 7], strides=[2, 2], pads=[3] * 4)))


def policy(net: Net) -> str:
    """Large enough for its steps to be shared among threads, and for its weights to be most of its memory."""
    x = net("Relu", net.conv(net.input(1, 16, 20, 20), 16, 32, [3, 3], strides=[2, 2]))
    x = net("Elu", net.linear(net("Flatten", x), 32 * 9 * 9, 256))
    return net.linear(x, 256, 12)


def write(folder: Path, model: onnx.ModelProto, feed: dict, stored: onnx.ModelProto | None = None) -> None:
    cases.write(folder, stored or model, cases.run_in_onnxruntime(model, [feed]))


def narrow(out: Path) -> None:
    """`policy`, with its weights in each narrow type."""
    net = Net(0)
    model = net.model(policy(net))
    write(out / "float32", model, net.feed)
    for name, dtype in [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)]:
        stored, wide = onnx.ModelProto(), onnx.ModelProto()
        stored.CopyFrom(model)
        wide.CopyFrom(model)
        for short, long in zip(stored.graph.initializer, wide.graph.initializer):
            rounded = numpy_helper.to_array(long).astype(dtype)
            short.CopyFrom(numpy_helper.from_array(rounded, f"{long.name}_short"))
            long.CopyFrom(numpy_helper.from_array(rounded.astype(np.float32), long.name))
            stored.graph.node.insert(0, helper.make_node("Cast", [short.name], [long.name], to=onnx.TensorProto.FLOAT))
        write(out / name, wide, net.feed, stored)

    class Samples(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self.feeds = iter([net.feed])

        def get_next(self):
            return next(self.feeds, None)

    # Without VNNI, ONNX Runtime's own sums of full-range bytes saturate.
    def static(form):
        return lambda *files, **options: quantization.quantize_static(*files, Samples(), form, **options)

    logging.disable(logging.WARNING)
    quantizers = {"qdq": static(quantization.QuantFormat.QDQ), "operators": static(quantization.QuantFormat.QOperator)}
    for name, quantize in (quantizers | {"dynamic": quantization.quantize_dynamic}).items():
        for per_channel in [False, True]:
            with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
                types = {"weight_type": quantization.QuantType.QUInt8} if name == "dynamic" else {}
                quantize(out / "float32/model.onnx", file.name, per_channel=per_channel, reduce_range=True, **types)
                write(out / f"int8_{name}_{per_channel:d}", onnx.load(file.name), net.feed)


out = Path(sys.argv[1])
families: list[tuple[Callable[[Net], str], int]] = [
    (vision, 60),
    (transformer, 40),
    (resizing, 24),
    (sampling, 24),
    (camera, 1),
]
for family, count in families:
    for seed in range(count):
        net = Net(seed)
        write(out / "random" / f"{family.__name__}_{seed}", net.model(family(net)), net.feed)
narrow(out / "narrow")
