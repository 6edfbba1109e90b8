"""The couplings among the shortest plane waves of a square crystal, at each k-point of the label.

The waves are sorted by |k+G|, so the features have the same meaning at every k, and are invariant
under translation, rotation and scaling of the cell. Nothing is diagonalised.
"""

import itertools

import numpy as np
from keras import ops

from sibcl_tf.networks.layers import compute_triple_products
from sibcl_tf.physics.bands import K_AXIS
from sibcl_tf.problems.phc.layers import HALF_POINT_GROUP, Contrast, OverallContrast
from sibcl_tf.symmetry.symmetry import Complex, Tensor

WAVE_COUNT, TRIAL_COUNT = 16, 8
MAX_ORDER = 3  # bounds each component of G
MAX_RANK_DISTANCE = 3  # between two trial fields whose coupling is a feature
COUPLING_EPSILON = 1e-4  # a smaller squared coupling does not mix waves, even degenerate ones


def _make_k_points() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the k-points of four irreducible wedges, their sorted G, and their k in the first.

    The unit of k is the grid step. The other four wedges follow from ω(−k) = ω(k).
    """
    half = len(K_AXIS) // 2
    wedge = np.array([(x, y) for x in range(half + 1) for y in range(x + 1)])
    orders = np.array(list(itertools.product(range(-MAX_ORDER, MAX_ORDER + 1), repeat=2)))
    inside = wedge / len(K_AXIS) * 0.9999 + [2e-5, 1e-5]  # breaks ties on the wedge's edges
    nearest = orders[np.linalg.norm(inside[:, None] + orders, axis=-1).argsort()[:, :WAVE_COUNT]]
    k, waves = (np.concatenate([v @ g for g in HALF_POINT_GROUP]) for v in (wedge, nearest))
    return k, waves, np.tile(wedge, (len(HALF_POINT_GROUP), 1))


K_STEPS, _ORDERS, _IN_WEDGE = _make_k_points()
_LENGTHS = np.linalg.norm(K_STEPS[:, None] / len(K_AXIS) + _ORDERS, axis=-1).clip(1e-3).astype("f4")


def compute_wave_couplings(eps: Tensor) -> Tensor:
    """Map cells `eps`, (batch, nx, ny), to features, (batch, points, features)."""
    matrix = _compute_permittivity_matrix(ops.cast(Contrast()(eps) + 1, "float32"))
    positions = 6 * np.hstack([_LENGTHS[:, : TRIAL_COUNT + 1], _IN_WEDGE / len(K_AXIS)])
    positions = (positions - positions.mean(axis=0)).astype("f4")
    overall = OverallContrast()(eps)[:, None] / 2 + np.zeros((len(positions), 1), "f4")
    invariants = 3 * _compute_invariants(matrix, TRIAL_COUNT)
    features = [overall, positions + ops.zeros_like(overall), invariants]
    return ops.concatenate([*features, *_compute_trial_features(matrix)], axis=-1)


def _compute_permittivity_matrix(eps: Tensor) -> Complex:
    """Return ε(G − G′), as (batch, points, WAVE_COUNT, WAVE_COUNT)."""
    grid, differences = eps.shape[1:], _ORDERS[:, :, None] - _ORDERS[:, None]
    orders, indices = np.unique(differences.reshape(-1, 2), axis=0, return_inverse=True)
    phases = -2 * np.pi * (orders / grid) @ np.indices(grid).reshape(2, -1)
    # Whole rows are gathered several times faster than single numbers.
    cells = ops.transpose(ops.reshape(eps, (-1, phases.shape[1]))) / phases.shape[1]
    rows = (
        ops.take(wave(phases).astype("f4") @ cells, indices.ravel(), 0) for wave in (np.cos, np.sin)
    )
    real, imag = (ops.reshape(ops.transpose(part), (-1, *differences.shape[:-1])) for part in rows)
    return real, imag


def _compute_trial_features(matrix: Complex) -> list[Tensor]:
    """Return the Rayleigh quotients and residual couplings of the two-wave trial fields."""
    kinetic = _LENGTHS**2
    trial, other = kinetic[:, None, :TRIAL_COUNT], kinetic[:, :, None]
    half_gap, (real, imag) = np.abs(other - trial) / 2, (part[..., :TRIAL_COUNT] for part in matrix)
    above = np.sign(np.subtract.outer(np.arange(WAVE_COUNT), np.arange(TRIAL_COUNT))).astype("f4")
    couplings = (real**2 + imag**2 + COUPLING_EPSILON) * trial * other
    mixing = above * trial / (half_gap + ops.sqrt(half_gap**2 + couplings))
    trials = mixing * real + np.eye(WAVE_COUNT, TRIAL_COUNT, dtype="f4"), mixing * imag
    adjoint = ops.swapaxes(trials[0], -1, -2), -ops.swapaxes(trials[1], -1, -2)
    overlap = _multiply_matrices(adjoint, _multiply_matrices(matrix, trials))
    stiffness = _multiply_matrices(adjoint, (trials[0] * other, trials[1] * other))

    identity = np.eye(TRIAL_COUNT, dtype="f4")
    norms, energies = (ops.sum(m[0] * identity, -1) for m in (overlap, stiffness))
    levels = energies / norms
    means = (levels[..., None] + levels[..., None, :]) / 2
    units = ops.rsqrt(norms[..., None] * norms[..., None, :])
    residual = tuple((h / means - s) * units for h, s in zip(stiffness, overlap, strict=True))
    first, second = _make_index_tuples(2, MAX_RANK_DISTANCE)
    gaps = _gather_entries(levels[..., None, :] / means - 1, first, second)
    couplings = _gather_entries(residual[0] ** 2 + residual[1] ** 2, first, second)
    ascending = -ops.top_k(-levels, TRIAL_COUNT)[0]
    return [
        *(10 * (ops.sqrt(each) / _LENGTHS[:, :TRIAL_COUNT] - 1) for each in (levels, ascending)),
        3 * gaps,
        5 * ops.sqrt(gaps**2 + couplings + 1e-8),  # the splitting of each pair
        5 * _compute_invariants(residual, MAX_RANK_DISTANCE),
        3 * _compute_invariants((overlap[0] * units, overlap[1] * units), MAX_RANK_DISTANCE),
    ]


def _compute_invariants(matrix: Complex, max_distance: int) -> Tensor:
    """Return |m_ij| and Re m_ij m_jk m_ki of Hermitian `matrix`, which ignore the basis phases."""
    pairs, (i, j, k) = _make_index_tuples(2, max_distance), _make_index_tuples(3, max_distance)
    real, imag = (_gather_entries(part, *pairs) for part in matrix)
    indices = np.zeros((TRIAL_COUNT, TRIAL_COUNT), np.int32)
    indices[tuple(pairs)] = np.arange(pairs.shape[1])
    products = compute_triple_products(real, imag, indices[[i, j, i], [j, k, k]], last_sign=-1)
    return ops.concatenate([ops.sqrt(real**2 + imag**2 + 1e-8), products], axis=-1)


def _make_index_tuples(size: int, max_distance: int) -> np.ndarray:
    tuples = np.array(list(itertools.combinations(range(TRIAL_COUNT), size)))
    return tuples[np.ptp(tuples, axis=1) <= max_distance].T


def _gather_entries(matrix: Tensor, rows: np.ndarray, columns: np.ndarray) -> Tensor:
    size = matrix.shape[-1]
    flat = ops.reshape(matrix, (-1, matrix.shape[1], size**2))
    return ops.take(flat, rows * size + columns, axis=-1)


def _multiply_matrices(a: Complex, b: Complex) -> Complex:
    return a[0] @ b[0] - a[1] @ b[1], a[0] @ b[1] + a[1] @ b[0]
