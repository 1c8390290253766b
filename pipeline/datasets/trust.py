"""Finds what makes a history score far better than its stream would: its order, or a field that shows the label."""

from collections import Counter
from collections.abc import Sequence
from operator import ne

import numpy as np

from driftline.models.inputs.rows import CATEGORY_MASK, Rows, is_member
from driftline.models.inputs.spellings import in_known_forms
from driftline.models.numeric.arrays import Floats, Ints, Keys
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.schemas.messages import FeatureBatch, LabelBatch
from driftline.schemas.records.doubts import cells_by_feature

_SAMPLE_ROWS, _SAMPLE_CELLS = 20_000, 400_000  # the first ones
_ENOUGH_ROWS = 30  # outside the commonest class
# A rule on one field shows the label if it leaves only this share of the errors of guessing the commonest class.
_LEFT_BY_NUMBERS, _LEFT_BY_TEXT = 0.01, 0.05
_ROWS_A_VALUE = 10  # with fewer, a rule could just remember each row
_NEARLY_SORTED = 0.02  # the share of a shuffled file's changes of label that such a file has
_MOST_RUNS = 2_000
_SAME_ORDER = 0.999  # the rank correlation at which a number shows a label that is a number
_COMMON_MEMBERS = 500
_MOST_NAMED = 5


class Trust:
    def __init__(self, settings: SourceSettings) -> None:
        self._default_label, self._has_label_file = settings.default_label, settings.label_file is not None
        self._are_numbers = settings.target == "number"
        self._sample, self._cells = list[Rows](), 0
        self._ids, self._labels = list[str](), dict[str, str | None]()
        self._counts, self._runs, self._last = Counter[str](), 0, ""

    def observe(self, features: FeatureBatch, labels: LabelBatch, own_labels: Sequence[str | None]) -> None:
        """`own_labels` are those that the rows came with."""
        if features and len(self._ids) < _SAMPLE_ROWS and self._cells < _SAMPLE_CELLS:
            self._sample.append(in_known_forms(features.rows))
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
        texts = [self._labels[row_id] or self._default_label for row_id in self._ids]
        rows = self.first_rows().take(np.flatnonzero([text is not None for text in texts]))
        labels = list(filter(None, texts))
        # Labels can come in bursts in real time, so there only a perfect order is doubted.
        disorder = 0 if has_times else _NEARLY_SORTED
        if self._are_numbers:
            numbers = np.array(labels, float)
            is_sorted, names = _are_sorted(numbers, disorder), _fields_in_order_of(rows, numbers)
        else:
            is_sorted, names = self._classes_are_sorted(disorder), _revealing_fields(rows, labels)
        notes = []
        if is_sorted:
            remedy = "Check the times" if has_times else "Give the --time-column, or shuffle the rows"
            notes.append(
                "the rows are sorted by their label, so the last label predicts the next. The figures mean nothing, "
                f"and the model knows mostly the last rows. {remedy}."
            )
        if names := [name[:60] for name in dict.fromkeys(names)]:
            notes.append(
                f"{', '.join(map(repr, names[:_MOST_NAMED]))} alone gives the label. If that is not known when a row "
                "is predicted, the figures are too good: leave it out, with --exclude or --drop-column."
            )
        return notes

    def first_rows(self) -> Rows:
        return Rows.concatenate([Rows.empty(), *self._sample])

    def _classes_are_sorted(self, disorder: float) -> bool:
        counts, total = self._counts, self._counts.total()
        shuffled = sum(count * (1 - count / total) for count in counts.values())
        allowed = min(len(counts) + disorder * shuffled, _MOST_RUNS)
        return self._runs <= allowed and total - max(counts.values(), default=0) >= _ENOUGH_ROWS


def _are_sorted(numbers: Floats, disorder: float) -> bool:
    fewer, more = sorted(((np.diff(numbers) > 0).sum(), (np.diff(numbers) < 0).sum()))
    return bool(more and len(numbers) >= _ENOUGH_ROWS * 2 and fewer <= disorder * more)


def _fields_in_order_of(rows: Rows, labels: Floats) -> list[str]:
    """The numbers that most rows have, and that rise or fall with the label."""
    owners, names = np.repeat(np.arange(len(rows)), np.diff(rows.starts)), []
    for key, name, cells in cells_by_feature(rows):
        cells = cells[rows.keys[cells] == key]
        pair = rows.values[cells], labels[owners[cells]]
        ranks = [np.sort(numbers).searchsorted(numbers) for numbers in pair]
        is_telling = len(cells) >= max(len(rows) / 2, _ENOUGH_ROWS) and all(map(np.any, ranks))
        if is_telling and abs(np.corrcoef(ranks)[0, 1]) >= _SAME_ORDER:
            names.append(name)
    return names


def _revealing_fields(rows: Rows, texts: list[str]) -> list[str]:
    numbers = {text: number for number, text in enumerate(set(texts))}
    labels = np.array(list(map(numbers.__getitem__, texts)), np.int64)
    baseline = len(labels) - np.bincount(labels).max(initial=0)
    if baseline < _ENOUGH_ROWS:
        return []
    owners, names = np.repeat(np.arange(len(rows)), np.diff(rows.starts)), []
    for key, name, cells in cells_by_feature(rows):
        categories = rows.keys[cells] != key
        values = np.full(len(rows), -np.inf)  # a missing value is one more
        values[owners[cells]] = np.where(categories, rows.keys[cells] & CATEGORY_MASK, rows.values[cells])
        is_text = bool(categories.any())
        if _errors(values, labels, is_text) <= (_LEFT_BY_TEXT if is_text else _LEFT_BY_NUMBERS) * baseline:
            names.append(name)
    cells = np.flatnonzero(is_member(rows.keys, rows.values))
    members, errors = _errors_by_member(rows.keys[cells], labels[owners[cells]], labels)
    revealing = members[errors <= _LEFT_BY_TEXT * baseline].tolist()
    return names + [rows.names[key & ~CATEGORY_MASK] for key in revealing]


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
