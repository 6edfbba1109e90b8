"""The steps of a campaign, which Python runs in a loop and the command one round at a time."""

from __future__ import annotations  # or inspect.signature would look for the unloaded Model

import contextlib
import dataclasses
import math
import time
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sibcl_tf.atomic import atomic
from sibcl_tf.campaigns.config import CampaignConfig
from sibcl_tf.campaigns.directory import SimulatorCheck, check_identity, select_store
from sibcl_tf.campaigns.identity import CampaignIdentity
from sibcl_tf.campaigns.matching import MAX_RELATIVE_ERROR, match_rows
from sibcl_tf.campaigns.proposer import Proposer, make_proposal, split_complex_labels
from sibcl_tf.campaigns.start import Start
from sibcl_tf.campaigns.store import CampaignStore, Proposal, Result
from sibcl_tf.data.complex_values import restore_complex_labels
from sibcl_tf.data.failures import find_failed_labels
from sibcl_tf.data.masks import fill_mask
from sibcl_tf.data.samples import Samples
from sibcl_tf.design.objective import squeeze_scores
from sibcl_tf.design.specification import find_pareto_front
from sibcl_tf.errors import InputError
from sibcl_tf.parameter_space import ParameterSpace
from sibcl_tf.reporting.summary import remove_control_characters
from sibcl_tf.runs.design_inputs import MAX_DESIGNS
from sibcl_tf.runs.directory import RunDirectory
from sibcl_tf.runs.job import Request
from sibcl_tf.runs.launch import ensure_trained, load

if TYPE_CHECKING:
    from sibcl_tf.runs.model import Model

ROUNDS = 10  # that a budget is spent in, unless the batch is given
LABEL_TOLERANCE = 1e-5  # between equal labels, in standard deviations of the first labels
FIGURE_INTERVAL = 5  # seconds between two updates of progress.png


class Simulation(NamedTuple):
    number: int
    inputs: Proposal
    result: Result


