"""From JSON records to JSON predictions, as the stream would give them. No I/O, and no learning."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from driftline.models.base.learner import as_learned, codes_of
from driftline.models.base.protocol import Learner
from driftline.models.base.reasons import run_with_reasons
from driftline.models.inputs.rows import CATEGORY_MASK, feature_key
from driftline.models.inputs.selection import PATTERN_FLAGS, FeatureSelection
from driftline.models.inputs.tables import predict_only
from driftline.models.inputs.texts import spelled_as
from driftline.pipeline.core.decision import FixedFlagRate
from driftline.pipeline.core.entities.requests import RequestHistories
from driftline.pipeline.core.model_group import Answers
from driftline.pipeline.core.monitors.inputs.wrong_values import WrongValues, with_missing, wrong_cells
from driftline.pipeline.core.predictions import predictions_of
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.targets import target_of
from driftline.pipeline.kafka.history.placement import PARTITIONERS, RULES
from driftline.schemas.codec import Codec
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.messages import FeatureBatch, PlainMessage, PredictionBatch, Rejection
from driftline.schemas.throttled_log import ThrottledLog

log = logging.getLogger(__name__)

_NEEDS_KEY = (
    "each partition has its own model, and the stream's key is not the id. Add ?key=TEXT to the address"
)
_CAMEL = re.compile(r"(?<=[a-z0-9])[A-Z]")


@dataclass(frozen=True, slots=True)
class ServedModel:
    learner: Learner
    model_id: str
    written_at: float  # in seconds since the epoch
    mapping: FeatureSelection | None = None
    positive_label: str | None = None
    threshold: float | None = None
    flag_rate: float | None = None  # if that set the threshold
    broken: tuple[WrongValues, ...] = ()  # which the stream takes to be missing
    histories: RequestHistories | None = None  # with --entity
    default_label: str | None = None


@dataclass(frozen=True, slots=True)
class Models:
    """What a replica answers with. It is replaced whole, so a request never sees half a change."""

    by_partition: Mapping[int, ServedModel]
    partitions: int  # that have models of their own; 1 if the model is shared
    placement: tuple[str, ...] = RULES  # the rules by which the stream's rows may have been put in those


@dataclass(frozen=True, slots=True)
class ScoreSettings:
    """The flags of the same names. Those that are not given come from the model."""

    mapping: FieldMapping
    positive_label: str | None = None
    threshold: float | None = None
    reasons: int = 0


class Scorer:
    """For one thread at a time."""

    def __init__(self, settings: ScoreSettings) -> None:
        self._settings = settings
        self._codecs: dict[tuple[FeatureSelection | None, tuple[str, ...]], Codec] = {}
        self._throttled, self._flag_rate = ThrottledLog(log), FixedFlagRate()

    def score(self, models: Models, messages: Sequence[PlainMessage]) -> list[bytes | Rejection]:
        """Each message's prediction, or why it has none."""
        codec = self._codec(models.by_partition[0])
        if codec.mapping.id_field == "@key:int":
            messages = [replace(one, key_data=_integer_key(one.key_data)) for one in messages]
        features, rejections = codec.decode_features(messages)
        answers: dict[int, bytes | Rejection] = {rejection.index: rejection for rejection in rejections}
        accepted = [index for index in range(len(messages)) if index not in answers]
        misnamed, rows_of = _known_in_snake_case(features, models.by_partition[0].learner), defaultdict(list)
        for row, index in enumerate(accepted):
            if name := misnamed.get(row):
                detail = f"the model knows {name!a} in snake case. For Protobuf's JSON, give score --features-schema"
                answers[index] = Rejection(index, "invalid", detail)
                continue
            if (
                partition := _partition(models, messages[index].key_data, features.ids[row].encode())
            ) is None:
                answers[index] = Rejection(index, "invalid", _NEEDS_KEY)
            else:
                rows_of[partition].append(row)
        for partition, rows in rows_of.items():
            batch = features if len(rows) == len(features) else features.take(np.array(rows))
            predictions = self._predict(models.by_partition[partition], partition, batch)
            for row, (_, value, _) in zip(rows, codec.prediction_records(predictions), strict=True):
                answers[accepted[row]] = value
        return [answers[index] for index in range(len(messages))]

    def _predict(self, model: ServedModel, partition: int, features: FeatureBatch) -> PredictionBatch:
        features = replace(features, rows=as_learned(features.rows, model.learner))
        if model.broken:
            cells = wrong_cells(model.broken, features.rows.keys, features.rows.values)
            features = replace(features, rows=with_missing(features.rows, cells))
        if model.histories:
            features = model.histories.enrich(features)
        learner, steps, decision = model.learner, predict_only(features.rows), self._decision(model)
        if learner.knows_none_of(features.rows):
            self._throttled.warning("Requests share no feature with the model. Check their field names.")
        outcome = learner.run(steps)
        answers = Answers(
            tuple(learner.classes), outcome.probabilities, outcome.known, outcome.versions, {}, []
        )
        predictions = predictions_of(
            features, answers, target_of(learner), decision, self._flag_rate, partition, model.model_id
        )
        if not (count := self._settings.reasons):
            return predictions
        # A replica's model does not learn, so it can predict first and explain only the rows that need reasons.
        label = decision.positive_label
        wanted = np.array(
            [value is not None and label in (None, value) for value in predictions.values()], bool
        )
        return replace(predictions, reasons=run_with_reasons(learner, steps, count, label, wanted)[1])

    def _decision(self, model: ServedModel) -> TaskSettings:
        label, threshold = self._settings.positive_label or model.positive_label, self._settings.threshold
        classes, default = model.learner.classes, model.default_label
        if label is not None:
            label = spelled_as([label], classes, filter(None, [model.positive_label]))[label]
        if default is not None:
            default = spelled_as([default], classes)[default]
        flag_rate = None
        if threshold is None and label == model.positive_label:
            threshold = model.threshold
            if threshold is not None and model.flag_rate:
                self._flag_rate.fixed_threshold, threshold, flag_rate = threshold, None, model.flag_rate
        return TaskSettings(
            default_label=default, positive_label=label, threshold=threshold, flag_rate=flag_rate
        )

    def _codec(self, model: ServedModel) -> Codec:
        if (key := (model.mapping, codes := codes_of(model.learner))) not in self._codecs:
            mapping = replace(self._mapping(model.mapping), learned_codes=codes)
            names_words = bool(self._settings.reasons)
            self._codecs = {key: Codec("json", mapping, id_required=False, keep_texts=names_words)}
        return self._codecs[key]

    def _mapping(self, stored: FeatureSelection | None) -> FieldMapping:
        """The model's own mapping chooses the features. The flags add the rest, or stand in if it has none."""
        flags = self._settings.mapping
        if stored is None or stored.own_messages:
            flags = flags.with_entities([stored.categorical] if stored else [])
            if not flags.foreign:
                return flags
            stored = flags.selection
        elif any(not set(getattr(flags, name)) <= set(getattr(stored, name)) for name in PATTERN_FLAGS):
            log.warning(
                "The flags choose other features than the model's mapping, which is used: %s.", stored
            )
        mapping = FieldMapping.from_selection(stored)
        return replace(
            mapping,
            id_field=flags.id_field or mapping.id_field,
            time_field=flags.time_field or mapping.time_field,
            time_unit=flags.time_unit,
            time_format=flags.time_format,
            time_zone=flags.time_zone,
            pass_through=flags.pass_through,
            features_schema=flags.features_schema,
            features_message=flags.features_message,
        )


def _known_in_snake_case(features: FeatureBatch, learner: Learner) -> dict[int, str]:
    """By row, a feature that the model would take for a new one, since Protobuf's JSON has camel case."""
    camel = [name for name in features.rows.names.values() if _CAMEL.search(name)]
    known = set((learner.feature_keys() & ~np.uint64(CATEGORY_MASK)).tolist()) if camel else set()
    rows, found = features.rows, dict[int, str]()
    for name in camel:
        snake = _CAMEL.sub(lambda capital: f"_{capital[0].lower()}", name)
        if feature_key(name) not in known and feature_key(snake) in known:
            cells = np.flatnonzero(rows.keys & ~np.uint64(CATEGORY_MASK) == feature_key(name))
            found |= dict.fromkeys((np.searchsorted(rows.starts, cells, side="right") - 1).tolist(), name)
    return found


def _integer_key(text: bytes | None) -> bytes | None:
    """As Java's LongSerializer writes it. Other text becomes one byte, which the decoder refuses."""
    try:
        return text and int(text).to_bytes(8, signed=True)
    except (OverflowError, ValueError):
        return b"?"


def _partition(models: Models, key: bytes | None, id: bytes) -> int | None:
    """The partition in which the stream would have this record. None if that needs a key, and it has none."""
    if models.partitions == 1:
        return 0
    fields = [rule.split(":") for rule in models.placement]
    for field, partitioner in fields:
        if hashed := key if field == "key" else id:
            return PARTITIONERS[partitioner](hashed, models.partitions)
    return 0 if fields[-1][0] == "id" else None  # a record without an id has no partition of its own
