"""The mean label of a table, towards which the stack shrinks an output that is mostly noise."""

from collections.abc import Iterator, Sequence

import numpy as np
from keras import ops

from sibcl_tf.learners.learner import Fit, TrainingContext
from sibcl_tf.model.part import Learnt
from sibcl_tf.problems.inputs import Inputs
from sibcl_tf.symmetry.symmetry import Tensor


class Constant(Learnt):
    def __init__(self, shape: Sequence[int]):
        super().__init__()
        self.shape, self.value = tuple(shape), self.fitted((1, *shape))

    def predict(self, inputs: Inputs) -> Tensor:
        return ops.repeat(self.value, ops.shape(inputs.params)[0], axis=0)


def fit_constant(context: TrainingContext) -> Iterator[Fit]:
    """Yield the mean, if its error on some output is near that of every earlier learner."""
    y, folds = context.labelled.y.astype(float), context.folds
    if context.experiment.problem.layout.dim or not context.previous_results:
        return
    means = np.array([y[folds != fold].mean(axis=0) for fold in range(folds.max() + 1)])
    predictions = means[folds], *(fit.out_of_fold for fit in context.previous_results if fit.model)
    error, *others = (np.abs(predicted - y).mean(axis=0) for predicted in predictions)
    if (error < context.tuning.stack.max_constant_error_ratio * np.min(others, axis=0)).any():
        model = Constant(y.shape[1:])
        model.value.assign(y.mean(axis=0)[None])
        yield Fit("constant", model, means[folds], is_logarithmic=bool((y > 0).all()))
