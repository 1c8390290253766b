"""`--config`: every option of a command can also come from a DRIFTLINE_* variable or a TOML file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from driftline.models.errors import BadInputError

_TABLES = "driftline.tables"


def table(ctx: click.Context, name: str) -> dict[str, str]:
    """The file's table `[name]`, with dotted keys."""
    return dict(ctx.meta.get(_TABLES, {}).get(name, {}))


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise BadInputError(f"Cannot read {path} as UTF-8 text: {error}.") from None


def _load(ctx: click.Context, _: click.Parameter, path: Path | None) -> None:
    options = _options_by_flag(ctx.command)
    for flag, option in options.items():
        option.envvar = option.envvar or "DRIFTLINE_" + flag.upper().replace("-", "_")
        if isinstance(option.type, click.Choice):
            option.type.case_sensitive = False
    if path is None:
        return
    import tomllib

    try:
        settings = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise BadInputError(f"{path} is not valid TOML: {error}. Text needs double quotes.") from None
    defaults: dict[str, str | list[str]] = {}
    tables = {}
    for key, value in settings.items():
        flag = key.replace("_", "-")
        if flag not in options:
            _check_known(ctx, path, flag)
        elif isinstance(value, dict) and options[flag].multiple:
            tables[flag] = dict(_flatten(value))
            defaults[str(options[flag].name)] = [f"{name}={text}" for name, text in tables[flag].items()]
        elif isinstance(value, dict) or (isinstance(value, list) and not _takes_list(flag, options[flag])):
            raise BadInputError(f"{path}: {key} takes one value, not a list or a table.")
        elif options[flag].multiple:
            values = value if isinstance(value, list) else [value]
            defaults[str(options[flag].name)] = [_as_typed(item) for item in values]
        else:
            defaults[str(options[flag].name)] = _as_typed(value)
    ctx.default_map, ctx.meta[_TABLES] = defaults, tables


config_option = click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    envvar="DRIFTLINE_CONFIG",
    is_eager=True,
    expose_value=False,
    callback=_load,
    help="A TOML file whose keys are these flags' names. Flags win over DRIFTLINE_FLAG_NAME variables, "
    "and variables over the file.",
)


def _options_by_flag(command: click.Command) -> dict[str, click.Option]:
    options = (option for option in command.params if isinstance(option, click.Option))
    return {max(option.opts, key=len).lstrip("-"): option for option in options if option.expose_value}


def _takes_list(flag: str, option: click.Option) -> bool:
    return option.multiple or flag == "bootstrap-servers"


def _as_typed(value: Any) -> str:
    """A TOML value as it would be typed after its flag, so that both are checked alike."""
    if isinstance(value, list):
        return ",".join(map(_as_typed, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, dict):  # TOML reads an unquoted `sasl.username` as a nested table
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, _as_typed(value)


def _check_known(ctx: click.Context, path: Path, flag: str) -> None:
    """One file serves every command, so a key need only be known to one of them."""
    from difflib import get_close_matches

    known = set(_options_by_flag(ctx.command))
    for command in _configurable(ctx, ctx.find_root().command):
        known.update(_options_by_flag(command))
        if flag in known:
            return
    (nearest,) = get_close_matches(flag, known, n=1, cutoff=0)
    raise BadInputError(f"{path}: there is no setting {flag!r}. The nearest is {nearest!r}.")


def _configurable(ctx: click.Context, command: click.Command | None) -> Iterator[click.Command]:
    if command is not None and any(option.callback is _load for option in command.params):
        yield command
    if isinstance(command, click.Group):
        for name in command.list_commands(ctx):
            yield from _configurable(ctx, command.get_command(ctx, name))
