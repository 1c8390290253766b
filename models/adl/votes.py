"""How much each of ADL's layers counts: by its recent errors, or by the paper's rule (4.14 to 4.16)."""

from itertools import combinations

import numpy as np

from driftline.models.base.voting import DECAY, SHARPNESS, weigh_votes
from driftline.models.detectors.redundancy import mici_ratio
from driftline.models.numeric.arrays import Flags, Floats, Ints
from driftline.models.numeric.jit import kernel
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored

_ZETA = 0.001
_LEAST_VOTE = 1e-100  # the paper's rule multiplies, so it could never leave 0


class Votes:
    """One entry a layer. A layer that was pruned but layer_inputs the one above stays, and does not vote."""

    def __init__(self, paper: bool) -> None:
        self._paper = paper
        self.voting: Flags = np.zeros(0, np.bool_)
        self.shares: Floats = np.zeros(0)
        self._losses: Floats = np.zeros(0)
        self._factors: Floats = np.zeros(0)

    @property
    def winner(self) -> int:
        """The layer with the largest vote; of equals, the newest."""
        return len(self.shares) - 1 - int(self.shares[::-1].argmax())

    def add_layer(self) -> None:
        """The new layer starts with the winner's loss."""
        self._losses = np.append(self._losses, self._losses[self.winner] if len(self.shares) else 0.0)
        self.voting = np.append(self.voting, True)
        self.shares, self._factors = np.append(self.shares, 1.0), np.append(self._factors, 1.0)
        self._update_shares()

    def remove_vote(self, layer: int) -> int:
        """Take a layer's vote away. Returns how many layers are still needed."""
        self.voting[layer] = False
        depth = int(self.voting.nonzero()[0][-1]) + 1
        self.voting, self.shares = self.voting[:depth], self.shares[:depth]
        self._losses, self._factors = self._losses[:depth], self._factors[:depth]
        self._update_shares()
        return depth

    def score(self, outputs: Floats, labels: Ints) -> None:
        """Update the votes by each layer's outputs for rows that it has not learned, as [layer, row, class]."""
        if self._paper:
            _reward_and_penalise(outputs.argmax(axis=2) == labels, self._factors, self.shares)
        else:
            _add_losses(outputs, labels, self._losses)
        self._update_shares()

    def redundant_layer(self, outputs: Floats, threshold: float) -> int | None:
        """Of the first two voters that say the same, the one with the smaller vote."""
        if len(outputs) > 1:
            compact = outputs.astype(np.float32)
            for lower, upper in combinations(self.voting.nonzero()[0].tolist(), 2):
                if mici_ratio(compact[lower], compact[upper]) < threshold:
                    return int(lower if self.shares[lower] < self.shares[upper] else upper)
        return None

    def state(self) -> Tree:
        return {
            "voting": self.voting,
            "shares": self.shares,
            "losses": self._losses,
            "factors": self._factors,
        }

    def restore(self, stored: Stored, layers: int) -> None:
        self.voting = stored["voting"].array(np.bool_, layers)
        self.shares = stored["shares"].array(np.float64, layers, least=0, most=1 + 1e-9)
        self._losses = stored["losses"].array(np.float64, layers, least=0)
        self._factors = stored["factors"].array(np.float64, layers, least=0, most=1)
        if layers:
            totals = self.shares.sum(), self.shares[self.voting].sum()
            stored["shares"].require(
                np.allclose(totals, 1, rtol=1e-9), "must sum to 1 over the voting layers"
            )

    def _update_shares(self) -> None:
        if self._paper:
            self.shares *= self.voting / self.shares[self.voting].sum()
        else:
            weigh_votes(self._losses, self.voting, SHARPNESS, self.shares)


@kernel
def _add_losses(outputs: Floats, labels: Ints, losses: Floats) -> None:
    for layer in range(len(losses)):
        for row in range(len(labels)):
            loss = DECAY * losses[layer]
            for c in range(outputs.shape[2]):
                loss += (outputs[layer, row, c] - (c == labels[row])) ** 2
            losses[layer] = loss


@kernel
def _reward_and_penalise(right: Flags, factors: Floats, shares: Floats) -> None:
    for layer in range(len(shares)):
        for correct in right[layer]:
            factors[layer] = min(max(factors[layer] + (_ZETA if correct else -_ZETA), 0.0), 1.0)
            share = shares[layer] * (factors[layer] + correct)
            shares[layer] = min(max(share, _LEAST_VOTE), 1.0)
