"""The waiting rows: their cells, what was sent for them, and what each model said."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from driftline.models.inputs.rows import Rows
from driftline.models.numeric.arrays import Floats32, Ints
from driftline.pipeline.core.join.columns import BytesColumn, FixedColumn, MatrixColumn, RowsColumn
from driftline.pipeline.core.outcomes import ModelOutputs
from driftline.pipeline.core.scores import Guesses


class PendingRows(NamedTuple):
    rows: Rows
    guesses: Guesses
    probabilities: Floats32  # as sent, in the order of the task's classes
    outputs: Mapping[str, ModelOutputs]  # by model name
    details: Sequence[bytes] | None  # packed `RowDetails`, if they are kept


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
