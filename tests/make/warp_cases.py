"""Pipelines that range over Warp's built-in functions and recorded operations.

Each trace is what Warp computes on the CPU. To write them again, with leapp 0.7.2 and warp-lang 1.20.1:

    python make.py warp_cases ../data
"""

from typing import Any

import gpuless
import numpy as np
import torch
import warp as wp
from leapp import annotate

from pipeline import Pipeline

# Both only make the files larger.
wp.config.enable_backward = False
wp.config.enable_mathdx_gemm = False

floats = wp.array(dtype=float)
ints = wp.array(dtype=int)
float_table = wp.array2d(dtype=float)
long_table = wp.array2d(dtype=wp.int64)


class Segment(Pipeline):
    """One node, `warp`, that is one segment. `record` takes the inputs by name and returns the outputs by name."""

    uses_warp = True
    ticks = 6

    def draw(self) -> dict[str, torch.Tensor]:
        raise NotImplementedError

    def record(self, **inputs: wp.array) -> dict[str, wp.array]:
        raise NotImplementedError

    def sample(self):
        return {f"warp/{name}": value for name, value in self.draw().items()}

    def step(self, inputs):
        arrays = {port.removeprefix("warp/"): wp.array(value.numpy()) for port, value in inputs.items()}
        traced = annotate.input_tensors("warp", arrays)
        with annotate.warp_op("warp"):
            results = self.record(**dict(zip(arrays, traced if len(arrays) > 1 else [traced])))
        outputs = {name: wp.to_torch(array) for name, array in results.items()}
        annotate.output_tensors("warp", outputs, export_with=self.backend)
        return {f"warp/{name}": value for name, value in outputs.items()}


def rows(kernel, source, columns, dtype=float):
    """Launches a kernel that fills one row of a new table for each row of `source`."""
    table = wp.empty((source.shape[0], columns), dtype=dtype)
    wp.launch(kernel, dim=source.shape[0], inputs=[source, table])
    return table


@wp.func
def put(table: Any, row: int, column: int, values: Any):
    for k in range(len(values)):
        table[row, column + k] = values[k]


@wp.func
def vector_at(x: float_table, row: int, column: int):
    return wp.vec3(x[row, column], x[row, column + 1], x[row, column + 2])


@wp.kernel(module="geometry")
def matrices(x: float_table, out: float_table):
    i = wp.tid()
    a, b, c = vector_at(x, i, 0), vector_at(x, i, 3), vector_at(x, i, 6)
    m = wp.matrix_from_rows(a, b, c) + wp.diag(wp.vec3(5.0))
    put(out, i, 0, wp.inverse(m) * a)
    put(out, i, 3, wp.vec3(wp.determinant(m), wp.trace(m), wp.ddot(m, wp.outer(a, b))))
    q, r = wp.qr3(m)
    put(out, i, 6, (q * r) * b)
    vectors, values = wp.eig3(m + wp.transpose(m))
    put(out, i, 9, vectors * wp.cw_mul(values, wp.transpose(vectors) * c))
    big = wp.identity(4, dtype=float) * 6.0 + wp.outer(wp.vec4(a[0], a[1], a[2], 1.0), wp.vec4(b[0], b[1], b[2], 0.5))
    put(out, i, 12, wp.inverse(big)[i % 4])
    put(out, i, 16, wp.skew(a)[wp.argmax(b)] + wp.normalize(c))


@wp.kernel(module="geometry")
def transforms(x: float_table, out: float_table):
    i = wp.tid()
    a, b, c = vector_at(x, i, 0), vector_at(x, i, 3), vector_at(x, i, 6)
    p, q = wp.quat_rpy(a[0], a[1], a[2]), wp.quat_from_axis_angle(wp.normalize(b), c[0])
    pose = wp.transform(c, p) * wp.transform_inverse(wp.transform(a, q))
    put(out, i, 0, wp.transform_point(pose, b))
    put(out, i, 3, wp.quat_rotate(wp.quat_slerp(p, q, 0.3), a))
    put(out, i, 6, wp.quat_rotate(wp.quat_from_matrix(wp.quat_to_matrix(p)), b))
    twist, wrench = wp.spatial_vector(a, b), wp.spatial_vector(b, c)
    put(out, i, 9, wp.spatial_cross(twist, wrench) + wp.spatial_cross_dual(twist, wrench))
    put(out, i, 15, wp.spatial_adjoint(wp.quat_to_matrix(q), wp.skew(c)) * twist * wp.spatial_dot(twist, wrench))


