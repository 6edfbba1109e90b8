"""Contrastive objectives, in `keras.ops`."""

from collections.abc import Callable
from types import SimpleNamespace

import keras

from sibcl_tf.config import Config
from sibcl_tf.objectives.byol import BYOL
from sibcl_tf.objectives.objective import Objective
from sibcl_tf.objectives.simclr import SimCLR

# (encoder, projector width, an object with the settings of `Config` that the objective reads)
OBJECTIVES: dict[str, Callable[[keras.Model, int, Config | SimpleNamespace], Objective]] = {
    "simclr": lambda encoder, width, config: SimCLR(encoder, width, config.temperature),
    "byol": lambda encoder, width, config: BYOL(encoder, width, config.target_decay),
}
