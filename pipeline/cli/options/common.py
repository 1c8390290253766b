"""Types of flag, and `bundle`, which passes a group of flags to a command as one value."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click

Callback = Callable[..., Any]
Decorator = Callable[[Callback], Callback]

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
    {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30},
    "500MB or 2GiB",
)


def bundle(keyword: str, build: Callable[..., Any], names: Sequence[str], *options: Decorator) -> Decorator:
    """Add options to a command, and pass it `build` of those with these names, as one keyword."""

    def decorate(callback: Callback) -> Callback:
        @wraps(callback)
        def command(*arguments: Any, **given: Any) -> Any:
            given[keyword] = build(**{name: given.pop(name) for name in names})
            return callback(*arguments, **given)

        decorated: Callback = command
        for add in reversed(options):
            decorated = add(decorated)
        return decorated

    return decorate


def _in_a_folder(context: click.Context, parameter: click.Parameter, path: Path | None) -> Path | None:
    if path is not None and not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {path.parent}. Create it, or choose another path.")
    return path


OUTPUT_FILE: dict[str, Any] = {
    "type": click.Path(dir_okay=False, writable=True, path_type=Path),
    "callback": _in_a_folder,
}
