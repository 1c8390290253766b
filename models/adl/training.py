"""ADL's low-level learning (section 4.2): a shuffled pass over a chunk, which also sets a layer's width."""

import math
from typing import NamedTuple

import numpy as np

from driftline.models.adl.network import (
    Stack,
    add_node,
    fan_in,
    feed_length,
    pass_up,
    remove_column,
    remove_node,
)
from driftline.models.base.segment import NODE_ADDED, NODE_PRUNED, softmax
from driftline.models.detectors.significance import bias_is_high, reset_minima, variance_is_high
from driftline.models.numeric.arrays import Floats, Floats32, Ints, Keys
from driftline.models.numeric.jit import kernel, kernel_without_refcounts
from driftline.models.numeric.randomness import uniform
from driftline.models.numeric.simd import WIDTH, broadcast, lane_sum, load, store
from driftline.models.numeric.simd_math import sigmoid

MOMENTUM = 0.95
UNCHANGED = -1


class TrainingChunk(NamedTuple):
    feeds: Floats32  # per row
    labels: Ints
    rates: Floats  # per place in the pass
    typical: Floats32  # the feed that gives E[y]
    typical_squared: Floats32  # the feed that gives E[y²]


def train_layer(
    stack: Stack,
    layer: int,
    inputs: Floats32,
    labels: Ints,
    rates: Floats,
    typical: Floats32,
    generator: Keys,
) -> list[int]:
    """Train one layer and its head. `typical` is the input of equation 4.4. Returns the changes of width."""
    feeds = pass_up(stack, np.vstack([inputs, typical]), layer, False)[1]
    lesson = TrainingChunk(feeds, labels, rates, feeds[-1], pass_up(stack, typical[None], layer, True)[1][0])
    changes = np.full(len(labels), UNCHANGED)
    _train(stack, layer, lesson, generator, changes)
    return list(changes[changes != UNCHANGED].tolist())


@kernel
def shuffled(count: int, generator: Keys) -> Ints:
    order = np.empty(count, np.int64)
    for last in range(count):
        place = int(uniform(generator) * (last + 1))
        order[last] = order[place]
        order[place] = last
    return order


@kernel
def _train(stack: Stack, layer: int, lesson: TrainingChunk, generator: Keys, changes: Ints) -> None:
    weights, heads, length = stack.weights, stack.heads, feed_length(stack, layer)
    speed, head_speed = np.zeros(weights.shape[1:], np.float32), np.zeros(heads.shape[1:])
    room = (weights.shape[1] + WIDTH - 1) // WIDTH * WIDTH
    active, typical = np.zeros(room, np.float32), np.zeros(room, np.float32)
    output, squares = np.empty(heads.shape[1]), np.empty(heads.shape[1])
    bias_trend, variance_trend = stack.trends[layer, 0], stack.trends[layer, 1]
    for turn, row in enumerate(shuffled(len(lesson.labels), generator)):
        label, nodes = lesson.labels[row], stack.nodes[layer]
        _activate(weights, layer, nodes, lesson.typical, length, typical)
        _classify(heads, layer, nodes, typical, output)
        if layer == 0:
            for node in range(nodes):
                active[node] = typical[node] ** 2
        else:
            _activate(weights, layer, nodes, lesson.typical_squared, length, active)
        _classify(heads, layer, nodes, active, squares)
        bias, variance = _bias_and_variance(output, squares, label)
        underfits, overfits = bias_is_high(bias_trend, bias), variance_is_high(variance_trend, variance)
        if underfits and nodes < weights.shape[1]:
            add_node(stack, layer, generator)
            reset_minima(bias_trend)
            changes[turn] = NODE_ADDED
        elif overfits and nodes > 1 and variance_trend.count > fan_in(stack, layer) + 2:
            _prune_weakest(stack, layer, typical, speed, head_speed)
            reset_minima(variance_trend)
            changes[turn] = NODE_PRUNED
        feed, nodes = lesson.feeds[row], stack.nodes[layer]
        _activate(weights, layer, nodes, feed, length, active)
        _classify(heads, layer, nodes, active, output)
        output[label] -= 1.0
        rate = lesson.rates[turn]
        _descend(weights[layer], heads[layer], speed, head_speed, feed[:length], active[:nodes], output, rate)


@kernel_without_refcounts
def _activate(
    weights: Floats32, layer: int, nodes: int, feed: Floats32, length: int, active: Floats32
) -> None:
    for node in range(nodes):
        sums = broadcast(0.0)
        for place in range(0, length, WIDTH):
            sums += load(weights, layer, node, place) * load(feed, place)
        active[node] = lane_sum(sums)
    for node in range(0, nodes, WIDTH):
        store(sigmoid(load(active, node)), active, node)


@kernel_without_refcounts
def _classify(heads: Floats, layer: int, nodes: int, active: Floats32, output: Floats) -> None:
    for c in range(len(output)):
        total = heads[layer, c, 0]
        for node in range(nodes):
            total += heads[layer, c, 1 + node] * active[node]
        output[c] = total
    softmax(output, len(output))


@kernel_without_refcounts
def _bias_and_variance(expected: Floats, squares: Floats, label: int) -> tuple[float, float]:
    bias = variance = 0.0
    for c in range(len(expected)):
        bias += (expected[c] - (c == label)) ** 4
        variance += (squares[c] - expected[c] ** 2) ** 2
    return math.sqrt(bias), math.sqrt(variance)


@kernel
def _prune_weakest(stack: Stack, layer: int, typical: Floats32, speed: Floats32, head_speed: Floats) -> None:
    weakest, last = 0, stack.nodes[layer] - 1
    for node in range(last + 1):
        weakest = node if typical[node] < typical[weakest] else weakest
    remove_node(stack.weights[layer], stack.heads[layer], weakest, last)
    remove_node(speed, head_speed, weakest, last)
    if layer + 1 < len(stack.nodes):
        remove_column(stack.weights[layer + 1], 1 + stack.inputs + weakest, 1 + stack.inputs + last)
    stack.nodes[layer] = last


@kernel_without_refcounts
def _descend(
    weights: Floats32,
    head: Floats,
    speed: Floats32,
    head_speed: Floats,
    feed: Floats32,
    active: Floats32,
    errors: Floats,
    rate: float,
) -> None:
    """One step with momentum down the cross-entropy, whose derivative by the head's sums is `errors`."""
    for node in range(len(active)):
        error = 0.0
        for c in range(len(errors)):
            error += head[c, 1 + node] * errors[c]
            head_speed[c, 1 + node] = MOMENTUM * head_speed[c, 1 + node] + errors[c] * active[node]
            head[c, 1 + node] -= rate * head_speed[c, 1 + node]
        error *= active[node] * (1.0 - active[node])
        for place in range(0, len(feed), WIDTH):  # `feed` is the start of a padded row
            moving = MOMENTUM * load(speed, node, place) + error * load(feed, place)
            store(moving, speed, node, place)
            store(load(weights, node, place) - rate * moving, weights, node, place)
    for c in range(len(errors)):
        head_speed[c, 0] = MOMENTUM * head_speed[c, 0] + errors[c]
        head[c, 0] -= rate * head_speed[c, 0]
