"""Runs a campaign's simulations, and tells an outage of the simulator from a failing input."""

import contextlib
import dataclasses
import functools
import math
import numbers
from typing import Any

import numpy as np

from sibcl_tf.campaigns.campaign import Campaign
from sibcl_tf.campaigns.executors import InlineExecutor, ProcessExecutor, Simulator
from sibcl_tf.campaigns.fingerprint import compute_fingerprint
from sibcl_tf.campaigns.identity import make_key
from sibcl_tf.campaigns.store import CampaignStore, Proposal, Result
from sibcl_tf.errors import InputError
from sibcl_tf.log import logger
from sibcl_tf.parameter_space import ParameterSpace

MAX_CONSECUTIVE_FAILURES = 5  # after which a control simulation tests for an outage
MAX_INITIAL_FAILURES = 20  # in a row, while there is no labelled input to serve as a control
MAX_INLINE_CRASHES = 2  # of one input, for a simulator that cannot run in a worker


@dataclasses.dataclass(frozen=True, kw_only=True)
class SimulatorConfig:
    simulate: Simulator
    workers: int = 1
    timeout: float | None = None  # in seconds, for one simulation
    check_simulator: bool = True

    def __post_init__(self) -> None:
        if not callable(self.simulate):
            raise InputError(
                f"`simulate` must be a function, not a {type(self.simulate).__name__}."
            )
        if not isinstance(self.workers, int) or self.workers < 1:
            raise InputError(f"There must be one worker or more, not {self.workers}.")
        is_positive = isinstance(self.timeout, numbers.Real) and 0 < float(self.timeout) <= math.inf
        if self.timeout is not None and not is_positive:
            raise InputError(
                f"`timeout` must be a positive number of seconds, not {self.timeout!r}."
            )

    def create_executor(
        self, store: CampaignStore, text_parameters: ParameterSpace | None
    ) -> InlineExecutor | ProcessExecutor:
        """Use worker processes if requested, or if a simulation of `store` has crashed."""
        simulate = self.simulate
        if text_parameters:
            simulate = functools.partial(_simulate_with_text, simulate, text_parameters)
        if self.workers > 1 or self.timeout:
            return ProcessExecutor(simulate, self.workers, self.timeout)
        results = *store.load_attempts().values(), *store.load_results().values()
        if any(result.crash_count for result in results):
            with contextlib.suppress(InputError):  # an unpicklable simulator must stay inline
                return ProcessExecutor(simulate, 1, None)
        return InlineExecutor(simulate)


def _simulate_with_text(simulate: Simulator, space: ParameterSpace, *arrays: np.ndarray) -> Any:
    """Call `simulate` with a DataFrame in place of the parameters, which are the last array."""
    return simulate(*arrays[:-1], space.to_user(arrays[-1]))


