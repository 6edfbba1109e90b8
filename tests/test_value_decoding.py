"""Numbers, pixels, group names and penalties keep the meaning that their source gave them."""

import io
import sys

import h5py
import imagecodecs
import numpy as np
import pandas as pd
import pytest
import scipy.io
import tifffile
from PIL import Image
from test_files import read, refusal

from sibcl_tf.cli.flagfiles import expand_flagfiles
from sibcl_tf.data.user_arrays import check_training_arrays
from sibcl_tf.errors import InputError
from sibcl_tf.main import main
from sibcl_tf.physics.cells import averaged_cell

RNG = np.random.default_rng(0)
LABELS = RNG.uniform(5, 23, 100)


def write_table(directory, text):
    (directory / "table.csv").write_bytes(text.encode("latin-1"))
    return directory / "table.csv"


@pytest.mark.parametrize(
    "text, expected",
    [
        ("a;y\n0,5;1.008\n1,5;987\n2;1.200.300\n", [1008, 987, 1200300]),
        ("a;y\n1.234,5;1.008,25\n1,5;2,5\n", [1008.25, 2.5]),
        ("a;y\n" + "1;1.008\n" * 30 + "0,5;2\n", [1008] * 30 + [2]),
        ("a;y\n" + "1;1.008\n" * 30 + "0.5;2\n", [1.008] * 30 + [2]),
        ("a;y\n1;1 008,5\n2;2,5\n", [1008.5, 2.5]),
        ("a,y\n1,1.008\n2,2.016\n", [1.008, 2.016]),
        ("a y\n1.0D+00 2.0d0\n1.0Q0 1.5-100\n3.0 4.0\n", [2, 1.5e-100, 4]),
    ],
)
def test_separators_and_exponents(tmp_path, text, expected):
    assert read(write_table(tmp_path, text), x_params="a")["y"].tolist() == expected


def test_leading_fortran_rows_are_not_titles(tmp_path):
    path = write_table(tmp_path, "1.0D+00 2.0D+00\n3.0D+00 4.0D+00\n5.0 6.0\n")
    assert read(path, x_params="1", y="2")["y"].tolist() == [2, 4, 6]


@pytest.mark.parametrize(
    "text, reason",
    [
        ("a;y\n1;1.008\n2;987\n", "'1.008', whose point could mark decimals or thousands"),
        ("a\ty\n1\t1.008\n2\t987\n", "'1.008', whose point"),
        ("a;y\n0.5;1,008\n2;987\n", "'1,008', whose comma could mark decimals or thousands"),
        ("a,y\n5 m,7 kg\n1,2\n3,4\n", "'7 kg' in sample 0"),
        ("a y\n***** *****\n1 2\n3 4\n", "'*****' in sample 0"),
    ],
)
def test_ambiguous_and_malformed_numbers_are_refused(tmp_path, text, reason):
    assert reason in refusal(write_table(tmp_path, text), x_params="a")


@pytest.mark.parametrize("channel_count", [2, 3, 4])
def test_16_bit_png_channels_keep_all_bits(tmp_path, channel_count):
    pixels = RNG.integers(0, 2**16, (5, 6, channel_count), np.uint16)
    (tmp_path / "x.png").write_bytes(imagecodecs.png_encode(pixels))
    np.testing.assert_array_equal(read(tmp_path / "x.png", ["x"])["x"], pixels, strict=True)


@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"imagej": True}, "pillow"])
def test_a_truncated_tiff_is_complete_or_refused(tmp_path, options):
    pages, path = RNG.integers(1, 256, (6, 7, 8), np.uint8), tmp_path / "x.tif"
    if options == "pillow":
        first, *others = map(Image.fromarray, pages)
        first.save(path, save_all=True, append_images=others)
    else:
        tifffile.imwrite(path, pages, **options)
    content = path.read_bytes()
    np.testing.assert_array_equal(read(path, ["x"])["x"], pages)
    for size in range(9, len(content), 13):
        path.write_bytes(content[:size])
        try:
            np.testing.assert_array_equal(read(path, ["x"])["x"], pages)
        except InputError as error:
            assert "truncated" in str(error)


