"""`driftline datasets`"""

import click


@click.command()
def datasets() -> None:
    """List the named data sets, and whether each is on this machine."""
    from driftline.pipeline.datasets.builtin.catalogue import CATALOGUE
    from driftline.pipeline.datasets.builtin.downloads import folders

    line = "{:<12} {:>9} {:>8} {:>7}  {:<9}  {}".format
    click.echo(line("NAME", "ROWS", "FEATURES", "CLASSES", "STATUS", "ABOUT"))
    for name, entry in CATALOGUE.items():
        status = "generated" if not entry.files else "present" if entry.is_present() else "absent"
        click.echo(line(name, f"{entry.rows:,}", entry.features, entry.classes or "-", status, entry.about))
    searched = " and then ".join(map(str, folders()))
    click.echo(f"\nLooked in {searched}. An absent data set is downloaded when first used.", err=True)
