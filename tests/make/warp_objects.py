"""Pipelines with meshes and sparse matrices. Each trace is what Warp computes on the CPU.

python make.py warp_objects ../data
"""

import numpy as np
import torch
import warp as wp
import warp.sparse
from warp_cases import Segment, float_table, floats, vector_at


def ball(centre, radius, **options) -> wp.Mesh:
    """A bumpy, closed ball whose faces point outwards, and which spins."""
    rings, around = 9, 12
    polar, azimuth = np.meshgrid(np.linspace(0, np.pi, rings), np.arange(around) * 2 * np.pi / around, indexing="ij")
    directions = np.stack([np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar)], -1)
    points = (directions * radius * (1 + 0.1 * np.sin(3 * azimuth) * np.sin(polar))[..., None]).reshape(-1, 3)
    grid = np.arange(rings * around).reshape(rings, around)
    grid[0], grid[-1] = grid[0, 0], grid[-1, 0]
    turned = np.roll(grid, -1, 1)
    faces = np.stack([grid[:-1], grid[1:], turned[1:], grid[:-1], turned[1:], turned[:-1]], -1).reshape(-1, 3)
    faces = faces[[len(set(face)) == 3 for face in faces]]
    points, velocities = (wp.array(it, dtype=wp.vec3) for it in (points + centre, np.cross([0, 0, 1], points)))
    return wp.Mesh(points, wp.array(faces.ravel(), dtype=int), velocities, **options)


@wp.struct
class Scene:
    first: wp.handle
    all: wp.array(dtype=wp.handle)


@wp.kernel(module="meshes")
def speed_up(velocities: wp.array(dtype=wp.vec3), x: float_table):
    velocities[wp.tid()] = wp.vec3(x[0, 0], x[0, 1], float(wp.tid()) / 100.0)


@wp.kernel(module="meshes")
def cast_rays(scene: Scene, x: float_table, out: float_table):
    i = wp.tid()
    mesh, start = scene.all[i % 2], 3.0 * wp.normalize(vector_at(x, i, 0))
    hit = wp.mesh_query_ray(mesh, start, wp.normalize(0.3 * vector_at(x, i, 3) - start), 10.0)
    out[i, 0] = -1.0
    out[i, 1] = 0.0
    if hit.result:
        out[i, 0] = hit.t
        out[i, 1] = wp.dot(wp.mesh_eval_velocity(mesh, hit.face, hit.u, hit.v), wp.vec3(1.0, 2.0, 3.0))


@wp.kernel(module="meshes")
def probe(mesh: wp.handle, scene: Scene, x: float_table, out: float_table):
    i = wp.tid()
    point = 0.6 * vector_at(x, i, 0)
    near = wp.mesh_query_point_sign_normal(mesh, point, 10.0)
    out[i, 2] = near.sign * wp.length(wp.mesh_eval_position(mesh, near.face, near.u, near.v) - point)
    # So strict a threshold needs the higher terms of each node's expansion.
    threshold = wp.where(near.sign < 0.0, 0.975, 0.025)
    out[i, 3] = wp.mesh_query_point_sign_winding_number(mesh, point, 10.0, 2.0, threshold).sign
    total = wp.int32(0)
    for face in wp.mesh_query_aabb(scene.first, point - wp.vec3(0.3), point + wp.vec3(0.3)):
        total += face
    out[i, 4] = float(total)


class Meshes(Segment):
    """Ids as an argument, in a struct and in an array. A kernel writes one mesh's velocities."""

    def build(self):
        self.meshes = [ball([0, 0, 0], 1.0, support_winding_number=True), ball([0.2, 0, 0.1], 0.7)]
        self.scene = Scene()
        self.scene.first = self.meshes[1].id
        self.scene.all = wp.array([mesh.id for mesh in self.meshes], dtype=wp.handle)

    def draw(self):
        return {"x": torch.randn(40, 6)}

    def record(self, x):
        out, velocities = wp.empty((40, 5)), self.meshes[1].velocities
        wp.launch(speed_up, dim=len(velocities), inputs=[velocities, x])
        wp.launch(cast_rays, dim=40, inputs=[self.scene, x, out])
        wp.launch(probe, dim=40, inputs=[self.meshes[0].id, self.scene, x, out])
        return {"out": out}


@wp.kernel(module="sparse")
def fold_columns(columns: wp.array(dtype=int), values: floats):
    """Leaves rows unsorted, with columns that repeat or are absent, and with zeros."""
    i = wp.tid()
    if columns[i] >= 0:
        columns[i] = (columns[i] * 3) % 5 - 1
        values[i] = wp.where(values[i] > 1.0, 0.0, values[i])


class Sparse(Segment):
    """Triplets that repeat, are zero or lie outside; then both kinds of transpose and of compression."""

    def reset(self):
        self.matrix, self.turned = (wp.sparse.bsr_zeros(*shape, float, nnz_capacity=30) for shape in [(6, 8), (8, 6)])
        self.padded = wp.sparse.bsr_zeros(8, 6, float, topology="padded", row_capacity=3)

    def draw(self):
        rows, columns = (torch.randint(-1, size + 1, (30,), dtype=torch.int32) for size in (6, 8))
        return {"rows": rows, "columns": columns, "values": torch.randn(30).round(decimals=0), "x": torch.randn(8)}

    def record(self, rows, columns, values, x):
        results = {name: wp.zeros(size) for name, size in [("a", 6), ("b", 8), ("c", 8), ("d", 6), ("e", 8)]}
        wp.sparse.bsr_set_from_triplets(self.matrix, rows, columns, values)
        wp.sparse.bsr_mv(self.matrix, x, results["a"])
        wp.sparse.bsr_set_transpose(self.turned, self.matrix)
        wp.sparse.bsr_mv(self.turned, results["a"], results["b"])
        wp.sparse.bsr_set_transpose(self.padded, self.matrix, topology="padded")
        wp.sparse.bsr_mv(self.padded, results["a"], results["c"])
        for matrix, topology, given, name in [
            (self.matrix, "compact", x, "d"),
            (self.padded, "padded", results["a"], "e"),
        ]:
            wp.launch(fold_columns, dim=24, inputs=[matrix.columns, matrix.values])
            wp.sparse.bsr_compress(matrix, inplace=True, topology=topology)
            wp.sparse.bsr_mv(matrix, given, results[name])
        return results


CASES = {"warp_meshes": Meshes, "warp_sparse": Sparse}
