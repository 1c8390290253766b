"""Describes the features of a sample's rows, as the learner would get them."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from driftline.models.inputs.limits import BadRecordError
from driftline.models.inputs.rows import CATEGORY_MASK, is_member
from driftline.models.inputs.selection import OWN_FIELD, FeatureSelection
from driftline.models.inputs.spellings import in_known_forms
from driftline.models.numeric.arrays import Floats
from driftline.pipeline.kafka.tools.check.sample import Sample
from driftline.schemas.codec import Codec
from driftline.schemas.messages import FeatureBatch
from driftline.schemas.records.connect import Envelopes
from driftline.schemas.records.fields import FieldTree


@dataclass(frozen=True, slots=True)
class FeatureSummary:
    name: str
    numbers: Floats  # in the order of the rows
    categories: Counter[str]
    members: Counter[str]  # the words of its texts, or the items of its sets
    count: int  # of the rows that have it


def left_out_fields(sample: Sample, codec: Codec) -> list[str]:
    """The paths in the first messages that the mapping makes no feature of."""
    every, selected, envelopes = (
        FieldTree(FeatureSelection()),
        FieldTree(codec.mapping.selection),
        Envelopes(),
    )
    paths: dict[str, None] = {}
    for message in sample.examples:
        with suppress(BadRecordError):  # a field that is left out may be past the limits
            record = envelopes.open(codec.decode_message("features", message))
            features = selected.flatten(record if codec.mapping.foreign else {OWN_FIELD: record[OWN_FIELD]})
            paths |= dict.fromkeys(path for path in every.flatten(record) if path not in features)
    return list(paths)


def summarise_features(sample: Sample) -> Iterator[FeatureSummary]:
    """In the order in which the features first appear. The codec must have kept the texts."""
    rows = in_known_forms(FeatureBatch.concatenate([FeatureBatch.empty(), *sample.batches]).rows)
    cells = np.flatnonzero(np.isfinite(rows.values))
    features = rows.keys[cells] & ~np.uint64(CATEGORY_MASK)
    order = features.argsort(kind="stable")
    keys, starts = np.unique(features[order], return_index=True)
    groups = zip(keys.tolist(), np.split(cells[order], starts)[1:], strict=True)
    for key, own in sorted(groups, key=lambda group: int(group[1][0])):
        is_number, is_item = rows.keys[own] == key, is_member(rows.keys[own], rows.values[own])
        texts, members = (
            Counter(() if rows.texts is None else rows.texts[own[some]].tolist())
            for some in (~is_number & ~is_item, is_item)
        )
        count = len(np.unique(rows.starts.searchsorted(own, "right")))
        yield FeatureSummary(rows.names[key], rows.values[own[is_number]], texts, members, count)
