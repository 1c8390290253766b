"""Finds in the samples what would keep `serve` from learning, and what would only make it learn badly."""

import math
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from driftline.models.base.registry import NUMBER
from driftline.models.inputs.texts import is_same_class
from driftline.pipeline.core.monitors.labels import format_time
from driftline.pipeline.core.monitors.spelling import same_but_for_case
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.kafka.tools.check.fields import FeatureSummary
from driftline.pipeline.kafka.tools.check.joins import Joins, ids_look_different
from driftline.pipeline.kafka.tools.check.sample import Sample
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.records.doubts import are_quantities

_UNITS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1_000, "ms": 1}
_YEAR = 365 * _UNITS["d"]
_ENOUGH_ROWS = 100  # to say that a field's values never repeat
_EPOCH_SECONDS_2001 = 10**9
_TIME = re.compile(r".{0,20}\d:\d\d.{0,25}")
_OR_NUMBERS = "Check --label-field, or predict a quantity with --target number."


@dataclass(frozen=True, slots=True)
class Issue:
    text: str  # the cause and the remedy
    is_fatal: bool = False  # whether `serve` would stop, or learn nothing, or lose most of the labels


@dataclass(frozen=True)
class Diagnosis:
    rows: Sample
    labels: Sample
    features: Sequence[FeatureSummary]
    joins: Joins
    mapping: FieldMapping
    settings: TaskSettings
    by_partition: bool  # whether a row and its label meet only within their own partition
    max_bad_run: int

    def issues(self) -> list[Issue]:
        """Each step is looked at only if the step before it gave something to look at."""
        found = [*self._about_messages(self.rows, "features"), *self._about_messages(self.labels, "labels")]
        if self.rows.ids:
            found += self._about_features()
        if self.labels.ids:
            found += self._about_numbers() if self.mapping.target == NUMBER else self._about_classes()
            if self.settings.pause_learning:
                found.append(
                    Issue("--pause-learning is set, so labels are joined and scored, but not learned.")
                )
        if self.rows.partitions and self.labels.partitions:
            found += self._about_joins()
        return list(dict.fromkeys(found))

    def _about_messages(self, sample: Sample, role: str) -> Iterator[Issue]:
        topic = sample.topic
        yield from map(Issue, sample.warnings)
        if not sample.messages:
            state = "has no messages to read" if sample.partitions else "does not exist"
            shared = " It may name the features' topic, if those records get a label later." * (
                role == "labels"
            )
            flags = f"--{role}-topic" + ", and any --start-at" * bool(sample.partitions)
            yield Issue(f"The topic {topic} {state}. Check {flags}.{shared}", True)
        elif sample.bad:
            stops = 0 < self.max_bad_run <= sample.longest_bad_run
            yield Issue(
                f"{sample.bad:,} of {sample.messages:,} messages of {topic} would be dead letters"
                + (f", and {self.max_bad_run:,} in a row stop the service" if stops else "")
                + f". The first, at {sample.first_bad}.",
                stops or sample.bad > len(sample.ids),
            )
        elif not sample.ids:
            flag = "--label-field" if "unlabelled" in sample.skipped else f"--{role}-topic"
            yield Issue(f"Every message of {topic} is skipped, so there are no {role}. Check {flag}.", True)
        prefix = "--label-" if role == "labels" else "--"
        if sample.times and not _YEAR < (usual := int(np.median(sample.times))) < 1000 * time.time() + _YEAR:
            yield Issue(
                f"The {role} are dated around {format_time(usual)}. Check {prefix}time-field and {prefix}time-unit."
            )

    def _about_features(self) -> Iterator[Issue]:
        if not self.features:
            yield Issue("No field is read as a feature. Check --include and --exclude.", True)
        names = [feature.name for feature in self.features]
        for field in (field for field in self.mapping.entity_fields if field not in names):
            yield Issue(f"--entity {field!r} is no feature. They are {_listed(names, 20)}.", True)
        repeats = len(self.rows.ids) - len(set(self.rows.ids))
        if 2 * repeats > len(self.rows.ids) and self.rows.topic != self.labels.topic:
            yield Issue(
                f"{repeats:,} of {len(self.rows.ids):,} rows repeat an earlier row's id, and only an id's first row "
                "is learned. --id-field should name what is unique to a row."
            )
        if useless := [feature.name for feature in self.features if _is_id_or_time(feature)]:
            yield Issue(
                f"The values of {_listed(useless)} look like ids or times, which teach nothing about the next row. "
                "If they are, give them to --exclude."
            )

    def _about_numbers(self) -> Iterator[Issue]:
        numbers, default = np.array(self.labels.labels, float), self.settings.default_label
        values = np.unique(numbers if default is None else np.append(numbers, float(default)))
        if len(values) == 1:
            yield Issue(
                f"Every label is {values[0]:g}, so there is nothing to predict. Check --label-field. If an unreported "
                "row is worth 0, say so with --default-label 0.",
                True,
            )
        elif len(values) == 2 and len(numbers) >= _ENOUGH_ROWS:
            yield Issue(
                f"Every label is {values[0]:g} or {values[1]:g}. --target class suits two values better."
            )

    def _about_classes(self) -> Iterator[Issue]:
        settings, classes = self.settings, list(dict.fromkeys(self.labels.labels))
        if len({*classes, settings.default_label} - {None}) < 2:
            remedy = (
                "If a message without the field means the other class, name that with --missing-label."
                if self.labels.bad
                else "If only this class is reported, name the other with --default-label."
            )
            yield Issue(f"Every label is {classes[0]!r}, and a model needs two classes. {remedy}", True)
        if len(classes) > max(_ENOUGH_ROWS, 0.5 * len(self.labels.labels)):
            yield Issue(
                f"The labels hardly repeat ({_listed(classes)}), so are no classes. {_OR_NUMBERS}",
                True,
            )
        elif are_quantities(classes) and any("." in name for name in classes):
            field = self.mapping.label_field or "label"
            yield Issue(f"The labels in {field!r} are continuous, so are no classes. {_OR_NUMBERS}", True)
        elif settings.positive_label is not None and not any(
            is_same_class(name, settings.positive_label) for name in (*classes, settings.default_label)
        ):
            yield Issue(
                f"No label is the --positive-label {settings.positive_label!r}. They are {_listed(classes)}."
            )
        for first, other in same_but_for_case(classes)[:1]:
            yield Issue(f"The labels {first!r} and {other!r} differ only in case, and are two classes.")

    def _about_joins(self) -> Iterator[Issue]:
        rows, labels, joins = self.rows, self.labels, self.joins
        repartition = (
            f"Leave out --separate-models and --shared-model, or pass --repartition {rows.partitions}."
        )
        if rows.partitions != labels.partitions and self.by_partition:
            counts = (
                f"{rows.topic} has {rows.partitions} partitions and {labels.topic} has {labels.partitions}"
            )
            yield Issue(f"{counts}, so a row and its label would not meet. {repartition}", True)
        if astray := joins.outcomes["other_partition"]:
            yield Issue(
                f"{astray:,} labels are in another partition than their row, as the topics are keyed or "
                f"partitioned differently. {repartition}",
                astray >= joins.found / 2,
            )
        if late := joins.outcomes["late"]:
            row, label = joins.examples["late"]
            needed = format_duration(int(np.abs(joins.delays).max()), round_up=True)
            window = format_duration(self.settings.window)
            yield Issue(
                f"{late:,} labels are further from their row than the window of {window}. "
                f"The id {rows.ids[row]!r} has the time {format_time(rows.times[row])}, and its label "
                f"{format_time(labels.times[label])}. If those are right, --join-window {needed} covers all. "
                "If not, check the time fields and their units.",
                late > joins.found,
            )
        if conflicts := joins.outcomes["conflict"]:
            example = labels.ids[joins.examples["conflict"][1]]
            yield Issue(
                f"{conflicts:,} labels contradict an earlier one, as for the id {example!r}, and would be dropped. "
                "If labels get corrected, set --label-settle to how long that can take."
            )
        if rows.ids and labels.ids and not joins.delays:
            yield self._no_id_in_common()
        elif rows.ids and rows.is_whole and 2 * (no_row := joins.outcomes["no_row"]) > len(labels.ids):
            yield Issue(
                f"{no_row:,} labels have an id that no row has. Unless their rows are older than {rows.topic} "
                "keeps, check --id-field and --label-id-field."
            )

    def _no_id_in_common(self) -> Issue:
        rows, labels = self.rows, self.labels
        sides = (
            "No label has the id of a row. "
            f"A row has the id {rows.ids[0]!r} and the time {format_time(rows.times[0])}; "
            f"a label has {labels.ids[0]!r} and {format_time(labels.times[0])}."
        )
        if remedy := self._id_remedy():
            return Issue(f"{sides} {remedy}", True)
        if (rows.is_whole and labels.is_whole) or ids_look_different(rows.ids, labels.ids):
            return Issue(f"{sides} --id-field and --label-id-field must name the same id.", True)
        return Issue(
            f"{sides} The two samples may be of different periods: try a larger --sample, or --start-at."
        )

    def _id_remedy(self) -> str | None:
        """The --id-field that would work, where the samples show one."""
        # --label-id-field follows --id-field unless it is given, so a new --id-field needs both.
        kept = "" if self.mapping.label_id_field else f" --label-id-field {self.mapping.id_field or 'id'}"
        sides = (
            (self.rows, self.labels, f"--id-field {{}}{kept}"),
            (self.labels, self.rows, "--label-id-field {}"),
        )
        for sample, other, flags in sides:
            keys, other_ids = [message.key() or b"" for message in sample.examples], set(other.ids)
            if any(len(key) in (4, 8) and str(int.from_bytes(key, signed=True)) in other_ids for key in keys):
                return f"The keys of {sample.topic} match as binary integers: pass {flags.replace('{}', '@key:int')}."
            if any(key.decode(errors="replace") in other_ids for key in keys):
                return f"The keys of {sample.topic} match: pass {flags.replace('{}', '@key')}."
        label_ids = set(self.labels.ids)
        for feature in self.features:
            values = {*feature.categories, *(f"{number:.0f}" for number in feature.numbers.tolist())}
            if len(values) > 0.9 * feature.count and 2 * len(values & label_ids) > min(
                len(values), len(label_ids)
            ):
                return f"Another field matches: pass --id-field {feature.name}{kept}."
        return None


