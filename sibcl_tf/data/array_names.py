"""What the arrays of a problem are called, and the other ways in which files spell that."""

import re
from collections.abc import Mapping, Sequence

ARRAY_NAMES = (
    "x", "y", "x_params", "y_cheap", "y_gradient", "groups",
    "x_surrogate", "y_surrogate", "x_params_surrogate",
    "x_unlabeled", "x_params_unlabeled",
    "x_test", "y_test", "x_params_test", "y_cheap_test", "y_gradient_test",
)  # fmt: skip
SETS = ("", "_surrogate", "_unlabeled", "_test")  # the suffixes of the arrays' names
EXTRA_PREFIX = "extra:"  # before the name of an array of `extra_inputs`
RESERVED_NAMES = (*ARRAY_NAMES, "params", "cheap", "out_of_fold", "lower", "upper", "outside")
# The headings of columns that say which sample a row is, or none, as pandas gives its index.
_ID_HEADING = re.compile(
    r"|(file|image|img|sample|case|run|sim|simulation|eval|job)?[ _-]?(id|name|path|number|no\.?)"
    r"|file|image|sample|case|run|simulation|index|idx|row|#|unnamed: 0",
    re.IGNORECASE,
)


def is_id(heading: str) -> bool:
    return bool(_ID_HEADING.fullmatch(heading))


def set_of(name: str) -> str:
    return next((suffix for suffix in SETS[1:] if name.endswith(suffix)), "")


def base_of(name: str) -> str:
    """The array of the labelled set that this one is like."""
    return name.removesuffix(set_of(name))


def select_extra_inputs[T](arrays: Mapping[str, T], suffix: str = "") -> dict[str, T]:
    """Return the arrays of `extra_inputs` in the set `suffix`, by the user's names."""
    extra = (name for name in arrays if name.startswith(EXTRA_PREFIX) and set_of(name) == suffix)
    return {base_of(name).removeprefix(EXTRA_PREFIX): arrays[name] for name in extra}


def normalize_name(key: str) -> str:
    """X_train, train/x and Xtrain are all x, and test_y is y_test."""
    letters = re.sub("[ _./-]", "", key.lower()).replace("labelled", "labeled")
    found = re.fullmatch(
        "(train|test|surrogate|unlabeled|)(xparams|ycheap|ygradient|groups|x|y)"
        "(train|test|surrogate|unlabeled|)",
        letters,
    )
    if not found or (found[1] and found[3]):
        return key
    base = re.sub("^([xy])(?=.)", r"\1_", found[2])
    return f"{base}_{found[1] or found[3]}".removesuffix("_train").removesuffix("_")


def is_array_name(key: str) -> bool:
    return normalize_name(key) in ARRAY_NAMES


def has_distinct_names(columns: Sequence[str]) -> bool:
    """Return True for headings such as radius and height, and False for cell0, cell1 or 400.5."""
    stems = {re.sub(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?", "", column) for column in columns}
    return 2 * len(stems) > max(len(columns), 2)