@pytest.mark.parametrize(
    "stored, attributes, expected",
    [
        (np.array([2, -32767], "i2"), {}, [2, np.nan]),
        (np.array([2, -32767], "i2"), {"scale_factor": 0.5}, [1, np.nan]),
        (np.array([2, -32767], "i2"), {"_FillValue": np.int16(2)}, [np.nan, -32767]),
        (np.array([9.969209968386869e36, -1], "f4"), {"missing_value": -1.0}, [np.nan, np.nan]),
        (np.array([-1, 0.5], "f4"), {"valid_min": 0.0}, [np.nan, 0.5]),
        (np.array([0.1, 0.2], "f4"), {"valid_max": 0.1}, [np.float32(0.1), np.nan]),
        (
            np.array([8, 12], "i2"),
            {"valid_range": np.int16([0, 9]), "add_offset": 5.0},
            [13, np.nan],
        ),
        (np.array([8, 12], "i2"), {"valid_max": 5.0, "scale_factor": 0.5}, [4, np.nan]),
        (np.array([-56, -2], "i1"), {"valid_max": np.int8(-6), "_Unsigned": "true"}, [200, np.nan]),
    ],
)
def test_netcdf_default_fill_and_valid_range(tmp_path, stored, attributes, expected):
    with scipy.io.netcdf_file(tmp_path / "3.nc", "w") as file:
        file.createDimension("run", 2)
        variable = file.createVariable("x", stored.dtype, ["run"])
        variable[:] = stored
        for name, value in attributes.items():
            setattr(variable, name, value)
    with h5py.File(tmp_path / "4.nc", "w") as file:
        file.create_dataset("x", data=stored).attrs.update(attributes)
        file.create_dataset("run", data=[0, 1]).make_scale()
        file["x"].dims[0].attach_scale(file["run"])
    for name in ("3.nc", "4.nc"):
        np.testing.assert_array_equal(read(tmp_path / name, ["x"])["x"], expected)


def read_grouped_table(directory, names):
    rows = "".join(f"{index},{name},{index}\n" for index, name in enumerate(names))
    return read(write_table(directory, "a,batch,y\n" + rows), x_params="a", groups="batch")


@pytest.mark.parametrize(
    "names",
    [("1.10", "1.1"), ("Rä", "Rö"), (2**60, 2**60 + 1), (10**25, 10**25 + 1), ("1e3", 1000)],
)
def test_distinct_group_names_stay_distinct(tmp_path, names):
    encoded = [str(name).encode("latin-1") for name in names * 3]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(x_params=range(6), y=range(6), groups=np.array(encoded))
    from_python = {"x_params": range(6), "y": range(6), "groups": pd.Series(encoded)}
    for arrays in (read_grouped_table(tmp_path, names * 3), read(tmp_path / "a.h5"), from_python):
        assert check_training_arrays(arrays).arrays["groups"].tolist() in ([0, 1] * 3, [1, 0] * 3)


def test_unicode_forms_of_a_name_are_one_group():
    arrays = {"x_params": range(5), "y": range(5), "groups": ["é", "e\u0301", "1", "１", "1"]}
    assert check_training_arrays(arrays).arrays["groups"].tolist() == [1, 1, 0, 0, 0]


@pytest.mark.parametrize("missing", ["", " ", None, np.nan, pd.NA])
def test_a_missing_group_is_refused(tmp_path, missing):
    names = ["a", "a", missing, "b", missing, "b"]
    candidates = [
        {"x_params": range(6), "y": range(6), "groups": f(names)} for f in (list, pd.Series)
    ]
    if isinstance(missing, str):
        candidates.append(read_grouped_table(tmp_path, names))
    for arrays in candidates:
        with pytest.raises(InputError, match="missing in 2 of 6 samples, first in sample 2"):
            check_training_arrays(arrays)


def check_labels(y):
    return check_training_arrays({"x_params": np.arange(len(y)), "y": y})


