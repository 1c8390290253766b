import numpy as np
import pytest

from driftline.models.adl.network import Network, add_node, forward
from driftline.models.adl.training import shuffled, train_layer
from driftline.models.base.segment import NODE_ADDED
from driftline.models.numeric.randomness import new_generator
from tests.models import adl_reference as reference

INPUTS = np.random.default_rng(0).normal(0.5, 1, (300, 3)).astype(np.float32)
LABELS = INPUTS.argmax(axis=1)
RATES = np.linspace(0.02, 0.001, 300)
TYPICAL = np.float32([0.4, 0.5, 0.3])


def built(layers, inputs_to_all, generator):
    network = Network.empty(64, inputs_to_all).widened(inputs=3, classes=3, class_bias=0.0)
    for layer in range(layers):
        network = network.deepened(generator)
        add_node(network, layer, generator)
    return network


def plain_layers(network):
    layers = []
    for layer, nodes in enumerate(network.nodes):
        inputs = range(1, 4) if layer == 0 or network.inputs_to_all else []
        places = [0, *inputs, *range(4, 4 + (network.nodes[layer - 1] if layer else 0))]
        layers.append(
            reference.Layer(
                network.weights[layer, :nodes][:, places], network.heads[layer, :, : 1 + nodes].copy()
            )
        )
    return layers


@pytest.mark.parametrize("inputs_to_all", [True, False])
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_the_kernels_agree_with_plain_numpy(depth, inputs_to_all):
    seen = set()
    for seed in range(3):
        generator = new_generator(seed)
        network = built(depth, inputs_to_all, generator)
        layers = plain_layers(network)
        expected = reference.train(layers, INPUTS, LABELS, RATES, TYPICAL, inputs_to_all, generator.copy())
        changes = train_layer(network, depth - 1, INPUTS, LABELS, RATES, TYPICAL, generator)
        assert [1 if change == NODE_ADDED else -1 for change in changes] == expected
        for actual, wanted in zip(plain_layers(network), layers, strict=True):
            np.testing.assert_allclose(actual.weights, wanted.weights, atol=1e-3)
            np.testing.assert_allclose(actual.head, wanted.head, atol=1e-3)
        outputs = [
            [layer.output(layer.nodes(reference.feed_of(layers[:i], x, inputs_to_all))) for x in INPUTS]
            for i, layer in enumerate(layers)
        ]
        np.testing.assert_allclose(forward(network, INPUTS, depth, False)[0], outputs, atol=1e-3)
        seen.update(expected)
    assert seen == {1, -1}


def test_a_new_node_leaves_the_layer_above_unchanged():
    generator = new_generator(0)
    network = built(2, True, generator)
    before = forward(network, INPUTS, 2, False)[0]
    add_node(network, 0, generator)
    after = forward(network, INPUTS, 2, False)[0]
    assert (after[1] == before[1]).all() and (after[0] != before[0]).all()


def test_the_layer_above_loses_the_column_of_a_pruned_node():
    generator = new_generator(1)
    network = built(2, True, generator)
    columns = network.weights[1, 0, 4:6].tolist()
    changes = train_layer(network, 0, INPUTS, LABELS, RATES, TYPICAL, generator)
    left = network.weights[1, 0, 4:]
    assert set(changes) != {NODE_ADDED} and not left[network.nodes[0] :].any()
    assert set(left[left != 0]) < set(columns)


def test_a_shuffle_holds_every_row_once():
    order = shuffled(100, new_generator(0)).tolist()
    assert sorted(order) == list(range(100)) != order
