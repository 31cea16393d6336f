"""Writes models that show one habit of real files each, with ONNX Runtime's answers: habits.py FOLDER"""

import sys
from pathlib import Path

import cases
import numpy as np
import onnx
from onnx import parser

HEADER = '<ir_version: 9, opset_import: ["" : 20, "ai.onnx.ml" : 3, "local" : 1, "com.microsoft" : 1]>'
NATIVE = {
    "output_twice": "(float[3] x) => (float[3] y, float[3] y) { y = Relu(x) }",
    "invented_sizes": "(float[batch,3] x) => (float[unk_1,unk_2] y) { y = Concat<axis=1>(x, x) }",
    "ranks_0_and_1": "(float x, float[2] v) => (float y, float[2] w) { y = Neg(x)  w = Mul(v, x) }",
    "empty_optional": '(float[4] x) => (float[4] y) <float top = {0.5}> { y = Clip(x, "", top) }',
    "weights_as_inputs": "(float[2] x, float[2] w) => (float[2] y) <float[2] w = {3, 4}> { y = Add(x, w) }",
    "external_weights": "(float[1,2] x) => (float[1,2] y) <float[2,2] w = {1, 2, 3, 4}> { y = MatMul(x, w) }",
    "odd_names": '(float[2] "onnx::Gemm_0") => (float[2] "/actor/out.1") { "/actor/out.1" = Abs("onnx::Gemm_0") }',
    "unsorted": "(float[2] x) => (float[2] y) { y = Add(a, b)  b = Abs(a)  a = Neg(x) }",
    "unused_unknown": "(float[2,2] x) => (float[2,2] y) { unused = Det(x)  y = Neg(x) }",
    "shape_arithmetic": """(float[batch,6] x) => (float[?,?,?] y) <int64[1] rest = {-1}, int64[1] two = {2}> {
        first = Shape<end=1>(x)  shape = Concat<axis=0>(first, two, rest)  y = Reshape(x, shape) }""",
    "constant_nonzero": """(float[4] x) => (float[?,?] y) <bool[4] mask = {1, 0, 0, 1}> {
        kept = NonZero(mask)  y = Gather(x, kept) }""",
    "constant_branch": """(float[2] x) => (float[2] y) <int64 two = {2}> { n = Size(x)  both = Equal(n, two)
        y = If(both) <then_branch = a () => (float[2] t) { t = Neg(x) },
                      else_branch = b () => (float[2] e) { e = Abs(x) }> }""",
    "sequence": """(float[2,3] x) => (float[2] y) <int64 last = {-1}> {
        parts = SplitToSequence<axis=1, keepdims=0>(x)  y = SequenceAt(parts, last) }""",
    "functions": """(float[3] x) => (float[3] y) { y = local.Outer<slope=0.25>(x) }
        <domain: "local", opset_import: ["" : 20, "local" : 1]>
        Outer<slope>(x) => (y) { t = local.Inner<a: float = @slope>(x)  y = local.Inner(t) }
        <domain: "local", opset_import: ["" : 20]>
        Inner<a: float = 0.5>(x, low) => (y) { t = LeakyRelu<alpha: float = @a>(x)  y = Clip(t, low) }""",
}
FALLBACK = {
    "determinant": "(float[2,2] x) => (float y) { a = Neg(x)  y = Det(a) }",
    "vendor_operator": "(float[2,2] x) => (float[2,2] y) { y = com.microsoft.Inverse(x) }",
    "varying_inside": """(float[5] x) => (float[1] y) <float zero = {0}> {
        up = Greater(x, zero)  kept = Compress(x, up)  y = ReduceSum(kept) }""",
    "branch": """(float[1] x) => (float[1] y) <float zero = {0}, float[1] w = {3}> { up = Greater(x, zero)
        y = If(up) <then_branch = a () => (float[1] t) { t = Mul(x, w) },
                    else_branch = b () => (float[1] e) { e = Abs(x) }> }""",
}
OTHER = {
    "varying_output": "(float[5] x) => (int64[1,?] y) { y = NonZero(x) }",
    "varying_input": "(float[1,steps] x) => (float[1,steps] y) { y = Neg(x) }",
    "unknown_operator": "(float[2] x) => (float[2] y) { y = local.Levitate(x) }",
    "unknown_attribute": "(float[2] x) => (float[2] y) { y = Relu<ceiling=6.0>(x) }",
    "recursive": """(float[2] x) => (float[2] y) { y = local.Again(x) }
        <domain: "local", opset_import: ["local" : 1]> Again(x) => (y) { y = local.Again(x) }""",
    "vast_tick": """(float[1] x) => (float[?] y) <int64[1] size = {268435456}> { y = Expand(x, size) }""",
    "long_recurrence": """(float[300000,1,1] x) => (float[?,1,1,1] y) <float[1,1,1] w = {1}> {
        y = RNN<hidden_size=1>(x, w, w) }""",
    "lookup": """(int64[1] i, int64[1] d) => (float[1] y, int64[1] q) <float[3] table = {10, 20, 30}> {
        y = Gather(table, i)  q = Div(i, d) }""",
    "accumulate": """(float[batch,2] x, float[1,batch,2] h_in) => (float[1,batch,2] h_out) { h_out = Add(h_in, x) }""",
    "swap": "(float[1] x, float[1] a, float[1] b) => (float[1] c, float[1] d) { c = Add(b, x)  d = Identity(a) }",
    "activations": """(float[256] x) => (float[256] Exp, float[256] Elu, float[256] Sigmoid, float[256] Silu,
        float[256] Tanh, float[256] Erf, float[256] Gelu, float[256] Softplus, float[256] Relu) {
        Exp = Exp(x)  Elu = Elu(x)  Sigmoid = Sigmoid(x)  Silu = Mul(x, Sigmoid)  Tanh = Tanh(x)  Erf = Erf(x)
        Gelu = Gelu(x)  Softplus = Softplus(x)  Relu = Relu(x) }""",
    "moving_slice": """(float[5] x, int64[1] i) => (float[?] y) <int64[1] two = {2}> {
        end = Add(i, two)  y = Slice(x, i, end) }""",
    "scale": "(float[1] x) => (float[1] y) <float big = {1e30}> { y = Mul(x, big) }",
}


