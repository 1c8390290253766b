"""Parses numbers and missing values in the forms that spreadsheets and people write."""

import re
from collections.abc import Iterable
from contextlib import suppress

from driftline.models.errors import BadInputError
from driftline.models.inputs.rows import BLANKS
from driftline.pipeline.datasets.readers.table import shown

# How a file that has no types writes a null. NA is not always one: among codes it is Namibia or North America.
NULLS = BLANKS | {"N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"}
MISSING = NULLS | {"NA"}
# Among numbers these mean "missing" too, in any case. Among words they could be categories.
NO_NUMBER = frozenset({text.lower() for text in MISSING} | {"none", "nil", "-", "--", "–", "—", "."})
# What exports put for the time of a label that never came.
NEVER = frozenset({"-1", "0000-00-00", "0000-00-00 00:00:00", "NaT", "None", "-"})
may_mean_never = re.compile(r"(0|-\d+)([.,]0+)?|(0001|1900|1970)-01-01.*|9999-.*").fullmatch
BOOLEANS = {"true": 1.0, "false": 0.0}
LETTERS = {"t": 1.0, "f": 0.0}  # PostgreSQL's booleans
# Rules out most words at once: text that does not match is neither a number, nor a boolean, nor missing.
MAY_BE_NUMBER = r"(?i)^([^a-z]*|[^a-z]+e[^a-z]+|\W*(inf|infinity|true|false|n|n/?a|nan|nil|none|null)\W*)$"

_ENOUGH_VOTES = 1000
_SPACES = " \u00a0\u202f'’"
_PARENTHESISED = re.compile(r"\s*([$€£¥]?)\s?\((?=[^()]*\d)([^()]*)\)\s*")  # an accountant's negative number
_FORMATTED = {
    mark: re.compile(
        rf"(?P<before>[+-]?)[$€£¥]?\s?(?P<sign>[+-]?)"
        rf"(?P<whole>\d+|[1-9]\d{{0,2}}(?:[{_SPACES}{grouping}]\d{{3}})+)"
        rf"(?:[{mark or '.'}](?P<fraction>\d+))?\s?(?P<unit>[%$€£¥]?)"
    )
    for mark, grouping in ((".", ","), (",", "."), (None, ""))
}


def parse_number(text: str, decimal: str | None) -> float | None:
    """Reads 1e-3, 1,234.5, $5, 12% and (7). While the decimal mark is unknown, a comma is never guessed at."""
    text = text.replace("−", "-")
    if negative := _PARENTHESISED.fullmatch(text):
        text = f"-{negative[1]}{negative[2]}"
    if "_" not in text and not (decimal == "," and "." in text):
        with suppress(ValueError):
            return float(text.replace(",", ".") if decimal == "," else text)
    match = _FORMATTED[decimal].fullmatch(text.strip())
    if match is None or (match["before"] and match["sign"]):
        return None
    digits = "".join(filter(str.isdigit, match["whole"]))
    exponent = "e-2" if match["unit"] == "%" else ""
    return float(f"{match['before']}{match['sign']}{digits}.{match['fraction'] or 0}{exponent}")


def is_number(text: str) -> bool:
    """With either decimal mark."""
    return parse_number(text, ".") is not None or parse_number(text, ",") is not None


def find_decimal_mark(cells: Iterable[tuple[int, str]], delimiter: str) -> str | None:
    """The decimal mark with which more of these (line, cell) pairs parse. Cells such as 1,234 fit both."""
    votes = {".": 0, ",": 0}
    ambiguous = None
    for line, cell in cells:
        if "." not in cell and "," not in cell:
            continue
        marks = [mark for mark in votes if parse_number(cell, mark) is not None]
        if len(marks) == 1:
            votes[marks[0]] += 1
            if votes[marks[0]] == _ENOUGH_VOTES:
                break
        elif marks and ("," in cell or delimiter == ";"):
            ambiguous = ambiguous or (line, cell)
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    if ambiguous:
        raise BadInputError(
            f"line {ambiguous[0]}: the mark in {shown(ambiguous[1].strip())} could set off decimals or "
            "thousands. Give --decimal . or --decimal , to settle it."
        )
    return None
