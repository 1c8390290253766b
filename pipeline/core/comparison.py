"""Whether a challenger is better than the live model, by a test that stays valid however often it is looked at.

Both are scored on the same rows, by the loss of what each said on arrival. Neighbouring rows are alike, so the
unit is the mean difference over a block of rows. The bound on the mean of the blocks is an asymptotic confidence
sequence: Robbins's normal mixture, with the variance estimated.
"""

import math
from dataclasses import dataclass

import numpy as np

from driftline.models.numeric.arrays import Floats
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored
from driftline.pipeline.core.outliers import scales

_BLOCK_ROWS = 200
_LEAST_BLOCKS = 10
_ERROR_RATE = 0.01
_MIXTURE_VARIANCE = 0.2  # makes the bound tightest at about 50 blocks
_LOSS_GROWTH = 10  # a row counts for at most this many times the largest loss before it
_LARGEST_SUM = 1e200
_LEAST_GAIN = 0.01  # of the live model's loss; seeds alone give smaller differences that are real


@dataclass
class Comparison:
    rows: int = 0
    loss: float = 0.0  # the challenger's, summed
    open_block: float = 0.0  # the lead, summed over the rows of the unfinished block
    leads: float = 0.0  # the finished blocks' mean leads, summed
    squared_leads: float = 0.0
    largest_loss: float = 0.0

    def record(self, live_losses: Floats, losses: Floats, is_bounded: bool = True) -> None:
        """If the loss is not bounded, one absurd label must not make the lead uncertain for ever."""
        if not is_bounded:
            factors, self.largest_loss = scales(
                np.maximum(live_losses, losses), self.largest_loss, _LOSS_GROWTH
            )
            live_losses, losses = live_losses * factors, losses * factors
        leads, start = live_losses - losses, 0
        self.loss = _add_in_order(self.loss, losses)
        while start < len(leads):
            part = leads[start : start + _BLOCK_ROWS - self.rows % _BLOCK_ROWS]
            self.open_block = _add_in_order(self.open_block, part)
            self.rows, start = self.rows + len(part), start + len(part)
            if self.rows % _BLOCK_ROWS == 0:
                self.leads += self.open_block / _BLOCK_ROWS
                self.squared_leads += (self.open_block / _BLOCK_ROWS) ** 2
                self.open_block = 0.0

    @property
    def mean_loss(self) -> float:
        return self.loss / self.rows if self.rows else math.nan

    @property
    def lead(self) -> float:
        """The live model's mean loss less the challenger's."""
        return (self.leads * _BLOCK_ROWS + self.open_block) / self.rows if self.rows else math.nan

    def uncertainty(self, challengers: int) -> float:
        """How far the true lead may be from `lead`. The challengers share the error rate."""
        blocks = self.rows // _BLOCK_ROWS
        if blocks < _LEAST_BLOCKS:
            return math.inf
        variance = max(self.squared_leads - self.leads * self.leads / blocks, 0.0) / (blocks - 1)
        spread = blocks * _MIXTURE_VARIANCE + 1
        evidence = math.log(math.sqrt(spread) * challengers / _ERROR_RATE)
        return math.sqrt(variance * 2 * spread * evidence / _MIXTURE_VARIANCE) / blocks

    def is_surely_better(self, challengers: int) -> bool:
        return self.lead - self.uncertainty(challengers) > _LEAST_GAIN * (self.mean_loss + self.lead)

    def state(self) -> Tree:
        return {
            "rows": self.rows,
            "loss": self.loss,
            "open_block": self.open_block,
            "leads": self.leads,
            "squared_leads": self.squared_leads,
            "largest_loss": self.largest_loss,
        }

    @classmethod
    def from_state(cls, stored: Stored) -> "Comparison":
        sums = ("loss", "open_block", "leads", "squared_leads")
        comparison = cls(
            stored["rows"].integer(), *(stored[name].number(-_LARGEST_SUM, _LARGEST_SUM) for name in sums)
        )
        if largest := stored.get("largest_loss"):
            comparison.largest_loss = largest.number(0, _LARGEST_SUM)
        return comparison


def _add_in_order(total: float, values: Floats) -> float:
    """numpy's `sum` adds in pairs, and its last bits would depend on the batches."""
    return float(np.cumsum(np.append(total, values))[-1])