def sample(model: onnx.ModelProto, random: np.random.Generator) -> dict:
    weights = {tensor.name for tensor in model.graph.initializer}
    shapes = {
        value.name: [dim.dim_value or 1 for dim in value.type.tensor_type.shape.dim] for value in model.graph.input
    }
    return {
        name: np.asarray(random.normal(size=shape), np.float32) for name, shape in shapes.items() if name not in weights
    }


out, random = Path(sys.argv[1]), np.random.default_rng(0)
for group, models in {"native": NATIVE, "fallback": FALLBACK}.items():
    for name, text in models.items():
        model = parser.parse_model(f"{HEADER} {name} {text}")
        ticks = cases.run_in_onnxruntime(model, [sample(model, random) for _ in range(8)])
        external = name == "external_weights"
        if external:
            model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([[1, 2], [3, 4]]), "w"))
        cases.write(
            out / group / name, model, ticks, save_as_external_data=external, location="w.bin", size_threshold=0
        )
for name, text in OTHER.items():
    onnx.save(parser.parse_model(f"{HEADER} {name} {text}"), out / f"{name}.onnx")

# warp_robot's first node, with an operator on each side of its segment that changes nothing but is not lowered.
model = onnx.load(Path(__file__).parents[1] / "data/warp_robot/preprocess.onnx")
segment, concat = model.graph.node
for name, reader in [(segment.input[0], segment), (concat.input[0], concat)]:
    unusual = {"coordinate_transformation_mode": "half_pixel_symmetric"}
    model.graph.node.append(onnx.helper.make_node("Resize", [name, "", "one"], [f"{name}_resized"], **unusual))
    reader.input[0] = f"{name}_resized"
model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1]), "one"))
onnx.save(model, out / "around_segment.onnx")
