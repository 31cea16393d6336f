"""Lets LEAPP export CUDA Warp segments on a machine that has no GPU.

LEAPP captures on the CPU device. When it saves a segment, Warp's own compiler builds
the same modules to PTX (sm_75, as LEAPP asks on a GPU) and Warp's own writer stores the
capture as a CUDA one. Only the launch geometry, which a CPU capture leaves empty, is
filled in here: a launch's own block_dim and max_blocks are lost, and a tiled kernel that
reads its lane from wp.tid() is saved with the wrong shape.
"""

import ctypes
import json
import os
import struct
import tempfile
from pathlib import Path

import warp as wp

ARCH = 75
DEFAULT_BLOCK_DIM = 256
OPERATIONS_SECTION = 3
OP_LAUNCH, OP_IF, OP_WHILE = 1, 7, 8
LAUNCH_SIZE_AT, LAUNCH_KEY_LEN_AT, LAUNCH_FIXED_BYTES = 28, 64, 80
COND_BRANCHES_AT, COND_FIXED_BYTES = 24, 40

# Kernel key -> threads per block, for kernels launched with wp.launch_tiled.
tiled_kernels: dict[str, int] = {}


def install() -> None:
    """Call before the first leapp.start()."""
    wp.init()
    # LEAPP only checks that this file exists; nothing loads it without validation.
    os.environ["LEAPP_WARP_ONNX_CUSTOM_OP_LIBRARY"] = __file__

    from leapp.backends.exported_program_backend import ExportedProgramExportBackend
    from leapp.leapp_graph import warp_op
    from leapp.leapp_graph.datatypes.warp import cupti_oracle

    cupti_oracle.CUPTI_AVAILABLE = True
    cupti_oracle.WarpCudaOracle.start = lambda self: None
    warp_op.WarpOp.__init__.__kwdefaults__["device"] = "cpu"
    ExportedProgramExportBackend._load_warp_runtime = staticmethod(lambda program: None)

    # A CUDA capture stores only the size of arrays that were allocated inside it.
    allocate = wp.array._init_new

    def allocate_and_mark(array, *args, **kwargs):
        allocate(array, *args, **kwargs)
        if array.ptr:  # or the saved region would hold this process's heap bytes
            ctypes.memset(array.ptr, 0xA5, array.capacity)
        array._made_in_capture = wp._src.context._get_apic_capture_for_device(array.device) is not None

    wp.array._init_new = allocate_and_mark

    save_for_cpu = wp.capture_save
    wp.capture_save = lambda graph, path, **arrays: _save_for_cuda(save_for_cpu, graph, path, arrays)


def _save_for_cuda(save, graph, path, arrays) -> None:
    capture = graph._apic_capture
    geometry = {}
    for module_hash, info in capture.collected_modules.items():
        records = [k for k in capture.collected_kernels.values() if k["module_hash"] == module_hash]
        geometry |= _swap_in_ptx(info, records)

    core = wp._src.context.runtime.core
    transient = {region_id for region_id, _, _, base in capture._regions.values() if _made_in_capture(base)}
    register_module, register_region, state_save = (
        core.wp_apic_register_module,
        core.wp_apic_register_memory_region,
        core.wp_apic_state_save,
    )
    core.wp_apic_register_module = lambda *args: register_module(*args[:-1], ARCH)
    core.wp_apic_state_save = lambda state, file, _arch, *rest: state_save(state, file, ARCH, *rest)
    core.wp_apic_register_memory_region = lambda state, region, size, item, data: register_region(
        state, region, size, item, None if region in transient else data
    )
    try:
        save(graph, path, **arrays)
    finally:
        core.wp_apic_register_module = register_module
        core.wp_apic_register_memory_region = register_region
        core.wp_apic_state_save = state_save
    _fill_launch_geometry(Path(path + ".wrp"), geometry)


def _made_in_capture(array) -> bool:
    return getattr(array, "_made_in_capture", False)


def _swap_in_ptx(info, records) -> dict[str, tuple[int, int, int]]:
    """Points one module's records at its PTX; returns (block, shared bytes, grid stride) by kernel."""
    module = wp.get_module(info["module_name"])
    block_dim = max(tiled_kernels.get(r["kernel_key"], 0) for r in records) or DEFAULT_BLOCK_DIM
    cpu_block_dim = module.options["block_dim"]
    module.options["block_dim"] = block_dim
    folder = Path(tempfile.mkdtemp())
    wp.compile_aot_module(module, arch=ARCH, module_dir=folder, use_ptx=True)
    module.options["block_dim"] = cpu_block_dim

    (ptx,) = folder.glob("*.ptx")
    (meta,) = folder.glob("*.meta")
    shared_bytes = json.loads(meta.read_text())
    info["binary_path"], info["binary_filename"] = str(ptx), ptx.name

    geometry = {}
    for record in records:
        key = record["kernel_key"]
        for direction in ("forward", "backward"):
            if not record[f"{direction}_name"]:
                continue
            name = record[f"{direction}_name"].replace("_cpu_", "_cuda_kernel_")
            assert f".entry {name}(" in ptx.read_text(), f"{name} is not in {ptx.name}"
            record[f"{direction}_name"] = name
            record[f"{direction}_smem_bytes"] = shared_bytes[f"{name}_smem_bytes"]
        record["block_dim"] = block_dim
        geometry[key] = (block_dim, record["forward_smem_bytes"], int(module.kernels[key].grid_stride is not False))
    return geometry


def _fill_launch_geometry(wrp: Path, geometry) -> None:
    data = bytearray(wrp.read_bytes())
    sections, table = struct.unpack_from("<IQ", data, 12)
    for entry in range(sections):
        kind, _, offset, size, _ = struct.unpack_from("<IIQQQ", data, table + 32 * entry)
        if kind == OPERATIONS_SECTION:
            _fill_stream(data, offset + 4, offset + size, geometry)
    wrp.write_bytes(data)


def _fill_stream(data: bytearray, at: int, end: int, geometry) -> None:
    while at < end:
        kind, length = struct.unpack_from("<II", data, at)
        if kind == OP_LAUNCH:
            (key_length,) = struct.unpack_from("<H", data, at + LAUNCH_KEY_LEN_AT)
            key = data[at + LAUNCH_FIXED_BYTES :][:key_length].decode()
            block_dim, shared_bytes, grid_stride = geometry[key]
            (threads,) = struct.unpack_from("<Q", data, at + LAUNCH_SIZE_AT)
            if key in tiled_kernels:
                threads *= block_dim
            fields = (threads, threads, 0, block_dim, shared_bytes, grid_stride)
            struct.pack_into("<QQiiii", data, at + LAUNCH_SIZE_AT, *fields)
        elif kind in (OP_IF, OP_WHILE):
            _fill_stream(data, at + COND_FIXED_BYTES, at + length, geometry)
        at += length
