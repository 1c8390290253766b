"""The stored form of the neighbours' memory and of the label history."""

import numpy as np

from driftline.models.kalman_adl.stored.limits import read_floats
from driftline.models.kalman_adl.voters.label_history import History
from driftline.models.kalman_adl.voters.neighbours import Memory
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored

_TINY = 1e-30


def write_memory(memory: Memory, learned: int) -> Tree:
    rows = min(learned, len(memory.labels))
    block, place = np.divmod(np.arange(rows), memory.points.shape[2])
    return {
        "points": memory.points[block, :, place],
        "labels": memory.labels[:rows],
        "relevances": memory.relevances,
    }


def read_memory(stored: Stored, memory: Memory, classes: int, learned: int) -> None:
    rows, axes = min(learned, len(memory.labels)), len(memory.relevances)
    block, place = np.divmod(np.arange(rows), memory.points.shape[2])
    memory.points[block, :, place] = read_floats(stored["points"], rows, axes, least=-1e3, most=1e3)
    memory.labels[:rows] = stored["labels"].array(np.int16, rows, least=0, most=classes - 1)
    memory.relevances[:] = read_floats(stored["relevances"], axes, least=1e-5, most=1e3)


def write_history(history: History) -> Tree:
    return {
        "prior": history.prior,
        "recent": history.recent,
        "transitions": history.transitions,
        "last": int(history.last[0]),
    }


def read_history(stored: Stored, history: History) -> None:
    classes = len(history.prior)
    history.prior[:] = read_floats(stored["prior"], classes, least=_TINY)
    history.recent[:] = read_floats(stored["recent"], classes, least=_TINY)
    history.transitions[:] = read_floats(stored["transitions"], classes, classes, least=0.0)
    stored["transitions"].require((history.transitions.sum(axis=1) > _TINY).all(), "must count each class")
    history.last[0] = stored["last"].integer(most=max(classes - 1, 0))
