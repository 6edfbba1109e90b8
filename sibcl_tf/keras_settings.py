"""Isolates this package's global Keras settings and seeds from those of the calling program."""

import contextlib
import random
import re
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

# Neither library has a public way to read its seeds.
from keras.src.backend.common import global_state
from keras.src.random.seed_generator import GLOBAL_SEED_GENERATOR
from keras.src.utils.rng_utils import GLOBAL_RANDOM_SEED
from tensorflow.python.eager import context

from sibcl_tf.errors import InputError
from sibcl_tf.startup import exact_gpu_arithmetic


@contextlib.contextmanager
def isolate_keras_settings() -> Iterator[None]:
    """Use channels-last and float32, then restore the caller's settings and random states."""
    with contextlib.ExitStack() as restore:
        restore.enter_context(_report_exhausted_memory())
        restore.enter_context(exact_gpu_arithmetic())
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state(legacy=False))
        # `tf.random.set_seed` would start the caller's stream again, not continue it.
        eager = context.context()
        for name in ("_seed", "_rng"):
            restore.callback(setattr, eager, name, getattr(eager, name, None))
        # `keras.config.dtype_policy()` would fix a policy that was still to follow floatx.
        for name in ("dtype_policy", GLOBAL_RANDOM_SEED, GLOBAL_SEED_GENERATOR):
            previous = global_state.get_global_attribute(name)
            restore.callback(global_state.set_global_attribute, name, previous)
        restore.callback(keras.config.set_floatx, keras.config.floatx())
        restore.callback(keras.config.set_image_data_format, keras.config.image_data_format())

        # Draws within the block must not advance the caller's generators.
        eager._rng = random.Random(0)
        global_state.set_global_attribute(GLOBAL_SEED_GENERATOR, None)
        keras.config.set_floatx("float32")
        keras.config.set_dtype_policy("float32")
        keras.config.set_image_data_format("channels_last")
        yield


@contextlib.contextmanager
def _report_exhausted_memory() -> Iterator[None]:
    """Turn TensorFlow's failure to allocate a tensor into an `InputError`."""
    try:
        yield
    except (tf.errors.ResourceExhaustedError, tf.errors.InternalError) as error:
        # The second message is that of a copy to a GPU whose memory is full.
        pattern = r"OOM when allocating[^\n]*?(?= by allocator|\n|$)|Dst tensor is not initialized"
        if not (match := re.search(f"{pattern}|Out of memory[^\n.]*", error.message)):
            raise
        raise InputError(
            f"The device ran out of memory ({match[0]}). Lower --contrastive_batch, "
            "--surrogate_batch, --finetune_batch, --resolution or --width, or free the device."
        ) from error
