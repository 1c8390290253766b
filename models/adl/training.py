"""ADL's low-level learning (section 4.2): a shuffled pass over a chunk, which also sets a layer's width."""

import math
from typing import NamedTuple

import numpy as np

from driftline.models.adl.network import (
    Network,
    add_node,
    fan_in,
    forward,
    input_length,
    remove_column,
    remove_node,
)
from driftline.models.base.segment import NODE_ADDED, NODE_PRUNED, softmax
from driftline.models.detectors.significance import bias_is_high, reset_minima, variance_is_high
from driftline.models.numeric.arrays import Floats, Floats32, Ints, Keys
from driftline.models.numeric.jit import inlined, kernel
from driftline.models.numeric.randomness import uniform
from driftline.models.numeric.simd import WIDTH, broadcast, lane_sum, load, store
from driftline.models.numeric.simd_math import sigmoid

MOMENTUM = 0.95
UNCHANGED = -1


class TrainingChunk(NamedTuple):
    layer_inputs: Floats32  # per row
    labels: Ints
    rates: Floats  # per place in the pass
    typical: Floats32  # the layer input that gives E[y]
    typical_squared: Floats32  # the layer input that gives E[y²]


def train_layer(
    network: Network,
    layer: int,
    inputs: Floats32,
    labels: Ints,
    rates: Floats,
    typical: Floats32,
    generator: Keys,
) -> list[int]:
    """Train one layer and its head. `typical` is the input of equation 4.4. Returns the changes of width."""
    layer_inputs = forward(network, np.vstack([inputs, typical]), layer, False)[1]
    chunk = TrainingChunk(
        layer_inputs, labels, rates, layer_inputs[-1], forward(network, typical[None], layer, True)[1][0]
    )
    changes = np.full(len(labels), UNCHANGED)
    _train(network, layer, chunk, generator, changes)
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
def _train(network: Network, layer: int, chunk: TrainingChunk, generator: Keys, changes: Ints) -> None:
    weights, heads, length = network.weights, network.heads, input_length(network, layer)
    velocity, head_velocity = np.zeros(weights.shape[1:], np.float32), np.zeros(heads.shape[1:])
    capacity = (weights.shape[1] + WIDTH - 1) // WIDTH * WIDTH
    active, typical = np.zeros(capacity, np.float32), np.zeros(capacity, np.float32)
    output, squares = np.empty(heads.shape[1]), np.empty(heads.shape[1])
    bias_trend, variance_trend = network.trends[layer, 0], network.trends[layer, 1]
    for turn, row in enumerate(shuffled(len(chunk.labels), generator)):
        label, nodes = chunk.labels[row], network.nodes[layer]
        _activate(weights, layer, nodes, chunk.typical, length, typical)
        _classify(heads, layer, nodes, typical, output)
        if layer == 0:
            for node in range(nodes):
                active[node] = typical[node] ** 2
        else:
            _activate(weights, layer, nodes, chunk.typical_squared, length, active)
        _classify(heads, layer, nodes, active, squares)
        bias, variance = _bias_and_variance(output, squares, label)
        underfits, overfits = bias_is_high(bias_trend, bias), variance_is_high(variance_trend, variance)
        if underfits and nodes < weights.shape[1]:
            add_node(network, layer, generator)
            reset_minima(bias_trend)
            changes[turn] = NODE_ADDED
        elif overfits and nodes > 1 and variance_trend.count > fan_in(network, layer) + 2:
            _prune_weakest(network, layer, typical, velocity, head_velocity)
            reset_minima(variance_trend)
            changes[turn] = NODE_PRUNED
        layer_input, nodes = chunk.layer_inputs[row], network.nodes[layer]
        _activate(weights, layer, nodes, layer_input, length, active)
        _classify(heads, layer, nodes, active, output)
        output[label] -= 1.0
        rate = chunk.rates[turn]
        _descend(
            weights[layer],
            heads[layer],
            velocity,
            head_velocity,
            layer_input,
            length,
            active[:nodes],
            output,
            rate,
        )


@inlined
def _activate(
    weights: Floats32, layer: int, nodes: int, layer_input: Floats32, length: int, active: Floats32
) -> None:
    for node in range(nodes):
        sums = broadcast(0.0)
        for place in range(0, length, WIDTH):
            sums += load(weights, layer, node, place) * load(layer_input, place)
        active[node] = lane_sum(sums)
    for node in range(0, nodes, WIDTH):
        store(sigmoid(load(active, node)), active, node)


@inlined
def _classify(heads: Floats, layer: int, nodes: int, active: Floats32, output: Floats) -> None:
    for c in range(len(output)):
        total = heads[layer, c, 0]
        for node in range(nodes):
            total += heads[layer, c, 1 + node] * active[node]
        output[c] = total
    softmax(output, len(output))


@inlined
def _bias_and_variance(expected: Floats, squares: Floats, label: int) -> tuple[float, float]:
    bias = variance = 0.0
    for c in range(len(expected)):
        bias += (expected[c] - (c == label)) ** 4
        variance += (squares[c] - expected[c] ** 2) ** 2
    return math.sqrt(bias), math.sqrt(variance)


@kernel
def _prune_weakest(
    network: Network, layer: int, typical: Floats32, velocity: Floats32, head_velocity: Floats
) -> None:
    weakest, last = 0, network.nodes[layer] - 1
    for node in range(last + 1):
        weakest = node if typical[node] < typical[weakest] else weakest
    remove_node(network.weights[layer], network.heads[layer], weakest, last)
    remove_node(velocity, head_velocity, weakest, last)
    if layer + 1 < len(network.nodes):
        remove_column(network.weights[layer + 1], 1 + network.inputs + weakest, 1 + network.inputs + last)
    network.nodes[layer] = last


@inlined
def _descend(
    weights: Floats32,
    head: Floats,
    velocity: Floats32,
    head_velocity: Floats,
    layer_input: Floats32,
    length: int,
    active: Floats32,
    errors: Floats,
    rate: float,
) -> None:
    """One step with momentum down the cross-entropy, whose derivative by the head's sums is `errors`."""
    for node in range(len(active)):
        error = 0.0
        for c in range(len(errors)):
            error += head[c, 1 + node] * errors[c]
            head_velocity[c, 1 + node] = MOMENTUM * head_velocity[c, 1 + node] + errors[c] * active[node]
            head[c, 1 + node] -= rate * head_velocity[c, 1 + node]
        error *= active[node] * (1.0 - active[node])
        for place in range(0, length, WIDTH):
            moving = MOMENTUM * load(velocity, node, place) + error * load(layer_input, place)
            store(moving, velocity, node, place)
            store(load(weights, node, place) - rate * moving, weights, node, place)
    for c in range(len(errors)):
        head_velocity[c, 0] = MOMENTUM * head_velocity[c, 0] + errors[c]
        head[c, 0] -= rate * head_velocity[c, 0]
