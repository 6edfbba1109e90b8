"""Statistics of a sample that are invariant under the declared symmetries."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from keras import ops

from sibcl_tf.model.feature_extractors import shift_cells
from sibcl_tf.model.part import Float64Layer, flatten_samples
from sibcl_tf.model.spectrum import Spectrum
from sibcl_tf.model.transforms import Standardiser
from sibcl_tf.networks.resampling import resample_array
from sibcl_tf.problems.array_type import ArrayType, Shape, limit_grid_shape
from sibcl_tf.problems.inputs import Inputs
from sibcl_tf.problems.layout import Layout
from sibcl_tf.symmetry.symmetry import Tensor

MAX_SEPARATE_CHANNELS = 16  # more channels are pooled
LOG_RANGE_FACTOR = 100  # the scale is logarithmic down to the least labelled value over this
MAX_MODES = {1: 32, 2: 16**2, 3: 6**3}
EPSILON, RATIO_EPSILON = 1e-8, 1e-4  # added to energies, and to their ratios to the variance
ROUGHNESS_FLOOR = 0.1  # added before the logarithm, so that only sharp edges change it


class InputDescriptors(Float64Layer, stored_name="Traits"):
    """Channel statistics of each input and of the predicted label, and spatial statistics of x.

    For a model that downsamples x to `coarse_shape`, the spatial statistics are those of that grid,
    and one more descriptor measures the roughness at full resolution.
    """

    stored_arguments = {"coarse_shape": "coarse"}

    def __init__(self, layout: Layout, invariances: str, coarse_shape: Sequence[int] = ()):
        super().__init__()
        self.layout, self.invariances = layout, invariances
        array_types = layout.x, ArrayType((layout.n_params,)), layout.cheap, layout.y
        self._present = [bool(array_type.size) for array_type in array_types]
        self.levels = [ChannelStatistics(t) for t in array_types if t.size]
        symmetries = layout.domain.resolve_symmetries(invariances)
        self.translation_axes, self.periodic = symmetries.translation_axes, symmetries.periodic
        # The descriptors of a downsampled grid are not invariant to translations.
        uses_full_grid = self.translation_axes or tuple(coarse_shape) == layout.grid_shape
        self.coarse_shape = () if uses_full_grid else tuple(coarse_shape)
        grid_type = layout.x.on_grid(self.coarse_shape) if self.coarse_shape else layout.x
        self.structure = SpatialStatistics(grid_type, self.periodic, self.translation_axes)
        self.size = sum(part.size for part in (*self.levels, self.structure))
        self.size += 1 if self.coarse_shape else 0

    def adapt(self, inputs: Inputs, y: np.ndarray) -> None:
        for layer, values in zip(self.levels, self._select_arrays(inputs, y), strict=True):
            layer.adapt(values)
        if self.layout.dim:
            self.structure.adapt(self.layout.x.statistics(inputs.x))

    def call(self, inputs: Inputs, y: Tensor) -> Tensor:
        """Return the descriptors, (n, size), of `inputs` with the predicted labels `y`."""
        coarse_x = None
        if self.coarse_shape:
            coarse_x = resample_array(inputs.x, self.layout.x, self.coarse_shape, self.periodic)
        arrays = itertools.zip_longest(self.levels, self._select_arrays(inputs, y), [coarse_x])
        parts = [layer.call(values, downsampled) for layer, values, downsampled in arrays]
        if self.layout.dim:
            parts.append(self.structure.call(coarse_x if self.coarse_shape else inputs.x))
        if self.coarse_shape:
            parts.append(self._compute_roughness(inputs.x, log_variance=parts[-1][:, :1]))
        return ops.concatenate(parts, axis=1)

    def compute_label_difference(self, y: Tensor, other: Tensor) -> Tensor:
        """Return the absolute change of the descriptors, (n, size), if `other` replaces `y`."""
        *input_layers, label_layer = self.levels
        start = sum(layer.size for layer in input_layers)
        difference = ops.abs(label_layer.call(y) - label_layer.call(other))
        return ops.pad(difference, [(0, 0), (start, self.size - start - label_layer.size)])

    def _compute_roughness(self, x: Tensor, log_variance: Tensor) -> Tensor:
        """Return the log mean squared curvature along the central lines, over the variance."""
        lines = _find_central_lines(self.layout.grid_shape)
        is_interior = np.concatenate([np.r_[0, np.ones(len(line) - 2), 0] for line in lines])
        cells = ops.take(flatten_cells(x, self.layout.x), np.concatenate(lines), axis=1)
        cells = self.structure.units.call(cells)
        curvature = (cells[:, 2:] + cells[:, :-2] - 2 * cells[:, 1:-1]) * is_interior[1:-1, None]
        ratio = _mean_rows(ops.square(curvature))[:, None] / ops.exp(log_variance)
        return ops.log(ratio + ROUGHNESS_FLOOR)

    def _select_arrays(self, inputs: Inputs, y: Tensor) -> list[Tensor]:
        arrays = inputs.x, inputs.params, inputs.low_fidelity, y
        return list(itertools.compress(arrays, self._present))


class ChannelStatistics(Float64Layer, stored_name="Levels"):
    """The minimum, maximum and mean of each scalar channel, and of each vector's or tensor's norm.

    A positive channel whose range exceeds a factor of 2 has a logarithmic scale.
    """

    def __init__(self, array_type: ArrayType):
        super().__init__()
        self.array_type, self.units = array_type, Standardiser((array_type.channels,))
        self._is_per_channel = len(array_type.words) <= MAX_SEPARATE_CHANNELS
        count = len(array_type.words) * (3 if array_type.grid_axes else 1)
        self.size = count if self._is_per_channel else 4

    def adapt(self, values: np.ndarray) -> None:
        array_type = self.array_type
        centre, scale = (statistic.ravel() for statistic in array_type.statistics(values))
        low, high = (f(values, array_type.statistics_axes).ravel() for f in (np.min, np.max))
        is_scalar = self._is_per_channel and not array_type.has_directions
        log_mask = (low > 0) & (high > 2 * low) & is_scalar
        scale = np.where(scale > 0, 3 * scale, np.where(centre == 0, 1, np.abs(centre)))
        self.units.centre.assign(np.where(log_mask, 0, centre))
        self.units.scale.assign(np.where(log_mask, low / LOG_RANGE_FACTOR, scale))

    def call(self, values: Tensor, downsampled: Tensor = None) -> Tensor:
        """Return the statistics, (n, size). A `downsampled` copy makes the mean cheaper."""
        array_type, cells = self.array_type, flatten_cells(values, self.array_type)
        mean_cells = cells if downsampled is None else flatten_cells(downsampled, array_type)
        if array_type.has_directions:
            cells = mean_cells = self._compute_norms(self.units.call(cells))
        parts = ops.min(cells, 1), ops.max(cells, 1), ops.mean(ops.cast(mean_cells, "float64"), 1)
        stats = ops.stack([ops.cast(part, "float64") for part in parts], axis=1)
        stats = stats if array_type.has_directions else self.units.call(stats)
        if not self._is_per_channel:
            means = stats[:, 2]
            rms = ops.sqrt(ops.mean(means**2, axis=1) + EPSILON)
            pooled = ops.min(stats, (1, 2)), ops.max(stats, (1, 2)), ops.mean(means, 1), rms
            stats = ops.stack(pooled, axis=1)
        elif not array_type.grid_axes:
            stats = stats[:, 0]
        return flatten_samples(ops.sign(stats) * ops.log(1 + ops.abs(stats)))

    def _compute_norms(self, cells: Tensor) -> Tensor:
        types, spans = zip(*self.array_type.blocks(), strict=True)
        # A cumulative sum gives all blocks' totals with a fixed number of operations.
        squares = ops.pad(ops.cumsum(cells**2, axis=2), [(0, 0), (0, 0), (1, 0)])
        starts, stops = [span.start for span in spans], [span.stop for span in spans]
        norms = ops.sqrt(ops.take(squares, stops, 2) - ops.take(squares, starts, 2) + EPSILON)
        return ops.where(np.equal(types, "scalar"), ops.take(cells, starts, axis=2), norms)


class SpatialStatistics(Float64Layer, stored_name="Structure"):
    """Logarithms of a grid's variance and of its distribution over scales, axes and cells."""

    def __init__(
        self, array_type: ArrayType, periodic: Sequence[bool], translation_axes: Sequence[int]
    ):
        super().__init__()
        self.array_type, self.periodic, self.size = array_type, periodic, 0
        if shape := array_type.grid_shape:
            self.units = Standardiser((array_type.channels,))
            modes = limit_grid_shape(shape, MAX_MODES[array_type.dim])
            self._spectrum = Spectrum(shape, modes, translation_axes)
            bins = self._spectrum.frequency_bins.ravel()
            self._bin_matrix = (bins[:, None] == np.unique(bins)).astype(float)[:, 1:]
            self.size = 5 + (array_type.dim > 1) + self._bin_matrix.shape[1]

    def adapt(self, statistics: Sequence[np.ndarray]) -> None:
        for variable, values in zip(self.units.weights, statistics, strict=True):
            variable.assign(values.ravel())

    def call(self, x: Tensor) -> Tensor:
        grid, dim = self.units.call(self.array_type.as_grid(x, ops)), self.array_type.dim
        grid -= ops.mean(grid, tuple(range(1, dim + 1)), keepdims=True)
        forward, backward = (
            [shift_cells(grid, a, step, self.periodic[a]) for a in range(dim)] for step in (1, -1)
        )
        gradients = [a - b for a, b in zip(forward, backward, strict=True)]
        curvature = ops.square(sum(forward) + sum(backward) - 2 * dim * grid)
        squares, energies = ops.square(grid), [_mean_rows(ops.square(g)) for g in gradients]
        variance = _mean_rows(squares) + EPSILON
        parts = [sum(energies), _mean_rows(curvature), ops.max(flatten_samples(curvature), axis=1)]
        parts.append(_mean_rows(ops.square(squares)) / variance)
        if dim > 1:  # the tensor of gradients has rank one for stripes and layers
            minors = sum(
                energies[a] * energies[b] - _mean_rows(gradients[a] * gradients[b]) ** 2
                for a, b in itertools.combinations(range(dim), 2)
            )
            parts.append(variance * minors / (sum(energies) + EPSILON) ** 2)
        if self._bin_matrix.size:
            power = ops.mean(ops.square(self._spectrum.compute_modes(grid)), axis=-1)
            parts += ops.unstack(ops.matmul(flatten_samples(power), self._bin_matrix), axis=1)
        ratios = [part / variance + RATIO_EPSILON for part in parts]
        return ops.log(ops.stack([variance, *ratios], axis=1))


def flatten_cells(values: Tensor, array_type: ArrayType) -> Tensor:
    """Reshape `values`, at any resolution, to (batch, cells, channels)."""
    count = math.prod(values.shape[1:]) // array_type.channels
    return ops.reshape(array_type.as_grid(values, ops), (-1, count, array_type.channels))


def _find_central_lines(shape: Shape) -> list[np.ndarray]:
    """Return the cell indices of the central lines along each axis, a symmetric set."""
    cells, lines = np.arange(math.prod(shape), dtype=np.int32).reshape(shape), []
    for axis, length in enumerate(shape):
        middle = [slice((n - 1) // 2, n // 2 + 1) for n in shape]
        middle[axis] = slice(None)
        if length > 1:
            lines += list(np.moveaxis(cells[tuple(middle)], axis, -1).reshape(-1, length))
    return lines


def _mean_rows(values: Tensor) -> Tensor:
    return ops.mean(flatten_samples(values), axis=1)
