"""Turns the column flags, and what a file's columns suggest, into the mapping with which its records are read."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from driftline.models.errors import BadInputError
from driftline.models.inputs.selection import LABEL, OWN_FIELD
from driftline.pipeline.datasets.readers.table import listed, positions, shown
from driftline.pipeline.datasets.settings import NEEDS_ROW_TIMES, SourceSettings
from driftline.schemas.mapping.settings import EVENT_TIME, ID, FieldMapping

log = logging.getLogger(__name__)

_ROW_NUMBERS = ("#0", "Unnamed: 0")  # what pandas and R call those that they write first


def file_mapping(
    names: list[str], settings: SourceSettings, is_label: Callable[[int, int], bool] | None
) -> FieldMapping:
    """`names` are a table's columns, or the fields of the first records, to which flags may add others.

    Columns without names are renamed in place, so that the features count from 0. For a table, `is_label` says
    whether a column can hold the labels that another dates.
    """
    stream, is_table = settings.mapping or FieldMapping(), is_label is not None
    is_unnamed = is_table and names == positions(len(names))

    def find(flag: str, given: str) -> int:
        return _index(
            names, flag, given, may_be_new=not is_table and (settings.is_dump or flag != "--label-column")
        )

    def chosen(flag: str, given: str | None, field: str | None) -> int | None:
        if given is not None or (field and settings.is_dump and not is_table):
            return find(flag, given or field or "")
        return names.index(field) if field in names else None

    dropped = [find("--drop-column", given) for given in settings.drop_columns]
    texts = [find("--text-column", given) for given in settings.text_columns]
    numbers = [find("--number-column", given) for given in settings.number_columns]
    if names[:1] and names[0] in _ROW_NUMBERS and 0 not in (*texts, *numbers):
        dropped += [0] * (settings.label_column not in ("0", names[0]))
    time = chosen(
        "--time-column", settings.time_column, stream.time_field or EVENT_TIME if settings.is_dump else None
    )
    if stream.time_field and time is None:
        log.warning(
            "There is no column %s, so the rows have no times. Give the --time-column.",
            shown(stream.time_field),
        )
    has_ids = settings.label_file is not None or (settings.is_dump and not is_table)
    row_id = find("--id-field", stream.id_field or ID) if has_ids else None
    label = label_time = None
    if settings.label_file is None:
        label_time = chosen("--label-time-column", settings.label_time_column, stream.label_time_field)
        if time is None and settings.label_time_column:
            raise BadInputError(NEEDS_ROW_TIMES)
        taken = {*dropped, row_id, time, label_time}
        if time in (None, label_time):
            label_time = None
        others = [index for index in range(len(names)) if index not in taken]
        named = [at for name in (stream.label_field, LABEL) for at in others if names[at] == name]
        if settings.label_column is not None or named:
            label = (
                named[0] if settings.label_column is None else find("--label-column", settings.label_column)
            )
        elif stream.label_value and label_time is not None:
            label = others[-1] if is_label and others and is_label(others[-1], label_time) else None
        elif is_table or not settings.is_dump:
            label = max(others, default=0)
        else:
            label = find("--label-field", stream.label_field or LABEL)
        if label in taken - {None}:
            raise BadInputError(
                "the label cannot also be dropped, or be a time. Give another --label-column."
            )

    roles = [index for index in (row_id, time, label, label_time) if index is not None]
    if is_unnamed:
        features = {
            index: str(at) for at, index in enumerate(sorted({*range(len(names))} - {*roles, *dropped}))
        }
        names[:] = [features.get(index, f"#{index}") for index in range(len(names))]
    selection, unused = (
        stream.selection,
        [name for at, name in enumerate(names) if at not in (*roles, *dropped)],
    )
    for name in unused if is_table or not settings.is_dump else ():
        if name.removeprefix(f"{OWN_FIELD}.") == LABEL == selection.label and not stream.foreign:
            log.warning(
                "Column %s is left out, as it is from a stream's features. If it is the label, give --label-column "
                "%s; if it is a feature, rename it.",
                *(shown(name), name),
            )

    def fields(*indexes: int | None) -> list[str]:
        return ["" if index is None else names[index] for index in indexes]

    # In a file that stands for no topic, `id` and `event_time` are features like any other.
    has_envelope = settings.is_dump or any(name.startswith(f"{OWN_FIELD}.") for name in names)
    is_as_topic = settings.is_dump and not (is_table or dropped or texts or numbers or settings.time_column)
    selection = replace(
        selection,
        exclude=(*selection.exclude, *fields(*dropped)),
        categorical=(*selection.categorical, *fields(*texts)),
        numeric=(*selection.numeric, *fields(*numbers)),
        reserved=(*selection.reserved * has_envelope, *fields(*roles)),
        own_messages=selection.own_messages if is_as_topic else False,
    )
    id_field, time_field, label_field, label_time_field = fields(row_id, time, label, label_time)
    return replace(
        stream,
        id_field=id_field,
        time_field=None if time_field == EVENT_TIME and not is_table else time_field,
        label_field=label_field,
        label_time_field=label_time_field,
        time_format=settings.time_format or stream.time_format,
        time_zone=settings.time_zone or stream.time_zone,
        target=settings.target,
        stored_selection=selection,
    )


def _index(names: list[str], flag: str, given: str, may_be_new: bool) -> int:
    """A name wins over an index. A negative index counts from the end."""
    if given not in names:
        try:
            return range(len(names))[int(given)]
        except (ValueError, IndexError) as error:
            if not may_be_new:
                some = "" if names == positions(len(names)) else f", or one of {listed(names, 20)}"
                raise BadInputError(
                    f"there is no column {shown(given)} for {flag}. Give an index from 0 to {len(names) - 1}{some}."
                ) from error
        names.append(given)
    return names.index(given)


def distinct_names(names: Sequence[str]) -> list[str]:
    """Features go by name, so a name that is empty or taken gets its position added."""
    distinct: dict[str, None] = {}
    for position, name in enumerate(names):
        while not name or name in distinct:
            name = f"{name}#{position}"
        distinct[name] = None
    return list(distinct)
