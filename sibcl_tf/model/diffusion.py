"""Features from steady diffusion with the input as the conductivity."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from keras import ops

from sibcl_tf.model.feature_extractors import FeatureExtractor, FeatureGroup
from sibcl_tf.networks.layers import pad_grid, slice_axis
from sibcl_tf.networks.resampling import resample_grid
from sibcl_tf.problems.array_type import component_axes, limit_grid_shape
from sibcl_tf.symmetry.symmetry import Tensor

CONTRASTS = (4, 1 / 4, 30, 1 / 30)
ITERATION_COUNT = 8
MAX_CELLS = {1: 256, 2: 64**2, 3: 12**3}


class DiffusionFeatures(FeatureExtractor, stored_name="Diffusion"):
    """Solves ∇·(κ∇v) = 0 across each axis and, unless all are periodic, with a unit source.

    For each contrast, the values are the logarithms of the effective conductivity and of the source
    problem's mean potential. The fields are the potentials minus the applied gradients.
    """

    def get_value_groups(self) -> list[FeatureGroup]:
        return [FeatureGroup("diffusion", ("tensor", *self._source_types), 1e-6)] * len(CONTRASTS)

    def get_field_groups(self) -> list[FeatureGroup]:
        return [FeatureGroup("diffusion", ("vector", *self._source_types), 1e-6)] * len(CONTRASTS)

    def extract(self, u: Tensor) -> tuple[Tensor, Tensor]:
        dim, contrasts = len(self.periodic), np.array(CONTRASTS)
        shape = limit_grid_shape(tuple(u.shape[1:-1]), MAX_CELLS[dim])
        u = resample_grid(u, shape, self.periodic)
        # The low contrasts treat the input as a log conductivity, and the high ones as linear.
        low_contrast = ops.exp(ops.clip(u, -1, 2) * np.log(contrasts[:2]))
        high_contrast = 1 + ops.clip(u, 0, 1) * (contrasts[2:] - 1)
        conductivity = ops.concatenate([low_contrast, high_contrast], -1)
        # Samples and contrasts share the last axis, so that each transform is a matrix product.
        conductivity = ops.reshape(ops.moveaxis(conductivity, 0, -2), (1, *shape, -1))
        solver = DiffusionSolver(shape, self.periodic)
        potentials, energies = solver.solve(conductivity)
        diagonal = energies[:dim]
        values = [
            ops.log(energy) if a == b else energy * ops.rsqrt(diagonal[a] * diagonal[b])
            for energy, (a, b) in zip(energies, component_axes("tensor", dim), strict=True)
        ]
        if self._source_types:
            values.append(ops.log(ops.mean(potentials[-1], tuple(range(dim)))))
        count = len(contrasts) * solver.problem_count
        fields = ops.reshape(ops.moveaxis(potentials, 0, -1), (*shape, -1, count))
        values = ops.reshape(ops.stack(values, axis=-1), (-1, len(contrasts) * len(values)))
        return values, ops.moveaxis(fields, -2, 0)

    @property
    def _source_types(self) -> tuple[str, ...]:
        return () if all(self.periodic) else ("scalar",)


class DiffusionSolver:
    """A finite-volume solver on arrays of shape (problem, *grid, batch).

    Problem a < dim has a unit gradient along axis a, and problem dim has the source. A boundary is
    Dirichlet along the gradient's axis and in the source problem, and otherwise Neumann.
    """

    def __init__(self, shape: Sequence[int], periodic: Sequence[bool]):
        self._shape, self._periodic, dim = shape, periodic, len(shape)
        self.problem_count = dim + (not all(periodic))
        # Entry a is each problem's applied gradient along axis a; entry dim marks the source.
        self._forcing = np.eye(dim + 1, self.problem_count).reshape(dim + 1, -1, *[1] * (dim + 1))
        self._inverse_spacings, self._lengths, self._bases, eigenvalues = [], [], [], []
        for axis, (cells, is_periodic) in enumerate(zip(shape, periodic, strict=True)):
            face_shape = (-1, *(cells + 1 if other == axis else 1 for other in range(dim)), 1)
            # An end face has half a cell's length. On a periodic axis the two are the same face.
            lengths, is_open = np.ones(cells + 1), np.ones((self.problem_count, cells + 1))
            lengths[[0, -1]] = 0.5
            insulated = [p for p in range(dim) if p != axis and not is_periodic]
            is_open[np.ix_(insulated, [0, -1])] = 0
            self._lengths.append(lengths.reshape(face_shape))
            inverse_spacings = is_open if is_periodic else is_open / lengths
            self._inverse_spacings.append(inverse_spacings.reshape(face_shape))
            padded = np.pad(np.eye(cells), [(1, 1), (0, 0)], "wrap" if is_periodic else "constant")
            differences = np.diff(padded, axis=0)
            weights = is_open * (lengths if is_periodic else 1 / lengths)
            values, basis = np.linalg.eigh(differences.T * weights[:, None] @ differences)
            self._bases.append(basis.astype("f4"))
            axis_shape = [cells if other == axis else 1 for other in range(dim)]
            eigenvalues.append(values.reshape(-1, *axis_shape, 1))
        total = functools.reduce(np.add, eigenvalues)
        self._preconditioner = np.where(total > 1e-9, 1 / np.maximum(total, 1e-9), 0).astype("f4")

    def solve(self, conductivity: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the potentials, and the components of the effective conductivity."""
        dim, cells, forcing = len(self._shape), math.prod(self._shape), self._forcing
        axes, factors = tuple(range(dim)), self._inverse_spacings
        faces = [self._interpolate_to_faces(conductivity, a) for a in axes]
        source = forcing[dim] / max(self._shape)
        rhs = ops.cast(sum(_diff_axis(faces[a] * forcing[a], a) for a in axes) + source, "float32")
        conductances = [ops.cast(faces[a] * factors[a], "float32") for a in axes]
        potentials = ops.cast(self._run_conjugate_gradients(conductances, rhs), "float64")
        # The energy form's error is quadratic in the potential's error.
        gradients = [self._diff_across_faces(potentials, a) * factors[a] + forcing[a] for a in axes]
        weights = [(faces[a] * self._lengths[a])[0] / cells for a in axes]
        energies = [
            sum(ops.sum(weights[a] * gradients[a][p] * gradients[a][q], axes) for a in axes)
            for p, q in component_axes("tensor", dim)
        ]
        return potentials / max(self._shape), energies

    def _run_conjugate_gradients(self, conductances: Sequence[Tensor], residual: Tensor) -> Tensor:
        """Solve with the exact inverse for a uniform conductivity as the preconditioner."""
        grid_axes = tuple(range(1, len(self._shape) + 1))

        def iterate(_: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            solution, residual, direction, previous_rho = state
            modes = self._change_basis(residual, forward=True)
            preconditioned = self._change_basis(modes * self._preconditioner, forward=False)
            rho = ops.sum(residual * preconditioned, grid_axes, keepdims=True) + 1e-12
            direction = preconditioned + rho / previous_rho * direction
            divergence = sum(
                _diff_axis(conductance * self._diff_across_faces(direction, axis), axis)
                for axis, conductance in enumerate(conductances)
            )
            step = rho / (1e-9 - ops.sum(direction * divergence, grid_axes, keepdims=True))
            return solution + step * direction, residual + step * divergence, direction, rho

        zeros = ops.zeros_like(residual)
        start = zeros, residual, zeros, ops.sum(zeros, grid_axes, keepdims=True) + 1
        return ops.fori_loop(0, ITERATION_COUNT, iterate, start)[0]

    def _change_basis(self, values: Tensor, forward: bool) -> Tensor:
        shape = ops.shape(values)
        for axis, basis in enumerate(self._bases):
            matrices = basis.transpose(0, 2, 1) if forward else basis
            lines = (self.problem_count, math.prod(self._shape[:axis]), self._shape[axis], -1)
            values = ops.matmul(matrices[:, None], ops.reshape(values, lines))
        return ops.reshape(values, shape)

    def _pad_axis(self, values: Tensor, axis: int) -> Tensor:
        return pad_grid(values, np.eye(len(self._shape), dtype=int)[axis].tolist(), self._periodic)

    def _diff_across_faces(self, values: Tensor, axis: int) -> Tensor:
        return _diff_axis(self._pad_axis(values, axis), axis)

    def _interpolate_to_faces(self, conductivity: Tensor, axis: int) -> Tensor:
        """Return the harmonic mean of the adjacent cells, or at a boundary the cell's value."""
        resistance = self._pad_axis(1 / conductivity, axis)
        after, before = (slice_axis(resistance, axis + 1, *s) for s in ((1, None), (None, -1)))
        return 2 / (after + before) * (1 if self._periodic[axis] else self._lengths[axis])


def _diff_axis(values: Tensor, axis: int) -> Tensor:
    return slice_axis(values, axis + 1, 1, None) - slice_axis(values, axis + 1, None, -1)
