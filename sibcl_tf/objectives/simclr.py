"""SimCLR (Chen et al., arXiv:2002.05709): classify each view's pair among the batch."""

import keras
from keras import ops

from sibcl_tf.objectives.objective import Objective, l2_normalize
from sibcl_tf.symmetry.symmetry import Tensor


def compute_nt_xent_loss(embeddings: Tensor, temperature: float) -> Tensor:
    """Return the cross-entropy over cosine similarities; rows i and i + B of (2B, d) pair."""
    z = l2_normalize(embeddings)
    first, second = ops.split(z, 2)
    positives = ops.sum(first * second, axis=-1) / temperature
    logits = ops.matmul(z / temperature, ops.transpose(z)) - 1e9 * ops.eye(ops.shape(z)[0])
    return ops.mean(ops.logsumexp(logits, axis=-1)) - ops.mean(positives)


class SimCLR(Objective):
    has_negatives = True

    def __init__(self, encoder: keras.Model, width: int, temperature: float):
        super().__init__(encoder, width)
        self.temperature = temperature

    def loss(self, views: Tensor, embeddings: Tensor, training: bool = True) -> Tensor:
        return compute_nt_xent_loss(embeddings, self.temperature)
