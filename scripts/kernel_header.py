"""Prints the C++ header of the CUDA kernels, made from the Rust declarations that they share with the host."""

import re
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent / "src"
RECORDS = "backend/cuda/records.rs"
ENUMS = {
    "error.rs": ["Status"],
    "tensor/dtype.rs": ["DType"],
    "graph/node.rs": ["Unary", "Binary", "Comparison"],
    "instance/fault.rs": ["Cause"],
    "instance/guards/mod.rs": ["Action"],
    "instance/interlock.rs": ["Origin"],
    "instance/pace.rs": ["Playback"],
    RECORDS: ["Kind", "Function", "Operand", "Reduction", "FailureKind"],
}
PREAMBLE = """#pragma once
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;
using Address = u64;
template <class T> using Pointer = T*;
template <class T, int N> using Array = T[N];"""


def code(file: str) -> str:
    """A file's text, without comments and attributes."""
    return re.sub(r"//.*|/\*.*?\*/|#\[.*\]", "", (SOURCE / file).read_text())


def main() -> None:
    print(PREAMBLE)
    for file, names in ENUMS.items():
        variants = dict(re.findall(r"enum (\w+) \{(.*?)\}", code(file), re.DOTALL))
        for name in names:
            print(f"namespace {name} {{ enum : u32 {{ {' '.join(variants[name].split())} }}; }}")
    for name, kind, value in re.findall(r"pub const (\w+): (\w+) = (\w+);", code(RECORDS)):
        print(f"constexpr {kind} {name} = {value};")
    for name, body in re.findall(r"^ +struct (\w+) \{(.*?)\}", code(RECORDS), re.DOTALL | re.MULTILINE):
        fields = re.findall(r"(\w+): (\w+(?:<.*?>)?)", body)
        print(f"struct {name} {{ {' '.join(f'{kind} {field};' for field, kind in fields)} }};")


if __name__ == "__main__":
    main()
