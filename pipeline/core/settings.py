"""The rules of the join."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class TaskSettings:
    """The caps are per partition."""

    window: int = 24 * 60 * 60 * 1000  # milliseconds of event time
    max_pending_rows: int = 2_000_000
    max_pending_bytes: int = 1 << 30
    max_remembered_ids: int = 250_000
    train_sample: float = 1.0
    default_label: str | None = None