@pytest.mark.parametrize(
    "penalties",
    [
        [1e6],
        [1e6] * 4,
        [-5e4] * 20,
        [2500] * 2,
        1e6 + LABELS[:6],
        1e10 * np.linspace(1, 1.05, 5),
        [1e6, 1e6, 1e9, -7e8, -7e8, -9999, np.nan],
    ],
)
@pytest.mark.parametrize("shape", [(), (3,), (40,)])
def test_penalty_labels_are_left_out_and_named(penalties, shape):
    y = np.multiply.outer(LABELS, np.ones(shape))
    y.reshape(100, -1)[: len(penalties), -1] = penalties
    checked = check_labels(y)
    assert checked.rows == tuple(range(len(penalties), 100))
    (note,) = checked.notes
    assert ", ".join(map(str, range(len(penalties)))) + " (counting" in note


@pytest.mark.parametrize(
    "y",
    [
        RNG.standard_cauchy(100),
        RNG.lognormal(0, 4, 100),
        np.minimum(RNG.lognormal(12, 3, 100), 1e7),
        np.minimum(LABELS, 20),
        np.r_[np.zeros(10), 1e4 + LABELS[10:]],
        np.r_[np.zeros(80), LABELS[80:]],
        np.r_[np.ones(10), 1e-6 * LABELS[10:]],
        np.r_[np.full(10, 1e3), np.zeros(90)],
        np.r_[2000 + LABELS[:15], LABELS[15:]],
        np.r_[1e7 * LABELS[:15], LABELS[15:]],
        np.r_[np.full(40, 4321), LABELS[40:]],
    ],
)
def test_tails_zeros_plateaus_and_modes_are_kept(y):
    assert len(check_labels(y).rows) == 100


def test_unequal_outliers_are_all_named_and_too_many_penalties_refused():
    assert "samples 0, 1, 2 " in check_labels(np.r_[3e5, 4e5, 5e5, LABELS]).notes[0]
    with pytest.raises(InputError, match=r"penalty value 1e\+06 .* 40 of 100 is over"):
        check_labels(np.r_[np.full(40, 1e6), LABELS[40:]])


def test_bands_uses_the_file_lattice_and_prints_in_any_encoding(
    tmp_path, monkeypatch, run_failing_command
):
    vectors = np.array([[0.75**0.5, 0.5, 0], [0.75**0.5, -0.5, 0], [0, 0, 1]])
    eps = averaged_cell(
        lambda x, y: np.where(np.hypot(x, y) < 0.2, 12, 1), (32, 32), vectors[:2, :2]
    )
    with h5py.File(tmp_path / "epsilon.h5", "w") as file:
        file.update({"data": eps, "lattice vectors": vectors})
    arguments = [f"--inputs={tmp_path / 'epsilon.h5'}"]
    arguments += ["--keys=x:data", f"--outputs={tmp_path / 'Γ.npz'}"]
    assert "unit square lattice" in run_failing_command("solve", "--task=phc_bands", *arguments)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["bands", *arguments]) == 0
    edges = np.load(tmp_path / "Γ.npz")["edges"][0]
    # MPB's gap for these rods.
    np.testing.assert_allclose([edges[0, 1], edges[1, 0]], [0.2751, 0.4463], rtol=0.005)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flagfiles_may_have_a_byte_order_mark(tmp_path, encoding, run_failing_command):
    inner, outer = tmp_path / "inner.flags", tmp_path / "outer.flags"
    inner.write_text("# comment\r\n--keys=y:Größe\r\n", encoding)
    outer.write_text(f"--task=unknown\n\n--flagfile={inner}\n", encoding)
    expanded = expand_flagfiles(["--flagfile", str(outer), "--seed=1"])
    assert list(expanded) == ["--task=unknown", "--keys=y:Größe", "--seed=1"]
    assert "phc_dos" in run_failing_command(f"--flagfile={outer}")
    inner.write_text(f"--flagfile={outer}", encoding)
    assert "includes itself" in run_failing_command(f"--flagfile={outer}")
