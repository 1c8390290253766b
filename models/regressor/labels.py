"""What is known of the labels alone: their unit, their range, and which of them to believe.

The model works on (label − origin) / unit. The *first labels* fix both, by medians, so that neither the labels'
unit nor an absurd one among them matters. Later, a label counts for at most twice the largest recent error.

*Variety* is the share of labels that differ from the one before. If only 1 in 100 is not 0, it takes that many
more labels to learn anything. So rates are scaled by the variety, and the model's *age* is its sum.
"""

import math
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np

from driftline.models.base.steps import QUANTILES
from driftline.models.numeric.arrays import Records
from driftline.models.numeric.jit import inner_kernel
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored

LARGEST_LABEL = 1e150  # its square is finite
LARGEST = 1e6  # in units. Labels that stay beyond it need another unit.
LEAST_SPREAD = 1e-6  # in units, near the precision of a float32
LOW, HIGH = range(2)

_FIRST_LABELS, _FIRST_DIFFERING = 12, 6
_FIRST_CLIP = 8.0  # in units
_LEAST_UNIT = 1e-140
_LEAST_VARIETY, _VARIETY_SHARE, _MOMENT_SHARE = 1e-4, 1 / 4_096, 2e-4
_LEAST_SURPRISE, _SURPRISE_FADING = 2.0, 3e-4
_RANGE_MEMORY = 4_096.0
_BLOCK, _HOPELESS = 1_024, 100.0  # changes of the label; a squared error, over the labels' own variance

Labels = Any  # one record of LABELS
LABELS = np.dtype(
    [
        *((name, "<i8") for name in ("started", "learned")),  # the learner's version at the start, and now
        *((name, "<f8") for name in ("origin", "unit", "last", "variety", "age")),
        ("tie", "<f8"),  # the latest label that came twice in a row
        *((name, "<f8") for name in ("mean", "variance")),  # in units
        ("negatives", "<f8"),  # the share of labels below 0
        ("surprise", "<f8"),  # the largest recent error, over its row's spread
        ("ends", "<f8", 2),  # the lowest recent label, negated, and the highest
        ("next_ends", "<f8", 2),  # those since each end was last reached
        ("idle", "<f8", 2),  # the age since then
        ("repeated", "<f8", 2),  # 1 if the end was reached twice. Then it is taken as a limit.
        *((f"block_{name}", "<f8") for name in ("count", "mean", "squares", "errors", "beyond")),
    ]
)
LABEL_LIMITS: dict[str, tuple[float, float]] = {
    **dict.fromkeys(
        ("origin", "last", "tie", "ends", "next_ends", "block_mean"), (-LARGEST_LABEL, LARGEST_LABEL)
    ),
    **dict.fromkeys(("started", "learned", "age", "idle"), (0, 2**62)),
    "unit": (_LEAST_UNIT, 2 * LARGEST_LABEL),
    "variety": (_LEAST_VARIETY, 1),
    "mean": (-1e3 * LARGEST, 1e3 * LARGEST),
    "variance": (0, 1e3 * LARGEST**2),
    "surprise": (_LEAST_SURPRISE, 1e20),
    "block_count": (0, _BLOCK),
}


