import fcntl
import pickle
import struct

import h5py
import hdf5plugin
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import xarray

from sibcl_tf.data.files import read_arrays
from sibcl_tf.data.formats import catalog
from sibcl_tf.data.user_arrays import ARRAY_NAMES
from sibcl_tf.errors import InputError

# Twelve samples, so that numeric and alphabetical order differ.
RNG = np.random.default_rng(0)
ARRAYS = {
    "x": RNG.random((12, 6, 7)) > 0.5,
    "y": RNG.normal(size=12),
    "x_params": RNG.normal(size=(12, 2)).astype(np.float32),
    "groups": np.arange(12, dtype=np.int16) % 3,
}


def write_folder(path, arrays):
    path.mkdir()
    for name, array in arrays.items():
        np.save(path / name, array)


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def write_numbered(path, arrays):
    write_hdf5(
        path, {f"{name}/{i}": row for name, array in arrays.items() for i, row in enumerate(array)}
    )


def write_v73(path, arrays):
    classes = {"bool": "logical", "float64": "double", "float32": "single", "complex128": "double"}
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            as_stored = {"b": "u1", "c": [("real", "f8"), ("imag", "f8")]}
            file[name] = np.atleast_2d(array.view(as_stored.get(array.dtype.kind, array.dtype))).T
            file[name].attrs["MATLAB_class"] = np.bytes_(
                classes.get(array.dtype.name, array.dtype.name)
            )
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


WRITERS = {
    "plain.npz": lambda path, arrays: np.savez(path, **arrays),
    "compressed.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "folder": write_folder,
    "plain.h5": write_hdf5,
    "numbered.hdf5": write_numbered,
    "v5.mat": scipy.io.savemat,
    "v7.mat": lambda path, arrays: scipy.io.savemat(
        path, arrays, do_compression=True, oned_as="column"
    ),
    "v73.mat": write_v73,
}
every_format = pytest.mark.parametrize("file_name", WRITERS)


@pytest.fixture
def save(tmp_path):
    def save(file_name, arrays):
        WRITERS[file_name](tmp_path / file_name, arrays)
        return tmp_path / file_name

    return save


def read(path, required=("x", "y"), **keys):
    return read_arrays(path, ARRAY_NAMES, required, keys)


def refusal(path, **keys):
    with pytest.raises(InputError) as caught:
        read(path, **keys)
    assert "\n" not in str(caught.value)
    return str(caught.value).replace(str(path), "FILE")


@every_format
def test_every_format_returns_the_same_arrays(save, file_name):
    arrays = read(save(file_name, ARRAYS | {"unrelated": np.ones(3, complex)}))
    assert arrays.keys() == ARRAYS.keys()
    for name, expected in ARRAYS.items():
        assert arrays[name].shape == expected.shape and (arrays[name] == expected).all()


@every_format
def test_keys_rename_arrays_and_a_missing_one_lists_those_present(save, file_name):
    path = save(file_name, {"eps": ARRAYS["x"], "energy": ARRAYS["y"]})
    np.testing.assert_array_equal(read(path, x="eps", y="energy")["y"], ARRAYS["y"])
    assert "no array 'y'; it holds 'energy', 'eps'" in refusal(path, x="eps")
    assert "no array 'fold'" in refusal(path, x="eps", y="energy", groups="fold")
    assert "unknown name 'z'" in refusal(path, z="eps")


@every_format
def test_complex_arrays_keep_both_parts(save, file_name):
    y = ARRAYS["y"] * (1 + 2j)
    np.testing.assert_array_equal(read(save(file_name, ARRAYS | {"y": y}))["y"], y, strict=True)


@every_format
def test_names_may_be_spelled_in_other_ways(save, file_name):
    x, y = ARRAYS["x"], ARRAYS["y"]
    saved = {"X_train": x, "Ytrain": y, "test_x": x[:6], "Y_TEST": y[:6], "x_unlabelled": x[6:]}
    arrays = read(save(file_name, saved | {"params": y, "mesh": y}))
    expected = {"x": x, "y": y, "x_test": x[:6], "y_test": y[:6], "x_unlabeled": x[6:]}
    np.testing.assert_equal(dict(arrays), expected)
    assert arrays.sources == dict(zip(expected, saved, strict=True))
    assert sorted(arrays.ignored) == ["mesh", "params"]
    assert arrays.notes == ["'params' was not used; if it is x_params, pass --keys=x_params:params"]


