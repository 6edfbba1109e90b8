"""Refits the intervals of finished runs with one term disabled at a time, and scores them.

Nothing is trained: each interval is calibrated on the run's stored out-of-fold predictions.
"""

from pathlib import Path

import numpy as np
from absl import app, flags
from timing import heading, held_out_inputs, row

import sibcl_tf
from sibcl_tf.data.chunks import map_in_batches
from sibcl_tf.learners.calibration import calibrate_interval
from sibcl_tf.learners.network import estimate_ensemble_residual_scale
from sibcl_tf.model.descriptors import InputDescriptors
from sibcl_tf.model.ensemble import Ensemble
from sibcl_tf.model.folds import assign_folds
from sibcl_tf.model.transforms import TargetTransform
from sibcl_tf.model.tuning import COVARIATES, IntervalConfig, TuningConfig
from sibcl_tf.problems import reliability
from sibcl_tf.runs.directory import RunDirectory
from sibcl_tf.runs.inputs import prepare_inputs

FOLDER = flags.DEFINE_string("folder", None, "The files that suite.py was run on.", required=True)
SUITE_DIR = flags.DEFINE_string("suite_dir", "runs/suite", "The --run_dir of suite.py.")
SETS = flags.DEFINE_list("sets", None, "Only these files, named without .npz.")
SEEDS = flags.DEFINE_list("seeds", ["0"], "Of the runs, over which each figure is averaged.")


def disable_covariate(name):
    return IntervalConfig(covariates=tuple(other for other in COVARIATES if other != name))


CONFIGS = {
    "Nothing": IntervalConfig(),
    **{f"Covariate `{name}`": disable_covariate(name) for name in COVARIATES},
    "All covariates": IntervalConfig(covariates=()),
    "`edge_slope`": IntervalConfig(edge_slope=0),
    "All covariates and `edge_slope`": IntervalConfig(covariates=(), edge_slope=0),
    "`distance_prior_mean`": IntervalConfig(distance_prior_mean=0),
    "The priors": IntervalConfig(coefficient_prior_std=100, descriptor_prior_std=100),
    "`max_effective_values`": IntervalConfig(max_effective_values=1),
    "Shrinkage": IntervalConfig(min_shrinkage=1),
    "`strata_quantiles`": IntervalConfig(strata_quantiles=()),
    "The profile over positions": IntervalConfig(base_width_floor=1e12),
    "`base_width_floor`": IntervalConfig(base_width_floor=1e-9),
    "`output_feature_floor`": IntervalConfig(output_feature_floor=1e-9),
    "`max_upper_ratio`": IntervalConfig(max_upper_ratio=1e30),
}


def estimate_residual_scale(stack, labelled, seed):
    """A run does not store this, so it is estimated again from the stored networks."""
    scale = 0
    for member, weight in zip(stack.members, stack.mixture_weights, strict=True):
        if isinstance(member, Ensemble):
            folds = assign_folds(labelled.groups, len(member.members), seed)
            scale += weight * estimate_ensemble_residual_scale(member, labelled, folds)
        else:
            scale += weight
    return scale


def score_interval(interval, inputs, y, true, output_scale):
    """Return the coverage, the coverage of each quarter by width, and the Winkler score."""
    prediction = map_in_batches(interval.predict_interval, interval.elements_per_sample, inputs, y)
    hits = reliability.covered(prediction, true)
    scaled = {name: prediction[name] / output_scale for name in ("y", "lower", "upper")}
    score = reliability.interval_score(scaled["lower"], scaled["upper"], true / output_scale)
    # Ties are broken by the order of the samples, not by rounding error.
    widths = reliability.widths(scaled).astype(np.float32)
    return hits.mean(), min(reliability.coverage_by_quarter(hits, widths)), score


def ablate_run(run_dir, arrays):
    """Return `score_interval` for each disabled term, with the score relative to the stored one."""
    model, labelled = sibcl_tf.load(run_dir), RunDirectory(run_dir).load_labelled()
    stack, stored = model.keras_model.stack, model.keras_model.interval
    layout, out_of_fold = stored.codec.layout, np.load(run_dir / "labelled.npz")["out_of_fold"]
    inputs = prepare_inputs(model.schema, "first", **held_out_inputs(arrays))
    y = map_in_batches(stack.predict, stack.elements_per_sample, inputs)
    std = layout.y.statistics(labelled.y)[1]
    output_scale = np.where(std > 0, std, np.inf)
    test_set = inputs, y, arrays["y_test"].reshape(y.shape), output_scale
    defaults = {
        "target_transform": stored.codec,
        "labelled": labelled,
        "predicted": out_of_fold,
        "residual_scale": estimate_residual_scale(stack, labelled, model.result["seed"]),
        "output_scale": output_scale,
        "factors": stored.factors,
    }
    changes = {name: {"tuning": TuningConfig(interval=config)} for name, config in CONFIGS.items()}
    changes["The networks' residual scale"] = {"residual_scale": 1}
    changes["The widths between levels"] = {"factors": ()}
    changes["The logarithm"] = {}
    if stored.codec.transform_name == "log" and not stored.factors:  # whose widths are logarithmic
        linear = TargetTransform.from_labels(layout, "standard", labelled.x, labelled.y, False)
        changes["The logarithm"] = {"target_transform": linear}
    stored_score, results = score_interval(stored, *test_set)[2], {}
    for name, change in changes.items():
        descriptors = InputDescriptors(
            layout, stored.traits.invariances, stored.traits.coarse_shape
        )
        interval, *_ = calibrate_interval(descriptors=descriptors, **defaults | change)
        results[name] = np.divide(score_interval(interval, *test_set), [1, 1, stored_score])
    return results


def main(_):
    names = SETS.value or sorted(path.stem for path in Path(FOLDER.value).glob("*.npz"))
    runs = []
    for name in names:
        arrays = np.load(Path(FOLDER.value, f"{name}.npz"))
        runs.append(
            [ablate_run(Path(SUITE_DIR.value, f"{name}-s{s}"), arrays) for s in SEEDS.value]
        )
    terms = list(runs[0][0])
    # (3, term, set); the first term is the full method.
    coverage, worst, scores = np.mean([[list(r.values()) for r in s] for s in runs], axis=1).T
    heading("Set", "Covered", "Least by width", "Score over the stored interval's")
    for name, *fractions, score in zip(names, coverage[0], worst[0], scores[0], strict=True):
        row(f"`{name}`", *(f"{100 * value:.1f}" for value in fractions), f"{score:.3f}")
    heading("Disabled", "Covered", "Least by width", "Score", "Range", "Worse", "Better")
    for term, *fractions, ratios in zip(terms, coverage, worst, scores / scores[0], strict=True):
        row(
            term,
            *(f"{100 * values.mean():.1f}" for values in fractions),
            f"{np.exp(np.log(ratios).mean()):.3f}",
            f"{ratios.min():.2f} to {ratios.max():.2f}",
            *(str(mask.sum()) for mask in (ratios > 1.01, ratios < 0.99)),
        )
    heading("Score without", *(f"`{name}`" for name in names))
    for term, ratios in zip(terms, scores / scores[0], strict=True):
        row(term, *(f"{ratio:.3f}" for ratio in ratios))


if __name__ == "__main__":
    app.run(main)
