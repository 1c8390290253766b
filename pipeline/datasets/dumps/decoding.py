"""Decodes a dump's messages as `serve` would, and reports those that it would make dead letters of."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import numpy as np

from driftline.models.errors import BadInputError
from driftline.models.numeric.arrays import Ints
from driftline.pipeline.datasets.dumps.messages import Messages, NumberedMessage, batches
from driftline.schemas.codec import Codec
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.messages import FeatureBatch, LabelBatch, PlainMessage, Rejection

log = logging.getLogger(__name__)

Batch = TypeVar("Batch", FeatureBatch, LabelBatch)

_BATCH = 2_048


def dump_codec(messages: Messages, mapping: FieldMapping, **options: Any) -> Codec:
    """The stream's mapping, for values in the dump's format and not in the topic's."""
    if mapping.foreign or messages.avro_schema:
        mapping = replace(mapping, stored_selection=mapping.selection)
    mapping = replace(mapping, features_message=None, labels_message=None, pass_through=())
    with TemporaryDirectory() as folder:
        schemas = (Path(folder, "writer.avsc"),) if messages.avro_schema else ()
        for path in schemas:
            path.write_text(messages.avro_schema or "", encoding="utf-8")
        return Codec("json", replace(mapping, features_schema=schemas, labels_schema=schemas), **options)


def decoded(
    path: Path,
    messages: Messages,
    numbered: Iterator[NumberedMessage],
    decode: Callable[[Sequence[PlainMessage]], tuple[Batch, list[Rejection]]],
) -> Iterator[tuple[Batch, list[PlainMessage]]]:
    """Each batch that has a usable message, with those messages. A batch that has only bad ones is an error."""
    count, first = 0, ""
    for lines, batch in batches(numbered, _BATCH):
        usable, rejections = decode(batch)
        if bad := [rejection for rejection in rejections if not rejection.is_skipped]:
            fault = f"at {messages.line_word} {lines[bad[0].index]}, is {bad[0].reason}: {bad[0].detail}"
            if len(bad) == len(batch) and (len(batch) >= 100 or lines[0] <= _BATCH):
                raise BadInputError(f"{len(bad):,} messages in a row cannot be used. The first, {fault}.")
            count, first = count + len(bad), first or fault
        if usable:
            yield usable, [batch[index] for index in kept(len(batch), rejections)]
    if count:
        log.warning(
            "%s: %d message(s) were left out, and would be dead letters. The first, %s.", path, count, first
        )


def kept(count: int, rejections: Sequence[Rejection]) -> Ints:
    """The positions of the messages that were not rejected."""
    return np.delete(np.arange(count), [rejection.index for rejection in rejections])
