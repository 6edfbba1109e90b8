import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from scipy.ndimage import gaussian_filter

from sibcl_tf.data.user_arrays import check_inputs, check_training_arrays
from sibcl_tf.errors import InputError


def random_arrays(**shapes):
    rng = np.random.default_rng(0)
    return {name: rng.normal(size=shape) for name, shape in shapes.items()}


def run_failing_command(text):
    return pytest.raises(InputError, match=re.escape(text))


@pytest.fixture
def arrays():
    return random_arrays(
        x=(10, 6, 7), y=10, x_params=(10, 2), groups=10,
        x_surrogate=(12, 6, 7), y_surrogate=12, x_params_surrogate=(12, 2),
        x_unlabeled=(9, 6, 7),
        x_test=(3, 6, 7), y_test=3, x_params_test=(3, 2),
    )  # fmt: skip


@pytest.mark.parametrize(
    "shape, channels, grid, axis",
    [
        ((28, 28), "auto", (28, 28), None),
        ((200,), "auto", (200,), None),
        ((4, 4, 4), "auto", (4, 4, 4), None),
        ((64, 16), "auto", (64, 16), None),
        ((32, 32, 1), "auto", (32, 32), -1),
        ((1, 32, 32), "auto", (32, 32), 0),
        ((16, 12, 10, 3), "auto", (16, 12, 10), -1),
        ((6, 8, 8, 8), "auto", (8, 8, 8), 0),
        ((32, 32, 3), "last", (32, 32), -1),
        ((32, 32, 3), "none", (32, 32, 3), None),
        ((3, 32, 32), "first", (32, 32), 0),
    ],
)
def test_grid_and_channels(shape, channels, grid, axis):
    checked = check_training_arrays(random_arrays(x=(5, *shape), y=5), channels)
    assert (checked.grid_shape, checked.channel_axis) == (grid, axis)
    assert checked.input_shape == checked.arrays["x"].shape[1:] == shape


@pytest.mark.parametrize(
    "shape, channels, message",
    [
        ((32, 32, 3), "auto", "pass --channels=last or --channels=none"),
        ((32, 32, 6), "auto", "pass --channels=last or --channels=none"),
        ((16, 16, 13), "auto", "pass --channels=last or --channels=none"),
        ((13, 40, 30), "auto", "pass --channels=first or --channels=none"),
        ((100, 2), "auto", "pass --channels=last or --channels=none"),
        ((3, 32, 32), "auto", "pass --channels=first or --channels=none"),
        ((6, 7, 8, 9), "auto", "pass --channels=first or --channels=last"),
        ((6, 6, 6, 3), "none", "1 to 3 axes"),
        ((20,), "last", "1 to 3 axes"),
        ((2, 2, 2, 2, 2), "last", "the limit is 3 axes and channels"),
        ((), "auto", "needs a sample axis and a grid"),
        ((2049, 2048), "auto", "over the limit of 4,194,304"),
        ((8, 8), "rgb", "Unknown --channels=rgb; choose from auto, none, first, last."),
    ],
)
def test_unclear_or_unusable_grids_are_refused(shape, channels, message):
    with run_failing_command(message):
        check_training_arrays({"x": np.broadcast_to(0, (5, *shape)), "y": range(5)}, channels)


@pytest.mark.parametrize(
    "shape, label_shape",
    [(10, ()), ((10, 1), ()), ((1, 10), ()), ((10, 3), (3,)), ((10, 6, 7), (6, 7))],
)
def test_label_shapes(shape, label_shape):
    checked = check_training_arrays(random_arrays(x=(10, 6, 7), y=shape))
    assert checked.label_shape == label_shape
    assert checked.arrays["y"].shape == (10, *label_shape)


@pytest.mark.parametrize("moved", [r"x(?!_params)", r"."], ids=["grids", "all"])
def test_samples_last_gives_the_same_arrays(arrays, moved):
    last = {k: np.moveaxis(v, 0, -1) if re.match(moved, k) else v for k, v in arrays.items()}
    expected, checked = check_training_arrays(arrays), check_training_arrays(last)
    np.testing.assert_equal(checked.arrays, expected.arrays)
    assert (expected.sample_axis, expected.notes, expected.n_params) == ("first", (), 2)
    assert checked.sample_axis == "last" and "last axis" in checked.notes[0]


