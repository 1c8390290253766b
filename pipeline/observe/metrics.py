"""Every metric, in one list. Values are worked out when Prometheus scrapes, not in the service's loop.

A partition's counters come from its stored state, so they go on from their full value on whichever instance
takes it. Take `max by (stream, partition)` before summing.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Generic, Literal, TypeVar

import numpy as np
from prometheus_client.core import Metric as Family

from driftline.models.base.steps import DRIFT_LEVELS, OVERFLOWS, STRUCTURE_CHANGES
from driftline.models.numeric.arrays import Floats, Ints
from driftline.pipeline.core.status import (
    LABEL_DELAY_BUCKETS,
    LABEL_OUTCOMES,
    ROW_OUTCOMES,
    PartitionReport,
    Score,
    TaskStatus,
)
from driftline.schemas.messages import DEAD_LETTER_REASONS

MAX_CLASSES = 50
MAX_CLASS_NAME = 64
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


@dataclass(slots=True)
class Instance:
    """What belongs to this process. Its counts start from zero at each start."""

    ready: bool = False
    aborts: int = 0
    commits: Histogram = field(default_factory=Histogram)
    restores: Histogram = field(default_factory=Histogram)


@dataclass(frozen=True, slots=True)
class Metric(Generic[Source]):
    name: str  # after "driftline_"; a counter's ends in "_total"
    help: str
    read: Callable[[Source], float | Mapping[str, float] | Histogram]
    by: str = ""  # the label that a mapping's keys go under

    def family(self, sources: Sequence[tuple[dict[str, str], Source]]) -> Iterator[Family]:
        """This metric over each source, under that source's labels."""
        values = [(labels, self.read(source)) for labels, source in sources]
        if not values:
            return
        name = f"driftline_{self.name}"
        kind: Literal["counter", "gauge", "histogram"] = "counter" if name.endswith("_total") else "gauge"
        kind = "histogram" if isinstance(values[0][1], Histogram) else kind
        family = Family(name.removesuffix("_total"), self.help, kind)
        for labels, value in values:
            if isinstance(value, Histogram):
                for bound, count in zip((*value.bounds, "+Inf"), accumulate(value.counts), strict=True):
                    family.add_sample(f"{name}_bucket", {**labels, "le": str(bound)}, count)
                family.add_sample(f"{name}_count", labels, sum(value.counts))
                family.add_sample(f"{name}_sum", labels, value.total)
            elif isinstance(value, Mapping):
                for key, number in value.items():
                    family.add_sample(name, {**labels, self.by: key}, number)
            else:
                family.add_sample(name, labels, value)
        yield family


def _each(keys: Sequence[str], counts: Mapping[str, int]) -> dict[str, float]:
    """Known counters start at zero, so that their first increase is seen."""
    return {key: counts.get(key, 0) for key in keys}


def _by_layer(values: Sequence[float]) -> dict[str, float]:
    return {str(layer): value for layer, value in enumerate(values, 1)}


def _by_class(status: TaskStatus, values: Ints | Floats) -> dict[str, float]:
    """The first classes met. A name that is cut gets its number, to stay distinct."""
    return {
        name if len(name) <= MAX_CLASS_NAME else f"{name[:MAX_CLASS_NAME]}…{index}": float(value)
        for index, (name, value) in enumerate(zip(status.classes[:MAX_CLASSES], values, strict=False))
    }


def _hit_rate(score: Score, axis: int) -> Floats:
    with np.errstate(invalid="ignore"):
        rates: Floats = score.confusion.diagonal() / score.confusion.sum(axis)
    return rates


