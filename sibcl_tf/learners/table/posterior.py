"""The posterior of a process's hyperparameters, and the search for its mode."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrs
from scipy.optimize import Bounds, OptimizeResult, minimize

from sibcl_tf.learners.cholesky import factorise_covariance, invert_cholesky
from sibcl_tf.learners.table import covariance as cov
from sibcl_tf.learners.table.covariance import Warp
from sibcl_tf.learners.table.observations import Observations
from sibcl_tf.model.tuning import TableConfig

MAX_DEVIATIONS = 6  # of each hyperparameter from its prior mean
WINDOW = 4  # the iterations over which the loss must fall by `tolerance`
MIN_NOISE = 1e-12  # a variance, relative to the radial kernels' prior amplitude


class Variant(NamedTuple):
    """The terms of a covariance, apart from a projection of the inputs to `rank` directions."""

    terms: tuple[str, ...]
    rank: int = 0


class InputPrior(NamedTuple):
    """What is known of each of the d input features before a label is seen."""

    group_ids: np.ndarray  # the features of one categorical parameter share their weights
    exponent_mean: np.ndarray
    exponent_std: np.ndarray
    references: np.ndarray  # (rows, d): the inputs by which a warped feature is standardised


class Hyperparameters(NamedTuple):
    warp: Warp
    weights: dict[str, np.ndarray]  # of each term; see `compute_term_features`
    amplitudes: list[float]  # of the Matérn and the Gaussian kernel
    noise: np.ndarray  # the variance for each parameter's derivative, and last for a value
    label_exponent: float

    def warp_labelled(self, inputs: np.ndarray) -> np.ndarray:
        """`warp_inputs` for inputs without an excess."""
        return (cov.apply_box_cox(inputs, self.warp.exponents) - self.warp.centre) / self.warp.scale

    def embed(self, inputs: np.ndarray) -> dict[str, np.ndarray]:
        warped = self.warp_labelled(inputs)
        return cov.join_embeddings(cov.compute_term_features(warped, self.weights))


class LabelWarp:
    """A Box-Cox transform of one output that keeps its sign; otherwise only a change of unit."""

    def __init__(self, values: np.ndarray, is_allowed: bool):
        self.is_learnt = is_allowed and values.shape[1] == 1 and np.ptp(np.sign(values)) == 0
        self.unit = np.sqrt(values.var(axis=0).mean()) or 1.0
        if self.is_learnt:
            self.unit = np.sign(values[0, 0]) * np.exp(np.log(np.abs(values)).mean())

    def transform(self, values: np.ndarray, exponent: float) -> np.ndarray:
        if self.is_learnt:
            return cov.apply_box_cox(np.log(values / self.unit), exponent)
        return values / self.unit - 1


class Posterior:
    """Maps a vector with a standard normal prior to hyperparameters, and scores it on data.

    A weight's logarithm is the sum of one value for its term, one for its parameter and one of its
    own. So the terms share what they find about which parameters matter.
    """

    def __init__(
        self,
        variant: Variant,
        prior: InputPrior,
        label_warp: LabelWarp,
        derivative_count: int,
        config: TableConfig,
    ):
        self.variant, self.label_warp = variant, label_warp
        self._prior, self._config = prior, config
        groups = prior.group_ids.max() + 1
        size, term_count = len(prior.group_ids), len(variant.terms)
        self._group_means = np.eye(groups)[prior.group_ids]
        self._log_medians = np.log(
            [getattr(config.weight_medians, t) / groups for t in variant.terms]
        )
        self._harmonics = np.repeat(np.tile(cov.HARMONICS, 2), size)
        self._stds = {
            "term": np.full((term_count, 1), config.term_std),
            "parameter": np.full(groups, config.parameter_std),
            "weight": np.full((term_count, groups), config.weight_std),
            "decay": np.full(term_count, config.decay_std),
            "exponents": prior.exponent_std,
            "projection": np.full((size, variant.rank), config.projection_std * variant.rank)
            / np.sqrt(groups),
            "amplitudes": np.full(2, config.term_std),
            "noise": np.full(2, config.noise_std),  # of the derivatives and of the values
            "derivative_noise": np.full(derivative_count, config.parameter_std),
            "label_exponent": np.array([0.5]),
        }
        self._std = np.concatenate([std.ravel() for std in self._stds.values()])
        ends = itertools.pairwise(np.cumsum([0, *(std.size for std in self._stds.values())]))
        self._slices = {name: slice(*pair) for name, pair in zip(self._stds, ends, strict=True)}

    def unpack(self, vector: np.ndarray) -> Hyperparameters:
        config, prior, scaled = (
            self._config,
            self._prior,
            self._std * vector.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS),
        )
        z = {name: scaled[s].reshape(self._stds[name].shape) for name, s in self._slices.items()}
        logs = self._log_medians[:, None] + z["term"] + z["parameter"] + z["weight"]
        roots, weights = np.exp(logs / 2)[:, prior.group_ids], {}
        for name, root, decay in zip(self.variant.terms, roots, z["decay"], strict=True):
            if name in cov.WAVE_TERMS:
                root = np.tile(root, 2 * len(cov.HARMONICS))
                root *= self._harmonics ** -((config.decay_mean + decay) / 2)
            weights[name] = root[None]
        if self.variant.rank:
            weights["projection"] = z["projection"]
        exponents = prior.exponent_mean + z["exponents"]
        exponents[np.abs(exponents) < cov.MIN_EXPONENT] = cov.MIN_EXPONENT
        warped = cov.apply_box_cox(prior.references, exponents)
        scale = np.sqrt(self._group_means @ (warped.var(axis=0) @ self._group_means))
        warp = Warp(exponents[None], warped.mean(axis=0)[None], scale[None])
        log_noise = np.r_[z["noise"][0] + z["derivative_noise"], z["noise"][1]]
        noise = config.noise_median * np.exp(log_noise) + MIN_NOISE
        label_exponent = max(0.5 + z["label_exponent"][0], cov.MIN_EXPONENT)
        label_exponent = label_exponent if self.label_warp.is_learnt else 1
        return Hyperparameters(warp, weights, [*np.exp(z["amplitudes"])], noise, label_exponent)

    def shrink_mode(self, shared_mode: np.ndarray) -> np.ndarray:
        """Return the prior mean for one output, from the mode of a process on all of them."""
        return self._config.shrinkage * shared_mode

    def find_mode(self, data: Observations, mean: Any = 0) -> tuple[np.ndarray, float]:
        """Return the mode under a prior with that `mean`, and its negative log density."""
        start = np.zeros(len(self._std)) + mean
        # A search from short length scales finds effects without a trend, which the others miss.
        if "wave_distance" in self.variant.terms:
            start[self._slices["term"]] = self._config.rough_start * np.isin(
                self.variant.terms, ("distance", "wave_distance")
            )
        if self.variant.rank:
            start[self._slices["projection"]] = self._initialise_projection(data, start).ravel()
        bounds = Bounds(*np.full((2, len(start)), [[-np.inf], [np.inf]]))
        bounds.lb[-1], bounds.ub[-1] = -1, 2 * self._config.max_label_exponent - 1

        def compute_loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = self.compute_loss(vector, data)
            return loss + (vector - mean) @ (vector - mean) / 2, gradient + vector - mean

        iterations: float = self._config.max_iterations
        options = {"maxiter": iterations, "maxfun": 2 * iterations, "maxcor": 15}
        losses: list[float] = []

        def stop_if_converged(intermediate_result: OptimizeResult) -> None:
            losses.append(intermediate_result.fun)
            if np.ptp(losses[-WINDOW:]) < self._config.tolerance and len(losses) >= WINDOW:
                raise StopIteration

        result = minimize(
            compute_loss,
            start,
            jac=True,
            bounds=bounds,
            callback=stop_if_converged,
            options=options,
        )
        return result.x, result.fun

    def compute_targets(self, data: Observations, exponent: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the centred observations of the warped labels, (m, k), and their centre."""
        warped = self.label_warp.transform(data.values, exponent)
        centre = warped[data.parameter_ids < 0].mean(axis=0)
        return data.observe(warped - centre), centre

    def compute_loss(self, vector: np.ndarray, data: Observations) -> tuple[float, np.ndarray]:
        """Return the negative log likelihood with the scale profiled out, and its gradient."""
        h, size = self.unpack(vector), len(data)
        inputs = h.warp_labelled(data.inputs)
        features = cov.compute_term_features(inputs, h.weights)
        embedding = cov.join_embeddings(features)
        covariance, (modulation, radial, kernels) = cov.compute_covariance(
            embedding, embedding, h.amplitudes
        )
        noise = h.noise[data.parameter_ids]
        factor = factorise_covariance(data.observe_covariance(covariance), noise)
        targets = self.compute_targets(data, h.label_exponent)[0]
        solution = dpotrs(factor, targets, lower=True)[0]
        quadratic = np.vdot(targets, solution) + 1e-300
        # Weight the likelihood by the effective number of independent outputs.
        rank = np.vdot(targets, targets) ** 2 / (((targets.T @ targets) ** 2).sum() + 1e-300)
        loss = rank * (size / 2 * np.log(quadratic) + np.log(factor.diagonal()).sum())

        d_targets = rank * size / quadratic * solution
        d_observed = (rank * invert_cholesky(factor) - d_targets @ solution.T) / 2
        d_covariance = data.observe_covariance(d_observed, transpose=True)
        d_radial = d_covariance if modulation is None else d_covariance * modulation
        (a, b), (matern, gaussian, d_matern) = h.amplitudes, kernels
        laplacian = d_radial * (b * gaussian - 2 * a * d_matern())
        laplacian.flat[:: size + 1] -= laplacian.sum(axis=1)
        # An embedding E has the gradient 2 M E, with these matrices M.
        matrices = {"radial": laplacian, "additive": d_covariance}
        if modulation is not None:
            matrices["modulating"] = d_covariance * radial
        d_features = {name: 2 * (matrices[cov.TERMS[name]] @ f) for name, f in features.items()}
        gradient = self._backpropagate(h, data.inputs, inputs, features, d_features)
        gradient["amplitudes"] = [a * np.vdot(d_radial, matern), b * np.vdot(d_radial, gaussian)]
        d_noise = np.zeros(len(h.noise))
        np.add.at(d_noise, data.parameter_ids, d_observed.diagonal() * (noise - MIN_NOISE))
        gradient |= {"noise": [d_noise[:-1].sum(), d_noise[-1]], "derivative_noise": d_noise[:-1]}
        gradient["label_exponent"] = 0
        if self.label_warp.is_learnt:
            logarithms = np.log(data.values / self.label_warp.unit)
            slopes = _differentiate_box_cox(logarithms, h.label_exponent)
            slopes = data.observe(slopes - slopes[data.parameter_ids < 0].mean())
            loss -= (h.label_exponent - 1) * logarithms.sum()  # the warp's Jacobian
            gradient["label_exponent"] = np.vdot(d_targets, slopes) - logarithms.sum()
        return loss, np.concatenate([np.ravel(gradient[name]) for name in self._stds]) * self._std

    def _backpropagate(
        self,
        h: Hyperparameters,
        unwarped: np.ndarray,
        inputs: np.ndarray,
        features: dict[str, np.ndarray],
        d_features: dict[str, np.ndarray],
    ) -> dict[str, Any]:
        """Return the gradients of the weights and the warp, from those of the terms' features."""
        count, size = inputs.shape
        d_inputs, d_logs, d_decay, d_projection = np.zeros((count, size)), [], [], []
        for name, d in d_features.items():
            if name == "projection":
                d_projection = inputs.T @ d
                d_inputs += d @ h.weights[name].T
                continue
            d_log = np.einsum("nf,nf->f", d, features[name]) / 2
            d_logs.append(d_log.reshape(-1, size).sum(axis=0) @ self._group_means)
            if name in cov.WAVE_TERMS:
                d_decay.append(-d_log @ np.log(self._harmonics))
                (sines, cosines), (d_sines, d_cosines) = (
                    np.hsplit(f, 2) for f in (features[name], d)
                )
                d_phases = (d_sines * cosines - d_cosines * sines).reshape(count, -1, size)
                d_inputs += cov.BASE_FREQUENCY * cov.HARMONICS @ d_phases
            else:
                d_decay.append(0)
                d_inputs += d * h.weights[name]
        references, exponents = self._prior.references, h.warp.exponents
        slopes, reference_slopes = (
            _differentiate_box_cox(v, exponents) for v in (unwarped, references)
        )
        d_scale = (h.warp_labelled(references) * reference_slopes).mean(axis=0)
        slopes -= reference_slopes.mean(axis=0) + inputs * d_scale
        d_weights = np.array(d_logs)
        return {
            "term": d_weights.sum(axis=1),
            "parameter": d_weights.sum(axis=0),
            "weight": d_weights,
            "decay": d_decay,
            "exponents": np.einsum("nf,nf->f", d_inputs, slopes) / h.warp.scale,
            "projection": d_projection,
        }

    def _initialise_projection(self, data: Observations, vector: np.ndarray) -> np.ndarray:
        """Return the direction of a linear fit, and random ones, since 0 is a saddle point."""
        h = self.unpack(vector)
        inputs = data.observe(h.warp_labelled(data.inputs))
        targets = self.compute_targets(data, h.label_exponent)[0][:, 0]
        slopes = np.linalg.solve(inputs.T @ inputs + np.eye(inputs.shape[1]), inputs.T @ targets)
        directions = 0.3 * np.random.default_rng(0).normal(size=(len(slopes), self.variant.rank))
        directions[:, 0] = slopes / (np.sqrt(np.mean(slopes**2)) or 1) / self.variant.rank
        return directions


def _differentiate_box_cox(logarithms: np.ndarray, exponents: Any) -> np.ndarray:
    """Return the derivative of `apply_box_cox` with respect to the exponents."""
    products = logarithms * exponents
    excess = np.expm1(products)
    return (products * excess + (products - excess)) / exponents**2
