"""Every metric, in one list. Values are worked out when Prometheus scrapes, not in the service's loop.

A partition's counters come from its stored state, so they go on from their full value on whichever instance
takes it. Take `max by (stream, partition)` before summing.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from xxhash import xxh32_hexdigest

from driftline.models.base.steps import DRIFT_LEVELS, OVERFLOWS, STRUCTURE_CHANGES
from driftline.models.numeric.arrays import Floats, Ints
from driftline.pipeline.core.monitors.inputs.rules import CHANGES
from driftline.pipeline.core.monitors.predictions import SCORE_BUCKETS, ratio
from driftline.pipeline.core.monitors.status import STREAM_FINDINGS, MonitorStatus
from driftline.pipeline.core.status import (
    LABEL_DELAY_BUCKETS,
    LABEL_OUTCOMES,
    ROW_OUTCOMES,
    NumberScore,
    PartitionReport,
    Score,
    SharedModelStatus,
    TaskStatus,
)
from driftline.pipeline.observe.families import Histogram, Metric, Value
from driftline.schemas.messages import DEAD_LETTER_REASONS, SKIP_REASONS

MAX_CLASSES = 50
MAX_FINDINGS = 20
MAX_NAME = 64

Kind = TypeVar("Kind", Score, NumberScore)


@dataclass(slots=True)
class Instance:
    """What belongs to this process. Its counts start from zero at each start."""

    ready: bool = False
    aborts: int = 0
    commits: Histogram = field(default_factory=Histogram)
    restores: Histogram = field(default_factory=Histogram)


def _each(keys: Sequence[str], counts: Mapping[str, int]) -> dict[str, float]:
    """Known counters start at zero, so that their first increase is seen."""
    return {key: counts.get(key, 0) for key in keys}


def _by_layer(values: Sequence[float]) -> dict[str, float]:
    return {str(layer): value for layer, value in enumerate(values, 1)}


def _short(name: str, number: int | None = None) -> str:
    """A user's name as a label's value. One that is cut gets its number or its hash, to stay distinct."""
    if len(name) <= MAX_NAME:
        return name
    return f"{name[:MAX_NAME]}…{xxh32_hexdigest(name.encode()) if number is None else number}"


def _by_class(status: TaskStatus, values: Ints | Floats) -> dict[str, float]:
    """The first classes met. Those that `values` does not reach have 0."""
    names = enumerate(status.classes[:MAX_CLASSES])
    return {_short(name, index): float(values[index]) if index < len(values) else 0 for index, name in names}


def _if_positive(read: Callable[[MonitorStatus], float]) -> Callable[[TaskStatus], float | None]:
    """For a metric that exists only with --positive-label."""
    return lambda status: None if status.positive_label is None else read(status.monitors)


def _if_classes(read: Callable[[TaskStatus], Value]) -> Callable[[TaskStatus], Value]:
    return _overall(Score, lambda status, _: read(status))


def _overall(kind: type[Kind], read: Callable[[TaskStatus, Kind], Value]) -> Callable[[TaskStatus], Value]:
    """For a metric that exists only with the target whose scores are of this kind."""
    return lambda status: read(status, status.overall) if isinstance(status.overall, kind) else None


def _recent(kind: type[Kind], read: Callable[[TaskStatus, Kind], Value]) -> Callable[[TaskStatus], Value]:
    return lambda status: read(status, status.recent) if isinstance(status.recent, kind) else None


def _of_numbers(figure: str, help: str) -> Metric[TaskStatus]:
    return Metric(figure, help, _recent(NumberScore, lambda _, score: score.figures()[figure]))


def _flagged(status: TaskStatus) -> int | None:
    sent = dict(zip(status.classes, status.monitors.sent.tolist(), strict=False))
    return None if status.positive_label is None else sent.get(status.positive_label, 0)


def _ages(status: TaskStatus) -> dict[str, float] | None:
    monitors, now = status.monitors, status.stream_time
    times = {"accuracy": monitors.measured_time, "estimated_accuracy": monitors.estimate.time}
    if isinstance(status.recent, NumberScore):
        times = {"rmse": monitors.measured_time}
    elif status.positive_label is not None:
        times |= {
            "precision": monitors.recent_ranking.time,
            "estimated_precision": monitors.estimate.ranking_time,
            "corrected_precision": monitors.corrected.time,
        }
    return None if now is None else {name: np.maximum(now - time, 0) / 1000 for name, time in times.items()}


def _open_findings(status: TaskStatus) -> dict[str, float]:
    return _each((*CHANGES, *STREAM_FINDINGS), Counter(finding.kind for finding in status.monitors.findings))


def _broken_inputs(status: TaskStatus) -> dict[tuple[str, str], float]:
    findings = status.monitors.findings
    broken = [(_short(one.feature), one.kind) for one in findings if one.feature is not None]
    return dict.fromkeys(broken[:MAX_FINDINGS], 1)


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
    Metric("disk_bytes", "The size of the partition's files in --state-dir.", lambda s: s.disk_bytes),
    Metric("held_share", "The share of the new rows that --max-state-bytes lets wait.", lambda s: s.held_share),
    Metric("label_delay_seconds", "Event time from a row to its label.",
           lambda s: Histogram(LABEL_DELAY_BUCKETS, s.label_delay_counts, s.label_delay_seconds)),
    Metric("wrong_times_total", "Messages dated far ahead of the rest.", lambda s: s.wrong_times),
    Metric("entities", "Entities that have a history.", lambda s: s.entities.held),
    Metric("entities_evicted_total", "Histories that were dropped to make room.", lambda s: s.entities.evicted),

    # The inputs
    Metric("findings", "What the monitors find wrong now.", _open_findings, by="kind"),
    Metric("input_broken", "1 for a feature with an open finding.", _broken_inputs, by="feature change"),
    Metric("input_events_total", "Input events.", lambda s: s.monitors.input_events, by="change"),
    Metric("empty_rows_total", "Rows with no usable feature.", lambda s: s.monitors.empty_rows),
    Metric("watched_features", "Features that the input monitors follow.", lambda s: s.monitors.watched_features),
    Metric("input_shift", "The features' shifts, weighted by importance.", lambda s: s.monitors.weighted_shift),
    Metric("feature_shift", "The distance from a feature's long-run distribution to its recent one.",
           lambda s: {_short(one.feature): one.shift for one in s.monitors.shifts}, by="feature"),
    Metric("feature_importance", "A feature's share of the model's reasons.",
           lambda s: {_short(one.feature): one.importance for one in s.monitors.shifts}, by="feature"),

    # What the model says now, and the quality that its scores imply
    Metric("class_sent_total", "Predictions sent as the class.",
           _if_classes(lambda s: _by_class(s, s.monitors.sent)), by="class"),
    Metric("flagged_total", "Predictions sent as the positive label.", _flagged),
    Metric("threshold", "The score from which the positive label is predicted.", lambda s: s.threshold),
    Metric("prediction_score", "The probability of the positive label, or else of the predicted class.",
           _if_classes(lambda s: Histogram(SCORE_BUCKETS, (*s.monitors.score_counts, 0), s.monitors.score_sum))),
    Metric("estimated_correct_total", "Predictions that should prove right.",
           _if_classes(lambda s: s.monitors.estimate.total_correct)),
    Metric("estimated_accuracy", "Accuracy to expect of the latest predictions.",
           _if_classes(lambda s: s.monitors.estimate.accuracy)),
    Metric("estimated_precision", "Precision to expect of them.", _if_positive(lambda m: m.estimate.precision)),
    Metric("estimated_recall", "Recall to expect of them.", _if_positive(lambda m: m.estimate.recall)),
    Metric("prediction_mean", "The mean of the latest numbers that were predicted.",
           lambda s: s.latest_predictions.get("prediction_mean")),
    Metric("prediction_interval_width", "Their mean distance from the lowest quantile to the highest.",
           lambda s: s.latest_predictions.get("interval_width")),
    Metric("quality_age_seconds", "The mean age of the rows that a figure describes.", _ages, by="figure"),

    # Quality in all, of the predictions that were sent
    Metric("scored_total", "Predictions, other than null, that met their label.", lambda s: s.overall.scored),
    Metric("correct_total", "Scored predictions that were right.", _overall(Score, lambda s, o: o.correct)),
    Metric("baseline_correct_total", "Scored rows that a trivial rule got right.",
           _overall(Score, lambda s, o: {"majority": o.majority_correct, "last_label": o.last_label_correct}),
           by="baseline"),
    Metric("class_labels_total", "Scored rows that were of the class.",
           _overall(Score, lambda s, o: _by_class(s, o.confusion.sum(1))), by="class"),
    Metric("class_predictions_total", "Scored rows that were predicted as the class.",
           _overall(Score, lambda s, o: _by_class(s, o.confusion.sum(0))), by="class"),
    Metric("class_correct_total", "Scored rows that were rightly predicted as the class.",
           _overall(Score, lambda s, o: _by_class(s, o.confusion.diagonal())), by="class"),
    Metric("squared_error_total", "The squared errors of the scored numbers.",
           _overall(NumberScore, lambda s, o: o.squared_error)),
    Metric("baseline_squared_error_total", "Those of always saying the mean label so far.",
           _overall(NumberScore, lambda s, o: o.baseline_squared_error)),
    Metric("covered_total", "Scored labels that lay from the lowest quantile to the highest.",
           _overall(NumberScore, lambda s, o: o.covered)),

    # Quality over the recent window; NaN where it is undefined
    Metric("recent_scored", "Predictions in the recent window.", lambda s: s.recent.scored),
    Metric("accuracy", "Recent accuracy.", _recent(Score, lambda s, r: r.accuracy)),
    Metric("baseline_accuracy", "Recent accuracy of a trivial rule.",
           _recent(Score, lambda s, r: {"majority": r.majority_accuracy, "last_label": r.last_label_accuracy}),
           by="baseline"),
    Metric("kappa", "Recent Cohen's kappa.", _recent(Score, lambda s, r: r.kappa)),
    Metric("log_loss", "Recent mean log loss.", _recent(Score, lambda s, r: r.log_loss)),
    Metric("class_precision", "Recent precision.",
           _recent(Score, lambda s, r: _by_class(s, _hit_rate(r, 0))), by="class"),
    Metric("class_recall", "Recent recall.", _recent(Score, lambda s, r: _by_class(s, _hit_rate(r, 1))), by="class"),
    _of_numbers("rmse", "Recent root mean squared error."),
    _of_numbers("mae", "Recent mean absolute error."),
    _of_numbers("baseline_rmse", "Recent root mean squared error of always saying the mean label so far."),
    _of_numbers("coverage", "The share of recent labels that lay from the lowest quantile to the highest."),
    _of_numbers("interval_width", "The mean distance between those two quantiles."),
    _of_numbers("bias", "The mean of the recent predictions less that of their labels."),

    # Quality for the positive label, over a window long enough to hold some hundreds of positives
    Metric("auc", "Area under the ROC curve.", _if_positive(lambda m: m.recent_ranking.auc)),
    Metric("average_precision", "Average precision.", _if_positive(lambda m: m.recent_ranking.average_precision)),
    Metric("baseline_average_precision", "That of guessing, which is the share of positive rows.",
           _if_positive(lambda m: ratio(m.recent_ranking.positives, m.recent_ranking.rows))),
    Metric("precision", "The share of flagged rows that were positive.",
           _if_positive(lambda m: m.recent_ranking.precision)),
    Metric("recall", "The share of positive rows that were flagged.", _if_positive(lambda m: m.recent_ranking.recall)),
    Metric("calibration_error", "The mean gap between scores and shares of positives.",
           _if_positive(lambda m: m.recent_ranking.calibration_error)),
    Metric("ranking_positives", "Positive rows in that window.", _if_positive(lambda m: m.recent_ranking.positives)),

    # The same for later rows, from the reports so far, corrected for those still to come.
    Metric("corrected_precision", "Precision of the latest rows.", _if_positive(lambda m: m.corrected.precision)),
    Metric("corrected_recall", "Recall of the latest rows.", _if_positive(lambda m: m.corrected.recall)),
    Metric("corrected_calibration_ratio", "The positives that their scores predict, over the true ones.",
           _if_positive(lambda m: m.corrected.calibration_ratio)),

    # The model
    Metric("model_info", "1, under the learner's name.", lambda s: {s.learner: 1}, by="learner"),
    Metric("model_version", "Rows learned and labels revised.", lambda s: s.model_version),
    Metric("learning", "0 while learning is paused.", lambda s: s.is_learning),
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

    # Challengers
    Metric("live_model_info", "1, under the live model's name.", lambda s: {_short(s.model_name): 1}, by="model"),
    Metric("promotions_total", "Challengers that became the live model.", lambda s: s.promotions),
    Metric("challenger_lead", "The live model's loss less the challenger's, on the same rows.",
           lambda s: {_short(one.name): one.lead for one in s.challengers}, by="challenger"),
    Metric("challenger_lead_uncertainty", "The true lead is within this of the measured one.",
           lambda s: {_short(one.name): one.uncertainty for one in s.challengers}, by="challenger"),
    Metric("challenger_scored", "Rows on which the two have been compared.",
           lambda s: {_short(one.name): one.scored for one in s.challengers}, by="challenger"),
)

REPORT_METRICS: Sequence[Metric[PartitionReport]] = (
    Metric("dead_letters_total", "Messages that could not be used.",
           lambda r: _each(DEAD_LETTER_REASONS, r.dead_letters), by="reason"),
    Metric("skipped_messages_total", "Ordinary messages that hold nothing to learn from.",
           lambda r: _each(SKIP_REASONS, r.skipped), by="reason"),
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

SHARED_MODEL_METRICS: Sequence[Metric[SharedModelStatus]] = (
    Metric("shared_model_version", "Labels that the model in use has learned.", lambda m: m.model_version),
    Metric("shared_model_age_seconds", "How long it has lacked labels joined here.", lambda m: m.age_seconds),
    Metric("shared_model_unlearned_labels", "How many of those there are.", lambda m: m.unlearned_labels),
    Metric("shared_model_waiting_partitions", "Partitions that wait for a newer one.", lambda m: m.waiting_partitions),
    Metric("trainer", "1 on the instance that trains.", lambda m: m.trainer_lag is not None),
    Metric("trainer_lag", "Offsets of the outcomes still to learn.", lambda m: m.trainer_lag),
)
# fmt: on
