"""Decodes a dump's messages as `serve` would, and reports those that it would make dead letters of."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from driftline.models.errors import BadInputError
from driftline.models.numeric.arrays import Ints
from driftline.pipeline.datasets.dumps.messages import NO_TIMESTAMP, Messages, NumberedMessage, batches
from driftline.schemas.messages import KafkaMessage, Rejection

log = logging.getLogger(__name__)

Batch = TypeVar("Batch")

_BATCH = 2_048


def decoded(
    path: Path,
    messages: Messages,
    numbered: Iterator[NumberedMessage],
    decode: Callable[[Sequence[KafkaMessage]], tuple[Batch, list[Rejection]]],
) -> Iterator[Batch]:
    """Each batch that has a usable message. A batch that has only bad ones is an error."""
    count, first = 0, ""
    for lines, batch in batches(numbered, _BATCH):
        usable, rejections = decode(batch)
        if bad := [rejection for rejection in rejections if not rejection.is_skipped]:
            fault = f"at {messages.line_word} {lines[bad[0].index]}, is {bad[0].reason}: {bad[0].detail}"
            if len(bad) == len(batch) and (len(batch) >= 100 or lines[0] <= _BATCH):
                raise BadInputError(f"{len(bad):,} messages in a row cannot be used. The first, {fault}.")
            count, first = count + len(bad), first or fault
        if len(rejections) < len(batch):
            yield usable
    if count:
        log.warning(
            "%s: %d message(s) were left out, and would be dead letters. The first, %s.", path, count, first
        )


def filled_times(times: Ints, before: int) -> Ints:
    """A message with no time has that of the one above it, or at the top of a file that of the first with one."""
    is_known = times > NO_TIMESTAMP
    above = np.maximum.accumulate(np.where(is_known, np.arange(len(times)), -1))
    return np.where(above >= 0, times[above], before if before > NO_TIMESTAMP else times[is_known.argmax()])
