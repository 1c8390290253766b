"""Works out, from ids, times and partitions alone, what would become of a sample's labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from string import digits

from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.kafka.tools.check.sample import Sample


@dataclass
class Joins:
    """`outcomes` counts the labels: joined, duplicate, corrected, conflict, late, other_partition or no_row."""

    outcomes: Counter[str] = field(default_factory=Counter)
    examples: dict[str, tuple[int, int]] = field(default_factory=dict)  # (row, label) for an outcome
    delays: list[int] = field(default_factory=list)  # of each label that has a row, in milliseconds

    @property
    def found(self) -> int:
        """The labels that reach their row."""
        return sum(self.outcomes[outcome] for outcome in ("joined", "duplicate", "corrected", "conflict"))


def join_samples(rows: Sample, labels: Sample, settings: TaskSettings, by_partition: bool) -> Joins:
    joins, row_of = Joins(), {row_id: row for row, row_id in reversed(list(enumerate(rows.ids)))}
    held: dict[str, tuple[str, int]] = {}  # by id: the label so far, and the time of the first
    for index, (row_id, label, time) in enumerate(zip(labels.ids, labels.labels, labels.times, strict=True)):
        if (row := row_of.get(row_id)) is None:
            joins.outcomes["no_row"] += 1
            continue
        joins.delays.append(time - rows.times[row])
        if by_partition and rows.in_partition[row] != labels.in_partition[index]:
            outcome = "other_partition"
        elif row_id not in held:
            outcome = "joined" if abs(joins.delays[-1]) <= settings.window else "late"
        elif label == held[row_id][0]:
            outcome = "duplicate"
        else:
            outcome = "corrected" if 0 < settings.label_settle >= time - held[row_id][1] else "conflict"
        if outcome in ("joined", "corrected"):
            held[row_id] = label, held.get(row_id, (label, time))[1]
        joins.outcomes[outcome] += 1
        joins.examples.setdefault(outcome, (row, index))
    return joins


def ids_look_different(row_ids: Sequence[str], label_ids: Sequence[str]) -> bool:
    """Whether two lists cannot be ids of one kind, going by their lengths, prefixes and characters."""
    row_lengths, label_lengths = set(map(len, row_ids)), set(map(len, label_ids))
    if max(row_lengths) + 2 < min(label_lengths) or max(label_lengths) + 2 < min(row_lengths):
        return True
    row_prefix, label_prefix = _shared_prefix(row_ids), _shared_prefix(label_ids)
    has_other_characters = set("".join(label_ids)) - set("".join(row_ids) + digits)
    return bool(has_other_characters) or not label_prefix.startswith(row_prefix)


def _shared_prefix(ids: Sequence[str]) -> str:
    """Up to its first digit, since the digits that a sample shares say only when it was taken."""
    pairs = takewhile(
        lambda pair: pair[0] == pair[1] and pair[0] not in digits, zip(min(ids), max(ids), strict=False)
    )
    return "".join(first for first, _ in pairs)
