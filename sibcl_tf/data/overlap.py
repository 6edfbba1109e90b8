"""Removes overlap between a user's splits, so that no error is measured on training data."""

import dataclasses
from collections.abc import Hashable, Sequence

import numpy as np
import scipy.sparse

from sibcl_tf.data.array_names import SETS
from sibcl_tf.data.clusters import MIN_CLUSTER_COUNT, find_clusters
from sibcl_tf.data.duplicates import CanonicalHasher
from sibcl_tf.data.regridded_copies import match_regridded_copies
from sibcl_tf.data.sample_axis import Arrays
from sibcl_tf.data.storage import concatenate_arrays, take_rows
from sibcl_tf.data.user_arrays import UserArrays
from sibcl_tf.errors import InputError
from sibcl_tf.experiment import Experiment


def remove_split_overlap(data: UserArrays, experiment: Experiment) -> UserArrays:
    """Group duplicates and clusters among the labels, and remove leaks from the auxiliary sets.

    Duplicates are inputs that are equivalent under the symmetries. Raises `InputError` if a test
    input duplicates a labelled one.
    """
    arrays, notes = dict(data.arrays), list(data.notes)
    keys = _compute_keys(arrays, experiment)
    if shared := _match_keys(keys[""], keys["_test"]):
        index, test_index = next(iter(shared.items()))
        raise InputError(
            f"sample {test_index} of x_test is also sample {data.rows[index]} of x, or equivalent "
            f"to it under the symmetry (indices from 0, {len(shared)} shared in all); remove the "
            "shared inputs from x or x_test"
        )
    groups = arrays.get("groups", np.arange(len(keys[""])))
    is_declared = "groups" in arrays
    if count := len(groups) - len(set(keys[""])):
        groups = arrays["groups"] = _merge_groups(groups, keys[""])
        notes.append(f"{count} labelled inputs are copies of others, and share their folds")
    if not is_declared:
        clusters = _find_groups(arrays, experiment, groups)
        if (count := len(set(clusters))) < len(set(groups)):
            groups = arrays["groups"] = clusters
            notes.append(
                f"the {len(groups)} labelled inputs form {count} clusters of near copies, such as "
                "frames of one simulation, and each is validated as one group; "
                "give `groups` to override this"
            )
    for suffix, other_suffix, reason in (
        ("_surrogate", "_test", "they are test inputs"),
        ("_unlabeled", "_test", "they are test inputs"),
        # A network that trained on an input's surrogate label is more accurate there than on a new
        # input, so the validation error would be too low and the intervals too narrow.
        ("_surrogate", "", "they have real labels, and would bias the validation error"),
    ):
        if shared := _match_keys(keys[suffix], keys[other_suffix]):
            action = "dropped"
            if not other_suffix and experiment.is_stacked:  # a kernel can omit them per fold
                action = "withheld from the networks"
                arrays |= _select_rows(arrays, suffix, list(shared), "_twins")
                arrays["groups_twins"] = groups[list(shared.values())]
            notes.append(
                f"{action} {len(shared)} of {len(keys[suffix])} samples of x{suffix}: {reason}"
            )
            kept_rows = [index for index in range(len(keys[suffix])) if index not in shared]
            keys[suffix] = [keys[suffix][index] for index in kept_rows]
            arrays = _keep_rows(arrays, suffix, kept_rows)
    return dataclasses.replace(data, arrays=arrays, notes=tuple(notes))


def remove_labelled_test_inputs(data: UserArrays, experiment: Experiment) -> UserArrays:
    """Drop the test samples that duplicate a labelled input, as a campaign's new labels may."""
    keys = _compute_keys(data.arrays, experiment)
    kept_rows = sorted({*range(len(keys["_test"]))} - _match_keys(keys["_test"], keys[""]).keys())
    return dataclasses.replace(data, arrays=_keep_rows(data.arrays, "_test", kept_rows))


