"""Picks the features out of records, and flattens them into rows of cells."""

import logging
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from driftline.models.inputs.rows import MAX_FEATURES, Rows, category_key, feature_key
from driftline.schemas.limits import MAX_DEPTH, MAX_TEXT, BadMessageError, too_deep
from driftline.schemas.mapping import LABEL, FieldMapping, as_text

log = logging.getLogger(__name__)

_OWN_FIELD = "features"
_MAX_REMEMBERED_FIELDS = 5 * MAX_FEATURES
_ROWS_BEFORE_WARNING = 1_000


@dataclass(slots=True)
class _Field:
    """What the mapping says of one path, worked out when it is first met."""

    path: str
    name: str  # the path without a leading `features.`, so that mapping a stream renames nothing
    key: int
    flags: frozenset[str]  # those that match it or a field that holds it
    skipped: bool = False  # with all that it holds
    wanted: bool = False
    plain: bool = False  # wanted, and a number stays a number
    children: dict[str | int, "_Field"] = field(default_factory=dict)


class RowBuilder:
    """Collects one row from each record that is added, until they are taken."""

    def __init__(self, mapping: FieldMapping, envelope_fields: Iterable[str]) -> None:
        self._foreign = mapping.foreign
        self._label = mapping.label_field or LABEL
        self._envelope = {*envelope_fields, mapping.label_time_field}
        self._include = mapping.include
        self._patterns = {
            (flag, pattern): re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL)
            for flag in ("include", "exclude", "categorical", "numeric")
            for pattern in getattr(mapping, flag)
        }
        self._unmatched = dict.fromkeys(self._patterns)
        self._rows_seen = 0
        self._starts, self._keys, self._values = [0], list[int](), list[float]()
        self._forget_fields()

    def add(self, record: dict[str, Any]) -> None:
        """Adds a whole row, or raises and adds nothing."""
        if self._remembered > _MAX_REMEMBERED_FIELDS:
            self._forget_fields()
        try:
            if self._foreign:
                self._walk(record, self._root, 1)
            elif type(features := record.get(_OWN_FIELD)) in (dict, list):
                self._walk(features, self._own, 2)
            else:
                detail = "no map or list in 'features': for records of your own, set --id-field or --include"
                raise BadMessageError("invalid", detail)
        except BadMessageError:
            del self._keys[self._starts[-1] :], self._values[self._starts[-1] :]
            raise
        self._starts.append(len(self._keys))

    def take(self) -> Rows:
        keys, values = np.array(self._keys, np.uint64), np.array(self._values, np.float64)
        rows = Rows(np.array(self._starts, np.int64), keys, values)
        self._starts, self._keys, self._values = [0], [], []
        self._rows_seen += len(rows)
        if self._rows_seen >= _ROWS_BEFORE_WARNING:
            for flag, pattern in self._unmatched:
                log.warning("--%s %s matched no field in %d messages", flag, pattern, self._rows_seen)
            self._unmatched.clear()
        return rows

    def _walk(self, node: Any, parent: _Field, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise too_deep()
        keys, values, known = self._keys, self._values, parent.children
        for name, value in node.items() if type(node) is dict else enumerate(node):
            child = known.get(name) or self._meet(parent, name)
            kind = type(value)
            if (kind is float or kind is int) and child.plain:
                keys.append(child.key)
                values.append(value)
            elif kind is dict or kind is list:
                if not child.skipped:
                    self._walk(value, child, depth + 1)
            elif child.wanted and value is not None:
                self._add_other(child, value)
        if len(keys) - self._starts[-1] > MAX_FEATURES:
            raise _too_many()

    def _add_other(self, feature: _Field, value: Any) -> None:
        if type(value) is str and "numeric" in feature.flags:
            try:
                value = float(value.strip() or "nan")
            except ValueError:
                detail = f"{feature.path!a} is --numeric, but holds {value[:40]!a}"
                raise BadMessageError("invalid", detail) from None
        if type(value) is float and not math.isfinite(value):
            return
        if type(value) in (str, bytes) or "categorical" in feature.flags:
            self._keys.append(category_key(feature.name, value if type(value) is str else as_text(value)))
            self._values.append(1.0)
        else:
            self._keys.append(feature.key)
            self._values.append(value)

    def _meet(self, parent: _Field, step: str | int) -> _Field:
        self._remembered += 1
        # `add` forgets at half of this, so the rest came from one message.
        if self._remembered > 2 * _MAX_REMEMBERED_FIELDS or len(self._keys) - self._starts[-1] > MAX_FEATURES:
            raise _too_many()
        path = f"{parent.path}.{step}" if parent is not self._root else str(step)
        name = path.removeprefix(f"{_OWN_FIELD}.")
        if len(name) > MAX_TEXT:
            raise BadMessageError("over_limit", f"a field's name has more than {MAX_TEXT} characters")
        flags = parent.flags
        for (flag, text), pattern in self._patterns.items():
            if pattern.fullmatch(path) or pattern.fullmatch(name):
                flags |= {flag}
                self._unmatched.pop((flag, text), None)
        skipped = "exclude" in flags or self._label in (path, name) or path in self._envelope
        wanted = not skipped and (not self._include or "include" in flags)
        skipped = skipped or not (wanted or self._leads_to_included(path, name))
        plain = wanted and "categorical" not in flags
        child = parent.children[step] = _Field(path, name, feature_key(name), flags, skipped, wanted, plain)
        return child

    def _leads_to_included(self, path: str, name: str) -> bool:
        """Whether a field inside this one could be included. What cannot is never looked at."""
        return path == _OWN_FIELD or any(
            start.startswith(inside) or (star and inside.startswith(start))
            for start, star, _ in (pattern.partition("*") for pattern in self._include)
            for inside in (f"{path}.", f"{name}.")
        )

    def _forget_fields(self) -> None:
        self._remembered = 0
        self._root = _Field("", "", 0, frozenset())
        self._own = self._meet(self._root, _OWN_FIELD)


def _too_many() -> BadMessageError:
    return BadMessageError("over_limit", f"more than {MAX_FEATURES} features: use --include or --exclude")