def test_an_exact_name_wins_and_two_inexact_ones_need_a_key(save):
    assert read(save("plain.npz", ARRAYS | {"X": [1]})).ignored == ("X",)
    path = save("plain.npz", {"X": [1], "x_train": [2], "y": [3]})
    assert "has 'X', 'x_train'; choose one with --keys=x:KEY" in refusal(path)


def test_arrays_join_as_columns(save):
    arrays = read(save("plain.h5", {"x": ARRAYS["x"], "a": [1, 2], "b": [3, 4]}), y="b+a")
    assert (arrays["y"].tolist(), arrays["y"].columns) == ([[3, 1], [4, 2]], ("b", "a"))


@every_format
def test_the_size_limit_counts_all_arrays_as_float32_or_wider(save, file_name, monkeypatch):
    path = save(file_name, ARRAYS)
    needed = 12 * (6 * 7 * 4 + 8 + 2 * 4 + 4)
    monkeypatch.setattr(catalog, "MAX_BYTES", needed)
    read(path)
    monkeypatch.setattr(catalog, "MAX_BYTES", needed - 1)
    assert "over the limit" in refusal(path)


@every_format
@pytest.mark.parametrize("kept", [slice(20), slice(-9)])
def test_truncated_files_are_refused(save, file_name, kept):
    path = save(file_name, ARRAYS | {"unrelated": ARRAYS["y"]})
    file = path / "x.npy" if path.is_dir() else path
    file.write_bytes(file.read_bytes()[kept])
    assert "truncated" in refusal(path)


def test_a_flipped_bit_in_an_archive_is_noticed(save):
    path = save("plain.npz", ARRAYS)
    data = bytearray(path.read_bytes())
    data[data.index(ARRAYS["y"].tobytes())] ^= 1
    path.write_bytes(data)
    assert "damaged" in refusal(path)


def test_unusable_paths_are_refused(tmp_path):
    assert "does not exist" in refusal(tmp_path / "absent.npz")
    assert "holds no arrays" in refusal(tmp_path)


@pytest.mark.parametrize(
    "name, content, reason",
    [
        ("empty.mat", b"", "is empty"),
        ("data.xyz", b"1", "is not a directory or a .npz, .h5"),
        ("data.mat", b"# Created by Octave 9\n# name: x", "Octave's text format; load it in"),
        ("data.pt", b"PK", "PyTorch pickle, which is never loaded"),
        ("data.nc", b"CDF\x05", "nccopy"),
    ],
)
def test_other_formats_are_named(tmp_path, name, content, reason):
    (tmp_path / name).write_bytes(content)
    assert reason in refusal(tmp_path / name)


def test_huge_arrays_are_judged_by_their_headers(save, monkeypatch):
    archive, hdf5 = (
        save("compressed.npz", ARRAYS | {"huge": np.ones(10**4)}),
        save("plain.h5", ARRAYS),
    )
    with h5py.File(hdf5, "a") as file:
        file.create_dataset("huge", (10**6, 1000, 1000), "f8", chunks=True)
    monkeypatch.setattr(catalog, "MAX_BYTES", 10**4)
    assert read(archive).keys() == read(hdf5).keys() == ARRAYS.keys()
    monkeypatch.setattr(np.lib.format, "read_array", None)
    for path in (archive, hdf5):
        assert "over the limit" in refusal(path, x="huge")


def test_pickles_are_never_loaded(save, tmp_path):
    marker = tmp_path / "unpickled"

    class TouchesMarker:
        def __reduce__(self):
            return marker.touch, ()

    path = save("plain.npz", ARRAYS | {"extra": np.array([TouchesMarker()])})
    assert read(path).keys() == ARRAYS.keys()
    assert "pickled objects" in refusal(path, y="extra")
    (tmp_path / "x.npy").write_bytes(pickle.dumps(TouchesMarker()))
    assert "not in the format" in refusal(tmp_path / "x.npy", required=["x"])
    assert not marker.exists()


