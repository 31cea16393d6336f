"""Writes models that lose digits or make NaN unless their lowerings take care: numerics.py FOLDER"""

import sys
from pathlib import Path

import cases
import numpy as np
import onnx
from onnx import parser

# ruff: noqa: SIM905
HEADER = '<ir_version: 10, opset_import: ["" : 23]>'
# Each takes `x`, of shape [1, 2, 4, 4], which holds a few infinities.
# fmt: off
WITH_INFINITIES = [
    *(f"y = {name}(x)" for name in """Abs Sign Round Exp Erf Atan Sinh Cosh Tanh Asinh Reciprocal Relu Sigmoid Softplus
        Mish HardSwish HardSigmoid Elu Selu Celu LeakyRelu ThresholdedRelu Gelu Shrink Softmax LogSoftmax Hardmax
        GlobalMaxPool GlobalAveragePool Trilu Dropout""".split()),
    *(f"y = Reduce{name}(x, last)" for name in "Sum Mean Prod Min Max L1 L2 SumSquare LogSumExp".split()),
    *(f"y = {name}(x, half)" for name in "Pow Min Max Mean PRelu Div Clip".split()),
    'y = Gelu<approximate="tanh">(x)', "y = Elu<alpha=0.5>(x)", "y = Mod<fmod=1>(half, x)", "y = CumSum(x, three)",
    "y = CumSum<exclusive=1>(x, three)", "y = CumSum<exclusive=1, reverse=1>(x, three)", "y, at = TopK(x, two)",
    "y = Pad(x, pads)", "y = MaxPool<kernel_shape=[2, 2], pads=[1, 1, 1, 1]>(x)",
    "y = AveragePool<kernel_shape=[2, 2], pads=[1, 1, 1, 1]>(x)", "y = LpPool<kernel_shape=[2, 2]>(x)",
    "y = Conv<pads=[1, 1, 1, 1]>(x, w)", "y = ConvTranspose<strides=[2, 2]>(x, w)", 'y = Resize(x, "", scales)',
    'y = Resize<mode="linear">(x, "", scales)', "y = BatchNormalization(x, pair, pair, pair, pair)",
    'y = Einsum<equation="abii->abi">(x)', "flat = Flatten<axis=3>(x)  y = Gemm<beta=0.0, transB=1>(ones, ones, inf)",
]
# fmt: on
CONSTANTS = """<int64[1] last = {-1}, int64 three = {3}, int64[1] two = {2}, float half = {0.5}, float[2] pair = {1, 2},
    int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}, float[4] scales = {1, 1, 2, 2}, float[1,2] ones = {1, 1},
    float[2,2,2,2] w = {1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3, 4, 5, 6, 7, 8}, float[1] inf = {inf}, float huge = {1e30},
    float low = {-1000}, float high = {1000}, float mark = {7777}, float zero = {0}>"""


def parse(name: str, text: str) -> onnx.ModelProto:
    return parser.parse_model(f"{HEADER} {name} {text}")


def infinities(out: Path) -> None:
    """Wherever ONNX Runtime gives no NaN, the result is the same. The ports are finite, as the guards want."""
    random = np.random.default_rng(0)
    feeds = []
    for sign in [1, -1, 1, -1]:
        small = random.normal(size=(1, 2, 4, 4)) * 1e-30
        small.flat[random.choice(32, 3)] = sign * 1e30
        feeds.append({"small": small.astype(np.float32)})
    for number, body in enumerate(WITH_INFINITIES):
        body = f"x = Mul(small, huge)  {body}"
        plain = parse("plain", f"(float[1,2,4,4] small) => (float[] y) {CONSTANTS} {{ {body} }}")
        plain.graph.output[0].type.tensor_type.ClearField("shape")
        ticks = []
        for tick in cases.run_in_onnxruntime(plain, feeds):
            known = ~np.isnan(tick["y"])
            ticks.append({"small": tick["small"], "known": known, "z": np.where(known, tick["y"].clip(-1e3, 1e3), 0)})
        shape = list(ticks[0]["z"].shape)
        show = "nan = IsNaN(y)  c = Clip(y, low, high)  shown = Where(nan, mark, c)  z = Where(known, shown, zero)"
        text = f"(float[1,2,4,4] small, bool{shape} known) => (float{shape} z) {CONSTANTS} {{ {body}  {show} }}"
        name = body.rsplit("= ", 1)[1].split("(")[0].split("<")[0]
        cases.write(out / f"infinite_{number}_{name}", parse("shown", text), ticks)


def exact(out: Path) -> None:
    """Answers from doubles and Python's integers. Each input is spread to a large shape, to keep the trace small."""
    size, big = 480 * 640, 2**53 + 1
    spread = "<int64[4] shape = {1, 1, 480, 640}, int64[2] row = {1, 307200}, int64 one = {1}> { x = Expand(v, shape)"
    flat = f"{spread}  r = Reshape(x, row)"
    white = {"v": np.float32([255])}
    models = {
        "mean": (f"{spread}  y = ReduceMean<keepdims=0>(x) }}", white, np.float32(255)),
        "average_pool": (f"{spread}  y = GlobalAveragePool(x) }}", white, np.full((1, 1, 1, 1), 255, np.float32)),
        "norm": (f"{spread}  y = ReduceL2<keepdims=0>(x) }}", white, np.float32(255 * size**0.5)),
        "running": (f"{flat}  s = CumSum(r, one)  y = ReduceMax<keepdims=0>(s) }}", white, np.float32(255 * size)),
        "product": (f"{flat}  y = Gemm<transB=1>(r, r) }}", white, np.float32([[255 * 255 * size]])),
        "softmax": (f"{flat}  s = Softmax(r)  y = ReduceSum<keepdims=0>(s) }}", white, np.float32(1)),
        "range": (
            f"<int64 a = {{{big}}}, int64 b = {{{big + 3}}}, int64 c = {{1}}> {{ r = Range(a, b, c)  y = Add(r, v) }}",
            {"v": np.int64([0])},
            np.int64([big, big + 1, big + 2]),
        ),
        "clip": (
            f"<int64 a = {{{big}}}, int64 b = {{{big + 2}}}> {{ y = Clip(v, a, b) }}",
            {"v": np.int64([0, big + 1, 2**62])},
            np.int64([big, big + 1, big + 2]),
        ),
        "power": ("<int64 a = {3}> { y = Pow(a, v) }", {"v": np.int64([39])}, np.int64([3**39])),
        "masked_row": (
            "<bool[2,2] mask = {0, 0, 0, 1}> { y = Attention(v, v, v, mask) }",
            {"v": np.float32([[[[1, 2], [3, 4]]]])},
            np.float32([[[[0, 0], [3, 4]]]]),
        ),
    }
    for name, (text, feed, want) in models.items():
        model = parse(name, f"() => () {text}")
        model.graph.input.append(cases.declare("v", feed["v"]))
        model.graph.output.append(cases.declare("y", np.asarray(want)))
        cases.write(out / name, model, [feed | {"y": want}])


infinities(Path(sys.argv[1]))
exact(Path(sys.argv[1]))
