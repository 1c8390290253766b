"""Two voters that look only at the labels, which in real streams come in runs and cycles.

One says which classes were common lately. The other says what used to follow the last label seen.
The class prior, which the ensemble measures every opinion against, is counted here too.
"""

from typing import NamedTuple, Self

import numpy as np

from driftline.models.numeric.arrays import Floats32, Ints
from driftline.models.numeric.growing import grown
from driftline.models.numeric.jit import inner_kernel

COMMON = 0.9  # the share of a class that makes all the others rare
_PRIOR_SHARE = 2e-5
_RECENT_SHARE = 0.05
_MARKOV_SHARE = 0.02
_FLOOR = 1e-9  # keeps a fading count from becoming a denormal number, which is slow


class History(NamedTuple):
    prior: Floats32  # per class, a slowly fading count
    recent: Floats32  # per class, a quickly fading count
    transitions: Floats32  # [class, the class after it], likewise
    last: Ints  # one number

    @classmethod
    def empty(cls) -> Self:
        prior, recent = np.zeros((2, 0), np.float32)
        return cls(prior, recent, np.zeros((0, 0), np.float32), np.zeros(1, np.int64))

    def widened(self, classes: int) -> "History":
        transitions = grown(self.transitions, (classes, classes))
        fresh = np.arange(len(self.recent), classes)
        transitions[fresh, fresh] = _MARKOV_SHARE  # until more is known, a class is taken to go on
        return History(
            grown(self.prior, (classes,), _FLOOR),
            grown(self.recent, (classes,), _FLOOR),
            transitions,
            self.last,
        )


@inner_kernel
def ask_prior(history: History, prior: Floats32) -> None:
    _normalise(history.prior, prior)


@inner_kernel
def commonest_share(history: History) -> float:
    total = most = 0.0
    for count in history.prior:
        total, most = total + count, max(most, count)
    return most / total


@inner_kernel
def ask_history(history: History, recent: Floats32, markov: Floats32) -> None:
    _normalise(history.recent, recent)
    _normalise(history.transitions[history.last[0]], markov)


@inner_kernel
def record_label(history: History, label: int) -> None:
    _count(history.prior, label, _PRIOR_SHARE)
    _count(history.recent, label, _RECENT_SHARE)
    _count(history.transitions[history.last[0]], label, _MARKOV_SHARE)
    history.last[0] = label


@inner_kernel
def revise_label(history: History, previous: int, label: int) -> None:
    """Only the prior is revised. The other counts are of the order in which rows got their first labels."""
    history.prior[previous] = max(history.prior[previous] - _PRIOR_SHARE, 0.5 * history.prior[previous])
    history.prior[label] += _PRIOR_SHARE


@inner_kernel
def _normalise(counts: Floats32, shares: Floats32) -> None:
    total = 0.0
    for c in range(len(counts)):
        total += counts[c]
    for c in range(len(counts)):
        shares[c] = counts[c] / total


@inner_kernel
def _count(counts: Floats32, label: int, share: float) -> None:
    for c in range(len(counts)):
        counts[c] = max((1.0 - share) * counts[c], _FLOOR)
    counts[label] += share
