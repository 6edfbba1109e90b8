"""Calls a simulator, in this process or in worker processes that may crash or time out."""

import dataclasses
import math
import multiprocessing.connection
import os
import pickle
import time
from collections.abc import Callable
from typing import Any

import cloudpickle
import joblib
import numpy as np
from joblib.externals.loky.backend.context import get_context
from joblib.externals.loky.backend.utils import kill_process_tree

from sibcl_tf.campaigns.store import Proposal, Result
from sibcl_tf.errors import InputError

type Simulator = Callable[..., Any]
EXIT_TIMEOUT = 5  # seconds for an idle worker to run its exit handlers


class InlineExecutor:
    """Runs in this process, so the simulator keeps its side effects and need not be picklable."""

    capacity = 1

    def __init__(self, simulate: Simulator):
        self._simulate = simulate

    def submit(self, index: int, inputs: Proposal) -> None:
        self._task = index, inputs

    def wait_for_result(self) -> tuple[int, Result]:
        index, inputs = self._task
        return index, _call_simulator(self._simulate, inputs)

    def close(self) -> None:
        pass


@dataclasses.dataclass
class _Worker:
    process: Any
    connection: multiprocessing.connection.Connection
    index: int | None = None  # of the running simulation
    deadline: float = math.inf


class ProcessExecutor:
    """Runs up to `capacity` simulations at once. A crash or a timeout fails only its own.

    A process pool would fail all running tasks in either case. loky's processes do not import
    `__main__` again, so the caller's script needs no guard.
    """

    def __init__(self, simulate: Simulator, capacity: int, timeout: float | None):
        try:
            self._payload = cloudpickle.dumps(simulate)
        except Exception as error:  # raised by arbitrary __reduce__ methods
            raise _make_pickling_error(_format_error(error)) from error
        self.capacity, self._timeout = capacity, timeout or math.inf
        self._workers: list[_Worker] = []

    def submit(self, index: int, inputs: Proposal) -> None:
        for worker in [w for w in self._workers if w.index is None and not w.process.is_alive()]:
            self._kill_worker(worker)
        worker = next((w for w in self._workers if w.index is None), None) or self._start_worker()
        worker.connection.send(inputs)
        worker.index, worker.deadline = index, time.monotonic() + self._timeout

    def wait_for_result(self) -> tuple[int, Result]:
        while True:
            busy = [(w.index, w) for w in self._workers if w.index is not None]
            for index, worker in busy:
                if result := self._poll_worker(worker):
                    worker.index = None
                    return index, result
            # Poll as well: a subprocess of a dead worker may keep its pipe open.
            multiprocessing.connection.wait([worker.connection for _, worker in busy], 0.1)

    def close(self) -> None:
        for worker in list(self._workers):
            if worker.index is None:
                worker.connection.close()
                worker.process.join(EXIT_TIMEOUT)
            self._kill_worker(worker)

    def _poll_worker(self, worker: _Worker) -> Result | None:
        is_alive = worker.process.is_alive()
        if worker.connection.poll():
            try:
                return worker.connection.recv()
            except EOFError, OSError:
                worker.process.join(EXIT_TIMEOUT)
                is_alive = False
        if not is_alive:
            self._kill_worker(worker)
            error = f"its process ended with exit code {worker.process.exitcode}"
            return Result(error=error, crash_count=1)
        if time.monotonic() > worker.deadline:
            self._kill_worker(worker)
            return Result(error=f"it exceeded timeout={self._timeout:g} seconds")
        return None

    def _start_worker(self) -> _Worker:
        """Return once the simulator is loaded, so that the timeout excludes the start-up."""
        thread_count = str(max(1, joblib.cpu_count() // self.capacity))
        variables = joblib.ParallelBackendBase.MAX_NUM_THREADS_VARS
        environment = {name: os.environ.get(name, thread_count) for name in variables}
        context = get_context("loky")
        connection, child_connection = context.Pipe()
        process = context.Process(
            target=_serve_requests, args=(child_connection, self._payload), env=environment
        )
        process.start()
        child_connection.close()
        self._workers.append(worker := _Worker(process, connection))
        try:
            error = connection.recv()
        except EOFError:
            error = "the process ended while loading it"
        if error:
            raise _make_pickling_error(error)
        return worker

    def _kill_worker(self, worker: _Worker) -> None:
        if worker.process.is_alive():
            kill_process_tree(worker.process)
        worker.connection.close()
        self._workers.remove(worker)


def _serve_requests(connection: multiprocessing.connection.Connection, payload: bytes) -> None:
    try:
        simulate = pickle.loads(payload)
    except Exception as error:  # raised by arbitrary imports and __setstate__ methods
        connection.send(_format_error(error))
        return
    try:
        connection.send("")
        while True:
            connection.send(_call_simulator(simulate, connection.recv()))
    except EOFError, ConnectionError, KeyboardInterrupt:  # the campaign has ended
        return


def _call_simulator(simulate: Simulator, inputs: Proposal) -> Result:
    """Call `simulate` on a batch of one. Its value is in `returned`, and is not yet validated."""
    try:
        value = np.asarray(simulate(*(values[None].copy() for values in inputs.values())))
    except Exception as error:  # whatever the user's simulator raises
        return Result(error=_format_error(error))
    if value.dtype.kind not in "fiubc":
        return Result(error=f"it returned {value.dtype} of shape {value.shape}, not numbers")
    return Result(returned=value)


def _format_error(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())


def _make_pickling_error(reason: str) -> InputError:
    return InputError(
        f"`workers` and `timeout` send `simulate` to another process, which failed ({reason}). "
        "Create connections and other handles inside `simulate`."
    )
