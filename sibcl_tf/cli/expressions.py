"""Parses --distributions and --event. Their text is matched against patterns, never evaluated."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from sibcl_tf.design.objective import make_output_objective
from sibcl_tf.errors import InputError
from sibcl_tf.schema import Schema

NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"  # without a sign
_COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}


def parse_distributions(
    text: str | None, schema: Schema | None, flag: str = "distributions"
) -> dict[str, Any]:
    """Parse entries such as `load=norm(10,1); width=(1,2); count=range(2,9); alloy=[a,b]`.

    Without a `schema`, a list that has a word is one of text levels.
    """
    has_text = {
        key
        for index, parameter in enumerate(schema.parameters if schema else ())
        if parameter.levels
        for key in (parameter.name, str(index))
    }
    mapping = {}
    for item in filter(str.strip, (text or "").split(";")):
        name, _, entry = map(str.strip, item.partition("="))
        if name in mapping:
            raise InputError(f"--{flag} has two entries for {name!r}.")
        words = [] if schema or "(" in entry else entry.strip("[]").split(",")
        is_text = name in has_text or any(
            w and not re.fullmatch(rf" *[-+]?{NUMBER} *", w) for w in words
        )
        try:
            mapping[name] = _parse_entry(entry, str if is_text else float)
        except TypeError, ValueError:
            raise InputError(
                f"--{flag} has {item.strip()!r}; an entry is NAME= followed by (LOW,HIGH), "
                "range(START,STOP), [LEVEL,LEVEL], one value, or a scipy.stats distribution with "
                "its arguments, such as norm(2,0.1)."
            ) from None
    return mapping


def _parse_entry(text: str, convert: Callable[[str], Any]) -> Any:
    if match := re.fullmatch(r"\[(.*)\]", text):
        return [convert(item.strip()) for item in match[1].split(",")]
    if convert is str or not (match := re.fullmatch(r"(\w*) *\((.*)\)", text)):
        return convert(text)
    name, items = match[1], match[2].split(",")
    if not name:
        low, high = map(float, items)
        return low, high
    if name == "range":
        return range(*map(int, items))
    if not isinstance(family := vars(stats).get(name), stats.rv_continuous | stats.rv_discrete):
        raise ValueError(name)
    pairs = [item.rpartition("=")[::2] for item in items if item.strip()]
    keywords = {key.strip(): float(value) for key, value in pairs if key}
    if keywords.keys() - {"loc", "scale", *(family.shapes or "").split(", ")}:
        raise ValueError(keywords)
    return family(*(float(value) for key, value in pairs if not key), **keywords)


def parse_event(text: str, schema: Schema) -> Callable[[np.ndarray], np.ndarray]:
    """Parse conditions such as `stress>150; y[2]<=0`. The event is that any value meets any."""
    label, conditions = schema.layout.y, []
    for item in text.split(";"):
        match = re.fullmatch(rf"(.+?)([<>]=?) *([-+]?{NUMBER}) *", item)
        if not match:
            raise InputError(f"--event has {item.strip()!r}; a condition looks like stress>150.")
        names = label.channel_names(schema.output_names)
        compute_mean = make_output_objective(label, names, match[1].strip(), 1)
        conditions.append((compute_mean, _COMPARISONS[match[2]], float(match[3])))

    def event(labels: np.ndarray) -> np.ndarray:
        real = np.ascontiguousarray(labels).view(labels.real.dtype)
        fractions = [mean(compare(real, limit)) for mean, compare, limit in conditions]
        return np.any(fractions, axis=0)

    return event
