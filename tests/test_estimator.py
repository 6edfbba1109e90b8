import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from sibcl_tf import Regressor


@parametrize_with_checks([Regressor(method="kernel", folds=2)])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def test_a_pipeline_is_cross_validated(rng):
    params = 10 ** rng.uniform(0, 3, (40, 2))
    pipeline = make_pipeline(FunctionTransformer(np.log), Regressor(method="kernel", folds=2))
    assert cross_val_score(pipeline, params, np.sqrt(params.prod(axis=1)), cv=2).min() > 0.999


def test_flattened_grids_keep_their_symmetry(rng):
    x = rng.random((20, 3, 4))
    estimator = Regressor(method="kernel", folds=2, grid=(3, 4)).set_params(invariances="flip")
    estimator = clone(estimator).fit(x.reshape(20, -1), x.std(axis=(1, 2)))
    original, flipped = (estimator.predict(v.reshape(20, -1)) for v in (x, x[:, ::-1]))
    np.testing.assert_allclose(original, flipped)
    with pytest.raises(ValueError, match="no setting or array named 'alpha'"):
        estimator.set_params(alpha=1).fit(x, x.std(axis=(1, 2)))
