"""The failures that the command line reports in one line, without a traceback."""

from collections.abc import Collection


class InputError(ValueError):
    """A flag, file or array that cannot be used. The message names the cause and the value."""

    def __init__(self, message: str):
        super().__init__(message)


class NumericalError(ArithmeticError):
    """A solver that did not converge, or a loss or prediction that is not finite."""


def check_choice(flag: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise InputError(f"Unknown --{flag}={value}; choose from {', '.join(map(str, choices))}.")


def summarize_error(error: BaseException) -> str:
    """Return the first sentence of the innermost cause of a library's `error`, on one line."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return " ".join(str(error).split()).partition(". ")[0].rstrip(".")[:200]
