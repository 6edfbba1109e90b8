"""Separates the coordinate columns of per-sample tables from their values, and aligns the rows."""

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sibcl_tf.data.array_names import base_of, has_distinct_names, set_of
from sibcl_tf.data.formats.catalog import Entry, FileFormatError, Stack, add_context, format_names
from sibcl_tf.data.formats.joining import iterate_samples, to_array
from sibcl_tf.data.formats.series import sort_naturally
from sibcl_tf.data.named import as_array, attach_names
from sibcl_tf.data.resampling import is_abscissa, resample_curves

_ROW_ID = "row id"  # the heading of the appended column that encodes a table's row identifiers
_TOLERANCE = 1e-5  # of a coordinate's range; files may print the same coordinate differently
_MAX_UNNAMED_QUANTITIES = 4  # A wider table without distinct headings is a matrix of one quantity.


class TableFormat(NamedTuple):
    columns: tuple[str, ...]
    is_label: bool
    is_long: bool  # True if the tables are the runs of a long table
    has_quantity_columns: bool  # False for a matrix, whose columns are cells of a grid
    is_transposed: bool  # True if the files have a row for each quantity


def load_sample_tables(
    entries: dict[str, Entry], subjects: Mapping[str, str], notes: list[str]
) -> dict[str, Any]:
    """Replace the stacks of tables in `entries` by arrays. Returns the label's abscissa, or {}.

    The sets of one array are processed together, so that `y_test` gets the rows and columns of
    `y`. `subjects` names each array in error messages.
    """
    stacks = {n: e for n, e in entries.items() if isinstance(e, Stack) and n != "groups"}
    families: dict[tuple[TableFormat, str, int], dict[str, list[np.ndarray]]] = {}
    row_counts: dict[str, int] = {}
    abscissa = {}
    for name, stack in stacks.items():
        with add_context(subjects[name]):
            if loaded := _load_tables(name, stack):
                # A surrogate may have its own resolution.
                key = name if set_of(name) == "_surrogate" else base_of(name)
                row_count = row_counts.setdefault(key, len(loaded[1][0]))
                families.setdefault((loaded[0], base_of(name), row_count), {})[name] = loaded[1]
    for (form, _, _), members in families.items():
        name, ids = next(iter(members)), [i for member in members for i in stacks[member].samples]
        with add_context(subjects[name]):
            tables = [table for member in members.values() for table in member]
            values, coordinates, action = _stack_rows(form, tables, ids)
        headings = [form.columns[index] for index in coordinates]
        notes += [f"the rows of {name} were {action} to align its samples"] if action else []
        # Inputs keep their coordinates, which one sample to predict from would not reveal.
        excluded = {_ROW_ID, *(headings if form.is_label else ())}
        if excluded != {_ROW_ID} and not stacks[name].selected:
            notes.append(
                f"{name} omits {format_names(headings)}: coordinates, equal in all samples"
            )
        table = values[np.isfinite(values).all((1, 2)).argmax()].real
        varying = [i for i in coordinates if np.ptp(table[:, i]) and form.columns[i] != _ROW_ID]
        if name == "y" and len(varying) == 1:
            abscissa = {"name": form.columns[varying[0]], "values": table[:, varying[0]].tolist()}
        ends = np.cumsum([len(member) for member in members.values()])
        for member, block in zip(members, np.split(values, ends[:-1]), strict=True):
            kept = stacks[member].selected or [c for c in form.columns if c not in excluded]
            indices = [form.columns.index(column) for column in kept]
            block = block[..., indices if len(kept) > 1 else indices[0]]
            block = np.moveaxis(block, 1, -1) if form.is_transposed else block
            entries[member] = attach_names(block, ids=tuple(stacks[member].samples))
    return abscissa


def _load_tables(name: str, stack: Stack) -> tuple[TableFormat, list[np.ndarray]] | None:
    """Return each sample's (rows, columns), or None if `stack` needs no processing."""
    first, is_label = to_array(next(iter(stack.samples.values()))()), base_of(name) == "y"
    if not (first.table or stack.is_long or (is_label and first.ndim == 2)):
        return None
    cells = first.reshape(len(first), -1)
    headings = first.columns or tuple(str(index + 1) for index in range(cells.shape[1]))
    # Beside selected columns, others may be text.
    is_kept = [
        h in (stack.selected or headings) or not isinstance(c, str)
        for h, c in zip(headings, cells[0], strict=True)
    ]
    columns = tuple(np.array(headings)[is_kept].tolist())
    is_narrow = len(columns) <= _MAX_UNNAMED_QUANTITIES and len(columns) < len(first)
    has_quantities = is_narrow or stack.is_long or has_distinct_names(columns)
    is_plain = not (stack.selected or first.ids)
    if is_plain and not (len(columns) > 1 and (is_label or has_quantities)):
        return None
    tables = []
    for sample, array in iterate_samples(stack, is_ragged=True):
        cells = attach_names(array.reshape(len(array), -1)[:, is_kept], columns=columns)
        table = np.asarray(as_array(f"sample {sample} of {name}", cells, row="row"))
        if first.ids:
            # Equal identifiers get equal codes, and different sets of identifiers different ones.
            ordered = sort_naturally(array.ids)
            offset = zlib.crc32(repr(ordered).encode()) * len(ordered)
            codes = {row_id: offset + rank for rank, row_id in enumerate(ordered)}
            table = np.column_stack([table, [codes[i] for i in array.ids] or range(len(table))])
        tables.append(table)
    if is_plain and not has_quantities and 1 < len(first) < min(len(columns), 5):
        columns = tuple(str(index + 1) for index in range(len(first)))
        return TableFormat(columns, is_label, False, True, True), [table.T for table in tables]
    columns += (_ROW_ID,) if first.ids else ()
    return TableFormat(columns, is_label, stack.is_long, has_quantities, False), tables


