"""`fit_model` as a scikit-learn estimator. It needs the `sklearn` extra."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from sibcl_tf.api import fit_model
from sibcl_tf.data.sample_axis import MIN_LABELS


class Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A regressor for `Pipeline`, `cross_val_score` and `GridSearchCV`.

    Args:
        **settings: Any settings of `fit_model`, such as `method="kernel"` or `seed=1`.

    Attributes:
        model_: The fitted `Model`, which also gives intervals.
    """

    def __init__(self, **settings: Any):
        self._settings = settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the settings that were given. The others have their defaults."""
        return dict(self._settings)

    def set_params(self, **settings: Any) -> Self:
        """Change or add settings. `fit` checks them."""
        self._settings = self._settings | settings
        return self

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit a model.

        Args:
            X: Parameters of shape (n, p), or grids of shape (n, *grid). With the setting `grid`,
                rows are flattened grids.
            y: Labels of shape (n,) or (n, k). The columns of a DataFrame name the outputs.
            groups: A group for each sample, as in `fit_model`.
        """
        options = {"multi_output": True, "y_numeric": True, "ensure_min_samples": MIN_LABELS}
        inputs, labels = self._validate_inputs(X, y=y, **options)
        self._input_name = "x" if inputs.ndim > 2 or self._settings.get("grid") else "x_params"
        self._label_shape = labels.shape[1:]
        self.model_ = fit_model(
            y=y if hasattr(y, "columns") else labels,
            groups=groups,
            sample_axis="first",
            **{self._input_name: inputs},
            **self._settings,
        )
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the predicted labels, in the shape that `fit` was given them."""
        check_is_fitted(self)
        inputs = self._validate_inputs(X, reset=False)
        y = self.model_.predict_mean(**{self._input_name: inputs}, sample_axis="first")
        return y.reshape(len(inputs), *self._label_shape)

    def _validate_inputs(self, X: Any, **options: Any) -> Any:
        """Like `validate_data`, but a DataFrame keeps its column names and its text."""
        if not hasattr(X, "columns"):
            return validate_data(self, X, allow_nd=True, **options)
        checked = validate_data(self, X, dtype=None, **options)
        return (X, checked[1]) if "y" in options else X

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"Regressor({', '.join(f'{k}={v!r}' for k, v in self.get_params().items())})"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags
