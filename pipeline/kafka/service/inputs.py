"""The input partitions that one partition of the service reads, and how each is decoded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from driftline.pipeline.kafka.client.offsets import TopicPartitionKey
from driftline.pipeline.kafka.input.copies import decode_copied_features, decode_copied_labels
from driftline.pipeline.kafka.topics.layout import Layout
from driftline.schemas.codec import Codec
from driftline.schemas.messages import FeatureBatch, KafkaMessage, LabelBatch, Rejection

# A rejection's reason for a message that the other reader of the same topic accounts for.
COUNTED_ELSEWHERE = "tombstone"


@dataclass(frozen=True, slots=True)
class Input:
    name: str  # of its position in `Progress`
    place: TopicPartitionKey
    decode: Callable[[Sequence[KafkaMessage]], tuple[Any, list[Rejection]]]
    empty: Any  # a batch of the kind that `decode` gives
    is_copy: bool = False


def inputs_of(number: int, layout: Layout, codec: Codec, is_spread: bool = False) -> list[Input]:
    """The task's features and labels, and then the user's partitions that it copies, if any."""
    topics = layout.topics

    def features(partition: int) -> Input:
        name, place = f"{topics.features}/{partition}", (topics.features, partition)
        return Input(name, place, codec.decode_features, FeatureBatch.empty())

    def labels(partition: int) -> Input:
        name, place = f"{topics.labels}/{partition}", (topics.labels, partition)
        if topics.labels == topics.features:
            return Input(f"{name}/labels", place, partial(_labels_beside_features, codec), LabelBatch.empty())
        return Input(name, place, codec.decode_labels, LabelBatch.empty())

    if not layout.sources:
        return [features(number), labels(number)]
    rows_by_id, labels_by_id = layout.inputs
    return [
        Input(
            f"{rows_by_id}/{number}", (rows_by_id, number), decode_copied_features, FeatureBatch.empty(), True
        ),
        Input(
            f"{labels_by_id}/{number}", (labels_by_id, number), decode_copied_labels, LabelBatch.empty(), True
        ),
        *map(features, layout.copied_by(number, topics.features, is_spread)),
        *map(labels, layout.copied_by(number, topics.labels, is_spread)),
    ]


def _labels_beside_features(
    codec: Codec, messages: Sequence[KafkaMessage]
) -> tuple[LabelBatch, list[Rejection]]:
    """For a topic that is both inputs. A message that is bad as a row too must make only one dead letter."""
    batch, rejections = codec.decode_labels(messages)
    if bad := [rejection.index for rejection in rejections if not rejection.is_skipped]:
        twice = {bad[one.index] for one in codec.decode_features([messages[at] for at in bad])[1]}
        rejections = [
            replace(one, reason=COUNTED_ELSEWHERE) if one.index in twice else one for one in rejections
        ]
    return batch, rejections
