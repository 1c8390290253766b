"""Turns values into Prometheus's metric families."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Generic, TypeVar

import numpy as np
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.core import Metric as Family

from driftline.models.numeric.arrays import Floats

SECONDS_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 600.0)

Source = TypeVar("Source")


@dataclass(frozen=True, slots=True)
class Histogram:
    """Immutable, so that a scrape never sees half an update."""

    bounds: Sequence[float] = SECONDS_BUCKETS
    counts: Sequence[int] = (0,) * (len(SECONDS_BUCKETS) + 1)  # not cumulative; the last is unbounded
    total: float = 0.0

    def plus(self, values: Floats | Sequence[float]) -> "Histogram":
        seconds = np.maximum(values, 0.0)  # a producer's clock may be ahead of ours
        added = np.bincount(np.searchsorted(self.bounds, seconds), minlength=len(self.counts))
        return Histogram(self.bounds, (added + self.counts).tolist(), self.total + float(seconds.sum()))


Value = float | Histogram | Mapping[str, float] | Mapping[tuple[str, str], float] | None  # None has no series


@dataclass(frozen=True, slots=True)
class Metric(Generic[Source]):
    name: str  # after "driftline_"; a counter's ends in "_total"
    help: str
    read: Callable[[Source], Value]
    by: str = ""  # the label that a mapping's keys go under, or two with a space between

    def family(self, sources: Sequence[tuple[dict[str, str], Source]]) -> Iterator[Family]:
        """This metric over each source, under that source's labels."""
        read = [([*labels.values()], self.read(source)) for labels, source in sources]
        values = [(labels, value) for labels, value in read if value is not None]
        if not values:
            return
        name, label_names = f"driftline_{self.name}", [*sources[0][0], *self.by.split()]
        histograms = HistogramMetricFamily(name, self.help, labels=label_names)
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        numbers = kind(name, self.help, labels=label_names)
        for labels, value in values:
            if isinstance(value, Histogram):
                buckets = zip((*map(str, value.bounds), "+Inf"), accumulate(value.counts), strict=True)
                histograms.add_metric(labels, list(buckets), value.total)
            elif isinstance(value, Mapping):
                for key, number in value.items():
                    numbers.add_metric([*labels, *([key] if isinstance(key, str) else key)], number)
            else:
                numbers.add_metric(labels, value)
        yield histograms if histograms.samples else numbers
