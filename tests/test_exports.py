"""Workbooks, Parquet, long tables, curves of different lengths, masks and campaign tables."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from test_files import read, refusal
from test_prediction_inputs import inputs_for
from test_sample_structure import KEYS, PARAMS, load_data, load_prediction_inputs, write_tables
from test_value_decoding import write_table

import sibcl_tf
from sibcl_tf.campaigns.campaign import Campaign
from sibcl_tf.data.user_arrays import check_training_arrays
from sibcl_tf.errors import InputError
from sibcl_tf.main import main

TABLE = pd.DataFrame(
    {"alloy": ["steel", "-x", "tin"] * 2, "F (kN)": np.arange(6) + 1.008, "y": np.arange(6) / 4}
)
TIMES = np.array([0, 1, 2.5, 4, 6])
CURVES = np.outer(PARAMS["load"], 1 + TIMES)


def assert_table(path, keys="x_params:alloy..F (kN)"):
    data = load_data(path, keys)
    assert data.reading["levels"] == [["-x", "steel", "tin"], []]
    expected = TABLE.assign(alloy=[1, 0, 2] * 2).to_numpy()
    np.testing.assert_allclose(np.c_[data.arrays["x_params"], data.arrays["y"]], expected, 1e-15)


@pytest.mark.parametrize(
    "text, expected",
    [
        ('a,y\n1,"1,390.5"\n2,977.0\n3,"12,000,000.0"\n', [1390.5, 977, 12e6]),
        ('a,y\n0.5,"1,008"\n2,987\n', [1008, 987]),
        ("a,y\n5%,30.9%\n6%,-0.5%\n", [0.309, -0.005]),
        ("a;y\n1;30,9 %\n2;5 %\n", [0.309, 0.05]),
        ("a,y\n#DIV/0!,#VALUE!\n2,#N/A\n3,Err:502\n4,1\n", [np.nan] * 3 + [1]),
        ("a\ty\n" + "1\t2\n" * 2000 + "1\t2,5\n", [2] * 2000 + [2.5]),
        ('Samples,2,\na,"b\n(m)",y\n1,2,3\n4,5,6\n', [3, 6]),
        ("a,y\n1,TRUE\n2,false\n", [1, 0]),
    ],
)
def test_numbers_as_spreadsheets_export_them(tmp_path, text, expected):
    np.testing.assert_array_equal(read(write_table(tmp_path, text), x_params="a")["y"], expected)


def test_a_comma_without_other_evidence_is_a_question(tmp_path):
    path = write_table(tmp_path, 'a,y\n1,"1,008"\n2,987\n')
    assert "'1,008', whose comma could mark decimals or thousands" in refusal(path, x_params="a")


@pytest.mark.parametrize(
    "line, label",
    [
        ("% gap width (mm)   v (m/s)   T (K), Point: 1", "T (K), Point: 1"),
        ("# gap (mm) v (m/s) T [K]", "T [K]"),
    ],
)
def test_headings_with_spaces_in_a_comment(tmp_path, line, label):
    rows = "".join(f"{row}.5   {-row}   {2 * row}\n" for row in range(5))
    path = write_table(tmp_path, f"% Model:    part two\n{line}\n{rows}")
    data = load_data(path, f"x_params:gap*+v (m/s),y:{label}")
    assert data.reading["columns"]["x_params"][1] == "v (m/s)"
    assert data.arrays["y"].tolist() == [0, 2, 4, 6, 8]


def test_workbooks_select_the_sheet_by_its_columns(tmp_path):
    def write_workbook(**sheets):
        with pd.ExcelWriter(tmp_path / "book.xlsx") as writer:
            for name, table in sheets.items():
                table.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
        return tmp_path / "book.xlsx"

    notes = pd.DataFrame({"note": ["version"], "value": [3]})
    assert_table(write_workbook(title=notes[["note"]], data=TABLE))
    assert_table(write_workbook(notes=notes, data=TABLE))
    path = write_workbook(old=TABLE.assign(y=1), new=TABLE)
    assert "in the sheets 'old', 'new'" in refusal(path, x_params="alloy")
    assert_table(path, "x_params:old/alloy..F (kN),y:new/y")
    failed = write_workbook(data=TABLE.assign(y=[1, "#DIV/0!", 3, 4, 5, 6]))
    assert load_data(failed, "x_params:*,y:y").rows == (0, 2, 3, 4, 5)


def test_parquet_tables_and_columns_of_arrays(tmp_path):
    path = tmp_path / "table.parquet"
    TABLE.astype({"alloy": "category"}).set_axis([5, 3, 9, 8, 0, 1]).to_parquet(path)
    assert_table(path, "x_params:*,y:y")
    PARAMS.assign(y=list(CURVES)).to_parquet(path)
    np.testing.assert_array_equal(load_data(path, KEYS).arrays["y"], CURVES)


def test_matlab_cells_of_text_are_levels(tmp_path):
    columns = {"alloy": TABLE["alloy"].to_numpy(object), "F": TABLE["F (kN)"], "y": TABLE["y"]}
    scipy.io.savemat(tmp_path / "a.mat", {name: np.array(c) for name, c in columns.items()})
    assert_table(tmp_path / "a.mat", "x_params:alloy+F")


def test_a_sweep_may_have_an_axis_of_text():
    y = np.arange(9.0).reshape(3, 3)
    data = check_training_arrays({"x_params": [["tin", "lead", "zinc"], [1, 2, 4]], "y": y})
    assert data.arrays["x_params"][2:4].tolist() == [[1, 4], [0, 1]]
    assert data.arrays["y"].tolist() == [*range(9)]


def test_spellings_of_one_level_are_a_question():
    with pytest.raises(InputError, match="both 'Tin' and 'tin'"):
        check_training_arrays({"x_params": ["Tin"] + ["tin"] * 5, "y": TABLE["y"]})


def create_curves(times):
    """Return a table for each sample. Its `T` is linear in time, so interpolation is exact."""
    pairs = zip(PARAMS["load"], times, strict=True)
    return [pd.DataFrame({"t": t, "T": load * (1 + t)}) for load, t in pairs]


def create_long_table(curves):
    runs = [c.assign(run=f"run_{i}", **PARAMS.iloc[i]) for i, c in enumerate(curves)]
    return pd.concat(runs)[["run", *PARAMS, "t", "T"]]


@pytest.mark.parametrize(
    "transform",
    [
        lambda table: table,
        lambda table: table.drop(columns="run").sort_values("t", kind="stable"),
        lambda table: pd.concat([table[::5], table.drop(0).sample(frac=1, random_state=0)]),
        lambda table: (
            table.assign(other=table["T"] ** 2)[:-1]
            .iloc[np.r_[:7, 8:39]]
            .pipe(lambda rest: pd.concat([rest, table[-1:]]))
        ),
    ],
)
def test_a_long_table_has_a_sample_for_each_run(tmp_path, transform):
    path = tmp_path / "long.csv"
    transform(create_long_table(create_curves([TIMES] * 8))).to_csv(path, index=False)
    data = load_data(path, f"{KEYS},y:T")
    np.testing.assert_allclose(data.arrays["y"], CURVES)
    assert data.reading["abscissa"] == {"name": "t", "values": TIMES.tolist()}
    np.testing.assert_array_equal(load_prediction_inputs(data, path)[1], PARAMS)


@pytest.mark.parametrize("name, keys", [("curves", ",y:T"), ("y", "")])
def test_a_long_table_beside_a_table_of_parameters(tmp_path, name, keys):
    table = create_long_table(create_curves([TIMES] * 8))[["run", "t", "T"]]
    table[::-1].to_csv(tmp_path / f"{name}.csv", index=False)
    data = load_data(write_tables(tmp_path, [], "empty"), KEYS + keys)
    np.testing.assert_allclose(data.arrays["y"], np.outer(data.arrays["x_params"][:, 1], 1 + TIMES))


@pytest.mark.parametrize(
    "rename, keys",
    [({"t": "seed"}, ""), ({}, ",groups:run"), ({}, ",x_params:t")],
)
def test_replicates_and_declared_rows_remain_samples(tmp_path, rename, keys):
    table = create_long_table(create_curves([TIMES] * 8)).rename(columns=rename)
    table.to_csv(tmp_path / "long.csv", index=False)
    assert load_data(tmp_path / "long.csv", f"{KEYS},y:T{keys}").arrays["y"].shape == (40,)


@pytest.mark.parametrize("is_long", [False, True])
def test_curves_of_different_lengths_are_resampled(tmp_path, is_long):
    times = [np.linspace(0, 6 + index, 5 + index) for index in range(7)] + [np.arange(3.0)]
    path = write_tables(tmp_path, create_curves(times), "T")
    if is_long:
        create_long_table(create_curves(times)).to_csv(path := path / "long.csv", index=False)
    data = load_data(path, f"{KEYS},y:T")
    points = np.array(data.reading["abscissa"]["values"])
    assert data.rows == tuple(range(7)) and len(points) > 3 and points.max() <= 6
    np.testing.assert_allclose(data.arrays["y"], np.outer(PARAMS["load"][:7], 1 + points))


def test_one_shifted_abscissa_is_resampled_and_ragged_nodes_are_refused(tmp_path):
    write_tables(tmp_path, create_curves([TIMES - 0.5] + [TIMES] * 7))
    np.testing.assert_allclose(load_data(tmp_path, KEYS).arrays["y"], CURVES[:, :-1])
    write_tables(tmp_path, create_curves([TIMES[[0, 2, 1, 3]]] + [TIMES] * 7))
    assert "5 rows in sample run_1, but 4 in sample run_0" in refusal(tmp_path, x_params="params")


def test_a_fixed_mask_keeps_all_samples_and_predicts_nan(rng):
    params, mask = rng.random((12, 2)), np.eye(3, 4, dtype=bool)
    y = np.where(mask, np.nan, 1 + np.multiply.outer(params.sum(1), rng.random((3, 4))))
    y[5, 0, 1] = np.nan
    tests = {"x_params_test": params[:4] + 1e-4, "y_test": y[:4]}
    model = sibcl_tf.fit_model(x_params=params, y=y, **tests, method="kernel", folds=2)
    assert model.result["n_labels"] == 11
    prediction = model.predict(x_params=params[:4] + 1e-4)
    for values in (model.predict_mean(x_params=params), prediction["lower"], prediction["y"]):
        assert (np.isnan(values) == mask).all()
    errors = np.abs(prediction["y"] - y[:4])
    assert model.result["test_error"] == pytest.approx(np.nansum(errors) / np.nansum(y[:4]))
    is_covered = (prediction["lower"] <= y[:4]) & (y[:4] <= prediction["upper"])
    assert model.result["interval_coverage"] == pytest.approx(is_covered[:, ~mask].mean())
    assert model.result["test_absolute_error"] == pytest.approx(np.nanmean(errors))


def test_a_masked_input_is_filled_alike_in_training_and_prediction(rng):
    x = np.where(np.eye(5, 6), np.nan, rng.random((8, 5, 6)))
    data = check_training_arrays({"x": x, "y": range(8)})
    np.testing.assert_array_equal(inputs_for(data, x=x[:1])[0], data.arrays["x"][:1])
    np.testing.assert_array_equal(np.where(np.eye(5, 6), np.nan, data.arrays["x"]), x)


def test_a_campaign_exchanges_csv_tables(tmp_path, monkeypatch):
    def propose_batch(campaign, count, proposals):
        return {"x": np.array([[0, 2.5], [2, 1 / 3]])[len(proposals) :]}

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Campaign, "_propose_batch", propose_batch)
    monkeypatch.setattr(Campaign, "report_progress", lambda campaign: None)
    monkeypatch.setattr(Campaign, "train_model", lambda campaign: campaign._request)
    TABLE.to_csv("data.csv", index=False)
    command = ["campaign", "--data=data.csv", "--keys=x_params:alloy+F (kN)", "--maximize=y"]
    command += ["--budget=2", "--run_dir=run", "--outputs=next.csv"]
    assert main(command) == 0
    proposals = pd.read_csv("next.csv")
    assert proposals["alloy"].tolist() == ["'-x", "tin"] and proposals["y"].isna().all()
    proposals.assign(y=[0.7, 0.9])[::-1].to_csv(
        "done.csv", sep=";", decimal=",", float_format="%.5f"
    )
    assert main([*command, "--results=done.csv"]) == 0
    final = pd.read_csv("next.csv")
    assert [*final] == [*TABLE, "score"] and final["y"].tolist() == [*TABLE["y"], 0.7, 0.9]


def test_sound_hdf5_files_are_not_called_damaged(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.update(x=np.ones((5, 3)), y=np.ones(5), newer=np.ones(7, "f2"))
        file["x"].attrs["NAME"] = "Größe"
        file.create_group("meta").attrs[b"Gr\xf6\xdfe"] = 1
    # The datatype message of float16, with version 5 as HDF5 2.0 may write it.
    path.write_bytes(path.read_bytes().replace(b"\x11\x20\x0f\x00\x02", b"\x51\x20\x0f\x00\x02"))
    assert read(path).keys() == {"x", "y"}
    assert "in a newer HDF5 format than the installed" in refusal(path, y="newer")


def test_refusals_name_unsupported_files_and_unusable_headings(tmp_path):
    (tmp_path / "job_1.rpt").touch()
    assert "1 files with the suffix '.rpt'" in refusal(tmp_path)
    path = write_table(tmp_path, "% x,T @ q=1, k=2\n1.5,2\n3,4\n")
    assert "has 3 fields for 2 columns, so it gives no headings" in refusal(path, x_params="q")
