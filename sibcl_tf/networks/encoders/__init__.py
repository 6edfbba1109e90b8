"""The encoders, one per module. Each maps a grid to the representation that a head takes."""

from sibcl_tf.networks.encoders.conv import CONV
from sibcl_tf.networks.encoders.cosine import COSINE
from sibcl_tf.networks.encoders.custom import CUSTOM
from sibcl_tf.networks.encoders.dense import DENSE
from sibcl_tf.networks.encoders.dilated import DILATED
from sibcl_tf.networks.encoders.fourier import FOURIER
from sibcl_tf.networks.encoders.operator import OPERATOR
from sibcl_tf.networks.encoders.paper import PAPER
from sibcl_tf.networks.encoders.plain import PLAIN
from sibcl_tf.networks.encoders.pooled import POOLED
from sibcl_tf.networks.encoders.variational import VARIATIONAL
from sibcl_tf.networks.spec import Architecture
from sibcl_tf.problems.layout import Layout
from sibcl_tf.problems.registry import Registry, register

ENCODERS: Registry[Architecture] = register(
    "encoder", conv=CONV, dense=DENSE, plain=PLAIN, cosine=COSINE, fourier=FOURIER,
    variational=VARIATIONAL, operator=OPERATOR, pooled=POOLED, dilated=DILATED, paper=PAPER,
    custom=CUSTOM,
)  # fmt: skip


def select_default_encoder(layout: Layout, is_stacked: bool) -> str:
    """Return the name of the default encoder for a user's arrays."""
    if layout.label_translates:
        return "operator" if is_stacked else "dilated"
    if not layout.dim:
        return "dense"
    return "pooled" if is_stacked else "conv"
