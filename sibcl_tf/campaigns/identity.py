"""Decides whether a stored campaign has the same first labels and goal as a requested one."""

import hashlib
from collections.abc import Mapping

import numpy as np

from sibcl_tf.campaigns.config import CampaignConfig
from sibcl_tf.campaigns.start import Start
from sibcl_tf.campaigns.store import CampaignStore, Proposal
from sibcl_tf.design.bounds import get_bounds_items, is_within_box
from sibcl_tf.design.objective import Objective, compute_score_matrix
from sibcl_tf.design.region import Region
from sibcl_tf.design.space import Space
from sibcl_tf.design.tails import Tails

# An objective is compared on synthetic labels, this many standard deviations from the first ones.
PROBE_SCALES = (0.1, 0.3, 1, 3, 10, 100, 10_000)
MAX_PROBE_COUNT, MAX_PROBE_ELEMENTS = 256, 2**18  # for each scale
GOAL_TOLERANCE = 1e-9  # allows for the rounding of another machine
_COMPUTED_PARTS = (
    "objective",
    "distributions",
    "levels",
    "input_constraints",
)  # which it applies to
_GOAL_CONSTRAINTS = ("bounds", "input_constraints", "output_bounds")  # whose text is not hashed

type Domain = Space | Region | Tails | Proposal  # the last holds candidates


class CampaignIdentity:
    """`digest` names the default directory. The goal also has what the digest does not cover."""

    def __init__(self, config: CampaignConfig, start: Start, domain: Domain):
        self._config, self._labels, self._domain = config, start.labels, domain
        self.digest = _compute_digest(config, start)
        self._input_goal = _describe_domain(config, domain)

    def make_goal(self, labels: np.ndarray | None) -> dict[str, np.ndarray]:
        """Return the arrays that identify the goal.

        Without first labels, the objective is probed around `labels`, which the goal then holds.
        Until there are any, the goal covers only the inputs, which decide the initial design.
        """
        config, goal = self._config, dict(self._input_goal)
        if len(self._labels):
            labels = self._labels
        elif labels is None:
            return goal
        else:
            goal["labels"] = labels
        goal["objective"] = _score_probes(config.objective, labels)
        if config.event:
            goal["event"] = _score_probes(config.event, labels)
        if config.output_bounds:
            goal["output_bounds"] = np.array(str(sorted(config.output_bounds.items())))
        return goal

    def find_difference(self, store: CampaignStore) -> str | None:
        """Return what differs from the campaign in `store`, or None if it is this campaign."""
        if store.load_digest() != self.digest:
            return "first labels, objective, constraints and seed"
        if stored := store.load_goal():
            goal = self.make_goal(stored.get("labels"))
            names = sorted((goal.keys() | stored.keys()) - {"digest"})
            return next((n for n in names if not _is_same(n, goal.get(n), stored.get(n))), None)
        # Without a stored goal, the proposals are the only evidence of it.
        proposals = store.load_proposals()
        if isinstance(self._domain, Tails):
            return None
        if isinstance(self._domain, Space | Region):
            is_inside = all(is_within_box(self._domain.bounds, p["x"][None]) for p in proposals)
            return None if is_inside else "bounds"
        candidates = {make_key(*row) for row in zip(*self._domain.values(), strict=True)}
        is_subset = all(make_key(*inputs.values()) in candidates for inputs in proposals)
        return None if is_subset else "candidates"


def make_key(*arrays: np.ndarray) -> bytes:
    return b"".join(values.tobytes() for values in arrays)


def _compute_digest(config: CampaignConfig, start: Start) -> str:
    """Stored campaigns are found by this value, so its definition must not change."""
    labels, constraints = start.labels, sorted(config.constraints.items())
    rules = {name: value for name, value in constraints if name not in _GOAL_CONSTRAINTS}
    text = f"{rules}{config.params}{start.seed}"
    if not len(labels):
        return hashlib.sha256(f"{text}{start.schema.parameters}".encode()).hexdigest()
    arrays = [*start.samples.inputs.values(), labels]
    if config.objective:
        arrays.append(compute_score_matrix(config.objective, labels).astype("f4"))
    if not isinstance(bounds := config.constraints.get("bounds", ()), Mapping):
        arrays += [np.asarray(end, float) for end in get_bounds_items(bounds)]
    return hashlib.sha256(make_key(*arrays) + text.encode()).hexdigest()


def _describe_domain(config: CampaignConfig, domain: Domain) -> dict[str, np.ndarray]:
    if isinstance(domain, Tails):
        return {"distributions": domain.probe_rows.T, "bounds": domain.limits}
    if not isinstance(domain, Space | Region):
        return {"candidates": np.array(_hash_candidates(domain))}
    goal = {"candidates": np.array(""), "bounds": np.array(domain.bounds)}
    goal["params"] = np.ravel([] if config.params is None else config.params)
    if goal["params"].dtype.kind in "biuf":
        goal["params"] = goal["params"].astype(float)
    else:  # with text levels
        goal["params"] = goal["params"].astype(str)
    if isinstance(domain, Region) and isinstance(config.constraints.get("bounds"), Mapping):
        goal["levels"] = domain.probe_rows.T
    if isinstance(domain, Region) and config.constraints.get("input_constraints"):
        goal["input_constraints"] = domain.compute_margins(domain.probe_rows).T
    return goal


def _hash_candidates(candidates: Proposal) -> str:
    digest = hashlib.sha256()
    for values in candidates.values():
        digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()


def _score_probes(objective: Objective | None, labels: np.ndarray) -> np.ndarray:
    """Return the scores of synthetic labels within and far beyond the range of `labels`."""
    if objective is None:
        return np.zeros(0)
    rng = np.random.RandomState(0)  # whose stream is the same in every NumPy release
    labels = labels.astype(np.result_type(labels, float))
    count = int(np.clip(MAX_PROBE_ELEMENTS // labels[0].size, 4, MAX_PROBE_COUNT))
    scores = []
    for scale in PROBE_SCALES:
        start, left, right = (labels[rng.randint(len(labels), size=count)] for _ in range(3))
        # A difference of two labels keeps their structure, and the noise leaves their span.
        steps = (left - right) * rng.normal(size=(count, *[1] * (labels.ndim - 1)))
        steps += labels.std(axis=0) * rng.normal(size=start.shape) / 2
        try:
            scores += [*compute_score_matrix(objective, start + scale * steps).T]
        except Exception:  # an objective may reject an unphysical label
            scores.append(np.full(count, np.nan))
    return np.array(scores)


def _is_same(name: str, value: np.ndarray | None, stored: np.ndarray | None) -> bool:
    if value is None or stored is None or stored.shape != value.shape:
        return False
    if name not in _COMPUTED_PARTS:
        return np.array_equal(value, stored)
    finite = np.where(np.isfinite(stored), stored, 0)
    atol = GOAL_TOLERANCE * np.median(np.abs(finite), axis=-1, keepdims=True) if value.size else 0
    return np.allclose(value, stored, GOAL_TOLERANCE, atol, equal_nan=True)
