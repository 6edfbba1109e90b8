"""Chooses a campaign's next batch: by an acquisition function, or with the trained model."""

from __future__ import annotations  # or inspect.signature would look for the unloaded Model

import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from sibcl_tf.analysis.probability import evaluate_event
from sibcl_tf.campaigns.config import CampaignConfig
from sibcl_tf.campaigns.identity import Domain, make_key
from sibcl_tf.campaigns.start import Start
from sibcl_tf.campaigns.store import Proposal
from sibcl_tf.data.complex_values import as_real, restore_complex_labels
from sibcl_tf.data.sample_axis import MIN_LABELS
from sibcl_tf.data.samples import Samples
from sibcl_tf.design.initial import count_initial_rows, propose_initial_rows
from sibcl_tf.design.objective import Objective, compute_score_matrix, compute_scores
from sibcl_tf.design.region import Region
from sibcl_tf.design.space import Space
from sibcl_tf.design.specification import Specification
from sibcl_tf.design.tails import Tails
from sibcl_tf.errors import InputError
from sibcl_tf.runs.design_inputs import MAX_DESIGNS, make_design_space, make_tails
from sibcl_tf.runs.inputs import prepare_inputs
from sibcl_tf.schema import Schema
from sibcl_tf.startup import start_tensorflow

if TYPE_CHECKING:
    from sibcl_tf.runs.model import Model


