"""Δu + V(x, u) = 0 in [−1, 1]^dim, with u given on the boundary."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.stats
import tensorflow as tf
from numpy.typing import ArrayLike

from sibcl_tf.errors import InputError
from sibcl_tf.keras_settings import isolate_keras_settings
from sibcl_tf.pinn.model import LogDir, Pinn
from sibcl_tf.polynomials.grid import finite_array

MAX_DIM = 10
MAX_POINTS = 100_000
# An error on the boundary passes into u whole, where one in Δu is smoothed and shrunk.
BOUNDARY_WEIGHT = 100.0

type Source = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


class DirichletPinn(Pinn):
    """Minimises the mean squares of the equation's residual and of the boundary's."""

    def __init__(self, source: Source, dim: int, widths: Sequence[int], seed: int) -> None:
        super().__init__(dim, widths, seed)
        self.source = source

    def residual(self, x: ArrayLike) -> tf.Tensor:
        """Δu + V(x, u) at points (n, dim)."""
        x = tf.convert_to_tensor(x, tf.float64)
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(x)
            u, gradient = self.value_and_gradient(x)
            slopes = tf.unstack(gradient, axis=1)
        laplacian = sum(tape.gradient(slope, x)[:, axis] for axis, slope in enumerate(slopes))
        return laplacian + self.source(x, u)

    def physics_loss(self, data: tuple[tf.Tensor, tf.Tensor, tf.Tensor]) -> tf.Tensor:
        inside, on_faces, face_values = data
        mismatch = tf.reduce_mean(tf.square(self(on_faces) - face_values))
        return tf.reduce_mean(tf.square(self.residual(inside))) + BOUNDARY_WEIGHT * mismatch


@isolate_keras_settings()
def solve_dirichlet(
    source: Source,
    boundary: Callable[[np.ndarray], ArrayLike],
    dim: int,
    *,
    widths: Sequence[int] = (16, 16),
    points: int = 512,
    steps: int = 3_000,
    seed: int = 0,
    log_dir: LogDir = None,
) -> DirichletPinn:
    """Trains a network for u, on `points` points inside the box and as many on its faces.

    `source(x, u)` is V, in TensorFlow operations on float64 tensors (n, dim) and (n,).
    `boundary(x)` is u, in NumPy, and is asked only about the faces. Both return shape (n,).
    """
    if not 1 <= dim <= MAX_DIM:
        raise InputError(f"dim must lie in [1, {MAX_DIM}], got {dim}.")
    if not 2 * dim <= points <= MAX_POINTS:
        raise InputError(f"points must lie in [{2 * dim}, {MAX_POINTS:,}], got {points}.")
    inside, on_faces = _collocation_points(dim, points, seed)
    face_values = finite_array("The boundary values", boundary(on_faces))
    source_values = source(tf.constant(inside), tf.zeros(points, tf.float64))
    for name, shape in ("boundary", face_values.shape), ("source", np.shape(source_values)):
        # A column would broadcast against u into a matrix, and train without complaint.
        if shape not in {(points,), ()}:
            raise InputError(f"{name} must return a number or shape ({points},), got {shape}.")
    model = DirichletPinn(source, dim, widths, seed)
    model.minimise((inside, on_faces, face_values), steps, tolerance=0, log_dir=log_dir)
    return model


def _collocation_points(dim: int, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Halton points in the box, and their projections on to faces drawn in equal numbers."""
    inside = 2 * scipy.stats.qmc.Halton(dim, rng=seed).random(count) - 1
    face = np.arange(count) * 2 * dim // count
    on_faces = inside.copy()
    on_faces[np.arange(count), face // 2] = 2 * (face % 2) - 1
    return inside, on_faces