def test_a_lone_array_is_x_when_only_x_is_needed(save, tmp_path):
    np.save(tmp_path / "cells.npy", ARRAYS["x"])
    for path in (tmp_path / "cells.npy", save("v5.mat", {"eps": ARRAYS["x"], "note": "text"})):
        np.testing.assert_array_equal(read(path, ["x"])["x"], ARRAYS["x"])
    assert "no array 'x'" in refusal(save("plain.npz", {"a": [1], "b": [2]}), required=["x"])


def test_parameters_need_no_grid(save):
    path = save("plain.npz", {name: ARRAYS[name] for name in ("x_params", "y")})
    assert read(path).keys() == read(path, ["x"]).keys() == {"x_params", "y"}


def test_a_mapped_key_no_longer_stands_for_itself(save):
    path = save("plain.npz", {"x_test": ARRAYS["x"], "y_test": ARRAYS["y"]})
    assert read(path, x="x_test", y="y_test").keys() == {"x", "y"}
    assert "has 'x', but --keys takes it for another array" in refusal(
        save("plain.npz", ARRAYS), y="x"
    )


@pytest.mark.parametrize(
    "file_name, dtype",
    [("plain.npz", "U"), ("plain.h5", "S"), ("plain.h5", object), ("numbered.hdf5", object)],
)
def test_text_is_accepted_for_groups_only(save, file_name, dtype):
    path = save(file_name, ARRAYS | {"batch": np.array(["a", "bb"] * 6, dtype)})
    assert read(path, groups="batch")["groups"].tolist() == ["a", "bb"] * 6
    assert "holds text" in refusal(path, y="batch")


def test_numbered_groups_must_pair_up_within_a_set(save):
    path = save("numbered.hdf5", {"cell/eps": ARRAYS["x"], "y": ARRAYS["y"], "x_test": [1, 2]})
    assert read(path, x="/cell/eps")["x_test"].shape == (2,)
    with h5py.File(path, "a") as file:
        file.move("y/3", "y/12")
    assert "sample 3 is in 'cell/eps' but not in 'y'" in refusal(path, x="cell/eps")


def test_ragged_hdf5_data_is_refused(save):
    path = save("numbered.hdf5", ARRAYS | {"uneven": [np.ones(2), np.ones(3)] * 6})
    with h5py.File(path, "a") as file:
        file.create_dataset("lists", (12,), h5py.vlen_dtype(float))
    assert "sample 1 that has shape (3,), but sample 0 has (2,)" in refusal(path, y="uneven")
    assert "is ragged" in refusal(path, y="lists")


def test_hdf5_links_are_followed_only_inside_the_file(save, tmp_path):
    other, path = save("plain.h5", ARRAYS), save("numbered.hdf5", ARRAYS)
    ARRAYS["y"].tofile(tmp_path / "raw")
    layout = h5py.VirtualLayout((12,), "f8")
    layout[:] = h5py.VirtualSource(str(other), "y", (12,))
    with h5py.File(path, "a") as file:
        file["inner/alias"] = h5py.SoftLink("/y")
        file["inner/loop"] = file["inner"]
        file["linked"] = h5py.ExternalLink(str(other), "/")
        file["indirect"] = h5py.SoftLink("/linked/y")
        file["samples/0"] = file["later/1"] = h5py.ExternalLink(str(other), "y")
        file.update({f"later/{i}": 0.0 for i in range(12) if i != 1})
        file.create_dataset("raw", (12,), "f8", external=str(tmp_path / "raw"))
        file.create_virtual_dataset("virtual", layout)
    np.testing.assert_array_equal(read(path, y="inner/alias")["y"], ARRAYS["y"])
    for key in ("linked", "linked/y", "samples", "later", "raw", "virtual", "indirect"):
        assert "not followed" in refusal(path, y=key)


