"""ADL's forward pass and low-level learning in plain numpy, to check the kernels against."""

from dataclasses import dataclass, field

import numpy as np

from driftline.models.adl.training import shuffled
from driftline.models.numeric.randomness import normals


@dataclass
class Trend:
    values: list = field(default_factory=list)
    least: np.ndarray | None = None

    def has_risen(self, value, caution):
        self.values.append(value)
        now = np.array([np.mean(self.values), np.std(self.values)])
        self.least = now if self.least is None else np.minimum(self.least, now)
        sigmas = caution * (1.3 * np.exp(-value) + 0.7)
        return len(self.values) > 1 and now.sum() > self.least[0] + sigmas * self.least[1]


@dataclass
class Layer:
    weights: np.ndarray  # [node, 1 + source]
    head: np.ndarray  # [class, 1 + node]

    def nodes(self, feed):
        return 1 / (1 + np.exp(-self.weights @ feed))

    def output(self, nodes):
        powers = np.exp(self.head @ np.append(1, nodes))
        return powers / powers.sum()


def feed_of(layers, x, inputs_to_all, square_first=False):
    """What the layer above `layers` reads."""
    feed = np.append(1, x)
    for depth, layer in enumerate(layers):
        nodes = layer.nodes(feed) ** (2 if square_first and depth == 0 else 1)
        feed = np.concatenate([[1], x if inputs_to_all else [], nodes])
    return feed


def train(layers, inputs, labels, rates, typical, inputs_to_all, generator):
    """Train a fresh top layer. Returns +1 for each node added and -1 for each one pruned."""
    *below, layer = layers
    speed, bias_trend, variance_trend, changes = (
        Layer(0 * layer.weights, 0 * layer.head),
        Trend(),
        Trend(),
        [],
    )
    classes, sources = len(layer.head), layer.weights.shape[1] - 1
    for rate, row in zip(rates, shuffled(len(labels), generator), strict=True):
        target = np.eye(classes)[labels[row]]
        usual = layer.nodes(feed_of(below, typical, inputs_to_all))
        squared = layer.nodes(feed_of(below, typical, inputs_to_all, True)) if below else usual**2
        grow = bias_trend.has_risen(np.linalg.norm((layer.output(usual) - target) ** 2), 1)
        prune = variance_trend.has_risen(np.linalg.norm(layer.output(squared) - layer.output(usual) ** 2), 2)
        if grow:
            fresh = (
                normals(generator, 1, 1 + sources) * np.sqrt(2 / (1 + sources)),
                normals(generator, classes, 1),
            )
            for part, share in ((layer, 1), (speed, 0)):
                part.weights = np.vstack([part.weights, share * fresh[0]])
                part.head = np.hstack([part.head, share * fresh[1]])
            bias_trend.least = None
            changes.append(+1)
        elif prune and len(usual) > 1 and len(variance_trend.values) > sources + 2:
            kept = np.arange(len(usual))
            kept[usual.argmin()] = kept[-1]
            for part in (layer, speed):
                part.weights, part.head = part.weights[kept[:-1]], part.head[:, [0, *(1 + kept[:-1])]]
            variance_trend.least = None
            changes.append(-1)
        feed = feed_of(below, inputs[row], inputs_to_all)
        nodes = layer.nodes(feed)
        error = layer.output(nodes) - target
        speed.weights = 0.95 * speed.weights + np.outer(error @ layer.head[:, 1:] * nodes * (1 - nodes), feed)
        speed.head = 0.95 * speed.head + np.outer(error, np.append(1, nodes))
        layer.weights, layer.head = layer.weights - rate * speed.weights, layer.head - rate * speed.head
    return changes
