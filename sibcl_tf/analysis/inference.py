"""The posterior of parameters given a measurement, sampled in the unit cube with emcee."""

from typing import Any

import numpy as np
from scipy import optimize, special, stats

from sibcl_tf.analysis import protocol
from sibcl_tf.analysis.likelihood import Likelihood, Measurement
from sibcl_tf.log import logger
from sibcl_tf.parameter_space import ParameterSpace

MIN_WALKER_COUNT, WALKERS_PER_PARAMETER = 64, 8
INITIAL_POINTS_PER_WALKER = 16
STEPS_PER_TEMPERATURE, MAX_TEMPERATURE_COUNT = 4, 60
INITIAL_STEP_COUNT, MAX_STEP_COUNT = 90, 300  # the chains grow by half until they converge
MAX_R_HAT = 1.2
MIN_P_VALUE = 1e-3


def infer_parameters(
    model: protocol.ParametricModel,
    observed: Any,
    noise_std: Any,
    distributions: protocol.Distributions = None,
    sample_count: int = 2000,
    seed: int = 0,
) -> dict[str, Any]:
    """See `Model.infer_parameters`."""
    space, rng = protocol.make_space(model, distributions), protocol.make_rng(seed)
    protocol.check_sample_count(sample_count)
    measurement = Measurement(model, observed, noise_std)
    sampler = PosteriorSampler(model, space, measurement, rng)
    sampler.temper()
    chains, diagnostics = sampler.sample_chains()
    points = chains.reshape(-1, space.dimension)
    rows = space.from_unit(rng.choice(points, sample_count, replace=sample_count > len(points)))
    prediction = model.predict(space.from_unit(chains[-1]))
    p_value = float(sampler.likelihood.compute_p_values(prediction.y).max())
    result = {"samples": space.to_user(rows), "p_value": p_value, "fits": p_value >= MIN_P_VALUE}
    moments = np.array([prediction.y.mean(axis=0), prediction.y.std(axis=0)])
    result["y"], result["y_std"] = model.to_user_labels(moments)
    result["outside_fraction"] = float(prediction.outside.mean())
    for name, values in diagnostics.items():
        result[name] = np.full(len(space.names), np.nan)
        result[name][space.free_indices] = values
    result["converged"] = bool(diagnostics["r_hat"].max() < MAX_R_HAT)
    if not result["fits"]:
        logger.warning(
            "no parameters fit `observed` within `noise_std` and the model's error (p_value=%.2g). "
            "Check its units, `noise_std` and `distributions`; the samples are not reliable.",
            p_value,
        )
    if not result["converged"]:
        logger.warning(
            "the chains have not converged (r_hat=%.2f); the posterior may have separate modes.",
            diagnostics["r_hat"].max(),
        )
    protocol.warn_if_outside(result["outside_fraction"], "the posterior")
    return result


class PosteriorSampler:
    """An ensemble of walkers in the unit cube, in which the prior is uniform."""

    def __init__(
        self,
        model: protocol.ParametricModel,
        space: ParameterSpace,
        measurement: Measurement,
        rng: np.random.Generator,
    ):
        self._model, self._space, self._measurement, self._rng = model, space, measurement, rng
        self._walker_count = max(MIN_WALKER_COUNT, WALKERS_PER_PARAMETER * space.dimension)
        exponent = (INITIAL_POINTS_PER_WALKER * self._walker_count - 1).bit_length()
        self._points = stats.qmc.Sobol(space.dimension, rng=rng).random_base2(exponent)
        self._update_likelihood()

    def temper(self) -> None:
        """Move the walkers from the prior to the posterior by sequential Monte Carlo."""
        power, log_densities = 0.0, self._compute_log_density(self._points, 1)
        for _ in range(MAX_TEMPERATURE_COUNT):
            increment = _select_increment(log_densities, 1 - power, self._walker_count / 2)
            cumulative = special.softmax(increment * log_densities).cumsum()
            levels = (np.arange(self._walker_count) + self._rng.random()) / self._walker_count
            self._points = self._points[np.searchsorted(cumulative[:-1], levels)]
            power += increment
            log_densities = self._run(STEPS_PER_TEMPERATURE, power).get_log_prob()[-1] / power
            if np.isclose(power, 1):
                break
        self._update_likelihood()

    def sample_chains(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return the chains after burn-in, (steps, walkers, d), and their diagnostics, (d,)."""
        chains = self._run(INITIAL_STEP_COUNT, 1).get_chain()
        while True:
            kept = chains[len(chains) // 3 :]
            r_hat = np.sqrt(kept.var(axis=(0, 1)) / (kept.var(axis=0).mean(axis=0) + 1e-300))
            if r_hat.max() < MAX_R_HAT or len(chains) >= MAX_STEP_COUNT:
                break
            step_count = min(len(chains) // 2, MAX_STEP_COUNT - len(chains))
            chains = np.concatenate([chains, self._run(step_count, 1).get_chain()])
        # The variance of the walkers' means is the posterior's over a chain's effective length.
        effective = self._walker_count * kept.var(axis=(0, 1)) / kept.mean(axis=0).var(axis=0)
        return kept, {"r_hat": r_hat, "effective_sample_size": effective}

    def _update_likelihood(self) -> None:
        """Take the size of the model's error from the present points."""
        prediction = self._model.predict(self._space.from_unit(self._points))
        self.likelihood = Likelihood(
            self._model, self._measurement, prediction, self._space.dimension
        )

    def _compute_log_density(self, points: np.ndarray, power: float) -> np.ndarray:
        is_inside = ((points > 0) & (points < 1)).all(axis=1)
        log_densities = np.full(len(points), -np.inf)
        if is_inside.any():
            labels = self._model.predict(self._space.from_unit(points[is_inside])).y
            log_densities[is_inside] = power * self.likelihood.compute_log_density(labels)
        return log_densities

    def _run(self, step_count: int, power: float) -> Any:
        """Advance the walkers, and return the `emcee.EnsembleSampler` with their chains."""
        import emcee

        # A whole difference vector jumps between modes, and a short one follows a curved ridge.
        factor = 2.38 / np.sqrt(2 * self._space.dimension)
        moves = [
            (emcee.moves.DEMove(gamma0=g), w) for g, w in ((factor, 5), (factor / 3, 4), (1, 1))
        ]
        sampler = emcee.EnsembleSampler(
            *self._points.shape,
            self._compute_log_density,
            moves=moves,
            args=[power],
            vectorize=True,
        )
        random_state = np.random.RandomState(self._rng.integers(2**32)).get_state()
        state = emcee.State(self._points, random_state=random_state)
        self._points = sampler.run_mcmc(state, step_count, skip_initial_state_check=True).coords
        return sampler


def _select_increment(log_densities: np.ndarray, limit: float, effective_count: float) -> float:
    """Return the increase of the likelihood's power that leaves `effective_count` points."""

    def compute_excess(log_increment: float) -> float:
        weights = special.softmax(np.exp(log_increment) * log_densities)
        return 1 / (weights @ weights) - effective_count

    if compute_excess(np.log(limit)) >= 0:
        return limit
    return np.exp(optimize.brentq(compute_excess, -700, np.log(limit), xtol=0.01))
