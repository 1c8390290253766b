"""Reads times as milliseconds since the epoch. One with no zone is a LocalTime, which `in_zone` places.

A format is a unit of UNITS, USUAL_TEXT, or a pattern for `strptime`.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from driftline.models.errors import BadInputError
from driftline.models.inputs.values import EPOCH, LocalTime, since_epoch

TIMES = range(-62_135_596_800_000, 253_402_300_800_000)  # the years 1 to 9999, which every reader can hold
NO_TIME = TIMES.start  # of a file's record that has none
UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}  # in nanoseconds
USUAL_TEXT = "ISO 8601"  # and the other forms that can be read in only one way

# As seconds this is the year 5138, and as milliseconds 1973.
_MOST_SECONDS = 10**11
_COMPACT_DATE = re.compile(
    r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d([0-5]\d(\d{3})?)?)?)?"
)
_COMPACT_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S", 17: "%Y%m%d%H%M%S%f"}

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_CLOCK = re.compile(
    r"(?:^|[ tT:]| at )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"(?: ?(?P<half>[ap])m\b)?"
    r"(?: ?(?:(?:utc|gmt)? ?(?P<offset>[+-]\d\d(?::?\d\d)?)(?: \(?[a-z ]{2,40}\)?|\[\S+\])?"
    r"|(?P<utc>utc|gmt|ut|z)\b(?:\[\S+\])?|(?P<zone>[a-z]+(?:/[\w+-]+)+)))?",
    re.IGNORECASE,
)
_WEEKDAY = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")
_DATES = tuple(
    re.compile(pattern)
    for pattern in (
        r"(?P<year>\d{4})[-/. ](?P<month>\d\d?|[a-z]{3,})[-/. ](?P<day>\d\d?)",
        r"(?P<day>\d\d?)[-/ ](?P<month>[a-z]{3,})[-/ ,.]+(?P<year>\d{4})",
        r"(?P<month>[a-z]{3,})\.? (?P<day>\d\d?),? (?P<year>\d{4})",
    )
)


def time_zone(name: str | None) -> ZoneInfo | None:
    """Of the flag --time-zone."""
    try:
        return None if name is None else ZoneInfo(name)
    except (KeyError, OSError, ValueError):
        raise BadInputError(f"--time-zone must be a name such as Europe/Berlin, not {name!r}.") from None


def in_zone(time: int, zone: tzinfo | None, near: int) -> int:
    """Places a LocalTime. An hour comes twice when summer time ends: `near` tells which is meant."""
    if zone is None or type(time) is not LocalTime or int(time) not in TIMES:
        return int(time)
    moment = (EPOCH + timedelta(milliseconds=time)).replace(tzinfo=zone)
    first, second = since_epoch(moment), since_epoch(moment.replace(fold=1))
    return second if first < second and abs(second - near) < abs(first - near) else first


def from_parts(parts: list[int]) -> int:
    """From the year, month, day, hour, minute, second and nanosecond, as Jackson lists them. Raises ValueError."""
    if not 3 <= len(parts) <= 7 or set(map(type, parts)) != {int}:
        raise ValueError(parts)
    year, month, day, hour, minute, second, nanosecond, *_ = *parts, 0, 0, 0, 0
    try:
        return since_epoch(datetime(year, month, day, hour, minute, second, nanosecond // 1_000))
    except OverflowError as error:
        raise ValueError(parts) from error


def parse_time(value: str | float, format: str) -> int:
    """Raises ValueError unless the value is a time in this format, within TIMES."""
    try:
        if format in UNITS:
            time = _in_unit(value, UNITS[format])
        elif format == USUAL_TEXT:
            time = since_epoch(_usual_text(str(value)))
        else:
            time = since_epoch(datetime.strptime(str(value), format))
    except (OverflowError, re.error) as error:
        raise ValueError(value) from error
    if not TIMES.start <= time < TIMES.stop:
        raise ValueError(value)
    return time


def unit_by_size(number: float) -> str:
    """The unit in which an epoch time is between 1973 and 5138. Smaller numbers are seconds."""
    size = abs(number)
    return next((unit for unit, nanos in UNITS.items() if size * nanos < _MOST_SECONDS * 10**9), "ns")


def compact_format(text: str) -> str | None:
    """The pattern of a date that is written with digits alone, as 20260301 or 20260301090000 is."""
    return _COMPACT_FORMATS[len(text)] if _COMPACT_DATE.fullmatch(text) else None


def _in_unit(value: str | float, nanoseconds: int) -> int:
    if isinstance(value, int) or (isinstance(value, str) and value.isdecimal()):
        return int(value) * nanoseconds // 10**6
    return round(float(value) * (nanoseconds / 10**6))


def _usual_text(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        with suppress(ValueError):
            if text.endswith(" UTC"):
                return datetime.fromisoformat(text.replace("/", "-").removesuffix(" UTC")).replace(tzinfo=UTC)
            return datetime.fromisoformat(text.replace("/", "-"))
    return _written_out(" ".join(text[:200].split()))


def _written_out(text: str) -> datetime:
    """A date with its year first or its month in English, and a time of day before or after the year.

    03/04/2026 and zones such as CST have several meanings, so they are refused.
    """
    clock = _CLOCK.search(text)
    date = f"{text[: clock.start()]} {text[clock.end() :]}" if clock else text
    date = _WEEKDAY.sub("", " ".join(date.lower().split()).rstrip(","), count=1)
    found = next(filter(None, (pattern.fullmatch(date) for pattern in _DATES)), None)
    if found is None:
        raise ValueError(text)
    day = datetime(int(found["year"]), _month(found["month"]), int(found["day"]))
    if clock is None:
        return day
    hour = int(clock["hour"])
    if clock["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(text)
        hour = hour % 12 + 12 * (clock["half"] in "pP")
    microseconds = int((clock["fraction"] or "")[:6].ljust(6, "0"))
    minute, second = int(clock["minute"]), int(clock["second"] or 0)
    return day.replace(hour=hour, minute=minute, second=second, microsecond=microseconds, tzinfo=_zone(clock))


def _month(text: str) -> int:
    if text.isdecimal():
        return int(text)
    return next((number for number, name in enumerate(_MONTHS, 1) if name.startswith(text)), 0)


def _zone(clock: re.Match[str]) -> tzinfo | None:
    if clock["offset"]:
        return datetime.fromisoformat(f"2000-01-01T00:00{clock['offset']}").tzinfo
    try:
        return ZoneInfo(clock["zone"]) if clock["zone"] else UTC if clock["utc"] else None
    except (KeyError, OSError) as error:
        raise ValueError(clock["zone"]) from error