@pytest.mark.parametrize("x, y", [((8, 8, 8), 8), ((8, 8), (8, 1)), ((8, 8, 20), (8, 8, 20))])
def test_an_ambiguous_sample_axis_needs_the_flag(x, y):
    arrays = random_arrays(x=x, y=y)
    with run_failing_command("pass --sample_axis=first or --sample_axis=last"):
        check_training_arrays(arrays)
    for side, axis in (("first", 0), ("last", -1)):
        checked = check_training_arrays(arrays, sample_axis=side)
        np.testing.assert_array_equal(checked.arrays["x"][1], arrays["x"].take(1, axis))


@pytest.mark.parametrize("shape, side", [((20, 8, 8), "first"), ((8, 8, 20), "last")])
def test_another_set_settles_the_sample_axis(shape, side):
    arrays = random_arrays(x=(8, 8, 8), y=8, x_unlabeled=shape)
    assert check_training_arrays(arrays).sample_axis == side


@pytest.mark.parametrize("others", [{}, {"groups": 10}])
def test_a_missing_field_label_is_not_taken_for_samples_last(others):
    with run_failing_command("x has 10 samples but y has 9"):
        check_training_arrays(random_arrays(x=(10, 8, 8), y=(9, 8, 8), **others))


def test_sets_of_one_sample_may_lack_singleton_axes():
    arrays = random_arrays(x=(5, 6, 7, 1), y=(5, 3), x_test=(6, 7), y_test=3)
    checked = check_training_arrays(arrays).arrays
    assert (checked["x_test"].shape, checked["y_test"].shape) == ((1, 6, 7, 1), (1, 3))


@pytest.mark.parametrize(
    "dtype, value, expected",
    [
        (bool, True, np.float32),
        (">i8", 2**24, np.float32),
        ("i4", 2**24 + 1, np.float64),
        (">f4", 0.1, np.float32),
        ("f8", 0.5, np.float32),
        (">f8", 0.1, np.float64),
        ("f8", 1e300, np.float64),
    ],
)
def test_values_are_narrowed_only_without_loss(dtype, value, expected):
    x = np.full((5, 6, 7), value, dtype, order="F")
    checked = check_training_arrays({"x": x, "y": [0, -1, 2, 3, 4]}).arrays["x"]
    assert checked.dtype == expected and checked.flags.c_contiguous
    np.testing.assert_array_equal(checked, x)


@pytest.mark.parametrize(
    "groups", [list("babac"), np.array(list("babac"), object), [[0.5], [-1], [0.5], [-1], [7]]]
)
def test_groups_become_codes(groups):
    checked = check_training_arrays(random_arrays(x=(5, 8), y=5) | {"groups": groups})
    np.testing.assert_array_equal(checked.arrays["groups"], [1, 0, 1, 0, 2], strict=True)


