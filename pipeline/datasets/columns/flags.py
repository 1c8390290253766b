"""Turns the column flags, and what a file's columns suggest, into the mapping with which its records are read."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from driftline.models.errors import BadInputError
from driftline.models.inputs.selection import LABEL, OWN_FIELD
from driftline.pipeline.datasets.readers.table import listed, positions, shown
from driftline.pipeline.datasets.settings import NEEDS_ROW_TIMES, SourceSettings
from driftline.schemas.mapping.settings import EVENT_TIME, ID, FieldMapping

log = logging.getLogger(__name__)

_ROW_NUMBERS = ("#0", "Unnamed: 0")  # what pandas and R call those that they write first


def file_mapping(
    names: list[str], settings: SourceSettings, is_label: Callable[[str, str], bool] | None
) -> FieldMapping:
    """`names` are a table's columns, or the fields of the first records. A role that none has is "".

    Columns without names are renamed in place, so that the features count from 0. For a table, `is_label` says
    whether a column can hold the labels that another dates.
    """
    stream, is_table = settings.mapping or FieldMapping(), is_label is not None
    is_topic, is_unnamed = settings.is_dump and not is_table, is_table and names == positions(len(names))

    def find(flag: str, given: str) -> str:
        """A name wins over an index. A negative index counts from the end. Later records may have new fields."""
        with suppress(ValueError, IndexError):
            return given if given in names else names[int(given)]
        if is_topic or not (is_table or flag == "--label-column"):
            return given
        choices = f"an index from 0 to {len(names) - 1}"
        choices += "" if is_unnamed else f", or one of {listed(names, 20)}"
        raise BadInputError(f"there is no column {shown(given)} for {flag}. Give {choices}.")

    def chosen(flag: str, given: str | None, field: str | None) -> str:
        return find(flag, given) if given is not None else (field or "") * (is_topic or field in names)

    dropped = [find("--drop-column", given) for given in settings.drop_columns]
    texts = [find("--text-column", given) for given in settings.text_columns]
    numbers = [find("--number-column", given) for given in settings.number_columns]
    if names[:1] and names[0] in _ROW_NUMBERS and names[0] not in (*texts, *numbers):
        dropped += names[:1] * (settings.label_column not in ("0", names[0]))
    time = chosen("--time-column", settings.time_column, (stream.time_field or EVENT_TIME) * settings.is_dump)
    if stream.time_field and not time:
        log.warning(
            "There is no column %a, so the rows have no times. Give the --time-column.", stream.time_field
        )
    row_id = find("--id-field", stream.id_field or ID) if settings.label_file or is_topic else ""
    label = label_time = ""
    if settings.label_file is None:
        label_time = chosen("--label-time-column", settings.label_time_column, stream.label_time_field)
        if settings.label_time_column and not time:
            raise BadInputError(NEEDS_ROW_TIMES)
        taken = {*dropped, row_id, time, label_time} - {""}
        others = [name for name in names if name not in taken]
        label_time = "" if time in ("", label_time) else label_time
        if settings.label_column is not None:
            label = find("--label-column", settings.label_column)
        elif named := [
            name for name in (stream.label_field, LABEL, LABEL.title(), LABEL.upper()) if name in others
        ]:
            label = named[0] or ""
        elif stream.label_value and label_time:
            label = others[-1] if is_label and others and is_label(others[-1], label_time) else ""
        else:
            label = stream.label_field or LABEL if is_topic else (others or names)[-1]
        if label in taken:
            raise BadInputError(
                "the label cannot also be dropped, or be a time. Give another --label-column."
            )

    roles, selection = [row_id, time, label, label_time], stream.selection
    features = [name for name in names if name not in (*roles, *dropped)]
    if is_unnamed:
        new = {name: f"#{name}" for name in names} | dict(
            zip(features, positions(len(features)), strict=True)
        )
        for some in (names, roles, dropped, texts, numbers):
            some[:] = [new.get(name, "") for name in some]
    if not (is_topic or stream.foreign) and (left := {LABEL, f"{OWN_FIELD}.{LABEL}"}.intersection(features)):
        remedy = f"If it is the label, give --label-column {min(left)}; if it is a feature, rename it"
        log.warning("Column %a is left out, as it is from a stream's features. %s.", min(left), remedy)
    # In a file that stands for no topic, `id` and `event_time` are features like any other.
    has_envelope = settings.is_dump or any(name.startswith(f"{OWN_FIELD}.") for name in names)
    is_as_topic = is_topic and not (dropped or texts or numbers or settings.time_column)
    selection = replace(
        selection,
        exclude=(*selection.exclude, *dropped),
        categorical=(*selection.categorical, *texts),
        numeric=(*selection.numeric, *numbers),
        reserved=(*selection.reserved * has_envelope, *filter(None, roles)),
        own_messages=selection.own_messages if is_as_topic else False,
    )
    return replace(
        stream,
        id_field=roles[0],
        time_field=None if time == EVENT_TIME and not is_table else roles[1],
        label_field=roles[2],
        label_time_field=roles[3],
        time_format=settings.time_format or stream.time_format,
        time_zone=settings.time_zone or stream.time_zone,
        target=settings.target,
        stored_selection=selection,
    )


def distinct_names(names: Sequence[str]) -> list[str]:
    """Features go by name, so a name that is empty or taken gets its position added."""
    distinct: dict[str, None] = {}
    for position, name in enumerate(names):
        while not name or name in distinct:
            name = f"{name}#{position}"
        distinct[name] = None
    return list(distinct)
