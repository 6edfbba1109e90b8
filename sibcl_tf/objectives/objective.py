"""The base class of the contrastive objectives."""

import keras
from keras import layers, ops

from sibcl_tf.networks.blocks import compute_representation
from sibcl_tf.networks.layers import make_batch_normalization
from sibcl_tf.symmetry.symmetry import Tensor


def build_projector(inputs: int, width: int, use_batch_norm: bool = False) -> keras.Model:
    """Return an MLP from (batch, `inputs`) representations to (batch, `width` // 4) embeddings."""
    normalisation = [make_batch_normalization()] if use_batch_norm else []
    hidden = [layers.Dense(width), *normalisation, layers.ReLU()]
    return keras.Sequential([keras.Input((inputs,)), *hidden, layers.Dense(width // 4)])


def l2_normalize(z: Tensor) -> Tensor:
    z = ops.cast(z, "float32")  # from the type of a mixed-precision policy
    return z * ops.rsqrt(ops.sum(z * z, axis=-1, keepdims=True) + 1e-12)


def compute_embedding_spread(z: Tensor) -> Tensor:
    """Return the rms distance of the unit embeddings from their mean: at most 1, 0 if collapsed."""
    return ops.sqrt(ops.sum(ops.var(l2_normalize(z), axis=0)))


class Objective(keras.Layer):
    """Maps two views of a batch to a loss. It shares `encoder` and owns its other layers."""

    # If True, `loss` gets the embeddings of all replicas; otherwise only those of its `views`.
    has_negatives = False

    def __init__(self, encoder: keras.Model, width: int, use_batch_norm: bool = False):
        super().__init__()
        self.encoder = encoder
        self.projector = build_projector(encoder.output_shape[-1], width, use_batch_norm)
        self.built = True

    def embed(self, views: Tensor, training: bool = True) -> Tensor:
        representations = compute_representation(self.encoder, views, training)
        return self.projector(representations, training=training)

    def loss(self, views: Tensor, embeddings: Tensor, training: bool = True) -> Tensor:
        """Return the scalar loss. Rows i and i + B of each argument are views of one sample.

        `views` has the shape (2B, *grid, channels), and `embeddings`, `embed(views)`, (2B, d).
        """
        raise NotImplementedError

    def get_trainable_variables(self) -> list[keras.Variable]:
        return self.encoder.trainable_variables + self.projector.trainable_variables

    def after_step(self) -> None:
        """Run at the end of `train_step`, after the optimiser has updated the weights."""
