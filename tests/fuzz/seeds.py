"""Fills corpus/TARGET with first inputs, from the repository's pipelines and ONNX's node tests."""

import re
import struct
import zipfile
from pathlib import Path

import onnx

HERE = Path(__file__).parent
DATA = HERE.parent / "data"


def save(target: str, name: str, data: bytes) -> None:
    (HERE / "corpus" / target).mkdir(parents=True, exist_ok=True)
    (HERE / "corpus" / target / name).write_bytes(data)


def loose(files: list[tuple[bytes, bytes]]) -> bytes:
    return b"\n--next--\n".join(part for file in files for part in file)


def unpack(archive: bytes) -> list[tuple[bytes, bytes]]:
    files, at = [], 12
    while at < len(archive):
        (name_length,) = struct.unpack_from("<I", archive, at)
        (length,) = struct.unpack_from("<Q", archive, at + 4 + name_length)
        start = at + 12 + name_length
        name, contents = archive[at + 4 : start - 8], archive[start : start + length]
        # Backward kernels are never read, so mutating them is wasted.
        files.append((name, re.sub(rb"\.visible \.entry \w+_backward\(.*?\n}\n", b"", contents, flags=re.DOTALL)))
        at = start + length
    return files


for path in DATA.glob("*/*.yaml"):
    save("description", path.name, path.read_bytes().replace(b"sum:", b"sum_before:"))
for path in DATA.glob("tiny/*"):
    if path.suffix not in (".onnx", ".yaml"):
        save("replay", path.name, path.read_bytes())
for number, path in enumerate(DATA.glob("deployments/**/*.yaml")):
    save("recipe", str(number), path.read_bytes())
ROBOT = """joints: [hip, knee, ankle, wheel]
start: walk
on_fault: damp
feeds: {slow: {pipeline: own, rate: 10}}
modes:
  damp: {damping: 2}
  stand: {pose: {hip: 1, others: 0}, kp: 40, kd: [1, 2, 3, 4], seconds: 1, then: walk}
  walk: {policy: own, from: [stand], inputs: {height: [1, 2], joint_pos: slow/joint_targets}}
guards: {max_tilt: 1.0, inputs: {joint_vel: {highest: 9}}, outputs: {joint_targets: {max_rate: 2, blend: 1}}}
"""
save("robot", "robot.yaml", ROBOT.encode())
for target, pattern in [("pt2", "**/*.pt2"), ("torchscript", "**/*.pt")]:
    for number, path in enumerate(DATA.glob(pattern)):
        with zipfile.ZipFile(path) as archive:
            save(target, str(number), loose([(name.encode(), archive.read(name)) for name in archive.namelist()]))
for number, path in enumerate(DATA.glob("**/*.onnx")):
    graph = onnx.load(path).graph
    weights = {tensor.name: tensor.raw_data for tensor in graph.initializer}
    for position, node in enumerate(graph.node):
        if node.op_type == "WrpRunner":
            files = [(b"metadata", node.attribute[0].s), *unpack(weights[node.input[-1]])]
            save("segment", f"{number}_{position}", loose(files))
for test in (Path(onnx.__file__).parent / "backend/test/data/node").iterdir():
    model = onnx.load(test / "model.onnx")
    # Shapes and axes only lower as constants.
    for position, declared in list(enumerate(model.graph.input))[1:]:
        if declared.type.tensor_type.elem_type == onnx.TensorProto.INT64:
            model.graph.initializer.append(onnx.load_tensor(test / f"test_data_set_0/input_{position}.pb"))
            model.graph.initializer[-1].name = declared.name
    if model.ByteSize() < 3000:
        save("onnx", test.name, model.SerializeToString())
