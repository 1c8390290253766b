"""What a named data set says about its own labels."""

from dataclasses import replace

from driftline.pipeline.cli.options.common import is_given
from driftline.pipeline.core.settings import TaskSettings


def with_labels_of(source: str, join: TaskSettings) -> TaskSettings:
    """A data set that reports only one class supplies the flags for that, where they are left out."""
    from driftline.pipeline.datasets.builtin.catalogue import CATALOGUE

    reporting = CATALOGUE[source].reporting if source in CATALOGUE else None
    if reporting is None:
        return join
    return replace(join, **{name: value for name, value in reporting._asdict().items() if not is_given(name)})
