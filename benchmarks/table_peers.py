"""What a careful user gets from scikit-learn or SMT on a table. Each peer has a model per output,
or per principal component if the label is long."""

import functools

import numpy as np
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesRegressor, GradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

MAX_OUTPUTS, COMPONENT_COUNT = 32, 12
MAX_KRIGING_SCALES = 24  # parameters times outputs; SMT's kriging takes minutes on more


def fit_process(x, y):
    scales = np.full(x.shape[1], x.shape[1] ** 0.5)
    kernel = ConstantKernel() * Matern(scales, nu=2.5) + WhiteKernel(1e-3, (1e-12, 1))
    return GaussianProcessRegressor(kernel, normalize_y=True).fit(x, y).predict


def fit_smt(name, x, y, gradient=None):
    from smt import surrogate_models

    options = {"print_global": False, "n_start": 2, "eval_noise": gradient is None}
    options |= {} if name == "KRG" else {"n_comp": min(2, x.shape[1])}
    if gradient is not None:
        options |= {"xlimits": np.c_[x.min(axis=0), x.max(axis=0)], "extra_points": 1}
    model = getattr(surrogate_models, name)(**options)
    model.set_training_values(x, y)
    for index in range(x.shape[1]) if gradient is not None else ():
        model.set_training_derivatives(x, gradient[:, [index]], index)
    model.train()
    return lambda x: model.predict_values(x)[:, 0]


def fit_quadratic(x, y):
    return make_pipeline(PolynomialFeatures(2), RidgeCV(np.logspace(-8, 3, 23))).fit(x, y).predict


PEERS = {
    "GP": fit_process,
    "quadratic": fit_quadratic,
    "ridge": lambda x, y: RidgeCV(np.logspace(-8, 3, 23)).fit(x, y).predict,
    "extra trees": lambda x, y: ExtraTreesRegressor(random_state=0).fit(x, y).predict,
    "boosting": lambda x, y: GradientBoostingRegressor(random_state=0).fit(x, y).predict,
    **{name: functools.partial(fit_smt, name) for name in ("KRG", "KPLS", "GEKPLS")},
}


def list_peers(arrays):
    scale_count = arrays["x_params"].shape[1] * min(arrays["y"][0].size, COMPONENT_COUNT)
    skipped = {"KRG": scale_count > MAX_KRIGING_SCALES, "GEKPLS": "y_gradient" not in arrays}
    return [name for name in PEERS if not skipped.get(name)]


def fit_peer(name, arrays):
    """Return a function from parameters to labels."""
    x, shape = arrays["x_params"].astype(float), arrays["y"].shape[1:]
    y, centre, scale = arrays["y"].reshape(len(x), -1).astype(float), x.mean(axis=0), x.std(axis=0)
    components = PCA(COMPONENT_COUNT).fit(y) if y.shape[1] > MAX_OUTPUTS else None
    columns = [(components.transform(y) if components else y).T]
    if name == "GEKPLS":
        columns.append(scale * arrays["y_gradient"].reshape(*y.shape, -1).swapaxes(0, 1))
    models = [PEERS[name]((x - centre) / scale, *output) for output in zip(*columns, strict=True)]

    def predict(x):
        y = np.transpose([model((x - centre) / scale) for model in models])
        return (components.inverse_transform(y) if components else y).reshape(-1, *shape)

    return predict
