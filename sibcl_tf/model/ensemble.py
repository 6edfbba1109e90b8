"""The networks of all cross-validation folds as one model."""

from collections.abc import Sequence

import keras
from keras import ops

from sibcl_tf.model.part import Learnt, flatten_samples
from sibcl_tf.model.preprocessing import Preprocessor
from sibcl_tf.model.transforms import TargetTransform
from sibcl_tf.networks.blocks import compute_representation
from sibcl_tf.problems.inputs import Inputs
from sibcl_tf.symmetry.canonicalization import TranslationCanonicalizer
from sibcl_tf.symmetry.point_group import PointGroup
from sibcl_tf.symmetry.symmetry import Tensor


class Ensemble(Learnt, stored_name="Ensemble"):
    """The mean of `members` over the point group of `averaged_invariances`.

    Inputs are canonicalised along its translation axes. If there is a `student`, it predicts, and
    the members only provide the acquisition features.
    """

    stored_arguments = {"averaged_invariances": "averaged"}

    def __init__(
        self,
        preprocessor: Preprocessor,
        codec: TargetTransform,
        members: Sequence[keras.Model],
        averaged_invariances: str,
        student: keras.Model | None = None,
    ):
        super().__init__()
        self.preprocessor, self.codec, self.members = preprocessor, codec, list(members)
        self.averaged_invariances, self.student = averaged_invariances, student
        layout = preprocessor.layout
        symmetries = layout.domain.resolve_symmetries(averaged_invariances)
        operations, self._translation_axes = symmetries.operations, symmetries.translation_axes
        layers = self.members[0].get_layer("encoder").layers
        ignores_flips = any(getattr(layer, "ignores_flips", False) for layer in layers)
        if ignores_flips and not (self._translation_axes or preprocessor.values.turns):
            operations = operations[(operations >= 0).all(axis=(1, 2))]  # only permutations
        self._group = PointGroup(operations)
        size = preprocessor.elements_per_sample
        view_size = size if self._translation_axes else preprocessor.grid.size
        orbit_size = self._group.order * max(view_size, layout.y.size)
        self.elements_per_sample = max(size // (8 if preprocessor.summaries else 16), orbit_size)

    def predict(self, inputs: Inputs) -> Tensor:
        networks = self.members if self.student is None else [self.student]
        return self.codec.inverse_transform(inputs.x, self.predict_targets(networks, inputs))

    def predict_targets(self, members: Sequence[keras.Model], inputs: Inputs) -> Tensor:
        """Return the mean of `members` before the inverse target transform, (n, *label)."""
        views, canonicalizer = self._make_views(inputs)
        total = sum(member(views, training=False) for member in members)
        return self._average_views(total, canonicalizer) / len(members)

    def predict_members(self, inputs: Inputs) -> Tensor:
        """Return each member's flattened targets, (n, members, values)."""
        views, canonicalizer = self._make_views(inputs)
        outputs = (member(views, training=False) for member in self.members)
        targets = [flatten_samples(self._average_views(y, canonicalizer)) for y in outputs]
        return ops.stack(targets, axis=1)

    def compute_acquisition_features(self, inputs: Inputs) -> tuple[list[Tensor], Tensor]:
        """Return the members' representations, and the rms deviation between the members."""
        views, _ = self._make_views(inputs)
        predictive_std = ops.sqrt(ops.mean(ops.var(self.predict_members(inputs), axis=1), axis=1))
        vectors = [compute_representation(m.get_layer("encoder"), views[0]) for m in self.members]
        blocks = [block for block in (ops.concatenate(vectors, -1), views[1]) if block.shape[-1]]
        orbits = [ops.reshape(block, (-1, self._group.order, block.shape[-1])) for block in blocks]
        return [ops.mean(orbit, axis=1) for orbit in orbits], predictive_std

    def _make_views(self, inputs: Inputs) -> tuple[list[Tensor], TranslationCanonicalizer | None]:
        preprocessor, group, canonicalizer = self.preprocessor, self._group, None
        grid, values = preprocessor.assemble_features(inputs)
        if self._translation_axes:
            layout = preprocessor.layout
            grid = group.compute_orbit(grid, preprocessor.grid.on_grid(layout.grid_shape))
            x = grid[..., : layout.x.channels]
            canonicalizer = TranslationCanonicalizer(x, self._translation_axes)
            grid = preprocessor.downsample_grid(canonicalizer.apply(grid))
        else:  # downsampling commutes with the point group, and makes the orbit cheaper
            grid = preprocessor.downsample_grid(grid)
        grid, values = (ops.cast(v, "float32") for v in preprocessor.standardise(grid, values))
        grid = grid if canonicalizer else group.compute_orbit(grid, preprocessor.grid)
        return [grid, group.compute_orbit(values, preprocessor.values)], canonicalizer

    def _average_views(
        self, targets: Tensor, canonicalizer: TranslationCanonicalizer | None
    ) -> Tensor:
        label = self.codec.layout.y
        if canonicalizer and label.translates:
            targets = label.from_grid(canonicalizer.undo(label.as_grid(targets, ops)), ops)
        return self._group.average_over_orbit(targets, label)
