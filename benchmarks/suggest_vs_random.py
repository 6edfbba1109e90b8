"""Starts from 50 labels, adds 50 by `suggest` or at random, and compares the test errors."""

from pathlib import Path

import numpy as np
from absl import app, flags

import sibcl_tf
from sibcl_tf.data.generated import GeneratedSource
from sibcl_tf.experiment import Experiment
from sibcl_tf.problems import PROBLEMS
from sibcl_tf.problems.parts import map_in_parallel

TASKS = flags.DEFINE_list("tasks", ["tise2d", "phc_dos"], "Built-in tasks.")
RUN_DIR = flags.DEFINE_string("run_dir", "runs/suggest", "Finished runs in it are reused.")
START, ADDED, CANDIDATES, SEEDS = 50, 50, 2000, 3


def compare(task):
    problem, root = PROBLEMS[task], Path(RUN_DIR.value, task)
    simulator = problem.simulator
    first = sibcl_tf.train(task=task, n_labels=START, run_dir=root / "start0").run_dir
    test = GeneratedSource(Experiment.with_defaults(problem, {}), None).load_held_out()
    errors = {"start": [], "random": [], "suggest": []}
    for seed in range(SEEDS):
        run_dir = root / f"start{seed}"
        settings = {"init_from": first} if seed else {"task": task}
        model = sibcl_tf.train(**settings, n_labels=START, seed=seed, run_dir=run_dir)
        errors["start"].append(model.result["test_error"])
        known = np.load(run_dir / "labelled.npz")
        rng = np.random.default_rng([seed, CANDIDATES])
        pool = np.array([simulator.sample(rng) for _ in range(CANDIDATES)], np.float32)
        for name, index in (("random", range(ADDED)), ("suggest", model.suggest(pool, ADDED))):
            x = pool[index]
            y = [labels[problem.label] for labels in map_in_parallel(simulator.solve, x)]
            extended = sibcl_tf.train(
                np.concatenate([known["x"], x]),
                np.concatenate([known["y"], np.float32(y)]),
                init_from=run_dir,
                run_dir=root / f"{name}{seed}",
            )
            errors[name].append(problem.metric(extended.predict(test.x)["y"], test.y).mean())
    return errors


def main(_):
    for task, errors in {task: compare(task) for task in TASKS.value}.items():
        for name, values in errors.items():
            print(f"{task} {name}: {np.mean(values):.3%} ± {np.std(values, ddof=1):.3%}")


if __name__ == "__main__":
    app.run(main)