@pytest.mark.parametrize(
    "value, key, reason",
    [
        ("words", "extra", "holds text, not numbers: 'words'"),
        (np.array([1, "a"], object), "extra", "sample 2 that has other columns or types"),
        (np.ones((2, 2), object), "extra", "cells along several axes"),
        ({"energy": 1.0}, "extra", "is not an array but holds 'energy'"),
    ],
)
def test_other_matlab_values_matter_only_when_asked_for(save, value, key, reason):
    path = save("v7.mat", {"extra": value} | ARRAYS)
    assert read(path).keys() == ARRAYS.keys()
    assert reason in refusal(path, y=key)


def test_a_matlab_string_object_does_not_hide_the_arrays(save):
    def element(kind, data):
        return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)

    # An object has no dimensions: its flags are followed by its name, type system and class.
    header = element(6, struct.pack("<II", 17, 0))
    header += b"".join(element(1, text) for text in (b"title", b"MCOS", b"string"))
    path = save("v5.mat", ARRAYS)
    data = path.read_bytes()
    path.write_bytes(data[:128] + element(14, header) + data[128:])
    assert read(path).keys() == ARRAYS.keys()
    assert "is a MATLAB object" in refusal(path, y="title")


def test_an_unknown_storage_type_in_a_matlab_file_is_refused(save):
    path = save("v5.mat", ARRAYS)
    data = bytearray(path.read_bytes())
    data[data.index(ARRAYS["y"].tobytes()) - 8] = 200
    path.write_bytes(data)
    assert "unknown storage type 200" in refusal(path)


def test_v73_struct_fields_are_paths(save):
    path = save("v73.mat", {"run/eps": ARRAYS["x"], "run/energy": ARRAYS["y"]})
    np.testing.assert_array_equal(read(path, x="run/eps", y="run/energy")["x"], ARRAYS["x"])


def assert_x_and_y(arrays, x=ARRAYS["x"]):
    np.testing.assert_equal(dict(arrays), {"x": x, "y": ARRAYS["y"]})


def cells_of(array):
    cells = np.empty(len(array), object)
    cells[:] = list(array)
    return cells


def test_matlab_cells_structs_and_struct_arrays(save, monkeypatch):
    x, y = ARRAYS["x"], ARRAYS["y"]
    records = np.array(list(zip(x, y, strict=True)), [("x", object), ("y", object)])
    values = {"x": cells_of(x), "y": cells_of(y), "s": {"in": {"x": x}, "y": y, "note": "text"}}
    structs = cells_of([{"x": grid, "y": label} for grid, label in records])
    path = save("v7.mat", values | {"r": records, "c": structs})
    for keys in (
        {},
        {"x": "s/in/x", "y": "s.y"},
        {"x": "r/x", "y": "r/y"},
        {"x": "c/x", "y": "c/y"},
    ):
        assert_x_and_y(read(path, **keys))
    assert "s/note" in read(path, y="s/y").ignored
    monkeypatch.setattr(catalog, "MAX_BYTES", 500)
    monkeypatch.setattr("scipy.io.matlab.loadmat", None)
    assert "over the limit" in refusal(path)


@pytest.mark.parametrize("version", ["4", "5"])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csc_array])
def test_sparse_and_old_matlab_files(tmp_path, version, form):
    lines = ARRAYS["x"].reshape(12, -1) * 1.5
    scipy.io.savemat(tmp_path / "a.mat", {"x": form(lines), "y": ARRAYS["y"]}, format=version)
    assert_x_and_y(read(tmp_path / "a.mat"), lines)


def test_v73_cells_and_sparse_matrices(save):
    path = save(
        "v73.mat", {f"#refs#/{i}": x for i, x in enumerate(ARRAYS["x"])} | {"y": ARRAYS["y"]}
    )
    matrix = scipy.sparse.csc_array(ARRAYS["x"][0] * 1.5)
    with h5py.File(path, "a") as file:
        file["x"] = np.array([[file[f"#refs#/{i}"].ref for i in range(12)]], h5py.ref_dtype)
        file["x"].attrs["MATLAB_class"] = np.bytes_("cell")
        file.update({"m/data": matrix.data, "m/ir": matrix.indices, "m/jc": matrix.indptr})
        file["m"].attrs["MATLAB_sparse"] = 6
    assert_x_and_y(read(path))
    assert_x_and_y(read(path, x="m"), matrix.toarray())


