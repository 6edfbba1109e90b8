"""What the physics-informed models share: a small tanh network and its training loop."""

import os
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sibcl_tf.errors import InputError, NumericalError
from sibcl_tf.keras_settings import isolate_keras_settings
from sibcl_tf.pinn.bfgs import Bfgs

MAX_WEIGHTS = 5_000  # BFGS holds a dense matrix of this size squared.
MAX_STEPS = 1_000_000
STEPS_PER_EPOCH = 50

type LogDir = str | os.PathLike[str] | None


class Pinn(keras.Model):
    """A function on [−1, 1]^dim that minimises the `physics_loss` of a subclass."""

    @isolate_keras_settings()
    def __init__(self, dim: int, widths: Sequence[int], seed: int) -> None:
        super().__init__(dtype="float64")
        sizes = [dim, *widths, 1]
        count = sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))
        if min(sizes) < 1 or count > MAX_WEIGHTS:
            raise InputError(
                f"widths must be positive and give at most {MAX_WEIGHTS:,} weights, "
                f"got {widths} with {count:,}."
            )
        self.dim = dim
        self.stack = [keras.layers.Dense(width, "tanh", dtype="float64") for width in widths]
        self.stack.append(keras.layers.Dense(1, dtype="float64"))
        rng = np.random.default_rng(seed)
        start = []
        for layer, inputs in zip(self.stack, sizes, strict=False):
            layer.build((None, inputs))
            # The last layer starts near 0, and so the network near the flattest function.
            scale = inputs**-0.5 * (0.01 if layer is self.stack[-1] else 1)
            start += [rng.normal(0, scale, weight.shape).ravel() for weight in layer.weights]
        self.bfgs = Bfgs(np.concatenate(start))
        self._set_weights(self.bfgs.point)
        self.built = True
        # XLA takes longer to compile a network this small than it saves.
        self.compile(optimizer=None, steps_per_execution=STEPS_PER_EPOCH, jit_compile=False)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        """Points (n, dim) to values (n,)."""
        for layer in self.stack:
            x = layer(x)
        return x[:, 0]

    @property
    def metrics(self) -> list[keras.Metric]:
        """None: Keras would log its own running mean of the loss in place of the latest value."""
        return []

    def physics_loss(self, data: Any) -> tf.Tensor:
        raise NotImplementedError

    def value_and_gradient(self, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            u = self(x)
        # Each value depends on its own point alone, so the gradient of their sum holds every ∇u.
        return u, tape.gradient(u, x)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        def objective(weights: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            self._set_weights(weights)
            with tf.GradientTape() as tape:
                loss = self.physics_loss(data)
            gradients = tape.gradient(loss, self.trainable_weights)
            return loss, tf.concat([tf.reshape(part, [-1]) for part in gradients], axis=0)

        self.bfgs.step(objective)
        self._set_weights(self.bfgs.point)
        return {"loss": self.bfgs.loss.read_value()}

    @isolate_keras_settings()
    def minimise(self, data: Any, steps: int, tolerance: float, log_dir: LogDir) -> None:
        """Trains from the seeded start until an epoch lowers the loss by under `tolerance`."""
        if not 1 <= steps <= MAX_STEPS:
            raise InputError(f"steps must lie in [1, {MAX_STEPS:,}], got {steps}.")
        callbacks = [keras.callbacks.EarlyStopping("loss", min_delta=tolerance, patience=1)]
        if log_dir is not None:
            folder = str(Path(log_dir).expanduser())
            callbacks.append(keras.callbacks.TensorBoard(folder, write_graph=False))
        self.bfgs.reset()
        self.fit(
            tf.data.Dataset.from_tensors(data).repeat(),
            epochs=-(-steps // STEPS_PER_EPOCH),
            steps_per_epoch=STEPS_PER_EPOCH,
            callbacks=callbacks,
            shuffle=False,
            verbose=0,
        )
        if not np.isfinite(self.bfgs.loss):
            raise NumericalError("The physics loss is not finite at the network's first weights.")

    def _set_weights(self, flat: tf.Tensor) -> None:
        parts = tf.split(flat, [np.prod(weight.shape) for weight in self.trainable_weights])
        for weight, part in zip(self.trainable_weights, parts, strict=True):
            weight.assign(tf.reshape(part, weight.shape))
