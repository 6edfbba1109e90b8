"""What a careful user gets from scikit-learn or neuraloperator on one file of suite.py.

Usage: suite_peers.py DATA.npz RESULT.json [the file's flags]. Each peer's test error, its CPU
seconds and those of one prediction go to the result. They get the same symmetries, as copies of
the labels.
"""

import functools
import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from neuralop.models import FNO
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.linear_model import RidgeCV

from sibcl_tf.config import parse_settings
from sibcl_tf.data.user_arrays import check_training_arrays
from sibcl_tf.data.user_layout import make_user_layout
from sibcl_tf.problems.invariances import axes_of, parse_invariances, point_operations

FNO_STEPS, FNO_BATCH = 3000, 8
FEW_FEATURES = 16  # which get a length scale each
SECONDS_A_SAMPLE = []  # of each call of `timed`


def timed(predict, x):
    """A peer is not charged for the features that it predicts from."""
    start = time.process_time()
    y = predict(x)
    SECONDS_A_SAMPLE.append((time.process_time() - start) / len(x))
    return y


def flat(values):
    return values.reshape(len(values), -1).astype(float)


class Task:
    def __init__(self, path, flags):
        data, settings = check_training_arrays(dict(np.load(path))), parse_settings(flags)
        self.layout = layout = make_user_layout(data, settings)
        invariances = parse_invariances(settings.get("invariances", "none"), layout.grid_shape)
        self.shifted = [axis + 1 for axis in axes_of("translate", invariances, layout.dim)]
        self.operations = operations = point_operations(invariances, layout.dim)
        self.test = {
            name.removesuffix("_test"): a
            for name, a in data.arrays.items()
            if name.endswith("_test")
        }
        self.plain = {name: data.arrays[name] for name in self.test}
        self.surrogate = {
            n.removesuffix("_surrogate"): a
            for n, a in data.arrays.items()
            if n.endswith("_surrogate")
        }
        kinds = {"x": layout.x, "y": layout.y, "y_cheap": layout.cheap}
        self.augmented = {
            name: kinds[name].images(a, operations).reshape(len(a) * len(operations), *a.shape[1:])
            if name in kinds
            else np.repeat(a, len(operations), axis=0)
            for name, a in self.plain.items()
        }

    def values(self, arrays):
        return [flat(arrays[name]) for name in ("x", "x_params", "y_cheap") if name in arrays]

    def two_point(self, arrays):
        """The autocorrelation of the input takes the place of its values."""
        axes = tuple(range(1, self.layout.dim + 1))
        power = np.abs(np.fft.fftn(self.layout.x.as_grid(arrays["x"]), axes=axes)) ** 2
        return [flat(np.fft.ifftn(power, axes=axes).real), *self.values(arrays)[1:]]


def scaled(features, train, test):
    """Each block of features gets the same total variance; in a small one, each feature does."""
    joined = [], []
    for own, other in zip(features(train), features(test), strict=True):
        if own.size:
            unit = (
                own.std(axis=0) if own.shape[1] <= FEW_FEATURES else np.sqrt(own.var(axis=0).mean())
            )
            unit = np.where(unit > 0, unit, 1) * np.sqrt(own.shape[1])
            for target, block in zip(joined, (own, other), strict=True):
                target.append((block - own.mean(axis=0)) / unit)
    return map(np.hstack, joined)


def ridge(x, y, x_test):
    return timed(RidgeCV(np.logspace(-12, 3, 31)).fit(x, y).predict, x_test)


def trees(x, y, x_test):
    forest = ExtraTreesRegressor(100, max_features="sqrt", random_state=0)
    return timed(forest.fit(x, y).predict, x_test)


def process(x, y, x_test):
    if x.shape[1] > len(x):  # the same distances, in fewer columns
        basis = np.linalg.qr(np.vstack([x, x_test]).T, mode="r").T
        x, x_test = basis[: len(x)], basis[len(x) :]
    lengths = np.ones(x.shape[1]) if x.shape[1] <= FEW_FEATURES else 1.0
    kernel = ConstantKernel() * Matern(lengths, nu=2.5) + WhiteKernel(1e-3, (1e-12, 1))
    return timed(GaussianProcessRegressor(kernel, normalize_y=True).fit(x, y).predict, x_test)


