"""The band problem H(k) u = λ M u, λ = ω², of each polarisation, in a cell's plane waves."""

import abc
from collections.abc import Iterator

import numpy as np

from sibcl_tf.physics.interfaces import inverse_permittivity
from sibcl_tf.physics.lattice import reciprocal
from sibcl_tf.physics.plane_waves import PlaneWaves, like
from sibcl_tf.physics.reduced_problem import SINGLE_PRECISION_TOLERANCE, single_precision

# TE works on this many bytes of fields at a time, so that its temporaries stay in the cache.
BLOCK_BYTES = 2**17


class Polarization(abc.ABC):
    """What the reduced basis needs of a problem. Where there are k-points, each field has one."""

    # One round of corrections typically divides the error by this much or more.
    round_gain: float
    max_contrast: float
    # Whether fields have kinks at interfaces. Then the short waves of `coarse` cannot follow them,
    # and `corrections` can exceed H⁻¹r by as much as the contrast.
    has_kinks: bool
    # Down to this tolerance, new fields enter H in single precision.
    single_precision_tolerance: float
    # Wave vectors at which band 1 must be corrected for its slope at Γ to be right.
    long_waves: np.ndarray
    # A uniform cell of this ε has bands about as high as this cell's, or higher.
    effective_eps: float

    def __init__(self, eps: np.ndarray, lattice: np.ndarray) -> None:
        self.eps, self.waves = eps, PlaneWaves(eps, lattice)

    @abc.abstractmethod
    def mass(self, fields: np.ndarray) -> np.ndarray:
        """M u."""

    @abc.abstractmethod
    def terms(self, fields: np.ndarray) -> np.ndarray:
        """Hᵢ u for the term of H that each of the `monomials` weighs: (terms, fields, waves)."""

    @abc.abstractmethod
    def stiffness(self, k_points: np.ndarray, fields: np.ndarray) -> np.ndarray:
        """H(k) u, in single precision."""

    @abc.abstractmethod
    def corrections(self, k_points: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """P r, in single precision, with P an estimate of H(k)⁻¹."""

    @abc.abstractmethod
    def coarse(self, k_point: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Matrices H and M whose modes are good guesses in the `count` shortest waves."""

    def _kinetic(self, k_points: np.ndarray) -> np.ndarray:
        return single_precision(self.waves.kinetic(k_points))

    def _inverse_kinetic(self, k_points: np.ndarray) -> np.ndarray:
        # The basis holds G = 0, the one wave whose energy can vanish, so it needs no correction.
        return 1 / np.maximum(self._kinetic(k_points), float(self.waves.shortest / 2) ** 2)


class TransverseMagnetic(Polarization):
    """|k+G|² E = λ ε∗E, for the electric field along the rods."""

    round_gain = 50
    single_precision_tolerance = np.inf
    long_waves = np.empty((0, 2))  # the slope is set by mean(ε), which the wave G = 0 gives
    max_contrast = 1e4
    has_kinks = False

    def __init__(self, eps: np.ndarray, lattice: np.ndarray) -> None:
        super().__init__(eps, lattice)
        self.effective_eps = eps.mean()

    def mass(self, fields: np.ndarray) -> np.ndarray:
        return self.waves.multiply(self.eps[None, None], fields[None])[0]

    def terms(self, fields: np.ndarray) -> np.ndarray:
        return fields * like(self.waves.kinetic_terms, fields)[:, None]

    def stiffness(self, k_points: np.ndarray, fields: np.ndarray) -> np.ndarray:
        return fields * self._kinetic(k_points)

    def corrections(self, k_points: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        return residuals * self._inverse_kinetic(k_points)

    def coarse(self, k_point: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        kinetic = self.waves.kinetic(k_point[None])[0, :count]
        return np.diag(kinetic), self.waves.matrix(self.eps, count)


class TransverseElectric(Polarization):
    """(k+G)·η∗((k+G) H) = λ H, for the magnetic field along the rods."""

    round_gain = 8
    single_precision_tolerance = SINGLE_PRECISION_TOLERANCE
    long_waves = 0.003 * np.eye(2)
    max_contrast = 300
    has_kinks = True

    def __init__(self, eps: np.ndarray, lattice: np.ndarray) -> None:
        super().__init__(eps, lattice)
        self.effective_eps = 1 / np.mean(1 / eps)
        self._eta = inverse_permittivity(eps, lattice)
        (xx, xy), (_, yy) = self._eta
        self._inverse_eta = np.array([[yy, -xy], [-xy, xx]]) / (xx * yy - xy**2)
        # Where a wave stands for several G, it takes one of them. Their mean would leave the
        # gradient one wave short, which costs several percent at a sharp, thin layer.
        self._g = (reciprocal(lattice).T @ self.waves.orders.T)[:, None]

    def mass(self, fields: np.ndarray) -> np.ndarray:
        return fields

    def terms(self, fields: np.ndarray) -> np.ndarray:
        g, eta = like(self._g, fields), like(self._eta, fields)
        (xx, xy), (_, yy) = eta
        parts = np.array([[(xx + yy) / 2], [(xx - yy) / 2], [xy]])
        terms = np.empty((6, *fields.shape), fields.dtype)
        for block in _blocks(fields):
            u = fields[block]
            flux = self.waves.multiply(eta, g * u)
            terms[3:, block] = mean, difference, mixed = self.waves.multiply(parts, u[None])
            terms[0, block] = g[0] * flux[0] + g[1] * flux[1]
            terms[1, block] = flux[0] + g[0] * (mean + difference) + g[1] * mixed
            terms[2, block] = flux[1] + g[1] * (mean - difference) + g[0] * mixed
        return terms

    def stiffness(self, k_points: np.ndarray, fields: np.ndarray) -> np.ndarray:
        return self._divergence_form(self._eta, k_points, fields)

    def corrections(self, k_points: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        # Each factor of H is inverted apart. That is exact for layers, and by the principle of
        # complementary energy it never falls short.
        inverse = self._inverse_kinetic(k_points)
        return inverse * self._divergence_form(self._inverse_eta, k_points, inverse * residuals)

    def coarse(self, k_point: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        # In few waves, the inverse of ε's matrix is far better than the matrix of 1/ε.
        inverse = np.linalg.inv(self.waves.matrix(self.eps, count))
        wave = k_point + self._g[:, 0, :count].T
        return wave @ wave.T * inverse, np.eye(count)

    def _divergence_form(
        self, tensor: np.ndarray, k_points: np.ndarray, fields: np.ndarray
    ) -> np.ndarray:
        """(k+G)·tensor∗((k+G) u)."""
        k, g, tensor = map(single_precision, (k_points.T, self._g, tensor))
        result = np.empty_like(fields)
        for block in _blocks(fields):
            wave = k[:, block, None] + g
            flux = self.waves.multiply(tensor, wave * fields[block])
            flux *= wave
            result[block] = flux[0] + flux[1]
        return result


def _blocks(fields: np.ndarray) -> Iterator[slice]:
    size = 2 * max(1, BLOCK_BYTES // (2 * fields[0].nbytes))
    return (slice(start, start + size) for start in range(0, len(fields), size))


POLARIZATIONS: dict[str, type[Polarization]] = {"tm": TransverseMagnetic, "te": TransverseElectric}
