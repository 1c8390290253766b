"""Upgrades of what earlier releases stored of `kalman-adl`.

A migration uses none of the learner's code or constants, because those move on.
"""

from typing import Any

import numpy as np

from driftline.models.numeric.arrays import Floats32
from driftline.models.storage.container import Tree
from driftline.models.storage.migrations import errors_from_1
from driftline.models.storage.stored import Schema, Stored, columns_of

LAYOUT_2 = "kalman-adl-2"  # of saved outputs

# Schema 1 kept the voters in these lanes of a vector. Lane 0 was the answer that was sent.
_LAYERS_1, _OTHERS_1, _POOL_1, _RECALL_1 = [1, 2, 3], [4, 5, 6, 7], 8, 9
_VOTERS_1 = _LAYERS_1 + _OTHERS_1


def _network_from_1(stored: Stored, settings: Any, inputs: int, classes: int, version: int) -> Tree:
    """Schema 1 was the padded arrays as they lay in memory. It had no effects and no trees."""
    old, places = stored.value, settings.max_nodes
    state, training, memory, history = old["state"][0], old["training"], old["memory"], old["history"]
    features = np.concatenate([np.arange(places), training["taken"].shape[1] + np.arange(1 + inputs)])
    covariances = training["covariances"]
    if not classes:  # the filters were made at the first label
        variances = np.array([0.4] * 3 if settings.filter else [0.003, 0.03, 0.3], np.float32)
        covariances = variances[:, None, None] * np.eye(features[-1] + 1, dtype=np.float32)
    full = covariances.shape[1]
    correlated, in_tail = features[features < full], features[features >= full] - full

    def weights(stack: Tree) -> Tree:
        return {
            "hidden": stack["hidden"][:, :, :places],
            "heads": stack["heads"][:, :, features],
            "nodes": stack["nodes"],
            "reliances": np.ones(len(stack["nodes"]), np.float32),
        }

    labels = memory["labels"][:version]
    block, place = np.divmod(np.arange(len(labels)), 64)
    # The classes were not counted, but the neighbours are a sample of them.
    prior = (2e-5 * (np.bincount(labels, minlength=classes) + 20 * history["recent"] + 0.5)).astype(
        np.float32
    )
    return {
        "progress": {
            **{name: state[name].item() for name in state.dtype.names if name != "learned"},
            **dict.fromkeys(["blocks", "block_labels", "block_errors", "last_error_rate", "last_pair"], 0),
            "dispersion": 1.0,
            "floor": 0.0,
            "floor_information": 1e3,
        },
        "live": {
            **weights(old["live"]),
            "skipped_error": training["paces"]["skipped_error"],
            "waited": training["paces"]["waited"],
            "information": np.full(3, 0.1 * version),
            "taken": training["taken"][:, :places],
            "covariances": covariances[:, correlated[:, None], correlated],
            "variances": training["tails"][:, in_tail],
            "mean_squares": training["mean_squares"][:, :places],
            "trends": columns_of(training["trends"]),
        },
        "copies": {**weights(old["copies"]["stack"]), "made_at": old["copies"]["made_at"]},
        "frozen": {
            **old["frozen"],
            **weights(old["frozen"]["stack"]),
            "voting": old["frozen"]["voting"][:-1],
        },
        "neighbours": {
            "points": memory["points"][block, :, place],
            "labels": labels,
            "relevances": memory["relevances"],
        },
        "history": {
            "prior": prior,
            "recent": history["recent"],
            "transitions": history["sequels"],
            "last": history["last"].item(),
        },
        "ensemble": _ensemble_from_1(old["ballot"], rarest=(prior / prior.sum()).min(initial=1.0)),
        "errors": errors_from_1(stored["drift_test"]),
    }


def _ensemble_from_1(ballot: Tree, rarest: float) -> Tree:
    """Schema 2 adds the trees, which start with no power, and measures each opinion against the class prior."""
    powers, covariance = ballot["powers"][0], 0.02 * np.eye(9, dtype=np.float32)
    covariance[:7, :7] = ballot["covariance"][np.ix_(_VOTERS_1, _VOTERS_1)]
    # Where no class is rare, the same powers give the old answers back, if the prior's is their sum.
    common = min(rarest / 0.05, 1.0)
    prior_power = common * powers[_VOTERS_1].sum() + (1.0 - common)
    powers = np.array([*powers[_VOTERS_1], 0.0, prior_power])
    losses = 0.035 / 0.04 * (ballot["losses"][_VOTERS_1] - ballot["losses"][_POOL_1])  # for the same votes
    losses = np.where(
        ballot["voting"][_VOTERS_1], losses, losses[0]
    )  # the steady layer speaks for the absent
    return {
        "losses": np.array([*losses, max(losses[0], 60.0), 0.0], np.float32),
        "powers": powers.astype(np.float32),
        "covariance": covariance,
    }


