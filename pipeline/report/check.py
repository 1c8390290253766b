"""What `driftline check` prints: how each input is read, how the labels join, and what is wrong."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from rich.filesize import decimal

from driftline.models.base.registry import NUMBER
from driftline.models.inputs.spellings import in_known_forms
from driftline.models.numeric.arrays import Floats
from driftline.pipeline.core.entities.history import feature_names
from driftline.pipeline.core.monitors.labels import format_time
from driftline.pipeline.kafka.tools.check.diagnosis import Diagnosis, format_duration
from driftline.pipeline.kafka.tools.check.fields import FeatureSummary
from driftline.pipeline.kafka.tools.check.sample import Sample
from driftline.pipeline.kafka.tools.check.sizing import Sizing
from driftline.pipeline.observe.logs import printable
from driftline.pipeline.observe.status_log import format_counts
from driftline.schemas.messages import FeatureBatch
from driftline.schemas.records.doubts import entity_advice

_MOST_FEATURES = 200


def describe(diagnosis: Diagnosis, left_out: Sequence[str]) -> str:
    rows, labels, mapping = diagnosis.rows, diagnosis.labels, diagnosis.mapping
    lines = [*_input("Rows", rows, mapping.id_field, mapping.time_field)]
    if diagnosis.features:
        lines += ["", *_features(diagnosis.features, sum(map(len, rows.batches)))]
    lines += _entities(diagnosis)
    if left_out:
        lines += ["", _wrapped("  Not features: ", ", ".join(left_out[:_MOST_FEATURES]))]
    lines += [
        "",
        *_input("Labels", labels, mapping.label_id_field or mapping.id_field, mapping.label_time_field),
    ]
    if labels.labels:
        source = "--label-value" if mapping.label_value else mapping.label_field or "label"
        is_number = mapping.target == NUMBER
        values = (
            _spread(np.array(labels.labels, float)) if is_number else _commonest(Counter(labels.labels), 6)
        )
        lines.append(f"  label  {source}: {values}")
    if labels.ids and rows.ids:
        lines += ["", *_joins(diagnosis)]
    return "\n".join(lines)


def describe_storage(sizing: Sizing, window: int) -> str:
    on_disk = (
        f"about {decimal(int(sizing.disk_bytes))} in --state-dir"
        if sizing.needs_disk
        else "none: it fits in memory"
    )
    rate = f"{sizing.rate:,.0f}" if sizing.rate >= 10 else f"{sizing.rate:.2g}"
    lines = [
        f"Storage: at {rate} rows a second, with a window of {format_duration(window)}",
        f"  held   {sizing.rows:,.0f} waiting rows, and the ids of {sizing.ids:,.0f} finished ones",
        f"  disk   {on_disk}",
        f"  Kafka  about {decimal(int(sizing.kafka_bytes))} for each replica, and twice that before compaction",
    ]
    if sizing.held_share < 1:
        lines.append(
            f"  limit  --max-state-bytes lets about {100 * sizing.held_share:.2g}% of the rows be held and learned"
        )
    return "\n".join(lines)


def paragraph(title: str, text: str) -> str:
    return _wrapped(f"{title}: ", text)


def _input(title: str, sample: Sample, id_field: str | None, time_field: str | None) -> Iterator[str]:
    if not sample.partitions:
        yield f"{title}: there is no topic {sample.topic}"
        return
    counts = {"usable": len(sample.ids), "bad": sample.bad, **sample.skipped}
    extent = "all" if sample.is_whole else "a sample of"
    yield f"{title}: {sample.topic}, {sample.partitions} partition(s), {extent} {sample.messages:,} messages"
    if sample.messages:
        yield f"  read   {format_counts(counts, always='usable')}"
    if sample.ids:
        is_timestamp = [message.timestamp()[1] for message in sample.examples] == sample.times[
            : len(sample.examples)
        ]
        source = time_field or ("Kafka's timestamp" if is_timestamp else "event_time")
        yield f"  id     {id_field or 'id'}: {', '.join(map(_shown, sample.ids[:3]))}"
        yield f"  time   {source}: {format_time(min(sample.times))} to {format_time(max(sample.times))}"


def _features(features: Sequence[FeatureSummary], rows: int) -> Iterator[str]:
    names = [printable(feature.name) for feature in features[:_MOST_FEATURES]]
    width = min(max(map(len, ["FEATURE", *names])), 40)
    yield f"  {'FEATURE':<{width}}  READ AS   IN ROWS  VALUES"
    for name, feature in zip(names, features, strict=False):
        values = []
        if len(numbers := feature.numbers):
            values.append(_spread(numbers))
        if feature.categories:
            values.append(f"{len(feature.categories):,} different: {_commonest(feature.categories, 3)}")
        kind = "both" if len(values) > 1 else "category" if feature.categories else "number"
        if members := feature.members:
            kind, noun = ("text", "words") if feature.categories else ("set", "items")
            values.append(
                f"{len(members):,} {noun}, such as {', '.join(_shown(one) for one, _ in members.most_common(3))}"
            )
        yield f"  {name:<{width}}  {kind:<8}  {feature.count / rows:>7.0%}  {'; '.join(values)}"
    if len(features) > len(names):
        yield f"  and {len(features) - len(names):,} more"


def _entities(diagnosis: Diagnosis) -> Iterator[str]:
    for entity in diagnosis.settings.entities:
        names = feature_names("+".join(entity), ["NUMBER"])
        yield from ("", "  From each entity's history, with up to four of the numbers as NUMBER:")
        yield from (f"    {printable(name)}" for name in names)
    rows = FeatureBatch.concatenate([FeatureBatch.empty(), *diagnosis.rows.batches]).rows
    if not diagnosis.settings.entities and (advice := entity_advice(in_known_forms(rows))):
        yield from ("", _wrapped("  Note: ", advice))


def _joins(diagnosis: Diagnosis) -> Iterator[str]:
    joins, count = diagnosis.joins, len(diagnosis.labels.ids)
    yield f"Join: {joins.found:,} of {count:,} labels find their row ({joins.found / count:.0%})"
    yield f"  labels {format_counts(joins.outcomes, always='joined')}"
    if joins.delays:
        median, longest = format_duration(int(np.median(joins.delays))), format_duration(max(joins.delays))
        window = format_duration(diagnosis.settings.window)
        yield f"  delay  median {median}, longest {longest}; --join-window is {window}"
    if not (diagnosis.rows.is_whole and diagnosis.labels.is_whole) and joins.outcomes["no_row"]:
        yield "  A label with no row here may have one outside the sample."


def _spread(numbers: Floats) -> str:
    return f"{numbers.min():.6g} to {numbers.max():.6g}, median {np.median(numbers):.6g}"


def _commonest(counts: Counter[str], most: int) -> str:
    shown = [
        f"{_shown(text)} ({100 * count / counts.total():.3g}%)" for text, count in counts.most_common(most)
    ]
    return ", ".join(shown + ["..."] * (len(counts) > most))


def _shown(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:40]}...")


def _wrapped(start: str, text: str) -> str:
    return textwrap.fill(
        printable(text),
        110,
        initial_indent=start,
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
