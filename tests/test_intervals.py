import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import sibcl_tf
from sibcl_tf.data.chunks import map_in_batches
from sibcl_tf.data.samples import Samples
from sibcl_tf.learners.calibration import calibrate_interval
from sibcl_tf.model.descriptors import InputDescriptors
from sibcl_tf.model.transforms import TargetTransform
from sibcl_tf.model.tuning import IntervalConfig, TuningConfig
from sibcl_tf.problems.invariances import parse_invariances, point_operations
from sibcl_tf.problems.layout import Layout
from sibcl_tf.problems.reliability import coverage_by_quarter, covered, interval_score, widths
from sibcl_tf.reporting.drawing import EvaluationResult
from sibcl_tf.reporting.figures import plot_run_figures

SCALAR = Layout(input_shape=(16, 16))
FIELD = Layout(input_shape=(16, 16), label_shape=(16, 16), label_axes=(0, 1), label_translates=True)


def make_blobs(rng, count):
    amplitudes = rng.lognormal(0, 0.7, (count, 1, 1))
    return amplitudes * gaussian_filter(rng.normal(size=(count, 16, 16)), (0, 2, 2), mode="wrap")


def fit_interval(layout, x, predicted, true, invariances="none", groups=None, coarse=(), **config):
    """As a function of inputs and their predictions."""
    transform, samples = (
        TargetTransform.from_labels(layout, "standard", x, true),
        Samples.of(x, true, None, groups),
    )
    interval, *_ = calibrate_interval(
        transform,
        InputDescriptors(layout, invariances, coarse),
        samples,
        predicted,
        TuningConfig(interval=IntervalConfig(**config)),
    )
    return lambda x, y: map_in_batches(interval.predict_interval, 1, Samples.of(x).inputs, y)


def test_widths_follow_the_input(rng):
    coverages, ratios = [], []
    for _ in range(5):
        x = make_blobs(rng, 1100)
        y = x.mean(axis=(1, 2))
        true = y + x.var(axis=(1, 2)) * rng.normal(size=len(x))
        prediction = fit_interval(SCALAR, x[:100], y[:100], true[:100])(x[100:], y[100:])
        hits, constant = covered(prediction, true[100:]), np.quantile(abs(true - y), 0.9)
        coverages.append([hits.mean(), *coverage_by_quarter(hits, x[100:].var(axis=(1, 2)))])
        actual = interval_score(prediction["lower"], prediction["upper"], true[100:])
        ratios.append(actual / interval_score(y[100:] - constant, y[100:] + constant, true[100:]))
    overall, *quarters = np.mean(coverages, axis=0)
    assert 0.86 < overall < 0.95 and min(quarters) > 0.8 and np.mean(ratios) < 0.7


def test_widths_stay_even_where_the_errors_are(rng):
    x, y, noise = make_blobs(rng, 1100), *rng.normal(size=(2, 1100))
    actual = widths(fit_interval(SCALAR, x[:100], y[:100], (y + noise)[:100])(x[100:], y[100:]))
    low, high = np.quantile(actual, [0.05, 0.95])
    assert high / low < 1.6 and np.median(actual) == pytest.approx(2 * 1.645, rel=0.2)


def test_without_covariates_and_edge_slope_the_width_is_constant(rng):
    x = make_blobs(rng, 200)
    y = x.mean(axis=(1, 2))
    true = y + x.var(axis=(1, 2)) * rng.normal(size=len(x))
    predict_interval = fit_interval(SCALAR, x[:99], y[:99], true[:99], covariates=(), edge_slope=0)
    actual = widths(predict_interval(5 * x[99:], y[99:]))
    np.testing.assert_allclose(actual, actual[0])


def test_a_hot_spot_is_covered_and_widens_nothing_else(rng):
    x, noise = make_blobs(rng, 500), 0.01 * rng.normal(size=(500, 16, 16))
    noise[:, 5, 9] *= 30
    prediction = fit_interval(FIELD, x[:100], x[:100], (x + noise)[:100])(x[100:], x[100:])
    hits = covered(prediction, (x + noise)[100:]).reshape(-1, 16, 16)
    assert hits[:, 5, 9].mean() > 0.8 and 0.86 < hits.mean() < 0.95
    assert np.median(prediction["upper"] - x[100:]) < 0.02


def test_bounds_move_with_the_input(rng):
    x, names = make_blobs(rng, 30), "translate,mirror"
    predict_interval = fit_interval(FIELD, x, x, x + x**2 * rng.normal(size=x.shape), names)
    operations = point_operations(parse_invariances(names, (16, 16)), 2)

    def apply_symmetries(values):
        return np.roll(FIELD.x.images(values, operations).reshape(-1, 16, 16), (3, 5), (1, 2))

    new = make_blobs(rng, 1)
    expected = apply_symmetries(predict_interval(new, new)["upper"])
    np.testing.assert_allclose(
        predict_interval(apply_symmetries(new), apply_symmetries(new))["upper"], expected, atol=1e-9
    )


