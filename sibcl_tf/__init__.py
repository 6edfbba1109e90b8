"""Surrogate- and invariance-boosted contrastive learning (SIB-CL).

`fit_model`, `train` and `load` give a model; see docs/your-own-data.md.
"""

import importlib
from typing import Any

__version__ = "0.3.0"
# Each name's module is imported on first use, so a solver's worker imports only what it needs.
_TENSORFLOW_MODULES = {
    "Model": "runs.model",
    **dict.fromkeys(["ContrastiveModel", "FineTuningModel", "SurrogateModel"], "training.models"),
    **dict.fromkeys(["make_augmented_dataset", "make_view_dataset"], "data.datasets"),
}
_MODULES = {
    "InputError": "errors",
    "Regressor": "estimator",
    **dict.fromkeys(["campaign", "fit_model", "load", "solve", "train"], "api"),
    **_TENSORFLOW_MODULES,
}
__all__ = sorted(_MODULES.keys() - {"Regressor"})  # which needs the `sklearn` extra


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'sibcl_tf' has no attribute {name!r}")
    if name in _TENSORFLOW_MODULES:  # TensorFlow must be configured before they import it
        importlib.import_module("sibcl_tf.startup").start_tensorflow()
    return getattr(importlib.import_module(f"sibcl_tf.{_MODULES[name]}"), name)
