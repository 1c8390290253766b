"""The SOURCE argument and its flags, shared by the commands that read a data set."""

from typing import Any

import click
from click.core import ParameterSource

from driftline.pipeline.cli.options.common import Decorator, bundle, section
from driftline.pipeline.datasets.settings import FILE_FORMATS, SourceSettings

_MOST_ROWS = 10**12


class _RowCount(click.IntRange):
    """Has a ceiling that keeps row arithmetic within 64 bits, and that would only clutter the help."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return min(super().convert(value, param, ctx), _MOST_ROWS)


def _delimiter(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    if value is None:
        return None
    value = {"tab": "\t", "\\t": "\t", "space": " "}.get(value, value)
    if len(value) != 1 or value in '"\r\n':
        raise click.BadParameter("give one character, or the word tab or space.")
    return value


def _column(*names: str, **details: Any) -> Decorator:
    return click.option(*names, metavar="NAME_OR_INDEX", **details)


_COLUMNS = section(
    "A table's columns",
    _column("--label-column", help="The label; indexes count from 0.  [default: label, or the last]"),
    _column("--drop-column", "drop_columns", multiple=True, help="Leave a column out. Repeatable."),
    _column("--text-column", "text_columns", multiple=True, help="Read a column as categories. Repeatable."),
    _column("--number-column", "number_columns", multiple=True, help="Read a column as numbers. Repeatable."),
    _column("--time-column", help="Each row's event time."),
    _column("--label-time-column", help="When each label became known."),
    click.option(
        "--time-format",
        metavar="FORMAT",
        help="s, ms, us or ns since 1970, or a pattern such as '%d/%m/%Y %H:%M'.  [default: detected]",
    ),
    click.option(
        "--time-zone", metavar="NAME", help="Of times that have none, such as Europe/Berlin.  [default: UTC]"
    ),
)
_LAYOUT = section(
    "How a file is written",
    click.option("--file-format", type=click.Choice(FILE_FORMATS), help="[default: detected]"),
    click.option("--encoding", default="utf-8", help="The file's text encoding."),
    click.option(
        "--delimiter", callback=_delimiter, help="One character, tab or space.  [default: detected]"
    ),
    click.option(
        "--header/--no-header", default=None, help="Whether the first row is names.  [default: detected]"
    ),
    click.option(
        "--skip-lines",
        type=_RowCount(min=0),
        metavar="N",
        help="Lines above the table.  [default: detected]",
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark.  [default: detected]"),
    click.option("--missing", multiple=True, metavar="TEXT", help="Also means no value. Repeatable."),
)


def _settings(**given: Any) -> SourceSettings:
    delay_from = click.get_current_context().get_parameter_source("label_delay")
    if given["label_time_column"] is not None and delay_from is ParameterSource.DEFAULT:
        given["label_delay"] = 0
    return SourceSettings(**given)


def source_options(
    default_source: str | None = None, default_label_delay: int = 0, callback: Any = None
) -> Decorator:
    """Add SOURCE and its flags to a command, which gets them as `source`. The command applies the seed."""
    return bundle(
        "source",
        _settings,
        click.argument("source", default=default_source, callback=callback)
        if default_source is not None
        else click.argument("source"),
        click.option("--limit", type=_RowCount(min=1), metavar="N", help="Take the first N rows."),
        click.option(
            "--label-delay",
            type=_RowCount(min=0),
            default=default_label_delay,
            metavar="N",
            help="Each label comes N rows after its own row.",
        ),
        click.option(
            "--label-batch", type=_RowCount(min=1), default=1, metavar="N", help="Release labels N at a time."
        ),
        click.option("--id-prefix", default="r", help="A row's id is this and its number."),
        _COLUMNS,
        _LAYOUT,
        title="Rows and labels",
    )