def _find_groups(arrays: Arrays, experiment: Experiment, copy_ids: np.ndarray) -> np.ndarray:
    """Return the clusters of the labelled inputs, joined wherever they share a `copy_ids` value."""
    clusters = find_clusters(experiment.problem.layout.x, *_get_inputs(arrays, ""))
    groups = _merge_groups(clusters, copy_ids.tolist())
    if len(set(groups)) < min(MIN_CLUSTER_COUNT, len(set(clusters))):
        # Simulations that share a first frame stay apart, and that frame is a group of its own.
        is_copy = np.bincount(copy_ids)[copy_ids] > 1
        groups = np.where(is_copy, clusters.max() + 1 + copy_ids, clusters)
    return groups


def _get_inputs(arrays: Arrays, suffix: str) -> tuple[np.ndarray, np.ndarray]:
    x = arrays["x" + suffix]
    return x, arrays.get("x_params" + suffix, np.zeros((len(x), 0)))


def _compute_keys(arrays: Arrays, experiment: Experiment) -> dict[str, list[bytes]]:
    """Return each set's canonical keys, by suffix. A regridded copy has its original's key."""
    keys: dict[str, list[bytes]] = {suffix: [] for suffix in SETS}
    layout, shape = experiment.problem.layout, arrays["x"].shape[1:]
    sets = {s: x for s in keys if (x := arrays.get("x" + s)) is not None and x.shape[1:] == shape}
    hasher = CanonicalHasher(layout, experiment.invariances, *sets.values())
    tables = {suffix: arrays[name] for suffix in sets if (name := "x_params" + suffix) in arrays}
    params_dtype = min((table.dtype for table in tables.values()), default=None)
    for suffix, x in sets.items():
        params = tables[suffix].astype(params_dtype) if suffix in tables else np.zeros((len(x), 0))
        keys[suffix] = list(hasher.compute_keys(x, params))
    if tables and "_unlabeled" in sets.keys() - tables.keys() and "_test" in sets:
        # Without parameters of its own, an unlabelled input is a test input if its grid is one.
        grid_keys = hasher.compute_keys(sets["_test"], np.zeros((len(sets["_test"]), 0)))
        by_grid = dict(zip(grid_keys, keys["_test"], strict=True))
        keys["_unlabeled"] = [by_grid.get(key, key) for key in keys["_unlabeled"]]
    if "x_surrogate" in arrays and "_surrogate" not in sets:
        checked = [suffix for suffix in ("", "_test") if suffix in sets]
        parts = zip(*(_get_inputs(arrays, suffix) for suffix in checked), strict=True)
        x, params = map(concatenate_arrays, parts)
        surrogate = _get_inputs(arrays, "_surrogate")
        originals = match_regridded_copies(layout.x, experiment.invariances, (x, params), surrogate)
        original_keys = keys[""] + keys["_test"]
        keys["_surrogate"] = [
            original_keys[originals[index]] if index in originals else b""
            for index in range(len(arrays["x_surrogate"]))
        ]
    return keys


def _match_keys(keys: Sequence[Hashable], others: Sequence[Hashable]) -> dict[int, int]:
    """Map the index of each key that also occurs in `others` to its last index there."""
    indices = {key: index for index, key in enumerate(others)}
    return {index: indices[key] for index, key in enumerate(keys) if key in indices}


def _merge_groups(groups: np.ndarray, keys: Sequence[Hashable]) -> np.ndarray:
    """Return `groups` with those merged that contain samples with equal `keys`."""
    partners, count = groups[list(_match_keys(keys, keys).values())], groups.max() + 1
    links = scipy.sparse.coo_array((np.ones(len(groups)), (groups, partners)), (count, count))
    return scipy.sparse.csgraph.connected_components(links, directed=False)[1][groups].astype(int)


def _keep_rows(arrays: Arrays, suffix: str, rows: list[int]) -> Arrays:
    others = {name: values for name, values in arrays.items() if not name.endswith(suffix)}
    return others | _select_rows(arrays, suffix, rows, suffix)


def _select_rows(arrays: Arrays, suffix: str, rows: list[int], new_suffix: str) -> Arrays:
    return {
        name.removesuffix(suffix) + new_suffix: take_rows(values, np.array(rows))
        for name, values in arrays.items()
        if name.endswith(suffix) and rows
    }