class Proposer:
    """Checks `config` against `start`. A batch depends only on the seed and the simulations so far.

    Attributes:
        domain: The inputs that may be proposed.
        initial_count: The size of the space-filling design, which is 0 with first labels.
    """

    def __init__(self, config: CampaignConfig, start: Start):
        self._config, self._start, self.initial_count = config, start, 0
        self.domain = domain = self._resolve_domain()
        if len(start.samples):
            self._check_label_functions()
            return
        assert isinstance(domain, Region | Tails)
        self.initial_count = count_initial_rows(domain.space)
        if config.budget < MIN_LABELS:
            raise InputError(
                f"Without labels the budget must be {MIN_LABELS} or more, not {config.budget}."
            )
        # An index can be checked only once the label's shape is known.
        named = {n: b for n, b in config.output_bounds.items() if not re.fullmatch(r"y\[\d+\]", n)}
        Specification(start.schema, np.asarray, named, start.references.y)

    def needs_initial_rows(self, proposal_count: int, success_count: int) -> bool:
        """Return True until the initial design is proposed, and most of its size has succeeded."""
        return proposal_count < self.initial_count or 3 * success_count < 2 * self.initial_count

    def propose_initial_batch(self, proposals: list[Proposal], count: int) -> Proposal:
        assert isinstance(self.domain, Region | Tails)
        known = self._stack_rows(proposals)
        return {"x": propose_initial_rows(self.domain, known, count, self._start.seed)}

    def propose_batch(
        self,
        schema: Schema,
        samples: Samples,
        failed: list[Proposal],
        count: int,
        train_model: Callable[[], Model],
    ) -> Proposal:
        """Return up to `count` inputs that are neither among `samples` nor `failed`."""
        seed = 10**6 * self._start.seed + len(samples) - len(self._start.samples) + len(failed)
        if schema.layout.dim or not (self._config.objective or self._config.event):
            return self._propose_with_model(train_model(), samples, failed, count, seed)
        start_tensorflow()  # which the package of the Gaussian processes imports
        from sibcl_tf.design.acquisition import History
        from sibcl_tf.design.batches import select_boundary_rows, select_improving_rows

        rows, failed_rows = samples.params.astype(float), self._stack_rows(failed)
        history = History(
            schema.parameters, rows, samples.y, self._is_allowed(samples), failed_rows
        )
        domain, rng = self.domain, np.random.default_rng(seed)
        if isinstance(domain, Tails):
            return {
                "x": select_boundary_rows(history, domain, self._wrap_event(schema), count, rng)
            }
        assert not isinstance(domain, Space)
        specification = self._make_specification(schema, samples)
        if isinstance(domain, Region):
            return {"x": select_improving_rows(history, domain, specification, count, rng)}
        rows = select_improving_rows(history, domain["x"].astype(float), specification, count, rng)
        return {"x": rows.astype(domain["x"].dtype)}

    def score_samples(self, schema: Schema, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores, (n, k), and whether each sample meets all constraints, (n,)."""
        specification = self._make_specification(schema, samples)
        is_feasible = specification.is_feasible(samples.y)
        return specification.compute_scores(samples.y), is_feasible & self._is_allowed(samples)

    def _resolve_domain(self) -> Domain:
        config, schema, references = self._config, self._start.schema, self._start.references
        if config.event:
            bounds = config.constraints.get("bounds")
            return make_tails(schema, references, bounds, config.distributions)
        if not config.candidates:
            space, self._fixed_params = make_design_space(
                schema, references, 1, config.params, config.constraints
            )
            return space
        self._candidates = prepare_inputs(schema, "auto", **config.candidates)
        if (count := len(self._candidates.x)) < config.budget:
            raise InputError(f"The budget of {config.budget} is more than the {count} candidates.")
        return make_proposal(self._candidates.x, self._candidates.params)

    def _check_label_functions(self) -> None:
        start = self._start
        if objective := self._config.objective:
            compute = compute_scores if start.schema.layout.dim else compute_score_matrix
            compute(objective, start.labels)
            self._make_specification(start.schema, start.samples)
        elif self._config.event:
            self._wrap_event(start.schema)(start.samples.y)

    def _make_specification(self, schema: Schema, samples: Samples) -> Specification:
        assert self._config.objective
        return Specification(schema, self._config.objective, self._config.output_bounds, samples.y)

    def _wrap_event(self, schema: Schema) -> Objective:
        event, input_format = self._config.event, schema.input_format
        assert event
        return lambda labels: evaluate_event(event, restore_complex_labels(input_format, labels))

    def _is_allowed(self, samples: Samples) -> np.ndarray:
        """Return whether each sample meets the input constraints. A first grid is not tested."""
        is_new = np.arange(len(samples)) >= len(self._start.samples)
        if isinstance(self.domain, Region):
            return is_new | self.domain.contains(samples.params)
        return is_new | (not isinstance(self.domain, Space) or not self._config.input_constraints)

    def _stack_rows(self, proposals: list[Proposal]) -> np.ndarray:
        rows = [inputs["x"] for inputs in proposals]
        return np.reshape(rows, (len(rows), self._start.schema.layout.n_params))

    def _propose_with_model(
        self, model: Model, samples: Samples, failed: list[Proposal], count: int, seed: int
    ) -> Proposal:
        config, failed_keys = self._config, {make_key(*inputs.values()) for inputs in failed}

        def find_untried(batch: Proposal) -> np.ndarray:
            rows = zip(*batch.values(), strict=True)
            return np.flatnonzero([make_key(*row) not in failed_keys for row in rows])

        def compute_penalized_scores(labels: np.ndarray) -> np.ndarray:
            real = split_complex_labels(model.schema.input_format, labels)
            return specification.compute_penalized_scores(real)

        objective = config.objective
        if config.output_bounds:  # as a penalty, since no design may be predicted to meet them yet
            specification = self._make_specification(model.schema, samples)
            objective = compute_penalized_scores
        if config.candidates:
            rows = find_untried(batch := make_proposal(self._candidates.x, self._candidates.params))
            rows = rows[model.suggest_checked(self._candidates.select_rows(rows), count, objective)]
        else:
            assert objective
            x = model.design(
                objective,
                min(count + len(failed), MAX_DESIGNS),  # so that failed inputs can be left out
                params=config.params,
                explore=True,
                seed=seed,
                **config.input_constraints,
            )["x"]
            batch = make_proposal(x, np.tile(self._fixed_params, (len(x), 1)))
            rows = find_untried(batch)[:count]
        return {name: values[rows] for name, values in batch.items()}


def make_proposal(x: np.ndarray, params: np.ndarray) -> Proposal:
    """Without a grid, the parameters are the proposal's `x`."""
    present = (values for values in (x, params) if values.size)
    return dict(zip(("x", "x_params"), present, strict=False))


def split_complex_labels(input_format: Mapping[str, Any], labels: np.ndarray) -> np.ndarray:
    """Invert `restore_complex_labels`."""
    if "y" in input_format.get("complex", {}):
        return as_real(labels.astype(complex))
    return labels.astype(float)
