"""The waiting rows: their cells, what was sent for them, and what each model said."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from driftline.models.base.protocol import Learner
from driftline.models.base.registry import upgrade_saved
from driftline.models.inputs.rows import Rows
from driftline.models.numeric.arrays import Floats32, Ints, Keys
from driftline.models.storage.container import ArchiveError, Tree
from driftline.models.storage.stored import Stored
from driftline.pipeline.core.activity import Sent
from driftline.pipeline.core.join.index import NONE
from driftline.pipeline.core.join.joiner import Joined
from driftline.pipeline.core.join.store.store import Store
from driftline.pipeline.core.model_group import ModelGroup
from driftline.pipeline.core.outcomes import ModelOutputs, stacked
from driftline.pipeline.core.row_bytes import pack_rows, unpack_rows
from driftline.pipeline.core.scores import SENT, Guesses
from driftline.schemas.byte_strings import ByteStrings

# The tags of a row's sections. The models' outputs get theirs as they come.
_KEYS, _VALUES, _GUESSES, _SENT, _DETAILS = _FIXED_TAGS = range(5)
_FIRST_OUTPUT_TAG = 16
_PROBABILITIES = ""  # in place of a layout


class _Output(NamedTuple):
    """What a section holds of a model."""

    model: str
    learner: str
    layout: str  # of its saved outputs


class PendingRows(NamedTuple):
    rows: Rows
    guesses: Guesses
    probabilities: Floats32  # as sent, in the order of the task's classes
    outputs: Mapping[str, ModelOutputs]  # by model name
    details: ByteStrings | None  # packed `RowDetails`, if they are kept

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
        self, sent: Sent, outputs: Mapping[str, ModelOutputs], details: ByteStrings | None
    ) -> PendingRows:
        """All of them, given what was sent for the new ones. The baselines have yet to guess for those."""
        earlier = self.earlier
        guesses = np.concatenate([earlier.guesses, np.empty((len(sent.classes), 3), np.int16)])
        guesses[len(earlier.rows) :, SENT] = sent.classes
        if details is not None and earlier.details is not None:
            details = ByteStrings.concatenate([earlier.details, details])
        probabilities = stacked(earlier.probabilities, sent.probabilities)
        return PendingRows(self.cells, guesses, probabilities, outputs, details)


class PendingStore:
    """Turns rows into the bytes that the join's store keeps, and back."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._tags: dict[_Output, int] = {}  # a section with any other tag is disregarded
        self._next_tag = _FIRST_OUTPUT_TAG

    def gather(self, joined: Joined, new: Rows, models: ModelGroup, with_details: bool) -> BatchRows:
        updates, updated = joined.updates, joined.updates["row"].copy()
        is_earlier = updated < 0
        _, first, places = np.unique(updates["number"][is_earlier], return_index=True, return_inverse=True)
        updated += len(first)
        updated[is_earlier] = places
        earlier = self.unpack([joined.earlier[place] for place in first.tolist()], models, with_details)
        ids = np.concatenate([updates["id"][is_earlier][first], joined.ids])
        return BatchRows(earlier, Rows.concatenate([earlier.rows, new]) if len(first) else new, ids, updated)

    def keep(self, joined: Joined, every: PendingRows, models: ModelGroup) -> None:
        """The new rows that wait. `every` has the gathered rows."""
        waiting = np.flatnonzero(joined.slots != NONE)
        self.put(joined.slots[waiting], every, waiting + len(every.rows) - len(joined.slots), models)

    def put(self, slots: Ints, pending: PendingRows, which: Ints, models: ModelGroup) -> None:
        """Keep the rows `which` of `pending`."""
        if not len(slots):
            return
        rows = pending.rows
        sections = {
            _KEYS: ByteStrings.of_items(rows.keys, rows.starts),
            _VALUES: ByteStrings.of_items(rows.values, rows.starts),
            _GUESSES: ByteStrings.of_lines(pending.guesses),
            _SENT: ByteStrings.of_lines(pending.probabilities),
        }
        for name, outputs in pending.outputs.items():
            learner = models.models[name].learner
            for layout, lines in zip((learner.saved_layout, _PROBABILITIES), outputs, strict=True):
                if lines.size:
                    tag = self._tag(_Output(name, learner.name, layout))
                    sections[tag] = ByteStrings.of_lines(lines.astype(np.float32, copy=False))
        if pending.details is not None:
            sections[_DETAILS] = pending.details
        self._store.put_rows(slots, pack_rows({tag: section[which] for tag, section in sections.items()}))

    def unpack(self, rows: Sequence[bytes], models: ModelGroup, with_details: bool) -> PendingRows:
        sections = unpack_rows(rows, [*_FIXED_TAGS, *self._tags.values()])
        return PendingRows(
            _cells(sections),
            sections[_GUESSES].lines(np.int16, 3),
            sections[_SENT].lines(np.float32),
            {
                name: self._outputs(sections, name, learner, models)
                for name, learner in models.learners.items()
            },
            sections[_DETAILS] if with_details else None,
        )

    def cells(self, rows: Sequence[bytes]) -> Rows:
        return _cells(unpack_rows(rows, [_KEYS, _VALUES]))

    def set_saved(self, slots: Ints, name: str, learner: Learner, saved: Floats32) -> None:
        """Replace a model's saved outputs for these rows."""
        others = [tag for output, tag in self._tags.items() if output.model != name]
        sections = unpack_rows(self._store.rows[slots].tolist(), [*_FIXED_TAGS, *others])
        tag = self._tag(_Output(name, learner.name, learner.saved_layout))
        self._store.put_rows(slots, pack_rows(sections | {tag: ByteStrings.of_lines(saved)}))
        self._store.index.entries["home"][slots] = NONE

    def forget_model(self, name: str) -> None:
        """As if the model of this name had said nothing of any row."""
        self._tags = {output: tag for output, tag in self._tags.items() if output.model != name}

    def forget_probabilities(self, name: str) -> None:
        self._tags = {
            one: tag for one, tag in self._tags.items() if (one.model, one.layout) != (name, _PROBABILITIES)
        }

    def state(self) -> Tree:
        outputs = [output._asdict() | {"tag": tag} for output, tag in self._tags.items()]
        return {"next_tag": self._next_tag, "outputs": outputs}

    def read_state(self, stored: Stored) -> None:
        self._next_tag = stored["next_tag"].integer(_FIRST_OUTPUT_TAG, 1 << 30)
        for one in stored["outputs"]:
            output = _Output(*(one[name].text() for name in _Output._fields))
            self._tags[output] = one["tag"].integer(_FIRST_OUTPUT_TAG, self._next_tag - 1)

    def _tag(self, output: _Output) -> int:
        if output not in self._tags:
            self._tags[output], self._next_tag = self._next_tag, self._next_tag + 1
        return self._tags[output]

    def _outputs(
        self, sections: Mapping[int, ByteStrings], name: str, learner: Learner, models: ModelGroup
    ) -> ModelOutputs:
        saved = probabilities = np.zeros((len(sections[_KEYS].starts), 0), np.float32)
        for output, tag in self._tags.items():
            if (output.model, output.learner) != (name, learner.name):
                continue
            lines = sections[tag].lines(np.float32)
            if output.layout == _PROBABILITIES:
                probabilities = lines
            elif lines.size:
                if output.layout != learner.saved_layout:
                    lines = upgrade_saved(learner.name, output.layout, lines, models.target.name)
                # A row has a line of only one layout.
                saved = stacked(saved, lines).reshape(2, len(lines), -1).sum(axis=0) if saved.size else lines
        return ModelOutputs(saved, probabilities)


def _cells(sections: Mapping[int, ByteStrings]) -> Rows:
    lengths = sections[_KEYS].lengths
    if (lengths != sections[_VALUES].lengths).any() or (lengths % 8).any():
        raise ArchiveError("is damaged: a waiting row does not have a whole value for each whole key")
    keys, starts = sections[_KEYS].items(np.uint64)
    return Rows(starts, keys, sections[_VALUES].items(np.float64)[0])
