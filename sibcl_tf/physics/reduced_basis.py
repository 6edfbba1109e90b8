"""A small basis that holds a cell's low modes at every k, grown until their residuals are small."""

import functools

import numpy as np
import scipy.linalg

from sibcl_tf.errors import NumericalError
from sibcl_tf.physics.polarizations import Polarization
from sibcl_tf.physics.reduced_problem import (
    Modes,
    hamiltonians,
    monomials,
    patch_centres,
    patch_modes,
    single_precision,
)

MAX_ROUNDS = 30
# The basis is grown at the k-points nearest these, the edge of the half zone that is solved.
ANCHORS = np.array([[0.5, 0.5], [0.5, 0], [0.5, -0.5], [-0.1, 0.5], [0, 0], [0.1, -0.5]])
# Modes this far above the last band, in ω at mean(ε) = 1, can cross it between two anchors, so they
# are corrected too.
GUARD = 0.27
# With errors below this, modes are near enough their places for the guard to catch them.
ORDERING_ERROR = 0.2
# The share of the tolerance that perturbation within a patch may use.
PATCH_SHARE = 0.2
# Every mode's residual is screened along a few random directions, and the worst checked in full.
SKETCH_SIZE = 12
CHECKED_MODES = 40
# Below this λ an error counts as absolute, since band 1 vanishes at Γ.
LEAST_VALUE = 1e-6