def test_octave_stores_hdf5_arrays_transposed(save):
    path = save("plain.h5", {"x/value": ARRAYS["x"].T, "y/value": ARRAYS["y"][None]})
    with h5py.File(path, "a") as file:
        for name in "xy":
            file[f"{name}/type"] = np.bytes_("matrix")
            file[name].attrs["OCTAVE_NEW_FORMAT"] = 1
    assert_x_and_y(read(path))
    assert_x_and_y(read(path, x="x/value", y="y/value"))


@pytest.mark.parametrize(
    "pattern, keys",
    [
        ("{name}/sample_{i}", {}),
        ("{name}_{i}", {}),
        ("{i:04}/{name}", {}),
        ("runs/run{i}/{name}", {"x": "runs/x", "y": "runs/y"}),
        ("{letter}/{name}", {"x": "*/x", "y": "*/y"}),
    ],
)
def test_hdf5_with_an_entry_a_sample(save, pattern, keys):
    samples = {
        pattern.format(name=name, i=i, letter=chr(97 + i)): sample
        for name in "xy"
        for i, sample in enumerate(ARRAYS[name])
    }
    arrays = read(save("plain.h5", samples), **keys)
    assert_x_and_y(arrays)
    assert arrays.ignored == ()


def test_labels_may_be_attributes_and_groups_may_be_links(save):
    path = save("plain.h5", {f"stored/{i}/x": x for i, x in enumerate(ARRAYS["x"])})
    with h5py.File(path, "a") as file:
        for i, y in enumerate(ARRAYS["y"]):
            file[f"stored/{i}"].attrs["y"] = y
        file.update(alias=h5py.SoftLink("stored"), circle=h5py.SoftLink("circle"))
    assert_x_and_y(read(path, x="alias/x", y="alias/y"))
    assert "leads nowhere" in refusal(path, x="circle", y="alias/y")


def test_hdf5_filters(save):
    path = save("plain.h5", {"y": ARRAYS["y"]})
    with h5py.File(path, "a") as file:
        file.create_dataset("x", data=ARRAYS["x"], **hdf5plugin.Blosc())
        odd = file.create_dataset("odd", (1,), "u1", compression=40000, allow_unknown_filter=True)
        odd.id.write_direct_chunk((0,), b"1")
    assert_x_and_y(read(path))
    assert "HDF5 filter 40000" in refusal(path, x="odd")


def test_what_was_never_written_is_not_read_as_zeros(save):
    path = save("plain.h5", ARRAYS)
    with h5py.File(path, "a") as file:
        file.create_dataset("part", (12, 6), "f8", chunks=(1, 6))[:10] = 1
        file.create_dataset("none", (12,), "f8")
        file.create_dataset("gaps", (3,), "f8", chunks=(1,), fillvalue=np.nan)[1] = 1
    assert "2 of 12 chunks that were never written" in refusal(path, x="part")
    assert "never written" in refusal(path, y="none")
    np.testing.assert_array_equal(read(path, y="gaps")["y"], [np.nan, 1, np.nan])


def test_a_file_that_is_being_written_is_not_called_damaged(save):
    path = save("plain.h5", ARRAYS)
    with path.open("rb") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)  # as HDF5 does while it writes
        assert "is being written by another program" in refusal(path)


def test_netcdf_values_are_unpacked_and_axes_are_named(save, tmp_path):
    stored = np.array([[2, -99], [4, 6]], "i2")
    coding = {"scale_factor": 0.25, "add_offset": 10.0, "_FillValue": np.int16(-99)}
    dims = ("run", "depth")
    xarray.Dataset({"x": (dims, stored, coding)}).to_netcdf(tmp_path / "3.nc", engine="scipy")
    with h5py.File(tmp_path / "4.nc", "w") as file:
        file.create_dataset("x", data=stored).attrs.update(coding)
        for axis, name in zip(file["x"].dims, dims, strict=True):
            file.create_dataset(name, (2,), "f4").make_scale()
            axis.attach_scale(file[name])
    for name in ("3.nc", "4.nc"):
        x = read(tmp_path / name, ["x"])["x"]
        np.testing.assert_array_equal(x, [[10.5, np.nan], [11, 11.5]])
        assert x.dims == dims
