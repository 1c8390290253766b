"""Upgrades of a task's stored trees, each from one schema to the next. They name old fields by their old names."""

import numpy as np

from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored, columns_of
from driftline.pipeline.core.join.admission import new_admission
from driftline.pipeline.core.task import Task

_SETTINGS_SINCE_1 = {
    "skip_repeats": False,
    "label_settle": 0,
    "ignore_labels": [],
    "pause_learning": False,
    "promote": "manual",
    "shared_model": False,
    "keep_outcomes": False,
    "positive_label": None,
    "threshold": None,
    "flag_rate": None,
}
_SETTINGS_SINCE_2 = {
    "provisional_labels": False,
    "entities": [],
    "max_entities": 2_000_000,
    "max_state_bytes": None,
}
_ROW_OUTCOMES_1 = ("joined", "defaulted", "expired", "evicted", "repeated", "unsampled")
_LABEL_OUTCOMES_1 = ("joined", "duplicate", "conflict", "unmatched", "unsampled")
_NO_TIME_1 = -(1 << 61)
# Schema 1 logged no wall time. As of this one every event is in the future, so a clock that is ahead can fall.
_WALL_TIME_1 = 0


def head_from_1(stored: Stored) -> Tree:
    old = stored.value
    (tally,) = old["tally"]
    labels = {outcome: tally[f"labels_{outcome}"] for outcome in _LABEL_OUTCOMES_1}
    # The clock was the largest time, so a few wrong ones could have moved it. The latest row's time corrects that.
    last_row_time, _, now, _, _ = stored["clock"].array(np.int64, 5).tolist()
    now = now if last_row_time == _NO_TIME_1 else min(now, last_row_time)
    counted = 0 if now == _NO_TIME_1 else int(tally["predictions"]) + int(sum(labels.values()))
    comparison = {"rows": 0, "loss": 0.0, "open_block": 0.0, "leads": 0.0, "squared_leads": 0.0}
    model = {
        "name": "initial",
        "model_id": old["model_id"],
        "learner": old["learner"],
        "comparison": comparison,
    }
    scores = old["scores"]
    return {
        "models": {"models": [model], "promotions": 0, "signals": dict(old["signals"])},
        "settings": _SETTINGS_SINCE_1 | old["settings"],
        "classes": old["classes"],
        "clock": {"recent": np.full(201, now), "counted": counted, "wrong": 0, "last_wrong": 0, "behind": 0},
        "predictions": tally["predictions"],
        "rows": {outcome: tally[f"rows_{outcome}"] for outcome in _ROW_OUTCOMES_1} | {"ignored": 0},
        "labels": labels | {"corrected": 0, "ignored": 0},
        "scores": scores | {"totals": columns_of(scores["totals"]), "latest": columns_of(scores["marks"])},
    }


def page_from_1(stored: Stored, task: Task) -> Tree:
    """`task` has the head and the earlier pages."""
    old, entries = stored.value, stored.value["entries"]
    queue = ("rows", "labels", "finished")[stored["queue"].integer(0, 2)]
    counts = task.join.counts[0]
    # Rows had no numbers. Those that wait count as the latest, in their order.
    first_number = int(counts["rows"].sum()) + task.join.store.count(0)
    now = task.join.stream_time
    tree: Tree = {
        "queue": queue,
        "entries": {
            "id": entries["id"],
            "time": entries["time"],
            "arrival": np.minimum(entries["stamp"], np.maximum(entries["time"], now)),
            "label": entries["label"].clip(-2, 2**15 - 1).astype(np.int16),
            "label_time": entries["time"],  # a waiting row's was not kept
            "is_ignored": np.zeros(len(entries), bool),
            "number": first_number + np.arange(len(entries)),
            "size": entries["size"],
        },
    }
    if queue != "rows":
        return tree
    # A memo's first column had the number of classes, and then the probabilities sent, in the learner's order.
    memos, learner = stored["memos"].array(np.float32, len(entries), None, None), task.learner
    probabilities = np.zeros((len(entries), len(task.classes)), np.float32)
    numbers = [task.classes.find(name) for name in learner.classes]
    probabilities[:, numbers] = memos[:, 1:, 0]
    outputs = {"model": "initial", "learner": learner.name, "layout": "format-1", "saved": memos}
    return tree | {
        "rows": old["rows"],
        "guesses": old["guesses"],
        "probabilities": probabilities,
        "outputs": [outputs | {"probabilities": probabilities[:, :0]}],
    }


def record_from_1(stored: Stored) -> Tree:
    old: Tree = stored.value
    return old | {"settings": _SETTINGS_SINCE_1 | old["settings"], "names": [], "wall_time": _WALL_TIME_1}


def head_from_2(stored: Stored) -> Tree:
    old: Tree = stored.value
    known = dict.fromkeys(("rows", "labels", "windows"), _NO_TIME_1)
    join = dict.fromkeys(("early", "settled", "remembered_number"), 0)
    join |= dict.fromkeys(("remembered_start", "evicted_arrival"), _NO_TIME_1)
    return old | {
        "settings": old["settings"] | _SETTINGS_SINCE_2,
        "clock": old["clock"] | {"leapt_at": 0},
        "known": known,
        "join": join,
        "admission": columns_of(new_admission()),
        "next_page": 0,
        "sections": {"next_tag": 16, "outputs": []},
    }


def page_from_2(stored: Stored, task: Task) -> Tree:
    """No row that waited had been learned. One that had settled without a label had, if there was a default."""
    old: Tree = stored.value
    default = task.classes.find(task.settings.default_label) if old["queue"] == "finished" else -1
    learned = np.full(len(old["entries"]["id"]), default, np.int64)
    labels = stored["entries"]["label"].array(np.int16, None).astype(np.int64)
    return old | {"entries": old["entries"] | {"label": labels, "learned": learned, "revised": learned}}


def record_from_2(stored: Stored) -> Tree:
    """A redo must not give provisional labels that the outcomes topic never got."""
    old: Tree = stored.value
    detail_bytes = 64 + 32 * np.diff(old["features"]["rows"]["starts"])
    return old | {"settings": old["settings"] | _SETTINGS_SINCE_2, "detail_bytes": detail_bytes}
