"""Puts `y_gradient` into a network's loss, as labels that are extrapolated over short steps."""

import dataclasses

import numpy as np

from sibcl_tf.data.samples import Samples

STEP = 0.15  # along each parameter, in its standard deviations
MAX_COPIES, MAX_VALUES = 32, 2**24


def add_extrapolated_copies(samples: Samples, categorical: tuple[int, ...]) -> Samples:
    """Return `samples`, followed by whole copies with randomly shifted parameters and labels.

    Without `y_gradient`, or with `y_cheap`, whose change is unknown, there are no copies.
    """
    if (gradient := samples.extra.get("y_gradient")) is None or samples.cheap.size:
        return samples
    gradient = gradient.reshape(len(samples), -1, samples.params.shape[1])
    scale = STEP * samples.params.std(axis=0) * ~np.isnan(gradient).any(axis=1)
    scale[:, list(categorical)] = 0
    rng, copies = np.random.default_rng(0), [samples]
    for _ in range(min(MAX_COPIES, MAX_VALUES // (samples.x.size + samples.y.size))):
        steps = scale * rng.normal(size=scale.shape)
        change = (np.nan_to_num(gradient) @ steps[..., None]).reshape(samples.y.shape)
        # A step is shortened until no positive label halves, so that it keeps a logarithm.
        decrease = np.divide(-change, samples.y, out=0 * change, where=samples.y.min(axis=0) > 0)
        factors = 0.5 / np.maximum(decrease.reshape(len(samples), -1).max(axis=1), 0.5)
        params, y = samples.params + factors[:, None] * steps, samples.y + (factors * change.T).T
        copies.append(dataclasses.replace(samples, params=params, y=y))
    return Samples.concatenate(copies)
