"""Writes batches of predictions."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby, repeat
from typing import Any

import numpy as np
import orjson

from driftline.models.numeric.arrays import Ints
from driftline.schemas.avro import templates
from driftline.schemas.formats.writer import MessageWriter
from driftline.schemas.messages import Outgoing, PredictionBatch
from driftline.schemas.throttled_log import ThrottledLog

# A prediction whose probabilities would take more than this lists only the most probable classes.
_MAX_PROBABILITIES_BYTES = 250_000
_MOST_PROBABLE = 20
_BYTES_A_NUMBER = 26

_throttled = ThrottledLog(logging.getLogger(__name__), seconds=3_600)


def prediction_records(writer: MessageWriter, batch: PredictionBatch) -> list[Outgoing]:
    listed = batch.listed()
    too_long = listed.counts > _classes_that_fit(tuple(listed.names))
    if not too_long.any():
        return _records(writer, batch, is_truncated=False)
    _throttled.warning(
        "The names of the %d classes are too long for one message, so predictions list only the %d most probable.",
        len(batch.classes),
        _MOST_PROBABLE,
    )
    records: list[Outgoing] = []
    for is_truncated, run in groupby(range(len(batch)), too_long.__getitem__):
        rows = list(run)
        parts = (
            [_most_probable(batch, row) for row in rows]
            if is_truncated
            else [_part(batch, rows[0], rows[-1])]
        )
        for part in parts:
            records += _records(writer, part, bool(is_truncated))
    return records


@lru_cache(maxsize=8)
def _classes_that_fit(classes: tuple[str, ...]) -> int:
    sizes = np.cumsum([len(orjson.dumps(name)) + _BYTES_A_NUMBER for name in classes])
    return int(np.searchsorted(sizes, _MAX_PROBABILITIES_BYTES, side="right"))


def _part(batch: PredictionBatch, first: int, last: int) -> PredictionBatch:
    span = slice(first, last + 1)
    columns = (
        "ids",
        "times",
        "predicted",
        "probabilities",
        "known",
        "versions",
        "context",
        "headers",
        "reasons",
    )
    parts = {name: column[span] for name in columns if (column := getattr(batch, name)) is not None}
    return replace(batch, **parts)


def _most_probable(batch: PredictionBatch, row: int) -> PredictionBatch:
    """One row, as a batch that knows only its predicted class and its most probable ones."""
    probabilities, predicted = batch.probabilities[row, : batch.known[row]], batch.predicted[row]
    order: Ints = np.argsort(-probabilities, kind="stable")
    if predicted >= 0:
        order = np.concatenate(([predicted], order[order != predicted]))
    order = order[:_MOST_PROBABLE]
    return replace(
        _part(batch, row, row),
        classes=[batch.classes[at] for at in order],
        predicted=np.array([min(predicted, 0)]),
        probabilities=probabilities[None, order],
        known=np.array([len(order)]),
    )


def _records(writer: MessageWriter, batch: PredictionBatch, is_truncated: bool) -> list[Outgoing]:
    headers: Any = batch.headers or repeat(None)
    has_more = batch.reasons or batch.context or is_truncated
    if header := writer.avro_header():
        values = templates.predictions(header, batch, is_truncated)
    elif not has_more and len(batch) > 1 and batch.known.min() == batch.known.max() > 0:
        values = _from_json_template(batch)
    else:
        # Copied, because each of orjson's results keeps a buffer of kilobytes.
        values = [memoryview(orjson.dumps(record)).tobytes() for record in as_dicts(batch, is_truncated)]
    return list(zip(batch.ids, values, headers, strict=False))


def _from_json_template(batch: PredictionBatch) -> list[bytes]:
    """What `as_dicts` and orjson give, twice as fast, for rows that list the same classes and have no other field."""
    listed = batch.listed()
    names = [orjson.dumps(name) for name in listed.names[: listed.counts[0]]]
    slots = b",".join(name.replace(b"%", b"%%") + b":%b" for name in names)
    end = orjson.dumps({"partition": batch.partition, "model_id": batch.model_id})[1:].replace(b"%", b"%%")
    start = b'{"id":%b,"prediction":%b,"' + listed.field.encode() + b'":{'
    template = start + slots + b'},"model_version":%d,"event_time":%d,' + end
    probabilities = np.ascontiguousarray(listed.numbers[:, : len(names)], np.float64).ravel()
    numbers = iter(orjson.dumps(probabilities, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b","))
    columns = (
        map(orjson.dumps, batch.ids),
        map(orjson.dumps, batch.values()),
        *[numbers] * len(names),
        batch.versions.tolist(),
        batch.times.tolist(),
    )
    return list(map(template.__mod__, zip(*columns, strict=True)))


def as_dicts(batch: PredictionBatch, is_truncated: bool = False) -> list[dict[str, Any]]:
    """The predictions as JSON has them."""
    records = list(_usual_fields(batch))
    for record, reasons in zip(records, batch.reasons or (), strict=False):
        record["reasons"] = reasons and [
            {"feature": name, "contribution": float(share)} for name, share in reasons
        ]
    for record, context in zip(records, batch.context or (), strict=False):
        record["context"] = context
    for record in records if is_truncated else ():
        record["truncated"] = True
    return records


def _usual_fields(batch: PredictionBatch) -> Iterator[dict[str, Any]]:
    field, names, numbers, counts = batch.listed()
    listed: dict[int, Sequence[str]] = {count: names[:count] for count in set(counts.tolist())}
    columns = (numbers[:, : max(listed, default=0)], counts, batch.versions, batch.times)
    for row_id, prediction, row, count, version, time in zip(
        batch.ids, batch.values(), *(column.tolist() for column in columns), strict=True
    ):
        yield {
            "id": row_id,
            "prediction": prediction,
            field: dict(zip(listed[count], row)),  # noqa: B905 (a keyword is slow)
            "model_version": version,
            "event_time": time,
            "partition": batch.partition,
            "model_id": batch.model_id,
        }
