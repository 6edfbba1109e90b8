"""A constrained optimisation loop with BoTorch's default models and acquisition functions."""

import warnings

import numpy as np
import pandas as pd
import torch
from botorch.acquisition import qLogNoisyExpectedImprovement
from botorch.acquisition.multi_objective import (
    IdentityMCMultiOutputObjective,
    qLogNoisyExpectedHypervolumeImprovement,
)
from botorch.acquisition.objective import GenericMCObjective
from botorch.fit import fit_gpytorch_mll
from botorch.models import MixedSingleTaskGP, SingleTaskGP
from botorch.optim import optimize_acqf, optimize_acqf_mixed
from gpytorch.mlls import ExactMarginalLogLikelihood

OPTIMIZER_OPTIONS = {"q": 1, "num_restarts": 10, "raw_samples": 512}  # as in BoTorch's tutorials


def run_botorch(problem, budget, seed):
    """Return the outputs of 2(d + 1) Sobol points and of the sequential proposals after them."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    entries = list(problem.bounds.values())
    levels = entries[-1] if isinstance(entries[-1], list) else []  # only the last is categorical

    def simulate(x):
        columns = [
            np.array(entry)[unit.astype(int)] if entry is levels else np.interp(unit, (0, 1), entry)
            for entry, unit in zip(entries, x.numpy().T, strict=True)
        ]
        return problem.simulate(pd.DataFrame(dict(zip(problem.bounds, columns, strict=True))))

    sobol = torch.quasirandom.SobolEngine(len(entries), scramble=True, seed=seed)
    x = sobol.draw(2 * len(entries) + 2, dtype=torch.float64)
    if levels:
        x[:, -1] = (x[:, -1] * len(levels)).floor()
    while len(x) < budget:
        with warnings.catch_warnings(action="ignore"):
            x = torch.cat([x, propose_point(problem, x, simulate(x), len(levels))])
    return simulate(x)


def propose_point(problem, x, y, level_count):
    # Constraints are smoothed on an absolute scale, so each is divided by its limit.
    constraints = [
        lambda samples, index=index, limit=limit: (-samples[..., index] - limit) / (limit or 1)
        for index, limit in problem.upper_limits.items()
    ]
    last, negated = x.shape[1] - 1, -torch.tensor(y)
    model = MixedSingleTaskGP(x, negated, [last]) if level_count else SingleTaskGP(x, negated)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    if problem.reference_point:
        acquisition = qLogNoisyExpectedHypervolumeImprovement(
            model,
            [-value for value in problem.reference_point],
            x,
            objective=IdentityMCMultiOutputObjective([0, 1]),
            constraints=constraints,
            prune_baseline=True,
        )
    else:
        objective = GenericMCObjective(lambda samples, X=None: samples[..., 0])
        acquisition = qLogNoisyExpectedImprovement(
            model, x, objective=objective, constraints=constraints
        )
    bounds = torch.tensor([[0.0], [1.0]], dtype=x.dtype).repeat(1, x.shape[1])
    if not level_count:
        return optimize_acqf(acquisition, bounds, **OPTIMIZER_OPTIONS)[0]
    bounds[1, last] = level_count - 1
    fixed = [{last: float(code)} for code in range(level_count)]
    return optimize_acqf_mixed(acquisition, bounds, fixed_features_list=fixed, **OPTIMIZER_OPTIONS)[
        0
    ]
