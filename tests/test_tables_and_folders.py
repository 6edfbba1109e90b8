import numpy as np
import pytest
import scipy.io
import tifffile
from PIL import Image
from test_files import read, refusal

from sibcl_tf.data.formats import catalog

TABLE = "a1,a2,y\n1.5,2,-0.25\n3,4.5,1e-05\n5,6,nan\n"
RNG = np.random.default_rng(0)
X, Y = RNG.integers(0, 256, (12, 6, 7), np.uint8), RNG.normal(size=12)


@pytest.fixture
def table(tmp_path):
    def write(text, name="table.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.rstrip(),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t").replace(".", ",").encode("utf-16"),
        TABLE.replace(",", "   "),
        TABLE.replace(",", ", "),
        TABLE.replace("\n", ",\n"),
        TABLE.replace("nan", ""),
        TABLE.replace("1e-05", "1.0D-05"),
        TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
        TABLE.replace("\n", "\n\n,,\n"),
        "Results of run 3,,\nSamples,3\n\n" + TABLE,
        "Größe\n".encode("cp1252") + TABLE.encode(),
        "# made by a solver\n# " + TABLE + "# done\n",
        TABLE.replace("y\n", "y\nm,m,eV\n"),
        ",y,a2,a1\n0,-0.25,2,1.5\n1,1e-05,4.5,3\n2,NA,6,5\n",
        '"a1" "a2" "y"\n"1" 1.5 2 -0.25\n"2" 3 4.5 1e-05\n"3" 5 6 NA\n',
    ],
)
def test_tables_as_people_save_them(table, text):
    arrays = read(table(text), x="a*")
    np.testing.assert_array_equal(arrays["x"], [[1.5, 2], [3, 4.5], [5, 6]])
    np.testing.assert_array_equal(arrays["y"], [-0.25, 1e-5, np.nan])
    assert arrays["x"].columns == ("a1", "a2") and not arrays.ignored


@pytest.mark.parametrize(
    "text, reason",
    [
        (TABLE + "7,8\n", "has 3 columns, but 2 in the row that begins '7,8'"),
        (TABLE + "7,8,failed\n", "'failed' in sample 3"),
        (TABLE + "Total,8,9\n", "'Total', which is not a sample"),
        (TABLE.replace("a2", "y"), "2 columns named 'y'"),
        (TABLE.replace("y", "energy"), "no column 'y'; it has 'a1', 'a2', 'energy'"),
        ("a1\ty\n1,234\t5\n", "could mark decimals or thousands"),
        ("a1;y\n1,5;2,5\n1,5;1.234\n", "holds text"),
        ("21,5\n19,75\n", "two numbers or one with a decimal comma"),
        ("file,a1,y\nrun1,?,?\nrun2,2,3\n", "'?' in sample 0"),
        ("a1,y\n", "no rows of numbers"),
    ],
)
def test_unclear_tables_are_refused(table, text, reason):
    assert reason in refusal(table(text), x="a*")


@pytest.mark.parametrize(
    "text, y",
    [
        ("0.000000000000000000123456789\n0.1\n", [1.23456789e-19, 0.1]),
        ("energy\n21,5\n19\n", [21.5, 19]),
        ("NA\n2\n3\n", [np.nan, 2, 3]),
        ("1 - 2im\n0.5 + 1e-3im\n", [1 - 2j, 0.5 + 1e-3j]),
        (" (1-2j)  (3+0j)\n (0+1j)  (2+0j)\n", [[1 - 2j, 3], [1j, 2]]),
        ("−1.5,2\n3,4.5\n", [[-1.5, 2], [3, 4.5]]),
        (",2\n3.5,4\n", [[np.nan, 2], [3.5, 4]]),
        ("0,1,2\n0.5,1,2\n3,4,5\n", [[0.5, 1, 2], [3, 4, 5]]),
        ("0\n0.5\n3.0\n", [0.5, 3]),
        ("0\n0.5\n3\n", [0, 0.5, 3]),
        (",file,energy\n0,a.npy,0.5\n1,b.npy,3\n", [0.5, 3]),
        (",0\n0,0.5\n1,3\n", [0.5, 3]),
    ],
)
def test_a_whole_table_is_an_array_of_a_folder(table, tmp_path, text, y):
    np.save(tmp_path / "X", X)
    np.testing.assert_array_equal(read(table(text, "Y.CSV").parent)["y"], y)


