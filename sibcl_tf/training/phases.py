"""The phases of training, each a Keras model with its own `train_step` on augmented data."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from sibcl_tf.objectives.objective import Objective, compute_embedding_spread
from sibcl_tf.symmetry.symmetry import Tensor
from sibcl_tf.training.replicas import all_gather_batch, compute_shard_weight, get_replica_count

type Metrics = dict[str, Tensor]


class Phase(keras.Model):
    """A subclass implements `compute_losses`; the metric named "loss" is minimised.

    Both `fit` and the loop of `Stage` run `train_step`.
    """

    def __init__(self, metric_names: Sequence[str]):
        super().__init__()
        self.trackers = {name: keras.metrics.Mean(name=name) for name in metric_names}
        self.built = True

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        """`trackers`, which replace Keras's own loss tracker, and the metrics of `compile`."""
        others = (metric for metric in super().metrics if metric.name not in self.trackers)
        return [*self.trackers.values(), *others]

    def compute_losses(self, data: Any, training: bool) -> Metrics:
        raise NotImplementedError

    def get_trainable_variables(self) -> list[keras.Variable]:
        raise NotImplementedError

    def after_step(self) -> None:
        pass

    def train_step(self, data: Any) -> Metrics:
        variables = self.get_trainable_variables()
        with tf.GradientTape() as tape:
            metrics = self.compute_losses(data, training=True)
            # The optimiser sums over replicas.
            loss = self.optimizer.scale_loss(metrics["loss"] / get_replica_count())
        self.optimizer.apply(tape.gradient(loss, variables), variables)
        tf.distribute.get_replica_context().merge_call(lambda _: self.after_step())
        return self._update_trackers(metrics)

    def test_step(self, data: Any) -> Metrics:
        sample_count = ops.shape(keras.tree.flatten(data)[0])[0]
        return self._update_trackers(self.compute_losses(data, training=False), sample_count)

    def _update_trackers(self, metrics: Metrics, weight: Tensor | None = None) -> Metrics:
        for name, value in metrics.items():
            self.trackers[name].update_state(value, weight)
        return self.get_metrics_result()


class Contrastive(Phase):
    """Minimises a contrastive objective, summed over the arrays of paired views in its data."""

    def __init__(self, objective: Objective):
        super().__init__(["loss", "embedding_spread"])
        self.objective = objective

    def compute_losses(self, data: Sequence[Tensor], training: bool) -> Metrics:
        loss = 0
        for views in data:
            embeddings = self.objective.embed(views, training)
            if self.objective.has_negatives:
                embeddings = ops.concatenate(
                    [all_gather_batch(z) for z in ops.split(embeddings, 2)]
                )
            loss += self.objective.loss(views, embeddings, training)
        loss += sum(self.objective.encoder.losses)
        weight = compute_shard_weight(views) if training else 1
        return {"loss": weight * loss, "embedding_spread": compute_embedding_spread(embeddings)}

    def get_trainable_variables(self) -> list[keras.Variable]:
        return self.objective.get_trainable_variables()

    def after_step(self) -> None:
        self.objective.after_step()


class Supervised(Phase):
    """Fits one or more networks to (*inputs, y), each network to an equal part of the rows.

    The group action commutes with the target transform.
    """

    def __init__(
        self, networks: Sequence[keras.Model], residual_loss: Callable[[Tensor], Tensor] | None
    ):
        """`residual_loss` is None if a subclass overrides `compute_prediction_loss`."""
        super().__init__(["loss"])
        self.networks, self.residual_loss = list(networks), residual_loss

    def compute_losses(self, data: Sequence[Tensor], training: bool) -> Metrics:
        *inputs, y = data
        parts = (ops.split(values, len(self.networks)) for values in inputs)
        predicted = [
            network(network_inputs, training=training)
            for network, *network_inputs in zip(self.networks, *parts, strict=True)
        ]
        weight = compute_shard_weight(y) if training else 1
        return {"loss": weight * self.compute_prediction_loss(y, ops.concatenate(predicted))}

    def compute_prediction_loss(self, y: Tensor, predicted: Tensor) -> Tensor:
        """Return the mean loss of this replica's rows, with the layers' regularisation losses."""
        assert self.residual_loss
        penalties = [penalty for network in self.networks for penalty in network.losses]
        return self.residual_loss(predicted - y) + sum(penalties) / len(self.networks)

    def get_trainable_variables(self) -> list[keras.Variable]:
        return [variable for network in self.networks for variable in network.trainable_variables]


class Joint(Phase):
    """Two phases in one step: the loss of `main`, plus `weight` times that of `auxiliary`."""

    def __init__(self, auxiliary: Phase, main: Phase, weight: float, names: tuple[str, str]):
        super().__init__([*auxiliary.trackers, *(f"{name}_loss" for name in names)])
        self.auxiliary, self.main, self.weight, self.names = auxiliary, main, weight, names

    def compute_losses(self, data: tuple[Any, Any], training: bool) -> Metrics:
        auxiliary = self.auxiliary.compute_losses(data[0], training)
        main = self.main.compute_losses(data[1], training)
        return auxiliary | {
            "loss": self.weight * auxiliary["loss"] + main["loss"],
            f"{self.names[0]}_loss": auxiliary["loss"],
            f"{self.names[1]}_loss": main["loss"],
        }

    def get_trainable_variables(self) -> list[keras.Variable]:
        variables = self.auxiliary.get_trainable_variables() + self.main.get_trainable_variables()
        return list({id(variable): variable for variable in variables}.values())

    def after_step(self) -> None:
        self.auxiliary.after_step()
