"""A new input array and a new learner, added from outside the package."""

import pickle
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from keras import ops

import sibcl_tf
from sibcl_tf.learners import LEARNERS
from sibcl_tf.learners.learner import Fit
from sibcl_tf.model.part import Learnt
from sibcl_tf.problems import PROBLEMS


class LoadResponse(Learnt):
    def __init__(self, size):
        super().__init__()
        self.size, self.slopes = size, self.fitted((size,))

    def predict(self, inputs):
        return ops.sum(ops.cast(inputs["load"], "float64") * self.slopes, axis=1)


def fit_load_response(context):
    load, y, folds = context.labelled.inputs["load"], context.labelled.y, context.folds
    model = LoadResponse(load.shape[1])
    model.slopes.assign(np.linalg.lstsq(load, y)[0])
    slopes = np.array([np.linalg.lstsq(load[folds != k], y[folds != k])[0] for k in folds])
    yield Fit("load", model, (load * slopes).sum(axis=1))


def test_a_new_input_array_and_a_new_learner(rng, tmp_path, monkeypatch):
    monkeypatch.setitem(LEARNERS, "load", fit_load_response)
    monkeypatch.delitem(LEARNERS, "network")
    params, load = rng.random((30, 2)), rng.random((30, 4))
    y = load @ [1, 2, 3, 4]
    arrays = {"x_params": params[:20], "y": y[:20], "x_params_test": params[20:], "y_test": y[20:]}
    extra = {"extra_inputs": {"load": load[:20]}, "extra_inputs_test": {"load": load[20:]}}
    model = sibcl_tf.fit_model(**arrays, **extra, folds=2)
    assert model.result["test_error"] < 1e-6

    model.save(tmp_path / "run")
    for copy in (sibcl_tf.load(tmp_path / "run"), pickle.loads(pickle.dumps(model))):
        predicted = copy.predict(params[20:], extra_inputs={"load": load[20:]})["y"]
        np.testing.assert_allclose(predicted, y[20:], rtol=1e-6)
    model.export(tmp_path / "model.onnx")
    feeds = {"params": params.astype("f4"), "load": load.astype("f4")}
    exported = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["y"], feeds)[0]
    np.testing.assert_allclose(exported, y, rtol=1e-5)

    with pytest.raises(sibcl_tf.InputError, match="load is missing"):
        model.predict(params)
    with pytest.raises(sibcl_tf.InputError, match="y_test is given without extra:load_test"):
        sibcl_tf.fit_model(**arrays, extra_inputs=extra["extra_inputs"])
    with pytest.raises(sibcl_tf.InputError, match="'x' cannot name"):
        sibcl_tf.fit_model(**arrays, extra_inputs={"x": load})


def test_generic_modules_name_no_task_and_no_grid_shape():
    root = Path(sibcl_tf.__file__).parent
    sources = {p.relative_to(root).as_posix(): p.read_text("utf-8") for p in root.rglob("*.py")}
    task_modules = "problems/phc/", "problems/tise.py", "cli/bands.py"
    names_task = {name for name, text in sources.items() if re.search("|".join(PROBLEMS), text)}
    assert not {name for name in names_task if not name.startswith(task_modules)}
    generic = (
        "schema.py", "runs/", "campaigns/", "cli/", "learners/stacking.py", "learners/learner.py",
        "learners/calibration.py", "learners/residual_scale.py", "model/stack.py",
        "model/predictor.py", "model/interval.py", "model/novelty.py",
    )  # fmt: skip
    names_shape = {
        n for n, text in sources.items() if n.startswith(generic) and "grid_shape" in text
    }
    assert names_shape == {"runs/format_1.py"}  # whose stored models were all on grids
