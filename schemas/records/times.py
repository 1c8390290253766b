"""Reads times as milliseconds since the epoch. One with no zone is a LocalTime, which `in_zone` places.

A format is a unit of UNITS, USUAL_TEXT, or a pattern for `strptime`.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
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

_CLOCK = re.compile(
    r"(?:^|[ tT:]| at )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"(?: ?(?P<half>[ap])m\b)?"
    r"(?: ?(?:(?:utc|gmt)? ?(?P<offset>[+-]\d\d(?::?\d\d)?)(?: \(?[a-z ]{2,40}\)?|\[\S+\])?"
    r"|(?P<utc>utc|gmt|ut|z)\b(?:\[\S+\])?|(?P<zone>[a-z]+(?:/[\w+-]+)+)))?",
    re.IGNORECASE,
)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]* ")
_DATES = ("%Y %m %d", "%Y %b %d", "%Y %B %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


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
    if not 3 <= len(parts) <= 7 or not all(type(part) is int and 0 <= part < 10**9 for part in parts):
        raise ValueError(parts)
    year, month, day, hour, minute, second, nanosecond, *_ = *parts, 0, 0, 0, 0
    return since_epoch(datetime(year, month, day, hour, minute, second, nanosecond // 1_000))


def parse_time(value: str | float, format: str) -> int:
    """Raises ValueError unless the value is a time in this format, within TIMES."""
    try:
        if format in UNITS and (isinstance(value, int) or str(value).isdecimal()):
            time = int(value) * UNITS[format] // 10**6
        elif format in UNITS:
            time = round(float(value) * (UNITS[format] / 10**6))
        elif format == USUAL_TEXT:
            time = since_epoch(_usual_text(str(value)))
        else:
            time = since_epoch(datetime.strptime(str(value), format))
    except (KeyError, OSError, OverflowError, re.error) as error:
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


def _usual_text(text: str) -> datetime:
    """ISO 8601, or a date with its year first or its month in English, and a time of day before or after the year.

    03/04/2026 and zones such as CST have several meanings, so they are refused.
    """
    with suppress(ValueError):
        return datetime.fromisoformat(text.replace("/", "-").replace(" UTC", "Z"))
    text = " ".join(text[:200].split())
    if (clock := _CLOCK.search(text)) is None:
        return _date(text)
    hour, zone = int(clock["hour"]), ZoneInfo(clock["zone"]) if clock["zone"] else clock["utc"] and UTC
    if clock["half"]:  # an hour that a 12-hour clock lacks is refused below
        hour = hour % 12 + 12 * (clock["half"] in "pP") if 1 <= hour <= 12 else 99
    time = f"{hour:02}:{clock['minute']}:{clock['second'] or '00'}.{clock['fraction'] or 0}{clock['offset'] or ''}"
    moment = datetime.fromisoformat(f"{_date(text.replace(clock[0], ' ')).date()}T{time}")
    return moment.replace(tzinfo=zone) if zone else moment


@lru_cache(maxsize=1_024)
def _date(text: str) -> datetime:
    words = _WEEKDAY.sub("", " ".join(re.findall(r"[^-/., ]+", text.lower()))).replace("sept ", "sep ")
    for pattern in _DATES:
        with suppress(ValueError):
            return datetime.strptime(words, pattern)
    raise ValueError(text)
