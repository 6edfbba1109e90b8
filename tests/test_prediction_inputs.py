import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from sibcl_tf.cli.definitions import define_flags
from sibcl_tf.cli.options import make_training_request, read_inputs
from sibcl_tf.data.complex_values import restore_complex_labels
from sibcl_tf.data.prediction import check_prediction_arrays
from sibcl_tf.data.user_arrays import check_training_arrays
from sibcl_tf.errors import InputError

RNG = np.random.default_rng(0)
X, Y, PARAMS = RNG.normal(size=(10, 6, 6)), RNG.normal(size=10), RNG.normal(size=(10, 2))
ROWS = pd.DataFrame(X.reshape(10, 36)).add_prefix("cell")


def trained_on(**arrays):
    return check_training_arrays({"y": Y} | arrays)


def inputs_for(data, sample_axis="auto", **given):
    reading = json.loads(json.dumps(data.reading))
    shapes = {"x": data.input_shape, "x_params": (data.n_params,), "y_cheap": data.cheap_shape}
    return check_prediction_arrays(reading, shapes, given, sample_axis)


def flags(**given):
    values = define_flags()
    values(["sibcl", *(f"--{name}={value}" for name, value in given.items())])
    return values


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X},
        {"x_params": PARAMS},
        {"x": X, "x_params": PARAMS[:, 0], "y_cheap": Y},
        {"x": X.T, "x_params": PARAMS, "y_cheap": X[:, :3].T},
        {"x": X * (1 + 2j), "x_params": PARAMS * 1j, "y_cheap": Y * (2 + 1j)},
        {"x": ROWS, "x_params": pd.DataFrame(PARAMS, columns=["T", "p"])},
    ],
)
def test_the_training_inputs_give_the_training_arrays_and_pass_again(arrays):
    data = trained_on(**arrays)
    names = ("x", "x_params", "y_cheap")
    checked = inputs_for(data, **arrays)
    np.testing.assert_equal(checked, [data.arrays.get(name, np.ones((10, 0))) for name in names])
    again = inputs_for(data, **dict(zip(names, checked, strict=True)), sample_axis="first")
    np.testing.assert_equal(again, checked)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"y_cheap": None}, "y_cheap is missing"),
        ({"x_params": None}, "x_params is missing"),
        ({"y_cheap": Y[:4]}, "x has 10 samples but y_cheap has 4"),
        ({"x": X * 1j}, "x is complex, but the model was trained on real"),
    ],
)
def test_faults_are_named(change, message):
    arrays = {"x": X, "x_params": PARAMS, "y_cheap": Y}
    with pytest.raises(InputError, match=message):
        inputs_for(trained_on(**arrays), **arrays | change)


def test_where_both_ends_fit_the_training_data_decide():
    data = trained_on(x=np.moveaxis(X, 0, -1))
    np.testing.assert_array_equal(inputs_for(data, x=np.moveaxis(X[:6], 0, -1))[0], X[:6])
    np.testing.assert_array_equal(inputs_for(data, x=X[:6], sample_axis="first")[0], X[:6])
    shapes, arrays = {"x": (6, 6), "x_params": (2,)}, {"x": X[:2], "x_params": PARAMS[:2]}
    older = check_prediction_arrays({"sample_axis": "last"}, shapes, arrays)
    np.testing.assert_equal(older[:2], (X[:2], PARAMS[:2]))


def test_columns_are_matched_by_name():
    table = pd.DataFrame(PARAMS, columns=["T", "p"])
    data = trained_on(x_params=table)
    for given in (table[["p", "T"]].assign(note="text"), PARAMS):
        np.testing.assert_array_equal(inputs_for(data, x_params=given)[1], PARAMS)
    np.testing.assert_array_equal(inputs_for(data, x=table.iloc[3, ::-1])[1], PARAMS[3:4])
    with pytest.raises(InputError, match="lacks the column 'T'"):
        inputs_for(data, x_params=table.rename(columns={"T": "t"}))


def test_axes_are_matched_by_name():
    x = xr.DataArray(X, dims=["sample", "row", "column"])
    data = trained_on(x=x)
    np.testing.assert_array_equal(inputs_for(data, x=x[:6].T.rename(sample="new"))[0], X[:6])
    np.testing.assert_array_equal(inputs_for(data, x=x[2].T)[0], X[2:3])
    with pytest.raises(InputError, match="a training sample had"):
        inputs_for(data, x=x.rename(row="depth"))


def test_complex_labels_come_back_complex():
    y = PARAMS * (1 + 2j)
    data = trained_on(x=X, y=y)
    np.testing.assert_array_equal(restore_complex_labels(data.reading, data.arrays["y"]), y)
    assert restore_complex_labels({"sample_axis": "first"}, PARAMS) is PARAMS


def test_a_run_remembers_its_keys(tmp_path):
    path, coordinates = tmp_path / "a.npz", X[0]
    np.savez(path, a=X, u=Y, x=coordinates)
    data = make_training_request(flags(data=path, keys="x:a,y:u")).data
    assert (data.sources, data.ignored) == ({"x": "a", "y": "u"}, ("x",))
    np.testing.assert_equal(read_inputs(flags(inputs=path), data.reading), {"x": X})
    overridden = read_inputs(flags(inputs=path, keys="x:x,y:u"), data.reading)
    np.testing.assert_equal(overridden, {"x": coordinates})
    np.savez(path, x=X)
    np.testing.assert_equal(read_inputs(flags(inputs=path), data.reading), {"x": X})
    np.savez(path, b=X, x=Y, y=Y)
    with pytest.raises(InputError, match="'b' went unused"):
        make_training_request(flags(data=path))
    with pytest.raises(InputError, match="no array 'a'"):
        read_inputs(flags(inputs=path), data.reading)


def test_a_run_remembers_its_grid_and_columns(tmp_path):
    ROWS.assign(a=Y, b=-Y).to_csv(tmp_path / "a.csv")
    request = make_training_request(
        flags(data=tmp_path / "a.csv", keys="x:cell*,y:a,y:b", grid="6,6")
    )
    assert "--grid=6,6" in request.data_flags and request.data.label_names == ("a", "b")
    ROWS.iloc[:, ::-1].to_csv(tmp_path / "reordered.csv", index=False)
    np.savetxt(tmp_path / "bare.txt", ROWS)
    np.save(tmp_path / "grids.npy", X)
    for name in ("a.csv", "reordered.csv", "bare.txt", "grids.npy"):
        given = read_inputs(flags(inputs=tmp_path / name), request.data.reading)
        np.testing.assert_array_equal(inputs_for(request.data, **given)[0], X)
    without_run = read_inputs(flags(inputs=tmp_path / "bare.txt", grid="6,6"), {})
    np.testing.assert_array_equal(without_run["x"], X)
