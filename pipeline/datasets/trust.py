"""Finds what makes a history score far better than its stream would: its order, or a field that shows the label."""

from collections import Counter
from collections.abc import Sequence
from operator import ne

import numpy as np

from driftline.models.inputs.rows import CATEGORY_MASK, Rows, is_member
from driftline.models.numeric.arrays import Ints, Keys
from driftline.schemas.messages import FeatureBatch, LabelBatch
from driftline.schemas.records.doubts import cells_by_feature

_SAMPLE_ROWS, _SAMPLE_CELLS = 20_000, 400_000  # the first ones
_ENOUGH_ROWS = 30  # outside the commonest class
# A rule on one field shows the label if it leaves only this share of the errors of guessing the commonest class.
_LEFT_BY_NUMBERS, _LEFT_BY_TEXT = 0.01, 0.05
_ROWS_A_VALUE = 10  # with fewer, a rule could just remember each row
_NEARLY_SORTED, _MOST_RUNS = (
    0.02,
    2_000,
)  # the share of a shuffled file's changes of label that such a file has
_COMMON_MEMBERS = 500
_MOST_NAMED = 5


class Trust:
    def __init__(self, default_label: str | None, has_label_file: bool) -> None:
        self._default_label, self._has_label_file = default_label, has_label_file
        self._sample, self._cells = list[Rows](), 0
        self._ids, self._labels = list[str](), dict[str, str | None]()
        self._counts, self._runs, self._last = Counter[str](), 0, ""

    def observe(self, features: FeatureBatch, labels: LabelBatch, own_labels: Sequence[str | None]) -> None:
        """`own_labels` are those that the rows came with."""
        if features and len(self._ids) < _SAMPLE_ROWS and self._cells < _SAMPLE_CELLS:
            self._sample.append(features.rows)
            self._cells += len(features.rows.keys)
            self._ids += features.ids
            self._labels = dict(zip(features.ids, own_labels, strict=True)) | self._labels
        if self._has_label_file and not self._labels.keys().isdisjoint(labels.ids):
            pairs = zip(labels.ids, labels.labels, strict=True)
            self._labels |= {row_id: label for row_id, label in pairs if row_id in self._labels}
        classes = filter(None, (label or self._default_label for label in own_labels))
        if self._runs <= _MOST_RUNS and (known := list(classes)):
            self._counts.update(known)
            self._runs, self._last = self._runs + sum(map(ne, known, [self._last, *known])), known[-1]

    def notes(self, has_times: bool) -> list[str]:
        notes, counts = [], self._counts
        total = counts.total()
        shuffled = sum(count * (1 - count / total) for count in counts.values())
        # Labels can come in bursts in real time, so there only a perfect order is doubted.
        allowed = min(len(counts) + (not has_times) * _NEARLY_SORTED * shuffled, _MOST_RUNS)
        if self._runs <= allowed and total - max(counts.values(), default=0) >= _ENOUGH_ROWS:
            remedy = "Check the times" if has_times else "Give the --time-column, or shuffle the rows"
            notes.append(
                "the rows are sorted by their label, so the last label predicts the next. The figures mean nothing, "
                f"and the model knows mostly the last class. {remedy}."
            )
        if names := self._revealing_fields():
            notes.append(
                f"{', '.join(map(repr, names[:_MOST_NAMED]))} alone gives the label. If that is not known when a row "
                "is predicted, the figures are too good: leave it out, with --exclude or --drop-column."
            )
        return notes

    def first_rows(self) -> Rows:
        return Rows.concatenate([Rows.from_records([]), *self._sample])

    def _revealing_fields(self) -> list[str]:
        texts = [self._labels[row_id] or self._default_label for row_id in self._ids]
        labelled = np.flatnonzero([text is not None for text in texts])
        numbers = {text: number for number, text in enumerate(set(texts))}
        labels = np.array(list(map(numbers.__getitem__, filter(None, texts))), np.int64)
        baseline = len(labels) - np.bincount(labels).max(initial=0)
        if baseline < _ENOUGH_ROWS:
            return []
        rows = self.first_rows().take(labelled)
        owners, names = np.repeat(np.arange(len(rows)), np.diff(rows.starts)), []
        for key, name, cells in cells_by_feature(rows):
            categories = rows.keys[cells] != key
            values = np.full(len(rows), -np.inf)  # a missing value is one more
            values[owners[cells]] = np.where(categories, rows.keys[cells] & CATEGORY_MASK, rows.values[cells])
            is_text = bool(categories.any())
            if (
                _errors(values, labels, is_text)
                <= (_LEFT_BY_TEXT if is_text else _LEFT_BY_NUMBERS) * baseline
            ):
                names.append(name)
        cells = np.flatnonzero(is_member(rows.keys, rows.values))
        members, errors = _errors_by_member(rows.keys[cells], labels[owners[cells]], labels)
        names += [
            rows.names[key & ~CATEGORY_MASK] for key in members[errors <= _LEFT_BY_TEXT * baseline].tolist()
        ]
        return [name[:60] for name in dict.fromkeys(names)]


def _errors(values: np.ndarray, labels: Ints, is_text: bool) -> int:
    """Of the best rule that gives each value a class. Numbers pay one more for each range that the rule needs."""
    distinct, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
    is_coarse, classes = len(distinct) * _ROWS_A_VALUE <= len(values), int(labels.max()) + 1
    if is_text and not is_coarse:  # all the rare ones count as one value, such as "has a case number"
        groups = np.where(sizes[groups] < _ROWS_A_VALUE, len(distinct), groups)
    pairs, counts = np.unique(groups * classes + labels, return_counts=True)
    order = np.lexsort((counts, pairs // classes))
    best = order[np.append(np.diff(pairs[order] // classes) > 0, True)]  # each value's commonest class
    ranges = 0 if is_coarse or is_text else np.count_nonzero(np.diff(pairs[best] % classes)) - classes
    return len(values) - int(counts[best].sum() - max(ranges, 0))


def _errors_by_member(keys: Keys, their_labels: Ints, labels: Ints) -> tuple[Keys, Ints]:
    """The commonest words and items, and the errors of giving one class to the rows with each, and one to the rest."""
    members, sizes = np.unique(keys, return_counts=True)
    members, totals = np.sort(members[np.argsort(-sizes)[:_COMMON_MEMBERS]]), np.bincount(labels)
    counts, is_common = np.zeros((len(members), len(totals)), np.int64), np.isin(keys, members)
    np.add.at(counts, (members.searchsorted(keys[is_common]), their_labels[is_common]), 1)
    return members, len(labels) - counts.max(axis=1) - (totals - counts).max(axis=1)
