"""How a task joins, decides and learns."""

from dataclasses import dataclass

from driftline.models.errors import BadInputError

TimeRange = tuple[int, int]  # milliseconds since the epoch, both ends included
Entity = tuple[str, ...]  # the features whose values together name one


@dataclass(frozen=True, slots=True)
class TaskSettings:
    """The flags of the same names. Durations are milliseconds of event time, and the caps are per partition."""

    window: int = 24 * 60 * 60 * 1000
    max_pending_bytes: int = 1 << 30
    max_state_bytes: int | None = None
    max_pending_rows: int | None = None
    max_remembered_ids: int | None = None
    train_sample: float = 1.0
    default_label: str | None = None
    skip_repeats: bool = False  # whether a known id's later records are updates, and not rows to predict

    entities: tuple[Entity, ...] = ()
    max_entities: int = 2_000_000  # of all kinds together

    label_settle: int = 0
    # False only in what formats 1 and 2 stored. Their redo also evicts rows beyond `max_pending_bytes`.
    provisional_labels: bool = True
    ignore_labels: tuple[TimeRange, ...] = ()
    pause_learning: bool = False
    promote: str = "manual"
    shared_model: bool = False  # whether the models are trained elsewhere, and given to `Task.follow`
    keep_outcomes: bool = False  # whether `Processed.outcomes` is wanted
    outcome_format: str = "json"  # in which waiting rows keep their features for that. Any can be read.

    positive_label: str | None = None
    threshold: float | None = None
    flag_rate: float | None = None
    reasons: int = 0

    def __post_init__(self) -> None:
        if self.entities and self.train_sample < 1:
            raise BadInputError(
                "With --train-sample, an entity's history would miss the reports and the repeats of the rows that "
                "are left out. Give that or --entity."
            )
        if self.threshold is not None and self.flag_rate is not None:
            raise BadInputError("--threshold and --flag-rate both set the threshold. Give one of them.")
        if self.positive_label is None and (self.threshold, self.flag_rate) != (None, None):
            raise BadInputError(
                "--threshold and --flag-rate need --positive-label, the class that they flag."
            )
