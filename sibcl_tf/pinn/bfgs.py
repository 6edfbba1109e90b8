"""Self-scaled BFGS with a backtracking line search, at one loss evaluation a step."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

FIRST_STEP = 0.1  # Its length in weight space, as no curvature is known yet.
SUFFICIENT_DECREASE = 1e-4

type Objective = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


class Bfgs:
    """The best point so far, with its loss, its gradient and a dense inverse Hessian."""

    def __init__(self, start: np.ndarray) -> None:
        self._start = start
        self._state = [tf.Variable(value, dtype=tf.float64) for value in self._initial_state()]
        self.point, self.loss, self._gradient, self._inverse_hessian, self._rate = self._state

    def reset(self) -> None:
        for variable, value in zip(self._state, self._initial_state(), strict=True):
            variable.assign(value)

    def _initial_state(self) -> list[np.ndarray | float]:
        # A zero gradient and an infinite loss make the first step evaluate and accept the start.
        return [self._start, np.inf, np.zeros_like(self._start), np.eye(len(self._start)), 1.0]

    def step(self, objective: Objective) -> None:
        """Tries one point, where `objective` gives loss and gradient; a failure halves the step."""
        move = -self._rate * tf.linalg.matvec(self._inverse_hessian, self._gradient)
        loss, gradient = objective(self.point + move)
        slope = tf.reduce_sum(move * self._gradient)
        # Armijo's condition, which a loss that is not finite fails.
        is_better = loss < self.loss + SUFFICIENT_DECREASE * slope
        change = gradient - self._gradient

        def accept() -> tf.Tensor:
            # Without positive curvature along the move, the update would not be positive definite.
            is_convex = tf.reduce_sum(move * change) > 0
            tf.cond(is_convex, lambda: self._learn_curvature(move, change, slope), tf.no_op)
            first_rate = FIRST_STEP / tf.norm(gradient)
            rate = tf.where(is_convex, tf.ones_like(loss), 2 * self._rate)
            rate = tf.where(tf.math.is_inf(self.loss), first_rate, rate)
            self.point.assign_add(move)
            self.loss.assign(loss)
            self._gradient.assign(gradient)
            return rate

        self._rate.assign(tf.cond(is_better, accept, lambda: self._rate / 2))

    def _learn_curvature(self, s: tf.Tensor, y: tf.Tensor, slope: tf.Tensor) -> tf.Operation:
        """H ← (I − ρsyᵀ) τH (I − ρysᵀ) + ρssᵀ, with ρ = 1/s·y.

        τ = max(1, ρ sᵀH⁻¹s) enlarges an H whose steps are too short; plain BFGS does so slowly.
        """
        rho = 1 / tf.reduce_sum(s * y)
        scaled = self._inverse_hessian * tf.maximum(-self._rate * slope * rho, 1)
        hy = tf.linalg.matvec(scaled, y)
        v = rho * ((1 + rho * tf.reduce_sum(y * hy)) / 2 * s - hy)
        self._inverse_hessian.assign(scaled + s[:, None] * v + v[:, None] * s)
        return tf.no_op()