def saved_from_1(saved: Stored) -> Floats32:
    """From [row, 1 + class, lane], whose first line held the number of classes and the labels learned."""
    old = saved.array(np.float32, None, None, 10)
    saved.require(old.shape[1] > 0, "must have a line for each class, and one more")
    rows, said = len(old), old[:, 1:]
    known = np.arange(said.shape[1]) < old[:, :1, 0]
    steady = said[:, :, _LAYERS_1[:1]]
    voters = np.where(said[:, :, _VOTERS_1].any(axis=1, keepdims=True), said[:, :, _VOTERS_1], steady)
    # The class prior was not saved. The mean of what was sent stands in for it.
    prior = known[:, :, None] * (said[:, :, :1].sum(axis=0) / max(known[:, :1].sum(), 1))
    opinions = np.concatenate([voters, steady, prior, said[:, :, [_POOL_1, _RECALL_1]]], axis=2)
    header = np.zeros((rows, 4))
    header[:, :2] = old[:, 0, :2]
    header[:, 3] = old[:, 0, 0] == 2  # the focus class
    return np.hstack([header, opinions.reshape(rows, 11 * said.shape[1])]).astype(np.float32)


def _network_from_2(stored: Stored, settings: Any, inputs: int, classes: int, version: int) -> Tree:
    """Schema 3 adds the long-term trees, as the voter before the class prior. They start with no say.

    Its vote is less sharp, so the losses are scaled up to give the same votes.
    """
    old = stored.value
    progress, ensemble = old["progress"], old["ensemble"]
    covariance = np.insert(np.insert(ensemble["covariance"], 8, 0.0, axis=0), 8, 0.0, axis=1)
    covariance[8, 8] = 0.02
    new_counts = "usual_delay", "blend_share", "blend_information", "searches", "searched_until"
    of_bursts = dict.fromkeys(["blocks", "block_labels", "block_errors"], "<i8")
    of_bursts |= dict.fromkeys(["last_error_rate", "dispersion"], "<f8")
    new: Tree = old | {
        "progress": progress | dict.fromkeys(new_counts, 0),
        "bursts": {name: np.array([progress[name]], kind) for name, kind in of_bursts.items()},
        "ensemble": {
            "losses": 0.04 / 0.03 * np.insert(ensemble["losses"], 8, max(ensemble["losses"].max(), 60.0)),
            "powers": np.insert(ensemble["powers"], 8, 0.0),
            "covariance": covariance,
        },
    }
    if "categories" in old:
        # The trends were averages of far fewer labels. Read as long ones, they would stall their parameters.
        columns = old["categories"]["columns"]
        columns = columns | {"trends": np.zeros_like(columns["trends"])}
        new["categories"] = old["categories"] | {"columns": columns}
    if "trees" in old:
        new["trees"] = _trees_from_2(old["trees"], len(old["categories"]["columns"]["key"]), inputs, classes)
        new["gains"] = old["gains"] | {"long_term": 6.0}
    return new


def _trees_from_2(old: Tree, columns: int, inputs: int, classes: int) -> Tree:
    """The features were the focus class's chance and number, three for each column, and the inputs."""
    window, rows = old["window"], len(old["window"]["labels"])
    of_columns = 7 * np.arange(columns)[:, None] + np.arange(3)
    return old | {
        "boosting": old["boosting"]
        | {"waiting": np.zeros(1, np.int64), "span": np.array([window["weights"].sum()], float)},
        "biases": np.zeros(classes, np.float32),
        "sources": np.concatenate([[5, 6], of_columns.ravel(), 7 * np.arange(inputs) + 4]),
        "window": window | {"ids": np.zeros(rows, np.uint64), "arrivals": np.zeros(rows, np.float32)},
    }


def saved_from_2(saved: Stored) -> Floats32:
    """Each class gets a twelfth opinion, in the ninth place. As for any voter not asked, it is the steady layer's."""
    old = saved.array(np.float32, None, None)
    if old.shape[1] < 4:
        return old
    saved.require(((old[:, 0] >= 0) & (old[:, 0] <= 1_000)).all(), "must hold each row's number of classes")
    counts = old[:, 0].astype(np.int64)
    most = counts.max(initial=0)
    old = np.pad(old, ((0, 0), (0, max(4 + 11 * most - old.shape[1], 0))))  # a line may lack its last zeros
    new = np.zeros((len(old), old.shape[1] + most), np.float32)
    for classes in np.unique(counts).tolist():
        firsts, rows = 4 + 11 * np.arange(classes), counts == classes
        places = np.insert(np.arange(old.shape[1]), firsts + 8, firsts)
        new[rows, : len(places)] = old[rows][:, places]
    new[:, 2] += old[:, 2] // 8 * 8  # the bits of the parts that were asked make room for a new fourth
    return new


NETWORK = Schema("kalman-adl", [_network_from_1, _network_from_2])
