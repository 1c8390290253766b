"""How `kalman-adl` predicts a row and learns a label: the order in which its parts are called.

A prediction leaves every voter's opinion in the row's memo. The label first scores those opinions, which
settles the votes, and only then teaches the voters.
"""

import math

import numpy as np

from driftline.models.base.segment import NODE_ADDED, NODE_PRUNED, EncodedSegment, send
from driftline.models.base.steps import PREDICT
from driftline.models.kalman_adl.drift_response import REVIEW_PERIOD, review, watch_for_drift
from driftline.models.kalman_adl.ensemble import (
    DECAY,
    LANES,
    LAYERS,
    MARKOV,
    NEAR,
    POOL,
    RECALL,
    RECENT,
    SHARPNESS,
    WIDE,
    average,
    pool,
    renew_votes,
    squared_error,
    train_pool,
)
from driftline.models.kalman_adl.layer_width import GROW, PRUNE, add_node, judge_width, prune_node
from driftline.models.kalman_adl.layers import forward
from driftline.models.kalman_adl.state import ChangeLog, ModelState, Workspace, announce
from driftline.models.kalman_adl.voters.frozen_layers import ask_frozen, renew_quick_vote
from driftline.models.kalman_adl.voters.label_history import ask_history, record_label
from driftline.models.kalman_adl.voters.live_layers import LIVE, importance, train
from driftline.models.kalman_adl.voters.neighbours import ask_neighbours, learn_relevances, remember
from driftline.models.numeric.arrays import Floats, Floats32, Keys
from driftline.models.numeric.jit import inlined, kernel_without_refcounts
from driftline.models.numeric.simd import store

_CLOCK_LANE = 1  # of a memo's first line: the labels learned when its row was predicted
_CLOCK_TURN = 1 << 24  # a memo's float holds whole numbers up to here
_KNEE = 1.5  # beyond this an input grows as its square root, so that a long tail does not drown the rest
_LARGEST_INPUT = 100.0
_SURE = 0.95  # a share of the near vote that leaves the relevances little to learn


@kernel_without_refcounts
def take_steps(
    piece: EncodedSegment,
    parts: ModelState,
    bench: Workspace,
    journal: ChangeLog,
    widths: tuple[int, int],
    generator: Keys,
) -> None:
    """`widths` are the fewest and the most nodes of a layer."""
    state, opinions = parts.state[0], bench.opinions
    for step in range(len(piece.label)):
        row, label = piece.row[step], piece.label[step]
        memo = piece.memos[row]
        _soften(piece.inputs[step], bench.inputs)
        if label == PREDICT:
            _predict(parts, bench, opinions, piece.probabilities[step])
            _copy_lanes(opinions, memo[1:], piece.classes)
            send(piece.memos, row, piece.probabilities, step, piece.classes)
            memo[0, _CLOCK_LANE] = state.learned % _CLOCK_TURN
            continue
        _copy_lanes(memo[1:], opinions, piece.classes)
        if memo[0, 0] > 0:
            _score(parts, bench, opinions, label, (state.learned - int(memo[0, _CLOCK_LANE])) % _CLOCK_TURN)
        watch_for_drift(parts.copies, parts.drift_test, bench.features, label, state.learned, bench.output)
        for layer in range(LIVE):
            _teach_layer(parts, bench, layer, label, widths, generator, journal, step)
        if parts.ballot.voting[NEAR]:
            if opinions[label, NEAR] < _SURE:
                learn_relevances(parts.memory, bench.search, bench.inputs, label, state.learned)
            remember(parts.memory, bench.search, bench.inputs, label, state.learned, generator)
        record_label(parts.history, label)
        state.learned += 1
        if state.learned % REVIEW_PERIOD == 0:
            review(parts, journal, step)


@kernel_without_refcounts
def _copy_lanes(source: Floats32, target: Floats32, classes: int) -> None:
    for c in range(classes):
        for lane in range(LANES):
            target[c, lane] = source[c, lane]


@kernel_without_refcounts
def _soften(scaled: Floats32, inputs: Floats32) -> None:
    for i in range(len(inputs)):
        value = min(max(scaled[i], -_LARGEST_INPUT), _LARGEST_INPUT)
        inputs[i] = value / np.sqrt(np.sqrt(np.float32(1.0 + (value / _KNEE) ** 2)))


@kernel_without_refcounts
def _predict(parts: ModelState, bench: Workspace, opinions: Floats32, probabilities: Floats) -> None:
    state, ballot, output, answer = parts.state[0], parts.ballot, bench.output, bench.answer
    for c in range(len(opinions)):
        store(0.0, opinions, c, 0)
    for layer in range(LIVE):
        forward(parts.live.hidden, parts.live.heads, layer, bench.features, output)
        _write(output, opinions[:, LAYERS + layer])
    if ballot.voting[NEAR]:
        ask_neighbours(
            parts.memory, bench.search, bench.inputs, state.learned, opinions[:, NEAR], opinions[:, WIDE]
        )
    if ballot.voting[RECENT]:
        ask_history(parts.history, opinions[:, RECENT], opinions[:, MARKOV])
    pool(ballot, opinions, bench.tally.logs, output)
    _write(output, opinions[:, POOL])
    average(ballot.votes, opinions, answer)
    ask_frozen(parts.frozen, bench.features, answer, output, opinions[:, RECALL])
    total = 0.0
    for c in range(len(answer)):
        probabilities[c] = answer[c] + state.trust * (opinions[c, RECALL] - answer[c])
        total += probabilities[c]
    for c in range(len(answer)):
        probabilities[c] /= total


@inlined
def _write(output: Floats, lane: Floats32) -> None:
    for c in range(len(output)):
        lane[c] = output[c]


@kernel_without_refcounts
def _score(parts: ModelState, bench: Workspace, opinions: Floats32, label: int, delay: int) -> None:
    """`delay` is how many labels were learned while the row waited."""
    state, answer = parts.state[0], bench.answer
    average(parts.ballot.votes, opinions, answer)
    live_error = squared_error(answer, label)
    state.recall_lead = DECAY * state.recall_lead + live_error - squared_error(opinions[:, RECALL], label)
    state.trust = 1.0 / (1.0 + math.exp(-SHARPNESS * state.recall_lead))
    renew_quick_vote(parts.frozen, bench.features, label, live_error, state.learned, bench.output)
    renew_votes(parts.ballot, opinions, label)
    train_pool(parts.ballot, opinions, label, delay, bench.tally, bench.output)


@kernel_without_refcounts
def _teach_layer(
    parts: ModelState,
    bench: Workspace,
    layer: int,
    label: int,
    widths: tuple[int, int],
    generator: Keys,
    journal: ChangeLog,
    step: int,
) -> None:
    live, training, features, output = parts.live, parts.training, bench.features, bench.output
    forward(live.hidden, live.heads, layer, features, output)
    verdict = judge_width(training.trends[layer, 0], training.trends[layer, 1], output, label)
    weight = importance(training.paces[layer], 1.0 - output[label])
    if weight > 0.0:
        train(
            live.hidden[layer],
            live.heads[layer],
            training,
            layer,
            features,
            output,
            label,
            weight,
            bench.work,
        )
    min_nodes, max_nodes = widths
    allowed = max_nodes if verdict == GROW else min_nodes
    if live.nodes[layer] < allowed and len(bench.inputs) > 0:
        add_node(live, training, layer, bench.inputs, generator)
        announce(journal, step, NODE_ADDED)
    elif verdict == PRUNE and live.nodes[layer] > min_nodes:
        prune_node(live, training, layer, bench.work)
        announce(journal, step, NODE_PRUNED)
