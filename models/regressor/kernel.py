"""The compiled loop over a segment's steps."""

import numpy as np

from driftline.models.base.segment import EncodedSegment
from driftline.models.base.steps import NOT_REVISED, PREDICT
from driftline.models.kalman_adl.references import by_reference
from driftline.models.numeric.jit import inlined, outer_kernel
from driftline.models.regressor.amounts import observe_amounts, restore_tails
from driftline.models.regressor.effects import find_terms, look_up
from driftline.models.regressor.fields import read_fields
from driftline.models.regressor.labels import LARGEST_LABEL, clip, need_another_unit
from driftline.models.regressor.learning import learn
from driftline.models.regressor.predicting import answer, evaluate
from driftline.models.regressor.saved import EXPECTED
from driftline.models.regressor.state import Context, Model, Workspace


@outer_kernel
def take_steps(segment: EncodedSegment, first: int, model: Model, space: Workspace, context: Context) -> int:
    """From the step `first` on. It stops at a label for which the model must start over, and returns where."""
    return _take_steps(segment, first, by_reference(model), by_reference(space), by_reference(context))


@inlined
def _take_steps(segment: EncodedSegment, first: int, model: Model, space: Workspace, context: Context) -> int:
    labels = model.labels[0]
    for step in range(first, len(segment.label)):
        row = segment.row[step]
        start, stop = segment.starts[row], segment.starts[row + 1]
        members = read_fields(
            space.fields, segment.inputs[step], segment.keys[start:stop], segment.values[start:stop]
        )
        restore_tails(model.amounts, space.fields, segment.inputs[step])
        terms = find_terms(model.columns, model.table, space.fields, members, space.terms)
        look_up(model.columns, model.table, space.terms, terms, labels)
        evaluate(model, space)
        if segment.label[step] == PREDICT:
            answer(labels, model.spreads[0], space.now, segment.saved[row], segment.probabilities[step])
            continue
        label, replaced = _number(segment.label[step]), np.nan
        if segment.previous[step] != NOT_REVISED:
            replaced = _number(segment.previous[step])
        if need_another_unit(labels, label, float(space.now[EXPECTED])):
            return step
        learn(model, space, context, step, terms, segment.saved[row], label, replaced)
        observe_amounts(model.amounts, space.fields, segment.inputs[step])
    return len(segment.label)


@inlined
def _number(bits: int) -> float:
    return clip(float(np.int64(bits).view(np.float64)), -LARGEST_LABEL, LARGEST_LABEL)
