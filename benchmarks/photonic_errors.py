"""The photonic tasks' test errors by the contrast of the cell. Finished runs are reused."""

import contextlib
import sys
from pathlib import Path

import numpy as np
from absl import app, flags
from timing import heading, row

import sibcl_tf
from sibcl_tf.runs.job import Request, resolve_run

RUN_DIR = flags.DEFINE_string("run_dir", "runs/photonic", "Where the runs are kept.")
CASES = flags.DEFINE_list(
    "cases",
    "phc_dos-quick-circles,phc_dos-accurate-circles,phc_dos-accurate-waves21,"
    "phc_bands-quick-circles,phc_bands-accurate-circles",
    "Each is TASK-PRESET-SURROGATE.",
)
SEEDS, CONTRASTS = range(3), (2, 4, 8)


def errors_and_contrasts(case):
    """Each test cell's error in %, as the mean over the seeds."""
    settings = dict(zip(("task", "preset", "surrogate"), case.split("-"), strict=True))
    with contextlib.redirect_stdout(sys.stderr):
        models = [
            sibcl_tf.train(**settings, seed=seed, run_dir=Path(RUN_DIR.value, f"{case}-s{seed}"))
            for seed in SEEDS
        ]
    from sibcl_tf.data.generated import GeneratedSource  # once TensorFlow has been set up

    experiment = resolve_run(Request(settings)).experiment
    test = GeneratedSource(experiment, None).load_held_out()
    errors = [experiment.problem.metric(model.predict(test.x)["y"], test.y) for model in models]
    return 100 * np.mean(errors, axis=0), test.x.max(axis=(1, 2)) / test.x.min(axis=(1, 2))


def with_sampling_error(errors):
    return f"{errors.mean():.3g} ± {errors.std(ddof=1) / len(errors) ** 0.5:.2g}"


def main(_):
    heading("Task", "Preset", "Surrogate", "All", "Below 2", "2–4", "4–8", "Above 8")
    for case in CASES.value:
        errors, contrasts = errors_and_contrasts(case)
        band = np.digitize(contrasts, CONTRASTS)
        parts = [errors, *(errors[band == index] for index in range(len(CONTRASTS) + 1))]
        row(*(f"`{word}`" for word in case.split("-")), *map(with_sampling_error, parts))
    row("Test cells", "", "", *(str(len(part)) for part in parts))


if __name__ == "__main__":
    app.run(main)