# fmt: off
STATUS_METRICS: Sequence[Metric[TaskStatus]] = (
    # The join
    Metric("predictions_total", "Predictions sent.", lambda s: s.predictions),
    Metric("rows_total", "Predicted rows that stopped waiting, by what became of them.",
           lambda s: _each(ROW_OUTCOMES, s.rows), by="outcome"),
    Metric("labels_total", "Labels read, by what became of them.",
           lambda s: _each(LABEL_OUTCOMES, s.labels), by="outcome"),
    Metric("pending_rows", "Rows waiting for their label.", lambda s: s.pending_rows),
    Metric("pending_labels", "Labels waiting for their row.", lambda s: s.pending_labels),
    Metric("pending_bytes", "The size of what is waiting.", lambda s: s.pending_bytes),
    Metric("label_delay_seconds", "Event time from a row to its label.",
           lambda s: Histogram(LABEL_DELAY_BUCKETS, s.label_delay_counts, s.label_delay_seconds)),

    # Quality in all, of the predictions that were sent
    Metric("scored_total", "Predictions, other than null, that met their label.", lambda s: s.overall.scored),
    Metric("correct_total", "Scored predictions that were right.", lambda s: s.overall.correct),
    Metric("baseline_correct_total", "Scored rows that a trivial rule got right.",
           lambda s: {"majority": s.overall.majority_correct, "last_label": s.overall.last_label_correct},
           by="baseline"),
    Metric("class_labels_total", "Scored rows that were of the class.",
           lambda s: _by_class(s, s.overall.confusion.sum(1)), by="class"),
    Metric("class_predictions_total", "Scored rows that were predicted as the class.",
           lambda s: _by_class(s, s.overall.confusion.sum(0)), by="class"),
    Metric("class_correct_total", "Scored rows that were rightly predicted as the class.",
           lambda s: _by_class(s, s.overall.confusion.diagonal()), by="class"),

    # Quality over the recent window; NaN where it is undefined
    Metric("recent_scored", "Predictions in the recent window.", lambda s: s.recent.scored),
    Metric("accuracy", "Recent accuracy.", lambda s: s.recent.accuracy),
    Metric("baseline_accuracy", "Recent accuracy of a trivial rule.",
           lambda s: {"majority": s.recent.majority_accuracy, "last_label": s.recent.last_label_accuracy},
           by="baseline"),
    Metric("kappa", "Recent Cohen's kappa.", lambda s: s.recent.kappa),
    Metric("log_loss", "Recent mean log loss.", lambda s: s.recent.log_loss),
    Metric("class_precision", "Recent precision.",
           lambda s: _by_class(s, _hit_rate(s.recent, 0)), by="class"),
    Metric("class_recall", "Recent recall.", lambda s: _by_class(s, _hit_rate(s.recent, 1)), by="class"),

    # The model
    Metric("model_info", "1, under the learner's name.", lambda s: {s.learner: 1}, by="learner"),
    Metric("model_version", "Labels learned.", lambda s: s.model_version),
    Metric("network_layers", "Layers that vote.", lambda s: s.structure.layers),
    Metric("network_nodes", "Hidden nodes.", lambda s: s.structure.nodes),
    Metric("network_parameters", "Weights and biases.", lambda s: s.structure.parameters),
    Metric("layer_nodes", "A layer's nodes.", lambda s: _by_layer(s.structure.layer_nodes), by="layer"),
    Metric("layer_vote", "A layer's share of the vote.",
           lambda s: _by_layer(s.structure.layer_votes), by="layer"),
    Metric("drift_signals_total", "Warnings and drifts.",
           lambda s: _each(DRIFT_LEVELS, s.signals), by="level"),
    Metric("structure_changes_total", "Changes of the network's shape.",
           lambda s: _each(STRUCTURE_CHANGES, s.signals), by="change"),
    Metric("overflow_total", "Values that a cap left unlearned.",
           lambda s: _each(OVERFLOWS, s.structure.overflow), by="kind"),
)

REPORT_METRICS: Sequence[Metric[PartitionReport]] = (
    Metric("dead_letters_total", "Messages that could not be used.",
           lambda r: _each(DEAD_LETTER_REASONS, r.dead_letters), by="reason"),
    Metric("skipped_offsets_total", "Input that retention deleted before it was read.",
           lambda r: r.skipped_offsets),
    Metric("state_bytes", "The size of the partition's state in Kafka.", lambda r: r.state_bytes),
)

LAG: Metric[Mapping[str, float]] = Metric(
    "consumer_lag", "Offsets still to process.", lambda lag: lag, by="input")
LATENCY: Metric[Histogram] = Metric(
    "prediction_latency_seconds", "From a record's timestamp to its prediction's commit.", lambda h: h)

# These have no partition label.
INSTANCE_METRICS: Sequence[Metric[Instance]] = (
    Metric("ready", "1 while /readyz succeeds.", lambda i: i.ready),
    Metric("commit_duration_seconds", "Time to commit a transaction.", lambda i: i.commits),
    Metric("restore_duration_seconds", "Time to read a partition's state back.", lambda i: i.restores),
    Metric("transaction_aborts_total", "Transactions that failed and were done again.", lambda i: i.aborts),
)
# fmt: on
