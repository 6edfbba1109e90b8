"""Opens the Keras files of a run, of any released format."""

import importlib
import pkgutil
import re
import zipfile
from collections.abc import Callable
from pathlib import Path

import keras

from sibcl_tf import networks
from sibcl_tf.data.samples import Samples
from sibcl_tf.errors import InputError, summarize_error
from sibcl_tf.model.ensemble import Ensemble
from sibcl_tf.model.predictor import Predictor
from sibcl_tf.networks.serialization import SerializableMixin
from sibcl_tf.problems.registry import register
from sibcl_tf.runs.format_1 import Format1


class Snapshots(SerializableMixin, keras.Model, stored_name="Snapshots"):
    """The model in pretrained.keras: an ensemble of one network's pre-training snapshots."""

    def __init__(self, ensemble: Ensemble):
        super().__init__()
        self.ensemble = ensemble
        self.built = True


def load_predictor(path: Path, load_labelled: Callable[[], Samples]) -> Predictor:
    """Load model.keras. Format 1 stored no novelty detector, so it calls `load_labelled`."""
    stored = _load_keras_file(path, Predictor)
    return stored.as_predictor(load_labelled()) if isinstance(stored, Format1) else stored


def load_snapshots(path: Path) -> Ensemble:
    stored = _load_keras_file(path, Snapshots)
    return stored.as_ensemble() if isinstance(stored, Format1) else stored.ensemble


def import_stored_classes() -> None:
    """Import the modules whose layers a model may hold, which registers them with Keras."""
    for module in pkgutil.iter_modules(networks.__path__, f"{networks.__name__}."):
        importlib.import_module(module.name)
    list(register("stored_classes").values())  # the tasks' modules


def _load_keras_file[T](path: Path, expected_type: type[T]) -> T | Format1:
    import_stored_classes()
    try:
        # Safe mode refuses stored code; an absolute path cannot be taken for a URL.
        stored = keras.saving.load_model(path.absolute(), compile=False, safe_mode=True)
    except (OSError, ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
        if match := re.match(r"Could not locate \w+ '(.*?)'", summarize_error(error)):
            raise InputError(
                f"{path} needs {match[1]!r}, which is not registered with Keras; import the module "
                "that defines it before loading the model in Python."
            ) from error
        raise InputError(f"{path} is missing, damaged, or not a model of this package.") from error
    if not isinstance(stored, expected_type | Format1):
        raise InputError(f"{path} holds a {type(stored).__name__}, not a run's model.")
    return stored
