"""Imports TensorFlow with this package's environment, and suppresses its start-up logs."""

import contextlib
import logging
import os
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ENVIRONMENT_DEFAULTS = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_ENABLE_ONEDNN_OPTS": "1",  # off on many CPUs, where 3D convolutions then take 4× as long
    "NO_GCE_CHECK": "true",  # or the storage client looks for a cloud metadata server
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",  # or one process takes nearly all of every GPU's memory
}
DEVICE_FILES = Path("/dev")


def start_tensorflow() -> None:
    if "tensorflow" in sys.modules:
        return
    for name, value in ENVIRONMENT_DEFAULTS.items():
        os.environ.setdefault(name, value)
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # Some lines go straight to file descriptor 2, before any log level applies.
    sys.stderr.flush()
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("w") as devnull:
            os.dup2(devnull.fileno(), 2)
            import tensorflow
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    for logger in (tensorflow.get_logger(), logging.getLogger("absl")):
        logger.setLevel(logging.ERROR)


def call_pickled(function: bytes) -> Any:
    """Call a pickled function whose modules import TensorFlow, which must be configured first."""
    start_tensorflow()
    return pickle.loads(function)()


@contextlib.contextmanager
def exact_gpu_arithmetic() -> Iterator[None]:
    """Disable TF32 and enable op determinism within the context, if there is a GPU.

    The caller's settings are restored, as determinism makes every unseeded random op an error.
    """
    from tensorflow.python.framework import config  # tf.config cannot turn determinism off

    with contextlib.ExitStack() as restore:
        if config.get_visible_devices("GPU"):
            # TF32 keeps 10 bits, which would round inputs such as 300 ± 1 to steps of 0.25.
            was_enabled = config.tensor_float_32_execution_enabled()
            restore.callback(config.enable_tensor_float_32_execution, was_enabled)
            config.enable_tensor_float_32_execution(False)
            if not config.is_op_determinism_enabled():
                restore.callback(config.disable_op_determinism)
                config.enable_op_determinism()
        yield


def has_nvidia_gpu() -> bool:
    """Return True if TensorFlow can use an NVIDIA GPU. It is imported only if one is installed."""
    if not _is_nvidia_gpu_installed():
        return False
    start_tensorflow()
    import tensorflow as tf

    return bool(tf.config.get_visible_devices("GPU"))


def get_device_name() -> str:
    """Return the compute device's name, with a hint if TensorFlow cannot use an NVIDIA GPU."""
    start_tensorflow()
    import tensorflow as tf

    if gpus := tf.config.get_visible_devices("GPU"):
        details = map(tf.config.experimental.get_device_details, gpus)
        return ", ".join(gpu.get("device_name", "GPU") for gpu in details)
    if _is_nvidia_gpu_installed() and not tf.config.list_physical_devices("GPU"):
        return (
            "CPU (TensorFlow cannot use this machine's NVIDIA GPU; "
            "install sibcl-tf with its `gpu` extra, and check the driver)"
        )
    return "CPU"


def _is_nvidia_gpu_installed() -> bool:
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return any(DEVICE_FILES.glob("nvidia[0-9]*")) and not is_hidden