@pytest.mark.parametrize(
    "name, value, message",
    [
        ("y", np.ones(9), "x has 10 samples but y has 9"),
        ("y_test", np.ones(4), "x_test has 3 samples but y_test has 4"),
        ("x_params", np.ones((9, 2)), "x has 10 samples but x_params has 9"),
        ("groups", np.arange(11), "x has 10 samples but groups has 11"),
        ("x_test", np.ones((3, 7, 6)), "x_test has shape (3, 7, 6), but each sample must have"),
        ("y_surrogate", np.ones((11, 2)), "x_surrogate has 12 samples but y_surrogate has 11"),
        ("x_surrogate", np.ones((12, 7, 6)), "its axes seem to be swapped"),
        ("x_surrogate", np.ones((12, 4, 3)), "its axes seem to be swapped"),
        ("x_surrogate", np.ones((12, 12, 14)), "must be the same or coarser"),
        ("x_surrogate", np.ones((12, 42)), "x_surrogate has shape (12, 42)"),
        ("y_cheap", np.ones(10), "y_test is given without y_cheap_test"),
        ("y_cheap_test", np.ones(3), "y_cheap_test is given without y_cheap"),
        ("x_params_test", np.ones((3, 3)), "x_params_test has shape (3, 3)"),
        ("x_params", np.ones((10, 2, 2)), "not (samples, params)"),
        ("y", None, "y is missing"),
        ("y_surrogate", None, "x_surrogate is given without y_surrogate"),
        ("x_test", None, "y_test is given without x_test"),
        ("x_params_test", None, "x_test is given without x_params_test"),
        ("x_params", None, "x_params_surrogate is given without x_params"),
        ("x_val", np.ones(3), "'x_val' is not a known array"),
        ("groups", ["a"] * 10, "needs 2 groups"),
        ("x_unlabeled", np.ones((0, 6, 7)), "x_unlabeled is empty"),
        ("y", ["1"] * 10, "y has type <U1"),
        ("y", [[1], [1, 2]], "samples all have one shape"),
        ("x", scipy.sparse.csr_array((10, 8)), "x has type csr_array"),
        ("y", np.ma.masked_less(np.arange(10), 3), "3 of 10 is over the 25%"),
        ("x_params", list(np.ma.masked_less(np.eye(10, 2), 1)), "x_params holds NaN in sample 0"),
        ("y", [1, 2, np.inf] + [3] * 7, "y holds inf in sample 2"),
        ("x_params", pd.DataFrame({"a": range(10), "b": [*"12345678", "9", "?"]}), "text '?'"),
    ],
)
def test_faults_are_named(arrays, name, value, message):
    with run_failing_command(message):
        check_training_arrays(arrays | {name: value})


def test_too_few_labels_are_refused():
    with run_failing_command("y has 4 labels; at least 5"):
        check_training_arrays(random_arrays(x=(4, 8), y=4))


@pytest.mark.parametrize("name", ["x", "groups", "x_unlabeled", "x_params_test"])
@pytest.mark.parametrize("value", ["NaN", "inf"])
def test_non_finite_values_name_their_sample(arrays, name, value):
    arrays[name][2:3].flat[-1] = float(value)
    with run_failing_command(f"{name} holds {value} in sample 2"):
        check_training_arrays(arrays)


@pytest.mark.parametrize("shape", [(), (3,), (3, 4)])
def test_cheap_results_have_a_shape_of_their_own(arrays, shape):
    assert check_training_arrays(arrays).cheap_shape == (0,)
    cheap = random_arrays(y_cheap=(10, *shape), y_cheap_test=(3, *shape))
    checked = check_training_arrays(arrays | cheap)
    assert checked.cheap_shape == shape
    np.testing.assert_equal({name: checked.arrays[name] for name in cheap}, cheap)


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_parameters_alone_get_an_empty_grid(turn):
    arrays = random_arrays(
        x_params=(10, 2), y=10, x_params_test=(3, 2), y_test=3, x_params_unlabeled=(7, 2)
    )
    checked = check_training_arrays({name: turn(array) for name, array in arrays.items()})
    empty = {"x": 10, "x_test": 3, "x_unlabeled": 7}
    np.testing.assert_equal(checked.arrays, arrays | {k: np.ones((n, 0)) for k, n in empty.items()})
    assert (checked.input_shape, checked.grid_shape, checked.channel_axis) == ((0,), (), -1)
    assert checked.arrays["x"].dtype == np.float32 and checked.digest


def test_a_surrogate_may_be_coarser_and_have_other_labels():
    arrays = random_arrays(
        x=(10, 8, 6, 2), y=(10, 8, 6), x_surrogate=(20, 4, 3, 2), y_surrogate=(20, 4, 3)
    )
    np.testing.assert_equal(check_training_arrays(arrays, "last").arrays, arrays)
    with run_failing_command("the channels differ"):
        check_training_arrays(arrays | random_arrays(x_surrogate=(20, 4, 3, 3)), "last")
    with run_failing_command("y_surrogate have shape (6, 8) and of y (8, 6)"):
        check_training_arrays(arrays | random_arrays(y_surrogate=(20, 6, 8)), "last")


def test_prediction_inputs_are_brought_to_the_training_shape():
    x = random_arrays(x=(4, 6, 7, 1))["x"]
    for given in (x, x.tolist(), x[..., 0], x[:, None], np.moveaxis(x, 0, -1)):
        np.testing.assert_array_equal(check_inputs(given, (6, 7, 1)), x, strict=True)
    np.testing.assert_array_equal(check_inputs(x[2], (6, 7)), x[2:3, ..., 0], strict=True)


