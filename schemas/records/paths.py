"""Finds the value at a dotted path, such as `card.country` or `items.0.price`."""

from typing import Any

from driftline.schemas.records.connect import PAYLOAD

ABSENT = object()


class Renamed(str):
    """The name of a field that its schema says has had others."""

    aliases: tuple[str, ...]


def names_of(step: Any) -> tuple[str, ...]:
    """A field's names, the oldest first."""
    return (*step.aliases, str(step)) if type(step) is Renamed else (str(step),)


def find(record: Any, path: str) -> Any:
    """The value, or ABSENT. What lies inside a null is null."""
    steps = steps_to(record, path)
    if steps is None:
        return ABSENT
    for step in steps:
        record = record[step]
    return record


def steps_to(node: Any, path: str) -> list[Any] | None:
    """The keys and positions that lead to a path's value, or to a null on the way. None if it is absent.

    A field's own name may hold dots. In a Connect envelope, a leading `payload.` may be left out.
    """
    if isinstance(node, list):
        head, dot, rest = path.partition(".")
        if not (head.isdecimal() and len(head) < 10 and int(head) < len(node)):
            return None
        return _then(int(head), steps_to(node[int(head)], rest) if dot else [])
    if not isinstance(node, dict):
        return [] if node is None else None
    if path in node:
        return [path]
    if PAYLOAD in node:
        if path == "payload":
            return [PAYLOAD]
        inside = steps_to(node[PAYLOAD], path.removeprefix("payload."))
        return _then(PAYLOAD, steps_to(node[PAYLOAD], path) if inside is None else inside)
    head, dot, rest = path.partition(".")
    while dot and head not in node:
        more, dot, rest = rest.partition(".")
        head += f".{more}"
    if dot:
        return _then(head, steps_to(node[head], rest))
    head, dot, rest = path.partition(".")
    for name in node if Renamed in map(type, node) else ():
        if head in names_of(name):
            return _then(name, steps_to(node[name], rest) if dot else [])
    return None


def _then(step: Any, rest: list[Any] | None) -> list[Any] | None:
    return None if rest is None else [step, *rest]
