"""Each part of `kalman-adl` on its own."""

import numpy as np
import pytest

from driftline.models import KalmanADL
from driftline.models.kalman_adl.head_filter import TAIL_SHARE, correct, pull_to_zero
from driftline.models.kalman_adl.layer_width import add_node, prune_node
from driftline.models.kalman_adl.layers import forward
from driftline.models.kalman_adl.voters.live_layers import LIVE, Training, importance
from driftline.models.kalman_adl.voters.neighbours import Memory, Search, ask_neighbours, remember
from driftline.models.numeric.randomness import new_generator
from tests.models.streams import plane


def reference_head(features, errors, curvatures, noise):
    """The filter in its information form, which shares no formula with the kernel."""
    head, covariance = np.zeros((errors.shape[1], features.shape[1])), np.eye(features.shape[1])
    for row, error, curvature in zip(features, errors, curvatures, strict=True):
        covariance = np.linalg.inv(np.linalg.inv(covariance) + curvature * np.outer(row, row))
        head -= np.outer(error, covariance @ row)
        covariance += noise * np.eye(len(row))
    return head, covariance


def filtered(features, errors, curvatures, noise, full=None):
    """The kernel's head, covariance and tail."""
    width = features.shape[1]
    full = width if full is None else full
    head, work = np.zeros((errors.shape[1], width), np.float32), np.zeros(width, np.float32)
    covariance, tail = np.eye(full, dtype=np.float32), np.ones(width - full, np.float32)
    for row, error, curvature in zip(features.astype(np.float32), errors, curvatures, strict=True):
        correct(head, covariance, tail, row, error, curvature, noise, work)
    return head, covariance, tail


def evidence(count=300, width=32):
    random = np.random.default_rng(0)
    return (
        random.normal(size=(count, width)),
        random.uniform(-1, 1, (count, 3)),
        random.uniform(0, 0.5, count),
    )


@pytest.mark.parametrize("noise", [1e-6, 1e-2])
def test_the_head_is_a_kalman_filter(noise):
    head, covariance, _ = filtered(*evidence(), noise)
    expected_head, expected_covariance = reference_head(*evidence(), noise)
    np.testing.assert_allclose(head, expected_head, atol=1e-4)
    np.testing.assert_allclose(covariance, expected_covariance, atol=1e-5)


def test_the_tail_is_exact_for_features_that_never_come_together():
    features, errors, curvatures = evidence()
    features *= np.arange(32) == np.arange(300)[:, None] % 32
    head, covariance, tail = filtered(features, errors, curvatures, 1e-3, full=16)
    noises = 1e-3 * np.where(np.arange(32) < 16, 1, TAIL_SHARE)
    expected_head, expected_covariance = reference_head(features, errors, curvatures, noises)
    np.testing.assert_allclose(head, expected_head, atol=1e-4)
    np.testing.assert_allclose([*covariance.diagonal(), *tail], expected_covariance.diagonal(), atol=1e-5)


def test_without_noise_the_filter_is_off_and_steps_are_normalised():
    features, errors, curvatures = evidence()
    head, covariance, _ = filtered(features, errors, curvatures, 0.0)
    steps = features / (1 + curvatures * (features**2).sum(axis=1))[:, None]
    np.testing.assert_allclose(head, -errors.T @ steps, atol=1e-4)
    assert (covariance == np.eye(32)).all()


def test_pulling_a_weight_to_zero_is_as_if_its_feature_had_never_been_there():
    features, errors, _ = evidence()
    features[:, 0] += features[:, 1]
    covariance = np.linalg.inv(np.eye(32) + features.T @ features)
    head, covariance = np.float32(errors.T @ features @ covariance), np.float32(covariance)
    pull_to_zero(head, covariance, 0, 0.0, np.zeros(32, np.float32))
    rest = features[:, 1:]
    expected_covariance = np.linalg.inv(np.eye(31) + rest.T @ rest)
    np.testing.assert_allclose(head, np.c_[np.zeros(3), errors.T @ rest @ expected_covariance], atol=1e-5)
    np.testing.assert_allclose(covariance[1:, 1:], expected_covariance, atol=1e-6)


