"""Reads the event times of one input."""

import logging
import re
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from itertools import repeat
from typing import Any

import numpy as np

from driftline.models.inputs.limits import BadRecordError, shown
from driftline.models.inputs.texts import is_blank
from driftline.models.inputs.values import DAY, LocalTime, Milliseconds, as_text, since_epoch
from driftline.models.numeric.arrays import Ints
from driftline.schemas.mapping.settings import FieldMapping
from driftline.schemas.records import times
from driftline.schemas.records.paths import ABSENT
from driftline.schemas.records.table import Column, as_list
from driftline.schemas.records.times import NO_TIME, TIMES, UNITS, USUAL_TEXT, parse_time

log = logging.getLogger(__name__)

_NUMBER = re.compile(r"-?\d{1,30}(\.\d*)?([eE][+-]?\d+)?")
_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_IN_UTC = re.compile(rb"0000-00-00[T ]00:00:00(\.0{1,9})?Z?")  # or with no zone
_PLAINLY_MILLISECONDS = range(10**12, 10**13)  # 2001 to 2286
# Once dates such as 20260301 outnumber other numbers of their length by this many, those others are wrong dates.
_DATES_THAT_DECIDE = 3
_SUSPICIOUSLY_EARLY = range(1, 315_532_800_000)  # 1970 to 1980


class EventTimes:
    """`flag` is how the input's flags start. Labels need not fit a pattern that was given for the rows.

    Without a unit, a number's size gives it. Driftline's own messages are in milliseconds, unless another unit
    puts the time within a day of the Kafka timestamp.
    """

    def __init__(self, mapping: FieldMapping, flag: str) -> None:
        shared = mapping.time_format or mapping.time_unit
        own = shared if flag == "--" else mapping.label_time_format or mapping.label_time_unit
        format = own or shared
        self._unit, self._pattern = format if format in UNITS else None, None if format in UNITS else format
        self._is_strict, self._own_messages, self._flag = bool(own), not mapping.foreign, flag
        self._zone, self._previous, self._has_warned = times.time_zone(mapping.time_zone), TIMES.start, False
        self._lead_of_counts = Counter[int]()  # by their digits: numbers that were no date, less the dates

    def usual(self, column: Column) -> Ints | None:
        """What `read` gives for each, if all are of one kind and valid, as in the commonest batches."""
        if isinstance(column, np.ndarray):  # a file's
            return if_within(np.where(np.isnat(column), NO_TIME, column.view(np.int64)), TIMES)
        kinds = set(map(type, values := as_list(column)))
        with suppress(BadRecordError, OverflowError, ValueError):
            if kinds == {int} and self._unit in (None, "ms") and not self._pattern:
                return if_within(values, _PLAINLY_MILLISECONDS)
            if kinds == {Milliseconds} or (kinds == {LocalTime} and not self._zone):
                return if_within(values, TIMES)
            if kinds == {str} and not self._zone:
                if not self._pattern and (found := _from_iso(values)) is not None:
                    return if_within(found, TIMES)
                if not self._own_messages:
                    known = {text: self.read(text, NO_TIME) for text in dict.fromkeys(values)}
                    return if_within(list(map(known.__getitem__, values)), TIMES[1:])
        return None

    def read(self, value: Any, timestamp: int) -> int:
        """`timestamp` is Kafka's, or NO_TIME for a record of a file."""
        if value is ABSENT or is_blank(value):
            value = Milliseconds(timestamp)
        elif not isinstance(value, Milliseconds):
            value = self._parse(as_text(value) if type(value) is bytes else value, timestamp)
        near = self._previous if timestamp == NO_TIME else timestamp
        time = self._previous = times.in_zone(value, self._zone, near)
        if time not in TIMES:
            raise BadRecordError("invalid", "the event time is outside the years 1 to 9999")
        return time

    def _parse(self, value: Any, timestamp: int) -> int:
        value = value.strip() if type(value) is str else value
        is_scalar = type(value) in (str, int, float)
        if self._pattern and is_scalar:
            with suppress(ValueError):
                return parse_time(as_text(value), self._pattern)
        with suppress(ValueError):
            if type(value) is list:
                return times.from_parts(value)
            if is_scalar and not (self._pattern and self._is_strict):
                if type(value) is str and not _NUMBER.fullmatch(value):
                    return parse_time(value, USUAL_TEXT)
                return parse_time(value, self._unit) if self._unit else self._guess(value, timestamp)
        wanted = f"in the format {self._pattern!r}" if self._pattern else "ISO 8601 text or an epoch time"
        remedy = f"check {self._flag}time-format and {self._flag}time-unit"
        detail = f"the event time is {shown(value)}, not {wanted} of the years 1 to 9999: {remedy}"
        raise BadRecordError("invalid", detail)

    def _guess(self, number: str | float, timestamp: int) -> int:
        unit = times.unit_by_size(float(number))
        if self._own_messages:
            with suppress(ValueError):
                if abs((time := parse_time(number, unit)) - timestamp) <= DAY:
                    return time
            return parse_time(number, "ms")
        # A counter passes 20260301 too, but most of its values are no dates.
        text = as_text(number)
        pattern, lead = times.compact_format(text), self._lead_of_counts[len(text)]
        self._lead_of_counts[len(text)] += -1 if pattern else 1
        if pattern and lead <= 0:
            return parse_time(text, pattern)
        if lead <= -_DATES_THAT_DECIDE:
            raise ValueError(number)
        time = parse_time(number, unit)
        if time in _SUSPICIOUSLY_EARLY and not self._has_warned:
            self._has_warned = True
            moment = datetime.fromtimestamp(time / 1000, UTC).isoformat(timespec="seconds")
            found = f"The event time {shown(number)} is read as an epoch time in {unit}, which gives {moment}"
            log.warning("%s. If that is wrong, set %stime-unit or %stime-format.", found, *[self._flag] * 2)
        return time


def _from_iso(texts: list[str]) -> list[int] | Ints | None:
    """If all start as ISO 8601 does. Raises ValueError."""
    forms = set(lines := "\n".join(texts).encode().translate(_ZEROS).split(b"\n"))
    if len(lines) == len(texts) and all(map(_IN_UTC.fullmatch, forms)):  # numpy reads no other zone
        return np.array(list(map(str.removesuffix, texts, repeat("Z"))), "datetime64[ms]").view(np.int64)
    are_iso = all(form[7:8] == b"-" for form in forms)
    return list(map(since_epoch, map(datetime.fromisoformat, texts))) if are_iso else None


def if_within(values: list[int] | Ints, allowed: range) -> Ints | None:
    array = np.asarray(values, np.int64)
    if len(array) and not allowed.start <= array[array.argmin()] <= array[array.argmax()] < allowed.stop:
        return None
    return array
