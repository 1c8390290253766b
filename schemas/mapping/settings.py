"""The flags that say where a user's records keep their ids, times, labels and features."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from driftline.models.errors import BadInputError
from driftline.models.inputs.limits import MAX_TEXT
from driftline.models.inputs.selection import LABEL, FeatureSelection
from driftline.models.inputs.texts import is_blank
from driftline.schemas.records.times import UNITS, parse_time, time_zone

ID = "id"
EVENT_TIME = "event_time"


@dataclass(frozen=True, slots=True)
class FieldMapping:
    """Each field is the flag of the same name, unless it says otherwise. A file's id or time is "" if it has none."""

    id_field: str | None = None
    label_id_field: str | None = None
    label_field: str | None = None
    label_value: str | None = None
    missing_label: str | None = None
    time_field: str | None = None
    label_time_field: str | None = None
    time_unit: str | None = None
    label_time_unit: str | None = None
    time_format: str | None = None
    label_time_format: str | None = None
    time_zone: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    pass_through: tuple[str, ...] = ()
    features_schema: tuple[Path, ...] = ()
    labels_schema: tuple[Path, ...] = ()
    features_message: str | None = None
    labels_message: str | None = None
    target: str = "class"  # or "number": what a label is
    entity_fields: tuple[str, ...] = ()  # which are categories, in Driftline's own messages too
    learned_codes: tuple[str, ...] = ()  # likewise, unless --numeric names them: the model knows them so
    stored_selection: FeatureSelection | None = None  # a model file's, in place of the flags for features

    def __post_init__(self) -> None:
        for flag, text in (("--label-value", self.label_value), ("--missing-label", self.missing_label)):
            if text is not None and (is_blank(text) or len(text) > MAX_TEXT):
                raise BadInputError(f"{flag} needs 1 to {MAX_TEXT} characters.")
        time_zone(self.time_zone)
        _check_time_format("--time-format", self.time_format)
        _check_time_format("--label-time-format", self.label_time_format)

    @classmethod
    def from_selection(cls, selection: FeatureSelection) -> Self:
        """For reading features as the stream of a model file did. The id and the time are where they were."""
        id_field, time_field, *_ = (*selection.reserved, ID, EVENT_TIME)
        id_flag = None if id_field == ID else id_field
        time_flag = None if time_field == EVENT_TIME else time_field
        return cls(id_field=id_flag, time_field=time_flag, stored_selection=selection)

    def with_entities(self, entities: Iterable[Iterable[str]]) -> Self:
        return replace(self, entity_fields=tuple(dict.fromkeys(name for one in entities for name in one)))

    @property
    def foreign(self) -> bool:
        """Whether the records are the user's own. If not, they are Driftline's messages."""
        rest = replace(self, pass_through=(), missing_label=None, time_zone=None, entity_fields=())
        return rest != FieldMapping(target=self.target, learned_codes=self.learned_codes)

    @property
    def selection(self) -> FeatureSelection:
        reserved = self.id_field or ID, self.time_field or EVENT_TIME, self.label_time_field
        rest = replace(self, time_unit=None, label_time_unit=None, time_format=None, label_time_format=None)
        selection = self.stored_selection or FeatureSelection(
            *(self.include, self.exclude, self.categorical, self.numeric),
            label=self.label_field or LABEL,
            reserved=tuple(filter(None, reserved)),
            own_messages=False if rest.foreign else None if self.foreign else True,
        )
        codes = (name for name in self.learned_codes if name not in selection.numeric)
        categorical = tuple(dict.fromkeys((*selection.categorical, *self.entity_fields, *codes)))
        return replace(selection, categorical=categorical)


def _check_time_format(flag: str, format: str | None) -> None:
    if format is None or format in UNITS:
        return
    with suppress(ValueError):
        if "%" in format:
            parse_time(datetime(2026, 3, 1, tzinfo=UTC).strftime(format), format)
            return
    raise BadInputError(f"{flag} must be s, ms, us, ns or a pattern such as '%d/%m/%Y', not {format!r}.")
