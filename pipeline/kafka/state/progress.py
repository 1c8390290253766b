"""What the service, as opposed to the task, stores about a partition: offsets, counts and ownership."""

from dataclasses import dataclass, field
from typing import Self

from driftline.models.base.registry import TARGETS
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Schema, Stored
from driftline.schemas.messages import DEAD_LETTER_REASONS, SKIP_REASONS


def _from_schema_1(old: Stored) -> Tree:
    return {
        **old.value,
        "skipped": {},
        "history": {},
        "mapping": None,
        "shared_model": False,
        "spread_copying": False,
    }


_SCHEMA = Schema(
    "the progress",
    [_from_schema_1, lambda old: {**old.value, "label_mapping": {}, "entities": [], "target": "class"}],
)


@dataclass
class Progress:
    # Per input partition: the next offset to process, the offset below which dead letters are written,
    # and then any offsets whose dead letters were since read as good messages.
    # Under NAME/backlog: the offsets that the input held when the stream began, as a start and an end.
    positions: dict[str, list[int]] = field(default_factory=dict)
    dead_letters: dict[str, int] = field(default_factory=lambda: dict.fromkeys(DEAD_LETTER_REASONS, 0))
    skipped: dict[str, int] = field(default_factory=lambda: dict.fromkeys(SKIP_REASONS, 0))
    skipped_offsets: int = 0  # deleted by retention before they were read
    topic_ids: dict[str, str] = field(default_factory=dict)  # a topic that is made again gets a new one
    group: str = ""
    history: Tree = field(default_factory=dict)  # kafka/history reads and checks it
    mapping: Tree | None = None  # how records were last read, which `model export` puts in its file
    label_mapping: dict[str, str] = field(default_factory=dict)  # the flags by which labels are read
    entities: list[str] = field(default_factory=list)  # so that a replica sees when they change
    target: str = ""  # what the labels are, which is needed before the model is restored
    shared_model: bool = False
    spread_copying: bool = (
        False  # whether it copies its own share of the user's partitions under --repartition
    )

    def state(self) -> Tree:
        return _SCHEMA.write(
            {
                "positions": self.positions,
                "dead_letters": self.dead_letters,
                "skipped": self.skipped,
                "skipped_offsets": self.skipped_offsets,
                "topic_ids": self.topic_ids,
                "group": self.group,
                "history": self.history,
                "mapping": self.mapping,
                "label_mapping": self.label_mapping,
                "entities": self.entities,
                "target": self.target,
                "shared_model": self.shared_model,
                "spread_copying": self.spread_copying,
            }
        )

    @classmethod
    def from_state(cls, stored: Stored) -> Self:
        stored = _SCHEMA.read(stored)
        return cls(
            positions=read_positions(stored["positions"]),
            dead_letters=_counts(stored["dead_letters"], DEAD_LETTER_REASONS),
            skipped=_counts(stored["skipped"], SKIP_REASONS),
            skipped_offsets=stored["skipped_offsets"].integer(),
            topic_ids=_texts(stored["topic_ids"]),
            group=stored["group"].text(),
            history=_tree(stored["history"]),
            mapping=_tree(mapping) if (mapping := stored.get("mapping")) else None,
            label_mapping=_texts(stored["label_mapping"]),
            entities=stored["entities"].texts(),
            target=stored["target"].text(("", *TARGETS)),
            shared_model=stored["shared_model"].flag(),
            spread_copying=stored["spread_copying"].flag(),
        )


def read_positions(stored: Stored) -> dict[str, list[int]]:
    return {name: [offset.integer() for offset in one.items(2)] for name, one in stored.mapping().items()}


def _counts(stored: Stored, reasons: tuple[str, ...]) -> dict[str, int]:
    return dict.fromkeys(reasons, 0) | {reason: count.integer() for reason, count in stored.mapping().items()}


def _texts(stored: Stored) -> dict[str, str]:
    return {key: value.text() for key, value in stored.mapping().items()}


def _tree(stored: Stored) -> Tree:
    return {key: value.value for key, value in stored.mapping().items()}
