"""`driftline reproduce`: each paper's experiment, beside its published figures."""

from pathlib import Path

import click

from driftline.pipeline.cli.options.common import OUTPUT_FILE, Decorator, bundle

_PICTURES = (".png", ".svg", ".pdf")


def _picture(plot: Path) -> Path:
    if plot.suffix.lower() not in _PICTURES:
        raise click.BadParameter(f"end the name with one of {', '.join(_PICTURES)}.", param_hint="--plot")
    return plot


def _plot_option(default: str) -> Decorator:
    option = click.option("--plot", **OUTPUT_FILE, default=default, help="Where the picture goes.")
    return bundle("plot", _picture, option)


_seed_option = click.option(
    "--seed", type=click.IntRange(0, 2**63 - 1), default=0, metavar="N", help="Seeds all that is random."
)


@click.group()
def reproduce() -> None:
    """Run a paper's experiment, and print our figures beside its own."""


@reproduce.command()
@click.argument("streams", nargs=-1)
@click.option("--rfid", metavar="FILE", help="Your copy of the RFID data, which has no public address.")
@click.option("--limit", type=click.IntRange(1_000), metavar="N", help="Stop at the chunk that holds row N.")
@_seed_option
@_plot_option("reproduce-adl.png")
def adl(streams: tuple[str, ...], rfid: str | None, limit: int | None, seed: int, plot: Path) -> None:
    """Table 1 of "Autonomous Deep Learning".

    It covers the STREAMS that you name, downloading them if need be. With none, it covers those of the
    paper's nine that are on this machine.
    """
    from driftline.pipeline.datasets.settings import SourceSettings
    from driftline.pipeline.reproduce.adl import PUBLISHED, choose_sources, run_stream, table
    from driftline.pipeline.reproduce.plots import plot_adl

    runs = {}
    for stream, source in choose_sources(streams, rfid).items():
        runs[stream] = run_stream(stream, SourceSettings(source, seed, limit))
        click.echo(table(stream, runs[stream]) + "\n")
    click.echo(
        "Means over the chunks of 500 after the first. The paper's seconds are MATLAB's, on its machine."
    )
    if not streams and (absent := [stream for stream in PUBLISHED if stream not in runs]):
        click.echo(f"Not on this machine: {', '.join(absent)}. Name one to download it, or see --rfid.")
    plot_adl(plot, runs)
    click.echo(f"Wrote {plot}", err=True)


@reproduce.command()
@click.option("--epochs", type=click.IntRange(1, 100), default=10, metavar="N", help="Passes over each task.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Use only the first N images.")
@_seed_option
@_plot_option("reproduce-kalman.png")
def kalman(epochs: int, limit: int | None, seed: int, plot: Path) -> None:
    """The Kalman modifier's three tasks on MNIST, with the test accuracy on each after each."""
    from driftline.pipeline.reproduce.kalman import run_tasks, table
    from driftline.pipeline.reproduce.plots import plot_kalman

    matrices = run_tasks(seed, epochs, limit)
    click.echo(table(matrices))
    plot_kalman(plot, matrices)
    click.echo(f"Wrote {plot}", err=True)
