"""Flattens nested records. What the selection says of each path is worked out once, and kept in a tree."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from driftline.models.inputs.booleans import MARKS
from driftline.models.inputs.limits import MAX_DEPTH, MAX_FIELDS, MAX_TEXT, BadRecordError, too_deep
from driftline.models.inputs.rows import MAX_FEATURES, feature_key, first_item
from driftline.models.inputs.selection import OWN_FIELD, PATTERN_FLAGS, FeatureSelection, compiled
from driftline.models.inputs.texts import code_text
from driftline.models.inputs.words import items_of
from driftline.schemas.records.connect import PAYLOAD
from driftline.schemas.records.paths import names_of

_MAX_REMEMBERED = 5 * MAX_FEATURES  # fields and texts
_MAX_PATHS = 16
_TEXTS, _CODES = frozenset({str}), frozenset({str, int, float})
_ANY_LISTS_ITEM = re.compile(r"\*.*\.\d+$")


@dataclass(slots=True, eq=False)
class Field:
    path: str
    name: str  # the feature's: its path, without a leading `features.` or an envelope's `payload.`
    key: int
    flags: frozenset[str] = frozenset()  # those that match it or a field that holds it
    is_feature: bool = False
    is_skipped: bool = False  # with all that it holds
    in_envelope: bool = False
    paths: tuple[str, ...] = ()  # by each name that it has had, the oldest first
    aliases: tuple[str, ...] = ()  # the other names by which a model may know it
    may_be_set: bool = False  # if not, a list in it is read by position
    is_code: bool = False  # whether --categorical covers it
    is_watched: bool = True  # whether its texts are still looked at, for the warnings
    has_numbers: bool = False  # since its last text
    cells: dict[str, Any] = field(default_factory=dict)  # of its first texts
    children: dict[Any, "Field"] = field(default_factory=dict)

    @property
    def item_types(self) -> frozenset[type]:
        """A list that has only these, and nulls, is a set."""
        return _CODES if self.is_code else _TEXTS

    def holds_set(self, value: Any) -> bool:
        if not self.may_be_set or type(value) is not list:
            return False
        return set() < set(map(type, value)) - {type(None)} <= self.item_types

    def items(self, value: list[Any]) -> Sequence[str | None]:
        items = items_of(value)
        if not self.is_code:
            return items
        return [None if item is None or item != item else code_text(item) for item in items]


class FieldTree:
    """The limits on a record's size guard a service. A Python caller's own rows need none."""

    def __init__(self, selection: FeatureSelection, has_limits: bool = True) -> None:
        self._selection, self.has_limits = selection, has_limits
        self._patterns = [(flag, text) for flag in PATTERN_FLAGS for text in getattr(selection, flag)]
        self.unmatched = dict.fromkeys(self._patterns)  # the patterns that have matched no field yet
        self.numeric: set[str] = set()  # the first features that --numeric has matched
        self.root = Field("", "", 0)
        self._remembered = self._visited = 0

    def flatten(self, record: dict[Any, Any] | list[Any]) -> dict[str, Any]:
        """Each selected value by its dotted path, nulls included. Raises BadRecordError."""
        return {leaf.path: value for leaf, value in self.leaves(record, self.root, 1)}

    def start(self, own_messages: bool) -> tuple[Field, int]:
        """The field that holds a record's features, and its depth."""
        return (self.child(self.root, OWN_FIELD), 2) if own_messages else (self.root, 1)

    def leaves(self, node: Any, parent: Field, depth: int) -> list[tuple[Field, Any]]:
        """The selected values and sets in a dict or a list, which is the value of `parent`."""
        self._visited = 0
        found: list[tuple[Field, Any]] = []
        self._add_leaves(found, node, parent, depth)
        return found

    def _add_leaves(self, found: list[tuple[Field, Any]], node: Any, parent: Field, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise too_deep()
        self._visited += len(node)
        if self._visited > MAX_FIELDS and self.has_limits:  # nulls are no features, but each takes time
            raise BadRecordError("over_limit", f"more than {MAX_FIELDS} fields and list items")
        known = parent.children
        for step, value in node.items() if type(node) is dict else enumerate(node):
            child = known.get(step) or self.child(parent, step)
            if (kind := type(value)) is dict or (kind is list and not child.holds_set(value)):
                if not child.is_skipped:
                    self._add_leaves(found, value, child, depth + 1)
            elif child.is_feature:
                found.append((child, value))

    def child(self, parent: Field, step: Any) -> Field:
        if known := parent.children.get(step):
            return known
        self.make_room()
        child = parent.children[step] = self._describe(parent, step)
        return child

    def make_room(self) -> None:
        """Call it before a field or a text is remembered, so that those that never repeat do not fill the memory."""
        self._remembered += 1
        if self._remembered > _MAX_REMEMBERED:
            self._forget(self.root)
            self._remembered = 0

    def _forget(self, parent: Field) -> None:
        for child in parent.children.values():
            self._forget(child)
        parent.children.clear()
        parent.cells.clear()

    def _describe(self, parent: Field, step: Any) -> Field:
        selection, in_envelope = self._selection, parent.in_envelope or step is PAYLOAD
        prefixes = [""] if parent is self.root else [f"{path}." for path in parent.paths]
        steps = ("payload",) if step is PAYLOAD else names_of(step)
        paths = tuple(prefix + name for prefix in prefixes for name in steps)
        paths = paths[:-1][:_MAX_PATHS] + paths[-1:]
        inner = [path.removeprefix("payload.") for path in paths] if in_envelope else paths
        *aliases, name = short = [path.removeprefix(f"{OWN_FIELD}.") for path in inner]
        if len(name) > MAX_TEXT and self.has_limits:
            raise BadRecordError("over_limit", f"a field's name has more than {MAX_TEXT} characters")
        spellings, flags = {*paths, *inner, *short}, parent.flags
        for flag, text in self._patterns:
            if any(map(compiled(text).fullmatch, spellings)):
                flags |= {flag}
                self.unmatched.pop((flag, text), None)
        if "numeric" in flags and len(self.numeric) < MAX_FEATURES:
            self.numeric.add(name)
        is_reserved = selection.label in spellings or not {*paths, *inner}.isdisjoint(selection.reserved)
        is_skipped = "exclude" in flags or is_reserved
        is_feature = not is_skipped and (not selection.include or "include" in flags)
        is_skipped = is_skipped or not (is_feature or step is PAYLOAD or self._leads_to_included(spellings))
        # Earlier releases kept the whole path of a field in an envelope, and of a library's column `features.x`.
        had_whole_path = in_envelope or steps[-1].startswith(f"{OWN_FIELD}.")
        others = (*reversed(aliases), *(paths if had_whole_path else ()))
        may_be_set = is_feature and "numeric" not in flags and not self._names_items(spellings)
        roles, is_code = (is_feature, is_skipped, in_envelope), "categorical" in flags
        return Field(paths[-1], name, feature_key(name), flags, *roles, paths, others, may_be_set, is_code)

    def _names_items(self, spellings: set[str]) -> bool:
        """Whether the positions in a list here have a meaning: a flag names one, or it is a row of features."""
        selection, inside = self._selection, tuple(f"{spelling}." for spelling in spellings)
        named = (*(text for _, text in self._patterns), *selection.reserved, selection.label or "")
        return OWN_FIELD in spellings or any(
            one.startswith(inside) or _ANY_LISTS_ITEM.search(one) for one in named
        )

    def _leads_to_included(self, spellings: set[str]) -> bool:
        """Whether a field inside this one could be included. What cannot is never looked at."""
        return OWN_FIELD in spellings or any(
            start.startswith(inside) or (star and inside.startswith(start))
            for start, star, _ in (pattern.partition("*") for pattern in self._selection.include)
            for inside in (f"{spelling}." for spelling in spellings)
        )


def names_and_aliases(
    features: Iterable[Field], sets: Iterable[Field], texts: Iterable[tuple[Field, Any]]
) -> tuple[dict[int, str], dict[int, tuple[str, ...]]]:
    """`Rows.names` and `Rows.aliases`. Those of `texts` that are booleans give marks."""
    distinct = dict.fromkeys(features)
    aliases = {one.key: one.aliases for one in distinct if one.aliases}
    aliases |= {
        one.key: (*one.aliases, MARKS[text]) for one, text in texts if text in MARKS and not one.is_code
    }
    for one in dict.fromkeys(sets):
        distinct[one], aliases[one.key] = None, (*one.aliases, *map(first_item, (one.name, *one.aliases)))
    return {one.key: one.name for one in distinct}, aliases
