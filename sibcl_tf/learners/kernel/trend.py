"""The pointwise linear part of a label, which a kernel on whole inputs learns inefficiently."""

import numpy as np
from keras import ops

from sibcl_tf.model.feature_extractors import compute_blurs
from sibcl_tf.model.part import Float64Layer, flatten_samples
from sibcl_tf.model.preprocessing import Preprocessor
from sibcl_tf.model.transforms import TargetTransform
from sibcl_tf.problems.array_type import ArrayType
from sibcl_tf.symmetry.symmetry import Tensor

BLUR_COUNT = 5
RIDGE = 1e-7


class Trend(Float64Layer, stored_name="Trend"):
    """A linear map that all cells of a field, or all values of a curve, share.

    A field's regressors are the preprocessed grid and blurs of x. A curve's regressor is the
    low-fidelity curve.
    """

    def __init__(self, preprocessor: Preprocessor, codec: TargetTransform):
        super().__init__()
        self.preprocessor, self.codec = preprocessor, codec
        layout = preprocessor.layout
        self._is_field = layout.label_translates
        types: list[tuple[str, ...]] = [("scalar",), ("scalar",)]  # of regressors and outputs
        if self._is_field:
            types = [preprocessor.grid.words + layout.x.words * (BLUR_COUNT - 1), layout.y.words]
        self._types = [ArrayType.joining((), names, layout.dim) for names in types]
        self.coefficients = self.fitted(tuple(array_type.size for array_type in self._types))

    def compute_regressors(self, grid: Tensor, x: Tensor, low_fidelity: Tensor) -> Tensor:
        """Return (n, positions, regressors), from the preprocessed `grid` and raw inputs."""
        if not self._is_field:
            return flatten_samples(self.codec.transform(x, low_fidelity))[..., None]
        x_channels = grid[..., : self.preprocessor.layout.x.channels]
        blurs = compute_blurs(x_channels, self.preprocessor.periodic, BLUR_COUNT)
        joined = ops.concatenate([grid, *blurs[1:]], -1)
        return ops.reshape(joined, (-1, np.prod(grid.shape[1:-1]), joined.shape[-1]))

    def call(self, regressors: Tensor, coefficients: Tensor, xp: Tensor = ops) -> Tensor:
        label, values = self.codec.layout.y, xp.matmul(regressors, coefficients)
        if self._is_field:
            return label.from_grid(values, xp)
        return xp.reshape(values, (-1, *label.shape))

    def compute_moments(
        self, regressors: np.ndarray, targets: np.ndarray, has_translations: bool
    ) -> np.ndarray:
        """Return [SᵀS, SᵀY] for each sample, with regressors S and targets Y centred."""
        targets = self.codec.layout.y.as_grid(targets) if self._is_field else targets
        targets = targets.reshape(*regressors.shape[:2], -1)
        means = [v.mean((0, 1) if has_translations else 0) for v in (regressors, targets)]
        pairs = ((s - means[0], y - means[1]) for s, y in zip(regressors, targets, strict=True))
        return np.array([np.hstack([s.T @ s, s.T @ y]) for s, y in pairs])

    def solve(self, moments: np.ndarray, operations: np.ndarray) -> np.ndarray:
        """Return the least-squares coefficients for the orbits of the samples in `moments`."""
        size = self._types[0].size
        gram, rhs = np.split(moments.sum(axis=0), [size], axis=1)
        s, y = (t.images(np.eye(t.size), operations).swapaxes(0, 1) for t in self._types)
        gram, rhs = (s.swapaxes(1, 2) @ gram @ s).sum(0), (s.swapaxes(1, 2) @ rhs @ y).sum(0)
        return np.linalg.solve(gram + (RIDGE * np.trace(gram) / size + 1e-30) * np.eye(size), rhs)
