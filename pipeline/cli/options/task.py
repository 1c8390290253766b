"""The flags that set how a task joins, decides and learns. `serve` and `evaluate` share them."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from driftline.pipeline.cli.options.common import (
    DURATION,
    SIZE,
    Decorator,
    OrEmpty,
    bundle,
    is_given,
    section,
)
from driftline.pipeline.core.settings import Entity, TaskSettings, TimeRange

_DEFAULTS = TaskSettings()
_DAY = 86_400_000
_LABEL = OrEmpty(click.STRING)


class _Time(click.ParamType[int]):
    """ISO 8601 text, in UTC unless it has a zone, or milliseconds since the epoch."""

    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        text = str(value).strip()
        try:
            if text.isdecimal() and len(text) < 16:
                if 8 <= len(text) <= 10:
                    remedy = "Put 000 after seconds, and write a date like 2026-03-01"
                    click.echo(
                        f"Warning: {text} is read as milliseconds, so as a time in 1970. {remedy}.", err=True
                    )
                return int(text)
            moment = datetime.fromisoformat(text)
            return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
        except (ValueError, OverflowError):
            example = "2026-03-01T09:00:00Z, or as milliseconds since 1970"
            self.fail(f"{text!r} is not a time. Write it like {example}.", param, ctx)


TIME = _Time()


def _time_ranges(
    context: click.Context, parameter: click.Parameter, texts: Sequence[str]
) -> tuple[TimeRange, ...]:
    ranges = []
    for text in filter(None, texts):
        if len(ends := text.split("..")) != 2:
            raise click.BadParameter(f"{text!r} is not FROM..TO.")
        first, last = (TIME.convert(end, parameter, context) for end in ends)
        if re.fullmatch(r"\d{4}-\d\d-\d\d", ends[1].strip()):
            last += _DAY - 1
        if first > last:
            raise click.BadParameter(f"{text!r} ends before it begins.")
        ranges.append((first, last))
    return tuple(ranges)


def _fraction(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 < value <= 1:
        raise click.BadParameter("give a fraction above 0, up to 1.")
    return value


def _probability(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 <= value <= 1:
        raise click.BadParameter("give a probability from 0 to 1.")
    return value


def _label(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    from driftline.models.inputs.limits import BadRecordError
    from driftline.models.inputs.texts import label_text

    try:
        return value and label_text(value)
    except BadRecordError as error:
        raise click.BadParameter(f"{error.detail}.") from None


def _entities(
    context: click.Context, parameter: click.Parameter, values: Sequence[str]
) -> tuple[Entity, ...]:
    """By the names of features, so `features.card` is `card`. An empty value stands for none."""
    entities = [
        tuple(dict.fromkeys(field.strip().removeprefix("features.") for field in value.split("+")))
        for value in filter(None, values)
    ]
    if any(not field or "*" in field for entity in entities for field in entity):
        raise click.BadParameter(
            "give a field's whole name, such as card.id, or several, such as card+merchant."
        )
    return tuple(dict.fromkeys(entities))


ignore_labels_option = click.option(
    "--ignore-labels",
    multiple=True,
    callback=_time_ranges,
    metavar="FROM..TO",
    help="Do not learn the labels with an event time in this range, ends included: a date counts whole. Repeatable.",
)

decision_flags = section(
    "Decisions",
    click.option(
        "--positive-label",
        type=_LABEL,
        callback=_label,
        metavar="LABEL",
        help="The class that matters, such as fraud.",
    ),
    click.option(
        "--threshold",
        type=OrEmpty(click.FLOAT),
        callback=_probability,
        metavar="P",
        help="Predict the positive label from this probability up.",
    ),
    click.option(
        "--flag-rate",
        type=OrEmpty(click.FLOAT),
        callback=_fraction,
        metavar="FRACTION",
        help="Move the threshold so that this share of the rows gets the positive label.",
    ),
    click.option(
        "--reasons",
        type=click.IntRange(0, 100),
        default=0,
        show_default=False,
        metavar="N",
        help="Name the N features that moved each prediction most.",
    ),
)


def _given(**values: Any) -> dict[str, Any]:
    values["label_settle"] = values["label_settle"] or 0
    return {name: value for name, value in values.items() if is_given(name)}


_task_flags = section(
    "Joining labels",
    click.option(
        "--join-window", "window", type=DURATION, default="24h", help="How long a row waits for its label."
    ),
    click.option(
        "--default-label",
        type=_LABEL,
        callback=_label,
        metavar="LABEL",
        help="Learn a row as this if its window ends without a label.",
    ),
    click.option(
        "--label-settle",
        type=OrEmpty(DURATION),
        help="A labelled row waits this much longer, and the last label wins.",
    ),
    ignore_labels_option,
    click.option("--pause-learning", is_flag=True, help="Predict, join and score, but learn nothing."),
    click.option(
        "--train-sample",
        default=_DEFAULTS.train_sample,
        callback=_fraction,
        metavar="FRACTION",
        help="Hold and learn only this share of the ids. All are predicted.",
    ),
    section(
        "Waiting rows, per partition",
        click.option(
            "--max-pending-bytes",
            type=SIZE,
            default="1GiB",
            help="Their memory. Beyond it they wait on disk.",
        ),
        click.option(
            "--max-state-bytes",
            type=OrEmpty(SIZE),
            help="The most to hold. Near it, only a share of the new rows is held and learned.",
        ),
        click.option(
            "--max-pending-rows",
            type=OrEmpty(click.IntRange(1, 10**12)),
            metavar="N",
            help="Evict the oldest rows beyond this many.",
        ),
        click.option(
            "--max-remembered-ids",
            type=OrEmpty(click.IntRange(0, 10**12)),
            metavar="N",
            help="Remember only this many finished ids, to recognise repeats.",
        ),
    ),
    section(
        "Entities",
        click.option(
            "--entity",
            "entities",
            multiple=True,
            callback=_entities,
            metavar="FIELD[+FIELD...]",
            help="Keep a history for each value of this field, or of these together. Repeatable.",
        ),
    ),
    decision_flags,
    section(
        "Challengers",
        click.option(
            "--promote",
            type=click.Choice(["manual", "auto"]),
            default="manual",
            help="With auto, a challenger becomes the live model once it is surely the better.",
        ),
    ),
)


def _settings(**values: Any) -> TaskSettings:
    """A flag that does not suit --target is refused for that, and not for lacking another flag."""
    from driftline.pipeline.core.targets import TARGETS

    if target := click.get_current_context().params.get("target"):
        TARGETS[target].refuse_unsuitable(values)
    return TaskSettings(**_given(**values))


# Passes the flags as `join: TaskSettings`.
task_options = bundle("join", _settings, _task_flags)
# Passes those that were given as `given`, by the names of TaskSettings' fields, for a stream that has stored others.
given_task_options = bundle("given", _given, _task_flags)


def state_dir_option(default: str) -> Decorator:
    return section(
        "Waiting rows, per partition",
        click.option(
            "--state-dir",
            type=click.Path(file_okay=False, path_type=Path),
            metavar="DIR",
            help=f"Where they wait on disk.  [default: {default}]",
        ),
    )
