"""How a live layer of `kalman-adl` gains and loses nodes.

ADL's tests watch the bias ‖(p − y)²‖ and the variance ‖p(1 − p)‖ of each row. A new node looks at one to
three inputs, bends at the row that called for it, and has no weight until the filter gives it one. Pruning
takes the node whose removal adds the least loss, and the others take over its part.
"""

import math

from driftline.models.detectors.significance import Trend, bias_is_high, reset_minima, variance_is_high
from driftline.models.kalman_adl.head_filter import forget, pull_to_zero, saliency
from driftline.models.kalman_adl.layers import Layers
from driftline.models.kalman_adl.voters.live_layers import Training
from driftline.models.numeric.arrays import Floats, Floats32, Keys
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.randomness import normal, uniform

KEEP, GROW, PRUNE = range(3)
_MOST_INPUTS = 3
_FIRST_MEAN_SQUARE = 0.001


@inner_kernel
def judge_width(bias_trend: Trend, variance_trend: Trend, output: Floats, label: int) -> int:
    """Take in a layer's probabilities for one row. KEEP, GROW or PRUNE."""
    bias = variance = 0.0
    for c in range(len(output)):
        bias += (output[c] - (c == label)) ** 4
        variance += (output[c] * (1.0 - output[c])) ** 2
    overfits = variance_is_high(variance_trend, math.sqrt(variance))
    if bias_is_high(bias_trend, math.sqrt(bias)):
        reset_minima(bias_trend)
        return GROW
    if overfits:
        reset_minima(variance_trend)
        return PRUNE
    return KEEP


@inner_kernel
def add_node(live: Layers, training: Training, layer: int, inputs: Floats32, generator: Keys) -> None:
    """The layer must have an empty place, and the row an input."""
    node = 0
    while training.taken[layer, node]:
        node += 1
    weights = live.hidden[layer]
    weights[0, node] = 0.1 * normal(generator)
    count = 1 + int(_MOST_INPUTS * uniform(generator))
    for _ in range(count):
        i, weight = int(len(inputs) * uniform(generator)), normal(generator) / math.sqrt(count)
        weights[1 + i, node] += weight
        weights[0, node] -= weight * inputs[i]
    forget(live.heads[layer], training.covariances[layer], node, training.filters[layer].first_variance)
    training.mean_squares[layer, node] = _FIRST_MEAN_SQUARE
    training.taken[layer, node] = True
    live.nodes[layer] += 1


@inner_kernel
def prune_node(live: Layers, training: Training, layer: int, work: Floats32) -> None:
    """The layer must have a node."""
    head, covariance = live.heads[layer], training.covariances[layer]
    node, least = -1, math.inf
    for j in range(training.taken.shape[1]):
        cost = saliency(head, covariance, j)
        if training.taken[layer, j] and (node < 0 or cost < least):
            node, least = j, cost
    pull_to_zero(head, covariance, node, 0.0, work)
    forget(head, covariance, node, training.filters[layer].first_variance)
    for i in range(live.hidden.shape[1]):
        live.hidden[layer, i, node] = 0.0
    training.taken[layer, node] = False
    live.nodes[layer] -= 1