def test_a_cube_of_prediction_inputs_needs_its_sample_axis():
    x = random_arrays(x=(6, 6, 6))["x"]
    with run_failing_command("either end; pass --sample_axis=first or --sample_axis=last"):
        check_inputs(x, (6, 6))
    np.testing.assert_array_equal(check_inputs(x, (6, 6), sample_axis="first")[1], x[1])
    np.testing.assert_array_equal(check_inputs(x, (6, 6), sample_axis="last")[1], x[..., 1])


@pytest.mark.parametrize(
    "x, message",
    [
        (np.ones((4, 1, 7, 6)), "cells has shape (4, 1, 7, 6), but each sample must have"),
        (np.ones((6, 7, 4)), "with samples first (see --sample_axis)"),
        (np.ones((0, 6, 7)), "cells is empty"),
        ([np.ones((6, 7)), np.full((6, 7), np.nan)], "cells holds NaN in sample 1"),
    ],
)
def test_unusable_prediction_inputs_are_refused(x, message):
    with run_failing_command(message):
        check_inputs(x, (6, 7), "cells", "first")


def test_the_digest_that_identifies_stored_runs_is_stable():
    arrays = {"x": np.arange(40).reshape(5, 8), "y": np.arange(5) / 3, "groups": list("aabbc")}
    assert check_training_arrays(arrays).digest.startswith("3a5ec836c82d28b3")


@pytest.mark.parametrize("failure", [np.nan, np.ma.masked, -9999, -999, 9.97e36, 1e20])
@pytest.mark.parametrize("label_shape", [(), (3,), (6, 7)])
def test_failed_simulations_are_left_out(failure, label_shape):
    arrays = random_arrays(x=(10, 6, 7), y=(10, *label_shape), x_params=(10, 2))
    expected = {name: np.delete(array, 3, 0) for name, array in arrays.items()}
    arrays["y"] = np.ma.masked_array(arrays["y"])
    arrays["y"][(3, *[-1] * len(label_shape))] = failure
    arrays["x"][3] = np.nan
    checked = check_training_arrays(arrays)
    np.testing.assert_equal(checked.arrays, expected)
    assert checked.rows == (0, 1, 2, 4, 5, 6, 7, 8, 9)
    assert len(checked.notes) == 1 and "sample 3 " in checked.notes[0]
    arrays["x"][7] = np.inf
    with run_failing_command("x holds inf in sample 7"):
        check_training_arrays(arrays)


def test_a_failure_leaves_only_its_own_set(arrays):
    arrays["y_surrogate"][5] = np.nan
    checked = check_training_arrays(arrays).arrays
    np.testing.assert_array_equal(checked["x_surrogate"], np.delete(arrays["x_surrogate"], 5, 0))
    np.testing.assert_array_equal(checked["x"], arrays["x"])


@pytest.mark.parametrize(
    "others, last, is_named",
    [
        (np.linspace(20, 25, 11), 4321, True),
        (np.linspace(-1, 1, 11), -5e4, True),
        (np.linspace(20, 25, 11), 1e-12, True),
        (np.logspace(-8, 3, 11), 3e16, True),
        (np.logspace(-8, 1, 11), 1e3, False),
        (np.logspace(9, 19, 11), 1e20, False),
        (np.linspace(-900, 900, 11), -999, False),
    ],
)
def test_other_far_labels_are_kept_and_named(others, last, is_named):
    checked = check_training_arrays(random_arrays(x=(12, 8)) | {"y": [*others, last]})
    assert len(checked.rows) == 12
    assert ["sample 11 " in note for note in checked.notes] == [True] * is_named