def test_ranges_and_patterns_leave_out_the_labels(table):
    path = table("id,400.5,401,y\n7,1,2,3\n8,4,5,6\n")
    for key in ("400.5..401", "*", "400.5+401"):
        assert read(path, x=key)["x"].tolist() == [[1, 2], [4, 5]]
    assert read(table("1 2 3\n4 5 6\n"), x="1..2", y="3")["x"].tolist() == [[1, 2], [4, 5]]


SAMPLE_WRITERS = {
    "npy": np.save,
    "png": lambda path, x: Image.fromarray(x).save(path),
    "tif": lambda path, x: tifffile.imwrite(path, x, compression="lzw"),
    "csv": lambda path, x: np.savetxt(path, x, "%d", ","),
}


def write_samples(folder, suffix, pattern="sample_{i}", cell="{name}.{suffix}", skip=None):
    rows = []
    for i, (x, y) in enumerate(zip(X, Y, strict=True)):
        name = pattern.format(i=i, letter=chr(97 + i))
        (folder / name).parent.mkdir(exist_ok=True)
        SAMPLE_WRITERS[suffix](folder / f"{name}.{suffix}", x)
        rows += [f"{cell.format(name=name, suffix=suffix, i=i)},{y}\n"] * (i != skip)
    (folder / "labels.csv").write_text("sample,energy\n" + "".join(reversed(rows)))
    (folder / "README.txt").write_text("Twelve samples.")
    return folder


@pytest.mark.parametrize("suffix", SAMPLE_WRITERS)
@pytest.mark.parametrize(
    "pattern, cell",
    [
        ("sample_{i}", "{name}.{suffix}"),
        ("images/{i:03}", "{i}"),
        ("cell_{letter}", "{name}"),
        ("images/{letter}", "{name}.{suffix}"),
    ],
)
def test_a_file_a_sample_is_paired_with_its_label_by_name(tmp_path, suffix, pattern, cell):
    arrays = read(write_samples(tmp_path, suffix, pattern, cell))
    np.testing.assert_equal(dict(arrays), {"x": X, "y": Y})
    assert (arrays.ignored, arrays.notes) == (("README",), [])


def test_samples_without_labels_and_labels_without_samples_are_named(tmp_path):
    assert "sample sample_3 is in 'x' but not" in refusal(write_samples(tmp_path, "npy", skip=3))
    (write_samples(tmp_path, "npy") / "sample_4.npy").unlink()
    assert "sample sample_4 is in 'y' but not" in refusal(tmp_path)
    (tmp_path / "sample_4.npy").write_bytes(b"cut short")
    assert "has a sample sample_4 that is truncated" in refusal(tmp_path)


def test_labels_without_names_go_by_the_order_of_the_numbers(tmp_path):
    (write_samples(tmp_path, "npy") / "labels.csv").unlink()
    np.save(tmp_path / "y.npy", Y)
    arrays = read(tmp_path)
    np.testing.assert_equal(dict(arrays), {"x": X, "y": Y})
    assert "in the order sample_0, sample_1, sample_2, ..., sample_11" in arrays.notes[0]


@pytest.mark.parametrize("layout", ["npz", "mat", "folder"])
def test_a_sample_may_hold_its_own_label(tmp_path, layout):
    for i, (x, y) in enumerate(zip(X, Y, strict=True)):
        if layout == "npz":
            np.savez(tmp_path / f"run{i}", eps=x, y=y)
        elif layout == "mat":
            scipy.io.savemat(tmp_path / f"run{i}.mat", {"eps": x, "y": y})
        else:
            (tmp_path / f"run{i}").mkdir()
            np.save(tmp_path / f"run{i}" / "eps", x)
            np.savetxt(tmp_path / f"run{i}" / "y.txt", [y])
    np.testing.assert_equal(dict(read(tmp_path, x="eps")), {"x": X, "y": Y})


@pytest.mark.parametrize("suffix", SAMPLE_WRITERS)
def test_the_size_limit_holds_for_samples(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(catalog, "MAX_BYTES", 2000)
    assert "over the limit" in refusal(write_samples(tmp_path, suffix))


def test_the_size_limit_holds_before_a_table_is_parsed(table, monkeypatch):
    monkeypatch.setattr(catalog, "MAX_BYTES", 2000)
    monkeypatch.setattr("pyarrow.csv.read_csv", None)
    assert "over the limit" in refusal(table("x,y,z\n" + "1,2,3\n" * 100))
