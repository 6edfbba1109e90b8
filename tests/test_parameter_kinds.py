"""Categorical and integer parameters, `y_gradient`, and predictions as a CSV table."""

import csv
import re

import numpy as np
import pandas as pd
import pytest
from test_prediction_inputs import inputs_for

from sibcl_tf import Regressor
from sibcl_tf.api import _make_request
from sibcl_tf.data.user import UserSource
from sibcl_tf.errors import InputError
from sibcl_tf.main import main
from sibcl_tf.runs.job import resolve_run
from sibcl_tf.schema import Parameter

RNG = np.random.default_rng(0)
MATERIALS = ["steel", "=1+2", "None"] * 4
TABLE = pd.DataFrame({"material": MATERIALS, "v (m/s)": RNG.random(12), "fins": [2, 4] * 6})
Y = TABLE["v (m/s)"].to_numpy() + [5, 3, 1] * 4


def resolve_job(**keywords):
    return resolve_run(_make_request(None, **{"y": Y, "folds": 2} | keywords))


@pytest.mark.parametrize(
    "convert",
    [pd.DataFrame, np.asarray, lambda t: np.array(t, str), lambda t: t.astype("category")],
)
def test_text_becomes_the_codes_of_its_sorted_levels(convert):
    job = resolve_job(x_params=convert(TABLE))
    expected = TABLE.assign(material=[2, 0, 1] * 4).to_numpy()
    np.testing.assert_array_equal(job.data.arrays["x_params"], expected)
    assert [p.kind for p in job.schema.parameters] == ["categorical", "continuous", "integer"]
    assert job.schema.parameters[0].levels == ("=1+2", "None", "steel")
    new = convert(TABLE[:3].assign(material=[" steel", "brass", "None"]))
    assert inputs_for(job.data, x_params=new)[1][:, 0].tolist() == [2, -1, 1]
    expected[1, 0] = 7
    assert inputs_for(job.data, x_params=expected[:3])[1][:, 0].tolist() == [2, -1, 1]


def test_levels_come_from_the_training_sets_and_identify_the_run():
    sets = {"x_surrogate": TABLE.assign(material="zinc"), "y_surrogate": Y}
    job = resolve_job(x=TABLE, **sets, x_test=TABLE.assign(material="brass"), y_test=Y)
    assert set(job.data.arrays["x_params_surrogate"][:, 0]) == {3}
    assert set(job.data.arrays["x_params_test"][:, 0]) == {-1}
    renamed = TABLE.replace("steel", "tin")
    assert resolve_job(x_params=TABLE).identity != resolve_job(x_params=renamed).identity


@pytest.mark.parametrize("declared", ["fins", [2], "material, 2"])
def test_a_numeric_categorical_parameter_keeps_its_values(declared):
    job = resolve_job(x_params=TABLE, categorical=declared)
    assert job.schema.layout.categorical == (0, 2)
    assert job.schema.parameters[2] == Parameter("fins", "categorical")
    np.testing.assert_array_equal(job.data.arrays["x_params"][:, 2], TABLE["fins"])


def test_declarations_override_the_inferred_kinds():
    table = TABLE.assign(material=["6061", "007", "steel"] * 4)
    job = resolve_job(x_params=table, categorical="material", integer="none")
    assert [p.kind for p in job.schema.parameters] == ["categorical", "continuous", "continuous"]
    parsed = table[:3].assign(material=[6061, 7, 2])
    assert inputs_for(job.data, x_params=parsed)[1][:, 0].tolist() == [1, 0, -1]


@pytest.mark.parametrize(
    "keywords, message",
    [
        ({"integer": "v (m/s)"}, "'v (m/s)' has the value 0.63"),
        ({"integer": 0}, "'material' has the value '=1+2'"),
        ({"categorical": "3"}, "'3' is no parameter; the choices are material, v (m/s), fins"),
        ({"x_params": TABLE.assign(name=[*"abcdefghijkl"])}, "omit it if it is an identifier"),
        ({"x_params": TABLE.assign(fins=[2] * 11 + ["?"])}, "'fins' has the text '?' among"),
        ({"x_params": TABLE.replace("None", None)}, "x_params holds NaN in sample 2"),
        ({"x_params_test": TABLE.assign(fins="?"), "y_test": Y}, "the text '?' in sample 0"),
        ({"y_gradient": np.ones((12, 2))}, "each sample must have shape (3,)"),
        ({"y_gradient": np.ones((11, 3))}, "x_params has 12 samples but y_gradient has 11"),
        ({"y_gradient": np.full((12, 3), np.inf)}, "y_gradient holds inf in sample 0"),
        ({"y_gradient": Y, "x_params": None, "x": np.eye(12)}, "is given without x_params"),
    ],
)
def test_invalid_parameters_and_gradients_are_refused(keywords, message):
    with pytest.raises(InputError, match=re.escape(message)):
        resolve_job(**{"x_params": TABLE} | keywords)


@pytest.mark.parametrize("factor", [1, np.array([1, -2]), 1 + 2j])
def test_gradients_stay_aligned_with_their_labels(factor):
    y = np.multiply.outer(np.where(np.arange(12) == 4, np.nan, Y), factor)
    gradient = np.multiply.outer(y, [np.nan, 1, 2])
    job = resolve_job(x_params=TABLE, y=y, y_gradient=gradient, y_gradient_test=[1], n_labels=8)
    samples = UserSource(job.data, job.experiment).load_labelled()
    assert len(samples) == 8
    np.testing.assert_array_equal(samples.extra["y_gradient"][..., 2], 2 * samples.y)


def test_predictions_are_written_as_a_table(tmp_path, monkeypatch, capsys, run_failing_command):
    monkeypatch.chdir(tmp_path)
    TABLE.assign(**{"-gain": Y}).to_csv("data.csv", index=False)
    flags = ["--keys=x_params:*,y:-gain", "--method=kernel", "--folds=2", "--run_dir=run"]
    assert main(["--data=data.csv", *flags]) == 0
    assert re.search(r"categorical +material \(=1\+2, None, steel\)", capsys.readouterr().out)
    TABLE[:3].assign(material=["steel", "=1+2", "@new"]).to_csv("new.csv", index=False)
    command = ["predict", "--run_dir=run", "--inputs=new.csv", "--outputs=out.csv"]
    assert main(command) == main(command) == 0
    headings, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert headings[:6] == [*TABLE, "'-gain", "'-gain_lower", "'-gain_upper"]
    assert headings[-1] == "outside" and [row[-1] for row in rows] == ["0", "0", "1"]
    assert [row[0] for row in rows] == ["steel", "'=1+2", "'@new"]
    np.testing.assert_allclose([float(row[3]) for row in rows[:2]], Y[:2], rtol=0.05)
    (tmp_path / "out.csv").write_text("edited")
    assert "would replace" in run_failing_command(*command)


def test_the_regressor_takes_a_table_with_text():
    predicted = Regressor(method="kernel", folds=2).fit(TABLE, Y).predict(TABLE)
    np.testing.assert_allclose(predicted, Y, rtol=0.05)