def _stack_rows(
    form: TableFormat, tables: list[np.ndarray], ids: list[str]
) -> tuple[np.ndarray, list[int], str]:
    """Return the values (samples, rows, columns), the coordinates' indices, and what was done."""
    firsts = [table[:, 0].real for table in tables]
    has_values = form.has_quantity_columns and len({*form.columns} - {_ROW_ID}) > 1
    can_resample = (form.is_label or form.is_long) and has_values and is_abscissa(firsts)
    if not (other := next((i for i, t in enumerate(tables) if len(t) != len(tables[0])), 0)):
        values, coordinates, action = _align_rows(form, np.stack(tables), ids)
        # Unless most samples share its ends, a monotonic first column may be an output.
        ends = np.array([column[[0, -1]] for column in firsts])
        is_shared = form.is_long or (ends == np.median(ends, axis=0)).all(axis=1).mean() > 0.5
        if not (can_resample and is_shared) or any(np.ptp(values[0, :, i]) for i in coordinates):
            return values, coordinates, action
    elif not can_resample:
        raise FileFormatError(
            f"has {len(tables[other])} rows in sample {ids[other]}, but {len(tables[0])} in sample "
            f"{ids[0]}; only a label with a monotonic first column is resampled"
        )
    points, values = resample_curves(tables)
    span = f"{len(points)} values of {form.columns[0]!r} from {points[0]:g} to {points[-1]:g}"
    return values, [0], f"interpolated at {span}"


def _align_rows(
    form: TableFormat, values: np.ndarray, ids: list[str]
) -> tuple[np.ndarray, list[int], str]:
    """Sort a label's rows by its coordinates, if their order varies. Returns as `_stack_rows`."""
    # The NaN of a failed simulation says nothing about the coordinates.
    is_complete = np.isfinite(values).all((1, 2))
    rows = np.flatnonzero(is_complete) if is_complete.any() else np.arange(len(values))
    row_ids = [index for index, name in enumerate(form.columns) if name == _ROW_ID]
    candidates = list(range(len(form.columns) - len(row_ids)))
    if not form.has_quantity_columns:
        # A matrix has no coordinate but a first column far outside the range of the others.
        matrix = values[rows[0]][:, candidates].real.astype(float)
        is_separate = len(candidates) > 1 and np.ptp(matrix) > 2 * np.ptp(matrix[:, 1:])
        candidates = [0] if is_separate and len(np.unique(matrix[:, 0])) == len(matrix) else []
    ranks = {i: _rank_shared_values(values[rows, :, i].real) for i in candidates + row_ids}
    shared = [index for index, rank in ranks.items() if rank.size]
    if len({*shared, *row_ids}) == len(form.columns):  # Equal samples have no coordinates.
        shared = [index for index in shared if index in row_ids]
    fixed = [index for index in shared if (ranks[index] == ranks[index][0]).all()]
    permuted = [index for index in shared if index not in fixed]

    def identify_rows(indices: list[int]) -> bool:
        """Return True if these columns tell most rows apart. Meshes repeat interface nodes."""
        keys = [ranks[index][0] for index in indices]
        return bool(keys) and 2 * np.unique(keys, axis=1).shape[1] > max(values.shape[1], 2)

    if not identify_rows(permuted) and (identify_rows(fixed) or not identify_rows(shared)):
        is_known = identify_rows(fixed) or form.is_long or has_distinct_names(form.columns)
        return values, fixed if is_known else [], ""
    # A fixed column may be a row counter beside the permuted coordinates.
    for keys in (shared, permuted):
        stacked = np.array([ranks[index] for index in keys])
        order = np.lexsort(stacked[::-1])
        ordered = np.take_along_axis(stacked, order[None], 2)
        if form.is_label and (ordered == ordered[:, :1]).all():
            values[rows] = np.take_along_axis(values[rows], order[..., None], 1)
            return values, shared, f"sorted by {format_names([form.columns[i] for i in shared])}"
    other = rows[(ranks[permuted[0]] != ranks[permuted[0]][0]).any(1).argmax()]
    raise FileFormatError(
        f"has its rows in different orders: {form.columns[permuted[0]]!r} differs between the "
        f"samples {ids[rows[0]]} and {ids[other]}; write all in one order"
    )


def _rank_shared_values(column: np.ndarray) -> np.ndarray:
    """Rank the values of `column` (samples, rows). Returns none if the samples' values differ."""
    ordered = np.sort(np.where(np.isfinite(column), column, np.nan).astype(float))
    if not (deviation := np.abs(ordered - ordered[0]).max()) <= _TOLERANCE * np.ptp(ordered[0]):
        return np.zeros(0)
    # Values that differ by no more than the rounding between files have the same rank.
    levels = np.concatenate([[0], np.cumsum(np.diff(ordered[0]) > 2 * deviation)])
    return levels[column.argsort().argsort()]
