"""Exports programs.py as PT2 archives, each with a trace of eager torch.

make_fixtures.py [--all-dialects] FOLDER [PROGRAM ...]
"""

import argparse
import copy
import inspect
import io
import json
import zipfile
from pathlib import Path
from typing import Any

import torch
from programs import INPUTS, PROGRAMS, Attention, Batched
from safetensors.numpy import save_file

TICKS = 3
# Each dialect says whether Dynamo traces the program, and whether it is then decomposed to core ATen.
DIALECTS = {"": (False, False), "_core": (False, True), "_strict": (True, False), "_strict_core": (True, True)}


def without_notes(item: Any) -> Any:
    """Drops the nodes' metadata, which holds stack traces."""
    if isinstance(item, dict):
        return {key: {} if key == "metadata" else without_notes(value) for key, value in item.items()}
    return [without_notes(value) for value in item] if isinstance(item, list) else item


def save_compactly(program: torch.export.ExportedProgram, path: Path) -> None:
    saved = io.BytesIO()
    torch.export.save(program, saved)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            data = source.read(name)
            if name.endswith("models/model.json"):
                data = json.dumps(without_notes(json.loads(data))).encode()
            if "sample_inputs" not in name and "serialization_id" not in name:
                target.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, 9)


def export(kind: type[torch.nn.Module], path: Path, strict: bool, decompose: bool) -> None:
    torch.manual_seed(1)
    module = kind().eval()
    names = list(inspect.signature(module.forward).parameters)
    ticks = [{name: INPUTS[name]() for name in names} for _ in range(TICKS)]
    shapes = [{0: torch.export.Dim("batch", max=8)}] * len(names) if kind is Batched else None
    program = torch.export.export(copy.deepcopy(module), tuple(ticks[0].values()), dynamic_shapes=shapes, strict=strict)
    program = program.run_decompositions() if decompose else program
    save_compactly(program, path.with_suffix(".pt2"))
    for tick in ticks:
        results = [result.detach().clone() for result in module(**tick)]
        tick.update(zip(program.graph_signature.user_outputs, results, strict=True))
    trace = {name: torch.stack([tick[name] for tick in ticks]).contiguous().numpy() for name in ticks[0]}
    save_file(trace, path.with_suffix(".safetensors"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all-dialects", action="store_true", help="also export with strict=True")
    parser.add_argument("folder", type=Path)
    parser.add_argument("programs", nargs="*")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    torch.set_grad_enabled(False)
    for kind in PROGRAMS:
        name = kind.__name__.lower()
        if not arguments.programs or name in arguments.programs:
            # Only attention has operators of its own in a strict export.
            count = 4 if arguments.all_dialects else 3 if kind is Attention else 2
            for suffix, dialect in list(DIALECTS.items())[:count]:
                export(kind, arguments.folder / f"{name}{suffix}", *dialect)


if __name__ == "__main__":
    main()