def regression(fit, features, train, task, logarithm=False):
    x, x_test = scaled(features, train, task.test)
    y = flat(train["y"])
    return np.exp(fit(x, np.log(y), x_test)) if logarithm else fit(x, y, x_test)


def co_kriging(task):
    """A linear map of the cheap result, and a process on what is left. Without y_cheap, a process
    on the surrogate set supplies it."""
    train, test = task.plain, task.test
    if "y_cheap" not in train:
        both = {name: np.concatenate([train[name], test[name]]) for name in train}
        x, queries = scaled(task.values, task.surrogate, both)
        cheap = flat(process(x, flat(task.surrogate["y"]), queries))
        train, test = (
            train | {"y_cheap": cheap[: len(train["y"])]},
            test | {"y_cheap": cheap[len(train["y"]) :]},
        )
    cheap, cheap_test = scaled(lambda arrays: [flat(arrays["y_cheap"])], train, test)
    linear = RidgeCV(np.logspace(-12, 3, 31)).fit(cheap, flat(train["y"]))
    x, x_test = scaled(lambda arrays: task.values(arrays)[:-1], train, test)
    rest = process(x, flat(train["y"]) - flat(linear.predict(cheap)), x_test)
    return flat(linear.predict(cheap_test)) + flat(rest)


def fno(task):
    layout, train = task.layout, task.augmented

    def inputs(arrays):
        grid = layout.x.as_grid(arrays["x"])
        params = arrays.get("x_params", np.zeros((len(grid), 0)))
        params = params.reshape(len(grid), *[1] * layout.dim, params.shape[1])
        return np.concatenate(
            [grid, np.broadcast_to(params, (*grid.shape[:-1], params.shape[-1]))], -1
        )

    x, x_test, y = inputs(train), inputs(task.test), layout.y.as_grid(train["y"])
    axes = tuple(range(layout.dim + 1))
    centre, unit = y.mean(axes), y.std()
    x, x_test, y = (
        torch.tensor(np.moveaxis(v, -1, 1), dtype=torch.float32)
        for v in (*((v - x.mean(axes)) / x.std(axes) for v in (x, x_test)), (y - centre) / unit)
    )
    torch.manual_seed(0)
    modes = [min(length, 32 if layout.dim == 1 else 16) for length in layout.grid_shape]
    position = None if task.shifted else "grid"
    model = FNO(tuple(modes), x.shape[1], y.shape[1], 32, positional_embedding=position)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 8e-3, total_steps=FNO_STEPS)
    for _ in range(FNO_STEPS):
        rows = torch.randint(len(x), (FNO_BATCH,))
        pair = x[rows], y[rows]
        for axis in task.shifted:
            shift = int(torch.randint(x.shape[axis + 1], ()))
            pair = [v.roll(shift, axis + 1) for v in pair]
        optimiser.zero_grad()
        (model(pair[0]) - pair[1]).flatten(1).norm(dim=1).mean().backward()
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        predicted = timed(lambda x: torch.cat([model(part) for part in x.split(50)]), x_test)
    return layout.y.from_grid(np.moveaxis(predicted.numpy(), 1, -1) * unit + centre)


def candidates(task):
    forms = {"": task.values} | ({", two-point": task.two_point} if task.layout.dim > 1 else {})
    # A process on every image of every label is too slow in scikit-learn.
    few = task.augmented if len(task.operations) <= 4 else task.plain
    fits = {
        "ridge": (ridge, task.augmented),
        "trees": (trees, task.augmented),
        "GP": (process, few),
    }
    for name, (fit, train) in fits.items():
        for form, features in forms.items():
            yield name + form, functools.partial(regression, fit, features, train, task)
    if task.plain["y"].min() > 0:
        yield "GP, log", functools.partial(regression, process, task.values, few, task, True)
    if "y_cheap" in task.plain or task.surrogate:
        yield "co-kriging", functools.partial(co_kriging, task)
    if task.layout.label_translates:
        yield "FNO", functools.partial(fno, task)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # of optimisers that end at a bound
    task, results = Task(sys.argv[1], sys.argv[3:]), {}
    true = flat(task.test["y"])
    for name, predict in candidates(task):
        SECONDS_A_SAMPLE.clear()
        start = time.process_time()
        error = np.abs(flat(predict()) - true).sum() / np.abs(true).sum()
        results[name] = error, time.process_time() - start, sum(SECONDS_A_SAMPLE)
    Path(sys.argv[2]).write_text(json.dumps({"peers": results}))
