"""What a task and the service tell the outside about themselves."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from driftline.models.base.steps import Structure
from driftline.models.numeric.arrays import Floats, Ints
from driftline.pipeline.core.monitors.status import MonitorStatus
from driftline.schemas.messages import Event

# Every label read has one outcome or is pending. So has every row predicted.
LABEL_OUTCOMES = ("joined", "duplicate", "conflict", "unmatched", "unsampled", "corrected", "ignored")
ROW_OUTCOMES = ("joined", "defaulted", "expired", "evicted", "repeated", "unsampled", "ignored")

MAX_COUNT = 1 << 53  # a stored count above this is damage
RECENT_LABELS = 1_000
LABEL_DELAY_BUCKETS = (0.1, 1.0, 10.0, 60.0, 600.0, 3_600.0, 21_600.0, 86_400.0, 604_800.0, 2_592_000.0)


@dataclass(frozen=True, slots=True)
class Score:
    """How the predictions that were sent did against their labels. Null predictions are not scored.

    The baselines answer when the row arrives, as the model must: with the commonest label of the rows that have
    settled so far, and with the latest.
    """

    scored: int
    correct: int
    majority_correct: int
    last_label_correct: int
    log_loss: float  # the mean; NaN with nothing scored
    confusion: Ints  # [true class, predicted class], in the order of `TaskStatus.classes`

    @property
    def accuracy(self) -> float:
        return self._share(self.correct)

    @property
    def majority_accuracy(self) -> float:
        return self._share(self.majority_correct)

    @property
    def last_label_accuracy(self) -> float:
        return self._share(self.last_label_correct)

    @property
    def constant_log_loss(self) -> float:
        """The log loss of always giving the classes' shares among these labels."""
        shares = [count / self.scored for count in self.confusion.sum(1).tolist() if count]
        return -sum(share * math.log(share) for share in shares) + 0.0 if shares else math.nan

    @property
    def kappa(self) -> float:
        """Cohen's kappa; NaN while only one class has been both true and predicted."""
        by_chance = float(self.confusion.sum(0, dtype=float) @ self.confusion.sum(1, dtype=float))
        possible_gain = self.scored**2 - by_chance
        return (self.correct * self.scored - by_chance) / possible_gain if possible_gain > 0 else float("nan")

    def figures(self) -> dict[str, float]:
        names = (
            "accuracy",
            "majority_accuracy",
            "last_label_accuracy",
            "kappa",
            "log_loss",
            "constant_log_loss",
        )
        return {name: getattr(self, name) for name in names}

    def _share(self, count: int) -> float:
        return count / self.scored if self.scored else float("nan")


@dataclass(frozen=True, slots=True)
class NumberScore:
    """The same for a number, as sums over the scored rows. The baseline answers with the mean of the settled labels."""

    scored: int
    squared_error: float
    absolute_error: float
    baseline_squared_error: float
    covered: float  # the labels from the lowest quantile to the highest, ends included
    width: float  # of that interval
    predicted: float
    labelled: float

    def figures(self) -> dict[str, float]:
        """All are NaN with nothing scored."""
        rows = self.scored or math.nan
        return {
            "rmse": math.sqrt(max(self.squared_error, 0) / rows),
            "mae": self.absolute_error / rows,
            "baseline_rmse": math.sqrt(max(self.baseline_squared_error, 0) / rows),
            "coverage": self.covered / rows,
            "interval_width": self.width / rows,
            "bias": (self.predicted - self.labelled) / rows,
        }


@dataclass(frozen=True, slots=True)
class ChallengerStatus:
    """A challenger against the live model, on the rows that both predicted since the last promotion."""

    name: str
    learner: str
    model_version: int
    scored: int
    loss: float  # the mean log loss, or squared error; NaN with nothing scored
    lead: float  # the live model's loss less its own, so above 0 it is the better
    uncertainty: float  # the true lead is within this of `lead`, however often one looks; infinite at first

    def figures(self, loss: str) -> dict[str, Any]:
        """Its fields, with the loss under this name."""
        return {loss if name == "loss" else name: value for name, value in asdict(self).items()}