def test_features_that_fall_silent_leave_no_denormal_numbers_which_are_slow():
    features, errors, curvatures = evidence(60_000)
    features[100:, 16:] = 0
    _, covariance, _ = filtered(features, errors, curvatures, 1e-2)
    assert abs(covariance[covariance != 0]).min() > 1e-25


def test_skipped_rows_are_made_up_for():
    own = Training.empty(capacity=1, filtered=True).filters[0]
    errors = np.random.default_rng(0).uniform(0, 0.01, 5_000)
    weights = np.array([importance(own, error, 1.0) for error in errors])
    assert (weights > 0).mean() < 0.2
    assert weights @ errors == pytest.approx(errors.sum(), rel=0.01)


def outputs_of(learner, layer, inputs):
    space, outputs = learner._space, []
    for space.inputs[:] in inputs:
        forward(learner._model.live, layer, space.row, space.output)
        outputs.append(space.output.copy())
    return np.array(outputs)


@pytest.mark.parametrize("layer", range(LIVE))
def test_pruning_a_node_barely_moves_a_layer_and_adding_one_not_at_all(layer):
    features, _ = plane(2_000)
    learner = KalmanADL().partial_fit(features, features[:, 0] * features[:, 1] > 0)
    model = learner._model
    inputs, nodes = np.float32(features[:200].clip(-1.5, 1.5)), model.live.nodes[layer]
    before = outputs_of(learner, layer, inputs)
    prune_node(model.live, model.training, layer, learner._space.work)
    pruned = outputs_of(learner, layer, inputs)
    assert model.live.hidden[layer].any(axis=0).sum() == model.live.nodes[layer] == nodes - 1
    assert abs(pruned - before).mean() < 0.01
    add_node(model.live, model.training, layer, inputs[0], new_generator(0))
    assert model.live.hidden[layer].any(axis=0).sum() == model.live.nodes[layer] == nodes
    assert (outputs_of(learner, layer, inputs) == pruned).all()


def filled(rows, points, labels):
    memory, generator = Memory.empty(rows).widened(points.shape[1]), new_generator(0)
    search = Search.within(memory)
    for learned, (point, label) in enumerate(zip(points, labels, strict=True)):
        remember(memory, search, point, label, learned, generator)
    return memory, search


def votes_of(memory, search, point, learned, classes):
    near, wide = np.zeros((2, classes), np.float32)
    ask_neighbours(memory, search, point, learned, near, wide)
    return near, wide


@pytest.mark.parametrize(("rows", "learned"), [(1, 5), (100, 7), (100, 77), (100, 345), (512, 512)])
def test_the_nearest_of_the_latest_rows_has_the_most_say(rows, learned):
    points = np.float32(plane(learned + 50, width=5)[0])
    memory, search = filled(rows, points[:learned], range(learned))
    kept = memory.labels[: min(rows, learned)]
    assert len(set(kept)) == len(kept) and kept.max() == learned - 1 and kept.min() > learned - rows - 32
    for point in points[learned:]:
        near, wide = votes_of(memory, search, point, learned, learned)
        distances = ((points - point) ** 2).sum(axis=1)
        assert distances[near.argmax()] == pytest.approx(distances[kept].min(), rel=0.005)
        assert near[kept].sum() == pytest.approx(1) and wide[kept].sum() == pytest.approx(1)


def test_classes_that_come_in_a_cycle_are_in_every_bucket():
    labels = np.arange(1_024) % 4
    points = np.float32(plane(1_024)[0] + 4 * labels[:, None])
    _, wide = votes_of(*filled(1_024, points, labels), np.zeros(4, np.float32), 1_024, 4)
    assert wide[0] == pytest.approx(1)


def test_the_neighbours_learn_which_inputs_matter():
    features, _ = plane(3_000, width=12)
    learner = KalmanADL().partial_fit(features, np.sin(3 * features[:, 0]) > 0)
    relevances = np.sort(learner._model.memory.relevances)
    assert relevances[-1] > 20 * relevances[-2]