@pytest.mark.parametrize("coarse", [(4, 4), (6, 6)])
def test_a_coarse_model_has_symmetric_bounds_and_sees_what_its_grid_hides(coarse, rng):
    x, new = 300 + make_blobs(rng, 100), 300 + make_blobs(rng, 200)
    y = x.mean(axis=(1, 2))
    predict_interval = fit_interval(SCALAR, x, y, y + x.var(axis=(1, 2)), "mirror", coarse=coarse)
    y = new.mean(axis=(1, 2))
    usual = predict_interval(new, y)
    for image in (new[:, ::-1], new.transpose(0, 2, 1)):
        np.testing.assert_allclose(widths(predict_interval(image, y)), widths(usual), rtol=1e-6)
    chequer = (-1) ** np.indices((16, 16)).sum(axis=0) * new.std(axis=(1, 2), keepdims=True)
    assert (
        usual["outside"].mean() < 0.04
        and predict_interval(new + chequer / 2, y)["outside"].mean() > 0.9
    )


def test_groups_are_the_unit(rng):
    """One large group that is easy must not speak for twelve small ones."""
    groups, x = np.r_[np.zeros(188, int), 1 + np.arange(12)], make_blobs(rng, 200)
    y = x.mean(axis=(1, 2))
    true = y + np.where(groups, rng.choice([-1, 1], 200), 1e-3 * rng.normal(size=200))
    new = make_blobs(rng, 100)
    prediction = fit_interval(SCALAR, x, y, true, groups=groups)(new, new.mean(axis=(1, 2)))
    assert np.median(widths(prediction)) > 1.8


def test_unfamiliar_structure_is_outside_and_ordinary_inputs_are_not(rng):
    def outside(x):
        return predict_interval(x, x.mean(axis=(1, 2)))["outside"].mean()

    x, new = make_blobs(rng, 100), make_blobs(rng, 20)
    predict_interval = fit_interval(SCALAR, x, *[x.mean(axis=(1, 2))] * 2, "translate,mirror")
    notched = new.copy()
    notched[:, 7, 7] += 3 * new.std(axis=(1, 2))
    families = {
        "notch": notched,
        "stripes": new[:, :1].repeat(16, axis=1),
        "supercell": np.tile(new[:, ::2, ::2], (1, 2, 2)),
        "two values": np.sign(new) * new.std(),
        "shifted": new + 3 * x.max(),
    }
    assert [name for name, inputs in families.items() if outside(inputs) < 0.9] == []
    assert outside(make_blobs(rng, 2000)) < 0.03


@pytest.mark.parametrize("count", [8, 9])
def test_too_few_groups_give_no_finite_bounds(count, rng, tmp_path, capsys):
    params, groups = rng.random((36, 2)), np.arange(36) % count
    arrays = {"x_params": params, "y": np.exp(3j * params[:, 0]), "groups": groups}
    prediction = sibcl_tf.train(method="kernel", folds=2, run_dir=tmp_path, **arrays).predict(
        params
    )
    assert ("needs 9 independent labels or groups" in capsys.readouterr().out) == (count == 8)
    assert np.isfinite(prediction["y"]).all()
    assert (np.isposinf(prediction["upper"].imag) == (count == 8)).all()


def test_each_named_output_has_a_panel_and_fields_share_a_scale(rng):
    def figures(layout, names):
        true = rng.normal(size=(6, *layout.label_shape))
        prediction = {"y": 2 * true, "lower": 2 * true - 1, "upper": 2 * true + 1}
        outcome = EvaluationResult(
            "test", layout, make_blobs(rng, 6), true, prediction, rng.random(6), names
        )
        return plot_run_figures(outcome, "examples")

    names = ["kxx", "kyy", r"$\kxy$"]
    tensor = figures(Layout(input_shape=(16, 16), label_shape=(3,)), names)
    assert set(tensor) == {"inputs", "predictions", "calibration"}
    assert [axes.get_title() for axes in tensor["predictions"].axes[:3]] == names
    tensor["predictions"].draw_without_rendering()
    true, predicted, difference = (a.images[0] for a in figures(FIELD, ())["examples"].axes[:12:4])
    assert true.get_clim() == predicted.get_clim()
    np.testing.assert_allclose(difference.get_array(), true.get_array())


def test_a_label_that_validation_could_not_foresee_is_not_outside(rng):
    x, true = make_blobs(rng, 40), rng.normal(size=40)
    predict_interval = fit_interval(SCALAR, x, 1e-3 * rng.normal(size=40), true)
    assert not predict_interval(x, true)["outside"].any()
