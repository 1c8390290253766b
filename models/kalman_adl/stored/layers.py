"""The stored form of the live layers, their copies and the frozen layers.

A layer is stored with `max_nodes` places for nodes. Its head's features are those places, the bias and the inputs.
"""

import numpy as np

from driftline.models.detectors.significance import read_trends
from driftline.models.kalman_adl.layers import Layers
from driftline.models.kalman_adl.stored.limits import LARGEST, LARGEST_COUNT, read_covariances, read_floats
from driftline.models.kalman_adl.voters.frozen_layers import NONE, Copies, Frozen
from driftline.models.kalman_adl.voters.live_layers import LIVE, Training
from driftline.models.numeric.arrays import Ints
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored, columns_of

_FILTER_STATE = ("skipped_error", "waited", "information")


def write_live(live: Layers, training: Training, places: int) -> Tree:
    correlated, in_tail = _split_features(live, training, places)
    return {
        **_write_weights(live, places),
        **{name: training.filters[name] for name in _FILTER_STATE},
        "taken": training.taken[:, :places],
        "covariances": training.covariances[:, correlated[:, None], correlated],
        "variances": training.tails[:, in_tail],
        "mean_squares": training.mean_squares[:, :places],
        "trends": columns_of(training.trends),
    }


def read_live(stored: Stored, live: Layers, training: Training, places: int) -> None:
    correlated, in_tail = _split_features(live, training, places)
    _read_weights(stored, live, places)
    for name in _FILTER_STATE:
        training.filters[name] = stored[name].array(np.float64, LIVE, least=0.0, most=LARGEST_COUNT)
    training.taken[:, :places] = stored["taken"].array(np.bool_, LIVE, places)
    live.nodes[:] = training.taken.sum(axis=1)
    covariances = read_covariances(stored["covariances"], LIVE, len(correlated))
    training.covariances[:, correlated[:, None], correlated] = covariances
    training.tails[:, in_tail] = read_floats(stored["variances"], LIVE, len(in_tail), least=0.0, most=100.0)
    training.mean_squares[:, :places] = read_floats(
        stored["mean_squares"], LIVE, places, least=0.0, most=1e30
    )
    training.trends[:] = read_trends(stored["trends"], LIVE, 2)


def write_copies(copies: Copies, places: int) -> Tree:
    return {**_write_weights(copies.layers, places), "nodes": copies.layers.nodes, "made_at": copies.made_at}


def read_copies(stored: Stored, copies: Copies, places: int) -> None:
    count = len(copies.made_at)
    _read_weights(stored, copies.layers, places)
    copies.layers.nodes[:] = stored["nodes"].array(np.int64, count, least=0, most=places)
    copies.made_at[:] = stored["made_at"].array(np.int64, count, least=NONE, most=LARGEST_COUNT)


def write_frozen(frozen: Frozen, places: int) -> Tree:
    return {
        **_write_weights(frozen.layers, places),
        "nodes": frozen.layers.nodes,
        "frozen_at": frozen.frozen_at,
        "led_at": frozen.led_at,
        "outputs": frozen.outputs,
        "voting": frozen.voting[:-1],
        "losses": frozen.losses,
        "votes": frozen.votes,
    }


def read_frozen(stored: Stored, frozen: Frozen, places: int) -> None:
    count = len(frozen.led_at)
    _read_weights(stored, frozen.layers, places)
    frozen.layers.nodes[:] = stored["nodes"].array(np.int64, count, least=0, most=places)
    frozen.frozen_at[:] = stored["frozen_at"].array(np.int64, count, least=0, most=LARGEST_COUNT)
    frozen.led_at[:] = stored["led_at"].array(np.int64, count, least=0, most=LARGEST_COUNT)
    frozen.outputs[:] = read_floats(stored["outputs"], *frozen.outputs.shape, least=0.0, most=1.0)
    frozen.voting[:-1] = stored["voting"].array(np.bool_, count)
    frozen.losses[:] = stored["losses"].array(np.float64, count + 1, least=-LARGEST, most=LARGEST)
    frozen.votes[:] = stored["votes"].array(np.float64, count + 1, least=0.0, most=1.001)
    stored["votes"].require(np.isclose(frozen.votes.sum(), 1.0), "must sum to 1")


def _features(layers: Layers, places: int) -> Ints:
    """Where a head's features lie in its padded array."""
    _, with_bias, capacity = layers.hidden.shape
    return np.concatenate([np.arange(places), capacity + np.arange(with_bias)])


def _split_features(live: Layers, training: Training, places: int) -> tuple[Ints, Ints]:
    """Where the features lie in the filter's covariance, and where the others lie in its tail."""
    features, full = _features(live, places), training.covariances.shape[1]
    return features[features < full], features[features >= full] - full


def _write_weights(layers: Layers, places: int) -> Tree:
    heads = layers.heads[:, :, _features(layers, places)]
    return {"hidden": layers.hidden[:, :, :places], "heads": heads, "reliances": layers.reliances}


def _read_weights(stored: Stored, layers: Layers, places: int) -> None:
    features = _features(layers, places)
    layers.hidden[:, :, :places] = read_floats(
        stored["hidden"], *layers.hidden.shape[:2], places, least=-1e3, most=1e3
    )
    layers.heads[:, :, features] = read_floats(stored["heads"], *layers.heads.shape[:2], len(features))
    layers.reliances[:] = read_floats(stored["reliances"], len(layers.nodes), least=0.0, most=10.0)