class CampaignRunner:
    """A failure counts against the budget only once a later simulation has succeeded."""

    def __init__(self, campaign: Campaign, config: SimulatorConfig):
        self._campaign, self._config = campaign, config
        self._fingerprint = compute_fingerprint(config.simulate)
        self._control_results: dict[bytes, Result] = {}
        self._failures: dict[int, Result] = {}  # since the last success
        self._retried: set[int] = set()

    def is_known_simulator(self, store: CampaignStore) -> bool:
        return self._fingerprint in store.load_fingerprints()

    def reproduces_results(self, store: CampaignStore) -> bool:
        """Return True if the simulator gives the results in `store`.

        One with a new fingerprint must reproduce the first result and the one least like it.
        """
        successes = self._campaign.load_outcomes(store)[0]
        if self.is_known_simulator(store) or not self._config.check_simulator or not successes:
            return True
        x = np.array([np.concatenate([v.ravel() for v in s.inputs.values()]) for s in successes])
        distances = (np.abs(x - x[0]) / np.where(np.ptp(x, axis=0), np.ptp(x, axis=0), 1)).sum(1)
        with self._open_executor(store) as executor:
            for index, inputs, expected in (successes[0], successes[distances.argmax()]):
                if (key := make_key(*inputs.values())) not in self._control_results:
                    self._control_results[key] = self._simulate_control(executor, inputs)
                result = self._control_results[key]
                assert expected.y is not None
                if result.returned is not None and result.returned.size > expected.y.size:
                    return False  # it has more outputs
                if result.y is None:
                    raise InputError(
                        f"Cannot check that `simulate` gives the results in {store.path}: it "
                        f"failed on input {index} ({result.error}). Call again once it works, or "
                        "set another `run_dir`."
                    )
                if not self._campaign.is_same_label(result, expected):
                    return False
        return True

    def run(self) -> None:
        """Simulate until the budget is spent. The campaign must be open."""
        campaign, store = self._campaign, self._campaign.store
        fingerprints = store.load_fingerprints()
        if self._fingerprint not in fingerprints:
            store.reopen_failures()  # the simulator may have been repaired
            store.save_fingerprints(fingerprints := {self._fingerprint})
        campaign.report_reuse()
        try:
            with self._open_executor(store) as executor:
                while (pending := campaign.get_pending(self._failures)) or self._failures:
                    self._simulate_batch(executor, pending)
                    if not pending or self._has_too_many_failures():
                        self._check_for_outage(executor)
                    campaign.report_progress()
        finally:
            # State that the simulator changed itself, such as a cache, makes no other simulator.
            store.save_fingerprints(fingerprints | {compute_fingerprint(self._config.simulate)})

    def _open_executor(
        self, store: CampaignStore
    ) -> contextlib.closing[InlineExecutor | ProcessExecutor]:
        text_parameters = self._campaign.text_parameters
        return contextlib.closing(self._config.create_executor(store, text_parameters))

    def _has_too_many_failures(self) -> bool:
        if (count := len(self._failures)) < MAX_CONSECUTIVE_FAILURES:
            return False
        return count >= MAX_INITIAL_FAILURES or self._campaign.get_control_inputs() is not None

    def _simulate_batch(
        self, executor: InlineExecutor | ProcessExecutor, pending: dict[int, Proposal]
    ) -> None:
        store, queue, running_count = self._campaign.store, list(pending), 0
        attempts = store.load_attempts()
        while True:
            can_submit = queue and not self._has_too_many_failures()
            if can_submit and running_count < executor.capacity:
                index = queue.pop(0)
                if isinstance(executor, InlineExecutor):
                    previous = attempts.get(index, Result())
                    if previous.crash_count >= MAX_INLINE_CRASHES:
                        store.save_result(index, previous)
                        continue
                    # This record remains only if the simulation ends the process.
                    crash = Result(
                        error="it ended the process", crash_count=previous.crash_count + 1
                    )
                    store.save_attempt(index, crash)
                executor.submit(index, pending[index])
                running_count += 1
            elif running_count:
                try:
                    finished_index, result = executor.wait_for_result()
                except KeyboardInterrupt:
                    if isinstance(executor, InlineExecutor):
                        store.delete_attempt(index)
                    raise
                running_count -= 1
                self._record_result(finished_index, self._campaign.validate_result(result))
            else:
                return

    def _record_result(self, index: int, result: Result) -> None:
        if result.y is None:
            self._campaign.store.save_attempt(index, result)
            self._failures[index] = result
        else:
            self._campaign.store.save_result(index, result)
            self._resolve_failures()

    def _resolve_failures(self) -> None:
        """The simulator works now. Consecutive errors suggest an outage, so each gets one retry."""
        for index, result in self._failures.items():
            if len(self._failures) > 1 and result.returned is None and index not in self._retried:
                self._retried.add(index)
            else:
                self._campaign.store.save_result(index, result)
        self._failures.clear()

    def _check_for_outage(self, executor: InlineExecutor | ProcessExecutor) -> None:
        """Resolve the trailing failures by simulating an input that has a label."""
        failures = list(self._failures.values())
        if (inputs := self._campaign.get_control_inputs()) is None:
            raise InputError(
                f"All {len(failures)} simulations failed (the last: {failures[-1].error}). They do "
                "not count against the budget; call again once the simulator works."
            )
        is_rejection = all(failure.returned is not None for failure in failures)
        if len(failures) >= MAX_CONSECUTIVE_FAILURES or not is_rejection:
            control = self._simulate_control(executor, inputs)
            if control.y is None:
                raise InputError(
                    f"The last {len(failures)} simulations failed ({failures[-1].error}), and so "
                    "did an input that has a label. They do not count against the budget; call "
                    "again once the simulator works."
                )
        self._resolve_failures()

    def _simulate_control(
        self, executor: InlineExecutor | ProcessExecutor, inputs: Proposal
    ) -> Result:
        logger.warning("simulating an input with a known label, to check `simulate`.")
        executor.submit(0, inputs)
        return self._campaign.validate_result(executor.wait_for_result()[1])
