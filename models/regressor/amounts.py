"""How the layers take an *amount*, such as a distance or a price, whose long tail often gives the largest labels.

Other inputs are softened in their tails. The additive layer takes an amount's z-score as it is. The multiplicative one
takes its logarithm, so it can learn that the label goes with a power of it, also where the z-score is clipped.

An amount is a number that is skewed to the right, mostly above 0, and varies by a good part of its size.
An input becomes one by degrees, so that the weights can follow.
"""

import math
from typing import Any

import numpy as np

from driftline.models.inputs.scaling import CLIP
from driftline.models.inputs.vocabulary import CATEGORY
from driftline.models.numeric.arrays import Floats32, Records
from driftline.models.numeric.jit import inner_kernel
from driftline.models.regressor.fields import MISSING, Fields
from driftline.models.regressor.labels import clip

Amount = Any  # one record of AMOUNT
AMOUNT = np.dtype(
    [
        *((name, "<f8") for name in ("count", "skew")),
        *(
            (name, "<f8") for name in ("positives", "centre", "variance")
        ),  # of the positive values' logarithms
        *((name, "<f8") for name in ("least", "most")),  # of the multiplicative layer's input so far
        ("degree", "<f8"),  # from 0 to 1: how far it is an amount
        ("usual", "<f8"),  # the geometric mean
        ("shift", "<f8"),  # added before the logarithm is taken. It grows with the share of zeros.
    ]
)
_HORIZON, _LARGEST_LOG = 100_000.0, 12.0
AMOUNT_LIMITS: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("count", "positives", "variance"), (0, _HORIZON)),
    **dict.fromkeys(("usual", "shift"), (0, 1e60)),
    **dict.fromkeys(("least", "most"), (-_LARGEST_LOG, _LARGEST_LOG)),
    "skew": (-(CLIP**3), CLIP**3),
    "centre": (-120, 120),
    "degree": (0, 1),
}
_LEAST_SKEW, _SKEW_DOUBT, _FULL_VARIANCE, _LARGEST_SQUARE = 0.5, 50.0, 0.1, 9.0
_LEAST_SHIFT, _MARGIN, _TINY = 0.02, 0.5, 1e-60


@inner_kernel
def restore_tails(amounts: Records, fields: Fields, scaled: Floats32) -> None:
    """After `read_fields`, which softens every input."""
    for i in range(len(amounts)):
        fields.inputs[i] += amounts[i].degree * (clip(float(scaled[i]), -CLIP, CLIP) - fields.inputs[i])


@inner_kernel
def with_logarithms(amounts: Records, inputs: Floats32, values: Floats32, result: Floats32) -> Floats32:
    """The multiplicative layer's inputs, from the additive one's and the unscaled values."""
    for i in range(len(inputs)):
        result[i] = inputs[i]
        if amounts[i].degree > 0.0 and values[i] != MISSING:
            result[i] += amounts[i].degree * (_logarithm(amounts[i], float(values[i])) - inputs[i])
    return result


@inner_kernel
def observe_amounts(amounts: Records, fields: Fields, scaled: Floats32) -> None:
    for i in range(len(amounts)):
        amount, value = amounts[i], float(fields.values[i])
        if fields.names[i] & CATEGORY or value == MISSING:
            continue
        amount.count = min(amount.count + 1.0, _HORIZON)
        amount.skew += (clip(float(scaled[i]), -CLIP, CLIP) ** 3 - amount.skew) / (amount.count + _SKEW_DOUBT)
        amount.positives *= 1.0 - 1.0 / _HORIZON
        if amount.degree > 0.0:
            logarithm = _logarithm(amount, value)
            amount.least, amount.most = min(amount.least, logarithm), max(amount.most, logarithm)
        if value <= 0.0:
            continue
        amount.positives = min(amount.positives + 1.0, amount.count)
        gap = math.log(value) - amount.centre
        amount.centre += gap / amount.positives
        square = min(gap * (math.log(value) - amount.centre), _LARGEST_SQUARE)
        amount.variance = max(amount.variance + (square - amount.variance) / amount.positives, 0.0)
        share = amount.positives / amount.count
        amount.degree = (
            share * clip(amount.skew - _LEAST_SKEW, 0.0, 1.0) * min(amount.variance / _FULL_VARIANCE, 1.0)
        )
        amount.usual = math.exp(amount.centre)
        amount.shift = amount.usual * (_LEAST_SHIFT + 1.0 - share)


@inner_kernel
def _logarithm(amount: Amount, value: float) -> float:
    """An absurd value counts as a little beyond all earlier ones."""
    ratio = (max(value, 0.0) + amount.shift + _TINY) / (amount.usual + amount.shift + _TINY)
    least, most = max(amount.least - _MARGIN, -_LARGEST_LOG), min(amount.most + _MARGIN, _LARGEST_LOG)
    return clip(math.log(ratio), least, most)
