"""Parses a `bounds` or `distributions` mapping, and maps the unit cube to rows of parameters."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from sibcl_tf.errors import InputError
from sibcl_tf.schema import Parameter

MAX_VALUE_COUNT = 10**6  # of a `range`
UNIT_MARGIN = 1e-15  # keeps the quantiles of an unbounded distribution finite
FORMS = "(low, high), a range, a list of levels, one value or a frozen scipy.stats distribution"


@dataclasses.dataclass(frozen=True, eq=False)
class Marginal:
    """The distribution of one parameter.

    Attributes:
        parameter: Its name, its kind, and the text of each code if its levels are text.
        distribution: A frozen scipy.stats distribution, or None if `values` is given.
        values: Its equally probable numbers or codes in ascending order, or None.
    """

    parameter: Parameter
    distribution: Any = None
    values: np.ndarray | None = None

    @property
    def is_fixed(self) -> bool:
        return self.values is not None and len(self.values) == 1

    @property
    def is_discrete(self) -> bool:
        return self.values is not None or hasattr(self.distribution, "pmf")

    @property
    def support(self) -> tuple[float, float]:
        """The lowest and the highest value. They are infinite for an unbounded distribution."""
        low, high = self.distribution.support() if self.values is None else self.values[[0, -1]]
        return float(low), float(high)

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        """Return the quantiles at the probabilities `unit`."""
        unit = np.clip(unit, UNIT_MARGIN, 1 - UNIT_MARGIN)
        if self.values is None:
            return self.distribution.ppf(unit)
        return self.values[(unit * len(self.values)).astype(int)]

    def to_unit(self, column: np.ndarray) -> np.ndarray:
        """Invert `from_unit`. A discrete value maps to the centre of its interval."""
        if self.values is not None:
            indices = np.searchsorted((self.values[1:] + self.values[:-1]) / 2, column)
            return (indices + 0.5) / len(self.values)
        mass = self.distribution.pmf(column) if self.is_discrete else 0
        return self.distribution.cdf(column) - mass / 2


class ParameterSpace:
    """Independent parameters. The unit cube has one axis for each parameter that is not fixed.

    Args:
        mapping: For a parameter's name or index: a tuple `(low, high)`, a `range`, a list of
            levels, one fixed value or a frozen scipy.stats distribution. The tuple gives whole
            numbers for an integer parameter.
        parameters: `Schema.parameters`. By default the entries of `mapping` are the parameters.
        labelled: The labelled rows, (n, p), which are needed with `parameters`. A parameter that
            `mapping` omits is uniform over its labelled range or levels.
        argument: The name of `mapping` in error messages.

    Attributes:
        marginals: A `Marginal` for each of the p parameters.
        parameters: Their `Parameter` records.
        names: Their names.
        free_indices: The indices of the d parameters that are not fixed.
    """

    def __init__(
        self,
        mapping: Mapping[Any, Any] | None,
        parameters: Sequence[Parameter] = (),
        labelled: np.ndarray | None = None,
        argument: str = "distributions",
    ):
        mapping = {} if mapping is None else mapping
        if not isinstance(mapping, Mapping) or not (mapping or parameters):
            raise InputError(f"`{argument}` must map parameter names to {FORMS}; got {mapping!r}.")
        if not parameters:
            parameters = [_infer_parameter(str(name), entry) for name, entry in mapping.items()]
            mapping = {str(name): entry for name, entry in mapping.items()}
        self.parameters = tuple(parameters)
        self.names = tuple(parameter.name for parameter in parameters)
        entries = _index_entries(mapping, self.names, argument)
        marginals = []
        for index, parameter in enumerate(parameters):
            column = None if labelled is None else np.unique(labelled[:, index]).astype(float)
            try:
                marginals.append(_parse_marginal(parameter, entries.get(index), column))
            except ValueError as error:
                raise InputError(f"{argument}[{parameter.name!r}] {error}.") from None
        self.marginals = tuple(marginals)
        self.free_indices = [index for index, m in enumerate(marginals) if not m.is_fixed]
        if not self.free_indices:
            raise InputError(f"`{argument}` fixes every parameter; at least one must vary.")

    @property
    def dimension(self) -> int:
        """d, the number of parameters that are not fixed."""
        return len(self.free_indices)

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        """Map points of the unit cube, (n, d), to rows, (n, p), with codes for text levels."""
        points = np.full((len(unit), len(self.marginals)), 0.5)
        points[:, self.free_indices] = unit
        columns = [m.from_unit(column) for m, column in zip(self.marginals, points.T, strict=True)]
        return np.stack(columns, axis=1).astype(float)

    def to_unit(self, rows: np.ndarray) -> np.ndarray:
        """Map rows, (n, p), to the unit cube, (n, d). Values beyond a range map to its ends."""
        return np.stack([self.marginals[i].to_unit(rows[:, i]) for i in self.free_indices], axis=1)

    def to_user(self, rows: np.ndarray) -> Any:
        """Return `rows`, (n, p), unchanged, or as a DataFrame if a parameter has text levels."""
        if not any(parameter.levels for parameter in self.parameters):
            return rows
        import pandas as pd

        columns = {}
        for parameter, column in zip(self.parameters, rows.T, strict=True):
            if parameter.levels:
                column = np.array(parameter.levels)[column.astype(int)]
            elif parameter.kind == "integer" and (column % 1 == 0).all():
                column = column.astype(int)
            columns[parameter.name] = column
        return pd.DataFrame(columns)


def _index_entries(
    mapping: Mapping[Any, Any], names: Sequence[str], argument: str
) -> dict[int, Any]:
    """Key `mapping` by parameter index. A name takes precedence over an index."""
    indices = {str(i): i for i in range(len(names))} | {name: i for i, name in enumerate(names)}
    entries = {}
    for key, entry in mapping.items():
        if str(key) not in indices:
            raise InputError(
                f"`{argument}` has the unknown parameter {key!r}; the choices are "
                f"{', '.join(names)}, or an index from 0 to {len(names) - 1}."
            )
        if (index := indices[str(key)]) in entries:
            raise InputError(f"`{argument}` has two entries for the parameter {names[index]!r}.")
        entries[index] = entry
    return entries


def _list_items(entry: Any) -> list[Any]:
    if isinstance(entry, np.ndarray):
        return entry.ravel().tolist()
    return list(entry) if isinstance(entry, list | tuple | set | frozenset) else [entry]


def _infer_parameter(name: str, entry: Any) -> Parameter:
    """Describe a parameter from its entry. Text levels are sorted, as those of a model are."""
    items = _list_items(entry)
    if any(isinstance(item, str) for item in items):
        return Parameter(name, "categorical", tuple(sorted(set(map(str, items)))))
    is_integer = isinstance(entry, range) or hasattr(entry, "pmf")
    return Parameter(name, "integer" if is_integer else "continuous")


def _parse_marginal(parameter: Parameter, entry: Any, labelled: np.ndarray | None) -> Marginal:
    """Parse `entry`, or raise a ValueError. `labelled` has the distinct labelled values."""
    if entry is None and labelled is not None:
        if parameter.kind == "categorical" or len(labelled) == 1:
            return Marginal(parameter, values=labelled)
        entry = (labelled[0], labelled[-1])
    if isinstance(entry, range):
        if entry[MAX_VALUE_COUNT:]:
            raise ValueError(f"is {entry}, with over {MAX_VALUE_COUNT} values; pass (low, high)")
        entry = list(entry)
    if parameter.kind == "categorical":
        return Marginal(parameter, values=_encode_levels(parameter, entry, labelled))
    if hasattr(entry, "ppf"):
        if not hasattr(entry, "dist") or np.ndim(median := entry.ppf(0.5)) or np.isnan(median):
            raise ValueError(
                "must be frozen with valid scalar arguments, such as scipy.stats.norm(2, 0.1); "
                f"got the arguments {getattr(entry, 'args', ())} {getattr(entry, 'kwds', {})}"
            )
        return Marginal(parameter, entry)
    items = _list_items(entry)
    if not items or not all(isinstance(v, numbers.Real) and np.isfinite(float(v)) for v in items):
        raise ValueError(f"must be {FORMS}, with finite numbers; got {entry!r}")
    if isinstance(entry, tuple) and len(entry) == 2:
        return _parse_interval(parameter, *map(float, entry))
    return Marginal(parameter, values=np.unique(np.array(items, float)))


def _parse_interval(parameter: Parameter, low: float, high: float) -> Marginal:
    if low > high:
        raise ValueError(f"must have low <= high; got ({low:g}, {high:g})")
    if is_integer := parameter.kind == "integer" and low < high:
        if np.ceil(low) > high:
            raise ValueError(f"is an integer, but ({low:g}, {high:g}) contains no whole number")
        low, high = np.ceil(low), np.floor(high)
    if low == high:
        return Marginal(parameter, values=np.array([low]))
    if is_integer:
        return Marginal(parameter, stats.randint(int(low), int(high) + 1))
    return Marginal(parameter, stats.uniform(low, high - low))


def _encode_levels(parameter: Parameter, entry: Any, labelled: np.ndarray | None) -> np.ndarray:
    """Return the codes of text levels, or the labelled values of numeric ones."""
    if parameter.levels or labelled is None:
        codes = {level: float(code) for code, level in enumerate(parameter.levels)}
    else:
        codes = {f"{value:.7g}": value for value in labelled}
    items = _list_items(entry)
    is_numeric = not parameter.levels and all(isinstance(v, numbers.Real) for v in items)
    keys = [f"{item:.7g}" if is_numeric else str(item) for item in items]
    if not keys or not set(keys) <= set(codes):
        raise ValueError(f"is categorical, with the levels {', '.join(codes)}; got {entry!r}")
    return np.unique([codes[key] for key in keys])
