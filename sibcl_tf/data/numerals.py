"""Parses a number as programs and spreadsheets write it."""

import re
from contextlib import suppress

_REAL = r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
COMPLEX = re.compile(rf"\(?([-+]?{_REAL} ?[-+] ?|[-+]?){_REAL}(j|i|im)\)?")
# No value, or a spreadsheet's error such as #DIV/0!, #VALUE! or Err:502.
MISSING = re.compile(r"|NA|[Nn]/[Aa]|#N/A|<NA>|null|NULL|None|missing|#[A-Z/0]+[!?]|Err:\d+")
# Fortran writes D or Q for E, and no letter before an exponent of three digits.
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dDqQ](?=[-+]?\d+$)|(?<=\d)(?=[-+]\d{3}$)")
_THOUSANDS_SPACE = re.compile(r"(?<=\d)[ \xa0\u202f'’](?=\d{3}\b)")
_THOUSANDS_SEPARATOR = {".": ",", ",": "."}  # by decimal separator
_GROUPED = {
    decimal: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{separator}]\d{{3}})+([{decimal}]\d*)?")
    for decimal, separator in _THOUSANDS_SEPARATOR.items()
}


def parse_number(cell: str, decimal: str = ".") -> float | complex | None:
    """Return the value of `cell` under the `decimal` separator, or None if it is no number."""
    if cell.endswith("%"):
        value = parse_number(cell.rstrip("% \xa0\u202f"), decimal)
        return float(f"{value / 100:.15g}") if isinstance(value, float) else None
    text = _THOUSANDS_SPACE.sub("", cell.replace("−", "-"))
    if _GROUPED[decimal].fullmatch(text):
        text = text.replace(_THOUSANDS_SEPARATOR[decimal], "")
    if _THOUSANDS_SEPARATOR[decimal] in text or "_" in text:
        return None
    text = text.replace(decimal, ".")
    if COMPLEX.fullmatch(text):
        return complex(re.sub("im?", "j", text.strip("()").replace(" ", "")))
    # Without a point or a sign, text such as 3D1 or 12-345 is an identifier.
    is_fortran = re.search(r"\.|[dD][-+]", text)
    with suppress(ValueError):
        return float(_FORTRAN_EXPONENT.sub("e", text) if is_fortran else text)
    return None


def find_decimals(cell: str) -> list[str]:
    """Return the decimal separators under which `cell` is a number."""
    return [decimal for decimal in ".," if parse_number(cell, decimal) is not None]


def is_numeral(cell: str) -> bool:
    return any(parse_number(cell, decimal) is not None for decimal in ".,")


def is_text(cell: str) -> bool:
    return not (MISSING.fullmatch(cell) or is_numeral(cell))
