"""Four constrained design problems on parameters. The first outputs are to be minimised."""

import dataclasses
from collections.abc import Callable

import numpy as np

# Density in kg/m³, Young's modulus and yield strength in MPa.
MATERIALS = {
    "aluminium": (2700, 69e3, 240),
    "steel": (7850, 205e3, 690),
    "titanium": (4430, 114e3, 830),
}


@dataclasses.dataclass(frozen=True)
class ConstrainedProblem:
    compute_outputs: Callable  # from one array for each parameter to a list of outputs
    bounds: dict
    upper_limits: dict[int, float]  # by output index
    reference_point: tuple[float, ...] = ()  # of the hypervolume, with two objectives

    @property
    def objective_count(self):
        return len(self.reference_point) or 1

    def simulate(self, x):
        columns = [x[name].to_numpy() for name in x] if hasattr(x, "iloc") else x.T
        return np.column_stack(self.compute_outputs(*columns))

    def compute_loss(self, y):
        """Return the least feasible objective, or the negative hypervolume of two objectives."""
        y = y[(y[:, [*self.upper_limits]] <= [*self.upper_limits.values()]).all(axis=1)]
        if not self.reference_point:
            return y[:, 0].min(initial=np.inf)
        first, second = np.minimum(y[np.argsort(y[:, 0]), :2], self.reference_point).T
        widths = np.diff(first, append=self.reference_point[0])
        return widths @ (np.minimum.accumulate(second) - self.reference_point[1])


def compute_welded_beam(weld, length, height, width):
    """Return the cost, shear stress, bending stress, deflection and load over buckling load."""
    radius, direct = np.hypot(length, weld + height) / 2, 6000 / (2**0.5 * weld * length)
    inertia = 2 * 2**0.5 * weld * length * (length**2 / 12 + (weld + height) ** 2 / 4)
    torsion = 6000 * (14 + length / 2) * radius / inertia
    shear = np.sqrt(direct**2 + direct * torsion * length / radius + torsion**2)
    buckling = 102372.4 * height * width**3 * (1 - 0.0282346 * height)
    cost = 1.10471 * weld**2 * length + 0.04811 * height * width * (14 + length)
    return cost, shear, 504000 / (width * height**2), 2.1952 / (width * height**3), 6000 / buckling


def compute_gramacy(a, b):
    wave = 1.5 - a - 2 * b - 0.5 * np.sin(2 * np.pi * (a**2 - 2 * b))
    return a + b, wave, a**2 + b**2 - 1.5


def compute_box_beam(width, height, wall, material):
    """Return the mass, stress over strength, deflection and stress over wall buckling stress.

    The beam is a cantilever of 1 m with 5 kN at its tip. Lengths are in mm.
    """
    density, modulus, strength = np.array([MATERIALS[name] for name in material]).T
    inner_width, inner_height = width - 2 * wall, height - 2 * wall
    inertia = (width * height**3 - inner_width * inner_height**3) / 12
    stress, mass = (
        5e6 * height / 2 / inertia,
        density * (width * height - inner_width * inner_height),
    )
    buckling = 3.6 * modulus * wall**2 / (width**2 + height**2 / 6)
    return mass / 1e6, stress / strength, 5e12 / (3 * modulus * inertia), stress / buckling


def compute_branin_currin(a, b):
    u, v = 15 * a - 5, 15 * b
    branin = (v - 5.1 / (4 * np.pi**2) * u**2 + 5 / np.pi * u - 6) ** 2
    branin += 10 * (1 - 1 / (8 * np.pi)) * np.cos(u) + 10
    currin = np.polyval([2300, 1900, 2092, 60], a) / np.polyval([100, 500, 4, 20], a)
    currin *= 1 - np.exp(-0.5 / np.maximum(b, 1e-12))
    return branin, currin, (u - 2.5) ** 2 + (v - 7.5) ** 2


PROBLEMS = {
    "welded_beam": ConstrainedProblem(
        compute_welded_beam,
        {"weld": (0.125, 2), "length": (0.1, 10), "height": (0.1, 10), "width": (0.1, 2)},
        {1: 13600, 2: 30000, 3: 0.25, 4: 1},
    ),
    "gramacy": ConstrainedProblem(compute_gramacy, {"a": (0, 1), "b": (0, 1)}, {1: 0, 2: 0}),
    "box_beam": ConstrainedProblem(
        compute_box_beam,
        {"width": (20, 100), "height": (30, 150), "wall": (0.5, 6), "material": [*MATERIALS]},
        {1: 0.67, 2: 12, 3: 0.5},
    ),
    "branin_currin": ConstrainedProblem(
        compute_branin_currin, {"a": (0, 1), "b": (0, 1)}, {2: 50}, reference_point=(80, 12)
    ),
}
