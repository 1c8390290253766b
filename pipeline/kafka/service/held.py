"""The settings that a stream keeps. A restart that leaves out their flags changes nothing."""

import logging
from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from typing import Any

from driftline.pipeline.core.settings import TaskSettings

log = logging.getLogger(__name__)

_LIMITS = "max_pending_bytes", "max_state_bytes", "max_pending_rows", "max_remembered_ids"
# The fields of TaskSettings that decide what is learned from which label, and what is flagged.
HELD = (
    *("window", "default_label", "label_settle", "ignore_labels", "train_sample"),
    *_LIMITS,
    *("positive_label", "threshold", "flag_rate", "entities"),
)
# The fields of FieldMapping that say how a label message is read.
HELD_MAPPING = (
    *("label_id_field", "label_field", "label_value", "missing_label"),
    *("label_time_field", "label_time_unit", "label_time_format"),
)
_FLAGS = {"window": "--join-window", "entities": "--entity"}


def held_values(settings: TaskSettings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in HELD}


def with_held(defaults: TaskSettings, stored: TaskSettings | None, given: Mapping[str, Any]) -> TaskSettings:
    """What is given, else what is stored, else the default. Raises BadInputError if they contradict each other."""
    values = held_values(stored or defaults)
    if (
        stored and not stored.provisional_labels
    ):  # formats 1 and 2 stored their default limits as if they were given
        values |= {name: getattr(defaults, name) for name in _LIMITS}
    if (
        given.get("threshold") is not None
        or given.get("flag_rate")
        or given.get("positive_label", "") is None
    ):
        values |= {"threshold": None, "flag_rate": None}  # one replaces the other, and both need the label
    return replace(defaults, **values | dict(given))


def held_mapping(stored: Mapping[str, str], given: Mapping[str, str | None]) -> dict[str, Any]:
    """The label flags that are in force. One that is given as None is taken away."""
    replaced = {"label_value"} if given.get("label_field") else set()
    values = {name: value for name, value in stored.items() if name not in replaced} | dict(given)
    return {name: value for name, value in values.items() if value is not None}


def log_changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
    from driftline.models.inputs.texts import is_same_class  # which loads numpy, too slow for --help

    for name in {**before, **after}:
        old, new = before.get(name), after.get(name)
        if old != new and not (name in ("default_label", "positive_label") and is_same_class(old, new)):
            flag = _FLAGS.get(name, "--" + name.replace("_", "-"))
            log.warning("%s changes from %s to %s", flag, _shown(name, old), _shown(name, new))


def log_dropped_models(before: Iterable[str], after: Container[str], who: str) -> None:
    for name in before:
        if name not in after:
            log.warning(
                "%s drops the model %s, with all that it has learned: no --challenger names it.", who, name
            )


def _shown(name: str, value: Any) -> str:
    if value is None or value == ():
        return "none"
    if name == "entities":
        return ", ".join(ascii("+".join(fields)) for fields in value)
    return f"{value / 1000:.10g}s" if name in ("window", "label_settle") else ascii(value)