@pytest.mark.parametrize(
    "shape, channels, real_shape, axis",
    [
        ((6, 7), "auto", (6, 7, 2), -1),
        ((6, 7, 3), "last", (6, 7, 6), -1),
        ((3, 7), "first", (6, 7), 0),
    ],
)
def test_complex_inputs_become_channels(shape, channels, real_shape, axis):
    real, imaginary = random_arrays(a=(5, *shape), b=(5, *shape)).values()
    arrays = {"x": real + 1j * imaginary, "y": np.arange(5) + 1j, "x_unlabeled": real}
    checked = check_training_arrays(arrays, channels)
    assert (checked.input_shape, checked.channel_axis) == (real_shape, axis)
    x = np.moveaxis(checked.arrays["x"], 1 if axis == 0 else -1, 0)
    np.testing.assert_array_equal(np.sort(x[::2], None), np.sort(real, None))
    np.testing.assert_array_equal(np.sort(x[1::2], None), np.sort(imaginary, None))
    assert checked.arrays["x_unlabeled"].shape == (5, *real_shape)
    assert checked.arrays["y"].tolist() == [[i, 1] for i in range(5)]


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_a_grid_shapes_flattened_inputs_and_fields(turn):
    arrays = random_arrays(x=(10, 6, 7), y=(10, 6, 7), x_unlabeled=(3, 6, 7))
    flat = {name: turn(array.reshape(-1, 42)) for name, array in arrays.items()}
    np.testing.assert_equal(check_training_arrays(flat, grid="6,7").arrays, arrays)


def test_a_grid_and_channels():
    flat = random_arrays(x=(5, 24), y=5)
    assert check_training_arrays(flat, grid=(12, 2)).grid_shape == (12, 2)
    assert check_training_arrays(flat, "first", grid=(3, 4)).input_shape == (2, 3, 4)
    assert check_training_arrays(random_arrays(x=(5, 6, 6, 3), y=5), grid="6,6").channel_axis == -1
    for grid, message in [
        ("3,4", "for 2 channels, pass --channels"),
        ("5,5", "24 values, but --grid=5,5 has 25 cells"),
        ("5,a", "--grid=5,a should look like"),
    ]:
        with run_failing_command(message):
            check_training_arrays(flat, grid=grid)


def test_flattened_pictures_are_noticed_and_lines_are_not():
    noise = random_arrays(x=(10, 16, 12))["x"]
    pictures = gaussian_filter(noise, (0, 1.5, 1.5)).reshape(10, -1)
    assert "--grid=16,12" in check_training_arrays({"x": pictures, "y": range(10)}).notes[0]
    lines = gaussian_filter(noise.reshape(10, -1), (0, 1.5))
    assert check_training_arrays({"x": lines, "y": range(10)}).notes == ()


class Tensor:
    """Like PyTorch's, it gives its values only when forced to."""

    requires_grad, shape = True, (5, 8)

    def is_floating_point(self):
        return False

    def numpy(self, force=False):
        assert force
        return np.eye(5, 8)


def test_the_arrays_of_other_libraries():
    x = np.eye(5, 8)
    mixed = pd.DataFrame(x).astype({0: "Int64", 1: bool, 2: "Float64", 3: object})
    for given in (mixed, pd.Series(list(x)), pd.DataFrame({"x": list(x)}), Tensor()):
        checked = check_training_arrays({"x": given, "y": pd.Series(range(5), dtype="Int64")})
        np.testing.assert_equal(checked.arrays, {"x": x, "y": np.arange(5)})


def test_named_columns_are_matched_between_the_sets():
    y = pd.DataFrame({"a": [1, 2, None, 4, 5, 6], "b": range(6)}, dtype="Int64")
    arrays = random_arrays(x=(6, 8), x_test=(2, 8)) | {"y": y, "y_test": y[["b", "a"]][:2]}
    checked = check_training_arrays(arrays)
    assert (checked.label_names, checked.rows) == (("a", "b"), (0, 1, 3, 4, 5))
    assert checked.arrays["y_test"].tolist() == [[1, 0], [2, 1]]


@pytest.mark.parametrize("order", ["srt", "rst", "rts"])
def test_named_axes_are_matched_between_the_arrays(order):
    arrays = random_arrays(x=(6, 6, 6), y=6, x_unlabeled=(3, 6, 6))
    named = {
        "x": xr.DataArray(arrays["x"], dims=[*"srt"]).transpose(*order),
        "y": xr.DataArray(arrays["y"], dims="s"),
        "x_unlabeled": xr.DataArray(arrays["x_unlabeled"], dims=[*"urt"]).transpose(*"tur"),
    }
    np.testing.assert_equal(check_training_arrays(named).arrays, arrays)
