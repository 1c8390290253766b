"""The `driftline` command: finds the subcommand, and turns errors into messages and exit statuses."""

import atexit
import gc
from importlib import import_module
from typing import Any

import click

from driftline.models.errors import DriftlineError

COMMANDS = (
    "demo",
    "check",
    "evaluate",
    "serve",
    "status",
    "score",
    "model",
    "redrive",
    "reset",
    "tail",
    "replay",
    "broker",
    "datasets",
    "reproduce",
)


class Commands(click.Group):
    """Loads `NAME.py` for the command NAME, and only when it is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"{__package__}.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except DriftlineError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(error.exit_status)
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:  # a full disk, a folder that cannot be written
            raise click.ClickException(str(error)) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="driftline")
def main() -> None:
    """Learn from Apache Kafka streams: predict on arrival, join late labels, train, and report drift."""
    # Batches make many short-lived objects and no cycles. Each collection would walk all of numba's.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)  # the collections at exit then have nothing to walk