@dataclass(frozen=True, slots=True)
class EntityStatus:
    held: int = 0
    evicted: int = 0
    rows_without: Mapping[str, int] = field(
        default_factory=dict
    )  # per entity, the latest rows that all lacked it


@dataclass(frozen=True, slots=True)
class TaskStatus:
    """One partition at one moment. Counts are in the state, so they run on through restarts and moves."""

    partition: int
    learner: str
    model_id: str
    model_version: int
    classes: tuple[str, ...]
    structure: Structure
    predictions: int
    rows: Mapping[str, int]  # per ROW_OUTCOMES
    labels: Mapping[str, int]  # per LABEL_OUTCOMES
    signals: Mapping[str, int]  # per DRIFT_LEVELS and STRUCTURE_CHANGES
    pending_rows: int
    pending_labels: int  # those that came before their row
    pending_bytes: int
    disk_bytes: int
    held_share: float  # of the new rows, under --max-state-bytes
    overall: Score | NumberScore
    recent: Score | NumberScore  # the last RECENT_LABELS scored
    label_delay_counts: tuple[int, ...]  # per LABEL_DELAY_BUCKETS and one more; not cumulative
    label_delay_seconds: float  # the sum, in event time
    monitors: MonitorStatus

    target: str = "class"
    latest_predictions: Mapping[str, float] = field(default_factory=dict)  # see `Scores`

    stream_time: int | None = None  # None before the first message
    wrong_times: int = 0  # messages that were dated far ahead of those that followed
    last_wrong_time: int | None = None
    times_behind: int = 0  # the latest messages in a row that were behind stream time, which stood still

    positive_label: str | None = None
    threshold: float | None = None  # as given, or as --flag-rate has it now
    is_learning: bool = True

    model_name: str = "initial"  # the live model's; a promoted challenger keeps its own
    challengers: tuple[ChallengerStatus, ...] = ()
    promotions: int = 0
    entities: EntityStatus = field(default_factory=EntityStatus)


@dataclass(frozen=True, slots=True)
class SharedModelStatus:
    """The shared model as one instance has it."""

    model_version: int | None  # None while none of its partitions has the model
    age_seconds: float  # how long it has lacked labels that this instance has joined
    unlearned_labels: int
    trainer_lag: int | None  # offsets of the outcomes still to read; None unless this instance trains
    waiting_partitions: int  # those that hold back for a newer model


@dataclass(frozen=True, slots=True)
class PartitionReport:
    """One partition just after a commit or a restore."""

    status: TaskStatus
    events: Sequence[Event]  # those of this commit
    latencies: Floats  # per prediction of this commit, seconds from the feature record's timestamp
    dead_letters: Mapping[str, int]  # per DEAD_LETTER_REASONS, in all
    skipped_offsets: int  # input that retention deleted before it was read, in all
    state_bytes: int
    skipped: Mapping[str, int] = field(default_factory=dict)  # per SKIP_REASONS, in all


class Observer:
    """Hears from the service's loop, on the loop's thread. These defaults do nothing."""

    def turned(self, ready: bool) -> None:
        """The loop came round. `ready`: it is in its group, and every assigned partition is restored."""

    def waiting(self, what: str | None) -> None:
        """What the service is waiting for, or None once it waits no longer."""

    def reported(self, report: PartitionReport) -> None:
        """A partition was restored, or its work was committed."""

    def lagged(self, partition: int, features: int, labels: int) -> None:
        """How many offsets of each input are still to process. Heard about once a second."""

    def shared_model(self, status: SharedModelStatus) -> None:
        """With `--shared-model`, heard about once a second."""

    def released(self, partition: int) -> None:
        """The partition went to another instance."""

    def restored(self, partition: int, seconds: float) -> None:
        """A partition's state was read back."""

    def committed(self, seconds: float) -> None:
        """A transaction went through."""

    def aborted(self) -> None:
        """A transaction failed, and its partitions will be restored."""