def _is_id_or_time(feature: FeatureSummary) -> bool:
    numbers = feature.numbers
    if len(numbers) >= _ENOUGH_ROWS:
        never_repeat = len(np.unique(numbers)) > 0.99 * len(numbers) and (numbers == numbers.round()).all()
        return bool(
            never_repeat and (np.mean(np.diff(numbers) > 0) > 0.9 or numbers.min() > _EPOCH_SECONDS_2001)
        )
    are_amounts = all(text.replace(".", "", 1).lstrip("-").isdecimal() for text in feature.categories)
    # Text that never repeats still teaches by the words that some of its rows share. The name of a month does not.
    shared = (
        count for word, count in feature.members.items() if 1 < count < feature.count and not word.isdecimal()
    )
    is_prose = 2 * sum(shared) >= feature.count and not all(map(_TIME.fullmatch, feature.categories))
    return len(feature.categories) > max(_ENOUGH_ROWS, 0.99 * feature.count) and not (are_amounts or is_prose)


def format_duration(milliseconds: int, round_up: bool = False) -> str:
    """As a flag takes it, in the largest unit that gives at least 2."""
    least = "ms" if milliseconds % 1_000 else "s"
    name = next((name for name, unit in _UNITS.items() if abs(milliseconds) >= 2 * unit), least)
    return f"{(math.ceil if round_up else round)(milliseconds / _UNITS[name])}{name}"


def _listed(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(name[:60]) for name in names[:most]) + more
