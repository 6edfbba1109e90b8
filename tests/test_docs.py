import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import sibcl_tf
from sibcl_tf.cli.definitions import define_flags
from sibcl_tf.config import format_flags
from sibcl_tf.learners import LEARNERS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_in(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))


def test_the_new_learner(tmp_path, monkeypatch, rng):
    names = {"__name__": "median"}
    exec(python_in((ROOT / "docs" / "extending.md").read_text(encoding="utf-8")), names)
    monkeypatch.delitem(LEARNERS, "network")
    monkeypatch.setitem(LEARNERS, "median", names["median"])
    y = np.where(np.arange(40) % 8, 5.0, 9.0)  # which no input explains, and no mean fits
    model = sibcl_tf.train(x=rng.random((40, 4)), y=y, run_dir=tmp_path)
    assert model.result["learners"][-1]["weight"] == 1
    assert model.predict([[0.5] * 4])["y"] == 5


def test_the_tutorial(tmp_path, monkeypatch, draw_figures):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "your-own-data.md").read_text(encoding="utf-8")
    names = {}
    exec(python_in(page), names)
    true, prediction = names["simulate"](names["new"]), names["prediction"]
    assert np.abs(prediction["y"] / true - 1).mean() < 0.02
    assert 0.8 < ((prediction["lower"] <= true) & (true <= prediction["upper"])).mean() < 0.99
    assert np.mean(prediction["upper"] / prediction["lower"]) < 1.1
    exported = onnxruntime.InferenceSession("column.onnx").run(
        ["y"], {"x": names["new"].astype("f4")}
    )
    np.testing.assert_allclose(exported[0], prediction["y"], rtol=1e-5)
    column = names["done"]["x"][names["best"]]
    assert column.mean() == pytest.approx(1) and 11.5 < names["simulate"](column[None])[0] < 12.3


def test_the_page_on_tables():
    names = {}
    exec(python_in((ROOT / "docs" / "tables.md").read_text(encoding="utf-8")), names)
    np.testing.assert_allclose(names["prediction"]["y"], names["labels"][40:], rtol=0.01)
    assert names["draws"].shape == (200, 10)


def test_the_example_of_a_new_problem(tiny, tmp_path):
    command = [sys.executable, ROOT / "examples" / "own_problem.py", *format_flags(tiny)]
    done = subprocess.run(
        [*command, "--data_dir=data"], cwd=tmp_path, check=True, capture_output=True, text=True
    )
    error, constant = re.search(r"test error +(\S+)%.*constant (\S+)%", done.stdout, re.S).groups()
    assert float(error) < float(constant) / 2


def test_the_example_of_an_interpolated_surrogate(tiny, tmp_path):
    example = runpy.run_path(str(ROOT / "examples" / "interpolated_surrogate.py"))
    result = example["main"](**tiny, run_dir=tmp_path).result
    assert result["test_error"] < result["baselines"]["constant"] / 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target


def test_every_flag_is_documented():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [name for name in define_flags() if not re.search(rf"--(no)?{name}\b", manual)] == []
