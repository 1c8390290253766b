"""The stored form of the values that snapshots and changelog records both hold."""

from collections.abc import Mapping, Sequence

import numpy as np

from driftline.models.base.registry import upgrade_saved
from driftline.models.errors import BadInputError
from driftline.models.inputs.rows import MAX_CLASSES, Rows
from driftline.models.numeric.arrays import Ints
from driftline.models.storage.container import ArchiveError, Tree
from driftline.models.storage.stored import Stored
from driftline.pipeline.core.model_group import ModelGroup
from driftline.pipeline.core.outcomes import ModelOutputs
from driftline.pipeline.core.settings import TaskSettings
from driftline.schemas.byte_strings import ByteStrings

LARGEST_TIME = 1 << 59  # of an event or a duration, so that sums of them cannot overflow


def settings_tree(settings: TaskSettings) -> Tree:
    """`reasons` is left out: it changes no state."""
    return {
        "window": settings.window,
        "max_pending_rows": settings.max_pending_rows,
        "max_pending_bytes": settings.max_pending_bytes,
        "max_remembered_ids": settings.max_remembered_ids,
        "max_state_bytes": settings.max_state_bytes,
        "train_sample": settings.train_sample,
        "default_label": settings.default_label,
        "skip_repeats": settings.skip_repeats,
        "entities": [list(one) for one in settings.entities],
        "max_entities": settings.max_entities,
        "label_settle": settings.label_settle,
        "provisional_labels": settings.provisional_labels,
        "ignore_labels": [list(one) for one in settings.ignore_labels],
        "pause_learning": settings.pause_learning,
        "promote": settings.promote,
        "shared_model": settings.shared_model,
        "keep_outcomes": settings.keep_outcomes,
        "positive_label": settings.positive_label,
        "threshold": settings.threshold,
        "flag_rate": settings.flag_rate,
    }


def read_settings(stored: Stored) -> TaskSettings:
    def text(name: str) -> str | None:
        return None if (value := stored.get(name)) is None else value.text()

    def share(name: str) -> float | None:
        return None if (value := stored.get(name)) is None else value.number(0, 1)

    def limit(name: str, least: int = 1) -> int | None:
        return None if stored[name].value is None else stored[name].integer(least, 1 << 59)

    ranges = [[read_time(end) for end in one.items(2, 2)] for one in stored["ignore_labels"]]
    try:
        return TaskSettings(
            window=stored["window"].integer(1, LARGEST_TIME),
            max_pending_rows=limit("max_pending_rows"),
            max_pending_bytes=stored["max_pending_bytes"].integer(1),
            max_remembered_ids=limit("max_remembered_ids", 0),
            max_state_bytes=limit("max_state_bytes"),
            train_sample=stored["train_sample"].number(0, 1),
            default_label=text("default_label"),
            skip_repeats=stored["skip_repeats"].flag(),
            entities=tuple(tuple(name.text() for name in one.items(least=1)) for one in stored["entities"]),
            max_entities=stored["max_entities"].integer(1),
            label_settle=stored["label_settle"].integer(0, LARGEST_TIME),
            provisional_labels=stored["provisional_labels"].flag(),
            ignore_labels=tuple((first, last) for first, last in ranges),
            pause_learning=stored["pause_learning"].flag(),
            promote=stored["promote"].text(("manual", "auto")),
            shared_model=stored["shared_model"].flag(),
            keep_outcomes=stored["keep_outcomes"].flag(),
            positive_label=text("positive_label"),
            threshold=share("threshold"),
            flag_rate=share("flag_rate"),
        )
    except ArchiveError:
        raise
    except BadInputError as error:
        stored.refuse(f"contradict each other: {error}")


def read_time(stored: Stored) -> int:
    return stored.integer(-LARGEST_TIME, LARGEST_TIME)


def read_times(stored: Stored, count: int) -> Ints:
    return stored.array(np.int64, count, least=-LARGEST_TIME, most=LARGEST_TIME)


def rows_tree(rows: Rows) -> Tree:
    return {"starts": rows.starts, "keys": rows.keys, "values": rows.values}


def read_rows(stored: Stored, count: int) -> Rows:
    keys = stored["keys"].array(np.uint64, None)
    starts = _read_starts(stored["starts"], count, len(keys))
    return Rows(starts, keys, stored["values"].array(np.float64, len(keys), finite=False))


def bytes_tree(items: Sequence[bytes]) -> Tree:
    data, starts = ByteStrings.of(items).items(np.uint8)
    return {"starts": starts, "bytes": data}


def read_bytes(stored: Stored, count: int) -> ByteStrings:
    data = stored["bytes"].array(np.uint8, None)
    return ByteStrings.of_items(data, _read_starts(stored["starts"], count, len(data)))


def outputs_tree(outputs: Mapping[str, ModelOutputs], formats: Mapping[str, tuple[str, str]]) -> list[Tree]:
    """`formats` has each model's learner and the layout of its saved outputs."""
    return [
        {
            "model": name,
            "learner": formats[name][0],
            "layout": formats[name][1],
            "saved": one.saved,
            "probabilities": one.probabilities,
        }
        for name, one in outputs.items()
    ]


def output_formats(models: ModelGroup) -> dict[str, tuple[str, str]]:
    return {name: (learner.name, learner.saved_layout) for name, learner in models.learners.items()}


def read_outputs(stored: Stored, count: int, models: ModelGroup) -> dict[str, ModelOutputs]:
    outputs = {}
    for one in stored:
        name = one["model"].text(models.models)
        learner = one["learner"].text([models.models[name].learner.name])
        saved = upgrade_saved(learner, one["layout"].text(), one["saved"].value, models.target.name)
        one.require(len(saved) == count, f"must have {count} lines of saved outputs")
        outputs[name] = ModelOutputs(saved, models.target.read_sent(one["probabilities"], count, MAX_CLASSES))
    return outputs


def _read_starts(stored: Stored, count: int, total: int) -> Ints:
    starts = stored.array(np.int64, count + 1, least=0, most=total)
    stored.require(
        starts[0] == 0 and starts[-1] == total and (np.diff(starts) >= 0).all(),
        f"must rise from 0 to {total}",
    )
    return starts