@dataclass
class FirstLabels:
    """How often each label has come, until enough of them differ. Their mean and quantiles are the prediction."""

    counts: dict[float, int] = field(default_factory=dict)

    def add(self, label: float, replaced: float | None = None) -> None:
        if replaced in self.counts:
            self.counts[replaced] -= 1
            if not self.counts[replaced]:
                del self.counts[replaced]
        self.counts[label] = self.counts.get(label, 0) + 1

    @property
    def are_enough(self) -> bool:
        total = sum(self.counts.values())
        return total >= _FIRST_LABELS and total - max(self.counts.values()) >= _FIRST_DIFFERING

    def outputs(self) -> list[float]:
        labels, counts, _ = self._clipped()
        return [_mean(labels, counts), *(_quantile(labels, counts, level) for level in QUANTILES)]

    def start(self, version: int) -> Records:
        """The LABELS of a model that takes over from here."""
        labels, counts, unit = self._clipped()
        origin, unit, total = _mean(labels, counts), max(unit, _LEAST_UNIT), sum(counts)
        state = np.zeros(1, LABELS)
        state["started"] = state["learned"] = version
        state["origin"], state["unit"], state["last"] = origin, unit, labels[0]
        state["tie"] = labels[counts.index(max(counts))]
        state["variety"] = min(max(2.0 * (1.0 - max(counts) / total), _LEAST_VARIETY), 1.0)
        state["age"], state["surprise"] = _FIRST_LABELS, _LEAST_SURPRISE / state["variety"]
        state["variance"] = _mean([((label - origin) / unit) ** 2 for label in labels], counts)
        state["negatives"] = _mean([float(label < 0) for label in labels], counts)
        state["ends"], state["next_ends"] = (-labels[0], labels[-1]), -LARGEST_LABEL
        state["repeated"] = counts[0] > 1, counts[-1] > 1
        return state

    def _clipped(self) -> tuple[list[float], list[int], float]:
        """The labels in order, their counts, and the median distance of those that differ from their median."""
        labels = sorted(self.counts)
        counts = [self.counts[label] for label in labels]
        median = _quantile(labels, counts, 0.5)
        distances = sorted(abs(label - median) for label in labels if label != median) or [0.0]
        # A single label that differs from several equal ones may be absurd, and there is nothing to compare it with.
        unit = 0.0 if sum(counts) - 1 == max(counts) > 1 else distances[(len(distances) - 1) // 2]
        least, most = median - _FIRST_CLIP * unit, median + _FIRST_CLIP * unit
        return [min(max(label, least), most) for label in labels], counts, unit

    def state(self) -> Tree:
        return {
            "labels": np.array([*self.counts], float),
            "counts": np.array([*self.counts.values()], np.int64),
        }

    @classmethod
    def read(cls, stored: Stored) -> "FirstLabels":
        labels = stored["labels"].array(np.float64, None, least=-LARGEST_LABEL, most=LARGEST_LABEL)
        counts = stored["counts"].array(np.int64, len(labels), least=1, most=2**53)
        return cls(dict(zip(labels.tolist(), counts.tolist(), strict=True)))


def _mean(values: list[float], counts: list[int]) -> float:
    """Taken about the first value, so that equal values give exactly that."""
    gaps = (count * (value - values[0]) for value, count in zip(values, counts, strict=True))
    return values[0] + math.fsum(gaps) / sum(counts)


def _quantile(ordered: list[float], counts: list[int], level: float) -> float:
    wanted = level * sum(counts)
    return next(value for value, total in zip(ordered, accumulate(counts), strict=True) if total >= wanted)


@inner_kernel
def clip(value: float, least: float, most: float) -> float:
    return min(max(value, least), most)


@inner_kernel
def in_units(labels: Labels, label: float) -> float:
    return clip((label - labels.origin) / labels.unit, -LARGEST, LARGEST)


@inner_kernel
def deviation(labels: Labels) -> float:
    return math.sqrt(labels.variance) + LEAST_SPREAD


@inner_kernel
def limit(labels: Labels, side: int) -> float:
    """How far a prediction may go on this side, as a label. Labels that were never negative are taken to stay so."""
    end = labels.ends[side]
    if not labels.repeated[side]:
        end += max(labels.ends[LOW] + labels.ends[HIGH], labels.unit * deviation(labels))
        end = min(end, 0.0) if side == LOW and labels.ends[LOW] <= 0.0 else end
    return float(end if side == HIGH else 0.0 - end)


@inner_kernel
def believed(labels: Labels, label: float, expected: float, spread: float) -> float:
    """The label, or the nearest that is not absurd. `expected` and `spread` are in units."""
    centre, reach = labels.origin + labels.unit * expected, 2.0 * labels.surprise * spread * labels.unit
    margin = 3.0 * max(labels.ends[LOW] + labels.ends[HIGH], labels.unit)
    label = clip(label, centre - reach, centre + reach)
    return clip(
        label, max(-labels.ends[LOW] - margin, -LARGEST_LABEL), min(labels.ends[HIGH] + margin, LARGEST_LABEL)
    )


@inner_kernel
def observe(labels: Labels, label: float, replaced: float, count: float, surprise: float) -> None:
    """Take in a believed label. With a `count` of 0 it is a revision, of the label `replaced`."""
    changed = count == 0.0 or label != labels.last
    labels.last = label if count else labels.last
    labels.tie = labels.tie if changed else label
    labels.learned += 1
    labels.age += labels.variety
    labels.surprise = max(
        labels.surprise * (1.0 - _SURPRISE_FADING * labels.variety), surprise, _LEAST_SURPRISE
    )
    share = labels.variety * max(1.0 / labels.age, _MOMENT_SHARE)
    gap, old_gap = in_units(labels, label) - labels.mean, in_units(labels, replaced) - labels.mean
    labels.mean += share * (gap if count else gap - old_gap)
    labels.variance += share * (gap * gap - (labels.variance if count else old_gap * old_gap))
    labels.variance = max(labels.variance, 0.0)
    labels.negatives += share * ((label < 0.0) - labels.negatives)
    labels.variety += max(labels.variety / labels.age, _VARIETY_SHARE) * (changed - labels.variety)
    labels.variety = clip(labels.variety, _LEAST_VARIETY, 1.0)
    for side in range(2):
        value = label if side == HIGH else -label
        labels.idle[side] += labels.variety
        labels.next_ends[side] = max(labels.next_ends[side], value)
        if value >= labels.ends[side] or labels.idle[side] > _RANGE_MEMORY:
            labels.repeated[side] = value == labels.ends[side]
            labels.ends[side], labels.next_ends[side] = labels.next_ends[side], -LARGEST_LABEL
            labels.idle[side] = 0.0


@inner_kernel
def need_another_unit(labels: Labels, label: float, expected: float) -> bool:
    """Take in a label as it came. True once a block of them lay beyond the model's reach, or far from what it said."""
    if label == labels.last:
        return False
    error, gap = label - labels.origin - labels.unit * expected, label - labels.block_mean
    labels.block_count += 1.0
    labels.block_mean += gap / labels.block_count
    labels.block_squares += gap * (label - labels.block_mean)
    labels.block_errors += error * error
    labels.block_beyond += abs(in_units(labels, label)) == LARGEST
    if labels.block_count < _BLOCK:
        return False
    needed = labels.block_errors / _HOPELESS > labels.block_squares > 0.0 or labels.block_beyond > _BLOCK // 2
    labels.block_count = labels.block_mean = labels.block_squares = 0.0
    labels.block_errors = labels.block_beyond = 0.0
    return bool(needed)
