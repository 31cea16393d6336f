"""Saves scripts.py, and the traces of ../pt2/programs.py, as TorchScript. It needs torch 2.7.

make_fixtures.py FOLDER
"""

import inspect
import io
import sys
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.numpy import save_file

import scripts

sys.path.append(str(Path(__file__).parent.parent / "pt2"))
import programs

TICKS = 4


def save(module: torch.jit.ScriptModule, path: Path) -> None:
    """Leaves out the debugging records, which hold paths."""
    saved = io.BytesIO()
    torch.jit.save(module, saved)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            if not name.endswith(("debug_pkl", "serialization_id")):
                target.writestr(zipfile.ZipInfo(name), source.read(name), zipfile.ZIP_DEFLATED, 9)


def save_trace(path: Path, draw: dict[str, Callable[[], torch.Tensor]]) -> None:
    """What torch computes from the saved file."""
    module, ticks = torch.jit.load(path), []
    for _ in range(TICKS):
        tick = {name: value() for name, value in draw.items()}
        result = module(*(value.clone() for value in tick.values()))
        if isinstance(result, tuple | list):
            result = {f"output_{position}": item for position, item in enumerate(result)}
        named = result if isinstance(result, dict) else {"output": result}
        ticks.append(tick | {name: value.clone() for name, value in named.items()})
    trace = {name: torch.stack([tick[name] for tick in ticks]).contiguous().numpy() for name in ticks[0]}
    save_file(trace, path.with_suffix(".safetensors"))


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    torch.set_grad_enabled(False)
    warnings.simplefilter("ignore")
    # Once it is optimised, a module forgets some of its writes.
    torch._C._set_graph_executor_optimize(False)
    for kind in scripts.VERIFIED + scripts.OTHERS:
        torch.manual_seed(1)
        module, path = kind().eval(), folder / f"scripted_{kind.__name__.lower()}.pt"
        save(torch.jit.script(module), path)
        if kind is scripts.Twin:
            torch.onnx.export(module, (torch.ones(1, 6),), path.with_suffix(".onnx"), input_names=["obs"])
        if kind in scripts.VERIFIED:
            shapes = {name: scripts.INPUTS.get(name) for name in inspect.signature(module.forward).parameters}
            save_trace(path, {name: lambda shape=shape: torch.randn(shape) for name, shape in shapes.items() if shape})
    save(torch.jit.script(scripts.Walker()), folder / "scripted_training.pt")

    # A trace cannot hold torch.cond, nor assign to a buffer.
    for kind in [kind for kind in programs.PROGRAMS if kind not in (programs.Control, programs.State)]:
        torch.manual_seed(1)
        module, path = kind().eval(), folder / f"traced_{kind.__name__.lower()}.pt"
        draw = {name: programs.INPUTS[name] for name in inspect.signature(module.forward).parameters}
        save(torch.jit.trace(module, tuple(value() for value in draw.values()), check_trace=False, strict=False), path)
        save_trace(path, draw)


if __name__ == "__main__":
    main()
