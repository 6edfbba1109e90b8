"""A kernel's features, in groups that each have one weight."""

import math
from collections.abc import Sequence

import numpy as np
from keras import ops

from sibcl_tf.model.part import Float64Layer, flatten_samples
from sibcl_tf.model.preprocessing import Preprocessor
from sibcl_tf.model.spectrum import EPSILON, Spectrum
from sibcl_tf.problems.array_type import ArrayType
from sibcl_tf.symmetry.symmetry import Tensor

MAX_SEPARATE_VALUES = 16  # up to this many parameters, y_cheap values or cells have a weight each
MAX_SEPARATE_SPECTRA = 4  # up to this many channels have their own spectral weights


class Features(Float64Layer, stored_name="Features"):
    """The preprocessed values, the cells of a very small grid, and the grid's spectrum.

    A point-group operation acts on each feature group as a signed permutation.
    """

    def __init__(self, preprocessor: Preprocessor, invariances: str, modes: Sequence[int]):
        super().__init__()
        self.preprocessor, self.invariances, self.modes = preprocessor, invariances, tuple(modes)
        layout = preprocessor.layout
        symmetries = layout.domain.resolve_symmetries(invariances)
        self.operations, self.translation_axes = symmetries.operations, symmetries.translation_axes
        self._spectrum = Spectrum(layout.grid_shape, self.modes, self.translation_axes)
        groups = [group for group in preprocessor.grid_groups if group.name in ("x", "y_cheap")]
        component_types = [name for group in groups for name in group.component_types]
        self._grid_type = ArrayType.joining(layout.grid_shape, component_types, layout.dim)
        is_small = 0 < self._grid_type.size <= MAX_SEPARATE_VALUES
        self._with_cells = is_small and not self.translation_axes
        array_ids = preprocessor.repeat_for_channels(groups, range(len(groups)))
        parts = [self._assign_value_groups(), *self._assign_grid_groups(array_ids)]
        keys = np.concatenate([ids + 2**32 * index for index, ids in enumerate(parts)])
        self.group_ids = np.unique(keys, return_inverse=True)[1]  # of each feature
        self.centre, self.scale = self.fitted(keys.shape), self.fitted(keys.shape, "ones")

    def call(self, grid: Tensor, values: Tensor) -> Tensor:
        """Return the standardised features, (n, d), of the preprocessor's output."""
        grid, parts = grid[..., : self._grid_type.channels], [values]
        if self._with_cells:
            parts.append(flatten_samples(grid))
        if self._grid_type.size:
            parts.append(flatten_samples(self._spectrum.compute_modes(grid)))
        return (ops.concatenate(parts, axis=-1) - self.centre) * self.scale

    def adapt(self, features: np.ndarray) -> np.ndarray:
        """Fit the centre and each group's scale to `features`, (n, order, d), and apply them."""
        centre = features.mean(axis=(0, 1))
        features = features - centre
        squares = np.einsum("ngf,ngf->f", features, features) / math.prod(features.shape[:2])
        std = np.sqrt(np.bincount(self.group_ids, squares))
        scale = np.divide(1, std, out=np.zeros_like(std), where=std > EPSILON)[self.group_ids]
        self.centre.assign(centre)
        self.scale.assign(scale)
        features *= scale
        return features

    def _assign_value_groups(self) -> np.ndarray:
        preprocessor, groups = self.preprocessor, []
        for group in preprocessor.value_groups:
            singles = [group._replace(component_types=(c,)) for c in group.component_types]
            is_split = group.name in ("params", "y_cheap") and len(singles) <= MAX_SEPARATE_VALUES
            groups += singles if is_split else [group]
        return preprocessor.repeat_for_channels(groups, range(len(groups))).astype(int)

    def _assign_grid_groups(self, array_ids: np.ndarray) -> list[np.ndarray]:
        """Return the group keys of the cells and modes. `array_ids` is 0 for x, 1 for y_cheap."""
        if not self._grid_type.size:
            return []
        spans = [span for _, span in self._grid_type.blocks()]
        block_ids = np.repeat(np.arange(len(spans)), [span.stop - span.start for span in spans])
        channel_ids = block_ids if len(spans) <= MAX_SEPARATE_SPECTRA else array_ids
        spectrum = np.add.outer(self._spectrum.frequency_bins, 2**8 * channel_ids)
        cells = [self._grid_type.table(self.operations)[0].min(axis=0)] if self._with_cells else []
        return [ids.ravel().astype(np.int64) for ids in (*cells, spectrum)]
