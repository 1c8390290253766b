"""The named data sets, in the form that `streams.play` takes."""

from driftline.models.inputs.rows import Rows
from driftline.pipeline.datasets.arrivals import open_arrivals
from driftline.pipeline.datasets.settings import SourceSettings


def named(source, **settings):
    """The rows and labels of a named data set."""
    arrivals = list(open_arrivals(SourceSettings(source, **settings)))
    labels = [label for arrival in arrivals for label in arrival.labels.labels]
    return Rows.concatenate([arrival.features.rows for arrival in arrivals]), labels
