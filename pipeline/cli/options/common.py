"""Types of flag, and the grouping of flags: `section` in --help, and `bundle` into one argument."""

import re
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any

import click

Callback = Callable[..., Any]
Decorator = Callable[[Callback], Callback]

_TITLES: dict[click.Parameter, str] = {}
_UNTITLED = "Other options"
_LARGEST = 1 << 50  # keeps sums of times, and of sizes, within 64 bits


class Quantity(click.ParamType[int]):
    """A positive number with a unit, as a whole number of the smallest unit."""

    def __init__(self, name: str, units: Mapping[str, int], examples: str) -> None:
        self.name, self._units, self._examples = name, units, examples

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) ?([a-z]*)", str(value).strip().lower())
        amount = round(float(match[1]) * self._units.get(match[2], 0)) if match else 0
        if not 0 < amount < _LARGEST:
            self.fail(f"{value!r} is not a usable {self.name}. Write it like {self._examples}.", param, ctx)
        return amount


DURATION = Quantity(
    "duration",
    {"ms": 1, "s": 1_000, "m": 60_000, "h": 3_600_000, "d": 86_400_000},
    "100ms, 30s, 15m, 24h or 30d",
)
SIZE = Quantity(
    "size",
    {"": 1, "b": 1}
    | {f"{prefix}b": 1000**power for power, prefix in enumerate("kmgt", 1)}
    | {f"{prefix}ib": 1024**power for power, prefix in enumerate("kmgt", 1)},
    "500MB or 2GiB",
)


class OrEmpty(click.ParamType[Any]):
    """A value of another type, or the empty text for none. That takes away a setting that a stream has stored."""

    def __init__(self, kind: click.ParamType[Any]) -> None:
        self.name, self._kind = kind.name, kind

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return None if value == "" else self._kind.convert(value, param, ctx)


def is_given(name: str) -> bool:
    """Whether the running command has this parameter from a flag, a variable or the --config file."""
    return click.get_current_context().get_parameter_source(name) is not click.core.ParameterSource.DEFAULT


class Command(click.Command):
    """A command whose --help lists its options under the headings that `section` and `bundle` gave them."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        by_title: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (line := parameter.get_help_record(ctx)):
                by_title.setdefault(_TITLES.get(parameter, _UNTITLED), []).append(line)
        for title in sorted(by_title, key=lambda title: title == _UNTITLED):
            with formatter.section(title if len(by_title) > 1 else "Options"):
                formatter.write_dl(by_title[title])


def section(title: str | None, *options: Decorator) -> Decorator:
    """Add options to a `Command`, under this heading of its --help. Sections of one title are merged."""

    def decorate(callback: Callback) -> Callback:
        before = len(_parameters(callback))
        for add in reversed(options):
            callback = add(callback)
        if title:
            for parameter in _parameters(callback)[before:]:
                _TITLES.setdefault(parameter, title)
        return callback

    return decorate


def bundle(
    keyword: str, build: Callable[..., Any], *options: Decorator, title: str | None = None
) -> Decorator:
    """Add options to a command, and pass it one argument in their place: `keyword=build(**their_values)`.

    An option may be a `section`, which keeps its own heading.
    """

    def decorate(callback: Callback) -> Callback:
        @wraps(callback)
        def command(*arguments: Any, **given: Any) -> Any:
            built = build(**{name: given.pop(name) for name in names})
            return callback(*arguments, **given, **{keyword: built})

        before = len(_parameters(command))
        decorated = section(title, *options)(command)
        names = [str(added.name) for added in _parameters(decorated)[before:] if added.expose_value]
        return decorated

    return decorate


def _parameters(callback: Callback) -> list[click.Parameter]:
    """The options that click's decorators have attached to a function so far."""
    return getattr(callback, "__click_params__", [])


def _in_a_folder(context: click.Context, parameter: click.Parameter, path: Path | None) -> Path | None:
    if path is not None and not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {path.parent}. Create it, or choose another path.")
    return path


OUTPUT_FILE: dict[str, Any] = {
    "type": click.Path(dir_okay=False, writable=True, path_type=Path),
    "callback": _in_a_folder,
}
