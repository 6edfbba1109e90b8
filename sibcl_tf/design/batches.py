"""Selects a campaign's next batch of parameters with an acquisition function."""

import numpy as np

from sibcl_tf.design.acquisition import BoundaryUncertainty, ExpectedImprovement, History
from sibcl_tf.design.objective import Objective
from sibcl_tf.design.optimizer import Optimizer, perturb_rows, sample_region
from sibcl_tf.design.region import Region, find_new_rows, select_new_rows
from sibcl_tf.design.specification import Specification, compute_violations, find_pareto_front
from sibcl_tf.design.tails import Tails

SAMPLE_COUNT, LOCAL_COUNT, RETAINED_COUNT = 1024, 512, 256  # rows that are screened
START_COUNT = 4  # of the optimiser, shared by a batch
TOLERANCE = 1e-3  # of the acquisition value, which is a logarithm
TAIL_SAMPLE_COUNT, SHORTLIST_COUNT = 2**14, 16
INFLATIONS = (2, 6, 20, 100)  # of the surrogate's deviations, tried until an event is in doubt


def select_improving_rows(
    history: History,
    domain: Region | np.ndarray,
    specification: Specification,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return up to `count` new rows of high expected improvement, from a region or candidates."""
    known = np.vstack([history.rows, history.failed_rows])
    if isinstance(domain, Region):
        violations = compute_violations(specification.compute_margins(history.labels))
        scores = specification.compute_scores(history.labels)
        front = find_pareto_front(scores, history.is_allowed & (violations == 0))
        centres = history.rows[front if front.size else [violations.argmin()]]
        local = perturb_rows(domain, centres, LOCAL_COUNT, rng)
        pool = np.vstack([sample_region(domain, SAMPLE_COUNT, rng), local])
        extent = np.vstack([pool, domain.lower])
    else:
        pool = extent = domain
    acquisition = ExpectedImprovement(history, extent, specification, rng)

    def evaluate(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = acquisition.evaluate(rows)
        # Far from any improvement the logarithm is steep, which would make SLSQP overshoot.
        return np.arcsinh(values / 10) * 10, np.zeros((len(rows), 0))

    pool = select_new_rows(pool, known)
    pool = pool[np.argsort(-acquisition.evaluate(pool))[: RETAINED_COUNT + 2 * count]]
    for _ in range(count):
        if not len(pool := pool[find_new_rows(pool, known)]):
            break
        if isinstance(domain, Region):
            optimizer = Optimizer(domain, evaluate, TOLERANCE)
            optimizer.add_rows(pool)
            optimizer.maximize(max(1, START_COUNT // count))
            row = select_new_rows(optimizer.rows, known)[0]
        else:
            row = pool[acquisition.evaluate(pool).argmax()]
        acquisition.observe_row(row)
        known = np.vstack([known, row])
    return known[len(history.rows) + len(history.failed_rows) :]


def select_boundary_rows(
    history: History,
    tails: Tails,
    event: Objective,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return up to `count` new rows where the most probability may be misclassified.

    Each is the least certain of a shortlist that is drawn in proportion to that probability.
    """
    pool, weights = tails.sample_rows(TAIL_SAMPLE_COUNT, rng)
    known = np.vstack([history.rows, history.failed_rows])
    weights = weights[find_new_rows(pool, known)]
    pool, selected = select_new_rows(pool, known), list[np.ndarray]()
    acquisition = BoundaryUncertainty(history, pool, event, rng)
    for inflation in INFLATIONS:
        if np.count_nonzero(doubt := acquisition.evaluate(pool, inflation)) >= count:
            break
    # Without any doubt, the least certain of uniformly drawn rows explores the tails.
    mass = weights * doubt + 1e-30
    for _ in range(count):
        if not mass.any():
            break
        shortlist = pool[rng.choice(len(pool), SHORTLIST_COUNT, p=mass / mass.sum())]
        selected.append(
            row := shortlist[acquisition.surrogate.compute_uncertainty(shortlist).argmax()]
        )
        acquisition.surrogate.observe_median(row[None])
        mass[(pool == row).all(axis=1)] = 0
    return np.array(selected)
