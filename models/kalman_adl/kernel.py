"""The compiled loop over a segment's steps. `predicting` and `learning` take one step each."""

from driftline.models.base.segment import EncodedSegment
from driftline.models.base.steps import PREDICT
from driftline.models.kalman_adl.categories.columns import CROSS_PERIOD, IDENTITY, KEY, read_categories
from driftline.models.kalman_adl.categories.effects import LOOKAHEAD, RowEffects, look_up
from driftline.models.kalman_adl.categories.table import prefetch_buckets, prefetch_entries
from driftline.models.kalman_adl.dormancy import working_parts
from driftline.models.kalman_adl.learning import learn
from driftline.models.kalman_adl.predicting import predict
from driftline.models.kalman_adl.references import by_reference
from driftline.models.kalman_adl.state import ChangeLog, Limits, ModelState, Step, Workspace
from driftline.models.kalman_adl.voters.label_history import ask_prior, commonest_share
from driftline.models.numeric.arrays import Floats32, Keys
from driftline.models.numeric.jit import inner_kernel, outer_kernel
from driftline.models.numeric.simd import WIDTH, load, maximum, minimum, prefetch, sqrt, store

_KNEE = 1.5  # beyond this an input grows as its square root, so that a long tail does not drown the rest
_LARGEST_INPUT = 100.0


@outer_kernel
def take_steps(
    segment: EncodedSegment,
    model: ModelState,
    space: Workspace,
    log: ChangeLog,
    limits: Limits,
    generator: Keys,
) -> None:
    _take_steps(
        by_reference(segment), by_reference(model), by_reference(space), by_reference(log), limits, generator
    )


@inner_kernel
def _take_steps(
    segment: EncodedSegment,
    model: ModelState,
    space: Workspace,
    log: ChangeLog,
    limits: Limits,
    generator: Keys,
) -> None:
    read = 0
    for number in range(len(segment.label)):
        _prefetch_step(segment, min(number + LOOKAHEAD, len(segment.label) - 1))
        row, label = segment.row[number], segment.label[number]
        first, last = segment.starts[row], segment.starts[row + 1]
        commonest = commonest_share(model.history)
        working = working_parts(model.gains, limits.enabled_parts, model.progress[0].learned, commonest)
        keys, values, saved = segment.keys[first:last], segment.values[first:last], segment.saved[row]
        step = Step(
            number, keys, values, saved, working, commonest, label, segment.previous[number], segment.ids[row]
        )
        _soften(segment.inputs[number], space.row.features, model.live.hidden.shape[2])
        ask_prior(model.history, space.prior)
        if len(model.columns):
            read = _read_ahead(segment, model, space.effects, number, read)
            look_up(model.columns, model.table, keys, values, space.prior, space.effects)
        if label == PREDICT:
            predict(model, space, by_reference(step), segment.probabilities[number])
        else:
            learn(model, space, by_reference(step), log, limits, generator)
            if model.progress[0].learned % CROSS_PERIOD == 0:
                read = number + 1


@inner_kernel
def _prefetch_step(segment: EncodedSegment, number: int) -> None:
    row = segment.row[number]
    for cell in range(
        segment.starts[row], segment.starts[row + 1] + 7, 8
    ):  # so many fill a line of the cache
        prefetch(segment.keys, cell)
        prefetch(segment.values, cell)
    for place in range(0, segment.saved.shape[1] + 15, 16):
        prefetch(segment.saved[row], place)
    prefetch(segment.inputs, number)


@inner_kernel
def _read_ahead(
    segment: EncodedSegment, model: ModelState, effects: RowEffects, number: int, read: int
) -> int:
    """Fill in a step's categories. The next steps' are read early, so that the table's memory comes in time.

    They have been `read` up to some step. Returns up to which they have been now.
    """
    coming, last = effects.coming, min(number + LOOKAHEAD - 1, len(segment.label))
    for step in range(read, last):
        start, stop = segment.starts[segment.row[step]], segment.starts[segment.row[step] + 1]
        read_categories(
            model.columns, segment.keys[start:stop], segment.values[start:stop], coming[step % LOOKAHEAD]
        )
        prefetch_buckets(model.table, coming[step % LOOKAHEAD])
    prefetch_entries(model.table, coming[(number + 1) % LOOKAHEAD])
    for place in range(len(effects.categories)):
        effects.categories[place, KEY] = coming[number % LOOKAHEAD, place, KEY]
        effects.categories[place, IDENTITY] = coming[number % LOOKAHEAD, place, IDENTITY]
    return last


@inner_kernel
def _soften(scaled: Floats32, features: Floats32, bias: int) -> None:
    """Fill in the inputs, which follow the `bias` in the layers' features."""
    for i in range(len(scaled)):
        features[bias + 1 + i] = scaled[i]
    for i in range(bias, len(features), WIDTH):
        values = minimum(maximum(load(features, i), -_LARGEST_INPUT), _LARGEST_INPUT)
        store(values / sqrt(sqrt(1.0 + values * values * _KNEE**-2)), features, i)
    features[bias] = 1.0
