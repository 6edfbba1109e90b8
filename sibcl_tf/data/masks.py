"""Fills the cells that are NaN in every sample, such as the solid cells of a flow field."""

import numpy as np

from sibcl_tf.data.array_names import base_of
from sibcl_tf.data.sample_axis import Arrays, Shape
from sibcl_tf.data.storage import concatenate_chunks, iterate_chunks

type EncodedMask = list[int]  # the flat indices at which a mask changes, starting from False


def fill_fixed_masks(arrays: Arrays) -> tuple[Arrays, dict[str, EncodedMask], list[str]]:
    """Return `arrays` filled, the mask of each labelled array that has one, and notes.

    Another set takes the labelled set's mask if it has the same shape, and otherwise its own.
    """
    filled, masks, notes = {}, {}, []
    for name in sorted(arrays, key=lambda name: name != base_of(name)):
        array, base = arrays[name], base_of(name)
        has_own_mask = name == base or array.shape[1:] != arrays[base].shape[1:]
        if has_own_mask and array.ndim > 1 and np.isnan(array[0]).any():
            mask = np.all([np.isnan(chunk).all(axis=0) for chunk in iterate_chunks(array)], axis=0)
            if mask.any() and not mask.all():
                masks[name] = np.flatnonzero(np.diff(mask.ravel(), prepend=False)).tolist()
                notes.append(
                    f"{mask.sum()} of the {mask.size} values of {name} are NaN in every sample, "
                    "and were read as a fixed mask"
                )
        filled[name] = fill_mask(array, masks.get(name if has_own_mask else base, []))
    return filled, {name: mask for name, mask in masks.items() if name == base_of(name)}, notes


def decode_mask(encoded: EncodedMask, shape: Shape) -> np.ndarray:
    indices = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    return np.searchsorted(encoded, indices, "right") % 2 > 0


def fill_mask(array: np.ndarray, encoded: EncodedMask) -> np.ndarray:
    """Give each masked cell its nearest valid cell's value, which keeps a field's range."""
    if not encoded:
        return array
    from scipy.ndimage import distance_transform_edt

    mask = decode_mask(encoded, array.shape[1:])
    nearest = distance_transform_edt(mask, return_distances=False, return_indices=True)
    return concatenate_chunks(chunk[:, *nearest] for chunk in iterate_chunks(array))


def apply_mask(array: np.ndarray, encoded: EncodedMask) -> np.ndarray:
    return np.where(decode_mask(encoded, array.shape[1:]), np.nan, array) if encoded else array
