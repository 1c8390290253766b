"""Decodes a source's batches as `serve` would, and reports the records that it would make dead letters of."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from driftline.models.errors import BadInputError
from driftline.models.numeric.arrays import Ints
from driftline.pipeline.datasets.dumps.messages import BATCH, Messages
from driftline.pipeline.datasets.readers.jsonl import ONE_A_LINE
from driftline.schemas.messages import Rejection
from driftline.schemas.records.times import NO_TIME

log = logging.getLogger(__name__)

Batch = TypeVar("Batch")


def decoded(
    name: str, messages: Messages, decode: Callable[[Any], tuple[Batch, list[Rejection]]], is_strict: bool
) -> Iterator[tuple[Batch, Sequence[int]]]:
    """Each batch that has a usable record, with their lines. Unless `is_strict`, a few bad ones are left out."""
    count, first = 0, ""
    for lines, batch in messages.batches:
        usable, rejections = decode(batch)
        if bad := [rejection for rejection in rejections if not rejection.is_skipped]:
            place = f"{messages.line_word} {lines[bad[0].index]}"
            if is_strict:
                raise BadInputError(
                    f"{place}: {bad[0].detail}." + f" {ONE_A_LINE}" * (bad[0].reason == "malformed")
                )
            fault = f"at {place}, is {bad[0].reason}: {bad[0].detail}"
            if len(bad) == len(batch) and (len(batch) >= 100 or lines[0] <= BATCH):
                raise BadInputError(f"{len(bad):,} messages in a row cannot be used. The first, {fault}.")
            count, first = count + len(bad), first or fault
        if len(rejections) < len(batch):
            yield (
                usable,
                np.delete(lines, [one.index for one in rejections]).tolist() if rejections else lines,
            )
    if count:
        log.warning(
            "%s: %d message(s) were left out, and would be dead letters. The first, %s.", name, count, first
        )


def filled_times(times: Ints, before: int) -> Ints:
    """A message with no time has that of the one above it, or at the top of a file that of the first with one."""
    if (is_known := times > NO_TIME).all():
        return times
    above = np.maximum.accumulate(np.where(is_known, np.arange(len(times)), -1))
    return np.where(above >= 0, times[above], before if before > NO_TIME else times[is_known.argmax()])
