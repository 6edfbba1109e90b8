"""Solves the jobs of a JSON file with MPB. Run by a Python that has pymeep: INPUT OUTPUT."""

import json
import sys
import time
from pathlib import Path

import meep
import numpy as np
from meep import mpb


def solve_pixels(eps, k_points, n_bands):
    """TM frequencies (k, band), velocities (k, band, 2), and the CPU seconds that MPB took."""
    size = len(eps)

    def nearest_pixel(point):
        ix, iy = (round((position + 0.5) * size) % size for position in (point.x, point.y))
        return meep.Medium(epsilon=eps[ix][iy])

    solver = mpb.ModeSolver(
        geometry_lattice=meep.Lattice(size=meep.Vector3(1, 1)),
        default_material=nearest_pixel,
        k_points=[meep.Vector3(*k) for k in k_points],
        resolution=size,
        mesh_size=1,
        num_bands=n_bands,
    )
    velocities = []
    start = time.process_time()
    solver.run_tm(lambda s: velocities.append([(v.x, v.y) for v in s.compute_group_velocities()]))
    return solver.all_freqs, velocities, time.process_time() - start


def solve_shapes(crystal, polarization, k_points, n_bands, resolution, tolerance):
    """Frequencies (k, band) of exact shapes, which MPB smooths itself, and its CPU seconds."""
    vectors = np.array(crystal["lattice"])
    lengths = np.hypot(*vectors.T)
    first, second = (meep.Vector3(*vector) for vector in vectors)
    lattice = meep.Lattice(size=meep.Vector3(*lengths), basis1=first, basis2=second)

    def along_lattice(*cartesian):
        return meep.Vector3(*(cartesian @ np.linalg.inv(vectors) * lengths))

    def solid(kind, eps, widths, centre, angle):
        common = {"center": along_lattice(*centre), "material": meep.Medium(epsilon=eps)}
        if kind == "ellipse" and widths[0] == widths[1]:
            return meep.Cylinder(widths[0] / 2, **common)
        return {"ellipse": meep.Ellipsoid, "block": meep.Block}[kind](
            size=meep.Vector3(*widths, meep.inf),
            e1=along_lattice(np.cos(angle), np.sin(angle)),
            e2=along_lattice(-np.sin(angle), np.cos(angle)),
            **common,
        )

    solver = mpb.ModeSolver(
        geometry_lattice=lattice,
        geometry=[solid(*shape) for shape in crystal["shapes"]],
        default_material=meep.Medium(epsilon=crystal["background"]),
        k_points=[meep.Vector3(*k) for k in k_points @ vectors.T],
        resolution=resolution,
        num_bands=n_bands,
        tolerance=tolerance,
    )
    start = time.process_time()
    {"tm": solver.run_tm, "te": solver.run_te}[polarization]()
    return solver.all_freqs, time.process_time() - start


if __name__ == "__main__":
    meep.verbosity(0)
    jobs = json.loads(Path(sys.argv[1]).read_text())
    results = [(solve_pixels if "eps" in job else solve_shapes)(**job) for job in jobs]
    Path(sys.argv[2]).write_text(json.dumps(results, default=np.ndarray.tolist))
