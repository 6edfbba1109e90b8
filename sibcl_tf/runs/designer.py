"""`Model.design`: searches for inputs that maximise an objective, and predicts their labels."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from sibcl_tf.data.samples import Samples
from sibcl_tf.design.bounds import is_within_box
from sibcl_tf.design.objective import squeeze_scores
from sibcl_tf.design.parameter_search import ParameterSearch
from sibcl_tf.design.region import Region
from sibcl_tf.design.search import NOVELTY_LIMITS, Search, select_diverse
from sibcl_tf.design.space import Space
from sibcl_tf.design.specification import Specification
from sibcl_tf.model.predictor import Predictor
from sibcl_tf.problems.inputs import Inputs


@dataclasses.dataclass(frozen=True)
class Designer:
    model: Predictor
    labelled: Samples
    space: Space | Region
    fixed_params: np.ndarray  # (1, p): the parameters that accompany a designed grid
    predict: Callable[[Inputs], dict[str, np.ndarray]]
    predict_mean: Callable[[Inputs], np.ndarray]
    is_new: Callable[[np.ndarray, np.ndarray], bool]  # of one x and its params

    def find_designs(
        self, specification: Specification, count: int, explore: bool, seed: int
    ) -> tuple[Any, dict[str, np.ndarray], np.ndarray]:
        """Return the designs, their predictions and their scores, by descending first score."""
        labelled, space = self.labelled, self.space
        if isinstance(space, Region):
            search = ParameterSearch(
                space, specification, self._predict_labels, labelled.params, seed
            )
            x, is_allowed = search.find_designs(count), space.contains(labelled.params)
        else:
            x = self._find_grids(space, specification, count, explore, seed)
            is_allowed = is_within_box(space.bounds, labelled.x)
        prediction = self.predict(self._make_inputs(x, np))
        scores = specification.compute_scores(prediction["y"])
        # The search exploits model error, so a design that beats every label is marked `outside`.
        is_allowed &= specification.is_feasible(labelled.y)
        known = specification.compute_scores(
            labelled.y[is_allowed] if is_allowed.any() else labelled.y
        )
        is_matched = (known >= scores[:, None]).all(axis=2).any(axis=1)
        prediction["outside"] = prediction["outside"] | ~is_matched
        order = np.argsort(-scores[:, 0], kind="stable")
        designs = space.space.to_user(x[order]) if isinstance(space, Region) else x[order]
        return designs, {n: v[order] for n, v in prediction.items()}, squeeze_scores(scores[order])

    def _find_grids(
        self, space: Space, specification: Specification, count: int, explore: bool, seed: int
    ) -> np.ndarray:
        objective, labelled = specification.compute_penalized_scores, self.labelled
        make_inputs = functools.partial(self._make_inputs, xp=ops)
        search = Search(self.model, make_inputs, space, objective, labelled.y, seed)
        limits = NOVELTY_LIMITS if explore else NOVELTY_LIMITS[:1]
        candidates = search.run(labelled.x, count, limits)
        if specification.output_bounds and candidates:
            x = np.array([candidate.x for candidate in candidates])
            labels = self.predict(self._make_inputs(x, np))["y"]
            if not (is_feasible := specification.is_feasible(labels)).any():
                raise specification.make_infeasibility_error(labels)
            candidates = list(itertools.compress(candidates, is_feasible))

        def is_new(design: np.ndarray) -> bool:
            inputs = self._make_inputs(design[None], np)
            return self.is_new(inputs.x[0], inputs.params[0])

        return select_diverse(candidates, count, is_new)

    def _predict_labels(self, designs: np.ndarray) -> np.ndarray:
        return self.predict_mean(self._make_inputs(designs, np))

    def _make_inputs(self, designs: Any, xp: Any) -> Inputs:
        if not self.model.layout.dim:
            return Inputs.of({"params": designs}, xp)
        params = xp.tile(self.fixed_params, (xp.shape(designs)[0], 1))
        return Inputs.of({"x": designs, "params": params}, xp)
