"""The waiting rows: their cells, what was sent for them, and what each model said."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from driftline.models.inputs.rows import Rows
from driftline.models.numeric.arrays import Floats32, Ints, Keys
from driftline.pipeline.core.activity import STILL_WAITS, Sent
from driftline.pipeline.core.join.columns import BytesColumn, FixedColumn, MatrixColumn, RowsColumn
from driftline.pipeline.core.join.index import NONE
from driftline.pipeline.core.join.joiner import Joined
from driftline.pipeline.core.outcomes import ModelOutputs, stacked
from driftline.pipeline.core.scores import SENT, Guesses


class PendingRows(NamedTuple):
    rows: Rows
    guesses: Guesses
    probabilities: Floats32  # as sent, in the order of the task's classes
    outputs: Mapping[str, ModelOutputs]  # by model name
    details: Sequence[bytes] | None  # packed `RowDetails`, if they are kept

    def sent(self, which: Ints) -> Sent:
        return Sent(self.guesses[which, SENT].astype(np.int64), self.probabilities[which])


class BatchRows(NamedTuple):
    """The rows that a batch concerns: those from earlier batches that it updates, and then its own."""

    earlier: PendingRows
    cells: Rows
    ids: Keys
    updated: Ints  # per update, its row

    @property
    def new(self) -> Ints:
        return np.arange(len(self.earlier.rows), len(self.cells))

    def completed(
        self, sent: Sent, outputs: Mapping[str, ModelOutputs], details: Sequence[bytes] | None
    ) -> PendingRows:
        """All of them, given what was sent for the new ones. The baselines have yet to guess for those."""
        earlier = self.earlier
        guesses = np.concatenate([earlier.guesses, np.empty((len(sent.classes), 3), np.int16)])
        guesses[len(earlier.rows) :, SENT] = sent.classes
        details = None if earlier.details is None else [*earlier.details, *(details or ())]
        probabilities = stacked(earlier.probabilities, sent.probabilities)
        return PendingRows(self.cells, guesses, probabilities, outputs, details)


@dataclass
class PendingStore:
    """Addressed by the rows' slots in the join's index."""

    cells: RowsColumn = field(default_factory=RowsColumn)
    guesses: FixedColumn = field(default_factory=lambda: FixedColumn(np.int16, 3))
    probabilities: MatrixColumn = field(default_factory=MatrixColumn)
    details: BytesColumn = field(default_factory=BytesColumn)
    saved: defaultdict[str, MatrixColumn] = field(default_factory=lambda: defaultdict(MatrixColumn))
    model_probabilities: defaultdict[str, MatrixColumn] = field(
        default_factory=lambda: defaultdict(MatrixColumn)
    )

    def gather(self, joined: Joined, new: Rows, models: Iterable[str], with_details: bool) -> BatchRows:
        updated = joined.updates["row"].copy()
        is_earlier = updated < 0
        slots, first, places = np.unique(~updated[is_earlier], return_index=True, return_inverse=True)
        updated += len(slots)
        updated[is_earlier] = places
        earlier = self.get(slots, models, with_details)
        ids = np.concatenate([joined.updates["id"][is_earlier][first], joined.ids])
        return BatchRows(earlier, Rows.concatenate([earlier.rows, new]) if len(slots) else new, ids, updated)

    def keep(self, joined: Joined, every: PendingRows) -> None:
        """Drop the rows that have settled, and keep the new ones that wait. `every` has the gathered rows."""
        updates = joined.updates
        self.drop(~updates["row"][(updates["row"] < 0) & (updates["outcome"] != STILL_WAITS)])
        waiting = np.flatnonzero(joined.slots != NONE)
        self.put(joined.slots[waiting], every, waiting + len(every.rows) - len(joined.slots))

    def put(self, slots: Ints, pending: PendingRows, which: Ints) -> None:
        """Keep the rows `which` of `pending`."""
        if not len(slots):
            return
        self.cells.put(slots, pending.rows, which)
        self.guesses.put(slots, pending.guesses[which])
        self.probabilities.put(slots, pending.probabilities[which])
        for name, outputs in pending.outputs.items():
            self.saved[name].put(slots, outputs.saved[which])
            self.model_probabilities[name].put(slots, outputs.probabilities[which])
        if pending.details is not None:
            self.details.put_bytes(slots, [pending.details[row] for row in which.tolist()])

    def get(self, slots: Ints, models: Iterable[str], with_details: bool) -> PendingRows:
        return PendingRows(
            self.cells.get(slots),
            self.guesses.get(slots),
            self.probabilities.get(slots),
            {
                name: ModelOutputs(self.saved[name].get(slots), self.model_probabilities[name].get(slots))
                for name in models
            },
            self.details.get_bytes(slots) if with_details else None,
        )

    def drop(self, slots: Ints) -> None:
        if not len(slots):
            return
        self.cells.drop(slots)
        for column in (
            self.probabilities,
            self.details,
            *self.saved.values(),
            *self.model_probabilities.values(),
        ):
            column.drop(slots)

    def forget_model(self, name: str) -> None:
        """As if the model of this name had said nothing of any row."""
        self.saved.pop(name, None)
        self.model_probabilities.pop(name, None)

    def frozen(self) -> "PendingStore":
        """A copy that later changes do not reach. It shares the rows' bytes."""
        saved, probabilities = (
            defaultdict(MatrixColumn, {name: column.frozen() for name, column in columns.items()})
            for columns in (self.saved, self.model_probabilities)
        )
        shared = (
            self.cells.frozen(),
            self.guesses.frozen(),
            self.probabilities.frozen(),
            self.details.frozen(),
        )
        return PendingStore(*shared, saved, probabilities)