class Campaign:
    store: CampaignStore  # set by `open`

    def __init__(self, request: Request, config: CampaignConfig):
        self._request, self._config = request, config
        self._first = first = Start(request, config.ranges)
        self._starts: dict[tuple[Any, ...], Start] = {}
        self._proposer = Proposer(config, first)
        self._identity = CampaignIdentity(config, first, self._proposer.domain)
        # A label with the shape and the type of all, and the standard deviation of each value.
        self._example = first.labels[0] if request.data else None
        self._label_std = first.labels.std(axis=0) if request.data else 0
        self._figure_time = -math.inf

    @property
    def _start(self) -> Start:
        """The first labels. If there are none, its schema follows the simulator's labels."""
        if self._request.data or self._example is None:
            return self._first
        if (key := (self._example.shape, np.iscomplexobj(self._example))) not in self._starts:
            self._starts[key] = Start(self._request, self._config.ranges, self._example)
        return self._starts[key]

    @property
    def text_parameters(self) -> ParameterSpace | None:
        """The parameters, if one of them has text levels that a simulator gets as text."""
        parameters = self._first.schema.parameters
        if not any(parameter.levels for parameter in parameters):
            return None
        return ParameterSpace(None, parameters, self._first.references.params)

    @contextlib.contextmanager
    def open(self, simulator: SimulatorCheck | None = None) -> Iterator[None]:
        """Select the campaign's directory and lock it."""
        self.store = select_store(self._request.run_dir, self._identity, simulator)
        with RunDirectory(self.store.path).lock():
            check_identity(self.store, self._identity)  # again, now that no other process writes
            self.store.save_identity(self._identity.digest, self._identity.make_goal(None))
            print(f"The campaign is kept in {self.store.path}")
            self.store.report_damaged_results()
            yield

    def get_pending(self, deferred: Collection[int] = ()) -> dict[int, Proposal]:
        """Return the inputs to simulate, except `deferred`. If there are none, propose a batch."""
        config, proposals = self._config, self.store.load_proposals()
        skipped = {*self.store.load_results(), *deferred}
        pending = {i: p for i, p in enumerate(proposals[: config.budget]) if i not in skipped}
        if pending or len(proposals) >= config.budget:
            return pending
        count = config.batch or min(MAX_DESIGNS, math.ceil(config.budget / ROUNDS))
        count = max(count, self._proposer.initial_count - len(proposals))
        batch = self._propose_batch(min(count, config.budget - len(proposals)), proposals)
        self.store.save_proposals(batch)
        return self.get_pending(deferred)

    def get_control_inputs(self) -> Proposal | None:
        """Return an input on which a working simulator succeeds, if one is known."""
        if successes := self.load_outcomes()[0]:
            return successes[-1].inputs
        if not self._request.data:
            return None
        first = make_proposal(self._first.samples.x, self._first.samples.params)
        return {name: values[0].astype(float) for name, values in first.items()}

    def validate_result(self, result: Result) -> Result:
        """Turn the value that a simulator `returned` into a label or a failure."""
        if (value := result.returned) is None:
            return result
        self._update_example(value[0] if value.shape[:1] == (1,) else value)
        example = self._first.references.y[0] if self._example is None else self._example
        shape, mask = example.shape, self._first.schema.input_format.get("masks", {}).get("y", [])
        is_allowed_type = np.iscomplexobj(example) or not np.iscomplexobj(value)
        if self._example is None and not np.isfinite(value).all():
            error = "its label is not finite"
        elif not (_is_same_shape(value.shape, shape) and is_allowed_type):
            error = f"it gave {value.dtype} of shape {value.shape}, but a label has {shape}"
        elif not np.isfinite(label := fill_mask(value.reshape(1, *shape), mask)[0]).all():
            error = "its label is not finite"
        elif self._request.data and self._find_fill_values([label])[0]:
            error = "a fill or penalty value"
        else:
            return Result(y=np.asarray(label))
        return dataclasses.replace(result, error=error)

    def is_same_label(self, left: Result, right: Result, rtol: float = 0) -> bool:
        """Compare each value on the scale of its variation, or to the rounding of its dtype."""
        assert left.y is not None and right.y is not None
        precisions = (np.finfo(np.result_type(y, "f4")).eps for y in (left.y, right.y))
        rtol = max(rtol, 4 * float(max(precisions)))
        return np.allclose(left.y, right.y, rtol, LABEL_TOLERANCE * self._label_std)

    def record_results(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Record `y` at `x` and perhaps `x_params`, in any order. One bad row rejects all rows."""
        if not (proposals := self.store.load_proposals()):
            raise InputError(f"{self.store.path} has proposed nothing yet, so it takes no results.")
        indices = self._match_proposals(arrays, proposals)
        known = {s.number: s.result for outcome in self.load_outcomes() for s in outcome}
        labels = _reshape_results("y", arrays["y"], (len(indices), *self._start.labels.shape[1:]))
        new: dict[int, Result] = {}
        for row, (index, label) in enumerate(zip(indices, labels, strict=True)):
            result = self.validate_result(Result(returned=np.asarray(label)[None]))
            previous = new.get(index) or known.get(index)
            if previous is None or (previous.y is None and result.y is not None):
                new[index] = result
            elif result.y is not None and not self.is_same_label(
                result, previous, MAX_RELATIVE_ERROR
            ):
                raise InputError(
                    f"Sample {row} of the results gives proposal {index} a second, different "
                    f"label; remove that sample, or delete results/{index:06}.npz in "
                    f"{self.store.path} to replace a recorded label."
                )
        for index, result in new.items():
            self.store.save_result(index, result)
        print(f"Recorded {len(new)} new results; {len(indices) - len(new)} were known already.")

    def load_outcomes(
        self, store: CampaignStore | None = None
    ) -> tuple[list[Simulation], list[Simulation]]:
        """Return the successes and the failures in `store`, by default the campaign's own."""
        store = store or self.store
        results = store.load_results()
        labels = {index: result.y for index, result in results.items() if result.y is not None}
        if not self._request.data:
            self._example = None
            for label in labels.values():
                self._update_example(label)
            shape = None if self._example is None else self._example.shape
            for index in [index for index, label in labels.items() if label.shape != shape]:
                results[index] = Result(error=f"it gave the shape {labels.pop(index).shape}")
        for index, is_fill in zip([*labels], self._find_fill_values(labels.values()), strict=True):
            if is_fill:
                results[index] = Result(error="a fill or penalty value")
                del labels[index]
        if labels and not self._request.data:
            self._label_std = np.std([*labels.values()], axis=0)
        proposals = enumerate(store.load_proposals())
        finished = [Simulation(i, inputs, results[i]) for i, inputs in proposals if i in results]
        successes = [simulation for simulation in finished if simulation.result.y is not None]
        return successes, [simulation for simulation in finished if simulation.result.y is None]

    def train_model(self) -> Model:
        """Return the model of all labels so far, and train it unless it is stored."""
        samples = self._collect_samples(self.load_outcomes()[0])
        job = self._start.plan_job(samples, self.store.path / "rounds")
        if job.directory.is_finished:
            try:
                job.directory.load_labelled()
                return load(job.directory.path.absolute())
            except InputError:  # a damaged round is trained again
                (job.directory / "result.json").unlink()
        ensure_trained(job, quiet=True)
        return load(job.directory.path.absolute())

    def collect_arrays(self) -> dict[str, np.ndarray]:
        """The first labels and then the new ones; `failed` has the inputs that gave none."""
        successes, failures = self.load_outcomes()
        samples, schema = self._collect_samples(successes), self._start.schema
        arrays = {"x": samples.x if schema.layout.dim else samples.params}
        arrays["y"] = restore_complex_labels(schema.input_format, samples.y)
        arrays |= {"x_params": samples.params} if schema.layout.n_params else {}
        if self._config.objective:
            scores, is_feasible = self._proposer.score_samples(schema, samples)
            arrays["score"] = squeeze_scores(scores)
            if self._config.constraints.keys() & {"output_bounds", "input_constraints"}:
                arrays["feasible"] = is_feasible
            arrays["best"] = find_pareto_front(scores, is_feasible)
        failed = [failure.inputs["x"] for failure in failures]
        return arrays | {"failed": np.reshape(failed, (len(failed), *arrays["x"].shape[1:]))}

    def restore_text_levels(self, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """Return `arrays` with their parameters as DataFrames, if one has text levels."""
        names = {"x_params"} if self._first.schema.layout.dim else {"x", "x_params", "failed"}
        space = self.text_parameters
        return {n: space.to_user(v) if space and n in names else v for n, v in arrays.items()}

    def report_reuse(self) -> None:
        successes, failures = self.load_outcomes()
        if successes or failures:
            suffix = f" and {len(failures)} failures" if failures else ""
            print(f"Reusing {len(successes)} stored results{suffix}.", flush=True)

    def report_progress(self) -> None:
        (successes, failures), first_count = self.load_outcomes(), len(self._first.samples)
        spent = len(successes) + len(failures)
        line = f"{spent} of {self._config.budget} simulations"
        if failures:
            line += f", {len(failures)} failed (the last: {failures[-1].result.error})"
        if self._config.objective and successes:
            samples = self._collect_samples(successes)
            scores, is_feasible = self._proposer.score_samples(self._start.schema, samples)
            if not is_feasible[first_count:].any():
                line += "; no new design is feasible"
            elif scores.shape[1] > 1:
                line += (
                    f"; the Pareto front has {len(find_pareto_front(scores, is_feasible))} designs"
                )
            else:
                best = scores[first_count:][is_feasible[first_count:]].max()
                line += f"; the best new score is {best:.6g}"
            if spent >= self._config.budget or time.monotonic() > self._figure_time:
                self._save_figure([s.number + 1 for s in successes], scores, is_feasible)
        print(remove_control_characters(line), flush=True)

    def _save_figure(self, spent: list[int], scores: np.ndarray, is_feasible: np.ndarray) -> None:
        from sibcl_tf.reporting.campaign import plot_campaign_progress

        with atomic(self.store.path / "progress.png") as partial:
            plot_campaign_progress(spent, scores, is_feasible).savefig(partial, dpi=100)
        self._figure_time = time.monotonic() + FIGURE_INTERVAL

    def _update_example(self, label: np.ndarray) -> None:
        """Take the label's form from the first finite one. A number yields to a larger label."""
        if self._request.data or not label.size or not np.isfinite(label).all():
            return
        if self._example is None:
            self._example = (
                label if label.size > 1 or self._first.schema.layout.y.size == 1 else None
            )
        elif self._example.size == 1 < label.size:
            self._example = label

    def _propose_batch(self, count: int, proposals: list[Proposal]) -> Proposal:
        successes, proposer = self.load_outcomes()[0], self._proposer
        if proposer.needs_initial_rows(len(proposals), len(successes)):
            return proposer.propose_initial_batch(proposals, count)
        succeeded = {success.number for success in successes}
        failed = [inputs for index, inputs in enumerate(proposals) if index not in succeeded]
        samples, schema = self._collect_samples(successes), self._start.schema
        batch = proposer.propose_batch(schema, samples, failed, count, self.train_model)
        if not self._request.data and "labels" not in self.store.load_goal():
            labels = restore_complex_labels(schema.input_format, samples.y)
            self.store.save_identity(self._identity.digest, self._identity.make_goal(labels))
        return batch

    def _match_proposals(
        self, arrays: Mapping[str, np.ndarray], proposals: list[Proposal]
    ) -> list[int]:
        labelled = make_proposal(self._first.references.x, self._first.references.params)
        rows, proposed, ranges = [], [], []
        for name in [name for name in labelled if name in arrays]:
            values = np.array([inputs[name] for inputs in proposals], float)
            given = _reshape_results(name, arrays[name], (len(arrays["x"]), *values.shape[1:]))
            rows.append(given.reshape(len(given), values[0].size).astype(float))
            proposed.append(values.reshape(len(values), -1))
            ranges.append(np.ptp(np.concatenate([values, labelled[name]]), axis=0).ravel())
        return match_rows(np.hstack(rows), np.hstack(proposed), np.hstack(ranges))

    def _find_fill_values(self, labels: Collection[np.ndarray]) -> np.ndarray:
        if not labels:
            return np.zeros(0, bool)
        first = self._start.samples.y
        joined = np.concatenate([first, *map(self._to_model_form, labels)])
        return find_failed_labels(joined)[0][len(first) :]

    def _to_model_form(self, label: np.ndarray) -> np.ndarray:
        """Return a batch of one real label."""
        return split_complex_labels(self._start.schema.input_format, label[None])

    def _collect_samples(self, successes: list[Simulation]) -> Samples:
        start = self._start
        sets, template = [start.samples], start.references[:1]
        for index, inputs, result in successes:
            assert result.y is not None
            x, params = inputs["x"], inputs.get("x_params", template.params[0])
            x, params = (x, params) if template.x.size else (template.x[0], x)
            group = np.array([start.samples.groups.max(initial=-1) + 1 + index])
            sets.append(Samples.of(x[None], self._to_model_form(result.y), params[None], group))
        return Samples.concatenate(sets)


def _is_same_shape(left: tuple[int, ...], right: tuple[int, ...]) -> bool:
    """Ignore axes of length 1."""
    return [n for n in left if n != 1] == [n for n in right if n != 1]


def _reshape_results(name: str, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if not _is_same_shape(values.shape, shape):
        raise InputError(f"The results' {name} has the shape {values.shape}, not {shape}.")
    return np.asarray(values).reshape(shape)