@wp.kernel(module="geometry")
def noises(x: float_table, out: float_table):
    i = wp.tid()
    a = vector_at(x, i, 0) * 3.0
    state = wp.rand_init(7, i + int(wp.abs(x[i, 3]) * 1000.0))
    put(out, i, 0, wp.vec3(wp.noise(state, a[0]), wp.noise(state, a), wp.pnoise(state, wp.vec2(a[0], a[1]), 3, 4)))
    put(out, i, 3, wp.curlnoise(state, wp.vec2(a[1], a[2]), wp.uint32(2)))
    out[i, 5] = wp.randf(state, -2.0, 2.0)
    out[i, 6] = wp.randn(state)
    out[i, 7] = float(wp.randi(state, -50, 50))
    out[i, 8] = float(wp.poisson(state, 3.0))


class Geometry(Segment):
    """Matrices, transforms, spatial vectors, noise and random numbers."""

    def draw(self):
        return {"x": torch.randn(5, 9)}

    def record(self, x):
        return {"matrices": rows(matrices, x, 19), "transforms": rows(transforms, x, 21), "noises": rows(noises, x, 9)}


def integer_kernel(integer):
    def integers(n: long_table, out: long_table):
        i = wp.tid()
        a, b = integer(n[i, 0]), integer(n[i, 1])
        small = (b & integer(7)) + integer(1)
        out[i, 0] = wp.int64((a >> integer(4)) * small + (b >> integer(2)))
        out[i, 1] = wp.int64(a // small)
        out[i, 2] = wp.int64(a % small)
        out[i, 3] = wp.int64((a << (b & integer(7))) ^ ~(a >> (b & integer(7))))
        out[i, 4] = wp.int64(wp.clamp(a, wp.min(b, small), wp.max(b, small)) | wp.sign(a))
        out[i, 5] = wp.int64(wp.float64(a >> integer(5)) * wp.float64(0.25))

    return wp.Kernel(integers, key=f"integers_{integer.__name__}", module=wp.get_module("numbers"))


def float_kernel(real):
    def reals(x: float_table, out: wp.array2d(dtype=real)):
        i = wp.tid()
        a, b = real(x[i, 0]), real(x[i, 1])
        positive, unit = wp.abs(a) + real(0.25), wp.tanh(b) * real(0.9)
        out[i, 0] = wp.exp(a) + wp.log(positive) + wp.log10(positive) + wp.pow(positive, b)
        out[i, 1] = wp.asin(unit) + wp.atan2(a, b) + wp.tan(unit) + wp.sin(a * real(300.0))
        out[i, 2] = wp.sqrt(positive) + wp.cbrt(a) + wp.sinh(unit) + wp.erf(a)
        out[i, 3] = wp.round(a) + wp.rint(b) + wp.ceil(a * b) + wp.frac(b) + a % positive
        out[i, 4] = wp.where(wp.isfinite(a / wp.floor(b)), wp.smoothstep(real(-1.0), real(1.0), a), -b)

    return wp.Kernel(reals, key=f"reals_{real.__name__}", module=wp.get_module("numbers"))


@wp.kernel(module="numbers")
def halves(x: float_table, out: wp.array2d(dtype=wp.float16)):
    i = wp.tid()
    a, b = wp.float16(x[i, 0]), wp.float16(x[i, 1])
    out[i, 0] = a * b
    out[i, 1] = wp.max(a, b) / (wp.abs(b) + wp.float16(1.0))
    out[i, 2] = wp.float16(float(wp.bfloat16(x[i, 0]) * wp.bfloat16(x[i, 1])))
    out[i, 3] = a
    wp.atomic_add(out, i, 3, b)


INTEGERS = [wp.int8, wp.uint8, wp.int16, wp.uint16, wp.int32, wp.uint32, wp.int64, wp.uint64]
INTEGER_KERNELS = [integer_kernel(integer) for integer in INTEGERS]
FLOAT_KERNELS = {real: float_kernel(real) for real in (wp.float32, wp.float64)}


class Numbers(Segment):
    """Every integer width, and the elementary functions in each float type."""

    def draw(self):
        return {"n": torch.randint(-(2**62), 2**62, (4, 2)), "x": 2 * torch.randn(4, 2)}

    def record(self, n, x):
        outputs = {kernel.key: rows(kernel, n, 6, wp.int64) for kernel in INTEGER_KERNELS}
        outputs |= {kernel.key: rows(kernel, x, 5, real) for real, kernel in FLOAT_KERNELS.items()}
        return outputs | {"halves": rows(halves, x, 4, wp.float16)}


@wp.kernel(module="tiles")
def multiply_tiles(x: float_table, out: float_table):
    i = wp.tid()
    a = wp.tile_load(x, shape=(4, 12), offset=(4 * i, 0))
    product = wp.tile_zeros(shape=(4, 4), dtype=float)
    wp.tile_matmul(a, wp.tile_transpose(a), product)
    wp.tile_store(out, wp.tile_map(wp.sin, product), offset=(4 * i, 0))


@wp.kernel(module="tiles")
def order_tile(x: floats, keys_out: floats, order_out: ints, sums: floats, extremes: ints):
    keys = wp.tile_load(x, shape=96, storage="shared")
    order = wp.tile_arange(96, dtype=int, storage="shared")
    wp.tile_store(sums, wp.tile_scan_inclusive(keys))
    wp.tile_store(extremes, wp.tile_argmin(keys))
    wp.tile_store(extremes, wp.tile_argmax(keys), offset=1)
    wp.tile_sort(keys, order)
    wp.tile_store(keys_out, keys)
    wp.tile_store(order_out, order)


gpuless.tiled_kernels |= {multiply_tiles.key: 64, order_tile.key: 64}


class Tiles(Segment):
    """Tiles in shared memory: a product, a scan, reductions and a sort."""

    def draw(self):
        return {"x": torch.randn(8, 12), "keys": torch.randn(96)}

    def record(self, x, keys):
        product = wp.empty((8, 4), dtype=float)
        outputs = {"sorted": wp.empty(96), "order": wp.empty(96, dtype=int), "sums": wp.empty(96)}
        outputs["extremes"] = wp.empty(2, dtype=int)
        wp.launch_tiled(multiply_tiles, dim=[2], inputs=[x, product], block_dim=64)
        wp.launch_tiled(order_tile, dim=[1], inputs=[keys, *outputs.values()], block_dim=64)
        return outputs | {"product": product}


@wp.struct
class Picks:
    values: wp.indexedarray(dtype=float)
    scale: wp.vec2


@wp.kernel(module="arrays")
def spread(picks: Picks, x: floats, view: floats, out: wp.array4d(dtype=float)):
    i, j, k, m = wp.tid()
    out[i, j, k, m] = picks.values[k] * picks.scale[i] + view[j - 1] * x[m]


@wp.kernel(module="arrays", grid_stride=False)
def prepare(x: floats, keys: floats, ranks: wp.array(dtype=wp.int64), order: wp.array2d(dtype=int), bins: ints):
    i, j, k = wp.tid()
    n = 12 * i + 4 * j + k
    keys[n] = x[n]
    ranks[n] = wp.int64(x[n] * 1000.0)
    order[0, n] = n
    order[1, n] = n
    bins[n] = int(x[n])


@wp.kernel(module="arrays")
def claim(x: floats, flags: wp.array(dtype=wp.int8), filled: float_table, a: floats, b: floats, c: ints, d: ints):
    """LEAPP only exports an array that has met an input in a launch."""


class Arrays(Segment):
    """Launches in 3 and 4 dimensions, indexed arrays and views, and the operations that are not launches."""

    def build(self):
        self.picks = Picks()
        self.picks.values = wp.array(np.arange(8.0), dtype=float)[wp.array([6, 1, 3], dtype=int)]
        self.picks.scale = wp.vec2(0.5, -2.0)
        self.bounds = wp.array([0, 5, 5, 17, 22], dtype=int)
        self.chosen = wp.array([4, 0], dtype=int)

    def draw(self):
        return {"x": torch.randn(24)}

    def record(self, x):
        table, filled, flags = wp.empty((2, 4, 3, 2)), wp.empty((6, 4)), wp.empty(5, dtype=wp.int8)
        keys, ranks, order = wp.empty(48), wp.empty(48, dtype=wp.int64), wp.empty((2, 48), dtype=int)
        bins, run_values, run_lengths, before = (wp.empty(24, dtype=int) for _ in range(4))
        run_count, inner, sums = wp.empty(1, dtype=int), wp.empty(1), wp.empty(4)
        by_segment, by_rank, segments = wp.empty(24, dtype=int), wp.empty(24, dtype=int), wp.empty(24)

        wp.launch(spread, dim=table.shape, inputs=[self.picks, x, x[3:9], table])
        wp.launch(prepare, dim=(2, 3, 4), inputs=[x, keys, ranks, order, bins])
        wp.launch(claim, dim=1, inputs=[x, flags, filled, sums, segments, by_segment, by_rank])
        flags.fill_(-3)
        filled.fill_(1.5)
        filled[1::2, 1:3].fill_(-1.0)
        # Outside a branch, LEAPP trips over the calls that this fill makes.
        wp.capture_if(self.chosen, lambda: wp.indexedarray(filled, [self.chosen, None]).fill_(7.0))
        wp.utils.array_inner(keys, keys, out=inner, count=24)
        wp.utils.array_sum(filled, out=sums.reshape((1, 4)), axis=0)
        wp.utils.array_scan(bins, before, inclusive=False)
        wp.utils.segmented_sort_pairs(keys, order[0], 24, self.bounds)
        wp.utils.radix_sort_pairs(ranks, order[1], 24)
        run_values.zero_()
        run_lengths.zero_()
        wp.utils.runlength_encode(bins, run_values, run_lengths, run_count)
        wp.copy(segments, keys, count=24)
        wp.copy(by_segment, order[0], count=24)
        wp.copy(by_rank, order[1], count=24)
        names = "table filled flags inner sums before segments by_segment by_rank run_values run_lengths run_count"
        return {name: array for name, array in locals().items() if name in names.split()}


@wp.kernel(module="hazards")
def look_up(index: ints, position: floats, table: floats, count: ints, found: floats, ticks: ints):
    count[0] = count[0] + 1
    ticks[0] = count[0]
    found[0] = table[index[0]]
    found[1] = table[int(position[0])]


@wp.kernel(module="hazards")
def divide(operands: ints, results: ints):
    results[0] = operands[0] // operands[1]
    results[1] = operands[0] % operands[1]


@wp.kernel(module="hazards")
def halve(limits: floats, found: floats, unsettled: ints):
    value = limits[0]
    while value > 1.0:
        value = value * 0.5
    found[2] = value
    found[3] = limits[1]
    unsettled[0] = 1
    if limits[0] < 0.0:
        wp.printf("limit %.2f of %d is %s\n", limits[0], 2, "negative")
        print(wp.vec2(limits[0], 1e-6))


@wp.kernel(module="hazards")
def settle(found: floats, unsettled: ints):
    found[3] = found[3] * 0.5
    unsettled[0] = wp.where(found[3] > 1.0, 1, 0)


class Hazards(Segment):
    """Harmless on its trace. Other inputs give wild indices, endless loops, bad divisions and printing."""

    def reset(self):
        self.count = wp.zeros(1, dtype=int)
        self.table = wp.array([10.0, 20.0, 30.0, 40.0], dtype=float)

    def draw(self):
        return {
            "index": torch.randint(0, 4, (1,), dtype=torch.int32),
            "position": 4 * torch.rand(1),
            "operands": torch.randint(1, 100, (2,), dtype=torch.int32),
            "limits": 100 * torch.rand(2),
        }

    def record(self, index, position, operands, limits):
        found, results, ticks, unsettled = wp.empty(4), *(wp.empty(n, dtype=int) for n in (2, 1, 1))
        wp.launch(look_up, dim=1, inputs=[index, position, self.table, self.count, found, ticks])
        wp.launch(divide, dim=1, inputs=[operands, results])
        wp.launch(halve, dim=1, inputs=[limits, found, unsettled])
        wp.capture_while(unsettled, lambda: wp.launch(settle, dim=1, inputs=[found, unsettled]))
        return {"found": found, "results": results, "ticks": ticks}


CASES = {
    "warp_geometry": Geometry,
    "warp_numbers": Numbers,
    "warp_tile_algebra": Tiles,
    "warp_arrays": Arrays,
    "warp_hazards": Hazards,
}
