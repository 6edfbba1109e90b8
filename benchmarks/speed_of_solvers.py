"""The solvers, interpolation and `tfds build`."""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import joblib
import minterpy
import numpy as np
from bands_vs_mpb import mpb_bands
from scipy.sparse.linalg import eigsh
from threadpoolctl import threadpool_limits
from timing import (
    Peer,
    command_seconds,
    compared,
    cpu_seconds_each,
    duration,
    heading,
    row,
    seconds,
)

from sibcl_tf.physics.schrodinger import hamiltonian
from sibcl_tf.polynomials import interpolate
from sibcl_tf.problems import PROBLEMS


def new_inputs(task, count):
    rng = np.random.default_rng()
    return np.array([PROBLEMS[task].simulator.sample(rng) for _ in range(count)], np.float32)


@threadpool_limits.wrap(limits=1)
def solvers(mpb_python):
    """For each task, the peer's CPU time for a sample and our solver's."""
    heading("CPU time on one core", "Here", "Peer", "Ratio")
    times = {}
    for task, count in (("tise2d", 200), ("tise3d", 30), ("phc_bands", 40)):
        inputs = new_inputs(task, count)
        if task == "phc_bands":
            peer = Peer("MPB", mpb_bands(inputs[:3], mpb_python)[1])
        else:  # the peer is not charged for building its matrix
            matrices = [hamiltonian(v[(slice(1, -1),) * v.ndim].astype(float)) for v in inputs]
            peer = Peer("`eigsh`", cpu_seconds_each(partial(eigsh, k=1, which="SA"), matrices))
        own = Peer("our solver", cpu_seconds_each(PROBLEMS[task].simulator.solve, inputs))
        compared(f"Solving `{task}`", own.time, peer)
        times[task] = peer, own
    return times | {"phc_dos": times["phc_bands"]}


@threadpool_limits.wrap(limits=1)
def interpolation():
    def fit_and_evaluate(fit, dim, degree):
        points = np.random.default_rng().uniform(-1, 1, (10_000, dim))
        return seconds(
            lambda: fit(lambda x: 1 / (1 + np.sum(x**2, axis=1)), dim, degree)(points),
            repeats=1,
            clock=time.process_time,
        )

    for dim, degree in ((2, 40), (3, 30), (4, 20)):
        ours = fit_and_evaluate(interpolate, dim, degree)
        theirs = fit_and_evaluate(partial(minterpy.interpolate, lp_degree=2.0), dim, degree)
        compared(f"Interpolation in {dim}D, degree {degree}", ours, Peer("minterpy", theirs))


@threadpool_limits.wrap(limits=1)
def surrogates():
    heading("Surrogate", "CPU time to draw and label a sample")
    used = {"tise3d": "grid5 grid10", "tise2d": "qho grid8 grid10", "phc_dos": "circles waves21"}
    for task, names in used.items():
        for name in names.split():
            draw = PROBLEMS[task].simulator.surrogates[name].draw
            each = cpu_seconds_each(draw, np.random.default_rng().spawn(50))
            row(f"`{task}`, `{name}`", duration(each))


def builds(solver_times):
    heading("`tfds build`, wall time with start-up", "Here", "Peer's solves, on all cores", "Ratio")
    tfds = Path(sys.executable).with_name("tfds")
    for task, count in (("tise3d", 100), ("tise3d", 4000), ("phc_bands", 500)):
        simulator, peer = PROBLEMS[task].simulator, solver_times[task][0]
        with tempfile.TemporaryDirectory() as folder:
            config = f"{simulator.name}-dev-{count}"
            flags = "--imports=tfds_builders", f"--config={config}", f"--data_dir={folder}"
            ours = command_seconds(tfds, "build", simulator.dataset, *flags)
        theirs = peer.time * count / joblib.cpu_count()
        compared(f"{count:,} samples of `{task}`", ours, Peer(peer.name, theirs))
