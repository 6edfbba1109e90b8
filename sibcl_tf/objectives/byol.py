"""BYOL (Grill et al., arXiv:2006.07733): predict a target network's embedding of the other view."""

import keras
from keras import ops

from sibcl_tf.networks.blocks import compute_representation
from sibcl_tf.networks.layers import clone_with_weights
from sibcl_tf.objectives.objective import Objective, build_projector, l2_normalize
from sibcl_tf.symmetry.symmetry import Tensor


def compute_byol_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    """Return the mean of 2 − 2 cos(prediction, paired target); rows i and i + B of (2B, d) pair."""
    first, second = ops.split(l2_normalize(targets), 2)
    partners = ops.stop_gradient(ops.concatenate([second, first]))
    return 2 - 2 * ops.mean(ops.sum(l2_normalize(predictions) * partners, axis=-1))


class BYOL(Objective):
    def __init__(self, encoder: keras.Model, width: int, decay: float):
        # With no negative pairs, batch normalisation prevents the embeddings from collapsing.
        super().__init__(encoder, width, use_batch_norm=True)
        self.decay = decay
        embedding_size = self.projector.output_shape[-1]
        self.predictor = build_projector(embedding_size, width, use_batch_norm=True)
        self.target_encoder = clone_with_weights(encoder)
        self.target_projector = clone_with_weights(self.projector)

    def loss(self, views: Tensor, embeddings: Tensor, training: bool = True) -> Tensor:
        representations = compute_representation(self.target_encoder, views, training=training)
        targets = self.target_projector(representations, training=training)
        return compute_byol_loss(self.predictor(embeddings, training=training), targets)

    def get_trainable_variables(self) -> list[keras.Variable]:
        return super().get_trainable_variables() + self.predictor.trainable_variables

    def after_step(self) -> None:
        """Update the target network, an exponential moving average of the online one."""
        ema = self.target_encoder.trainable_variables + self.target_projector.trainable_variables
        for target, online in zip(ema, super().get_trainable_variables(), strict=True):
            target.assign(self.decay * target + (1 - self.decay) * online)
