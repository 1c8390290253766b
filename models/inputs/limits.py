"""What a record may hold, and the error for one that cannot be used."""

from typing import Any

MAX_DEPTH = 32
MAX_FIELDS = 50_000  # that are looked at in one record, whether or not they have values
MAX_TEXT = 1_000  # characters in an id, a label or a feature's name


class BadRecordError(Exception):
    """`reason` is the kind of fault, as a dead letter gives it. `detail` is the cause, for people."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail


def too_deep() -> BadRecordError:
    return BadRecordError("over_limit", f"nested more than {MAX_DEPTH} levels deep")


def shown(value: Any) -> str:
    """A value from a record, short and safe to print."""
    if isinstance(value, dict | list):
        return "a record" if isinstance(value, dict) else "a list"
    return "null" if value is None else ascii(value)[:60]