class ReducedBasis:
    """Fields that are orthonormal under M, and the terms of H among them."""

    def __init__(
        self, problem: Polarization, k_points: np.ndarray, n_bands: int, tolerance: float
    ) -> None:
        self.problem, self.tolerance = problem, tolerance
        middle = (k_points.min(axis=0) + k_points.max(axis=0)) / 2
        self.fields = _coarse_modes(problem, middle, n_bands)
        self.mass_fields = problem.mass(self.fields)
        self.terms = problem.terms(self.fields).conj() @ self.fields.T
        if problem.has_kinks:
            self._correct_every_mode(middle)

    def _correct_every_mode(self, k_point: np.ndarray) -> None:
        """Without its kinks, a wanted mode can lie so high that it would never be corrected."""
        count = len(self.fields)
        for _ in range(MAX_ROUNDS):
            values, columns = np.linalg.eigh(hamiltonians(self.terms, k_point[None])[0])
            k_points = np.tile(k_point, (count, 1))
            error, corrections = self.residuals(k_points, values[:count], columns.T[:count])
            if error > self.tolerance:
                self.extend(corrections)
            if error <= self.problem.round_gain * ORDERING_ERROR:
                break

    def residuals(
        self, k_points: np.ndarray, values: np.ndarray, vectors: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The largest estimated relative error of these modes' ω, and each mode's correction.

        With r = H u − λ M u, the correction is about H⁻¹r, and it lowers λ by r†H⁻¹r.
        The estimate is that over λ: twice the relative change of ω, as a margin.
        """
        rows = single_precision(vectors / np.sqrt(np.maximum(values, LEAST_VALUE))[:, None])
        residuals = self.problem.stiffness(k_points, rows @ single_precision(self.fields))
        if self.problem.has_kinks:
            # A patch leaves a small residual within the basis. Magnified, it would pass for an
            # error that no new field can cure. H c in place of λ c leaves it out.
            images = (hamiltonians(self.terms, k_points) @ rows[..., None])[..., 0]
        else:
            images = rows * values[:, None]
        residuals -= single_precision(images) @ single_precision(self.mass_fields)
        corrections = self.problem.corrections(k_points, residuals)
        return float(np.vecdot(residuals, corrections).real.max()), corrections

    def rough_errors(self, k_points: np.ndarray, modes: Modes) -> np.ndarray:
        """Numbers roughly proportional to the error of each mode, of shape (k-points, bands)."""
        sketch, images = self._sketch
        stiffness = (single_precision(self.fields) @ images).reshape(
            -1, len(self.terms), SKETCH_SIZE
        )
        stiffness = single_precision(monomials(k_points, len(self.terms))) @ stiffness
        vectors = single_precision(modes.vectors)
        residuals = vectors @ stiffness.swapaxes(0, 1)
        residuals -= (
            vectors @ (single_precision(self.mass_fields) @ sketch) * modes.values[..., None]
        )
        return np.vecdot(residuals, residuals).real / np.maximum(modes.values, LEAST_VALUE)

    @functools.cached_property
    def _sketch(self) -> tuple[np.ndarray, np.ndarray]:
        """Random directions as columns, and the terms of H applied to them, side by side."""
        energy = single_precision(self.problem.waves.kinetic_terms[0] + 1)
        sketch = _random_directions(len(energy)) / np.sqrt(energy[:, None])
        fields = single_precision(sketch.T.astype(self.fields.dtype, order="C"))
        return sketch, self.problem.terms(fields).reshape(-1, len(energy)).conj().T

    def extend(self, corrections: np.ndarray) -> None:
        """Adds the principal components of `corrections` whose error exceeds the tolerance."""
        energy = single_precision(self.problem.waves.kinetic_terms[0] + 1)
        weights, mixing = np.linalg.eigh((corrections.conj() * energy) @ corrections.T)
        wanted = weights >= min(max(self.tolerance, 1e-5 * weights[-1]), weights[-1])
        new = (mixing[:, wanted].T @ corrections).astype(self.fields.dtype)
        new -= (self.mass_fields @ new.conj().T).conj().T @ self.fields
        mass_new = self.problem.mass(new)
        norms, axes = np.linalg.eigh(new.conj() @ mass_new.T)
        independent = norms > 1e-8 * norms[-1]
        whitening = (axes[:, independent] / np.sqrt(norms[independent])).T
        new, known = whitening @ new, len(self.fields)
        self.fields = np.vstack([self.fields, new])
        self.mass_fields = np.vstack([self.mass_fields, whitening @ mass_new])
        fields = self.fields
        if self.tolerance >= self.problem.single_precision_tolerance:
            fields = single_precision(fields)
        images = self.problem.terms(fields[known:])
        rows = (images.reshape(-1, fields.shape[1]) @ fields.conj().T).conj()
        rows = rows.reshape(len(images), len(new), -1)
        self.terms = np.block([[self.terms, rows[..., :known].conj().mT], [rows]])


def converged_modes(basis: ReducedBasis, k_points: np.ndarray, n_bands: int) -> Modes:
    """The modes at k-points within the zone, each checked by its residual in all waves."""
    error, tolerance = _grow_at_anchors(basis, k_points, n_bands), basis.tolerance
    patch_tolerance = PATCH_SHARE * tolerance
    # A gap below the error of the basis cannot be told from a degeneracy.
    resolution = min(error, patch_tolerance)

    _, patch_of = np.unique(patch_centres(k_points) @ [1, 1j], return_inverse=True)
    patches = [np.flatnonzero(patch_of == patch) for patch in range(patch_of.max() + 1)]
    order = np.argsort(np.concatenate(patches))
    for _ in range(MAX_ROUNDS):
        parts = [
            patch_modes(basis.terms, k_points[patch], n_bands, patch_tolerance, resolution)
            for patch in patches
        ]
        modes = Modes(*(np.concatenate(part)[order] for part in zip(*parts, strict=True)))
        point, band = _suspects(basis.rough_errors(k_points, modes), patches)
        error, corrections = basis.residuals(
            k_points[point], modes.values[point, band], modes.vectors[point, band]
        )
        if error <= tolerance:
            return modes
        basis.extend(corrections)
    raise NumericalError(
        f"The bands did not converge: estimated error {error:.1e}, tolerance {tolerance:g}."
    )


def _suspects(errors: np.ndarray, patches: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The k-points and bands with the largest errors, at most one for each band of a patch."""
    points = np.array([patch[errors[patch].argmax(axis=0)] for patch in patches]).ravel()
    bands = np.arange(len(points)) % errors.shape[1]
    worst = np.argsort(errors[points, bands])[-CHECKED_MODES:]
    return points[worst], bands[worst]


@functools.cache
def _random_directions(n_waves: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((n_waves, SKETCH_SIZE), np.float32)


def _grow_at_anchors(basis: ReducedBasis, k_points: np.ndarray, n_bands: int) -> float:
    """Corrects the basis at a few k-points, so that the sweep over all of them is needed once.

    Returns the error before the last correction.
    """
    nearest = np.linalg.norm(k_points - ANCHORS[:, None], axis=-1).argmin(axis=1)
    anchors = np.vstack([k_points[np.unique(nearest)], basis.problem.long_waves])
    is_long_wave = np.arange(len(anchors)) >= len(anchors) - len(basis.problem.long_waves)
    for _ in range(MAX_ROUNDS):
        values, columns = np.linalg.eigh(hamiltonians(basis.terms, anchors))
        ceiling = np.sqrt(np.abs(values[:, n_bands - 1, None])) + GUARD
        wanted = values <= ceiling**2
        wanted[is_long_wave, 1:] = False
        anchor, band = np.nonzero(wanted)
        error, corrections = basis.residuals(
            anchors[anchor], values[anchor, band], columns[anchor, :, band]
        )
        if error > basis.tolerance:
            basis.extend(corrections)
        if error <= basis.problem.round_gain * basis.tolerance:
            break
    return error


def _coarse_modes(problem: Polarization, k_point: np.ndarray, n_bands: int) -> np.ndarray:
    """A first basis: the lowest modes at one k, in the short waves only."""
    # A residual cannot reveal a mode that the basis lacks altogether, such as one guided along a
    # thin stripe. So the waves reach as far as ω·√max(ε), with Weyl's law n = π·ε·ω² for ω,
    # or else far enough for every wanted band to be guided along one line.
    contrast = problem.eps.max() / problem.effective_eps
    reach = min(np.sqrt(contrast * (n_bands + 2) / np.pi) + 1, n_bands + 3)
    # A long zone takes k further from where these modes are found. For a square this is 1.
    length = problem.waves.second_shortest
    count = int(
        np.searchsorted(problem.waves.kinetic_terms[0], (reach + (length - 1)) ** 2, "right")
    )
    # An array only a few pixels wide has fewer waves within that reach than there are bands.
    count = max(count, min(2 * n_bands, problem.eps.size))
    stiffness, overlap = problem.coarse(k_point, count)
    _, modes = scipy.linalg.eigh(stiffness, overlap)
    modes = modes[:, : 2 * n_bands + round(4 * length**2)]
    # The wave G = 0 stands in for the lowest mode, which keeps band 1 accurate as ω goes to 0.
    modes[:, 0] = np.arange(count) == 0
    factor = np.linalg.cholesky(modes.conj().T @ overlap @ modes)
    fields = np.linalg.solve(factor.conj(), modes.T)
    return np.pad(fields, ((0, 0), (0, problem.eps.size - count)))
