"""Maps raw inputs to a learner's features: a grid with channels, and a vector of values."""

import math
from collections.abc import Sequence

import numpy as np
from keras import ops

from sibcl_tf.model.categories import encode_parameters, list_parameter_ids
from sibcl_tf.model.feature_extractors import FeatureExtractor, FeatureGroup
from sibcl_tf.model.part import Float64Layer, flatten_samples
from sibcl_tf.model.transforms import Standardiser
from sibcl_tf.networks.resampling import resample_grid
from sibcl_tf.problems.array_type import ArrayType, component_axes
from sibcl_tf.problems.inputs import Inputs
from sibcl_tf.problems.layout import Layout
from sibcl_tf.symmetry.symmetry import Tensor


class Preprocessor(Float64Layer, stored_name="Preprocessor"):
    """Assembles, downsamples and standardises the features.

    The grid holds x and a low-fidelity field. The values are the parameters, a low-fidelity result
    that is not a field, and the extractors' values.

    Args:
        layout: The shapes and types of the inputs.
        grid_shape: The grid to downsample to.
        periodic: Whether each grid axis is periodic.
        summaries: The feature extractors.
        with_fields: Whether the grid also holds the extractors' fields.
        low_fidelity_floor: If positive, the logarithms of the low-fidelity values, clipped from
            below to this, are added.
    """

    stored_arguments = {"low_fidelity_floor": "cheap_floor"}

    def __init__(
        self,
        layout: Layout,
        grid_shape: Sequence[int],
        periodic: Sequence[bool],
        summaries: Sequence[FeatureExtractor] = (),
        with_fields: bool = False,
        low_fidelity_floor: float = 0,
    ):
        super().__init__()
        self.layout, self.grid_shape, self.periodic = layout, tuple(grid_shape), tuple(periodic)
        self.summaries, self.with_fields = list(summaries), with_fields
        self.low_fidelity_floor = low_fidelity_floor
        self.grid_units = Standardiser(self.grid.statistics_shape)
        self.value_units = Standardiser(self.values.statistics_shape)

    @property
    def grid_groups(self) -> list[FeatureGroup]:
        groups = [FeatureGroup("x", self.layout.x.words)]
        if self.layout.cheap.grid_axes:
            groups.append(FeatureGroup("y_cheap", self.layout.cheap.words))
        extractors = self.summaries if self.with_fields else []
        return groups + [g for extractor in extractors for g in extractor.get_field_groups()]

    @property
    def value_groups(self) -> list[FeatureGroup]:
        groups = [FeatureGroup("params", ("scalar",) * len(list_parameter_ids(self.layout)))]
        if not self.layout.cheap.grid_axes:
            group = FeatureGroup("y_cheap", self.layout.cheap.words)
            groups += [group, group] if self.low_fidelity_floor else [group]
        return groups + [g for extractor in self.summaries for g in extractor.get_value_groups()]

    @property
    def grid(self) -> ArrayType:
        return self._make_array_type(self.grid_shape, self.grid_groups)

    @property
    def values(self) -> ArrayType:
        return self._make_array_type((), self.value_groups)

    @property
    def elements_per_sample(self) -> int:
        return math.prod(self.layout.grid_shape) * (self.grid.channels + 16 * len(self.summaries))

    def call(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Return the standardised grid, (n, *grid_shape, channels), and values, (n, size)."""
        return self.standardise(*self.compute_raw_features(inputs))

    def assemble_features(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Return the unstandardised grid, at the resolution of x, and values."""
        x, array_type = self.layout.x.as_grid(inputs.x, ops), self.layout.cheap
        fields, low_fidelity = [], inputs.low_fidelity
        values = [encode_parameters(self.layout, inputs.params)]
        if array_type.grid_axes:
            fields.append(array_type.as_grid(low_fidelity, ops))
        elif array_type.size:
            values.append(flatten_samples(ops.cast(low_fidelity, "float64")))
            if self.low_fidelity_floor:
                values.append(ops.log(ops.maximum(values[-1], self.low_fidelity_floor)))
        for extractor in self.summaries:
            key = type(extractor), str(extractor.get_config())
            if key not in inputs.feature_cache:
                inputs.feature_cache[key] = extractor.call(x)
            extracted_values, extracted_fields = inputs.feature_cache[key]
            values.append(extracted_values)
            if self.with_fields and extracted_fields is not None:
                fields.append(extracted_fields)
        if fields:
            parts = [ops.cast(part, "float64") for part in (x, *fields)]
            x = ops.concatenate([resample_grid(p, x.shape[1:-1], self.periodic) for p in parts], -1)
        return x, ops.concatenate([ops.cast(part, "float64") for part in values], axis=-1)

    def downsample_grid(self, grid: Tensor) -> Tensor:
        return resample_grid(grid, self.grid_shape, self.periodic)

    def compute_raw_features(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        grid, values = self.assemble_features(inputs)
        return self.downsample_grid(grid), values

    def standardise(self, grid: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        return self.grid_units.call(grid), self.value_units.call(values)

    def adapt(self, grids: Sequence[np.ndarray], values: Sequence[np.ndarray]) -> None:
        """Fit the scalers to datasets from `compute_raw_features`; an empty list skips one."""
        if grids:
            self.grid_units.adapt(grids, self.grid, self._get_noise(self.grid_groups))
        if values:
            self.value_units.adapt(values, self.values, self._get_noise(self.value_groups))

    def adapt_constant_channels(self, grid: np.ndarray, values: np.ndarray) -> None:
        """Fit the channels that were constant in the earlier datasets."""
        self.grid_units.adapt_constant_channels(grid, self.grid, self._get_noise(self.grid_groups))
        noise = self._get_noise(self.value_groups)
        self.value_units.adapt_constant_channels(values, self.values, noise)

    def repeat_for_channels(
        self, groups: Sequence[FeatureGroup], properties: Sequence[Tensor]
    ) -> np.ndarray:
        """Repeat each group's entry of `properties` for each of its channels."""
        dim = self.layout.dim
        sizes = [sum(len(component_axes(c, dim)) for c in g.component_types) for g in groups]
        return np.repeat(properties, sizes)

    def _get_noise(self, groups: Sequence[FeatureGroup]) -> np.ndarray:
        return self.repeat_for_channels(groups, [group.noise_floor for group in groups])

    def _make_array_type(self, shape: tuple[int, ...], groups: Sequence[FeatureGroup]) -> ArrayType:
        component_types = [name for group in groups for name in group.component_types]
        return ArrayType.joining(shape, component_types, self.layout.dim)
