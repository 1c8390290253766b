"""The flags that say where users' own records keep their ids, times, labels and features."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from driftline.pipeline.cli.options.common import bundle

if TYPE_CHECKING:
    from driftline.schemas.mapping import FieldMapping

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_UNITS = click.Choice(["s", "ms", "us", "ns"])

_MAPPING_OPTIONS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "id_field": ("FIELD", "The id: a field such as order.id, or @key.  [default: id]", {}),
    "label_id_field": ("FIELD", "The id in a label message.  [default: as --id-field]", {}),
    "label_field": ("FIELD", "The label. It is never a feature.  [default: label]", {}),
    "label_value": ("TEXT", "The label of every label message, for topics that hold one class.", {}),
    "time_field": ("FIELD", "The event time.  [default: event_time, else Kafka's timestamp]", {}),
    "label_time_field": ("FIELD", "When a label became known.  [default: likewise]", {}),
    "time_unit": ("s|ms|us|ns", "Of times that are plain numbers.  [default: ms]", {"type": _UNITS}),
    "label_time_unit": ("s|ms|us|ns", "The same for labels.  [default: as --time-unit]", {"type": _UNITS}),
    "include": ("FIELD", "Only these fields are features; * matches any text.", {"multiple": True}),
    "exclude": ("FIELD", "These fields are not features.", {"multiple": True}),
    "categorical": ("FIELD", "Numbers that are codes, not amounts.", {"multiple": True}),
    "numeric": ("FIELD", 'Numbers that are written as text, such as "12.50".', {"multiple": True}),
    "features_schema": ("FILE", "Their .avsc, with no registry.", {"multiple": True, "type": _FILE}),
    "labels_schema": ("FILE", "The same for labels.", {"multiple": True, "type": _FILE}),
}


def _mapping(**given: Any) -> "FieldMapping":
    from driftline.schemas.mapping import FieldMapping

    return FieldMapping(**given)


mapping_options = bundle(
    "mapping",
    _mapping,
    list(_MAPPING_OPTIONS),
    *(
        click.option("--" + name.replace("_", "-"), metavar=metavar, help=text, show_default=False, **more)
        for name, (metavar, text, more) in _MAPPING_OPTIONS.items()
    ),
)
