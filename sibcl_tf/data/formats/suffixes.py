"""Which reader a file gets. A reader's module, and so its library, is imported when needed."""

from contextlib import AbstractContextManager
from pathlib import Path
from pkgutil import resolve_name

from sibcl_tf.data.formats.catalog import Catalog, Entry, FileFormatError

SAVE_AS_V7 = "load it in Octave and save it again with: save -v7 data.mat"
TEXT_TABLES = (".csv", ".tsv", ".txt", ".dat")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLES = (*TEXT_TABLES, *WORKBOOKS, ".parquet")
IMAGES = (".tif", ".tiff", ".png", ".bmp", ".jpg", ".jpeg")
# Files with one array or table. Of several with one name in a directory, the first here is read.
SINGLE = {
    ".npy": "numpy_files:load_npy",
    **dict.fromkeys(IMAGES[:2], "images:load_tiff"),
    **dict.fromkeys(IMAGES[2:], "images:load_image"),
    **dict.fromkeys(TEXT_TABLES, "delimited:load_text_table"),
    **dict.fromkeys(WORKBOOKS, "workbooks:load_workbook"),
    ".parquet": "parquet:load_parquet",
}
# Files that hold named arrays.
CONTAINERS = {
    ".npz": "numpy_files:open_npz",
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".nc", ".nc4"), "hdf5:open_hdf5"),
    ".mat": "matlab:open_v4",
}
# Several formats share .mat and .nc. Their signatures: the offset, the bytes and the reader.
_SIGNATURES = (
    (0, (b"\x89HDF",), "hdf5:open_hdf5"),
    (0, (b"CDF\x01", b"CDF\x02"), "netcdf:open_classic_netcdf"),
    (124, (b"\x00\x01IM", b"\x01\x00MI"), "matlab:open_v5"),
    (124, (b"\x00\x02IM", b"\x02\x00MI"), "hdf5:open_hdf5"),
)
_REFUSED_SIGNATURES = {
    b"# Created by Octave": f"is in Octave's text format; {SAVE_AS_V7}",
    b"# name:": f"is in Octave's text format; {SAVE_AS_V7}",
    b"Octave-1-": f"is in Octave's binary format; {SAVE_AS_V7}",
    b"CDF\x05": "is in netCDF's CDF-5 format; convert it with: nccopy -k nc4 FILE data.nc",
    b"\x0e\x03\x13\x01": "is HDF4; convert it with: h4toh5 FILE data.h5",
}
_PICKLE = "which is never loaded, as it can run code; if you trust it, convert it with"
_REFUSED_SUFFIXES = {
    (".pt", ".pth"): f"is a PyTorch pickle, {_PICKLE}: "
    "np.savez('data.npz', **{k: v.numpy(force=True) for k, v in torch.load(FILE).items()})",
    (".pkl", ".pickle", ".joblib"): f"is a pickle, {_PICKLE}: "
    "np.savez('data.npz', **joblib.load(FILE))",
}


def load_single(path: Path) -> Entry:
    return resolve_name(f"{__package__}.{SINGLE[path.suffix.lower()]}")(path)


def open_container(path: Path) -> AbstractContextManager[Catalog]:
    with path.open("rb") as stream:
        head = stream.read(128 if path.suffix.lower() != ".npz" else 0)
    for signature, reason in _REFUSED_SIGNATURES.items():
        if head.startswith(signature):
            raise FileFormatError(reason)
    readers = (name for offset, marks, name in _SIGNATURES if head.startswith(marks, offset))
    return resolve_name(f"{__package__}.{next(readers, CONTAINERS[path.suffix.lower()])}")(path)


def check_suffix(path: Path) -> str:
    """Return the suffix in lower case, if the file can be read."""
    suffix = path.suffix.lower()
    for suffixes, reason in _REFUSED_SUFFIXES.items():
        if suffix in suffixes:
            raise FileFormatError(reason)
    if suffix not in SINGLE | CONTAINERS:
        raise FileFormatError(f"is not a directory or a {', '.join(CONTAINERS | SINGLE)} file")
    if path.stat().st_size == 0:
        raise FileFormatError("is empty (0 bytes)")
    return suffix
