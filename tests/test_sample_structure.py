"""Inputs, labels and coordinates in per-sample tables, factorial sweeps and parameter tables."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr
from test_files import read, refusal
from test_prediction_inputs import flags, inputs_for

from sibcl_tf.cli.options import make_training_request, read_inputs
from sibcl_tf.data.prediction import check_prediction_arrays
from sibcl_tf.data.user_arrays import check_training_arrays
from sibcl_tf.errors import InputError

RNG = np.random.default_rng(0)
PARAMS = pd.DataFrame(RNG.random((8, 3)) * [1e-3, 300, 2e11], columns=["hole", "load", "modulus"])
CURVES, WAVELENGTHS = RNG.random((8, 12)), np.linspace(1300, 1410, 12)
NODES = {"x": np.repeat([0, 0.5, 1], 4), "y": np.tile([0, 1e-7, 0.5, 1], 3)}
KEYS = "x_params:hole..modulus"


def load_data(path, keys, **other_flags):
    return make_training_request(flags(data=path, keys=keys, **other_flags)).data


def load_prediction_inputs(data, path, **other_flags):
    return inputs_for(data, **read_inputs(flags(inputs=path, **other_flags), data.reading))


def write_tables(directory, tables, name="y", **options):
    (directory / name).mkdir(exist_ok=True)
    for index, table in enumerate(tables):
        table.to_csv(
            directory / name / f"run_{index}.csv", **{"index": False, "na_rep": "nan"} | options
        )
    PARAMS.rename(index="run_{}".format).to_csv(directory / "params.csv", index_label="name")
    return directory


def create_tables(**coordinates):
    return [pd.DataFrame(coordinates | {"T": curve}) for curve in CURVES]


def shuffle_rows(tables):
    return [table.sample(frac=1, random_state=seed) for seed, table in enumerate(tables)]


@pytest.mark.parametrize(
    "name, key", [("spectra", "spectra"), ("spectra", "spectra/T"), ("spectra", "T"), (".", "x")]
)
def test_a_label_directory_is_not_also_the_input(tmp_path, name, key):
    data = load_data(write_tables(tmp_path, create_tables(), name), f"{KEYS},y:{key}")
    np.testing.assert_equal(data.arrays, {"x_params": PARAMS, "y": CURVES, "x": np.ones((8, 0))})
    assert data.ignored == ()
    np.testing.assert_array_equal(load_prediction_inputs(data, tmp_path)[1], PARAMS)


@pytest.mark.parametrize(
    "keys",
    [
        {"x": "spectra", "y": "spectra/T"},
        {"x_params": "params", "y": "load"},
        {"x_params": "hole+load", "y": "load"},
    ],
)
def test_keys_cannot_make_an_entry_both_input_and_label(tmp_path, keys):
    path = write_tables(tmp_path, create_tables(wavelength=WAVELENGTHS), "spectra")
    assert "the same data as the input" in refusal(path, **keys)


@pytest.mark.parametrize(
    "transform, header",
    [
        (lambda table: table, True),
        (lambda table: table.iloc[:, ::-1], False),
        (lambda table: table.T, False),
        (lambda table: table.assign(nm=table["nm"] + 1e-4 * table["T"], z=0), True),
    ],
)
def test_an_abscissa_is_not_part_of_the_label(tmp_path, transform, header):
    write_tables(tmp_path, map(transform, create_tables(nm=WAVELENGTHS)), header=header)
    np.testing.assert_array_equal(load_data(tmp_path, KEYS).arrays["y"], CURVES)


def test_a_matrix_loses_an_abscissa_but_not_a_boundary_condition(tmp_path):
    fields = RNG.random((8, 12, 6))
    for first_column, start in ((np.linspace(0, 1, 12), 0), (WAVELENGTHS, 1)):
        fields[..., 0] = first_column
        write_tables(tmp_path, map(pd.DataFrame, fields), header=False)
        np.testing.assert_array_equal(load_data(tmp_path, KEYS).arrays["y"], fields[..., start:])


def test_a_key_picks_columns_of_per_sample_tables(tmp_path):
    tables = [table.assign(R=-table["T"], mode="TE") for table in create_tables(**NODES)]
    arrays = read(write_tables(tmp_path, shuffle_rows(tables)), x_params="params", y="y/R+y/T")
    np.testing.assert_array_equal(arrays["y"], np.stack([-CURVES, CURVES], 2))


@pytest.mark.parametrize(
    "coordinates",
    [NODES, {"node": range(12)}, {"id": range(12)}, {"probe": [f"p{i}" for i in range(12)]}],
)
def test_label_rows_are_aligned_within_and_between_sets(tmp_path, coordinates):
    tables = create_tables(**coordinates)
    write_tables(tmp_path, [tables[0][::-1]], "y_test")
    tables[3]["T"] = np.nan
    arrays = read(write_tables(tmp_path, shuffle_rows(tables)), x_params="params")
    np.testing.assert_array_equal(np.delete(arrays["y"], 3, 0), np.delete(CURVES, 3, 0))
    np.testing.assert_array_equal(arrays["y_test"], CURVES[:1])


def test_coordinates_take_precedence_over_a_row_counter(tmp_path):
    tables = [table.reset_index(drop=True) for table in shuffle_rows(create_tables(**NODES))]
    write_tables(tmp_path, tables, index=True)
    np.testing.assert_array_equal(load_data(tmp_path, KEYS).arrays["y"], CURVES)


def test_input_rows_in_different_orders_are_refused(tmp_path):
    write_tables(tmp_path, shuffle_rows(create_tables(**NODES)), "x")
    assert "different orders: 'x' differs between the samples run_0" in refusal(tmp_path, y="load")


def create_sweep(*lengths):
    """Return the axes, their meshgrids, and a label that is asymmetric in them."""
    axes = {name: np.linspace(1, 2, length) for name, length in zip("abc", lengths, strict=False)}
    grids = np.meshgrid(*axes.values(), indexing="ij")
    return axes, grids, sum(10**index * grid for index, grid in enumerate(grids))


def assert_sweep(data, sample_count):
    params, y = data.arrays["x_params"], data.arrays["y"].reshape(sample_count, -1)
    assert len(np.unique(params, axis=0)) == sample_count
    np.testing.assert_allclose(y[:, 0], params @ 10.0 ** np.arange(params.shape[1]), rtol=1e-6)


@pytest.mark.parametrize("suffix", ["npz", "mat", "h5", "directory", "python"])
@pytest.mark.parametrize(
    "lengths, transform",
    [
        ((6, 6), np.asarray),
        ((5, 7), np.transpose),
        ((3, 3, 3), np.asarray),
        ((2, 4, 3), lambda y: y.swapaxes(0, 1)),
        ((5, 5), lambda y: np.stack([y, -y], -1)),
        ((5, 5), lambda y: np.stack([y, -y])),
    ],
)
def test_a_factorial_sweep_has_a_sample_for_each_combination(tmp_path, suffix, lengths, transform):
    axes, grids, y = create_sweep(*lengths)
    arrays, path = axes | {"R": transform(y)}, tmp_path / f"sweep.{suffix}"
    if suffix == "python":
        assert_sweep(
            check_training_arrays({"x_params": [*axes.values()], "y": arrays["R"]}), y.size
        )
        return
    if suffix == "npz":
        np.savez(path, **arrays)
    elif suffix == "mat":
        scipy.io.savemat(path, arrays)
    elif suffix == "h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    else:
        path.mkdir()
        for name, array in arrays.items():
            save, extension = (np.savetxt, "txt") if array.ndim < 3 else (np.save, "npy")
            save(path / f"{name}.{extension}", array)
    data = load_data(path, f"x_params:{'+'.join(axes)},y:R")
    assert_sweep(data, y.size)
    np.testing.assert_array_equal(load_prediction_inputs(data, path)[1], data.arrays["x_params"])


def test_meshgrids_and_dimension_names_orient_a_square_sweep(tmp_path):
    axes, (a, b), y = create_sweep(5, 5)
    np.savez(tmp_path / "mesh.npz", a=a.T, b=b.T, R=y.T, T=-y.T)
    labels = {"R": (("b", "a"), y.T), "T": (("b", "a"), -y.T)}
    xr.Dataset(labels, axes).to_netcdf(tmp_path / "named.nc", engine="scipy")
    for name in ("mesh.npz", "named.nc"):
        data = load_data(tmp_path / name, "x_params:a+b,y:R+T")
        assert_sweep(data, 25)
        assert data.label_names == ("R", "T")


def test_random_parameters_with_as_many_outputs_as_samples_are_no_sweep(tmp_path):
    np.savez(tmp_path / "random.npz", **PARAMS, y=CURVES[:, :8])
    assert load_data(tmp_path / "random.npz", "x_params:hole+load").arrays["y"].shape == (8, 8)


def test_a_sweep_that_matches_in_several_ways_is_refused(tmp_path):
    axes, _, y = create_sweep(3, 3, 4)
    np.savez(tmp_path / "sweep.npz", **axes, y=y.T)
    assert "in several ways" in refusal(tmp_path / "sweep.npz", x_params="a+b+c")


@pytest.mark.parametrize("columns", [["hole", "load", "modulus"], ["p1", "p2", "p3"], [*"xwz"]])
def test_a_parameter_table_given_as_x_is_x_params(tmp_path, columns):
    table, path = PARAMS.set_axis(columns, axis=1), tmp_path / "table.csv"
    table.assign(out=CURVES[:, 0]).to_csv(path, index=False)
    keys = f"x:{columns[0]}..{columns[-1]},y:out"
    arrays = {"x": table, "y": CURVES[:, 0], "x_test": table.iloc[:2, ::-1], "y_test": [1, 2]}
    from_python = check_training_arrays(arrays)
    np.testing.assert_array_equal(from_python.arrays["x_params_test"], PARAMS[:2])
    for data in (load_data(path, keys), from_python):
        assert (data.grid_shape, data.n_params) == ((), 3)
        np.testing.assert_array_equal(data.arrays["x_params"], PARAMS)
        for inputs in (
            load_prediction_inputs(data, path),
            load_prediction_inputs(data, path, keys=keys),
            inputs_for(data, x=table.iloc[:, ::-1].assign(note="text")),
        ):
            np.testing.assert_array_equal(inputs[1], PARAMS)


def test_grids_remain_grids():
    profile = pd.DataFrame(CURVES * np.geomspace(1, 1e-4, 12)).add_prefix("cell").assign(cell0=1)
    assert check_training_arrays({"x": profile, "y": range(8)}).grid_shape == (12,)
    assert check_training_arrays({"x": PARAMS, "y": range(8)}, grid="3").grid_shape == (3,)
    declared = check_training_arrays({"x": PARAMS, "y": PARAMS}, settings={"field": True})
    assert declared.grid_shape == (3,)
    stored_reading = {"sample_axis": "first", "columns": {"x": list(PARAMS)}}
    np.testing.assert_array_equal(
        check_prediction_arrays(stored_reading, {"x": (3,)}, {"x": PARAMS})[0], PARAMS
    )
    with pytest.raises(InputError, match="'hole' and 'load' of x have unlike scales"):
        check_training_arrays({"x": PARAMS, "x_params": CURVES, "y": range(8)})


def test_the_hint_for_a_table_names_x_params(tmp_path):
    PARAMS.to_csv(tmp_path / "table.csv")
    assert "parameters with --keys=x_params:" in refusal(tmp_path / "table.csv")
