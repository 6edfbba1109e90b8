"""netCDF's packed values and fill values, and its classic files. netCDF-4 files are HDF5."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sibcl_tf.data.formats.catalog import Catalog, check_size
from sibcl_tf.data.named import attach_names

_CODING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
_LIMITS = ("valid_min", "valid_max", "valid_range")
# The values of unwritten elements, by type. netCDF's conventions exempt the one-byte types.
DEFAULT_FILL_VALUES = {
    "i2": -32767, "u2": 65535, "i4": -2147483647, "u4": 4294967295,
    "i8": -9223372036854775806, "u8": 18446744073709551614,
    "f4": 9.969209968386869e36, "f8": 9.969209968386869e36,
}  # fmt: skip


def decode_variable(
    raw: np.ndarray, dims: tuple[str, ...], attributes: Mapping[str, Any], is_netcdf: bool = True
) -> np.ndarray:
    """Unpack values, and replace fill values and invalid values by NaN, as CF prescribes."""
    coding, limits = (
        {name: np.squeeze(attributes[name])[()] for name in names if name in attributes}
        for names in (_CODING, _LIMITS)
    )
    if raw.dtype.kind not in "iuf" or not (coding or limits or is_netcdf):
        return attach_names(raw, dims=dims)
    signedness = {k: np.array(v, str).item() for k, v in coding.items() if k == "_Unsigned"}
    if "valid_range" in limits:
        limits = dict(zip(("valid_min", "valid_max"), limits["valid_range"], strict=True))
    has_default_fill = is_netcdf and not coding.keys() & {"_FillValue", "_Unsigned"}
    values = _apply_coding(raw, coding | signedness)
    invalid = (raw == DEFAULT_FILL_VALUES.get(raw.dtype.str[1:], np.nan)) & has_default_fill
    for name, limit in limits.items():
        if raw.dtype.kind == "f":
            compared, limit = raw, limit.astype(raw.dtype)
        elif limit.dtype.kind == "f":  # A limit of the unpacked type is in unpacked units.
            compared = values
        else:
            compared, limit = _apply_coding(raw, signedness), _apply_coding(limit, signedness)
        invalid |= compared < limit if name == "valid_min" else compared > limit
    values = np.where(invalid, np.nan, values) if invalid.any() else values
    return attach_names(values, dims=dims, load_raw=lambda: raw)


def _apply_coding(values: np.ndarray, coding: Mapping[str, Any]) -> np.ndarray:
    if not coding:
        return values
    import xarray

    dataset = xarray.Dataset({"values": xarray.DataArray(values, attrs=coding)})
    return xarray.decode_cf(dataset)["values"].to_numpy()


@contextmanager
def open_classic_netcdf(path: Path) -> Iterator[Catalog]:
    import xarray

    def load(variable: xarray.Variable) -> np.ndarray:
        check_size(variable.nbytes)
        return decode_variable(variable.to_numpy(), tuple(map(str, variable.dims)), variable.attrs)

    # An absolute path cannot be taken for a URL.
    with xarray.open_dataset(path.absolute(), engine="scipy", decode_cf=False) as file:
        yield Catalog((str(name), partial(load, data)) for name, data in file.variables.items())
