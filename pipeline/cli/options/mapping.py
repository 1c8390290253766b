"""The flags that say where users' own records keep their ids, times, labels and features."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from driftline.pipeline.cli.options.common import Decorator, OrEmpty, bundle

if TYPE_CHECKING:
    from driftline.schemas.mapping import FieldMapping

_UNIT = {"type": OrEmpty(click.Choice(["s", "ms", "us", "ns"]))}
_MANY = {"multiple": True}
_FILES = {"multiple": True, "type": click.Path(exists=True, dir_okay=False, path_type=Path)}

_MAPPING_OPTIONS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "id_field": (
        "FIELD",
        "The id: a path such as order.id, @key, @key:int or @header.NAME.  [default: id]",
        {},
    ),
    "label_id_field": ("FIELD", "The id in a label message.  [default: as --id-field]", {}),
    "label_field": ("FIELD", "The label. It is never a feature.  [default: label]", {}),
    "label_value": ("TEXT", "The label of every label message, for topics that hold one class.", {}),
    "missing_label": ("TEXT", "The label of a label message that lacks the field.", {}),
    "time_field": ("FIELD", "The event time.  [default: event_time, else Kafka's timestamp]", {}),
    "label_time_field": ("FIELD", "When a label became known.  [default: likewise]", {}),
    "time_unit": ("s|ms|us|ns", "Of times that are plain numbers.  [default: by their size]", _UNIT),
    "label_time_unit": ("s|ms|us|ns", "The same for labels.  [default: as --time-unit]", _UNIT),
    "time_format": ("PATTERN", "Of times in an unusual form, such as '%d/%m/%Y %H:%M'.", {}),
    "label_time_format": ("PATTERN", "The same for labels.  [default: as --time-format]", {}),
    "time_zone": ("NAME", "Of times that have no zone, such as Europe/Berlin.  [default: UTC]", {}),
    "include": ("FIELD", "Only these fields are features; * matches any text.", _MANY),
    "exclude": ("FIELD", "These fields are not features.", _MANY),
    "categorical": ("FIELD", "Numbers that are codes, not amounts.", _MANY),
    "numeric": ("FIELD", 'Numbers that are written as text, such as "12.50".', _MANY),
    "pass_through": ("FIELD", "Copy this field into each prediction's context. Repeatable.", _MANY),
    "features_schema": ("FILE", "The features' .avsc, .proto or descriptor set, with no registry.", _FILES),
    "labels_schema": ("FILE", "The same for labels.", _FILES),
    "features_message": ("NAME", "The features' type in a Protobuf file.  [default: the first]", {}),
    "labels_message": ("NAME", "The same for labels.", {}),
}


def _mapping(**given: Any) -> "FieldMapping":
    from driftline.schemas.mapping import FieldMapping

    # An empty value is none, which takes away what a stream has stored.
    return FieldMapping(**{name: value for name, value in given.items() if value != ""})


def mapping_options_without(*left_out: str) -> Decorator:
    """The flags, passed as `mapping: FieldMapping`, for a command that has some of these names already."""
    options = (
        click.option("--" + name.replace("_", "-"), metavar=metavar, help=text, show_default=False, **more)
        for name, (metavar, text, more) in _MAPPING_OPTIONS.items()
        if name not in left_out
    )
    return bundle("mapping", _mapping, *options, title="Your records")


mapping_options = mapping_options_without()
