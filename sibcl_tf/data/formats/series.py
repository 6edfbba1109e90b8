"""Entries that are one sample each: finds them by their numbers, and pairs them by their names."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from sibcl_tf.data.formats.catalog import Catalog
from sibcl_tf.data.formats.joining import stack_samples
from sibcl_tf.data.sample_axis import MIN_LABELS

type Series = dict[str, str]  # the name of each sample, in order, and its key


def sort_naturally(names: Iterable[str]) -> list[str]:
    """Puts sample_2 before sample_10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda run: run[0].zfill(20), name))


def find_sample_numbers(names: Sequence[str]) -> list[int]:
    """The number that tells each name from the others, or [] if there is no such number."""
    runs = [re.findall(r"\d+", name) for name in names]
    for position in (-1, 0):
        numbers = [int(found[position]) for found in runs if found]
        if len(set(numbers)) == len(names):
            return numbers
    return []


def find_series(keys: Iterable[str], top_name: str = "") -> dict[str, Series]:
    """Names each series by its path without the numbered part.

    So x/0, x/sample_0 and run_0/x all begin the series x. Series that lie side by side, as x_0
    and y_0 do, keep what is left of that part. A lone one at the top is called `top_name`.
    """
    found: dict[tuple[str, str, str], Series] = defaultdict(dict)
    siblings = defaultdict(set)
    for key in keys:
        parts = key.split("/")
        for depth, part in enumerate(parts):
            parent, rest = "/".join(parts[:depth]), "/".join(parts[depth + 1 :])
            siblings[parent].add(part)
            stem = re.sub(r"[ _.-]*\d+", "", part)
            if stem != part:
                found[parent, stem.strip(" _.-"), rest][part] = key
    # A few numbered entries among others, such as u1 and u2, are arrays in their own right.
    found = {
        location: members
        for location, members in found.items()
        if len(members) >= min(MIN_LABELS, len(siblings[location[0]]))
    }
    series_counts = Counter((parent, rest) for parent, _, rest in found)
    series = {}
    for (parent, stem, rest), members in found.items():
        name = (_join_path(parent, rest) or top_name) if series_counts[parent, rest] == 1 else ""
        if name := name or _join_path(parent, stem if len(members) >= MIN_LABELS else "", rest):
            series[name] = {sample: members[sample] for sample in sort_naturally(members)}
    return series


def add_series(catalog: Catalog, series: Mapping[str, Series]) -> Catalog:
    for name, members in series.items():
        if name not in catalog:
            catalog[name] = partial(stack_samples, {s: catalog[key] for s, key in members.items()})
            catalog.origins[name] = tuple(members.values())
            catalog.unlisted |= set(members.values()) if len(members) > 1 else {name}
    return catalog


def _join_path(*parts: str) -> str:
    return "/".join(filter(None, parts))
